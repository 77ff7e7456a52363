"""`profile` beside `encode_ragged`, and `train_new` beside transformers' trainer.

python benchmarks/notebook.py CORPUS_FOLDER [--write] [TABLE ...]
"""

import functools
import random
import time
from pathlib import Path

from extras import seconds, texts_of
from report import number, parse_arguments, publish, table
from workloads import MULTILINGUAL, ROBERTA, T5, UNCASED, XLM_R

import lodestar_torch as lt

ENGLISH = ("news", "wiki", "books", "reviews")
VOCABULARY_SIZE = 30_000


def megabytes(texts: list[str]) -> float:
    return sum(len(text.encode()) for text in texts) / 1e6


def profiling(corpus: Path) -> str:
    cases = {
        UNCASED: ("news", "books", "reviews", "xquad"),
        MULTILINGUAL: ("xquad",),
        XLM_R: ("books", "xquad"),
        ROBERTA: ("news", "books"),
        T5: ("books", "wiki"),
    }
    rows = []
    for model, names in cases.items():
        tok = lt.Tokenizer.from_pretrained(model, device="cpu")
        for name in names:
            texts = texts_of(corpus, name)
            unknown_rate = tok.profile(texts).unknown_rate
            ours, ragged = (
                megabytes(texts) / seconds(functools.partial(method, texts), 9)
                for method in (tok.profile, tok.encode_ragged)
            )
            speeds = number(ours), number(ragged), f"{ours / ragged:.2f}"
            rows.append([f"{name}, {model.split('/')[1]}", f"{unknown_rate:.2%}", *speeds])
    return table(["MB/s", "Unknown tokens", "`profile`", "`encode_ragged`", "Ratio"], rows)


def training(corpus: Path) -> str:
    from transformers import AutoTokenizer

    rows = []
    for label, model, names in [("English", UNCASED, ENGLISH), ("xquad", MULTILINGUAL, ["xquad"])]:
        texts = [text for name in names for text in texts_of(corpus, name)]
        random.Random(0).shuffle(texts)
        unseen, seen = texts[: len(texts) // 10], texts[len(texts) // 10 :]
        tok = lt.Tokenizer.from_pretrained(model, device="cpu")
        train = functools.partial(tok.train_new, seen, VOCABULARY_SIZE, progress=False)
        our_tokens, our_time = len(train().encode_ragged(unseen).ids), seconds(train, 3)

        theirs, start = AutoTokenizer.from_pretrained(model), time.perf_counter()
        theirs = theirs.train_new_from_iterator(seen, VOCABULARY_SIZE, show_progress=False)
        their_time = time.perf_counter() - start
        their_tokens = sum(map(len, theirs(unseen, verbose=False).input_ids))
        times = f"{our_time:.2f}", f"{their_time:.2f}", f"{their_time / our_time:.1f}"
        tokens = f"{our_tokens:,}", f"{their_tokens:,}", f"{our_tokens / their_tokens - 1:+.2%}"
        rows.append([f"{label}, {megabytes(seen):.1f} MB", *times, *tokens])
    header = ["Seconds", "transformers", "Speed-up", "Unseen tokens", "transformers", "Difference"]
    return table([f"{VOCABULARY_SIZE:,} ids", *header], rows)


TABLES = {"profiling": profiling, "train-new": training}

if __name__ == "__main__":
    arguments = parse_arguments(__doc__, TABLES)
    for name in arguments.tables or TABLES:
        publish(name, TABLES[name](arguments.corpus), arguments.write)
