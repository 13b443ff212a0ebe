"""Token bundles to measure on. Each is written once, under `.bench/`, and kept."""

import compileall
import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.measure import Cost, floor, remove, run, sizes, warm
from prep_assets.backends import Location, Locator, concurrently

HERE = Path(__file__).parent
BENCH = HERE.parent / ".bench"
PREP = (sys.executable, "-m", "prep_assets")


class Workload:
    def __init__(self, name: str, *arguments: object, records: int = 0) -> None:
        self.folder = BENCH / name
        if not (self.folder / "written").exists():
            print(f"Writing the workload {name}...", file=sys.stderr)
            run(sys.executable, HERE / "make_bundle.py", self.folder, *arguments, cwd=HERE)
            self._pad_manifest(records)
            (self.folder / "written").touch()
        self.configure()
        compileall.compile_dir(HERE.parent / "prep_assets", quiet=1)  # As an install does.

    def _pad_manifest(self, records: int) -> None:
        """Repeat the manifest's records under other ids until there are `records` in all."""
        manifest = self.folder / "manifests/songs.jsonl"
        with manifest.open("rb") as source, manifest.open("ab") as sink:
            count = sum(1 for _ in source)
            source.seek(0)
            for number in range(count, records):
                line = source.readline()
                sink.write(b'{"id": "%016d' % number + line[line.index(b'", ') :])

    def configure(self, root: str = ".", store: str = "store", export: str | None = None) -> None:
        songs = {
            "kind": "tokens",
            "path": f"{root}/bundles/v1/songs",
            "manifest": f"{root}/manifests/songs.jsonl",
            "overlays": [f"{root}/manifests/songs_quality.json"],
        }
        splits = {"val": [{"bundle": "songs", "parts": "0"}], "tr": [{"bundle": "songs", "parts": "1-"}]}
        datasets = {"music": {"export": export, "splits": splits}}
        settings = {"store": store, "bundles": {"songs": songs}, "datasets": datasets}
        (self.folder / "prep.yaml").write_text(json.dumps(settings))

    def clean(self) -> None:
        remove(*(self.folder / name for name in ("store", "out", ".out.versions", "plain", ".dagster")))

    def from_scratch(self, *command: object, export: str | None = None) -> Cost:
        self.configure(export=export)
        self.clean()
        warm(self.folder / "bundles", self.folder / "manifests")
        return run(*command, cwd=self.folder)

    def baseline(self) -> Cost:
        return self.from_scratch(sys.executable, HERE / "plain_prep.py", ".", "plain", 2)

    def build(self, export: str | None = None) -> Cost:
        return self.from_scratch(*PREP, "build", "-j", 2, export=export)

    def rebuild(self) -> Cost:
        return run(*PREP, "build", "-j", 2, cwd=self.folder)

    def bytes_floor(self) -> Cost:
        """All of a build's work on the tokens' bytes, and none on their metadata."""
        return self.from_scratch(sys.executable, HERE / "bytes_floor.py", ".", "plain")

    def floor(self) -> Cost:
        """For all that the last build wrote."""
        return floor(sizes(self.folder / "store", self.folder / ".out.versions"), self.folder / "floor")


def many_parts() -> Workload:
    return Workload("many-parts", "--parts=4302", "--tracks=10", "--median-s=5")


@contextmanager
def on_seaweedfs(folder: Path) -> Iterator[Location]:
    """A bucket that holds a workload's sources, on a server that shares this machine's cores."""
    import prep_assets_tests.conftest  # noqa: F401  Sets dummy keys, and turns the metadata service off.
    from prep_assets_tests.support.servers import seaweedfs

    remove(server := folder / "server")
    server.mkdir()
    with seaweedfs(server) as endpoint:
        os.environ["AWS_ENDPOINT_URL"] = endpoint
        local, bucket = Locator()(folder), Locator()("s3://tests")
        names = [
            f"{top}/{each.name}" for top in ("bundles", "manifests") for each in (local / top).files(recursive=True)
        ]
        concurrently(lambda name: (bucket / name).write((local / name).read()), names)
        yield bucket
    remove(server)
