"""The Triton kernels' own concerns. Their results are tested beside the CPU's, through `where`."""

import os
import random
import subprocess
import sys

import pytest
import torch
from support import TRITON_DEVICE, as_lists, assert_same, random_text, small, small_oracle

pytest.importorskip("triton")

COMPILE = """
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from lodestar_torch.runtime import triton_fill
from lodestar_torch.models.wordpiece import cuda
from lodestar_torch.models.wordpiece import triton_kernels

for kernel, launcher, pointers in [
    (triton_kernels.match_words, cuda, {"stream": "*u8"}),
    (triton_kernels.gather_pieces, cuda, {}),
    (triton_fill.fill_rows, triton_fill, {"out": "*i64"}),
    (triton_fill.fill_rows, triton_fill, {}),
]:
    signature = {
        p.name: "constexpr" if p.is_constexpr else p.annotation_type or pointers.get(p.name, "*i32")
        for p in kernel.params
    }
    for generation in (75, 80, 90):
        source = ASTSource(kernel, signature, {"BLOCK": launcher.BLOCK})
        options = {"num_warps": launcher.WARPS, "enable_fp_fusion": False}
        compiled = triton.compile(source, GPUTarget("cuda", generation, 32), options)
        assert compiled.asm["cubin"].startswith(b"\\x7fELF")
        print(kernel.__name__, generation)
"""


def test_every_kernel_compiles_for_three_generations():
    environment = {key: value for key, value in os.environ.items() if key != "TRITON_INTERPRET"}
    result = subprocess.run(
        [sys.executable, "-W", "error", "-c", COMPILE],
        env=environment,
        capture_output=True,
        text=True,
    )
    assert len(result.stdout.splitlines()) == 12, result.stderr


def test_triton_on_the_cpu_needs_the_interpreter(monkeypatch):
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    with pytest.raises(RuntimeError, match="TRITON_INTERPRET=1"):
        small({"matcher": "triton", "device": "cpu"})


def test_running_out_of_device_memory_is_explained_and_survived(where, monkeypatch):
    tok = small(where)
    expected, empty = as_lists(tok("hello")), torch.empty

    def full(*size, **keywords):
        if keywords.get("dtype") == torch.int32:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return empty(*size, **keywords)

    with monkeypatch.context() as patch:
        patch.setattr(torch, "empty", full)
        with pytest.raises(torch.OutOfMemoryError, match="stream"):
            tok("hello", dtype=torch.int32, device="meta" if where["matcher"] == "cpu" else None)
    assert as_lists(tok("hello")) == expected


def test_a_call_has_three_launches_and_uploads_little_more_than_the_text(monkeypatch):
    from lodestar_torch.models.wordpiece import triton_kernels
    from lodestar_torch.runtime import triton_fill, triton_match

    tok, launches, uploads = small({"matcher": "triton", "device": TRITON_DEVICE}), [], []

    def count(owner, name, calls):
        original = getattr(owner, name)
        monkeypatch.setattr(
            owner, name, lambda *args, **kwargs: calls.append(args) or original(*args, **kwargs)
        )

    for kernel in (triton_kernels.match_words, triton_kernels.gather_pieces, triton_fill.fill_rows):
        count(kernel, "run", launches)
    for module in (triton_match, triton_fill):
        count(module, "upload", uploads)
    texts = ["The unaffable world, hello. " * 8] * 6
    tok(texts, return_special_tokens_mask=True)
    assert (len(launches), len(uploads)) == (3, 2)
    assert sum(tensor.nbytes for tensor, _ in uploads) < 1.3 * len("".join(texts))


def test_many_spans_and_words_that_cross_them(where, monkeypatch):
    monkeypatch.setattr("lodestar_torch.models.wordpiece.cuda._INTERPRETED_BLOCK", 8)
    rng = random.Random(0)
    texts = [random_text(rng, 12) for _ in range(6)] + ["", "ab" * 45, "д" * 300, "", "a " * 40]
    assert_same(small(where), small_oracle(), texts, return_offsets_mapping=True)
    monkeypatch.setattr("lodestar_torch.models.wordpiece.cuda.MOST_SPANS", 3)
    assert_same(small(where), small_oracle(), texts)


def test_several_programs_share_a_long_row(where, monkeypatch):
    monkeypatch.setattr("lodestar_torch.runtime.triton_fill._ENOUGH_PROGRAMS", 4)
    texts = ["a b c " * 1100, "d"]
    assert_same(small(where), small_oracle(), texts, padding_side="left")
    rows = small_oracle()(texts).input_ids
    assert small(where).encode_ragged(texts).ids.tolist() == [*rows[0], *rows[1]]


@pytest.mark.usefixtures("tiny_chunks")
def test_text_that_grows_past_the_guessed_size(where):
    """A Hangul syllable becomes nine bytes, and a mark of punctuation a word of its own."""
    for texts in (["한" * 30] * 20, ["." * 200] * 9, ["a"]):
        assert_same(small(where), small_oracle(), texts)


@pytest.mark.parametrize("limit", [1, 3, 4])
def test_only_the_part_of_a_word_that_cannot_matter_stays_behind(where, limit):
    texts = [" ".join(char * count for count in range(1, 22)) + "[SEP]" for char in "aд😀"]
    tok = small(where, max_input_chars_per_word=limit)
    oracle = small_oracle()
    oracle.backend_tokenizer.model.max_input_chars_per_word = limit
    assert_same(tok, oracle, texts, return_offsets_mapping=True)
