"""A SentencePiece vocabulary, and the `.model` files that hold one."""

import enum
import functools
import numbers
import operator
import pickle
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from ...checkpoint.files import LoadLimits
from ...text.charsmap import SPACE_SYMBOL
from ...text.classes import Splitter
from ...text.steps.normalizers import Steps

BYTE_PIECES = {f"<0x{byte:02X}>": bytes([byte]) for byte in range(256)}

ScoredPieces = list[tuple[str, float]] | Mapping[str, float]


class SentencePiece(NamedTuple):
    """One entry of a `SentencePieceVocabulary`.

    Attributes:
        piece: The piece's text, in which `▁` stands for a space.
        score: Its log probability. Unigram chooses the pieces with the highest total score.
        id: Its id, which is also its place in the vocabulary.
    """

    piece: str
    score: float
    id: int


_new_piece = functools.partial(tuple.__new__, SentencePiece)  # It skips a `__new__` in Python.


def numbered(texts: Sequence[str], scores: Sequence[float]) -> list[SentencePiece]:
    """Makes pieces with ids from 0."""
    fields = zip(texts, scores, range(len(texts)), strict=True)
    return list(map(_new_piece, fields))


class SentencePieceType(enum.IntEnum):
    """What a piece is for. The values are those of a `.model` file.

    Attributes:
        NORMAL: An ordinary piece, which is chosen by its score.
        UNKNOWN: The piece that stands for text that no other piece spells.
        CONTROL: A marker such as `<s>`, which text gives only with `split_on_special_tokens=True`.
        USER_DEFINED: A piece that is not normalized, and is scored so that it stays whole.
        UNUSED: A piece that holds an id, but is never chosen.
        BYTE: One of `<0x00>` to `<0xFF>`, which spell the UTF-8 of otherwise unknown characters.
    """

    NORMAL = 1
    UNKNOWN = 2
    CONTROL = 3
    USER_DEFINED = 4
    UNUSED = 5
    BYTE = 6


MATCHABLE = frozenset(
    {SentencePieceType.NORMAL, SentencePieceType.USER_DEFINED, SentencePieceType.BYTE}
)


