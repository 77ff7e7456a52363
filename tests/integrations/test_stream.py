import contextlib
import itertools
import os
import random
import sqlite3
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
from support import as_lists, in_a_forked_child, random_text, small

TEXTS = [random_text(random.Random(i), i % 23) for i in range(50)]


def streaming_threads():
    return [thread for thread in threading.enumerate() if thread.name == "lodestar_torch.stream"]


def test_batches_come_in_order(where):
    tok = small(where)
    batches = list(
        tok.stream(iter(TEXTS), iter(TEXTS[::-1]), batch_size=20, max_length=9, prefetch=True)
    )
    assert [batch.indices.tolist() for batch in batches] == [
        list(range(50))[i : i + 20] for i in (0, 20, 40)
    ]
    assert as_lists(batches[2]) == as_lists(tok(TEXTS[40:], TEXTS[9::-1], max_length=9))


@pytest.mark.parametrize("count", [0, 1, 7])
@pytest.mark.parametrize("order", [1, -1])
def test_one_text_goes_with_each_of_many(tok, order, count):
    def sides(container):
        return ("a query", container(TEXTS[:count]))[::order]

    repeated = (["a query"] * count, TEXTS[:count])[::order]
    for container in (list, iter):
        assert as_lists(tok(*sides(container))) == as_lists(tok(*repeated))
        assert torch.equal(
            tok.encode_ragged(*sides(container)).ids, tok.encode_ragged(*repeated).ids
        )
        streams = (tok.stream(*texts, batch_size=3) for texts in (sides(container), repeated))
        assert all(as_lists(a) == as_lists(b) for a, b in zip(*streams, strict=True))


def test_grouping_by_length(tok):
    rows = {}
    for batch in tok.stream(TEXTS * 7, batch_size=5, max_tokens=40, pad_to_multiple_of=4):
        assert len(batch.indices) <= 5
        assert batch.input_ids.numel() <= 40 or len(batch.indices) == 1
        for i, ids, mask in zip(
            batch.indices.tolist(), batch.input_ids, batch.attention_mask, strict=True
        ):
            assert i not in rows
            rows[i] = ids[mask.bool()].tolist()
    assert rows == dict(enumerate(map(tok.encode_to_ids, TEXTS * 7)))


def rows_of(batch):
    """Each row's place among the texts, and its values without padding."""
    names = [name for name in ("input_ids", "token_type_ids", "offset_mapping") if name in batch]
    if "cu_seq_lens_q" in batch:
        places = [(0, slice(*ends)) for ends in itertools.pairwise(batch.cu_seq_lens_q.tolist())]
    else:
        places = list(enumerate(batch.attention_mask.bool()))
    indices = batch.indices.tolist()
    return [
        (index, *(batch[name][place].tolist() for name in names))
        for index, place in zip(indices, places, strict=True)
    ]


@pytest.mark.parametrize(
    ("form", "offsets"), [({}, True), ({"padding_side": "left"}, False), ({"packed": True}, True)]
)
def test_grouping_windows(tiny_chunks, where, form, offsets):
    tok = small(where)
    texts = TEXTS[: 50 if where["matcher"] == "cpu" else 5]
    keywords = {"max_length": 10, "stride": 1, "truncation": "only_second", **form}
    keywords |= {"return_overflowing_tokens": True, "return_offsets_mapping": offsets}
    [whole] = tok.stream("a b", texts, **keywords)
    batches = list(tok.stream("a b", texts, max_tokens=31, batch_size=4, **keywords))
    assert all(b.input_ids.numel() <= 31 and len(b.indices) <= 4 for b in batches)
    assert {batch.matcher for batch in batches} == {where["matcher"]}
    rows = [row for batch in batches for row in rows_of(batch)]
    assert sorted(rows, key=lambda row: row[0]) == rows_of(whole)
    assert len(rows) > len(texts)


