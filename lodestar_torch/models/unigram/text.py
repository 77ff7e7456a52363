"""Encodes by the rules of the `sentencepiece` package: added tokens, the map, and then Viterbi.

The normalized text has a space for each `▁`. A long text is normalized and matched in turns.
"""

from ..._jit.compile import entry, inline, kernel
from ..._jit.memory import Bytes, Chars
from ..._jit.scalars import low_bits, trailing_zeros
from ..._jit.simd import BLOCK, equal, load_block
from ..._jit.spans import append, as_chars, clear, items, reserve, subspan
from ...text.charsmap import normalize, put_char
from ...text.normalize import SPACE
from ...text.read import (
    CHARS_PER_WORD,
    NO_LIMIT,
    TEXTS_AHEAD,
    Texts,
    prefetch_text,
    text_at,
    word_limit,
)
from ...text.scan import (
    NOT_FOUND,
    can_cut,
    next_space,
    next_token,
    past_spaces,
    reported_span,
)
from ...text.words import SLACK, check_size
from ..tokens import Tokens, start_tokens
from .viterbi import shrink
from .words import SYMBOL_UTF8, Workspace, add_token, match_words, restart

NEVER, IF_MISSING, ALWAYS = range(3)  # These say when a text gets a leading space.
# Where runs of spaces become `▁`, these two bytes stand for it, since its own three would not fit
# in the shortest run. No text holds them. They decode to U+0000, which like `▁` is neither
# whitespace nor part of a word.
RUN_MARK = b"\xc0\x80"

_MARK_LEAD, _MARK_TAIL = RUN_MARK
_STRETCH = 1 << 12  # At most this many characters are normalized in one turn.
_SPARE = 1  # This many bytes precede the normalized text, so that a leading space can go there.


@inline
def _without_trailing_spaces(text: Bytes, begin: int, end: int) -> int:
    while end > begin and text[end - 1] == SPACE:
        end -= 1
    return end


@inline
def _rewrite_byte(work: Workspace, target: int, byte: int, source: int) -> None:
    """Writes a byte of the normalized text, with the span of the byte at `source`."""
    items(work.normalized.text)[target] = byte
    if work.normalized.aligned:
        spans = items(work.normalized.spans)
        spans[2 * target], spans[2 * target + 1] = spans[2 * source], spans[2 * source + 1]


@kernel
def _match_from(work: Workspace, begin: int, end: int, tokens: Tokens) -> None:
    """Matches words, with any leading space that the text needs in the byte before `begin`."""
    text, wanted = items(work.normalized.text), work.model.leading_space
    if begin >= end:
        return
    before = text[begin - 1]
    is_forced = wanted == ALWAYS and not work.after_token
    adds = work.at_start and wanted != NEVER and (is_forced or text[begin] != SPACE)
    if adds:
        _rewrite_byte(work, begin - 1, SPACE, begin)
    match_words(work, begin - adds, end, tokens)
    items(work.normalized.text)[begin - 1], work.at_start = before, False


@inline
def _mark_size(text: Bytes, at: int, end: int) -> int:
    """Returns the size of the `▁` or `RUN_MARK` at a position, or 0 if there is neither."""
    if at + 2 < end and text[at] | text[at + 1] << 8 | text[at + 2] << 16 == SYMBOL_UTF8:
        return 3
    return 2 * (text[at] == _MARK_LEAD)


@kernel
def _mark_runs(work: Workspace, begin: int, end: int) -> int:
    """Turns each `▁` and each run of spaces into `RUN_MARK`, and returns the text's new end."""
    text, source, target = items(work.normalized.text), begin, begin
    while source < end:
        size = _mark_size(text, source, end)
        if not size:
            while source + size < end and text[source + size] == SPACE:
                size += 1
        if size > 1:
            _rewrite_byte(work, target, _MARK_LEAD, source + size - 1)
            _rewrite_byte(work, target + 1, _MARK_TAIL, source + size - 1)
            source, target = source + size, target + 2
        else:
            _rewrite_byte(work, target, text[source], source)
            source, target = source + 1, target + 1
    return target


