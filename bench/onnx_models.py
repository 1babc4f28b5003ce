"""One ONNX operator as a callable, on ONNX Runtime."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import onnxruntime
from numpy.typing import NDArray
from onnx import helper


def session_for(
    operator: str,
    inputs: Sequence[NDArray[Any]],
    outputs: int = 1,
    threads: int = 1,
    **attributes: Any,
) -> Callable[[], list[NDArray[Any]]]:
    feed = {f"input{n}": array for n, array in enumerate(inputs)}
    names = [f"output{n}" for n in range(outputs)]
    graph = helper.make_graph(
        [helper.make_node(operator, list(feed), names, **attributes)],
        operator,
        [
            helper.make_tensor_value_info(
                name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape
            )
            for name, array in feed.items()
        ],
        [helper.make_empty_tensor_value_info(name) for name in names],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, ["CPUExecutionProvider"]
    )
    return partial(session.run, names, feed)
