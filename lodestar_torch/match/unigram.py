"""Unigram from strings to tokens, on the CPU: added tokens, the character map, then Viterbi.

A word is a space and all up to the next one. The memo holds a word's ids and, as one more id, the
bound that `best_path` gave for them.
"""

import numpy as np

from ..jit.calls import address_of, raise_any, try_call
from ..jit.compile import entry, inline, kernel
from ..jit.memory import Buffer, Bytes, Chars, Float32s, Int32s, Struct
from ..jit.simd import BLOCK, LANES, equal, load_block, low_bits, store_positions
from ..jit.spans import append, as_chars, clear, items, part, reserve
from ..text.charsmap import Charsmap, Normalized, normalize, put_char
from ..text.normalize import SPACE
from ..text.read import (
    CHARS_PER_WORD,
    NO_LIMIT,
    TEXTS_AHEAD,
    Texts,
    prefetch_text,
    text_at,
    word_limit,
)
from ..text.scan import NOT_FOUND, Scanner, find_token, reported_span, with_stripped_spaces
from ..text.words import MOST_BYTES, SLACK
from . import memo as memos
from .memo import SLOT_IDS, Reader
from .tokens import Tokens, start_tokens
from .viterbi import UNKNOWN, Lattice, add_score, best_path, path_piece, score_of, shrink

NEVER, IF_MISSING, ALWAYS = range(3)  # when a text gets a leading space

_STRETCH = 1 << 12  # characters
_SPARE = 1  # bytes before the normalized text, where a leading space can go
_SYMBOL_UTF8 = 0x8196E2  # the space symbol's three bytes, little-endian


class Model(Struct):
    charsmap: Charsmap
    raw_tokens: Scanner
    normalized_tokens: Scanner
    leading_space: int
    splits: bool  # no piece reaches across the start of a word
    unknown_id: int
    byte_ids: Int32s  # empty without byte fallback


class Workspace(Struct):
    model: Model
    reader: Reader
    lattice: Lattice
    normalized: Normalized
    edges: Buffer[np.int32]
    total: Float32s  # one number: the running score...
    added_up: int  # ...of the tokens before this one
    after_unknown: bool
    at_start: bool  # of a text, which may need a leading space


@kernel
def _add_token(work: Workspace, tokens: Tokens, token_id: int, begin: int, end: int) -> None:
    append(tokens.ids, token_id)
    if work.normalized.aligned:
        append(tokens.offsets, begin, end)
        append(tokens.word_ids, tokens.next_word_id)


@kernel
def _add_path(model: Model, work: Workspace, text: Bytes, at: int, tokens: Tokens) -> None:
    """Appends the lattice's path through the word that starts at `text[at]`."""
    spans, begin, end = items(work.normalized.spans), 0, 0
    for i in range(work.lattice.path.size):
        piece, start, stop = path_piece(work.lattice, i)
        start, stop = at + start, at + stop
        if work.normalized.aligned:  # as in transformers, a word's space stands on its first letter
            first = start + (
                text[start] == SPACE and start + 1 < len(text) and model.charsmap.collapses
            )
            begin, end = spans[2 * first], spans[2 * max(first, stop - 1) + 1]
        if piece != UNKNOWN:
            _add_token(work, tokens, piece, begin, end)
        elif len(model.byte_ids):
            for k in range(3 if text[start] == SPACE else stop - start):
                byte = _SYMBOL_UTF8 >> 8 * k & 0xFF if text[start] == SPACE else text[start + k]
                _add_token(work, tokens, model.byte_ids[byte], begin, end)
        elif not work.after_unknown:
            _add_token(work, tokens, model.unknown_id, begin, end)
        elif work.normalized.aligned:
            items(tokens.offsets)[tokens.offsets.size - 1] = end
        work.after_unknown = piece == UNKNOWN
    tokens.next_word_id += 1


@inline
def _find_words(work: Workspace, splits: bool, text: Bytes, begin: int, end: int) -> Int32s:
    """Where each word starts, and then `end`."""
    edges, count = reserve(work.edges, (end - begin if splits else 0) + LANES + 2), 1
    edges[0] = begin
    for at in range(begin + 1, end if splits else 0, BLOCK):
        spaces = equal(load_block(text, at), SPACE) & low_bits(end - at)
        count = store_positions(edges, count, spaces, at)
    edges[count] = end
    return part(edges, 0, count + 1)


@kernel
def _add_up(work: Workspace, tokens: Tokens) -> float:
    """Brings the running score up to date. Most texts end before anything needs it."""
    ids, scores, total = items(tokens.ids), work.lattice.scores, work.total[0]
    for i in range(work.added_up, len(ids)):
        total = add_score(total, score_of(scores, ids[i]))
    work.total[0], work.added_up = total, len(ids)
    return total


