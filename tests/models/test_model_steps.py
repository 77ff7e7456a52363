"""Whole tokenizers with sequences of normalizers and pre-tokenizers, against the oracle."""

import functools
import json
import pickle
import random

import pytest
import tokenizers
import transformers
from folders import write
from hypothesis import settings
from sentencepiece import sentencepiece_model_pb2
from steps import FRAGMENTS, NORMALIZERS, random_steps, random_texts
from support import IDS, assert_same, hub_folder, pretrained_oracle
from tokenizers import decoders, models, normalizers, pre_tokenizers
from unigram import trained

import lodestar_torch as lt
from lodestar_torch.models.unigram.vocabulary import TextSteps

ALBERT = "albert/albert-base-v2"
CHARS = sorted({*"".join(FRAGMENTS)} - {*"\0中½"})
# Each run of `e` has paths that tie but for rounding.
SCORED = [(char, -3 - i / 7) for i, char in enumerate(CHARS)]
SCORED += [("ee", -9.100000381469727), ("▁a", -4.3), ("▁the", -5.0), ("a▁b", -2.0), ("b ", -2.0)]
TIES = [" ".join(char * size for size in range(3, 10)) for char in "e0."]
DOUBLING = {"type": "Replace", "pattern": {"String": "q"}, "content": "qq"}
BYTES = [(f"<0x{byte:02X}>", 0.0) for byte in range(256)]


def load(folder, **where):
    return lt.Tokenizer.from_pretrained(
        folder, split_on_special_tokens=True, **where or {"device": "cpu"}
    )


def save_generic(backend, folder, **config):
    folder.mkdir(exist_ok=True)
    backend.save(str(folder / "tokenizer.json"))
    write(folder, "tokenizer_config.json", {"tokenizer_class": "PreTrainedTokenizerFast", **config})
    return folder


def assert_same_everywhere(tok, oracle, texts):
    """The long text is cut in many places, and reading it stops early under `max_length`."""
    assert_same(tok, oracle, texts)
    ours, _ = assert_same(tok, oracle, texts, return_offsets_mapping=True)
    ids = ours.input_ids.tolist()
    assert tok.decode_batch(ids) == oracle.batch_decode(ids)
    long = ["".join(texts[i : i + 5]) for i in range(0, len(texts), 3)]
    for max_length in (5, 9, 14):
        assert_same(tok, oracle, long, max_length=max_length)
        assert_same(tok, oracle, long, max_length=max_length, return_offsets_mapping=True)
    windows = {"max_length": 16, "stride": 3, "return_overflowing_tokens": True}
    assert_same(tok, oracle, long[:2], return_offsets_mapping=True, **windows)
    assert_same(tok, oracle, long[1:], long[:-1], max_length=22)


def random_backend(rng, kind):
    if kind == "WordPiece":
        backend = tokenizers.Tokenizer(models.WordPiece(IDS | {"▁": len(IDS)}, unk_token="[UNK]"))
        backend.decoder = decoders.WordPiece()
    else:
        has_bytes = rng.random() < 0.3
        pieces = [("[UNK]", 0.0), ("[PAD]", 0.0), *SCORED, *BYTES * has_bytes]
        backend = tokenizers.Tokenizer(models.Unigram(pieces, 0, has_bytes))
        backend.decoder = decoders.Metaspace(rng.choice("▁_"))
    steps, splits = random_steps(rng)
    backend.normalizer = normalizers.Sequence(steps)
    backend.pre_tokenizer = pre_tokenizers.Sequence(splits)
    backend.add_special_tokens(["<s>", tokenizers.AddedToken("<m>", lstrip=True, special=True)])
    backend.add_tokens(rng.sample(["Ab", "fox jumps"], rng.randint(0, 2)))
    return backend


def check_random_tokenizer(seed, kind, folder, **where):
    rng = random.Random(seed)
    backend = random_backend(rng, kind)
    save_generic(backend, folder, pad_token="[PAD]", follows_tokenizers=True)
    tok, texts = load(folder, **where), rng.sample(random_texts(), 15) + TIES
    assert_same_everywhere(tok, transformers.AutoTokenizer.from_pretrained(folder), texts)
    tok.save_pretrained(folder / "saved")
    oracle = transformers.AutoTokenizer.from_pretrained(folder / "saved")
    for copy in (tok, load(folder / "saved", **where), pickle.loads(pickle.dumps(tok))):
        assert_same(copy, oracle, texts, return_offsets_mapping=True)


