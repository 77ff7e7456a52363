"""Measures what a vocabulary does to a corpus: row lengths, unknown words and fragmented words."""

import weakref
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import regex
import torch
from numpy.typing import NDArray

from ..models.table import TokenTable
from ..models.wordpiece.model import WordPiece
from ..models.words import WordEncoder
from ..runtime import output
from ..runtime.pipeline import Pipeline
from ..runtime.route import ON_CPU
from ..runtime.scratch import CallScratch
from ..runtime.tally import CONTINUES_WORD, ENDS_WORD, PUNCTUATION, Tally, WorkerTally, tally_chunks
from ..text.arguments import whole_number
from ..text.charsmap import SPACE_SYMBOL
from ..text.counts import Counts, add_all, add_spans
from ..text.inputs import Inputs
from ..text.unicode import code_points, text_of
from . import profile_view
from .rows import read_all

MOST_FRAGMENTED = 200

_PUNCTUATION = regex.compile(rf"[\p{{P}}\s{SPACE_SYMBOL}]+")
_FLAGS: weakref.WeakKeyDictionary[TokenTable, NDArray[np.uint8]] = weakref.WeakKeyDictionary()


class Truncated(NamedTuple):
    """What a `max_length` would cut from a corpus, as `Profile.truncated` returns it.

    Attributes:
        rows: The share of the rows that would be cut, from 0 to 1.
        tokens: The share of all tokens that would be lost, from 0 to 1.
    """

    rows: float
    tokens: float


@dataclass(frozen=True, eq=False, repr=False)
class Profile:
    """What a tokenizer does to a corpus, as `Tokenizer.profile` returns it.

    It is plain data, and it pickles. A notebook shows it with a histogram. To set several side by
    side, make a `Comparison`.

    Attributes:
        lengths: Each row's number of tokens, the template's included, as an int64 CPU tensor.
        model_max_length: The model's limit, or None if it is not known.
        piece_count: The number of tokens without the template's.
        word_count: The number of words, as `Batch.word_ids` numbers them.
        unknown_words: A `Counter` of the text that each unknown token stands for, as it was typed.
            The most frequent comes first.
        fragmented_words: A `Counter` of up to 200 words that take several pieces, as they are after
            normalization and without the punctuation around them. The word with the most pieces
            beyond its first, over the whole corpus, comes first.
        pieces: A mapping from each of the fragmented words to its pieces.
    """

    lengths: torch.Tensor
    model_max_length: int | None
    piece_count: int
    word_count: int
    unknown_words: Counter[str]
    fragmented_words: Counter[str]
    pieces: dict[str, tuple[str, ...]]

    @property
    def pieces_per_word(self) -> float:
        """The mean number of tokens in a word, or 0 if there are no words."""
        return self.piece_count / max(self.word_count, 1)

    @property
    def unknown_rate(self) -> float:
        """The share of the tokens that are unknown, from 0 to 1. The template's do not count."""
        return self.unknown_words.total() / max(self.piece_count, 1)

    def truncated(self, max_length: int) -> Truncated:
        """Returns the shares of the rows and of the tokens that a call with `max_length` would cut.

        Raises:
            TypeError, ValueError: The length is not an int, or is negative.

        >>> tok.profile(["a", "a b c d e"]).truncated(max_length=4)
        Truncated(rows=0.5, tokens=0.3)
        """
        lengths = self.lengths.numpy()
        excess = np.maximum(lengths - whole_number("max_length", max_length, 0), 0)
        cut_rows, lost_tokens = int(np.count_nonzero(excess)), int(excess.sum())
        return Truncated(cut_rows / max(len(lengths), 1), lost_tokens / max(int(lengths.sum()), 1))

    def __repr__(self) -> str:
        return profile_view.as_text({"": self})

    def _repr_html_(self) -> str:
        return profile_view.as_html({"": self})


class Comparison(dict[str, Profile]):
    """A dict of profiles, which `print` and notebooks show side by side.

    Args:
        profiles: A mapping from a name of your choice to a `Profile`.

    Raises:
        TypeError: It is not such a mapping.

    >>> more = tok.with_added_tokens(["tokenizer"])
    >>> both = lt.Comparison({"old": tok.profile("tokenizer"), "new": more.profile("tokenizer")})
    >>> both["old"].pieces_per_word, both["new"].pieces_per_word
    (2.0, 1.0)
    """

    def __init__(self, profiles: Mapping[str, Profile]) -> None:
        if not (
            isinstance(profiles, Mapping) and all(isinstance(p, Profile) for p in profiles.values())
        ):
            raise TypeError(
                "Comparison takes a mapping from name to profile, such as "
                "{'bert': tok.profile(texts), 'mine': new.profile(texts)}"
            )
        super().__init__(profiles)

    def __repr__(self) -> str:
        return profile_view.as_text(self) if self else "Comparison({})"

    def _repr_html_(self) -> str | None:
        return profile_view.as_html(self) if self else None


