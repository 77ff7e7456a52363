"""Times the ways to a GPU against each other, the kernels' settings, and `stream` before a model.

python benchmarks/gpu.py CORPUS_FOLDER [--write] [--rehearse] [TABLE ...]
"""

import functools
import time
from collections import deque
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from libraries import model_folder
from report import machine, number, parse_arguments, publish, table
from workloads import CUDA_SIZES, MINI_LM, MULTILINGUAL, UNCASED, new_texts

import lodestar_torch as lt
from lodestar_torch.check import break_even, seconds_per_call
from lodestar_torch.models.wordpiece import cuda
from lodestar_torch.runtime import ragged_upload, triton_fill

LENGTH = 128


class Bench:
    """A rehearsal makes every table on the CPU, with tiny batches. Its figures mean nothing."""

    def __init__(self, corpus: Path, is_rehearsal: bool) -> None:
        self.corpus, self.on_gpu = corpus, not is_rehearsal
        self.device = "cuda" if self.on_gpu else "cpu"

    def some(self, values: Iterable[Any]) -> list[Any]:
        return list(values)[: None if self.on_gpu else 2]

    def texts(self, name: str, rows: int) -> list[str]:
        return new_texts(self.corpus, name, rows if self.on_gpu else min(rows, 2))

    @functools.cache  # noqa: B019 (there is one Bench)
    def tokenizer(self, matcher: str, model: str = UNCASED) -> Any:
        folder = model_folder(model)
        return lt.BertTokenizer.from_pretrained(folder, device=self.device, matcher=matcher)

    def times(self, texts: list[str], model: str = UNCASED, length: int = LENGTH) -> dict[str, Any]:
        """Seconds from the list to finished tensors, for each matcher; and what `auto` chose."""
        calls = {
            matcher: functools.partial(self.tokenizer(matcher, model), texts, max_length=length)
            for matcher in ("cpu", "triton", "auto")
        }
        batches = {matcher: call() for matcher, call in calls.items()}
        for matcher in ("cpu", "triton"):
            if batches[matcher].matcher != matcher:
                raise SystemExit(f"the {matcher} matcher was asked for, but did not run")
            if not all(map(torch.equal, batches[matcher].values(), batches["auto"].values())):
                raise SystemExit("the matchers' results differ")
        return seconds_per_call(calls, self.on_gpu) | {"chosen": batches["auto"].matcher}


def size_of(texts: list[str]) -> int:
    return sum(len(text.encode()) for text in texts)


def microseconds(seconds: float) -> str:
    return number(1e6 * seconds)


ROUTE_HEADER = ["CPU matcher, µs", "Triton, µs", "`auto`, µs", "Its choice", "Its MB/s"]


def route_cells(times: dict[str, Any], size: int) -> list[str]:
    cells = [microseconds(times[matcher]) for matcher in ("cpu", "triton", "auto")]
    return [*cells, times["chosen"], number(size / 1e6 / times["auto"])]


def routes(bench: Bench) -> str:
    cases = [
        *(("news", rows, UNCASED, LENGTH) for rows in CUDA_SIZES),
        ("books", 21_998, UNCASED, LENGTH),
        ("reviews", 2000, UNCASED, 512),
        ("ewt", 65_536, UNCASED, LENGTH),
        ("xquad", 2880, MULTILINGUAL, 512),
        ("udhr", 25_072, MULTILINGUAL, LENGTH),
    ]
    rows = []
    for name, count, model, length in bench.some(cases):
        texts = bench.texts(name, count)
        label = f"{name} × {count:,}" + f", {length}" * (length != LENGTH)
        label += ", mBERT" * (model == MULTILINGUAL)
        rows.append([label, *route_cells(bench.times(texts, model, length), size_of(texts))])
    return table(["Texts × rows", *ROUTE_HEADER], rows)


def break_evens(bench: Bench) -> str:
    default, rows = torch.get_num_threads(), []
    batches = [bench.texts("news", 256 << i) for i in bench.some(range(9))]
    sizes = list(map(size_of, batches))
    for threads in bench.some(count for count in (1, 2, 4, 8, 16) if count <= default):
        torch.set_num_threads(threads)
        times = list(map(bench.times, batches))
        size = break_even(sizes, times)
        loss = max(t["auto"] / min(t["cpu"], t["triton"]) for t in times) - 1
        ratios = " ".join(f"{t['cpu'] / t['triton']:.2f}" for t in times)
        print(f"{threads} threads, the CPU's time over Triton's at each size: {ratios}")
        speeds = [number(sizes[-1] / 1e6 / times[-1][matcher]) for matcher in ("cpu", "triton")]
        rows.append([str(threads), number(size / 1e3) if size else "none", f"{loss:.0%}", *speeds])
    torch.set_num_threads(default)
    header = [
        "Threads",
        "Break-even, KB",
        "`auto`'s worst loss",
        "CPU matcher, MB/s",
        "Triton, MB/s",
    ]
    return table(header, rows)


