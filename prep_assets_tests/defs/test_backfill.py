"""`prep-assets backfill` with no deployment, and the Launchpad's job."""

import signal

import dagster as dg
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from prep_assets.defs.partitions import PARTS_PER_RUN, spans
from prep_assets.defs.scope import identifier, part_of, partition_of
from prep_assets_tests.support.encoding import wav
from prep_assets_tests.support.instance import corrupt, shards
from prep_assets_tests.support.site import Site, track
from prep_assets_tests.support.tts import corpus


def backfill(site, *arguments, code=0):
    report = site.run("backfill", "songs", "-j", 1, "--json", *arguments, code=code).json
    return report["built"], report["reused"], report["failed"]


def test_ranges_are_numeric_whatever_order_the_parts_landed_in(site, instance):
    site.tokens(parts=0)
    for part in (100, 9, 5):
        site.land(part, {f"uid{part}": track("uid")})
    assert backfill(site, "100") == (1, 0, 0)
    for part in (10, 7):
        site.land(part, {f"uid{part}": track("uid")})
    report = site.run("backfill", "songs", "6-10", "-j", 1, "--json", code=1).json
    assert (report["failed"], [failure["part"] for failure in report["failures"]]) == (2, ["6, 8"])
    assert (report["built"], report["waiting"], report["deployment"]) == (3, ["music"], False)
    assert list(instance.colours().items()) == [("5", "missing"), *((key, "green") for key in ("7", "9", "10", "100"))]


@pytest.mark.parametrize(("text", "cause"), [("7-9", "are 0-1"), ("1-0", "backwards"), (" ", "empty"), ("x", "3-7")])
def test_an_empty_or_unreadable_range_is_a_wrong_call(site, text, cause):
    assert cause in site.tokens(parts=2).run("backfill", "songs", text, code=2).err


def test_failed_missing_and_force_choose_their_parts(site, tmp_path):
    archive = site.tokens(parts=4).root / "bundles/songs/coarse/part_1.npz"
    whole = archive.read()
    archive.write(b"not an archive")
    assert backfill(site, "0-1", code=1) == (1, 0, 1)
    archive.write(whole)
    assert backfill(site, "--failed") == (1, 0, 0)
    assert backfill(site, "--missing") == (2, 0, 0)
    assert backfill(site, "2-", "--force") == (2, 0, 0)

    plain = Site(tmp_path / "plain").tokens(parts=4)
    plain.build()
    assert (site.release_bytes(), site.exported()) == (plain.release_bytes(), plain.exported())


def test_the_launchpad_job_has_its_range_launched_once(site, instance):
    site.tokens(parts=4)
    instance.start_launcher()
    job = instance.defs().resolve_job_def("backfill")
    assert job.execute_in_process({"bundle": "songs", "parts": "1-2"}, instance.dagster).success
    assert instance.tick() == [], "the sensor keeps off a bundle that is being backfilled"
    results = [instance.launch(request) for request in instance.tick("launch_backfills")]
    assert (len(results), shards(results, reused=False)) == (1, [("songs", "1"), ("songs", "2")])
    assert instance.tick("launch_backfills") == []
    with pytest.raises(dg.Failure, match="is empty"):
        job.execute_in_process({"bundle": "songs", "parts": "8-9"}, instance.dagster)


@given(st.lists(st.tuples(st.sampled_from(["wanted", "harmless", "other"]), st.integers(1, 150)), max_size=30))
def test_spans_cover_each_wanted_part_once_and_nothing_that_would_be_built(stretches):
    roles = {str(n): role for n, role in enumerate(role for role, length in stretches for _ in range(length))}
    order = list(roles)
    wanted, harmless = ([key for key in order if roles[key] == role] for role in ("wanted", "harmless"))
    found = spans(order, wanted, harmless)
    assert [key for span in found for key in span if roles[key] != "harmless"] == wanted
    for span in found:
        assert span == order[int(span[0]) : int(span[-1]) + 1] and len(span) <= PARTS_PER_RUN


def test_4302_parts_take_44_runs():
    order = list(map(str, range(4302)))
    assert len(spans(order, order)) == len(spans(order, order[::2], order)) == 44


@given(st.text(min_size=1) | st.text("a.%2E|,[] \n", min_size=1))
def test_any_name_makes_a_group_and_a_partition_that_dagster_accepts(name):
    dg.AssetSpec("asset", group_name=identifier(name))
    dg.op(name=f"{identifier(name)}_parts")(lambda: None)
    dg.StaticPartitionsDefinition([partition_of(name)])
    assert part_of(partition_of(name)) == name


def test_a_vanished_part_blocks_the_release_until_it_is_allowed(site):
    backfill(site.tokens(parts=2))
    for file in site.folder.glob("bundles/**/part_1.*"):
        file.unlink()
    assert "vanished" in site.run("backfill", "songs", code=1).err
    site.run("backfill", "songs", "--allow-removed")
    assert {uid.split("-")[1] for uid in site.uids()} == {"0"}


