"""A folder gives what AutoTokenizer gives for it, or is refused by name."""

import json
import random
import shutil
from operator import methodcaller
from pathlib import Path

import pytest
from folders import (
    NEW_TOKENS,
    SCORED,
    WORD_PIECES,
    random_texts,
    results,
    spells_stale,
    write,
    write_folder,
)
from hypothesis import settings
from sentencepiece import SentencePieceProcessor, sentencepiece_model_pb2
from support import UNCASED, as_lists, hub_folder, small
from transformers import AutoTokenizer

import lodestar_torch as lt
from lodestar_torch.checkpoint import classes

IDS = {piece: i for i, piece in enumerate(WORD_PIECES)}


def ask_oracle(folder, question):
    """None if transformers fails on the folder. A panic in tokenizers is no Exception."""
    try:
        return question(AutoTokenizer.from_pretrained(folder))
    except BaseException as error:
        if not isinstance(error, Exception) and type(error).__name__ != "PanicException":
            raise
        return None


def oracle_results(folder, texts):
    return ask_oracle(
        folder, lambda tok: results(tok, texts) | ({"decoded": None} if spells_stale(tok) else {})
    )


@pytest.mark.filterwarnings("ignore:a row is longer")
@pytest.mark.parametrize("model", ["WordPiece", "Unigram"])
def test_any_folder_equals_auto_tokenizer_or_is_refused(tmp_path, model):
    count, compared = settings().max_examples, 0
    for seed in range(count):
        rng, folder = random.Random(seed), tmp_path / str(seed)
        folder.mkdir()
        kind, tokens = write_folder(rng, folder, model)
        texts = random_texts(rng, tokens)
        try:
            tok = kind.from_pretrained(folder, device="cpu")
        except ValueError as error:
            assert str(error).startswith(str(folder))  # noqa: PT017
            assert "malformed" not in str(error)  # noqa: PT017
            continue
        if (expected := oracle_results(folder, texts)) is None:
            continue
        compared += 1
        ours = results(tok.as_transformers(), texts)
        assert ours == expected | {"decoded": expected["decoded"] or ours["decoded"]}, seed
        if "pad_token" in expected["roles"]:
            keywords = {"split_on_special_tokens": True} if model == "Unigram" else {}
            batch = kind.from_pretrained(folder, device="cpu", **keywords)(texts, truncation=False)
            assert as_lists(batch) == expected["singles"], seed
    assert compared > 0.75 * count


