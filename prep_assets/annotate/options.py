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
from prep_assets.inputs.settings import Settings
from prep_assets.models.devices import Device

DEFAULT_WHISPER = "openai/whisper-small"


class StepOptions(Settings):
    use: str

    @property
    def identity(self) -> dict[str, Any]:
        """Those that decide a result. A model's revision is the step's to add."""
        return self.model_dump(mode="json", exclude={"device", "revision"})


class UtterancesOptions(StepOptions):
    min_s: float = Field(1, ge=0)
    max_s: float = Field(30, ge=1)

    @model_validator(mode="after")
    def _is_in_order(self) -> Self:
        if self.min_s >= self.max_s:
            raise ValueError(f"`min_s` is {self.min_s:g}, and should be less than `max_s`, {self.max_s:g}")
        return self


class SpeakersOptions(StepOptions):
    likeness: float = Field(0.82, gt=0, lt=1)
    """How alike two voices of a recording must be to count as one."""
    device: Device | None = None


class TranscriptOptions(StepOptions):
    model: str = Field(DEFAULT_WHISPER, min_length=1)
    revision: str | None = Field(None, min_length=1)
    language: str | None = None
    device: Device | None = None

    @field_validator("language")
    @classmethod
    def _as_code(cls, language: str | None) -> str | None:
        if language is not None and not language_code(language):
            raise ValueError(f"{language!r} is no language. Give a code such as `en`, or leave it out to detect it")
        return language and language_code(language)


class QualityOptions(StepOptions):
    device: Device | None = None


class OwnOptions(StepOptions):
    """Of a class that the user names as `module:Class`. All other keys are its arguments."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, JsonValue]

    device: Device | None = None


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
    if re.fullmatch(r"[\w.]+:[\w.]+", use):
        return OwnOptions.model_validate(entry)
    options_type = BUILT_IN.get(use.lower())
    if not options_type:
        raise ValueError(f"there is no step {use!r}. {suggest(use, BUILT_IN)} Name your own as `module:Class`")
    for key in entry.keys() - options_type.model_fields.keys():
        raise ValueError(f"`{use}` has no option {key!r}. {suggest(str(key), options_type.model_fields)}".rstrip("."))
    return options_type.model_validate(entry | {"use": use.lower()})


def _each_once(steps: tuple[StepOptions, ...]) -> tuple[StepOptions, ...]:
    for use, times in Counter(step.use for step in steps).items():
        if times > 1 and use in BUILT_IN:
            raise ValueError(f"`{use}` stands {times} times. Keep one")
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
        while name in names:
            name = f"{base}_{sum(each.startswith(base) for each in names) + 1}"
        names.append(name)
    return names
