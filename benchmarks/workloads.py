"""What is timed: each table of the docs, as an interface on some texts."""

import functools
import gzip
import json
import sysconfig
from dataclasses import dataclass
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

UNCASED, MULTILINGUAL = "google-bert/bert-base-uncased", "google-bert/bert-base-multilingual-cased"
XLM_R, T5 = "FacebookAI/xlm-roberta-base", "google-t5/t5-small"
ROBERTA, MODERN_BERT = "FacebookAI/roberta-base", "answerdotai/ModernBERT-base"
ALBERT = "albert/albert-base-v2"
MINI_LM = "sentence-transformers/all-MiniLM-L6-v2"
WARM_UP = "ewt"  # the workloads that time these texts warm up on news
MOST_DISTINCT_ROWS = 7600  # of news
SIZES = (1, 32, 256, 65_536)
CUDA_SIZES = (1, 32, 256, 1024, 4096, 16_384, 65_536, 262_144)
_SHORT_NAMES = {
    **{MULTILINGUAL: "mBERT", XLM_R: "XLM-R", T5: "T5", ALBERT: "ALBERT"},
    **{ROBERTA: "RoBERTa", MODERN_BERT: "ModernBERT"},
}


@dataclass(frozen=True)
class Workload:
    job: str  # a method of the libraries
    texts: str  # a corpus file, `file:language`, or one of those made in `read_rows`
    rows: int
    max_length: int = 128
    model: str = UNCASED
    title: str = ""  # where a table has several jobs

    @property
    def label(self) -> str:
        model = "" if self.model == UNCASED else f", {_SHORT_NAMES[self.model]}"
        length = f", {self.max_length}" * (self.max_length != 128)
        return f"{self.texts} × {self.rows:,}{length}{model}" + f", {self.title}" * bool(self.title)


def at_all_sizes(job: str, texts: str = "news", *rest: Any) -> list[Workload]:
    return [Workload(job, texts, rows, *rest) for rows in SIZES]


TABLES = {
    "call": [
        Workload("padded", "news", 32),
        Workload("padded", "news", 256),
        Workload("padded", "books", 4096),
        Workload("padded", "reviews", 64, 512),
        Workload("padded", "xquad", 64, 512, MULTILINGUAL),
        Workload("padded", "xquad:zh", 64, 512, MULTILINGUAL),
        Workload("padded", "news", 65_536),
    ],
    "other-text": [
        *(Workload("padded", texts, 64, 512) for texts in ("wiki", "code", "urls", "manual")),
        *(
            Workload("padded", texts, 64, 512, MULTILINGUAL)
            for texts in (
                "xquad:ru",
                "xquad:ar",
                "xquad:th",
                "udhr:jpn",
                "udhr:kor",
                "udhr",
            )
        ),
    ],
    "one-text": [
        Workload("one_call", "news", 1, title="the call"),
        Workload("one_call", "ewt", 1, title="the call"),
        Workload("one_ids", "news", 1, title="`encode_to_ids`"),
        Workload("one_count", "news", 1, title="`count_tokens`"),
        Workload("one_tokens", "news", 1, title="`encode_to_tokens`"),
        Workload("one_prefix", "news", 1, 32, title="`encode_prefix`"),
        Workload("one_index", "news", 1, 32, title="`get_index_by_token_count`"),
    ],
    "after-a-step": [Workload("after_step", "news", rows) for rows in SIZES[:3]],
    "arrays": at_all_sizes("arrays"),
    "out": at_all_sizes("into"),
    "pairs": [*at_all_sizes("pairs"), *at_all_sizes("pairs", "news", 128, ROBERTA)],
    "windows": [Workload("windows", "xquad", rows, 384, MULTILINGUAL) for rows in SIZES[:3]],
    "offsets": at_all_sizes("offsets"),
    "split-words": at_all_sizes("words", "ewt"),
    "ragged": at_all_sizes("ragged"),
    "decode-tensor": at_all_sizes("decode_tensor"),
    "decode-lists": at_all_sizes("decode_lists"),
    "adapter": at_all_sizes("lists"),
    "loader-0": [Workload("loader_0", "books", rows) for rows in (32, 256)],
    "loader-2": [
        *(Workload("loader_2", "books", rows) for rows in (32, 256)),
        *(Workload("loader_split_2", "books", rows, title="split mode") for rows in (32, 256)),
    ],
    "stream": at_all_sizes("stream"),
    "unigram": [
        *at_all_sizes("ragged", "news", 512, XLM_R),
        Workload("ragged", "xquad", 64, 512, XLM_R),
        Workload("ragged", "news", 256, 512, T5),
        Workload("ragged", "news", 256, 512, ALBERT),
    ],
    "bpe": [
        *at_all_sizes("ragged", "news", 512, ROBERTA),
        Workload("padded", "news", 32, 128, ROBERTA, "padded"),
        Workload("padded", "books", 4096, 128, ROBERTA, "padded"),
        *(
            Workload("ragged", texts, 64, 8192, ROBERTA)
            for texts in ("reviews", "wiki", "code", "urls", "xquad", "xquad:zh", "udhr")
        ),
        *(Workload("ragged", "news", rows, 512, MODERN_BERT) for rows in (32, 256)),
        *(Workload("ragged", texts, 64, 8192, MODERN_BERT) for texts in ("code", "xquad")),
    ],
    "cuda": [Workload("cuda", "news", rows) for rows in CUDA_SIZES],
}


