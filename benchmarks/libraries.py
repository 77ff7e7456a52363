"""Each library's quickest way to do each job. A job that a library cannot do is not defined.

A job takes one batch. `self.length` is the `max_length`.
"""

import functools
from collections.abc import Iterator
from importlib import import_module
from importlib.metadata import version
from typing import Any

import numpy as np
import torch
from huggingface_hub import hf_hub_download, snapshot_download
from huggingface_hub.utils import disable_progress_bars
from workloads import ALBERT, MODERN_BERT, ROBERTA, T5, XLM_R

Texts = list[str]
Pairs = tuple[Texts, Texts]


@functools.cache
def model_file(model: str, name: str = "tokenizer.json") -> str:
    return hf_hub_download(model, name)


@functools.cache
def model_folder(model: str) -> str:
    disable_progress_bars()
    return snapshot_download(
        model, allow_patterns=["token*.json", "config.json", "special*.json", "vocab.txt"]
    )


class Library:
    package: str
    most_bytes = float("inf")  # a slow library is timed on only the start of the texts
    tok: Any

    def __init__(self, model: str, length: int) -> None:
        self.length, self.is_unigram = length, model in (XLM_R, T5, ALBERT)
        self.is_bpe = model in (ROBERTA, MODERN_BERT)
        self.load(model)

    @classmethod
    def version(cls) -> str:
        return (
            import_module(cls.package).__version__ if cls.package == OURS else version(cls.package)
        )

    def load(self, model: str) -> None:
        raise NotImplementedError

    def ids(self, texts: Texts) -> list[list[int]]:
        """For the check that all agree."""
        return unpadded(self.padded(texts))  # type: ignore[attr-defined]


def unpadded(batch: Any) -> list[list[int]]:
    return [
        ids[mask.bool()].tolist()
        for ids, mask in zip(batch["input_ids"].cpu(), batch["attention_mask"].cpu(), strict=True)
    ]


def uploaded(batch: Any) -> dict[str, torch.Tensor]:
    return {name: tensor.to("cuda", non_blocking=True) for name, tensor in batch.items()}


class CalledLikeTransformers(Library):
    defaults: dict[str, Any]

    def call(self, *texts: Any, **keywords: Any) -> Any:
        return self.tok(*texts, max_length=self.length, **self.defaults | keywords)

    def pairs(self, batch: Pairs) -> Any:
        return self.call(*batch)

    def windows(self, batch: Pairs) -> Any:
        return self.call(
            *batch,
            truncation="only_second",
            stride=128,
            return_overflowing_tokens=True,
            return_offsets_mapping=True,
        )

    def offsets(self, texts: Texts) -> Any:
        return self.call(texts, return_offsets_mapping=True)

    def words(self, sentences: list[Texts]) -> Any:
        return self.call(sentences, is_split_into_words=True)


class Lodestar(CalledLikeTransformers):
    package, defaults = "lodestar_torch", {}

    def load(self, model: str) -> None:
        import lodestar_torch as lt

        self.tok = lt.Tokenizer.from_pretrained(model_folder(model), device="cpu")

    @functools.cached_property
    def adapter(self) -> Any:
        return self.tok.as_transformers()

    @functools.cached_property
    def collate(self) -> Any:
        import lodestar_torch as lt

        return lt.Collator(self.tok, max_length=self.length)

    @functools.cached_property
    def split_collate(self) -> Any:
        import lodestar_torch as lt

        return lt.Collator(self.tok, max_length=self.length, split=True)

    def padded(self, texts: Texts) -> Any:
        return self.tok(texts, max_length=self.length)

    def arrays(self, texts: Texts) -> Any:
        return self.tok(texts, max_length=self.length, return_tensors="np")

    def one_call(self, texts: Texts) -> Any:
        return self.tok(texts[0], max_length=self.length)

    def one_ids(self, texts: Texts) -> Any:
        return self.tok.encode_to_ids(texts[0])

    def one_count(self, texts: Texts) -> Any:
        return self.tok.count_tokens(texts[0])

    def one_tokens(self, texts: Texts) -> Any:
        return self.tok.encode_to_tokens(texts[0])

    def one_prefix(self, texts: Texts) -> Any:
        return self.tok.encode_prefix(texts[0], self.length)

    def one_index(self, texts: Texts) -> Any:
        return self.tok.get_index_by_token_count(texts[0], self.length)

    def into(self, out: Any, texts: Texts) -> Any:
        return self.tok(texts, truncation=True, out=out)

    def ragged(self, texts: Texts) -> Any:
        return self.tok.encode_ragged(texts, max_length=self.length)

    def lists(self, texts: Texts) -> Any:
        return self.adapter(texts, truncation=True, max_length=self.length)

    def decode(self, rows: Any) -> Any:
        return self.tok.decode_batch(rows, True)

    def stream(self, texts: Texts, rows: int) -> Iterator[Any]:
        return self.tok.stream(texts, batch_size=rows, max_length=self.length)

    def cuda(self, texts: Texts) -> Any:
        return self.tok(texts, max_length=self.length, device="cuda")


