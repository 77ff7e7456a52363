"""Whole corpora: files, columns, `datasets.map` and masked batches, each beside its peer.

python benchmarks/corpora.py CORPUS_FOLDER [--megabytes 200] [--write] [TABLE ...]
"""

import json
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from libraries import model_file, model_folder
from report import machine, number, parse_arguments, publish, table
from workloads import UNCASED, read_rows

import lodestar_torch as lt

SOURCES = ("news", "wiki", "books", "reviews")
TRIALS = 3
SLOW_SHARE = 100  # transformers gets one row in this many.
LARGER = 10  # The large files are this many times the others.
GROUP_ROWS = 10_000

# This runs in a process of its own, so that the peak is that of one job.
ONE_FILE = r"""
import re, sys, time, lodestar_torch as lt
def megabytes(name):
    return int(re.search(name + r":\s*(\d+)", open("/proc/self/status").read())[1]) * 1024 / 1e6
model, path, output = sys.argv[1:]
tok = lt.Tokenizer.from_pretrained(model, device="cpu")
tok("This loads the kernels.")
before, start = megabytes("VmRSS"), time.perf_counter()
tok.encode_files(path, output)
print(time.perf_counter() - start, before, megabytes("VmHWM"))
"""


class Job(NamedTuple):
    label: str
    ours: Callable[[], Any]
    peer_name: str
    peer: Callable[[], Any]
    target: float
    peer_share: float = 1  # The peer gets this much of the text.


def make_texts(corpus: Path, megabytes: float) -> list[str]:
    """Returns the corpus's English texts, each on one line, shuffled again for each repeat."""
    texts = [" ".join(row["text"].split()) for name in SOURCES for row in read_rows(corpus, name)]
    rng, made, left = random.Random(0), [], megabytes * 1e6
    while left > 0:
        for text in rng.sample(texts, len(texts)):
            if left > 0:
                made.append((utf8 := text.encode()).decode())  # Each is a new object.
                left -= len(utf8)
    return made


def write_files(texts: list[str], folder: Path) -> None:
    with (
        open(folder / "texts.txt", "w", encoding="utf-8") as lines,
        open(folder / "texts.jsonl", "w", encoding="utf-8") as objects,
    ):
        for row, text in enumerate(texts):
            print(text, file=lines)
            print(json.dumps({"id": row, "text": text}, ensure_ascii=False), file=objects)
    pq.write_table(pa.table({"text": texts}), folder / "texts.parquet")
    pq.write_table(pa.table({"text": texts}), folder / "groups.parquet", GROUP_ROWS)


def file_jobs(tok: lt.Tokenizer, folder: Path) -> Iterator[Job]:
    import nanotoken

    peer, name = nanotoken.Tokenizer(model_file(UNCASED)), "nanotoken's `encode_files`"
    text, objects = str(folder / "texts.txt"), str(folder / "texts.jsonl")
    lines = nanotoken.TextFileSource([text], separator="\n")
    yield Job(
        "Text file", lambda: tok.encode_files(text), name, lambda: peer.encode_files(lines), 3
    )
    yield Job(
        "JSON Lines",
        lambda: tok.encode_files(objects),
        name,
        lambda: peer.encode_files(nanotoken.JsonlFileSource([objects])),
        2,
    )
    for label, path in [
        ("Parquet, as pyarrow writes it", folder / "texts.parquet"),
        (f"Parquet, in groups of {GROUP_ROWS:,} rows", folder / "groups.parquet"),
    ]:
        yield Job(
            label,
            lambda path=path: tok.encode_files(path),
            "pyarrow only reading it",
            lambda path=path: pq.read_table(path),
            0.5,
        )


def column_jobs(tok: lt.Tokenizer, texts: list[str], data: Any) -> Iterator[Job]:
    order = np.random.default_rng(0).permutation(len(texts))
    for label, column, listed in [
        ("Arrow column", pa.array(texts), texts),
        ("`datasets` column", data["text"], texts),
        ("`datasets` column, shuffled", data.select(order)["text"], [texts[i] for i in order]),
    ]:
        yield Job(
            label,
            lambda column=column: tok.encode_ragged(column),
            "A list of `str`",
            lambda listed=listed: tok.encode_ragged(listed),
            1,
        )


