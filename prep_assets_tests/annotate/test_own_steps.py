"""A user's own step: what it is given, what it may give, and where it runs."""

import copy
import json
import os
import pickle
import shutil
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from prep_assets.annotate.spool import spool_folder
from prep_assets.annotate.watched import WatchedRow, still_holds
from prep_assets_tests.support.audio import sound
from prep_assets_tests.support.encoding import RATE, talks, wav
from prep_assets_tests.support.speech import own, ran, rows_of, tone

EVERY, PEAK = own("Every"), own("Peak")


@pytest.fixture
def mine(site, monkeypatch):
    """Write a class `mine:Step` beside the settings, with this body, and make it the bundle's last step."""

    def write(body, *before, **options):
        monkeypatch.delitem(sys.modules, "mine", raising=False)
        head = "import numpy as np\nclass Step:\n  version = '1'\n  sample_rate = 8000\n"
        site.put("mine.py", f"{head}  def __init__(self, device, floor=0): self.floor = floor\n  {body}\n".encode())
        return talks(site, "a", annotate=[*before, {"use": "mine:Step", **options}])

    return write


def test_a_step_gets_mono_samples_at_its_rate_its_options_and_the_fields_so_far(mine):
    body = "def annotate(self, s, row): return {'got': [s.shape, str(s.dtype), s.max(), self.floor], 'row': dict(row)}"
    site = mine(body, own("Every", seconds=1, topic="news"), PEAK, floor=60)
    site.put("talks/a.wav", sound(np.stack([tone(100, 2, 0.6), tone(100, 2, 0.2)], axis=1), RATE))
    site.build()
    got, row = rows_of(site, "got", "row")[1]
    assert got == [[8000], "float32", pytest.approx(0.4, abs=0.01), 60]
    assert row.items() >= {"start_s": 1, "end_s": 2, "topic": "news", "peak": pytest.approx(0.4)}.items()


def test_without_a_cutter_a_step_describes_each_window(site, calls):
    talks(site, "", annotate=PEAK["use"], layout={"row_frames": 50}, random_offset=False)
    site.put("talks/a.wav", wav("a", 5.5))
    site.build()
    assert [(call["start"], call["samples"]) for call in calls.take()] == [(0, 32_000), (2, 32_000), (4, 24_000)]
    assert all(peak for (peak,) in rows_of(site, "peak"))


def test_cuts_may_bring_text_and_any_other_field(site):
    talks(site, "a", annotate=[own("Every", seconds=1, text="Hi.", speaker="Ann", lang="en", tags=["x"])]).build()
    assert rows_of(site, "start_s", "text", "speaker", "text_lang") == [
        (0, "Hi.", "Ann", "en"),
        (1, "Hi.", "Ann", "en"),
    ]
    assert len(site.open().filter(lang="en", tags="x", speaker="Ann")) == 2


@pytest.mark.parametrize(
    ("body", "said"),
    [
        ("pass", "should have one of the methods"),
        ("def annotate(self, s, row): return 3", "returned 3 in place of a dict of fields on"),
        ("def annotate(self, s, row): return {'x': object()}", "returned what JSON cannot hold"),
        ("def annotate(self, s, row): return {'split': 'val'}", "the field 'split', which no step may change"),
        ("def annotate(self, s, row): return {'text': ['a']}", "as `text`, which is no string"),
        ("def annotate(self, s, row): exit(0)", "raised SystemExit(0)"),
        ("def annotate_batch(self, s, rows): return []", "returned 0 results for 1 rows"),
        ("def cut(self, s): return [{'start': 0, 'end': 1}]", "in place of a dict with a `start_s`"),
        ("def cut(self, s): return [{'start_s': 0, 'end_s': 16000}]", "within the recording's 2 s"),
        ("def cut(self, s): return [{'start_s': 0, 'end_s': 1}] * 2", "returned 0 to 1 s twice"),
        ("version = None", "version: it should be a valid string"),
    ],
)
def test_a_wrong_class_or_result_is_an_error_that_names_the_step(mine, body, said):
    result = mine(body).run("build", "-j", 1, code=None)
    assert result.code
    assert said in " ".join(result.err.split())
    assert "mine:Step" in result.err


def test_an_option_that_the_class_lacks_and_a_second_cutter_are_refused_before_any_work(mine):
    site = mine("def cut(self, s): return []", flor=3)
    assert "unexpected keyword argument 'flor'" in site.run("build", code=None).err
    assert "both cut recordings" in mine("def cut(self, s): return []", EVERY).run("build", code=None).err
    assert not (site.store / "encoded").files(recursive=True)


