"""Checks on single arguments, with messages that say what to pass instead."""

import operator
from typing import Any

from .read import NO_LIMIT


def whole_number(name: str, value: Any, least: int) -> int:
    """Returns an argument as an int of at least `least`, or says what is wrong with it."""
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an int, not {value!r}")
    if value < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    return min(operator.index(value), NO_LIMIT)


def chosen(name: str, value: Any, choices: dict[Any, Any]) -> Any:
    """Returns what an argument's value stands for, or lists the values that it may have."""
    value = getattr(value, "value", value)  # transformers passes its strategies as enums.
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    return choices[value]


def flag(name: str, value: Any) -> bool:
    """Returns an argument that must be True or False."""
    if not isinstance(value, bool):
        raise TypeError(f"{name} must be bool, not {value!r}")
    return value
