"""`python -m lodestar_torch --check`: compares and times both matchers on this machine.

It downloads nothing. The text is made from a made-up vocabulary, so its ids are known beforehand.
"""

import functools
import platform
import random
import time
from collections.abc import Callable, Mapping, Sequence
from importlib import metadata
from itertools import accumulate
from statistics import median
from typing import Any

import torch

from . import __version__
from .bert import BertTokenizer
from .models.wordpiece.vocabulary import WordPieceVocabulary
from .runtime.devices import Device, using
from .runtime.route import Matcher, triton_threshold

BATCH_ROWS = (1, 32, 256, 1024, 4096, 16_384, 65_536)

_SPECIAL = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
_SYLLABLES = [consonant + vowel for consonant in "bdfgklmnprstvд" for vowel in "aeiou"]
# A suffix starts with a vowel, and no stem has two in a row. So a word has only one split.
_SUFFIXES = ["", "", "", "", "", "ing", "ed", "er"]
_STEMS, _TEXTS = 20_000, 4096
_SECONDS_PER_TIMING = 0.15


def _made_up_text() -> tuple[WordPieceVocabulary, list[str], list[list[int]]]:
    """A vocabulary, texts about as long as news items, and each text's ids."""
    rng = random.Random(0)
    stems = ("".join(rng.choices(_SYLLABLES, k=rng.randint(1, 3))) for _ in range(_STEMS))
    words = [*",.中", *dict.fromkeys(stems)]
    vocabulary = WordPieceVocabulary([*_SPECIAL, *words, *(f"##{s}" for s in _SUFFIXES if s)])
    words.insert(99, "☃")  # It has no piece.
    weights = list(accumulate(1 / rank for rank in range(1, len(words) + 1)))
    texts, rows = [], []
    for _ in range(_TEXTS):
        spelled, pieces = [], []
        for word in rng.choices(words, cum_weights=weights, k=rng.randrange(90)):
            suffix = rng.choice(_SUFFIXES) if len(word) > 1 else ""
            spelled.append(rng.choice([word, word.title()]) + suffix)
            pieces += [word if word in vocabulary.ids else "[UNK]", *[f"##{suffix}"] * bool(suffix)]
        texts.append(" ".join(spelled))
        rows.append([vocabulary.ids[piece] for piece in ["[CLS]", *pieces, "[SEP]"]])
    return vocabulary, texts, rows


def _is_right(tok: BertTokenizer, texts: list[str], rows: list[list[int]]) -> bool:
    """Checks padded and ragged batches of each size, since size decides how they are uploaded."""
    for count in (1, 32, len(texts)):
        batch, expected = tok(texts[:count]), rows[:count]
        spare = [batch.input_ids.shape[1] - len(row) for row in expected]
        padded = [row + [0] * n for row, n in zip(expected, spare, strict=True)]
        if not (
            batch.input_ids.tolist() == padded
            and torch.equal(batch.attention_mask.bool(), batch.input_ids != 0)
            and not batch.token_type_ids.any()
            and tok.encode_ragged(texts[:count]).ids.tolist() == [i for r in expected for i in r]
        ):
            return False
    return True


def seconds_per_call(calls: Mapping[str, Callable[[], Any]], on_gpu: bool) -> dict[str, float]:
    """Each call's median time, up to the end of its work on the GPU. The calls take turns."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(3):
        for name, call in calls.items():
            runs: list[float] = []
            stop = time.perf_counter() + _SECONDS_PER_TIMING / 3
            while (start := time.perf_counter()) < stop or len(runs) < 3:
                call()
                if on_gpu:
                    torch.cuda.synchronize()
                runs.append(time.perf_counter() - start)
            times[name] += runs[1:]  # The first run warms the caches.
    return {name: median(runs) for name, runs in times.items()}


def break_even(sizes: Sequence[int], times: Sequence[Mapping[str, float]]) -> int | None:
    """The least size from which "triton" is always quicker than "cpu", if there is one."""
    least = None
    for size, seconds in zip(sizes, times, strict=True):
        least = (least or size) if seconds["triton"] < seconds["cpu"] else None
    return least


def _versions(device: torch.device) -> str:
    names = [f"lodestar_torch {__version__}", f"Python {platform.python_version()}"]
    for package in ("torch", "numba", "triton"):
        try:
            names.append(f"{package} {metadata.version(package)}")
        except metadata.PackageNotFoundError:
            names.append(f"no {package}")
    if device.type == "cuda":
        names += [f"CUDA {torch.version.cuda}", torch.cuda.get_device_name(device)]
    return ", ".join([*names, f"{torch.get_num_threads()} threads"])


def _report_times(tokenizers: Mapping[str, BertTokenizer], texts: list[str], on_gpu: bool) -> None:
    print(f"\n{'rows':>8}{'KB':>8}", *(f"{name + ', ms':>12}" for name in tokenizers), sep="")
    sizes, times = [], []
    for rows in BATCH_ROWS:
        batch = [texts[i % len(texts)] for i in range(rows)]
        calls = {name: functools.partial(tok, batch) for name, tok in tokenizers.items()}
        sizes.append(len("".join(batch).encode()))
        times.append(seconds_per_call(calls, on_gpu))
        cells = (f"{1e3 * seconds:>12.3f}" for seconds in times[-1].values())
        print(f"{rows:>8,}{sizes[-1] / 1e3:>8,.0f}", *cells, sep="", flush=True)
    if "triton" in tokenizers:
        size = break_even(sizes, times)
        found = f"from {size / 1e3:,.0f} KB of text" if size else "at none of these sizes"
        switch = triton_threshold(torch.get_num_threads())
        print(f"\nBreak-even: Triton is quicker {found}. auto switches at {switch / 1e3:,.0f} KB.")


def check(device: Device = None) -> bool:
    """Prints a report, and returns whether every matcher that the device offers is right."""
    vocabulary, texts, rows = _made_up_text()
    tokenizers = {"cpu": BertTokenizer.create(vocabulary, device=device, matcher="cpu")}
    target = tokenizers["cpu"].device
    print(_versions(target))
    on_gpu = target.type == "cuda"
    if not on_gpu:
        print("No CUDA device is in use, so only the CPU route is checked.")
    others: list[Matcher] = ["triton", "auto"] if on_gpu else []
    for matcher in others:
        tokenizers[matcher] = BertTokenizer.create(vocabulary, device=target, matcher=matcher)
    verdicts = {name: _is_right(tok, texts, rows) for name, tok in tokenizers.items()}
    for name, is_right in verdicts.items():
        print(f"matcher={name!r}: {'every id is right' if is_right else 'THE IDS DIFFER'}")
    if all(verdicts.values()):
        with using(target):
            _report_times(tokenizers, texts, on_gpu)
    return all(verdicts.values())
