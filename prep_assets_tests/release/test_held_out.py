"""What a dataset has held out never trains, until the split settings change."""

import json
import shutil
import tempfile
from itertools import count
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule

from prep_assets.store import Store, paths
from prep_assets_tests.kinds.test_speakers import corpus
from prep_assets_tests.kinds.test_tts_names import with_clips
from prep_assets_tests.release.test_curation_kinds import Sample
from prep_assets_tests.release.test_split_by import BY_NAME, HALVES, build, conversation, cut, listed
from prep_assets_tests.support.maintenance import clean_build, files_of, once_before_file, result_of, truncate
from prep_assets_tests.support.recordings import talks
from prep_assets_tests.support.similar import song
from prep_assets_tests.support.site import Site, jsonl, track
from prep_assets_tests.support.tts import codes, put_clip

SONGS = [f"s{n}" for n in range(20)]
DRAWN = {"bundles": "*", "fractions": {"tr": 0.5, "val": 0.5}}


def by_part(val="0", tr="1-", bundle="*"):
    return {"splits": {"val": {"bundle": bundle, "parts": val}, "tr": {"bundle": bundle, "parts": tr}}}


def land(site, part, names, prefix="", bundle="songs"):
    """Land the recordings `names`, each under the uid `<prefix><name>`."""
    site.land(part, {prefix + name: track(name, 30) for name in names}, bundle)


def placed(site):
    """Each recording's split, whatever folder it is in."""
    found = {(uid.rpartition("/")[2], split) for split in site.open().splits for uid in site.uids(split=split)}
    assert len(dict(found)) == len(found)
    return dict(found)


def drops(site, uid, dataset="music"):
    return {(drop["reason"], drop["detail"]) for drop in site.explain(uid, dataset)["drops"]}


def earlier(what, split="val"):
    return {("held_out", f"shares its {what} with a row that an earlier release held out in {split}")}


@pytest.fixture
def drawn(site):
    land(site.tokens(parts=0), 0, SONGS)
    build(site, DRAWN)
    return site


@pytest.fixture
def moved(site):
    """`b` was held out with part 0, and its recording has since gone to a training part as `new/b`."""
    land(site.tokens(parts=0), 0, "ab")
    land(site, 1, "cd")
    build(site, by_part())
    land(site, 0, "a")
    land(site, 2, "b", "new/")
    return site


@pytest.mark.parametrize("codec", [{}, {"codebooks": 1}])
def test_a_renamed_folder_moves_no_recording_either_way(site, codec):
    talks(site, {f"raw/{name}.wav": 1 for name in SONGS[:8]}, parts=1)
    build(site, DRAWN)
    before = placed(site)
    root = site.folder / site.settings["bundles"]["talks"]["path"]
    (root / "raw").rename(root / "sorted")
    site.settings["bundles"]["talks"]["codec"] |= codec
    site.build("--allow-removed")
    assert placed(site) == before


def test_new_tokens_under_an_old_name_keep_the_split_that_it_was_given(drawn):
    before = placed(drawn)
    land(drawn, 0, SONGS, "new/")
    drawn.build()
    drawn.land(0, {f"new/{name}": track(f"{name} in another codec", 30) for name in SONGS})
    drawn.build()
    assert placed(drawn) == before


def test_identical_recordings_are_drawn_together(site):
    land(site.tokens(parts=0), 0, SONGS, "a/")
    land(site, 1, SONGS, "b/")
    assert build(site, DRAWN)["rows"] == 2 * len(SONGS)
    assert len(placed(site)) == len(SONGS)


def test_a_family_keeps_its_split_when_its_founder_is_lost(drawn):
    before = placed(drawn)
    land(drawn, 1, [f"cover-{name}" for name in SONGS])
    drawn.describe({f"cover-{name}": {"original_id": f"up-{name}", "parent_id": name} for name in SONGS})
    drawn.build()
    land(drawn, 0, ["other"])
    drawn.build("--allow-removed")
    assert placed(drawn).items() > {(f"cover-{name}", split) for name, split in before.items()}


