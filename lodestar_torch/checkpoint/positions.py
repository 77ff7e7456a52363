"""Where a checkpoint's model starts to number a row's positions. Packed batches must say so."""

from collections.abc import Mapping
from typing import Any

# A save has no config.json, so it keeps the number under this key if the class implies another.
FIRST_POSITION_KEY = "position_ids_start"

# These types of model start just past their padding id, and all others start at 0.
_MODEL_TYPES = (
    "camembert data2vec-text esm ibert layoutlmv3 lilt longformer luke markuplm mpnet roberta "
    "roberta-prelayernorm xlm-roberta xlm-roberta-xl xmod"
)
_CLASSES = (
    "CamembertTokenizer LongformerTokenizer MPNetTokenizer RobertaTokenizer XLMRobertaTokenizer"
)


def first_position_of_class(class_name: str, padding_id: int) -> int:
    """Returns the first position of the model that a tokenizer class is named after."""
    return padding_id + 1 if class_name in _CLASSES.split() else 0


def first_position(
    model_config: Mapping[str, Any], settings: Mapping[str, Any], class_name: str, padding_id: int
) -> int:
    """Goes by config.json if there is one, since some BERT models use XLM-R's tokenizer."""
    if not (model_type := model_config.get("model_type")):
        return settings.get(FIRST_POSITION_KEY, first_position_of_class(class_name, padding_id))
    if model_type not in _MODEL_TYPES.split():
        return 0
    own_id = model_config.get("pad_token_id")
    return (padding_id if own_id is None else own_id) + 1
