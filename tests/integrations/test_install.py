"""`install` leaves a model's ids as they were, or refuses."""

import pytest
import transformers
from folders import CONTROLS, SCORED, write
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from support import hub_folder, small
from unigram import MINI_LM, T5, XLM_R

import lodestar_torch as lt

TEXTS = ["Hello WÖRLD É [SEP] </s>", "a中文 " + "a" * 30]


def model_for(tok, folder, lowercases=False):
    """A tiny model whose own tokenizer is transformers' reading of `tok`."""
    tok.save_pretrained(folder)
    sizes = dict.fromkeys(("hidden_size", "intermediate_size"), 4)
    config = transformers.BertConfig(
        vocab_size=tok.vocabulary_size, num_hidden_layers=1, num_attention_heads=1, **sizes
    )
    transformers.BertModel(config).save_pretrained(folder)
    write(folder, "sentence_bert_config.json", {"max_seq_length": 48, "do_lower_case": lowercases})
    first = modules.Transformer.load(str(folder))
    return SentenceTransformer(modules=[first, modules.Pooling(4)], device="cpu")


def ids_of(model):
    return model.preprocess(TEXTS)["input_ids"].tolist()


@pytest.mark.parametrize("kind", ["WordPiece", "Unigram"])
def test_the_models_own_lowercasing_stays(tmp_path, kind):
    cased = small(lower_case_before_tokenization=False)
    if kind == "Unigram":
        pieces = [*((piece, 0.0) for piece in CONTROLS["T5"]), *SCORED]
        cased = lt.Tokenizer.from_transformers(transformers.T5Tokenizer(pieces, extra_ids=0))
    model = model_for(cased, tmp_path / "old", lowercases=True)
    expected = ids_of(model)
    assert ids_of(cased.install(cased.install(model))) == expected
    model.save(str(tmp_path / "new"))
    assert ids_of(SentenceTransformer(str(tmp_path / "new"), device="cpu")) == expected


def test_the_models_own_padding_and_special_tokens_stay(tmp_path):
    model = model_for(small(), tmp_path)
    model.tokenizer.pad_token, model.tokenizer.split_special_tokens = "[MASK]", True
    expected = ids_of(model)
    assert ids_of(small().install(model)) == expected


@pytest.mark.parametrize(
    "options",
    [
        {"lower_case_before_tokenization": False, "remove_non_spacing_marks": True},
        {"remove_non_spacing_marks": False},
        {"individually_tokenize_cjk": False},
        {"max_input_chars_per_word": 101},
        {"separator_token": "[MASK]"},
        {"unknown_token": "[MASK]"},
        {"continuing_subword_prefix": "#"},
        {"pre_tokenizer": lt.PreTokenizer.word_or_non_word()},
    ],
    ids=lambda options: next(iter(options)),
)
def test_a_tokenizer_with_other_rules_is_refused(tmp_path, options):
    model = model_for(small(), tmp_path)
    before = model.tokenizer
    with pytest.raises(ValueError, match="would change the model's ids"):
        small(**options).install(model)
    assert model.tokenizer is before


def test_a_piece_that_only_the_new_tokenizer_finds_whole_is_refused(tmp_path):
    with pytest.raises(ValueError, match="would change the model's ids"):
        small().with_added_tokens(["##ing"]).install(model_for(small(), tmp_path))


@pytest.mark.hub
@pytest.mark.parametrize("name", [XLM_R, T5, MINI_LM, "sentence-transformers/all-mpnet-base-v2"])
def test_a_real_checkpoint_passes_the_probes(name):
    class Module:
        processor = transformers.AutoTokenizer.from_pretrained(hub_folder(name))

    kind = lt.BertTokenizer if "mpnet" in name else lt.SentencePieceTokenizer
    tok = kind.from_pretrained(hub_folder(name), device="cpu")
    assert tok.install([Module])[0].processor.tokenizer is tok
