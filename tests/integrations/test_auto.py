"""`AutoTokenizer` and `from_transformers`, against transformers' own objects as they change."""

import copy
import json
import os
import pickle
import random
import subprocess
import sys

import datasets
import pytest
import tokenizers
import transformers
from folders import ROLES, SCORED, WORD_PIECES, charsmap, random_texts, results, spells_stale, write
from folders import write_folder as write_random_folder
from hypothesis import settings
from sentencepiece import sentencepiece_model_pb2
from support import IDS, PIECES, as_lists, small, small_oracle
from tokenizers import decoders, models, normalizers, pre_tokenizers, processors
from unigram import create, trained

import lodestar_torch as lt

TEXTS = ["Hello, WÖRLD the newword ab! [MASK]", "unaffable  abcd<e>", "Ａ b"]
KEYWORDS = {
    "do_lower_case": [True, False],
    "add_prefix_space": [True, False],
    "use_fast": [True, False],
    "trust_remote_code": [True, False],
    "padding_side": ["left"],
    "model_max_length": [20],
    "add_eos_token": [True],
    "split_special_tokens": [False],
    "additional_special_tokens": [["<more>"]],
    **{role: ["<kw>", "fox"] for role in ROLES if role != "unk_token"},
}


@pytest.fixture
def folder(tmp_path):
    small_oracle().save_pretrained(tmp_path / "saved")
    return tmp_path / "saved"


def outputs(tok):
    batch = tok(TEXTS, TEXTS[::-1], padding=True, return_offsets_mapping=True)
    return dict(batch), tok.batch_decode(batch["input_ids"]), len(tok)


@pytest.mark.filterwarnings("ignore:a row is longer")
@pytest.mark.parametrize("model", ["WordPiece", "Unigram"])
def test_any_folder_with_any_keywords(tmp_path, model):
    count, compared = settings().max_examples // 3, 0
    for seed in range(count):
        rng, folder = random.Random(seed), tmp_path / str(seed)
        folder.mkdir()
        texts = random_texts(rng, [*write_random_folder(rng, folder, model)[1], "<kw>", "<more>"])
        keywords = {key: rng.choice(KEYWORDS[key]) for key in rng.sample(list(KEYWORDS), 3)}
        try:
            theirs = transformers.AutoTokenizer.from_pretrained(folder, **copy.deepcopy(keywords))
            expected = results(theirs, texts)
        except Exception:
            continue
        try:
            ours = lt.AutoTokenizer.from_pretrained(folder, **keywords)
        except ValueError as error:
            assert "malformed" not in str(error), seed  # noqa: PT017
            continue
        compared += 1
        assert isinstance(ours, type(theirs))
        found = results(ours, texts)
        assert found == expected | {"decoded": found["decoded"]}, seed
        assert spells_stale(theirs) or found["decoded"] == expected["decoded"], seed
        options = {"split_on_special_tokens": True} if model == "Unigram" else {}
        tok = lt.Tokenizer.from_transformers(theirs, device="cpu", **options)
        assert [*map(tok.encode_to_ids, texts)] == theirs(texts, verbose=False).input_ids, seed
    assert compared > 0.7 * count


def renamed_model():
    renamed = {("newword" if piece == "abc" else piece): i for piece, i in IDS.items()}
    return models.WordPiece(renamed, unk_token="[UNK]")


