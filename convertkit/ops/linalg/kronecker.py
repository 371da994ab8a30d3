"""The Kronecker and Khatri-Rao products."""

from __future__ import annotations

import operator
from functools import reduce

from convertkit.ir import build, dims
from convertkit.ir.program import same_size
from convertkit.ir.tensor import Tensor
from convertkit.ops.common import dtypes
from convertkit.ops.registry import converter


@converter("_npi_kron")
def kron(a: Tensor, b: Tensor) -> Tensor:
    dtypes.shared(a, b)
    ndim = max(a.ndim, b.ndim)
    a, b = (build.reshape(x, (1,) * (ndim - x.ndim) + x.shape) for x in (a, b))
    pairs = list(zip(a.shape, b.shape, strict=True))
    blocks = build.compute(
        [size for pair in pairs for size in pair], lambda at: a[at[0::2]] * b[at[1::2]]
    )
    return build.reshape(blocks, [outer * inner for outer, inner in pairs])


@converter("khatri_rao", ignore=["num_args"])
def khatri_rao(first: Tensor, *rest: Tensor) -> Tensor:
    """The Kronecker product of each column of the inputs."""
    factors = (first, *rest)
    dtypes.shared(*factors)
    for x in factors:
        build.expect_ndim(x, 2)
    columns = reduce(same_size, (x.shape[1] for x in factors))
    rows = [x.shape[0] for x in factors]
    blocks = build.compute(
        [*rows, columns],
        lambda at: reduce(operator.mul, (x[at[n], at[-1]] for n, x in enumerate(factors))),
    )
    return build.reshape(blocks, [dims.product(rows), columns])
