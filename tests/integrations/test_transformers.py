"""The adapter inside the real libraries, against the real tokenizer's results."""

import pickle
import random

import datasets
import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from support import (
    PIECES,
    UNCASED,
    hub_folder,
    pretrained,
    pretrained_oracle,
    small,
    small_oracle,
    texts,
)

TEXTS = ["Angela Merkel visited Wolfenbüttel, and didn't like it.", "A wonderful film!", ""]
WORDS = [["Unaffable", "a."], ["hello"]]


@pytest.fixture
def both():
    return small().as_transformers(), small_oracle()


def assert_equal(ours, theirs):
    assert ours.keys() == theirs.keys()
    for name, value in theirs.items():
        assert type(ours[name]) is type(value)
        assert ours[name] == value if isinstance(value, list) else np.array_equal(ours[name], value)


FLAGS = (
    "add_special_tokens",
    "return_offsets_mapping",
    "return_special_tokens_mask",
    "return_length",
    "return_attention_mask",
    "return_token_type_ids",
    "split_special_tokens",
)
keywords = st.fixed_dictionaries(
    {},
    optional={
        "padding": st.sampled_from(
            [True, "max_length", transformers.utils.PaddingStrategy.LONGEST]
        ),
        "truncation": st.booleans(),
        "max_length": st.sampled_from([8, 12]),
        "pad_to_multiple_of": st.just(4),
        "padding_side": st.just("left"),
        "return_overflowing_tokens": st.booleans(),
        **dict.fromkeys(FLAGS, st.booleans()),
    },
)
two = st.lists(texts, min_size=2, max_size=2)


@pytest.mark.filterwarnings("ignore:`max_length` is ignored")
def test_any_call(both):
    @given(
        st.tuples(texts)
        | st.tuples(texts, texts)
        | st.tuples(two)
        | st.tuples(two, two)
        | st.tuples(st.lists(st.tuples(texts, texts), min_size=1, max_size=2)),
        keywords,
    )
    def check(arguments, keywords):
        ours, theirs = (tok(*arguments, **keywords) for tok in both)
        assert_equal(ours, theirs)
        for row in range(len(theirs.encodings)):
            for method in ("word_ids", "sequence_ids", "tokens"):
                assert getattr(ours, method)(row) == getattr(theirs, method)(row)

    check()


@pytest.mark.parametrize("kind", ["pt", "np"])
def test_tensors(both, kind):
    for arguments, keywords in [
        ((TEXTS,), {"padding": True}),
        ((TEXTS[0],), {}),
        ((WORDS[0],), {"is_split_into_words": True, "padding": True}),
    ]:
        assert_equal(
            *(
                tok(
                    *arguments,
                    return_tensors=kind,
                    return_offsets_mapping=True,
                    return_length=True,
                    **keywords,
                )
                for tok in both
            )
        )


def test_look_ups_on_the_result(both):
    ours, theirs = (
        tok(["Unaffable  a"], ["hello [MASK]"], padding="max_length", max_length=12) for tok in both
    )
    for ours in (ours, pickle.loads(pickle.dumps(ours))):  # noqa: B020
        for i in range(12):
            for method in ("token_to_word", "token_to_chars", "token_to_sequence"):
                assert getattr(ours, method)(0, i) == getattr(theirs, method)(0, i)
            for method in ("char_to_token", "char_to_word", "word_to_tokens"):
                assert getattr(ours, method)(0, i, 1) == getattr(theirs, method)(0, i, 1)
        assert ours.word_to_chars(0, 0) == theirs.word_to_chars(0, 0)


