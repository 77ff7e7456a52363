"""What each of transformers' tokenizer classes adds to the files, and which a checkpoint gets."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from .folder import Folder
from .template import Template


@dataclass(frozen=True, kw_only=True)
class TokenizerClass:
    """The habits of one class.

    Attributes:
        model: The type of model that it holds, or None if it holds any.
        model_file: Where it looks for the model if there is no tokenizer.json.
        roles: The special tokens that it names unless the config does.
        frame: Makes its template from the ids of `frame_roles`. None keeps tokenizer.json's.
        frame_settings: The config's keys that `frame` also takes, as keywords.
        rebuilds: It takes only the vocabulary from tokenizer.json, and makes the rest anew.
        unknown_id: The id that it gives to unknown text, whatever the files say.
        has_sentinels: Its extra special tokens are `<extra_id_0>` and so on, unless others are.
        strips_before_mask: It makes objects of plain strings, and gives the mask's `lstrip`.
        always_lowercases: It drops `do_lower_case=False`, and even writes that by mistake.
        reads_prefix_space: It honours `add_prefix_space`.
        lists_types_last: Its input names end with `token_type_ids`.
        has_own_steps: It builds Unigram's normalizer and pre-tokenizer from its own settings.
        prefers_file_template: tokenizer.json's template, if there is one, replaces its own.
        extras: The extra special tokens that it names unless the files do.
        mask_flags: The flags that it gives to a mask token that is a plain string.
    """

    name: str
    model: str | None = None
    model_file: str = ""
    roles: Mapping[str, str] = field(default_factory=dict)
    frame: Callable[..., Template] | None = None
    frame_roles: tuple[str, ...] = ()
    frame_settings: tuple[str, ...] = ()
    rebuilds: bool = True
    takes_token_type_ids: bool = False
    unknown_id: int | None = None
    has_sentinels: bool = False
    strips_before_mask: bool = False
    always_lowercases: bool = False
    reads_prefix_space: bool = False
    lists_types_last: bool = False
    has_own_steps: bool = False
    prefers_file_template: bool = False
    extras: tuple[str, ...] = ()
    mask_flags: Mapping[str, bool] = field(default_factory=dict)

    def template(self, role_ids: Mapping[str, int], config: Mapping[str, Any]) -> Template | None:
        """Returns the class's own template, or None if it has none or lacks a token for it."""
        if self.frame is None or not role_ids.keys() >= set(self.frame_roles):
            return None
        settings = {key: config[key] for key in self.frame_settings if key in config}
        return self.frame(*(role_ids[role] for role in self.frame_roles), **settings)


_ROBERTA_ROLES = {
    **dict.fromkeys(("bos_token", "cls_token"), "<s>"),
    **dict.fromkeys(("eos_token", "sep_token"), "</s>"),
    **{"unk_token": "<unk>", "pad_token": "<pad>", "mask_token": "<mask>"},
}
GENERIC = TokenizerClass(name="PreTrainedTokenizerFast", rebuilds=False)
BERT = TokenizerClass(
    name="BertTokenizer",
    model="WordPiece",
    model_file="vocab.txt",
    roles={f"{role}_token": f"[{role.upper()}]" for role in ("unk", "sep", "pad", "cls", "mask")},
    frame=Template.bert,
    frame_roles=("cls_token", "sep_token"),
    takes_token_type_ids=True,
)
_MPNET = replace(
    BERT,
    name="MPNetTokenizer",
    roles=_ROBERTA_ROLES | {"unk_token": "[UNK]"},
    frame=Template.roberta,
    takes_token_type_ids=False,
    strips_before_mask=True,
)
_DPR = replace(BERT, name="DPRQuestionEncoderTokenizer", always_lowercases=True)
T5 = TokenizerClass(
    name="T5Tokenizer",
    model="Unigram",
    model_file="spiece.model",
    roles={"eos_token": "</s>", "unk_token": "<unk>", "pad_token": "<pad>"},
    frame=lambda end: Template.untyped([], [end], [end]),
    frame_roles=("eos_token",),
    unknown_id=2,
    has_sentinels=True,
)
XLM_R = TokenizerClass(
    name="XLMRobertaTokenizer",
    model="Unigram",
    model_file="sentencepiece.bpe.model",
    roles=_ROBERTA_ROLES,
    frame=lambda start, end: Template.untyped([start], [end, end], [end]),
    frame_roles=("bos_token", "eos_token"),
    unknown_id=3,
    reads_prefix_space=True,
)
CAMEMBERT = replace(
    XLM_R,
    name="CamembertTokenizer",
    unknown_id=0,
    has_own_steps=True,
    extras=("<s>NOTUSED", "</s>NOTUSED", "<unk>NOTUSED"),
    mask_flags={"special": True, "lstrip": True},
)
DEBERTA = replace(
    BERT,
    name="DebertaV2Tokenizer",
    model="Unigram",
    model_file="spm.model",
    roles={**BERT.roles, "bos_token": "[CLS]", "eos_token": "[SEP]"},
    unknown_id=1,
    lists_types_last=True,
    has_own_steps=True,
)
ALBERT = replace(
    DEBERTA,
    name="AlbertTokenizer",
    model_file=T5.model_file,
    roles={**DEBERTA.roles, "unk_token": "<unk>", "pad_token": "<pad>"},
    takes_token_type_ids=False,
    prefers_file_template=True,
)
ROBERTA = TokenizerClass(
    name="RobertaTokenizer",
    model="BPE",
    model_file="vocab.json",
    roles=_ROBERTA_ROLES,
    frame=Template.roberta,
    frame_roles=("cls_token", "sep_token"),
    frame_settings=("trim_offsets", "add_prefix_space"),
)
_DEBERTA_V1 = replace(
    ROBERTA,
    name="DebertaTokenizer",
    roles={**BERT.roles, "bos_token": "[CLS]", "eos_token": "[SEP]"},
    frame=lambda start, end: Template.untyped([start], [end, end], [end]),
    frame_settings=(),
    takes_token_type_ids=True,
)
_GPT2 = TokenizerClass(
    name="GPT2Tokenizer",
    model="BPE",
    model_file=ROBERTA.model_file,
    roles=dict.fromkeys(("unk_token", "bos_token", "eos_token"), "<|endoftext|>"),
)

