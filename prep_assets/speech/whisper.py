"""Whisper, run by CTranslate2. The weights are those of `transformers`, converted once on each machine."""

import fcntl
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from prep_assets.backends.local import user_cache
from prep_assets.errors import ConfigError, StorageError, needs_extra
from prep_assets.models.devices import CPU
from prep_assets.models.weights import CONFIG, HUB_NAME, download, download_all, pinned_commit, saved_digest
from prep_assets.speech import RATE, Signal
from prep_assets.store.hashing import fingerprint

WINDOW_S = 30
_HOP, _FFT = 160, 400
_FILES = ("*.json", "*.txt", "model*.safetensors")
_AT_ONCE_ON_GPU = 32
"""On a CPU a batch is no faster, and takes 130 MB more for each window."""
_SURE_OF_LANGUAGE = 0.7
_START, _TRANSCRIBE, _NO_TIMES = "<|startoftranscript|>", "<|transcribe|>", "<|notimestamps|>"
_OWN_CODES = {"jv": "jw", "nb": "no", "fil": "tl", "cmn": "zh"}
"""The languages that Whisper knows by another code than ISO 639 gives them."""


@dataclass(frozen=True)
class WhisperWeights:
    model: str
    revision: str
    """A commit on the hub, or a hash of a folder's content."""
    folder: Path | None
    """None for a model on the hub."""


def find_whisper(model: str, revision: str | None, project: Path) -> WhisperWeights:
    """Find a model without loading it. A folder, which may be relative to `project`, comes before the hub."""
    folder = project / Path(model).expanduser()
    if folder.is_dir():
        config, *others = [folder / CONFIG, *sorted(path for each in _FILES for path in folder.glob(each))]
        weights = WhisperWeights(model, fingerprint(list(map(saved_digest, [config, *others]))), folder)
    elif HUB_NAME.fullmatch(model):
        weights = WhisperWeights(model, pinned_commit(model, revision, project), None)
        config = download(model, CONFIG, weights.revision)
    else:
        raise ConfigError(f"{model!r} is not a folder in {project}, or a hub name such as openai/whisper-small.")
    if b'"whisper"' not in config.read_bytes():
        raise ConfigError(f"{model} is no Whisper of `transformers`. For another model, write a step of your own.")
    return weights


class Window(NamedTuple):
    """At most `WINDOW_S` of sound to transcribe."""

    samples: Signal
    language: str | None
    """None has it detected."""
    surroundings: Callable[[], Signal]
    """Gives up to `WINDOW_S` of its recording, with itself in the middle."""


class Heard(NamedTuple):
    """What Whisper made of one window."""

    text: str
    language: str
    log_probability: float
    """The sum over its tokens, and the end."""
    tokens: int
    no_speech: float
    """How likely the model finds it that nobody speaks."""


