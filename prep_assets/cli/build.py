"""`plan` and `build`."""

from collections import defaultdict
from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any

import typer

from prep_assets.cli.app import (
    BUILD_MODULES,
    AllowRemovedOption,
    ConfigOption,
    EveryDatasetArgument,
    JsonOption,
    command,
    load_project,
    ready_workers,
)
from prep_assets.cli.help import Topic
from prep_assets.cli.output import complain, decimal, emit, say, size, table, warn, warn_with_list
from prep_assets.config.ranges import describe

if TYPE_CHECKING:
    from prep_assets.cli.pipeline import BuildResult
    from prep_assets.config.project import Project
    from prep_assets.engine.selection import Plan


@command(Topic.BUILD, "prep-assets plan", "prep-assets plan music --json")
def plan(dataset: EveryDatasetArgument = None, config: ConfigOption = None, as_json: JsonOption = False) -> None:
    """Show what `build` would do, and change nothing.

    It lists the parts to build, with the reason and about how many bytes each will take, the hours of sound left for
    each model, and the datasets to index.
    """
    from prep_assets.engine.estimate import hours_left
    from prep_assets.engine.selection import Planner

    project = load_project(config)
    planned = Planner(project, write=False).plan([dataset] if dataset else list(project.config.datasets))
    to_encode, to_annotate = hours_left(planned)
    report = _describe_plan(project, planned, to_encode or 0.0, to_annotate)
    for bundle in planned.bundles.values():
        for warning in bundle.warnings:
            warn_with_list(warning)
    for name, selection in planned.datasets.items():
        warn(*selection.warnings, *(f"{name}: {cause}" for cause in project.unmatched(name)))
    for failure in report["incomplete"]:
        warn("{bundle} part {part}: {error}".format(**failure))
    if as_json:
        emit(report)
    else:
        _print_plan(report, has_codec=to_encode is not None)
    for name, error in planned.errors.items():
        complain(f"Bundle {name!r}: {error}")
    raise typer.Exit(bool(planned.errors))


def _describe_plan(
    project: "Project", planned: "Plan", to_encode: float, to_annotate: Mapping[str, float]
) -> dict[str, Any]:
    from prep_assets.engine.selection import newest_release
    from prep_assets.store.holds import hold_on

    due: list[dict[str, Any]] = [
        {
            "bundle": part.bundle,
            "part": part.part.key,
            "reason": planned.bundles[part.bundle].why(part),
            "bytes": planned.bundles[part.bundle].kind.estimate_bytes(part.part),
        }
        for part in planned.parts
        if part.state in ("stale", "failed")
    ]
    holds = (hold_on(project.store, name) for name in planned.datasets)
    held = {hold.dataset: hold.reason for hold in holds if hold}
    stale = [
        name
        for name, each in planned.datasets.items()
        if name not in held and not each.is_up_to_date(newest_release(project.store, name))
    ]
    tables = [
        {"bundle": bundle, "table": each.written, "change": each.change()}
        for bundle in dict.fromkeys(bundle for name in stale for bundle in planned.datasets[name].parts)
        for each in planned.bundles[bundle].scores
    ]
    changed = [each for each in tables if each["change"]]
    return {
        "build": len(due),
        "reuse": sum(part.state == "built" for part in planned.parts),
        "bytes": sum(part["bytes"] for part in due),
        "hours_to_encode": to_encode,
        "hours_to_annotate": to_annotate,
        "parts": due,
        "incomplete": _failures(planned, "incomplete"),
        "index": stale,
        "held": held,
        **({"scores": changed} if changed else {}),
    }


def _print_plan(report: dict[str, Any], has_codec: bool) -> None:
    groups = defaultdict(list)
    for part in report["parts"]:
        groups[part["bundle"], part["reason"]].append(part)
    rows = [
        (bundle, describe(part["part"] for part in parts), reason, size(sum(part["bytes"] for part in parts)))
        for (bundle, reason), parts in groups.items()
    ]
    if rows:
        table(("bundle", "parts", "why", "about"), rows)
    say(f"Parts: {report['build']:,} to build (about {size(report['bytes'])}), {report['reuse']:,} to reuse.")
    if has_codec:
        say(f"Hours to encode: about {decimal(report['hours_to_encode'])}.")
    for use, left in report["hours_to_annotate"].items():
        say(f"Hours for {use}: about {decimal(left)}.")
    for each in report.get("scores", ()):
        say("{bundle}: the score table {table} {change}.".format(**each))
    say(f"Datasets to index: {', '.join(report['index']) or 'none'}.")
    for name, reason in report["held"].items():
        say(f"{name}: {reason}")


