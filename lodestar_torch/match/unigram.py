"""Unigram from strings to tokens, on the CPU: added tokens, the character map, then Viterbi."""

from ..jit.calls import address_of, raise_any, try_call
from ..jit.compile import entry, inline, kernel
from ..jit.memory import Bytes, Chars
from ..jit.simd import BLOCK
from ..jit.spans import append, as_chars, clear, items, part
from ..text.charsmap import normalize, put_char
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
from ..text.scan import NOT_FOUND, find_token, reported_span, with_stripped_spaces
from ..text.words import check_size
from .tokens import Tokens, start_tokens
from .unigram_words import Workspace, add_token, match_words, restart
from .viterbi import shrink

NEVER, IF_MISSING, ALWAYS = range(3)  # when a text gets a leading space

_STRETCH = 1 << 12  # characters
_SPARE = 1  # bytes before the normalized text, where a leading space can go


@inline
def _without_trailing_spaces(text: Bytes, begin: int, end: int) -> int:
    while end > begin and text[end - 1] == SPACE:
        end -= 1
    return end


@kernel
def _match_from(work: Workspace, begin: int, end: int, tokens: Tokens) -> None:
    """Like `match_words`, but gives a text its leading space, in the byte before `begin`."""
    text, wanted = items(work.normalized.text), work.model.leading_space
    if begin >= end:
        return
    before = text[begin - 1]
    adds = work.at_start and (wanted == ALWAYS or (wanted == IF_MISSING and text[begin] != SPACE))
    if adds:
        text[begin - 1] = SPACE
        if work.normalized.aligned:
            spans = items(work.normalized.spans)
            spans[2 * begin - 2], spans[2 * begin - 1] = spans[2 * begin], spans[2 * begin + 1]
    match_words(work, begin - adds, end, tokens)
    items(work.normalized.text)[begin - 1], work.at_start = before, False


@kernel
def _add_whole_token(work: Workspace, tokens: Tokens, token_id: int, begin: int, end: int) -> None:
    """What follows an added token is a text of its own."""
    add_token(work, tokens, token_id, begin, end)
    tokens.next_word_id += 1
    restart(work, tokens)


@kernel
def _match_all(work: Workspace, tokens: Tokens) -> None:
    """Matches all the normalized text, around any added tokens in it, and empties it."""
    out, scanner, collapses = (
        work.normalized,
        work.model.normalized_tokens,
        work.model.charsmap.collapses,
    )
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
        _match_from(work, _SPARE + first, _SPARE + last, tokens)
        if token == NOT_FOUND:
            break
        position = stop
        if out.aligned:
            start, stop = (
                items(out.spans)[2 * (_SPARE + start)],
                items(out.spans)[2 * (_SPARE + stop) - 1],
            )
        _add_whole_token(work, tokens, scanner.ids[token], start, stop)
    _empty(work)


@kernel
def _empty(work: Workspace) -> None:
    out = work.normalized
    clear(out.text, out.spans)
    put_char(out, 0, 0, 0)
    out.after_space = work.model.charsmap.collapses


@kernel
def _match_whole_words(work: Workspace, new_from: int, tokens: Tokens) -> None:
    """Matches the normalized text but for its last word, which may go on, and keeps only that."""
    out = work.normalized
    text, cut = items(out.text), out.text.size - 1
    while cut >= new_from and (text[cut] != SPACE or text[cut - 1] == SPACE):
        cut -= 1
    if cut < max(new_from, _SPARE + 1):
        return
    _match_from(work, _SPARE, cut, tokens)
    text, spans, left = items(out.text), items(out.spans), out.text.size - cut
    for i in range(left):
        text[_SPARE + i] = text[cut + i]
    for i in range(2 * left * out.aligned):
        spans[2 * _SPARE + i] = spans[2 * cut + i]
    out.text.size, out.spans.size = _SPARE + left, 2 * (_SPARE + left) * out.aligned


@kernel
def _encode_text(work: Workspace, text: Chars, limit: int, tokens: Tokens) -> None:
    """Stops once there are more than `limit` tokens."""
    out, scanner, enough = work.normalized, work.model.raw_tokens, tokens.ids.size + limit
    in_stretches = work.model.splits and not len(work.model.normalized_tokens.nodes)
    position = scanned = last_token_end = tokens.next_word_id = 0
    _empty(work)
    restart(work, tokens)
    while tokens.ids.size <= enough:
        stretch = min(_STRETCH, (enough - tokens.ids.size) * CHARS_PER_WORD + BLOCK)
        token, start, scanned = find_token(
            scanner, text, scanned, min(position + stretch, len(text))
        )
        stop, new_from = start, out.text.size
        if token != NOT_FOUND:
            start, stop = with_stripped_spaces(scanner, token, text, start, scanned, last_token_end)
        visible = part(text, 0, len(text) if token == NOT_FOUND else start)
        position = max(stop, normalize(work.model.charsmap, visible, position, start, out))
        check_size(out.text.size)
        if token != NOT_FOUND or position == len(text):
            vanished = work.at_start and out.text.size == _SPARE and start > last_token_end
            if vanished and work.model.leading_space == ALWAYS:  # even such a text gets its space
                put_char(out, SPACE, last_token_end, start)
                work.at_start = False
            _match_all(work, tokens)
            if token == NOT_FOUND:
                return
            begin, end = reported_span(scanner, text, start, stop)
            _add_whole_token(work, tokens, scanner.ids[token], begin, end)
            last_token_end = stop
        elif in_stretches:
            _match_whole_words(work, new_from, tokens)


@kernel
def _encode(work: Workspace, texts: Texts, first: int, last: int, tokens: Tokens) -> None:
    work.normalized.aligned = texts.aligned
    start_tokens(tokens)
    for index in range(first, last):
        prefetch_text(texts, index + TEXTS_AHEAD, last)
        limit = NO_LIMIT if texts.from_end else word_limit(texts, index)
        _encode_text(work, text_at(texts, index), limit, tokens)
        append(tokens.bounds, tokens.ids.size)
    shrink(work.lattice)
    clear(
        work.edges, work.reader.keys, work.reader.homes, work.normalized.text, work.normalized.spans
    )


@entry
def find_kernel() -> int:
    return address_of(_encode)


@entry
def call_kernel(address: int, work: Workspace, texts: Texts, count: int, tokens: Tokens) -> None:
    """By its address, since naming it here would compile it a second time."""
    raise_any(try_call(address, work, texts, 0, count, tokens))
