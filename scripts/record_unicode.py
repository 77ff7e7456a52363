"""Records what tokenizers 0.23 does with every code point, into the package's `unicode.npz`.

The oracle mixes several Unicode versions, so no library's tables give its answers.

    python scripts/record_unicode.py

Tables of sorted code points are stored by column, as the differences from one row to the next,
since those compress well.
"""

import functools
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import sentencepiece
from numpy.typing import NDArray
from sentencepiece import sentencepiece_model_pb2
from tokenizers import normalizers, pre_tokenizers

from lodestar_torch.text import byte_level, unicode
from lodestar_torch.text.steps import graphemes

Tables = dict[str, NDArray[Any]]

STEPS = ("clean_text", "handle_chinese_chars", "strip_accents", "lowercase")
SCALARS = [*map(chr, range(0xD800)), *map(chr, range(0xE000, unicode.CODE_POINTS))]
LOWEST_MARK, HIGHEST_MARK = "\u0334", "\u0345"  # Their combining classes are 1 and 240.


def only(step: str) -> normalizers.Normalizer:
    return normalizers.BertNormalizer(**{name: name == step for name in STEPS})


def changes(normalizer: normalizers.Normalizer) -> dict[str, str]:
    return {char: text for char in SCALARS if (text := normalizer.normalize_str(char)) != char}


def replacement_table(replacements: dict[str, str], width: int = 0) -> NDArray[np.int32]:
    """Returns rows of a code point, how many replace it, and those that do."""
    width = width or 2 + max(map(len, replacements.values()))
    table = np.zeros((len(replacements), width), np.int32)
    for row, (char, text) in zip(table, replacements.items(), strict=True):
        row[: 2 + len(text)] = [ord(char), len(text), *map(ord, text)]
    return table


def differences(rows: NDArray[np.int32] | Sequence[Any]) -> NDArray[np.int32]:
    return np.ascontiguousarray(np.diff(np.transpose(rows), prepend=0), np.int32)


def bert_tables() -> Tables:
    deleted, spaced, stripped, lowered = (changes(only(step)) for step in STEPS)
    bert, word_runs = pre_tokenizers.BertPreTokenizer(), pre_tokenizers.Whitespace()
    flags = np.zeros(unicode.CODE_POINTS, np.uint8)
    for char in SCALARS:
        bert_words = len(bert.pre_tokenize_str(f"a{char}a"))
        flags[ord(char)] = (
            unicode.CONTROL * (deleted.get(char) == "")
            | unicode.SPACE * (bert_words == 2)
            | unicode.PUNCTUATION * (bert_words == 3)
            | unicode.CJK * (char in spaced)
            | unicode.WORD * (len(word_runs.pre_tokenize_str(f"a{char}a")) == 1)
            | unicode.STRIPS * (char in stripped)
            | unicode.LOWERS * (char in lowered)
        )
    return {
        "flags": flags,
        "stripped": replacement_table(stripped, unicode.REPLACEMENT_ROW),
        "lowered": replacement_table(lowered, unicode.REPLACEMENT_ROW),
    }


def mark_ranks(decomposed: dict[str, str]) -> NDArray[np.uint8]:
    """Returns the place of each code point's combining class, found by which pairs NFD swaps."""
    nfd = normalizers.NFD().normalize_str

    def swaps(first: str, second: str) -> bool:
        return nfd(first + second) != first + second

    marks = [
        char
        for char in SCALARS
        if char not in decomposed and (swaps(HIGHEST_MARK, char) or swaps(char, LOWEST_MARK))
    ]
    marks.sort(key=functools.cmp_to_key(lambda a, b: swaps(a, b) - swaps(b, a)))
    ranks = np.zeros(unicode.CODE_POINTS, np.uint8)
    ranks[[*map(ord, marks)]] = np.cumsum([1, *map(swaps, marks[1:], marks)])
    return ranks


