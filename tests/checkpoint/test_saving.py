"""Whatever is saved gives the same results when it is loaded, here and in AutoTokenizer."""

import json
import random
import re
from pathlib import Path

import pytest
import transformers
from folders import (
    NEW_TOKENS,
    ROLES,
    WORD_PIECES,
    flagged,
    random_texts,
    results,
    spells_stale,
    write,
    write_folder,
)
from hypothesis import settings
from support import as_lists, small
from test_checkpoints import ask_oracle, oracle_results
from transformers import AutoTokenizer
from unigram import create, trained

import lodestar_torch as lt

RELEASED = Path(__file__).parents[1] / "data/released"
CHAT = "{{ messages[0].content }}"


def random_tokenizer(rng, folder, model):
    """One that is loaded from a random folder, or else made from a bare vocabulary."""
    kind, tokens = write_folder(rng, folder, model)
    if rng.random() < 0.6:
        try:
            return kind.from_pretrained(folder, device="cpu"), tokens
        except ValueError:
            pass
    if model == "Unigram":
        variant = rng.choice(["default", "bytes", "identity"])
        keywords = {key: rng.random() < 0.5 for key in ("add_bos", "add_eos")}
        return create(trained(variant), **keywords), ["<s>", "</s>", *NEW_TOKENS[:5]]
    flags = "lower_case_before_tokenization", "remove_non_spacing_marks", "apply_basic_tokenization"
    options = lt.BertOptions(**{flag: rng.random() < 0.7 for flag in flags})
    pieces = [piece for piece in WORD_PIECES if piece != "[MASK]" or rng.random() < 0.5]
    return lt.BertTokenizer.create(lt.WordPieceVocabulary(pieces), options, device="cpu"), tokens


def change(rng, adapter):
    """Does to an adapter some of what programs do to a tokenizer."""
    new = rng.choice(NEW_TOKENS[:5])
    token = rng.choice([new, transformers.AddedToken(**flagged(rng, new))])
    match rng.randrange(8):
        case 0 | 1:
            adapter.add_tokens([token], special_tokens=rng.random() < 0.3)
        case 2 | 3:
            adapter.add_special_tokens({rng.choice(ROLES): token})
        case 4:
            adapter.add_special_tokens({"extra_special_tokens": [token]})
        case 5:
            setattr(adapter, rng.choice(ROLES), rng.choice([None, *adapter.get_added_vocab()]))
        case 6:
            adapter.padding_side, adapter.truncation_side = rng.choices(["left", "right"], k=2)
            adapter.model_max_length, adapter.clean_up_tokenization_spaces = 77, True
        case 7:
            adapter.chat_template = rng.choice([None, CHAT, {"default": CHAT, "tools": "x"}])
            adapter.model_input_names = ["input_ids", "token_type_ids"]


@pytest.mark.filterwarnings("ignore:a row is longer")
@pytest.mark.parametrize("model", ["WordPiece", "Unigram"])
def test_any_tokenizer_after_any_change(tmp_path, model):
    count, compared = settings().max_examples * 2 // 3, 0
    for seed in range(count):
        rng, folder = random.Random(seed), tmp_path / str(seed)
        folder.mkdir()
        tok, tokens = random_tokenizer(rng, folder, model)
        tok = tok.with_added_tokens(
            lt.AddedToken(**flagged(rng, token)) for token in rng.sample(NEW_TOKENS[:5], seed % 3)
        )
        adapter = tok.as_transformers()
        for _ in range(changes := rng.choice([0, 1, 4])):
            change(rng, adapter)
        # The files that the folder already holds must not count.
        (adapter if changes else tok).save_pretrained(folder)
        # A created model follows `sentencepiece` on a typed ▁, and on text that is all deleted.
        texts = [re.sub("[▁\x01]", "", text) for text in random_texts(rng, tokens)]
        again, expected = type(tok).from_pretrained(folder, device="cpu"), results(adapter, texts)
        assert results(again.as_transformers(), texts) == expected, seed
        if not changes:
            assert as_lists(again(texts, texts)) == as_lists(tok(texts, texts)), seed
        if theirs := oracle_results(folder, texts):
            compared += 1
            assert theirs == expected, seed
    assert compared > 0.9 * count


