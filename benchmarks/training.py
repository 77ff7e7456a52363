"""Masked and packed batches beside transformers' tokenizer and collators, and chunks.

python benchmarks/training.py CORPUS_FOLDER [--write]
"""

import functools
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

from report import number, parse_arguments, publish, table
from transformers import AutoTokenizer, DataCollatorForLanguageModeling, DataCollatorWithFlattening
from workloads import SIZES, UNCASED, new_texts

import lodestar_torch as lt

MAX_LENGTH, CHUNK_TOKENS = 128, 32
SECONDS = 0.3  # Each figure is the median of the calls that fit in this time, or of one call.
MOST_PEER_ROWS = 256  # transformers takes too long on more.

Job = Callable[[list[str]], Any]


def microseconds(job: Job, texts: list[str]) -> float:
    job(texts)
    times, end = [], time.perf_counter() + SECONDS
    while (start := time.perf_counter()) < end:
        job(texts)
        times.append(time.perf_counter() - start)
    return 1e6 * median(times)


def jobs() -> dict[str, tuple[Job, Job | None]]:
    """Returns each job, from texts to its result, as this package and as transformers do it."""
    tok, theirs = (
        lt.Tokenizer.from_pretrained(UNCASED, device="cpu"),
        AutoTokenizer.from_pretrained(UNCASED),
    )

    def collated(collate: Callable[[list[Any]], Any], **keywords: Any) -> Job:
        def job(texts: list[str]) -> Any:
            columns = theirs(texts, truncation=True, max_length=MAX_LENGTH, **keywords)
            rows = zip(*columns.values(), strict=True)
            return collate([dict(zip(columns, row, strict=True)) for row in rows])

        return job

    masked = functools.partial(lt.Collator, tok, max_length=MAX_LENGTH, mlm_probability=0.15)
    their_masks = functools.partial(DataCollatorForLanguageModeling, theirs)
    special = {"return_special_tokens_mask": True}
    # transformers' collator cannot pad the offsets that it finds words by, so its tokenizer does.
    words = special | {"return_offsets_mapping": True, "padding": True}
    only_masks = {"mask_replace_prob": 1, "random_replace_prob": 0}  # It does no more for words.
    return {
        "Masked": (masked(), collated(their_masks(), **special)),
        "Masked by words": (
            masked(whole_word_mask=True),
            collated(their_masks(whole_word_mask=True, **only_masks), **words),
        ),
        "Packed": (
            functools.partial(tok, max_length=MAX_LENGTH, packed=True),
            collated(DataCollatorWithFlattening(return_flash_attn_kwargs=True)),
        ),
        f"Chunks of {CHUNK_TOKENS}": (functools.partial(tok.chunk, max_tokens=CHUNK_TOKENS), None),
    }


def training(corpus: Path) -> str:
    rows, batches = [], {size: new_texts(corpus, "news", size) for size in SIZES}
    for label, (ours, theirs) in jobs().items():
        for size, texts in batches.items():
            own = microseconds(ours, texts)
            rows.append([f"{label}, news × {size:,}", number(own), "", ""])
            if theirs and size <= MOST_PEER_ROWS:
                peer = microseconds(theirs, texts)
                rows[-1][2:] = number(peer), f"{number(peer / own)}x"
    return table(["Repeated, microseconds a call", "lodestar_torch", "transformers", "Lead"], rows)


if __name__ == "__main__":
    arguments = parse_arguments(__doc__, ["training"])
    publish("training", training(arguments.corpus), arguments.write)