def training_jobs(tok: lt.Tokenizer, texts: list[str], data: Any) -> Iterator[Job]:
    from transformers import AutoTokenizer, DataCollatorForLanguageModeling

    theirs, few = AutoTokenizer.from_pretrained(UNCASED), texts[: len(texts) // SLOW_SHARE]
    share = sum(map(len, few)) / sum(map(len, texts))
    options = {"batched": True, "remove_columns": "text", "load_from_cache_file": False}
    yield Job(
        "`datasets.map`",
        lambda: data.with_format("arrow").map(tok.encode_table, **options),
        "transformers' tokenizer",
        lambda: data.take(len(few)).map(lambda rows: theirs(rows["text"]), **options),
        100,
        share,
    )

    def epoch(collate: Callable[[list[str]], Any], samples: list[str]) -> None:
        for first in range(0, len(samples), 64):
            collate(samples[first : first + 64])

    def their_collate(samples: list[str]) -> Any:
        rows = theirs(samples, truncation=True, max_length=512, return_special_tokens_mask=True)
        return mask([{name: rows[name][i] for name in rows} for i in range(len(samples))])

    mask = DataCollatorForLanguageModeling(theirs, mlm_probability=0.15)
    collate = lt.Collator(tok, mlm_probability=0.15, max_length=512)
    yield Job(
        "Masked batches of 64",
        lambda: epoch(collate, texts),
        "transformers' tokenizer and collator",
        lambda: epoch(their_collate, few),
        100,
        share,
    )


def timed(job: Job, megabytes: float) -> list[str]:
    """Returns a row of the table. The two take turns, after a pass each to warm up."""
    times: list[list[float]] = [[], []]
    for _ in range(1 + TRIALS):
        for own, work in zip(times, (job.ours, job.peer), strict=True):
            start = time.perf_counter()
            work()
            own.append(time.perf_counter() - start)
    ours, peer = megabytes / median(times[0][1:]), megabytes * job.peer_share / median(times[1][1:])
    ratio = f"{ours / peer:,.2f}x" if ours < 10 * peer else f"{ours / peer:,.0f}x"
    return [job.label, number(ours), job.peer_name, number(peer), f"**{ratio}**", f"{job.target}x"]


def beside_peers(texts: list[str], folder: Path, megabytes: float) -> str:
    import datasets
    import transformers

    datasets.disable_progress_bars()
    transformers.logging.set_verbosity_error()
    datasets.Dataset.from_dict({"text": texts}).save_to_disk(folder / "dataset")
    data = datasets.load_from_disk(folder / "dataset")
    tok = lt.Tokenizer.from_pretrained(UNCASED, device="cpu")
    right, rows = tok.encode_ragged(texts), []
    for job in [*file_jobs(tok, folder), *column_jobs(tok, texts, data)]:
        if not all(map(torch.equal, job.ours(), job.peer() if "shuffled" in job.label else right)):
            raise AssertionError(f"{job.label}: the ids are not the call's")
        rows.append(timed(job, megabytes))
    rows += [timed(job, megabytes) for job in training_jobs(tok, texts, data)]
    header = [f"{megabytes:,.0f} MB", "MB/s", "Peer", "Its MB/s", "Over the peer", "Target"]
    return f"{table(header, rows)}\n\n{machine()}."


def enlarged(path: Path) -> Path:
    large = path.with_stem("large")
    if path.suffix == ".parquet":
        pq.write_table(pa.concat_tables([pq.read_table(path)] * LARGER), large)
        return large
    with open(large, "wb") as out:
        for _ in range(LARGER):
            with open(path, "rb") as file:
                shutil.copyfileobj(file, out)
    return large


def at_scale(_: list[str], folder: Path, megabytes: float) -> str:
    rows = []
    for source, kind in [(".txt", ".npy"), (".jsonl", ".arrow"), (".parquet", ".parquet")]:
        small, output, row = (
            folder / f"texts{source}",
            folder / f"ids{kind}",
            [f"{source} to {kind}"],
        )
        for path, size in [(small, megabytes), (large := enlarged(small), LARGER * megabytes)]:
            command = [sys.executable, "-c", ONE_FILE, model_folder(UNCASED), path, output]
            printed = subprocess.run(command, capture_output=True, check=True).stdout
            seconds, before, peak = map(float, printed.split())
            row += number(size / seconds), number(peak)
            output.unlink()
        large.unlink()
        rows.append([*row, number(before)])
    sizes = [f"{size:,.0f} MB: MB/s" for size in (megabytes, LARGER * megabytes)]
    return table(["File to file", sizes[0], "Peak MB", sizes[1], "Peak MB", "MB before"], rows)


TABLES = {"corpora": beside_peers, "large-corpora": at_scale}

if __name__ == "__main__":
    arguments = parse_arguments(__doc__, TABLES, megabytes={"type": float, "default": 200})
    with tempfile.TemporaryDirectory() as scratch:
        write_files(made := make_texts(arguments.corpus, arguments.megabytes), Path(scratch))
        for name in arguments.tables or TABLES:
            publish(name, TABLES[name](made, Path(scratch), arguments.megabytes), arguments.write)
