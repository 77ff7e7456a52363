"""The oracle's normalizers and pre-tokenizers, and text that stresses them."""

import functools
import random

import sentencepiece
from sentencepiece import sentencepiece_model_pb2
from tokenizers import Regex, normalizers, pre_tokenizers

BEHAVIORS = ("isolated", "removed", "contiguous", "merged_with_previous", "merged_with_next")


def charsmap(**source):
    saved = sentencepiece.SentencePieceNormalizer(**source).serialized_model_proto()
    return sentencepiece_model_pb2.ModelProto.FromString(saved).normalizer_spec.precompiled_charsmap


NORMALIZERS = {
    **{
        name: getattr(normalizers, name)()
        for name in ("NFC", "NFD", "NFKC", "NFKD", "Lowercase", "StripAccents", "Nmt", "Strip")
    },
    "Precompiled": normalizers.Precompiled(charsmap(rule_name="nmt_nfkc")),
    "whitespace": normalizers.Replace(Regex(r"\s{2,}|[\n\r\t]"), " "),
    "BERT": normalizers.BertNormalizer(),
    "cased BERT": normalizers.BertNormalizer(lowercase=False, clean_text=False),
    "left": normalizers.Strip(right=False),
    "right": normalizers.Strip(left=False),
    "spaces": normalizers.Replace(Regex(" {2,}"), " "),
    "marks": normalizers.Replace(Regex(" {2,}"), "▁"),
    "any whitespace": normalizers.Replace(Regex(r"\s+"), " "),
    "quotes": normalizers.Replace("``", '"'),
    "deletion": normalizers.Replace("é", ""),
    "phrase": normalizers.Replace("a b", " é "),
    "space": normalizers.Replace(" ", "▁"),
    "long": normalizers.Replace(Regex(r"[b\.]"), "ab" * 9),
    "overlap": normalizers.Replace("aa", "e"),
}
PRE_TOKENIZERS = [
    pre_tokenizers.BertPreTokenizer(),
    pre_tokenizers.Whitespace(),
    pre_tokenizers.WhitespaceSplit(),
    *(pre_tokenizers.Digits(individual) for individual in (False, True)),
    *map(pre_tokenizers.Punctuation, BEHAVIORS),
    *(
        pre_tokenizers.Metaspace(prepend_scheme=scheme, split=split)
        for scheme in ("always", "first", "never")
        for split in (False, True)
    ),
    pre_tokenizers.Metaspace("_"),
]
FRAGMENTS = [
    *"aaabeE    \t\n\r`'.,_12▁—½ﬁéÉİΣß中™©ｅ´ﷺ😀\U0001d15e\U0001d400",
    *"\x00\x01\x85\xa0\u200b\u200d\u3000\ufeff\u0600\ufe0f\ufffd",
    *"\u0301\u0301\u0323\u0334\u0344\u0f73\u302e\u3099か가각\u1100\u1161\u11a8क्\u093c\u0958\u09c7\u09be",
    *["``", "\r\n", "a b", "<s>", "<m>", "Ab", "be ", "the quick brown fox jumps over a dog " * 2],
]


@functools.cache
def random_texts():
    """Most are made of a few fragments, so that those meet in every order."""
    rng = random.Random(0)
    few = (rng.sample(FRAGMENTS, rng.choice([3, 8, 60])) for _ in range(800))
    return ["".join(rng.choices(chosen, k=rng.randint(0, 25))) for chosen in few]


def random_steps(rng):
    """Returns a list of normalizers and a list of pre-tokenizers."""
    names = rng.choices(list(NORMALIZERS), k=rng.randint(0, 6))
    # By itself, BERT's normalizer does not reorder marks, which is a listed difference.
    names *= 1 + (len(names) == 1 and "BERT" in names[0])
    return [NORMALIZERS[name] for name in names], rng.choices(PRE_TOKENIZERS, k=rng.randint(0, 3))
