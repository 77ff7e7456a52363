import pickle
import random
import shutil
import timeit
from pathlib import Path

import pytest
import sentencepiece
from hypothesis import given
from hypothesis import strategies as st
from sentencepiece import sentencepiece_model_pb2
from support import FRAGMENTS, as_lists, assert_same, hub_folder, pretrained, pretrained_oracle
from unigram import MINI_LM, T5, VARIANTS, XLM_R, create, trained

import lodestar_torch as lt
from lodestar_torch import SentencePieceType as Type

PARTS = [
    *FRAGMENTS,
    "<s>",
    "</s>",
    "<unk>",
    "<ctl>",
    "<0x41>",
    "＜s＞",
    "ＵＤ",
    "<u d>",
    "▁",
    "¨",
    "ﷺ",
    "ｶﾞ",
    "e\u0301",
    "ᄒ\u1161\u11ab",
    "000",
    "...",
]
texts = st.lists(st.sampled_from(PARTS) | st.characters(codec="utf-8"), max_size=30).map("".join)
SENTENCES = [
    "It isn't 5°C in São Paulo;  I don't mind. ",
    "a <mask> b<extra_id_1>c",
    "今天下雨 ok😎 Привет",
    "",
]


def vocabulary(*entries, **ids):
    pieces = [lt.SentencePiece(piece, score, i) for i, (piece, score, _) in enumerate(entries)]
    return lt.SentencePieceVocabulary(pieces, [entry[2] for entry in entries], **ids)


def test_is_matchable():
    kinds = vocabulary(*((kind.name, 0.0, kind) for kind in Type), unk_id=1)
    assert [kind.name for kind in Type if kinds.is_matchable(kind - 1)] == [
        "NORMAL",
        "USER_DEFINED",
        "BYTE",
    ]
    for outside in (-1, 6):
        with pytest.raises(IndexError):
            kinds.is_matchable(outside)


def test_by_hand():
    entries = [
        ("<unk>", 0, Type.UNKNOWN),
        ("<s>", 0, Type.CONTROL),
        ("▁a", -1, Type.NORMAL),
        ("b", -1, Type.NORMAL),
        ("▁ab", -3, Type.NORMAL),
        ("bb", 0, Type.UNUSED),
    ]
    tok = lt.SentencePieceTokenizer.create(
        vocabulary(*entries, unk_id=0, bos_id=1), add_bos=True, device="cpu"
    )
    batch = tok("  abb <s> ?  ab ", return_offsets_mapping=True)
    assert batch.input_ids.tolist() == [[1, 2, 3, 3, 0, 2, 3]]
    assert batch.offset_mapping[0, 1:].tolist() == [
        [2, 3],
        [3, 4],
        [4, 5],
        [6, 11],
        [13, 14],
        [14, 15],
    ]
    assert [token.value for token in tok.encode_to_tokens("a<s>b")] == ["▁a", "<s>", "b"]


def test_a_vocabulary_that_disagrees_with_itself_is_refused():
    pieces = [lt.SentencePiece("<unk>", 0.0, 0), lt.SentencePiece("a", -1.0, 1)]
    with pytest.raises(ValueError, match="2 pieces, but 1 types"):
        lt.SentencePieceTokenizer.create(lt.SentencePieceVocabulary(pieces, [Type.UNKNOWN], 0))
    with pytest.raises(ValueError, match="unk_id=2"):
        lt.SentencePieceTokenizer.create(
            lt.SentencePieceVocabulary(pieces, [Type.UNKNOWN, Type.NORMAL], 2)
        )


@pytest.mark.parametrize("variant", VARIANTS)
def test_ids_equal_sentencepiece_and_are_never_control_ids(variant):
    tok, judge = (
        create(trained(variant)),
        sentencepiece.SentencePieceProcessor(model_proto=trained(variant)),
    )

    @given(texts, st.integers(0, 9))
    def check(text, max_length):
        ids = judge.encode(text)
        assert tok.encode_to_ids(text) == [token.id for token in tok.encode_to_tokens(text)] == ids
        assert tok(text, max_length=max_length).input_ids[0].tolist() == ids[:max_length]
        assert all(tok.vocabulary.is_matchable(i) or i == tok.vocabulary.unk_id for i in ids)

    check()
    rng = random.Random(1)
    for text in (
        "".join(rng.choices(PARTS, k=60_000)),
        "ab000" * 30_000,
        "a" + " " * 9000 + "b" + "▁" * 9000,
    ):
        assert tok.encode_to_ids(text) == judge.encode(text)
        assert tok(text, max_length=999).input_ids[0].tolist() == judge.encode(text)[:999]


