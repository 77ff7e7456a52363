"""Packed batches and NumPy arrays."""

import json
import pickle
from itertools import pairwise

import numpy as np
import pytest
import torch
from hypothesis import given
from strategies import calls
from support import TRITON_DEVICE, as_lists, pretrained, small, small_oracle
from torch.nn.functional import scaled_dot_product_attention
from torch.utils.data import DataLoader
from unigram import MINI_LM, XLM_R

import lodestar_torch as lt

TEXTS = ["hello world", "Unaffable!", "", "a b c d e f g h i j", "é中"]


def flattened(rows, **options):
    from transformers import DataCollatorWithFlattening

    collate = DataCollatorWithFlattening(return_flash_attn_kwargs=True, **options)
    return collate([{"input_ids": row} for row in rows])


def assert_holds(batch, expected):
    for name, value in expected.items():
        assert type(batch[name]) is type(value)
        if type(value) is not int:
            assert batch[name].dtype == value.dtype
    assert as_lists({name: batch[name] for name in expected}) == as_lists(expected)


def test_it_is_what_transformers_flattening_collator_makes(where):
    tok, oracle = small(where), small_oracle()
    for keywords in ({}, {"add_special_tokens": False}):
        batch = tok(TEXTS, packed=True, return_token_type_ids=False, **keywords)
        expected = flattened(oracle(TEXTS, **keywords)["input_ids"])
        assert batch.keys() == expected.keys()
        assert_holds(batch.to("cpu"), expected)
    assert batch.indices.tolist() == [0, 1, 3, 4]


def test_it_is_the_padded_batch_without_its_padding(tiny_chunks):
    tok = small()

    @given(calls())
    def check(call):
        texts, keywords = call
        keywords = {k: v for k, v in keywords.items() if not k.startswith("padding")}
        try:
            padded = tok(*texts, **keywords)
        except ValueError:
            with pytest.raises(ValueError, match=r"too short|stride"):
                tok(*texts, packed=True, **keywords)
            return
        batch = tok(*texts, packed=True, position_ids_start=3, **keywords)
        mask = padded.pop("attention_mask").bool()
        for name, value in padded.items():
            expected = value[mask.any(1)] if value.dim() == 1 else value[mask][None]
            assert torch.equal(batch[name], expected)
        if padded.alignment:
            assert torch.equal(batch.word_ids_tensor()[0], padded.word_ids_tensor()[mask])
        if mask.any():
            rows = [ids[own].tolist() for ids, own in zip(padded.input_ids, mask, strict=True)]
            assert_holds(batch, flattened(rows, position_ids_start=3))

    check()


def test_triton_packs_what_the_cpu_does():
    pytest.importorskip("triton")
    keywords = {"packed": True, "position_ids_start": 2, "return_offsets_mapping": True}
    keywords |= {"max_length": 9, "return_overflowing_tokens": True}
    batch = small({"matcher": "triton", "device": TRITON_DEVICE})(TEXTS, TEXTS[::-1], **keywords)
    assert batch.matcher == "triton"
    assert as_lists(batch) == as_lists(small()(TEXTS, TEXTS[::-1], **keywords))


def test_a_batch_that_is_copied_to_a_device(cuda):
    keywords = {"packed": True, "position_ids_start": 2}
    batch = small(cuda | {"matcher": "cpu"})(TEXTS, TEXTS, **keywords)
    assert as_lists(batch) == as_lists(small()(TEXTS, TEXTS, **keywords))


def test_no_rows_and_narrow_ids(either):
    batch = either([], packed=True)
    assert (batch.input_ids.shape, batch.cu_seq_lens_q.tolist()) == ((1, 0), [0])
    batch = either(TEXTS, packed=True, dtype=torch.int32)
    assert (batch.position_ids.dtype, batch.labels.dtype) == (torch.int32, torch.int64)


def test_a_checkpoint_that_pads_on_the_left(tmp_path):
    small().save_pretrained(tmp_path)
    left = lt.Tokenizer.from_pretrained(tmp_path, padding_side="left", device="cpu")
    assert as_lists(left(TEXTS, packed=True)) == as_lists(small()(TEXTS, packed=True))


