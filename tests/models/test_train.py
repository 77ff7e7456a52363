import pickle
import random
from collections import Counter
from itertools import pairwise
from pydoc_data.topics import topics

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import (
    SPECIAL,
    assert_same,
    pretrained,
    random_text,
    small,
    small_oracle,
)
from unigram import create, trained

import lodestar_torch as lt

MANUAL = [part for topic in topics.values() for part in topic.split("\n\n")]
TEXTS = [random_text(random.Random(seed), 30) for seed in range(200)]
BARE = lt.WordPieceTokenizer.create(lt.WordPieceVocabulary(["[UNK]"]))


def slowly_trained(words):
    """Every piece that merging gives, in order, with all pairs counted afresh each time."""
    splits = [[word[0], *(f"##{char}" for char in word[1:])] for word in words]
    symbols = [*sorted(set("".join(words))), *sorted({s for split in splits for s in split[1:]})]
    splits = [list(map(symbols.index, split)) for split in splits]
    while pairs := Counter(pair for split in splits for pair in pairwise(split)):
        left, right = min(pairs, key=lambda pair: (-pairs[pair], pair))
        for split in splits:
            for at in range(len(split)):
                if split[at : at + 2] == [left, right]:
                    split[at : at + 2] = [len(symbols)]
        symbols.append(symbols[left] + symbols[right][2:])
    return list(dict.fromkeys(["[UNK]", *symbols]))


@given(st.lists(st.text("aab#中😀", min_size=1, max_size=9), min_size=1, max_size=25))
def test_merges_follow_the_definition(words):
    expected = slowly_trained(words)
    assert [*BARE.train_new(words, len(expected), progress=False).vocabulary.ids] == expected
    with pytest.raises(ValueError, match=f"too little text .* with {len(expected)} tokens"):
        BARE.train_new(words, len(expected) + 1, progress=False)


def test_it_is_as_good_as_transformers(tok):
    seen, unseen = MANUAL[::2], MANUAL[1::2]
    ours = tok.train_new(seen, 2000, progress=False)
    theirs = small_oracle().train_new_from_iterator(seen, 2000, show_progress=False)
    assert ours.vocabulary_size == 2000
    assert len(ours.encode_ragged(unseen).ids) <= 1.01 * sum(map(len, theirs(unseen).input_ids))


def test_the_order_and_the_container_do_not_matter(tok):
    expected = tok.train_new(TEXTS, 400, progress=False).vocabulary
    pairs = zip(TEXTS[::2], TEXTS[1::2], strict=True)
    for texts in (reversed(TEXTS), pa.array(TEXTS), pairs):
        assert tok.train_new(texts, 400, progress=False).vocabulary == expected
    rows = [[text] for text in TEXTS]
    assert tok.train_new(rows, 400, is_split_into_words=True, progress=False).vocabulary == expected


def assert_saves_for_transformers(new, folder):
    from transformers import AutoTokenizer

    new.save_pretrained(folder)
    oracle = AutoTokenizer.from_pretrained(folder)
    assert len(oracle) == new.vocabulary_size
    for twin in (new, type(new).from_pretrained(folder), pickle.loads(pickle.dumps(new))):
        assert_same(twin, oracle, TEXTS[:50], TEXTS[50:100], max_length=200)
    return oracle


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"lower_case_before_tokenization": False, "individually_tokenize_cjk": False},
        {"split_on_special_tokens": False},
        {"apply_basic_tokenization": False},
        {"continuing_subword_prefix": "@@", "max_input_chars_per_word": 12},
        {"continuing_subword_prefix": ""},
        {"pre_tokenizer": lt.PreTokenizer.word_or_non_word({"<a>": 900})},
        {"special_tokens": {"<b>": 901}},
    ],
    ids=lambda options: next(iter(options), "default"),
)
def test_the_rules_are_kept_and_saved(options, tmp_path):
    old = small(**options).with_added_tokens(["Hello world"])
    new = old.train_new(TEXTS, 400, progress=False)
    assert (type(new), new.vocabulary_size) == (type(old), 400)
    assert dict(new.added_tokens) == dict(enumerate(t for _, t in sorted(old.added_tokens.items())))
    for text in TEXTS[:20]:
        before, after = (
            (stages.normalized, [word.offset for word in stages.words])
            for stages in (old.explain(text), new.explain(text))
        )
        assert before == after
    assert_saves_for_transformers(new, tmp_path)


@pytest.mark.hub
def test_special_tokens_get_new_ids(tmp_path):
    new = pretrained("sentence-transformers/all-mpnet-base-v2").train_new(
        TEXTS, 400, progress=False
    )
    oracle = assert_saves_for_transformers(new, tmp_path)
    assert (oracle.unk_token_id, oracle.mask_token_id) == (4, 5)  # They were 104 and 30526.
    assert new.decode_batch(new(["", "a"]).input_ids) == ["<s> </s> <pad>", "<s> a </s>"]
    assert new.model_max_length == oracle.model_max_length == 512


def test_only_words_that_can_be_matched_are_learned():
    tok = small(normalizer=str.upper, max_input_chars_per_word=2)
    new = tok.train_new("ab [MASK] xyz", 9, progress=False)
    assert [*new.vocabulary.ids] == [*SPECIAL, "A", "B", "##B", "AB"]


def test_progress(tok, capsys):
    tok.train_new(TEXTS, 400, progress=False)
    assert "%" not in capsys.readouterr().err
    tok.train_new(TEXTS, 400)
    shown = capsys.readouterr().err
    assert "200/200" in shown
    assert "400/400" in shown


@pytest.mark.parametrize(
    ("texts", "size", "error", "message"),
    [
        (["abc"], 9, ValueError, "cannot hold the texts' alphabet.* 10 ids"),
        (["", " [MASK]"], 100, ValueError, "hold no words"),
        ([], 100, ValueError, "hold no words"),
        (["a", None], 100, TypeError, "row 1 of texts must be a str"),
        (["a"], 1e3, TypeError, "vocabulary_size must be an int"),
    ],
)
def test_refusals(tok, texts, size, error, message):
    with pytest.raises(error, match=message):
        tok.train_new(texts, size, progress=False)


def test_only_wordpiece_trains():
    with pytest.raises(TypeError, match=r"only WordPiece.* Unigram"):
        create(trained()).train_new(["a"], 100)
