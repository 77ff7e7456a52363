"""Hugging Face's exact BERT token ids as padded PyTorch tensors, on CPU and CUDA.

>>> import lodestar_torch as lt
>>> tok = lt.Tokenizer.from_pretrained("google-bert/bert-base-uncased")
>>> tok(["Hello, world!"], max_length=128).input_ids.tolist()
[[101, 7592, 1010, 2088, 999, 102]]

The call returns a `Batch`, which is ready for `model(**batch)`. `help(Tokenizer)` describes the
methods that all tokenizers share, and `Collator` makes batches for a DataLoader.
"""

from . import _jit  # noqa: F401 (it comes first, to record the other modules as they are imported)
from .auto import AutoTokenizer
from .batch.batch import Batch, Ragged, Span
from .bert import BertTokenizer
from .bpe import ByteLevelBPETokenizer
from .checkpoint.files import LoadLimits
from .integrations.chunking import Chunk
from .integrations.collate import Collator
from .integrations.explain import Change, Explanation, Word
from .integrations.files.summary import EncodedFiles
from .integrations.profile import Comparison, Profile, Truncated
from .models.decode import DecodeResult, OperationStatus
from .models.unigram.vocabulary import SentencePiece, SentencePieceType, SentencePieceVocabulary
from .models.wordpiece.options import BertOptions, WordPieceOptions
from .models.wordpiece.vocabulary import WordPieceVocabulary, load_vocab_txt, load_vocab_txt_async
from .runtime.single import Prefix, Token, TokenIndex
from .sentencepiece import SentencePieceTokenizer
from .text.added import AddedToken
from .text.pre_tokenizer import PreTokenizer
from .tokenizer import Tokenizer
from .wordpiece import WordPieceTokenizer

__version__ = "0.2.0"

__all__ = [
    "AddedToken",
    "AutoTokenizer",
    "Batch",
    "BertOptions",
    "BertTokenizer",
    "ByteLevelBPETokenizer",
    "Change",
    "Chunk",
    "Collator",
    "Comparison",
    "DecodeResult",
    "EncodedFiles",
    "Explanation",
    "LoadLimits",
    "OperationStatus",
    "PreTokenizer",
    "Prefix",
    "Profile",
    "Ragged",
    "SentencePiece",
    "SentencePieceTokenizer",
    "SentencePieceType",
    "SentencePieceVocabulary",
    "Span",
    "Token",
    "TokenIndex",
    "Tokenizer",
    "Truncated",
    "Word",
    "WordPieceOptions",
    "WordPieceTokenizer",
    "WordPieceVocabulary",
    "load_vocab_txt",
    "load_vocab_txt_async",
]
