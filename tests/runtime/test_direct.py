"""Direct calls give what the whole pipeline gives, and leave no memory behind."""

import copy
import gc
import io
import pickle
import random
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from support import small
from unigram import create, trained

import lodestar_torch as lt
from lodestar_torch.models.bpe.vocabulary import ALPHABET
from lodestar_torch.runtime import output
from lodestar_torch.runtime.lists import as_lists, ids_as_list
from lodestar_torch.runtime.pipeline import Pipeline
from lodestar_torch.text.inputs import SINGLES, gather

TESTS = Path(__file__).parents[1]
MODELS = {
    "wordpiece": small,
    "unigram": lambda: create(trained()),
    "bpe": lambda: lt.ByteLevelBPETokenizer.create({c: i for i, c in enumerate(ALPHABET)}, []),
}
FINISHES = {"batch": output.padded, "ragged": output.ragged, "lists": as_lists}
WORDS = ["hello", "Wörld", "a", ",", "[SEP]", "中文", "😀", "helloworld" * 3, "\ud800", "  "]
TEXTS = ["hello world", "a"]


def random_texts(rng, count):
    return ["a " + " ".join(rng.choices(WORDS, k=rng.randint(0, 12))) for _ in range(count)]


def random_keywords(rng, kind):
    choices = {
        "max_length": [None, 9, 16],
        "truncation_side": ["left", "right"],
        "add_special_tokens": [True, False],
        "dtype": [torch.int32, torch.int64],
        "return_special_tokens_mask": [True, False],
        "return_attention_mask": [True, False],
        "padding": [False],
    }
    if kind == "batch":
        choices["padding"], choices["pad_to_multiple_of"] = [True], [None, 8]
        choices["padding_side"], choices["return_tensors"] = ["left", "right"], ["pt", "np"]
    keywords = {name: rng.choice(values) for name, values in choices.items()}
    if kind == "batch" and keywords["max_length"] and rng.random() < 0.3:
        keywords["padding"] = "max_length"
    return keywords


def described(value):
    """All that a caller could tell apart, as plain data."""
    if isinstance(value, dict):
        entries = [(name, described(entry)) for name, entry in value.items()]
        return type(value), getattr(value, "_maker", 0), entries
    if isinstance(value, tuple):
        return list(map(described, value))
    if isinstance(value, torch.Tensor):
        return value.dtype, value.shape, value.is_contiguous(), value.device, value.tolist()
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.flags.carray, value.tolist()
    return value


@pytest.mark.parametrize("threads", ["one", "several"])
@pytest.mark.parametrize("kind", FINISHES)
@pytest.mark.parametrize("model", MODELS)
def test_a_direct_call_equals_the_whole_pipeline(request, monkeypatch, model, kind, threads):
    if threads == "several":
        request.getfixturevalue("tiny_chunks")
    else:
        monkeypatch.setattr("lodestar_torch._jit.threads.SHORT_BREAK", -1)
    pipeline, rng = MODELS[model]().pipeline, random.Random(0)
    for _ in range(150):
        rows, keywords = rng.randint(1, 5), random_keywords(rng, kind)
        inputs = gather(random_texts(rng, rows), rng.choice([None, random_texts(rng, rows)]))
        settled = pipeline.request(inputs.shape, **keywords)
        expected = pipeline.run(inputs, settled, None, FINISHES[kind])
        result = pipeline.direct(kind, inputs.shape, "cpu", **keywords)(inputs.strings)
        assert described(result) == described(expected)


@pytest.mark.parametrize("model", MODELS)
def test_one_text_gives_the_same_ids_and_count(model):
    pipeline = MODELS[model]().pipeline
    for text in ["", " ", *random_texts(random.Random(1), 100)]:
        for adds in (True, False):
            settled = pipeline.request(SINGLES, add_special_tokens=adds)
            expected = pipeline.run(gather(text), settled, None, ids_as_list)
            assert pipeline.direct("ids", SINGLES, "cpu", add_special_tokens=adds)(text) == expected
            count = pipeline.direct("count", SINGLES, "cpu", add_special_tokens=adds)(text)
            assert count == len(expected)


def test_each_interface_makes_a_direct_call(monkeypatch):
    tok = small()
    adapter, collate = tok.as_transformers(), lt.Collator(tok)

    def results():
        return described((
            tok(TEXTS), tok("a"), tok(tuple(TEXTS)), tok("a", TEXTS), tok([("a", "b")]),
            tok(TEXTS, return_tensors="np"), tuple(tok.encode_ragged(TEXTS)),
            tok.encode_to_ids("a"), tok.count_tokens(""), collate([("a", 1)]), *tok.stream(TEXTS),
            adapter(TEXTS).data, adapter(TEXTS, padding=True, return_tensors="pt").data,
        ))  # fmt: skip

    expected = results()
    monkeypatch.setattr(Pipeline, "run", None)
    assert results() == expected


def test_what_is_not_ordinary_still_raises_or_warns():
    class Reversed(list):
        def __iter__(self):
            return reversed(self)

    tok = small({"device": "cpu", "model_max_length": 4})
    assert tok(TEXTS[::-1]).input_ids.tolist() == tok(Reversed(TEXTS)).input_ids.tolist()
    assert tok("", add_special_tokens=False).input_ids.shape == (1, 0)
    assert tok.encode_ragged([""], add_special_tokens=False).ids.shape == (0,)
    with pytest.warns(UserWarning, match="limit of 4 tokens"):
        tok(["a a a"])
    refused = [
        (lambda: tok(["a", None]), TypeError, "row 1 of texts must be a str"),
        (lambda: tok.encode_to_ids(["a"]), TypeError, "text must be a str"),
        (lambda: tok(TEXTS, max_positions=7), ValueError, "max_positions=7"),
        (lambda: tok(TEXTS, padding="max_length", max_length=1 << 62), ValueError, "max_positions"),
        (lambda: tok(TEXTS, padding=False), ValueError, "differ in length"),
    ]
    for call, error, message in refused:
        tok(TEXTS)  # An error drops the scratch, without which there is no direct call.
        with pytest.raises(error, match=message):
            call()


