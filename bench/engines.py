"""Loads tiny quantized folders with vLLM's own model classes and weight loaders, on a CPU.

The choice of matrix and attention kernels is stubbed, so no kernel repacks a weight or checks its
shape, and no forward pass runs. It needs `pip install vllm`, in an environment of its own.
"""

import argparse
import io
import json
import os
import re
import shutil
import sys
import tempfile
from collections import Counter
from contextlib import redirect_stdout
from importlib import import_module
from pathlib import Path
from typing import Any
from unittest.mock import MagicMock

import torch
from safetensors.torch import load_file, save_file

from gpuquant import cli
from gpuquant.checkpoints.architectures import ARCHITECTURES
from gpuquant.checkpoints.compressed_tensors import SCHEMES
from tests.support.tiny_models import tiny_model

_ENCODERS = ("bert", "distilbert", "modernbert", "mpnet", "roberta", "xlm-roberta")
_TASKS = {
    **dict.fromkeys(_ENCODERS, ("", "ForSequenceClassification")),
    **dict.fromkeys(("gemma3", "llava", "qwen2_vl"), ("ForImageTextToText",)),
    **dict.fromkeys(("bart", "mt5", "t5"), ("ForSeq2SeqLM",)),
    "vit": ("",),
    "whisper": ("ForSpeechSeq2Seq",),
}
_MORE = {
    "deepseek_v3": {"topk_method": "noaux_tc"},
    "xlm-roberta": {"position_embedding_type": "absolute"},
}
"""What published configs have, and vLLM reads."""
_LAYERS = "vllm.model_executor.layers"
_EXPERT_SCHEMES = f"{_LAYERS}.quantization.compressed_tensors.compressed_tensors_moe"
_UNUSED = re.compile(r"(\.[qkv]_(scale|zero_point)|_input_global_scale)$")
"""Scales for a quantized attention cache and for NVFP4 activations, which no folder asks for."""
_FIRST_OF_A_GROUP = r"\.0\..*(q_proj|q_a_proj|qkv_proj|query|query_key_value|Wqkv)\.weight"


class Attention:
    """In place of an attention kernel. A sparse one needs no second kernel for prompts."""

    is_sparse, dcp_world_size = True, 1
    supports_dense_mha_prefill = supports_quant_query_input = False

    def __init__(self, *_: Any, **__: Any) -> None: ...


def pretend(capability: int, store: Path) -> None:
    """Sets vLLM up for one card that is not there."""
    from vllm import platforms
    from vllm.platforms.interface import DeviceCapability, UnspecifiedPlatform

    class Card(UnspecifiedPlatform):  # type: ignore[misc]
        device_type, dist_backend = "cpu", "gloo"

        @classmethod
        def get_device_capability(cls, device_id: int = 0) -> Any:
            return DeviceCapability(*divmod(capability, 10))

        @classmethod
        def get_attn_backend_cls(cls, *_: Any, **__: Any) -> str:
            return "vllm.v1.attention.backends.cpu_attn.CPUAttentionBackend"

    platforms.current_platform = Card()
    from vllm import config, distributed

    with config.set_current_vllm_config(config.VllmConfig()):
        distributed.init_distributed_environment(1, 0, store.as_uri(), 0, "gloo")
        distributed.initialize_model_parallel(1, 1)
    for scheme in ("w4a4_mxfp4", "w4a4_nvfp4", "w8a8_fp8", "w8a8_int8", "w8a8_mxfp8", "wna16"):
        import_module(f"{_EXPERT_SCHEMES}.compressed_tensors_moe_{scheme}")
    import_module(f"{_LAYERS}.quantization.mxfp4")
    backend = import_module("vllm.v1.attention.backends.cpu_attn").CPUAttentionBackend
    backend.get_impl_cls = lambda: Attention
    marlin = import_module(f"{_LAYERS}.fused_moe.oracle.int_wna16").WNA16MoEBackend.MARLIN
    for name, module in [*sys.modules.items()]:
        if name.startswith(_LAYERS):
            for key in [*vars(module)]:
                if re.fullmatch(r"(init|choose)_\w+_linear_kernel", key):
                    setattr(module, key, lambda *_, **__: MagicMock(__name__="stub"))
                elif key == "select_wna16_moe_backend":  # Few others take a scale for each row.
                    setattr(module, key, lambda *_, **__: (marlin, MagicMock()))
                elif re.fullmatch(r"select_\w+_moe_backend", key):
                    setattr(module, key, lambda *_, **__: (MagicMock(), MagicMock()))


