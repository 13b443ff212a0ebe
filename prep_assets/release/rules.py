"""A dataset's curation settings, checked against its splits, and the steps that they make."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple, Self

from prep_assets.config.models import DatasetConfig
from prep_assets.errors import ConfigError, suggest
from prep_assets.inputs.keys import fold_key
from prep_assets.kinds.arranging import is_held_out, is_training
from prep_assets.records.schema import SPEAKER_KEYS
from prep_assets.store.exclusions import TAKEN_DOWN

LINEAGE = ("original_id", "parent_id")
"""The family fields that are followed from row to row. Others, such as an artist, would soon link a whole corpus."""


class StepName(NamedTuple):
    name: str
    reason: str
    """Of the drops that it makes."""


TAKEDOWN, REPEATS = StepName("takedown", TAKEN_DOWN), StepName("repeated uids", "duplicate")
HELD_OUT, LEAKAGE = StepName("held out earlier", "held_out"), StepName("leakage", "leakage")


class Rules:
    def __init__(self, config: DatasetConfig, seed: int, routed_splits: list[str], speaker_column: str | None) -> None:
        self.config, self.seed, self.splits, self.speaker_column = config, seed, routed_splits, speaker_column
        self.family = [field for field in dict.fromkeys(config.family) if field != "uid"]
        self.parts_recordings = bool(config.split_by or config.entry_conditions)
        """Whether the settings choose each row's split by a field. Then a file's stretches need not stay together."""
        self.parts_voices = fold_key(config.split_field or "") in map(fold_key, SPEAKER_KEYS)
        self.divided: str | None = None
        """The split whose rows `fractions` divides."""
        if config.fractions and routed_splits:
            self._divide(config.fractions)
        self.training = _named_for_training(self.splits)
        if config.held_out is not None:
            self._require_splits("held_out", config.held_out)
            self.training = [name for name in self.splits if name not in config.held_out]
        self.held_out = [name for name in self.splits if name not in self.training]
        self.remembers = bool(self.held_out or self.divided)
        """Whether the dataset has any use for a memory of its splits."""
        self.compares_rows = config.compares_rows or len(self.splits) > 1
        self.remembers_times = bool(config.split_by or not config.fractions)
        """Whether the stretches of one uid may be in different splits. If not, it is remembered whole."""

        self.caps: dict[str, Mapping[str, float]] = {}
        """For `max_hours` and `max_rows`, if they are set, the cap of each split that has one."""
        for setting, caps in {"max_hours": config.max_hours, "max_rows": config.max_rows}.items():
            if caps is not None:
                self.caps[setting] = (
                    caps if isinstance(caps, dict) else dict.fromkeys(self.training or self.splits, caps)
                )
                self._require_splits(setting, self.caps[setting])

        self.steps = [TAKEDOWN, REPEATS]
        self.first_condition = len(self.steps)
        self.steps += [StepName(f"where {name}", "filtered") for name, _ in config.conditions]
        self.steps.append(HELD_OUT)
        self.dedupe = sorted(dict.fromkeys(config.dedupe), key=lambda match: match == "similar")
        """`similar` comes last, so that no other match removes the copy which it keeps."""
        self.steps += map(dedupe_step, self.dedupe)
        if config.leakage in ("drop_copies", "drop"):
            self.steps.append(LEAKAGE)
        self.steps += [cap_step(setting) for setting in self.caps]

    @classmethod
    def of_release(cls, config: DatasetConfig, seed: int, splits: list[str], speaker_column: str | None) -> Self:
        """Make the rules that gave a release these splits. A takedown may have emptied others."""
        own = [name for name in splits if name not in (config.fractions or ())]
        return cls(config, seed, list(config.splits or (["train", *own] if config.fractions else own)), speaker_column)

    def _divide(self, fractions: Mapping[str, float]) -> None:
        self.divided = next((name for name in self.splits if name in ("tr", "train")), None)
        if self.divided is None:
            raise ConfigError("`fractions` divides the training rows of these bundles, and they have none. Remove it.")
        others = [name for name in self.splits if name != self.divided]
        taken = fractions.keys() & others
        if taken:
            raise ConfigError(f"`fractions` names {min(taken)!r}, a split that these bundles have already. Rename it.")
        self.splits = [*fractions, *others]

    def fraction_order(self) -> list[str]:
        """Order the fractions along the unit interval: held-out splits first, so that they keep their rows."""
        training = _named_for_training(list(self.config.fractions or ()))
        return sorted(self.config.fractions or (), key=lambda name: (name in training, name))

    def _require_splits(self, setting: str, names: Iterable[str]) -> None:
        unknown = set(names).difference(self.splits)
        if self.splits and unknown:
            raise ConfigError(f"`{setting}`: there is no split {min(unknown)!r}. {suggest(min(unknown), self.splits)}")


def dedupe_step(match: str) -> StepName:
    return StepName(f"dedupe by {match}", "duplicate")


def cap_step(setting: str) -> StepName:
    return StepName(setting, "capped")


def _named_for_training(splits: list[str]) -> list[str]:
    """Pick those called `train` or the like or, if none is, all that are not called `val`, `test` or the like."""
    return [*filter(is_training, splits)] or [name for name in splits if not is_held_out(name)]
