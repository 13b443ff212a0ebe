"""The index's asset checks. The gates of `release` run the checks and stop a release; these show what they found."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import dagster as dg

from prep_assets.config.project import Project
from prep_assets.defs import metadata
from prep_assets.engine.selection import Selection, common_kind
from prep_assets.errors import BlockedError, PrepError, abbreviate, printable
from prep_assets.release import gates
from prep_assets.release.index import stored_leaks
from prep_assets.release.loss import nothing_vanished
from prep_assets.store.format import Check, Contents
from prep_assets.store.holds import Hold

_DESCRIPTIONS = {
    "counts_reconcile": "Every uid and segment that came in was kept, or dropped with a reason.",
    "no_empty_split": "Every split has rows.",
    "invalid_fraction": "No bundle has more invalid uids and manifest lines than `max_invalid_fraction`.",
    "nothing_vanished": "The sources still have the uids, texts and scores of the last release, or all but a few.",
    "shards_present": "The shard of every part is in the store, at its full size.",
    "failed_parts": "No part failed. More than `max_failed_parts` stop the release.",
    "leakage": "No training row shares a uid, content, family or, under `leakage_by`, sound with a held-out split.",
}


def checks_of(project: Project, dataset: str) -> dict[str, bool]:
    """Name a dataset's checks, and say whether each can block its release."""
    own = (name for bundle in project.bundles_of(dataset) for name in project.bundles[bundle].check_names)
    exceptions = {"shards_present": False, "leakage": project.dataset(dataset).leakage == "fail"}
    return dict.fromkeys([*_DESCRIPTIONS, *own], True) | exceptions


def check_specs(index: dg.AssetKey, checks: Mapping[str, bool]) -> list[dg.AssetCheckSpec]:
    return [
        dg.AssetCheckSpec(name, asset=index, description=_DESCRIPTIONS.get(name), blocking=blocks)
        for name, blocks in checks.items()
    ]


@dataclass
class Findings:
    """The results of a dataset's checks. A check that a kind adds has one result for each bundle."""

    checks: Sequence[Check] = ()
    leaks: Sequence[dict[str, Any]] = ()
    only_warn: set[str] = field(default_factory=set)
    obstacle: str = "the release was made before this check was added."
    """Why any other check could not run."""

    @classmethod
    def of_release(cls, selection: Selection, contents: Contents, hold: Hold | None = None) -> Self:
        """Nothing blocks a release that has passed its gates, or that a rollback keeps whatever the sources hold."""
        checks, leaks = list(contents.checks), stored_leaks(selection.project.store, contents)
        findings = cls._of(selection, checks if hold else [*checks, nothing_vanished(selection.name, ())], leaks)
        findings.only_warn.update(check.name for check in findings.checks if not check.passed)
        return replace(findings, obstacle=hold.reason) if hold else findings

    @classmethod
    def of_refusal(cls, selection: Selection, error: BlockedError) -> Self:
        """Add to the gates' results those of the checks that they did not get to, on the parts that are built."""
        checks, leaks, obstacle = error.checks, error.leaks, str(error)
        kind = common_kind(selection.project, selection.name)
        if not any(part.record for part in selection.all_parts):
            checks, obstacle = [check for check in checks if not check.passed], f"no part is built. {error}"
        elif kind and checks and "counts_reconcile" not in (check.name for check in checks):
            try:
                draft = gates.checked_draft(selection, kind)
            except PrepError as another:
                obstacle = str(another)
            else:
                indexed = {check.name for check in draft.checks}
                checks = [*(check for check in checks if check.name not in indexed), *draft.checks]
                leaks = draft.first_leaks()
        return cls._of(selection, checks, leaks, obstacle=obstacle)

    @classmethod
    def of_unbuilt(cls, selection: Selection) -> Self:
        """Judge nothing but the lost shards, since the other checks would pass on rows that they have not seen."""
        obstacle = f"it needs {'; '.join(selection.unfinished)}. Materialize the index, which builds what has landed."
        lost = [check for check in _shards_present(selection) if not check.passed]
        return cls(lost, only_warn={"shards_present"}, obstacle=obstacle)

    @classmethod
    def _of(cls, selection: Selection, checks: Iterable[Check], leaks: Sequence[dict[str, Any]], **more: str) -> Self:
        """Add the checks on the parts themselves. Unlike its gate, `failed_parts` shows failures within the limit."""
        gate = gates.failed_parts(selection)
        failures = gates.part_failures(selection)
        shown = Check(gate.name, not failures, abbreviate(failures) or "no part failed") if gate.passed else gate
        checks = [*(check for check in checks if check.name != gate.name), shown, *_shards_present(selection)]
        only_warn = {name for name, blocks in checks_of(selection.project, selection.name).items() if not blocks}
        return cls(checks, leaks, only_warn | ({gate.name} if gate.passed else set()), **more)

    def results(self, keys: Iterable[dg.AssetCheckKey], config_folder: str) -> Iterator[dg.AssetCheckResult]:
        """Yield a result for each key. A check that did not run warns, or the UI would show it red with no cause."""
        for key in sorted(keys):
            found = [check for check in self.checks if check.name == key.name]
            detail = "\n".join(check.detail for check in found) if found else f"Not evaluated: {self.obstacle}"
            entries: metadata.Metadata = {"detail": metadata.fitted(printable(detail), config_folder)}
            if key.name == "leakage" and self.leaks:
                entries["rows"] = metadata.table(self.leaks)
            only_warns = not found or key.name in self.only_warn
            yield dg.AssetCheckResult(
                check_name=key.name,
                asset_key=key.asset_key,
                passed=bool(found) and all(check.passed for check in found),
                severity=dg.AssetCheckSeverity.WARN if only_warns else dg.AssetCheckSeverity.ERROR,
                description=None if found else "Not evaluated.",
                metadata=entries,
            )


def _shards_present(selection: Selection) -> list[Check]:
    """Check the shards, unless there are none to look for."""
    lost = [part.name for part in selection.all_parts if part.redo and part.state != "built"]
    if lost:
        return [Check("shards_present", False, f"missing or cut short: {abbreviate(lost)}")]
    built = sum(part.state == "built" for part in selection.all_parts)
    return [Check("shards_present", True, f"all {built:,} are there")] if built else []
