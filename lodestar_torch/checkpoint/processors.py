"""Reads tokenizer.json's post-processor as a `Template`, and writes it back."""

from collections.abc import Mapping
from itertools import chain
from typing import Any

from ..text.trie import MOST_IDS
from .folder import Folder
from .template import Frame, Slot, Template


def read_template(folder: Folder) -> Template:
    """Returns the template in tokenizer.json, or an empty one if it has none."""
    processor = folder.pipeline.get("post_processor")
    if processor is None:
        return Template()
    if processor["type"] == "BertProcessing":
        template = Template.bert(processor["cls"][1], processor["sep"][1])
    elif processor["type"] == "RobertaProcessing":
        template = Template.roberta(
            processor["cls"][1], processor["sep"][1], processor.get("trim_offsets", True)
        )
    elif processor["type"] == "TemplateProcessing":
        template = Template(
            _frame(folder, processor, "single", "A"), _frame(folder, processor, "pair", "AB")
        )
    else:
        folder.refuse("post-processor", processor["type"])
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
        [start], [end] = template.single.before, template.single.after
        ends = {"cls": [tokens[start.id], start.id], "sep": [tokens[end.id], end.id]}
        return {
            "type": "RobertaProcessing",
            **ends,
            "trim_offsets": True,
            "add_prefix_space": False,
        }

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
