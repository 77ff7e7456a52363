"""Shows a batch as HTML, and holds what all views share. A *chip* is text in a coloured box."""

import unicodedata
import weakref
from collections.abc import Iterable, Mapping
from html import escape
from itertools import groupby
from typing import Any

import torch

from ..models.table import TokenTable
from .forks import safe_after_fork

# A batch finds its tokens here, without keeping its tokenizer alive or pickling it.
LIVE_TABLES: weakref.WeakValueDictionary[int, TokenTable] = weakref.WeakValueDictionary()

MOST_ROWS, MOST_CHIPS, MOST_CHARS = 8, 64, 24

# Translucent fills under the page's own text colour read in light and dark themes alike. The rules
# for tables undo a notebook's own. Some sites drop styles, so a view must also read without them.
_STYLE = """<style>
.lodestar{font:13px/2 ui-monospace,monospace;overflow-x:auto}
.lodestar div{margin:3px 0}
.lodestar span{display:inline-block;line-height:1.5;white-space:pre;unicode-bidi:isolate}
.lodestar span[title]{padding:0 4px;border-radius:4px;border:1px solid transparent;
background-clip:padding-box}
.lodestar .word{background:rgba(60,130,246,.25)}
.lodestar span.more[title]{background-color:rgba(20,184,130,.28);border-radius:0 4px 4px 0}
.lodestar .special{background:rgba(168,85,247,.28);font-weight:bold}
.lodestar span.unknown[title]{background-color:rgba(239,68,68,.3);border-color:rgb(239,68,68)}
.lodestar span.padding[title]{border:1px dashed gray;opacity:.7}
.lodestar span.limit[title]{border-color:rgb(239,68,68)}
.lodestar .note,.lodestar small{opacity:.7}
.lodestar .changed{background:rgba(245,158,11,.35);color:inherit}
.lodestar .deleted{background:rgba(239,68,68,.3);color:inherit}
.lodestar .change{margin-right:12px;white-space:nowrap}
.lodestar .passage{white-space:pre-wrap;overflow-wrap:anywhere;text-align:left;margin:0}
.lodestar .card{display:inline-block;vertical-align:top;margin:0 10px 6px 0;line-height:1.5}
.lodestar .card .typed{display:block;margin-bottom:3px}
.lodestar .piece{text-align:center;white-space:normal}
.lodestar .piece small{display:block;padding:0 3px}
.lodestar .bar{height:12px;margin-right:6px;vertical-align:middle;background:rgba(60,130,246,.7)}
.lodestar .over{background:rgba(239,68,68,.7)}
.lodestar .beside{display:flex;flex-wrap:wrap;gap:12px 32px;align-items:start;margin-bottom:12px}
.lodestar .beside>div{margin:0}
div.lodestar table{font:inherit;color:inherit;margin:0;border-collapse:collapse;table-layout:auto}
div.lodestar table tr{background:none!important}
div.lodestar table :is(th,td){padding:0 8px;border:0;vertical-align:top;white-space:nowrap;
max-width:none;line-height:1.8}
div.lodestar table th{border-bottom:1px solid gray}
div.lodestar table td.wraps{white-space:normal}
</style>"""
_CELLS = {
    "l": 'style="text-align:left"',
    "r": 'style="text-align:right"',
    "w": 'style="text-align:left" class="wraps"',
}
_LEGEND = {
    "word": "word",
    "more": "continuation",
    "special": "special",
    "unknown": "unknown",
    "padding": "padding",
}


def view(body: str) -> str:
    """Wraps some HTML in the style that all of the package's views share."""
    # The last two classes keep MathJax from typesetting a text's dollar signs.
    return f'{_STYLE}<div class="lodestar tex2jax_ignore mathjax_ignore">{body}</div>'


