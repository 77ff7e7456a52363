"""`encode_files` gives the call's ids for files as people save them, or names what is wrong."""

import bz2
import csv
import gzip
import io
import json
import lzma
import random
import sys
import threading

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from support import PIECES, random_text, small

import lodestar_torch as lt
from lodestar_torch.__main__ import main
from lodestar_torch.integrations.files import encode

_rng = random.Random(3)
TEXTS = ["NA", "007", "", '"quoted" first', "a,b;c\td", "2024-01-02", "two\n\nlines\r\n", "null"]
TEXTS += [random_text(_rng, _rng.choice([1, 5, 200])) for _ in range(60)]
LINES = [text.replace("\r", " ").replace("\n", " ") for text in TEXTS]
BOM = "\ufeff"


@pytest.fixture(autouse=True)
def tiny_parts(monkeypatch):
    """Even these small files are cut into many parts, for three workers."""
    files = "lodestar_torch.integrations.files"
    for kind, budget in encode._BUDGETS.items():
        monkeypatch.setitem(
            encode._BUDGETS, kind, budget._replace(part_bytes=301, bytes_ahead=4000)
        )
    for module in ("source", "parquet", "lines"):
        monkeypatch.setattr(f"{files}.{module}.PART_ROWS", 3)
    monkeypatch.setattr(f"{files}.lines._JSON_STEP", 128)
    monkeypatch.setattr(f"{files}.writers._GROUP_VALUES", 500)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)


@pytest.fixture
def save(tmp_path):
    def saved(name, content):
        (path := tmp_path / name).write_bytes(content.encode() if type(content) is str else content)
        return path

    return saved


def rows_of(ragged):
    return [row.tolist() for row in ragged.ids.split(ragged.bounds.diff().tolist())]


def expected(tok, *texts, **keywords):
    return rows_of(tok.encode_ragged(*texts, **keywords))


def as_json(texts, end="\n", **options):
    return "".join(json.dumps({"id": i, "text": t}, **options) + end for i, t in enumerate(texts))


def as_csv(texts, end="\r\n", **options):
    lines = []
    for row in [("id", "text"), *enumerate(texts)]:
        csv.writer(line := io.StringIO(), **options).writerow(row)
        lines.append(line.getvalue().removesuffix("\r\n") + end)
    return "".join(lines)


def as_parquet(columns, **options):
    pq.write_table(pa.table(columns), file := io.BytesIO(), **options)
    return file.getvalue()


SAVED = {
    "lf.txt": "\n".join(LINES) + "\n",
    "unended.txt": "\n".join(LINES),
    "WINDOWS.TXT": BOM + "\r\n".join(LINES) + "\r\n",
    "mac.txt": "\r".join(LINES) + "\r",
    "escaped.jsonl": as_json(TEXTS),
    "windows.JSON": BOM + as_json(TEXTS, "\r\n", ensure_ascii=False).rstrip(),
    "blank.ndjson": "\n" + as_json(TEXTS, "\n \n") + "\n" * 900,
    "excel.csv": BOM + as_csv(TEXTS),
    "unix.csv": as_csv(TEXTS, "\n", quoting=csv.QUOTE_ALL).rstrip(),
    "mac.csv": as_csv(TEXTS, "\r"),
    "semicolons.CSV": as_csv(TEXTS, delimiter=";"),
    "blank.csv": "\n" + as_csv(TEXTS, "\n\n") + "\r\n" * 900,
    "spaces.csv": as_csv(TEXTS, "\n  \n"),
    "tabs.tsv": as_csv(TEXTS, delimiter="\t"),
    "one-group.parquet": as_parquet({"id": range(len(TEXTS)), "text": TEXTS}),
    "groups.parquet": as_parquet({"text": pa.array(TEXTS).dictionary_encode()}, row_group_size=7),
    "inner.parquet.gzip": as_parquet({"text": TEXTS}, compression="gzip"),
}


@pytest.mark.parametrize("name", SAVED)
def test_files_as_people_save_them(either, save, name):
    texts = LINES if name.lower().endswith("txt") else TEXTS
    assert rows_of(either.encode_files(save(name, SAVED[name]))) == expected(either, texts)