@pytest.mark.parametrize(
    "keywords",
    [
        {"padding": True},
        {"padding": "max_length", "max_length": 9},
        {"pad_to_multiple_of": 8},
        {"padding_side": "left"},
        {"return_attention_mask": True},
        {"position_ids_start": -1},
    ],
)
def test_keywords_that_cannot_go_with_it_are_refused_by_name(tok, keywords):
    for make in (tok, tok.stream, lambda _, **given: lt.Collator(tok, **given)):
        with pytest.raises(ValueError, match=f"^{next(iter(keywords))}"):
            make(TEXTS, packed=True, **keywords)


def test_other_refusals_and_warnings(tok):
    with pytest.raises(ValueError, match="position_ids_start needs packed"):
        tok(TEXTS, position_ids_start=2)
    with pytest.raises(ValueError, match="out cannot go with packed"):
        tok("a", packed=True, out={"input_ids": torch.empty(1, 9, dtype=torch.int64)})
    with pytest.raises(ValueError, match=r"6 tokens .* max_positions"):
        tok(["a", "b"], packed=True, max_positions=5)
    with pytest.raises(ValueError, match="packed batch's one row"):
        tok(TEXTS, packed=True, return_offsets_mapping=True).char_to_token(0, 1)
    limited = lt.BertTokenizer.create(tok.vocabulary, model_max_length=4, device="cpu")
    with pytest.warns(UserWarning, match="limit of 4") as caught:
        limited(TEXTS, packed=True)
    assert caught[0].filename == __file__


@pytest.mark.parametrize("split", [False, True])
@pytest.mark.parametrize("all_pieces", [False, True])
@pytest.mark.parametrize("template", [False, True])
def test_a_collator_aligns_labels_as_it_does_with_padding(tok, split, all_pieces, template):
    samples = [
        {"text": text.split(), "label": [*range(len(text.split()))], "n": n}
        for n, text in enumerate(["a", "b", "", "unaffable unaffable", "c"])
    ]
    keywords = {"max_length": 4, "return_overflowing_tokens": True, "split": split}
    keywords |= {"label_all_pieces": all_pieces, "add_special_tokens": template}
    collators = [lt.Collator(tok, packed=p, **keywords) for p in (False, True)]
    padded, batch = (c.finish(c(samples)) if split else c(samples) for c in collators)
    mask = padded.attention_mask.bool()
    assert batch.labels.tolist() == [padded.labels[mask].tolist()]
    assert batch.n.tolist() == padded.n[mask.any(1)].tolist()


def test_a_collator_keeps_one_label_for_each_row(tok):
    assert lt.Collator(tok, packed=True)([("a", 4), ("b c", 7)]).labels.tolist() == [4, 7]


def test_it_leaves_a_worker_unchanged(tok):
    [batch] = DataLoader(TEXTS, 5, collate_fn=lt.Collator(tok, packed=True), num_workers=1)
    expected = tok(TEXTS, packed=True)
    assert list(batch) == list(expected)
    assert_holds(batch, expected)
    assert not batch.labels.is_shared()
    assert_holds(pickle.loads(pickle.dumps(batch)), expected)


def test_attention_within_the_bounds_equals_attention_with_a_mask(tok):
    torch.manual_seed(0)
    embed, place = (torch.nn.Embedding(tok.vocabulary_size, 8) for _ in range(2))
    padded, batch = tok(TEXTS), tok(TEXTS, packed=True)
    mask = padded.attention_mask.bool()
    states = embed(padded.input_ids) + place(torch.arange(mask.shape[1]))
    expected = scaled_dot_product_attention(states, states, states, mask[:, None])[mask]
    states = embed(batch.input_ids) + place(batch.position_ids)
    rows = [states[:, start:end] for start, end in pairwise(batch.cu_seq_lens_q.tolist())]
    found = torch.cat([scaled_dot_product_attention(row, row, row) for row in rows], 1)
    torch.testing.assert_close(found[0], expected)


