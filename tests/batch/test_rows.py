"""Truncation, windows, padding and split words, against the oracle."""

import random
import warnings

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from strategies import calls, sides
from support import (
    IDS,
    PIECES,
    as_lists,
    assert_same,
    examples_for,
    random_text,
    small,
    small_oracle,
    texts,
)

import lodestar_torch as lt


def test_any_call(where):
    tok, oracle = small(where), small_oracle()

    @examples_for(where)
    @given(calls())
    def check(call):
        columns, keywords = call
        try:
            tok(*columns, **keywords)
        except ValueError:
            oracle.truncation_side = keywords.pop("truncation_side")
            with pytest.raises(BaseException, match=r"too short|stride"):  # it may be a Rust panic
                oracle(*columns, **keywords)
        else:
            assert_same(tok, oracle, *columns, **keywords)

    check()


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("max_length", [3, 8, 9, 20])
def test_reading_only_part_of_long_texts_changes_nothing(side, max_length):
    rng, tok, oracle = random.Random(max_length), small(), small_oracle()
    firsts, seconds = (
        [random_text(rng, rng.choice([3, 30, 90, 95])) for _ in range(30)] for _ in range(2)
    )
    firsts += ["中文" * 60, "한" * 30 + " a" * 20, "a " * 90]
    seconds += ["中文" * 61, "a " * 109, "한한 " * 16]
    for offsets in (False, True):
        keywords = {
            "max_length": max_length,
            "truncation_side": side,
            "return_offsets_mapping": offsets,
        }
        assert_same(tok, oracle, firsts, **keywords)
        assert_same(tok, oracle, firsts, seconds, **keywords)


@pytest.mark.parametrize(
    ("lengths", "kept"), [((4, 4), (2, 3)), ((5, 4), (3, 2)), ((12, 9), (3, 2)), ((1, 9), (1, 4))]
)
def test_longest_first_by_hand(tok, lengths, kept):
    ids = tok("a " * lengths[0], "b " * lengths[1], max_length=8).input_ids[0].tolist()
    assert (ids.count(IDS["a"]), ids.count(IDS["b"])) == kept


@pytest.mark.parametrize(("side", "windows"), [("right", "abcd defg gh"), ("left", "efgh bcde ab")])
def test_windows_by_hand(where, side, windows):
    tok = small(where)
    batch = tok(
        " ".join("abcdefgh"),
        max_length=6,
        stride=1,
        truncation_side=side,
        return_overflowing_tokens=True,
    )
    assert [
        text.replace(" ", "") for text in tok.decode_batch(batch.input_ids, True)
    ] == windows.split()


def test_split_words(where):
    tok, oracle = small(where), small_oracle()
    sentences = st.lists(st.lists(texts, min_size=1, max_size=4), min_size=2, max_size=2)

    @examples_for(where)
    @given(sentences, st.none() | sentences, st.integers(6, 40), sides, st.booleans())
    def check(firsts, seconds, max_length, side, overflow):
        assert_same(
            tok,
            oracle,
            firsts,
            seconds,
            is_split_into_words=True,
            return_offsets_mapping=True,
            max_length=max_length,
            truncation_side=side,
            return_overflowing_tokens=overflow,
        )

    check()


def test_the_longer_list_of_words_keeps_the_odd_token(tok):
    first, second = [["", "a" * 15]], [["b.b.b.b.b.b.b.b.b.b"]]
    assert_same(tok, small_oracle(), first, second, is_split_into_words=True, max_length=6)


def test_word_ids_as_one_tensor(where):
    batch = small(where)([["unaffable", "", "the"], []], is_split_into_words=True)
    assert batch.word_ids_tensor().tolist() == [[-1, 0, 0, 0, 2, -1], [-1] * 6]
    assert batch.word_ids_tensor().device == batch.input_ids.device
    assert list(batch) == ["input_ids", "attention_mask", "token_type_ids"]


