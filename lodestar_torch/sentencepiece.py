"""SentencePiece's Unigram model: the tokenizer of XLM-R, T5 and the multilingual embedders."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, Self

from .checkpoint.files import LoadLimits, Source, name_of, read_bytes
from .checkpoint.folder import Folder
from .models.base import Spec, check_names
from .models.unigram.files import MODEL_FILES, read_spec, spec_json
from .models.unigram.model import Unigram
from .models.unigram.spec import make_spec
from .models.unigram.vocabulary import (
    ScoredPieces,
    SentencePieceNormalization,
    SentencePieceVocabulary,
    from_scored,
    read_model,
)
from .runtime.devices import Device
from .runtime.route import Matcher
from .runtime.single import Token
from .text.arguments import flag
from .tokenizer import Tokenizer


class SentencePieceTokenizer(Tokenizer[Unigram]):
    """The tokenizer of XLM-R, T5, ALBERT, DeBERTa-v3, CamemBERT and other Unigram models.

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

    _model_kind, _model_files = "Unigram", MODEL_FILES
    _json = staticmethod(spec_json)

    @classmethod
    def create(
        cls,
        vocabulary: Source | SentencePieceVocabulary | ScoredPieces,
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
            vocabulary: A `.model` file, as a path or a binary stream; a
                `SentencePieceVocabulary`; or the pieces with their scores in the order of their
                ids, as a list of pairs or a dict. Among those, `<unk>` is the unknown piece, and
                any `<s>`, `</s>` and `<pad>` are control pieces. Only a file has a character map
                to normalize with.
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
            TypeError: A piece comes without a score.
            RuntimeError: The device cannot be used on this machine.
        """
        limits, normalization = limits or LoadLimits(), SentencePieceNormalization()
        if isinstance(vocabulary, Mapping | list | tuple):
            vocabulary = from_scored(vocabulary)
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
        find_control = bool(_checked_flag(split_on_special_tokens))
        spec = replace(spec, model=replace(spec.model, find_control=find_control))
        return cls._build(spec, device, matcher, model_max_length=model_max_length)

    @classmethod
    def _spec_reader(
        cls, options: Any, keywords: dict[str, Any]
    ) -> Callable[[Folder], Spec[Unigram]]:
        chosen = keywords if options is None else ["options"]
        check_names(cls, chosen, ["split_on_special_tokens"])
        find_control = _checked_flag(keywords.get("split_on_special_tokens"))
        return lambda folder: read_spec(folder, find_control)

    @property
    def vocabulary(self) -> SentencePieceVocabulary:
        """The model's own pieces and their types, without the tokens that were added to it."""
        return self._spec.model.vocabulary

    @property
    def split_on_special_tokens(self) -> bool:
        """Whether a control piece that is typed in the text, such as `</s>`, gives its id."""
        return self._spec.model.find_control and self._spec.find_special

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
            consider_normalization: False skips the model's character map and any other normalizer.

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
        # The model can have an unknown piece even if no config names one.
        if role == "unk_token" and self.vocabulary.unk_id >= 0:
            return self.vocabulary.pieces[self.vocabulary.unk_id].piece, self.vocabulary.unk_id
        return super()._role(role)


def _checked_flag(given: bool | None) -> bool | None:
    return None if given is None else flag("split_on_special_tokens", given)