@pytest.mark.parametrize("name", ["lf.txt", "escaped.jsonl", "excel.csv", "groups.parquet"])
def test_compressed_files(tok, save, name):
    plain = save(name, SAVED[name])
    data, rows = plain.read_bytes(), rows_of(tok.encode_files(plain))
    for ending, packed in {
        "GZ": gzip.compress(data[:99]) + gzip.compress(data[99:]),
        "bz2": bz2.compress(data),
        "xz": lzma.compress(data),
        "zst": pa.compress(data, "zstd", asbytes=True),
    }.items():
        assert rows_of(tok.encode_files(save(f"{name}.{ending}", packed))) == rows
        with pytest.raises(ValueError, match=rf"{name}\.{ending} is damaged or cut short"):
            tok.encode_files(save(f"{name}.{ending}", packed[:-20]))


@pytest.mark.parametrize(
    ("name", "content", "keywords", "texts"),
    [
        ("a.txt", "", {}, []),
        ("a.txt", "a", {}, ["a"]),
        ("a.txt", "\n\na\u2028b\x0bc\n\n", {}, ["", "", "a\u2028b\x0bc", ""]),
        ("a.txt", "\r\n" * 400, {}, [""] * 400),
        ("a.jsonl", "\n", {}, []),
        ("a.jsonl", '{"text": "a\\ud83d"}\n{"text": "\\udc00b"}', {}, ["a\ud83d", "\udc00b"]),
        ("a.jsonl", '{"text": "a", "x": 1}\n{"x": [NaN], "text": "b"}', {}, ["a", "b"]),
        ("a.csv", "text", {}, []),
        ("a.csv", "text\ra", {}, ["a"]),
        ("a.csv", 'text\n1\n\n""\n1e3\n', {}, ["1", "", "", "1e3"]),
        ("a.csv", "text\n" + "\n" * 700, {}, [""] * 700),
        ("a.csv", 'body,,\n5" disk,,\n,,\n', {"column": "body"}, ['5" disk', ""]),
        ("a.tsv", 'id\ttext\n1\t"a\n2\tb"\n', {"quoted": False}, ['"a', 'b"']),
        ("a.tsv", 'id\ttext\n1\t"a\n2\tb"\n', {"quoted": True}, ["a\n2\tb"]),
        ("a.raw", "a\nb", {"file_format": "text"}, ["a", "b"]),
        ("a.parquet", as_parquet({"text": pa.array([], pa.string())}), {}, []),
    ],
    ids=lambda value: value if type(value) is str and len(value) < 10 else "",
)
def test_what_makes_a_row(tok, save, name, content, keywords, texts):
    assert rows_of(tok.encode_files(save(name, content), **keywords)) == expected(tok, texts)


def test_only_the_first_byte_order_mark_is_dropped(save):
    tok = lt.WordPieceTokenizer.create(lt.WordPieceVocabulary(["[UNK]", "a", f"{BOM}a"]))
    for name, header in [("a.txt", ""), ("a.csv", "text\n")]:
        path = save(name, BOM + header + f"{BOM}a\n" * 200)
        assert rows_of(tok.encode_files(path)) == [[2]] * 200


