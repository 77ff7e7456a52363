"""Provides an attribute that is worked out at first use, in a way that is safe across a fork."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

Value = TypeVar("Value")


class lazy(Generic[Value]):
    """This is `functools.cached_property` without the lock that it has in Python 3.11.

    Loading a kernel takes long enough for another thread to fork, and the child would find that
    lock held for ever.
    """

    def __init__(self, make: Callable[[Any], Value]) -> None:
        self._make = make

    def __get__(self, instance: Any, _: Any = None) -> Value:
        if instance is None:
            return self  # type: ignore[return-value]
        return vars(instance).setdefault(self._make.__name__, self._make(instance))
