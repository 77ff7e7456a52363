"""A small vocabulary, text that stresses it, and the oracle to compare with."""

import functools
import multiprocessing
import os
import random
import string

import pytest
import torch
from hypothesis import settings
from hypothesis import strategies as st

TRITON_DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
UNCASED = "google-bert/bert-base-uncased"

SPECIAL = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
_CHARS = [*string.ascii_letters[:-6], *"0123", *string.punctuation, *"éÉßσςдДж中文字—«‿한한กา😀𐐨"]
_LONGER = [
    "hello",
    "world",
    "the",
    "un",
    "aff",
    "able",
    "ing",
    "ab",
    "abc",
    "abcd",
    "дж",
    "a" * 17,
    "ab" * 20,
]
PIECES = [*SPECIAL, *_CHARS, *_LONGER, *(f"##{piece}" for piece in _CHARS + _LONGER)]
IDS = {piece: i for i, piece in enumerate(PIECES)}

FRAGMENTS = [
    *_LONGER,
    *SPECIAL,
    *"     \t\n\r\x00\x0b\x1f\x7f\x85\xa0\xad\u200b\u2028\u3000\ufffd\ue000\u0301\u0903",
    *".,'[]#_<>—«‿≠éÉßΣİДжZ9中文丽\uf900\U0002f800한กา😀𐐀\U0001d15e",
    *["Hello", "unaffable", "[cls]", "[MA", "SK]", "##"],
    *["a" * 15, "b" * 16, "c" * 31, "д" * 50, "x" * 49],
]  # fmt: skip
texts = st.lists(st.sampled_from(FRAGMENTS), max_size=30).map("".join)


def random_text(rng: random.Random, fragments: int) -> str:
    return "".join(rng.choices(FRAGMENTS, k=fragments))


def examples_for(where):
    """Triton's interpreter is slow, so it gets fewer examples."""
    interpreted = where["matcher"] == "triton" and where["device"] == "cpu"
    return settings(max_examples=settings().max_examples // (10 if interpreted else 1))


def small_oracle(**keywords):
    from transformers import BertTokenizer

    return BertTokenizer(vocab=dict(IDS), **keywords)


def small(where=None, **options):
    import lodestar_torch as lt

    options.setdefault("lower_case_before_tokenization", True)
    vocabulary = lt.WordPieceVocabulary(PIECES)
    return lt.BertTokenizer.create(
        vocabulary, lt.BertOptions(**options), **where or {"device": "cpu"}
    )


running = {}  # conftest.py keeps the current test here.


def from_hub(function):
    """Caches a function that needs the Hub, and fails any test that uses it without the mark."""
    cached = functools.cache(function)

    @functools.wraps(function)
    def checked(*args, **kwargs):
        assert not running or running["test"].get_closest_marker("hub"), "add @pytest.mark.hub"
        return cached(*args, **kwargs)

    return checked


@from_hub
def hub_folder(name, weights=False):
    """A model's files. Without the Hub or a cached copy the test is skipped, except in CI."""
    from huggingface_hub import snapshot_download

    patterns = ["*.json", "*.txt", "*.model", *["model.safetensors"] * weights]
    try:
        return snapshot_download(
            name, allow_patterns=patterns, ignore_patterns=["onnx/*", "openvino/*", "coreml/*"]
        )
    except OSError as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(f"{name} is not available: {error}")


@from_hub
def pretrained(name, matcher="cpu", device="cpu"):
    import lodestar_torch as lt

    return lt.Tokenizer.from_pretrained(hub_folder(name), matcher=matcher, device=device)


@from_hub
def pretrained_oracle(name):
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(hub_folder(name))


def in_a_forked_child(work):
    """Whether `work` returns a true value there, within a minute."""
    context = multiprocessing.get_context("fork")
    child = context.Process(target=lambda: os._exit(not work()), daemon=True)
    child.start()
    child.join(60)
    return child.exitcode == 0


def as_lists(batch):
    return {name: v if type(v) is int else v.tolist() for name, v in batch.items()}


def assert_same(tok, oracle, *texts, **keywords):
    """Compares every output, and the word and sequence ids if there are any."""
    ours = tok(*texts, **keywords)
    keywords.setdefault("padding", True)
    keywords.setdefault("return_token_type_ids", "token_type_ids" in ours)
    if "max_length" in keywords:
        keywords.setdefault("truncation", True)
    oracle.truncation_side = keywords.pop("truncation_side", "right")
    theirs = oracle(*texts, **keywords)
    oracle.truncation_side = "right"
    expected = dict(theirs)
    if "offset_mapping" in expected:
        expected["offset_mapping"] = [list(map(list, row)) for row in expected["offset_mapping"]]
    assert as_lists(ours) == expected
    if ours.alignment is not None:
        for row in range(len(ours.input_ids)):
            assert ours.word_ids(row) == theirs.word_ids(row)
            assert ours.sequence_ids(row) == theirs.sequence_ids(row)
    return ours, theirs
