from html.parser import HTMLParser

from support import IDS, PIECES


def chips(batch):
    """Each chip's class, title and text; and every tag on the page."""
    found, tags = [], set()

    class Parser(HTMLParser):
        def handle_starttag(self, tag, attributes):
            tags.add(tag)
            self.attributes = dict(attributes)

        def handle_data(self, data):
            if self.lasttag == "span" and data.strip():
                found.append((self.attributes["class"], self.attributes["title"], data))

    Parser().feed(batch._repr_html_())
    return found, tags


def test_kinds_of_piece_are_told_apart(tok):
    batch = tok(["unable Z9", "a b c d e"])
    kinds = {
        "[CLS]": "special",
        "un": "word",
        "##able": "more",
        "[UNK]": "unknown",
        "[SEP]": "special",
    }
    expected = [(kind, f"id {IDS[piece]}", piece) for piece, kind in kinds.items()]
    assert chips(batch)[0][1:7] == [*expected, ("padding", "id 0", "padding × 2")]
    assert "14% padding" in batch._repr_html_()


def test_text_stays_text(tok):
    hostile = '"><script>x</script>'
    new = tok.with_added_tokens([hostile])
    found, tags = chips(new(hostile))
    assert (found[2][2], tags) == (hostile, {"style", "div", "b", "span"})


def test_a_large_batch_stays_small(tok):
    assert len(tok(["hello " * 500] * 1000)._repr_html_()) < 40_000


def test_dir_lists_the_tensors_and_no_internals(tok):
    batch = tok("a", return_offsets_mapping=True)
    batch["labels"] = batch["not a name"] = batch.input_ids
    listed = {name for name in dir(batch) if not name.startswith("__")}
    assert {*batch, "to", "word_ids", "indices", "keys"} - listed == {"not a name"}
    assert not [name for name in listed if name.startswith("_") or not hasattr(batch, name)]
    assert not listed & {"alignment", "hold_planes"}


def test_plain_reprs(tok):
    assert repr(tok) == f"BertTokenizer({len(PIECES)} tokens, model_max_length=None, device='cpu')"
    assert (
        repr(tok("a", return_token_type_ids=False))
        == "Batch(input_ids=int64[1, 3], attention_mask=int64[1, 3], on cpu)"
    )