class LodestarCpuMatcher(Library):
    """One matcher for every batch, whatever its size."""

    package, matcher = "lodestar_torch", "cpu"

    def load(self, model: str) -> None:
        import lodestar_torch as lt

        if self.is_unigram or self.is_bpe or not torch.cuda.is_available():
            raise NotImplementedError
        self.tok = lt.BertTokenizer.from_pretrained(model_folder(model), matcher=self.matcher)

    def cuda(self, texts: Texts) -> Any:
        batch = self.tok(texts, max_length=self.length)
        if batch.matcher != self.matcher:
            raise RuntimeError(f"the {batch.matcher} matcher ran in place of {self.matcher}")
        return batch


class LodestarTriton(LodestarCpuMatcher):
    matcher = "triton"


class Transformers(CalledLikeTransformers):
    package, most_bytes = "transformers", 400_000
    defaults = {"padding": True, "truncation": True, "return_tensors": "pt"}  # noqa: RUF012

    def load(self, model: str) -> None:
        from transformers import AutoTokenizer

        self.tok = AutoTokenizer.from_pretrained(model_folder(model))
        self.collate = self.padded

    def padded(self, texts: Texts) -> Any:
        return self.call(texts)

    def one_call(self, texts: Texts) -> Any:
        return self.call(texts[0])

    def one_ids(self, texts: Texts) -> Any:
        return self.tok.encode(texts[0])

    def one_tokens(self, texts: Texts) -> Any:
        encoding = self.tok(texts[0], add_special_tokens=False).encodings[0]
        return list(zip(encoding.ids, encoding.tokens, encoding.offsets, strict=True))

    def one_prefix(self, texts: Texts) -> Any:
        return self.tok(
            texts[0], truncation=True, max_length=self.length, return_offsets_mapping=True
        )

    one_index = one_prefix

    def lists(self, texts: Texts) -> Any:
        return self.tok(texts, truncation=True, max_length=self.length)

    def decode(self, rows: Any) -> Any:
        return self.tok.batch_decode(rows, skip_special_tokens=True)

    def cuda(self, texts: Texts) -> Any:
        return uploaded(self.padded(texts))


class Nanotoken(Library):
    package = "nanotoken"

    def load(self, model: str) -> None:
        import nanotoken

        if self.is_unigram or self.is_bpe:
            raise NotImplementedError
        self.tok = nanotoken.Tokenizer(model_file(model))
        self.compatible, self.collate = self.tok.as_hf(), self.padded

    def padded(self, texts: Texts) -> Any:
        arrays = self.tok.encode_batch_padded(texts, max_length=self.length)
        return {name: torch.from_numpy(array) for name, array in arrays.items()}

    def arrays(self, texts: Texts) -> Any:
        return self.tok.encode_batch_padded(texts, max_length=self.length)

    def one_call(self, texts: Texts) -> Any:
        return self.compatible(
            texts[0], truncation=True, max_length=self.length, return_tensors="pt"
        )

    def one_ids(self, texts: Texts) -> Any:
        return self.tok.encode(texts[0]).tolist()

    def one_count(self, texts: Texts) -> Any:
        return len(self.tok.encode(texts[0]))

    def into(self, out: Any, texts: Texts) -> Any:
        for name, tensor in self.padded(texts).items():
            rows, width = tensor.shape
            out[name].zero_()[:rows, :width] = tensor

    def ragged(self, texts: Texts) -> Any:
        return self.tok.encode_batch(texts, max_length=self.length)

    def lists(self, texts: Texts) -> Any:
        return self.compatible(texts, truncation=True, max_length=self.length)

    def decode(self, rows: Any) -> Any:
        rows = rows.numpy() if isinstance(rows, torch.Tensor) else rows
        return self.tok.decode_batch(rows, skip_special_tokens=True)

    def stream(self, texts: Texts, rows: int) -> Iterator[Any]:
        return (self.padded(texts[i : i + rows]) for i in range(0, len(texts), rows))

    def cuda(self, texts: Texts) -> Any:
        return uploaded(self.padded(texts))