@pytest.mark.parametrize("kind", ["WordPiece", "Unigram"])
def test_random_steps_load_and_save(tmp_path, kind):
    for seed in range(settings().max_examples // 25):
        check_random_tokenizer(seed, kind, tmp_path / str(seed))


def test_both_wordpiece_matchers_take_steps(tmp_path, where):
    backend = tokenizers.Tokenizer(models.WordPiece(IDS | {"▁": len(IDS)}, unk_token="[UNK]"))
    backend.normalizer = normalizers.Sequence([NORMALIZERS["NFKC"], NORMALIZERS["Lowercase"]])
    first = pre_tokenizers.Metaspace(prepend_scheme="first")
    backend.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.Digits(), first])
    tok = load(save_generic(backend, tmp_path, pad_token="[PAD]"), **where)
    oracle = transformers.AutoTokenizer.from_pretrained(tmp_path)
    for offsets in (False, True):
        assert_same(tok, oracle, random_texts()[:10], return_offsets_mapping=offsets)


@functools.cache
def model_file(family):
    """A model with the special pieces, and the options, that the family's real ones have."""
    named = {"pad_piece": "[PAD]", "bos_piece": "[CLS]", "eos_piece": "[SEP]", "unk_piece": "[UNK]"}
    options = {
        "Albert": {"pad_id": 0, "unk_id": 1, "bos_id": -1, "eos_id": -1}
        | {"control_symbols": "[CLS],[SEP],[MASK]", "user_defined_symbols": '(,),",-,.'},
        "DebertaV2": {"pad_id": 0, "bos_id": 1, "eos_id": 2, "unk_id": 3, **named}
        | {"byte_fallback": True, "vocab_size": 450},
        "Camembert": {},
        "T5": {"pad_id": 0, "eos_id": 1, "unk_id": 2, "bos_id": -1},
        "XLMRoberta": {},
    }
    return trained(**options[family])


def class_folder(folder, family, has_map=True, **config):
    model = sentencepiece_model_pb2.ModelProto.FromString(model_file(family))
    if not has_map:
        model.normalizer_spec.precompiled_charsmap = b""
    name = getattr(transformers, f"{family}Tokenizer").vocab_files_names["vocab_file"]
    (folder / name).write_bytes(model.SerializeToString())
    write(folder, "tokenizer_config.json", {"tokenizer_class": f"{family}Tokenizer", **config})
    return transformers.AutoTokenizer.from_pretrained(folder)


@pytest.mark.parametrize(
    ("family", "config"),
    [
        ("Albert", {}),
        ("Albert", {"do_lower_case": False, "keep_accents": True, "add_prefix_space": False}),
        ("DebertaV2", {}),
        ("DebertaV2", {"do_lower_case": True, "split_by_punct": True, "add_prefix_space": False}),
        ("DebertaV2", {"has_map": False}),
        ("Camembert", {}),
    ],
)
def test_classes_load_from_either_file_and_save(tmp_path, family, config):
    oracle = class_folder(tmp_path, family, **config)
    texts = [*random_texts()[:20], *TIES, f"a {oracle.mask_token} b{oracle.sep_token}<0x41>(a)"]
    assert_same_everywhere(tok := load(tmp_path), oracle, texts)
    oracle.save_pretrained(tmp_path / "theirs")
    tok.save_pretrained(tmp_path / "ours")
    for folder in (tmp_path / "theirs", tmp_path / "ours"):
        reloaded = transformers.AutoTokenizer.from_pretrained(folder)
        assert type(reloaded) is type(oracle)
        assert_same(load(folder), reloaded, texts, return_offsets_mapping=True)
        assert_same(tok, reloaded, texts)
    safe = lt.Tokenizer.from_pretrained(tmp_path, device="cpu")
    ids = safe.encode_to_ids(texts[-1], add_special_tokens=False)
    assert (oracle.mask_token_id in ids, oracle.sep_token_id in ids) == (True, False)