def load(folder: Path) -> tuple[Any, list[str]]:
    """vLLM's model, and the parameters that its loader did not fill to the last byte."""
    from vllm.config import LoadConfig, ModelConfig, VllmConfig, set_current_vllm_config
    from vllm.model_executor.model_loader import get_model_loader
    from vllm.model_executor.model_loader.utils import initialize_model
    from vllm.utils.torch_utils import set_default_torch_dtype

    options = {"skip_tokenizer_init": True, "enforce_eager": True}
    model_config = ModelConfig(str(folder), dtype="bfloat16", **options)
    config = VllmConfig(model_config=model_config, load_config=LoadConfig(use_tqdm_on_load=False))
    with set_current_vllm_config(config), set_default_torch_dtype(torch.bfloat16):
        model, results = initialize_model(config), []
        # Any byte may be a code, so no marker would do. What is loaded is the same both times.
        for filling in (0, 1):
            parameters = {n: p for n, p in model.named_parameters() if p.dim() and p.numel()}
            for parameter in parameters.values():
                parameter.data.view(torch.uint8).fill_(filling)
            get_model_loader(config.load_config).load_weights(model, config.model_config)
            results.append({name: _bytes(p).tobytes() for name, p in parameters.items()})
    unfilled = [name for name in results[0] if results[0][name] != results[1][name]]
    return model, [name for name in unfilled if not _UNUSED.search(name)]


def _bytes(tensor: Any) -> Any:
    return tensor.data.clone(memory_format=torch.contiguous_format).view(torch.uint8).numpy()


def rows(tensors: dict[str, Any], weight: str) -> set[tuple[bytes, bytes, float]]:
    """Each row's codes with its scales. Random rows all differ, so they need no names."""
    codes = tensors[weight if weight in tensors else f"{weight}_packed"]
    scales = tensors[f"{weight}_scale"]
    overall = tensors.get(f"{weight}_global_scale", torch.ones(codes.shape[:-2]))
    overall = overall.data.reshape(*codes.shape[:-2], -1)
    if (overall != overall[..., :1]).any():
        raise ValueError(f"the global scales of a fused group differ: {overall.tolist()}")
    if scales.shape[-2] != codes.shape[-2]:
        scales = scales.data.repeat_interleave(128, -2)[..., : codes.shape[-2], :]
    # Some schemes widen the scales.
    scales = scales.data if scales.element_size() == 1 else scales.data.float()
    parts = (map(bytes, _bytes(part.data.flatten(0, -2))) for part in (codes, scales))
    of_rows = overall[..., :1].expand(codes.shape[:-1]).flatten().tolist()
    return {*zip(*parts, of_rows, strict=True)}


def check(folder: Path) -> set[str]:
    """Returns the schemes that vLLM chose, or raises."""
    model, unfilled = load(folder)
    if unfilled:
        raise ValueError(f"not filled: {', '.join(unfilled)}")
    schemes, theirs = set(), set()
    for module in model.modules():
        own = dict(module.named_parameters(recurse=False))
        for weight in ("weight", "w13_weight", "w2_weight"):
            if f"{weight}_scale" in own:
                schemes.add(type(getattr(module, "scheme", None) or module.quant_method).__name__)
                theirs |= rows(own, weight)
    stored = load_file(folder / "model.safetensors")
    weights = [name.removesuffix("_scale") for name in stored if name.endswith(".weight_scale")]
    ours = {weight: rows(stored, weight) for weight in weights}
    if wrong := [weight for weight in ours if not ours[weight] <= theirs]:
        raise ValueError(f"not loaded as stored: {', '.join(wrong)}")
    if not theirs or theirs.difference(*ours.values()):
        raise ValueError("vLLM's quantized layers are not the folder's")
    return {name.removeprefix("CompressedTensors") for name in schemes}


