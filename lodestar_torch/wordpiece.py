"""WordPiece: greedy longest match of each word against a vocabulary."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields
from typing import Any, ClassVar, Self

from .checkpoint.files import LoadLimits, Source, name_of, run_cancellable
from .checkpoint.folder import Folder
from .models.base import Spec, check_names
from .models.wordpiece.files import MODEL_FILES, has_bert_tokens, read_spec, spec_json
from .models.wordpiece.model import WordPiece
from .models.wordpiece.options import BertOptions, WordPieceOptions, given
from .models.wordpiece.spec import make_spec
from .models.wordpiece.vocabulary import WordPieceVocabulary, read_pieces
from .runtime.devices import Device
from .runtime.route import Matcher
from .tokenizer import Tokenizer

Pieces = Sequence[str] | Mapping[str, int]


class WordPieceTokenizer(Tokenizer[WordPiece]):
    """Splits each word into the longest pieces that a vocabulary holds, from left to right.

    Made with `create`, it has no normalizer and no template, and splits on whitespace. For BERT and
    its kin, use `BertTokenizer`. `from_pretrained` takes each field of `WordPieceOptions` as a
    keyword: `pre_tokenizer`, `normalizer`, `special_tokens`, `unknown_token`,
    `continuing_subword_prefix` and `max_input_chars_per_word`.

    >>> lt.WordPieceTokenizer.create(["[UNK]", "play", "##ing"]).encode_to_ids("playing chess")
    [1, 2, 0]
    """

    _options_type: ClassVar[type[WordPieceOptions]] = WordPieceOptions
    _model_kind, _model_files = "WordPiece", MODEL_FILES
    _json = staticmethod(spec_json)

    @classmethod
    def _chosen_options(
        cls, options: WordPieceOptions | None, keywords: dict[str, Any]
    ) -> dict[str, Any]:
        """Merges the options and keywords that a caller set, and checks their names and types."""
        chosen = given(options) | keywords
        check_names(cls, chosen, [option.name for option in fields(cls._options_type)])
        cls._options_type(**chosen)  # Making the options checks their types.
        return chosen

    @classmethod
    def create(
        cls,
        vocabulary: Source | WordPieceVocabulary | Pieces,
        options: WordPieceOptions | None = None,
        *,
        model_max_length: int | None = None,
        limits: LoadLimits | None = None,
        device: Device = None,
        matcher: Matcher = "auto",
    ) -> Self:
        """Makes a tokenizer from a vocabulary alone. For a checkpoint, use `from_pretrained`.

        Args:
            vocabulary: A `vocab.txt`, as a path or a binary stream that is left open; a list of
                pieces in the order of their ids; a dict from piece to id; or a
                `WordPieceVocabulary`.
            options: `WordPieceOptions`, or for a `BertTokenizer` also `BertOptions`.
            model_max_length: The most tokens that the model takes in a row.
            limits: The `LoadLimits` on the size of the file and of the vocabulary.
            device: Where batches go. The default is CUDA if there is one, else the CPU.
            matcher: What matches words to ids: "cpu", "triton" (on CUDA), or "auto", which takes
                Triton for large batches on CUDA. The ids are the same.

        Returns:
            A tokenizer of this class.

        Raises:
            OSError: The file cannot be read.
            ValueError: The file is not a UTF-8 `vocab.txt`, passes a limit, or lacks a special
                token that the options name. Only `[MASK]` may be missing.
            TypeError: The stream is open as text, or this class does not take these options.
            RuntimeError: The device or the matcher cannot be used on this machine.
        """
        chosen, name = cls._chosen_options(options, {}), "the vocabulary"
        if isinstance(vocabulary, WordPieceVocabulary):
            if limits:
                limits.check_tokens(vocabulary.ids, len(vocabulary), name)
        else:
            markers = {
                key: chosen[key]
                for key in ("unknown_token", "continuing_subword_prefix")
                if key in chosen
            }
            if isinstance(vocabulary, Mapping | Sequence) and not isinstance(
                vocabulary, str | bytes
            ):
                pieces = _checked_pieces(vocabulary, limits or LoadLimits(), name)
            else:
                name, pieces = name_of(vocabulary), read_pieces(vocabulary, limits or LoadLimits())
            vocabulary = WordPieceVocabulary(
                pieces, lowercase=chosen.get("lower_case_before_tokenization"), **markers
            )
        chosen.setdefault("unknown_token", vocabulary.unknown_token)
        chosen.setdefault("continuing_subword_prefix", vocabulary.continuing_subword_prefix)
        spec = make_spec(vocabulary, cls._options_type(**chosen), name)
        return cls._build(spec, device, matcher, model_max_length=model_max_length)

    @classmethod
    async def create_async(
        cls,
        vocabulary: Source | WordPieceVocabulary | Pieces,
        options: WordPieceOptions | None = None,
        **keywords: Any,
    ) -> Self:
        """Runs `create` in a thread, so that the event loop is not blocked.

        `vocabulary`, `options`, the other `keywords`, the result and the errors are those of
        `create`. Cancelling it stops the reading of a stream.
        """
        return await run_cancellable(
            lambda source: cls.create(source, options, **keywords), vocabulary
        )

    @classmethod
    def _spec_reader(
        cls, options: Any, keywords: dict[str, Any]
    ) -> Callable[[Folder], Spec[WordPiece]]:
        chosen = cls._chosen_options(options, keywords)
        return lambda folder: read_spec(folder, cls._options_type, chosen)

    @classmethod
    def _class_for(cls, folder: Folder, options: Any, keywords: dict[str, Any]) -> type[Any]:
        """Prefers `BertTokenizer`, unless the checkpoint lacks the special tokens that it needs."""
        bert = next(sub for sub in cls.__subclasses__() if sub._options_type is BertOptions)
        only_bert = given(options).keys() | keywords.keys()
        only_bert -= {option.name for option in fields(WordPieceOptions)}
        return bert if only_bert or has_bert_tokens(folder) else cls

    @property
    def vocabulary(self) -> WordPieceVocabulary:
        """The model's own pieces and their ids, without the tokens that were added to it."""
        return self._spec.model.vocabulary

    @property
    def continuing_subword_prefix(self) -> str:
        """The mark on each piece that does not start a word, such as "##"."""
        return self._spec.model.options.continuing_subword_prefix

    @property
    def max_input_chars_per_word(self) -> int:
        """The most characters in a normalized word. A longer word becomes one unknown token."""
        return self._spec.model.options.max_input_chars_per_word

    def _role(self, role: str) -> tuple[str | None, int | None]:
        spec = self._spec
        if role == "unk_token":
            token = spec.model.options.unknown_token
            return token, self.vocabulary.ids[token]
        # A bare vocabulary gives no token the padding role, but it pads with its `[PAD]`.
        is_bare = role == "pad_token" and role not in spec.roles
        if is_bare and self.token_to_id("[PAD]") == spec.rows.padding_id:
            return "[PAD]", spec.rows.padding_id
        return super()._role(role)


def _checked_pieces(pieces: Pieces, limits: LoadLimits, name: str) -> Pieces:
    for piece in pieces:
        if not isinstance(piece, str):
            raise TypeError(f"each piece of {name} must be a str, not {piece!r}")
    limits.check_tokens(pieces, len(WordPieceVocabulary(pieces, lowercase=False)), name)
    return pieces
