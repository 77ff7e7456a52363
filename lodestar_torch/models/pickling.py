"""Keeps a tokenizer quick to hash for `datasets`, which visits each of its values in Python."""

import operator
import pickle
from collections.abc import Mapping


def pickled_ids(ids: Mapping[str, int]) -> bytes:
    """Returns a vocabulary as one value, which is the same whatever order the mapping has."""
    return pickle.dumps(dict(sorted(ids.items(), key=operator.itemgetter(1))))
