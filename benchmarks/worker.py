"""One library in a process of its own, so that its threads and caches meet no other's."""

import functools
import gc
import sys
import time
import warnings
from collections import deque
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import torch
from libraries import LIBRARIES, Library, Lodestar, unpadded
from torch.utils.data import DataLoader
from workloads import WARM_UP, Workload, batches_of

METHODS = {
    "decode_tensor": "decode",
    "decode_lists": "decode",
    "after_step": "padded",
    "loader_0": "collate",
    "loader_2": "collate",
    "loader_split_2": "collate",
}
CHECKED_ROWS, MOST_STEPS = 256, 16
MODEL_INPUTS = ("input_ids", "attention_mask", "token_type_ids")


def between_steps(method: Callable[[Any], Any], batches: list[Any]) -> float:
    """Returns the seconds spent in the calls, when a transformer layer runs before each."""
    layer = torch.nn.TransformerEncoderLayer(384, 12, 1536, batch_first=True).eval()
    hidden, total = torch.randn(8, 128, 384), 0.0
    for batch in batches:
        with torch.inference_mode():
            layer(hidden)
        start = time.perf_counter()
        method(batch)
        total += time.perf_counter() - start
    return total


def one_pass(library: Library, workload: Workload, batches: list[Any]) -> Callable[[], Any]:
    """What to time. Results are dropped as they come, as a model's loop would drop them."""
    job, method = workload.job, getattr(library, METHODS.get(workload.job, workload.job))
    if job.startswith("decode"):
        tok = Lodestar(workload.model, workload.max_length).tok
        tensors = [tok(batch, max_length=workload.max_length) for batch in batches]
        batches = [
            batch.input_ids if job == "decode_tensor" else unpadded(batch) for batch in tensors
        ]
    if job == "stream" or job.startswith("loader"):
        texts = [text for batch in batches for text in batch]
        if job == "stream":
            return lambda: deque(method(texts, workload.rows), 0)
        workers = int(job[-1])
        start = {"persistent_workers": True, "multiprocessing_context": "fork"} if workers else {}
        if splits := "split" in job and isinstance(library, Lodestar):
            method = library.split_collate
        loader = DataLoader(texts, workload.rows, collate_fn=method, num_workers=workers, **start)
        return lambda: deque(map(method.finish, loader) if splits else loader, 0)
    if job == "after_step":
        return functools.partial(between_steps, method, batches[:MOST_STEPS])
    if job == "into":
        shape = workload.rows, workload.max_length
        out = {name: torch.ones(shape, dtype=torch.int64) for name in MODEL_INPUTS}
        method = functools.partial(method, out)
    return lambda: deque(map(method, batches), 0)


def seconds(work: Callable[[], Any], on_gpu: bool) -> float:
    """Times some work, unless it returns the seconds that count."""
    gc.collect()
    start = time.perf_counter()
    own = work()
    if on_gpu:
        torch.cuda.synchronize()
    return own if isinstance(own, float) else time.perf_counter() - start


def trial(kind: type[Library], corpus: Path, workload: Workload) -> tuple[float, float, Any] | None:
    """MB/s on fresh and on repeated text, with a new tokenizer; and some ids to check."""
    if workload.job == "cuda" and not hasattr(kind, "cuda"):
        return None
    try:
        library = kind(workload.model, workload.max_length)
    except NotImplementedError:
        return None
    if not hasattr(library, METHODS.get(workload.job, workload.job)):
        return None
    on_gpu, warm_up = workload.job == "cuda", "news" if workload.texts == WARM_UP else WARM_UP
    seconds(
        one_pass(
            library,
            workload,
            batches_of(corpus, workload, warm_up, min(kind.most_bytes / 10, 1e6))[0],
        ),
        on_gpu,
    )
    batches, size = batches_of(corpus, workload, workload.texts, kind.most_bytes)
    if workload.job == "after_step":
        size = sum(len(text.encode()) for batch in batches[:MOST_STEPS] for text in batch)
    work = one_pass(library, workload, batches)
    fresh, repeated = (size / 1e6 / seconds(work, on_gpu) for _ in range(2))
    [texts, *_], _ = batches_of(
        corpus, Workload("padded", workload.texts, CHECKED_ROWS), workload.texts, 2e6
    )
    ids = unpadded(library.cuda(texts)) if on_gpu else library.ids(texts)  # type: ignore[attr-defined]
    return fresh, repeated, ids


def serve(name: str, corpus: Path, first_path: str | None, pipe: Connection) -> None:
    warnings.simplefilter("ignore")
    sys.path[:0] = filter(None, [first_path])
    kind = LIBRARIES[name]
    try:
        version = kind.version()
    except ImportError:
        version = None
    is_named_version = name.split()[0] != "tokenizers" or (version or "").startswith(
        name.split()[1]
    )
    pipe.send(version if is_named_version else None)
    while True:
        try:
            workload = pipe.recv()
        except EOFError:
            return
        pipe.send(trial(kind, corpus, workload))
        gc.collect()
        gc.freeze()  # the corpus and the imports are no part of what is timed
