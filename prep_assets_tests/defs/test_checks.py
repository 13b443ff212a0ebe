"""The index's checks say what is true today, whether they block, and why they could not run."""

import dagster as dg
import pytest

from prep_assets_tests.support.instance import corrupt, leak

INDEX, EXPORT = dg.AssetKey(["music", "info_index"]), dg.AssetKey(["music", "export"])


def failing(instance):
    return {name: check.severity.name for name, check in instance.checks().items() if not check.passed}


def details(instance):
    return {name: check.metadata["detail"].value for name, check in instance.checks().items()}


def execute_checks(instance):
    return instance.materialize([], checks=instance.defs().resolve_asset_graph().asset_check_keys)


@pytest.mark.parametrize(("setting", "others"), [("fail", set()), ("report", {"leakage"})])
def test_a_check_that_blocks_says_so(site, instance, setting, others):
    leak(site.tokens(parts=2), setting)
    graph = instance.defs().resolve_asset_graph()
    assert {key.name for key in graph.asset_check_keys if not graph.get(key).blocking} == {"shards_present", *others}


def test_executing_a_check_evaluates_todays_data_and_shows_the_rows(site, instance):
    site.tokens(parts=2)
    instance.settle()
    leak(site, "fail")
    instance.settle()
    for _ in ("after the blocked index", "after executing the check"):
        assert failing(instance) == {"leakage": "ERROR"}
        (row,) = (record.data for record in instance.checks()["leakage"].metadata["rows"].records)
        assert (row["uid"], row["detail"]) == ("songs-1-0", "shares its family (original_id) with songs-0-0 in val")
        instance.materialize([], checks=[dg.AssetCheckKey(INDEX, "leakage")])
    assert site.open().release == 1


@pytest.mark.parametrize("setting", ["report", "drop"])
def test_the_leakage_check_of_a_release_shows_its_rows(site, instance, setting):
    leak(site.tokens(parts=2), setting)
    instance.settle()
    assert [record.data["uid"] for record in instance.checks()["leakage"].metadata["rows"].records] == ["songs-1-0"]


def test_one_bad_file_fails_one_check_and_the_others_run_on_the_rest(site, instance):
    corrupt(site.tokens(parts=3), 2)
    assert not instance.materialize([INDEX]).success
    assert failing(instance) == {"failed_parts": "ERROR"}
    assert "part_2.npz" in details(instance)["failed_parts"]
    assert details(instance)["no_empty_split"] == "tr: 10 rows"


def test_vanished_data_fails_a_check_of_its_own(site, instance):
    site.tokens(parts=2).build()
    for file in site.folder.glob("bundles/**/part_1.*"):
        file.unlink()
    site.settings["bundles"]["songs"]["manifest"] = None
    assert not instance.materialize([INDEX]).success
    assert failing(instance) == {"nothing_vanished": "ERROR"}


def test_checks_that_could_not_run_only_warn_and_name_the_cause(site, instance):
    site.tokens(parts=2).settings["datasets"]["music"]["where"] = {"qualty": {"min": 0}}
    assert not instance.materialize([INDEX]).success
    assert list(failing(instance).values()) == ["WARN"] * 7
    assert all(text.startswith("Not evaluated: ") and "qualty" in text for text in details(instance).values())


def test_no_check_passes_on_parts_that_were_never_built(site, instance):
    corrupt(site.tokens(parts=1), 0)
    execute_checks(instance)
    assert list(failing(instance).values()) == ["WARN"] * 7
    assert all("it needs songs part 0" in text for text in details(instance).values())

    instance.materialize([INDEX])
    assert sorted(failing(instance).values()) == ["ERROR", *["WARN"] * 6]
    assert all("part_0.npz" in text for text in details(instance).values())


def test_a_warning_holds_up_no_export(site, instance):
    corrupt(site.tokens(parts=2), 1)
    site.settings["datasets"]["music"]["max_failed_parts"] = 1
    assert instance.materialize([INDEX, EXPORT]).success
    assert (failing(instance), instance.facts("music", "export")["release"]) == ({"failed_parts": "WARN"}, 1)


def test_a_check_alone_sees_a_leak_that_only_the_manifest_has(site, instance):
    leak(site.tokens(parts=2), "fail")
    site.describe({"songs-1-0": {"original_id": "its own"}})
    site.build()
    for family, expected in (("songs-0-0", {"leakage": "ERROR"}), ("another", {})):
        site.describe({"songs-1-0": {"original_id": family}})
        execute_checks(instance)
        assert failing(instance) == expected


def test_no_check_blocks_the_export_of_a_release_that_a_rollback_holds(site, instance):
    site.tokens(parts=1).build()
    site.tokens(parts=2).build()
    site.run("rollback", "music", 1)
    corrupt(site, 1)
    assert instance.materialize([INDEX, EXPORT]).success
    assert failing(instance) == {"failed_parts": "WARN", "nothing_vanished": "WARN"}
    assert details(instance)["nothing_vanished"].startswith("Not evaluated: nothing is published while the rollback")
    assert instance.facts("music", "export")["release"] == site.open().release
    assert "rollback" in site.run("backfill", "songs", "0").out


@pytest.mark.parametrize(("option", "cause"), [("build_parts", "it needs songs part"), ("publish", "only showed")])
def test_a_run_that_only_shows_the_release_says_why_it_checked_nothing(site, instance, option, cause):
    site.tokens(parts=1).build()
    site.tokens(parts=2)
    assert instance.materialize(
        [INDEX, EXPORT], config={"ops": {"music_info_index": {"config": {option: False}}}}
    ).success
    assert [cause in text for text in details(instance).values()] == [True] * 7
