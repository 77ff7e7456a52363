"""`Tokenizer`, the base class that holds every method that the kinds of tokenizer share."""

import abc
import functools
import operator
import os
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Self, TypeVar, Unpack, overload

import torch

from .batch.batch import Batch, Ragged
from .batch.keywords import Keywords, Truncation, spelling_out_keywords
from .checkpoint.description import model_kind, reading
from .checkpoint.files import LoadLimits
from .checkpoint.folder import Folder, HubOptions
from .checkpoint.save import write_checkpoint
from .integrations.chunking import Chunk, chunk
from .integrations.explain import Explanation, explain
from .integrations.profile import Profile, profile
from .integrations.stream import stream
from .integrations.train import train
from .models.base import ROW_KEYWORDS, AnyModel, Side, Spec
from .models.decode import DecodeResult, tidy
from .models.spec_files import Json, checkpoint_json
from .models.wordpiece.options import WordPieceOptions
from .runtime import into_out, output, single
from .runtime.devices import CPU, Device
from .runtime.lists import ids_as_list
from .runtime.packed import finish_for
from .runtime.pipeline import Pipeline
from .runtime.route import Matcher
from .runtime.single import Prefix, Token, TokenIndex, one_text
from .runtime.warm_up import warm_up
from .text.added import AddedToken, with_added
from .text.arguments import whole_number
from .text.inputs import SINGLES, gather
from .transformers_names import HintsAtOurNames, without_hints

if TYPE_CHECKING:
    from .integrations.files.formats import FileFormat, Paths
    from .integrations.files.summary import EncodedFiles
    from .integrations.transformers import TransformersTokenizer

Embedder = TypeVar("Embedder")
TextInput = str | Iterable[str] | Iterable[Sequence[str]]
_PLAIN_TEXTS = (list, str)  # A kernel can read these as they are.


