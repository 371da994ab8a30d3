"""From the Relax module to a shared library."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path

import tvm
from tvm import relax, tirx

from convertkit.codegen import linking
from convertkit.codegen.backend import Backend, Choices
from convertkit.codegen.builder import FINISHED
from convertkit.codegen.dumps import Dumps
from convertkit.codegen.kernel import Kernel
from convertkit.codegen.relax_module import ModuleWriter
from convertkit.codegen.tir import TvmModule, TvmPass
from convertkit.runtime.format.schema import KernelInfo

_PIPELINE = "convertkit"


def _lower_host(module: TvmModule, _: object) -> TvmModule:
    """Lowers the host code. LowerIntrin runs only on TVM's own shape functions, because its
    analyser fails on the vector conditions in our kernels.
    """
    module = tirx.transform.LowerTVMBuiltin()(module)
    module.update(
        tirx.transform.LowerIntrin()(
            tirx.transform.Filter(lambda f: FINISHED not in f.attrs)(module)
        )
    )
    return module


def _tir_pipeline() -> tuple[TvmPass, Callable[[], TvmPass], Callable[[], TvmPass]]:
    """Kernels arrive tiled, vectorised and flat, so TVM's loop passes have nothing to do."""
    passes, transform = tirx.transform, tvm.transform
    convention = [passes.AnnotateEntryFunc(), passes.SplitHostDevice(), passes.MakePackedAPI()]
    host = transform.module_pass(_lower_host, opt_level=0)
    return transform.Sequential(convention), lambda: host, lambda: transform.Sequential([])


tirx.register_tir_pipeline(_PIPELINE, _tir_pipeline)


def compile_library(
    module: ModuleWriter, backend: Backend, choices: Mapping[str, Choices], path: Path, dumps: Dumps
) -> None:
    passes = relax.transform
    lowering = [
        passes.LowerAllocTensor(),
        passes.LowerRuntimeBuiltin(),
        passes.ComputePrimValue(),
        passes.VMShapeLower(),
        passes.AttachGlobalSymbol(),
    ]
    functions = module.module(
        lambda kernel: backend.write(kernel, choices.get(kernel.name, {})).finish()
    )
    dumps.code(module.kernels, functions)
    with backend.compiling():
        executable = relax.build(
            functions,
            tvm.target.Target(backend.tvm_target),
            relax_pipeline=tvm.transform.Sequential(lowering),
            tir_pipeline=_PIPELINE,
        )
        linking.export(executable, backend.profile, path)


def compile_kernel(kernel: Kernel, backend: Backend, choices: Choices, path: Path) -> None:
    """Compiles one kernel as a library, for tuning. Its sizes stay symbolic, as in a bundle."""
    function = (
        backend.write(kernel, choices)
        .finish(sizes_as_arrays=True)
        .with_attr("global_symbol", "main")
    )
    with backend.compiling():
        library = tirx.build(function, tvm.target.Target(backend.tvm_target), pipeline=_PIPELINE)
        linking.export(library, backend.profile, path)


def kernel_table(module: ModuleWriter, choices: Mapping[str, Choices]) -> dict[str, KernelInfo]:
    uses = Counter(launch.kernel.name for launch in module.launches)
    return {
        name: {
            "kind": kernel.kind,
            "uses": uses[name],
            "node": kernel.tensor.name,
            "result": repr(kernel.tensor),
            "tuned": name in choices,
        }
        for name, kernel in module.kernels.items()
    }