@kernel
def _match_marked(work: Workspace, begin: int, end: int, tokens: Tokens) -> None:
    """Turns each `▁` that the text still holds into a space, and then matches it."""
    text, source, target = items(work.normalized.text), begin, begin
    while source < end:
        size = _mark_size(text, source, end)
        _rewrite_byte(work, target, SPACE if size else text[source], source)
        source, target = source + max(size, 1), target + 1
    _match_from(work, begin, target, tokens)


@kernel
def _match_between_whitespace(work: Workspace, begin: int, end: int, tokens: Tokens) -> None:
    """Matches what lies between whitespace, each part as a text of its own."""
    scanner = work.model.normalized_tokens
    while begin < end:
        text = as_chars(subspan(items(work.normalized.text), 0, end))
        begin = past_spaces(scanner, text, begin, 1, end)
        stop = next_space(scanner, text, begin)
        work.at_start, work.after_unknown = True, False
        _match_marked(work, begin, stop, tokens)
        begin = stop


@kernel
def _match_between_runs(work: Workspace, begin: int, end: int, tokens: Tokens) -> None:
    """Does what `_match_between_whitespace` does, but takes words one space apart together."""
    while begin < end:
        text = reserve(work.normalized.text, SLACK)
        while begin < end and text[begin] == SPACE:
            begin += 1
        stop, runs = begin, 0
        while stop < end and not runs:
            spaces = equal(load_block(text, stop), SPACE)
            runs = spaces & spaces >> 1 & low_bits(BLOCK - 1)
            stop = min(stop + (trailing_zeros(runs) if runs else BLOCK - 1), end)
        work.at_start = True
        _match_from(work, begin, _without_trailing_spaces(text, begin, stop), tokens)
        begin = stop


@inline
def _match_plain(work: Workspace, begin: int, end: int, tokens: Tokens) -> None:
    """Matches normalized text that holds no added token."""
    if work.model.trims:
        text = items(work.normalized.text)
        begin += work.at_start and work.after_token and begin < end and text[begin] == SPACE
        _match_from(work, begin, _without_trailing_spaces(text, begin, end), tokens)
    elif work.model.only_spaces:
        _match_between_runs(work, begin, end, tokens)
    elif work.model.splits_at_whitespace:
        _match_between_whitespace(work, begin, end, tokens)
    elif work.model.charsmap.keeps_marks:
        _match_marked(work, begin, end, tokens)
    else:
        _match_from(work, begin, end, tokens)


@kernel
def _add_whole_token(work: Workspace, tokens: Tokens, token_id: int, begin: int, end: int) -> None:
    """Appends an added token. What follows it is then matched as a text of its own."""
    add_token(work, tokens, token_id, begin, end)
    tokens.next_word_id += 1
    restart(work, tokens)


@inline
def _normalized_text(work: Workspace, size: int) -> Chars:
    return as_chars(subspan(items(work.normalized.text), _SPARE, _SPARE + size))


@kernel
def _match_first(work: Workspace, size: int, tokens: Tokens) -> None:
    """Matches the first `size` bytes of the normalized text, around any added tokens in them."""
    out, scanner, position = work.normalized, work.model.normalized_tokens, 0
    if work.model.strips_left and work.at_start and not work.after_token:
        position = past_spaces(scanner, _normalized_text(work, size), 0, 1, size)
    if work.model.strips_right:
        size = past_spaces(scanner, _normalized_text(work, size), size, -1, position)
    if work.model.marks_runs:
        size = _mark_runs(work, _SPARE + position, _SPARE + size) - _SPARE
    scanned = position
    while True:
        text = _normalized_text(work, size)
        token, start, stop, scanned = next_token(scanner, text, scanned, size, position)
        first = last = 0
        if out.aligned and start < stop:
            spans = items(out.spans)
            first, last = spans[2 * (_SPARE + start)], spans[2 * (_SPARE + stop) - 1]
            first, last = reported_span(scanner, subspan(text, start, stop), first, last, False)
        _match_plain(work, _SPARE + position, _SPARE + start, tokens)
        if token == NOT_FOUND:
            return
        if start < stop:
            _add_whole_token(work, tokens, scanner.ids[token], first, last)
        position, work.after_token = stop, True


