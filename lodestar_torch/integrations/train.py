"""Trains a new vocabulary on any iterable of texts."""

from typing import Any

from ..models.base import Spec
from ..models.wordpiece.model import WordPiece
from ..models.wordpiece.train import Trainer
from ..runtime.pipeline import Pipeline
from ..text.arguments import whole_number
from ..text.inputs import Inputs
from .rows import progress_bar, read_all


def train(
    pipeline: Pipeline, texts: Any, vocabulary_size: int, is_split: bool, progress: bool
) -> Spec[Any]:
    """Implements `Tokenizer.train_new`, and returns the new tokenizer's spec."""
    if not isinstance(model := pipeline.spec.model, WordPiece):
        raise TypeError(
            f"train_new trains only WordPiece, and this tokenizer's model is "
            f"{type(model).__name__}; start from a tokenizer such as BERT's"
        )
    size = whole_number("vocabulary_size", vocabulary_size, 1)
    trainer = Trainer(pipeline.spec, size)

    def count(inputs: Inputs) -> int:
        words = pipeline.pack_words(inputs, pipeline.request(inputs.shape)).words()
        trainer.count(words)
        return len(words.text)

    read_all(texts, None, is_split, progress, count)
    with progress_bar(size, "token", progress) as bar:
        return trainer.finish(bar.update)