# Each change gets a tokenizer, and the backend and normalizer that were taken from it earlier.
CHANGES = {
    "tokens": lambda tok, *_: tok.add_tokens(["newword"]),
    "padding": lambda tok, *_: tok.add_special_tokens({"pad_token": "<e>"}),
    "role": lambda tok, *_: setattr(tok, "pad_token", "ab"),
    "side": lambda tok, *_: setattr(tok, "padding_side", "left"),
    "template": lambda tok, *_: tok.update_post_processor(),
    "backend": lambda tok, *_: setattr(
        tok, "_tokenizer", small_oracle(do_lower_case=False)._tokenizer
    ),
    "held piece": lambda _, backend, __: backend.add_special_tokens(["ab"]),
    "held flags": lambda _, backend, __: backend.add_special_tokens(
        [tokenizers.AddedToken("[MASK]", lstrip=True)]
    ),
    "held model": lambda _, backend, __: setattr(backend, "model", renamed_model()),
    "held limit": lambda _, backend, __: setattr(backend.model, "max_input_chars_per_word", 4),
    "held normalizer": lambda _, backend, __: setattr(
        backend, "normalizer", normalizers.BertNormalizer(lowercase=False)
    ),
    "held split": lambda _, backend, __: setattr(
        backend, "pre_tokenizer", pre_tokenizers.WhitespaceSplit()
    ),
    "held decoder": lambda _, backend, __: setattr(
        backend, "decoder", decoders.WordPiece(cleanup=False)
    ),
    "held template": lambda _, backend, __: setattr(
        backend, "post_processor", processors.BertProcessing(("[MASK]", 4), ("[CLS]", 2))
    ),
    "in place": lambda _, __, normalizer: setattr(normalizer, "lowercase", False),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_to_a_live_tokenizer(folder, tmp_path, change):
    ours, theirs = (auto.AutoTokenizer.from_pretrained(folder) for auto in (lt, transformers))
    for tok in (ours, theirs):
        held = tok.backend_tokenizer, tok.backend_tokenizer.normalizer
        before = outputs(tok)
        CHANGES[change](tok, *held)
    expected = outputs(theirs)
    assert outputs(ours) == expected != before
    assert outputs(pickle.loads(pickle.dumps(ours))) == outputs(copy.deepcopy(ours)) == expected
    for live in (ours, theirs):
        tok = lt.Tokenizer.from_transformers(live, device="cpu")
        assert as_lists(tok(TEXTS, TEXTS)) == dict(theirs(TEXTS, TEXTS, padding=True))
    if change != "role":  # Loading makes a token with a role match whole.
        ours.save_pretrained(tmp_path)
        assert outputs(transformers.AutoTokenizer.from_pretrained(tmp_path)) == expected


def test_an_assigned_backend_that_its_owner_goes_on_changing():
    ours, theirs = small().as_transformers(), small_oracle()
    ours._tokenizer = raw = theirs.backend_tokenizer
    for change in ("held piece", "held flags", "held normalizer"):
        before = outputs(ours)
        CHANGES[change](None, raw, None)
        assert outputs(ours) == outputs(theirs) != before


def test_a_character_map_that_is_swapped_through_a_held_sequence():
    tok = create(trained()).as_transformers()
    steps, before = tok.backend_tokenizer.normalizer, tok.encode("AB ab")
    folding = sentencepiece_model_pb2.ModelProto.FromString(trained("phrases")).normalizer_spec
    steps[0] = normalizers.Precompiled(folding.precompiled_charsmap)
    assert tok.encode("AB ab") == tok.encode("ab ab") != before
    steps[0] = normalizers.Precompiled(charsmap())
    assert tok.encode("AB ab") == before


def test_adding_tokens_builds_nothing_until_they_are_used(folder, monkeypatch):
    tok, built = lt.AutoTokenizer.from_pretrained(folder), []
    original = lt.Tokenizer.__init__
    monkeypatch.setattr(lt.Tokenizer, "__init__", lambda *args: built.append(original(*args)))
    for i in range(20):
        assert tok.add_tokens(f"new{i}") == 1
        assert len(tok) == tok.convert_tokens_to_ids(f"new{i}") + 1
    assert not built
    assert tok.encode("new19")[1] == tok.encode("NEW19")[1] == len(IDS) + 19
    assert len(built) == 1


def test_the_backend_never_tokenizes(folder, monkeypatch):
    expected = outputs(small_oracle())
    for name in ("encode", "encode_batch", "encode_batch_fast", "decode", "decode_batch"):
        monkeypatch.setattr(tokenizers.Tokenizer, name, None)
    tok = lt.AutoTokenizer.from_pretrained(folder)
    assert outputs(tok) == outputs(type(tok).from_pretrained(folder)) == expected
    assert outputs(type(tok)(vocab=dict(IDS))) == expected
    assert isinstance(tok, transformers.PreTrainedTokenizerFast)
    assert isinstance(tok.backend_tokenizer, tokenizers.Tokenizer)


def test_what_cannot_be_tokenized_exactly_is_refused_by_name(folder, tmp_path):
    words = tokenizers.Tokenizer(models.WordLevel(IDS, "[UNK]"))
    transformers.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(tmp_path / "words")
    transformers.ByT5Tokenizer().save_pretrained(tmp_path / "bytes")
    for name, cause in [("words", "WordLevel"), ("bytes", "ByT5Tokenizer")]:
        with pytest.raises(ValueError, match=f"{cause} is not supported"):
            lt.AutoTokenizer.from_pretrained(tmp_path / name)
    with pytest.raises(ValueError, match="word_tokenizer_type"):
        lt.AutoTokenizer.from_pretrained(folder, word_tokenizer_type="mecab")

    class Shouting(transformers.BertTokenizer):
        def _encode_plus(self, text, **keywords):
            return super()._encode_plus(text.upper(), **keywords)

    with pytest.raises(ValueError, match="its own _encode_plus"):
        lt.Tokenizer.from_transformers(Shouting(vocab=dict(IDS)))
    with pytest.raises(TypeError, match="not str"):
        lt.Tokenizer.from_transformers("a name")
    tok = lt.AutoTokenizer.from_pretrained(folder)
    for step in (pre_tokenizers.UnicodeScripts(), pre_tokenizers.PreTokenizer.custom(object())):
        tok.backend_tokenizer.pre_tokenizer = step
        for _ in range(2):
            with pytest.raises(ValueError, match=r"UnicodeScripts|Custom"):
                tok("a")


@pytest.mark.parametrize("start", ["", "\ufeff"])
def test_the_departures_for_a_vocabulary_file(tmp_path, start):
    pieces = [*WORD_PIECES, "Red", "Fox"]
    (tmp_path / "vocab.txt").write_text(start + "\n".join(pieces) + "\n", encoding="utf-8")
    write(tmp_path, "tokenizer_config.json", {"tokenizer_class": "BertTokenizer"})
    write(tmp_path, "config.json", {"model_type": "distilbert"})
    tok = lt.AutoTokenizer.from_pretrained(tmp_path)
    tok.save_pretrained(tmp_path / "new")
    for again in (tok, transformers.AutoTokenizer.from_pretrained(tmp_path / "new")):
        assert dict(again("Red")) == {
            "input_ids": [2, len(pieces) - 2, 3],
            "attention_mask": [1] * 3,
        }
        assert (again.pad_token_id, again.do_lower_case) == (0, False)
    assert lt.AutoTokenizer.from_pretrained(tmp_path, do_lower_case=True).tokenize("Red") == ["red"]


def test_the_departures_for_a_models_own_rules(folder, tmp_path):
    pipeline = json.loads((folder / "tokenizer.json").read_bytes())
    write(folder, "tokenizer.json", pipeline | {"pre_tokenizer": {"type": "WhitespaceSplit"}})
    assert lt.AutoTokenizer.from_pretrained(folder).tokenize("a.") == ["a", "##."]
    (tmp_path / "spiece.model").write_bytes(
        trained("bytes", unk_id=2, eos_id=1, pad_id=0, bos_id=-1)
    )
    write(tmp_path, "tokenizer_config.json", {"tokenizer_class": "T5Tokenizer", "extra_ids": 0})
    tok = lt.AutoTokenizer.from_pretrained(tmp_path)
    tok.save_pretrained(tmp_path / "new")
    for again in (tok, lt.AutoTokenizer.from_pretrained(tmp_path / "new")):
        assert again.tokenize("☃")[-3:] == ["<0xE2>", "<0x98>", "<0x83>"]


def test_a_new_token_takes_the_next_free_id_after_a_gap():
    gapped = lt.BertTokenizer.create({piece: i + 2 * (i > 4) for piece, i in IDS.items()})
    tok = gapped.as_transformers()
    assert [tok.add_tokens(word) for word in ("one", "two", "two")] == [1, 1, 0]
    for again in (tok, pickle.loads(pickle.dumps(tok))):
        assert again.encode("one two")[1:3] == [len(IDS) + 2, len(IDS) + 3]
        assert len(again) == len(IDS) + 4


@pytest.mark.parametrize(
    "options",
    [{"normalizer": str.swapcase}, {"pre_tokenizer": lt.PreTokenizer.from_pattern(r"(?i)\w+")}],
)
def test_a_tokenizer_that_files_cannot_hold(options, tmp_path):
    tok = small(**options)
    adapter = tok.as_transformers()
    adapter.add_tokens(["<e>"], special_tokens=True)
    expected = as_lists(tok.with_added_tokens("<e>", special=True)(TEXTS))
    for again in (adapter, pickle.loads(pickle.dumps(adapter))):
        assert dict(again(TEXTS, padding=True)) == expected
    with pytest.raises(ValueError, match="cannot be saved"):
        adapter.save_pretrained(tmp_path)
    assert not [*tmp_path.iterdir()]
    adapter.backend_tokenizer.normalizer = normalizers.BertNormalizer()
    with pytest.raises(ValueError, match="cannot be saved"):
        adapter("a")


@pytest.mark.parametrize("name", ["Albert", "Camembert", "DebertaV2", "T5", "XLMRoberta"])
def test_a_unigram_checkpoint_is_saved_under_its_own_class(tmp_path, name):
    kind = getattr(transformers, f"{name}Tokenizer")
    special = sorted(kind().get_vocab().items(), key=lambda item: item[1])
    pieces = [(piece, 0.0) for piece, _ in special if piece != "▁"]
    theirs = kind(vocab=[*pieces, *SCORED], _spm_precompiled_charsmap=charsmap())
    theirs.save_pretrained(tmp_path)
    for _ in range(2):
        tok = lt.AutoTokenizer.from_pretrained(tmp_path)
        tok.save_pretrained(tmp_path)
        again = transformers.AutoTokenizer.from_pretrained(tmp_path)
        assert type(again) is kind
        assert outputs(tok) == outputs(again) == outputs(theirs)


@pytest.mark.parametrize("name", ["Roberta", "GPT2", "Deberta"])
@pytest.mark.parametrize("add_prefix_space", [False, True])
def test_byte_level_bpe(tmp_path, name, add_prefix_space):
    pieces = [*sorted(pre_tokenizers.ByteLevel.alphabet()), "ab", "Ġab"]
    kind, ids = getattr(transformers, f"{name}Tokenizer"), {p: i for i, p in enumerate(pieces)}
    kind(vocab=ids, merges=[("a", "b"), ("Ġ", "ab")], pad_token="<pad>").save_pretrained(tmp_path)
    keywords = {"add_prefix_space": add_prefix_space, "clean_up_tokenization_spaces": True}
    ours, theirs = (
        auto.AutoTokenizer.from_pretrained(tmp_path, **keywords) for auto in (lt, transformers)
    )
    for tok in (ours, theirs):
        tok.add_tokens(["newword"])
    ours.save_pretrained(tmp_path)
    saved = transformers.AutoTokenizer.from_pretrained(tmp_path)
    assert type(saved) is kind
    for tok in (ours, saved, lt.Tokenizer.from_transformers(theirs).as_transformers()):
        assert outputs(tok) == outputs(theirs)
        assert tok.decode(tok.encode("a ,")) == theirs.decode(theirs.encode("a ,"))


def test_save_vocabulary(tmp_path):
    [path] = small().as_transformers().save_vocabulary(tmp_path)
    assert lt.load_vocab_txt(path).ids == IDS


def test_the_hash_is_the_same_after_use_and_in_another_process(folder):
    tok = lt.AutoTokenizer.from_pretrained(str(folder), model_max_length=4)
    tok.add_tokens(["newword"])
    pickled, hashed = pickle.dumps(tok), datasets.fingerprint.Hasher.hash(tok)
    outputs(tok)
    assert pickle.dumps(tok) == pickled
    assert datasets.fingerprint.Hasher.hash(tok) == hashed
    program = """if True:
        import sys
        from lodestar_torch import AutoTokenizer
        assert "transformers" not in sys.modules
        import datasets, pickle
        assert pickle.load(sys.stdin.buffer).tokenize("newword") == ["newword"]
        tok = AutoTokenizer.from_pretrained(sys.argv[1], model_max_length=4)
        tok.add_tokens(["newword"])
        print(datasets.fingerprint.Hasher.hash(tok))
    """
    command = [sys.executable, "-c", program, os.fspath(folder)]
    assert subprocess.check_output(command, input=pickled).decode().strip() == hashed
    tok.add_tokens(["another"])
    assert datasets.fingerprint.Hasher.hash(tok) != hashed


@pytest.mark.parametrize("place", ["folder", "cache"])
def test_a_subfolder(tmp_path, place):
    repository, commit = tmp_path / "models--owner--model", "1" * 40
    root = repository / "snapshots" / commit
    small(lower_case_before_tokenization=False).save_pretrained(root)
    small().save_pretrained(root / "parts/text")
    for part in (root, root / "parts/text"):
        write(part, "config.json", {"model_type": "bert"})
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(commit)
    name, hub = root, {}
    if place == "cache":
        name, hub = "owner/model", {"cache_dir": tmp_path, "local_files_only": True}
    for subfolder, word in [("parts/text", "a"), ("", "A")]:
        tok = lt.Tokenizer.from_pretrained(name, subfolder=subfolder, **hub)
        adapter = lt.AutoTokenizer.from_pretrained(name, subfolder=subfolder, **hub)
        assert tok.encode_to_ids("A") == adapter.encode("A") == [2, IDS[word], 3]
    with pytest.raises(FileNotFoundError):
        lt.Tokenizer.from_pretrained(name, subfolder="absent", **hub)


def test_create_from_pieces():
    for pieces in (PIECES, tuple(PIECES), IDS):
        assert lt.BertTokenizer.create(pieces).vocabulary.ids == IDS
    options = lt.WordPieceOptions(unknown_token="?", continuing_subword_prefix="+")
    assert lt.WordPieceTokenizer.create(["?", "a", "+b"], options).encode_to_ids("ab c") == [
        1,
        2,
        0,
    ]
    with pytest.raises(TypeError, match="must be a str, not 1"):
        lt.BertTokenizer.create({1: "[UNK]"})
    with pytest.raises(ValueError, match="max_vocabulary_size"):
        lt.BertTokenizer.create(PIECES, limits=lt.LoadLimits(max_vocabulary_size=9))

    scored = [("</s>", 0), ("<unk>", 0), ("▁a", -1.0), ("b", -1.0), ("▁ab", -3.0), ("▁", -5.0)]
    for pieces in (scored, dict(scored)):
        tok = lt.SentencePieceTokenizer.create(pieces, add_eos=True)
        assert tok.encode_to_ids("ab </s>") == [2, 3, 5, 1, 0]
    for pieces, error, cause in [
        (["<unk>", "▁a"], TypeError, "with its score"),
        ({"<unk>": 0, "▁a": 1}, ValueError, "are these ids"),
        (scored[2:], ValueError, "no <unk>"),
    ]:
        with pytest.raises(error, match=cause):
            lt.SentencePieceTokenizer.create(pieces)
