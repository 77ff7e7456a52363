"""Tokens that are found in the text before it is split into words."""

from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass

FLAGS = ("special", "normalized", "single_word", "lstrip", "rstrip")


@dataclass(frozen=True)
class AddedToken:
    """A token that is matched whole, with Hugging Face's flags, for `with_added_tokens`.

    Attributes:
        content: The token's text.
        special: It is a control token: `skip_special_tokens` drops it, and a `BertTokenizer` with
            `split_on_special_tokens=False` does not look for it in text.
        normalized: Look for it after normalization. The default is True unless it is special.
        single_word: Match it only where no word character touches it.
        lstrip, rstrip: It takes in the whitespace on its left, or on its right.

    Raises:
        TypeError: The content is not a `str`, or a flag is not a bool.
        UnicodeEncodeError: The content holds a lone surrogate.

    >>> cased = tok.with_added_tokens([lt.AddedToken("GPU", normalized=False)])
    >>> [token.value for token in cased.encode_to_tokens("GPU gpu")]
    ['GPU', 'gp', '##u']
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
        self.content.encode()  # This raises on a lone surrogate, which no text can match.


def with_added(
    added: Mapping[int, AddedToken], tokens: Iterable[AddedToken], ids: Mapping[str, int], size: int
) -> dict[int, AddedToken]:
    """Returns `added` and `tokens` by id. A token that `ids` lacks takes the next free id."""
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
