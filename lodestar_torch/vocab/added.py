"""Tokens that are found in the text before it is split into words."""

from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass

FLAGS = ("special", "normalized", "single_word", "lstrip", "rstrip")


@dataclass(frozen=True)
class AddedToken:
    """A token that is matched whole, with Hugging Face's flags.

    Attributes:
        special: It is a control token: `skip_special_tokens` drops it, and
            `split_on_special_tokens=False` keeps text from producing it.
        normalized: Look for it after normalization. By default, unless it is special.
        single_word: Match it only where no word character touches it.
        lstrip, rstrip: Its offsets take in the whitespace on that side.
    """

    content: str
    _: KW_ONLY
    special: bool = False
    normalized: bool | None = None
    single_word: bool = False
    lstrip: bool = False
    rstrip: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.content, str):
            raise TypeError(f"an added token must be a str, not {self.content!r}")
        if self.normalized is None:
            object.__setattr__(self, "normalized", not self.special)
        if not all(isinstance(getattr(self, flag), bool) for flag in FLAGS):
            raise TypeError(f"an added token's flags must be True or False: {self!r}")
        self.content.encode()  # raises on a lone surrogate, which no text can match


def with_added(
    added: Mapping[int, AddedToken], tokens: Iterable[AddedToken], ids: Mapping[str, int], size: int
) -> dict[int, AddedToken]:
    """`added` and `tokens` by id. One that the vocabulary lacks takes the next free id."""
    result = dict(added)
    known = {token.content: token_id for token_id, token in added.items()}
    next_id = max(size - 1, *added, -1) + 1
    for token in tokens:
        if not token.content:
            continue
        if token.content not in known and token.content not in ids:
            known[token.content], next_id = next_id, next_id + 1
        result[known[token.content] if token.content in known else ids[token.content]] = token
    return result