GOOD_JSON, GOOD_CSV = as_json(["hello"] * 50, "\n\n"), as_csv(["two\nlines"] * 50)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", b"hello\n" * 500 + b"caf\xe9\n", "row 500 of texts is not valid UTF-8"),
        ("a.txt", "hello\n".encode("utf-16"), "UTF-16"),
        ("a.csv", "text\na".encode("utf-16-be"), "UTF-16"),
        ("a.txt", "a\nb\n" + "c" * 9000, r"row 2 \(line 3\) is longer than the limit"),
        ("a.jsonl", GOOD_JSON + '{"text": "cut', r"row 50 \(line 101\) is not valid JSON"),
        ("a.jsonl", GOOD_JSON + '{"text": null}', r"row 50 \(line 101\) has null in its field"),
        ("a.jsonl", GOOD_JSON + '{"text": 7}', r"row 50 \(line 101\) has 7 .* must be a string"),
        ("a.jsonl", GOOD_JSON + '{"Text": ""}', r"row 50 .* no field 'text', only \['Text'\]"),
        ("a.jsonl", GOOD_JSON + '{"text": "", "text": ""}', "row 50 .* more than one field"),
        ("a.jsonl", GOOD_JSON + "null", "row 50 .* one whole object on each line"),
        ("a.jsonl", GOOD_JSON.encode() + b'{"text": "\xe9"}', "row 50 .* not valid UTF-8"),
        ("a.json", '{\n  "text": "a"\n}', "row 0 .* one whole object on each line"),
        ("a.json", '[{"text": "a"}]', "row 0 .* holds an array"),
        ("a.csv", GOOD_CSV + "1,a,b\n", r"row 50 \(line 102\) has 3 fields, but the header has 2"),
        ("a.csv", GOOD_CSV + "1\n", "row 50 .* has 1 field"),
        ("a.csv", GOOD_CSV + '1,"open\n2,b\n', r"row 50 \(line 102\) has a quote that is not"),
        ("a.csv", GOOD_CSV + '1,"open\n2,"b"\n', "row 50 .* quote that is not closed"),
        ("a.csv", GOOD_CSV.encode() + b"1,caf\xe9", "row 50 of texts is not valid UTF-8"),
        ("a.csv", "My reviews\n" + GOOD_CSV, "only 'My reviews'.* remove any title"),
        ("a.csv", "id;Text\n1;a\n", "no column 'text', only 'id', 'Text'"),
        ("a.csv", "text,text\na,b\n", "more than one column"),
        ("a.tsv", 'id\ttext\n1\t"Hi," he said\n', "row 0 .* pass quoted=False"),
        ("a.tsv", 'id\ttext\n1\t"a\n2\tb"\n', "row 0 .* could also be rows of their own"),
        ("a.parquet", as_parquet({"text": ["a"] * 50 + [None]}), "row 50 of texts .* None"),
        ("a.parquet", as_parquet({"text": [7]}), r"row 0 of texts .* 7 \(int\)"),
        ("a.parquet", as_parquet({"body": ["a"]}), "no column 'text', only 'body'"),
        ("a.parquet", "text\na\n", "not what its name says"),
        ("a.xlsx", "", "file_format="),
    ],
    ids=lambda value: value if type(value) is str and len(value) < 10 else "",
)
def test_a_fault_is_named_and_leaves_no_output(tok, save, monkeypatch, name, content, message):
    monkeypatch.setattr("lodestar_torch.integrations.files.source.LONGEST_ROW", 5000)
    paths, threads = [save("first.txt", "a\nb\n"), save(name, content)], threading.active_count()
    old = save("old.parquet", "an earlier result")
    for output in (None, old, old.with_name("new.npy"), old.with_name("new.arrow")):
        with pytest.raises(ValueError, match=f"{name}.*{message}"):
            tok.encode_files(paths, output)
    assert {*old.parent.iterdir()} == {*paths, old}
    assert old.read_text() == "an earlier result"
    assert threading.active_count() <= threads


@pytest.mark.parametrize(
    ("keywords", "error", "message"),
    [
        ({"output": "ids.csv"}, ValueError, "output must end in"),
        ({"output": "a.parquet"}, ValueError, "would replace the input"),
        ({"paths": []}, ValueError, "no file"),
        ({"paths": ["a.parquet", "b.txt"]}, FileNotFoundError, "b.txt"),
        ({"paths": "."}, ValueError, "folder"),
        ({"paths": "a.txt", "column": "body"}, ValueError, "no columns"),
        ({"paths": "a.txt", "is_split_into_words": True}, ValueError, "needs lists"),
        ({"quoted": False}, ValueError, "only for CSV"),
        ({"block_size": 0}, ValueError, "block_size must be at least 1"),
        ({"padding": True}, ValueError, "max_length"),
        ({"return_offsets_mapping": True}, ValueError, "adds a column"),
        ({"max_len": 3}, TypeError, "max_len"),
    ],
)
def test_bad_arguments(tok, save, monkeypatch, keywords, error, message):
    save("a.txt", "a")
    monkeypatch.chdir(save("a.parquet", as_parquet({"text": ["a"]})).parent)
    with pytest.raises(error, match=message):
        tok.encode_files(**{"paths": "a.parquet"} | keywords)


def read_table(path):
    return pq.read_table(path) if path.suffix == ".parquet" else pa.ipc.open_file(path).read_all()


