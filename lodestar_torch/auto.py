"""`AutoTokenizer`, the one line that switches a transformers program to this package."""

import os
from typing import TYPE_CHECKING, Any

from .tokenizer import Tokenizer

if TYPE_CHECKING:
    from .integrations.transformers import TransformersTokenizer


class AutoTokenizer:
    """Takes the place of `transformers.AutoTokenizer`, and needs transformers to be installed.

    >>> from lodestar_torch import AutoTokenizer
    >>> tokenizer = AutoTokenizer.from_pretrained("google-bert/bert-base-uncased")
    >>> tokenizer("Hello, world!")["input_ids"]
    [101, 7592, 1010, 2088, 999, 102]
    """

    @staticmethod
    def from_pretrained(
        pretrained_model_name_or_path: str | os.PathLike[str], *inputs: Any, **keywords: Any
    ) -> "TransformersTokenizer":
        """Loads transformers' own class for a checkpoint, with this package encoding and decoding.

        Args:
            pretrained_model_name_or_path: A model's name on the Hugging Face Hub, or a folder.
            *inputs, **keywords: Whatever `transformers.AutoTokenizer.from_pretrained` takes, such
                as `do_lower_case`, `add_prefix_space`, `subfolder` or a special token.

        Returns:
            A `PreTrainedTokenizerFast` with transformers' defaults and results.

        Raises:
            ValueError: The checkpoint has a class, a step or a setting that is not supported.
            OSError: transformers cannot find the checkpoint.
            ImportError: transformers is not installed.
        """
        import transformers

        from .integrations.transformers import load

        name = pretrained_model_name_or_path
        return load(transformers.AutoTokenizer, Tokenizer, name, inputs, keywords)  # type: ignore[type-abstract]


def __getattr__(name: str) -> type:
    """Gives the adapter's class for each of transformers' classes, so that pickle finds it here."""
    if "Tokenizer" not in name:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from .integrations.transformers import adapter_class

    return adapter_class(name, Tokenizer)
