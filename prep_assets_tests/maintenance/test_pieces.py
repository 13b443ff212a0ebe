"""`diff`, `explain` and `report` say the same however an index is cut into pieces, and read only what they need."""

import json
from collections import Counter
from itertools import pairwise

import pyarrow as pa
import pytest
from msgspec.structs import replace

from prep_assets.maintenance import diff
from prep_assets.maintenance.charts import count_rows
from prep_assets.store import Store, format, paths, tables
from prep_assets.store.index import read_pieces, shift_shards
from prep_assets_tests.support.site import track

HOUR_FRAMES = 25 * 3600


def edit(site, number, change):
    """Replace the splits of a release with what `change` makes of them."""
    store = Store(site.store)
    release, place = store.release("music", number), paths.dataset("music")
    contents = store.contents(release)
    edited = format.encode(replace(contents, splits=change(contents.splits)))
    store.save(place.release(number), replace(release, contents=store.put(place.index, ".contents.json", edited)))


def cut(site, number, size):
    """Store a release's index in pieces of `size` rows."""
    store = Store(site.store)

    def pieces(split):
        rows = pa.concat_tables(read_pieces(store, split.pieces))
        for start, stop in pairwise([*range(0, len(rows), size), len(rows)]):
            first = min(rows["shard"][start:stop].to_pylist())
            data = tables.to_parquet(shift_shards(rows[start:stop], -first))
            yield format.IndexPiece(
                store.put(paths.dataset("music").index, ".index.parquet", data), stop - start, first
            )

    edit(site, number, lambda splits: {name: replace(each, pieces=list(pieces(each))) for name, each in splits.items()})


def changes(site, a=1, b=2):
    told = site.run("diff", a, b, "--json").json
    names = {status: [each["uid"] for each in told[status]] for status in ("added", "removed")}
    return names["added"], names["removed"], {each["uid"]: each["what"] for each in told["changed"]}


@pytest.fixture
def reads(monkeypatch):
    """The paths of the files that have been read."""
    found, get = [], Store.get
    monkeypatch.setattr(Store, "get", lambda store, file: found.append(file.path) or get(store, file))
    return found


@pytest.mark.parametrize("sizes", [(1, 1), (2, 2), (3, 1000), (1000, 2)])
def test_the_cuts_change_nothing(site, sizes):
    site.tokens(parts=4).build()
    odd = "'); DROP TABLE own; -- é"
    site.land(1, {"songs-1-0": track("other"), "songs-1-1": track("songs-1-1", 700), odd: track("odd")})
    site.describe({"songs-3-3": {"tags": ["jazz"]}})
    site.build("--allow-removed")

    def outputs():
        site.run("report", "-o", site.folder / "card.html")
        card = (site.folder / "card.html").read_text().partition('class="figures"')[2]
        return card, site.run("diff", 1, 2, "--json").out, site.explain("songs-3-3")

    expected = outputs()
    for number, size in enumerate(sizes, 1):
        cut(site, number, size)
    assert outputs() == expected
    assert changes(site) == (
        [odd],
        ["songs-1-2", "songs-1-3"],
        {"songs-1-0": ["data"], "songs-1-1": ["data", "segments", "metadata"], "songs-3-3": ["metadata"]},
    )


def test_a_uid_with_rows_in_a_shared_piece_is_changed_and_not_removed(site):
    site.tokens(parts=1).build()
    site.land(1, {"long": track("long", 600)})
    site.build()
    site.run("rollback", 1)
    cut(site, 2, 1)
    store = Store(site.store)
    both = store.contents(store.release("music", 2))
    shorter = {name: replace(each, pieces=each.pieces[:-1]) for name, each in both.splits.items()}
    release = replace(store.release("music", 2), number=3)
    store.save(paths.dataset("music").release(3), release)
    edit(site, 3, lambda _: shorter)
    assert changes(site, 2, 3) == changes(site, 3, 2) == ([], [], {"long": ["segments", "metadata"]})
    told = site.run("diff", 2, 3, "--json").json["datasets"]["songs"]["changed"]
    assert told == {"uids": 1, "hours": pytest.approx(-300 / HOUR_FRAMES)}


def test_the_same_piece_over_another_shard_or_in_another_split_is_not_shared(site):
    site.tokens(parts=0).land(0, {"a": track("a")})
    site.build()
    site.land(0, {"a": track("remix")})
    site.build()
    store = Store(site.store)
    first, second = (store.contents(store.release("music", number)) for number in (1, 2))
    assert first.splits == second.splits
    assert changes(site) == ([], [], {"a": ["data"]})
    store.save(paths.dataset("music").release(2), replace(store.release("music", 1), number=2))
    edit(site, 2, lambda splits: {"other": next(iter(splits.values()))})
    assert changes(site) == ([], [], {"a": ["split"]})


def test_diff_loads_no_shared_piece_of_an_untouched_bundle(site, monkeypatch, reads):
    site.tokens(bundle="covers").tokens().build()
    site.land(3, {"new": track("new")})
    site.build()
    for number in (1, 2):
        cut(site, number, 1)
    loaded = set()

    def noting(*arguments):
        for rows in read_pieces(*arguments):
            loaded.update(uid.partition("-")[0] for uid in rows["uid"].to_pylist())
            yield rows

    monkeypatch.setattr(diff, "read_pieces", noting)
    reads.clear()
    assert changes(site) == (["new"], [], {})
    assert loaded == {"songs", "new"}
    assert not [path for path in reads if path.endswith(".rows.parquet")]


def test_long_lists_of_uids_are_printed_in_batches(site, monkeypatch):
    monkeypatch.setattr(diff, "_BATCH_UIDS", 3)
    site.tokens(parts=1).build()
    site.land(1, {f"new{n}": track("new") for n in reversed(range(10))})
    site.build()
    printed = site.run("diff", 1, 2, "--json")
    assert printed.out == json.dumps(printed.json, indent=2) + "\n"
    assert [each["uid"] for each in printed.json["added"]] == [f"new{n}" for n in range(10)]
    assert "new6, new7 and 2 more\n" in site.run("diff", 1, 2).out


def test_explain_opens_each_table_once_and_only_the_uids_of_the_part_that_held_it(site, reads):
    site.tokens(parts=5).build()
    reads.clear()
    assert [source["part"] for source in site.explain("songs-3-1")["sources"]] == ["3"]
    stages = [path for path in reads if "/stages/" in path]
    assert sorted(Counter(stages).values()) == [1, 1, 1, 1, 2]


@pytest.mark.parametrize("size", [1, 5, 1000])
def test_a_row_counts_once_under_each_tag_and_once_among_the_others(site, size):
    common = [f"common{n}" for n in range(20)]
    lists = [common, common, [*common, "x", "y"], ["x", "x"], ["xy"], ["x", "y"], [], []]
    site.tokens(parts=0).land(0, {f"u{n}": track(f"u{n}", 600 if n < 3 else 100) for n in range(len(lists))})
    site.describe({f"u{n}": {"tags": tags} for n, tags in enumerate(lists)})
    site.build()
    cut(site, 1, size)
    store = Store(site.store)
    charts, durations = count_rows(store, store.contents(store.release("music")))
    bars = [(bar.label, bar.rows, round(bar.hours * HOUR_FRAMES)) for bar in charts["By tag"]]
    assert bars == [*((name, 6, 1800) for name in common), ("(3 others)", 5, 900), ("(none)", 2, 200)]
    assert [(bar.label, bar.rows) for bar in durations if bar.rows] == [("4 to 5 s", 5), ("12 to 13 s", 6)]
