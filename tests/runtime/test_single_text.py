"""The methods for one text, the pre-tokenizers, decoding and the sequence helpers."""

import dataclasses
import pickle
import unicodedata

import numpy as np
import pytest
import regex
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import IDS, PIECES, SPECIAL, examples_for, small, small_oracle, texts
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers

import lodestar_torch as lt

PATTERNS = {
    "word_or_punctuation": r"\w+|\p{P}",
    "word_or_non_word": r"\w+|[^\w\s]+",
    "whitespace": r"\S+",
}


def ids_of(pieces):
    return [IDS[piece] for piece in pieces.split()]


def plain(where=None, **options):
    return lt.WordPieceTokenizer.create(
        lt.WordPieceVocabulary(PIECES), lt.WordPieceOptions(**options), **where or {"device": "cpu"}
    )


def test_single_text_methods_agree_with_the_oracle(where):
    tok, oracle = small(where), small_oracle()

    @examples_for(where)
    @given(texts, st.integers(0, 12))
    def check(text, budget):
        expected = oracle(text, add_special_tokens=False, return_offsets_mapping=True)
        ids, words = expected["input_ids"], expected.word_ids()
        assert tok.encode_to_ids(text) == oracle.encode(text)
        assert tok.count_tokens(text) == len(ids)
        assert tok.encode_to_tokens(text) == list(
            zip(ids, expected.tokens(), expected["offset_mapping"], strict=True)
        )
        edges = [i for i in range(len(ids) + 1) if i in (0, len(ids)) or words[i] != words[i - 1]]
        count = max(edge for edge in edges if edge <= budget)
        prefix = tok.encode_prefix(text, budget + 2)
        assert prefix.ids == [IDS["[CLS]"], *ids[:count], IDS["[SEP]"]]
        assert prefix.chars_consumed == (expected["offset_mapping"][count - 1][1] if count else 0)
        assert prefix.normalized_text == oracle.backend_tokenizer.normalizer.normalize_str(text)
        index, tokens = tok.get_index_by_token_count(text, budget)
        assert tokens == count == tok.count_tokens(text[:index])
        index, tokens = tok.get_index_by_token_count_from_end(text, budget)
        assert tokens == max(len(ids) - edge for edge in edges if len(ids) - edge <= budget)
        assert tokens == tok.count_tokens(text[index:])

    check()


def test_budgets_by_hand():
    tok, text = plain(), "unaffable helloing"
    assert [tok.get_index_by_token_count(text, n) for n in (2, 3, 4, 5)] == [
        (0, 0),
        (9, 3),
        (10, 3),
        (18, 5),
    ]
    assert [tok.get_index_by_token_count_from_end(text, n) for n in (1, 2, 3, 5)] == [
        (18, 0),
        (10, 2),
        (9, 2),
        (0, 5),
    ]
    assert tok.count_tokens([text, "", "a"]).tolist() == [5, 0, 1]
    with pytest.raises(ValueError, match="max_token_count must be at least 2"):
        small().encode_prefix(text, 1)


def test_skipping_stages(where):
    tok = small(where)
    assert tok.encode_to_ids("Ab,\x00", False, consider_normalization=False) == ids_of(
        "A ##b , [UNK]"
    )
    assert tok.encode_to_ids("Ab,", False, consider_pre_tokenization=False) == ids_of("ab ##,")
    assert tok.encode_to_ids("a b[SEP]", False, consider_pre_tokenization=False) == ids_of(
        "[UNK] [SEP]"
    )


@pytest.mark.parametrize("name", PATTERNS)
@given(text=texts | st.text())
def test_compiled_pre_tokenizers_follow_their_patterns(name, text):
    expected = [match.span() for match in regex.finditer(PATTERNS[name], text)]
    assert getattr(lt.PreTokenizer, name)().pre_tokenize(text) == expected
    assert lt.PreTokenizer.from_pattern(PATTERNS[name]).pre_tokenize(text) == expected


def test_pre_tokenizers_keep_special_tokens_whole():
    splitter = lt.PreTokenizer.word_or_punctuation({"<a b>": 900})
    assert pickle.loads(pickle.dumps(splitter)).pre_tokenize("x<a b>$!") == [(0, 1), (1, 6), (7, 8)]
    assert plain(pre_tokenizer=splitter).encode_to_ids("a<a b>") == [IDS["a"], 900]


@pytest.mark.parametrize("pattern", [None, r"[a-zд]+|[0-9]*"])
def test_plain_wordpiece(where, pattern):
    special = {token: IDS[token] for token in SPECIAL}
    tok = plain(
        where,
        special_tokens=special,
        pre_tokenizer=pattern and lt.PreTokenizer.from_pattern(pattern),
        max_input_chars_per_word=20,
    )
    oracle = Tokenizer(models.WordPiece(IDS, unk_token="[UNK]", max_input_chars_per_word=20))
    oracle.pre_tokenizer = (
        pre_tokenizers.Split(Regex(pattern), "removed", invert=True)
        if pattern
        else pre_tokenizers.WhitespaceSplit()
    )
    oracle.add_special_tokens(SPECIAL)

    @examples_for(where)
    @given(texts)
    def check(text):
        expected = oracle.encode(text)
        batch = tok([text, "a"], return_offsets_mapping=True)
        count = len(expected.ids)
        assert batch.input_ids[0, :count].tolist() == expected.ids
        assert batch.offset_mapping[0, :count].tolist() == list(map(list, expected.offsets))
        assert batch.attention_mask[0].sum() == count

    check()


def nfkc(text):
    return unicodedata.normalize("NFKC", text)


