"""Audio tokens as ids in a text model's vocabulary, and back."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from prep_assets.errors import ConfigError
from prep_assets.kinds.token_arrays import checked_frames, whole_numbers


class Vocabulary:
    """The text's ids, then each codebook's in turn, and then the ids that start audio, end it and pad.

    A row is its prompt, its context's frames, the start id, its own frames and the end id. A frame is one id of each
    codebook, in order.
    """

    def __init__(self, audio_offset: int, sizes: Sequence[int]) -> None:
        if isinstance(audio_offset, bool) or not isinstance(audio_offset, int | np.integer) or audio_offset < 0:
            raise ConfigError(
                f"`audio_offset` is the number of text ids, such as `len(tokenizer)`, not {audio_offset!r}."
            )
        self.codebooks = len(sizes)
        self._edges = np.cumsum([int(audio_offset), *sizes])
        """Each codebook's first id, and the id after the last codebook's."""
        self.offsets = self._edges[:-1]
        self.start_id, self.end_id, self.pad_id, self.size = (int(self._edges[-1]) + n for n in range(4))

    def check_prompt(self, prompt: NDArray[np.int64], owner: str) -> None:
        """Refuse a prompt whose ids a model would take for audio."""
        if len(prompt) and not 0 <= prompt.min() <= prompt.max() < self.offsets[0]:
            stray = prompt.min() if prompt.min() < 0 else prompt.max()
            raise ConfigError(
                f"The prompt of {owner} has the id {stray}, and text ids must be from 0 to below `audio_offset`, which "
                f"is {self.offsets[0]}. Give `audio_offset=len(tokenizer)`, after adding any tokens to the tokenizer."
            )

    def start_ids(self, prompt: NDArray[np.int64], context: Any) -> list[int]:
        if context is None:
            return [*prompt.tolist(), self.start_id]
        frames = checked_frames(context, np.diff(self._edges).tolist())
        return [*prompt.tolist(), *(frames + self.offsets).ravel().tolist(), self.start_id]

    def next_ids(self, ids: Any) -> list[int]:
        sequence = _sequence(ids)
        if not len(sequence) or sequence[-1] < self.offsets[0]:
            return [self.start_id]
        if sequence[-1] >= self.end_id:
            return [self.end_id]
        if sequence[-1] == self.start_id:
            return self._ids_of(0)
        codebook = (int(self._codebook_of(sequence[-1])) + 1) % self.codebooks
        return self._ids_of(codebook) + ([] if codebook else [self.end_id])

    def unflatten(self, ids: Any, skip_invalid: bool) -> NDArray[np.int64]:
        sequence = _sequence(ids)
        first = int(np.flatnonzero(sequence == self.start_id).max(initial=-1)) + 1
        if skip_invalid and first:  # A start id within audio is as invalid as any other, and starts nothing.
            since_end = int(np.flatnonzero(sequence[:first] == self.end_id).max(initial=0))
            first = since_end + int(np.argmax(sequence[since_end:] == self.start_id)) + 1
        audio = sequence[first:]
        audio = audio[: np.flatnonzero(audio == self.end_id).min(initial=len(audio))]
        found, wanted = self._codebook_of(audio), np.arange(self.codebooks)
        wrong = np.flatnonzero(found != np.resize(wanted, len(audio)))
        if len(wrong) and not skip_invalid:
            frame, codebook = divmod(int(wrong[0]), self.codebooks)
            raise ConfigError(
                f"The id at position {first + wrong[0]:,}, {audio[wrong[0]]}, is {self._describe(audio[wrong[0]])}. "
                f"Frame {frame:,} needs one of codebook {codebook} there, from {self._edges[codebook]} to "
                f"{self._edges[codebook + 1] - 1}. Keep the whole frames with `skip_invalid=True`, or let a model "
                "generate only the ids that `next_ids` gives."
            )
        if len(audio) < self.codebooks:
            return np.empty((0, self.codebooks), np.int64)
        is_frame = (sliding_window_view(found, self.codebooks) == wanted).all(axis=1)
        tokens: NDArray[np.int64] = sliding_window_view(audio, self.codebooks)[is_frame] - self.offsets
        return tokens

    def _codebook_of(self, ids: Any) -> Any:
        """Text is of codebook -1, and all that follows the audio's ids is of the one after the last."""
        return self._edges.searchsorted(ids, "right") - 1

    def _ids_of(self, codebook: int) -> list[int]:
        return list(range(*self._edges[codebook : codebook + 2]))

    def _describe(self, value: int) -> str:
        if not 0 <= value < self.size:
            return "outside the vocabulary"
        if value == self.pad_id:
            return "the pad id"
        return "text" if value < self.offsets[0] else f"of codebook {self._codebook_of(value)}"


def _sequence(ids: Any) -> NDArray[np.int64]:
    sequence = whole_numbers(ids, "Ids")
    if sequence.ndim == 2 and len(sequence) == 1:
        sequence = sequence[0]
    if sequence.ndim != 1:
        raise ConfigError(f"Give one sequence of ids at a time, such as `ids[0]`. These have shape {sequence.shape}.")
    return sequence
