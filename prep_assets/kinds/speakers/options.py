"""The options of a `speakers` bundle."""

from pydantic import Field

from prep_assets.kinds.base import Options, Paths


class SpeakersOptions(Options):
    """A corpus laid out like VoxCeleb, and a trial list. They become rows for speaker verification.

    It needs the `audio` extra. Changing the chunks or the trials reads no audio again.
    """

    path: str
    """The folder that holds the speakers' folders: `<speaker>/<video>/<utterance>.wav` or `<speaker>/<utterance>.wav`,
    in any audio format. A folder that holds splits, such as `train` and `test`, is refused.
    """
    extra_paths: Paths = ()
    """More folders of training audio, laid out like `path`. One that is absent is skipped, with a warning."""
    trials: str | None = None
    """A trial list, in VoxCeleb's form (`1 a.wav b.wav`), in Kaldi's (`a b target`), or with two paths on a line. Its
    files make the splits `enroll` and `test`, and its speakers never train.
    """
    chunk_duration: float = Field(3.0, ge=0.001, le=86_400)
    """The seconds in a training row. A file gives a row for each whole chunk, so a shorter file is dropped unless a
    trial names it.
    """
    split_ratio: float = Field(0.9, gt=0, le=1)
    """The share of the training speakers' files that go to `train`. The rest go to `dev`, so 1 gives no `dev`."""
    sample_rate: int | None = Field(None, ge=1000, le=768_000)
    """The rate to which all audio is resampled. Without it, mixed rates get a warning.

    Default: each file's own.
    """

    @property
    def roots(self) -> tuple[str, ...]:
        return (self.path, *self.extra_paths)