def uploads(bench: Bench) -> str:
    def call(texts: list[str], least_bytes: int) -> None:
        ragged_upload.LEAST_BYTES = least_bytes
        bench.tokenizer("cpu")(texts, max_length=LENGTH)

    rows = []
    for count in bench.some([256, 512, 1024, 2048, 4096, 65_536]):
        texts = bench.texts("news", count)
        planes = sum(t.nbytes for t in bench.tokenizer("cpu")(texts, max_length=LENGTH).values())
        calls = {str(least): functools.partial(call, texts, least) for least in (1 << 62, 0)}
        with patch.object(ragged_upload, "LEAST_BYTES"):
            times = seconds_per_call(calls, bench.on_gpu).values()
        rows.append([f"news × {count:,}", number(planes / 1e6), *map(microseconds, times)])
    return table(["CPU matcher", "Output, MB", "As planes, µs", "Ragged, µs"], rows)


def device_times(work: Callable[[], Any], on_gpu: bool) -> dict[str, float]:
    """The seconds that each kernel or kind of copy takes on the device."""
    with torch.profiler.profile(acc_events=True) as profile:
        work()
        if on_gpu:
            torch.cuda.synchronize()
    return {
        event.key: event.self_device_time_total / 1e6
        for event in profile.key_averages()
        if event.device_type == torch.autograd.DeviceType.CUDA
    }


def kernels(bench: Bench) -> str:
    tok, rows, repeats = bench.tokenizer("triton"), [], 5 if bench.on_gpu else 1
    batches = [bench.texts("news", count) for count in (4096, 65_536)]
    right_ids = [bench.tokenizer("cpu")(texts, max_length=LENGTH).input_ids for texts in batches]
    settings = [
        *(
            (cuda, {"BLOCK": block, "WARPS": warps, "MOST_SPANS": spans})
            for block, warps in [(32, 1), (64, 1), (64, 2), (128, 4)]
            for spans in (2048, 4096, 8192)
        ),
        *(
            (triton_fill, {"BLOCK": block, "WARPS": warps})
            for block, warps in [(64, 1), (128, 1), (128, 2), (128, 4), (256, 4)]
        ),
    ]
    for module, values in bench.some(settings):
        names = ["match_words", "gather_pieces"] if module is cuda else ["fill_rows"]
        rows.append([" + ".join(names), ", ".join(f"{k}={v}" for k, v in values.items())])
        with patch.multiple(module, **values):
            for texts, expected in zip(batches, right_ids, strict=True):
                call = functools.partial(tok, texts, max_length=LENGTH)
                if not torch.equal(call().input_ids, expected):
                    raise SystemExit(f"the ids are wrong with {values}")
                times = device_times(lambda c=call: [c() for _ in range(repeats)], bench.on_gpu)
                cells = (microseconds(times.get(name, 0) / repeats) for name in names)
                rows[-1].append(" + ".join(cells))
    return table(["Kernels", "Settings", "news × 4,096, µs", "news × 65,536, µs"], rows)


def busy(bench: Bench) -> str:
    from transformers import AutoConfig, AutoModel

    config = AutoConfig.from_pretrained(model_folder(MINI_LM))
    model = AutoModel.from_config(config).to(bench.device, torch.float16).eval()
    tok, rows = bench.tokenizer("auto", MINI_LM), []

    @torch.inference_mode()
    def run(batches: Iterable[Any]) -> float:
        start = time.perf_counter()
        deque((model(**batch) for batch in batches), 0)
        if bench.on_gpu:
            torch.cuda.synchronize()
        return time.perf_counter() - start

    for batch_size in bench.some([256, 1024, 4096]):
        texts = bench.texts("news", max(40 * batch_size, 65_536))
        stream = functools.partial(tok.stream, texts, batch_size=batch_size, max_length=LENGTH)
        ready = list(stream())
        run(ready)
        rows.append([f"{batch_size:,}"])
        for source in (stream, ready.copy):
            seconds = min(run(source()) for _ in range(2))
            times = device_times(lambda source=source: run(source()), bench.on_gpu)
            working = sum(value for name, value in times.items() if "Memcpy" not in name)
            rows[-1] += [number(len(texts) / seconds), f"{working / seconds:.1%}"]
    header = ["Rows in a batch", "`stream`: texts a second", "GPU busy"]
    return table([*header, "Tokenized beforehand: texts a second", "GPU busy"], rows)


TABLES = {
    "gpu-routes": routes,
    "gpu-break-even": break_evens,
    "gpu-uploads": uploads,
    "gpu-kernels": kernels,
    "gpu-busy": busy,
}

if __name__ == "__main__":
    arguments = parse_arguments(
        __doc__, TABLES, rehearse={"action": "store_true", "help": Bench.__doc__}
    )
    if arguments.write and arguments.rehearse:
        raise SystemExit("a rehearsal's figures mean nothing, so --write cannot go with it")
    bench = Bench(arguments.corpus, arguments.rehearse)
    print(machine(bench.on_gpu))
    for name in arguments.tables or TABLES:
        # The kernels' settings are for tuning, and have no place in the docs.
        publish(name, TABLES[name](bench), arguments.write and name != "gpu-kernels")
