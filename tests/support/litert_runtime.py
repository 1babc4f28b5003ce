"""python -m tests.support.litert_runtime: records what the installed LiteRT runtime can run.

The runtime has no call that lists its kernels, so it is offered one small model for each.
"""

import json
import math
import re
import struct
from importlib import metadata
from pathlib import Path

from gpuquant.models.litert_runtime import TABLE
from tests.support.litert_models import CUSTOM, draft, load, operator_code, pack, schema, table

VERSIONS = range(1, 33)
_EMPTY_OPTIONS = b"\0\0\1\0\0\x24\1"  # A FlexBuffers map. Kernels crash on no options at all.
_POOL_2_BY_2 = struct.pack("10i", 2, 2, 2, 2, 2, 0, 0, 0, 0, 0)
_LARGE, _SMALL = (1, 4, 4, 1), (1, 2, 2, 1)
# These have no kernel, but the default XNNPACK delegate takes them, if they are well formed:
# the shapes of the inputs, those of the outputs, the inputs that are weights, and the options.
_DELEGATED = {
    "Convolution2DTransposeBias": (
        [_SMALL, _SMALL, (1,)],
        [_LARGE],
        (1, 2),
        struct.pack("3i", 1, 2, 2),
    ),
    "MaxPoolingWithArgmax2D": ([_LARGE], [_SMALL, _SMALL], (), _POOL_2_BY_2),
    "MaxUnpooling2D": ([_SMALL, _SMALL], [_LARGE], (), _POOL_2_BY_2),
    "odml.scaled_dot_product_attention": ([(1, 2, 2, 2)] * 4, [(1, 2, 2, 2)], (), _EMPTY_OPTIONS),
}


def builtin_model(number, version):
    """It only declares the operator, which is enough for the runtime to look it up."""
    model = draft([("x", (1,), "float32")] * 2, [[]])
    model.operatorCodes = [operator_code(number, version)]
    return pack(model)


def custom_model(name, version):
    inputs, outputs, weights, options = _DELEGATED.get(name, ([(1,)], [(1,)], (), _EMPTY_OPTIONS))
    tensors = [("x", shape, "float32") for shape in (*inputs, *outputs)]
    model = draft(tensors, [[name]], range(len(inputs)), range(len(inputs), len(tensors)))
    (graph,) = model.subgraphs
    model.operatorCodes[0].version = version
    graph.operators[0].customOptions = list(options)
    graph.inputs = [index for index in graph.inputs if index not in weights]
    for index in weights:
        model.buffers.append(table("Buffer", data=[0] * 4 * math.prod(inputs[index])))
        graph.tensors[index].buffer = len(model.buffers) - 1
    return pack(model)


def finds_kernels(model):
    """Whether the interpreter has every operator. A kernel may still object to its tensors."""
    try:
        load(model).allocate_tensors()
    except (ValueError, RuntimeError) as error:
        missing = "Didn't find op|out of range|unresolved custom op|Select TensorFlow op"
        return not re.search(missing, str(error))
    return True


def _members(enumeration):
    return {name: number for name, number in vars(enumeration).items() if name.isupper()}


def _names_in_the_library():
    """The name of each custom operator that the runtime registers is among its strings."""
    names = set()
    for library in Path(schema().__file__).parent.glob("libpywrap*"):
        names.update(re.findall(rb"(?<=\0)[A-Za-z][\w.]{2,63}(?=\0)", library.read_bytes()))
    return sorted(name.decode() for name in names)


def probe():
    def versions(model, operator):
        found = [version for version in VERSIONS if finds_kernels(model(operator, version))]
        assert not found or found == [*range(found[0], found[-1] + 1)], f"{operator} has a gap"
        return found[:1] + found[-1:]

    return {
        "tensor_types": _members(schema().TensorType),
        "builtin": {
            name: {"code": number, "versions": versions(builtin_model, number)}
            for name, number in _members(schema().BuiltinOperator).items()
            if number != CUSTOM
        },
        "custom": {
            name: versions(custom_model, name)
            for name in _names_in_the_library()
            if finds_kernels(custom_model(name, 1))
        },
    }


def main():
    sections = [f' "release": "{metadata.version("ai-edge-litert")}"']
    for title, entries in probe().items():
        # An entry to a line, so that a new release makes a readable difference.
        lines = ",\n".join(f'  "{name}": {json.dumps(entry)}' for name, entry in entries.items())
        sections.append(f' "{title}": {{\n{lines}\n }}')
    TABLE.write_text("{\n" + ",\n".join(sections) + "\n}\n")
    print(f"wrote {TABLE}")


if __name__ == "__main__":
    main()