def test_the_memory_outlasts_absence_a_rollback_a_purge_gc_and_a_renamed_bundle(drawn):
    land(drawn, 1, later := [f"later{n}" for n in range(20)])
    drawn.build()
    before = placed(drawn)
    drawn.run("rollback", "music", 1)
    drawn.run("takedown", "s0", "--purge", "--yes", "-j", 1)
    drawn.run("gc", "--keep", 1, "--yes")
    land(drawn, 1, ["other"])
    drawn.run("rollback", "music", "--end")
    drawn.build("--allow-removed")
    drawn.run("gc", "--keep", 1, "--yes")
    drawn.run("verify", "--deep")
    land(drawn, 2, later, "back/")
    drawn.settings["bundles"] = {"renamed": drawn.settings["bundles"]["songs"]}
    drawn.build()
    assert placed(drawn).items() > {(name, before[name]) for name in later}


@pytest.mark.parametrize("change", ["fractions", "seed"])
def test_other_split_settings_draw_afresh_and_the_old_ones_remember(drawn, tmp_path, change):
    before, changes = placed(drawn), {"fractions": {"tr": 0.6, "val": 0.4}} if change == "fractions" else {}
    land(drawn, 0, SONGS, "new/")
    drawn.settings["seed"] = int(change == "seed")
    build(drawn, DRAWN, **changes)
    assert placed(drawn) == placed(clean_build(drawn, tmp_path / "clean", remembers=False)) != before
    drawn.settings["seed"] = 0
    build(drawn, DRAWN, where={"duration": {"min": 1}}, max_rows=99, family=[], dedupe="content")
    assert placed(drawn) == before


@pytest.mark.parametrize("leakage", ["drop_copies", "report"])
def test_what_turns_up_in_a_training_part_is_dropped_and_accounted_for(moved, leakage):
    report = build(moved, by_part(), leakage=leakage)
    assert placed(moved) == {"a": "val", "c": "tr", "d": "tr"}
    assert drops(moved, "new/b") == earlier("content")
    assert report["bundles"]["songs"]["uids"]["dropped"] == {"held_out": 1}
    moved.run("report", "music")
    assert "held out earlier" in (moved.store / paths.dataset("music").report(2)).read().decode()


def test_more_parts_bundles_or_another_name_free_nothing(moved):
    land(moved.tokens(parts=0, bundle="more"), 7, "e", bundle="more")
    moved.settings["bundles"]["renamed"] = moved.settings["bundles"].pop("songs")
    moved.settings["seed"] = 1
    build(moved, {"splits": {"dev": {"bundle": "renamed", "parts": "0-1"}, "tr": [{"bundle": "*", "parts": "2-"}]}})
    assert placed(moved) == {"a": "dev", "c": "dev", "d": "dev", "e": "tr"}


@pytest.mark.parametrize("dataset", [by_part("1", "0,2"), by_part() | {"held_out": "tr"}, {"bundles": "*"}])
def test_taking_a_part_or_a_split_out_of_what_is_held_out_frees_it(moved, dataset):
    assert build(moved, dataset)["rows"] == 4


def test_new_split_settings_are_remembered_though_they_give_the_same_rows(site):
    land(site.tokens(parts=0), 0, "ab")
    land(site, 1, "c")
    dataset = by_part()
    build(site, dataset)
    dataset["splits"]["val"]["where"] = {"duration": {"min": 1}}
    site.build()
    land(site, 0, "a")
    land(site, 1, "bc")
    site.build()
    assert site.uids(split="tr") == ["c"]


def test_a_pulled_store_is_whole_without_the_memory(drawn):
    drawn.run("pull", "music", drawn.folder / "copy")
    drawn.settings["store"] = "copy"
    drawn.run("verify", "--deep")


def test_more_hashed_parts_of_audio_move_nothing_into_training(site):
    talks(site, {f"{name}.wav": 1 for name in SONGS[:12]}, parts=2)
    build(site, by_part())
    held_out = set(site.uids(split="val"))
    site.settings["bundles"]["talks"]["parts"] = 3
    assert build(site, by_part())["bundles"]["talks"]["uids"]["dropped"].keys() == {"held_out"}
    assert held_out.isdisjoint(site.uids(split="tr"))


def test_a_renamed_speaker_keeps_its_split_with_its_new_rows(site):
    build(cut(site, {"a": conversation()}), HALVES)
    before = set(listed(site, "val", "speaker"))
    renamed = [(start, end, f"new-{who}") for start, end, who in conversation()]
    cut(site, {"a": renamed})
    cut(site, {"b": renamed}, part=1)
    assert build(site, HALVES)["rows"] == 20
    assert set(listed(site, "val", "speaker")) == {(f"new-{who}",) for (who,) in before}