def test_byte_fallback_decodes():
    tok, text = create(trained("bytes")), "hello  ☃ <0x41>"
    assert tok.decode(tok.encode_to_ids(text)) == text


@pytest.mark.hub
@pytest.mark.parametrize("name", [XLM_R, T5, MINI_LM])
def test_checkpoint(name):
    tok, oracle = pretrained(name), pretrained_oracle(name)
    ours, _ = assert_same(tok, oracle, SENTENCES, return_offsets_mapping=True)
    assert_same(tok, oracle, SENTENCES, SENTENCES[::-1], max_length=13, truncation_side="left")
    assert_same(tok, oracle, SENTENCES, max_length=8, stride=2, return_overflowing_tokens=True)
    assert_same(tok, oracle, [["São", "Paulo!"]], is_split_into_words=True)
    assert list(ours) == ["input_ids", "attention_mask", "offset_mapping"]
    for skip in (False, True):
        assert tok.decode_batch(ours.input_ids, skip) == oracle.batch_decode(
            ours.input_ids, skip_special_tokens=skip
        )
    end = tok.vocabulary.eos_id
    assert [tok.encode_to_ids(text).count(end) for text in ("a </s> b", "＜/s＞")] == [1, 1]
    assert dict(tok.as_transformers()(SENTENCES)) == dict(oracle(SENTENCES))
    collate = lt.Collator(pickle.loads(pickle.dumps(tok)), split=True)
    assert (
        as_lists(collate.finish(collate(SENTENCES)))
        == as_lists(next(tok.stream(SENTENCES)))
        == as_lists(tok(SENTENCES))
    )
    assert tok.as_transformers().all_special_ids == oracle.all_special_ids
    assert "▁don" in ours._repr_html_()


@pytest.mark.hub
@pytest.mark.parametrize("name", [XLM_R, T5])
def test_a_checkpoint_with_only_a_model_file(tmp_path, name):
    shutil.copytree(
        hub_folder(name),
        tmp_path,
        dirs_exist_ok=True,
        ignore=shutil.ignore_patterns("tokenizer.json"),
    )
    tok = lt.SentencePieceTokenizer.from_pretrained(tmp_path, device="cpu")
    assert tok.vocabulary == pretrained(name).vocabulary
    assert as_lists(tok(SENTENCES, SENTENCES)) == as_lists(pretrained(name)(SENTENCES, SENTENCES))


@pytest.mark.hub
def test_a_piece_that_is_made_special_still_matches_inside_words():
    tok = pretrained(T5).with_added_tokens([lt.AddedToken("?", special=True, single_word=True)])
    assert tok.encode_to_ids("why?") == pretrained(T5).encode_to_ids("why?")


@pytest.mark.hub
def test_added_tokens_and_saving(tmp_path):
    from transformers import AutoTokenizer

    tok = pretrained(T5).with_added_tokens(
        ["ﬁx it", "zz", lt.AddedToken("<n>", special=True, lstrip=True)]
    )
    tok.save_pretrained(tmp_path)
    batch = [*SENTENCES, "please fix it now, ｚｚzz a <n>b zz", "  fix  it  fix it  a b "]
    ours, _ = assert_same(
        tok, AutoTokenizer.from_pretrained(tmp_path), batch, return_offsets_mapping=True
    )
    assert ours.input_ids.max() == tok.token_to_id("<n>")
    assert as_lists(
        lt.SentencePieceTokenizer.from_pretrained(tmp_path, device="cpu")(batch)
    ) == as_lists(tok(batch))


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_saved_model_reads_back(tmp_path, variant):
    from transformers import AutoTokenizer

    tok, text = create(trained(variant), add_eos=True), " Hello  world, unaffable ☃ "
    tok.save_pretrained(tmp_path)
    again = lt.SentencePieceTokenizer.from_pretrained(tmp_path, device="cpu")
    assert again.vocabulary == tok.vocabulary
    assert again.encode_to_ids("".join(PARTS)) == tok.encode_to_ids("".join(PARTS))
    assert AutoTokenizer.from_pretrained(tmp_path).encode(text) == tok.encode_to_ids(text)


@pytest.mark.hub
def test_other_models_are_refused_by_name():
    with pytest.raises(ValueError, match="BPE"):
        create(trained(model_type="bpe"))
    with pytest.raises(ValueError, match="max_vocabulary_size=9"):
        create(trained(), limits=lt.LoadLimits(max_vocabulary_size=9))
    with pytest.raises(ValueError, match="use SentencePieceTokenizer"):
        lt.BertTokenizer.from_pretrained(Path(hub_folder(T5)))


