"""Containers that are accepted, and the errors for what is not."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from support import PIECES, as_lists, small

import lodestar_torch as lt

TEXTS = ["hello world", "é中"]


@pytest.mark.parametrize(
    "container",
    [
        tuple,
        iter,
        np.array,
        pa.array,
        lambda texts: np.array(texts, object),
        lambda texts: pd.Series(texts, index=[7, 3]),
        lambda texts: (np.str_(text) for text in texts),
    ],
)
def test_any_iterable_of_str(tok, container):
    assert as_lists(tok(container(TEXTS), container(TEXTS))) == as_lists(tok(TEXTS, TEXTS))


def test_pairs_as_tuples(tok):
    assert as_lists(tok([("a", "b"), ["c", ""]])) == as_lists(tok(["a", "c"], ["b", ""]))


@pytest.mark.parametrize(
    ("item", "named"),
    [
        (None, "None"),
        (float("nan"), "nan"),
        (b"x", "bytes"),
        (3, "int"),
        (["a"], "is_split_into_words"),
    ],
)
def test_an_item_that_is_not_text(tok, item, named):
    with pytest.raises(TypeError, match=f"row 1 of texts .*{named}"):
        tok(["fine", item])
    with pytest.raises(TypeError, match="row 1 of text_pair"):
        tok(TEXTS, ["fine", item])
    with pytest.raises(TypeError, match="word 2 in row 1 of texts"):
        tok([["a"], ["a", "b", item]], is_split_into_words=True)


@pytest.mark.parametrize("texts", [None, 3, b"bytes", {"text": "a"}, pd.DataFrame({"text": TEXTS})])
def test_what_is_no_collection_of_texts(tok, texts):
    with pytest.raises(TypeError, match=r"^texts "):
        tok(texts)


@pytest.mark.parametrize(
    ("keywords", "error", "message"),
    [
        ({"max_len": 3}, TypeError, "max_len"),
        ({"max_length": 1}, ValueError, "below the template"),
        ({"max_length": -1}, ValueError, "at least 0"),
        ({"max_length": "8"}, TypeError, "max_length must be an int"),
        ({"truncation": True}, ValueError, "need max_length"),
        ({"padding": "max_length"}, ValueError, "need max_length"),
        ({"padding": "max"}, ValueError, "padding must be one of"),
        ({"padding": False}, ValueError, "encode_ragged"),
        ({"truncation_side": "up"}, ValueError, "truncation_side"),
        ({"max_length": 4, "stride": 2}, ValueError, "below the window"),
        ({"max_length": 3, "truncation": "only_second"}, ValueError, "row 1.*too short"),
        ({"pad_to_multiple_of": 0}, ValueError, "pad_to_multiple_of"),
        ({"return_tensors": "tf"}, ValueError, "as_transformers"),
        ({"dtype": torch.float32}, ValueError, "dtype"),
        ({"device": "gpu"}, ValueError, "device='gpu'"),
        ({"text_pair": ["one"]}, ValueError, "2 rows, but text_pair has 1"),
        ({"is_split_into_words": True, "text_pair": "a"}, TypeError, "lists of words"),
    ],
)
def test_bad_keywords(tok, keywords, error, message):
    with pytest.raises(error, match=message):
        tok(["a", "a b c"], **keywords)


def test_a_huge_batch_is_refused_before_it_is_allocated(tok):
    with pytest.raises(ValueError, match=r"row 70000.*max_length.*stream"):
        tok([*["a"] * 70_000, "a " * 500_000])
    with pytest.raises(ValueError, match="max_positions"):
        tok(["a"] * 1000, padding="max_length", max_length=10**9)
    with pytest.raises(ValueError, match="max_positions"):
        tok("a " * 99_999, "b " * 99_999, max_length=9, return_overflowing_tokens=True)
    with pytest.raises(ValueError, match="max_positions=5"):
        tok(["a", "b"], max_positions=5)
    assert tok(["a", "b"], max_positions=6).input_ids.shape == (2, 3)


def buffers(where, rows=3, width=6, dtype=torch.int64):
    return {
        name: torch.full((rows, width), 77, dtype=dtype, device=where["device"])
        for name in ("attention_mask", "input_ids")
    }


@pytest.mark.parametrize("dtype", [torch.int64, torch.int32])
def test_writing_into_fixed_tensors(where, dtype):
    tok, out, texts = small(where), buffers(where, dtype=dtype), ["a", "a b c d e f g"]
    batch = tok(texts, truncation=True, out=out)
    expected = tok(texts, padding="max_length", max_length=6)
    assert all(batch[name] is tensor for name, tensor in out.items())
    assert as_lists(out) == {name: [*expected[name].tolist(), [0] * 6] for name in out}


@pytest.mark.parametrize(
    ("texts", "message"), [(["a"] * 4, "holds 3 rows"), (["a", "a b c d e"], "row 1 has 7 tokens")]
)
def test_fixed_tensors_that_are_too_small_stay_untouched(tok, texts, message):
    out = buffers({"device": "cpu"})
    with pytest.raises(ValueError, match=message):
        tok(texts, out=out)
    assert all((tensor == 77).all() for tensor in out.values())


def test_fixed_tensors_must_agree(tok):
    out = buffers({"device": "cpu"})
    for wrong in (torch.zeros(3, 5, dtype=torch.int64), torch.zeros(6, 3, dtype=torch.int64).T):
        with pytest.raises(ValueError, match="attention_mask"):
            tok("a", out=out | {"attention_mask": wrong})


def test_fixed_tensors_must_not_overlap(tok):
    memory = torch.zeros(8, dtype=torch.int64)
    for first in (0, 3, 4):
        out = {"input_ids": memory[first : first + 4][None], "attention_mask": memory[None, :4]}
        if first < 4:
            with pytest.raises(ValueError, match="share memory"):
                tok("a", out=out)
        else:
            assert tok("a", out=out).attention_mask.tolist() == [[1, 1, 1, 0]]


def test_a_tensor_as_a_keyword_is_read_anew_by_each_call(tok):
    length = torch.tensor(4)
    collate, widths = lt.Collator(tok, max_length=length), []
    for _ in range(3):
        widths.append(tok("a " * 9, max_length=length).input_ids.shape[1])
        length += 2
    assert (widths, collate(["a " * 9]).input_ids.shape[1]) == ([4, 6, 8], 4)


@pytest.mark.parametrize(
    ("args", "keywords", "ids", "labels"),
    [
        ((torch.bfloat16,), {}, torch.int64, torch.bfloat16),
        (("cpu", torch.float16, True), {}, torch.int64, torch.float16),
        ((), {"dtype": float, "copy": True}, torch.int64, torch.float64),
        ((torch.ones(1).half(),), {}, torch.int64, torch.float16),
        ((torch.int32,), {}, torch.int32, torch.float32),
        (("cpu",), {"non_blocking": True}, torch.int64, torch.float32),
    ],
)
def test_moving_a_batch_changes_no_id(args, keywords, ids, labels):
    batch = lt.Batch(input_ids=torch.tensor([20_961]), labels=torch.tensor([0.5]))
    moved = batch.to(*args, **keywords)
    assert (moved.input_ids.dtype, moved.labels.dtype) == (ids, labels)
    assert as_lists(moved) == as_lists(batch)
    for narrow in (torch.int16, torch.uint8, torch.bool):
        with pytest.raises(ValueError, match="cannot hold"):
            batch.to(narrow)


def test_autograd_notices_that_fixed_tensors_were_rewritten(tok):
    out = buffers({"device": "cpu"}, rows=1)
    loss = torch.nn.Embedding(len(PIECES), 2)(tok("a", out=out).input_ids).sum()
    tok("b", out=out)
    with pytest.raises(RuntimeError, match="inplace"):
        loss.backward()


def test_bad_matcher():
    with pytest.raises(ValueError, match="matcher must be"):
        lt.BertTokenizer.create(lt.WordPieceVocabulary(PIECES), matcher="gpu")