@pytest.mark.timeout(30)
def test_steps_get_distinct_names_even_if_a_class_has_a_numbered_one(mine):
    body = "def annotate(self, s, row): return {f'f{self.floor}': 1}\nclass Step_3(Step): pass"
    site = mine(body, {"use": "mine:Step", "floor": 1}, {"use": "mine:Step_3", "floor": 2})
    site.build()
    assert rows_of(site, "f0", "f1", "f2") == [(1, 1, 1)]


def test_what_a_step_prints_does_not_spoil_the_json(mine):
    result = mine("print('imported')\n  def annotate(self, s, row): print('heard')").run("build", "--json", "-j", 1)
    assert result.json["annotated"] == {"mine:Step": 1}
    assert "heard" in result.err


def test_nothing_and_a_nan_give_no_field(mine):
    site = mine(
        "def annotate(self, s, row): return {'f0': np.nan} if row['start_s'] else None", own("Every", seconds=1)
    )
    site.build()
    assert ["f0" in meta for meta in rows_of(site)] == [False, False]


@pytest.mark.parametrize("step", [PEAK, own("Batched", device="cuda")])
def test_a_step_that_raises_fails_its_part_and_the_next_build_does_only_the_rest(site, calls, monkeypatch, step):
    talks(site, "", annotate=[EVERY, step], parts=64)
    site.put("talks/fine.wav", sound(tone(100, 4), RATE))
    site.put("talks/loud.wav", sound(np.concatenate([tone(100, 4), tone(100, 2, 0.9)]), RATE))
    monkeypatch.setenv("STEP_FAULT", "0.8")
    built = site.build(code=1)
    (failure,) = built["failures"]
    assert f"The step {step['use']} raised RuntimeError('too loud') on " in failure["error"]
    assert "loud.wav" in failure["error"]
    assert "fine.wav" not in failure["error"]
    assert built["built"] == 1

    calls.take()
    monkeypatch.delenv("STEP_FAULT")
    assert ran(site) == {step["use"]: 1}
    assert [call["start"] for call in calls.take() if "start" in call] == ([4] if step is PEAK else [0, 2, 4])


def test_on_a_gpu_batches_span_recordings(site, calls):
    talks(site, "abcdef", annotate=[own("Batched", device="cuda")]).build()
    assert [call["rows"] for call in calls.take() if call["step"] == "batch"] == [6]


def test_each_gpu_gets_a_worker_of_its_own(site, calls, monkeypatch):
    monkeypatch.setattr("prep_assets.models.devices.gpu_count", lambda: 2)
    monkeypatch.setattr("prep_assets.annotate.work._GPU_BATCH_PIECES", 4)
    talks(site, "", annotate=[EVERY, own("Peak", field="first"), own("Batched")]).put("talks/a.wav", wav("a", 60))
    site.build("-j", 2)
    workers = {(call["device"], call["pid"]) for call in calls.take()}
    on_gpus = sorted(each for each in workers if each[0] != "cpu")
    assert [device for device, _ in on_gpus] == ["cuda:0", "cuda:1"]
    assert len({pid for _, pid in workers} - {os.getpid()}) == len(workers)


def test_on_a_small_temporary_disk_one_recording_is_decoded_at_a_time(site, calls, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=1 << 20))
    talks(site, "abc", annotate=[own("Batched", device="cuda")]).build()
    assert [call["rows"] for call in calls.take() if call["step"] == "batch"] == [1, 1, 1]


def test_a_build_leaves_the_decoded_sound_of_another_that_is_running(site):
    with spool_folder() as folder:
        talks(site, "a", annotate=[PEAK]).build()
        assert os.path.isdir(folder)


def test_a_full_temporary_disk_is_an_error_with_its_remedy(site, monkeypatch):
    monkeypatch.setattr(
        "prep_assets.annotate.spool.open",
        lambda path, mode: open("/dev/full" if "b" in mode else path, mode),  # noqa: SIM115
        raising=False,
    )
    (failure,) = talks(site, "a", annotate=[PEAK]).build(code=1)["failures"]
    assert "No space left on device. Make room there, or set TMPDIR" in failure["error"]


LOOKS = [
    dict,
    json.dumps,
    repr,
    list,
    copy.copy,
    copy.deepcopy,
    pickle.dumps,
    lambda row: {**row},
    lambda row: {} | row,
]


@pytest.mark.parametrize("look", [*LOOKS, lambda row: row["a"], lambda row: row.get("a"), lambda row: "a" in row])
def test_any_look_at_a_field_is_noticed(look):
    row = WatchedRow({"id": "x", "a": 1})
    assert still_holds(row.fingerprints(), {"b": 2})
    look(row)
    assert still_holds(row.fingerprints(), {"id": "y", "a": 1})
    assert not still_holds(row.fingerprints(), {"id": "x"})
