"""Hugging Face's exact BERT token ids as padded PyTorch tensors, on CPU and CUDA.

>>> import lodestar_torch as lt
>>> tok = lt.BertTokenizer.from_pretrained("google-bert/bert-base-uncased")
>>> tok(["Hello, world!"], max_length=128).input_ids.tolist()
[[101, 7592, 1010, 2088, 999, 102]]

The call returns a `Batch`, which is ready for `model(**batch)`. `help(Tokenizer)` describes the
methods that all tokenizers share, and `Collator` makes batches for a DataLoader.
"""

from . import _jit  # noqa: F401 (it comes first, to record the other modules as they are imported)
from .batch.batch import Batch, Ragged, Span
from .integrations.collate import Collator
from .text.pre_tokenizer import PreTokenizer
from .tokenizer import Tokenizer
from .tokenizers.bert import BertTokenizer
from .tokenizers.options import BertOptions, WordPieceOptions
from .tokenizers.sentencepiece import SentencePieceTokenizer
from .tokenizers.single import Prefix, Token, TokenIndex
from .tokenizers.wordpiece import WordPieceTokenizer
from .vocab.added import AddedToken
from .vocab.decode import DecodeResult, OperationStatus
from .vocab.files import LoadLimits
from .vocab.sentencepiece import SentencePiece, SentencePieceType, SentencePieceVocabulary
from .vocab.wordpiece import WordPieceVocabulary, load_vocab_txt, load_vocab_txt_async

__version__ = "0.1.0"

__all__ = [
    "AddedToken",
    "Batch",
    "BertOptions",
    "BertTokenizer",
    "Collator",
    "DecodeResult",
    "LoadLimits",
    "OperationStatus",
    "PreTokenizer",
    "Prefix",
    "Ragged",
    "SentencePiece",
    "SentencePieceTokenizer",
    "SentencePieceType",
    "SentencePieceVocabulary",
    "Span",
    "Token",
    "TokenIndex",
    "Tokenizer",
    "WordPieceOptions",
    "WordPieceTokenizer",
    "WordPieceVocabulary",
    "load_vocab_txt",
    "load_vocab_txt_async",
]