def printable(text: str) -> str:
    """Spells out the characters that would be invisible, or would reorder the text around them."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def chip(kind: str, text: str, title: str = "") -> str:
    """Shows the start of any text. Only the continuation of a word touches the chip before it."""
    shown, gap = printable(text[:MOST_CHARS]) + "…" * (len(text) > MOST_CHARS), kind != "more"
    if shown and unicodedata.category(shown[0]) == "Mn":
        shown = f"◌{shown}"  # An accent needs a letter to sit on.
    return f'{" " * gap}<span class="{kind}" title="{escape(title)}">{escape(shown)}</span>'


def html_table(header: Iterable[str], rows: Iterable[Iterable[str]], columns: str) -> str:
    """Makes a table. The header is plain text, and the other cells are HTML.

    `columns` has a letter for each column: "l" for left, "r" for right, or "w" for one that wraps.
    """

    def line(tag: str, cells: Iterable[str]) -> str:
        both = zip(columns, cells, strict=True)
        return f"<tr>{''.join(f'<{tag} {_CELLS[kind]}>{cell}</{tag}>' for kind, cell in both)}</tr>"

    head = line("th", (escape(printable(title)) for title in header))
    return f"<table>{head}{''.join(line('td', row) for row in rows)}</table>"


def token_kind(table: TokenTable, token_id: int) -> str:
    """Returns the kind of chip that shows a token."""
    spec, piece = table.spec, table.tokens[token_id]
    if (
        piece == spec.roles.get("unk_token") != spec.roles.get("eos_token")
    ):  # GPT-2 has one for both.
        return "unknown"
    if token_id in spec.added:
        return "special" if spec.added[token_id].special else "word"
    return "more" if spec.model.continues_word(piece) else "word"


def _token_chip(table: TokenTable | None, token_id: int) -> str:
    if table is None or token_id not in table.tokens:
        return chip("word", str(token_id), f"id {token_id}")
    return chip(token_kind(table, token_id), table.tokens[token_id], f"id {token_id}")


def _row(table: TokenTable | None, number: int, ids: list[int], mask: list[int]) -> str:
    chips = [chip("note", str(number))]
    room = MOST_CHIPS
    for is_text, run in groupby(zip(ids, mask, strict=True), lambda position: bool(position[1])):
        run_ids = [token_id for token_id, _ in run]
        if not is_text:
            chips.append(chip("padding", f"padding × {len(run_ids)}", f"id {run_ids[0]}"))
        elif room:
            chips += [_token_chip(table, token_id) for token_id in run_ids[:room]]
            chips += [chip("note", f"{len(run_ids) - room} more")] * (len(run_ids) > room)
            room = max(room - len(run_ids), 0)
        if len(chips) > 2 * MOST_CHIPS:
            break
    return f"<div>{''.join(chips)}</div>"


@safe_after_fork()
def batch_html(batch: Mapping[str, Any], maker: int) -> str | None:
    """Renders a batch. Returns None if it has no rows of ids, so a notebook shows its `repr`."""
    ids = batch.get("input_ids")
    if not isinstance(ids, torch.Tensor) or ids.dim() != 2 or ids.is_meta:
        return None
    mask = batch["attention_mask"] if "attention_mask" in batch else torch.ones_like(ids)
    summary = f"{len(ids):,} rows × {ids.shape[1]:,} tokens on {ids.device}"
    if "attention_mask" in batch and ids.numel():
        summary += f", {1 - int(mask.count_nonzero()) / mask.numel():.0%} padding"
    table = LIVE_TABLES.get(maker)
    shown = zip(ids[:MOST_ROWS].tolist(), mask[:MOST_ROWS].tolist(), strict=True)
    rows = [_row(table, number, *row) for number, row in enumerate(shown)]
    if len(ids) > MOST_ROWS:
        rows.append(f"<div>{chip('note', f'{len(ids) - MOST_ROWS:,} more rows')}</div>")
    legend = " ".join(chip(kind, name) for kind, name in _LEGEND.items())
    key = f"<div>{chip('note', 'key:')}{legend}</div>"
    return view(f"<div><b>{summary}</b></div>{''.join(rows)}{key}")
