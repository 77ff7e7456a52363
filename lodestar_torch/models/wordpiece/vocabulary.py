"""A WordPiece vocabulary, and `vocab.txt`, which holds one piece on each line."""

import pickle
import re
from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import Any

from ...checkpoint.files import LoadLimits, Source, name_of, read_text, run_cancellable
from ..pickling import pickled_ids

_JSON_START = re.compile(r'\s*(\{\s*"[^"\n]*"\s*:|\[\s*"[^"\n]*"\s*[,\]]|\{\s*\}\s*$)')
_BRACKETED = re.compile(r"^(\[.+\]|<.+>)$", re.MULTILINE)


class WordPieceVocabulary:
    """The pieces of a WordPiece model and their ids. Its `len` is the highest id plus one.

    Pass it to a tokenizer's `create`. `load_vocab_txt` reads one from a file.

    Args:
        pieces: The pieces in the order of their ids, or a mapping from piece to id. A repeated
            piece takes its last id.
        unknown_token: The piece for a word that cannot be matched.
        continuing_subword_prefix: The mark on each piece that does not start a word.
        lowercase: Whether the model was trained on lowercased text, which `BertTokenizer` follows.
            If not given, it is true unless ordinary pieces use capitals.

    Raises:
        ValueError: An id in the mapping is negative, is not an int, or is used twice.

    >>> lt.WordPieceVocabulary(["[UNK]", "play", "##ing"]).ids["##ing"]
    2
    """

    def __init__(
        self,
        pieces: Iterable[str] | Mapping[str, int],
        *,
        unknown_token: str = "[UNK]",
        continuing_subword_prefix: str = "##",
        lowercase: bool | None = None,
    ) -> None:
        self._ids = (
            dict(pieces) if isinstance(pieces, Mapping) else {p: i for i, p in enumerate(pieces)}
        )
        self._unknown_token, self._prefix = unknown_token, continuing_subword_prefix
        if isinstance(pieces, Mapping):
            numbers = self._ids.values()
            if set(map(type, numbers)) - {int} or min(numbers, default=0) < 0:
                raise ValueError("the vocabulary's ids must be whole numbers, none negative")
            if len(set(numbers)) < len(numbers):
                raise ValueError("two of the vocabulary's pieces have the same id")
        self._size = max(self._ids.values(), default=-1) + 1
        self._lowercase = not self._uses_capitals() if lowercase is None else lowercase

    @property
    def ids(self) -> Mapping[str, int]:
        """A read-only mapping from each piece to its id."""
        return MappingProxyType(self._ids)

    @property
    def unknown_token(self) -> str:
        """The piece that stands for a word that cannot be matched."""
        return self._unknown_token

    @property
    def continuing_subword_prefix(self) -> str:
        """The mark on each piece that does not start a word, such as "##"."""
        return self._prefix

    @property
    def lowercase(self) -> bool:
        """Whether text should be lowercased for it. Only `BertTokenizer` follows this."""
        return self._lowercase

    def _uses_capitals(self) -> bool:
        """Tells whether over 1% of the pieces hold a capital, leaving out those like `[CLS]`."""
        ordinary = _BRACKETED.sub(
            "", "\n".join(p for p in self._ids if p != self._unknown_token)
        ).split()
        return sum(piece != piece.lower() for piece in ordinary) > len(ordinary) // 100

    def __len__(self) -> int:
        """Returns the highest id plus one."""
        return self._size

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_ids": pickled_ids(self._ids)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _ids=pickle.loads(state["_ids"]))

    def __eq__(self, other: Any) -> bool:
        return isinstance(other, WordPieceVocabulary) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key()[1:])

    def _key(self) -> tuple[Any, ...]:
        return self._ids, self._size, self._unknown_token, self._prefix, self.lowercase

    def __repr__(self) -> str:
        return f"WordPieceVocabulary({self._size:,} pieces, lowercase={self.lowercase})"


def read_pieces(source: Source, limits: LoadLimits) -> list[str]:
    text, name = read_text(source, limits), name_of(source)
    if _JSON_START.match(text):
        raise ValueError(
            f"{name} is JSON, not a vocab.txt; load a tokenizer.json with from_pretrained()"
        )
    # `splitlines` would also end a line at U+2028, which is a piece of bert-base-chinese.
    text = text.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\n")
    limits.check("max_vocabulary_size", text.count("\n") + 1, f"{name}: the number of tokens")
    pieces = [line.rstrip(" \t") for line in text.split("\n")]
    limits.check_tokens(pieces, len(pieces), name)
    return pieces


def load_vocab_txt(
    source: Source,
    limits: LoadLimits | None = None,
    *,
    unknown_token: str = "[UNK]",
    continuing_subword_prefix: str = "##",
    lowercase: bool | None = None,
) -> WordPieceVocabulary:
    r"""Reads a `vocab.txt`, in which a piece's id is its line, counted from 0.

    A blank line keeps its id, and a repeated piece takes its last.

    Args:
        source: A path, or a binary stream, which is left open. The encoding must be UTF-8.
        limits: The `LoadLimits` on the size of the file and of the vocabulary.
        unknown_token: The piece for a word that cannot be matched. The file must hold it.
        continuing_subword_prefix: The mark on each piece that does not start a word.
        lowercase: Whether the model was trained on lowercased text. If not given, it is true
            unless ordinary pieces use capitals.

    Returns:
        A `WordPieceVocabulary`, for a tokenizer's `create`.

    Raises:
        OSError: The file cannot be read.
        TypeError: The source is neither a path nor a binary stream.
        ValueError: The file is empty, is not UTF-8, is another kind of file such as JSON, passes a
            limit, or lacks the unknown token.

    >>> import io
    >>> lt.load_vocab_txt(io.BytesIO(b"[UNK]\nplay\n##ing\n"))
    WordPieceVocabulary(3 pieces, lowercase=True)
    """
    vocabulary = WordPieceVocabulary(
        read_pieces(source, limits or LoadLimits()),
        unknown_token=unknown_token,
        continuing_subword_prefix=continuing_subword_prefix,
        lowercase=lowercase,
    )
    if unknown_token not in vocabulary.ids:
        raise ValueError(
            f"{name_of(source)} lacks the unknown token {unknown_token!r}; if it has another, "
            "pass it as unknown_token"
        )
    return vocabulary


async def load_vocab_txt_async(
    source: Source,
    limits: LoadLimits | None = None,
    *,
    unknown_token: str = "[UNK]",
    continuing_subword_prefix: str = "##",
    lowercase: bool | None = None,
) -> WordPieceVocabulary:
    """Runs `load_vocab_txt` in a thread, so that the event loop is not blocked.

    `source`, `limits`, `unknown_token`, `continuing_subword_prefix`, `lowercase`, the result and
    the errors are those of `load_vocab_txt`. Cancelling it stops the reading of a stream.
    """
    return await run_cancellable(
        lambda source: load_vocab_txt(
            source,
            limits,
            unknown_token=unknown_token,
            continuing_subword_prefix=continuing_subword_prefix,
            lowercase=lowercase,
        ),
        source,
    )
