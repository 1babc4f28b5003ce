"""Small .tflite models, built directly with the flatbuffer schema."""

import numpy as np
import pytest

CUSTOM = 32


def schema():
    return pytest.importorskip("ai_edge_litert.schema_py_generated")


def table(kind, **fields):
    made = getattr(schema(), f"{kind}T")()
    for name, value in fields.items():
        getattr(made, name)  # A misspelt field would be dropped in silence.
        setattr(made, name, value)
    return made


def operator_code(operator, version=1):
    """`operator` is a built-in's number or a custom name."""
    number, name = (CUSTOM, operator) if isinstance(operator, str) else (operator, None)
    return table(
        "OperatorCode",
        builtinCode=number,
        deprecatedBuiltinCode=min(number, 127),
        customCode=name,
        version=version,
    )


def _tensor(name, shape, dtype, scales=(), zero_points=(), axis=0):
    details = table(
        "QuantizationParameters",
        scale=list(scales),
        zeroPoint=list(zero_points),
        quantizedDimension=axis,
    )
    return table(
        "Tensor",
        name=name,
        shape=[abs(size) for size in shape],
        shapeSignature=list(shape),
        type=getattr(schema().TensorType, np.dtype(dtype).name.upper()),
        quantization=details,
    )


def draft(tensors, subgraphs, inputs=(0,), outputs=(1,)):
    """A model that can still be edited.

    tensors: (name, shape, dtype, scales, zero points, axis). subgraphs: lists of operators, each
    from the inputs to the outputs.
    """
    kinds = list(dict.fromkeys(operator for graph in subgraphs for operator in graph))
    ends = {"inputs": list(inputs), "outputs": list(outputs)}
    graphs = [
        table(
            "SubGraph",
            tensors=[_tensor(*fields) for fields in tensors],
            operators=[table("Operator", opcodeIndex=kinds.index(op), **ends) for op in graph],
            **ends,
        )
        for graph in subgraphs
    ]
    return table(
        "Model",
        version=3,
        operatorCodes=[*map(operator_code, kinds)],
        subgraphs=graphs,
        buffers=[table("Buffer")],
    )


def pack(model):
    import flatbuffers

    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def quantizer(shape, dtype, scales, zero_points, axis=0):
    """One QUANTIZE operator."""
    tensors = [("x", shape, "float32"), ("codes", shape, dtype, scales, zero_points, axis)]
    return pack(draft(tensors, [[114]]))


def load(model, resolver="AUTO"):
    litert = pytest.importorskip("ai_edge_litert.interpreter")
    return litert.Interpreter(
        model_content=model, experimental_op_resolver_type=litert.OpResolverType[resolver]
    )


def interpret(model, x, resolver="AUTO"):
    interpreter = load(model, resolver)
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], x)
    interpreter.invoke()
    return interpreter.get_tensor(interpreter.get_output_details()[0]["index"])
