"""Prints a hash of each model's results on part of a corpus, so that two machines can be compared.

python scripts/digest_corpus.py CORPUS_FOLDER MODEL_FOLDER ...
python scripts/digest_corpus.py CORPUS_FOLDER --download    # prints the folders of the usual models
"""

import gzip
import hashlib
import json
import sys
import warnings
from pathlib import Path

import lodestar_torch as lt

ROWS_PER_FILE = 200


def download() -> None:
    from check_corpus import MODELS
    from huggingface_hub import snapshot_download

    for model in MODELS:
        print(snapshot_download(model, allow_patterns=["token*.json", "config.json", "*.txt"]))


def digest(folder: str, texts: list[str]) -> str:
    tok = lt.Tokenizer.from_pretrained(folder, device="cpu")
    windows = tok(
        texts, max_length=64, stride=8, return_overflowing_tokens=True, return_offsets_mapping=True
    )
    ragged = tok.encode_ragged(texts)
    result = hashlib.sha256("\n".join(tok.decode_batch(ragged)).encode())
    small = [tok(texts[i : i + 8], max_length=64).input_ids for i in range(0, len(texts), 8)]
    for tensor in (*ragged, *windows.values(), windows.word_ids_tensor(), *small):
        result.update(tensor.numpy().tobytes())
    return result.hexdigest()


def main() -> None:
    corpus, *folders = sys.argv[1:]
    if folders == ["--download"]:
        return download()
    warnings.simplefilter("ignore")
    texts = []
    for path in sorted(Path(corpus).glob("*.jsonl.gz")):
        with gzip.open(path, "rt", encoding="utf-8") as file:
            lines = file.readlines()
        texts += [json.loads(line)["text"] for line in lines[:: len(lines) // ROWS_PER_FILE + 1]]
    if not texts:
        sys.exit(f"{corpus} holds no texts")
    for folder in folders:
        print(folder, digest(folder, texts), flush=True)


if __name__ == "__main__":
    main()
