"""Compares every text of a corpus with transformers, for each model that the package must load.

    python scripts/check_corpus.py CORPUS_FOLDER [--matcher M] [--device D] [--rows N] [MODEL ...]

The folder holds gzipped JSON Lines files whose rows have `text`, and perhaps `words` or `qas`.
"""

import argparse
import gzip
import json
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import sentencepiece
import transformers
from huggingface_hub import hf_hub_download

import lodestar_torch as lt

WORDPIECE = [
    "google-bert/bert-base-uncased",
    "google-bert/bert-base-cased",
    "google-bert/bert-base-multilingual-cased",
    "google-bert/bert-base-chinese",
    "sentence-transformers/all-MiniLM-L6-v2",
    "sentence-transformers/all-mpnet-base-v2",
    "dslim/bert-base-NER",
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
]
# These Unigram models follow transformers exactly. Those in UNIGRAM follow `sentencepiece`.
EXACT_UNIGRAM = ["albert/albert-base-v2"]
UNIGRAM = {
    "FacebookAI/xlm-roberta-base": "sentencepiece.bpe.model",
    "google-t5/t5-small": "spiece.model",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2": "sentencepiece.bpe.model",
}
BPE = ["FacebookAI/roberta-base", "answerdotai/ModernBERT-base"]
MODELS = [*WORDPIECE, *BPE, *EXACT_UNIGRAM, *UNIGRAM]
BATCH = 256


def calls(rows: list[dict[str, Any]]) -> Iterator[tuple[list[Any], dict[str, Any]]]:
    texts = [row["text"] for row in rows]
    yield [texts], {}
    yield [texts], {"return_offsets_mapping": True}
    yield [texts], {"max_length": 32, "truncation": True}
    windows = {"max_length": 48, "stride": 8, "return_overflowing_tokens": True}
    yield [texts], {"truncation": True, "return_offsets_mapping": True, **windows}
    if "words" in rows[0]:
        yield (
            [[row["words"] for row in rows]],
            {"is_split_into_words": True, "return_offsets_mapping": True},
        )
    if "qas" in rows[0]:
        # In Thai, a whole question can take more bytes, and so more BPE tokens, than a row holds.
        questions = [row["qas"][0]["question"][:60] for row in rows]
        windows = {"max_length": 384, "stride": 64, "return_overflowing_tokens": True}
        yield (
            [questions, texts],
            {"truncation": "only_second", "return_offsets_mapping": True, **windows},
        )


def is_same(tensor: Any, rows: list[Any]) -> bool:
    return np.array_equal(tensor.cpu().numpy(), np.array(rows))


def differences(tok: Any, oracle: Any, rows: list[dict[str, Any]]) -> int:
    wrong = 0
    for arguments, keywords in calls(rows):
        ours, theirs = tok(*arguments, **keywords), oracle(*arguments, padding=True, **keywords)
        wrong += sum(not is_same(tensor, theirs[name]) for name, tensor in ours.items())
        if ours.alignment is not None:
            wrong += sum(ours.word_ids(i) != theirs.word_ids(i) for i in range(len(ours.input_ids)))
        has_answers = keywords.get("truncation") == "only_second"
        for i, sample in enumerate(ours["overflow_to_sample_mapping"] if has_answers else ()):
            start = rows[sample]["qas"][0]["start"]
            wrong += ours.char_to_token(i, start, 1) != theirs.char_to_token(i, start, 1)
    ids = oracle([row["text"] for row in rows])["input_ids"]
    return wrong + sum(map(str.__ne__, tok.decode_batch(ids), oracle.batch_decode(ids)))


def unigram_differences(tok: Any, oracle: Any, judge: Any, texts: list[str]) -> tuple[int, int]:
    """Counts the texts that differ from `sentencepiece`, and those where transformers does."""
    ids, bounds = tok.encode_ragged(texts, add_special_tokens=False)
    ours = [row.tolist() for row in ids.split(bounds.diff().tolist())]
    expected = [[tok.token_to_id(judge.id_to_piece(i)) for i in row] for row in judge.encode(texts)]
    theirs = oracle(texts, add_special_tokens=False)["input_ids"]
    return sum(map(list.__ne__, ours, expected)), sum(map(list.__ne__, expected, theirs))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("--matcher", default="auto")
    parser.add_argument("--device")
    parser.add_argument("--rows", type=int, help="only so many of each file")
    arguments = parser.parse_intermixed_args()
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    files = {}
    for path in sorted(arguments.corpus.glob("*.jsonl.gz")):
        with gzip.open(path, "rt", encoding="utf-8") as lines:
            files[path.name.split(".")[0]] = list(map(json.loads, lines))[: arguments.rows]
    failed = not files
    for model in arguments.models:
        oracle = transformers.AutoTokenizer.from_pretrained(model)
        if model in UNIGRAM:
            tok = lt.SentencePieceTokenizer.from_pretrained(model, device=arguments.device)
            judge = sentencepiece.SentencePieceProcessor(hf_hub_download(model, UNIGRAM[model]))
            counts = {
                name: unigram_differences(tok, oracle, judge, [row["text"] for row in rows])
                for name, rows in files.items()
            }
            wrong = {name: pair[0] for name, pair in counts.items()}
            note = (
                "; where transformers differs from sentencepiece: "
                f"{ {n: c[1] for n, c in counts.items()} }"
            )
        else:
            # A typed special token must match, as it does in transformers.
            options = {"split_on_special_tokens": True} if model in EXACT_UNIGRAM else {}
            options["matcher"] = arguments.matcher if model not in EXACT_UNIGRAM + BPE else "auto"
            tok, note = lt.Tokenizer.from_pretrained(model, device=arguments.device, **options), ""
            wrong = {
                name: sum(
                    differences(tok, oracle, rows[i : i + BATCH])
                    for i in range(0, len(rows), BATCH)
                )
                for name, rows in files.items()
            }
        print(f"{model} ({tok.matcher} matcher), differences: {wrong}{note}", flush=True)
        failed |= any(wrong.values())
    sys.exit(failed)


if __name__ == "__main__":
    main()
