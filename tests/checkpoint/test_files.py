"""Loading and saving."""

import asyncio
import io
import json
import os
import pickle
import threading

import pytest
from support import IDS, PIECES, SPECIAL, as_lists, assert_same, small, small_oracle

import lodestar_torch as lt

CLEAN = "".join(f"{piece}\n" for piece in PIECES)
TEXTS = ["Hello, WÖRLD 中文 [MASK] a_b $5 <new>x", "unaffable " + "a" * 30]


def load(data, *args, **keywords):
    return lt.load_vocab_txt(
        io.BytesIO(data if isinstance(data, bytes) else data.encode()), *args, **keywords
    )


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", " \t\n"),
        CLEAN[:-1],
    ],
    ids=["bom", "crlf", "cr", "trailing", "unended"],
)
def test_vocab_txt_as_people_save_it(text):
    assert load(text).ids == IDS


def test_ids_are_line_numbers():
    assert load("[UNK]\n\na\u2028\x85b\nc\nc\n").ids == {
        "[UNK]": 0,
        "": 1,
        "a\u2028\x85b": 2,
        "c": 4,
    }


@pytest.mark.parametrize(
    ("data", "limits", "cause"),
    [
        ("", {}, "empty"),
        (CLEAN.encode("utf-16"), {}, "UTF-16"),
        (CLEAN.encode("utf-16-le"), {}, "UTF-16"),
        ("[UNK]\ncafé\n".encode("cp1252"), {}, "line 2: the encoding is not UTF-8"),
        ("a\nb\n", {}, r"\[UNK\]"),
        (json.dumps(IDS, indent=1), {}, "JSON"),
        (json.dumps(PIECES), {}, "JSON"),
        ("\n<!DOCTYPE html><html>", {}, "HTML"),
        ("version https://git-lfs.github.com/spec/v1\noid sha256:0\n", {}, "Git LFS"),
        ("[UNK]\na\nb\n", {"max_vocabulary_size": 2}, "3, over max_vocabulary_size=2"),
        ("[UNK]\nabcdefg\n", {"max_token_length": 6}, "7, over max_token_length=6"),
        ("[UNK]\n", {"max_total_bytes": 5}, "6, over max_total_bytes=5"),
    ],
    ids=range(12),
)
def test_a_wrong_vocab_txt(data, limits, cause):
    with pytest.raises(ValueError, match=cause):
        load(data, lt.LoadLimits(**limits))


def test_a_missing_special_token():
    with pytest.raises(ValueError, match=r"\[SEP\].*separator_token"):
        lt.BertTokenizer.create(io.BytesIO(b"[UNK]\n[CLS]\n[PAD]\n"))


def test_lowercase_comes_from_the_vocabulary_unless_given():
    uncased = "\n".join([*SPECIAL, "<S>", "hello", "##s"])
    assert (load(uncased).lowercase, load(uncased + "\nHello").lowercase) == (True, False)
    assert lt.BertTokenizer.create(load(uncased)).encode_to_ids("HÉLLOS", False) == [6, 7]
    assert lt.BertTokenizer.create(load(uncased, lowercase=False)).encode_to_ids(
        "HELLO", False
    ) == [1]


def test_async_loading_leaves_the_stream_open():
    streams = [io.BytesIO(CLEAN.encode()) for _ in range(2)]
    assert asyncio.run(lt.load_vocab_txt_async(streams[0])).ids == IDS
    assert (
        asyncio.run(lt.BertTokenizer.create_async(streams[1], device="cpu")).vocabulary.ids == IDS
    )
    assert not any(stream.closed for stream in streams)


def test_cancelling_stops_the_reading():
    reading, cancelled, reads = threading.Event(), threading.Event(), []

    class Endless:
        def read(self, size):
            reads.append(threading.current_thread())
            reading.set()
            cancelled.wait(30)
            return b"a\n"

    async def cancel():
        task = asyncio.create_task(lt.BertTokenizer.create_async(Endless()))
        await asyncio.to_thread(reading.wait, 30)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        cancelled.set()

    asyncio.run(cancel())
    assert len(reads) == 1
    assert reads[0] is not threading.main_thread()


@pytest.fixture
def folder(tmp_path):
    small_oracle().save_pretrained(tmp_path)
    return tmp_path


def edit(path, **changes):
    content = json.loads(path.read_text()) if path.exists() else {}
    path.write_text(json.dumps(content | changes))


def test_keywords_win_then_the_config_then_tokenizer_json(folder):
    def lowercases(*options, **keywords):
        return lt.BertTokenizer.from_pretrained(folder, *options, **keywords).encode_to_ids(
            "A", False
        ) == [IDS["a"]]

    edit(folder / "tokenizer_config.json", do_lower_case=False)
    assert not lowercases()
    assert lowercases(lower_case_before_tokenization=True)
    assert lowercases(lt.BertOptions(lower_case_before_tokenization=True))
    (folder / "tokenizer_config.json").unlink()
    assert lowercases()
    with pytest.raises(TypeError, match="lower_case_before_tokenization"):
        lowercases(do_lower_case=True)


def test_the_configs_tokens_win_in_the_template(folder):
    edit(folder / "tokenizer_config.json", cls_token="[MASK]")
    assert lt.BertTokenizer.from_pretrained(folder).encode_to_ids("") == [
        IDS["[MASK]"],
        IDS["[SEP]"],
    ]


