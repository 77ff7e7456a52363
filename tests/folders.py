"""Writes random checkpoint folders, and compares what two tokenizers make of them."""

import base64
import functools
import json

from sentencepiece import sentencepiece_model_pb2
from unigram import trained

import lodestar_torch as lt

ROLES = [f"{role}_token" for role in ("bos", "eos", "unk", "sep", "pad", "cls", "mask")]
FLAGS = ["special", "normalized", "single_word", "lstrip", "rstrip"]
_SPECIAL = "[PAD] [UNK] [CLS] [SEP] [MASK] <s> <pad> </s> <mask> [unused0] [unused1]"
_ORDINARY = "red fox den new é e a b s 中 文 [ ] < > / . , ' ##s ##a ##b ##fox ##文"
_UNIGRAM = "▁ ▁red ▁fox red fox ▁den ▁a a b s é e 中 ▁. . , < > / ' R"
WORD_PIECES = f"{_SPECIAL} {_ORDINARY}".split()
# No two paths through a word score alike, since near-ties are a listed departure.
SCORED = [(piece, -2 - i**0.5) for i, piece in enumerate(_UNIGRAM.split())]
CONTROLS = {"T5": ["<pad>", "</s>", "<unk>"], "XLMRoberta": ["<s>", "<pad>", "</s>", "<unk>"]}
CONTROLS["Camembert"] = ["<s>NOTUSED", "<pad>", "</s>NOTUSED", "<unk>", "<s>", "</s>"]
CONTROLS["Albert"] = ["<pad>", "<unk>", "[CLS]", "[SEP]", "[MASK]", "</s>"]
CONTROLS["DebertaV2"] = ["[PAD]", "[CLS]", "[SEP]", "[UNK]", "<pad>", "</s>"]
MODEL_FILES = {"T5": "spiece.model", "Albert": "spiece.model", "DebertaV2": "spm.model"}
NEW_TOKENS = ["<new>", "vixen", "Red Den", "É", "[e1]", " ab", "\n", "a▁b"]
FRAGMENTS = [
    *["red", "fox", "Red", "FOX", "dens", "é", "e\u0301", "中文", "☃", "ａ", "a", "b", "▁"],
    *[
        " ",
        " ",
        " ",
        " ",
        "  ",
        "\t",
        "\u3000",
        "\x01",
        " .",
        ",",
        " 's",
        "Red  Den",
        "a  b",
        "[mask]",
        "''",
        "12",
    ],
]


@functools.cache
def charsmap():
    model = sentencepiece_model_pb2.ModelProto.FromString(trained())
    return model.normalizer_spec.precompiled_charsmap


def write(folder, name, content):
    (folder / name).write_text(json.dumps(content), encoding="utf-8")


def some(rng, items, most=3):
    return rng.sample(items, rng.randint(0, most))


def maybe(rng, chance, **choices):
    """Each key with that chance, and with one of its values."""
    return {key: rng.choice(values) for key, values in choices.items() if rng.random() < chance}


def flagged(rng, content):
    """An added token's object. tokenizers can panic on one of whitespace that strips."""
    flags = {flag: rng.random() < 0.3 for flag in FLAGS}
    if content.isspace():
        flags |= {"normalized": False, "lstrip": False, "rstrip": False}
    return {"content": content, **flags}


def entry(rng, content):
    return content if rng.random() < 0.7 else flagged(rng, content) | {"__type": "AddedToken"}


def template(rng, start, end):
    def token(pair, type_id=0):
        return {"SpecialToken": {"id": pair[0], "type_id": type_id}}

    first, second = ({"Sequence": {"id": name, "type_id": i}} for i, name in enumerate("AB"))
    return rng.choice(
        [
            None,
            {"type": "BertProcessing", "cls": start, "sep": end},
            {
                "type": "RobertaProcessing",
                **{"cls": start, "sep": end, "trim_offsets": True, "add_prefix_space": False},
            },
            {
                "type": "TemplateProcessing",
                "single": [first, token(end)],
                "pair": [token(start), first, second, token(end, 1)],
                "special_tokens": {
                    name: {"id": name, "ids": [i], "tokens": [name]} for name, i in (start, end)
                },
            },
        ]
    )


