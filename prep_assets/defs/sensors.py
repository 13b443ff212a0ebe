"""The sensor that runs a project unattended. It keeps the definitions current, and leaves the rest to `reconcile`."""

import dagster as dg
import msgspec
from dagster._core.remote_origin import GrpcServerCodeLocationOrigin

from prep_assets.build.plan import code_version
from prep_assets.defs.checks import check_names
from prep_assets.defs.reconcile import Sight, Tick
from prep_assets.defs.resources import ProjectResource, keep_bundle_list
from prep_assets.errors import PrepError
from prep_assets.hashing import fingerprint
from prep_assets.inputs.json import printable
from prep_assets.leases import live_leases
from prep_assets.project import Project

_RELOAD_LIMIT_S = 45


class Cursor(msgspec.Struct):
    settings: str = ""
    sights: dict[str, Sight] = {}


def reconcile_sensor(defined: Project) -> dg.SensorDefinition:
    shape = _shape(defined)

    @dg.sensor(
        asset_selection=dg.AssetSelection.all(),
        minimum_interval_seconds=5,
        default_status=dg.DefaultSensorStatus.RUNNING,
        description="Builds the parts that are new or changed, then publishes and exports their datasets.",
    )
    def reconcile(context: dg.SensorEvaluationContext, prep: ProjectResource) -> dg.SensorResult:
        try:
            project = prep.load()
            if rival := next((each for _, each in live_leases(project.store) if each.exclusive), None):
                return dg.SensorResult(skip_reason=f"Waiting for a {rival.purpose} to finish with the store.")
            found, refusals = project.discover()
            project = project.with_discovered(found)
            keep_bundle_list(project)
        except PrepError as error:
            return dg.SensorResult(skip_reason=printable(str(error)))
        if _shape(project) != shape:
            return dg.SensorResult(skip_reason=f"The bundles or datasets have changed. {_reload(context)}")

        settings, cursor = fingerprint(repr(project.config)), _read_cursor(context.cursor)
        tick = Tick(context.instance, project, cursor.sights if cursor.settings == settings else {})
        message = printable("\n".join([*refusals, *tick.run()])) or "Everything is up to date."
        renewed = msgspec.json.encode(Cursor(settings, tick.sights)).decode()
        if tick.requests:  # A tick that launches runs has a log, and no message.
            context.log.info(message)
            return dg.SensorResult(tick.requests, cursor=renewed)
        return dg.SensorResult(skip_reason=message, cursor=renewed)

    return reconcile


def _shape(project: Project) -> object:
    """All that the definitions take from the settings."""
    datasets = {
        name: (project.bundles_of(name), check_names(project, name), bool(dataset.export))
        for name, dataset in project.config.datasets.items()
    }
    return {name: code_version(kind) for name, kind in project.bundles.items()}, datasets


def _reload(context: dg.SensorEvaluationContext) -> str:
    """Have this sensor's own code server load the definitions again. The daemon and the UI watch it, and follow."""
    origin = context.code_location_origin
    if not isinstance(origin, GrpcServerCodeLocationOrigin):
        return "Waiting for the definitions to be reloaded."
    try:
        origin.create_client().reload_code(timeout=_RELOAD_LIMIT_S)
    except dg.DagsterError as error:
        return f"Reload the definitions: their server could not ({error})."
    return "The definitions have been reloaded."


def _read_cursor(text: str | None) -> Cursor:
    """It only saves work, and users can edit it."""
    try:
        return msgspec.json.decode(text or "{}", type=Cursor)
    except msgspec.DecodeError:
        return Cursor()