def test_a_packed_stream_budgets_real_tokens(tok, capsys):
    texts = TEXTS * 9 + ["a " * 70]
    batches = list(tok.stream(texts, packed=True, max_tokens=60, progress=True))
    rows = [row[:2] for batch in batches for row in rows_of(batch)]
    assert rows == list(enumerate(map(tok.encode_to_ids, texts)))
    for batch, following in itertools.pairwise(batches):
        size = batch.input_ids.numel()
        assert size <= 60 or len(batch.indices) == 1
        assert size + following.cu_seq_lens_q[1] > 60
    assert "451/451" in capsys.readouterr().err


def test_grouped_windows_name_their_texts_in_every_group(tok, capsys):
    keywords = {"max_length": 4, "return_overflowing_tokens": True, "progress": True}
    batches = tok.stream(["a b c"] * 70, batch_size=1, max_tokens=9, **keywords)
    assert sorted(int(batch.indices) for batch in batches) == sorted([*range(70)] * 2)
    assert "70/70" in capsys.readouterr().err


@pytest.mark.parametrize("max_tokens", [None, 40])
@pytest.mark.parametrize("packed", [False, True])
def test_numpy_arrays(tok, max_tokens, packed):
    keywords = {"max_tokens": max_tokens, "packed": packed, "max_length": 9}
    streams = ([*tok.stream(TEXTS[:6], return_tensors=kind, **keywords)] for kind in ("np", "pt"))
    for arrays, tensors in zip(*streams, strict=True):
        assert type(arrays.input_ids) is type(arrays.indices) is np.ndarray
        assert arrays.indices.tolist() == tensors.indices.tolist()
        assert as_lists(arrays) == as_lists(tensors)


def test_windows_keep_their_indices(tok):
    batches = tok.stream(
        ["a", "a", "a b c"], batch_size=2, max_length=4, return_overflowing_tokens=True
    )
    assert [batch.indices.tolist() for batch in batches] == [[0, 1], [2, 2]]


def test_it_works_ahead_within_bounds_and_stops_when_dropped(tok):
    counter, is_ahead = itertools.count(), threading.Event()

    def endless():
        for i in counter:
            if i == 25:
                is_ahead.set()
            yield "a"

    batches = tok.stream(endless(), batch_size=10, prefetch=True)
    next(batches)
    assert is_ahead.wait(30)
    [thread] = streaming_threads()
    del batches
    thread.join(30)
    assert not thread.is_alive()
    assert next(counter) <= 40


@pytest.mark.parametrize("prefetch", [False, True])
def test_errors_reach_the_caller_after_all_that_came_before(tok, prefetch):
    def failing():
        yield from "abc"
        raise OSError("the disk is gone")

    batches = tok.stream(failing(), batch_size=2, prefetch=prefetch)
    assert [len(next(batches).indices) for _ in range(2)] == [2, 1]
    with pytest.raises(OSError, match="the disk is gone"):
        next(batches)
    with pytest.raises(TypeError, match="row 4 of texts"):
        list(tok.stream([*"abcd", None], batch_size=3))
    with pytest.raises(ValueError, match="differ in length"):
        list(tok.stream(["a", "b"], ["a"]))
    with pytest.raises(ValueError, match="batch_size"):
        tok.stream(TEXTS, batch_size=0)


def test_only_large_batches_of_a_list_are_made_on_a_thread(tok):
    results = []
    for texts, max_length, threads in [
        (TEXTS, 999, 0),
        (TEXTS, 99_999, 1),
        (iter(TEXTS), 99_999, 0),
    ]:
        batches = tok.stream(texts, batch_size=7, max_length=max_length)
        first = next(batches)
        assert len(streaming_threads()) == threads
        results.append([(as_lists(b), b.indices.tolist()) for b in (first, *batches)])
    assert results[0] == results[1] == results[2]