def test_a_held_out_stretch_that_is_given_to_a_training_speaker_is_dropped_alone(site):
    turns = conversation()
    build(cut(site, {"a": turns}), HALVES)
    (start,), (trained,) = listed(site, "val", "start_s")[0], listed(site, "tr", "speaker")[0]
    training = listed(site, "tr")
    turns[int(start) // 2] = (start + 0.4, start + 2, trained)
    build(cut(site, {"a": turns}), HALVES)
    assert (listed(site, "tr"), drops(site, "a")) == (training, earlier("content"))


def test_only_the_seconds_that_were_held_out_stay_out(site):
    build(cut(site, {"a": [(0, 4, "vera"), (4, 8, "tom")], "z": [(0, 4, "vera")]}), BY_NAME)
    cut(site, {"b": [(0, 2, "tom"), (3, 5, "tom"), (5, 9, "tom")], "z": [(0, 4, "vera")]}, tracks={"b": song("a")})
    build(site, BY_NAME)
    assert listed(site, "tr") == [("b", 5)]


def voices(*speakers, files=6):
    return {f"{who}/v/{number}.wav": 200 for who in speakers for number in range(files)}


@pytest.mark.parametrize("splits", [None, {"train": "vox", "val": {"bundle": "vox", "split": "dev"}}])
def test_a_new_speaker_moves_no_file_between_train_and_dev(site, splits):
    def add(*speakers):
        corpus(site, voices(*speakers), split_ratio=0.5, chunk_duration=0.01)
        build(site, {"splits": splits} if splits else {"bundles": "vox"})
        return placed(site)

    assert add("b", "c").items() < add("a").items()


def test_speakers_that_the_user_chooses_for_dev_are_not_kept_in_train(site):
    corpus(site, voices("a", "b", "c"), chunk_duration=0.01)
    for train, dev in (("a,b", "c"), ("a", "b,c")):
        entries = {"train": {"parts": train}, "dev": {"parts": dev, "split": "train"}}
        build(site, {"splits": {name: {"bundle": "vox", **entry} for name, entry in entries.items()}})
    assert {uid[0] for uid in site.uids(split="dev")} == {"b", "c"}


def test_a_speaker_that_leaves_the_trial_list_still_does_not_train(site):
    trials = "1 t1/v/0.wav t1/v/1.wav\n"
    corpus(site, voices("a", "t1", "t2", files=3), trials=trials + trials.replace("t1", "t2"), chunk_duration=0.01)
    site.build()
    site.put("trials.txt", trials.encode())
    site.put("wav/t2/v/new.wav", (site.folder / "wav/a/v/0.wav").read_bytes()[:-2] + b"\1\2")
    site.build()
    assert drops(site, "t2/v/new.wav") == earlier("speaker", "enroll")
    assert drops(site, "t2/v/2.wav") == earlier("content", "enroll")
    site.put("other.txt", trials.encode())
    site.settings["bundles"]["vox"]["trials"] = "other.txt"
    site.build()
    assert drops(site, "t2/v/2.wav") == set()


def trained(site):
    return {uid.partition("-")[0] for uid in site.uids(split="train")}


ONE_TRIAL = "1 t1/v/0.wav t1/v/1.wav\n"


@pytest.mark.parametrize("options", [{}, {"sample_rate": 8000}])
def test_no_file_of_a_trial_speaker_trains_under_another_name(site, options):
    corpus(
        site, voices("a", "t1", "t2", files=3), trials=ONE_TRIAL + ONE_TRIAL.replace("t1", "t2"), chunk_duration=0.01
    )
    site.build()
    (site.folder / "wav/t2").rename(site.folder / "wav/renamed")
    corpus(site, {}, trials=ONE_TRIAL, chunk_duration=0.01, **options).build()
    assert trained(site) == {"a"}
    site.run("takedown", "renamed/v/0.wav", "renamed/v/1.wav", "-j", 1)
    corpus(site, voices("b"), trials=ONE_TRIAL, chunk_duration=0.01, **options).build()
    assert trained(site) == {"a", "b"}


def test_a_copy_of_an_unlisted_file_never_trains_and_costs_its_speaker_no_other(site):
    files = voices("a", "t1", files=3)
    corpus(site, files, trials=ONE_TRIAL, chunk_duration=0.01)
    site.put("wav/a/v/copy.wav", (site.folder / "wav/t1/v/2.wav").read_bytes() + b"\0\0")
    site.build()
    assert {uid.partition("_")[0] for uid in site.uids(split="train")} == {"a-v-0", "a-v-1", "a-v-2"}
    assert not site.build("--force")["datasets"]["music"]["published"]


def test_a_tts_clip_that_moves_to_the_training_manifest_is_dropped_until_its_manifest_trains(tmp_path):
    sample = Sample(tmp_path, "tts")
    sample.curate()
    root, held_out = sample.folder / sample.bundle["path"], sample.bundle["val_metapath"]
    train, dev = (json.loads((root / name).read_text()) for name in ("train.json", *held_out))
    train["dev003.wav"] = dev.pop("dev003.wav")
    (root / "train.json").write_text(json.dumps(train))
    (root / held_out[0]).write_text(json.dumps(dev))
    sample.curate()
    assert "dev003.wav" not in sample.held()
    shutil.copy(root / held_out[0], root / "test.json")
    sample.bundle["val_metapath"] = ["test.json"]
    sample.curate()
    assert "dev003.wav" in sample.held()


@pytest.mark.parametrize("is_upgraded", [False, True])
def test_tts_drops_the_seconds_that_are_or_were_held_out_and_reports_the_rest_of_their_file(site, is_upgraded):
    def stretch(start):
        return {"id": "talk.wav", "offset": start, "duration": 2}

    def train(*records):
        site.put("g/train.json", jsonl(records))
        site.build("--allow-removed")
        return site.uids(split="train")

    with_clips(site, {"talk": 500, "a": 10}, [], val_metapath=["dev.json"])
    site.put("g/dev.json", jsonl([stretch(0)]))
    assert train(stretch(1), stretch(4), {"id": "talk"}) == ["talk.wav#t=4,6"]
    assert site.explain("talk.wav#t=4,6")["leaks"]
    if is_upgraded:
        forget(site)
    site.put("g/dev.json", jsonl([{"id": "a"}]))
    assert train(stretch(1), stretch(4), {"id": "talk"}) == ["talk.wav#t=4,6"]


@pytest.mark.parametrize(
    ("held_out", "kept"), [({"offset": 0, "duration": 2}, ["a", "copy.wav#t=5,7"]), ({"duration": 10}, ["a"])]
)
def test_tts_drops_the_held_out_seconds_of_a_copy_that_is_cut_differently(site, held_out, kept):
    stretches = [{"id": "copy.wav", "offset": start, "duration": 2} for start in (1, 5)]
    with_clips(site, {"talk": 500, "a": 10}, [{"id": "a"}, *stretches], val_metapath=["dev.json"])
    put_clip(site, "copy", codes("talk", 500))
    site.put("g/dev.json", jsonl([{"id": "talk.wav", **held_out}]))
    site.build()
    assert site.uids(split="train") == kept
    ((reason, detail),) = drops(site, "copy.wav#t=1,3")
    assert reason == "leakage" and detail.startswith("shares its file with talk.wav")


def test_a_song_that_moves_to_the_training_list_is_dropped(tmp_path):
    sample = Sample(tmp_path, "stems")
    root = sample.folder / sample.bundle["path"]
    train, validation = ((root / f"{name}.csv").read_text().splitlines(True) for name in ("train", "validation"))
    (root / "train.csv").write_text("".join(train[:-1]))
    (root / "validation.csv").write_text("".join([*validation, train[-1]]))
    sample.curate()
    before = set(sample.held())
    (root / "train.csv").write_text("".join(train))
    (root / "validation.csv").write_text("".join(validation))
    assert sample.curate()["bundles"]["one"]["uids"]["dropped"] == {"held_out": 1}
    assert set(sample.held()) == before


def test_a_held_out_line_that_lands_in_an_earlier_file_does_not_train(site):
    site.settings["bundles"]["mono"] = {"kind": "text", "path": "mono/*.txt"}
    site.put("mono/a.txt", b"one\n")
    site.put("mono/b.txt", b"two\nthree\n")
    build(site, by_part("b.txt", "a.txt"))
    site.put("mono/a.txt", b"one\ntwo\n")
    build(site, by_part("b.txt", "a.txt"))
    assert [row["text"] for row in site.open(split="tr")] == ["one"]


def test_a_release_from_before_the_memory_is_remembered(moved):
    forget(moved)
    moved.build()
    moved.run("gc", "--keep", 1, "--yes")
    assert build(moved, by_part(), max_rows=9)["rows"] == 3


@pytest.mark.parametrize("dataset", [HALVES, BY_NAME])
def test_so_are_its_stretches(site, dataset):
    turns = [*conversation()[:-1], (18, 20, "vera")]
    build(cut(site, {"a": turns, "z": [(0, 2, "vera")]}), dataset)
    before = {start for uid, start in listed(site, "tr") if uid == "a"}
    forget(site)
    renamed = [(start, end, f"new-{who}") for start, end, who in turns]
    build(cut(site, {"b": renamed, "z": [(0, 2, "vera")]}, tracks={"b": song("a")}), dataset)
    assert {start for uid, start in listed(site, "tr") if uid == "b"} == before


def forget(site):
    """Make release 1 as formats 1 and 2 wrote it."""
    release = Store(site.store).release("music", 1)
    release.split_memory = None
    Store(site.store).save(paths.dataset("music").release(1), release)


def test_a_blocked_build_holds_nothing_out(moved):
    land(moved, 0, "ac")
    moved.settings["datasets"]["music"]["leakage"] = "fail"
    moved.run("build", "-j", 1, code=1)
    land(moved, 0, "a")
    moved.build()
    assert placed(moved)["c"] == "tr"


def test_a_build_does_not_publish_over_what_a_rival_has_held_out(moved):
    def rival():
        land(moved, 0, "ac")
        moved.build()

    with once_before_file("write", ".contents.json", rival):
        assert "Build again" in moved.run("build", "-j", 1, code=1).err
    land(moved, 0, "a")
    moved.build()
    assert placed(moved) == {"a": "val", "d": "tr"}


def test_a_lost_memory_stops_the_build_until_it_is_made_again_from_the_releases(moved):
    for name in files_of(moved.store):
        if ".splits." in name:
            truncate(moved.store / name)
    assert "build --force" in moved.run("build", "-j", 1, code=1).err
    assert "only the releases that are kept" in moved.run("build", "--force", "-j", 1).err
    assert drops(moved, "new/b") == earlier("content")


NAMES = st.sampled_from("abcdef")


class Moves(RuleBasedStateMachine):
    """Parts 0 and 1 are left alone, so that no split is empty. A recording is told by its length."""

    def __init__(self):
        super().__init__()
        self.scratch, self.fresh = tempfile.TemporaryDirectory(), count()
        self.site = site = Site(Path(self.scratch.name, "site")).tokens(parts=0)
        for part, names in enumerate([SONGS[:4], SONGS[4:8], ["x"], ["y"]]):
            land(site, part, names)
        site.settings["datasets"] = {"music": DRAWN | {"export": "out"}, "placed": by_part("0,2", "1,3")}
        self.held_out = {name: set() for name in site.settings["datasets"]}

    def marks(self, dataset, split):
        rows = self.site.open(dataset, split)
        metas = [rows.meta(row) for row in range(len(rows))]
        return {mark for meta in metas if meta["id"] not in SONGS for mark in (meta["id"], meta["n_tokens"])}

    @rule(part=st.integers(2, 3), sounds=st.dictionaries(NAMES, st.integers(40, 45), min_size=1, max_size=4))
    def land(self, part, sounds):
        self.site.land(part, {uid: track("sound", frames) for uid, frames in sounds.items()})
        self.build()

    @rule(uid=NAMES, parent=st.none() | NAMES)
    def relate(self, uid, parent):
        self.site.describe({uid: {"parent_id": parent}})

    @rule(uid=NAMES, dedupe=st.sampled_from([[], ["content"]]))
    def curate(self, uid, dedupe):
        for dataset in self.site.settings["datasets"].values():
            dataset |= {"where": {"uid": {"none": uid}}, "dedupe": dedupe}

    @rule()
    def collect(self):
        self.site.run("gc", "--keep", 1, "--yes")

    def build(self):
        self.site.build("--allow-removed")
        for dataset, marks in self.held_out.items():
            marks |= self.marks(dataset, "val") - {30}
            assert marks.isdisjoint(self.marks(dataset, "tr"))
        assert not any(each["published"] for each in self.site.build("--force")["datasets"].values())

    def teardown(self):
        with self.scratch:
            self.build()
            assert result_of(self.site) == result_of(clean_build(self.site, Path(self.scratch.name, "clean")))


TestMoves = Moves.TestCase
TestMoves.settings = settings(max_examples=4, stateful_step_count=8)
