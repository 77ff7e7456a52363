"""Batches for a masked language model."""

import copy
import math
import pickle
import random
from multiprocessing import get_all_start_methods

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from strategies import calls
from support import IDS, PIECES, SPECIAL, as_lists, pretrained, small
from torch.utils.data import DataLoader
from unigram import XLM_R, create, trained

import lodestar_torch as lt

MASK = IDS["[MASK]"]
WORDS = ["hello", "unaffable", "a", "world", "abing"]
TEXTS = [" ".join(random.Random(i).choices(WORDS, k=i % 90)) for i in range(2000)]


def assert_rate(hits, expected):
    """Allows four standard deviations, and the draws are seeded."""
    spread = math.sqrt(expected * (1 - expected) / hits.numel())
    assert abs(hits.double().mean() - expected) <= 4 * spread


@pytest.mark.parametrize("probability", [0.02, 0.15, 0.6])
@pytest.mark.parametrize("whole_words", [False, True])
def test_the_rates(tok, probability, whole_words):
    plain = tok(TEXTS, return_special_tokens_mask=True, return_offsets_mapping=True)
    batch = lt.Collator(tok, mlm_probability=probability, whole_word_mask=whole_words, seed=0)(
        TEXTS
    )
    assert list(batch) == ["input_ids", "attention_mask", "token_type_ids", "labels"]
    chosen, words = batch.labels != -100, plain.word_ids_tensor()
    goes_on = (words == words.roll(1, 1)) & (words >= 0) & whole_words
    draws = chosen[(words >= 0) & ~goes_on]
    assert_rate(draws, probability)
    assert_rate(draws[1:][draws[:-1]], probability)  # A draw says nothing about the next.
    assert_rate(chosen[words[:, 1] == 0, 1], probability)  # Nor do the rows share their draws.
    assert torch.equal(chosen[goes_on], chosen.roll(1, 1)[goes_on])

    before, after, ordinary = plain.input_ids[chosen], batch.input_ids[chosen], len(PIECES) - 5
    assert_rate(after == MASK, 0.8)
    assert_rate(after == before, 0.1 + 0.1 / ordinary)
    others = after[(after != MASK) & (after != before)]
    assert_rate(others < len(SPECIAL) + ordinary // 2, 0.5)
    assert others.min() >= len(SPECIAL)
    assert others.max() < len(PIECES)


def test_only_text_is_masked_and_labels_are_its_ids(tiny_chunks):
    tok = small()

    @settings(max_examples=settings().max_examples // 2)
    @given(calls(), st.sampled_from([0, 0.4, 1]), st.booleans(), st.booleans())
    def check(call, probability, whole_words, split):
        texts, keywords = call
        keywords |= {"return_special_tokens_mask": True}
        try:
            plain = tok(*texts, **keywords)
        except ValueError:
            return
        rows = zip(*texts, strict=True)
        samples = [dict(zip(("text", "pair"), row, strict=False)) for row in rows]
        keywords |= {"mlm_probability": probability, "whole_word_mask": whole_words, "seed": 5}
        keywords |= {"text_pair_key": "pair" if len(texts) == 2 else None}

        batch = lt.Collator(tok, **keywords)(samples)
        chosen, is_text = batch.labels != -100, plain.special_tokens_mask == 0
        assert not chosen[~is_text].any()
        assert probability == 0.4 or torch.equal(chosen, is_text & bool(probability))
        assert torch.equal(torch.where(chosen, batch.labels, batch.input_ids), plain.input_ids)

        # Split mode and packing leave the same seed's masks as they are.
        unpadded = {k: v for k, v in keywords.items() if not k.startswith("padding")}
        real = plain.attention_mask.bool()
        for given_keywords in (keywords, unpadded | {"packed": True}):
            collate = lt.Collator(tok, split=split, **given_keywords)
            other = collate.finish(collate(samples)) if split else collate(samples)
            for name in ("input_ids", "labels"):
                expected = batch[name][real][None] if "packed" in given_keywords else batch[name]
                assert torch.equal(other[name], expected)

    check()


@pytest.mark.parametrize("matcher", ["cpu", "triton"])
@pytest.mark.parametrize(
    "form", [{"dtype": torch.int32}, {"packed": True, "split": True, "whole_word_mask": True}]
)
def test_a_device_gets_the_masks_that_the_cpu_does(cuda, matcher, form):
    pytest.importorskip("triton")
    keywords, batches = {"mlm_probability": 0.3, "seed": 1, **form}, []
    for place, chosen in ((cuda, matcher), ({"device": "cpu"}, "cpu")):
        collate = lt.Collator(small(place | {"matcher": chosen}), **place, **keywords)
        made = collate(TEXTS[20:24])
        batches.append(collate.finish(made) if "split" in form else made)
    batch, expected = batches
    assert as_lists(batch) == as_lists(expected)
    assert (batch.matcher, batch.labels.dtype) == (matcher, torch.int64)
    assert batch.labels.device == batch.input_ids.device


def test_whole_words_are_the_callers_own_if_it_splits_them(tok):
    collate = lt.Collator(tok, mlm_probability=0.5, whole_word_mask=True, seed=0)
    chosen = collate([{"text": ["a.b", "c"]}] * 99).labels != -100
    assert {tuple(row[1:4]) for row in chosen.tolist()} == {(True,) * 3, (False,) * 3}


def masks(batches):
    return [str(batch.labels.tolist()) for batch in batches]


def test_without_a_seed_masks_follow_torch(tok):
    collate, runs = lt.Collator(tok, mlm_probability=0.5), []
    for seed in (1, 1, 2):
        torch.manual_seed(seed)
        runs.append(masks(collate(TEXTS[80:81]) for _ in range(3)))
    assert runs[0] == runs[1]
    assert len({*runs[0], *runs[2]}) == 6


@pytest.mark.filterwarnings("ignore:.*(fork|worker processes)")
@pytest.mark.skipif("fork" not in get_all_start_methods(), reason="needs fork")
@pytest.mark.parametrize(("workers", "persistent"), [(0, False), (2, False), (2, True)])
def test_a_seed_repeats_the_run_but_no_batch_within_it(tok, workers, persistent):
    def run(seed, copied=lambda collate: collate):
        collate = copied(lt.Collator(tok, mlm_probability=0.5, seed=seed))
        options = {"persistent_workers": persistent, "multiprocessing_context": "fork"}
        loader = DataLoader(
            TEXTS[80:81] * 4, collate_fn=collate, num_workers=workers, **options if workers else {}
        )
        batches = [next(iter(loader))]
        for _ in range(2):
            if seed == 2:
                torch.manual_seed(0)  # Both epochs' workers then get the same seeds from torch.
            batches += loader
        return masks(batches)

    first = run(1)
    assert run(1, lambda collate: pickle.loads(pickle.dumps(collate))) == first
    assert len({*first, *run(2, copy.deepcopy)}) == 18


def test_datasets_hashes_it_by_its_settings(tok):
    from datasets.fingerprint import Hasher

    hashes = [Hasher.hash(lt.Collator(tok, mlm_probability=0.1, seed=s)) for s in (1, 1, 2)]
    assert hashes[0] == hashes[1] != hashes[2]


def test_spawned_workers_count_epochs_too(tok):
    collate = lt.Collator(tok, mlm_probability=0.5, seed=1)
    options = {"num_workers": 1, "multiprocessing_context": "spawn"}
    loader = DataLoader(TEXTS[80:81], collate_fn=collate, **options)
    assert len({*masks([*loader, *loader])}) == 2


@pytest.mark.parametrize(
    ("keywords", "error", "message"),
    [
        ({"mlm_probability": 15}, ValueError, "mlm_probability must be from 0 to 1"),
        ({"mlm_probability": math.nan}, ValueError, "mlm_probability must be from 0 to 1"),
        ({"mlm_probability": True}, TypeError, "mlm_probability must be a number"),
        ({"mlm_probability": 0.1, "seed": 1.5}, TypeError, "seed"),
        ({"whole_word_mask": True}, ValueError, "^whole_word_mask .* mlm_probability"),
        ({"seed": 0}, ValueError, "^seed .* mlm_probability"),
    ],
)
def test_bad_settings(tok, keywords, error, message):
    with pytest.raises(error, match=message):
        lt.Collator(tok, **keywords)


def test_it_needs_a_masking_token_and_samples_without_labels(tok):
    for without in (create(trained()), lt.BertTokenizer.create(lt.WordPieceVocabulary(PIECES[:4]))):
        with pytest.raises(ValueError, match="needs a masking token"):
            lt.Collator(without, mlm_probability=0.15)
    with pytest.raises(ValueError, match="the samples have labels"):
        lt.Collator(tok, mlm_probability=0.15)([("a", 1)])


@pytest.mark.hub
@pytest.mark.parametrize("name", [XLM_R, "FacebookAI/roberta-base"])
def test_other_kinds_of_model(name):
    tok, keywords = pretrained(name), {"packed": True, "return_offsets_mapping": True}
    collate = lt.Collator(
        tok, mlm_probability=0.3, whole_word_mask=True, seed=0, split=True, **keywords
    )
    batch, plain = collate.finish(collate(TEXTS[:200])), tok(TEXTS[:200], **keywords)
    chosen, words = batch.labels[0] != -100, plain.word_ids_tensor()[0]
    goes_on = (words == words.roll(1)) & (words >= 0)
    assert torch.equal(chosen[goes_on], chosen.roll(1)[goes_on])
    assert_rate(chosen[(words >= 0) & ~goes_on], 0.3)
    assert_rate(batch.input_ids[0, chosen] == tok.masking_token_id, 0.8)
    assert torch.equal(batch.labels[0, chosen], plain.input_ids[0, chosen])
    assert batch.position_ids[0, 0] == 2
