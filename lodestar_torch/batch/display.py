"""Shows a batch as HTML in notebooks, with each piece as a small coloured box, or chip."""

import weakref
from collections.abc import Mapping
from html import escape
from itertools import groupby
from typing import Any

import torch

from ..models.table import TokenTable
from .forks import safe_after_fork

# A batch finds its tokens here, without keeping its tokenizer alive or pickling it.
LIVE_TABLES: weakref.WeakValueDictionary[int, TokenTable] = weakref.WeakValueDictionary()

MOST_ROWS, MOST_CHIPS, MOST_CHARS = 8, 64, 24

# Translucent fills under the page's own text colour read in light and dark themes alike.
_STYLE = """<style>
.lodestar{font:13px/2 ui-monospace,monospace}
.lodestar div{margin:3px 0}
.lodestar span{display:inline-block;line-height:1.5;padding:0 4px;margin-left:4px;border-radius:4px;
border:1px solid transparent;white-space:pre;unicode-bidi:isolate}
.lodestar .word{background:rgba(60,130,246,.25)}
.lodestar .more{background:rgba(20,184,130,.28);margin-left:0;border-radius:0 4px 4px 0}
.lodestar .special{background:rgba(168,85,247,.28);font-weight:bold}
.lodestar .unknown{background:rgba(239,68,68,.3);border-color:rgb(239,68,68)}
.lodestar .padding{border:1px dashed gray;opacity:.7}
.lodestar .note{opacity:.7}
</style>"""
_LEGEND = {
    "word": "word",
    "more": "continuation",
    "special": "special",
    "unknown": "unknown",
    "padding": "padding",
}


def _chip(kind: str, text: str, title: str = "") -> str:
    shown = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text[:MOST_CHARS])
    shown += "…" * (len(text) > MOST_CHARS)
    return f'<span class="{kind}" title="{escape(title)}">{escape(shown)}</span>'


def _token_chip(table: TokenTable | None, token_id: int) -> str:
    if table is None or token_id not in table.tokens:
        return _chip("word", str(token_id), f"id {token_id}")
    spec, piece = table.spec, table.tokens[token_id]
    if piece == spec.roles.get("unk_token"):
        kind = "unknown"
    elif token_id in spec.added:
        kind = "special" if spec.added[token_id].special else "word"
    else:
        kind = "more" if spec.model.continues_word(piece) else "word"
    return _chip(kind, piece, f"id {token_id}")


def _row(table: TokenTable | None, number: int, ids: list[int], mask: list[int]) -> str:
    chips = [_chip("note", str(number))]
    room = MOST_CHIPS
    for is_text, run in groupby(zip(ids, mask, strict=True), lambda position: bool(position[1])):
        run_ids = [token_id for token_id, _ in run]
        if not is_text:
            chips.append(_chip("padding", f"padding × {len(run_ids)}", f"id {run_ids[0]}"))
        elif room:
            chips += [_token_chip(table, token_id) for token_id in run_ids[:room]]
            chips += [_chip("note", f"{len(run_ids) - room} more")] * (len(run_ids) > room)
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
        rows.append(f"<div>{_chip('note', f'{len(ids) - MOST_ROWS:,} more rows')}</div>")
    legend = " ".join(_chip(kind, name) for kind, name in _LEGEND.items())
    # The last two classes keep MathJax from typesetting a text's dollar signs.
    return (
        f'{_STYLE}<div class="lodestar tex2jax_ignore mathjax_ignore"><div><b>{summary}</b></div>'
        f"{''.join(rows)}<div>{_chip('note', 'key:')}{legend}</div></div>"
    )
