"""Curation on the sample bundle of every kind."""

import json
import shutil
from importlib import import_module
from itertools import pairwise

import pytest

from prep_assets.kinds import kind_named
from prep_assets_tests.support.site import Site, npz
from prep_assets_tests.support.text import packed

every_kind = pytest.mark.parametrize("kind", ["tokens", "tts", "stems", "speakers", "text"])


class Sample(Site):
    """A kind's first sample bundle, under the name `one`, and the dataset `all`."""

    def __init__(self, folder, kind):
        super().__init__(folder)
        self.kind = kind_named(kind)
        self.bundle = next(
            iter(import_module(f"prep_assets.scaffold.samples.{kind}").write_sample(folder)["bundles"].values())
        )
        self.settings["bundles"]["one"] = self.bundle

    def curate(self, **curation):
        """Publish, export, and check that every row is accounted for."""
        chosen = {} if "splits" in curation else {"bundles": "*"}
        self.settings["datasets"]["all"] = {"export": "out", **chosen, **curation}
        built = self.build()
        report = built["datasets"]["all"] | {"built": built["built"]}
        steps = report["steps"]
        assert all(step["visited"] == step["kept"] + step["filtered"] for step in steps)
        assert [before["kept"] for before, _ in pairwise(steps)] == [step["visited"] for step in steps[1:]]
        assert steps[-1]["kept"] == report["rows"]
        return report | {"leaks": not next(each for each in report["checks"] if each["name"] == "leakage")["passed"]}

    def held(self, split=None):
        rows = self.open("all", split)
        return [meta.get("uid", meta["id"]) for meta in map(rows.meta, range(len(rows)))]

    def reasons(self, uid):
        return {(drop["bundle"], drop["reason"]) for drop in self.explain(uid, "all")["drops"]}


@pytest.fixture
def sample(tmp_path, kind):
    return Sample(tmp_path, kind)


@every_kind
def test_each_step_selects_rows_and_builds_nothing(sample):
    whole = sample.curate(leakage="fail")
    uids = sample.held()

    report = sample.curate(where={"uid": {"none": uids[0]}})
    assert (report["built"], report["release"]) == (0, 2)
    assert sample.held() == [uid for uid in uids if uid != uids[0]]
    assert ("one", "filtered") in sample.reasons(uids[0])

    report = sample.curate(max_rows=2)
    assert (report["built"], whole["rows"] - report["rows"]) == (0, len(uids) - 2)
    assert ("one", "capped") in sample.reasons(min(set(uids) - set(sample.held())))

    if sample.kind.unit == "hours":
        half = whole["splits"][sample.kind.training_split]["hours"] / 2
        assert 0.8 * half < sample.curate(max_hours=half)["splits"][sample.kind.training_split]["hours"] <= half

    report = sample.curate(fractions={"train": 0.5, "extra": 0.5}, leakage="fail")
    assert (report["built"], sorted(sample.held("train") + sample.held("extra"))) == (0, sorted(uids))


@every_kind
def test_a_second_copy_of_a_bundle_is_a_duplicate_or_a_leak(sample):
    sample.settings["bundles"]["two"] = sample.bundle
    both, uid = sample.curate(), sample.held()[0]
    for match in ("uid", "content"):
        assert sample.curate(dedupe=match)["splits"] != both["splits"]
        assert {row["bundle"] for row in sample.explain(uid, "all")["rows"]} == {"one"}
        assert ("two", "duplicate") in sample.reasons(uid)

    assert sample.curate(splits={"train": "two", "held": "one"}, leakage="report")["leaks"]
    assert {leak["detail"] for leak in sample.explain(uid, "all")["leaks"]} == {f"shares its uid with {uid} in held"}


@pytest.mark.parametrize("kind", ["speakers"])
def test_what_speakers_splits_share_by_design_is_no_leak(sample):
    trials = sample.folder / sample.bundle["trials"]
    trials.write_text(trials.read_text() + "1 id004/lecture/00001.wav id004/interview/00001.wav\n")
    assert not sample.curate(family="spk_id")["leaks"]
    assert set(sample.held("enroll")) & set(sample.held("test"))
    assert not sample.curate(held_out="test")["leaks"]
    assert sample.curate(splits={"train": "one", "val": "one"}, leakage="report")["leaks"]


@pytest.mark.parametrize("kind", ["speakers"])
def test_a_test_recording_filed_under_a_training_speaker_is_a_leak(sample):
    sample.bundle["split_ratio"] = 1
    wav = sample.folder / sample.bundle["path"]
    shutil.copy(wav / "id004/lecture/00001.wav", wav / "id001/lecture/00009.wav")
    sample.curate()
    assert sample.reasons("id001/lecture/00009.wav") == {("one", "leakage")}


@pytest.mark.parametrize("kind", ["stems"])
def test_a_training_song_under_another_name_in_validation_is_a_leak(sample):
    root = sample.folder / sample.bundle["path"]
    shutil.copytree(root / "harbour", root / "again")
    line = (root / "train.csv").read_text().splitlines()[1].replace("harbour", "again")
    (root / "validation.csv").write_text((root / "validation.csv").read_text() + line + "\n")
    sample.curate()
    assert {uid.split("/")[0] for uid in sample.held()} == {"lantern", "paper"}


@pytest.mark.parametrize("kind", ["tts"])
def test_a_tts_manifest_gives_families_and_fields_to_filter(sample):
    manifest = sample.folder / sample.bundle["path"] / "train.json"
    entries = json.loads(manifest.read_text())
    entries["train000.wav"] |= {"original_id": "dev003.wav"}
    entries["train001.wav"] |= {"quality": 0.1}
    entries["train002.wav"] |= {"tags": ["Whisper"]}
    manifest.write_text(json.dumps(entries))
    sample.curate(leakage="drop", where={"quality": {"min": 0.5, "missing": "keep"}, "tags": {"none": "whisper"}})
    reasons = [reason for number in range(4) for _, reason in sample.reasons(f"train00{number}.wav")]
    assert reasons == ["leakage", "filtered", "filtered"]


@every_kind
def test_a_bundle_whose_files_are_all_empty_is_not_published(sample):
    for file in sample.folder.rglob("*.*"):
        if file.suffix in (".npz", ".npy", ".wav", ".flac", ".zst"):
            file.write_bytes({".npz": npz({}), ".zst": packed(".zst", [])}.get(file.suffix, b""))
    sample.settings["datasets"]["all"] = {"bundles": "*", "max_invalid_fraction": 1, "max_failed_parts": 99}
    assert "is empty" in sample.run("build", "-j", 1, code=1).err


@pytest.mark.parametrize("kind", ["speakers", "text"])
def test_an_entry_of_any_kind_takes_a_where_but_not_a_task(sample):
    sample.curate(splits={"train": "one"})
    uids = sample.held()
    sample.curate(splits={"train": {"bundle": "one", "where": {"uid": {"none": uids[0]}}}})
    assert sample.held() == [uid for uid in uids if uid != uids[0]]
    assert len(sample.open("all", release=1).filter(bundle="one", id=uids[0])) == uids.count(uids[0])
    sample.settings["datasets"]["all"]["splits"] = {"train": {"bundle": "one", "task": "cover"}}
    assert "have no task" in sample.run("build", code=None).err
