"""The operators that have no converter by design, each with its reason."""

from __future__ import annotations

from convertkit.ops.registry import refuse


def _each(templates: str, names: str) -> str:
    return " ".join(form.format(name) for form in templates.split() for name in names.split())


_RANDOM = "it is random, so no bundle could give MXNet's result"
_DISTRIBUTIONS = (
    "exponential gamma generalized_negative_binomial negative_binomial normal poisson uniform"
)
_NUMPY_SAMPLERS = """
bernoulli choice exponential gamma gumbel laplace logistic multinomial normal normal_n pareto
powerd random_randint rayleigh shuffle uniform uniform_n weibull
"""
refuse(_each("_random_{} random_{} _sample_{} sample_{}", f"{_DISTRIBUTIONS} binomial"), _RANDOM)
refuse(_each("_random_{}_like", _DISTRIBUTIONS), _RANDOM)
refuse(_each("_sample_{} sample_{} _npx__random_{}", "categorical multinomial"), _RANDOM)
refuse(_each("_npi_{}", _NUMPY_SAMPLERS), _RANDOM)
refuse("normal uniform shuffle _shuffle _random_randint random_randint", _RANDOM)
refuse("_sample_unique_zipfian _npx_scalar_poisson _npx_tensor_poisson", _RANDOM)
refuse(_each("_contrib_dgl_csr_neighbor_{}_sample", "uniform non_uniform"), _RANDOM)

_AUGMENTATIONS = """
brightness color_jitter contrast crop flip_left_right flip_top_bottom hue lighting resized_crop
saturation
"""
refuse(
    _each("_image_random_{} _npx__image_random_{}", _AUGMENTATIONS),
    "it is a random augmentation, so no bundle could give MXNet's result",
)

_OPTIMIZER = "it is a step of an optimizer, which runs only in training"
refuse(_each("{}_update", "adam ftml ftrl rmsprop rmspropalex signsgd signum"), _OPTIMIZER)
refuse(_each("{}_update mp_{}_update", "sgd sgd_mom nag_mom"), _OPTIMIZER)
refuse(
    _each("{}_sgd_update {}_sgd_mom_update", "multi multi_mp preloaded_multi preloaded_multi_mp"),
    _OPTIMIZER,
)
refuse(_each("_{}_update _mp_{}_update", "adabelief adamw"), _OPTIMIZER)
refuse(_each("_multi_{}_update _multi_mp_{}_update", "adabelief adamw lamb lans"), _OPTIMIZER)
refuse(_each("lamb_update_{} mp_lamb_update_{}", "phase1 phase2"), _OPTIMIZER)
refuse(_each("_sparse_{}_update", "adagrad adam ftrl sgd sgd_mom"), _OPTIMIZER)
refuse("_contrib_group_adagrad_update multi_lars multi_sum_sq reset_arrays", _OPTIMIZER)
refuse(
    _each("{} _npi_{}", "all_finite multi_all_finite"),
    "it checks gradients for overflow, which happens only in training",
)
refuse(
    "_contrib_MultiBoxTarget _npx_multibox_target",
    "it makes a detector's targets from the labels, which happens only in training",
)
refuse("_NoGradient", "it stands for a missing gradient, which exists only in training")

refuse(
    "_CustomFunction _NDArray _Native",
    "it calls back into the process that built the graph, and has no meaning outside MXNet",
)
refuse(
    "_CachedOpThreadSafe",
    "it is an executor that lives in MXNet's memory, and no saved graph holds what it runs",
)
refuse("_set_value", "it overwrites an existing MXNet array, and has no meaning in a graph")
refuse(
    "_cvimdecode _npi_cvimdecode _cvimread _npi_cvimread _imdecode",
    "it reads or decodes an image file for MXNet's data loading, and has no meaning in a graph",
)
refuse(
    _each("_contrib_dgl_{}", "adjacency graph_compact subgraph"),
    "it edits the index arrays of MXNet's sparse storage, which have no meaning outside MXNet",
)
refuse("_npi_share_memory", "it asks where MXNet keeps two arrays in memory")
refuse(
    "_npi_eig _npi_eigvals",
    "the order of its results is an accident of MXNet's LAPACK, which no other program can "
    "reproduce; for a symmetric matrix, use eigh or eigvalsh",
)
refuse(
    "_contrib_calibrate_entropy _npx_contrib_calibrate_entropy",
    "it is a step of calibration, which chooses the ranges that an export then holds",
)