CLASSES = {
    known.name: known
    for known in (
        *(GENERIC, BERT, _MPNET, _DPR, T5, XLM_R, CAMEMBERT, DEBERTA, ALBERT),
        *(ROBERTA, _DEBERTA_V1, _GPT2),
        *(
            replace(ROBERTA, name=f"{name}Tokenizer")
            for name in ("Bart", "Longformer", "LED", "Mvp")
        ),
        replace(_DPR, name="DPRContextEncoderTokenizer"),
        replace(BERT, name="DistilBertTokenizer", takes_token_type_ids=False),
        replace(BERT, name="ConvBertTokenizer", rebuilds=False),
        *(
            replace(BERT, name=f"{name}Tokenizer")
            for name in ("Electra", "LayoutLM", "Lxmert", "MobileBert", "SqueezeBert")
        ),
    )
} | dict.fromkeys(
    (
        "PreTrainedTokenizer",
        "TokenizersBackend",
        "RealmTokenizer",
        "RetriBertTokenizer",
        "MT5Tokenizer",
    ),
    GENERIC,
)
# For these types of model, transformers follows tokenizer.json whichever class the files name.
ALWAYS_GENERIC = (
    "EvollaModel arctic aria beam bigbird_pegasus canary chatlm cohere_asr ernie4_5 ernie4_5_moe "
    "flex_olmo fuyu glm glm4 glm4_moe glm4_moe_lite glm4v glm4v_moe glm_image glmasr got_ocr2 "
    "gpt_bigcode gradium_phonon_tts granite granitemoe granitemoehybrid granitemoeshared "
    "h2ovl_chat hyperclovax hyperclovax_vlm internlm2 internlm3 iquestcoder jamba kimi_k25 "
    "kimi_linear kosmos-2 llava llava_next mimo_v2_flash minicpm3 minicpm_ocr minicpmv minicpmv4_6 "
    "minicpmv4_7 minimax_m2 ministral ministral3 mistral mistral3 mistral_large4 mixtral "
    "modernbert modernbert-decoder molmo molmo2 nemo_speechlm nemotron nvfp4 nystromformer olmo2 "
    "olmo3 olmo_hybrid omniasr opencua openvla paddleocr_vl pegasus_x persimmon phi3 phi3_v phimoe "
    "pix2struct pixtral pocket_tts smolvlm stablelm step3_vl umt5 vipllava voxtral "
    "voxtral_realtime xlm-roberta-xl"
)
# It does the same for the checkpoints whose names start so.
_GENERIC_NAMES = ("salesforce/blip2-flan-t5-", "salesforce/instructblip-flan-t5-")
_MODEL_TYPES = {
    GENERIC.name: f"{ALWAYS_GENERIC} nezha qdqbert realm retribert",
    BERT.name: "align bark bert blip bros chinese_clip convbert distilbert electra ernie flava git "
    "grounding-dino layoutlm lxmert megatron-bert mm-grounding-dino mobilebert nomic_bert "
    "squeezebert tvp vilt visual_bert",
    _MPNET.name: "mpnet",
    _DPR.name: "dpr",
    ROBERTA.name: "bart bridgetower clap data2vec-text ibert led lilt longformer mra mvp roberta "
    "roberta-prelayernorm",
    _DEBERTA_V1.name: "deberta",
    _GPT2.name: "blip-2 gpt2 gpt_neo gptj instructblip opt",
    T5.name: "mt5 musicgen musicgen_melody switch_transformers t5",
    XLM_R.name: "gte jina_embeddings_v3 metaclip_2 trocr xlm-roberta xmod",
    CAMEMBERT.name: "camembert",
    DEBERTA.name: "deberta-v2",
    ALBERT.name: "albert yoso",
}
CLASS_OF_MODEL = {
    model_type: CLASSES[name]
    for name, types in _MODEL_TYPES.items()
    for model_type in types.split()
}


def class_of(
    folder: Folder, config: Mapping[str, Any], model_config: Mapping[str, Any]
) -> TokenizerClass:
    """Returns the class that `AutoTokenizer` picks, from tokenizer_config.json and config.json."""
    model_type = model_config.get("model_type")
    is_generic = model_type in ALWAYS_GENERIC.split()
    is_generic |= folder.name.lower().startswith(_GENERIC_NAMES)
    if name := config.get("tokenizer_class") or model_config.get("tokenizer_class"):
        named = CLASSES.get(name.removesuffix("Fast")) or folder.refuse("tokenizer class", name)
        return GENERIC if is_generic and folder.pipeline else named
    if not model_type:
        return GENERIC
    return CLASS_OF_MODEL.get(model_type) or folder.refuse(
        "model type", model_type, f" unless {folder.name} names a tokenizer_class that is"
    )
