"""Looks up tokens and ids, added tokens included. Each table is made when it is first needed."""

from typing import Any

from .._jit.lazy import lazy
from ..text.added import AddedToken
from .base import Encoder, Spec
from .decode import Decoder


class TokenTable:
    """A tokenizer's tokens, by id and by text, and the decoder that joins them."""

    def __init__(self, spec: Spec[Any], encoder: Encoder) -> None:
        self.spec, self._encoder = spec, encoder

    @lazy
    def ids(self) -> dict[str, int]:
        return {**self.spec.model.ids, **{token.content: i for i, token in self.spec.added.items()}}

    @lazy
    def tokens(self) -> dict[int, str]:
        added = {i: token.content for i, token in self.spec.added.items()}
        pieces = {i: token for token, i in self.spec.model.ids.items()}
        return {**pieces, **self.spec.model.repeated_pieces, **added}

    @lazy
    def size(self) -> int:
        """The highest id plus one."""
        return max(self.ids.values()) + 1

    @lazy
    def spelled_tokens(self) -> dict[int, str]:
        """The tokens as transformers gives them, which normalizes a `normalized` added token."""
        return self.tokens | {
            i: self._encoder.normalize_token(token.content) or token.content
            for i, token in self.spec.added.items()
            if token.normalized
        }

    @lazy
    def stripping(self) -> dict[int, AddedToken]:
        """The added tokens that take in whitespace, which transformers then shows as their own."""
        return {i: token for i, token in self.spec.added.items() if token.lstrip or token.rstrip}

    @lazy
    def decoder(self) -> Decoder:
        tokens, ids, special = self.spelled_tokens, range(self.size), self.spec.special_ids
        unused = [i for i in ids if i not in tokens]
        # transformers tells a special token by its spelling, not by its id.
        skipped = [
            i for i in (*self.spec.added, *self.spec.model.repeated_pieces) if tokens[i] in special
        ]
        first, later = self.spec.model.spell([tokens.get(i, "") for i in ids])
        return Decoder(first, later, {False: unused, True: unused + skipped})
