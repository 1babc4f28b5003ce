"""Rules for the C++ that no compiler enforces."""

import re

from gpuquant.backends.source import KERNELS


def lines_with_a_division(source):
    code = re.sub(r'//.*|"[^"\n]*"', "", source)
    return [line.strip() for line in code.splitlines() if "/" in line]


def test_the_only_division_in_a_formula_is_the_exact_one():
    headers = [*KERNELS.glob("*.cuh"), *KERNELS.glob("schemes/*")]
    found = [line for path in headers for line in lines_with_a_division(path.read_text())]
    assert found == ["template <class Real> GQ_FN Real divide(Real p, Real q) { return p / q; }"], (
        "write divide(p, q): from sm_100 on, NVRTC does not round `/` correctly"
    )