def profile(
    pipeline: Pipeline,
    unknown_id: int | None,
    texts: Any,
    text_pair: Any,
    is_split: bool,
    progress: bool,
) -> Profile:
    """Implements `Tokenizer.profile`."""
    profiler = _Profiler(pipeline, unknown_id)
    read_all(texts, text_pair, is_split, progress, profiler.add)
    return profiler.finish()


class _Profiler:
    """Adds up a corpus's figures, a batch at a time."""

    def __init__(self, pipeline: Pipeline, unknown_id: int | None) -> None:
        self._pipeline, self._unknown = pipeline, Counts()
        self._lengths = [np.empty(0, np.int64)]
        self._piece_count = 0
        self._tally = Tally(
            workers=[WorkerTally(fragmented=Counts())],
            flags=_flags_of(pipeline),
            unknown_id=-1 if unknown_id is None else unknown_id,
        )

    def add(self, inputs: Inputs) -> int:
        """Counts a batch, and returns the size of its text."""
        # Aligning is slow, so if the ids tell where words start, it is done only for the strings
        # that turn out to have an unknown token.
        aligned = inputs.shape.is_split or not _ids_tell_words(self._pipeline)
        unknowns, size = self._run(inputs, aligned, counts_words=True)
        if len(unknowns):
            indices, numbers = np.unique(unknowns[:, 0], return_inverse=True)
            strings = [inputs.strings[i] for i in indices.tolist()]
            if not aligned:
                unknowns, _ = self._run(Inputs(strings, len(strings)), True, counts_words=False)
                numbers = unknowns[:, 0]
            self._count_unknown(strings, numbers, unknowns[:, 1:])
        return size

    def _count_unknown(
        self, strings: list[str], numbers: NDArray[np.int64], spans: NDArray[np.int64]
    ) -> None:
        """Counts the text in some spans. `numbers` says which of the strings each is in."""
        if (encoder := self._pipeline.encoder).rewrites_text:
            strings = list(map(encoder.normalize, strings))
        chars = code_points("".join(strings)).view(np.int32)
        shifts = np.cumsum([0, *map(len, strings)])[numbers]
        order = np.argsort(starts := shifts + spans[:, 0], kind="stable")  # Threads mix them up.
        add_spans(self._unknown, chars, starts[order], (shifts + spans[:, 1])[order])

    def _run(
        self, inputs: Inputs, aligned: bool, *, counts_words: bool
    ) -> tuple[NDArray[np.int64], int]:
        """Returns each unknown token's string, start and end, and also the size of the text."""

        def finish(scratch: CallScratch) -> tuple[NDArray[np.int64], int]:
            while len(tally.workers) < scratch.chunks.pool.size:
                tally.workers = [*tally.workers, WorkerTally(fragmented=Counts())]
            tally.chunks, tally.counts_words = scratch.chunks, counts_words
            tally_chunks(tally)
            chunks = scratch.chunks.each[: scratch.chunks.cuts.size - 1]
            if counts_words:
                self._lengths.append(output.counts(scratch))
                self._piece_count += sum(chunk.tokens.ids.size for chunk in chunks)
            found = [worker.unknowns for worker in tally.workers]
            unknowns = np.concatenate([buffer.view() for buffer in found]).reshape(-1, 3)
            for buffer in found:
                buffer.size = 0
            return unknowns, scratch.size

        tally, pipeline = self._tally, self._pipeline
        request = pipeline.request(inputs.shape, return_offsets_mapping=aligned)
        return pipeline.run(inputs, request, ON_CPU, finish)

    def finish(self) -> Profile:
        first, *others = workers = self._tally.workers
        for worker in others:
            add_all(first.fragmented, worker.fragmented)
        fragmented_words, pieces = _most_fragmented(
            self._pipeline, self._tally.unknown_id, first.fragmented
        )
        return Profile(
            lengths=torch.from_numpy(np.concatenate(self._lengths)),
            model_max_length=self._pipeline.spec.rows.model_max_length,
            piece_count=self._piece_count,
            word_count=sum(worker.word_count for worker in workers),
            unknown_words=_by_frequency(self._unknown),
            fragmented_words=fragmented_words,
            pieces=pieces,
        )


