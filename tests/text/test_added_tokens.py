import random

import pytest
import tokenizers
from hypothesis import given
from hypothesis import strategies as st
from support import IDS, SPECIAL, assert_same, examples_for, small, small_oracle, texts

import lodestar_torch as lt

PARTS = ["ab", "a", "B", "É", "_", " ", "  ", "<", ">", "中", "—", "‿", "д", "\n", "\u200b", "😀"]
snippets = st.lists(st.sampled_from(PARTS), min_size=1, max_size=3).map("".join)
# The oracle panics on a token that normalizes to nothing, or that stripping can swallow.
contents = snippets.filter(lambda content: content.strip(" \n\u200b") == content)
flags = st.fixed_dictionaries(
    dict.fromkeys(["special", "normalized", "single_word", "lstrip", "rstrip"], st.booleans())
)


def test_any_flags(where):
    base = small(where)

    @examples_for(where)
    @given(
        st.lists(
            st.tuples(contents, flags),
            min_size=1,
            max_size=4,
            unique_by=lambda token: token[0].lower().replace("\n", " ").replace("\u200b", ""),
        ),
        st.data(),
    )
    def check(tokens, data):
        if any("中" in content and flag["normalized"] for content, flag in tokens):
            tokens = [
                (content, flag | {"lstrip": False, "rstrip": False}) for content, flag in tokens
            ]
        tok, oracle = (
            base.with_added_tokens(lt.AddedToken(c, **f) for c, f in tokens),
            small_oracle(),
        )
        oracle.backend_tokenizer.add_tokens([tokenizers.AddedToken(c, **f) for c, f in tokens])
        parts = st.sampled_from([*PARTS, "[SEP]", *(content for content, _ in tokens)])
        batch = data.draw(
            st.lists(st.lists(parts, max_size=40).map("".join), min_size=1, max_size=3)
        )
        assert_same(tok, oracle, batch, return_offsets_mapping=True)
        assert_same(
            tok,
            oracle,
            batch,
            max_length=5,
            truncation_side=data.draw(st.sampled_from(["left", "right"])),
        )

    check()


@pytest.mark.parametrize("normalized", [True, False])
@pytest.mark.parametrize("side", ["lstrip", "rstrip"])
@pytest.mark.parametrize("content", ["a b a", "a.b", "ab", "B A", " a"])
def test_tokens_across_the_cuts_of_a_long_text(content, side, normalized):
    rng, oracle = random.Random(0), small_oracle()
    flags = {"normalized": normalized, side: True, "single_word": True}
    tok = small().with_added_tokens([lt.AddedToken(content, **flags)])
    oracle.add_tokens([tokenizers.AddedToken(content, **flags)])
    batch = [
        "".join(rng.choices(["a b ", "a.b", " ", "ab", "_", "   "], k=size))
        for size in (9000, 300, 301)
    ]
    assert_same(tok, oracle, batch, return_offsets_mapping=True)
    for max_length in range(3, 40):
        for end in ("left", "right"):
            assert_same(tok, oracle, batch[1:], max_length=max_length, truncation_side=end)


def test_thousands_of_tokens():
    rng, oracle = random.Random(0), small_oracle()
    words = list(
        dict.fromkeys("".join(rng.choices("abcdefgд", k=rng.randint(3, 7))) for _ in range(5000))
    )
    oracle.add_tokens(words)
    assert_same(
        small().with_added_tokens(words),
        oracle,
        [" ".join(rng.choices(words, k=50)).replace("a ", "")] * 2,
    )


def test_adding_tokens_leaves_the_old_tokenizer_alone(tok):
    new = tok.with_added_tokens(["newword", "hello", "[SEP]"]).with_added_tokens(
        "<x>", special=True
    )
    size = tok.vocabulary_size
    assert new.encode_to_ids("NewWord<x><X>hellothe", False)[:2] == [size, size + 1]
    assert (new.vocabulary_size, tok.token_to_id("newword")) == (size + 2, None)
    assert (
        new.decode([size, size + 1, IDS["[SEP]"], IDS["hello"]], skip_special_tokens=True)
        == "newword hello"
    )


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"apply_basic_tokenization": False},
        {
            "pre_tokenizer": lt.PreTokenizer.whitespace({"[CLS]": IDS["[CLS]"]}),
            "lower_case_before_tokenization": False,
        },
        {"pre_tokenizer": lt.PreTokenizer.from_pattern(r"\[\w+\]|\w+"), "normalizer": str.upper},
        {"pre_tokenizer": lt.PreTokenizer.word_or_non_word()},
    ],
)
def test_no_text_yields_a_control_id(where, options):
    tok = small(where, split_on_special_tokens=False, **options)
    control = {IDS[token] for token in SPECIAL if token != "[UNK]"}

    @examples_for(where)
    @given(
        texts | st.lists(st.sampled_from([*SPECIAL, "[sep]", " "])).map("".join),
        st.booleans(),
        st.booleans(),
    )
    def check(text, normalize, split):
        ids = tok.encode_to_ids(
            text, False, consider_normalization=normalize, consider_pre_tokenization=split
        )
        assert not control & set(ids)

    check()


def test_special_tokens_as_plain_text_match_the_oracle():
    oracle = small_oracle(split_special_tokens=True)
    oracle.add_tokens([tokenizers.AddedToken("EP", normalized=False)])
    tok = small(split_on_special_tokens=False).with_added_tokens(
        [lt.AddedToken("EP", normalized=False)]
    )
    assert_same(tok, oracle, ["a [SEP] EP[MASK]"], return_offsets_mapping=True)


@pytest.mark.parametrize("trims", [False, True])
@pytest.mark.parametrize(
    ("content", "flags"),
    [
        ("\n", {"normalized": False}),
        ("\n", {"normalized": False, "rstrip": True}),
        ("\n", {"normalized": False, "lstrip": True, "rstrip": True}),
        ("\n", {"lstrip": True, "rstrip": True}),
        ("  ", {"normalized": False, "lstrip": True}),
        ("the", {"lstrip": True, "rstrip": True}),
        ("中", {}),
        ("—", {"rstrip": True}),
    ],
)
def test_tokens_that_are_whitespace_or_strip_it(tmp_path, content, flags, trims):
    oracle = small_oracle()
    oracle.add_tokens([tokenizers.AddedToken(content, **flags)])
    oracle.backend_tokenizer.post_processor = tokenizers.processors.RobertaProcessing(
        ("[SEP]", IDS["[SEP]"]), ("[CLS]", IDS["[CLS]"]), trims, add_prefix_space=False
    )
    oracle.backend_tokenizer.save(str(tmp_path / "tokenizer.json"))
    tok = lt.BertTokenizer.from_pretrained(tmp_path, device="cpu")
    rng, parts = random.Random(0), ["a", "the", "中", "—", " ", "\n", "\n", "\u200b", "\u3000"]
    batch = ["".join(rng.choices(parts, k=8)) for _ in range(200)]
    assert_same(tok, oracle, batch, return_offsets_mapping=True)
