import pickle
import random
import tracemalloc
from collections import Counter
from itertools import groupby

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from support import UNCASED, pretrained, pretrained_oracle, random_text, small, small_oracle
from unigram import T5

import lodestar_torch as lt

TEXTS = [random_text(rng, rng.randrange(40)) for rng in map(random.Random, range(120))]
PROSE = [
    "Tokenizing isn't the bottleneck, said Ms. Featherstonehaugh.",
    "",
    "  {braces} ☃ and ☃☃, 中文分词 in São Paulo\n\n(tokenizing again)",
    "مرحبا بالعالم 😀 unaffable",
] * 20


def plain(profile):
    """Every figure, with the words in their order."""
    fields = vars(profile) | {"lengths": profile.lengths.tolist()}
    return {name: [*v.items()] if isinstance(v, dict) else v for name, v in fields.items()}


def assert_counted_as_in(oracle, profile, *columns):
    """Returns the pieces of each of the oracle's words."""
    theirs, unknown, words = oracle(*columns, return_offsets_mapping=True), Counter(), []
    pieces, unknown_id = {i: piece for piece, i in oracle.get_vocab().items()}, oracle.unk_token_id
    for row, ids in enumerate(theirs.input_ids):
        places = zip(theirs.sequence_ids(row), theirs.word_ids(row), strict=True)
        tokens = zip(places, ids, theirs.offset_mapping[row], strict=True)
        for (text, word), group in groupby(tokens, lambda token: token[0]):
            if word is not None:
                _, own, spans = zip(*group, strict=True)
                words.append(tuple(map(pieces.get, own)))
                for i, (start, end) in zip(own, spans, strict=True):
                    unknown.update([columns[text][row][start:end]] * (i == unknown_id))
    lengths = list(map(len, theirs.input_ids))
    assert profile.lengths.tolist() == lengths
    assert profile.unknown_words == unknown
    assert [*profile.unknown_words.values()] == sorted(unknown.values(), reverse=True)
    assert profile.word_count == len(words)
    assert profile.pieces_per_word == sum(map(len, words)) / len(words)
    assert profile.unknown_rate == unknown.total() / sum(map(len, words))
    for limit in (6, 17, 4000):
        kept = list(map(len, oracle(*columns, truncation=True, max_length=limit).input_ids))
        cut = sum(before > after for before, after in zip(lengths, kept, strict=True))
        assert profile.truncated(limit) == pytest.approx(
            (cut / len(lengths), 1 - sum(kept) / sum(lengths))
        )
    return words


@pytest.mark.parametrize("columns", [[TEXTS], [TEXTS, TEXTS[::-1]]], ids=["singles", "pairs"])
def test_figures_equal_the_oracles(columns, tiny_chunks):
    profile = small().profile(*columns)
    words = Counter(assert_counted_as_in(small_oracle(), profile, *columns))
    extra = {pieces: n * (len(pieces) - 1) for pieces, n in words.items() if 1 < len(pieces) <= 32}
    found = [(profile.pieces[word], n) for word, n in profile.fragmented_words.items()]
    assert [n * (len(pieces) - 1) for pieces, n in found] == sorted(extra.values())[::-1][:200]
    assert all(words[pieces] == n for pieces, n in found)
    assert all("".join(pieces).replace("##", "") == w for w, pieces in profile.pieces.items())


@pytest.mark.hub
@pytest.mark.parametrize("name", [UNCASED, T5, "FacebookAI/roberta-base"])
def test_real_models(name):
    tok = pretrained(name)
    profile = tok.profile(PROSE)
    assert_counted_as_in(pretrained_oracle(name), profile, PROSE)
    # The word stands before a full stop, which must not become part of it.
    assert {w.lower(): n for w, n in profile.fragmented_words.items()}["featherstonehaugh"] == 20
    better = tok.with_added_tokens([*profile.unknown_words, *profile.fragmented_words])
    assert not better.profile(PROSE).unknown_words
    assert better.profile(PROSE).piece_count < profile.piece_count


