"""Checks a Unigram vocabulary, and makes a `Spec` of it."""

import math

from ...checkpoint.template import Template
from ...text.added import AddedToken
from ..base import RowSettings, Spec
from .model import Unigram
from .vocabulary import (
    BYTE_PIECES,
    SentencePieceDecoding,
    SentencePieceNormalization,
    SentencePieceVocabulary,
    TextSteps,
)
from .vocabulary import SentencePieceType as Type


def _check(vocabulary: SentencePieceVocabulary, is_strict: bool) -> None:
    """With `is_strict`, as in `sentencepiece`, it needs an unknown piece and may repeat none."""
    pieces, types = vocabulary.pieces, vocabulary.types
    if len(pieces) != len(types):
        raise ValueError(f"the vocabulary has {len(pieces)} pieces, but {len(types)} types")
    for i, (piece, score, piece_id) in enumerate(pieces):
        if (
            piece_id != i
            or not (piece and isinstance(piece, str))
            or not math.isfinite(score)
            or abs(score) > 1e15
        ):
            raise ValueError(
                f"piece {i} needs the id {i}, some text and a finite score, but is {pieces[i]}"
            )
    if is_strict and len({piece.piece for piece in pieces}) < len(pieces):
        raise ValueError("the vocabulary holds a piece twice")
    if not set(types) <= set(Type):
        raise ValueError("the vocabulary's types must be values of SentencePieceType")
    for name in ("unk_id", "bos_id", "eos_id", "pad_id"):
        if not -(name != "unk_id" or not is_strict) <= getattr(vocabulary, name) < len(pieces):
            raise ValueError(
                f"{name}={getattr(vocabulary, name)} is not among the {len(pieces)} pieces"
            )
    if vocabulary.unk_id >= 0 and types[vocabulary.unk_id] != Type.UNKNOWN:
        raise ValueError(f"unk_id={vocabulary.unk_id} must be a piece of type UNKNOWN")
    byte_pieces = {
        piece.piece for piece, kind in zip(pieces, types, strict=True) if kind == Type.BYTE
    }
    if byte_pieces and byte_pieces != BYTE_PIECES.keys():
        raise ValueError(
            "byte fallback needs all of the pieces <0x00> to <0xFF>, and no other BYTE"
        )


def make_spec(
    vocabulary: SentencePieceVocabulary,
    normalization: SentencePieceNormalization | TextSteps,
    *,
    add_bos: bool = False,
    add_eos: bool = False,
) -> Spec[Unigram]:
    """Returns the spec of a bare model, whose special tokens are its control and unknown pieces."""
    _check(vocabulary, is_strict=isinstance(normalization, SentencePieceNormalization))
    ids = {
        "unk_token": vocabulary.unk_id,
        "bos_token": vocabulary.bos_id,
        "eos_token": vocabulary.eos_id,
        "pad_token": vocabulary.pad_id,
    }
    if (add_bos and vocabulary.bos_id < 0) or (add_eos and vocabulary.eos_id < 0):
        raise ValueError("add_bos and add_eos need the vocabulary's bos_id and eos_id")
    start, end = [vocabulary.bos_id] * add_bos, [vocabulary.eos_id] * add_eos
    reserved = {
        i: AddedToken(vocabulary.pieces[i].piece, special=True)
        for i, kind in enumerate(vocabulary.types)
        if kind in (Type.CONTROL, Type.UNKNOWN)
    }
    decoding = SentencePieceDecoding(
        drops_first_space=normalization.prepends,
        bytes=Type.BYTE in vocabulary.types,
    )
    return Spec(
        model=Unigram(vocabulary, normalization, decoding),
        added=reserved,
        roles={role: vocabulary.pieces[i].piece for role, i in ids.items() if i >= 0},
        rows=RowSettings(
            Template.untyped(start, end + start, end),
            max(vocabulary.pad_id, 0),
            input_names=("input_ids", "attention_mask"),
        ),
    )
