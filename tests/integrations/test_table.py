"""`encode_table` gives the call's outputs as list columns, and suits the libraries that map it."""

import pickle
import random
import subprocess
import sys
from pathlib import Path

import datasets
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from datasets.fingerprint import Hasher
from support import random_text, small

import lodestar_torch as lt

_rng = random.Random(2)
TEXTS = [random_text(_rng, _rng.choice([0, 2, 30])) for _ in range(12)]
WORDS = [text.split(" ") for text in TEXTS]
TABLE = pa.table({"row": range(12), "text": TEXTS, "other": TEXTS[::-1], "words": WORDS})
ALL = {"return_offsets_mapping": True, "return_special_tokens_mask": True}
WINDOWS = {"max_length": 11, "stride": 1, "return_overflowing_tokens": True}


def without_padding(batch):
    masks = batch.attention_mask.bool()
    return {
        name: [row[mask].tolist() for row, mask in zip(tensor, masks, strict=True)]
        if tensor.ndim > 1
        else tensor.tolist()
        for name, tensor in batch.items()
    }


@pytest.mark.parametrize("keywords", [{}, {"max_length": 7}, ALL, ALL | WINDOWS])
@pytest.mark.parametrize("names", [["text"], ["text", "other"]])
def test_the_columns_are_the_calls_outputs(either, names, keywords):
    expected = without_padding(either(*(TABLE[name].to_pylist() for name in names), **keywords))
    rows = expected.get("overflow_to_sample_mapping", list(range(12)))
    table = either.encode_table(TABLE, names, **keywords)
    table.validate(full=True)
    assert table.to_pydict() == TABLE.take(rows).to_pydict() | expected
    assert either.encode_table(TABLE, text_pair=(*names, None)[1], **keywords) == table


def test_both_matchers_and_padding(where):
    tok, keywords = small(where), {"padding": "max_length", "max_length": 9, **ALL}
    padded = tok.encode_table(TABLE, **keywords)
    for name, tensor in tok(TEXTS, **keywords).items():
        assert padded[name].to_pylist() == tensor.tolist()
    expected = without_padding(tok(TEXTS))
    assert tok.encode_table(TABLE).select(list(expected)).to_pydict() == expected


def test_split_words(tok):
    batch = tok(WORDS, is_split_into_words=True)
    batch["word_ids"] = batch.word_ids_tensor()
    table = tok.encode_table(TABLE, "words", is_split_into_words=True)
    assert table.to_pydict() == TABLE.to_pydict() | without_padding(batch)


def test_types_and_copies(tok):
    before = pa.total_allocated_bytes()
    table = tok.encode_table(TABLE)
    assert pa.total_allocated_bytes() == before
    assert (
        table["text"].chunk(0).buffers()[2].address == TABLE["text"].chunk(0).buffers()[2].address
    )
    assert table.schema.types[4:] == [pa.list_(kind) for kind in (pa.int32(), pa.int8(), pa.int8())]
    assert tok.encode_table(TABLE[:0]).schema == table.schema
    assert set(tok.encode_table(TABLE, dtype=torch.int64).schema.types[4:]) == {
        pa.list_(pa.int64())
    }


def test_other_libraries(tok):
    ids = without_padding(tok(TEXTS))["input_ids"]
    arrays = {"text": np.array(TEXTS, object)}  # Ray's batches are like this by default.
    for table in (TABLE.to_batches()[0], pd.DataFrame({"text": TEXTS}), arrays):
        assert tok.encode_table(table)["input_ids"].to_pylist() == ids
    frame = pl.from_arrow(TABLE)
    lazy = frame.lazy().map_batches(tok.encode_table, validate_output_schema=False)
    assert lazy.collect()["input_ids"].to_list() == ids
    windows = tok.encode_table(TABLE, **WINDOWS).to_pydict()
    assert tok.encode_table(frame, **WINDOWS).to_dict(as_series=False) == windows

    data = datasets.Dataset(TABLE).shuffle(seed=0)
    for formatted in (data, data.with_format("arrow")):
        mapped = formatted.map(tok.encode_table, batched=True, batch_size=5).with_format(None)
        assert list(mapped["input_ids"]) == [ids[row] for row in data["row"]]
    mapped = data.with_format("arrow").map(tok.encode_table, batched=True, fn_kwargs=WINDOWS | ALL)
    assert sorted(mapped.with_format(None)["input_ids"]) == sorted(windows["input_ids"])


@pytest.mark.parametrize(
    ("table", "keywords", "error", "message"),
    [
        (TABLE, {"column": "Text"}, ValueError, "no column 'Text', only 'row', 'text'"),
        (TABLE, {"column": "row"}, TypeError, r"row 0 of texts .*\(int\)"),
        (TABLE, {"text_pair": TEXTS}, TypeError, "column's name"),
        (TABLE, {"return_tensors": "pt"}, ValueError, "leave it out"),
        (TABLE, {"packed": True}, ValueError, "leave it out"),
        (TABLE, {"pad_to_multiple_of": 8}, ValueError, "needs padding"),
        (TABLE, {"device": "cpu"}, TypeError, "unexpected keyword 'device'"),
        (TABLE.append_column("input_ids", TABLE["row"]), {}, ValueError, "'input_ids' already"),
        (TABLE.append_column("text", TABLE["other"]), {}, ValueError, "more than one"),
        (pa.table({"text": ["a", None]}), {}, TypeError, "row 1 of texts"),
        (TEXTS, {}, TypeError, "pyarrow Table"),
    ],
)
def test_refusals(tok, table, keywords, error, message):
    with pytest.raises(error, match=message):
        tok.encode_table(table, **keywords)


def hashes(tok):
    masks = {} if tok.masking_token_id is None else {"mlm_probability": 0.15, "seed": 0}
    collators = lt.Collator(tok, max_length=9), lt.Collator(tok, packed=True, **masks)
    return [Hasher.hash(each) for each in (tok, tok.encode_table, *collators)]


def test_hashes_follow_the_settings_and_not_the_use(either):
    before, collate = hashes(either), lt.Collator(either, max_length=9)
    either.decode_batch(collate(TEXTS).input_ids), either.encode_table(TABLE)
    assert hashes(either) == hashes(pickle.loads(pickle.dumps(either))) == before
    assert Hasher.hash(collate) == before[2] != Hasher.hash(lt.Collator(either, max_length=8))
    assert not {*before} & {*hashes(either.with_added_tokens(["new"]))}


def test_hashes_are_the_same_in_another_run():
    code = "import test_table as t; print(*t.hashes(t.small()))"
    paths = [str(Path(__file__).parents[n]) for n in range(3)]
    command = [sys.executable, "-c", f"import sys; sys.path[:0] = {paths}; {code}"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert printed.split() == hashes(small())


def test_a_pickled_collator_still_packs_for_its_original(tok):
    collate = lt.Collator(tok, split=True)
    packed = pickle.loads(pickle.dumps(collate))(TEXTS)
    assert torch.equal(collate.finish(packed).input_ids, tok(TEXTS).input_ids)
