"""Curation, the same for every kind: select rows, rewrite no shard, and give each row removed a reason."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from prep_assets.config import DatasetConfig
from prep_assets.errors import ConfigError, suggest
from prep_assets.format import Check, Shard, Step
from prep_assets.hashing import hash64
from prep_assets.kinds.base import dropping
from prep_assets.release.fields import column_for
from prep_assets.release.identity import codes, first_occurrence, item_keys
from prep_assets.release.leakage import family_keys, find_leaks
from prep_assets.tables import numbers

Mask = NDArray[np.bool_]
Verdict = tuple[Mask, str | Sequence[str]]
"""Which rows go, and why: one detail for all, or one for each that goes."""


@dataclass
class Curation:
    config: DatasetConfig
    seed: int
    shards: list[Shard]
    splits: dict[str, pa.Table]
    excluded: Mapping[str, frozenset[str]]
    """The uids taken down, by bundle."""
    overlap_by_design: bool
    drops: list[tuple[str | None, pa.Table]] = field(default_factory=list)
    """Rows removed, after the split that they left."""
    steps: list[Step] = field(default_factory=list)
    leaks: list[tuple[str | None, pa.Table]] = field(default_factory=list)
    """Training rows that leak and stay, in the form of `drops`."""

    def run(self) -> Check:
        """Apply each step in turn, and return the leakage check.

        Filters come before matching across bundles, so that a copy which passes is not lost to one which does not.
        """
        config = self.config
        if any(self.excluded.values()):
            self._step("takedown", "taken_down", self._taken_down)
            if not self.steps[-1].filtered:  # Or any takedown would change the contents of every dataset.
                self.steps.pop()
        if config.fractions:
            self._divide(config.fractions)
        self._step("repeated uids", "duplicate", lambda _, rows: self._copies(rows, "uid", within_bundle=True))
        for name, _ in config.conditions:
            self._filter(name)
        for match in config.dedupe:
            self._step(f"dedupe by {match}", "duplicate", lambda _, rows, by=match: self._copies(rows, by))
        leakage = self._leakage()
        for setting in ("max_hours", "max_rows"):
            self._cap(setting)
        return leakage

    def _step(self, name: str, reason: str, judge: Callable[..., Verdict | None]) -> None:
        visited = sum(map(len, self.splits.values()))
        for split, rows in self.splits.items():
            if len(rows) and (verdict := judge(split, rows)) and verdict[0].any():
                goes, detail = verdict
                details = detail if isinstance(detail, str) else pa.array(detail, pa.string())
                self.drops.append((split, dropping(rows.filter(goes), reason, details)))
                self.splits[split] = rows.filter(~goes)
        kept = sum(map(len, self.splits.values()))
        self.steps.append(Step(name, visited, kept, visited - kept))

    def _bundles(self, rows: pa.Table) -> NDArray[np.int64]:
        """A number for each row's bundle, by its place in `excluded`."""
        place = {name: number for number, name in enumerate(self.excluded)}
        return np.array([place[shard.bundle] for shard in self.shards], np.int64).take(numbers(rows["shard"]))

    def _taken_down(self, _: str, rows: pa.Table) -> Verdict:
        """Builds leave these uids out. This is the second lock, for a shard that was built before the takedown."""
        goes, bundles = np.zeros(len(rows), bool), self._bundles(rows)
        for number, uids in enumerate(self.excluded.values()):
            goes |= (bundles == number) & numbers(pc.is_in(rows["uid"], pa.array(uids, pa.string())))
        return goes, "excluded by a takedown"

    def _divide(self, fractions: Mapping[str, float]) -> None:
        """A row's split follows from its family alone, so new data never moves it."""
        source = next((name for name in self.splits if name in ("tr", "train")), None)
        if source is None:
            return
        rows, names = self.splits.pop(source), sorted(fractions, key=lambda name: (self.config.is_training(name), name))
        if taken := self.splits.keys() & fractions.keys():
            raise ConfigError(f"`fractions` names {min(taken)!r}, a split that these bundles have already. Rename it.")
        draws = _uniform([f"{self.seed} {key}" for key in family_keys(rows, self.config.family)])
        places = np.cumsum([fractions[name] for name in names])[:-1].searchsorted(draws, "right")
        self.splits = {name: rows.filter(places == names.index(name)) for name in fractions} | self.splits

    def _copies(self, rows: pa.Table, match: str, within_bundle: bool = False) -> Verdict:
        """Every copy of a uid but the first, with all of its rows."""
        keys = codes(rows[match])
        first = first_occurrence(self._bundles(rows) << 32 | keys if within_bundle else keys)
        items = item_keys(rows)
        goes = items != items[first]
        winners = rows.select(["uid", "shard"]).take(first[goes])
        places = pa.array([f"(bundle {shard.bundle}, part {shard.part})" for shard in self.shards], pa.string())
        details = pc.binary_join_element_wise(f"same {match} as", winners["uid"], places.take(winners["shard"]), " ")
        return goes, details

    def _filter(self, name: str) -> None:
        condition = dict(self.config.conditions)[name]
        columns = [column_for(rows, name) for rows in self.splits.values() if len(rows)]
        if columns and all(column.null_count == len(column) for column in columns) and condition.missing == "drop":
            known = suggest(name, ("dataset", "duration_s", "lang", "quality", "tags", "uid"))
            raise ConfigError(f"`where`: no row has {name!r}. {known} A manifest's other keys need `keep_fields`.")

        def judge(_: str, rows: pa.Table) -> Verdict:
            goes = ~condition.passes(name, column_for(rows, name))
            values = column_for(rows, name).filter(goes).to_pylist()
            return goes, [f"{name} is {'missing' if value is None else value}; wanted {condition}" for value in values]

        self._step(f"where {name}", "filtered", judge)

    def _leakage(self) -> Check:
        training = [name for name in self.splits if self.config.is_training(name)]
        held_out = {name: rows for name, rows in self.splits.items() if name not in training}
        leaks = {
            name: find_leaks(self.splits[name], held_out, self.config.family, self._bundles, self.overlap_by_design)
            for name in training
        }
        count = sum(len(details) for _, details in leaks.values())
        if self.config.leakage == "drop":
            self._step("leakage", "leakage", lambda split, _: leaks.get(split))
            return Check("leakage", True, f"{count:,} training rows shared something with a held-out split, and left")
        if not count:
            return Check("leakage", True, "no training row shares a uid, content or family with a held-out split")
        examples = [
            f"{uid} {detail}"
            for name, (goes, details) in leaks.items()
            for uid, detail in zip(self.splits[name]["uid"].filter(goes)[:100].to_pylist(), details, strict=False)
        ]
        told = "; ".join(list(dict.fromkeys(examples))[:5])
        remedy = "Set `leakage: drop` to take them out of training."
        return Check("leakage", False, f"{count:,} training rows leak from a held-out split: {told}. {remedy}")

    def _cap(self, setting: str) -> None:
        """Rows are ranked by a hash of the seed and their identity, and taken until the next would not fit."""
        caps: Any = getattr(self.config, setting)
        if caps is None:
            return
        if not isinstance(caps, dict):
            caps = dict.fromkeys([name for name in self.splits if self.config.is_training(name)] or self.splits, caps)
        if unknown := caps.keys() - self.splits.keys():
            raise ConfigError(f"`{setting}` names no split in {min(unknown)!r}. {suggest(min(unknown), self.splits)}")

        def judge(split: str, rows: pa.Table) -> Verdict | None:
            if split not in caps:
                return None
            if setting == "max_hours" and rows["duration_s"].null_count:
                raise ConfigError("`max_hours` needs rows that have a duration. Use `max_rows`.")
            columns = (rows[name].to_pylist() for name in ("shard", "uid", "segment"))
            identities = (f"{self.seed} {self.shards[s].bundle}/{uid} {n}" for s, uid, n in zip(*columns, strict=True))
            order = np.argsort(_uniform(list(identities)), kind="stable")
            sizes = numbers(rows["duration_s"]) / 3600 if setting == "max_hours" else np.ones(len(rows))
            goes = np.empty(len(rows), bool)
            goes[order] = sizes[order].cumsum() > caps[split] + 1e-9
            return goes, f"not in the sample that `{setting}: {caps[split]:g}` allows"

        self._step(setting, "capped", judge)


def _uniform(identities: Sequence[str]) -> NDArray[np.float64]:
    return np.fromiter(map(hash64, identities), np.uint64, len(identities)) / 2.0**64