@kernel
def _empty(work: Workspace) -> None:
    out = work.normalized
    clear(out.text, out.spans)
    put_char(out, 0, 0, 0)
    out.after_space, work.after_token = work.model.trims, False


@kernel
def _match_whole_words(work: Workspace, new_from: int, tokens: Tokens) -> None:
    """Matches the normalized text up to a space that no later text can affect, and keeps the rest.

    An added token may be only half read, so the cut stays a token's length from the end.
    """
    out, scanner = work.normalized, work.model.normalized_tokens
    chars = _normalized_text(work, out.text.size - _SPARE)
    cut, earliest = len(chars) - 1 - scanner.reach, max(new_from - _SPARE - scanner.reach, 1)
    while cut >= earliest and not (chars[cut] == SPACE and can_cut(scanner, chars, cut)):
        cut -= 1
    if cut < earliest:
        return
    _match_first(work, cut, tokens)
    cut += _SPARE
    text, spans, left = items(out.text), items(out.spans), out.text.size - cut
    for i in range(left):
        text[_SPARE + i] = text[cut + i]
    for i in range(2 * left * out.aligned):
        spans[2 * _SPARE + i] = spans[2 * cut + i]
    out.text.size, out.spans.size = _SPARE + left, 2 * (_SPARE + left) * out.aligned


@kernel
def _encode_text(work: Workspace, text: Chars, limit: int, tokens: Tokens) -> None:
    """Appends the tokens of one text, and stops once there are more than `limit` of them."""
    out, scanner, enough = work.normalized, work.model.raw_tokens, tokens.ids.size + limit
    position = scanned = last_token_end = tokens.next_word_id = 0
    _empty(work)
    restart(work, tokens)
    while tokens.ids.size <= enough:
        stretch = min(_STRETCH, (enough - tokens.ids.size) * CHARS_PER_WORD + BLOCK)
        token, start, stop, scanned = next_token(
            scanner, text, scanned, min(position + stretch, len(text)), last_token_end
        )
        new_from = out.text.size
        visible = subspan(text, 0, len(text) if token == NOT_FOUND else start)
        position = max(stop, normalize(work.model.charsmap, visible, position, start, out))
        check_size(out.text.size)
        if token != NOT_FOUND or position == len(text):
            vanished = work.at_start and out.text.size == _SPARE and start > last_token_end
            # Even a text that normalizes to nothing gets its leading space.
            if vanished and work.model.leading_space == ALWAYS:
                put_char(out, SPACE, last_token_end, start)
                work.at_start = False
            _match_first(work, out.text.size - _SPARE, tokens)
            if token == NOT_FOUND:
                return
            _empty(work)
            if start < stop:
                begin, end = reported_span(scanner, subspan(text, start, stop), start, stop, False)
                _add_whole_token(work, tokens, scanner.ids[token], begin, end)
            last_token_end = stop
        elif work.model.in_stretches:
            _match_whole_words(work, new_from, tokens)


@entry
def encode(work: Workspace, texts: Texts, first: int, last: int, tokens: Tokens) -> None:
    work.normalized.aligned = texts.aligned
    start_tokens(tokens)
    for index in range(first, last):
        prefetch_text(texts, index + TEXTS_AHEAD, last)
        limit = NO_LIMIT if texts.from_end else word_limit(texts, index)
        _encode_text(work, text_at(texts, index), limit, tokens)
        append(tokens.bounds, tokens.ids.size)
    shrink(work.lattice)
    clear(work.edges, work.normalized.text, work.normalized.spans)
    clear(work.cursor.keys, work.cursor.homes, work.cursor.gaps)