def test_a_damaged_model_is_refused_or_stays_in_bounds():
    """`test_memory_safety.py` runs this again with every access checked."""
    for broken in (b"", b"not a model", trained()[:1000], trained()[:-9]):
        with pytest.raises(ValueError, match="the stream"):
            create(broken)
    rng, refused = random.Random(0), 0
    model = sentencepiece_model_pb2.ModelProto.FromString(trained())
    whole = model.normalizer_spec.precompiled_charsmap
    for _ in range(60):
        damaged = bytearray(whole)
        for _ in range(rng.choice([1, 3, 30])):
            damaged[rng.randrange(rng.choice([2000, len(damaged)]))] = rng.randrange(256)
        model.normalizer_spec.precompiled_charsmap = bytes(damaged)
        try:
            tok = create(model.SerializeToString())
        except ValueError as error:
            refused += "character map is damaged" in str(error)
        else:
            assert tok.count_tokens("".join(PARTS) + "".join(map(chr, range(0x3000)))) > 0
    assert 0 < refused < 60


def test_control_pieces_match_only_on_request(tmp_path):
    safe, typed = create(trained()), create(trained(), split_on_special_tokens=True)
    end = safe.vocabulary.eos_id
    assert (safe.split_on_special_tokens, typed.split_on_special_tokens) == (False, True)
    assert [tok.encode_to_ids("a</s> ＜/s＞").count(end) for tok in (safe, typed)] == [0, 2]
    typed.save_pretrained(tmp_path / "typed")
    safe.as_transformers().save_pretrained(tmp_path / "safe")
    for name, choice, count in [
        ("typed", None, 1),
        ("typed", False, 0),
        ("safe", None, 0),
        ("safe", True, 1),
    ]:
        tok = lt.SentencePieceTokenizer.from_pretrained(
            tmp_path / name, split_on_special_tokens=choice
        )
        assert tok.encode_to_ids("a</s>").count(end) == count


@pytest.mark.hub
@pytest.mark.parametrize("name", [XLM_R, T5])
def test_the_adapter_of_a_checkpoint_gives_transformers_results(name):
    ours, theirs = pretrained(name).as_transformers(), pretrained_oracle(name)
    text = f"a {ours.eos_token} b{ours.pad_token}＜/s＞ <unk>\U000e0f00ｂ"
    assert ours.encode(text) == theirs.encode(text)
    assert ours.tokenize(text) == theirs.tokenize(text)
    keywords = {"max_length": 7, "truncation": True, "return_overflowing_tokens": True}
    for arguments, extra in [
        ((["x", text], ["\U000e0f01", "y"]), keywords),
        (([["a"], ["b", "c\U000e0f02"]],), {"is_split_into_words": True}),
    ]:
        rows = [[e.tokens for e in tok(*arguments, **extra).encodings] for tok in (ours, theirs)]
        assert rows[0] == rows[1]
    assert ours.eos_token_id not in ours.encode(text, None, False, split_special_tokens=True)
    generated = [[0, 2018, len(ours) + 10, 1]]
    assert ours.batch_decode(generated) == theirs.batch_decode(generated)
    with pytest.raises(ValueError, match="outside the vocabulary"):
        ours.decode([-100])


@pytest.mark.parametrize("variant", ["default", "bytes"])
@pytest.mark.parametrize("budget", [4, 5, 16])
def test_a_chunking_loop_advances_through_text_without_spaces(variant, budget):
    tok, text = create(trained(variant)), "中文字☃дabc中" * 9
    rest, chunks = text, []
    while rest:
        prefix = tok.encode_prefix(rest, budget)
        index, count = tok.get_index_by_token_count(rest, budget)
        assert 0 < index == prefix.chars_consumed
        assert prefix.ids == tok.encode_to_ids(rest[:index])
        assert count == len(prefix.ids) <= budget
        chunks.append(rest[:index])
        rest = rest[index:]
    assert len(chunks) > 1
    while text:
        index, count = tok.get_index_by_token_count_from_end(text, budget)
        assert 0 < count == tok.count_tokens(text[index:]) <= budget
        text = text[:index]


@pytest.mark.parametrize(
    "token",
    ["zz", "ab ab", lt.AddedToken("the", lstrip=True, rstrip=True, single_word=True)],
    ids=["plain", "spaced", "stripping"],
)
def test_max_length_stops_the_reading_with_an_added_token(either, token):
    tok, text = either.with_added_tokens([token]), "hello zz ab ab the " * 300_000

    def seconds(**keywords):
        return min(timeit.repeat(lambda: tok.encode_ragged(text, **keywords), number=1, repeat=3))

    assert tok(text, max_length=99).input_ids[0, :98].tolist() == tok.encode_to_ids(text[:999])[:98]
    assert seconds(max_length=99) < seconds() / 20
