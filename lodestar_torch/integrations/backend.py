"""Wraps the adapter's `tokenizers.Tokenizer`, so that no change to it goes unnoticed.

Comparing the whole backend at each call would take far longer than tokenizing a text. So the
wrapper sees each assignment and each method that changes it. A part such as the normalizer can also
be changed in place, so once a part has been in a caller's hands, every call compares its settings.
"""

import functools
import inspect
import io
import pickle
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import tokenizers
from tokenizers import models, normalizers

from .._jit.lazy import lazy

if TYPE_CHECKING:
    from ..tokenizer import Tokenizer

_TEXT_PARTS = ("model", "normalizer", "pre_tokenizer", "decoder")
_PARTS = (*_TEXT_PARTS, "post_processor")
_TOKENS = "tokens"  # This stands for the added tokens and the number of pieces.
_ADDS_TOKENS = ("add_tokens", "add_special_tokens")
_TRAINS = ("train", "train_from_iterator")
_WRITES_JSON = ("to_str", "save")
# A character map is too large to compare at each call. SentencePiece's maps all differ on this.
_CHARSMAP_PROBE = "A\x01\tｆ"


@functools.cache
def _setting_names(kind: type) -> list[str]:
    names = (name for name, member in vars(kind).items() if inspect.isgetsetdescriptor(member))
    return sorted(name for name in names if not name.startswith("_"))  # Their order is random.


def _settings(part: Any) -> Any:
    """Returns a part's settings. A model's pieces cannot change in place, and are left out."""
    if isinstance(part, models.Model):
        kind: type = type(part)
        return [getattr(part, name) for name in _setting_names(kind)]
    try:
        return part if part is None else part.__getstate__()
    except Exception as error:  # A step that is written in Python raises a plain `Exception`.
        raise ValueError(f"a step of the backend is not supported: {error}") from error


def _quick_settings(part: Any) -> Any:
    """Does the same as `_settings` in a few microseconds, by only probing a character map."""
    is_sequence = isinstance(part, normalizers.Sequence)
    return [
        step.normalize_str(_CHARSMAP_PROBE)
        if isinstance(step, normalizers.Precompiled)
        else _settings(step)
        for step in (map(part.__getitem__, range(len(part))) if is_sequence else [part])
    ]


@dataclass
class _PickledQuickly:
    """Unpickles as its content, which Python's own pickler writes whatever pickler is in use."""

    content: Any

    def __reduce__(self) -> tuple[Any, ...]:
        pickler = pickle.Pickler(stream := io.BytesIO())
        pickler.fast = True  # The bytes then do not depend on which equal objects are the same one.
        pickler.dump(self.content)
        return pickle.loads, (stream.getvalue(),)


class WatchedBackend:
    """Behaves as the backend that it wraps, and drops what was built from it when it changes.

    Args:
        origin: A tokenizer with the backend's model and rules for text. It may know more than the
            backend can hold, such as the types of pieces.
        unwritable: If Hugging Face's format cannot hold `origin`, this says why. The backend then
            only keeps the tokens and the template.
    """

    _OWN = ("raw", "unwritable", "_origin", "_origin_settings", "_lent", "_built", "_seen")

    def __init__(
        self,
        raw: tokenizers.Tokenizer,
        origin: "Tokenizer[Any] | None" = None,
        unwritable: str | None = None,
        origin_settings: list[Any] | None = None,
    ) -> None:
        self.raw, self.unwritable, self._origin = raw, unwritable, origin
        self._origin_settings = origin_settings or (origin and self._text_settings())
        # These run for each token, and `__getattr__` would take longer than they do.
        vars(self).update(token_to_id=raw.token_to_id, id_to_token=raw.id_to_token)
        self._lent: tuple[str, ...] = ()  # These parts have been in a caller's hands.
        self._built: Any = None
        self._seen: dict[str, Any] = {}  # Each part had these settings when `_built` was made.

    @classmethod
    def shared(cls, raw: tokenizers.Tokenizer) -> Self:
        """Wraps a backend that its owner can still change directly, so each call compares it."""
        backend = cls(raw)
        backend._lent = (*_PARTS, _TOKENS)
        return backend

    def __reduce__(self) -> tuple[Any, ...]:
        # Nothing here changes with use, so `datasets` finds the same hash each time. Its pickler
        # takes a lambda, which an unwritable origin may hold, but takes seconds for a vocabulary.
        origin = self._origin if self.unwritable else _PickledQuickly(self._origin)
        return type(self), (self.raw, origin, self.unwritable, self._origin_settings)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """`isinstance` believes this. The backend's class cannot be inherited from."""
        return tokenizers.Tokenizer

    def __repr__(self) -> str:
        return repr(self.raw)

    def __dir__(self) -> list[str]:
        return dir(self.raw)

    def __getattr__(self, name: str) -> Any:
        if name in _WRITES_JSON and self.unwritable:
            raise ValueError(self.unwritable)
        value = getattr(self.raw, name)
        if name in _PARTS:
            self._lend(name)
        elif name in _ADDS_TOKENS or name in _TRAINS:
            return functools.partial(self._change, name, value)
        return value

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self._OWN:
            super().__setattr__(name, value)
        elif name in _PARTS:
            self._lend(name)
            self._change(name, setattr, self.raw, name, value)
        else:
            setattr(self.raw, name, value)

    def _lend(self, name: str) -> None:
        if name not in self._lent:
            self._lent += (name,)

    def _change(self, name: str, action: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
        result = action(*args, **keywords)
        self._built = None
        if name == "model" or name in _TRAINS:
            self._origin = None
            vars(self).pop("has_gaps", None)
        return result

    @lazy
    def has_gaps(self) -> bool:
        """Whether some id below the model's highest belongs to no piece."""
        model, ids = self.raw.model, range(self.raw.get_vocab_size(False))
        return not isinstance(model, models.Unigram) and None in map(model.id_to_token, ids)

    def _text_settings(self) -> list[Any]:
        return [_settings(getattr(self.raw, name)) for name in _TEXT_PARTS]

    def origin(self) -> "Tokenizer[Any] | None":
        """Returns the origin, unless the model or a rule for text has changed since."""
        return self._origin if self._origin_settings == self._text_settings() else None

    def become(self, other: "WatchedBackend") -> None:
        """Takes on another backend's content, so that references to this one stay good."""
        vars(self).update(vars(other), has_gaps=other.has_gaps)

    def _look_at(self, name: str) -> Any:
        if name == _TOKENS:
            return self.raw.get_vocab_size(False), self.raw.get_added_tokens_decoder()
        return _quick_settings(getattr(self.raw, name))

    def cached(self, build: Callable[[], Any]) -> Any:
        """Returns what `build` made of the backend, and calls it anew after any change."""
        built = self._built
        for name in self._lent:
            if built and self._look_at(name) != self._seen[name]:
                built = self._built = None
        if built is None:
            built = build()
            self._seen = {name: self._look_at(name) for name in (*_PARTS, _TOKENS)}
            self._built = built
        return built