def test_a_tensor_outlives_its_batch_and_its_tokenizer():
    tok = small()
    expected = tok(TEXTS).attention_mask.tolist()
    mask = tok(TEXTS).attention_mask
    others = [tok(["hello", "a a"]) for _ in range(50)]
    for batch in others:
        batch.attention_mask.fill_(7)
    del tok, others, batch
    gc.collect()
    torch.save(mask, file := io.BytesIO())
    saved = torch.load(io.BytesIO(file.getvalue()))
    for same in (mask, saved, copy.deepcopy(mask), pickle.loads(pickle.dumps(mask))):
        assert same.tolist() == expected
    assert mask.share_memory_().tolist() == expected


def test_nothing_leaks_whichever_thread_drops_a_result():
    tok = small()
    adapter = tok.as_transformers()

    def work():
        with ThreadPoolExecutor(2) as pool:
            for _ in range(500):
                results = [*tok(TEXTS).values(), *tok.encode_ragged(TEXTS)]
                pool.submit(results[:2].clear)
                tok(TEXTS, return_tensors="np"), adapter(TEXTS), tok.encode_to_ids("a " * 300)
                tok.count_tokens("a " * 300), tok.count_tokens(TEXTS)

    def references():
        gc.collect()
        scratch = tok.pipeline._idle[-1]
        return [*map(sys.getrefcount, (scratch.filling, tok.pipeline.key, TEXTS, TEXTS[0]))]

    work()
    before = references()
    tracemalloc.start()
    try:
        work()
        assert references() == before
        assert tracemalloc.get_traced_memory()[0] < 8000  # One leaked int for each call is 14,000.
    finally:
        tracemalloc.stop()


def test_no_finalizer_runs_inside_a_direct_call():
    """A finalizer that tokenized there would overwrite the scratch that the call is reading."""
    tok = small()
    adapter, texts = tok.as_transformers(), random_texts(random.Random(2), 20)
    expected, thresholds = described((adapter(texts).data, tok(texts))), gc.get_threshold()

    def tokenize(*_):
        adapter(["a"]), tok(["a"])

    tokenize()
    gc.callbacks.append(tokenize)
    gc.set_threshold(1, 1 << 30, 1 << 30)
    try:
        results = [(adapter(texts).data, tok(texts)) for _ in range(20)]
    finally:
        gc.set_threshold(*thresholds)
        gc.callbacks.remove(tokenize)
    assert all(described(result) == expected for result in results)


TRACED = """
import torch, tracemalloc
from support import small
torch.set_num_threads(2)
tok = small()
tok(["hello"] * 10_000)
tracemalloc.start()
for words in range(1, 200):  # The helper's buffers keep having to grow.
    assert tok.encode_ragged(["a " * words] * 300).ids.shape == (300 * (words + 2),)
"""


def test_helpers_do_not_wait_for_the_gil_under_tracemalloc():
    subprocess.run([sys.executable, "-c", TRACED], cwd=TESTS, check=True, timeout=120)


def test_an_error_counts_the_template_of_a_list_of_pairs():
    with pytest.raises(ValueError, match="template's 3 special tokens"):
        small()([("a", "b")], max_length=1)


@pytest.mark.parametrize("method", ["__call__", "encode_ragged"])
def test_a_traced_graph_does_not_change_its_own_constant(method):
    from torch.fx.experimental.proxy_tensor import make_fx

    tok = small()

    def ids():
        result = getattr(tok, method)(TEXTS)
        return result.ids if method == "encode_ragged" else result.input_ids

    expected = (ids() + 1).tolist()
    graph = make_fx(lambda x: x + ids().add_(1))(torch.tensor(0))
    assert graph(torch.tensor(0)).tolist() == graph(torch.tensor(0)).tolist() == expected
    gradient = torch.func.grad(lambda x: (x * ids().fill_(2)).mean())(torch.tensor(1.0))
    assert gradient.item() == pytest.approx(2)


COMPILED = """
import torch
from support import small
tok = small()
def lengths(texts):
    padded, ragged = tok(texts).attention_mask.sum(1), tok.encode_ragged(texts).bounds.diff()
    return padded + ragged + tok.count_tokens("a")
for _ in range(3):
    assert torch.compile(lengths, backend="eager")(["a", "a a"]).tolist() == [7, 9]
"""


def test_kernels_load_inside_torch_compile():
    subprocess.run([sys.executable, "-c", COMPILED], cwd=TESTS, check=True)


def test_the_adapter_warns_of_a_long_list_without_encoding_it_again(monkeypatch):
    adapter, warned = small().as_transformers(), []
    expected = adapter(TEXTS).data
    adapter.model_max_length = 3
    monkeypatch.setattr(Pipeline, "run", None)
    monkeypatch.setattr(
        type(adapter),
        "_eventual_warn_about_too_long_sequence",
        lambda _, ids, *rest: warned.append(len(ids)),
    )
    assert adapter(TEXTS).data == expected
    assert warned == [4]
