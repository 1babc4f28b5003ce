"""Which weights of a transformers model belong to linear layers. A file itself does not say."""

import re
from typing import Any, NamedTuple


class Architecture(NamedTuple):
    layers: str
    """A pattern for the names of its linear layers, after the prefix that a model's class adds."""
    renames: tuple[tuple[str, str], ...] = ()
    """What transformers 5 changes in those names as it loads a file, in order."""

    def layer_of(self, tensor: str) -> str | None:
        match = re.fullmatch(rf"(?:\w+\.)?({self.layers})\.weight", tensor)
        return match[1] if match else None

    def target(self, layer: str) -> str:
        """A pattern for the layer's module, under any prefix and any release's name."""
        renamed = layer
        for old, new in self.renames:
            renamed = renamed.replace(old, new)
        return rf"re:(.*\.)?({'|'.join(map(re.escape, dict.fromkeys((layer, renamed))))})$"


_DECODER = Architecture(
    r"layers\.\d+\.(self_attn\.([qkvo]_proj|qkv_proj|dense)|mlp\.((gate|up|down|gate_up|c)_proj|fc[12]|c_fc))"
)
_BART = Architecture(r"(en|de)coder\.layers\.\d+\.((self|encoder)_attn\.([qkv]|out)_proj|fc[12])")
_BERT = Architecture(
    r"encoder\.layer\.\d+\.(attention\.self\.(query|key|value)|(attention\.output|intermediate|output)\.dense)"
)
# Without `wo`, which transformers keeps in float32, and whose `weight` its forward pass looks at.
_T5 = Architecture(
    r"(en|de)coder\.block\.\d+\.layer\.\d+\.((Self|EncDec)Attention\.[qkvo]|DenseReluDense\.wi(_[01])?)"
)
_VIT = Architecture(
    r"(encoder\.layer|layers)\.\d+\.(attention\.(attention\.(query|key|value)|[qkvo]_proj)"
    r"|(attention\.output|intermediate|output)\.dense|mlp\.fc[12])",
    (
        ("encoder.layer.", "layers."),
        *((f"attention.{name}", f"{name[0]}_proj") for name in ("query", "key", "value")),
        ("attention.output.dense", "attention.o_proj"),
        ("intermediate.dense", "mlp.fc1"),
        ("output.dense", "mlp.fc2"),
    ),
)
_DECODERS = (
    "gemma gemma2 gemma3_text granite llama mistral olmo2 phi phi3 qwen2 qwen3 smollm3 starcoder2"
)
ARCHITECTURES = {
    **dict.fromkeys(_DECODERS.split(), _DECODER),
    **dict.fromkeys(("bart", "opt", "whisper"), _BART),
    **dict.fromkeys(("bert", "roberta", "xlm-roberta"), _BERT),
    **dict.fromkeys(("mt5", "t5"), _T5),
    "distilbert": Architecture(
        r"transformer\.layer\.\d+\.(attention\.([qkv]|out)_lin|ffn\.lin[12])"
    ),
    "gpt_neox": Architecture(
        r"layers\.\d+\.(attention\.(query_key_value|dense)|mlp\.dense_(h_to_4h|4h_to_h))"
    ),
    "vit": _VIT,
}
_FUSED = re.compile(r"(?:[qkv]_proj|(gate|up)_proj)\.weight$")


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
    return ARCHITECTURES[kind]


def fused_group(tensor: str) -> str:
    """The same for weights that inference engines multiply as one matrix."""
    return _FUSED.sub(lambda match: "gate_up" if match[1] else "qkv", tensor)
