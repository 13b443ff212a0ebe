"""Estimates how much there is to encode from a sample of files, so that it takes seconds for a corpus of any size."""

from collections.abc import Sequence
from contextlib import suppress
from typing import TypeVar

from prep_assets.annotate import results
from prep_assets.annotate.step import SourceFile, Step
from prep_assets.audio.source import UnreadableError
from prep_assets.backends import concurrently
from prep_assets.engine.plan import BundlePlan, PartPlan
from prep_assets.engine.selection import Plan
from prep_assets.errors import ConfigError, PrepError
from prep_assets.kinds.building import HasSteps, steps_of

T = TypeVar("T")

_PARTS, _FILES = 64, 512
"""How many parts are sampled, and how many files in all."""
_READ_BYTES = 512 << 20
"""How much is read in all: to hash files that may only have been renamed, and to sample archives."""


def hours_to_encode(plan: Plan) -> float | None:
    """Estimate the length of the files that are due and that their first step has yet to run on.

    It is None if no bundle has steps.
    """
    due = [part for part in plan.parts if part.state in ("stale", "failed")]
    seconds = []
    for name, bundle in plan.bundles.items():
        if steps := steps_of(bundle.kind):
            parts = [part for part in due if part.bundle == name]
            sample = _spread(parts, _PARTS)
            sampled_s = sum(_of_part(bundle, steps[0], part, len(sample)) for part in sample)
            seconds.append(sampled_s * _size(parts) / max(_size(sample), 1))
    return sum(seconds) / 3600 if seconds else None


def _of_part(bundle: BundlePlan, step: Step, plan: PartPlan, among: int) -> float:
    assert isinstance(bundle.kind, HasSteps)
    store, budget, folder = bundle.store, _READ_BYTES // among, results.folder_of(step)
    listed = results.listed_files(store, plan.ledger_paths, bundle.kind.options.path)

    def is_done(source: SourceFile) -> bool:
        entry = listed.get(source.name)  # Any change id will do: a copy is far more common than a replacement.
        files = entry.files if entry and entry.version == source.version else []
        return any(file.path.startswith(folder) for file in files)

    unknown, streamed, scale = list[SourceFile](), 0, 1.0
    with suppress(PrepError):  # Building will report it.
        for source in bundle.kind.possible_sources(plan.part):
            if not is_done(source) and not all(uid in bundle.excluded for uid in source.uids):
                unknown.append(source.detached())
            streamed += source.size if source.is_member else 0
            if streamed > budget // 4:
                scale = max(plan.part.input_bytes / streamed, 1)
                break
    sample = _spread(unknown, _FILES // among)
    sampled_bytes = sum(source.size for source in sample)

    def seconds_of(source: SourceFile) -> float:
        from prep_assets.audio.decode import audio_in

        try:
            if sampled_bytes <= budget:
                path = results.result_path(step, results.hashed(source).content, step.rows(source, {}))
                if (store.root / path).stat():
                    return 0.0
            opened = source.open() if source.is_member else source.location.open(source.version)
            with opened as file, audio_in(file, source.location) as audio:
                return audio.seconds
        except ConfigError:
            raise
        except (PrepError, UnreadableError):
            return 0.0

    seconds = sum(concurrently(seconds_of, sample, when=store.root.remote or bundle.kind.root.remote))
    return seconds * scale * sum(source.size for source in unknown) / max(sampled_bytes, 1)


def _size(parts: Sequence[PartPlan]) -> int:
    return sum(plan.part.input_bytes for plan in parts)


def _spread(items: Sequence[T], count: int) -> Sequence[T]:
    return items if len(items) <= count else [items[number * len(items) // count] for number in range(count)]
