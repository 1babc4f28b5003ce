"""Recognizes files that another tool has quantized. Their floats are scales, not weights."""

import re

from gpuquant.checkpoints.tensor_files import TensorFile

# Names that no float model uses. One is enough, since a layer can be split between two shards.
_TELLTALE_NAMES = {
    "GPTQ or AWQ": r"qzeros|scaled_zeros",
    "bitsandbytes": r"quant_state\.bitsandbytes__\w+|weight\.(nested_)?(absmax|quant_map)|SCB",
    "compressed-tensors": r"weight_(packed|zero_point|global_scale|g_idx)|scale_packed",
}
# Each row is a tool, and the endings of its names for codes and for scales. A float model may use
# these names too, so they count only if the codes are integers and any scales exist.
_CODES_AND_SCALES = (
    ("GPTQ or AWQ", "qweight", None),
    ("compressed-tensors", "weight", "weight_scale"),
    ("MLX", "weight", "scales"),
    ("HQQ", "W_q", "scale"),
    ("an MXFP4 quantizer", "_blocks", "_scales"),
    ("another tool", "weight", "scale"),
)


def refuse_foreign(file: TensorFile) -> None:
    """Raises ValueError, naming the tool and the tensor that shows it."""
    names = set(file.names)
    for name in file.names:
        if tool := _tool_that_wrote(name, names, file):
            raise ValueError(
                f"{file.path} is already quantized, by {tool} (it holds {name!r}); "
                "start from the float model"
            )


def _tool_that_wrote(name: str, names: set[str], file: TensorFile) -> str | None:
    for tool, pattern in _TELLTALE_NAMES.items():
        if re.search(rf"(^|[./])({pattern})$", name):
            return tool
    for tool, codes, scales in _CODES_AND_SCALES:
        has_scales = scales is None or name.removesuffix(codes) + scales in names
        if name.endswith(codes) and has_scales:
            tensor = file.read(name)
            if tensor.dtype.kind in "iu" and tensor.ndim > 1:
                return tool
    return None
