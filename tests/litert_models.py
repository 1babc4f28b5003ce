"""Small .tflite models, built directly with the flatbuffer schema."""

import numpy as np
import pytest


def build(tensors, subgraphs, inputs=(0,), outputs=(1,)):
    """tensors: (name, shape, dtype, scales, zero points, axis). subgraphs: lists of operators,
    each a built-in's number or a custom name, from the inputs to the outputs."""
    schema = pytest.importorskip("ai_edge_litert.schema_py_generated")
    import flatbuffers

    def make(kind, **fields):
        table = getattr(schema, f"{kind}T")()
        vars(table).update(fields)
        return table

    def tensor(name, shape, dtype, scales=(), zero_points=(), axis=0):
        details = make(
            "QuantizationParameters",
            scale=list(scales),
            zeroPoint=list(zero_points),
            quantizedDimension=axis,
        )
        type = getattr(schema.TensorType, np.dtype(dtype).name.upper())
        sizes = [abs(size) for size in shape]
        return make(
            "Tensor",
            name=name,
            shape=sizes,
            shapeSignature=list(shape),
            type=type,
            quantization=details,
        )

    def code(operator):
        number = 32 if isinstance(operator, str) else operator
        custom = operator if isinstance(operator, str) else None
        return make(
            "OperatorCode",
            builtinCode=number,
            deprecatedBuiltinCode=min(number, 127),
            customCode=custom,
        )

    kinds = list(dict.fromkeys(operator for graph in subgraphs for operator in graph))
    ends = {"inputs": list(inputs), "outputs": list(outputs)}
    graphs = [
        make(
            "SubGraph",
            tensors=[tensor(*fields) for fields in tensors],
            operators=[make("Operator", opcodeIndex=kinds.index(op), **ends) for op in graph],
            **ends,
        )
        for graph in subgraphs
    ]
    model = make(
        "Model",
        version=3,
        operatorCodes=[*map(code, kinds)],
        subgraphs=graphs,
        buffers=[make("Buffer")],
    )
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def quantizer(shape, dtype, scales, zero_points, axis=0):
    """One QUANTIZE operator."""
    return build(
        [("x", shape, "float32"), ("codes", shape, dtype, scales, zero_points, axis)], [[114]]
    )


def interpret(model, x, resolver="AUTO"):
    litert = pytest.importorskip("ai_edge_litert.interpreter")
    interpreter = litert.Interpreter(
        model_content=model, experimental_op_resolver_type=litert.OpResolverType[resolver]
    )
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], x)
    interpreter.invoke()
    return interpreter.get_tensor(interpreter.get_output_details()[0]["index"])
