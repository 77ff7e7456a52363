"""The figures that have no peer in the same loop: start-up, threads, limits, and a real model.

python benchmarks/extras.py CORPUS_FOLDER [--write] [TABLE ...]
"""

import contextlib
import functools
import multiprocessing
import os
import re
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from libraries import LIBRARIES, model_folder
from report import number, parse_arguments, publish, table
from workloads import (
    MINI_LM,
    MODERN_BERT,
    MULTILINGUAL,
    ROBERTA,
    T5,
    UNCASED,
    XLM_R,
    new_texts,
    read_rows,
)

import lodestar_torch as lt
from lodestar_torch.check import seconds_per_call
from lodestar_torch.runtime.devices import CPU
from lodestar_torch.runtime.output import padded
from lodestar_torch.runtime.route import always_triton
from lodestar_torch.text.inputs import SINGLES, gather

MEMORY_CAP, SECONDS_CAP = 300 << 20, 30
FIRST_BATCH = """
import sys, time, torch
start = time.perf_counter()
import lodestar_torch as lt
lt.Tokenizer.from_pretrained(sys.argv[1], device="cpu")(["Hello, world!"])
print(time.perf_counter() - start)
"""


def seconds(work: Callable[[], Any], runs: int = 5) -> float:
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return median(times)


def texts_of(corpus: Path, name: str) -> list[str]:
    return [row["text"] for row in read_rows(corpus, name)]


def start_up(_: Path) -> str:
    with tempfile.TemporaryDirectory() as cache:

        def run(model: str) -> float:
            command, environment = (
                [sys.executable, "-c", FIRST_BATCH, model],
                os.environ | {"NUMBA_CACHE_DIR": cache},
            )
            return float(
                subprocess.run(command, env=environment, capture_output=True, check=True).stdout
            )

        rows = [["Very first run, which compiles", f"{run(model_folder(UNCASED)):.1f}"]]
        for label, model in [("Unigram, T5", T5), ("BPE, RoBERTa", ROBERTA)]:
            rows.append([f"Then the first run of {label}", f"{run(model_folder(model)):.1f}"])
        for label, model in [
            ("Later runs, from a folder", model_folder(UNCASED)),
            ("Later runs, by Hub name", UNCASED),
        ]:
            rows.append([label, f"{median(run(model) for _ in range(5)):.2f}"])
    return table(["From `import torch` done to the first batch", "Seconds"], rows)


def loading(_: Path) -> str:
    names, rows = ["lodestar_torch", "nanotoken", "tokie", "transformers"], []
    for model in (UNCASED, MULTILINGUAL, XLM_R):
        rows.append([model])
        for name in names:
            try:
                rows[-1].append(
                    number(
                        1e3
                        * seconds(
                            lambda name=name, model=model: LIBRARIES[name](model, 128).ids(["a"])
                        )
                    )
                )
            except (ImportError, NotImplementedError):
                rows[-1].append("")
    return table(["Milliseconds to load and encode one text", *names], rows)


@contextlib.contextmanager
def without_launches() -> Iterator[None]:
    """Leaves only the host's part of the Triton route. Every text seems to have 50 tokens."""
    from lodestar_torch.models.wordpiece.triton_kernels import gather_pieces, match_words
    from lodestar_torch.runtime.triton_fill import fill_rows

    counts = np.arange(1 << 20, dtype=np.int32) * 50

    def skip(*arguments: Any, **_: Any) -> None:
        pass

    def report(*arguments: Any, **_: Any) -> None:
        reported = arguments[4].numpy()
        reported[:] = counts[: len(reported)]

    with (
        patch.object(match_words, "run", skip),
        patch.object(gather_pieces, "run", report),
        patch.object(fill_rows, "run", skip),
    ):
        yield


def threads(corpus: Path) -> str:
    tok, default = lt.BertTokenizer.from_pretrained(UNCASED, device="cpu"), torch.get_num_threads()
    request, route = tok.pipeline.request(SINGLES, max_length=128), always_triton(CPU)
    jobs = {
        "The call": functools.partial(tok, max_length=128),
        "The Triton route's host": lambda texts: tok.pipeline.run(
            gather(texts), request, route, padded
        ),
    }
    counts, rows = [count for count in (1, 2, 4, 8, 16) if count <= default], []
    for label, job in jobs.items():
        for size in (32, 256, 4096, 65_536):
            texts = new_texts(corpus, "news", size)
            megabytes = sum(len(text.encode()) for text in texts) / 1e6
            rows.append([f"{label}, news × {size:,}"])
            for count in counts:
                torch.set_num_threads(count)
                with without_launches():
                    times = seconds_per_call({label: functools.partial(job, texts)}, on_gpu=False)
                rows[-1].append(number(megabytes / times[label]))
    torch.set_num_threads(default)
    return table(["Repeated, MB/s, by threads", *map(str, counts)], rows)


