"""Real checkpoints, against transformers."""

import builtins
import json
import random
from pathlib import Path

import pytest
import torch
from support import (
    UNCASED,
    as_lists,
    assert_same,
    hub_folder,
    pretrained,
    pretrained_oracle,
    random_text,
)

import lodestar_torch as lt

MINI_LM = "sentence-transformers/all-MiniLM-L6-v2"
MPNET = "sentence-transformers/all-mpnet-base-v2"
DISTILBERT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
MODELS = [
    UNCASED,
    "google-bert/bert-base-cased",
    "google-bert/bert-base-multilingual-cased",
    "google-bert/bert-base-chinese",
    MINI_LM,
    MPNET,
    "dslim/bert-base-NER",
    DISTILBERT,
    "cross-encoder/ms-marco-MiniLM-L6-v2",
]
FAULTS = json.loads((Path(__file__).parents[1] / "data/reported_faults.json").read_text())
SENTENCES = [
    "It isn't 5°C in São Paulo; I don't mind.",
    "a <mask> <UNK></s>[UNK] b",
    "今天下雨 ok😎 Привет",
]


@pytest.mark.hub
@pytest.mark.parametrize("name", MODELS)
def test_checkpoint(where, name):
    tok, oracle, rng = pretrained(name, **where), pretrained_oracle(name), random.Random(0)
    batch = [*SENTENCES, *(random_text(rng, 20) for _ in range(5))]
    ours, _ = assert_same(tok, oracle, batch, return_offsets_mapping=True)
    assert_same(tok, oracle, batch, batch[::-1], max_length=24, return_token_type_ids=True)
    assert ("token_type_ids" in ours) == (name not in (MPNET, DISTILBERT))
    assert (tok.model_max_length, tok.vocabulary_size) == (512, len(oracle))
    for skip in (False, True):
        assert tok.decode_batch(ours.input_ids, skip) == oracle.batch_decode(
            ours.input_ids, skip_special_tokens=skip
        )


@pytest.mark.hub
@pytest.mark.parametrize("name", MODELS[:4])
def test_casing_is_worked_out_from_vocab_txt(name):
    tok = lt.BertTokenizer.create(Path(hub_folder(name), "vocab.txt"), device="cpu")
    # bert-base-chinese holds no capitals, though its checkpoint says not to lowercase.
    assert tok.lower_case_before_tokenization == ("-cased" not in name)


@pytest.mark.hub
@pytest.mark.parametrize("name", [UNCASED, MPNET, DISTILBERT, "dslim/bert-base-NER"])
def test_saved_checkpoints_load_here_and_in_transformers(tmp_path, name):
    from transformers import AutoTokenizer

    tok = pretrained(name).with_added_tokens(
        ["Paulo;", lt.AddedToken("<new>", special=True, rstrip=True)]
    )
    tok.save_pretrained(tmp_path)
    batch = [*SENTENCES, "x<new>  y"]
    again, theirs = (
        lt.BertTokenizer.from_pretrained(tmp_path, device="cpu"),
        AutoTokenizer.from_pretrained(tmp_path),
    )
    ours, _ = assert_same(tok, theirs, batch, batch, return_offsets_mapping=True)
    assert as_lists(again(batch, batch, return_offsets_mapping=True)) == as_lists(ours)
    assert set(theirs("a")) == set(tok("a"))
    assert again.added_tokens == tok.added_tokens


@pytest.mark.hub
def test_added_tokens_under_a_template_that_trims_offsets():
    from transformers import AddedToken, AutoTokenizer

    tokens = [("<a>", {"rstrip": True, "normalized": False}), (" foo", {}), ("Bär ", {})]
    oracle = AutoTokenizer.from_pretrained(hub_folder(MPNET))
    oracle.add_tokens([AddedToken(content, **flags) for content, flags in tokens])
    tok = pretrained(MPNET).with_added_tokens(
        lt.AddedToken(content, **flags) for content, flags in tokens
    )
    ours, _ = assert_same(tok, oracle, ["<a> foo", "x foo BÄR x"], return_offsets_mapping=True)
    assert tok.decode_batch(ours.input_ids) == oracle.batch_decode(ours.input_ids)


@pytest.mark.hub
def test_reported_faults(where):
    for case in FAULTS:
        tok, expected = pretrained(case["model"], **where), case["expected"]
        if "error" in expected:
            with pytest.raises(getattr(builtins, expected["error"])):
                tok(case["texts"], case["text_pair"], **case["kwargs"])
        else:
            assert as_lists(tok(case["texts"], case["text_pair"], **case["kwargs"])) == expected, (
                case["id"]
            )


@pytest.mark.hub
def test_embeddings_equal_transformers():
    from transformers import AutoModel

    model = AutoModel.from_pretrained(hub_folder(MINI_LM, weights=True)).eval()
    with torch.no_grad():
        ours = model(**pretrained(MINI_LM)(SENTENCES, max_length=128)).last_hidden_state
        theirs = model(
            **pretrained_oracle(MINI_LM)(SENTENCES, padding=True, return_tensors="pt")
        ).last_hidden_state
    assert torch.equal(ours, theirs)


@pytest.mark.hub
def test_by_name_with_a_revision_and_from_the_cache_alone():
    revision = Path(hub_folder(UNCASED)).name
    for keywords in ({"revision": revision}, {"local_files_only": True}):
        tok = lt.BertTokenizer.from_pretrained(UNCASED, device="cpu", **keywords)
        assert tok.encode_to_ids("Hello") == [101, 7592, 102]
    with pytest.raises(FileNotFoundError, match="is not a folder"):
        lt.BertTokenizer.from_pretrained(UNCASED, revision="no-such-branch", local_files_only=True)