def test_look_ups_between_characters_and_tokens(tok):
    first, second = "Unaffable  wörld", "hello [MASK]"
    ours, theirs = assert_same(
        tok, small_oracle(), ["a", first], ["b", second], return_offsets_mapping=True
    )
    del ours["offset_mapping"]
    for sequence in (0, 1):
        for char in range(18):
            assert ours.char_to_token(1, char, sequence) == theirs.char_to_token(1, char, sequence)
    for token in range(ours.input_ids.shape[1]):
        assert ours.token_to_chars(1, token) == theirs.token_to_chars(1, token)
        assert ours.token_to_chars(token) == theirs.token_to_chars(token)
    with pytest.raises(ValueError, match="return_offsets_mapping=True"):
        tok("a").word_ids(0)


@pytest.mark.parametrize(
    "keywords",
    [
        {},
        {"max_length": 21, "padding_side": "left"},
        {
            "max_length": 20,
            "stride": 2,
            "return_overflowing_tokens": True,
            "return_offsets_mapping": True,
        },
        {"is_split_into_words": True},
    ],
)
@pytest.mark.usefixtures("tiny_chunks")
def test_a_batch_shared_among_threads(where, keywords):
    rng = random.Random(2)
    columns = [[random_text(rng, rng.randrange(12)) for _ in range(30)] for _ in range(2)]
    if keywords.get("is_split_into_words"):
        columns = [[text.split(" ") for text in column] for column in columns]
    tok = small(where)
    assert_same(tok, small_oracle(), *columns, **keywords)
    ids, bounds = tok.encode_ragged(*columns, is_split_into_words="is_split_into_words" in keywords)
    rows = small_oracle()(*columns, is_split_into_words="is_split_into_words" in keywords)[
        "input_ids"
    ]
    assert [row.tolist() for row in ids.split(bounds.diff().tolist())] == rows


def test_widths(where):
    tok = small(where)
    assert tok("a b c", pad_to_multiple_of=8).input_ids.shape == (1, 8)
    assert tok("a", padding="max_length", max_length=10, pad_to_multiple_of=8).input_ids.shape == (
        1,
        16,
    )
    assert tok("a b c d", padding="max_length", max_length=4, truncation=False).input_ids.shape == (
        1,
        6,
    )
    assert tok(["a", "b"], padding=False).input_ids.shape == (2, 3)
    assert tok([]).input_ids.shape == (0, 0)
    assert tok([""], add_special_tokens=False).input_ids.shape == (1, 0)
    assert tok.encode_ragged([]).bounds.tolist() == [0]


def test_int32(where):
    tok, batch = small(where), ["hello " * 40, "a"]
    keywords = {"return_offsets_mapping": True, "return_overflowing_tokens": True, "max_length": 30}
    narrow = tok(batch, dtype=torch.int32, **keywords)
    assert {tensor.dtype for tensor in narrow.values()} == {torch.int32}
    assert as_lists(narrow) == as_lists(tok(batch, **keywords))


def test_the_models_limit_applies_only_when_asked():
    tok = lt.BertTokenizer.create(lt.WordPieceVocabulary(PIECES), model_max_length=6, device="cpu")
    with pytest.warns(UserWarning, match="limit of 6") as caught:
        assert tok(["a " * 9] * 3).input_ids.shape == (3, 11)
    assert [warning.filename for warning in caught] == [__file__]
    with warnings.catch_warnings(action="error"):
        assert tok("a " * 9, truncation=True).input_ids.shape == (1, 6)
        assert tok("a", padding="max_length").input_ids.shape == (1, 6)


def test_a_batch_belongs_to_the_caller(where):
    tok = small(where)
    first = tok(["hello world"], return_offsets_mapping=True)
    before = as_lists(first)
    tok(["the the"], return_offsets_mapping=True).input_ids.zero_()
    assert as_lists(first) == before
    assert all(tensor.is_contiguous() for tensor in first.values())
    moved = first.to("meta")
    assert (moved.input_ids.device.type, moved.word_ids(0)) == ("meta", [None, 0, 1, None])


def test_any_other_device_gets_a_copy(tok):
    batch = tok(["hello"], device="meta", return_offsets_mapping=True)
    assert {tensor.device.type for tensor in batch.values()} == {"meta"}
    assert batch.input_ids.shape == (1, 3)
