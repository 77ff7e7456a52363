"""Shows an explanation as text or as HTML. Of a long text, only the start is shown."""

from collections import Counter
from html import escape
from itertools import islice
from typing import TYPE_CHECKING

from ..batch.display import MOST_CHARS, chip, html_table, printable, view

if TYPE_CHECKING:
    from .explain import Explanation, Word

_MOST_TEXT, _MOST_CHANGES, _MOST_WORDS, _MOST_PIECES, _MOST_REASONS = 400, 24, 80, 24, 12


def _short(text: str, most: int = MOST_CHARS) -> str:
    return repr(text[:most]) + "…" * (len(text) > most)


def _rest(total: int, shown: int, noun: str) -> list[str]:
    """Returns a note on what is left out, if anything is."""
    return [f"and {total - shown:,} more {noun}"] * (total > shown)


def _distinct_changes(explanation: "Explanation") -> list[tuple[str, str]]:
    """Returns each old and new text once. Mere lowercasing surprises least, so it comes last."""
    changes = dict.fromkeys(change[1:] for change in explanation.changes)
    return sorted(changes, key=lambda change: change[0].lower() == change[1])


def _reasons(explanation: "Explanation") -> Counter[tuple[str, str]]:
    """Counts the unknown words of the whole text, each with its reason."""
    return Counter((word.text, word.reason) for word in explanation.words if word.reason)


def as_text(explanation: "Explanation") -> str:
    changes, words, reasons = (
        _distinct_changes(explanation),
        explanation.words,
        _reasons(explanation),
    )
    listed = [
        f"{_short(before)} → {_short(after) if after else 'deleted'}"
        for before, after in changes[:_MOST_CHANGES]
    ] + _rest(len(changes), _MOST_CHANGES, "kinds")
    word_lines = []
    for word in words[:_MOST_WORDS]:
        pieces = [f"{printable(value)} ({i})" for i, value, _ in word.tokens[:_MOST_PIECES]]
        pieces += _rest(len(word.tokens), _MOST_PIECES, "pieces")
        word_lines.append(f"{_short(word.text)} → {' '.join(pieces)}")
    sections = {
        "Text": [_short(explanation.text, _MOST_TEXT)],
        "Changes": [", ".join(listed) or "none"],
        "Normalized": [_short(explanation.normalized, _MOST_TEXT)],
        "Words": word_lines + _rest(len(words), _MOST_WORDS, "words") or ["none"],
        "Unknown": [f"{_short(word)}: {reason}" for word, reason in islice(reasons, _MOST_REASONS)]
        + _rest(len(reasons), _MOST_REASONS, "words"),
    }
    return "\n".join(
        f"{'' if number else title:<12}{line}"
        for title, lines in sections.items()
        for number, line in enumerate(lines)
    )


def _notes(total: int, shown: int, noun: str) -> str:
    return "".join(f' <span class="note">{note}</span>' for note in _rest(total, shown, noun))


def _passage(text: str, marked: list[tuple[int, int, str]]) -> str:
    """Shows the start of a text, with a class on each of some spans."""
    shown, parts, at = text[:_MOST_TEXT], list[str](), 0
    for start, end, kind in marked:
        if start < len(shown):
            inside = escape(printable(shown[start:end]))
            parts += escape(printable(shown[at:start])), f'<mark class="{kind}">{inside}</mark>'
            at = end
    passage = "".join(parts) + escape(printable(shown[at:]))
    rest = _notes(len(text), _MOST_TEXT, "characters")
    return f'<div class="passage" dir="auto">{passage}</div>{rest}'


def _change(before: str, after: str) -> str:
    """Shows a change. Hovering gives the code points, since the two sides can look alike."""
    old = chip(
        "changed" if after else "deleted", before.replace(" ", "␣"), ascii(before[:MOST_CHARS])
    )
    new = chip("word", after.replace(" ", "␣"), ascii(after[:MOST_CHARS])) if after else " deleted"
    return f'<span class="change">{old} →{new}</span> '


def _card(word: "Word", kinds: dict[int, str]) -> str:
    """Shows a word above its pieces, and each piece above its id."""
    pieces = []
    for number, (i, value, _) in enumerate(word.tokens[:_MOST_PIECES]):
        kind = ("more" if number else "word") if kinds[i] in ("word", "more") else kinds[i]
        pieces.append(f'<span class="piece">{chip(kind, value)} <small>{i} </small></span>')
    rest = _notes(len(word.tokens), _MOST_PIECES, "pieces")
    return f'<div class="card">{chip("typed", word.text or " ")}{"".join(pieces)}{rest}</div>'


def as_html(explanation: "Explanation") -> str:
    changes, words, reasons = (
        _distinct_changes(explanation),
        explanation.words,
        _reasons(explanation),
    )
    marked = [
        (*offset, "changed" if after else "deleted")
        for offset, _, after in explanation.changes[:_MOST_TEXT]
    ]
    listed = [_change(before, after) for before, after in changes[:_MOST_CHANGES]]
    cards = [_card(word, explanation.kinds) for word in words[:_MOST_WORDS]]
    rows = [
        ["Text", _passage(explanation.text, marked)],
        ["Changes", "".join(listed) + _notes(len(changes), _MOST_CHANGES, "kinds") or "none"],
        ["Normalized", _passage(explanation.normalized, [])],
        ["Words", "".join(cards) + _notes(len(words), _MOST_WORDS, "words") or "none"],
    ]
    if reasons:
        lines = [
            f"<div>{chip('unknown', word)}{f' × {count:,}' * (count > 1)} {escape(reason)}</div>"
            for (word, reason), count in reasons.most_common(_MOST_REASONS)
        ]
        rows.append(["Unknown", "".join(lines) + _notes(len(reasons), _MOST_REASONS, "words")])
    counts = f"{len(words):,} words, {sum(len(word.tokens) for word in words):,} tokens"
    return view(html_table(["Stage", counts], rows, "lw"))