class Gigatoken(Library):
    """Its ragged rows have no template and are not cut, to its advantage."""

    package = "gigatoken"

    def load(self, model: str) -> None:
        import gigatoken
        import tokenizers

        if not self.is_bpe:
            raise NotImplementedError
        self.tok = gigatoken.Tokenizer(model_file(model))
        self.start, self.end = tokenizers.Tokenizer.from_file(model_file(model)).encode("").ids

    def _padded(self, texts: Texts) -> Any:
        return self.tok.encode_batch_padded(
            texts, 0, self.length, truncate=True, prefix=[self.start], suffix=[self.end]
        )

    def ids(self, texts: Texts) -> list[list[int]]:
        return [row[:length].tolist() for row, length in zip(*self._padded(texts), strict=True)]

    def padded(self, texts: Texts) -> Any:
        return torch.from_numpy(self._padded(texts)[0])

    def ragged(self, texts: Texts) -> Any:
        return self.tok.encode(texts[0]) if len(texts) == 1 else self.tok.encode_batch(texts)


class Tokie(Library):
    """It makes no padded arrays, so its flat ids stand in for them, to its advantage."""

    package = "tokie"

    def load(self, model: str) -> None:
        import tokie

        self.tok = tokie.Tokenizer.from_json(model_file(model))
        self.tok.enable_truncation(self.length)

    def ids(self, texts: Texts) -> list[list[int]]:
        ids, lengths = self.ragged(texts)
        return [row.tolist() for row in np.split(ids, lengths.cumsum()[:-1].astype(int))]

    def ragged(self, texts: Texts) -> Any:
        return self.tok.encode_batch_flat(texts)

    padded = ragged

    def one_count(self, texts: Texts) -> Any:
        return self.tok.count_tokens(texts[0])

    def one_ids(self, texts: Texts) -> Any:
        return self.tok.encode(texts[0]).ids

    def decode(self, rows: Any) -> Any:
        return self.tok.decode_batch(rows.tolist() if isinstance(rows, torch.Tensor) else rows)


class Tokenizers(Library):
    """Its `Encoding` objects stand in for tensors, to its advantage."""

    package, most_bytes = "tokenizers", 1_000_000

    def load(self, model: str) -> None:
        import tokenizers

        self.tok = tokenizers.Tokenizer.from_file(model_file(model))
        self.tok.enable_truncation(self.length)

    def ids(self, texts: Texts) -> list[list[int]]:
        return [list(encoding.ids) for encoding in self.ragged(texts)]

    def ragged(self, texts: Any) -> Any:
        return self.tok.encode_batch_fast(texts)

    def padded(self, texts: Texts) -> Any:
        return self.ragged(texts)

    def pairs(self, batch: Pairs) -> Any:
        return self.ragged(list(zip(*batch, strict=True)))

    def one_ids(self, texts: Texts) -> Any:
        return self.tok.encode(texts[0]).ids

    def decode(self, rows: Any) -> Any:
        return self.tok.decode_batch(rows.tolist() if isinstance(rows, torch.Tensor) else rows)


class Tokenizers1(Tokenizers):
    most_bytes = float("inf")

    def load(self, model: str) -> None:
        import tokenizers

        builder = tokenizers.Tokenizer.from_file(model_file(model))
        builder.truncation = tokenizers.Truncation(self.length)
        self.tok = builder.compile()

    def ragged(self, texts: Any) -> Any:
        return self.tok.encode_batch(texts)

    def decode(self, rows: Any) -> Any:
        return list(map(self.tok.decode, rows.tolist() if isinstance(rows, torch.Tensor) else rows))


class SentencePiece(Library):
    package = "sentencepiece"

    def load(self, model: str) -> None:
        import sentencepiece

        if model not in (XLM_R, T5):
            raise NotImplementedError
        file = model_file(model, "spiece.model" if model == T5 else "sentencepiece.bpe.model")
        self.tok, self.is_t5 = sentencepiece.SentencePieceProcessor(file), model == T5

    def ids(self, texts: Texts) -> list[list[int]]:
        if self.is_t5:
            return [[*row[: self.length - 1], 1] for row in self.ragged(texts)]
        return [
            [0, *(i + 1 if i else 3 for i in row[: self.length - 2]), 2]
            for row in self.ragged(texts)
        ]

    def ragged(self, texts: Texts) -> Any:
        return self.tok.encode(texts[0] if len(texts) == 1 else texts)


OURS, ORACLE = "lodestar_torch", "transformers"
LIBRARIES: dict[str, type[Library]] = {
    OURS: Lodestar,
    "lodestar_torch, CPU matcher": LodestarCpuMatcher,
    "lodestar_torch, Triton": LodestarTriton,
    "nanotoken": Nanotoken,
    "gigatoken": Gigatoken,
    "tokie": Tokie,
    "tokenizers 1.0": Tokenizers1,
    "sentencepiece": SentencePiece,
    "tokenizers 0.23": Tokenizers,
    ORACLE: Transformers,
}
