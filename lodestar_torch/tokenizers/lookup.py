"""Between tokens, ids and text: look-ups and decoding."""

import abc
import operator
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

from .._jit.lazy import lazy
from ..batch.batch import Ragged
from ..vocab.decode import Decoder, DecodeResult
from .engine import Engine
from .spec import AnySpec

# transformers' `clean_up_tokenization_spaces`: the space before each of these goes.
CLOSED_UP = (".", "?", "!", ",", "' ", "n't", "'m", "'s", "'ve", "'re")


def tidy(text: str) -> str:
    for ending in CLOSED_UP:
        text = text.replace(f" {ending}", ending.rstrip())
    return text


class Lookup(Engine[AnySpec]):
    @property
    @abc.abstractmethod
    def _model_ids(self) -> Mapping[str, int]:
        """The vocabulary without the added tokens."""

    @abc.abstractmethod
    def _spell(self, tokens: list[str]) -> tuple[list[bytes], list[bytes]]:
        """What each token, by id, decodes to at the start of a text, and later on."""

    @abc.abstractmethod
    def _continues_word(self, piece: str) -> bool: ...

    @lazy
    def _ids_by_token(self) -> dict[str, int]:
        return {**self._model_ids, **{token.content: i for i, token in self._spec.added.items()}}

    @lazy
    def _tokens_by_id(self) -> dict[int, str]:
        added = {i: token.content for i, token in self._spec.added.items()}
        return {i: token for token, i in self._model_ids.items()} | added

    def _normalize_token(self, content: str) -> str:
        return self._encoder.normalize(content)

    @lazy
    def _spelled_tokens(self) -> dict[int, str]:
        """By id, as transformers gives them: a token that is found normalized is spelled so."""
        return self._tokens_by_id | {
            i: self._normalize_token(token.content) or token.content
            for i, token in self._spec.added.items()
            if token.normalized
        }

    @lazy
    def _decoder(self) -> Decoder:
        tokens, ids, special = self._spelled_tokens, range(self._size), self.special_tokens
        unused = [i for i in ids if i not in tokens]
        # transformers tells a special token by its spelling.
        skipped = [i for i in self._spec.added if tokens[i] in special]
        spellings = self._spell([tokens.get(i, "") for i in ids])
        return Decoder(*spellings, {False: unused, True: unused + skipped})

    @lazy
    def _size(self) -> int:
        return max(self._ids_by_token.values()) + 1

    @property
    def vocabulary_size(self) -> int:
        """The highest id plus one, added tokens included: the rows an embedding needs."""
        return self._size

    @property
    def special_tokens(self) -> Mapping[str, int]:
        return MappingProxyType(
            {token.content: i for i, token in sorted(self._spec.added.items()) if token.special}
        )

    def token_to_id(self, token: str) -> int | None:
        return self._ids_by_token.get(token)

    def id_to_token(self, token_id: int) -> str | None:
        return self._tokens_by_id.get(operator.index(token_id))

    def decode(self, ids: Any, skip_special_tokens: bool = False) -> str:
        """The text of one row of ids: a list, an array or a tensor."""
        text = self._decoder.decode(ids, skip_special_tokens)
        return tidy(text) if self._spec.tidies_text else text

    def decode_batch(self, rows: Any, skip_special_tokens: bool = False) -> list[str]:
        """The texts of a 2-D tensor or array, of a list of rows, or of a `Ragged`."""
        if isinstance(rows, Ragged):
            texts = self._decoder.decode_flat(*rows, skip_special_tokens)
        else:
            texts = self._decoder.decode_batch(rows, skip_special_tokens)
        return list(map(tidy, texts)) if self._spec.tidies_text else texts

    def decode_into(
        self, ids: Any, destination: Any, skip_special_tokens: bool = False
    ) -> DecodeResult:
        """Writes the UTF-8 of as many whole tokens as fit into a writable buffer."""
        finish = tidy if self._spec.tidies_text else str
        return self._decoder.decode_into(ids, destination, skip_special_tokens, finish)
