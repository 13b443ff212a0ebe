"""The entries of a bundle's `annotate`."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    SerializeAsAny,
    field_validator,
    model_validator,
)

from prep_assets.errors import suggest
from prep_assets.inputs.languages import language_code
from prep_assets.inputs.settings import Settings, names_object
from prep_assets.models.devices import Device

DEFAULT_WHISPER = "openai/whisper-small"


class StepOptions(Settings):
    """One step in an `audio` bundle's `annotate`. A name alone, such as `speakers`, is short for `{use: speakers}`.

    The steps that cut run first, wherever they are listed, and the others in their order. A built-in step may be listed
    once, and needs the `speech` extra. A text, speaker or language from your own records always wins over a model's.
    """

    use: str
    """The step: `utterances`, `speakers`, `transcript`, `quality`, or a class of your own as `module:Class`."""

    @property
    def identity(self) -> dict[str, Any]:
        """The options that decide a result. The step itself adds its model's revision, once that is resolved."""
        return self.model_dump(mode="json", exclude={"device", "revision"})


class UtterancesOptions(StepOptions):
    """Cuts recordings into utterances at pauses, with Silero VAD. Each utterance is a row.

    A recording that has stretches or a text already is not cut, nor is one whose record names a `channel`.
    """

    min_s: float = Field(1, ge=0)
    """Speech that stands alone and lasts fewer seconds than this is dropped as `too_short`. It must be under
    `max_s`.
    """
    max_s: float = Field(30, ge=1)
    """Speech that lasts more seconds than this is cut at its longest pauses or, if it has none, where it is faintest.
    It must be under the length of a row, `layout.row_frames`.
    """

    @model_validator(mode="after")
    def _is_in_order(self) -> Self:
        if self.min_s >= self.max_s:
            raise ValueError(f"`min_s` is {self.min_s:g}, and should be less than `max_s`, {self.max_s:g}")
        return self


class SpeakersOptions(StepOptions):
    """Tells apart the voices within each recording, with Resemblyzer. Each row gets a `speaker`, such as `ep1/137`."""

    likeness: float = Field(0.82, gt=0, lt=1)
    """How alike two voices of a recording must be to count as one. Raise it if two people share a label, and lower it
    if one person has several.
    """
    device: Device | None = None
    """Where the model runs: `cpu`, `cuda` for every GPU, or `cuda:N` for one.

    Default: `cuda` if there is a GPU.
    """


class TranscriptOptions(StepOptions):
    """Transcribes each row with Whisper, which gives `text`, `lang` and `asr_confidence`.

    A row that has a text keeps it, and gains `asr_text` and `char_error_rate`.
    """

    model: str = Field(DEFAULT_WHISPER, min_length=1)
    """Any Whisper of `transformers`, on the hub or in a folder. `openai/whisper-base` is faster, and its makers report
    12.8% word errors on LibriSpeech's test-other where the default has 7.6%. On a GPU, try
    `openai/whisper-large-v3-turbo`.
    """
    revision: str | None = Field(None, min_length=1)
    """A branch, tag or commit on the hub. `codecs.lock` holds it at the commit that is first found.

    Default: `main`.
    """
    language: str | None = None
    """The language of the rows that have no `lang` of their own, such as `en`.

    Default: detected for each row.
    """
    device: Device | None = None
    """Where the model runs: `cpu`, `cuda` for every GPU, or `cuda:N` for one.

    Default: `cuda` if there is a GPU.
    """

    @field_validator("language")
    @classmethod
    def _as_code(cls, language: str | None) -> str | None:
        if language is not None and not language_code(language):
            raise ValueError(f"{language!r} is no language. Give a code such as `en`, or leave it out to detect it")
        return language and language_code(language)


class QualityOptions(StepOptions):
    """Predicts listeners' ratings of each row, from 1 to 5, with DNSMOS P.835.

    `mos` rates the whole, `mos_signal` the speech, and `mos_background` how little else is heard.
    """

    device: Device | None = None
    """Where the model runs. `cuda` needs the package `onnxruntime-gpu`.

    Default: `cpu`.
    """


class OwnOptions(StepOptions):
    """A class of your own, in a module beside `prep.yaml` or installed: `{use: "mine:Pitch", floor_hz: 60}`.

    Every key but `use` and `device` is passed to the class as an argument.
    """

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, JsonValue]

    device: Device | None = None
    """The device that is passed to the class: `cpu`, `cuda` for every GPU, `cuda:N` for one, or `mps`.

    Default: `cuda` if there is a GPU and the class has `annotate_batch`.
    """


BUILT_IN: dict[str, type[StepOptions]] = {
    "utterances": UtterancesOptions,
    "speakers": SpeakersOptions,
    "transcript": TranscriptOptions,
    "quality": QualityOptions,
}


def _parsed(given: Any) -> StepOptions:
    if isinstance(given, StepOptions):
        return given
    entry = given if isinstance(given, dict) else {"use": given}
    use = entry.get("use")
    if not isinstance(use, str):
        raise ValueError("it should be a step's name, or a mapping such as {use: transcript, language: en}")
    if names_object(use):
        return OwnOptions.model_validate(entry)
    options_type = BUILT_IN.get(use.lower())
    if not options_type:
        raise ValueError(f"there is no step {use!r}. {suggest(use, BUILT_IN)} Name your own as `module:Class`")
    unknown = [key for key in entry if key not in options_type.model_fields]
    if unknown:
        key = unknown[0]
        raise ValueError(f"`{use}` has no option {key!r}. {suggest(str(key), options_type.model_fields)}".rstrip("."))
    return options_type.model_validate(entry | {"use": use.lower()})


def _each_once(steps: tuple[StepOptions, ...]) -> tuple[StepOptions, ...]:
    for use, times in Counter(step.use for step in steps).items():
        if times > 1 and use in BUILT_IN:
            raise ValueError(f"`{use}` is listed {times} times. Keep one")
    return steps


def _listed(given: Any) -> Any:
    return [given] if isinstance(given, str | dict) else given or ()


Steps = Annotated[
    tuple[Annotated[SerializeAsAny[StepOptions], BeforeValidator(_parsed)], ...],
    BeforeValidator(_listed),
    AfterValidator(_each_once),
]


def names_of(steps: Sequence[StepOptions]) -> list[str]:
    """Name each step in a way that suits an asset: `mine:Pitch` is `mine_Pitch`, and `mine_Pitch_2` the second time."""
    names: list[str] = []
    for step in steps:
        name = base = re.sub(r"[^A-Za-z0-9]", "_", step.use)
        number = sum(each.startswith(base) for each in names)
        while name in names:
            number += 1
            name = f"{base}_{number}"
        names.append(name)
    return names
