import contextlib
import dataclasses
import pickle
import sqlite3
import subprocess
import sys
from multiprocessing import get_all_start_methods
from pathlib import Path

import numpy as np
import pytest
import torch
from support import as_lists, small
from torch.utils.data import DataLoader

import lodestar_torch as lt

TEXTS = ["hello world", "Unaffable!", "", "a b c d e f g h i j", "é中"]
ROWS = [
    {"text": text, "label": i % 2, "weight": i / 2, "name": f"row {i}"}
    for i, text in enumerate(TEXTS)
]


def test_strings_tuples_and_dicts(tok):
    collate, expected = lt.Collator(tok, max_length=8), as_lists(tok(TEXTS, max_length=8))
    labels = {"labels": [0, 1, 0, 1, 0]}
    assert as_lists(collate(TEXTS)) == expected
    assert as_lists(collate([(row["text"], row["label"]) for row in ROWS])) == expected | labels
    assert as_lists(collate(iter(TEXTS))) == expected
    batch = collate(ROWS)
    assert batch.pop("name") == [row["name"] for row in ROWS]
    assert as_lists(batch) == expected | labels | {"weight": [0, 0.5, 1, 1.5, 2]}


def test_pairs_and_named_keys(tok):
    expected = as_lists(tok(["a"], ["b c"])) | {"labels": [[0.5, 1.0]]}
    label = torch.tensor([0.5, 1.0])
    collate = lt.Collator(tok, text_key="q", text_pair_key="d", label_key="score")
    assert as_lists(collate([{"q": "a", "d": "b c", "score": label}])) == expected
    assert as_lists(collate([("a", "b c", label)])) == expected


@pytest.mark.parametrize(
    ("all_pieces", "first_row"), [(False, [3, -100, -100, 5]), (True, [3, 3, 3, 5])]
)
def test_word_labels(tok, all_pieces, first_row):
    samples = [(["unaffable", "\u200b", "a"], [3, 4, 5]), (["b"], torch.tensor([6]))]
    batch = lt.Collator(tok, label_all_pieces=all_pieces)(samples)
    assert batch.labels.tolist() == [[-100, *first_row, -100], [-100, 6, *[-100] * 4]]


def test_pairs_and_labels_in_other_shapes(tok):
    batch = lt.Collator(tok)([(("a", "b"), 0.5), (("c", ""), 1.0)])
    assert as_lists(batch) == as_lists(tok(["a", "c"], ["b", ""])) | {"labels": [0.5, 1.0]}
    assert batch.labels.dtype == torch.float32
    batch = lt.Collator(tok)([{"text": "a", "label": [1.0, 0.0], "extra": {"n": 1}}])
    assert (batch.labels.tolist(), batch.to("meta").extra["n"].is_meta) == ([[1.0, 0.0]], True)


@pytest.mark.parametrize("label", [0, [1.0, 0.0], [1, 2, 3], "good"])
def test_a_tuple_of_two_texts_is_a_pair_whatever_the_label(tok, label):
    batch = lt.Collator(tok)([(("a", "b"), label)])
    assert batch.input_ids.tolist() == tok("a", "b").input_ids.tolist()
    assert list(map(list, batch.labels) if type(label) is list else batch.labels) == [label]


def test_a_list_is_split_words_whatever_its_length(tok):
    for words in ([], ["a"], ["a", "b"], ["a", "b", "c"]):
        expected = tok([words], is_split_into_words=True).input_ids.tolist()
        assert lt.Collator(tok)([(words, "good")]).input_ids.tolist() == expected
        assert lt.Collator(tok)([(np.array(words, object), 1)]).input_ids.tolist() == expected
        assert lt.Collator(tok, is_split_into_words=True)([words]).input_ids.tolist() == expected
    pair = lt.Collator(tok)([(["a", "b"], ["c"], [5, 6])])
    assert pair.labels.tolist() == [[-100, 5, 6, -100, -100, -100]]
    with pytest.raises(TypeError, match="not a list of words"):
        lt.Collator(tok, is_split_into_words=True)([("a", "good")])


def test_rows_with_named_fields_are_read_by_name(tok):
    import pandas as pd

    table = pd.DataFrame({"label": ["good"], "text": ["a b"]})
    with contextlib.closing(sqlite3.connect(":memory:")) as database:
        database.row_factory = sqlite3.Row
        rows = [
            table.iloc[0],
            next(table.itertuples(index=False)),
            table.to_records(index=False)[0],
            dataclasses.make_dataclass("Row", ["label", "text"])("good", "a b"),
            database.execute("select 'good' as label, 'a b' as text").fetchone(),
        ]
    batch = lt.Collator(tok)(rows)
    assert batch.pop("labels") == ["good"] * len(rows)
    assert as_lists(batch) == as_lists(tok(["a b"] * len(rows)))


