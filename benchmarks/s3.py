"""Builds and `pull` on a distant S3 server, each beside its floor: `python -m benchmarks.s3 [SUITE...]`.

The server is SeaweedFS behind `slow_link.py`, and both share this machine's cores. Every check is on.
"""

import json
import os
import secrets
import socket
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import soundfile

from benchmarks.measure import Cost, in_turn, remove, run, run_suites, show
from benchmarks.workload import BENCH, HERE, PREP, Workload, on_seaweedfs
from prep_assets.backends import Location
from prep_assets.codecs.lookup import DEMO_CODEC
from prep_assets.store import Store
from prep_assets_tests.support.servers import free_ports, running, wait_for

CLIPS, CLIP_S, MOST_MB = 2000, 4, 1000


@contextmanager
def distant(folder: Path) -> Iterator[Location]:
    """A bucket that holds a folder's sources. The AWS_* variables lead there by way of the slow link."""
    with on_seaweedfs(folder) as bucket:
        (port,), server = free_ports(1), urlsplit(os.environ["AWS_ENDPOINT_URL"])
        with running([sys.executable, HERE / "slow_link.py", port, server.port], os.devnull):
            wait_for(lambda: socket.create_connection(("127.0.0.1", port)).close() or True, "it", errors=[OSError])
            os.environ["AWS_ENDPOINT_URL"] = f"http://127.0.0.1:{port}"
            yield bucket


def new_store(bucket: Location) -> str:
    return f"{bucket}/store-{secrets.token_hex(4)}"


def build_floor(bucket: Location, suffix: str) -> Cost:
    return run(sys.executable, HERE / "s3_floor.py", bucket.name, "bundles", suffix, cwd=HERE)


def compare(name: str, times: int, floor: Callable[[], Cost], ours: Callable[[], Cost], most: float) -> None:
    least, cost = in_turn(times, floor, ours)
    ratio = cost.seconds / least.seconds
    show(f"{name}: floor", least, f"{least.cpu_seconds:.1f} s of CPU")
    met = ratio <= most and cost.megabytes <= MOST_MB
    show("  prep-assets", cost, f"{ratio:.2f}x the floor, {cost.cpu_seconds:.1f} s of CPU", f"{most:g}x, 1 GB", met)


def tokens(parts: int, tracks: int, most: float, times: int) -> None:
    work = Workload(f"s3-{parts}x{tracks}", f"--parts={parts}", f"--tracks={tracks}")
    copy = work.folder / "copy"
    with distant(work.folder) as bucket:

        def build() -> Cost:
            work.configure(str(bucket), new_store(bucket))
            return work.rebuild()

        def pull() -> Cost:
            remove(copy)
            return run(*PREP, "pull", "music", copy, cwd=work.folder)

        def pull_floor() -> Cost:
            remove(copy)
            return run(sys.executable, HERE / "pull_floor.py", bucket.name, copy, *keys, cwd=HERE)

        compare(
            f"{parts} parts of {tracks} tracks, build -j 2", times, lambda: build_floor(bucket, ".npz"), build, most
        )
        prefix = json.loads((work.folder / "prep.yaml").read_text())["store"].rpartition("/")[2]
        store = Store(bucket / prefix)
        keys = {f"{prefix}/{file.path}" for file in store.contents(store.release("music")).files}
        compare(f"{parts} parts of {tracks} tracks, pull", times, pull_floor, pull, most)
    remove(copy)


def write_clips(folder: Path) -> None:
    """Clips that all differ, with their text in a table. The codec is the demo's, so that transfers take the time."""
    remove(folder)
    (data := folder / "bundles/clips").mkdir(parents=True)
    rng, names = np.random.default_rng(0), [f"clip_{number}.wav" for number in range(CLIPS)]
    for name in names:
        soundfile.write(data / name, rng.integers(-8000, 8000, CLIP_S * 16_000, np.int16), 16_000)
    (data / "metadata.csv").write_text("file_name,text\n" + "".join(f"{name},This is {name}.\n" for name in names))


def recordings(times: int) -> None:
    write_clips(folder := BENCH / "s3-clips")
    with distant(folder) as bucket:

        def build() -> Cost:
            clips = {"kind": "audio", "path": f"{bucket}/bundles/clips", "codec": {"model": DEMO_CODEC}}
            settings = {"store": new_store(bucket), "bundles": {"b": clips}, "datasets": {"d": {"bundles": ["b"]}}}
            (folder / "prep.yaml").write_text(json.dumps(settings))
            return run(*PREP, "build", "-j", 2, cwd=folder)

        compare(f"{CLIPS:,} clips of {CLIP_S} s, build -j 2", times, lambda: build_floor(bucket, ".wav"), build, 2)
    remove(folder)


SUITES: dict[str, Callable[[int], None]] = {
    "small": lambda times: tokens(48, 60, 2, times),
    "large": lambda times: tokens(16, 500, 1.5, times),
    "recordings": recordings,
}

if __name__ == "__main__":
    run_suites(__doc__, SUITES, default="all")
