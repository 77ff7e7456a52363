"""Normalizer and pre-tokenizer steps, alone and in random sequences, against the oracle."""

import json
import random

import numpy as np
import pytest
import tokenizers
from hypothesis import settings
from steps import NORMALIZERS, charsmap, random_steps, random_texts
from tokenizers import models, normalizers, pre_tokenizers

from lodestar_torch.text.added import AddedToken
from lodestar_torch.text.read import Texts, read_whole
from lodestar_torch.text.stage import TextStage
from lodestar_torch.text.steps.normalizers import normalizer_json, read_normalizer
from lodestar_torch.text.steps.pre_tokenizers import pre_tokenizer_json, read_pre_tokenizer
from lodestar_torch.text.unicode import MARKER, whitespace

SCALARS = [chr(code) for code in range(0x110000) if not 0xD800 <= code < 0xE000]
ADDED = [
    AddedToken("<s>", special=True),
    AddedToken("<m>", special=True, lstrip=True, rstrip=True),
    AddedToken("Ab"),
]


def refuse(what, name):
    raise ValueError(f"{what} {name}")


def oracle_of(steps, splits=(), added=()):
    """Each word is one token, so that the oracle shows its words and their offsets."""
    oracle = tokenizers.Tokenizer(models.WordLevel({"?": 0}, "?"))
    oracle.normalizer = normalizers.Sequence(list(steps))
    oracle.pre_tokenizer = pre_tokenizers.Sequence(list(splits))
    for token in added:
        oracle.add_tokens([tokenizers.AddedToken(**vars(token))])
    return oracle


def stage_of(oracle, added=()):
    """The steps are also written and read again."""
    saved = json.loads(oracle.to_str())
    steps = read_normalizer(saved["normalizer"], refuse)
    splitter = read_pre_tokenizer(saved["pre_tokenizer"], refuse)
    assert read_normalizer(normalizer_json(steps), refuse) == steps
    assert read_pre_tokenizer(pre_tokenizer_json(splitter), refuse) == splitter
    return TextStage(steps, splitter, dict(enumerate(added, 1)))


def packed(stage, text, aligned=True):
    read_whole(texts := Texts(aligned=aligned), strings := [text])
    return stage.pack(strings, texts, 0, 1)


def spelled(words):
    data = words.text.tobytes()
    found = [data[a:b] for a, b in zip(words.starts.tolist(), words.ends.tolist(), strict=True)]
    return [word.decode() for word in found if word[0] != MARKER]


def assert_same_words(stage, oracle, text):
    """Compares the words, which the oracle shows only without added tokens, and their offsets."""
    split = tokenizers.PreTokenizedString(text)
    split.normalize(oracle.normalizer.normalize)
    split.split(lambda _, part: part.split("never", "isolated"))  # This trims its offsets.
    oracle.pre_tokenizer.pre_tokenize(split)
    expected, words = split.get_splits(), packed(stage, text)
    expected = [(word, span) for word, span, _ in expected if word]
    assert list(zip(spelled(words), map(tuple, words.spans().tolist()), strict=True)) == expected
    assert spelled(packed(stage, text, aligned=False)) == spelled(words)


@pytest.mark.parametrize("name", [name for name in NORMALIZERS if name != "Strip"][:10])
def test_every_scalar_value_normalizes_like_the_oracle(name):
    """In the first two planes, each also follows a letter and itself, to show what it joins."""
    # The second step keeps BERT's normalizer off the path that it takes by itself.
    oracle = oracle_of([NORMALIZERS[name], normalizers.Replace("never", "")])
    stage = stage_of(oracle)
    for first in range(0, len(SCALARS), 1 << 14):
        chars = SCALARS[first : first + (1 << 14)]
        text = "".join(f"ª{char}{char}" for char in chars) if first < 0x20000 else "".join(chars)
        assert stage.normalize(text) == oracle.normalizer.normalize_str(text)


def test_the_same_scalar_values_are_stripped():
    stripped = "".join(char for char in SCALARS if not NORMALIZERS["Strip"].normalize_str(char))
    assert stripped == whitespace()
    assert stage_of(oracle_of([NORMALIZERS["Strip"]])).normalize(f"{stripped}a{stripped}") == "a"


@pytest.mark.parametrize("split", [pre_tokenizers.Digits(), pre_tokenizers.Punctuation()])
def test_every_scalar_value_splits_like_the_oracle(split):
    stage = stage_of(oracle_of([], [split]))
    for first in range(0, len(SCALARS), 1024):
        text = "a".join(SCALARS[first : first + 1024])
        assert stage.word_spans(text) == [span for _, span in split.pre_tokenize_str(text)]


@pytest.mark.parametrize("name", ["NFC", "NFKC"])
def test_every_decomposed_character_composes_like_the_oracle(name):
    oracle = oracle_of([NORMALIZERS[name]], [pre_tokenizers.WhitespaceSplit()])
    parts = map(NORMALIZERS["NFKD"].normalize_str, SCALARS[:0x20000])
    words = [f"{part} {part[::-1]}\u0323" for part in parts if len(part) > 1]
    stage = stage_of(oracle)
    for first in range(0, len(words), 500):
        assert_same_words(stage, oracle, " ".join(words[first : first + 500]))


def test_clusters_end_where_the_oracles_do(tmp_path):
    """Here each character has a rule, so that any short cluster shows."""
    chars = "a\r\n\x01©™😀\u200c\u200d\u0301\u0903\u0600क्\u093c가각\u1100\u1161\u11a8"
    rules = "".join(f"{ord(char):X}\t{0x41 + i:X}\n" for i, char in enumerate(chars))
    (tmp_path / "rules.tsv").write_text(rules)
    step = normalizers.Precompiled(charsmap(rule_tsv=str(tmp_path / "rules.tsv")))
    text = "".join(random.Random(0).choices(chars + "\u0301\u0301\u200d्क©", k=300_000))
    assert stage_of(oracle_of([step])).normalize(text) == step.normalize_str(text)


def test_random_sequences_of_steps():
    rng = random.Random(0)
    for _ in range(settings().max_examples // 4):
        steps, splits = random_steps(rng)
        oracle = oracle_of(steps, splits)
        stage = stage_of(oracle)
        texts = rng.sample(random_texts(), 150)
        for text in [*texts, "".join(random_texts())[rng.randrange(100) :][:20_000]]:
            assert_same_words(stage, oracle, text)
        oracle = oracle_of(steps, splits, ADDED)
        stage = stage_of(oracle, ADDED)
        for text in [*texts, "".join(texts * 3)]:
            assert stage.word_spans(text) == oracle.encode(text).offsets, (oracle, text)


def test_a_long_run_of_marks_is_sorted_stably():
    marks = "".join(random.Random(0).choices("\u0301\u0300\u0323\u0334\u0345\u0327", k=100_000))
    oracle = oracle_of([NORMALIZERS["NFC"]])
    words = packed(stage_of(oracle), f"a{marks}")
    assert spelled(words) == [oracle.normalizer.normalize_str(f"a{marks}")]
    assert (np.diff(words.origins[: words.ends[0]]) >= 0).all()
