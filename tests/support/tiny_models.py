"""A small random model of each type whose folders can be quantized."""

_SIZES = {
    **dict.fromkeys(("hidden_size", "word_embed_proj_dim"), 128),
    **dict.fromkeys(("intermediate_size", "d_ff", "ffn_dim", "hidden_dim"), 256),
    **dict.fromkeys(("encoder_ffn_dim", "decoder_ffn_dim"), 256),
    **dict.fromkeys(("num_attention_heads", "num_key_value_heads", "decoder_attention_heads"), 2),
    **dict.fromkeys(("head_dim", "d_kv"), 64),
    **dict.fromkeys(("decoder_layers", "num_decoder_layers"), 1),
    **{"num_hidden_layers": 2, "vocab_size": 99, "pad_token_id": 0},
    **{"max_source_positions": 8, "image_size": 32},
}
_EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 128}
_TOWER = {"hidden_size": 128, "intermediate_size": 128, "num_attention_heads": 2}
_TOWER |= {"num_hidden_layers": 2, "image_size": 32, "patch_size": 16}
_ROTATION = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [8, 12, 12]}
_OPTIONS = {
    "deepseek_v3": _SIZES
    | _EXPERTS
    | {"n_routed_experts": 4, "n_group": 1, "topk_group": 1, "first_k_dense_replace": 1}
    | {"kv_lora_rank": 128, "q_lora_rank": 128},
    "gemma3": {"text_config": _SIZES, "vision_config": _TOWER, "mm_tokens_per_image": 4},
    "llava": {"text_config": _SIZES, "vision_config": _TOWER},
    "mixtral": _SIZES | _EXPERTS,
    "qwen2_vl": {
        "text_config": _SIZES | {"rope_parameters": _ROTATION},
        "vision_config": {"depth": 1, "embed_dim": 128, "hidden_size": 128, "num_heads": 2},
    },
    "qwen3_moe": _SIZES | _EXPERTS,
}


def tiny_model(folder, model_type="llama", dtype="float32", kind="AutoModel", more=(), **saving):
    """Saves it in the folder, and returns it. `more` changes its config."""
    import copy

    import torch
    import transformers

    torch.manual_seed(0)
    options = copy.deepcopy(_OPTIONS.get(model_type, _SIZES)) | dict(more)
    config = transformers.AutoConfig.for_model(model_type, **options)
    model = getattr(transformers, kind).from_config(config)
    model.to(getattr(torch, dtype)).eval().save_pretrained(folder, **saving)
    return model
