"""Gives each token its offsets and its word's number, from what either matcher found."""

from .._jit.compile import kernel
from .._jit.memory import Int32s, Struct
from .._jit.spans import append, items, reserve
from ..text.scan import trimmed
from ..text.unicode import MARKER
from ..text.words import Words
from .tokens import Tokens


@kernel
def align(
    sizes: Int32s, prefix_size: int, words: Words, token_ends: Int32s, tokens: Tokens
) -> None:
    """Aligns the ids that have no offsets yet. `token_ends` counts from them to each word's end."""
    starts, ends, origins = items(words.starts), items(words.ends), items(words.origins)
    text_ends = items(words.text_ends)
    ids, first = items(tokens.ids), tokens.word_ids.size
    offsets = reserve(tokens.offsets, 2 * (len(ids) - first))
    word_ids = reserve(tokens.word_ids, len(ids) - first)
    token, word, word_id = first, 0, tokens.next_word_id
    for text in range(len(text_ends) + 1):  # The last text may go on in the next call.
        if text:
            word_id = 0
        while word < (text_ends[text] if text < len(text_ends) else len(starts)):
            start, last, skipped = starts[word], first + token_ends[word] - 1, 0
            while token < last:
                end = start + sizes[ids[token]] - skipped
                offsets[2 * token], offsets[2 * token + 1] = origins[start], origins[end - 1] + 1
                word_ids[token] = word_id
                token, start, skipped = token + 1, end, prefix_size
            offsets[2 * token], offsets[2 * token + 1] = origins[start], origins[ends[word] - 1] + 1
            word_ids[token] = word_id
            token, word, word_id = token + 1, word + 1, word_id + 1
    tokens.offsets.size, tokens.word_ids.size, tokens.next_word_id = 2 * token, token, word_id


class Trimming(Struct):
    """How a template keeps the spaces inside byte-level pieces out of their offsets."""

    spaces: Int32s  # This has two numbers for each id: the spaces at its start and at its end.
    keeps_first: bool  # A single space stays in at the start of a text, or of a row's part of it.


@kernel
def trim_offsets(trimming: Trimming, words: Words, token_ends: Int32s, tokens: Tokens) -> None:
    """Trims the offsets that `align` has just made. The scanner has trimmed the added tokens'."""
    text, starts, origins = items(words.text), items(words.starts), items(words.origins)
    ids, offsets, spaces = items(tokens.ids), items(tokens.offsets), trimming.spaces
    token = base = len(ids) - (token_ends[len(starts) - 1] if len(starts) else 0)
    for word in range(len(starts)):
        while token < base + token_ends[word]:
            first, last = offsets[2 * token], offsets[2 * token + 1]
            if text[starts[word]] == MARKER:
                kept_first, kept_last = origins[starts[word] + 1], origins[starts[word] + 2]
            else:
                leading, trailing = spaces[2 * ids[token]], spaces[2 * ids[token] + 1]
                kept_first, kept_last = trimmed(first, last, leading, trailing, True)
                first, last = trimmed(first, last, leading, trailing, False)
            if trimming.keeps_first:
                append(tokens.first_offsets, kept_first, kept_last)
                first, last = (first, last) if kept_first else (kept_first, kept_last)
            offsets[2 * token], offsets[2 * token + 1] = first, last
            token += 1
