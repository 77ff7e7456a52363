"""Small Unigram models that are trained on the spot, and the names of real ones."""

import functools
import io
import random

import sentencepiece
from support import random_text

import lodestar_torch as lt

XLM_R, T5 = "FacebookAI/xlm-roberta-base", "google-t5/t5-small"
MINI_LM = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
VARIANTS = {
    "default": {},
    "bytes": {"byte_fallback": True, "vocab_size": 450, "remove_extra_whitespaces": False},
    "identity": {"normalization_rule_name": "identity", "add_dummy_prefix": False},
    "phrases": {"split_by_whitespace": False, "normalization_rule_name": "nmt_nfkc_cf"},
    "symbols": {"user_defined_symbols": ["ＵＤ", "abc", "..."], "control_symbols": ["<ctl>"]},
}


@functools.cache
def trained(variant="default", **options):
    rng, model = random.Random(0), io.BytesIO()
    lines = (random_text(rng, 20).replace("\0", "") + " ab ab 000" for _ in range(300))
    options = {
        "vocab_size": 190,
        "hard_vocab_limit": False,
        "character_coverage": 0.99,
        **VARIANTS[variant],
        **options,
    }
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=lines, model_writer=model, num_threads=1, minloglevel=2, **options
    )
    return model.getvalue()


def create(model, **keywords):
    return lt.SentencePieceTokenizer.create(io.BytesIO(model), device="cpu", **keywords)
