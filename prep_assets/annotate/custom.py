"""Runs a step that the user names as `module:Class`, and checks all that it gives."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, Protocol

import msgspec
import numpy as np
from numpy.typing import NDArray
from pydantic import PositiveInt

from prep_assets.annotate.annotation import Annotation
from prep_assets.annotate.labels import Label, labels_in, result_of
from prep_assets.annotate.options import OwnOptions
from prep_assets.annotate.step import Answers, Clip, Row
from prep_assets.annotate.watched import WatchedRow, still_holds
from prep_assets.errors import ConfigError, UnexpectedError, abbreviate
from prep_assets.inputs.settings import Settings, class_attributes, import_object
from prep_assets.models.devices import CPU, best_device
from prep_assets.records.record import END_SLACK_S, Stretch, finite_float
from prep_assets.store.encodings import Encoding

_RESERVED = frozenset(
    {"id", "uid", "bundle", "part", "segment", "dataset", "task", "split", "channel", "n_tokens"}
    | {"start_s", "end_s", "duration_s", "original_duration_s"}
)
"""The fields that say what a row is and where it goes."""


class StepClass(Protocol):
    """The members of a class that a bundle's `annotate` names as `{use: "module:Class"}`. It needs no base class.

    Save it in a module beside `prep.yaml`, or install it. It is made once in each worker. Give it either `annotate` or
    `annotate_batch`, to add fields to rows, or else `cut`, to make the rows.

    Results are kept by the recording's content, the step's `version` and options, and the fields that it looked at. If
    a method raises, its part fails with the names of the step and the recording. All that was finished is kept, and the
    next build goes on from there.

    Args:
        device: Where to run. By default, a GPU if there is one and the class has `annotate_batch`, or else the CPU.
        **options: The step's other keys in `prep.yaml`.

    Attributes:
        version: Any text. Change it, and the step runs again.
        sample_rate: The rate at which it wants its samples.

    Example:
        import numpy as np

        class Pitch:  # annotate: [{use: "mine:Pitch", floor_hz: 60}]
            version = "1"
            sample_rate = 16000

            def __init__(self, device, floor_hz=50):
                self.floor_hz = floor_hz

            def annotate(self, samples, row):
                hertz = np.fft.rfftfreq(len(samples), 1 / self.sample_rate)
                heights = np.abs(np.fft.rfft(samples)) * (hertz >= self.floor_hz)
                return {"pitch_hz": hertz[heights.argmax()]}
    """

    def __init__(self, device: str, **options: Any) -> None: ...

    def annotate(self, samples: NDArray[np.float32], row: Mapping[str, Any]) -> Mapping[str, Any] | None:
        """Return new fields for one row, with values that JSON can hold. None and NaN give no field.

        A step may override an earlier step's field, but not one that says what a row is or where it goes, such as `id`,
        `start_s` or `split`.

        Args:
            samples: The row's sound, in mono.
            row: Its fields so far: `start_s`, `end_s`, the measured fields, and those of your records and of earlier
                steps. `row["id"]` gives the uid, though a loop over the row leaves it out.
        """

    def annotate_batch(
        self, samples: list[NDArray[np.float32]], rows: list[Mapping[str, Any]]
    ) -> Iterable[Mapping[str, Any] | None]:
        """Return what `annotate` would for each of several rows, in order. If the class has both, this one is used.

        Args:
            samples: The sound of each row.
            rows: The fields of each row.
        """

    def cut(self, samples: NDArray[np.float32]) -> Iterable[Mapping[str, Any]]:
        """Return the rows of a recording, each as a dict of `start_s`, `end_s` and any other fields.

        It takes the place of the step `utterances`, and is called only for a recording with no stretches and no text.
        The step `speakers` does not divide a row that has other fields.

        Args:
            samples: The whole recording in mono, mapped from a file.
        """


class _Attributes(Settings):
    """Checks the attributes of a `StepClass`."""

    version: str
    sample_rate: PositiveInt


@dataclass(frozen=True)
class OwnStep(Annotation[OwnOptions]):
    """Runs a `StepClass` as one of a bundle's steps."""

    @property
    def _class(self) -> Any:
        return import_object(self.options.use, self.folder)

    @cached_property
    def _stated(self) -> _Attributes:
        found, use = self._class, self.options.use
        attributes = class_attributes(_Attributes, found, use)
        if self.is_cutter == self._has("annotate", "annotate_batch"):
            raise ConfigError(f"{use} should have one of the methods `annotate(samples, row)` and `cut(samples)`.")
        try:
            inspect.signature(found).bind(CPU, **self.options.model_extra or {})
        except TypeError as error:
            raise ConfigError(
                f"{use} cannot be made from a device and its step's other keys: {error}. Correct one of them."
            ) from error
        return attributes

    def _has(self, *methods: str) -> bool:
        return any(callable(getattr(self._class, method, None)) for method in methods)

    @cached_property
    def is_cutter(self) -> bool:
        return self._has("cut")

    @property
    def revisions(self) -> dict[str, Any]:
        return self._stated.model_dump()

    @property
    def credit(self) -> str:
        return f"{self.options.use}, version {self._stated.version}"

    @cached_property
    def device(self) -> str:
        return self.options.device or (best_device() if self._has("annotate_batch") else CPU)

    def reading(self, row: Row) -> dict[str, Any]:
        return dict(row.fields or {})

    def recall(self, rows: Sequence[Row], earlier: Answers) -> Answers:
        """Reuse a row's earlier result if the fields that the class read are unchanged, even if others changed."""
        if self.is_cutter:
            return super().recall(rows, earlier)
        said = {label.stretch: (label, answer) for answer in earlier.values() for label in labels_in(answer)}
        pairs = ((row, *said[row.stretch]) for row in rows if row.stretch in said)
        return {row.key: answer for row, label, answer in pairs if still_holds(label.read, row.fields or {})}

    def hear(self, clips: Sequence[Clip], device: str) -> Iterator[Encoding]:
        arguments = msgspec.json.encode(self.options.model_extra)
        instance: StepClass = self._call(clips, _instance, self._class, device, arguments)
        if self.is_cutter:
            yield from (self._cut(instance, clip) for clip in clips)
        elif hasattr(instance, "annotate_batch"):
            yield from self._annotate(instance.annotate_batch, clips)
        else:
            for clip in clips:
                yield from self._annotate(lambda samples, rows: [instance.annotate(samples[0], rows[0])], [clip])

    def _annotate(self, method: Callable[..., Any], clips: Sequence[Clip]) -> Iterator[Encoding]:
        rows = [WatchedRow(clip.row.fields or {}) for clip in clips]
        samples = [clip.samples(self._stated.sample_rate) for clip in clips]
        given = self._call(clips, lambda: list(method(samples, list(rows))))
        if len(given) != len(clips):
            raise self._wrong(clips, f"returned {len(given):,} results for {len(clips):,} rows")
        for clip, row, fields in zip(clips, rows, given, strict=True):
            yield result_of([Label(clip.row.stretch, self._checked(clip, fields), read=row.fingerprints())])

    def _cut(self, instance: StepClass, clip: Clip) -> Encoding:
        samples = clip.spool.mapped(clip.row.stretch.channels, self._stated.sample_rate)
        given = self._call([clip], lambda: list(instance.cut(samples)))
        labels: dict[Stretch, Label] = {}
        for each in given:
            fields = dict(each) if isinstance(each, Mapping) else {}
            start, end = (finite_float(fields.pop(key, None)) for key in ("start_s", "end_s"))
            if start is None or end is None or not _lies_within(start, end, clip.seconds):
                wanted = f"a dict with a `start_s` before its `end_s`, within the recording's {clip.seconds:g} s"
                raise self._wrong([clip], f"returned {each!r:.100} in place of {wanted}")
            stretch = Stretch(round(start, 6), round(min(end, clip.seconds), 6))
            if stretch in labels:
                raise self._wrong([clip], f"returned {start:g} to {end:g} s twice")
            labels[stretch] = Label(stretch, self._checked(clip, fields))
        return result_of((labels[stretch] for stretch in sorted(labels)), are_cuts=True)

    def _checked(self, clip: Clip, given: object) -> dict[str, Any]:
        """Return fields as JSON holds them. NumPy's values become plain ones, and a NaN leaves its field out."""
        try:
            fields = msgspec.json.decode(msgspec.json.encode({} if given is None else given, enc_hook=_plain))
        except (TypeError, ValueError, OverflowError, RecursionError) as error:
            raise self._wrong([clip], f"returned what JSON cannot hold ({error})") from error
        if not isinstance(fields, dict):
            raise self._wrong([clip], f"returned {given!r:.100} in place of a dict of fields")
        if taken := _RESERVED.intersection(fields):
            raise self._wrong([clip], f"returned the field {min(taken)!r}, which no step may change,")
        for key in ("text", "asr_text", "lang"):
            if not isinstance(fields.get(key), str | None):
                raise self._wrong([clip], f"returned {fields[key]!r:.60} as `{key}`, which is no string,")
        return {key: value for key, value in fields.items() if value is not None}

    def _call(self, clips: Sequence[Clip], function: Callable[..., Any], *arguments: object) -> Any:
        try:
            return function(*arguments)
        except (Exception, SystemExit) as error:
            raise self._wrong(clips, f"raised {error!r}") from error

    def _wrong(self, clips: Sequence[Clip], what: str) -> UnexpectedError:
        start, end, _ = clips[0].row.stretch
        place = abbreviate(dict.fromkeys(clip.spool.name for clip in clips), 3)
        place += f", from {start:g} to {end:g} s" if len(clips) == 1 and end is not None else ""
        return UnexpectedError(f"The step {self.options.use} {what} on {place}. Correct it, and build again.")


def _lies_within(start: float, end: float, seconds: float) -> bool:
    return 0 <= start < min(end, seconds) and end <= seconds + END_SLACK_S


@cache
def _instance(found: Any, device: str, arguments: bytes) -> Any:
    return found(device, **msgspec.json.decode(arguments))


def _plain(value: object) -> object:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"a {type(value).__name__}")