@pytest.mark.parametrize("family", ["Albert", "DebertaV2", "Camembert", "T5", "XLMRoberta"])
def test_what_a_class_builds_loads_with_lowercase_in_front(tmp_path, family):
    built = class_folder(tmp_path, family)
    backend, pad = built.backend_tokenizer, built.pad_token
    backend.normalizer = normalizers.Sequence([normalizers.Lowercase(), backend.normalizer])
    folder = save_generic(backend, tmp_path / "lowered", pad_token=pad)
    oracle = transformers.AutoTokenizer.from_pretrained(folder)
    texts = random_texts()[:30] + TIES
    assert_same(load(folder), oracle, texts, return_offsets_mapping=True)
    live = lt.Tokenizer.from_transformers(built, device="cpu").as_transformers()
    assert live(texts)["input_ids"] == built(texts)["input_ids"]


def test_camembert_base_has_its_unknown_piece_twice(tmp_path):
    """Unknown text gets the first id, and the typed token gets the second."""
    class_folder(tmp_path, "Camembert").save_pretrained(folder := tmp_path / "old")
    pipeline = json.loads((folder / "tokenizer.json").read_bytes())
    pipeline["model"]["vocab"][4][0], pipeline["added_tokens"] = "<unk>", []
    write(folder, "tokenizer.json", pipeline)
    write(folder, "tokenizer_config.json", {"tokenizer_class": "CamembertTokenizer"})
    load(folder).save_pretrained(tmp_path / "saved")
    texts = ["a☃b <unk> ＜unk＞☃ <unk>NOTUSED <mask>"]
    for path in (folder, tmp_path / "saved"):
        tok, oracle = load(path), transformers.AutoTokenizer.from_pretrained(path)
        [ids] = assert_same(tok, oracle, texts, return_offsets_mapping=True)[1]["input_ids"]
        assert {3, 4, len(pipeline["model"]["vocab"])} <= set(ids)
        for skip in (False, True):
            assert tok.decode(ids, skip) == oracle.decode(ids, skip)


@pytest.mark.parametrize("name", ["T5Tokenizer", "MT5Tokenizer", None])
def test_mt5(tmp_path, name):
    """Its sentinels are pieces of the model, so the config asks for none."""
    built = class_folder(tmp_path, "T5", extra_ids=0)
    built.save_pretrained(folder := tmp_path / "mt5")
    write(folder, "config.json", {"model_type": "mt5"})
    config = {"tokenizer_class": name, "extra_ids": 0, "pad_token": "<pad>"}
    write(folder, "tokenizer_config.json", config)
    texts = ["Hello, unaffable wörld中文", "ab  ab</s>"]
    assert_same(load(folder), transformers.AutoTokenizer.from_pretrained(folder), texts)
    assert_same(load(tmp_path), built, texts)


@pytest.mark.parametrize("unknown", ["<unk>", None])
def test_what_the_unigram_trainer_writes(tmp_path, unknown):
    texts, special = random_texts()[:60] + TIES, ["<pad>", *[unknown] * bool(unknown)]
    backend = tokenizers.SentencePieceUnigramTokenizer()
    backend.train_from_iterator(texts, 300, False, special_tokens=special, unk_token=unknown)
    tok = load(save_generic(backend, tmp_path, pad_token="<pad>"))
    oracle = transformers.AutoTokenizer.from_pretrained(tmp_path)
    assert_same(tok, oracle, texts, return_offsets_mapping=True)
    tok.save_pretrained(tmp_path / "saved")
    if unknown:
        assert_same(load(tmp_path / "saved"), oracle, ["a☃☃b ☃"], return_offsets_mapping=True)
    else:
        with pytest.raises(ValueError, match="no unknown piece"):
            load(tmp_path / "saved")("a☃b")
        assert tok.unknown_token is None