def _word_piece_model(rng, folder, config, is_generic, has_pipeline):
    """Unless the class is generic, the file stays within the listed departures."""
    pieces = WORD_PIECES + ["red", "cub"] * (rng.random() < 0.15)
    config |= maybe(
        rng,
        0.5,
        do_lower_case=[True, False],
        strip_accents=[None, True, False],
        tokenize_chinese_chars=[True, False],
    )
    config |= maybe(rng, 0.1, do_basic_tokenize=[True, False], never_split=[None, ["a.b"]])
    config |= maybe(rng, 0.03, word_tokenizer_type=["basic", "mecab"])
    if not has_pipeline or rng.random() < 0.3:
        (folder / "vocab.txt").write_text("\n".join(pieces) + "\n", encoding="utf-8")
    normalizer = {
        "type": "BertNormalizer",
        **{"clean_text": True, "handle_chinese_chars": True, "strip_accents": None},
        "lowercase": True,
    }
    steps = {"normalizer": normalizer, "pre_tokenizer": {"type": "BertPreTokenizer"}}
    for key, name in [("lowercase", "do_lower_case"), ("strip_accents", "strip_accents")]:
        if is_generic or (name in config and "DPR" not in config.get("tokenizer_class", "DPR")):
            normalizer[key] = rng.random() < 0.5
    if is_generic:
        normalizer |= maybe(rng, 0.3, clean_text=[False], handle_chinese_chars=[False])
        steps |= maybe(
            rng,
            0.2,
            normalizer=[None, None, {"type": "NFC"}],
            pre_tokenizer=[None, {"type": "Whitespace"}, {"type": "WhitespaceSplit"}],
        )
    joined = {"type": "WordPiece", "prefix": "##", "cleanup": rng.random() < 0.7}
    model = {
        "type": "WordPiece",
        "unk_token": rng.choice(["[UNK]"] * 4 + ["[unused0]"]),
        "continuing_subword_prefix": "##",
        "max_input_chars_per_word": rng.choice([100, 5]) if is_generic else 100,
        "vocab": {piece: i for i, piece in enumerate(pieces)},
    }
    return pieces, steps | {"decoder": rng.choice([joined, joined, None]), "model": model}


def _metaspace(rng):
    scheme = rng.choice(
        [
            {"add_prefix_space": True},
            *({"prepend_scheme": s} for s in ("always", "always", "never")),
        ]
    )
    return {"type": "Metaspace", "replacement": "▁", "split": rng.random() < 0.8, **scheme}