def _ids_tell_words(pipeline: Pipeline) -> bool:
    """Tells whether to find the words by their pieces' spelling, instead of by aligning."""
    model = pipeline.spec.model
    if isinstance(model, WordPiece):  # Under BERT's rules, no word can start with this prefix.
        return (model.splitter.kind, model.options.continuing_subword_prefix) == ("bert", "##")
    return not pipeline.packs_words  # An encoder that packs words aligns them at little cost.


def _by_frequency(words: Counts) -> Counter[str]:
    """Spells words from their code points. The most frequent comes first, and then the earliest."""
    text, bounds = (
        text_of(words.cells.view()),
        np.append(0, words.ends.view()),
    )
    order = np.argsort(-words.counts.view(), kind="stable")
    spans = map(slice, bounds[order].tolist(), bounds[order + 1].tolist())
    counts = words.counts.view()[order].tolist()
    return Counter(dict(zip(map(text.__getitem__, spans), counts, strict=True)))


def _flags_of(pipeline: Pipeline) -> NDArray[np.uint8]:
    """Returns each id's flags for the tally. They are kept for as long as the tokenizer lives."""
    table, spec = pipeline.table, pipeline.spec
    if table not in _FLAGS:
        ids, pieces = np.fromiter(table.tokens, np.int64), list(table.tokens.values())
        texts = (spelled.decode(errors="replace") for spelled in spec.model.spell(pieces.copy())[1])
        flags = np.zeros(max(table.size, pipeline.encoder.id_count), np.uint8)
        flags[ids[np.fromiter(map(_PUNCTUATION.fullmatch, texts), bool)]] = PUNCTUATION
        if _ids_tell_words(pipeline):
            flags[ids[np.fromiter(map(spec.model.continues_word, pieces), bool)]] |= CONTINUES_WORD
            # An added token is a word of its own. The unknown token stands for a part of one.
            unknown = spec.roles.get("unk_token")
            flags[[i for i, token in spec.added.items() if token.content != unknown]] = ENDS_WORD
        _FLAGS[table] = flags
    return _FLAGS[table]


def _most_fragmented(
    pipeline: Pipeline, unknown_id: int, words: Counts
) -> tuple[Counter[str], dict[str, tuple[str, ...]]]:
    """Spells the words with the most extra pieces, and returns their counts and their pieces."""
    cells, counts, ends = words.cells.view(), words.counts.view(), words.ends.view()
    sizes = np.diff(ends, prepend=0)
    extra = counts * (sizes - 1)
    extra[np.searchsorted(ends, np.flatnonzero(cells == unknown_id), "right")] = 0
    # Ties are all taken, since the words' order in the table depends on the threads.
    least = (
        np.partition(extra, -MOST_FRAGMENTED)[-MOST_FRAGMENTED]
        if len(extra) > MOST_FRAGMENTED
        else 0
    )
    chosen = np.flatnonzero(extra >= max(least, 1))
    sizes, bounds = sizes[chosen], np.append(0, sizes[chosen].cumsum())
    ids = cells[(ends[chosen] - bounds[1:]).repeat(sizes) + np.arange(bounds[-1])]

    table, encoder = pipeline.table, pipeline.encoder
    prefix = encoder.matcher.prefix.decode() if isinstance(encoder, WordEncoder) else ""
    tokens = tuple(map(table.tokens.__getitem__, ids.tolist()))
    splits = [tokens[start:end] for start, end in pairwise(bounds.tolist())]
    texts = table.decoder.decode_flat(ids, bounds, False)
    columns = extra[chosen].tolist(), counts[chosen].tolist(), splits, texts
    found, pieces = dict[str, int](), dict[str, tuple[str, ...]]()
    for _, count, split, text in sorted(zip(*columns, strict=True), reverse=True)[:MOST_FRAGMENTED]:
        # A decoder may put spaces between a word's pieces, and then it leaves their marks on too.
        if (
            word := text.replace(f" {prefix}", "")
            .replace(" ", "")
            .replace(SPACE_SYMBOL, "")
            .strip()
        ):
            # One word can have several splits, as it has with and without a space before it.
            found[word] = found.get(word, 0) + count
            pieces.setdefault(word, split)
    return Counter(found), pieces
