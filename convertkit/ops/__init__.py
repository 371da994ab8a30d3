"""The converters, which say what each MXNet operator computes. `importer/` runs them.

Each folder is a family of operators, and its files are named after the operators in them. Helpers
are in `common/` if several families share them, and otherwise in the family's `_*.py` files.
"""

import importlib
import pkgutil

from convertkit.ops.registry import BUILT_IN, CONVERTERS, converter

__all__ = ["converter"]

for _module in pkgutil.walk_packages(__path__, f"{__name__}."):  # each registers its converters
    importlib.import_module(_module.name)

# Sparse arrays are read as dense ones, so their operators are the dense ones too.
_SPARSE = """
abs add_n arccos arccosh arcsin arcsinh arctan arctanh broadcast_add broadcast_div
broadcast_minus broadcast_mul broadcast_plus broadcast_sub cbrt ceil clip concat cos cosh
degrees dot elemwise_add elemwise_div elemwise_mul elemwise_sub Embedding exp expm1 fix floor
FullyConnected LinearRegressionOutput log log10 log1p log2 LogisticRegressionOutput
MAERegressionOutput make_loss mean negative norm radians relu rint round rsqrt sigmoid sign sin
sinh slice sqrt square sum tan tanh trunc where zeros_like
"""
CONVERTERS.update({f"_sparse_{name}": CONVERTERS[name] for name in _SPARSE.split()})
BUILT_IN.update(CONVERTERS)
