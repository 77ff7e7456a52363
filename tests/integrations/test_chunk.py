"""Cutting texts into pieces that fit."""

import functools
import json
import pickle
import random
from itertools import groupby, pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import FRAGMENTS, UNCASED, pretrained, pretrained_oracle, random_text, small
from unigram import XLM_R, create, trained

import lodestar_torch as lt


def byte_level(add_prefix_space):
    from tokenizers import ByteLevelBPETokenizer

    trainer, rng = ByteLevelBPETokenizer(), random.Random(0)
    trainer.train_from_iterator((random_text(rng, 20) for _ in range(99)), 400, show_progress=False)
    found = json.loads(trainer.to_str())["model"]
    return lt.ByteLevelBPETokenizer.create(
        found["vocab"], map(tuple, found["merges"]), add_prefix_space=add_prefix_space, device="cpu"
    )


MODELS = {
    "bpe": lambda: byte_level(False),
    "bpe with a prefix space": lambda: byte_level(True),
    "wordpiece": small,
    "own normalizer": lambda: small(normalizer=lambda text: text.replace("a", "a b ").strip()),
    **{
        variant: lambda variant=variant: create(trained(variant), add_eos=True)
        for variant in ("default", "bytes", "phrases")
    },
}
CHINESE = "".join(random.Random(0).choices("我们的学生今天在北京大学读书，很高兴。", k=600))
ENGLISH = " ".join(random.Random(0).choices(["Don't", "tokenizing,", "a", "U.S.", "3.14"], k=300))


@functools.cache
def model(name):
    return MODELS[name]()


def assert_sound(chunks, texts, max_tokens, overlap, encode):
    """Each piece is its text's own and fits, and the pieces advance through all of the text."""
    assert [i for i, _ in groupby(c.index for c in chunks)] == [i for i, t in enumerate(texts) if t]
    for index, own in groupby(chunks, lambda piece: piece.index):
        pieces, text = list(own), texts[index]
        assert (pieces[0].start, pieces[-1].end) == (0, len(text))
        for piece in pieces:
            assert piece.text == text[piece.start : piece.end] != ""
            assert len(encode(piece.text)) <= max_tokens
        for piece, following in pairwise(pieces):
            assert piece.start < following.start <= piece.end < following.end
            assert overlap or following.start == piece.end


@pytest.mark.parametrize("name", MODELS)
def test_pieces_fit_and_lose_nothing(name):
    tok = model(name)
    template = len(tok.encode_to_ids(""))
    fragments = st.sampled_from([*FRAGMENTS, "\ufdfa", "\ud800"])

    @settings(max_examples=settings().max_examples // 2)
    @given(
        st.lists(st.lists(fragments, max_size=40).map("".join), max_size=3),
        st.integers(1, 24),
        st.integers(0, 30),
    )
    def check(texts, budget, overlap):
        overlap, max_tokens = overlap * (overlap < budget), template + budget
        chars = {char for text in texts for char in text}
        try:
            chunks = tok.chunk(texts, max_tokens, overlap)
        except ValueError:
            assert max(map(tok.count_tokens, chars)) > budget
        else:
            assert_sound(chunks, texts, max_tokens, overlap, tok.encode_to_ids)

    check()


@pytest.mark.parametrize(
    ("text", "budget", "overlap", "pieces"),
    [
        ("a b c d e", 2, 0, ["a b ", "c d ", "e"]),
        ("a b c d e", 3, 1, ["a b c ", "c d e"]),
        ("a b.c d", 3, 0, ["a ", "b.c ", "d"]),  # Whitespace is the best place.
        ("a b.c.d", 3, 0, ["a b.", "c.d"]),  # It is no use if what follows it cannot fit.
        ("a unaffable", 2, 0, ["a ", "unaff", "able"]),
        ("a b unaffable", 3, 2, ["a b ", "unaffable"]),  # An overlap gives way to a whole word.
        ("unaffable a b", 3, 2, ["unaffable ", "a b"]),  # It does not start inside a word.
        ("中文字中文", 3, 1, ["中文字", "字中文"]),
        ("e\u0301 e\u0301", 1, 0, ["e\u0301 ", "e\u0301"]),
        (" \n", 1, 0, [" \n"]),
        ("", 1, 0, []),
    ],
)
def test_where_it_cuts(tok, text, budget, overlap, pieces):
    assert [piece.text for piece in tok.chunk(text, budget + 2, overlap)] == pieces


@pytest.mark.hub
@pytest.mark.parametrize("name", [UNCASED, XLM_R, "FacebookAI/roberta-base"])
@pytest.mark.parametrize("overlap", [0, 8])
def test_real_models_give_full_pieces_that_fit_transformers(name, overlap):
    texts, oracle = [ENGLISH, CHINESE], pretrained_oracle(name)
    chunks = pretrained(name).chunk(texts, 32, overlap)
    assert_sound(chunks, texts, 32, overlap, oracle.encode)
    assert np.mean([len(oracle.encode(piece.text)) for piece in chunks]) > 26
    for piece, following in pairwise(chunks):
        if piece.index == following.index:
            assert (following.start < piece.end) == bool(overlap)
        if following.index == 0:
            assert all(" " in ENGLISH[at - 1 : at + 1] for at in (piece.end, following.start))


@pytest.mark.parametrize("name", MODELS)
def test_the_text_that_it_reads_grows_as_the_input_does(name, monkeypatch):
    from lodestar_torch.integrations import chunking

    sizes, counts = [], chunking._counts

    def counting(pipeline, strings, most=None):
        sizes.append(sum(map(len, strings)))
        return counts(pipeline, strings, most)

    monkeypatch.setattr(chunking, "_counts", counting)
    text = random_text(random.Random(1), 3000).replace(" ", "")
    model(name).chunk(text, 32)
    assert sum(sizes) < 12 * len(text)


def test_the_pieces_do_not_depend_on_the_other_texts(tiny_chunks, monkeypatch):
    monkeypatch.setattr("lodestar_torch.integrations.chunking._CHARS_AT_ONCE", 999)
    tok = create(trained())
    texts = [random_text(random.Random(i), i) for i in range(60)]
    alone = [c._replace(index=i) for i, text in enumerate(texts) for c in tok.chunk(text, 20, 5)]
    for container in (list, iter, lambda texts: np.array(texts, object)):
        assert tok.chunk(container(texts), 20, 5) == alone
    assert pickle.loads(pickle.dumps(alone)) == alone
    assert type(alone[0]) is lt.Chunk


def test_either_matcher(where):
    tok = small(where)
    pieces = [piece.text for piece in tok.chunk("a unaffable b", 5)]
    assert pieces == ["a ", "unaffable ", "b"]
    assert tok(pieces).attention_mask.sum(1).tolist() == [3, 5, 3]


def test_a_character_that_cannot_fit(tok):
    with pytest.raises(ValueError, match="row 1: the character '한' at 2 takes 3 tokens"):
        tok.chunk(["a", "b 한"], 4)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (("a", 2), ValueError, "max_tokens must be at least 3"),
        (("a", 5, 3), ValueError, "overlap=3 must be below the 3 tokens"),
        (("a", 5, -1), ValueError, "overlap"),
        (("a", 5.0), TypeError, "max_tokens"),
        ((["a", None], 5), TypeError, "row 1 of texts"),
        (([("a", "b")], 5), TypeError, "not pairs"),
    ],
)
def test_bad_arguments(tok, arguments, error, message):
    with pytest.raises(error, match=message):
        tok.chunk(*arguments)
