"""Text that lies in Arrow's memory gives what a list gives, and no `str` is made of it."""

import itertools
import random

import datasets
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from support import PIECES, as_lists, random_text, small

import lodestar_torch as lt
from lodestar_torch.text.utf8 import Utf8Strings

_rng = random.Random(14)
TEXTS = [random_text(_rng, _rng.choice([0, 1, 3, 30, 90])) for _ in range(60)]
TEXTS += [
    f"{'ab ' * n}{char} hello" for n in (0, 2, 21, 43) for char in ("a", "é", "д", "中", "😀")
]
SECONDS = TEXTS[::-1]


def chunked(texts, kind):
    """Slices of larger arrays, which have nulls outside the slices. One of them is empty."""
    cuts = [0, len(texts) // 3, len(texts) // 3, len(texts) - 1, len(texts)]
    parts = [[None] * 11 + texts[start:end] + [None] for start, end in itertools.pairwise(cuts)]
    return pa.chunked_array([pa.array(part, kind)[11:-1] for part in parts])


def shuffled(texts):
    order = np.random.default_rng(0).permutation(len(texts))
    table = pa.table({"text": chunked([texts[i] for i in order] + texts[:1], pa.array(texts).type)})
    return datasets.Dataset(table).select(order.argsort())["text"]


CONTAINERS = {
    "array": pa.array,
    "string": lambda texts: chunked(texts, pa.string()),
    "large": lambda texts: chunked(texts, pa.large_string()),
    "view": lambda texts: chunked(texts, pa.string_view()),
    "dictionary": lambda texts: chunked(texts, pa.dictionary(pa.int8(), pa.string())),
    "polars": lambda texts: pl.concat([pl.Series(texts[:1]), pl.Series(texts[1:])]),
    "categorical": lambda texts: pl.Series(texts, dtype=pl.Categorical),
    "pandas": lambda texts: pd.Series(texts, dtype="string[pyarrow]"),
    "pandas-arrow": lambda texts: pd.Index(texts, dtype=pd.ArrowDtype(pa.string())),
    "datasets": lambda texts: datasets.Dataset.from_dict({"text": texts})["text"],
    "shuffled": shuffled,
    "nested": lambda texts: datasets.Dataset.from_dict(
        {"page": [{"id": 0, "text": text} for text in texts[::-1]]}
    ).select(range(len(texts))[::-1])["page"]["text"],
}


@pytest.fixture(params=CONTAINERS)
def container(request):
    return CONTAINERS[request.param]


@pytest.fixture
def in_place(monkeypatch):
    """Fails a test that reads Arrow's strings in any other way."""
    for name in ("text.inputs._listed", "integrations.rows.gather"):
        monkeypatch.setattr(f"lodestar_torch.{name}", lambda *_: pytest.fail("a list was made"))
    monkeypatch.setattr(Utf8Strings, "__getitem__", lambda *_: pytest.fail("a str was made"))


def raw(values):
    """An array of strings whose bytes nothing has checked."""
    return pa.array(values, pa.binary()).view(pa.string())


def results(tok, *texts, **keywords):
    batches = [
        tok(*texts, return_offsets_mapping=True, **keywords),
        tok(*texts, max_length=12, **keywords),
        tok(*texts, max_length=9, truncation_side="left", **keywords),
        tok.encode_ragged(*texts, **keywords)._asdict(),
        *tok.stream(*texts, batch_size=7, **keywords),
        *tok.stream(*texts, batch_size=1, max_tokens=99, prefetch=True, **keywords),
    ]
    return [as_lists(batch) for batch in batches]


def test_every_container_and_method(either, container, request):
    expected = results(either, TEXTS), results(either, TEXTS, SECONDS), either.count_tokens(TEXTS)
    texts, seconds = container(TEXTS), container(SECONDS)
    request.getfixturevalue("in_place")
    assert results(either, texts) == expected[0]
    assert results(either, texts, seconds) == expected[1]
    assert torch.equal(either.count_tokens(texts), expected[2])


def test_a_column_beside_other_texts(tok):
    column, expected = pa.array(TEXTS), results(tok, TEXTS, TEXTS)
    assert results(tok, column, TEXTS) == results(tok, TEXTS, column) == expected
    queries = ["héllo"] * len(TEXTS)
    assert results(tok, "héllo", column) == results(tok, queries, TEXTS)
    assert results(tok, column, "héllo") == results(tok, TEXTS, queries)
    with pytest.raises(ValueError, match="80 rows, but text_pair has 79"):
        tok(column, column[1:])
    assert tok(column[:0]).input_ids.shape[0] == len(list(tok.stream(column[:0]))) == 0


@pytest.mark.parametrize("name", ["array", "polars", "shuffled"])
def test_lists_of_words(tok, name, request):
    words, seconds = ([text.split(" ")[1:] for text in texts] for texts in (TEXTS, SECONDS))
    words[0] = seconds[0] = ["a"]  # polars takes the type from the first row.
    expected = [results(tok, *t, is_split_into_words=True) for t in ([words], [words, seconds])]
    words, seconds = CONTAINERS[name](words), CONTAINERS[name](seconds)
    request.getfixturevalue("in_place")
    assert results(tok, words, is_split_into_words=True) == expected[0]
    assert results(tok, words, seconds, is_split_into_words=True) == expected[1]


def test_both_matchers_on_several_threads(where, tiny_chunks):
    tok, texts = small(where), TEXTS[-20:]
    for keywords in ({}, {"return_offsets_mapping": True}):
        assert as_lists(tok(pa.array(texts), **keywords)) == as_lists(tok(texts, **keywords))
    with pytest.raises(ValueError, match="row 20 of texts is not valid UTF-8"):
        tok(raw([*map(str.encode, texts), b"\xff", b"\xfe"]))


def test_a_normalizer_in_python(tiny_chunks):
    options = lt.WordPieceOptions(normalizer=str.swapcase)
    tok = lt.WordPieceTokenizer.create(lt.WordPieceVocabulary(PIECES), options, device="cpu")
    assert results(tok, pa.array(TEXTS)) == results(tok, TEXTS)
    with pytest.raises(ValueError, match="row 1 of texts is not valid UTF-8"):
        tok(raw([b"a", b"\xff"]))


def test_a_transform_is_applied(tok):
    data = datasets.Dataset.from_dict({"text": ["a", "b"]})
    data.set_transform(lambda rows: {"text": [f"hello {text}" for text in rows["text"]]})
    assert as_lists(tok(data["text"])) == as_lists(tok(["hello a", "hello b"]))


def test_a_null_names_its_row(tok, container):
    texts = container([*TEXTS[:17], None, "a"])
    with pytest.raises(TypeError, match="row 17 of texts must be a str, but is None"):
        tok(texts)
    with pytest.raises(TypeError, match="row 17 of text_pair"):
        tok(container(TEXTS[:19]), texts)
    seen = []
    with pytest.raises(TypeError, match="row 17 of texts"):
        seen += (row for batch in tok.stream(texts, batch_size=5) for row in batch.indices.tolist())
    assert seen == list(range(17))


def test_other_faults_name_their_row(tok):
    with pytest.raises(TypeError, match=r"row 0 of texts .* 7 \(int\)"):
        tok(pa.array([7]))
    with pytest.raises(TypeError, match="word 1 in row 1 of texts"):
        tok(pa.array([["a"], ["a", None]]), is_split_into_words=True)
    with pytest.raises(TypeError, match="row 1 of texts must be a list of words"):
        tok(pa.array([["a"], None]), is_split_into_words=True)
    for firsts in (["a", "b"], pa.array(["a", "b"])):
        for call in (tok, lambda *texts: list(tok.stream(*texts))):
            with pytest.raises(ValueError, match=r"row 1 of text_pair .* 0xE9 after 'caf'"):
                call(firsts, raw([b"a", b"caf\xe9"]))


def test_exactly_pythons_utf8_is_accepted(tok):
    leads = b"\x80\xbf\xc0\xc1\xc2\xc3\xc4\xdf\xe0\xe1\xed\xee\xef\xf0\xf1\xf4\xf5\xf8\xff"
    tails = [b"", b"a", b"\x80", b"\x80a", b"\xbf\xbf", b"\x80\xc0", b"\x80\x80\x80"]
    for lead, second, tail in itertools.product(leads, b"a\x80\x8f\x90\x9f\xa0\xbf\xc2", tails):
        value = b"a" * (len(tail) * 31) + bytes([lead, second]) + tail
        column = raw([value, b"\x80\x80\x80"])[:1]  # The bytes after a string must not complete it.
        try:
            expected = tok(value.decode(), return_offsets_mapping=True)
        except UnicodeDecodeError:
            with pytest.raises(ValueError, match="row 0 of texts is not valid UTF-8"):
                tok(column)
        else:
            assert as_lists(tok(column, return_offsets_mapping=True)) == as_lists(expected)


def test_every_code_point(either):
    chars = [chr(code) for code in range(0x110000) if not 0xD800 <= code < 0xE000]
    texts = [" ".join(chars[i : i + 50]) for i in range(0, len(chars), 50)]
    assert all(map(torch.equal, either.encode_ragged(pa.array(texts)), either.encode_ragged(texts)))
