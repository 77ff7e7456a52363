"""The memo that threads share: races, running full, and look-alike entries."""

import gc
import random
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import sentencepiece
from support import small, small_oracle
from unigram import create, trained


def new_words(seed, count, sizes):
    rng = random.Random(seed)
    return ["".join(rng.choices("abcdehlorдж", k=rng.choice(sizes))) for _ in range(count)]


def in_texts(words):
    return [" ".join(words[i : i + 20]) for i in range(0, len(words), 20)]


@pytest.fixture(params=["wordpiece", "unigram"])
def pair(request):
    """What makes a tokenizer, and its oracle's rows."""
    if request.param == "wordpiece":
        return small, lambda texts: small_oracle()(texts, add_special_tokens=False).input_ids
    oracle = sentencepiece.SentencePieceProcessor(model_proto=trained())
    return lambda: create(trained()), oracle.encode


def flat_ids(tok, texts):
    return tok.encode_ragged(texts, add_special_tokens=False).ids.tolist()


@pytest.mark.usefixtures("tiny_chunks")
def test_threads_that_meet_the_same_new_words_at_once(pair):
    make, oracle = pair
    texts = [text for text in in_texts(new_words(0, 4000, range(1, 40))) for _ in range(4)]
    expected = [i for row in oracle(texts) for i in row]
    with ThreadPoolExecutor(4) as pool:
        for _ in range(10):
            tok = make()
            tok("makes the memo")
            assert all(ids == expected for ids in pool.map(flat_ids, [tok] * 4, [texts] * 4))


@pytest.mark.parametrize(("count", "sizes"), [(300_000, [6, 7]), (30_000, [40])])
def test_a_memo_with_no_slots_or_no_log_left_is_replaced(count, sizes):
    tok, texts = small(), in_texts(new_words(1, count, sizes))
    expected = [i for row in small_oracle()(texts, add_special_tokens=False).input_ids for i in row]
    first = tok.pipeline.encoder.memo()
    assert flat_ids(tok, texts) == flat_ids(tok, texts) == expected
    assert first.is_full
    assert tok.pipeline._idle[-1].chunks.memo is not first


def test_a_long_word_is_known_by_its_bytes_and_not_by_its_hash():
    tok, word = small(), "helloworld" * 3
    expected, log = tok.encode_to_ids(word), tok.pipeline.encoder.memo().log
    entry = log.tobytes().index(word.encode()) // 4
    log[entry + 8] += 1  # its first id, which shows that the entry is in use
    assert tok.encode_to_ids(word) != expected
    log[entry + 6] += 1  # now it stands for another word with the same hash
    assert tok.encode_to_ids(word) == expected


def test_calls_that_skip_a_stage_share_the_memo_unharmed(pair):
    make, shared = pair[0], pair[0]()
    texts = [*in_texts(new_words(2, 200, range(1, 9))), "Hello,  ①ﬁ▁a <unk> 😀", "a  b", "ﬁ"]
    stages = [
        {"consider_normalization": normalizes, "consider_pre_tokenization": splits}
        for normalizes in (False, True)
        for splits in (False, True)
    ]
    for flags in stages * 2:
        alone = make()
        for text in texts:  # Offsets keep Unigram from reading its memo.
            expected = [token.id for token in alone.encode_to_tokens(text, **flags)]
            assert shared.encode_to_ids(text, False, **flags) == expected


def test_dropping_a_tokenizer_frees_its_memo_at_once(pair):
    tok = pair[0]()
    tok(["hello world"] * 50_000)
    slots = weakref.ref(tok.pipeline.encoder.memo().slots)
    gc.disable()
    try:
        del tok
        assert slots() is None
    finally:
        gc.enable()
