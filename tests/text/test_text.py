"""The text stage and the matchers, against the oracle."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import IDS, assert_same, examples_for, random_text, small, small_oracle, texts
from tokenizers import normalizers, pre_tokenizers

from lodestar_torch.text.normalize import STRETCH

SCALARS = [chr(code) for code in range(0x110000) if not 0xD800 <= code < 0xE000]


def test_by_hand(where):
    tok = small(where)
    [ids] = tok("Hello,\tUNAFFABLE wörld中Z9 [MASK]").input_ids.tolist()
    pieces = "[CLS] hello , un ##aff ##able world 中 [UNK] [MASK] [SEP]"
    assert [tok.id_to_token(i) for i in ids] == pieces.split()


@pytest.mark.parametrize("lowercase", [True, False])
@pytest.mark.parametrize("strip", [True, False])
def test_every_scalar_value_normalizes_and_splits_like_the_oracle(lowercase, strip):
    """Words, not ids: a vocabulary would hide most differences behind its unknown token."""
    from lodestar_torch.text.inputs import SINGLES, gather

    tok = small(lower_case_before_tokenization=lowercase, remove_non_spacing_marks=strip)
    normalizer = normalizers.BertNormalizer(lowercase=lowercase, strip_accents=strip)
    splitter = pre_tokenizers.BertPreTokenizer()
    for first in range(0, len(SCALARS), 4096):
        text = "a".join(SCALARS[first : first + 4096])
        words = tok.pipeline.pack_words(gather(text), tok.pipeline.request(SINGLES)).words()
        data = words.text.tobytes()
        ours = [
            data[a:b].decode()
            for a, b in zip(words.starts.tolist(), words.ends.tolist(), strict=True)
        ]
        assert ours == [
            word for word, _ in splitter.pre_tokenize_str(normalizer.normalize_str(text))
        ]


@pytest.mark.parametrize(
    ("lowercase", "strip", "cjk"),
    [(True, None, True), (False, None, True), (True, False, False), (False, True, False)],
)
def test_ids_and_offsets(where, lowercase, strip, cjk):
    tok = small(
        where,
        lower_case_before_tokenization=lowercase,
        remove_non_spacing_marks=strip,
        individually_tokenize_cjk=cjk,
    )
    oracle = small_oracle(do_lower_case=lowercase, strip_accents=strip, tokenize_chinese_chars=cjk)

    @examples_for(where)
    @given(st.lists(texts | st.text(max_size=20), min_size=1, max_size=4), st.booleans())
    def check(batch, offsets):
        assert_same(tok, oracle, batch, return_offsets_mapping=offsets)

    check()


def test_every_length_around_a_block(where):
    tok, oracle = small(where), small_oracle()
    for unit in ("ab ", "a.", "é ", "д", "😀 a", "中"):
        batch = [
            (unit * 200)[:size] + "[SEP]"[: size % 7] for size in (*range(60, 70), 127, 128, 129)
        ]
        assert_same(tok, oracle, batch, return_offsets_mapping=True)


@pytest.mark.parametrize(
    "words", [1, 31, 32, 33, 127, 128, 129, 255, 256, 257, 1023, 1024, 1025, 2049]
)
def test_word_counts_around_kernel_blocks(where, words):
    text = " ".join(random.Random(words).choices(["hello", "unaffable", "Z9", "abcdab"], k=words))
    assert_same(small(where), small_oracle(), [text], add_special_tokens=False)


def test_word_limit_counts_characters(where):
    batch = [f"{char * size} the" for char in "bд😀" for size in (99, 100, 101, 500)]
    assert_same(small(where), small_oracle(), batch, return_offsets_mapping=True)


def test_texts_longer_than_the_buffers():
    rng, tok, oracle = random.Random(0), small(), small_oracle()
    batch = [
        random_text(rng, STRETCH * 2),
        "",
        "中" * STRETCH * 3,
        "hello" + " " * STRETCH * 3,
        "a" + "\x00" * STRETCH * 3,
    ]
    assert_same(tok, oracle, [*batch, "a b"], return_offsets_mapping=True)


def test_memo_survives_more_words_than_it_holds():
    rng, tok, oracle = random.Random(1), small(), small_oracle()
    parts = ["ab", "abc", "un", "ing", "hello", "world", "дж", *"efghijkl"]
    words = ["".join(rng.choices(parts, k=rng.randint(2, 9))) for _ in range(250_000)]
    batch = [" ".join(words[i : i + 500]) for i in range(0, len(words), 500)]
    expected = [i for row in oracle(batch)["input_ids"] for i in row]
    for _ in range(2):
        assert tok.encode_ragged(batch).ids.tolist() == expected


def test_lone_surrogates_read_as_replacement_characters(where):
    tok = small(where)
    batch = tok(["a\ud83db \udc00 c"], return_offsets_mapping=True)
    assert batch.input_ids.tolist() == [[IDS[piece] for piece in ("[CLS]", "ab", "c", "[SEP]")]]
    assert batch.offset_mapping[0, 1:3].tolist() == [[0, 3], [6, 7]]