def _unigram_model(rng, folder, config, family, has_pipeline):
    controls, rules = CONTROLS[family], rng.choice([b"", charsmap()])
    config |= maybe(rng, 0.4, add_prefix_space=[True, False], legacy=[True, False])
    config |= maybe(rng, 0.9, extra_ids=[0, 2]) | maybe(rng, 0.3, do_lower_case=[True, False])
    config |= maybe(rng, 0.3, keep_accents=[True, False], split_by_punct=[True, False])
    unknown = "[UNK]" if family == "DebertaV2" else "<unk>"
    last = ["<extra_id_1>", "<extra_id_0>"] if family == "T5" else ["<mask>"]
    vocabulary = [*((piece, 0.0) for piece in controls), *SCORED, *((p, 0.0) for p in last)]
    if not has_pipeline:
        model = sentencepiece_model_pb2.ModelProto()
        for piece in controls if family in MODEL_FILES else ["<unk>", "<s>", "</s>"]:
            model.pieces.add(piece=piece, score=0, type=2 if piece == unknown else 3)
        model.trainer_spec.unk_id = [entry.piece for entry in model.pieces].index(unknown)
        for piece, score in SCORED:
            model.pieces.add(piece=piece, score=score, type=1)
        model.normalizer_spec.precompiled_charsmap = rules
        name = MODEL_FILES.get(family, "sentencepiece.bpe.model")
        (folder / name).write_bytes(model.SerializeToString())
    normalizers = [
        *[{"type": "Precompiled", "precompiled_charsmap": base64.b64encode(rules).decode()}]
        * bool(rules),
        *[{"type": "Strip", "strip_left": rng.random() < 0.5, "strip_right": rng.random() < 0.7}]
        * (rng.random() < 0.4),
        *[{"type": "Replace", "pattern": {"Regex": " {2,}"}, "content": rng.choice("  ▁")}]
        * (rng.random() < 0.4),
        *[{"type": "Prepend", "prepend": "▁"}] * (rng.random() < 0.05),
        *[{"type": rng.choice(["NFKC", "Lowercase", "Nmt"])}] * (rng.random() < 0.2),
    ]
    if rng.random() < 0.15:
        rng.shuffle(normalizers)
    splitters = [*[{"type": "WhitespaceSplit"}] * (rng.random() < 0.3), _metaspace(rng)]
    if rng.random() < 0.15:
        splitters.insert(rng.randint(0, 2), {"type": "Punctuation", "behavior": "Isolated"})
    return [piece for piece, _ in vocabulary], {
        "normalizer": {"type": "Sequence", "normalizers": normalizers},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": splitters},
        "decoder": _metaspace(rng) if rng.random() < 0.8 else None,
        "model": {"type": "Unigram", "unk_id": controls.index(unknown), "vocab": vocabulary},
    }


def _name_tokens(rng, names, make):
    """Some of the ways to name special tokens, as the keys of one file."""
    keys = {role: make(rng.choice(names)) for role in some(rng, ROLES)}
    keys |= maybe(rng, 0.05, mask_token=[None], pad_token=[None])
    keys |= maybe(rng, 0.2, marker_token=[make(rng.choice(names))])
    keys |= maybe(rng, 0.3, additional_special_tokens=[some(rng, names)])
    named = {rng.choice(["ent_token", "marker_token", "topic"]): rng.choice(names)}
    return keys | maybe(rng, 0.3, extra_special_tokens=[some(rng, names), {}, named])