@dataclass(frozen=True)
class SentencePieceVocabulary:
    """A Unigram model's pieces and their types. Its `len` is the number of pieces.

    It only carries data: `SentencePieceTokenizer.create` is what checks that the parts agree.

    Attributes:
        pieces: Each `SentencePiece`, in the order of their ids.
        types: Each piece's `SentencePieceType`, in the same order.
        unk_id: The id of the unknown piece. It is -1 only for a tokenizer.json that names none.
        bos_id, eos_id, pad_id: The ids of the start, end and padding pieces, or -1 for none.

    >>> pieces = [lt.SentencePiece("<unk>", 0.0, 0), lt.SentencePiece("▁hi", -1.0, 1)]
    >>> types = [lt.SentencePieceType.UNKNOWN, lt.SentencePieceType.NORMAL]
    >>> vocabulary = lt.SentencePieceVocabulary(pieces, types, unk_id=0)
    >>> lt.SentencePieceTokenizer.create(vocabulary).encode_to_ids("hi hi")
    [1, 1]
    """

    pieces: Sequence[SentencePiece]
    types: Sequence[SentencePieceType]
    unk_id: int
    bos_id: int = -1
    eos_id: int = -1
    pad_id: int = -1

    def __post_init__(self) -> None:
        object.__setattr__(self, "pieces", tuple(self.pieces))
        object.__setattr__(self, "types", tuple(self.types))

    def is_matchable(self, id: int) -> bool:
        """Tells whether text may encode to the piece `id`: a NORMAL, USER_DEFINED or BYTE one.

        Raises:
            IndexError: The id is outside `types`, as -1 is.
        """
        if not 0 <= operator.index(id) < len(self.types):
            raise IndexError(f"id {id} is outside the vocabulary's {len(self.types)} types")
        return self.types[id] in MATCHABLE

    def __len__(self) -> int:
        return len(self.pieces)

    def __getstate__(self) -> dict[str, Any]:
        """Holds the pieces as one value, since `datasets` hashes a state's values one by one."""
        columns = [[piece[i] for piece in self.pieces] for i in range(len(SentencePiece._fields))]
        return vars(self) | {"pieces": pickle.dumps(columns), "types": bytes(self.types)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        fields = zip(*pickle.loads(state["pieces"]), strict=True)
        kinds = {kind.value: kind for kind in SentencePieceType}
        types = tuple(map(kinds.get, state["types"], state["types"]))
        vars(self).update(state, pieces=tuple(map(_new_piece, fields)), types=types)

    def __repr__(self) -> str:
        return f"SentencePieceVocabulary({len(self):,} pieces)"


def from_scored(pieces: ScoredPieces) -> SentencePieceVocabulary:
    """Makes a vocabulary whose special pieces have the `sentencepiece` package's default names."""
    pairs = list(pieces.items() if isinstance(pieces, Mapping) else pieces)
    for pair in pairs:
        match pair:
            case (str(), numbers.Real()):
                continue
        raise TypeError(f"Unigram needs each piece with its score, as ('▁a', -3.5), not {pair!r}")
    texts, scores = [text for text, _ in pairs], [float(score) for _, score in pairs]
    if any(score > 0 for score in scores):
        raise ValueError("a score is a log probability, so it cannot be above 0; are these ids?")
    if "<unk>" not in texts or not BYTE_PIECES.keys().isdisjoint(texts):
        raise ValueError(
            "the pieces' types are not clear, since there is no <unk> or there are byte pieces; "
            "pass a SentencePieceVocabulary"
        )
    special = "<unk>", "<s>", "</s>", "<pad>"
    kinds = dict.fromkeys(special, SentencePieceType.CONTROL) | {"<unk>": SentencePieceType.UNKNOWN}
    types = [kinds.get(text, SentencePieceType.NORMAL) for text in texts]
    ids = (texts.index(text) if text in texts else -1 for text in special)
    return SentencePieceVocabulary(numbered(texts, scores), types, *ids)


@dataclass(frozen=True)
class SentencePieceNormalization:
    """What happens to text before Viterbi. The defaults are those of the `sentencepiece` package.

    Attributes:
        charsmap: The precompiled character map. Without it, characters stay as they are.
        strips_left, strips_right: Drop any whitespace at that end of the text.
        run_of_spaces: What a run of spaces becomes: a space, a `▁`, or with None, itself.
        trims_spaces: Drop spaces at both ends of the text, and around its added tokens.
        leading_space: When a text gets a `▁` in front.
        split: Where a piece must end: anywhere, before each `▁`, or also at whitespace, which is
            then dropped. What lies between whitespace then counts as a text of its own.
    """

    charsmap: bytes = b""
    strips_left: bool = False
    strips_right: bool = False
    run_of_spaces: str | None = " "
    trims_spaces: bool = True
    leading_space: Literal["always", "if_missing", "never"] = "always"
    split: Literal["none", "marks", "whitespace"] = "none"

    @property
    def prepends(self) -> bool:
        return self.leading_space != "never"


@dataclass(frozen=True)
class TextSteps:
    """What happens to text before Viterbi, in a model that follows Hugging Face's tokenizers.

    Attributes:
        reparses_scores: That library would read the scores from tokenizer.json itself. Its parser
            can be off in a score's last bit, which decides between paths that would otherwise tie.
    """

    normalizer: Steps
    splitter: Splitter
    reparses_scores: bool = False

    @property
    def prepends(self) -> bool:
        return any(step.prepend_scheme != "never" for step, _ in self.splitter.metaspaces)


@dataclass(frozen=True)
class SentencePieceDecoding:
    """How pieces become text again.

    Attributes:
        joins: Join them, with spaces for `▁`. Otherwise they stay as they are, a space apart.
        drops_first_space: The first piece loses its `▁`.
        bytes: A piece such as `<0x41>` stands for that byte.
        mark: The character that stands for a space.
    """

    joins: bool = True
    drops_first_space: bool = True
    bytes: bool = False
    mark: str = SPACE_SYMBOL


def read_model(
    data: bytes, name: str, limits: LoadLimits
) -> tuple[SentencePieceVocabulary, SentencePieceNormalization]:
    try:
        from google.protobuf.message import DecodeError
        from sentencepiece import sentencepiece_model_pb2 as schema
    except ImportError as error:
        raise ImportError(
            f"reading {name} needs two more packages: pip install sentencepiece protobuf"
        ) from error
    try:
        model = schema.ModelProto.FromString(data)  # type: ignore[attr-defined]
    except DecodeError as error:
        raise ValueError(f"{name} is damaged, or not a SentencePiece model: {error}") from error
    # The specs follow the pieces in the file, so one that was cut short lacks them.
    if not (model.pieces and model.HasField("normalizer_spec")):
        raise ValueError(f"{name} is empty or cut short, or not a SentencePiece model")
    trainer, normalizer = model.trainer_spec, model.normalizer_spec
    unsupported = {
        f"model type {trainer.ModelType.Name(trainer.model_type)}": trainer.model_type
        != trainer.UNIGRAM,
        "option treat_whitespace_as_suffix": trainer.treat_whitespace_as_suffix,
        "option escape_whitespaces=false": not normalizer.escape_whitespaces,
        "denormalizer": model.denormalizer_spec.precompiled_charsmap,
    }
    for what in filter(unsupported.get, unsupported):
        raise ValueError(f"{name}: the {what} is not supported")
    pieces = numbered(
        [entry.piece for entry in model.pieces], [entry.score for entry in model.pieces]
    )
    limits.check_tokens([piece.piece for piece in pieces], len(pieces), name)
    types = [SentencePieceType(entry.type) for entry in model.pieces]
    control = {
        pieces[i].piece: i for i, kind in enumerate(types) if kind == SentencePieceType.CONTROL
    }
    unk_id = types.index(SentencePieceType.UNKNOWN) if SentencePieceType.UNKNOWN in types else -1
    ids = (
        control.get(piece, -1)
        for piece in (trainer.bos_piece, trainer.eos_piece, trainer.pad_piece)
    )
    leading_space: Literal["always", "never"] = "always" if normalizer.add_dummy_prefix else "never"
    return (
        SentencePieceVocabulary(pieces, types, unk_id, *ids),
        SentencePieceNormalization(
            normalizer.precompiled_charsmap,
            run_of_spaces=" " if normalizer.remove_extra_whitespaces else None,
            trims_spaces=normalizer.remove_extra_whitespaces,
            leading_space=leading_space,
        ),
    )