def test_a_callers_normalizer(where):
    tok = small(where, normalizer=nfkc).with_added_tokens(["ﬁx"])
    text = "ﬃ ［SEP］[SEP]ﬁx ａ"
    oracle = small_oracle()
    oracle.backend_tokenizer.normalizer = normalizers.NFKC()
    oracle.add_tokens(["ﬁx"])
    assert tok(["", text]).input_ids[1].tolist() == oracle.encode(text)
    assert tok.encode_to_ids(text, False).count(IDS["[SEP]"]) == 1
    normalized = tok.encode_prefix(text, 99).normalized_text
    assert normalized == "ffi [SEP][SEP]fix a"
    assert [normalized[slice(*token.offset)] for token in tok.encode_to_tokens(text)][-3:] == [
        "[SEP]",
        "fix",
        "a",
    ]


def test_a_normalizer_must_return_text():
    with pytest.raises(TypeError, match="must return a str"):
        small(normalizer=len)("a")


def test_every_option_takes_effect():
    vocabulary = lt.WordPieceVocabulary(
        ["<p>", "<u>", "<c>", "<s>", "<m>", "a", "@@b", "A", "@@,"], unknown_token="<u>"
    )
    names = dict(
        zip(
            (
                "padding_token",
                "unknown_token",
                "classification_token",
                "separator_token",
                "masking_token",
            ),
            vocabulary.ids,
            strict=False,
        )
    )
    options = lt.BertOptions(
        continuing_subword_prefix="@@",
        max_input_chars_per_word=2,
        special_tokens={"<x>": 20},
        **names,
    )
    tok = lt.BertTokenizer.create(vocabulary, options, device="cpu")
    assert tok(["Ab abb<m><x>", ""]).input_ids.tolist() == [
        [2, 7, 6, 1, 4, 20, 3],
        [2, 3, 0, 0, 0, 0, 0],
    ]
    assert [getattr(tok, f"{name}_id") for name in names] == [0, 1, 2, 3, 4]
    assert [getattr(tok, name) for name in names] == list(names.values())
    assert (
        tok.continuing_subword_prefix,
        tok.max_input_chars_per_word,
        tok.lower_case_before_tokenization,
    ) == ("@@", 2, False)
    unsplit = lt.BertTokenizer.create(
        vocabulary, dataclasses.replace(options, apply_basic_tokenization=False), device="cpu"
    )
    assert unsplit.encode_to_ids("A,") == [2, 7, 8, 3]
    with pytest.raises(dataclasses.FrozenInstanceError):
        options.unknown_token = "?"
    with pytest.raises(TypeError, match="lower_case_before_tokenization"):
        lt.BertOptions(lower_case_before_tokenization="no")
    with pytest.raises(ValueError, match="belongs to 'a'"):
        lt.BertTokenizer.create(vocabulary, dataclasses.replace(options, special_tokens={"<x>": 5}))


@given(st.lists(st.lists(st.integers(0, len(PIECES) - 1), max_size=12), max_size=3), st.booleans())
def test_decoding_equals_the_oracle(tok, rows, skip):
    expected = small_oracle().backend_tokenizer.decode_batch(rows, skip_special_tokens=skip)
    assert tok.decode_batch(rows, skip) == expected
    assert tok.decode_batch([np.array(row, np.int16) for row in rows], skip) == expected
    assert [tok.decode(torch.tensor(row), skip) for row in rows] == expected


def test_decoding_tensors_and_ragged_rows(tok):
    assert tok.decode_batch(tok(["Unaffable, a!", ""]).input_ids.int(), True) == [
        "unaffable, a!",
        "",
    ]
    assert tok.decode_batch(tok.encode_ragged(["a", "b c"])) == ["[CLS] a [SEP]", "[CLS] b c [SEP]"]


@pytest.mark.parametrize("bad", [-100, len(PIECES), 1 << 40])
def test_an_id_outside_the_vocabulary(tok, bad):
    for rows in ([[5], [5, bad]], torch.tensor([[5, 5], [5, bad]])):
        with pytest.raises(ValueError, match=f"id {bad}, at position 1 of row 1"):
            tok.decode_batch(rows)
    with pytest.raises(ValueError, match="outside the vocabulary"):
        tok.decode_into([bad], bytearray(9))
    with pytest.raises(TypeError, match="ints"):
        tok.decode([1.5])


@pytest.mark.parametrize(
    ("room", "consumed", "text"), [(0, 1, ""), (4, 2, "un"), (7, 3, "unaff"), (8, 4, "unaff é")]
)
def test_decode_into(tok, room, consumed, text):
    destination = bytearray(room)
    status, ids_consumed, written = tok.decode_into(ids_of("[CLS] un ##aff é"), destination, True)
    assert (ids_consumed, destination[:written].decode()) == (consumed, text)
    assert (status is lt.OperationStatus.DONE) == (consumed == 4)


def test_sequence_helpers(tok):
    first, second = ids_of("a b"), ids_of("c")
    for helper, single, pair in [
        (
            tok.build_inputs_with_special_tokens,
            ids_of("[CLS] a b [SEP]"),
            ids_of("[CLS] a b [SEP] c [SEP]"),
        ),
        (tok.get_special_tokens_mask, [1, 0, 0, 1], [1, 0, 0, 1, 0, 1]),
        (tok.create_token_type_ids_from_sequences, [0, 0, 0, 0], [0, 0, 0, 0, 1, 1]),
    ]:
        assert (helper(first), helper(iter(first), torch.tensor(second))) == (single, pair)
        out = torch.full((7,), -1)
        with pytest.raises(ValueError, match="too small"):
            helper(first, second, out=out[:5])
        assert out.tolist() == [-1] * 7
        assert (helper(first, second, out=out), out.tolist()) == (6, [*pair, -1])
    assert tok.get_special_tokens_mask(ids_of("[CLS] a"), ids_of("[SEP]"), True) == [1, 0, 1]