@pytest.mark.parametrize("model", ["WordPiece", "Unigram"])
def test_the_adapter_takes_any_change_as_transformers_does(tmp_path, model):
    compared = 0
    for seed in range(settings().max_examples // 2):
        rng, folder = random.Random(seed), tmp_path / str(seed)
        folder.mkdir()
        kind, tokens = write_folder(rng, folder, model)
        texts = random_texts(rng, tokens)

        def changed(tok, seed=seed, texts=texts):
            rng = random.Random(seed)
            for _ in range(3):
                change(rng, tok)
            # "cub" follows a repeated piece, after which transformers gives new tokens used ids.
            departs = "cub" in tok.get_vocab() or spells_stale(tok)
            return None if departs else results(tok, texts)

        try:
            adapter = kind.from_pretrained(folder, device="cpu").as_transformers()
        except ValueError:
            continue
        if expected := ask_oracle(folder, changed):
            compared += 1
            assert changed(adapter) == expected, seed
    assert compared > settings().max_examples // 4


def test_an_ordinary_piece_as_the_padding(tmp_path):
    adapter = small().as_transformers()
    adapter.pad_token = "hello"
    adapter.save_pretrained(tmp_path)
    expected = adapter(["a b", "a"], padding=True)["input_ids"]
    assert expected[1][-1] == adapter.convert_tokens_to_ids("hello")
    assert AutoTokenizer.from_pretrained(tmp_path)(["a b", "a"], padding=True).input_ids == expected
    assert lt.BertTokenizer.from_pretrained(tmp_path)(["a b", "a"]).input_ids.tolist() == expected


def test_a_token_that_a_user_added_is_no_control_piece_in_any_role(tmp_path):
    adapter = create(trained(), add_eos=True).as_transformers()
    adapter.add_special_tokens({"sep_token": "<sep>", "pad_token": "<fill>"})
    adapter.save_pretrained(tmp_path / "ours")
    AutoTokenizer.from_pretrained(tmp_path / "ours").save_pretrained(tmp_path / "theirs")
    for folder in tmp_path.iterdir():
        tok = lt.SentencePieceTokenizer.from_pretrained(folder, device="cpu")
        assert tok.encode_to_ids("<sep>", False) == [adapter.sep_token_id]
        assert tok(["", "a"]).input_ids[0, -1] == adapter.pad_token_id
        assert tok.vocabulary.eos_id not in tok.encode_to_ids("</s>", False)


def test_the_saved_types_do_not_pass_to_the_pieces_of_a_new_vocabulary(tmp_path):
    """transformers carries the config over when a vocabulary is trained anew or pruned."""
    create(trained()).save_pretrained(tmp_path)
    pipeline = json.loads((tmp_path / "tokenizer.json").read_bytes())
    pipeline["model"]["vocab"][1:1] = [["▁vixen", -1.0]]
    write(tmp_path, "tokenizer.json", pipeline)
    tok = lt.SentencePieceTokenizer.from_pretrained(tmp_path, device="cpu")
    assert tok.encode_to_ids("vixen") == AutoTokenizer.from_pretrained(tmp_path).encode("vixen")
    assert tok.token_to_id("</s>") not in tok.encode_to_ids("</s>")


@pytest.mark.parametrize("through_adapter", [False, True])
def test_keys_that_are_not_used_here_are_carried_through(tmp_path, through_adapter):
    old, new = tmp_path / "old", tmp_path / "new"
    small().save_pretrained(old)
    kept = {"house_style": {"colour": "red"}, "processor_class": "Own", "ent_token": "hello"}
    config = json.loads((old / "tokenizer_config.json").read_bytes())
    write(old, "tokenizer_config.json", config | kept)
    (old / "additional_chat_templates").mkdir()
    (old / "additional_chat_templates/tools.jinja").write_text("x")
    (old / "chat_template.jinja").write_text(CHAT)
    tok = lt.BertTokenizer.from_pretrained(old, device="cpu")
    for folder in (new, old):
        (tok.as_transformers() if through_adapter else tok).save_pretrained(folder)
        assert kept.items() <= json.loads((folder / "tokenizer_config.json").read_bytes()).items()
        theirs = AutoTokenizer.from_pretrained(folder)
        assert (theirs.chat_template, theirs.ent_token) == (
            {"default": CHAT, "tools": "x"},
            "hello",
        )


def test_a_folder_under_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("USERPROFILE", str(tmp_path))
    small().save_pretrained("~/tok")
    assert (tmp_path / "tok/tokenizer.json").exists()
    assert lt.BertTokenizer.from_pretrained("~/tok").vocabulary.ids == small().vocabulary.ids


@pytest.mark.parametrize(
    "name", ["bert", "wordpiece", "unigram", "unigram_spaces", "t5", "unigram_0_2", "bpe_0_2"]
)
def test_a_folder_that_a_release_saved_opens_whole(name):
    """results.json holds what each gave before it was saved, by 0.1 unless its name says."""
    recorded = json.loads((RELEASED / "results.json").read_bytes())
    texts, expected = recorded["texts"], recorded[name]
    tok = getattr(lt, expected["class"]).from_pretrained(RELEASED / name, device="cpu")
    batch = tok(texts, texts[::-1])
    assert expected == {
        "class": type(tok).__name__,
        "size": tok.vocabulary_size,
        "limit": tok.model_max_length,
        "special": tok.special_tokens,
        "batch": as_lists(batch),
        "decoded": tok.decode_batch(batch.input_ids, True),
    }
