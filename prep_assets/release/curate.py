"""Curation, the same for every kind: select rows, rewrite no shard, and give each row removed a reason."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from prep_assets.config import DatasetConfig
from prep_assets.errors import ConfigError, suggest
from prep_assets.filters import Condition
from prep_assets.format import Check, Shard, Step
from prep_assets.hashing import hash64
from prep_assets.kinds.base import dropping
from prep_assets.release.fields import as_texts, column_for, require
from prep_assets.release.identity import codes, first_occurrence, item_keys
from prep_assets.release.leakage import LINEAGE, LeakSearch, family_keys, named_for_training
from prep_assets.tables import among, numbers

Mask = NDArray[np.bool_]
Verdict = tuple[Mask, str | pa.ChunkedArray | pa.Array]
"""Which rows go, and why: one detail for all, or one for each that goes."""
Judge = Callable[[str, pa.Table], Verdict | None]
"""Takes a split's name and its rows."""

_SHOWN_CHARACTERS = 60
_EXAMPLES = 3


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
        Leaks are looked for before it too, since the copy that goes may be the one that a cover names.
        """
        config = self.config
        self._require_fields()
        if any(self.excluded.values()):
            self._step("takedown", "taken_down", self._taken_down)
            if not self.steps[-1].filtered:  # Or any takedown would change the contents of every dataset.
                self.steps.pop()
        if config.fractions and self.splits:
            self._divide(config.fractions)
        self._step("repeated uids", "duplicate", partial(self._copies, "uid", True))
        for name, condition in config.conditions:
            self._step(f"where {name}", "filtered", partial(_failing, name, condition))
        leaking = self._find_leaks()
        for match in dict.fromkeys(config.dedupe):
            self._step(f"dedupe by {match}", "duplicate", partial(self._copies, match, False))
        if config.leakage == "drop":
            self._step("leakage", "leakage", leaking)
        for setting in ("max_hours", "max_rows"):
            self._cap(setting)
        for split, rows in self.splits.items():
            if len(rows) and (verdict := leaking(split, rows)) and verdict[0].any():
                self.leaks.append((split, dropping(rows.filter(verdict[0]), "leakage", verdict[1])))
        return self._leakage_check()

    def _require_fields(self) -> None:
        for name, condition in self.config.conditions:
            if condition.missing == "drop":
                require("where", name, self.splits.values())
        for name in self.config.family:
            if name not in LINEAGE:
                require("family", name, self.splits.values())

    def _require_splits(self, setting: str, names: Iterable[str]) -> None:
        if self.splits and (unknown := set(names) - self.splits.keys()):
            raise ConfigError(f"`{setting}`: there is no split {min(unknown)!r}. {suggest(min(unknown), self.splits)}")

    def _training(self) -> list[str]:
        if self.config.held_out is None:
            return named_for_training(self.splits)
        self._require_splits("held_out", self.config.held_out)
        return [name for name in self.splits if name not in self.config.held_out]

    def _step(self, name: str, reason: str, judge: Judge) -> None:
        visited = sum(map(len, self.splits.values()))
        for split, rows in self.splits.items():
            if len(rows) and (verdict := judge(split, rows)) and verdict[0].any():
                goes, detail = verdict
                self.drops.append((split, dropping(rows.filter(goes), reason, detail)))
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
            goes |= (bundles == number) & among(rows["uid"], uids)
        return goes, "excluded by a takedown"

    def _divide(self, fractions: Mapping[str, float]) -> None:
        """A row's split follows from its family alone, so new data never moves it."""
        source = next((name for name in self.splits if name in ("tr", "train")), None)
        if source is None:
            raise ConfigError("`fractions` divides the training rows of these bundles, and they have none. Remove it.")
        training = named_for_training(fractions)
        rows, names = self.splits.pop(source), sorted(fractions, key=lambda name: (name in training, name))
        if taken := self.splits.keys() & fractions.keys():
            raise ConfigError(f"`fractions` names {min(taken)!r}, a split that these bundles have already. Rename it.")
        draws = _uniform([f"{self.seed} {key}" for key in family_keys(rows, self.config.family)])
        places = np.cumsum([fractions[name] for name in names])[:-1].searchsorted(draws, "right")
        self.splits = {name: rows.filter(places == names.index(name)) for name in fractions} | self.splits

    def _copies(self, match: str, within_bundle: bool, _: str, rows: pa.Table) -> Verdict:
        """Every copy of a uid but the first, with all of its rows."""
        keys = codes(rows[match])
        first = first_occurrence(self._bundles(rows) << 32 | keys if within_bundle else keys)
        items = item_keys(rows)
        goes = items != items[first]
        winners = rows.select(["uid", "shard"]).take(first[goes])
        places = pa.array([f"(bundle {shard.bundle}, part {shard.part})" for shard in self.shards], pa.string())
        details = pc.binary_join_element_wise(f"same {match} as", winners["uid"], places.take(winners["shard"]), " ")
        return goes, details

    def _find_leaks(self) -> Judge:
        """A judge of the rows that leak now, for use on whichever of them are left later."""
        training, by_design = self._training(), self.overlap_by_design
        held_out = {name: rows for name, rows in self.splits.items() if name not in training}
        search = LeakSearch(
            held_out, self.config.family, self._bundles, by_design, by_design and not self.config.splits
        )
        leaks = {name: search.run(self.splits[name]) for name in training if len(self.splits[name])}

        def judge(split: str, rows: pa.Table) -> Verdict | None:
            if not (details := leaks.get(split)):
                return None
            items = item_keys(rows)
            goes = np.isin(items, list(details))
            return goes, pa.array([details[item] for item in items[goes].tolist()], pa.string())

        return judge

    def _leakage_check(self) -> Check:
        if count := sum(len(rows) for _, rows in self.leaks):
            firsts = (row for _, rows in self.leaks for row in rows.select(["uid", "detail"])[:100].to_pylist())
            told = "; ".join(list(dict.fromkeys(f"{row['uid']} {row['detail']}" for row in firsts))[:_EXAMPLES])
            remedy = "Set `leakage: drop` to take them out of training."
            return Check("leakage", False, f"{count:,} training rows leak from a held-out split: {told}. {remedy}")
        if dropped := sum(step.filtered for step in self.steps if step.name == "leakage"):
            return Check("leakage", True, f"{dropped:,} training rows leaked from a held-out split, and were dropped")
        if len(self._training()) in (0, len(self.splits)):
            return Check("leakage", True, "nothing to compare: it takes a training split and a held-out one")
        return Check("leakage", True, "no training row shares a uid, content or family with a held-out split")

    def _cap(self, setting: str) -> None:
        """Rows are ranked by a hash of the seed and their identity, and taken until the next would not fit."""
        caps: Any = getattr(self.config, setting)
        if caps is None:
            return
        if not isinstance(caps, dict):
            caps = dict.fromkeys(self._training() or self.splits, caps)
        self._require_splits(setting, caps)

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
            return goes, f"not in the sample that `{setting}: {caps[split]:.15g}` allows"

        self._step(setting, "capped", judge)


def _failing(name: str, condition: Condition, _: str, rows: pa.Table) -> Verdict:
    column = column_for(rows, name)
    goes = ~condition.passes(name, column)
    values = pc.utf8_slice_codeunits(pc.binary_join(as_texts(column.filter(goes)), ", "), 0, _SHOWN_CHARACTERS)
    shown = pc.if_else(pc.equal(values.fill_null(""), ""), "missing", values)
    return goes, pc.binary_join_element_wise(f"{name} is ", shown, f"; wanted {condition}", "")


def _uniform(identities: Sequence[str]) -> NDArray[np.float64]:
    return np.fromiter(map(hash64, identities), np.uint64, len(identities)) / 2.0**64