def name_towers_as_published(file: Path) -> None:
    """transformers saves a new tower without `vision_model`, which vLLM refuses even in floats."""
    pattern = re.compile(r"(?<=vision_tower\.)(?!vision_model)")
    tensors = {pattern.sub("vision_model.", n): t.clone() for n, t in load_file(file).items()}
    save_file(tensors, file, {"format": "pt"})


def variants(source: Path) -> list[str]:
    names = sorted(load_file(source / "model.safetensors"))
    found = [f"{format} --{'' if flag else 'no-'}activations" for format, flag in SCHEMES]
    member = next(n for n in names if re.search(_FIRST_OF_A_GROUP, n) and "vis" not in n)
    block = "layers" if "layers." in member else "layer"
    found += ["fp8 --block 128", f"int4 --keep {member}", f"int8 --keep *{block}.0.*"]
    return found + ["fp8 --keep *layers.1.*.experts.*"] * any(".experts." in n for n in names)


def try_folder(source: Path, options: str, plants_fault: bool) -> str:
    target = source.with_name("small")
    shutil.rmtree(target, ignore_errors=True)
    command = ["quantize", str(source), str(target), "--engines-only", "--backend", "cpu"]
    with redirect_stdout(io.StringIO()):
        if cli.main([*command, "--format", *options.split()]):
            return "FAILED to quantize"
    if plants_fault:
        config = json.loads((target / "config.json").read_text())
        config["quantization_config"]["ignore"] = []
        (target / "config.json").write_text(json.dumps(config))
    try:
        return f"loads as {', '.join(sorted(check(target)))}"
    except Exception as error:
        if options == "fp8 --no-activations" and "For Fused MoE layers" in str(error):
            return "refused, as the command warns: vLLM has no scheme for such experts"
        return f"FAILED {type(error).__name__}: {str(error)[:300]}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("types", nargs="*", default=ARCHITECTURES, help="model types; default all")
    parser.add_argument("--capability", type=int, default=90, help="90 is Hopper, 100 Blackwell")
    parser.add_argument("--only", default="", help="a pattern for the options to try")
    parser.add_argument("--plant-fault", action="store_true", help="empty each folder's `ignore`")
    arguments, counts = parser.parse_args(), Counter[str]()
    os.environ.update(dict.fromkeys(("HF_HUB_OFFLINE", "VLLM_NO_USAGE_STATS", "DO_NOT_TRACK"), "1"))
    os.environ.setdefault("VLLM_LOGGING_LEVEL", "ERROR")
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        pretend(arguments.capability, Path(scratch, "store"))
        from vllm.model_executor.models import registry

        # It would otherwise start a process to look at each class.
        registry._run_in_subprocess = lambda function: function()
        for model_type in arguments.types:
            for task in _TASKS.get(model_type, ("ForCausalLM",)):
                source = Path(scratch, model_type + task, "float")
                kind, more = f"AutoModel{task}", _MORE.get(model_type, {})
                name = type(tiny_model(source, model_type, "bfloat16", kind, more)).__name__
                if name not in registry.ModelRegistry.get_supported_archs():
                    print(f"{model_type} {name}: vLLM has no class for it")
                    continue
                name_towers_as_published(source / "model.safetensors")
                for options in filter(re.compile(arguments.only).search, variants(source)):
                    outcome = try_folder(source, options, arguments.plant_fault)
                    counts[outcome.split()[0]] += 1
                    print(f"{model_type} {name} --format {options}: {outcome}", flush=True)
    print(f"{counts['loads']} loaded, {counts['refused,']} refused, {counts['FAILED']} failed")
    return int(bool(counts["FAILED"]) or not counts["loads"])


if __name__ == "__main__":
    raise SystemExit(main())
