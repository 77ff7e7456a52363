"""SentencePiece's Unigram model: the tokenizer of XLM-R, T5 and the multilingual embedders."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, Self

from .._jit.lazy import lazy
from ..batch.devices import Device
from ..batch.route import Matcher
from ..checkpoint.folder import Folder
from ..match.unigram_encoder import UnigramEncoder, UnigramPieces
from ..tokenizer import Tokenizer
from ..vocab.files import LoadLimits, Source, name_of, read_bytes
from ..vocab.sentencepiece import (
    BYTE_PIECES,
    SPACE_SYMBOL,
    SentencePieceNormalization,
    SentencePieceVocabulary,
    read_model,
)
from .options import check_names
from .sentencepiece_files import MODEL_FILES, read_spec, spec_json
from .sentencepiece_spec import make_spec
from .single import Token
from .spec import SentencePieceSpec


class SentencePieceTokenizer(Tokenizer[SentencePieceSpec]):
    """The tokenizer of XLM-R, T5 and other Unigram models.

    Make one with `from_pretrained` or `create`. Pieces are chosen on the CPU, and the batch is then
    delivered to the device, so `matcher="triton"` is a `ValueError`.

    Its one option is the keyword `split_on_special_tokens`, which is off unless the tokenizer was
    saved with it. While it is off, no text gives a control id: a literal `</s>` is tokenized as the
    characters that it is made of. True gives the control id, as in transformers. Other special
    tokens, such as `<mask>`, match either way.

    >>> t5 = lt.SentencePieceTokenizer.from_pretrained("google-t5/t5-small")
    >>> t5(["Hello, world!"]).input_ids.tolist()
    [[8774, 6, 296, 55, 1]]
    """

    _cuts_words = True
    _model_files = MODEL_FILES
    _json = staticmethod(spec_json)

    @classmethod
    def create(
        cls,
        vocabulary: Source | SentencePieceVocabulary,
        *,
        add_bos: bool = False,
        add_eos: bool = False,
        split_on_special_tokens: bool = False,
        model_max_length: int | None = None,
        limits: LoadLimits | None = None,
        device: Device = None,
        matcher: Matcher = "auto",
    ) -> Self:
        """Makes a tokenizer from a SentencePiece model alone, with that model's own ids.

        For a checkpoint, use `from_pretrained`, since some, such as XLM-R, renumber the pieces.

        Args:
            vocabulary: A `.model` file, as a path or a binary stream, or a
                `SentencePieceVocabulary`. The latter has no character map to normalize with.
            add_bos, add_eos: Put the vocabulary's start piece before, or its end piece after, each
                text.
            split_on_special_tokens: Let a control piece that is typed in the text, such as
                `</s>`, give its id. Use it only for text that you trust.
            model_max_length: The most tokens that the model takes in a row.
            limits: The `LoadLimits` on the size of the file and of the vocabulary.
            device: Where batches go. The default is CUDA if there is one, else the CPU.
            matcher: "auto" or "cpu", which mean the same here.

        Returns:
            A tokenizer of this class.

        Raises:
            OSError: The file cannot be read.
            ImportError: Reading a `.model` file needs the packages sentencepiece and protobuf.
            ValueError: The model is damaged, is not Unigram, passes a limit, or lacks the piece
                that `add_bos` or `add_eos` asks for.
            RuntimeError: The device cannot be used on this machine.
        """
        limits, normalization = limits or LoadLimits(), SentencePieceNormalization()
        if isinstance(vocabulary, SentencePieceVocabulary):
            limits.check_tokens(
                [piece.piece for piece in vocabulary.pieces], len(vocabulary), "the vocabulary"
            )
        elif name_of(vocabulary).endswith(".json"):
            raise ValueError(f"{name_of(vocabulary)} is JSON; load it with from_pretrained()")
        else:
            vocabulary, normalization = read_model(
                read_bytes(vocabulary, limits), name_of(vocabulary), limits
            )
        spec = make_spec(vocabulary, normalization, add_bos=add_bos, add_eos=add_eos)
        spec = replace(spec, find_control=bool(_checked_flag(split_on_special_tokens)))
        return cls._build(spec, device, matcher, model_max_length=model_max_length)

    @classmethod
    def _spec_reader(
        cls, options: Any, keywords: dict[str, Any]
    ) -> Callable[[Folder], SentencePieceSpec]:
        chosen = keywords if options is None else ["options"]
        check_names(cls, chosen, ["split_on_special_tokens"])
        find_control = _checked_flag(keywords.get("split_on_special_tokens"))
        return lambda folder: read_spec(folder, find_control)

    @classmethod
    def _build(cls, spec: SentencePieceSpec, device: Device, matcher: Matcher, **rows: Any) -> Self:
        if matcher == "triton":
            raise ValueError("Unigram has no Triton matcher; its batches are copied to the device")
        return super()._build(spec, device, "cpu" if matcher == "auto" else matcher, **rows)

    @property
    def vocabulary(self) -> SentencePieceVocabulary:
        """The model's own pieces and their types, without the tokens that were added to it."""
        return self._spec.vocabulary

    @property
    def split_on_special_tokens(self) -> bool:
        """Whether a control piece that is typed in the text, such as `</s>`, gives its id."""
        return self._spec.find_control and self._spec.find_special

    def encode_to_tokens(
        self,
        text: str,
        *,
        consider_pre_tokenization: bool = True,
        consider_normalization: bool = True,
    ) -> list[Token]:
        """Returns a `Token(id, value, offset)` for each token of one text, without the template.

        As in `sentencepiece`, an unknown token's value is the text that it stands for.

        Args:
            text: The text, which the offsets index.
            consider_pre_tokenization: False treats the text as one word.
            consider_normalization: False skips the model's character map.

        Raises:
            TypeError: The text is not a `str`.
        """
        tokens = super().encode_to_tokens(
            text,
            consider_pre_tokenization=consider_pre_tokenization,
            consider_normalization=consider_normalization,
        )
        unknown = self.vocabulary.unk_id
        return [t._replace(value=text[slice(*t.offset)]) if t.id == unknown else t for t in tokens]

    def _role(self, role: str) -> tuple[str | None, int | None]:
        if role == "unk_token":  # The model has an unknown piece even if no config names one.
            return self.vocabulary.pieces[self.vocabulary.unk_id].piece, self.vocabulary.unk_id
        return super()._role(role)

    @lazy
    def _model_ids(self) -> Mapping[str, int]:
        return {piece: i for piece, _, i in self.vocabulary.pieces}

    @lazy
    def _pieces(self) -> UnigramPieces:
        return UnigramPieces(self.vocabulary, self._spec.added, self.split_on_special_tokens)

    def _make_encoder(self, normalize: bool, split: bool) -> UnigramEncoder:
        spec, size = self._spec, len(self.vocabulary)
        pieces = copy.copy(self._pieces)
        pieces.splits &= split
        steps = spec.normalization if normalize else replace(spec.normalization, charsmap=b"")
        return UnigramEncoder(
            pieces,
            steps if split else _unsplit(steps),
            {
                i: token
                for i, token in spec.added.items()
                if spec.find_control or i >= size or self.vocabulary.is_matchable(i)
            },
            find_special=spec.find_special,
            trim=spec.rows.template.trims_offsets,
        )

    def _normalize_token(self, content: str) -> str:
        return self._encoder.normalize_token(content)

    def _spell(self, tokens: list[str]) -> tuple[list[bytes], list[bytes]]:
        decoding = self._spec.decoding
        if not decoding.joins:
            return [token.encode() for token in tokens], [f" {token}".encode() for token in tokens]
        space = "" if decoding.drops_first_space else " "
        first, later = (
            [token.replace(SPACE_SYMBOL, to).encode() for token in tokens] for to in (space, " ")
        )
        if decoding.bytes:
            first, later = (
                list(map(BYTE_PIECES.get, tokens, spelled)) for spelled in (first, later)
            )
        return first, later

    def _continues_word(self, piece: str) -> bool:
        return not piece.startswith(SPACE_SYMBOL)


def _unsplit(steps: SentencePieceNormalization) -> SentencePieceNormalization:
    """Returns steps that keep the rules for spaces, but treat the text as one word."""
    if steps.split != "whitespace":
        return replace(steps, split="none")
    prepends = steps.leading_space != "never"
    return SentencePieceNormalization(
        steps.charsmap, leading_space="always" if prepends else "never"
    )


def _checked_flag(split_on_special_tokens: bool | None) -> bool | None:
    if not isinstance(split_on_special_tokens, bool | None):
        raise TypeError(f"split_on_special_tokens must be bool, not {split_on_special_tokens!r}")
    return split_on_special_tokens