def test_attributes_and_changes(both, tmp_path):
    assert isinstance(both[0], transformers.PreTrainedTokenizerBase)

    def load_acquire(tok):
        return [
            tok.add_tokens(["newword", transformers.AddedToken("b.", single_word=True)]),
            tok.add_special_tokens({"pad_token": "<pad>", "extra_special_tokens": ["<e>"]}),
            setattr(tok, "model_max_length", 7),
            setattr(tok, "padding_side", "left"),
            *(
                getattr(tok, name)
                for name in (
                    "vocab_size",
                    "all_special_ids",
                    "mask_token",
                    "pad_token_id",
                    "is_fast",
                    "model_input_names",
                    "added_tokens_decoder",
                )
            ),
            len(tok),
            tok.get_vocab(),
            tok.tokenize("NewWord<e> b. ab."),
            tok.convert_tokens_to_ids(["a", "absent"]),
            tok.convert_tokens_to_string(["un", "##aff", ",", "a"]),
            tok.num_special_tokens_to_add(True),
            tok.batch_decode([[2, 5, 3], [len(PIECES)]], skip_special_tokens=True),
            dict(tok(TEXTS, padding=True, truncation=True)),
        ]

    assert load_acquire(both[0]) == load_acquire(both[1])
    both[0].save_pretrained(tmp_path)
    for again in (
        transformers.AutoTokenizer.from_pretrained(tmp_path),
        pickle.loads(pickle.dumps(both[0])),
    ):
        assert_equal(
            again(TEXTS, padding=True, truncation=True),
            both[1](TEXTS, padding=True, truncation=True),
        )


def test_collators(both):
    def collated(tok):
        rows = [tok(words, is_split_into_words=True) for words in WORDS]
        labelled = [
            {**row, "labels": [-100 if i is None else i for i in row.word_ids()]} for row in rows
        ]
        torch.manual_seed(0)
        return (
            transformers.DataCollatorWithPadding(tok)(rows),
            transformers.DataCollatorForTokenClassification(tok)(labelled),
            transformers.DataCollatorForLanguageModeling(tok, mlm_probability=0.5)(rows),
        )

    for ours, theirs in zip(*map(collated, both), strict=True):
        assert_equal(ours, theirs)


def test_datasets_map_with_a_stable_fingerprint(both):
    ours, theirs = both
    data = datasets.Dataset.from_dict({"text": TEXTS * 4})

    def mapped(tok):
        return data.map(tok, input_columns="text", batched=True, num_proc=2)

    fingerprint = datasets.fingerprint.Hasher.hash(ours)
    assert mapped(ours).to_dict() == mapped(theirs).to_dict()
    ours.decode(ours(TEXTS[0], max_length=5, truncation=True).input_ids)
    assert (
        datasets.fingerprint.Hasher.hash(ours)
        == fingerprint
        == datasets.fingerprint.Hasher.hash(small().as_transformers())
    )
    assert (
        ours.tokenizer(data["text"]).input_ids.tolist()
        == theirs(TEXTS * 4, padding=True)["input_ids"]
    )


def test_trainer_with_a_checkpoint(both, tmp_path):
    def train(tok, folder):
        transformers.set_seed(0)
        sizes = {
            "hidden_size": 8,
            "num_hidden_layers": 1,
            "num_attention_heads": 1,
            "intermediate_size": 8,
        }
        model = transformers.BertForSequenceClassification(
            transformers.BertConfig(vocab_size=len(tok), **sizes)
        )
        data = [{**tok(text), "label": i % 2} for i, text in enumerate(TEXTS * 2)]
        arguments = transformers.TrainingArguments(
            folder,
            max_steps=2,
            save_steps=2,
            per_device_train_batch_size=3,
            use_cpu=True,
            report_to=[],
        )
        return (
            transformers.Trainer(model, arguments, train_dataset=data, processing_class=tok)
            .train()
            .training_loss
        )

    assert train(both[0], tmp_path / "ours") == train(both[1], tmp_path / "theirs")
    saved = transformers.AutoTokenizer.from_pretrained(tmp_path / "ours/checkpoint-2")
    assert type(saved) is transformers.BertTokenizer
    assert_equal(saved(TEXTS, TEXTS), both[1](TEXTS, TEXTS))


