import pickle
from html.parser import HTMLParser

import pytest
from hypothesis import given
from support import SPECIAL, UNCASED, pretrained, pretrained_oracle, small, small_oracle, texts
from unigram import T5, create, trained

import lodestar_torch as lt

ORACLE = small_oracle()


def with_changes(explanation):
    """The text with each change made to it."""
    text = explanation.text
    for (start, end), before, after in reversed(explanation.changes):
        assert text[start:end] == before != after
        text = text[:start] + after + text[end:]
    return text


def assert_words_as_in(oracle, explanation):
    theirs = oracle(explanation.text, add_special_tokens=False, return_offsets_mapping=True)
    words = explanation.words
    assert [i for word in words for i in word.ids] == theirs.input_ids
    assert all(word.pieces == oracle.convert_ids_to_tokens(word.ids) for word in words)
    assert [n for n, word in enumerate(words) for _ in word.ids] == theirs.word_ids()
    assert [word.offset for word in words] == [theirs.word_to_chars(n) for n in range(len(words))]
    assert all(word.text == explanation.text[slice(*word.offset)] for word in words)
    assert all(bool(word.reason) == (oracle.unk_token_id in word.ids) for word in words)


@given(texts)
def test_the_stages_equal_the_oracles(tok, text):
    explanation = tok.explain(text)
    assert_words_as_in(ORACLE, explanation)
    assert with_changes(explanation) == explanation.normalized
    if not any(token in text for token in SPECIAL):
        assert explanation.normalized == ORACLE.backend_tokenizer.normalizer.normalize_str(text)


@pytest.mark.hub
@pytest.mark.parametrize("name", [UNCASED, T5, "FacebookAI/roberta-base"])
def test_real_models(name):
    explanation = pretrained(name).explain(" Héllo\u200b,\t ﬁne  a☃b 中文 مرحبا 😀 isn't ")
    assert_words_as_in(pretrained_oracle(name), explanation)
    assert with_changes(explanation) == explanation.normalized
    assert pickle.loads(pickle.dumps(explanation)) == explanation


def test_changes(tok):
    explanation = tok.explain("É\0a\t[MASK]")
    assert explanation.normalized == "ea [MASK]"
    assert explanation.changes == [((0, 1), "É", "e"), ((1, 2), "\0", ""), ((3, 4), "\t", " ")]


def test_a_callers_normalizer():
    explanation = small(normalizer=lambda text: text.replace("&c", "abc")).explain("&c [SEP] ☃")
    assert (explanation.normalized, explanation.changes) == ("abc [SEP] ☃", [((0, 2), "&c", "abc")])
    assert [word.text for word in explanation.words] == ["abc", "[SEP]", "☃"]


@pytest.mark.parametrize(
    ("word", "reason"),
    [
        ("ab", None),
        ("abb☃", "no piece for '☃' (U+2603)"),
        ("abA", "no piece for 'a' (U+0061) inside a word"),
        ("ba", "no piece for 'b' (U+0062) at the start of a word"),
        ("abbb\0bb", "the word is too long: it has 6 characters, and the limit is 5"),
        ("[UNK]", "the text spells the unknown token itself"),
    ],
)
def test_reasons(word, reason):
    vocabulary = lt.WordPieceVocabulary([*SPECIAL, "a", "##b"])
    tok = lt.BertTokenizer.create(vocabulary, lt.BertOptions(max_input_chars_per_word=5))
    assert [word.reason for word in tok.explain(f"a {word}").words] == [None, reason]


def test_unigrams_reason():
    (word,) = create(trained()).explain("a☃☃b♞").words
    assert word.reason == "no piece for '☃' (U+2603), '♞' (U+265E)"


def test_only_one_text_is_taken(either):
    with pytest.raises(TypeError, match="text must be a str"):
        either.explain(["a"])


def parsed(view):
    """The tags and attribute names of a view's HTML, and its text."""
    names, text = set(), []

    class Parser(HTMLParser):
        def handle_starttag(self, tag, attributes):
            names.update([tag, *dict(attributes)])

        def handle_data(self, data):
            text.append(data)

    Parser().feed(view._repr_html_())
    return names, "".join(text)


def test_text_stays_text_in_every_view():
    markup, plain = '"><i/id=x>', lt.WordPieceVocabulary(["[UNK]", '"><i', "##/id=x>"])
    tok, text = lt.WordPieceTokenizer.create(plain), f"{markup} {markup}\u202e"
    rewriting = lt.WordPieceOptions(normalizer=lambda text: text.replace("<", "<u>"))
    views = [tok.explain(text), tok.profile(text), lt.Comparison({markup: tok.profile(text)})]
    for view in [*views, lt.WordPieceTokenizer.create(plain, rewriting).explain(text)]:
        names, shown = parsed(view)
        assert not names & {"i", "u", "id"}
        assert markup in shown
        assert "\u202e" not in shown + repr(view)


def test_views_of_a_long_text_stay_small(either):
    text = " ".join(f"É{chr(0x4E00 + i)} ☃{i} ab{'a' * (i % 90)}" for i in range(2000))
    for view in (either.explain(text), either.profile([text, "a"])):
        assert len(view._repr_html_()) < 120_000
        assert len(repr(view)) < 20_000


def test_a_comparison_shows_each_profile(tok):
    texts = ["unaffable ☃"] * 3 + ["a " * 100]
    more = tok.with_added_tokens(["unaffable", "☃"])
    comparison = lt.Comparison({"old": tok.profile(texts), "new": more.profile(texts)})
    lines = [line.split() for line in repr(comparison).splitlines()]
    assert lines[:3] == [["old", "new"], ["Rows", "4", "4"], ["Tokens", "120", "114"]]
    assert "Unknown in old: '☃' × 3" in repr(comparison)
    # Three rows fit in 8 tokens. A cut there takes 94 tokens from the fourth.
    assert "0 to 8325.0%78.3%325.0%82.5%" in parsed(comparison)[1]
