"""Byte-level BPE against transformers, on small trained models and on real ones."""

import functools
import io
import json
import pickle
import random
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import FRAGMENTS, assert_same, hub_folder, pretrained, pretrained_oracle
from tokenizers import AddedToken, Tokenizer, decoders, models, normalizers, processors, trainers
from tokenizers.pre_tokenizers import ByteLevel
from transformers import AutoTokenizer

import lodestar_torch as lt

ROBERTA, MODERN_BERT = "FacebookAI/roberta-base", "answerdotai/ModernBERT-base"
SPECIAL = ["<s>", "<pad>", "</s>", "<unk>", "<mask>", "[CLS]", "[SEP]", "<|endoftext|>"]
PARTS = [
    *FRAGMENTS,
    *SPECIAL,
    *["'s", "'t", "'re", "'ve", "'m", "'ll", "'d", "'S", "'l", "'r", "''", "' ", "   ", "\n\n"],
    *["12", "²", "٣", "e\u0301", "Ġ", "\u2003\u2003", "=" * 70, " " * 60, "ab" * 40, "new"],
]
texts = st.lists(st.sampled_from(PARTS) | st.characters(codec="utf-8"), max_size=40).map("".join)


def random_texts(rng, count, most=40):
    return ["".join(rng.choices(PARTS, k=rng.randrange(most))) for _ in range(count)]


@functools.cache
def trained():
    """The vocabulary and merges of a small model."""
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = ByteLevel(add_prefix_space=False)
    trainer = trainers.BpeTrainer(
        vocab_size=700,
        special_tokens=SPECIAL,
        initial_alphabet=ByteLevel.alphabet(),
        show_progress=False,
    )
    backend.train_from_iterator(random_texts(random.Random(0), 200), trainer)
    model = json.loads(backend.to_str())["model"]
    return model["vocab"], [tuple(pair) for pair in model["merges"]]


def write_folder(rng, folder):
    """Writes a random checkpoint, with settings that its class may or may not follow."""

    def coin():
        return rng.random() < 0.5

    vocabulary, merges = trained()
    name = rng.choice(["Roberta", "RobertaTokenizerFast", "Bart", "GPT2", "Deberta", *[""] * 4])
    config = {"pad_token": "<pad>", "clean_up_tokenization_spaces": coin()}
    config["tokenizer_class"] = (
        name if "Fast" in name else f"{name}Tokenizer" if name else "PreTrainedTokenizerFast"
    )
    optional = "add_prefix_space", "trim_offsets", "add_bos_token", "add_eos_token"
    config |= {key: coin() for key in optional if coin()}
    if rng.random() < 0.1:
        config["split_special_tokens"] = True
    folder.mkdir()
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    if name and rng.random() < 0.3:
        (folder / "vocab.json").write_text(json.dumps(vocabulary))
        lines = ["#version: 0.2", *map(" ".join, merges), ""]
        (folder / "merges.txt").write_text("\n".join(lines), encoding="utf-8")
        return
    backend = Tokenizer(models.BPE(vocabulary, merges))
    backend.normalizer = rng.choice([None, normalizers.NFC(), normalizers.Lowercase()])
    backend.pre_tokenizer = ByteLevel(add_prefix_space=coin(), use_regex=rng.random() < 0.9)
    backend.decoder = decoders.ByteLevel() if rng.random() < 0.9 else None
    template = processors.TemplateProcessing(
        "<s> $A </s>", "<s> $A </s> $B:1 </s>:1", [("<s>", 0), ("</s>", 2)]
    )
    trimming = processors.ByteLevel(trim_offsets=coin(), add_prefix_space=coin())
    roberta = processors.RobertaProcessing(("</s>", 2), ("<s>", 0), coin(), coin())
    choices = [None, template, trimming, roberta, processors.Sequence([trimming, template])]
    backend.post_processor = rng.choice(choices)
    for content in rng.sample([*SPECIAL, "  ", "   ", "\n", "new", " the", "é", "'s"], 5):
        flags = {flag: rng.random() < 0.3 for flag in ("lstrip", "rstrip", "single_word")}
        if content.isspace():
            flags = {}
        token = AddedToken(content, normalized=coin(), special=content in SPECIAL, **flags)
        backend.add_tokens([token])
    backend.save(str(folder / "tokenizer.json"))


