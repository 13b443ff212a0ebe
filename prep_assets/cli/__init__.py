"""The `prep-assets` command. Each module adds its commands to `app`, and imports what they need when they run."""

import atexit
import gc
import os
import signal
import sys
from importlib import import_module
from types import FrameType

from typer.main import get_command

from prep_assets.cli.app import app
from prep_assets.cli.output import complain
from prep_assets.errors import PrepError

# Within a topic, `--help` lists the commands in this order.
for _module in ("build", "dagster", "start", "browse", "explain", "export", "releases", "maintenance", "merge_mono"):
    import_module(f"{__name__}.{_module}")


def main(arguments: list[str] | None = None) -> None:
    """Run a command, and raise `SystemExit` with its status. Python code may call this: it tunes nothing."""
    try:
        get_command(app)(arguments, prog_name="prep-assets")  # Calling `app` would replace `sys.excepthook`.
    except PrepError as error:
        complain(str(error))
        sys.exit(error.exit_code)


def console_main() -> None:
    """Tune this process, then run a command. Only the console script and `python -m prep_assets` own theirs."""
    gc.set_threshold(200_000)  # Records are made by the million and hold no cycles. Collecting costs a tenth.
    atexit.register(gc.freeze)  # Skips the collection at exit.
    if "OPENBLAS_NUM_THREADS" not in os.environ:  # Work is spread by process, and idle BLAS threads spin.
        os.putenv("OPENBLAS_NUM_THREADS", "1")  # Not in `os.environ`, which `dev` hands on to users' code.
    if signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:  # Workers keep the default, so one's end removes nothing.
        signal.signal(signal.SIGTERM, _terminate)
    main()


def _terminate(number: int, frame: FrameType | None) -> None:
    """End the command, leaving no worker and no temporary folder.

    No exception is raised: a decoder's callback would swallow it and report a short file, and a pool would wait for its
    work. The store is safe against a process that stops anywhere.
    """
    try:
        # Neither module is imported for this: one that is not loaded has started nothing.
        if forkserver := sys.modules.get("prep_assets.backends.forkserver"):
            forkserver.end_workers()  # First, since they write into the folders.
        if local := sys.modules.get("prep_assets.backends.local"):
            local.remove_scratch_folders()
    finally:
        os._exit(128 + number)
