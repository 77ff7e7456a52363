"""Records what tokenizers 0.23 does with every code point, into the package's `unicode.npz`.

The oracle mixes several Unicode versions, so no library's tables give its answers.

    python scripts/record_unicode.py
"""

import numpy as np
from numpy.typing import NDArray
from tokenizers import normalizers, pre_tokenizers

from lodestar_torch.text import unicode

STEPS = ("clean_text", "handle_chinese_chars", "strip_accents", "lowercase")


def only(step: str) -> normalizers.Normalizer:
    return normalizers.BertNormalizer(**{name: name == step for name in STEPS})


def replacement_table(replacements: dict[int, str]) -> NDArray[np.int32]:
    table = np.zeros((len(replacements), unicode.REPLACEMENT_ROW), np.int32)
    for row, (code, text) in zip(table, replacements.items(), strict=True):
        row[: 2 + len(text)] = [code, len(text), *map(ord, text)]
    return table


def main() -> None:
    clean, space_out, strip, lower = map(only, STEPS)
    bert, word_runs = pre_tokenizers.BertPreTokenizer(), pre_tokenizers.Whitespace()
    flags = np.zeros(unicode.CODE_POINTS, np.uint8)
    stripped, lowered = {}, {}
    for code in [*range(0xD800), *range(0xE000, unicode.CODE_POINTS)]:
        char = chr(code)
        bert_words = len(bert.pre_tokenize_str(f"a{char}a"))
        if (text := strip.normalize_str(char)) != char:
            stripped[code] = text
        if (text := lower.normalize_str(char)) != char:
            lowered[code] = text
        flags[code] = (
            unicode.CONTROL * (clean.normalize_str(char) == "")
            | unicode.SPACE * (bert_words == 2)
            | unicode.PUNCTUATION * (bert_words == 3)
            | unicode.CJK * (space_out.normalize_str(char) != char)
            | unicode.WORD * (len(word_runs.pre_tokenize_str(f"a{char}a")) == 1)
            | unicode.STRIPS * (code in stripped)
            | unicode.LOWERS * (code in lowered)
        )
    np.savez_compressed(
        unicode.DATA_FILE,
        flags=flags,
        stripped=replacement_table(stripped),
        lowered=replacement_table(lowered),
    )


if __name__ == "__main__":
    main()
