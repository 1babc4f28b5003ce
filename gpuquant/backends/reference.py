"""Runs a scheme's NumPy reference."""

from collections.abc import Sequence

import numpy as np

from gpuquant.arrays import Array, Library
from gpuquant.backends.protocol import Parameter
from gpuquant.reference.arithmetic import widen
from gpuquant.scheme import Layout, Scheme


class ReferenceBackend:
    def run(
        self,
        scheme: Scheme,
        layout: Layout,
        library: Library,
        inputs: Sequence[Array],
        parameters: Sequence[Parameter],
        results: Sequence[Array],
    ) -> None:
        def per_slice(parameter: Parameter) -> Array:
            values = parameter if isinstance(parameter, float) else library.to_numpy(parameter)
            return np.broadcast_to(np.reshape(values, (-1, 1)), (layout[1], 1))

        with np.errstate(all="ignore"):
            values = scheme.reference(
                *(widen(library.to_numpy(array).reshape(layout)) for array in inputs),
                *(
                    widen(per_slice(parameter).astype(dtype))
                    for parameter, dtype in zip(parameters, scheme.parameters, strict=True)
                ),
            )
            for result, value in zip(results, values, strict=True):
                library.to_numpy(result)[...] = value.reshape(result.shape)

    def run_pitched(
        self,
        scheme: Scheme,
        layout: Layout,
        pitch: int,
        library: Library,
        input: Array,
        parameters: Sequence[Parameter],
        results: Sequence[Array],
    ) -> None:
        self.run(scheme, layout, library, [input], parameters, results)