def write_folder(rng, folder, model):
    """Writes a checkpoint of "WordPiece" or "Unigram". Returns our class for it, and its tokens."""
    families = {
        "WordPiece": {"Bert": "bert", "MPNet": "mpnet", "Electra": "electra", "ConvBert": "bert"}
        | {"DistilBert": "bert", "DPRQuestionEncoder": "dpr"},
        "Unigram": {"T5": "t5", "XLMRoberta": "xlm-roberta", "Camembert": "camembert"}
        | {"Albert": "albert", "DebertaV2": "deberta-v2"},
    }[model]
    family = rng.choice(list(families))
    is_generic = rng.random() < 0.35
    has_pipeline = is_generic or rng.random() < 0.6
    name = "PreTrainedTokenizerFast" if is_generic else f"{family}Tokenizer"
    config, model_config = {}, {"model_type": families[family]}
    place = rng.choice([config, config, config, model_config, None])
    if place is not None:
        place["tokenizer_class"] = name + "Fast" * (not is_generic and rng.random() < 0.3)
    if is_generic and place is None:
        model_config = rng.choice([{}, {"model_type": "nystromformer"}])
    if model_config and (place is not config or rng.random() < 0.5):
        write(folder, "config.json", model_config)

    if model == "WordPiece":
        pieces, pipeline = _word_piece_model(rng, folder, config, is_generic, has_pipeline)
        known, ends = [*pieces[:11], "fox"], ["[CLS]", "[SEP]"]
    else:
        pieces, pipeline = _unigram_model(rng, folder, config, family, has_pipeline)
        known, ends = [*CONTROLS[family], pieces[-1], "fox"], ["<pad>", "</s>"]
    names = known + NEW_TOKENS[:5]
    config |= _name_tokens(rng, names, lambda content: entry(rng, content))
    config |= maybe(
        rng,
        0.2,
        padding_side=["left", "right"],
        truncation_side=["left", "right"],
        model_max_length=[9, int(1e30)],
        max_len=[11],
        clean_up_tokenization_spaces=[True, False],
        model_input_names=[["input_ids", *rest] for rest in (["attention_mask"], [])]
        + [["input_ids", "token_type_ids", "attention_mask"]],
        add_bos_token=[True],
        chat_template=["{{ messages[0].content }}"],
        house_style=[{"colour": "red"}],
    )

    def recorded():
        """Added tokens by id. Those that are new may have ids out of order, or after a gap."""
        new = some(rng, NEW_TOKENS)
        ids = {len(pieces) + i: t for i, t in zip(rng.sample(range(3), 3), new, strict=False)}
        return ids | {pieces.index(token): token for token in some(rng, known, 4)}

    listed = {i: flagged(rng, token) for i, token in sorted(recorded().items())}
    if rng.random() < 0.4:
        other = {i: flagged(rng, token) for i, token in recorded().items()}
        config["added_tokens_decoder"] = listed if rng.random() < 0.6 else other
    if rng.random() < 0.3:
        # These are normalized, and tokenizers never returns from one that normalizes to nothing.
        write(folder, "added_tokens.json", {t: i for i, t in recorded().items() if t.strip()})
    if rng.random() < 0.5:
        old = _name_tokens(rng, names, lambda text: rng.choice([text, flagged(rng, text)]))
        write(folder, "special_tokens_map.json", old)
    if rng.random() < 0.1:
        (folder / "chat_template.jinja").write_text("{{ messages | length }}")
    if has_pipeline:
        padding = {"strategy": {"Fixed": 7}, "direction": rng.choice(["Left", "Right"])}
        padding |= {"pad_id": 1, "pad_type_id": 0, "pad_token": rng.choice(known)}
        cutting = {"direction": "Left", "max_length": 6, "strategy": "LongestFirst", "stride": 0}
        pipeline |= {
            "version": "1.0",
            "padding": rng.choice([None, padding]),
            "truncation": rng.choice([None, None, cutting]),
            "added_tokens": [{"id": i, **token} for i, token in listed.items()],
            "post_processor": template(rng, *([token, pieces.index(token)] for token in ends)),
        }
        write(folder, "tokenizer.json", pipeline)
    write(folder, "tokenizer_config.json", config)
    kind = lt.BertTokenizer if model == "WordPiece" else lt.SentencePieceTokenizer
    return kind, known + NEW_TOKENS


def random_texts(rng, tokens, count=8):
    parts = FRAGMENTS * 2 + tokens
    return ["".join(rng.choices(parts, k=rng.randint(0, 12))) for _ in range(count)]


def results(tok, texts):
    """All that is compared of a tokenizer in transformers' shape."""
    pads = tok.pad_token is not None
    singles = tok(texts, padding=pads, verbose=False)
    return {
        "vocabulary": tok.get_vocab(),
        "added": {
            # Whether a token is special shows in the decoded text. This flag can be outdated.
            i: token.__getstate__() | {"special": None}
            for i, token in tok.added_tokens_decoder.items()
        },
        "roles": tok.special_tokens_map,
        "extras": tok.extra_special_tokens,
        "names": tok.model_input_names,
        "limit": tok.model_max_length,
        "chat": tok.chat_template,
        "kept": tok.init_kwargs.get("house_style"),
        "singles": dict(singles),
        "pairs": dict(tok(texts, texts[::-1], padding=pads, truncation=True, max_length=12)),
        "decoded": [tok.batch_decode(singles["input_ids"], skip) for skip in (False, True)],
    }


def spells_stale(oracle):
    """tokenizers goes on decoding a token as normalized once any entry for it was normalized."""
    return any(
        not token.normalized and oracle.convert_ids_to_tokens(i) != token.content
        for i, token in oracle.added_tokens_decoder.items()
    )
