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
        """How many ids a model needs: the text's, every codebook's, and three more. Needs `audio_offset`.

        With `audio_offset=384` and two codebooks of 1,000, text is 0 to 383, and the codebooks are 384 to 1383 and
        1384 to 2383. `start_id`, `end_id` and `pad_id` are 2384, 2385 and 2386, so `vocab_size` is 2387.
        """
        return self._vocabulary().size

    @property
    def start_id(self) -> int:
        """The id that comes just before a row's own audio. Needs `audio_offset`."""
        return self._vocabulary().start_id

    @property
    def end_id(self) -> int:
        """The id that follows a row's audio. Give it to `generate` as `eos_token_id`. Needs `audio_offset`."""
        return self._vocabulary().end_id

    @property
    def pad_id(self) -> int:
        """The id that pads a batch or a block. Needs `audio_offset`."""
        return self._vocabulary().pad_id

    def start_ids(self, meta: Mapping[str, Any], context: Any = None) -> list[int]:
        """Return the ids for a model to go on from: a prompt, a context if any, and `start_id`. Needs `audio_offset`.

        Args:
            meta: What the dataset's `prompt` or `tokenizer` needs of a row's metadata, such as `{"text": "Hello."}`.
            context: Tokens of (frames, codebooks), such as an utterance in the voice to speak in. By default none.

        Example:
            from prep_assets import open_dataset

            ds = open_dataset("store", "talks", tokenizer=lambda text: list(text.encode()), audio_offset=256)
            assert ds.start_ids({"text": "Hi"}) == [72, 105, ds.start_id]
        """
        vocabulary = self._vocabulary()
        lacks_text = isinstance(meta, Mapping) and meta and not meta.keys() & {"text", "id"}
        if not isinstance(meta, Mapping) or (lacks_text and self.read_options.get("tokenizer") is not None):
            raise ConfigError(f'`start_ids` takes a row\'s metadata, such as {{"text": "Hello."}}, not {meta!r}.')
        assert isinstance(self.reader, TokensReader)
        return vocabulary.start_ids(self.reader.prompt_for(dict(meta)), context)

    def next_ids(self, ids: Any) -> list[int]:
        """Return the ids that may follow a sequence. Needs `audio_offset`.

        A model that picks only among them generates whole, valid frames. With `transformers`, give `generate`
        `prefix_allowed_tokens_fn=lambda _, ids: ds.next_ids(ids)`.

        Args:
            ids: What `start_ids` gave, followed by what has been generated since.

        Example:
            from prep_assets import open_dataset

            ds = open_dataset("store", "talks", audio_offset=256)
            assert min(ds.next_ids([ds.start_id])) == 256  # the first token of codebook 0
        """
        return self._vocabulary().next_ids(ids)

    def unflatten(self, ids: Any, *, skip_invalid: bool = False) -> NDArray[np.int64]:
        """Turn the last audio in a sequence of ids back into tokens, for `decode`. Needs `audio_offset`.

        Args:
            ids: A list, an array or a tensor. The audio starts after the last `start_id`, or at the first id if there
                is none. It runs to the next `end_id`, or to the last id if there is none.
            skip_invalid: Whether to keep only the frames that have an id of each codebook in order, and pass over all
                other ids. A young model generates such ids: text, or a token of the wrong codebook.

        Returns:
            Tokens of (frames, codebooks). An unfinished last frame is left off.

        Raises:
            PrepError: If an id is out of place, unless `skip_invalid` is set. The message says which id, and where.

        Example:
            from prep_assets import open_dataset

            ds = open_dataset("store", "talks", audio_offset=256)
            assert (ds.unflatten(ds[0]["input_ids"]) == ds[0]["tokens"]).all()
        """
        return self._vocabulary().unflatten(ids, skip_invalid)

    def _vocabulary(self) -> Vocabulary:
        if isinstance(self.reader, TokensReader) and self.reader.vocabulary:
            return self.reader.vocabulary
        raise ConfigError(
            f"{self.name!r} is not read as flat ids. Open a dataset of `audio` or `tokens` with "
            "`audio_offset=len(tokenizer)`."
        )