@pytest.mark.parametrize("command", [("build",), ("backfill", "speech")])
def test_wrong_settings_found_in_a_part_are_a_wrong_call_and_blame_no_part(site, command):
    corpus(site, "ab", speaker_embedder="absent:embed").put("g/audios/a.wav", wav("a"))
    site.settings["bundles"] = {"speech": next(iter(site.settings["bundles"].values()))}
    site.settings["datasets"] = {"music": {"bundles": ["speech"]}}
    result = site.run(*command, "-j", 1, code=2)
    assert "cannot be imported" in result.err and "warning" not in result.err


@pytest.mark.parametrize(("parts", "built"), [(2, ["2"]), ([0, 2], ["0", "2"]), (None, ["0", "1", "2"])])
def test_the_launchpad_job_does_the_work_itself_while_its_sensor_is_off(site, instance, parts, built):
    site.tokens(parts=3, tracks=1)
    job = instance.defs().resolve_job_def("backfill")
    assert job.execute_in_process({"bundle": "songs", "parts": parts}, instance.dagster).success
    assert [part for part, colour in instance.colours().items() if colour == "green"] == built
    assert instance.tick("launch_backfills") == []


def test_the_launchpad_job_takes_a_list_of_named_parts(site, instance):
    for name in ("id002", "id003", "id004"):
        site.put(f"mono/{name}", name.encode())
    site.settings["bundles"]["mono"] = {"kind": "text", "path": "mono"}
    job = instance.defs().resolve_job_def("backfill")
    assert job.execute_in_process({"bundle": "mono", "parts": "id002,id004"}, instance.dagster).success
    assert list(instance.colours("mono").values()) == ["green", "missing", "green"]


@pytest.mark.parametrize("is_launcher_on", [False, True])
def test_absent_parts_fail_the_launchpad_job_and_the_others_are_built(site, instance, is_launcher_on):
    site.tokens(parts=2, tracks=1)
    if is_launcher_on:
        instance.start_launcher()
    with pytest.raises(dg.Failure, match="songs part 2-20: absent"):
        instance.defs().resolve_job_def("backfill").execute_in_process(
            {"bundle": "songs", "parts": "0-20"}, instance.dagster
        )
    for request in instance.tick("launch_backfills"):
        instance.launch(request)
    assert instance.colours() == {"0": "green", "1": "green"}


def test_the_launchpad_job_makes_no_run_inside_itself_and_a_failed_part_goes_red(site, instance):
    corrupt(site.tokens(parts=2, tracks=1), 1)
    job = instance.defs().resolve_job_def("backfill")
    with pytest.raises(dg.Failure, match=r"songs part 1: .*part_1\.npz"):
        job.execute_in_process({"bundle": "songs"}, instance.dagster)
    assert instance.colours() == {"0": "green", "1": "red"}
    assert [record.dagster_run.job_name for record in instance.dagster.get_run_records() if record.start_time] == [
        "backfill"
    ]


@pytest.mark.parametrize(
    ("typed", "built"),
    [("1:3", None), ("[2, 1:3]", None), ("010", None), ("9", ["9"]), ('"63"', ["63"]), ("'010'", ["10"])],
)
def test_the_launchpad_job_refuses_a_number_that_yaml_may_have_made_of_something_else(site, instance, typed, built):
    site.tokens(parts=0)
    for part in (1, 2, 3, 8, 9, 10, 63):
        site.land(part, {f"uid{part}": track("uid")})
    config = yaml.safe_load(f"bundle: songs\nparts: {typed}")
    job = instance.defs().resolve_job_def("backfill")
    if built:
        job.execute_in_process(config, instance.dagster)
    else:
        with pytest.raises(dg.Failure, match=r"reads both (63 and 1:3|8 and 010) as the number"):
            job.execute_in_process(config, instance.dagster)
    assert [part for part, colour in instance.colours().items() if colour == "green"] == (built or [])


def test_the_command_reports_what_a_deployment_whose_sensor_is_off_left_it_to_build(site, instance, monkeypatch):
    monkeypatch.setattr("prep_assets.defs.session.Session.has_deployment", lambda _: True)
    corrupt(site.tokens(parts=2, tracks=1), 1)
    report = site.run("backfill", "songs", "0-2", "--json", code=1).json
    assert (report["built"], report["failed"], report["errors"]) == (1, 2, [])
    assert str(site.folder / "bundles/songs/coarse/part_1.npz") in report["failures"][1]["error"]


@pytest.mark.parametrize("has_deployment", [False, True])
def test_ctrl_c_ends_the_command_with_its_own_code(site, monkeypatch, has_deployment):
    monkeypatch.setattr("prep_assets.defs.session.Session.has_deployment", lambda _: has_deployment)
    monkeypatch.setattr("prep_assets.kinds.tokens.kind.Tokens.cut", lambda *_: signal.raise_signal(signal.SIGINT))
    assert "Traceback" not in site.tokens(parts=1).run("backfill", "songs", "-j", 1, code=130).err
