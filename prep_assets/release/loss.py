"""The gate against loss: how much of the last release may vanish from the sources before a person must allow it.

Only the parts that have changed are compared. The others are searched for copies only if the release would be stopped.
"""

import shlex
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from pydantic import BaseModel

from prep_assets.config.ranges import describe
from prep_assets.engine.identities import Identities, configured_bundles, released_bundles
from prep_assets.engine.selection import Selection
from prep_assets.errors import CorruptError, MissingError, one_line
from prep_assets.kinds.base import HasManifests
from prep_assets.release.vanished import Comparison, Gone, Noun, PartTables, count_texts
from prep_assets.store import sql
from prep_assets.store.format import Check, Contents, Release, Shard

TOLERATED_SHARE = 0.05
_BUNDLES_SHOWN = 10

_SOURCE_OPTIONS: dict[str, tuple[Noun, ...]] = {
    **dict.fromkeys(("manifest", "overlays"), ("texts",)),
    **dict.fromkeys(("metapath", "val_metapath", "extra_paths", "train_csv", "validation_csv"), ("uids", "texts")),
}
"""What is meant to go when a user takes a file or a folder out of one of these options."""


class Loss(NamedTuple):
    description: str
    is_large: bool


def nothing_vanished(dataset: str, losses: Sequence[Loss], *, allow_removed: bool = False) -> Check:
    large = [loss.description for loss in losses if loss.is_large]
    if allow_removed or not large:
        return Check(
            "nothing_vanished", True, "no more has vanished than is allowed. Any loss is among the release's warnings"
        )
    lines = large[:_BUNDLES_SHOWN] + ["and more"] * (len(large) > _BUNDLES_SHOWN)
    lines.append(
        "Restore the files or their lines. If they were removed on purpose, run `prep-assets build "
        f"--allow-removed` or, in Dagster, set `allow_removed: true` in the Launchpad of {dataset}_info_index."
    )
    return Check("nothing_vanished", False, "\n  ".join(map(one_line, lines)))


def losses_since(selection: Selection, last: Release | None) -> list[Loss]:
    """Describe what the last release has and the sources lack, for each bundle."""
    contents = readable_contents(selection, last)
    return _LastRelease(selection, last, contents).losses() if last and contents else []


def readable_contents(selection: Selection, last: Release | None) -> Contents | None:
    try:
        return selection.project.store.contents(last) if last else None
    except (MissingError, CorruptError):  # There is nothing to compare with, and this build is the repair.
        return None


