"""Swaps the adapter into a sentence-transformers model, once it gives the model's own ids."""

import copy
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import TYPE_CHECKING, Any

from transformers.tokenization_utils_base import PreTrainedTokenizerBase

if TYPE_CHECKING:
    from ..tokenizer import Tokenizer

# These live in the model's tokenizer, though they are the model's, as all-MiniLM's limit of 256 is.
_MODEL_SETTINGS = (
    "model_max_length",
    "padding_side",
    "truncation_side",
    "model_input_names",
    "split_special_tokens",
    "clean_up_tokenization_spaces",
    "chat_template",
    "name_or_path",
    "SPECIAL_TOKENS_ATTRIBUTES",
    "_special_tokens_map",
    "_extra_special_tokens",
)
_PROBES = (
    "",
    "The quick brown fox isn't 3.5 METRES long, (is it?) $5 a_b",
    "Crème brûlée in São Paulo, İstanbul and STRAßE",
    "Привет ΣΟΦΟΣ 今天天气很好 日本語のテキスト 한국어 مرحبا ☃😀",
    "ｆｕｌｌ ﬁ ½ — «a»",
)
# Each of these frames some of the vocabulary's own words, so that a difference shows in any
# vocabulary: in case, accents, CJK, controls, whitespace or punctuation.
_WORD_FRAMES = (
    "{0} {1} {2}",
    "{0}\u0301 {1}\u0301",
    "{0}中{0}",
    "{0}\x01{0}\u200b{0}",
    "  {0}\t{0}\n{0}\u00a0{0}   {0} ",
    "{0},{0}_{0}${0}?!{0}—{0}1",
)
_PLAIN_WORD = re.compile(r"▁?([^\W\d_]{2,})")
_WORDS = 24


def _probes(vocabulary: dict[str, int], added: Iterable[str]) -> Iterator[str]:
    yield from _PROBES
    matches = filter(None, map(_PLAIN_WORD.fullmatch, vocabulary))
    words = sorted(matches, key=lambda match: vocabulary[match[0]])
    for match in islice(words, _WORDS):
        word = match[1]
        yield from (frame.format(word, word.upper(), word.title()) for frame in _WORD_FRAMES)
    for token in added:
        yield f"{token} a{token}b  {token}  {token.lower()} {token.upper()}"


def _word_limit(tokenizer: PreTrainedTokenizerBase) -> int | None:
    model = getattr(getattr(tokenizer, "_tokenizer", None), "model", None)
    return getattr(model, "max_input_chars_per_word", None)


def _difference(old: PreTrainedTokenizerBase, new: PreTrainedTokenizerBase) -> str | None:
    """Says how the two tokenizers' ids differ, if they do."""
    vocabulary = old.get_vocab()
    if vocabulary != new.get_vocab():
        return "its vocabulary is another"
    if _word_limit(old) not in (None, _word_limit(new)):
        return f"its max_input_chars_per_word is {_word_limit(old)}, not {_word_limit(new)}"
    texts = list(_probes(vocabulary, old.get_added_vocab() | new.get_added_vocab()))
    for arguments in ((texts,), (_PROBES, _PROBES[::-1])):
        theirs, ours = (tok(*map(list, arguments), verbose=False) for tok in (old, new))
        for name, rows in theirs.items():
            for text, wanted, got in zip(arguments[0], rows, ours[name], strict=True):
                if wanted != got:
                    return f"for {text!r}, its {name} are {wanted}, not {got}"
    return None


def install(tok: "Tokenizer[Any]", model: Any) -> None:
    """Gives a tokenizer's adapter the model's settings and its place, or changes nothing."""
    old = getattr(model[0], "processor", None) if hasattr(model, "__getitem__") else None
    if not isinstance(old, PreTrainedTokenizerBase):
        raise TypeError(
            "expected a SentenceTransformer or CrossEncoder with a text tokenizer, "
            f"not {type(model).__name__}"
        )
    new = tok.as_transformers()
    if getattr(model[0], "do_lower_case", False):  # This has put a step in the model's normalizer.
        new.backend_tokenizer.normalizer = old.backend_tokenizer.normalizer
    vars(new).update({name: copy.copy(getattr(old, name)) for name in _MODEL_SETTINGS})
    if difference := _difference(old, new):
        raise ValueError(
            f"this tokenizer would change the model's ids: {difference}; "
            "load both from the same checkpoint, with the same options"
        )
    model[0].processor = new