@pytest.mark.parametrize(
    ("model_type", "keeps_rows_apart"),
    [
        *((name, True) for name in ("bert", "electra", "roberta", "xlm-roberta", "gpt2", "llama")),
        *((name, False) for name in ("albert", "distilbert", "modernbert", "mpnet")),
    ],
)
def test_which_models_take_it(tmp_path, model_type, keeps_rows_apart):
    """docs/training.md lists these. If transformers changes one, that page must change too."""
    from transformers import AutoConfig, AutoModel

    torch.manual_seed(0)
    small().save_pretrained(tmp_path)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "vocab_size": small().vocabulary_size}
    sizes |= {"num_hidden_layers": 1, "num_attention_heads": 2, "initializer_range": 0.5}
    config = AutoConfig.for_model(model_type, pad_token_id=0, use_cache=False, **sizes)
    config.save_pretrained(tmp_path)
    tok, model = lt.Tokenizer.from_pretrained(tmp_path, device="cpu"), AutoModel.from_config(config)
    padded, batch = (tok(TEXTS, packed=p, return_token_type_ids=False) for p in (False, True))
    expected = model.eval()(**padded).last_hidden_state[padded.attention_mask.bool()]
    found = model(**batch).last_hidden_state[0]
    assert torch.allclose(found, expected, atol=1e-4) == keeps_rows_apart


@pytest.mark.parametrize(("model_type", "start"), [("bert", 0), ("roberta", 4)])
def test_a_save_keeps_the_first_position(tmp_path, model_type, start):
    small().save_pretrained(tmp_path / "model")
    config = {"model_type": model_type, "pad_token_id": 3}
    (tmp_path / "model/config.json").write_text(json.dumps(config))
    lt.Tokenizer.from_pretrained(tmp_path / "model").save_pretrained(tmp_path / "alone")
    for folder in ("model", "alone"):
        tok = lt.Tokenizer.from_pretrained(tmp_path / folder, device="cpu")
        assert tok("a", packed=True).position_ids[0, 0] == start


def test_a_live_tokenizers_class_decides_the_first_position():
    from transformers import MPNetTokenizer

    live = MPNetTokenizer(vocab={"<s>": 0, "<pad>": 1, "</s>": 2, "[UNK]": 3, "<mask>": 4})
    for source, start in ((live, 2), (small_oracle(), 0)):
        assert lt.Tokenizer.from_transformers(source)("a", packed=True).position_ids[0, 0] == start


@pytest.mark.hub
@pytest.mark.parametrize(("name", "start"), [(XLM_R, 2), (MINI_LM, 0)])
def test_the_model_decides_the_first_position_and_not_the_vocabulary(name, start):
    assert pretrained(name)("a", packed=True).position_ids[0, 0] == start


@pytest.mark.parametrize(("packed", "dtype"), [(False, torch.int32), (True, torch.int64)])
def test_numpy_arrays_hold_what_the_tensors_do(where, packed, dtype):
    keywords = {"max_length": 6, "return_overflowing_tokens": True, "return_offsets_mapping": True}
    keywords |= {"packed": packed, "dtype": dtype}
    arrays = small(where)(TEXTS, return_tensors="np", **keywords)
    tensors = small(where)(TEXTS, **keywords).to("cpu")
    expected = {k: v if type(v) is int else v.numpy() for k, v in tensors.items()}
    assert arrays.keys() == expected.keys()
    assert_holds(pickle.loads(pickle.dumps(arrays)), expected)
    assert all(v.flags.c_contiguous for v in arrays.values() if isinstance(v, np.ndarray))
    assert arrays.word_ids(0) == tensors.word_ids(0)


def test_numpy_arrays_stay_on_the_cpu(cuda):
    tok = small(cuda)
    batch = tok(TEXTS * 99, return_tensors="np")
    assert (batch.matcher, repr(batch)[:26]) == ("cpu", "Batch(input_ids=int64[495,")
    with pytest.raises(TypeError, match="NumPy arrays"):
        batch.to("cpu")
    for make in (tok, tok.stream):
        with pytest.raises(ValueError, match="'np' cannot go with device='cuda'"):
            make(TEXTS, return_tensors="np", device="cuda")
    with pytest.raises(ValueError, match="return_tensors='np'"):
        lt.Collator(tok, return_tensors="np")
