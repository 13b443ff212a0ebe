"""The `prep-assets` command. Each module adds its commands to `app`, and imports what they need when they run."""

import atexit
import gc
import os
import sys
from importlib import import_module

from prep_assets.cli.app import app
from prep_assets.cli.output import complain
from prep_assets.errors import PrepError

# In the order of the help page.
for _module in ("init", "dagster", "build", "read", "releases", "upkeep", "merge_mono"):
    import_module(f"{__name__}.{_module}")


def main(arguments: list[str] | None = None) -> None:
    gc.set_threshold(200_000)  # Records are made by the million and hold no cycles. Looking for any takes a tenth.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Work is spread by process, and idle BLAS threads spin.
    atexit.register(gc.freeze)  # Nor is there any need to look on the way out.
    try:
        app(arguments, prog_name="prep-assets")
    except PrepError as error:
        complain(str(error))
        sys.exit(error.exit_code)