@pytest.mark.hub
def test_bytes_are_never_unknown_and_stay_whole():
    profile = pretrained("openai-community/gpt2").profile("ÿ¿ 文» 乡<|endoftext|>")
    assert not profile.unknown_words
    assert {"ÿ", "文", "乡"} <= profile.fragmented_words.keys()
    assert "\ufffd" not in "".join(profile.fragmented_words)


def test_threads_do_not_change_the_result(either, request):
    alone = plain(either.profile(TEXTS))
    request.getfixturevalue("tiny_chunks")
    assert plain(pickle.loads(pickle.dumps(either)).profile(TEXTS)) == alone


def test_every_kind_of_input(either):
    from datasets import Dataset

    expected = plain(either.profile(TEXTS))
    column = Dataset.from_dict({"text": TEXTS})["text"]
    chunked = pa.chunked_array([TEXTS[:7], TEXTS[7:]])
    for texts in (iter(TEXTS), np.array(TEXTS, object), pd.Series(TEXTS), chunked, column):
        assert plain(either.profile(texts)) == expected
    pairs = list(zip(TEXTS, TEXTS[::-1], strict=True))
    expected = plain(either.profile(TEXTS, TEXTS[::-1]))
    for texts in ([pairs], [np.array(pairs, object)], [iter(TEXTS), pa.array(TEXTS[::-1])]):
        assert plain(either.profile(*texts)) == expected
    assert plain(either.profile("a", TEXTS)) == plain(either.profile(["a"] * len(TEXTS), TEXTS))
    assert plain(either.profile("ab ☃")) == plain(either.profile(["ab ☃"]))


def test_split_words(tok):
    rows = [["unaffable", "", "a☃"], [], ["Z9 ☃"]]
    for texts in (rows, pa.array(rows)):
        profile = tok.profile(texts, is_split_into_words=True)
        assert (profile.lengths.tolist(), profile.word_count) == ([6, 2, 4], 3)
        assert profile.unknown_words == {"a☃": 1, "Z9": 1, "☃": 1}
    assert tok.profile(rows[0], is_split_into_words=True).lengths.tolist() == [6]


def test_other_rules_for_text():
    vocabulary = lt.WordPieceVocabulary(["[UNK]", "play", "##ing", "##,"])
    options = lt.WordPieceOptions(normalizer=lambda text: text.replace("-", ""))
    profile = lt.WordPieceTokenizer.create(vocabulary, options).profile("--play-ing, ##ing ch-ess")
    assert (profile.word_count, profile.unknown_words) == (3, {"chess": 1})
    assert profile.fragmented_words == {"playing": 1}


def test_a_lone_surrogate_is_an_unknown_word():
    tok = lt.WordPieceTokenizer.create(lt.WordPieceVocabulary(["[UNK]"]))
    profile = tok.profile(["a\ud83d", "\ude00"])
    assert profile.unknown_words == {"a\ud83d": 1, "\ude00": 1}
    assert (repr(profile) + profile._repr_html_()).encode()


def test_no_rows(either):
    profile = either.profile([])
    assert (len(profile.lengths), profile.unknown_rate, profile.truncated(8)) == (0, 0, (0, 0))
    assert "Rows" in repr(profile)
    assert "0 to 8" in lt.Comparison({"a": profile, "b": either.profile("")})._repr_html_()


def test_bad_input_is_named(tok):
    with pytest.raises(TypeError, match="row 70 of texts must be a str, but is None"):
        tok.profile(iter(["a"] * 70 + [None]))
    with pytest.raises(ValueError, match="differ in length"):
        tok.profile(["a", "b"], ["c"])
    with pytest.raises(TypeError, match="pass the column"):
        tok.profile({"text": ["a"]})
    with pytest.raises(TypeError, match="max_length must be an int"):
        tok.profile("a").truncated(None)
    with pytest.raises(TypeError, match="a mapping from name to profile"):
        lt.Comparison([tok.profile("a")])


def test_the_texts_are_not_kept(tok):
    tok.profile("☃ unaffable")
    tracemalloc.start()
    profile = tok.profile(f"☃ {'unaffable hello world ' * 1000}{i % 2}" for i in range(2500))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert profile.fragmented_words == {"unaffable": 2_500_000}
    assert peak < 40e6  # The texts take 110 MB.