@pytest.mark.parametrize("max_tokens", [None, 40])
@pytest.mark.parametrize("bad_row", [0, 1, 9, 333, 640, 699])
@pytest.mark.parametrize(("bad", "error"), [(None, TypeError), ("b " * 30, ValueError)])
def test_every_row_before_a_bad_one_is_delivered(tok, max_tokens, bad_row, bad, error):
    seconds, delivered = ["b"] * 700 + [None], []
    seconds[bad_row] = bad
    keywords = {"truncation": "only_first", "max_length": 12, "max_tokens": max_tokens}
    batches = tok.stream(["a"] * 701, seconds, batch_size=10, **keywords)
    with pytest.raises(error, match=rf"row {bad_row}\b"):
        delivered.extend(row for batch in batches for row in batch.indices.tolist())
    assert sorted(delivered) == list(range(bad_row))


@pytest.mark.parametrize(
    ("texts", "keywords"),
    [
        (["a"] * 5 + ["a " * 500, "a"], {"max_positions": 100}),
        (["a"] * 5 + ["a " * 500, "a"], {"max_positions": 100, "max_tokens": 999}),
        (["a"] * 5 + ["a " * 500, "a"], {"max_positions": 100, "packed": True}),
        ([("a", "b")] * 5 + [None], {}),
        (
            [("a", "b")] * 5 + [("a b c d", "a " * 30)],
            {"max_length": 9, "stride": 3, "truncation": "only_second"},
        ),
    ],
)
def test_other_kinds_of_bad_row(tok, texts, keywords):
    windows, delivered = "stride" in keywords, []
    batches = tok.stream(texts, batch_size=4, return_overflowing_tokens=windows, **keywords)
    with pytest.raises((TypeError, ValueError), match=r"row 5\b"):
        delivered.extend(row for batch in batches for row in batch.indices.tolist())
    assert sorted(delivered) == list(range(5))


@pytest.mark.parametrize("max_tokens", [None, 40])
def test_a_source_that_is_bound_to_its_thread(tok, max_tokens):
    with contextlib.closing(sqlite3.connect(":memory:")) as database:
        database.execute("create table texts (text)")
        database.executemany("insert into texts values (?)", [("a b",)] * 999)
        texts = (text for (text,) in database.execute("select text from texts"))
        assert sum(len(b.indices) for b in tok.stream(texts, max_tokens=max_tokens)) == 999


def test_a_live_source_is_read_no_further_than_the_batch_asked_for(tok):
    requests = iter(range(100))
    next(tok.stream((f"a {i}" for i in requests), batch_size=3))
    assert next(requests) == 3


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_prefetching_stream_refuses_to_go_on_in_a_forked_child(tok):
    next(batches := tok.stream(TEXTS, batch_size=2, prefetch=True))

    def child():
        with pytest.raises(RuntimeError, match="before a fork"):
            next(batches)
        return True

    assert in_a_forked_child(child)
    assert len(list(batches)) == 24


def test_ctrl_c_while_the_thread_starts_leaves_none_behind(tok, monkeypatch):
    def interrupted(thread, start=threading.Thread.start):
        start(thread)
        raise KeyboardInterrupt

    monkeypatch.setattr(threading.Thread, "start", interrupted)
    with pytest.raises(KeyboardInterrupt):
        next(tok.stream(TEXTS, batch_size=2, prefetch=True))
    for thread in streaming_threads():
        thread.join(30)
    assert not streaming_threads()


def test_batches_made_in_place_can_be_trained_on_later(tok):
    with torch.inference_mode():
        assert not next(tok.stream(TEXTS, max_length=9)).input_ids.is_inference()


def test_a_stream_left_open_at_exit_says_nothing():
    code = "from support import *; s = small().stream(['a'] * 999); next(s); os.write(2, b'|')"
    result = subprocess.run(
        [sys.executable, "-c", code], cwd=Path(__file__).parents[1], capture_output=True, check=True
    )
    assert result.stderr.strip().endswith(b"|")


def test_progress(tok, capsys):
    assert len(list(tok.stream(TEXTS, batch_size=20, progress=True))) == 3
    assert "50/50" in capsys.readouterr().err
