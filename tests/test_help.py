"""What `help()` and the error messages tell a user."""

import copy
import dataclasses
import enum
import inspect
import pickle
import pydoc
import re

import pytest
from support import IDS, PIECES, hub_folder, small
from unigram import T5, XLM_R, create, trained

import lodestar_torch as lt
from lodestar_torch.transformers_names import OUR_NAMES

ROLES = ["unknown", "padding", "separator", "classification", "masking"]


def members(cls):
    """Yields the public members, and the call, that the package gives a class."""
    for owner in cls.__mro__:
        if owner.__module__.startswith("lodestar_torch"):
            for name, member in vars(owner).items():
                if name == "__call__" or (not name.startswith("_") and name in dir(cls)):
                    yield name, getattr(member, "__func__", member)


def unmentioned(names, doc):
    return [name for name in names if not re.search(rf"\b{name}\b", doc)]


def arguments(function):
    return [name for name in inspect.signature(function).parameters if name not in ("self", "cls")]


@pytest.mark.parametrize("name", lt.__all__)
def test_every_public_name_is_documented(name):
    public = getattr(lt, name)
    # A dataclass or a named tuple without a docstring gets its signature as one.
    assert public.__doc__
    assert not public.__doc__.startswith(f"{name}(")
    if not inspect.isclass(public):
        assert unmentioned(arguments(public), public.__doc__) == []
        return
    described = [*public.__members__] if issubclass(public, enum.Enum) else []
    if dataclasses.is_dataclass(public):
        described += [field.name for field in dataclasses.fields(public)]
    elif "__init__" in vars(public) and public is not lt.Tokenizer:
        described += [] if issubclass(public, enum.Enum) else arguments(public)
    for member_name, member in members(public):
        if inspect.isfunction(member):
            assert member.__doc__, member_name
            assert unmentioned(arguments(member), member.__doc__) == [], member_name
        elif isinstance(member, property):
            assert member.__doc__, member_name
        else:
            described.append(member_name)
    assert unmentioned(described, " ".join(base.__doc__ or "" for base in public.__mro__)) == []


def test_the_call_has_an_entry_for_every_keyword():
    section = inspect.getdoc(lt.Tokenizer.__call__).split("Args:")[1].split("Returns:")[0]
    assert re.findall(r"^    (\w+):", section, re.MULTILINE) == arguments(lt.Tokenizer.__call__)


@pytest.mark.parametrize(
    "cls",
    [lt.BertTokenizer, lt.WordPieceTokenizer, lt.SentencePieceTokenizer, lt.ByteLevelBPETokenizer],
)
def test_help_shows_each_class_its_own_loading_keywords(cls):
    with pytest.raises(TypeError, match=f"{cls.__name__} has no option 'colour'") as error:
        cls.from_pretrained("nowhere", colour=1)
    options = str(error.value).split("its options are ")[1].split(", ")
    assert unmentioned(options, cls.__doc__ + cls.from_pretrained.__doc__) == []


def test_loading_with_the_wrong_class():
    with pytest.raises(TypeError, match="has no option 'options'"):
        lt.SentencePieceTokenizer.from_pretrained("nowhere", lt.BertOptions())


@pytest.mark.parametrize("method", ["encode_to_ids", "decode", "encode_ragged"])
def test_errors_name_a_public_class(either, method):
    with pytest.raises(TypeError, match=rf"^Tokenizer\.{method}\(\) got an unexpected keyword"):
        getattr(either, method)("a", colour=1)


def roles_of(tok):
    return [(getattr(tok, f"{role}_token"), getattr(tok, f"{role}_token_id")) for role in ROLES]


def test_special_tokens_of_bert():
    expected = [(token, IDS[token]) for token in ("[UNK]", "[PAD]", "[SEP]", "[CLS]", "[MASK]")]
    assert roles_of(small()) == expected
    without_mask = lt.BertTokenizer.create(lt.WordPieceVocabulary(PIECES[:4]))
    assert roles_of(without_mask) == [*expected[:4], ("[MASK]", None)]


@pytest.mark.parametrize(("piece", "padding"), [("[PAD]", ("[PAD]", 2)), ("b", (None, None))])
def test_special_tokens_of_plain_wordpiece(piece, padding, tmp_path):
    tok = lt.WordPieceTokenizer.create(lt.WordPieceVocabulary(["a", "[UNK]", piece]))
    tok.save_pretrained(tmp_path)
    expected = [("[UNK]", 1), padding, *[(None, None)] * 3]
    assert roles_of(tok) == roles_of(lt.WordPieceTokenizer.from_pretrained(tmp_path)) == expected


def test_special_tokens_of_a_bare_unigram_model():
    assert roles_of(create(trained())) == [("<unk>", 0), *[(None, None)] * 4]


@pytest.mark.hub
@pytest.mark.parametrize("name", [T5, XLM_R])
def test_special_tokens_equal_transformers(name):
    from transformers import AutoTokenizer

    theirs = AutoTokenizer.from_pretrained(hub_folder(name))
    assert roles_of(lt.SentencePieceTokenizer.from_pretrained(hub_folder(name))) == [
        (getattr(theirs, f"{role}_token"), getattr(theirs, f"{role}_token_id"))
        for role in ("unk", "pad", "sep", "cls", "mask")
    ]


def test_a_transformers_name_gives_ours(either):
    for theirs, ours in OUR_NAMES.items():
        with pytest.raises(AttributeError, match=re.escape(f"{theirs!r}; use {ours}.")):
            getattr(either, theirs)
        assert not hasattr(either, theirs)
        assert not ours.isidentifier() or hasattr(either, ours) or ours in lt.__all__


def test_transformers_names_leave_the_rest_alone(either):
    # With either of these, CPython would look every attribute up more slowly.
    assert not hasattr(type(either), "__getattr__")
    assert type(either).__getattribute__ is object.__getattribute__
    assert not OUR_NAMES.keys() & {*dir(either), *dir(type(either))}
    assert "pad_token_id" not in pydoc.render_doc(type(either), renderer=pydoc.plaintext)
    for twin in (pickle.loads(pickle.dumps(either)), copy.deepcopy(either)):
        assert twin.encode_to_ids("ab") == either.encode_to_ids("ab")


def test_a_subclass_may_define_a_transformers_name():
    class Mine(lt.BertTokenizer):
        pad_token_id = lt.BertTokenizer.padding_token_id

    class Derived(Mine):
        pass

    tok = Derived.create(lt.WordPieceVocabulary(PIECES))
    assert tok.pad_token_id == IDS["[PAD]"]
    assert "pad_token_id" in dir(tok)
