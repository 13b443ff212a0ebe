"""Estimates how much there is for each step to do, from a sample of files, so that it takes seconds for any corpus."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from prep_assets.annotate import results
from prep_assets.annotate.annotation import Annotation
from prep_assets.annotate.step import SourceFile, Step
from prep_assets.audio.source import UnreadableError
from prep_assets.backends import concurrently
from prep_assets.engine.plan import BundlePlan, PartPlan
from prep_assets.engine.selection import Plan
from prep_assets.errors import ConfigError, PrepError
from prep_assets.kinds.building import HasSteps, annotate_of, steps_of
from prep_assets.store.paths import owner

T = TypeVar("T")

_PARTS, _FILES = 64, 512
"""How many parts are sampled, and how many files in all."""
_READ_BYTES = 512 << 20
"""How much is read in all: to hash files that may only have been renamed, and to sample archives."""


def hours_left(plan: Plan) -> tuple[float | None, dict[str, float]]:
    """Estimate the hours of sound that are left to encode, and those left for each `use` of an `annotate`.

    Only the parts that are due count. The hours to encode are None if no bundle has steps.
    """
    due = [part for part in plan.parts if part.state in ("stale", "failed")]
    to_encode, to_annotate = None, defaultdict[str, float](float)
    for name, bundle in plan.bundles.items():
        if steps := steps_of(bundle.kind):
            parts, uses = [part for part in due if part.bundle == name], annotate_of(bundle.kind)
            counted, sample = [steps[0], *(step for step in steps if step.name in uses)], _spread(parts, _PARTS)
            seconds = sum((_of_part(bundle, counted, part, len(sample)) for part in sample), np.zeros(len(counted)))
            first, *others = (seconds * _size(parts) / max(_size(sample), 1) / 3600).tolist()
            to_encode = (to_encode or 0) + first
            for step, hours in zip(counted[1:], others, strict=True):
                to_annotate[uses[step.name]] += hours
    return to_encode, dict(to_annotate)


def _of_part(bundle: BundlePlan, steps: Sequence[Step], plan: PartPlan, among: int) -> NDArray[np.float64]:
    """Estimate the seconds that each step has left in one part. The limits on reading are shared `among` so many."""
    assert isinstance(bundle.kind, HasSteps)
    store, budget = bundle.store, _READ_BYTES // among
    listed = results.listed_files(store, plan.ledger_paths, bundle.kind.options.path)

    def unlisted(source: SourceFile) -> list[bool]:
        """Say for each step whether the part's ledger lacks its result for this file."""
        entry = listed.get(source.name)  # Any change id will do: a copy is far more common than a replacement.
        is_same = entry and entry.version == source.version
        done = {*entry.idle, *(owner(file.path) for file in entry.files)} if entry and is_same else set()
        return [results.folder_of(step) not in done for step in steps]

    def has_result(step: Step, content: str) -> bool:
        return any(path != results.checkpoint_path(step, content) for path in results.paths_for(store, step, content))

    unknown, streamed, scale = list[SourceFile](), 0, 1.0
    with suppress(PrepError):  # Building will report it.
        for source in bundle.kind.possible_sources(plan.part):
            if any(unlisted(source)) and not all(uid in bundle.excluded for uid in source.uids):
                unknown.append(source.detached())
            streamed += source.size if source.is_member else 0
            if streamed > budget // 4:
                scale = max(plan.part.input_bytes / streamed, 1)
                break
    sample = _spread(unknown, _FILES // among)
    sampled_bytes = sum(source.size for source in sample)

    def seconds_of(source: SourceFile) -> NDArray[np.float64]:
        from prep_assets.audio.decode import audio_in

        lacking = unlisted(source)
        try:
            if sampled_bytes <= budget:
                content = results.hashed(source).content
                lacking = [each and not has_result(step, content) for step, each in zip(steps, lacking, strict=True)]
            opened = source.open() if source.is_member else source.location.open(source.version)
            with opened as file, audio_in(file, source.location) as audio:
                return audio.seconds * _with_followers(steps, lacking)
        except ConfigError:
            raise
        except (PrepError, UnreadableError):
            return np.zeros(len(steps))

    found = concurrently(seconds_of, sample, when=store.root.remote or bundle.kind.root.remote)
    return sum(found, np.zeros(len(steps))) * scale * sum(source.size for source in unknown) / max(sampled_bytes, 1)


def _with_followers(steps: Sequence[Step], lacking: list[bool]) -> NDArray[np.float64]:
    """Count the steps that come after one which may move rows, if that one is due."""
    moves = [
        each and isinstance(step, Annotation) and step.sets_bounds for step, each in zip(steps, lacking, strict=True)
    ]
    return np.array([each or any(moves[:place]) for place, each in enumerate(lacking)], float)


def _size(parts: Sequence[PartPlan]) -> int:
    return sum(plan.part.input_bytes for plan in parts)


def _spread(items: Sequence[T], count: int) -> Sequence[T]:
    return items if len(items) <= count else [items[number * len(items) // count] for number in range(count)]