@kernel
def _match_word(
    model: Model, work: Workspace, text: Bytes, w: int, start: int, stop: int, tokens: Tokens
) -> None:
    """Any word: from the memo if its bound allows, and else by Viterbi."""
    at, ids = tokens.ids.size, reserve(tokens.ids, memos.LONGEST_WORD + 1 + SLOT_IDS)
    padded, count, slot = reserve(work.normalized.text, SLACK), 0, memos.NO_SLOT
    if not work.normalized.aligned:  # the memo knows no offsets
        count, slot = memos.recall(work.reader, w, padded, start, stop, ids, at)
    bound = ids[at + count - 1] if count else 0
    if _most_total(work, at) < bound or abs(_add_up(work, tokens)) < bound:
        tokens.ids.size, work.after_unknown = at + count - 1, False
        return
    before = work.total[0]
    work.total[0], bound = best_path(work.lattice, part(text, start, stop), before)
    _add_path(model, work, text, start, tokens)
    work.added_up = tokens.ids.size
    if abs(before) < bound:
        ids, count = reserve(tokens.ids, 1 + SLOT_IDS), tokens.ids.size - at
        ids[at + count] = bound
        memos.remember(work.reader, w, slot, padded, start, stop, ids, at, count + 1)


@inline
def _most_total(work: Workspace, count: int) -> int:
    """No less than the size of the running score after `count` tokens."""
    return int(abs(work.total[0])) + 1 + (count - work.added_up) * work.lattice.largest_score


@kernel
def _match(model: Model, work: Workspace, begin: int, end: int, tokens: Tokens) -> None:
    """Appends the tokens of some whole words of the normalized text."""
    text, aligned = reserve(work.normalized.text, SLACK), work.normalized.aligned
    edges, slots = _find_words(work, model.splits, text, begin, end), work.reader.memo.slots
    words, w = len(edges) - 1, 0
    keys, homes = memos.find_homes(
        work.reader, text, part(edges, 0, words), part(edges, 1, words + 1)
    )
    while w < words:
        ids, at = reserve(tokens.ids, SLOT_IDS * (words - w)), tokens.ids.size
        total, step = _most_total(work, at), work.lattice.largest_score
        while w < words and not aligned:  # the usual case, a word in its home slot
            count = memos.recall_at_home(slots, keys, homes, w, ids, at) - 1
            if count < 0 or total >= ids[at + count]:
                break
            at, total, w = at + count, total + count * step, w + 1
        work.after_unknown &= at == tokens.ids.size
        tokens.ids.size = at
        if w < words:
            _match_word(model, work, part(text, 0, end), w, edges[w], edges[w + 1], tokens)
            w += 1


@inline
def _without_trailing_spaces(text: Bytes, begin: int, end: int) -> int:
    while end > begin and text[end - 1] == SPACE:
        end -= 1
    return end


@kernel
def _match_from(model: Model, work: Workspace, begin: int, end: int, tokens: Tokens) -> None:
    """Like `_match`, but gives a text its leading space, in the byte before `begin`."""
    text, wanted = items(work.normalized.text), model.leading_space
    if begin >= end:
        return
    before = text[begin - 1]
    adds = work.at_start and (wanted == ALWAYS or (wanted == IF_MISSING and text[begin] != SPACE))
    if adds:
        text[begin - 1] = SPACE
        if work.normalized.aligned:
            spans = items(work.normalized.spans)
            spans[2 * begin - 2], spans[2 * begin - 1] = spans[2 * begin], spans[2 * begin + 1]
    _match(model, work, begin - adds, end, tokens)
    items(work.normalized.text)[begin - 1], work.at_start = before, False


@inline
def _restart(work: Workspace, tokens: Tokens) -> None:
    work.total[0], work.added_up = 0.0, tokens.ids.size
    work.after_unknown, work.at_start = False, True


@kernel
def _add_whole_token(work: Workspace, tokens: Tokens, token_id: int, begin: int, end: int) -> None:
    """What follows an added token is a text of its own."""
    _add_token(work, tokens, token_id, begin, end)
    tokens.next_word_id += 1
    _restart(work, tokens)


