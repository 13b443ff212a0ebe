"""What a dataset that was opened with `audio_offset` tells a model that generates its ids."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prep_assets.errors import ConfigError
from prep_assets.kinds.reading import Reader
from prep_assets.kinds.tokens.reader import TokensReader
from prep_assets.kinds.tokens.vocabulary import Vocabulary


class Generation:
    """The members of `Dataset` that need flat ids."""

    name: str
    reader: Reader
    read_options: dict[str, Any]

    @property
    def vocab_size(self) -> int:
        """How many ids a model needs: the text's, every codebook's, and `start_id`, `end_id` and `pad_id`."""
        return self._vocabulary().size

    @property
    def start_id(self) -> int:
        """Comes between a row's prompt and its audio."""
        return self._vocabulary().start_id

    @property
    def end_id(self) -> int:
        """Follows a row's audio. Give it to `generate` as `eos_token_id`."""
        return self._vocabulary().end_id

    @property
    def pad_id(self) -> int:
        """Fills a batch where it has no row."""
        return self._vocabulary().pad_id

    def start_ids(self, meta: Mapping[str, Any], context: Any = None) -> list[int]:
        """Return the ids that a row has before its audio, for a model to go on from.

        Args:
            meta: What the dataset's `prompt` or `tokenizer` needs of a row's metadata.
            context: Tokens of (frames, codebooks), such as an utterance in the voice to speak in.

        Example:
            ids = model.generate(torch.tensor([ds.start_ids({"text": "Hello."})]), eos_token_id=ds.end_id)[0]
        """
        vocabulary = self._vocabulary()
        lacks_text = isinstance(meta, Mapping) and meta and not meta.keys() & {"text", "id"}
        if not isinstance(meta, Mapping) or (lacks_text and self.read_options.get("tokenizer") is not None):
            raise ConfigError(f'`start_ids` takes a row\'s metadata, such as {{"text": "Hello."}}, not {meta!r}.')
        assert isinstance(self.reader, TokensReader)
        return vocabulary.start_ids(self.reader.prompt_for(dict(meta)), context)

    def next_ids(self, ids: Any) -> list[int]:
        """Return the ids that may follow a sequence. A model that picks among them generates whole, valid frames.

        Args:
            ids: What `start_ids` gave, and what has been generated since.

        Example:
            model.generate(start, eos_token_id=ds.end_id, prefix_allowed_tokens_fn=lambda _, ids: ds.next_ids(ids))
        """
        return self._vocabulary().next_ids(ids)

    def unflatten(self, ids: Any, *, skip_invalid: bool = False) -> NDArray[np.int64]:
        """Return the last audio in a sequence as tokens of (frames, codebooks). An unfinished last frame is left off.

        Args:
            ids: A list, an array or a tensor. The audio runs from its last start id, or else from its first id, to the
                next end id, or else to its last id.
            skip_invalid: Keep the frames that have an id of each codebook in order, and pass over all other ids. By
                default, an id that is out of place is an error that says where.

        Example:
            samples, rate = ds.decode(ds.unflatten(ids))
        """
        return self._vocabulary().unflatten(ids, skip_invalid)

    def _vocabulary(self) -> Vocabulary:
        if isinstance(self.reader, TokensReader) and self.reader.vocabulary:
            return self.reader.vocabulary
        raise ConfigError(
            f"{self.name!r} is not read as flat ids. Open a dataset of `audio` or `tokens` with "
            "`audio_offset=len(tokenizer)`."
        )
