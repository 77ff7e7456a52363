"""Byte-level BPE: the tokenizer of RoBERTa, ModernBERT, BART and GPT-2."""

import os
from collections.abc import Callable, Iterable, Mapping
from types import MappingProxyType
from typing import Any, Self

from .checkpoint.files import LoadLimits, Source, name_of, parse_json, read_text
from .checkpoint.folder import Folder
from .models.base import Spec, check_names
from .models.bpe.files import MODEL_FILES, bare_spec, read_spec, spec_json
from .models.bpe.model import BPE
from .models.bpe.vocabulary import Vocabulary, read_merges
from .runtime.devices import Device
from .runtime.route import Matcher
from .text.arguments import flag
from .tokenizer import Tokenizer


class ByteLevelBPETokenizer(Tokenizer[BPE]):
    """The tokenizer of RoBERTa, ModernBERT, BART, GPT-2 and other byte-level BPE models.

    Make one with `from_pretrained` or `create`. Bytes are merged on the CPU, and the batch is then
    delivered to the device, so `matcher="triton"` is a `ValueError`. Pieces are spelled as in the
    vocabulary, where `Ġ` is a space. No text is unknown, so `unknown_token` may be None.

    `from_pretrained` takes two options as keywords. `add_prefix_space=True` gives a text's first
    word a space, like the others; use it with `is_split_into_words`. With
    `split_on_special_tokens=False`, a special token that is typed in a text is plain text.

    >>> roberta = lt.Tokenizer.from_pretrained("FacebookAI/roberta-base")
    >>> roberta(["Hello, world!"]).input_ids.tolist()
    [[0, 31414, 6, 232, 328, 2]]
    """

    _model_kind, _model_files = "BPE", MODEL_FILES
    _json = staticmethod(spec_json)

    @classmethod
    def create(
        cls,
        vocabulary: Source | Mapping[str, int],
        merges: Source | Iterable[tuple[str, str]],
        *,
        add_prefix_space: bool = False,
        model_max_length: int | None = None,
        limits: LoadLimits | None = None,
        device: Device = None,
        matcher: Matcher = "auto",
    ) -> Self:
        """Makes a tokenizer from a vocabulary and its merges, with no special tokens or template.

        Args:
            vocabulary: A `vocab.json`, as a path or a binary stream, or a dict from piece to id.
            merges: A `merges.txt`, as a path or a binary stream, or its pairs of pieces in order.
            add_prefix_space: Give a space to a text that does not start with one.
            model_max_length: The most tokens that the model takes in a row.
            limits: The `LoadLimits` on the size of the files and of the vocabulary.
            device: Where batches go. The default is CUDA if there is one, else the CPU.
            matcher: "auto" or "cpu", which mean the same here.

        Returns:
            A tokenizer of this class.

        Raises:
            OSError: A file cannot be read.
            ValueError: A file is damaged or passes a limit, or a merge names an unknown piece.
            RuntimeError: The device cannot be used on this machine.

        >>> tiny = lt.ByteLevelBPETokenizer.create({"a": 0, "b": 1, "ab": 2}, [("a", "b")])
        >>> tiny.encode_to_ids("aab")
        [0, 2]
        """
        limits, name = limits or LoadLimits(), "the vocabulary"
        if not isinstance(vocabulary, Mapping):
            vocabulary = parse_json(read_text(vocabulary, limits), name := name_of(vocabulary))
        pairs: Any = merges
        if isinstance(pairs, str | os.PathLike) or hasattr(pairs, "read"):
            pairs, name = read_merges(pairs, limits), name_of(pairs)
        adds_space = flag("add_prefix_space", add_prefix_space)
        model = BPE(Vocabulary.of(vocabulary, pairs, name, limits), adds_space=adds_space)
        return cls._build(bare_spec(model), device, matcher, model_max_length=model_max_length)

    @classmethod
    def _spec_reader(cls, options: Any, keywords: dict[str, Any]) -> Callable[[Folder], Spec[BPE]]:
        names = ["add_prefix_space", "split_on_special_tokens"]
        check_names(cls, keywords if options is None else ["options"], names)
        chosen = {name: flag(name, value) for name, value in keywords.items()}
        return lambda folder: read_spec(folder, chosen)

    @property
    def vocabulary(self) -> Mapping[str, int]:
        """A read-only mapping from the model's own pieces to their ids, without added tokens."""
        return MappingProxyType(self._spec.model.ids)

    @property
    def merges(self) -> list[tuple[str, str]]:
        """The pairs of pieces that are merged, best first."""
        return self._spec.model.vocabulary.pairs()

    @property
    def add_prefix_space(self) -> bool:
        """Whether a text that does not start with a space gets one."""
        return self._spec.model.adds_space

    @property
    def split_on_special_tokens(self) -> bool:
        """Whether a special token that is typed in the text, such as `</s>`, gives its id."""
        return self._spec.find_special