def test_scores_are_read_as_the_oracle_reads_them(tmp_path):
    """Some of these scores lose their last bit in its parser, and that breaks ties."""
    rng = random.Random(0)
    words = [char * size for char in CHARS if char.isalpha() for size in range(3, 20)]
    pieces = [(piece, -rng.uniform(3, 4)) for char in CHARS for piece in (char, char * 2)]
    backend = tokenizers.Tokenizer(models.Unigram([("?", 0.0), *pieces], 0))
    tok = load(save_generic(backend, tmp_path, pad_token="?"))
    _, theirs = assert_same(tok, transformers.AutoTokenizer.from_pretrained(tmp_path), words)
    unparsed = [encoding.ids for encoding in backend.encode_batch(words)]
    assert unparsed != [[i for i in row if i] for row in theirs["input_ids"]]


def test_the_one_text_methods_can_leave_steps_out(tmp_path):
    class_folder(tmp_path, "Albert")
    tok = load(tmp_path)
    assert isinstance(tok.pipeline.spec.model.normalization, TextSteps)

    def spelled(**keywords):
        return "".join(token.value for token in tok.encode_to_tokens("Héllo  a", **keywords))

    assert spelled() == "▁hello▁a"
    assert spelled(consider_normalization=False) == "▁Héllo▁a"
    assert spelled(consider_pre_tokenization=False) == "▁hello▁▁a"


@pytest.mark.parametrize("kind", ["WordPiece", "Unigram"])
@pytest.mark.parametrize(
    ("key", "step", "cause"),
    [
        ("normalizer", {"type": "ByteLevel"}, "normalizer ByteLevel"),
        ("normalizer", {"type": "Replace", "pattern": {"Regex": "a.b"}, "content": ""}, "a.b"),
        ("normalizer", {"type": "Replace", "pattern": {"Regex": "[a-z]+"}, "content": ""}, "a-z"),
        ("normalizer", {"type": "Replace", "pattern": {"String": ""}, "content": "a"}, "Replace"),
        ("normalizer", {"type": "Replace", "pattern": {"String": "a"}, "content": 1}, "content"),
        ("normalizer", {"type": "Precompiled", "precompiled_charsmap": "AAAA"}, "map is damaged"),
        ("normalizer", {"type": "Sequence", "normalizers": [{"type": "NFC"}] * 65}, "limit of 64"),
        ("normalizer", {"type": "Sequence", "normalizers": [DOUBLING] * 40}, "4,096 times"),
        ("pre_tokenizer", {"type": "UnicodeScripts"}, "pre-tokenizer UnicodeScripts"),
        ("pre_tokenizer", {"type": "Punctuation", "behavior": "Kept"}, "behavior Kept"),
        ("pre_tokenizer", {"type": "Metaspace", "replacement": "ab"}, "replacement 'ab'"),
    ],
)
def test_any_other_step_is_refused_by_name(tmp_path, kind, key, step, cause):
    save_generic(random_backend(random.Random(0), kind), tmp_path)
    pipeline = json.loads((tmp_path / "tokenizer.json").read_bytes())
    pipeline[key]["normalizers" if key == "normalizer" else "pretokenizers"].append(step)
    write(tmp_path, "tokenizer.json", pipeline)
    with pytest.raises(ValueError, match=cause):
        load(tmp_path)


def test_an_option_of_berts_normalizer_is_refused_for_other_steps(tmp_path):
    save_generic(random_backend(random.Random(0), "WordPiece"), tmp_path)
    with pytest.raises(ValueError, match="option lower_case_before_tokenization"):
        lt.BertTokenizer.from_pretrained(tmp_path, lower_case_before_tokenization=False)


@pytest.mark.parametrize(("config", "piece"), [({}, "É"), ({"do_lower_case": True}, "e")])
def test_a_bert_class_keeps_its_steps_unless_its_config_names_a_setting(tmp_path, config, piece):
    backend = tokenizers.Tokenizer(models.WordPiece(IDS, unk_token="[UNK]"))
    backend.normalizer = NORMALIZERS["NFC"]
    tok = load(save_generic(backend, tmp_path, tokenizer_class="BertTokenizer", **config))
    assert tok.encode_to_ids("E\u0301", add_special_tokens=False) == [IDS[piece]]


@pytest.mark.hub
def test_albert():
    texts = ["It's ``Héllo'' ½, ＡＢ 中文 [MASK]!", *random_texts()[:20], *TIES]
    assert_same_everywhere(load(hub_folder(ALBERT)), pretrained_oracle(ALBERT), texts)
