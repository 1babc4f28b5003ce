"""Which weights of a transformers model belong to linear layers. A file itself does not say."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple


class Architecture(NamedTuple):
    layers: str
    """A pattern for the names of its linear layers, after the prefix that a model's class adds."""
    renames: tuple[tuple[tuple[str, str], ...], ...] = ()
    """For each loader that renames those layers, its (old, new) replacements, in order."""
    prefix: str = r"(?:\w+\.)?"
    towers: tuple[str, ...] = ()
    """Submodels, such as a vision encoder, that have their own blocks and stay unquantized."""

    def layer_of(self, tensor: str) -> str | None:
        match = re.fullmatch(rf"{self.prefix}({self.layers})\.weight", tensor)
        return match[1] if match else None

    def ignore(self, quantized: Iterable[str], others: Iterable[str]) -> list[str]:
        """The config's `ignore` patterns, which match every linear layer that stays unquantized."""
        kinds = {_NUMBER.sub("0", str(self.layer_of(name))) for name in quantized}
        # A tied or new head is in no file, so all that lies outside the blocks is matched by
        # pattern.
        patterns = ["lm_head", rf"re:(?!(.*\.)?{_BLOCK})"]
        patterns += [rf"re:(.*\.)?{tower}\." for tower in self.towers]
        for name in others:
            found = re.search(rf"((en|de)coder\.)?\b{_BLOCK}.*(?=\.weight$)", name)
            if found and not any(f"{tower}." in name for tower in self.towers):
                layer = self.layer_of(name) or found[0]
                pattern = "|".join(map(re.escape, self._spellings(layer)))
                if _NUMBER.sub("0", layer) not in kinds:  # No block has this layer quantized.
                    pattern = _NUMBER.sub(r"\\d+", pattern)
                patterns.append(rf"re:(.*\.)?({pattern})$")
        return [*dict.fromkeys(patterns)]

    def _spellings(self, layer: str) -> list[str]:
        spellings = [layer]
        for replacements in self.renames:
            spellings.append(layer)
            for old, new in replacements:
                spellings[-1] = spellings[-1].replace(old, new)
        return [*dict.fromkeys(spellings)]