class Tokenizer(Generic[AnyModel], metaclass=HintsAtOurNames):
    """The base class of every tokenizer.

    Make one with `Tokenizer.from_pretrained`, or with a subclass's `create`, and call it on texts
    to get a model's tensors. It never changes, so threads can share it, and it pickles.

    A model's *template* is the special tokens that it expects around a text, such as
    `[CLS] text [SEP]`. The examples in the methods all use this tokenizer:

    >>> import lodestar_torch as lt
    >>> tok = lt.Tokenizer.from_pretrained("google-bert/bert-base-uncased")
    >>> tok(["Hello, world!"]).input_ids.tolist()
    [[101, 7592, 1010, 2088, 999, 102]]

    Attributes:
        pipeline: The engine, for this package's integrations. It may change in any release.
    """

    _model_kind: ClassVar[str] = ""  # This is the model's type in tokenizer.json.
    _model_files: ClassVar[tuple[str, ...]]  # These hold the vocabulary if tokenizer.json does not.

    def __init__(
        self, spec: Spec[AnyModel], device: Device = None, matcher: Matcher = "auto"
    ) -> None:
        """This constructor is internal. Use `from_pretrained` or `create` instead."""
        self.pipeline = Pipeline(spec, device, matcher)
        self._spec, self._table = spec, self.pipeline.table

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._spec, self.pipeline.device_given, self.pipeline.matcher)

    def __dir__(self) -> list[str]:
        return without_hints(type(self), super().__dir__())

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}({self.vocabulary_size:,} tokens, "
            f"model_max_length={self.model_max_length}, device='{self.device}')"
        )

    # Each kind of model supplies the members in this section.

    @classmethod
    @abc.abstractmethod
    def _spec_reader(
        cls, options: Any, keywords: dict[str, Any]
    ) -> Callable[[Folder], Spec[AnyModel]]:
        """Checks a caller's options, and returns a function that reads a checkpoint with them."""

    @staticmethod
    @abc.abstractmethod
    def _json(spec: Spec[AnyModel]) -> tuple[Json, Json]:
        """Returns the model's own parts of tokenizer.json and tokenizer_config.json."""

    @classmethod
    def _class_for(cls, folder: Folder, options: Any, keywords: dict[str, Any]) -> type[Any]:
        """Returns the class that `Tokenizer.from_pretrained` loads this kind of model with."""
        return cls

    def _role(self, role: str) -> tuple[str | None, int | None]:
        """Returns the token and id that have a role, given by transformers' name for it."""
        token = self._spec.roles.get(role)
        return token, None if token is None else self.token_to_id(token)

    # These methods load, copy and save a tokenizer.

    @classmethod
    def from_pretrained(
        cls,
        name: str | os.PathLike[str],
        options: WordPieceOptions | None = None,
        *,
        subfolder: str = "",
        revision: str | None = None,
        cache_dir: str | Path | None = None,
        token: str | bool | None = None,
        local_files_only: bool = False,
        settings: Mapping[str, Any] | None = None,
        limits: LoadLimits | None = None,
        device: Device = None,
        matcher: Matcher = "auto",
        **keywords: Any,
    ) -> Self:
        """Loads a Hugging Face checkpoint's tokenizer.

        `Tokenizer.from_pretrained` picks the class from the files. A subclass loads only its own
        kind of model.

        Args:
            name: A model's name on the Hugging Face Hub, a folder, or a `tokenizer.json`.
            options: `WordPieceOptions` or `BertOptions`. The fields that differ from their
                defaults replace what the files say. The other classes take none.
            subfolder: The folder inside the model's repository or folder that holds the files.
            revision: The branch, tag or commit to fetch from the Hub.
            cache_dir: The folder for downloads, in place of the Hub's usual cache.
            token: A Hub access token, or True for the one that you logged in with.
            local_files_only: Use the cache alone, and never the network.
            settings: Entries that replace those of the checkpoint's `tokenizer_config.json`.
            limits: The `LoadLimits` on the size of the files and of the vocabulary.
            device: Where batches go. The default is CUDA if there is one, else the CPU.
            matcher: What matches words to ids: "cpu", "triton" (on CUDA, for WordPiece only), or
                "auto", which takes Triton for large batches on CUDA. The ids are the same.
            **keywords: Single settings, which win over `options` and the files. Every class takes
                `model_max_length`, `padding_side` and `truncation_side`. `WordPieceTokenizer`
                also takes each field of `WordPieceOptions`, `BertTokenizer` each field of
                `BertOptions`, and the other two `split_on_special_tokens`. `ByteLevelBPETokenizer`
                also takes `add_prefix_space`.

        Returns:
            A tokenizer of this class.

        Raises:
            FileNotFoundError: The name is not on disk, on the Hub or in its cache.
            ValueError: The files are damaged, pass a limit, or ask for something unsupported.
            TypeError: This class has no such option, or an option has the wrong type.
            RuntimeError: The device or the matcher cannot be used on this machine.
        """
        row_settings = {key: keywords.pop(key) for key in ROW_KEYWORDS if key in keywords}
        hub = HubOptions(
            revision=revision, cache_dir=cache_dir, token=token, local_files_only=local_files_only
        )
        if cls._model_kind:  # The options are checked before anything is downloaded.
            cls._spec_reader(options, keywords)
        kinds = [cls] if cls._model_kind else _kinds()
        files = tuple(file for kind in kinds for file in kind._model_files)
        folder = Folder(
            name,
            files,
            limits=limits or LoadLimits(),
            hub=hub,
            subfolder=subfolder,
            settings=settings,
        )
        cls, spec = cls._read(folder, options, keywords)
        return cls._build(spec, device, matcher, **row_settings)

    @classmethod
    def from_transformers(
        cls, tokenizer: Any, *, device: Device = None, matcher: Matcher = "auto", **keywords: Any
    ) -> Self:
        """Copies one of transformers' tokenizers as it now stands, with any changes made to it.

        Args:
            tokenizer: A `PreTrainedTokenizerFast`. Later changes to it do not reach the copy.
            device, matcher, **keywords: These are as in `from_pretrained`.

        Returns:
            A tokenizer of this class. `Tokenizer.from_transformers` picks the class.

        Raises:
            ValueError: The tokenizer has a class, a step or a setting that is not supported.
            TypeError: It is not one of transformers' tokenizers, or an option is unknown.
            RuntimeError: The device or the matcher cannot be used on this machine.

        >>> import transformers
        >>> theirs = transformers.AutoTokenizer.from_pretrained("google-bert/bert-base-uncased")
        >>> theirs.add_tokens(["<url>"])
        1
        >>> lt.Tokenizer.from_transformers(theirs).encode_to_ids("see <url>")
        [101, 2156, 30522, 102]
        """
        from .integrations import live

        row_settings = {key: keywords.pop(key) for key in ROW_KEYWORDS if key in keywords}
        cls, spec = cls._read(live.folder_of(tokenizer), None, keywords)
        return cls._build(live.settled(spec, tokenizer), device, matcher, **row_settings)

    @classmethod
    def _read(
        cls, folder: Folder, options: Any, keywords: dict[str, Any]
    ) -> tuple[type[Self], Spec[AnyModel]]:
        """Returns a checkpoint's spec, and its class. Only `Tokenizer` itself picks another."""
        if not cls._model_kind:
            with reading(folder):
                cls = _kind_of(folder)._class_for(folder, options, keywords)
        read_spec = cls._spec_reader(options, keywords)
        with reading(folder):
            return cls, read_spec(folder)

    @classmethod
    def _build(
        cls, spec: Spec[AnyModel], device: Device, matcher: Matcher, **row_settings: Any
    ) -> Self:
        tokenizer = cls(replace(spec, rows=replace(spec.rows, **row_settings)), device, matcher)
        if device is not None or matcher == "triton":
            # A choice that cannot work should fail here, not at a call.
            tokenizer.pipeline.route(None)
        return tokenizer

    def with_added_tokens(
        self, tokens: Iterable[str | AddedToken], *, special: bool = False
    ) -> Self:
        """Returns a new tokenizer that also matches these tokens whole. This one is unchanged.

        Args:
            tokens: Strings or `AddedToken`s. One that the vocabulary lacks takes the next free id,
                so the model's embedding must grow to the new `vocabulary_size`.
            special: Whether the tokens that are given as plain strings are special.

        Raises:
            TypeError: A token is neither a `str` nor an `AddedToken`.

        >>> tok.with_added_tokens(["<url>"]).encode_to_ids("see <url>")
        [101, 2156, 30522, 102]
        """
        listed = [tokens] if isinstance(tokens, str | AddedToken) else tokens
        new = (t if isinstance(t, AddedToken) else AddedToken(t, special=special) for t in listed)
        # A control token must not turn into ordinary text because its name is added again.
        control = self.special_tokens
        new = (token for token in new if token.special or token.content not in control)
        spec, pipeline = self._spec, self.pipeline
        added = with_added(spec.added, new, spec.model.ids, self.vocabulary_size)
        return type(self)(replace(spec, added=added), pipeline.device_given, pipeline.matcher)

    def save_pretrained(self, folder: str | os.PathLike[str]) -> tuple[str, ...]:
        """Writes the files that `from_pretrained` and transformers' `AutoTokenizer` read.

        The checkpoint's other settings, such as a chat template, are kept.

        Args:
            folder: Where `tokenizer.json` and `tokenizer_config.json` go. It is made if need be.

        Returns:
            The paths of the files that were written.

        Raises:
            ValueError: Hugging Face's format cannot hold this tokenizer, as with a Python
                normalizer.
            OSError: Writing failed. The folder's old files stay whole.
        """
        return write_checkpoint(folder, *self.to_json())

    def to_json(self) -> tuple[Json, Json]:
        """Returns the contents of `tokenizer.json` and `tokenizer_config.json`, as two dicts.

        Raises:
            ValueError: Hugging Face's format cannot hold this tokenizer.

        >>> tok.to_json()[1]["tokenizer_class"]
        'BertTokenizer'
        """
        # Loading makes every token that has a role match whole, so only those that do keep theirs.
        whole = {token.content for token in self._spec.added.values()}
        roles = {role: token for role, token in self._spec.roles.items() if token in whole}
        spec = replace(self._spec, roles=roles)
        return checkpoint_json(spec, self._table, *self._json(spec))

    def warm_up(self) -> Self:
        """Does now what first calls would do, so that none of them is slow. Returns the tokenizer.

        It compiles or loads the kernels, Triton's included, builds the memo and the tables for
        decoding, and starts the helper threads. Call it before a server takes requests. If
        `python -m lodestar_torch --compile` has run on this install, nothing compiles for the CPU.
        """
        warm_up(self.pipeline)
        return self

    # These properties describe the tokenizer.

    @property
    def device(self) -> torch.device:
        """The device that batches go to, unless a call names another.

        It is always the CPU in a DataLoader worker, and in a child forked after CUDA was touched.
        """
        return self.pipeline.device

    @property
    def matcher(self) -> Matcher:
        """What matches words to ids: "cpu", "triton", or "auto" if that depends on the batch.

        `Batch.matcher` says which matcher made one batch.
        """
        return self.pipeline.matcher if self.pipeline.route(None).takes_triton else "cpu"

    @property
    def model_max_length(self) -> int | None:
        """The most tokens that the model takes in a row, or None if that is not known."""
        return self._spec.rows.model_max_length

    @property
    def vocabulary_size(self) -> int:
        """The highest id plus one, added tokens included. An embedding needs this many rows."""
        return self._table.size

    @property
    def added_tokens(self) -> Mapping[int, AddedToken]:
        """A read-only mapping from id to `AddedToken`. The special tokens are among them."""
        return MappingProxyType(self._spec.added)

    @property
    def special_tokens(self) -> Mapping[str, int]:
        """A read-only mapping from each special token to its id, in the order of the ids.

        >>> dict(tok.special_tokens)
        {'[PAD]': 0, '[UNK]': 100, '[CLS]': 101, '[SEP]': 102, '[MASK]': 103}
        """
        return MappingProxyType(self._spec.special_ids)

    @property
    def unknown_token(self) -> str | None:
        """The token for text that the vocabulary cannot spell. Only BPE can have None."""
        return self._role("unk_token")[0]

    @property
    def unknown_token_id(self) -> int | None:
        """The id of `unknown_token`, or None if there is no such token."""
        return self._role("unk_token")[1]

    @property
    def padding_token(self) -> str | None:
        """The token that fills short rows, such as "[PAD]", or None if there is none."""
        return self._role("pad_token")[0]

    @property
    def padding_token_id(self) -> int | None:
        """The id of `padding_token`, or None. Without one, rows are usually padded with id 0.

        A `BertTokenizer` always gives the id that it pads with.
        """
        return self._role("pad_token")[1]

    @property
    def separator_token(self) -> str | None:
        """The token that ends each text of a row, such as "[SEP]", or None if there is none."""
        return self._role("sep_token")[0]

    @property
    def separator_token_id(self) -> int | None:
        """The id of `separator_token`, or None if the vocabulary has no such token."""
        return self._role("sep_token")[1]

    @property
    def classification_token(self) -> str | None:
        """The token that starts a row, such as "[CLS]", or None if there is none."""
        return self._role("cls_token")[0]

    @property
    def classification_token_id(self) -> int | None:
        """The id of `classification_token`, or None if the vocabulary has no such token."""
        return self._role("cls_token")[1]

    @property
    def masking_token(self) -> str | None:
        """The token that a masked language model fills in, such as "[MASK]", or None.

        A `BertTokenizer` gives its option even if the vocabulary lacks it, so test the id instead.
        """
        return self._role("mask_token")[0]

    @property
    def masking_token_id(self) -> int | None:
        """The id of `masking_token`, or None if the vocabulary has no such token."""
        return self._role("mask_token")[1]

    # These methods encode batches.

    @spelling_out_keywords
    def __call__(
        self,
        texts: TextInput,
        text_pair: TextInput | None = None,
        *,
        device: Device = None,
        out: Mapping[str, torch.Tensor] | None = None,
        **keywords: Unpack[Keywords],
    ) -> Batch:
        """Turns texts, or pairs of texts, into the model's padded tensors.

        The keywords mean what they do in transformers, but the defaults differ: rows are padded to
        the longest, one `str` gives one row, and `max_length` alone truncates. Nothing is cut
        unless you ask, so a row over the model's limit comes back whole, with a warning.

        Args:
            texts: One `str`, any iterable of them (such as a list, an array or a column), or an
                iterable of (first, second) pairs.
            text_pair: The second text of each row. There must be as many as `texts`, but one
                `str` on either side, such as a query, goes with every text on the other.
            device: Where the tensors go, if not to the tokenizer's device.
            out: Contiguous 2-D tensors of one shape to write into, by name. They settle the
                outputs, the width, the dtype and the device. Spare rows become padding, and
                `truncation=True` cuts rows to the width. Offsets and windows cannot go there.
            **keywords: See `Keywords`.

        Returns:
            A `Batch`, which is a dict of tensors shaped (rows, width), for `model(**batch)`.

        Raises:
            TypeError: A text is not a `str`, or a keyword is unknown or has the wrong type.
            ValueError: A keyword's value is not allowed, `text_pair` has another length, a row
                cannot be cut as asked, or the batch exceeds `max_positions` or `out`.
            RuntimeError: The device cannot be used.

        >>> batch = tok(["Hello, world!", "Hi"], max_length=5)
        >>> batch.input_ids.tolist()
        [[101, 7592, 1010, 2088, 102], [101, 7632, 102, 0, 0]]
        >>> tok("Who?", "Me").token_type_ids.tolist()
        [[0, 0, 0, 0, 1, 1]]
        >>> windows = tok("a b c d e", max_length=5, stride=1, return_overflowing_tokens=True)
        >>> tok.decode_batch(windows.input_ids)
        ['[CLS] a b c [SEP]', '[CLS] c d e [SEP]']
        """
        pipeline = self.pipeline
        is_plain = text_pair is None and out is None and type(texts) in _PLAIN_TEXTS
        if is_plain and (batch := pipeline.direct("batch", SINGLES, device, **keywords)(texts)):
            return batch
        inputs = gather(texts, text_pair, keywords.get("is_split_into_words", False))
        if out is not None:
            request = pipeline.request(inputs.shape, **into_out.keywords_for(out, keywords))
            route = pipeline.route(out["input_ids"].device)
            return pipeline.run(inputs, request, route, functools.partial(into_out.write_into, out))
        if not (is_plain and inputs.shape == SINGLES):  # Others can go direct once gathered.
            direct = pipeline.direct("batch", inputs.shape, device, **keywords)
            if batch := direct(inputs.strings):
                return batch
        request = pipeline.request(inputs.shape, **keywords)
        route = pipeline.route_for(request, device)
        return pipeline.run(inputs, request, route, finish_for(request))

    def encode_ragged(
        self,
        texts: TextInput,
        text_pair: TextInput | None = None,
        *,
        truncation: Truncation = None,
        max_length: int | None = None,
        truncation_side: Side | None = None,
        add_special_tokens: bool = True,
        is_split_into_words: bool = False,
        device: Device = None,
        dtype: torch.dtype = torch.int64,
    ) -> Ragged:
        """Encodes the same rows as the call, but lays them end to end without padding.

        Args:
            texts, text_pair, is_split_into_words: The input, as in `__call__`.
            truncation, max_length, truncation_side: How rows are cut, as in `__call__`.
            add_special_tokens: Add the template's tokens, such as `[CLS]` and `[SEP]`.
            device: Where the tensors go, if not to the tokenizer's device.
            dtype: The dtype of the ids, `torch.int64` or `torch.int32`.

        Returns:
            `Ragged(ids, bounds)`, where row i is `ids[bounds[i] : bounds[i + 1]]`.

        Raises:
            TypeError, ValueError, RuntimeError: The causes are those of `__call__`.

        >>> ids, bounds = tok.encode_ragged(["Hello, world", "Hi"])
        >>> ids.tolist(), bounds.tolist()
        ([101, 7592, 1010, 2088, 102, 101, 7632, 102], [0, 5, 8])
        """
        inputs, pipeline = gather(texts, text_pair, is_split_into_words), self.pipeline
        keywords = {
            "padding": False,
            "truncation": truncation,
            "max_length": max_length,
            "truncation_side": truncation_side,
            "add_special_tokens": add_special_tokens,
            "dtype": dtype,
        }
        if tensors := pipeline.direct("ragged", inputs.shape, device, **keywords)(inputs.strings):
            return tuple.__new__(Ragged, tensors)  # This skips a `__new__` that is Python code.
        request = pipeline.request(inputs.shape, **keywords)
        return pipeline.run(inputs, request, pipeline.route(device), output.ragged)

    def stream(
        self,
        texts: Iterable[Any],
        text_pair: Iterable[Any] | None = None,
        *,
        batch_size: int = 256,
        max_tokens: int | None = None,
        progress: bool = False,
        prefetch: bool | None = None,
        device: Device = None,
        **keywords: Any,
    ) -> Generator[Batch, None, None]:
        """Encodes any iterable of texts a batch at a time, without holding all of it.

        Args:
            texts: Any iterable of texts, such as a list, a file or a generator.
            text_pair: An iterable of the rows' second texts. One `str` on either side goes with
                every text on the other.
            batch_size: The most texts in a batch, or with `max_tokens` the most rows.
            max_tokens: Group texts of like length, into batches of at most this many positions,
                padding included. A longer text gets a batch to itself. Each window is a row of
                its own. Packed rows keep their order, as all rows do without this keyword.
            progress: Show a progress bar.
            prefetch: Read and tokenize on a thread, up to two batches ahead. By default that is
                done for large batches of a list or an array. Pass True for a slow source that any
                thread may read.
            device: Where the tensors go, if not to the tokenizer's device.
            **keywords: Any other keywords of `__call__` except `out`.

        Returns:
            A generator of `Batch`es. `batch.indices` holds each row's place among the texts.

        Raises:
            TypeError, ValueError: A bad keyword raises at once. A bad row raises in your loop,
                after all the rows before it have been yielded.

        >>> [batch.indices.tolist() for batch in tok.stream(["a", "b", "c"], batch_size=2)]
        [[0, 1], [2]]
        """
        return stream(
            self.pipeline,
            texts,
            text_pair,
            batch_size,
            max_tokens,
            progress,
            prefetch,
            device,
            keywords,
        )

    def chunk(self, texts: str | Iterable[str], max_tokens: int, overlap: int = 0) -> list[Chunk]:
        """Cuts texts into pieces that each fit a budget of tokens when they are tokenized again.

        It cuts at whitespace where it can, else between the model's words, else inside a word.
        Every character is in some piece, whitespace included, so an empty text alone gives none.

        Args:
            texts: One `str`, or any iterable of them.
            max_tokens: The most tokens in a piece, the template's included.
            overlap: Start each piece with the last words of the one before, up to this many of the
                whole text's tokens.

        Returns:
            A `Chunk(text, start, end, index)` for each piece, in the order of the texts.

        Raises:
            TypeError: A text is not a `str`, or a number is not an int.
            ValueError: The template or the overlap leaves no room, or one character cannot fit.

        >>> [piece.text for piece in tok.chunk("One two three, four", 5)]
        ['One two ', 'three, four']
        >>> tok.chunk(["Hi", "a b c d"], 5, overlap=1)[-1]
        Chunk(text='c d', start=4, end=7, index=1)
        """
        return chunk(self.pipeline, texts, max_tokens, overlap)

    # These methods encode whole corpora. They need pyarrow.

    def encode_table(
        self, table: Any, column: str | Sequence[str] = "text", **keywords: Any
    ) -> Any:
        """Returns a table with the call's outputs added as list columns. No text is copied.

        Pass the method itself to `ds.with_format("arrow").map(..., batched=True)`, or to
        `map_batches` of Ray or polars.

        Args:
            table: A `pyarrow.Table`, a DataFrame or a dict of columns.
            column: The name of the column of texts, or the names of the two that make pairs.
            **keywords: Those of `__call__` that shape rows, and `text_pair` as a column's name.
                Rows are padded only on request. Unless you give a `dtype`, ids are int32 and masks
                are int8. Split words add `word_ids`, with -1 for none. With windows, each repeats
                its row's other columns.

        Returns:
            A `pyarrow.Table`, or a polars DataFrame if one was given.

        Raises:
            ValueError: A column is missing, an output's name is taken, or a text is not UTF-8.
            TypeError, ValueError: The causes are those of `__call__`.

        >>> import pyarrow as pa
        >>> tok.encode_table(pa.table({"text": ["Hello, world", "Hi"]}))["input_ids"].to_pylist()
        [[101, 7592, 1010, 2088, 102], [101, 7632, 102]]
        """
        from .integrations.table import encode_table

        return encode_table(self.pipeline, table, column, keywords)

    def encode_files(
        self,
        paths: "Paths",
        output: str | os.PathLike[str] | None = None,
        *,
        column: str | Sequence[str] = "text",
        block_size: int | None = None,
        progress: bool = False,
        file_format: "FileFormat | None" = None,
        quoted: bool | None = None,
        **keywords: Any,
    ) -> "Ragged | EncodedFiles":
        """Encodes text, JSON Lines, CSV, TSV or Parquet files, in memory that does not grow.

        Each line of a text file is a row, and a blank one is an empty text. Other formats skip
        blank lines, unless a CSV or TSV file has one column. Text must be UTF-8.

        Args:
            paths: One file or several, which may be compressed. The name tells the format.
            output: A `.parquet`, `.arrow` or `.npy` file, which appears only once it is whole. Ids
                take the narrowest type that holds them all. An `.npy` file of rows is flat, and a
                `.bounds.npy` file beside it has their bounds.
            column: The name of the column of texts, or the names of the two that make pairs.
            block_size: Join all the rows and cut them into blocks of this many ids. A file leaves
                out the remainder, which the result holds. A `Ragged` has it as a short last row.
            progress: Show a progress bar.
            file_format: "text", "jsonl", "csv", "tsv" or "parquet", whatever the files' names are.
            quoted: Whether a quote in CSV or TSV encloses a field, or is ordinary text. By default
                it encloses one, and a file that contradicts this, or has two readings, is refused.
            **keywords: Those of `encode_table`. Parquet and Arrow files get `input_ids`, any
                columns that you ask for, and the type ids of pairs or the mask of padded rows.

        Returns:
            `EncodedFiles`, which says what was written. Without `output`, a `Ragged` on the CPU.

        Raises:
            OSError: A file cannot be opened or written.
            ValueError: A file or a row cannot be read or encoded. The message names both, and
                counts rows from 0 and lines from 1.
            TypeError, ValueError: A keyword is unknown, or has a value that is not allowed.
        """
        from .integrations.files.encode import encode_files

        return encode_files(
            self.pipeline,
            paths,
            output,
            column,
            block_size,
            progress,
            file_format,
            quoted,
            keywords,
        )

    # These methods encode one text, through the same stages as a batch.

    def _row(self, text: str, normalize: bool, split: bool, most: int | None = None) -> single.Row:
        """Returns a text's tokens with their offsets and words, up to `most` of them."""
        pipeline = self.pipeline.with_stages(normalize, split)
        request = pipeline.request(
            SINGLES,
            max_length=most,
            truncation_side="right",
            add_special_tokens=False,
            return_offsets_mapping=True,
        )
        return pipeline.run(one_text(text), request, None, single.row_of)

    def _length(self, text: str, normalize: bool) -> int:
        """Measures the text that offsets refer to: a caller's normalizer's output, if it ran."""
        encoder = self.pipeline.encoder
        return len(encoder.normalize(text) if normalize and encoder.rewrites_text else text)

    def encode_to_ids(
        self,
        text: str,
        add_special_tokens: bool = True,
        *,
        consider_pre_tokenization: bool = True,
        consider_normalization: bool = True,
    ) -> list[int]:
        """Returns the ids of one text as a list. Nothing is cut or padded.

        Args:
            text: The text. For several, call the tokenizer.
            add_special_tokens: Add the template's tokens, such as `[CLS]` and `[SEP]`.
            consider_pre_tokenization: False treats the text as one word.
            consider_normalization: False skips the normalizer, lowercasing included.

        Raises:
            TypeError: The text is not a `str`.

        >>> tok.encode_to_ids("Hello, world!")
        [101, 7592, 1010, 2088, 999, 102]
        """
        pipeline = self.pipeline.with_stages(consider_normalization, consider_pre_tokenization)
        direct = pipeline.direct("ids", SINGLES, CPU, add_special_tokens=add_special_tokens)
        if (ids := direct(text)) is not None:
            return ids
        request = pipeline.request(SINGLES, add_special_tokens=add_special_tokens)
        return pipeline.run(one_text(text), request, None, ids_as_list)

    def encode_to_tokens(
        self,
        text: str,
        *,
        consider_pre_tokenization: bool = True,
        consider_normalization: bool = True,
    ) -> list[Token]:
        """Returns a `Token(id, value, offset)` for each token of one text, without the template.

        Args:
            text: The text. Offsets index it, or the output of your own normalizer if there is one.
            consider_pre_tokenization: False treats the text as one word.
            consider_normalization: False skips the normalizer, lowercasing included.

        Raises:
            TypeError: The text is not a `str`.

        >>> tok.encode_to_tokens("Tokenizing")[1]
        Token(id=6026, value='##izing', offset=Span(start=5, end=10))
        """
        row = self._row(text, consider_normalization, consider_pre_tokenization)
        return single.tokens_of(row, self._table.tokens)

    def encode_prefix(
        self,
        text: str,
        max_token_count: int,
        add_special_tokens: bool = True,
        *,
        consider_pre_tokenization: bool = True,
        consider_normalization: bool = True,
    ) -> Prefix:
        """Encodes as many whole words from the start of a text as fit a budget of tokens.

        If not even one word fits, as in Chinese, Unigram and BPE cut it between pieces.

        Args:
            text: The text.
            max_token_count: The most ids to return, the template's included.
            add_special_tokens: Add the template's tokens, such as `[CLS]` and `[SEP]`.
            consider_pre_tokenization: False treats the text as one word.
            consider_normalization: False skips the normalizer, lowercasing included.

        Returns:
            `Prefix(ids, chars_consumed, normalized_text)`.

        Raises:
            TypeError: The text is not a `str`, or the budget is not an int.
            ValueError: The budget is smaller than the template.

        >>> tok.encode_prefix("Try tokenizing", 4)
        Prefix(ids=[101, 3046, 102], chars_consumed=3, normalized_text='try tokenizing')
        """
        frame = self._spec.rows.template.single
        frame = frame if add_special_tokens else frame.bare()
        reserved = len(frame.slots)
        budget = whole_number("max_token_count", max_token_count, reserved) - reserved
        row = self._row(text, consider_normalization, consider_pre_tokenization, budget + 1)
        ids, end = single.prefix_ids(row, budget, self._spec.model.cuts_words, frame)
        encoder = self.pipeline.with_stages(consider_normalization, True).encoder
        return Prefix(ids, end, encoder.normalize(text))

    @overload
    def count_tokens(  # type: ignore[overload-overlap]
        self,
        text: str,
        *,
        consider_pre_tokenization: bool = True,
        consider_normalization: bool = True,
    ) -> int: ...

    @overload
    def count_tokens(
        self,
        text: Iterable[str],
        *,
        consider_pre_tokenization: bool = True,
        consider_normalization: bool = True,
    ) -> torch.Tensor: ...

    def count_tokens(
        self,
        text: str | Iterable[str],
        *,
        consider_pre_tokenization: bool = True,
        consider_normalization: bool = True,
    ) -> int | torch.Tensor:
        """Counts the tokens of one text, or of each of several, without the template's.

        Args:
            text: One `str`, or any iterable of them.
            consider_pre_tokenization: False treats each text as one word.
            consider_normalization: False skips the normalizer, lowercasing included.

        Returns:
            An int for one `str`, and otherwise an int64 tensor on the CPU.

        Raises:
            TypeError: A text is not a `str`.

        >>> tok.count_tokens("Try tokenizing"), tok.count_tokens(["Hi", ""])
        (3, tensor([1, 0]))
        """
        pipeline = self.pipeline.with_stages(consider_normalization, consider_pre_tokenization)
        direct = pipeline.direct("count", SINGLES, CPU, add_special_tokens=False)
        if (count := direct(text)) is not None:
            return count
        inputs = gather(text)
        request = pipeline.request(inputs.shape, add_special_tokens=False)
        if isinstance(text, str):
            return pipeline.run(inputs, request, None, output.total)
        return torch.from_numpy(pipeline.run(inputs, request, None, output.counts))

    def get_index_by_token_count(
        self,
        text: str,
        max_token_count: int,
        *,
        consider_pre_tokenization: bool = True,
        consider_normalization: bool = True,
    ) -> TokenIndex:
        """Finds where the longest prefix of whole words that fits a budget of tokens ends.

        While the budget has room left, the prefix takes in the space before the next word. If
        not even one word fits, as in Chinese, Unigram and BPE cut it between pieces.

        Args:
            text: The text.
            max_token_count: The most tokens in the prefix. The template's do not count.
            consider_pre_tokenization: False treats the text as one word.
            consider_normalization: False skips the normalizer, lowercasing included.

        Returns:
            `TokenIndex(index, token_count)`, where the prefix is `text[:index]`.

        Raises:
            TypeError: The text is not a `str`, or the budget is not an int.
            ValueError: The budget is negative.

        >>> tok.get_index_by_token_count("one two three", 2)
        TokenIndex(index=7, token_count=2)
        """
        budget = whole_number("max_token_count", max_token_count, 0)
        row = self._row(text, consider_normalization, consider_pre_tokenization, budget + 1)
        return single.prefix_end(
            row,
            budget,
            self._spec.model.cuts_words,
            lambda: self._length(text, consider_normalization),
        )

    def get_index_by_token_count_from_end(
        self,
        text: str,
        max_token_count: int,
        *,
        consider_pre_tokenization: bool = True,
        consider_normalization: bool = True,
    ) -> TokenIndex:
        """Finds where the longest suffix of whole words that fits a budget of tokens starts.

        While the budget has room left, the suffix takes in the space after the word before it. If
        not even one word fits, as in Chinese, Unigram and BPE cut it between pieces.

        Args:
            text: The text.
            max_token_count: The most tokens in the suffix. The template's do not count.
            consider_pre_tokenization: False treats the text as one word.
            consider_normalization: False skips the normalizer, lowercasing included.

        Returns:
            `TokenIndex(index, token_count)`, where the suffix is `text[index:]`.

        Raises:
            TypeError: The text is not a `str`, or the budget is not an int.
            ValueError: The budget is negative.

        >>> tok.get_index_by_token_count_from_end("one two three", 2)
        TokenIndex(index=4, token_count=2)
        """

        def count_from(index: int) -> int:
            return self.count_tokens(
                text[index:],
                consider_pre_tokenization=consider_pre_tokenization,
                consider_normalization=consider_normalization,
            )

        budget = whole_number("max_token_count", max_token_count, 0)
        row = self._row(text, consider_normalization, consider_pre_tokenization)
        return single.suffix_start(row, budget, self._spec.model.cuts_words, count_from)

    # These methods show what the vocabulary does to text, and train a new one.

    @property
    def _unknown_id(self) -> int | None:
        """The id for unknown text. GPT-2 has none, though its end-of-text token has the role."""
        is_lent = self.unknown_token == self._spec.roles.get("eos_token")
        return None if is_lent else self.unknown_token_id

    def explain(self, text: str) -> Explanation:
        """Shows each stage of tokenizing one text, and why any of its tokens is unknown.

        Args:
            text: The text. For a corpus, use `profile`.

        Returns:
            An `Explanation`, with the normalized text, the changes that led to it, and the words.

        Raises:
            TypeError: The text is not a `str`.

        >>> tok.explain("Tokenizing ☃")
        Text        'Tokenizing ☃'
        Changes     'T' → 't'
        Normalized  'tokenizing ☃'
        Words       'Tokenizing' → token (19204) ##izing (6026)
                    '☃' → [UNK] (100)
        Unknown     '☃': no piece for '☃' (U+2603)
        """
        return explain(self.pipeline, self._unknown_id, text)

    def profile(
        self,
        texts: Iterable[Any],
        text_pair: Iterable[Any] | None = None,
        *,
        is_split_into_words: bool = False,
        progress: bool = False,
    ) -> Profile:
        """Measures a corpus: how long its rows are, and which words the vocabulary serves badly.

        The texts are read once, a batch at a time, on the CPU. Only a length for each row and a
        table of the words are kept.

        Args:
            texts, text_pair, is_split_into_words: The input, as in `__call__` or `stream`.
            progress: Show a progress bar.

        Returns:
            A `Profile`.

        Raises:
            TypeError: A text is not a `str`.
            ValueError: `text_pair` has another length.

        >>> profile = tok.profile(["Try tokenizing", "☃ or ☃"])
        >>> profile.lengths.tolist(), profile.unknown_words, profile.fragmented_words
        ([5, 5], Counter({'☃': 2}), Counter({'tokenizing': 1}))
        """
        unknown_id = self._unknown_id
        return profile(self.pipeline, unknown_id, texts, text_pair, is_split_into_words, progress)

    def train_new(
        self,
        texts: Iterable[Any],
        vocabulary_size: int,
        *,
        is_split_into_words: bool = False,
        progress: bool = True,
    ) -> Self:
        """Trains a WordPiece vocabulary, and returns a tokenizer with it. This one is unchanged.

        The new tokenizer has this one's rules for text, its template and its added tokens, which
        take the first ids. The same texts, in any order, give the same vocabulary. Its ids are new,
        so it is for a model that is still to be trained.

        Args:
            texts, is_split_into_words: The input, as in `stream`. It is read once.
            vocabulary_size: The number of ids, those of the special and added tokens included.
            progress: Show progress bars.

        Raises:
            TypeError: This tokenizer's model is not WordPiece, or a text is not a `str`.
            ValueError: The size is below that of the texts' alphabet, or there is too little text
                to reach it. The message gives the size that would work.

        >>> new = tok.train_new(["Low, lower, lowest"], vocabulary_size=22, progress=False)
        >>> [token.value for token in new.encode_to_tokens("lower")]
        ['lowe', '##r']
        """
        pipeline = self.pipeline
        spec = train(pipeline, texts, vocabulary_size, is_split_into_words, progress)
        return type(self)(spec, pipeline.device_given, pipeline.matcher)

    # These methods look up tokens and decode ids.

    def token_to_id(self, token: str) -> int | None:
        """Returns the id of a token, spelled exactly as in the vocabulary, or None if it has none.

        >>> tok.token_to_id("hello"), tok.token_to_id("Hello")
        (7592, None)
        """
        return self._table.ids.get(token)

    def id_to_token(self, token_id: int) -> str | None:
        """Returns the token that has the id `token_id`, or None if none has.

        Raises:
            TypeError: The id is not an integer.

        >>> tok.id_to_token(6026), tok.id_to_token(-100)
        ('##izing', None)
        """
        return self._table.tokens.get(operator.index(token_id))

    def decode(self, ids: Any, skip_special_tokens: bool = False) -> str:
        """Returns the text of one row of ids. What normalization removed does not come back.

        Args:
            ids: A list, a 1-D array or a 1-D tensor on any device.
            skip_special_tokens: Leave out special tokens, such as `[CLS]` and padding.

        Raises:
            TypeError: The ids are not integers.
            ValueError: An id is outside the vocabulary, or an array has more than one dimension.

        >>> tok.decode([101, 7592, 1010, 2088, 102], skip_special_tokens=True)
        'hello, world'
        """
        text = self._table.decoder.decode(ids, skip_special_tokens)
        return tidy(text) if self._spec.tidies_text else text

    def decode_batch(self, rows: Any, skip_special_tokens: bool = False) -> list[str]:
        """Returns the text of each row of ids.

        Args:
            rows: A 2-D tensor or array, a list of rows, or a `Ragged`.
            skip_special_tokens: Leave out special tokens, such as `[CLS]` and padding.

        Raises:
            TypeError: The ids are not integers.
            ValueError: An id is outside the vocabulary, or an array is not 2-D.

        >>> tok.decode_batch(tok(["Hello, world", "Hi"]).input_ids, skip_special_tokens=True)
        ['hello, world', 'hi']
        """
        if isinstance(rows, Ragged):
            texts = self._table.decoder.decode_flat(*rows, skip_special_tokens)
        else:
            texts = self._table.decoder.decode_batch(rows, skip_special_tokens)
        return list(map(tidy, texts)) if self._spec.tidies_text else texts

    def decode_into(
        self, ids: Any, destination: Any, skip_special_tokens: bool = False
    ) -> DecodeResult:
        """Writes the UTF-8 of as many whole tokens as fit into a buffer.

        Args:
            ids: One row, as a list, an array or a tensor.
            destination: A writable buffer, such as a `bytearray`. It is filled from its start.
            skip_special_tokens: Leave out special tokens, such as `[CLS]` and padding.

        Returns:
            `DecodeResult(status, ids_consumed, bytes_written)`. A buffer that is too small is not
            an error, but gives the status `OperationStatus.DESTINATION_TOO_SMALL`.

        Raises:
            TypeError: The destination is not a writable buffer, or the ids are not integers.
            ValueError: An id is outside the vocabulary.

        >>> buffer = bytearray(8)
        >>> status, ids_consumed, bytes_written = tok.decode_into([7592, 2088], buffer)
        >>> status.name, ids_consumed, bytes(buffer[:bytes_written])
        ('DESTINATION_TOO_SMALL', 1, b'hello')
        """
        finish = tidy if self._spec.tidies_text else str
        return self._table.decoder.decode_into(ids, destination, skip_special_tokens, finish)

    # These methods hand the tokenizer to other libraries.

    def as_transformers(self) -> "TransformersTokenizer":
        """Returns this tokenizer as a `transformers.PreTrainedTokenizerFast`, with its defaults.

        It gives transformers' results, so a special token that is typed in a text gives its id,
        also on a Unigram model. Its `split_special_tokens` attribute and keyword turn that off.

        Raises:
            ImportError: transformers is not installed.

        >>> tok.as_transformers()("Hi")["input_ids"]
        [101, 7632, 102]
        """
        from .integrations.transformers import adapt

        return adapt(self, Tokenizer)  # type: ignore[type-abstract]

    def install(self, model: Embedder) -> Embedder:
        """Puts this tokenizer in a sentence-transformers model, in place of the model's own.

        The model keeps its own length limit, padding, special tokens and lowercasing.

        Args:
            model: A `SentenceTransformer` or a `CrossEncoder`.

        Returns:
            The same model.

        Raises:
            TypeError: The model is neither of these, or has no text tokenizer.
            ValueError: The model's ids would change, as probe texts show. It is left as it was.
        """
        from .integrations.install import install

        install(self, model)
        return model


def _kinds() -> list[type[Tokenizer[Any]]]:
    """Returns the class for each kind of model."""
    return [kind for kind in Tokenizer.__subclasses__() if kind._model_kind]


def _kind_of(folder: Folder) -> type[Tokenizer[Any]]:
    """Returns the class for the kind of model that a checkpoint holds."""
    name = model_kind(folder)
    for kind in _kinds():
        has_files = any((folder.path / file).exists() for file in kind._model_files)
        if name == kind._model_kind or (name is None and has_files):
            return kind
    folder.refuse("model", name)