def memory_status(name: str) -> int:
    return 1024 * int(re.findall(rf"{name}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def capped(make: Callable[[int], tuple[Any, ...]], scale: int) -> list[str]:
    """Time and added resident memory, in a child that the system stops if it passes a cap."""
    context = multiprocessing.get_context("fork")
    results = context.SimpleQueue()

    def run() -> None:
        call, *texts = make(scale)
        call(["starts the helpers"] * 20_000, max_length=512)
        most_bytes = memory_status("VmSize") + scale * MEMORY_CAP
        resource.setrlimit(resource.RLIMIT_AS, (most_bytes, most_bytes))
        resource.setrlimit(resource.RLIMIT_CPU, (SECONDS_CAP, SECONDS_CAP))
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
        before = memory_status("VmRSS")
        elapsed = seconds(lambda: call(*texts, max_length=512), 3)
        results.put([f"{elapsed * 1e3:,.2f}", f"{(memory_status('VmHWM') - before) / 1e6:,.0f}"])

    (child := context.Process(target=run)).start()
    child.join()
    return ["over a cap", ""] if child.exitcode else results.get()


def extremes(corpus: Path) -> str:
    tok, unigram = (
        lt.BertTokenizer.from_pretrained(UNCASED, device="cpu"),
        lt.SentencePieceTokenizer.from_pretrained(XLM_R, device="cpu"),
    )
    prose, mega = " ".join(texts_of(corpus, "books")), 1_000_000

    def text(size: int) -> str:
        return (prose * (size // len(prose) + 1))[:size]

    cases: dict[str, Callable[[int], tuple[Any, ...]]] = {
        "A 20 MB text, cut to 512": lambda n: (tok, text(20 * mega * n)),
        "The same, cut from the left": lambda n: (
            lambda *texts, **keywords: tok(*texts, truncation_side="left", **keywords),
            text(20 * mega * n),
        ),
        "Two 20 MB texts as a pair": lambda n: (tok, text(20 * mega * n), text(20 * mega * n)),
        "A 5 MB word": lambda n: (tok, "a" * 5 * mega * n),
        "A letter with 100,000 marks": lambda n: (tok, "a" + "\u0301" * 100_000 * n),
        "5 MB of spaces before a word": lambda n: (tok, " " * 5 * mega * n + "a"),
        "A million short rows": lambda n: (tok, ["a short row"] * mega * n),
        "Unigram, 5 MB with no spaces": lambda n: (
            unigram,
            text(7 * mega * n).replace(" ", "").replace("\n", "")[: 5 * mega * n],
        ),
    }
    bpe = lt.Tokenizer.from_pretrained(MODERN_BERT, device="cpu")
    cases["BPE, a 5 MB word"] = lambda n: (
        bpe,
        re.sub("[^a-z]", "", text(8 * mega * n))[: 5 * mega * n],
    )
    cases["NFC and BPE, a letter with 100,000 marks"] = lambda n: (
        bpe,
        "a" + "\u0301\u0323" * 50_000 * n,
    )
    for tokenizer in (tok, unigram, bpe):
        tokenizer(["loads the kernels"] * 100_000, max_length=512)
    rows = [[label, *capped(make, 1), *capped(make, 10)] for label, make in cases.items()]
    return table(["Input", "ms", "MB", "Ten times: ms", "MB"], rows)


def end_to_end(corpus: Path) -> str:
    from transformers import AutoModel, AutoTokenizer

    tok, theirs = lt.BertTokenizer.from_pretrained(MINI_LM), AutoTokenizer.from_pretrained(MINI_LM)
    model, texts = (
        AutoModel.from_pretrained(MINI_LM).to(tok.device).eval(),
        texts_of(corpus, "wiki")[:512],
    )
    keywords = {"padding": True, "truncation": True, "max_length": 256, "return_tensors": "pt"}
    sources = {
        "transformers' tokenizer, in input order": lambda: (
            theirs(texts[i : i + 32], **keywords).to(tok.device) for i in range(0, len(texts), 32)
        ),
        "`stream`, in input order": lambda: tok.stream(texts, batch_size=32, max_length=256),
        "`stream(max_tokens=2048)`": lambda: tok.stream(
            texts, batch_size=32, max_length=256, max_tokens=2048
        ),
    }
    rows = []
    for label, source in sources.items():
        masks = [batch["attention_mask"] for batch in source()]
        padding = 1 - sum(int(mask.sum()) for mask in masks) / sum(mask.numel() for mask in masks)
        with torch.inference_mode():
            elapsed = seconds(
                lambda source=source: [model(**batch).pooler_output.cpu() for batch in source()], 3
            )
        rows.append([label, f"{padding:.0%}", number(len(texts) / elapsed)])
    return table(
        [f"all-MiniLM-L6-v2 on {tok.device}, 512 wiki texts", "Padding", "Texts a second"], rows
    )


TABLES = {
    "start-up": start_up,
    "loading": loading,
    "threads": threads,
    "extremes": extremes,
    "end-to-end": end_to_end,
}

if __name__ == "__main__":
    arguments = parse_arguments(__doc__, TABLES)
    for name in arguments.tables or TABLES:
        publish(name, TABLES[name](arguments.corpus), arguments.write)