class Whisper:
    def __init__(self, weights: WhisperWeights, device: str) -> None:
        with needs_extra("speech"):
            import ctranslate2
            from tokenizers import Tokenizer

        folder, (kind, _, index) = _converted(weights), device.partition(":")
        try:
            self._model = ctranslate2.models.Whisper(
                str(folder),
                kind,
                device_index=int(index or 0),
                compute_type="int8" if device == CPU else "auto",
                intra_threads=1,
            )
        except (RuntimeError, ValueError) as error:
            raise ConfigError(
                f"{weights.model} cannot be loaded on {device}: {error}.",
                f"Give the step `device: cpu` or, if the model is damaged, delete {folder}.",
            ) from error
        self._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self._at_once = 1 if device == CPU else _AT_ONCE_ON_GPU

    def knows(self, language: str) -> bool:
        if not self._model.is_multilingual:
            return language == "en"
        return self._tokenizer.token_to_id(_token_of(language)) is not None

    def transcribe(self, windows: Sequence[Window]) -> list[Heard]:
        """Decode greedily."""
        batches = (windows[first : first + self._at_once] for first in range(0, len(windows), self._at_once))
        return [heard for batch in batches for heard in self._together(batch)]

    def _together(self, windows: Sequence[Window]) -> list[Heard]:
        encoded = self._encode([window.samples for window in windows])
        if self._model.is_multilingual:
            languages = self._languages(encoded, windows)
            prompts = [[_START, _token_of(language), _TRANSCRIBE, _NO_TIMES] for language in languages]
        else:
            languages, prompts = ["en"] * len(windows), [[_START, _NO_TIMES]] * len(windows)
        results = self._model.generate(
            encoded, prompts, beam_size=1, length_penalty=0, return_scores=True, return_no_speech_prob=True
        )
        return [self._heard(result, language) for result, language in zip(results, languages, strict=True)]

    def _encode(self, signals: Sequence[Signal]) -> Any:
        from ctranslate2 import StorageView

        features = np.stack([_log_mel(signal, self._model.n_mels) for signal in signals])
        return self._model.encode(StorageView.from_array(features))

    def _languages(self, encoded: Any, windows: Sequence[Window]) -> list[str]:
        has_all = all(window.language for window in windows)
        rankings = [[]] * len(windows) if has_all else self._model.detect_language(encoded)
        pairs = zip(windows, rankings, strict=True)
        return [window.language or self._likeliest(dict(ranking), window) for window, ranking in pairs]

    def _likeliest(self, chances: dict[str, float], window: Window) -> str:
        """A few words with an accent may pass for any language. The speech around them then has a say."""
        if max(chances.values()) < _SURE_OF_LANGUAGE and len(around := window.surroundings()) > len(window.samples):
            (theirs,) = self._model.detect_language(self._encode([around]))
            chances = {token: chances[token] * chance for token, chance in theirs}
        code = max(chances, key=chances.__getitem__).strip("<|>")
        return "jv" if code == _OWN_CODES["jv"] else code

    def _heard(self, result: Any, language: str) -> Heard:
        (tokens,), (score,) = result.sequences_ids, result.scores
        return Heard(self._tokenizer.decode(tokens).strip(), language, score, len(tokens) + 1, result.no_speech_prob)


load_whisper = cache(Whisper)


def _token_of(language: str) -> str:
    return f"<|{_OWN_CODES.get(language, language)}|>"


def _log_mel(window: Signal, bands: int) -> Signal:
    """The encoder always gets 30 s. Cutting that to the sound's length more than doubles the word errors."""
    from prep_assets.audio.mel import MelSpectrogram

    features = MelSpectrogram(window_size=_FFT, hop_length=_HOP, n_mels=bands, fmin=0, top_db=80)
    decibels = features(np.pad(window, (0, WINDOW_S * RATE - len(window))), RATE)[:, :-1]
    return (decibels / 40 + 1).astype(np.float32)


def _converted(weights: WhisperWeights) -> Path:
    """Return the folder of the converted model. One process makes it, while any others wait."""
    cache_folder = user_cache("prep-assets-models")
    folder, draft = cache_folder / f"whisper-{weights.revision}", cache_folder / f"whisper-{weights.revision}.draft"
    if folder.is_dir():
        return folder
    try:
        cache_folder.mkdir(parents=True, exist_ok=True)
        with folder.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not folder.is_dir():
                _convert(weights, draft, lock.fileno())
                draft.rename(folder)
    except OSError as error:
        raise StorageError(
            f"{weights.model} cannot be kept in {cache_folder}: {error.strerror}. Set XDG_CACHE_HOME to another folder."
        ) from error
    return folder


def _convert(weights: WhisperWeights, draft: Path, lock: int) -> None:
    """The converter shares the lock, so that it keeps others out even if this process is killed."""
    source = weights.folder or download_all(weights.model, _FILES, weights.revision)
    command = [sys.executable, "-m", "prep_assets.speech.convert", str(source), str(draft)]
    done = subprocess.run(command, capture_output=True, text=True, pass_fds=[lock], check=False)
    if done.returncode:
        cause = done.stderr.strip().rpartition("\n")[2] or "it was killed, perhaps for lack of memory"
        raise ConfigError(f"{weights.model} in {source} cannot be converted: {cause}", "Download or save it again.")
