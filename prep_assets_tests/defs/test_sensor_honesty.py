"""The sensor shows what the store holds, and says what it waits for, whatever has gone wrong."""

import shutil

import dagster as dg
import pytest

from prep_assets.defs import build_defs
from prep_assets.kinds.tokens.kind import Tokens
from prep_assets_tests.support.instance import Instance, shards
from prep_assets_tests.support.site import SMALL_LAYOUT, track


@pytest.mark.parametrize("trouble", ["failed", "landing"])
def test_the_index_and_export_show_the_newest_release_while_a_part_holds_up_the_next(site, instance, trouble):
    site.tokens(parts=1)
    instance.settle()
    site.land(1, {"late": track("late")})
    archive = site.root / "bundles/songs/coarse/part_1.npz"
    archive.write(b"cut off") if trouble == "failed" else archive.delete()
    site.run("takedown", "songs-0-0", "--purge", "--yes")

    def expect_newest(shown):
        shown.settle()
        index = shown.facts("music", "info_index")
        assert (index["release"], shown.facts("music", "export")["release"]) == (2, 2)
        assert "songs-0-0" not in str(index["sample rows"])
        assert "music: waiting for" in shown.message

    expect_newest(instance)
    shutil.rmtree(site.folder / ".dagster")
    fresh = Instance(site)
    with fresh.dagster:
        expect_newest(fresh)


def test_broken_settings_make_ticks_red_and_a_fix_asks_for_a_reload(site, instance):
    sound = site.tokens(parts=1).config.read_text()
    loaded = build_defs(site.config)
    site.config.write_text(sound.replace("store:", "stor:"))
    reloaded = build_defs(site.config)
    dg.Definitions.validate_loadable(reloaded)

    def tick(defs):
        with dg.build_sensor_context(instance.dagster, definitions=defs) as context:
            return defs.resolve_sensor_def("reconcile").evaluate_tick(context)

    for defs in (loaded, reloaded):
        with pytest.raises(dg.Failure, match="line 1: stor: unknown key"):
            tick(defs)
    site.config.write_text(sound)
    assert tick(loaded).run_requests
    assert "have changed" in tick(reloaded).skip_message


def test_a_mistyped_filter_field_waits_for_the_settings(site, instance):
    site.tokens(parts=1).describe({"songs-0-0": {"tags": ["jazz"]}})
    site.settings["datasets"]["music"]["where"] = {"tgas": "jazz"}
    instance.settle()
    assert "the settings to change" in instance.message and "Did you mean 'tags'?" in instance.message
    site.settings["datasets"]["music"]["where"] = {"tags": "jazz"}
    instance.settle()
    assert site.uids() == ["songs-0-0"]


def test_an_entry_that_matches_no_bundle_makes_its_dataset_wait(site, instance):
    site.tokens(parts=1).tokens(parts=1, bundle="covers")
    site.settings["discover"] = [{"path": "new/*", "kind": "tokens", "layout": SMALL_LAYOUT}]
    site.settings["datasets"]["music"] = {"splits": {"tr": ["songs", "cover"]}}
    instance.settle()
    assert "no bundle matches 'cover'. Did you mean 'covers'?" in instance.message
    assert "Did you mean 'covers'?" in site.run("build", code=1).err
    assert not list(site.folder.glob("store/datasets/music/releases/*"))


@pytest.mark.parametrize("error", [MemoryError(), KeyError("a bug")], ids=repr)
def test_a_lack_of_memory_or_a_bug_is_not_remembered_against_the_input(site, instance, monkeypatch, error):
    def fail(*_):
        raise error

    site.tokens(parts=1)
    with monkeypatch.context() as patch:
        patch.setattr(Tokens, "cut", fail)
        instance.settle()
    assert "trying again in" in instance.message
    assert ("memory" if isinstance(error, MemoryError) else "a bug") in instance.message
    monkeypatch.setattr("prep_assets.defs.runs.FIRST_WAIT_S", 0)
    instance.settle()
    assert site.uids()


def test_notes_are_numbered_and_the_cursor_is_short(site, instance):
    for number in range(12):
        site.tokens(parts=0, bundle=f"absent{number}")
    instance.tick()
    assert instance.message.startswith("[1] absent0: ") and "[9] and 5 more" in instance.message
    assert "\n" not in instance.message
    assert len(instance.cursors["reconcile"]) < 20


def test_known_bundles_keep_building_where_the_definitions_cannot_be_reloaded(site, instance, monkeypatch):
    site.tokens(parts=1).settings["datasets"]["own"] = {"bundles": ["songs"]}
    defs = instance.defs()
    site.tokens(parts=1, bundle="covers")
    monkeypatch.setattr(instance, "defs", lambda: defs)
    assert shards(instance.settle(), reused=False) == [("songs", "0")]
    assert site.uids("own")
    assert "restart their code server" in instance.message and "music: waiting for covers" in instance.message


@pytest.mark.parametrize("typo", [("store:", "stor:"), ("    export:", "    where: {tgas: jazz}\n    export:")])
def test_a_typo_that_a_run_met_is_forgotten_once_it_is_fixed(site, instance, typo):
    sound = site.tokens(parts=1).config.read_text()
    instance.launch(*instance.tick())
    (request,) = instance.tick()
    job = instance.defs().resolve_implicit_global_asset_job_def()
    site.config.write_text(sound.replace(*typo))
    assert not execute(job, instance, request).success
    site.config.write_text(sound)
    instance.settle()
    assert (len(site.uids()), instance.message) == (5, "Everything is up to date.")


def test_a_mistyped_path_is_not_waited_out_once_it_is_fixed(site, instance):
    sound = site.tokens(parts=1).config.read_text()
    (request,) = instance.tick()
    job = instance.defs().resolve_implicit_global_asset_job_def()
    site.config.write_text(sound.replace("bundles/songs", "bundles/sngs"))
    assert not execute(job, instance, request).success
    site.config.write_text(sound)
    assert instance.tick()


def test_files_that_were_away_while_the_index_ran_are_not_held_against_it(site, instance):
    site.tokens(parts=2)
    instance.settle()
    site.settings["datasets"]["music"]["max_rows"] = 9
    (request,) = instance.tick()
    manifest = site.folder / "manifests/songs.jsonl"
    manifest.rename(site.folder / "away")
    manifest.write_text('{"id": "songs-0-0"}\n{"id": "songs-1-0"}\n')
    site.build(code=1)
    assert not instance.launch(request).success
    (site.folder / "away").rename(manifest)
    instance.settle()
    assert (site.open().release, instance.message) == (2, "Everything is up to date.")


def test_runs_that_keep_failing_on_other_settings_are_waited_out(site, instance):
    sound = site.tokens(parts=1).config.read_text()
    job = instance.defs().resolve_implicit_global_asset_job_def()
    for _ in range(3):
        (request,) = instance.tick()
        site.config.write_text(sound.replace("store:", "stor:"))
        execute(job, instance, request)
    assert instance.tick() == []
    assert "trying again in" in instance.message and "stor: unknown key" in instance.message


def execute(job, instance, request):
    """Execute a request on the settings as they are on disk."""
    options = {"asset_selection": request.asset_selection, "tags": request.tags}
    return job.execute_in_process(request.run_config, instance.dagster, raise_on_error=False, **options)
