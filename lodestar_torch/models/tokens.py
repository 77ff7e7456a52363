"""A matcher's output: piece ids laid end to end, and how many belong to each text."""

import numpy as np

from .._jit.compile import inline, kernel
from .._jit.memory import Buffer, Int32s, Int64s, Struct
from .._jit.spans import append, clear, items, reserve


class Tokens(Struct):
    ids: Buffer[np.int32]
    bounds: Buffer[np.int64]  # Text i has `ids[bounds[i] : bounds[i + 1]]`.
    # These are filled only if alignment is asked for.
    offsets: Buffer[np.int32]  # Each token has a start and an end.
    # If this is filled, a token that is the first of a row's text has these offsets instead.
    first_offsets: Buffer[np.int32]
    word_ids: Buffer[np.int32]
    next_word_id: int


@kernel
def start_tokens(tokens: Tokens) -> None:
    clear(tokens.ids, tokens.bounds, tokens.offsets, tokens.first_offsets, tokens.word_ids)
    append(tokens.bounds, 0)
    tokens.next_word_id = 0


@inline
def end_texts(tokens: Tokens, text_ends: Int64s, token_ends: Int32s, first: int) -> None:
    """Appends each text's bound. `token_ends` counts from token `first` to each word's end."""
    for i in range(len(text_ends)):
        append(tokens.bounds, first + (token_ends[text_ends[i] - 1] if text_ends[i] else 0))


@kernel
def join_words(tokens: Tokens, word_bounds: Int64s) -> None:
    """Joins the texts that are really one text's split words, and numbers those words."""
    bounds, word_ids = reserve(tokens.bounds, len(word_bounds)), items(tokens.word_ids)
    # The new bounds are built after the old, since a text with no words would overtake them.
    joined = tokens.bounds.size
    for text in range(len(word_bounds)):
        first = word_bounds[text] - word_bounds[0]
        bounds[joined + text] = bounds[first]
        if text + 1 < len(word_bounds) and len(word_ids):
            for word in range(word_bounds[text + 1] - word_bounds[text]):
                for token in range(bounds[first + word], bounds[first + word + 1]):
                    word_ids[token] = word
    for text in range(len(word_bounds)):
        bounds[text] = bounds[joined + text]
    tokens.bounds.size = len(word_bounds)
