"""`--dump-ir`: the program after each pass, then its kernels and its Relax functions, as text."""

from __future__ import annotations

import os
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path

from convertkit.codegen.kernel import Kernel
from convertkit.codegen.tir import TvmModule
from convertkit.ir.printer import function_text
from convertkit.ir.program import Function
from convertkit.ir.verifier import InvalidProgram, verify


class Dumps:
    """Writes each stage to a folder, if given one. Verifies the IR then, or if
    CONVERTKIT_VERIFY_IR is set.
    """

    def __init__(self, folder: Path | None = None) -> None:
        self._folder, self._count = folder, 0
        self._verifies = bool(folder or os.environ.get("CONVERTKIT_VERIFY_IR"))
        if folder:
            folder.mkdir(parents=True, exist_ok=True)

    def of_level(self, level: str | None) -> Dumps:
        """Each level of a target has a program of its own, and so a folder of its own."""
        return Dumps(self._folder / level) if self._folder and level else self

    def _write(self, name: str, parts: Sequence[str]) -> None:
        assert self._folder
        (self._folder / f"{self._count:02}-{name}.txt").write_text(
            "\n".join(parts), encoding="utf-8"
        )
        self._count += 1

    def program(self, stage: str, functions: Sequence[Function]) -> None:
        for function in functions if self._verifies else ():
            try:
                verify(function)
            except InvalidProgram as error:
                raise InvalidProgram(f"after {stage}: {error}") from None
        if self._folder:
            self._write(stage, [function_text(function) for function in functions])

    def code(self, kernels: Mapping[str, Kernel], module: TvmModule) -> None:
        """Writes each kernel's definition and TIR, and then the Relax functions."""
        if not self._folder:
            return
        scripts = {
            variable.name_hint: function.script() for variable, function in module.functions_items()
        }
        tir = [
            f"{textwrap.indent(kernel.text, '# ')}\n{scripts.pop(name)}\n"
            for name, kernel in reversed(list(kernels.items()))
        ]
        self._write("tir", tir)
        self._write("relax", [f"{script}\n" for script in scripts.values()])
