"""Dagster adds a tag by reading the whole run and writing it back, so of two writers at once, one loses its tags."""

import threading
from unittest import mock

import dagster as dg

from prep_assets.defs.backfill import PENDING_TAG
from prep_assets.defs.runs import LIMIT_TAGS

INDEX = dg.AssetKey(["music", "info_index"])


def lose_first_write(instance, monkeypatch, tag):
    """Have another writer read the run just before `tag` is first set, and write it back just after."""
    add, storage, lost = instance.dagster.add_run_tags, instance.dagster.run_storage, []

    def add_beside_another(run_id, tags):
        before = storage._get_run_by_id(run_id)
        add(run_id, tags)
        if tags.get(tag) and not lost:
            with mock.patch.object(storage, "_get_run_by_id", return_value=before):
                add(run_id, {"another": "writer"})
            lost.append(not storage._get_run_by_id(run_id).tags.get(tag))

    monkeypatch.setattr(instance.dagster, "add_run_tags", add_beside_another)
    return lost


def test_a_backfill_is_launched_although_another_writer_lost_its_tag(site, instance, monkeypatch):
    site.tokens(parts=1, tracks=1)
    instance.start_launcher()
    lost = lose_first_write(instance, monkeypatch, PENDING_TAG)
    instance.defs().resolve_job_def("backfill").execute_in_process({"bundle": "songs"}, instance.dagster)
    assert (lost, len(instance.tick("launch_backfills"))) == ([True], 1)


def test_a_run_keeps_its_longer_limit_although_another_writer_lost_it(site, instance, monkeypatch):
    site.tokens(parts=1, tracks=1)
    lost = lose_first_write(instance, monkeypatch, LIMIT_TAGS[0])
    run_id = instance.materialize([INDEX]).run_id
    assert (lost, instance.dagster.get_run_by_id(run_id).tags.get(LIMIT_TAGS[0])) == ([True], str(48 * 3600))


def test_a_step_and_its_heartbeat_never_write_at_once(site, instance, monkeypatch):
    site.tokens(parts=1, tracks=1)
    monkeypatch.setattr("prep_assets.defs.steps.HEARTBEAT_S", 0.01)
    add, writing, overlapped = instance.dagster.add_run_tags, set(), threading.Event()

    def add_slowly(run_id, tags):
        writing.add(threading.current_thread())
        if len(writing) > 1:
            overlapped.set()
        overlapped.wait(0.05)
        add(run_id, tags)
        writing.remove(threading.current_thread())

    monkeypatch.setattr(instance.dagster, "add_run_tags", add_slowly)
    assert instance.materialize([INDEX]).success
    assert not overlapped.is_set()