def test_unigram_folders_on_long_texts_that_are_cut(tmp_path):
    """A long text is matched a stretch at a time, and no cut may show in its ids."""
    compared = 0
    for seed in range(settings().max_examples // 3):
        rng, folder = random.Random(seed), tmp_path / str(seed)
        folder.mkdir()
        kind, tokens = write_folder(rng, folder, "Unigram")
        text = "".join(random_texts(rng, tokens[-len(NEW_TOKENS) :], 600))
        try:
            tok = kind.from_pretrained(folder, device="cpu", split_on_special_tokens=True)
        except ValueError:
            continue
        expected = ask_oracle(folder, methodcaller("encode", text, None, False, verbose=False))
        if expected is None:
            continue
        compared += 1
        for size in (len(expected) + 1, *range(10, 400, 13)):
            keywords = {"truncation_side": "right", "add_special_tokens": False}
            ids, _ = tok.encode_ragged(text, max_length=size, **keywords)
            assert ids.tolist() == expected[:size], seed
    assert compared > settings().max_examples // 5


def test_the_class_of_each_model_type_is_transformers():
    from transformers import CONFIG_MAPPING
    from transformers.models.auto import tokenization_auto as auto

    for model_type, known in classes.CLASS_OF_MODEL.items():
        name = auto.TOKENIZER_MAPPING_NAMES[model_type]
        is_gone = model_type not in CONFIG_MAPPING
        assert auto.tokenizer_class_from_name(known.name) is auto.tokenizer_class_from_name(
            "TokenizersBackend" if is_gone else name
        ), model_type


@pytest.fixture
def bert(tmp_path):
    """Loads a vocab.txt with a config, and any other files by name."""

    def load(config, /, pieces=WORD_PIECES, keywords=None, **files):
        (tmp_path / "vocab.txt").write_text("\n".join(pieces) + "\n", encoding="utf-8")
        write(tmp_path, "tokenizer_config.json", {"tokenizer_class": "BertTokenizer"} | config)
        for name, content in files.items():
            write(tmp_path, f"{name}.json", content)
        return lt.BertTokenizer.from_pretrained(tmp_path, device="cpu", **keywords or {})

    return load


def test_every_way_of_naming_a_token(bert):
    tok = bert(
        {"sep_token": "[SEP]", "marker_token": "[unused1]", "pad_token": "<fill>"},
        special_tokens_map={"sep_token": "[unused0]"},
    )
    expected = [IDS[piece] for piece in ("[CLS]", "[unused1]", "fox", "[unused0]")]
    assert tok.encode_to_ids("[unused1] fox") == expected
    assert tok.padding_token_id == len(IDS)


def test_an_added_token_after_a_repeated_line_has_its_recorded_id(bert):
    tok = bert({}, [*WORD_PIECES, "red", "cub"], added_tokens={"vixen": len(IDS) + 1})
    assert tok.encode_to_ids("vixen", False) == [len(IDS) + 1]
    assert tok.vocabulary_size == len(IDS) + 2


def test_any_whitespace_that_ends_a_line_is_dropped(bert, tmp_path):
    """Chinese vocabularies hold such lines, and they count for the ids of added tokens."""
    lines = ["\u2028", "##\u2028", "\u3000", "cub\xa0", "kit\x1f", "pup"]
    tok = bert({}, [*WORD_PIECES, *lines], added_tokens={"vixen": len(IDS) + len(lines)})
    texts = ["cub kit vixen ## red"]
    assert results(tok.as_transformers(), texts) == oracle_results(tmp_path, texts)


@pytest.mark.parametrize(
    ("name", "model_type"), [("own", "phi3"), ("Salesforce/blip2-flan-t5-xl", "blip-2")]
)
def test_a_checkpoint_whose_class_transformers_overrules(tmp_path, monkeypatch, name, model_type):
    monkeypatch.chdir(tmp_path)
    small().save_pretrained(name)
    write(Path(name), "config.json", {"model_type": model_type})
    config = {"tokenizer_class": "BertTokenizer", "do_lower_case": False}
    write(Path(name), "tokenizer_config.json", config)
    tok = lt.BertTokenizer.from_pretrained(name, device="cpu")
    assert results(tok.as_transformers(), ["Hello"]) == oracle_results(name, ["Hello"])


def test_a_keyword_names_only_a_token_that_exists(bert):
    with pytest.raises(ValueError, match=r"lacks the special token '\[SPE\]'"):
        bert({}, keywords={"separator_token": "[SPE]"})
    tok = bert({}, keywords={"separator_token": "<x>", "special_tokens": {"<x>": 90}})
    assert tok.encode_to_ids("") == [IDS["[CLS]"], 90]


@pytest.mark.parametrize(
    ("config", "files", "cause"),
    [
        ({"word_tokenizer_type": "mecab", "tokenizer_class": None}, {}, "word_tokenizer_type"),
        ({"model_max_length": "512"}, {}, "model_max_length is '512'"),
        ({"subword_tokenizer_type": "character"}, {}, "subword_tokenizer_type"),
        ({"sudachi_kwargs": {"sudachi_split_mode": "A"}}, {}, "sudachi_kwargs"),
        ({"fast_tokenizer_files": ["tokenizer.4.0.json"]}, {}, "fast_tokenizer_files"),
        ({"auto_map": {"AutoTokenizer": ["own.Tokenizer", None]}}, {}, "auto_map"),
        ({"tokenizer_class": None}, {"config": {"model_type": "roformer"}}, "roformer"),
        ({"tokenizer_class": "T5Tokenizer"}, {}, "T5Tokenizer is not supported with a WordPiece"),
    ],
)
def test_a_setting_that_cannot_be_honoured_is_refused_by_name(bert, config, files, cause):
    with pytest.raises(ValueError, match=cause):
        bert(config, **files)


def test_the_departures_of_a_bert_class(bert, tmp_path):
    assert bert({}, [*WORD_PIECES, "Red"]).encode_to_ids("Red", False) == [len(IDS)]
    assert "token_type_ids" not in bert({}, config={"model_type": "distilbert"})("a")
    bert({}).save_pretrained(tmp_path)
    pipeline = json.loads((tmp_path / "tokenizer.json").read_bytes())
    pipeline["normalizer"]["lowercase"] = False
    pipeline["pre_tokenizer"] = {"type": "WhitespaceSplit"}
    pipeline["model"]["max_input_chars_per_word"] = 4
    tok = bert({}, tokenizer=pipeline)
    assert tok.decode(tok.encode_to_ids("Red a. reds redfox", False)) == "[UNK] [UNK] reds [UNK]"


def test_a_model_file_keeps_its_own_rules_for_spaces(tmp_path):
    model = sentencepiece_model_pb2.ModelProto()
    for piece, kind in [("<pad>", 3), ("</s>", 3), ("<unk>", 2)]:
        model.pieces.add(piece=piece, type=kind)
    for piece, score in SCORED:
        model.pieces.add(piece=piece, score=score)
    model.normalizer_spec.add_dummy_prefix = model.normalizer_spec.remove_extra_whitespaces = False
    (tmp_path / "spiece.model").write_bytes(model.SerializeToString())
    write(tmp_path, "tokenizer_config.json", {"tokenizer_class": "T5Tokenizer"})
    expected = SentencePieceProcessor(model_proto=model.SerializeToString()).encode("red  fox ")
    tok = lt.SentencePieceTokenizer.from_pretrained(tmp_path)
    tok.save_pretrained(tmp_path)
    for each in (tok, lt.SentencePieceTokenizer.from_pretrained(tmp_path)):
        assert each.encode_to_ids("red  fox ", False) == expected
    assert AutoTokenizer.from_pretrained(tmp_path).encode("red  fox ")[:-1] == expected


@pytest.mark.hub
@pytest.mark.parametrize(
    ("missing", "loads"),
    [
        (["vocab.txt"], True),
        (["tokenizer.json"], True),
        (["tokenizer.json", "tokenizer_config.json"], False),
        (["tokenizer.json", "vocab.txt"], False),
    ],
)
def test_a_partial_snapshot_loads_offline_if_it_says_how_to_tokenize(tmp_path, missing, loads):
    snapshot = Path(hub_folder(UNCASED))
    repository = tmp_path / snapshot.parents[1].name
    ignored = shutil.ignore_patterns("blobs", "*.safetensors", *missing)
    shutil.copytree(snapshot.parents[1], repository, ignore=ignored)
    keywords = {"cache_dir": tmp_path, "local_files_only": True, "device": "cpu"}
    if loads:
        assert lt.BertTokenizer.from_pretrained(UNCASED, **keywords).encode_to_ids("Hi")[1] == 7632
    else:
        with pytest.raises(FileNotFoundError, match=UNCASED):
            lt.BertTokenizer.from_pretrained(UNCASED, **keywords)


@pytest.mark.parametrize("blank_lines", [1, 3])
def test_blank_lines_after_the_vocabulary_shift_no_added_id(tmp_path, blank_lines):
    (tmp_path / "vocab.txt").write_text("\n".join([*WORD_PIECES, *[""] * blank_lines, ""]))
    write(tmp_path, "added_tokens.json", {"vixen": len(WORD_PIECES)})
    with pytest.raises(ValueError, match=r"ends with a blank line.*vixen"):
        lt.BertTokenizer.from_pretrained(tmp_path)
    write(tmp_path, "added_tokens.json", {"vixen": len(WORD_PIECES) + 1})
    ids = lt.BertTokenizer.from_pretrained(tmp_path).encode_to_ids("vixen", False)
    assert ids == [len(WORD_PIECES) + 1]  # transformers counts all blank lines as one piece.