@functools.cache
def read_rows(corpus: Path, name: str) -> list[dict[str, Any]]:
    if name == "code":
        sources = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))[:100]
        text = "".join(path.read_text(encoding="utf-8") for path in sources)
        return [{"text": text[i : i + 1000]} for i in range(0, len(text), 1000)]
    if name == "manual":
        return [{"text": part} for topic in topics.values() for part in topic.split("\n\n")]
    if name == "urls":
        titles = [row["text"].split()[:6] for row in read_rows(corpus, "news")]
        links = (
            f"https://{words[0]}.example/{i % 97}/{'-'.join(words[1:])}?id={i * 7919:x}"
            for i, words in enumerate(titles)
        )
        return [{"text": link} for link in links]
    file, _, language = name.partition(":")
    with gzip.open(corpus / f"{file}.jsonl.gz", "rt", encoding="utf-8") as lines:
        rows = list(map(json.loads, lines))
    return [row for row in rows if not language or row["lang"].startswith(language)]


def new_texts(corpus: Path, name: str, count: int) -> list[str]:
    """That many texts, each a new object. They repeat if the file is too short."""
    rows = read_rows(corpus, name)
    return [rows[i % len(rows)]["text"].encode().decode() for i in range(count)]


def batches_of(
    corpus: Path, workload: Workload, name: str, most_bytes: float
) -> tuple[list[Any], int]:
    """Batches of new string objects, which nothing has cached anything in, and their UTF-8 size."""
    rows = read_rows(corpus, name)
    if workload.rows > MOST_DISTINCT_ROWS:  # so here even the first pass repeats
        rows = (rows * (workload.rows // len(rows) + 1))[: workload.rows]
    samples, size = [], 0
    for i, row in enumerate(rows):
        text = row["text"]
        sample = {
            "pairs": [rows[i - 1]["text"][:60], text],
            "windows": [row["qas"][0]["question"] if "qas" in row else "Why?", text],
            "words": row.get("words") or text.split(),
        }.get(workload.job, [text])
        encoded = [part.encode() for part in sample]
        size += sum(map(len, encoded))
        parts = [part.decode() for part in encoded]
        samples.append(parts if workload.job in ("pairs", "windows", "words") else parts[0])
        if size > most_bytes:
            break
    batches: list[Any] = [
        samples[i : i + workload.rows] for i in range(0, len(samples), workload.rows)
    ]
    if workload.job in ("pairs", "windows"):
        batches = [tuple(map(list, zip(*batch, strict=True))) for batch in batches]
    return batches, size