@pytest.mark.parametrize("default", [torch.bfloat16, torch.float16, torch.float32, torch.float64])
def test_labels_keep_their_values_under_any_default_dtype(tok, default):
    collate, value = lt.Collator(tok), 0.1 if default == torch.float64 else 1234.5
    torch.set_default_dtype(default)
    try:
        for labels in ([value, 1], [1, value], [np.int64(1), value], [[1, value], [value, 2]]):
            assert collate([("a", label) for label in labels]).labels.tolist() == labels
        assert collate([(["a"], [value])]).labels.tolist() == [[-100, value, -100]]
        assert collate([{"text": "a", "n": n} for n in (1, value)]).n.tolist() == [1, value]
        nested = collate([("a", {"n": [n]}) for n in (np.int64(1), value)])
        assert nested.labels["n"][0].tolist() == [1, value]
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize("matcher", ["cpu", "triton"])
def test_a_batchs_tensors_change_independently(cuda, matcher):
    batch = lt.Collator(small(cuda | {"matcher": matcher}), **cuda)(["a b"])
    assert len({tensor.untyped_storage().data_ptr() for tensor in batch.values()}) == 1
    loss = torch.nn.Embedding(999, 2, device=batch.input_ids.device)(batch.input_ids).sum()
    batch.attention_mask[:, 0] = 0
    loss.backward()
    batch.labels = batch.input_ids
    assert batch["labels"] is batch["input_ids"]


def test_fields_follow_their_windows(tok):
    samples = [
        {"text": list("abc"), "label": [1, 2, 3], "id": "x", "n": 7},
        {"text": ["d"], "label": [4], "id": "y", "n": 8},
    ]
    batch = lt.Collator(tok, max_length=4, return_overflowing_tokens=True)(samples)
    assert batch.labels[:, 1:3].tolist() == [[1, 2], [3, -100], [4, -100]]
    assert (batch.id, batch.n.tolist()) == (["x", "x", "y"], [7, 7, 8])


@pytest.mark.parametrize(
    ("samples", "error", "message"),
    [
        ([{"sentence": "a"}], KeyError, "sample 0 has no 'text'.*sentence"),
        ([{"text": "a", "label": 1}, {"text": "b"}], KeyError, "sample 1 has no 'label'"),
        ([("a", 1), ("b",)], TypeError, "sample 1"),
        ([("a", 1), (None, 1)], TypeError, "row 1"),
        ([(["a", "b"], [1])], ValueError, "2 words, but 1 labels"),
        ("one text", TypeError, "batch_size"),
        ([{"text": "a"}, {"text": "b", "label": 1}], KeyError, "sample 0 has no 'label'"),
        ([{"text": "a", "label": 1, "labels": 2}], ValueError, "both 'label' and 'labels'"),
        ([["a", "b"]], TypeError, "sample 0 has no shape.*A sample is a str"),
        ([np.array(["a", "b"])], TypeError, "sample 0 has no shape"),
        (["a", ("b", 1)], TypeError, "row 1 of texts must be a str"),
        ([("b", 1), "a"], TypeError, "sample 1 has another shape"),
        ([("a", 1), ("b", "c", 1)], TypeError, "sample 1 has another shape"),
        ([("a", "b", "c", 1)], TypeError, "sample 0 has no shape"),
        ([(("a", "b", "c"), 1)], TypeError, "row 0 .* not text"),
        ([(("a", "b"), 1), (["a", "b"], 1)], TypeError, "row 1 .* not like row 0"),
        ([("a", "good", [1]), ("a", 1, [1])], TypeError, "row 1 .* not text"),
        ([([["a"], ["b"]], 1)], TypeError, "row 0 .* not text"),
        ([(["a"], 1), (["b"], [1])], TypeError, "sample 0 has one label"),
        ([{"text": "a", "extra": None}], TypeError, "'extra'"),
    ],
)
def test_bad_samples(tok, samples, error, message):
    with pytest.raises(error, match=message):
        lt.Collator(tok)(samples)


def test_bad_keywords_fail_before_any_worker_starts(tok):
    with pytest.raises(TypeError, match="max_len"):
        lt.Collator(tok, max_len=3)


@pytest.fixture(scope="module")
def whole_batches(tok):
    sets = [(text, 1) for text in TEXTS], [(t.split(), [1] * len(t.split())) for t in TEXTS]
    return [(samples, as_lists(lt.Collator(tok, max_length=8)(samples))) for samples in sets]


