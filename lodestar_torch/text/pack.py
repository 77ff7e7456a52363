"""The text stage's kernel: added tokens, normalization and splitting, a stretch of text at a time.

A long text is cut where nothing can reach across the cut. That keeps the buffers small, and lets
reading stop as soon as there are enough words to fill a row.
"""

from .._jit.calls import raise_any, try_call
from .._jit.compile import entry, inline, kernel
from .._jit.memory import Chars
from .._jit.runs import fill_run
from .._jit.simd import BLOCK
from .._jit.spans import append, as_chars, clear, item_size, items, reserve, store8, subspan
from .normalize import ENTRY, SPACE, STRETCH, first_byte
from .read import CHARS_PER_WORD, NO_LIMIT, TEXTS_AHEAD, Texts, prefetch_text, text_at, word_limit
from .rules import Rules, append_text
from .scan import MARKER_SIZE, NOT_FOUND, Scanner, next_token, reported_span
from .split import split_bert, split_by_class
from .steps.fused import can_cut, is_near_link
from .words import SLACK, Words


@kernel
def _add_marker(
    words: Words, scanner: Scanner, token: int, aligned: bool, matched: Chars, first: int, last: int
) -> None:
    """Adds the word for an added token, whose text `matched` came from the characters given.

    The marker's first and last origins give its offsets. The second and third hold the offsets that
    it would have if it kept a single leading space; see `trim_offsets`.
    """
    if aligned:
        begin, end = reported_span(scanner, matched, first, last, False)
        kept_begin, kept_end = reported_span(scanner, matched, first, last, True)
        append(words.origins, begin, kept_begin, kept_end, kept_end, end - 1)
    at = words.text.size
    store8(reserve(words.text, MARKER_SIZE + SLACK), at, scanner.markers[token])
    append(words.starts, at)
    append(words.ends, at + MARKER_SIZE)
    words.text.size = at + MARKER_SIZE


@inline
def _add_stretch(
    rules: Rules, words: Words, text: Chars, aligned: bool, first_origin: int, at_start: bool
) -> None:
    """Adds the words of text that holds no raw token. `at_start` is as for `append_text`."""
    begin = words.text.size
    append_text(rules, words, text, aligned, first_origin, at_start)
    end = words.text.size

    scanner, size = rules.normalized_tokens, end - begin
    position = scanned = 0
    while True:
        stretch = as_chars(subspan(items(words.text), begin, end))
        token, start, stop, scanned = next_token(scanner, stretch, scanned, size, position)
        out, upto = reserve(words.text, SLACK), begin + max(position, start)
        first_word = words.starts.size
        if rules.is_byte_level:
            rule = rules.byte_level
            raise_any(try_call(rule.kernel, rule, words, begin + position, upto, int(aligned)))
        elif len(rules.classes):
            split_by_class(rules.classes, out, begin + position, upto, words)
        else:
            split_bert(out, begin + position, upto, words)
        if rules.has_markings:
            markings = rules.markings
            raise_any(try_call(markings.kernel, markings, words, first_word, int(aligned)))
        if token == NOT_FOUND:
            return
        position = stop
        if start == stop:
            continue
        first = items(words.origins)[begin + start] if aligned else 0
        last = items(words.origins)[begin + stop - 1] + 1 if aligned else 0
        matched = as_chars(subspan(items(words.text), begin + start, begin + stop))
        _add_marker(words, scanner, token, aligned, matched, first, last)


@kernel
def _tail_start(rules: Rules, text: Chars, count: int) -> int:
    """Returns a place to start reading that has at least `count` words after it, or else 0."""
    normalizer, at = rules.normalizer, len(text) - 1
    while at > 0:
        if text[at - 1] == SPACE and first_byte(normalizer, text[at]) > SPACE:
            count -= 1
        # A CJK character is spaced out, so it is a word.
        elif first_byte(normalizer, text[at]) == SPACE:
            count -= normalizer.table[text[at] * ENTRY + ENTRY - 1] > 1
        if count <= 0:
            return at
        at -= 1
    return 0