_BLOCK, _NUMBER = r"(layers?|block)\.\d+\.", re.compile(r"(?<=\.)\d+(?=\\?\.)")
_ATTENTION = r"self_attn\.([qkvo]_proj|qkv_proj|dense|q_[ab]_proj|kv_a_proj_with_mqa|kv_b_proj)"
_MLP = r"mlp\.((shared_experts\.|experts\.\d+\.)?(gate|up|down)_proj|(gate_up|c)_proj|fc[12]|c_fc)"
_DECODER = Architecture(rf"layers\.\d+\.({_ATTENTION}|{_MLP})")
_MIXTRAL = Architecture(
    rf"layers\.\d+\.({_ATTENTION}|block_sparse_moe\.experts\.\d+\.w[123])",
    (
        (
            ("block_sparse_moe", "mlp"),
            (".w1", ".gate_proj"),
            (".w3", ".up_proj"),
            (".w2", ".down_proj"),
        ),
    ),
)
_MULTIMODAL = _DECODER._replace(
    prefix=r"(?:(?:model|language_model)\.){0,2}", towers=("vision_tower", "visual")
)
_BART = Architecture(
    r"(en|de)coder\.layers\.\d+\.((self|encoder)_attn\.([qkv]|out)_proj|fc[12])",
    (((".fc", ".mlp.fc"),),),
)
# vLLM has a second "layers" in these names, after the block's number.
_WHISPER = _BART._replace(
    renames=(
        *_BART.renames,
        (
            (".self_attn", ".layers.self_attn"),
            (".encoder_attn", ".layers.encoder_attn"),
            (".fc", ".layers.mlp.fc"),
        ),
    )
)
_BERT = Architecture(
    r"encoder\.layer\.\d+\.(attention\.self\.(query|key|value)|(attention\.output|intermediate|output)\.dense)",
    (((".self.", ".output."),),),  # vLLM looks up query, key and value under this name.
)
# `wo` is left out: transformers keeps it in float32, and its forward pass reads `wo.weight`.
_T5 = Architecture(
    r"(en|de)coder\.block\.\d+\.layer\.\d+\.((Self|EncDec)Attention\.[qkvo]|DenseReluDense\.wi(_[01])?)"
)
_VIT = Architecture(
    r"(encoder\.layer|layers)\.\d+\.(attention\.(attention\.(query|key|value)|[qkvo]_proj)"
    r"|(attention\.output|intermediate|output)\.dense|mlp\.fc[12])",
    (
        (
            ("encoder.layer.", "layers."),
            *((f"attention.{name}", f"{name[0]}_proj") for name in ("query", "key", "value")),
            ("attention.output.dense", "attention.o_proj"),
            ("intermediate.dense", "mlp.fc1"),
            ("output.dense", "mlp.fc2"),
        ),
    ),
)
_DECODERS = (
    "deepseek_v3 gemma gemma2 gemma3_text granite llama mistral olmo2 phi phi3 qwen2 qwen3 "
    "qwen3_moe smollm3 starcoder2"
)
ARCHITECTURES = {
    **dict.fromkeys(_DECODERS.split(), _DECODER),
    **dict.fromkeys(("gemma3", "llava", "qwen2_vl"), _MULTIMODAL),
    **dict.fromkeys(("bart", "opt"), _BART),
    **dict.fromkeys(("bert", "roberta", "xlm-roberta"), _BERT),
    **dict.fromkeys(("mt5", "t5"), _T5),
    "distilbert": Architecture(
        r"transformer\.layer\.\d+\.(attention\.([qkv]|out)_lin|ffn\.lin[12])"
    ),
    "gpt_neox": Architecture(
        r"layers\.\d+\.(attention\.(query_key_value|dense)|mlp\.dense_(h_to_4h|4h_to_h))"
    ),
    "mixtral": _MIXTRAL,
    "modernbert": Architecture(r"layers\.\d+\.(attn\.W(qkv|o)|mlp\.W[io])"),
    "mpnet": Architecture(
        r"encoder\.layer\.\d+\.(attention\.attn\.[qkvo]|(intermediate|output)\.dense)"
    ),
    "vit": _VIT,
    "whisper": _WHISPER,
}
_FUSED = (
    ("q_proj", "k_proj", "v_proj"),
    ("query", "key", "value"),
    ("q_lin", "k_lin", "v_lin"),
    ("q", "k", "v"),
    ("gate_proj", "up_proj"),
    ("w1", "w3"),
    ("wi_0", "wi_1"),
    ("q_a_proj", "kv_a_proj_with_mqa"),
)
"""Engines multiply each of these groups as one matrix, with the rows in this order."""
_STORED_FUSED = {"Wqkv": 3, "Wi": 2}
"""Weights that are stored already fused, and the number of equal parts that vLLM cuts each into."""
_EXPERTS = ".experts."
_GROUP_OF = {member: group for group in _FUSED for member in group}


def architecture_of(config: dict[str, Any]) -> Architecture:
    kind = config.get("model_type")
    if kind == "gpt2":
        raise ValueError(
            "GPT-2's layers are transposed convolutions, which compressed-tensors cannot load; "
            "quantize its model.safetensors as a file instead"
        )
    if not isinstance(kind, str) or kind not in ARCHITECTURES:
        raise ValueError(
            f"the model_type is {kind!r}, whose linear layers gpuquant does not know; "
            f"expected one of {', '.join(sorted(ARCHITECTURES))}"
        )
    architecture, text = ARCHITECTURES[kind], config.get("text_config")
    if architecture.towers and isinstance(text, dict) and kind == "llava":
        architecture_of({"model_type": "llama"} | text)  # Any language model may be inside.
    return architecture


def fused_group(tensor: str) -> str:
    """A key shared by weights that engines multiply as one matrix, with one global scale."""
    module, _, last = tensor.removesuffix(".weight").rpartition(".")
    return f"{module}.{_GROUP_OF.get(last, (last,))[0]}"


def shared_scheme(tensor: str) -> str:
    """One key for weights that are all quantized or none: a fused group, or a layer's experts."""
    return tensor.partition(_EXPERTS)[0] if is_expert(tensor) else fused_group(tensor)


def is_expert(tensor: str) -> bool:
    return _EXPERTS in tensor


def whole_parts(tensor: str) -> int:
    """The number of equal parts of a weight whose rows must each fill whole tiles.

    It is 0 if engines append no other weight's rows, since the last tile may then be short.
    """
    last = tensor.removesuffix(".weight").rpartition(".")[2]
    is_followed = last in _GROUP_OF.get(last, (last,))[:-1] or is_expert(tensor)
    return _STORED_FUSED.get(last, int(is_followed))
