"""SentencePiece's Unigram model: the tokenizer of XLM-R, T5 and the multilingual embedders."""

import copy
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from ..batch.devices import Device
from ..batch.route import Matcher
from ..jit.lazy import lazy
from ..match.unigram_encoder import UnigramEncoder, UnigramPieces
from ..vocab.checkpoint import Checkpoint, HubOptions
from ..vocab.files import LoadLimits, Source, name_of, read_bytes
from ..vocab.sentencepiece import (
    BYTE_PIECES,
    SPACE_SYMBOL,
    SentencePieceNormalization,
    SentencePieceType,
    SentencePieceVocabulary,
    read_model,
)
from .base import Tokenizer
from .sentencepiece_files import MODEL_FILES, read_spec, spec_json
from .sentencepiece_spec import make_spec
from .single import Token
from .spec import SentencePieceSpec


class SentencePieceTokenizer(Tokenizer[SentencePieceSpec]):
    """No text gives a control id: a literal `</s>` is tokenized as the characters it is made of.

    Pieces are chosen on the CPU, and the batch is then delivered to the device.
    """

    @classmethod
    def create(
        cls,
        vocabulary: Source | SentencePieceVocabulary,
        *,
        add_bos: bool = False,
        add_eos: bool = False,
        model_max_length: int | None = None,
        limits: LoadLimits | None = None,
        device: Device = None,
        matcher: Matcher = "auto",
    ) -> Self:
        """From a `.model` file, as a path or a binary stream, or from a vocabulary.

        The ids are the file's own. A bare vocabulary has no character map.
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
        return cls._build(spec, device, _cpu_only(matcher), model_max_length=model_max_length)

    @classmethod
    def from_pretrained(
        cls,
        name: str | os.PathLike[str],
        *,
        revision: str | None = None,
        cache_dir: str | Path | None = None,
        token: str | bool | None = None,
        local_files_only: bool = False,
        limits: LoadLimits | None = None,
        device: Device = None,
        matcher: Matcher = "auto",
        **row_settings: Any,
    ) -> Self:
        """From a model's name on the Hugging Face Hub, a folder, or a `tokenizer.json`.

        Args:
            row_settings: `model_max_length`, `padding_side` and `truncation_side`.
        """
        hub = HubOptions(
            revision=revision, cache_dir=cache_dir, token=token, local_files_only=local_files_only
        )
        checkpoint = Checkpoint(name, MODEL_FILES, limits or LoadLimits(), hub)
        with checkpoint.reading():
            spec = read_spec(checkpoint)
        return cls._build(spec, device, _cpu_only(matcher), **row_settings)

    @property
    def vocabulary(self) -> SentencePieceVocabulary:
        return self._spec.vocabulary

    def encode_to_tokens(
        self,
        text: str,
        *,
        consider_pre_tokenization: bool = True,
        consider_normalization: bool = True,
    ) -> list[Token]:
        """As in `sentencepiece`, an unknown token's value is the text that it stands for."""
        tokens = super().encode_to_tokens(
            text,
            consider_pre_tokenization=consider_pre_tokenization,
            consider_normalization=consider_normalization,
        )
        unknown = self.vocabulary.unk_id
        return [t._replace(value=text[slice(*t.offset)]) if t.id == unknown else t for t in tokens]

    @lazy
    def _model_ids(self) -> Mapping[str, int]:
        return {piece: i for piece, _, i in self.vocabulary.pieces}

    @lazy
    def _pieces(self) -> UnigramPieces:
        return UnigramPieces(self.vocabulary, self._spec.added)

    def _make_encoder(self, normalize: bool, split: bool) -> UnigramEncoder:
        spec, size = self._spec, len(self.vocabulary)
        pieces = copy.copy(self._pieces)
        pieces.splits &= split
        return UnigramEncoder(
            pieces,
            spec.normalization if normalize else replace(spec.normalization, charsmap=b""),
            {
                i: token
                for i, token in spec.added.items()
                if i >= size or self.vocabulary.is_matchable(i)
            },
            find_special=spec.find_special,
            trim=spec.rows.template.trims_offsets,
        )

    def _spell(self, tokens: list[str]) -> tuple[list[bytes], list[bytes]]:
        space = " " if self._spec.normalization.leading_space == "never" else ""
        first, later = (
            [token.replace(SPACE_SYMBOL, to).encode() for token in tokens] for to in (space, " ")
        )
        if SentencePieceType.BYTE in self.vocabulary.types:
            first, later = (
                list(map(BYTE_PIECES.get, tokens, spelled)) for spelled in (first, later)
            )
        return first, later

    def _continues_word(self, piece: str) -> bool:
        return not piece.startswith(SPACE_SYMBOL)

    def _json(self) -> tuple[dict[str, Any], dict[str, Any]]:
        return spec_json(self._spec)


def _cpu_only(matcher: Matcher) -> Matcher:
    if matcher == "triton":
        raise ValueError("Unigram has no Triton matcher; its batches are copied to the device")
    return "cpu" if matcher == "auto" else matcher