@inline
def _next_cut(rules: Rules, text: Chars, at: int, words_wanted: int) -> int:
    # Wide strings are often CJK, with a word to a character.
    at += min(STRETCH, words_wanted * (CHARS_PER_WORD if item_size(text) == 1 else 2) + BLOCK // 4)
    while at < len(text):
        before = text[at - 1] if text[at] == SPACE else 0
        splits = rules.cuts[first_byte(rules.normalizer, text[at])] or (
            0 < before < 0x80 and rules.cuts_after[first_byte(rules.normalizer, before)]
        )
        if splits and (not rules.has_steps or can_cut(rules.steps, text, at)):
            break
        at += 1
    return min(at, len(text))


@inline
def _advance(rules: Rules, texts: Texts, words: Words, text: Chars) -> None:
    """Adds the words up to the next cut or raw token."""
    scanner, position = rules.raw_tokens, words.position
    aligned = texts.aligned or rules.needs_origins
    shift = texts.shifts[words.index] if len(texts.shifts) else 0
    if len(texts.rewritten) and texts.rewritten[words.index]:
        words.scanned = len(text)
    if words.cut <= position:
        words.cut = _next_cut(rules, text, position, words.room)
    at_start = position == words.last_token_end
    if rules.has_steps and rules.steps.can_lag and aligned and at_start:
        # What happens to the first characters may shift the origins of all the others.
        is_at_risk = is_near_link(rules.steps, subspan(text, position, len(text)), 0)
        words.cut = len(text) if is_at_risk else words.cut
    token, start, stop, words.scanned = next_token(
        scanner, text, words.scanned, words.cut, words.last_token_end
    )
    if position < start:
        stretch = subspan(text, position, start)
        _add_stretch(rules, words, stretch, aligned, shift + position, at_start)
    if start < stop:
        matched = subspan(text, start, stop)
        _add_marker(words, scanner, token, aligned, matched, shift + start, shift + stop)
        words.last_token_end = stop
    words.position = stop


@kernel
def start_packing(words: Words, first: int) -> None:
    empty(words)
    words.index, words.room = first, 0


@kernel
def empty(words: Words) -> None:
    clear(words.text, words.starts, words.ends, words.text_ends, words.origins)


@kernel
def pack_some(rules: Rules, texts: Texts, words: Words, last: int, enough_bytes: int) -> None:
    """Goes on through the texts before `last`, until `words` holds about `enough_bytes`."""
    while words.index < last and words.text.size + words.text_ends.size < enough_bytes:
        text = text_at(texts, words.index)
        if not words.room:
            prefetch_text(texts, words.index + TEXTS_AHEAD, last)
            start, words.room = 0, word_limit(texts, words.index)
            if texts.from_end:
                if rules.tail_stands_alone and len(text) > 2 * CHARS_PER_WORD * words.room:
                    start = _tail_start(rules, text, words.room)
                words.room = NO_LIMIT
            words.position = words.scanned = words.cut = words.last_token_end = start
        before = words.starts.size
        _advance(rules, texts, words, text)
        added = min(words.starts.size - before, words.room)
        words.starts.size = words.ends.size = before + added
        words.room -= added
        if not words.room or min(words.position, words.scanned) == len(text):
            append(words.text_ends, words.starts.size)
            words.index, words.room = words.index + 1, 0


@kernel
def pack_range(rules: Rules, texts: Texts, words: Words, first: int, last: int) -> None:
    start_packing(words, first)
    pack_some(rules, texts, words, last, NO_LIMIT)
    fill_run(reserve(words.text, SLACK), words.text.size, SLACK, 0)
    reserve(words.origins, SLACK * texts.aligned)
    words.text.size += SLACK
    words.origins.size = words.text.size * texts.aligned


@entry
def pack_all(rules: Rules, texts: Texts, words: Words, first: int, last: int) -> None:
    pack_range(rules, texts, words, first, last)