@kernel
def _match_all(model: Model, work: Workspace, tokens: Tokens) -> None:
    """Matches all the normalized text, around any added tokens in it, and empties it."""
    out, scanner, collapses = work.normalized, model.normalized_tokens, model.charsmap.collapses
    size, position, scanned = out.text.size - _SPARE, 0, 0
    while True:
        text = part(items(out.text), _SPARE, _SPARE + size)
        token, start, scanned = find_token(scanner, as_chars(text), scanned, size)
        stop = scanned
        if token != NOT_FOUND:
            start, stop = with_stripped_spaces(
                scanner, token, as_chars(text), start, stop, position
            )
        first, last = position, start
        if collapses:
            first += 0 < first < last and text[first] == SPACE
            last = _without_trailing_spaces(text, first, last)
        _match_from(model, work, _SPARE + first, _SPARE + last, tokens)
        if token == NOT_FOUND:
            break
        position = stop
        if out.aligned:
            start, stop = (
                items(out.spans)[2 * (_SPARE + start)],
                items(out.spans)[2 * (_SPARE + stop) - 1],
            )
        _add_whole_token(work, tokens, scanner.ids[token], start, stop)
    _empty(model, out)


@kernel
def _empty(model: Model, out: Normalized) -> None:
    clear(out.text, out.spans)
    put_char(out, 0, 0, 0)
    out.after_space = model.charsmap.collapses


@kernel
def _match_whole_words(model: Model, work: Workspace, new_from: int, tokens: Tokens) -> None:
    """Matches the normalized text but for its last word, which may go on, and keeps only that."""
    out = work.normalized
    text, cut = items(out.text), out.text.size - 1
    while cut >= new_from and (text[cut] != SPACE or text[cut - 1] == SPACE):
        cut -= 1
    if cut < max(new_from, _SPARE + 1):
        return
    _match_from(model, work, _SPARE, cut, tokens)
    text, spans, left = items(out.text), items(out.spans), out.text.size - cut
    for i in range(left):
        text[_SPARE + i] = text[cut + i]
    for i in range(2 * left * out.aligned):
        spans[2 * _SPARE + i] = spans[2 * cut + i]
    out.text.size, out.spans.size = _SPARE + left, 2 * (_SPARE + left) * out.aligned


@kernel
def _encode_text(model: Model, work: Workspace, text: Chars, limit: int, tokens: Tokens) -> None:
    """Stops once there are more than `limit` tokens."""
    out, scanner, enough = work.normalized, model.raw_tokens, tokens.ids.size + limit
    in_stretches = model.splits and not len(model.normalized_tokens.nodes)
    position = scanned = last_token_end = tokens.next_word_id = 0
    _empty(model, out)
    _restart(work, tokens)
    while tokens.ids.size <= enough:
        stretch = min(_STRETCH, (enough - tokens.ids.size) * CHARS_PER_WORD + BLOCK)
        token, start, scanned = find_token(
            scanner, text, scanned, min(position + stretch, len(text))
        )
        stop, new_from = start, out.text.size
        if token != NOT_FOUND:
            start, stop = with_stripped_spaces(scanner, token, text, start, scanned, last_token_end)
        visible = part(text, 0, len(text) if token == NOT_FOUND else start)
        position = max(stop, normalize(model.charsmap, visible, position, start, out))
        if out.text.size > MOST_BYTES:
            raise ValueError(
                "more than 2 GiB of text could not be split at once; pass shorter texts"
            )
        if token != NOT_FOUND or position == len(text):
            vanished = work.at_start and out.text.size == _SPARE and start > last_token_end
            if vanished and model.leading_space == ALWAYS:  # even such a text gets its space
                put_char(out, SPACE, last_token_end, start)
                work.at_start = False
            _match_all(model, work, tokens)
            if token == NOT_FOUND:
                return
            begin, end = reported_span(scanner, text, start, stop)
            _add_whole_token(work, tokens, scanner.ids[token], begin, end)
            last_token_end = stop
        elif in_stretches:
            _match_whole_words(model, work, new_from, tokens)


@kernel
def _encode(work: Workspace, texts: Texts, first: int, last: int, tokens: Tokens) -> None:
    work.normalized.aligned = texts.aligned
    start_tokens(tokens)
    for index in range(first, last):
        prefetch_text(texts, index + TEXTS_AHEAD, last)
        limit = NO_LIMIT if texts.from_end else word_limit(texts, index)
        _encode_text(work.model, work, text_at(texts, index), limit, tokens)
        append(tokens.bounds, tokens.ids.size)
    shrink(work.lattice)
    clear(
        work.edges, work.reader.keys, work.reader.homes, work.normalized.text, work.normalized.spans
    )


@entry
def find_kernel() -> int:
    return address_of(_encode)


@entry
def call_kernel(kernel: int, work: Workspace, texts: Texts, count: int, tokens: Tokens) -> None:
    """By its address, since naming it here would compile it a second time."""
    raise_any(try_call(kernel, work, texts, 0, count, tokens))