def compare(tok, oracle, rng):
    rows, seconds = random_texts(rng, 12), random_texts(rng, 12)
    aligned = {"return_offsets_mapping": True}
    ours, theirs = assert_same(tok, oracle, rows, **aligned)
    assert tok.decode_batch(ours.input_ids) == oracle.batch_decode(theirs.input_ids)
    assert tok.decode_batch(ours.input_ids[:, ::2], True) == oracle.batch_decode(
        [row[::2] for row in theirs.input_ids], skip_special_tokens=True
    )
    assert_same(tok, oracle, rows, seconds, max_length=21, truncation_side="left", **aligned)
    assert_same(
        tok, oracle, rows, max_length=9, stride=2, return_overflowing_tokens=True, **aligned
    )
    words = [random_texts(rng, 5, 3) for _ in range(4)]
    assert_same(tok, oracle, words, is_split_into_words=True, **aligned)
    long = ["".join(random_texts(rng, 60)) for _ in range(2)]
    assert_same(tok, oracle, long, long[::-1], max_length=rng.randrange(10, 900))


@pytest.mark.filterwarnings("ignore:a row is longer")
def test_any_folder_equals_auto_tokenizer_also_once_saved(tmp_path):
    for seed in range(settings().max_examples // 6):
        rng, folder, saved = random.Random(seed), tmp_path / str(seed), tmp_path / f"{seed}-saved"
        write_folder(rng, folder)
        tok = lt.Tokenizer.from_pretrained(folder, device="cpu")
        oracle = AutoTokenizer.from_pretrained(folder)
        compare(tok, oracle, rng)
        tok.save_pretrained(saved)
        compare(tok, AutoTokenizer.from_pretrained(saved), rng)
        compare(lt.Tokenizer.from_pretrained(saved, device="cpu"), oracle, rng)


@functools.cache
def bare():
    oracle = Tokenizer(models.BPE(*trained()))
    oracle.pre_tokenizer = ByteLevel(add_prefix_space=False)
    return lt.ByteLevelBPETokenizer.create(*trained(), device="cpu"), oracle


@given(texts, st.integers(0, 60))
def test_words_at_any_place_in_a_block(text, shift):
    tok, oracle = bare()
    text = "x" * shift + text
    batch, expected = tok(text, return_offsets_mapping=True), oracle.encode(text)
    assert (batch.input_ids[0].tolist(), batch.word_ids(0)) == (expected.ids, expected.word_ids)
    assert tok.decode(expected.ids) == text


def test_every_scalar_value_has_the_oracles_class():
    tok, oracle = bare()
    stage, codes = tok.pipeline.encoder.stage, np.r_[:0xD800, 0xE000:0x110000]
    classes = stage.rules.byte_level.classes[codes]
    # Each class makes one word with a member that is known, only if all its members are right.
    for known in "a1!\t":
        text = known + "".join(map(chr, codes[classes == classes[ord(known)]]))
        expected = [span for _, span in oracle.pre_tokenizer.pre_tokenize_str(text)]
        assert stage.word_spans(text) == expected == [(0, len(text))]
    assert len({classes[ord(known)] for known in "a1!\t"}) == len(set(classes.tolist()))


@given(st.data())
def test_any_list_of_merges(data):
    """Merges may be out of order or repeated, and several may give one piece."""
    rng, pieces, merges = random.Random(data.draw(st.integers(0, 1 << 30))), ["a", "b", "c"], []
    for _ in range(rng.randrange(30)):
        merges.append((rng.choice(pieces), rng.choice(pieces[:8])))
        pieces.append("".join(merges[-1]))
    rng.shuffle(merges)
    ids = {piece: i for i, piece in enumerate(dict.fromkeys(pieces))}
    tok, oracle = lt.ByteLevelBPETokenizer.create(ids, merges), Tokenizer(models.BPE(ids, merges))
    for size in (1, 2, 5, 32, 33, 300):
        word = "".join(rng.choices(pieces, k=size))[:size]
        assert tok.encode_to_ids(word) == oracle.encode(word).ids


@pytest.mark.hub
@pytest.mark.parametrize("name", [ROBERTA, MODERN_BERT])
def test_a_real_model(name):
    tok, oracle = pretrained(name), pretrained_oracle(name)
    assert type(tok) is lt.ByteLevelBPETokenizer
    compare(tok, oracle, random.Random(0))
    compare(pickle.loads(pickle.dumps(tok)), oracle, random.Random(1))


@pytest.mark.hub
def test_options_and_the_other_interfaces():
    folder, rows = hub_folder(ROBERTA), ["Hello <mask> </s>", "naïve  中文"]
    tok = lt.Tokenizer.from_pretrained(
        folder, add_prefix_space=True, split_on_special_tokens=False, device="cpu"
    )
    oracle = AutoTokenizer.from_pretrained(folder, add_prefix_space=True, split_special_tokens=True)
    ids = assert_same(tok, oracle, rows, return_offsets_mapping=True)[0].input_ids.tolist()
    collate = lt.Collator(tok, split=True)
    assert collate.finish(collate(rows)).input_ids.tolist() == ids
    assert next(tok.stream(rows)).input_ids.tolist() == ids
    assert "ĠHello" in tok(rows)._repr_html_()
    with pytest.raises(ValueError, match="BPE has no Triton matcher"):
        lt.Tokenizer.from_pretrained(folder, matcher="triton")
    with pytest.raises(TypeError, match="add_prefix_space must be bool"):
        lt.Tokenizer.from_pretrained(folder, add_prefix_space="yes")


def test_a_huge_word():
    tok, oracle = bare()
    word = "ab" * 100_000 + "aaab" * 9000
    assert tok.encode_to_ids(word) == oracle.encode(word).ids


def test_a_byte_without_a_piece_is_an_error_and_not_lost():
    tok = lt.ByteLevelBPETokenizer.create({"a": 0, "b": 1, "ab": 2, "é": 3}, [("a", "b")])
    with pytest.raises(ValueError, match="no piece for"):
        tok(["ab", "abc"])
    assert tok.encode_to_ids("bab") == [1, 2]


@pytest.mark.parametrize("start", [b"", b"\xef\xbb\xbf"])
@pytest.mark.parametrize("end", [b"\n", b"\r\n", b"\r", b" \n\n"])
def test_merges_as_people_save_them(start, end):
    lines = io.BytesIO(start + end.join([b"#version: 0.2", b"# #", b"a b", b""]))
    ids = {"a": 0, "b": 1, "ab": 2, "#": 3, "##": 4}
    tok = lt.ByteLevelBPETokenizer.create(io.BytesIO(json.dumps(ids).encode()), lines)
    assert (tok.merges, tok.encode_to_ids("ab##")) == ([("#", "#"), ("a", "b")], [2, 4])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"merges": ["a b c"]}, "merge 1, 'a b c', is not two pieces"),
        ({"merges": ["a b", "a"]}, "merge 2, 'a', is not two pieces"),
        ({"merges": [None]}, "merge 1, None, is not two pieces"),
        ({"merges": [["a", "zz"]]}, "needs the piece 'zz'"),
        ({"merges": [["b", "a"]]}, "needs the piece 'ba'"),
        ({"merges": "a b"}, "must be a list of pairs"),
        ({"vocab": {"a": 0, "b": 0}}, "distinct whole numbers"),
        ({"dropout": 0.1}, "dropout=0.1 is not supported"),
        ({"byte_fallback": True}, "byte_fallback=True is not supported"),
        ({"ignore_merges": True}, "ignore_merges=True is not supported"),
        ({"end_of_word_suffix": "</w>"}, "end_of_word_suffix='</w>' is not supported"),
        ({"pre_tokenizer": {"type": "Whitespace"}}, "Whitespace is not supported with BPE"),
        ({"pre_tokenizer": None}, "None is not supported with BPE"),
    ],
)
def test_damaged_files_and_other_kinds_are_refused_by_name(tmp_path, change, message):
    model = {"type": "BPE", "vocab": {"a": 0, "b": 1, "ab": 2}, "merges": ["a b"]} | change
    split = change.get("pre_tokenizer", {"type": "ByteLevel", "add_prefix_space": False})
    (tmp_path / "tokenizer.json").write_text(json.dumps({"model": model, "pre_tokenizer": split}))
    with pytest.raises(ValueError, match=re.escape(message)):
        lt.Tokenizer.from_pretrained(tmp_path)
