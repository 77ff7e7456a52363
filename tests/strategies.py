"""Random calls, for property tests."""

from hypothesis import strategies as st
from support import texts

sides = st.sampled_from(["left", "right"])
spaced = st.lists(
    st.sampled_from(["a", "hello", "unaffable", "abab", "中", "한", "."]), max_size=14
).map(" ".join)


@st.composite
def calls(draw):
    rows, pairs = draw(st.integers(1, 3)), draw(st.booleans())
    column = st.lists(texts | spaced, min_size=rows, max_size=rows)
    keywords = {
        "max_length": draw(st.integers(5, 16)),
        "truncation": draw(st.sampled_from([True, "only_first", *["only_second"] * pairs])),
        "padding": draw(st.sampled_from([True, "max_length"])),
        "padding_side": draw(sides),
        "truncation_side": draw(sides),
        **{
            name: draw(st.booleans())
            for name in (
                "add_special_tokens",
                "return_offsets_mapping",
                "return_special_tokens_mask",
                "return_overflowing_tokens",
            )
        },
    }
    if keywords["return_overflowing_tokens"]:
        keywords["stride"] = draw(st.integers(0, 1))
    return [draw(column) for _ in range(1 + pairs)], keywords
