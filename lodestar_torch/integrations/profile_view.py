"""Shows profiles side by side, as text or as HTML. A profile on its own has the name ""."""

from collections.abc import Mapping
from html import escape
from itertools import islice, pairwise
from typing import TYPE_CHECKING

import numpy as np

from ..batch.display import MOST_CHARS, chip, html_table, view

if TYPE_CHECKING:
    from .profile import Profile

Profiles = Mapping[str, "Profile"]

_USUAL_LENGTHS = (8, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512, 768, 1024, 2048, 4096, 8192)
_TEXT_LENGTHS = (64, 128, 256, 512)
_MOST_WORDS, _MOST_PIECES, _TEXT_WORDS = 12, 8, 5
_BAR_PIXELS = 200  # The longest bars of all the profiles together are this wide.


def _percent(share: float) -> str:
    """Formats a share so that only none reads as 0%, and only all as 100%."""
    if share in (0, 1):
        return f"{share:.0%}"
    if share < 0.0001 or share > 0.999:
        return "<0.01%" if share < 0.5 else ">99.9%"
    return f"{share:.2%}" if share < 0.01 else f"{share:.1%}"


def _figures(profile: "Profile") -> dict[str, str]:
    lengths, limit = profile.lengths.numpy(), profile.model_max_length
    ranks = [0.5, 0.95, 1]
    marks = np.quantile(lengths, ranks, method="inverted_cdf") if len(lengths) else [0] * 3
    return {
        "Rows": f"{len(lengths):,}",
        "Tokens": f"{lengths.sum():,}",
        "Pieces per word": f"{profile.pieces_per_word:.2f}",
        "Unknown tokens": _percent(profile.unknown_rate),
        "Median length": f"{marks[0]:,}",
        "95% of rows fit in": f"{marks[1]:,}",
        "Longest row": f"{marks[2]:,}",
        "Model's limit": "not known" if limit is None else f"{limit:,}",
    }


def _figure_rows(profiles: Profiles) -> list[list[str]]:
    columns = list(map(_figures, profiles.values()))
    return [[label, *(column[label] for column in columns)] for label in columns[0]]


def _limits(profiles: Profiles) -> set[int]:
    return {profile.model_max_length for profile in profiles.values() if profile.model_max_length}


def as_text(profiles: Profiles) -> str:
    """Returns a table of the figures, and then a few of the words."""
    rows = [["", *map(str, profiles)]] * any(profiles) + _figure_rows(profiles)
    for length in sorted({*_TEXT_LENGTHS, *_limits(profiles)}):
        losses = (profile.truncated(length) for profile in profiles.values())
        shares = [" / ".join(map(_percent, loss)) for loss in losses]
        rows.append([f"Rows / tokens cut at {length:,}", *shares])
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    lines = ["  ".join([row[0].ljust(first), *map(str.rjust, row[1:], widths)]) for row in rows]
    for name, profile in profiles.items():
        kinds = {"Unknown": profile.unknown_words, "Fragmented": profile.fragmented_words}
        for kind, words in kinds.items():
            listed = [
                f"{word[:MOST_CHARS] + '…' * (len(word) > MOST_CHARS)!r} × {count:,}"
                for word, count in islice(words.items(), _TEXT_WORDS)
            ]
            lines += [f"{kind}{f' in {name}' * bool(name)}: {', '.join(listed)}"] * bool(listed)
    return "\n".join(lines)


def _bin_ends(profiles: Profiles) -> list[int]:
    """Returns the usual lengths that the rows reach, and the models' limits."""
    lengths = [profile.lengths.numpy() for profile in profiles.values() if len(profile.lengths)]
    shortest, longest = min(map(np.min, lengths)), max(map(np.max, lengths))
    last = next((length for length in _USUAL_LENGTHS if length >= longest), int(longest))
    ends = {length for length in _USUAL_LENGTHS if shortest <= length < last}
    return sorted({*ends, last, *_limits(profiles)})


def _histogram(profiles: Profiles) -> str:
    """Shows how many rows have each range of lengths, and what a cut at its end would lose."""
    ends = _bin_ends(profiles)
    ranges = [f"{start + 1:,} to {end:,}" for start, end in pairwise([-1, *ends])]
    header, columns = ["Length"], [ranges]
    counts = [
        np.bincount(np.searchsorted(ends, profile.lengths.numpy()), minlength=len(ends))
        for profile in profiles.values()
    ]
    highest = max(column.max() / max(column.sum(), 1) for column in counts)
    for (name, profile), column in zip(profiles.items(), counts, strict=True):
        pixels = np.ceil(column / max(column.sum(), 1) / highest * _BAR_PIXELS / len(profiles))
        limit = profile.model_max_length or ends[-1]
        bars = [
            f'<span class="bar {"over" * (end > limit)}" style="width:{width:.0f}px"></span>'
            f"{count:,}{chip('limit', 'limit') * (end == profile.model_max_length)}"
            for end, width, count in zip(ends, pixels, column, strict=True)
        ]
        losses = [[escape(_percent(share)) for share in profile.truncated(end)] for end in ends]
        header += [name or "Rows", "Cut", "Lost"]
        columns += [bars, *map(list, zip(*losses, strict=True))]
    table = html_table(header, zip(*columns, strict=True), "r" + "lrr" * len(profiles))
    note = "Rows are cut, and tokens lost, by a max_length at the range's end."
    return f'<div>{table}<div class="note">{note}</div></div>'


def _word_tables(name: str, profile: "Profile") -> str:
    suffix, tables = f" in {name}" * bool(name), []
    unknown = [
        [chip("unknown", word, ascii(word[:MOST_CHARS])), f"{count:,}"]
        for word, count in islice(profile.unknown_words.items(), _MOST_WORDS)
    ]
    fragmented = []
    for word, count in islice(profile.fragmented_words.items(), _MOST_WORDS):
        first, *rest = profile.pieces[word]
        chips = [chip("word", first), *(chip("more", piece) for piece in rest[: _MOST_PIECES - 1])]
        chips += [chip("note", "…")] * (len(rest) >= _MOST_PIECES)
        fragmented.append([chip("plain", word), f"{count:,}", "".join(chips)])
    if fragmented:
        tables.append(html_table([f"Fragmented{suffix}", "Count", "Pieces"], fragmented, "lrl"))
    if unknown:
        tables.append(html_table([f"Unknown{suffix}", "Count"], unknown, "lr"))
    return "".join(tables)


def as_html(profiles: Profiles) -> str:
    """Returns the figures, a histogram of the lengths, and the words that fare worst."""
    rows = [list(map(escape, row)) for row in _figure_rows(profiles)]
    header = ["Profile", *map(str, profiles)]
    top = html_table(header, rows, "l" + "r" * len(profiles))
    if any(len(profile.lengths) for profile in profiles.values()):
        top += _histogram(profiles)
    words = "".join(_word_tables(name, profile) for name, profile in profiles.items())
    return view(f'<div class="beside">{top}</div><div class="beside">{words}</div>')