class _LastRelease:
    def __init__(self, selection: Selection, release: Release, contents: Contents) -> None:
        self._selection, self._release, self._contents = selection, release, contents
        self._store = selection.project.store
        renamed = _renamed(selection, release)
        names = {name: renamed.get(name) or _name_if_asked(selection, release, name) for name in contents.bundles}
        self._names = {then: today for then, today in names.items() if today}
        """The bundles that the dataset still asks for, by their names in the release."""

    def losses(self) -> list[Loss]:
        earlier = {
            number: self._earlier_tables(shard)
            for number, shard in enumerate(self._contents.shards)
            if self._has_changed(shard)
        }
        if not earlier:
            return []
        changed, others = self._parts_today()
        excluded = {name: plan.excluded for name, plan in self._selection.plans.items()}
        reconfigured = [name for name in self._selection.parts if self._options_then(name) != self._options(name)]
        with sql.database() as db:
            comparison = Comparison(db, self._store, self._contents, earlier)
            comparison.load(changed, excluded, reconfigured)
            losses = self._weigh(comparison.gone())
            if any(loss.is_large for loss in losses) and comparison.add_copies(others):
                losses = self._weigh(comparison.gone())
        return losses

    def _has_changed(self, shard: Shard) -> bool:
        """Say whether a part may have lost rows. One that has failed, or is no longer asked for, has not."""
        name = self._names.get(shard.bundle)
        if name not in self._selection.parts:
            return name is not None
        plan = self._selection.plans[name].parts.get(shard.part)
        is_changed = plan is None or bool(plan.record and plan.record.shard and plan.record.shard.rows != shard.rows)
        return is_changed and self._selection.asks_for(name, shard.part)

    def _earlier_tables(self, shard: Shard) -> PartTables:
        drops = self._contents.bundles[shard.bundle].parts[shard.part]["drops"]
        return PartTables(self._names[shard.bundle], shard.rows, drops, self._may_have_texts)

    @property
    def _may_have_texts(self) -> bool:
        return any(isinstance(self._selection.plans[name].kind, HasManifests) for name in self._selection.parts)

    def _parts_today(self) -> tuple[list[PartTables], list[PartTables]]:
        """Return the dataset's parts that are new or have changed, and all other built parts of its bundles."""
        selection, may_have_texts = self._selection, self._may_have_texts
        released = {(shard.bundle, shard.part, shard.rows) for shard in self._contents.shards}
        chosen = {plan.key for plan in selection.all_parts}
        changed, others = list[PartTables](), list[PartTables]()
        for plan in (plan for name in selection.parts for plan in selection.plans[name].parts.values()):
            if plan.record and plan.record.shard:
                rows = plan.record.shard.rows
                is_changed = plan.key in chosen and (plan.bundle, plan.part.key, rows) not in released
                tables = PartTables(plan.bundle, rows, plan.record.tables["drops"], may_have_texts)
                (changed if is_changed else others).append(tables)
        return changed, others

    def _weigh(self, found: list[Gone]) -> list[Loss]:
        """Hold each bundle's loss against what the release has of that bundle, and their sum against all of it."""
        found = [gone for gone in found if not self._is_meant(gone)]
        losses = [self._weigh_spoiled(gone) if gone.noun == "spoiled" else self._weigh_bundle(gone) for gone in found]
        for noun in ("uids", "texts"):
            counts = [sum(gone.by_shard.values()) for gone in found if gone.noun == noun]
            if len(counts) > 1 and not any(loss.is_large for loss in losses):
                total = self._total(noun, list(self._contents.bundles), sum(counts))
                if is_large(sum(counts), total):
                    losses.insert(0, Loss(self._summary(noun, sum(counts), total), True))
                    return [loss._replace(is_large=True) for loss in losses]
        return losses

    def _weigh_bundle(self, gone: Gone) -> Loss:
        count, shards = sum(gone.by_shard.values()), self._contents.shards
        total = self._total(gone.noun, self._names_then(gone.bundle), count)
        stops = is_large(count, total)
        summary = self._summary(gone.noun, count, total if stops or gone.noun == "uids" else None)
        description = f"{gone.bundle}: {summary}, such as {', '.join(gone.examples)}."
        whole = {shards[number].part: lost for number, lost in gone.by_shard.items() if self._is_gone(shards[number])}
        if whole and gone.noun == "uids":
            return Loss(f"{description} All of part {describe(whole)} is gone.", stops or max(whole.values()) > 1)
        parts = describe({shards[number].part for number in gone.by_shard})
        return Loss(f"{description} Look in part {parts}.", stops)

    def _weigh_spoiled(self, gone: Gone) -> Loss:
        """A dataset that tolerates more invalid uids than usual tolerates as many spoiled ones."""
        count = sum(gone.by_shard.values())
        total = self._total("uids", self._names_then(gone.bundle), count)
        description = (
            f"{gone.bundle}: {count:,} of the {total:,} uids of release {self._release.number} can no longer be used, "
            f"such as {', '.join(gone.examples)}. `prep-assets drops {shlex.quote(gone.bundle)}` says why."
        )
        share = max(TOLERATED_SHARE, self._selection.config.max_invalid_fraction)
        return Loss(description, is_large(count, total, share))

    def _names_then(self, bundle: str) -> list[str]:
        return [then for then, today in self._names.items() if today == bundle]

    def _summary(self, noun: Noun, count: int, total: int | None) -> str:
        share = f"{count:,} of the" if total is None else f"{count:,} of the {total:,}"
        what = "uids" if noun == "uids" else "texts and stretches"
        return f"{share} {what} of release {self._release.number} vanished from the sources"

    def _total(self, noun: Noun, bundles: list[str], lost: int) -> int:
        """Count what the release has of some bundles. Texts are counted only until `lost` is a small share of them."""
        if noun == "uids":
            return sum(self._contents.bundles[name].uids.kept for name in bundles)
        shards = [number for number, shard in enumerate(self._contents.shards) if shard.bundle in bundles]
        return count_texts(self._store, self._contents, shards, lost / TOLERATED_SHARE) if lost > 1 else lost

    def _is_gone(self, shard: Shard) -> bool:
        """Say whether the source lacks the very files that a part was, such as an archive or a tar."""
        name = self._names[shard.bundle]
        if name not in self._selection.parts:
            return True
        plan = self._selection.plans[name]
        return shard.part not in plan.parts and not plan.kind.may_vanish(shard.part)

    def _is_meant(self, gone: Gone) -> bool:
        """Say whether the settings now leave out a source of what has gone, or have an allow-list."""
        if gone.bundle not in self._selection.parts:
            return False
        today, then = self._options(gone.bundle), self._options_then(gone.bundle)
        if today.get("manifest") and not then.get("manifest"):
            return True
        options = (option for option, nouns in _SOURCE_OPTIONS.items() if gone.noun in nouns)
        return any(_paths(today, option) < _paths(then, option) for option in options)

    def _options(self, bundle: str) -> dict[str, Any]:
        options: BaseModel = self._selection.plans[bundle].kind.options
        return options.model_dump(mode="json")

    def _options_then(self, bundle: str) -> dict[str, Any]:
        return dict(self._release.settings["bundles"].get(bundle) or self._options(bundle))


def is_large(count: int, total: int, share: float = TOLERATED_SHARE) -> bool:
    return count > max(1, share * total)


def _paths(options: Mapping[str, Any], option: str) -> set[str]:
    given = options.get(option)
    return {given} if isinstance(given, str) else set(given or ())


def _renamed(selection: Selection, last: Release) -> dict[str, str]:
    """Give today's name of each bundle of the last release that the dataset has under another name or path."""
    today = {each for name, each in configured_bundles(selection.project).items() if name in selection.parts}
    then = set(released_bundles(last).values())
    if then <= today:
        return {}
    identities = Identities(selection.project)
    return {
        old.name: new.name for new in sorted(today - then) for old in identities.aliases(new) if old in then - today
    }


def _name_if_asked(selection: Selection, last: Release, name: str) -> str | None:
    """Return the name of a bundle of the last release, unless the settings no longer ask for it."""
    if name in selection.parts:
        return name
    if name in last.settings["discovered"] and selection.project.config.discover:
        patterns = (entry.bundle for _, entry in selection.config.entries)
        if any(name == pattern or fnmatchcase(name, pattern) for pattern in patterns):
            return name
    return None