@command(Topic.BUILD, "prep-assets build", "prep-assets build music -j 8", "prep-assets build --allow-removed")
def build(
    dataset: EveryDatasetArgument = None,
    jobs: Annotated[
        int | None,
        typer.Option(
            "--jobs",
            "-j",
            min=1,
            metavar="N",
            help="How many worker processes to run. By default one for each core, or two for each core when "
            "building with S3.",
        ),
    ] = None,
    force: Annotated[
        bool,
        typer.Option(
            "--force",
            help="Build every part again, even if nothing that it depends on has changed. What a codec or another "
            "model has already made of a file is still reused.",
        ),
    ] = False,
    allow_removed: AllowRemovedOption = False,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Build what has changed, then publish and export each dataset.

    Only the parts whose files or settings have changed are built, and a dataset gets a new release only if its contents
    differ. If a build is stopped, the next one carries on. It needs no Dagster.

    If a check stops a release, the last one stays as it was, and the exit status is 1.
    """
    ready_workers(jobs, *BUILD_MODULES)

    from prep_assets.cli import pipeline
    from prep_assets.cli.summary import print_failures

    project, datasets = load_project(config), [dataset] if dataset else None
    result = pipeline.build(project, datasets, workers=jobs, force=force, allow_removed=allow_removed)
    failures = _failures(result.plan, "failed", "incomplete")
    if as_json:
        emit(_describe_build(result, failures))
    else:
        _print_build(project, result)
    for published in result.published.values():
        for warning in published.release.warnings if published.is_new else ():
            result.warn_once(warning)
    if not project.config.datasets:
        warn(f"{project.origin.name} has no `datasets`, so there is nothing to publish.")
    warn(*result.export_warnings)
    print_failures(failures, result.errors)
    unjudged = bool(failures) and not result.plan.datasets  # No dataset's gate got to count the failed parts.
    raise typer.Exit(max((error.exit_code for error in result.errors), default=int(unjudged)))


def _describe_build(result: "BuildResult", failures: list[dict[str, str]]) -> dict[str, Any]:
    from prep_assets.cli.summary import describe_contents

    datasets = {
        name: {
            "release": each.release.number,
            "published": each.is_new,
            "held": each.hold.reason if each.hold else None,
            "exported": name in result.exported,
            **describe_contents(each.contents),
            "warnings": each.release.warnings,
        }
        for name, each in result.published.items()
    }
    manifests = {
        name: {"records": each.records, "unmatched": each.unmatched, "invalid": each.lines.invalid}
        for name, each in result.manifests.items()
    }
    errors = [str(error) for error in result.errors]
    counts = {**result.counts, "encoded": result.encoded, "annotated": dict(result.annotated)}
    return {**counts, "datasets": datasets, "manifests": manifests, "failures": failures, "errors": errors}


def _print_build(project: "Project", result: "BuildResult") -> None:
    """Print the result for each dataset, then the work that was done."""
    from prep_assets.cli import summary

    for name in result.datasets:
        each = result.published.get(name)
        if each is None:
            summary.print_unpublished(name, project.store.release_numbers(name))
            continue
        export = project.dataset(name).export if name in result.exported else None
        summary.print_release(each.release, each.contents, is_new=each.is_new, is_held=bool(each.hold), export=export)
        if each.hold:
            say(f"{name}: {each.hold.reason}")
    for name, manifest in result.manifests.items():
        for source, count in manifest.unmatched.items():
            say(f"{name}: {count:,} records in {source} match no part.")
        if manifest.lines.invalid:
            say(f"{name}: {manifest.lines.invalid:,} of {manifest.lines.seen:,} manifest lines are invalid.")
    if any(manifest.unmatched for manifest in result.manifests.values()):
        say("A record names its uid or that uid's file, in the same letter case.")
    if result.encoded:
        say(f"Files encoded: {result.encoded:,}.")
    annotated = [f"{count:,} by {use}" for use, count in result.annotated.items() if count]
    if annotated:
        say(f"Files annotated: {', '.join(annotated)}.")
    summary.print_parts(result.counts, has_results=bool(result.datasets))
    summary.point_to_drops(each.contents for each in result.published.values() if each.is_new)
    for each in result.published.values():
        summary.warn_of_notes(each.contents)


def _failures(planned: "Plan", *states: str) -> list[dict[str, str]]:
    failed = [(part.bundle, part.part.key, part.error or "") for part in planned.parts if part.state in states]
    absent = [
        (bundle, describe(key for name, key in planned.absent if name == bundle), "absent, though `parts` names it.")
        for bundle in sorted({bundle for bundle, _ in planned.absent})
    ]
    return [{"bundle": bundle, "part": key, "error": error} for bundle, key, error in (*failed, *absent)]