def test_split_mode(whole_batches, where):
    tok = small(where)
    for samples, expected in whole_batches:
        collate = lt.Collator(tok, max_length=8, split=True)
        batch = collate.finish(pickle.loads(pickle.dumps(collate(samples))))
        assert batch.input_ids.device.type == batch.labels.device.type == where["device"]
        assert as_lists(batch) == expected


def test_only_its_own_collator_finishes_a_batch(tok):
    with pytest.raises(ValueError, match="another tokenizer"):
        lt.Collator(small(), split=True).finish(lt.Collator(tok, split=True)(["a"]))


LOADED_LATE = """
import sys
from lodestar_torch._jit import compile as jit
from support import small
from unigram import create, trained
import lodestar_torch as lt

def refuse(function, build):
    sys.exit(f"{function.__name__} would be compiled in a worker")

model, split = sys.argv[1], sys.argv[2] == "True"
tok = create(trained()) if model == "unigram" else small()
windows = {"max_length": 8, "return_overflowing_tokens": True, "return_offsets_mapping": True}
collators = [lt.Collator(tok, split=split, **k) for k in ({}, windows, {"packed": True})]
masked = {"mlm_probability": 0.5, "whole_word_mask": True, "packed": True}
masking = lt.Collator(tok, split=split, **masked) if tok.masking_token else collators[0]
jit.cached = refuse
for collate in collators:
    for samples in (["hello " * 99] * 3000, [("a", "b", 1)], [(["a", "b"], [1, 2])]):
        collate(samples)
masking(["hello " * 99] * 3000)
"""


@pytest.mark.parametrize(
    ("model", "split"), [("wordpiece", False), ("wordpiece", True), ("unigram", False)]
)
def test_a_collator_loads_every_kernel_that_its_workers_need(model, split):
    """A fresh process shows each first use of a kernel, however warm the disk's cache is."""
    command = [sys.executable, "-c", LOADED_LATE, model, str(split)]
    subprocess.run(command, cwd=Path(__file__).parents[1], check=True)


class Watched:
    """Reports, from inside a worker, whether it started CUDA."""

    def __init__(self, collate):
        self.collate = collate

    def __call__(self, samples):
        return self.collate(samples), torch.cuda.is_initialized()


@pytest.mark.filterwarnings("ignore:.*pin_memory")
@pytest.mark.parametrize("split", [False, True])
@pytest.mark.parametrize("method", [None, *get_all_start_methods()])
def test_in_a_data_loader(method, split):
    tok = small({"device": None})
    expected = [as_lists(tok(TEXTS[i : i + 2], max_length=8)) for i in (0, 2, 4)]
    tok(["hello " * 100] * 2000)  # so the parent has used its threads, and its GPU if it has one
    collate = lt.Collator(tok, max_length=8, split=split)
    workers = {"num_workers": 1, "multiprocessing_context": method, "persistent_workers": True}
    loader = DataLoader(
        TEXTS, 2, collate_fn=Watched(collate), pin_memory=True, **workers if method else {}
    )
    for _ in range(2):
        batches, strayed = zip(*loader, strict=True)
        batches = [collate.finish(batch) for batch in batches] if split else batches
        assert list(map(as_lists, batches)) == expected
        assert not (method and any(strayed))
        assert "hello" in batches[0]._repr_html_()


def test_a_worker_sends_one_storage(tok):
    [batch] = DataLoader(ROWS, 5, collate_fn=lt.Collator(tok), num_workers=1)
    names = ("input_ids", "attention_mask", "token_type_ids")
    assert len({batch[name].untyped_storage().data_ptr() for name in names}) == 1
    batch["attention_mask"] = batch["attention_mask"] * 2
    assert pickle.loads(pickle.dumps(batch)).attention_mask.max() == 2


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
@pytest.mark.parametrize("value", [0, 255, 256, 65_535, 65_536, -100, -(2**31), 2**31 - 1])
def test_a_batch_is_narrowed_for_the_pipe_and_comes_out_the_same(tok, monkeypatch, dtype, value):
    monkeypatch.setattr("lodestar_torch.integrations.collate.in_loader_worker", lambda: True)
    batch = lt.Collator(tok, dtype=dtype)(["hello " * 500, "a"] * 4)
    batch.input_ids[0, 1] = value
    data = pickle.dumps(batch)
    assert len(data) < 7 * batch.input_ids.numel()
    copy = pickle.loads(data)
    assert as_lists(copy) == as_lists(batch)
    assert {tensor.dtype for tensor in copy.values()} == {dtype}