@pytest.mark.hub
@pytest.mark.parametrize(
    ("task", "name", "inputs", "keywords"),
    [
        (
            "text-classification",
            "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
            TEXTS,
            {"batch_size": 2},
        ),
        (
            "token-classification",
            "dslim/bert-base-NER",
            TEXTS[0],
            {"aggregation_strategy": "first"},
        ),
        ("fill-mask", UNCASED, "Paris isn't the [MASK] of Spain.", {}),
    ],
)
def test_pipelines(task, name, inputs, keywords):
    theirs = transformers.pipeline(
        task, hub_folder(name, weights=True), tokenizer=pretrained_oracle(name), device="cpu"
    )
    ours = transformers.pipeline(
        task, theirs.model, tokenizer=pretrained(name).as_transformers(), device="cpu"
    )
    assert ours(inputs, **keywords) == theirs(inputs, **keywords) != []


@pytest.mark.hub
def test_sentence_transformers(tmp_path):
    from sentence_transformers import CrossEncoder, SentenceTransformer

    name, long = "sentence-transformers/all-MiniLM-L6-v2", [*TEXTS, "one two three " * 200]
    model = SentenceTransformer(hub_folder(name, weights=True), device="cpu")
    expected = model.encode(long)
    assert pretrained(name).install(model).max_seq_length == 256
    assert model.tokenizer.tokenizer is pretrained(name)
    assert np.array_equal(model.encode(long), expected)
    model.save(str(tmp_path))
    assert np.array_equal(SentenceTransformer(str(tmp_path), device="cpu").encode(long), expected)
    with pytest.raises(ValueError, match="vocabulary"):
        small().install(model)

    name, pairs = "cross-encoder/ms-marco-MiniLM-L6-v2", [("who visited?", text) for text in long]
    ranker = CrossEncoder(hub_folder(name, weights=True), device="cpu")
    expected = ranker.predict(pairs)
    assert np.array_equal(pretrained(name).install(ranker).predict(pairs), expected)


def test_the_rest_of_an_encoding(both):
    arguments = ["hello the world ab abc abcd un", "a", "a b c"], ["the", "b c d e f g h i", "d"]
    for given_texts in (arguments[:1], arguments):
        for extra in ({}, {"return_overflowing_tokens": True}, {"padding": True, "stride": 1}):
            ours, theirs = (
                tok(*given_texts, max_length=7, truncation=True, **extra) for tok in both
            )
            for again in (ours, pickle.loads(pickle.dumps(ours))):
                found, expected = (
                    [
                        sorted((e.ids, e.offsets, e.word_ids) for e in row.overflowing)
                        for row in rows
                    ]
                    for rows in (again.encodings, theirs.encodings)
                )
                assert found[0] == expected[0] != []
                assert found[-1] == expected[-1] == []
                assert len(given_texts) == 2 or found == expected
    ours, theirs = (tok("a b", "unaffable")[0] for tok in both)
    assert ours.words == theirs.word_ids
    assert ours.char_to_token(3, sequence_index=1) == theirs.char_to_token(3, sequence_index=1)


@pytest.mark.hub
@pytest.mark.parametrize(
    "name", [UNCASED, "FacebookAI/roberta-base", "FacebookAI/xlm-roberta-base"]
)
def test_a_token_shows_the_whitespace_that_it_strips(name):
    from lodestar_torch import AutoTokenizer

    folder, rng = hub_folder(name), random.Random(0)
    ours, theirs = (
        kind.from_pretrained(folder) for kind in (AutoTokenizer, transformers.AutoTokenizer)
    )
    sides = {"<l>": (True, False), "<r>": (False, True), "<b>": (True, True)}
    for tok in (ours, theirs):
        tok.add_tokens([
            transformers.AddedToken(text, lstrip=left, rstrip=right, normalized=False)
            for text, (left, right) in sides.items()
        ])  # fmt: skip
    parts = [*sides, theirs.mask_token, "a", " ", " ", "\n", "\u3000"]
    for _ in range(300):
        text, pair = ("".join(rng.choices(parts, k=rng.randint(1, 7))) for _ in range(2))
        assert ours.tokenize(text) == theirs.tokenize(text)
        assert ours(text, pair).tokens() == theirs(text, pair).tokens()
