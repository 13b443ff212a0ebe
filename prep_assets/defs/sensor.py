"""The sensor that runs a project unattended.

It keeps the definitions in step with the settings, carries a state from tick to tick, and says what a tick waits for.
`reconcile` decides which runs to ask for.
"""

import textwrap
import time

import dagster as dg
import msgspec
from msgspec import Struct

from prep_assets.backends.retries import BRIEFLY
from prep_assets.defs import internals
from prep_assets.defs.outline import Outline
from prep_assets.defs.reconcile import BundleSnapshot, Tick
from prep_assets.defs.scope import Scope, keep_bundle_list, settings_version
from prep_assets.defs.settling import Sightings
from prep_assets.errors import PrepError, printable
from prep_assets.store.hashing import fingerprint
from prep_assets.store.leases import live_leases

_RELOAD_EVERY_S = 60
_MOST_NOTES, _NOTE_CHARACTERS = 8, 400
_OUTDATED = "The bundles or datasets have changed, and the definitions have yet to be reloaded"


class State(Struct):
    """What one tick leaves for the next. Losing it costs only time. It is too long for a cursor, which has its hash."""

    settings: str = ""
    snapshots: dict[str, BundleSnapshot] = {}
    sightings: dict[str, Sightings] = {}
    reloaded_for: str = ""
    reloaded_at: float = 0.0
    notes: str = ""


def reconcile_sensor(scope: Scope, defined: Outline, *, is_stand_in: bool) -> dg.SensorDefinition:
    """Make the sensor. `defined` is what the definitions have, which is a stand-in if the settings did not load."""
    state_key = scope.storage_key("reconcile")

    @dg.sensor(
        name=scope.name("reconcile"),
        asset_selection=dg.AssetSelection.assets(*scope.keys) if scope.keys else None,
        minimum_interval_seconds=5,
        default_status=dg.DefaultSensorStatus.RUNNING,
        description="Builds the parts that are new or changed, then publishes and exports their datasets.",
    )
    def reconcile(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        try:
            project = scope.load(BRIEFLY)  # Dagster allows a tick 60 s, and the next tick is a retry.
            if rival := next((each for _, each in live_leases(project.store) if each.exclusive), None):
                return dg.SensorResult(skip_reason=f"Waiting for a {rival.purpose} to finish with the store.")
            found, notes = project.discover()
            project = project.with_discovered(found)
            keep_bundle_list(project)
        except PrepError as error:
            raise dg.Failure(printable(str(error))) from None

        stored = internals.read_value(context.instance, state_key) or ""
        state = msgspec.json.decode(stored, type=State) if context.cursor == _cursor_for(stored) else State()
        settings, outline = settings_version(project), Outline.of(project)
        selected = _selected_by_jobs(context.repository_def, scope, defined.assets - outline.assets)
        outline = outline.keeping(defined, (asset for assets in selected.values() for asset in assets))
        notes += [
            f"{scope.config} no longer defines {scope.key(*assets[0]).to_user_string()}, which stays since the job "
            f"{job} selects it. Restore it, or take it out of the job"
            for job, assets in selected.items()
        ]
        wanted = outline.fingerprint()
        snapshots = state.snapshots if state.settings == settings else {}
        tick = Tick(context.instance, scope, project, snapshots, state.sightings)
        is_outdated = is_stand_in or outline != defined
        is_saved = is_outdated and outline.save(scope)
        if not is_outdated or (outline.gone and not is_saved):  # Only from the copy can a reload take what is gone.
            notes += tick.run()
        elif state.reloaded_for != wanted or time.time() - state.reloaded_at > _RELOAD_EVERY_S:
            internals.request_reload(context)
            state.reloaded_for, state.reloaded_at = wanted, time.time()
            notes.append(_OUTDATED)
        else:
            notes += [f"{_OUTDATED}. If this lasts, restart their code server; until then only they are built"]
            notes += tick.run()

        if tick.requests or fingerprint(notes) != state.notes:  # A tick that launches runs has a log, and no message.
            for note in notes:
                context.log.info(printable(note))
        state.settings, state.snapshots, state.notes = settings, tick.snapshots, fingerprint(notes)
        state.sightings = tick.sightings
        stored = msgspec.json.encode(state).decode()
        internals.write_value(context.instance, state_key, stored)
        if tick.requests:
            return dg.SensorResult(tick.requests, cursor=_cursor_for(stored))
        return dg.SensorResult(skip_reason=_message(notes), cursor=_cursor_for(stored))

    return reconcile


def _selected_by_jobs(
    repository: dg.RepositoryDefinition | None, scope: Scope, assets: set[tuple[str, str]]
) -> dict[str, list[tuple[str, str]]]:
    """Find the host's jobs that select any of some assets, and so may not load without them."""
    jobs = (job for job in repository.get_all_jobs() if job.name != "__ASSET_JOB") if repository and assets else ()
    found = {job.name: sorted(each for each in assets if scope.key(*each) in internals.assets_of(job)) for job in jobs}
    return {job: selected for job, selected in found.items() if selected}


def _cursor_for(state: str) -> str:
    return fingerprint(state)[:12]


def _message(notes: list[str]) -> str:
    """Number the notes and shorten them, since the tick's dialog runs lines together."""
    shown = [textwrap.shorten(printable(note), _NOTE_CHARACTERS, placeholder=" …") for note in notes[:_MOST_NOTES]]
    if len(notes) > _MOST_NOTES:
        shown.append(f"and {len(notes) - _MOST_NOTES:,} more, in the log of the tick that first had them")
    if len(shown) > 1:
        shown = [f"[{number}] {note.rstrip('.')}." for number, note in enumerate(shown, 1)]
    return " ".join(shown) or "Everything is up to date."
