"""`export` and `explain`: getting things out of a release."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from prep_assets.cli.app import BundleOption, ConfigOption, JsonOption, ReleaseOption, app, load_project
from prep_assets.cli.output import emit, say, table
from prep_assets.errors import ConfigError, PrepError, suggest


@app.command()
def export(
    dataset: str,
    folder: Annotated[str, typer.Argument(metavar="DIR", help="A new or empty folder, an earlier export, or s3://...")],
    release: ReleaseOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write the classic files of a release."""
    from prep_assets.release.export import export_release

    project = load_project(config, discover=False)
    chosen, target = project.release(dataset, release), replace(project.locate, base=Path())(folder)
    changed = export_release(project.store, dataset, target, chosen.number)
    if as_json:
        emit({"dataset": dataset, "release": chosen.number, "path": str(target), "changed": changed})
    else:
        say(f"{target} {'now' if changed else 'already'} holds release {chosen.number} of {dataset}.")


@app.command()
def explain(
    dataset: str,
    uid: str,
    bundle: BundleOption = None,
    release: ReleaseOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show a uid's rows and source, or why it was dropped."""
    from prep_assets.release.explain import explain as explain_uid

    project = load_project(config, discover=False)
    chosen = project.release(dataset, release)
    if bundle is not None and bundle not in chosen.settings["bundles"]:
        raise ConfigError(f"{dataset!r} has no bundle {bundle!r}. {suggest(bundle, chosen.settings['bundles'])}")
    told = explain_uid(project.store, chosen, uid, bundle)
    if as_json:
        emit(told)
    elif told.rows or told.drops:
        say(f"{told.uid} in release {told.release} of {dataset}: rows {len(told.rows)}, drops {len(told.drops)}\n")
        for source in told.sources:
            say("; ".join(f"{key} {', '.join(map(str, v)) if isinstance(v, list) else v}" for key, v in source.items()))
            say()
        if told.rows:
            keys = ("bundle", "part", "split", "row", "segment")
            shown = [key for key in ("dataset", "start_s", "end_s") if key in told.rows[0]["meta"]]
            table((*keys, *shown), [[*map(row.get, keys), *map(row["meta"].get, shown)] for row in told.rows])
        for found, heading in ((told.drops, "reason"), (told.leaks, "kept despite")):
            if found:
                columns = ("bundle", "part", "split", "segment", "reason", "detail")
                shown_drops = (each | {"segment": "all"} if each["segment"] is None else each for each in found)
                table((*columns[:4], heading, "detail"), [[each[key] for key in columns] for each in shown_drops])
    if not (told.rows or told.drops):
        raise PrepError(
            f"No part in release {told.release} of {dataset!r} holds {uid!r}. Check the spelling; "
            "or it lies in a part that failed, landed later, or is outside the dataset's ranges."
        )
