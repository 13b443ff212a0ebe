"""Makes the steps that a bundle's `annotate` asks for, and puts them in order among the codec and measuring."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from prep_assets.annotate.annotation import Annotation
from prep_assets.annotate.builtin import Encode, EncodeChannels, Measure, MeasureCuts
from prep_assets.annotate.custom import OwnStep
from prep_assets.annotate.options import StepOptions, names_of
from prep_assets.annotate.speech import Quality, Speakers, Transcript, Utterances
from prep_assets.annotate.step import Step
from prep_assets.codecs import CodecOptions, CodecSpec
from prep_assets.errors import ConfigError

_TYPES: dict[str, type[Annotation[Any]]] = {
    "utterances": Utterances,
    "speakers": Speakers,
    "transcript": Transcript,
    "quality": Quality,
}


def audio_steps(codec: CodecOptions, spec: CodecSpec, annotate: Sequence[StepOptions], folder: Path) -> list[Step]:
    """List the steps of an `audio` bundle. Those that set the bounds of rows go before those that describe rows."""
    codec = codec.model_copy(update={"revision": spec.revision})
    named = zip(annotate, names_of(annotate), strict=True)
    asked = [_TYPES.get(options.use, OwnStep)(options, name, folder) for options, name in named]
    cutters = [step for step in asked if step.is_cutter]
    if len(cutters) > 1:
        raise ConfigError(f"{cutters[0].options.use} and {cutters[1].options.use} both cut recordings. Keep one.")
    min_s = next((step.options.min_s for step in cutters if isinstance(step, Utterances)), 1)
    bounding = [*cutters, *(replace(step, min_s=min_s) for step in asked if isinstance(step, Speakers))]

    steps: list[Step] = [Encode(codec, spec, folder, bool(asked)), Measure()]
    _append(steps, bounding)
    if cutters:
        steps.append(MeasureCuts(tuple(step.name for step in bounding)))
    steps.append(EncodeChannels(codec, spec, folder, bool(asked)))
    _append(steps, [step for step in asked if not step.sets_bounds])
    for step in steps:
        step.identity  # noqa: B018  Finds the weights here, once, and so tells of a fault before any work is done.
    return steps


def _append(steps: list[Step], annotations: Sequence[Annotation[Any]]) -> None:
    for step in annotations:
        steps.append(replace(step, after=tuple(dict.fromkeys(each.name for each in steps))))
