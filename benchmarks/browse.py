"""How fast the page answers on a large release, beside DuckDB on one Parquet file: `python -m benchmarks.browse`.

The server runs as users start it, and is asked over HTTP. The Parquet file has the same rows, with a column for each
field. DuckDB keeps one connection to it, with every core and no limit on memory.
"""

import argparse
import json
import socket
import subprocess
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from urllib.parse import urlencode

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.measure import Cost, in_turn, show, timed
from benchmarks.scale import DATASET, DEFAULT_PARTS, Corpus
from benchmarks.workload import PREP
from prep_assets import open_dataset

_TIMES, _RATIO, _ALLOWANCE_S, _MOST_MB = 7, 3, 0.1, 1000
_COLUMNS = "uid, bundle, split, duration_s, start_s, end_s, lang, quality, text"
_AMOUNTS = "count(*), sum(duration_s)"


def page(where: str = "true", order: str = "", offset: int = 0) -> list[str]:
    """A page is 50 rows, and the count and the hours of all that match."""
    rows = f"SELECT {_COLUMNS} FROM release WHERE {where} {order} LIMIT 50 OFFSET {offset}"
    return [rows, f"SELECT {_AMOUNTS} FROM release WHERE {where}"]


def filtered(**where: object) -> dict[str, str]:
    return {"where": json.dumps(where)}


CASES = {
    "the first page": ("rows", {}, page()),
    "page 40,000": ("rows", {"page": 40_000}, page(offset=39_999 * 50)),
    "a page, sorted": ("rows", {"sort": "quality", "desc": 1}, page(order="ORDER BY quality DESC")),
    "a page, sorted by text": ("rows", {"sort": "text"}, page(order="ORDER BY text")),
    "page 1,000, sorted": ("rows", {"sort": "quality", "page": 1000}, page(order="ORDER BY quality", offset=999 * 50)),
    "a filter on two fields": (
        "rows",
        filtered(language="de", quality={"min": 0.9}),
        page("lang = 'de' AND quality >= 0.9"),
    ),
    "a filter on a tag": ("rows", filtered(tags="style-000007"), page("list_contains(tags, 'style-000007')")),
    "a search, common": ("rows", {"q": "Über café"}, page("contains(lower(text), 'über café')")),
    "a search, with no match": ("rows", {"q": "kestrel"}, page("contains(lower(text), 'kestrel')")),
    "a histogram": (
        "histogram",
        {"field": "quality"},
        [f"SELECT floor(quality / 0.02), {_AMOUNTS} FROM release GROUP BY 1"],
    ),
    "hours by tag": (
        "groups",
        {"field": "tags"},
        [f"SELECT tag, {_AMOUNTS} FROM (SELECT unnest(tags) AS tag, duration_s FROM release) GROUP BY 1 ORDER BY 3"],
    ),
    "a threshold": (
        "threshold",
        {"field": "quality", "value": 0.5},
        [*page("quality >= 0.5", "ORDER BY quality"), *page("quality < 0.5", "ORDER BY quality DESC")],
    ),
}
HEAVIEST = {
    "page 40,000, sorted by text": ("rows", {"sort": "text", "page": 40_000}),
    "hours by text": ("groups", {"field": "text"}),
    "reading a second release": ("overview", {"release": 2}),
    "comparing the two": ("diff", {"release": 2, "since": 1}),
}
"""These have no baseline. They count towards the server's memory."""


def write_parquet(corpus: Corpus, file: Path) -> None:
    splits = {split: open_dataset(corpus.store, DATASET, split) for split in open_dataset(corpus.store, DATASET).splits}
    tables = [rows.to_arrow().append_column("split", pa.repeat(name, len(rows))) for name, rows in splits.items()]
    pq.write_table(pa.concat_tables(tables, promote_options="permissive"), file, 122_880, compression="zstd")


def run_all(db: duckdb.DuckDBPyConnection, queries: list[str]) -> None:
    for query in queries:
        db.execute(query).fetchall()


class Server:
    def __init__(self, port: int, process: int) -> None:
        self._url, self._process = f"http://127.0.0.1:{port}/api", process
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def ask(self, question: str, parameters: dict[str, object]) -> dict:
        while True:
            with self._opener.open(
                f"{self._url}/{question}?{urlencode({'dataset': DATASET, 'release': 1, **parameters})}"
            ) as reply:
                if reply.status == 200:
                    return json.load(reply)

    @property
    def peak_megabytes(self) -> float:
        fields = dict(line.split(":", 1) for line in Path(f"/proc/{self._process}/status").read_text().splitlines())
        return int(fields["VmHWM"].split()[0]) * 1024 / 1e6


@contextmanager
def served(corpus: Corpus) -> Iterator[Server]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with subprocess.Popen([*PREP, "browse", "--port", str(port)], cwd=corpus.project) as process:
        try:
            while process.poll() is None:
                with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.1)
            yield Server(port, process.pid)
        finally:
            process.terminate()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", type=int, default=DEFAULT_PARTS, help="in each of 8 bundles, of 700 rows each")
    corpus = Corpus.written(parser.parse_args().parts)
    file = corpus.project / "release.parquet"
    if not file.exists():
        corpus.build_anew()
        write_parquet(corpus, file)
        corpus.config.write_text(corpus.config.read_text().replace('"min": 0.02', '"min": 0.5'))
        corpus.command("build", "-j", 2)  # Release 2 has half of the rows, to be compared with release 1.
    db = duckdb.connect()
    db.read_parquet(str(file)).create_view("release")

    with served(corpus) as server:
        cost = timed(lambda: server.ask("overview", {}))
        rows = server.ask("overview", {})["rows"]
        show(f"Reading {rows:,} rows, once a start", Cost(cost.seconds, server.peak_megabytes))
        for name, (question, parameters, queries) in CASES.items():
            if question == "rows":
                assert server.ask(question, parameters)["rows"] == db.execute(queries[-1]).fetchone()[0], name
            ours, theirs = in_turn(
                _TIMES,
                partial(timed, partial(server.ask, question, parameters)),
                partial(timed, partial(run_all, db, queries)),
            )
            most = _RATIO * theirs.seconds + _ALLOWANCE_S
            comparison = f"{ours.seconds * 1e3:,.0f} ms; DuckDB {theirs.seconds * 1e3:,.0f} ms"
            show(f"  {name}", ours, comparison, f"{most * 1e3:,.0f} ms", ours.seconds <= most)
        for name, (question, parameters) in HEAVIEST.items():
            show(f"  {name}", timed(partial(server.ask, question, parameters)))
        peak = server.peak_megabytes
        show("The server's peak memory", Cost(0, peak), "", f"{_MOST_MB:,} MB", peak <= _MOST_MB)


if __name__ == "__main__":
    main()