def test_an_old_checkpoint(tmp_path):
    from transformers import AutoTokenizer

    (tmp_path / "vocab.txt").write_text(CLEAN)
    edit(tmp_path / "config.json", model_type="bert")
    edit(tmp_path / "tokenizer_config.json", max_len=77, do_lower_case=True, padding_side="left")
    edit(tmp_path / "added_tokens.json", **{"WÖRLD": len(PIECES) + 1, "<new>": len(PIECES)})
    edit(
        tmp_path / "special_tokens_map.json",
        additional_special_tokens=["<new>"],
        mask_token={"content": "[MASK]", "lstrip": True},
    )
    tok = lt.BertTokenizer.from_pretrained(tmp_path, device="cpu")
    assert tok.model_max_length == 77
    assert_same(tok, AutoTokenizer.from_pretrained(tmp_path), TEXTS, return_offsets_mapping=True)


@pytest.mark.parametrize(
    ("file", "changes", "cause"),
    [
        ("tokenizer.json", {"model": {"type": "BPE"}}, "BPE"),
        ("tokenizer.json", {"normalizer": {"type": "ByteLevel"}}, "normalizer ByteLevel"),
        ("tokenizer.json", {"pre_tokenizer": {"type": "UnicodeScripts"}}, "UnicodeScripts"),
        ("tokenizer.json", {"post_processor": {"type": "Sequence"}}, "Sequence"),
        ("tokenizer.json", {"decoder": {"type": "CTC"}}, "CTC"),
        ("tokenizer.json", {"model": {"type": "WordPiece"}}, "malformed"),
        ("tokenizer.json", {"model": {"vocab": {"[UNK]": -1}}}, "negative"),
        ("tokenizer.json", {"model": {"vocab": {"[UNK]": 10**9}}}, "max_vocabulary_size"),
        (
            "tokenizer_config.json",
            {"tokenizer_class": "BertJapaneseTokenizer"},
            "BertJapaneseTokenizer",
        ),
        ("tokenizer_config.json", {"sep_token": None}, "without its cls_token and sep_token"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(folder, file, changes, cause):
    edit(folder / file, **changes)
    with pytest.raises(ValueError, match=cause):
        lt.BertTokenizer.from_pretrained(folder)


def test_damaged_and_missing_files(folder):
    with pytest.raises(ValueError, match="max_total_bytes"):
        lt.BertTokenizer.from_pretrained(folder, limits=lt.LoadLimits(max_total_bytes=100))
    (folder / "tokenizer.json").write_text('{"model": ')
    with pytest.raises(ValueError, match=r"tokenizer\.json is not valid JSON"):
        lt.BertTokenizer.from_pretrained(folder)
    (folder / "tokenizer.json").unlink()
    with pytest.raises(FileNotFoundError, match=r"none of tokenizer\.json, vocab\.txt"):
        lt.BertTokenizer.from_pretrained(folder)


@pytest.mark.parametrize(
    "make",
    [
        small,
        lambda: small(
            lower_case_before_tokenization=False,
            remove_non_spacing_marks=True,
            individually_tokenize_cjk=False,
        ),
        lambda: small(apply_basic_tokenization=False),
        lambda: small(split_on_special_tokens=False),
        lambda: small(max_input_chars_per_word=20, continuing_subword_prefix=""),
        lambda: small(pre_tokenizer=lt.PreTokenizer.word_or_punctuation()),
        lambda: small(pre_tokenizer=lt.PreTokenizer.word_or_non_word()),
        lambda: small(pre_tokenizer=lt.PreTokenizer.from_pattern("[a-z]+|[0-9]")),
        lambda: small(special_tokens={"<new>": len(PIECES) + 5}),
        lambda: lt.WordPieceTokenizer.create(lt.WordPieceVocabulary(PIECES), device="cpu"),
        lambda: lt.WordPieceTokenizer.create(
            lt.WordPieceVocabulary([*PIECES, "a"]), device="cpu"
        ).with_added_tokens(["<new>"]),
    ],
)
def test_saved_tokenizers_give_the_same_ids_everywhere(tmp_path, make):
    from transformers import AutoTokenizer

    tok = make()
    tok.save_pretrained(tmp_path)
    theirs, again = (
        AutoTokenizer.from_pretrained(tmp_path),
        type(tok).from_pretrained(tmp_path, device="cpu"),
    )
    for text in [*TEXTS, "[UNK] x[UNK]"]:
        assert theirs.encode(text) == again.encode_to_ids(text) == tok.encode_to_ids(text)
    expected = as_lists(tok(TEXTS, TEXTS))
    assert (
        as_lists(again(TEXTS, TEXTS))
        == as_lists(pickle.loads(pickle.dumps(tok))(TEXTS, TEXTS))
        == expected
    )


@pytest.mark.parametrize(
    "options", [{"normalizer": str.lower}, {"pre_tokenizer": lt.PreTokenizer.from_pattern(r"\w+")}]
)
def test_what_the_format_cannot_hold_is_not_saved(tmp_path, options):
    with pytest.raises(ValueError, match="cannot be saved"):
        small(**options).save_pretrained(tmp_path)


@pytest.mark.parametrize("failing", ["fsync", "replace"])
def test_a_failed_save_leaves_the_old_files_whole(folder, monkeypatch, failing):
    before, original, calls = (
        {path.name: path.read_bytes() for path in folder.iterdir()},
        getattr(os, failing),
        [],
    )

    def fail_the_second_time(*arguments):
        calls.append(arguments)
        if len(calls) == 2:
            raise OSError("disk full")
        return original(*arguments)

    monkeypatch.setattr(os, failing, fail_the_second_time)
    with pytest.raises(OSError, match="disk full"):
        small().with_added_tokens(["new"]).save_pretrained(folder)
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == before