@pytest.mark.parametrize(("size", "dtype"), [(256, "uint8"), (65536, "uint16"), (65537, "uint32")])
def test_outputs_take_the_narrowest_type(save, tmp_path, size, dtype):
    pieces = [*PIECES, *(f"w{i}" for i in range(len(PIECES), size))]
    tok, texts = lt.BertTokenizer.create(lt.WordPieceVocabulary(pieces)), [*LINES, pieces[-1]]
    paths, rows = [save("a.txt", "\n".join(texts))] * 2, expected(tok, texts * 2, device="cpu")
    assert rows[-1][1] == size - 1
    for output in (tmp_path / "new/ids.parquet", tmp_path / "ids.arrow"):
        written = tok.encode_files(paths, output)
        assert written == lt.EncodedFiles(output, len(rows), len(rows), sum(map(len, rows)))
        assert read_table(output).to_pydict() == {"input_ids": rows}
        assert read_table(output).schema.types[0].value_type == dtype
    tok.encode_files(paths, tmp_path / "ids.npy")
    ids, bounds = np.load(tmp_path / "ids.npy"), np.load(tmp_path / "ids.bounds.npy")
    assert ([row.tolist() for row in np.split(ids, bounds[1:-1])], ids.dtype) == (rows, dtype)


@pytest.mark.parametrize("size", [1, 16, 1000, 10**6])
def test_blocks(tok, save, tmp_path, size):
    path, ids = save("a.jsonl", as_json(TEXTS)), tok.encode_ragged(TEXTS).ids.tolist()
    blocks = [ids[i : i + size] for i in range(0, len(ids), size)]
    assert rows_of(tok.encode_files(path, block_size=size)) == blocks
    remainder = blocks.pop() if len(ids) % size else []
    for output in map(tmp_path.joinpath, ["ids.npy", "ids.parquet", "ids.arrow"]):
        written = tok.encode_files(path, output, block_size=size)
        assert (written.texts, written.rows, written.remainder) == (
            len(TEXTS),
            len(blocks),
            remainder,
        )
        assert (f"{len(remainder):,} tokens was left" if remainder else "no remainder") in str(
            written
        )
        if output.suffix == ".npy":
            assert np.load(output).tolist() == blocks
        else:
            assert read_table(output)["input_ids"].to_pylist() == blocks


@pytest.mark.parametrize(
    "keywords",
    [
        {"text_pair": "other", "max_length": 20},
        {"max_length": 9, "padding": "max_length", "dtype": torch.int64},
        {"max_length": 9, "return_overflowing_tokens": True, "return_offsets_mapping": True},
        {"column": "words", "is_split_into_words": True},
    ],
)
def test_the_keywords_of_encode_table(tok, save, tmp_path, keywords):
    table = pa.table({"text": TEXTS, "other": LINES[::-1], "words": [t.split() for t in TEXTS]})
    lines = "\n".join(map(json.dumps, table.to_pylist()))
    paths = [save("a.jsonl", lines), save("b.parquet", as_parquet(table))]
    tok.encode_files(paths, tmp_path / "ids.parquet", **keywords)
    whole = tok.encode_table(pa.concat_tables([table] * 2), **keywords).drop(table.column_names)
    unasked = {"token_type_ids": "text_pair", "attention_mask": "padding"}
    wanted = whole.drop([name for name, keyword in unasked.items() if keyword not in keywords])
    assert read_table(tmp_path / "ids.parquet").to_pydict() == wanted.to_pydict()


def test_both_matchers(where, save):
    path = save("a.txt", "héllo world\n\n中文")
    assert rows_of(small(where).encode_files(path)) == expected(
        small(where), path.read_text("utf-8").split("\n")
    )


def test_a_normalizer_in_python(save):
    options = lt.WordPieceOptions(normalizer=str.swapcase)
    tok = lt.WordPieceTokenizer.create(lt.WordPieceVocabulary(PIECES), options, device="cpu")
    assert rows_of(tok.encode_files(save("a.csv", as_csv(TEXTS)))) == expected(tok, TEXTS)


def test_the_command_line(tok, save, tmp_path, monkeypatch, capsys):
    def run(*arguments):
        tok.save_pretrained(tmp_path / "model")
        command = ["", "--model", tmp_path / "model", *arguments]
        monkeypatch.setattr(sys, "argv", list(map(str, command)))
        main()

    path, output = save("a.csv", "body\nhello world\na"), tmp_path / "ids.npy"
    run("--files", path, "--output", output, "--column", "body", "--block-size", 5)
    assert np.load(output).tolist() == [tok.encode_ragged(["hello world", "a"]).ids[:5].tolist()]
    printed = capsys.readouterr()
    assert "a remainder of 2 tokens was left out" in printed.out
    assert "100%" in printed.err
    for arguments, message in [(["--output", output], "no column 'text'"), ([], "both --files")]:
        with pytest.raises(SystemExit) as stop:
            run("--files", path, *arguments)
        assert stop.value.code
        assert message in capsys.readouterr().err