def step_tables() -> Tables:
    decomposed, nfc = changes(normalizers.NFD()), normalizers.NFC().normalize_str
    compositions = sorted(
        (ord(nfc(parts[:-1])), ord(parts[-1]), ord(char))
        for char, parts in decomposed.items()
        if nfc(parts) == char
    )
    digits = pre_tokenizers.Digits().pre_tokenize_str
    return {
        "nfd": differences(replacement_table(decomposed)),
        "nfkd": differences(replacement_table(changes(normalizers.NFKD()))),
        "nmt": differences(replacement_table(changes(normalizers.Nmt()))),
        "compositions": differences(compositions),
        "mark_ranks": mark_ranks(decomposed),
        "marks": differences([*map(ord, changes(normalizers.StripAccents()))]),
        "digits": differences([ord(char) for char in SCALARS if len(digits(f"a{char}")) > 1]),
    }


def precompiled(chars: str) -> Callable[[str], str]:
    """Returns a normalizer whose map turns each of some characters into `X`."""
    with tempfile.TemporaryDirectory() as folder:
        rules = Path(folder, "rules.tsv")
        rules.write_text("".join(f"{ord(char):X}\t58\n" for char in chars))
        saved = sentencepiece.SentencePieceNormalizer(rule_tsv=str(rules)).serialized_model_proto()
    model = sentencepiece_model_pb2.ModelProto.FromString(saved)
    return normalizers.Precompiled(model.normalizer_spec.precompiled_charsmap).normalize_str


def grapheme_properties() -> NDArray[np.uint16]:
    """Finds where clusters end, since a map's rule takes the rest of a short cluster with it."""
    consonant, virama, syllable, vowel, final, joiner = "क्가\u1161\u11a8\u200d"
    normalize = precompiled(f"a©\u0301{consonant}{syllable}{vowel}{final}")

    def joins(before: str, char: str) -> bool:
        return normalize(f"{before}{char}\u0300")[-1] != "X"

    def properties(char: str) -> int:
        if normalize(f"a{char}") == "X":
            return (
                graphemes.ATTACHES
                | graphemes.EXTENDS_PICTOGRAPH * (char != joiner and joins(f"©{char}{joiner}", "©"))
                | graphemes.EXTENDS_CONSONANT * joins(consonant + virama + char, consonant)
                | graphemes.LINKS_CONSONANTS * joins(consonant + char, consonant)
            )
        if normalize(f"{char}\u0301\u20d0")[-1] == "X":
            return graphemes.CONTROL
        if joins(char, "©"):
            return graphemes.PREPENDS
        followers = (
            graphemes.HANGUL_START * joins(char, syllable)
            | graphemes.HANGUL_VOWEL * joins(char, vowel)
            | graphemes.HANGUL_FINAL * joins(char, final)
        )
        if not followers:
            is_pictograph = joins(char + joiner, "©")
            is_consonant = joins(char + virama, consonant)
            return graphemes.PICTOGRAPH * is_pictograph | graphemes.CONSONANT * is_consonant
        is_syllable = normalizers.NFD().normalize_str(char)[0] in map(chr, range(0x1100, 0x1113))
        # Any other Hangul letter is of the first kind that may follow it.
        kind = graphemes.HANGUL_START if is_syllable else followers & -followers
        return followers << graphemes.FOLLOWERS_SHIFT | kind

    table = np.zeros(unicode.CODE_POINTS, np.uint16)
    table[[*map(ord, SCALARS)]] = [*map(properties, SCALARS)]
    return table


def byte_level_runs() -> NDArray[np.int32]:
    """Lists where each run of one class starts under GPT-2's pattern, and that class."""
    split = pre_tokenizers.ByteLevel(add_prefix_space=False).pre_tokenize_str
    examples = {"a": byte_level.LETTER, "1": byte_level.NUMBER, "\t": byte_level.BLANK}
    classes = np.full(unicode.CODE_POINTS, byte_level.OTHER)
    for code in [*range(0xD800), *range(0xE000, unicode.CODE_POINTS)]:
        if len(split(f"!{chr(code)}")) > 1:
            [classes[code]] = (
                c for char, c in examples.items() if len(split(char + chr(code))) == 1
            )
    starts = np.flatnonzero(np.diff(classes, prepend=-1))
    return np.stack([starts, classes[starts]], 1).astype(np.int32)


def main() -> None:
    tables = bert_tables() | step_tables() | {"graphemes": grapheme_properties()}
    np.savez_compressed(unicode.DATA_FILE, **tables, byte_level_runs=byte_level_runs())


if __name__ == "__main__":
    main()
