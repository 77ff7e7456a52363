"""Whatever is done to a file, loading either works or raises a ValueError."""

import contextlib
import copy
import io
import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import SPECIAL, small
from unigram import create, trained

import lodestar_torch as lt

TEXTS = ["Hello, wörld [MASK] 中 <s>", ""]
junk = st.sampled_from(
    [
        None,
        True,
        -1,
        0,
        7,
        1 << 40,
        0.5,
        float("nan"),
        "",
        "a",
        "\ud800",
        [],
        [1],
        ["a"],
        {},
        {"a": 1},
    ]
)


@given(st.binary(max_size=40) | st.text(max_size=40).map(lambda text: text.encode()))
def test_any_bytes_in_a_vocab_txt(data):
    try:
        tok = lt.BertTokenizer.create(
            io.BytesIO("\n".join([*SPECIAL, ""]).encode() + data), device="cpu"
        )
    except ValueError as error:
        assert "the stream" in str(error)  # noqa: PT017
    else:
        assert tok([*TEXTS, data.decode()]).input_ids.max() < tok.vocabulary_size


@pytest.mark.filterwarnings("ignore:a row is longer")
@pytest.mark.parametrize("make", [small, lambda: create(trained("identity"), add_eos=True)])
def test_any_value_anywhere_in_a_checkpoint(tmp_path, make):
    tok = make()
    files = {path: json.loads(Path(path).read_bytes()) for path in tok.save_pretrained(tmp_path)}

    @given(st.data())
    def check(data):
        damaged = parent = copy.deepcopy(files)
        key = data.draw(st.sampled_from(sorted(files)))
        while isinstance(node := parent[key], dict | list) and node:
            parent, key = (
                node,
                data.draw(
                    st.sampled_from(list(node) if isinstance(node, dict) else range(len(node)))
                ),
            )
            if not data.draw(st.integers(0, 4)):
                break
        parent[key] = data.draw(junk)
        for path, content in damaged.items():
            with open(path, "w", encoding="utf-8") as file:
                json.dump(content, file)
        loaded = None
        with contextlib.suppress(ValueError):
            loaded = type(tok).from_pretrained(tmp_path, device="cpu")
        if loaded:
            ids = loaded(TEXTS, TEXTS, return_offsets_mapping=True).input_ids
            assert len(loaded.decode_batch(ids)) == len(TEXTS)

    check()
