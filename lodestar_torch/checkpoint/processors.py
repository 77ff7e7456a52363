"""Reads tokenizer.json's post-processor as a `Template`, and writes it back."""

from collections.abc import Mapping
from itertools import chain
from typing import Any

from ..text.trie import MOST_IDS
from .folder import Folder
from .template import Frame, Slot, Template

_SHAPES = ("single", "A"), ("pair", "AB")


def _template_of(folder: Folder, processor: dict[str, Any]) -> Template:
    trimming = processor.get("trim_offsets", True), processor.get("add_prefix_space", True)
    match processor["type"], processor.get("processors"):
        case "BertProcessing", _:
            return Template.bert(processor["cls"][1], processor["sep"][1])
        case "RobertaProcessing", _:
            return Template.roberta(processor["cls"][1], processor["sep"][1], *trimming)
        case "TemplateProcessing", _:
            single, pair = (_frame(folder, processor, *shape) for shape in _SHAPES)
            return Template(single, pair)
        case "ByteLevel", _:
            return Template().trimming(*trimming)
        case "Sequence", [only]:
            return _template_of(folder, only)
        case "Sequence", [{"type": "ByteLevel"} as first, {"type": "TemplateProcessing"} as last]:
            own = _template_of(folder, first)
            return _template_of(folder, last).trimming(own.trims_offsets, own.keeps_first_space)
    folder.refuse("post-processor", processor["type"])


def read_template(folder: Folder) -> Template:
    """Returns the template in tokenizer.json, or an empty one if it has none."""
    processor = folder.pipeline.get("post_processor")
    template = Template() if processor is None else _template_of(folder, processor)
    numbers = [
        number
        for frame in (template.single, template.pair)
        for number in (frame.first_type, frame.second_type, *chain.from_iterable(frame.slots))
    ]
    if not all(type(number) is int and 0 <= number < MOST_IDS for number in numbers):
        raise ValueError(f"{folder.name}: the template's ids are not valid")
    return template


def _frame(folder: Folder, processor: dict[str, Any], shape: str, expected: str) -> Frame:
    runs: list[list[Slot]] = [[]]
    order, types = "", []
    for item in processor[shape]:
        if text := item.get("Sequence"):
            order += text["id"]
            types.append(text["type_id"])
            runs.append([])
        else:
            token = item["SpecialToken"]
            runs[-1] += [
                Slot(i, token["type_id"]) for i in processor["special_tokens"][token["id"]]["ids"]
            ]
    if order != expected:
        folder.refuse(f"{shape} template with the texts", order)
    return Frame(tuple(runs[0]), tuple(runs[1] if shape == "pair" else ()), tuple(runs[-1]), *types)


def template_json(template: Template, tokens: Mapping[int, str]) -> dict[str, Any]:
    """Returns the post-processor for a template, given the tokens by id."""
    if template.trims_offsets:
        trimming = {"trim_offsets": True, "add_prefix_space": template.keeps_first_space}
        plain, ends = template.trimming(False, False), [slot.id for slot in template.single.slots]
        if len(ends) == 2 and plain == Template.roberta(ends[0], ends[1], False):
            start, end = ([tokens[i], i] for i in ends)
            return {"type": "RobertaProcessing", "cls": start, "sep": end, **trimming}
        steps = [{"type": "ByteLevel", **trimming}, template_json(plain, tokens)]
        return {"type": "Sequence", "processors": steps}

    def items(frame: Frame, texts: str) -> list[dict[str, Any]]:
        before, between, after = (
            [{"SpecialToken": {"id": tokens[slot.id], "type_id": slot.type_id}} for slot in slots]
            for slots in (frame.before, frame.between, frame.after)
        )
        types = frame.first_type, frame.second_type
        first, *second = (
            {"Sequence": {"id": text, "type_id": types[i]}} for i, text in enumerate(texts)
        )
        return [*before, first, *between, *second, *after]

    used = {tokens[slot.id]: slot.id for slot in template.single.slots + template.pair.slots}
    return {
        "type": "TemplateProcessing",
        "single": items(template.single, "A"),
        "pair": items(template.pair, "AB"),
        "special_tokens": {
            token: {"id": token, "ids": [i], "tokens": [token]} for token, i in used.items()
        },
    }
