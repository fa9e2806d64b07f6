"""Getting at the code of CuPy's raw kernels.

CuPy hands a cubin to the driver and keeps no copy. So the source is compiled once more, by CuPy's NVRTC and with the
options that CuPy adds, and with a line table.
"""

import importlib
import re
from pathlib import Path
from typing import Any

from ._errors import ArgumentError, InputError, ToolError
from ._subject import Subject

_USE_THE_CACHE = "launch it once, and analyze CuPy's cache, which is ~/.cupy/kernel_cache"


def subject_of(kernel: Any, folder: Path, gpu: str | None) -> Subject:
    state: dict[str, Any] = {
        name: getattr(kernel, name, None) for name in ("code", "options", "backend", "file_path", "name_expressions")
    }
    # Only a RawKernel tells the rest, and only when it is pickled.
    function = getattr(kernel, "name", None)
    if function is not None:
        state |= kernel.__getstate__()
    if state["file_path"] is not None:
        return Subject(str(Path(state["file_path"]).absolute()), function=function)
    if state["backend"] != "nvrtc" or state.get("jitify") or state.get("translate_cucomplex"):
        raise ArgumentError(f"regroom cannot compile with nvcc, Jitify or cuComplex as CuPy does; {_USE_THE_CACHE}")

    stem = re.sub(r"\W.*", "", function or "", flags=re.ASCII | re.DOTALL)[:100] or "module"
    source = folder / f"{stem}.cu"
    source.write_text(state["code"], encoding="utf-8")
    ptx, cubin = _compile(state, str(source), gpu or _current_gpu())
    source.with_suffix(".ptx").write_bytes(ptx.rstrip(b"\0"))
    source.with_suffix(".cubin").write_bytes(cubin)
    return Subject(f"{stem}.cubin", folder, function, ["--ptx-beside"], {str(source): source.name})


def _current_gpu() -> str:
    cuda = importlib.import_module("cupy.cuda")
    try:
        return f"sm_{cuda.Device().compute_capability}"
    except cuda.runtime.CUDARuntimeError as error:
        raise ArgumentError(f"CuPy finds no GPU ({error}); name one, as in gpu='sm_80'") from error


def _compile(state: dict[str, Any], file: str, gpu: str) -> tuple[bytes, bytes]:
    core = importlib.import_module("cupy._core.core")
    nvrtc = importlib.import_module("cupy_backends.cuda.libs.nvrtc")
    options = core.assemble_cupy_compiler_options(tuple(state["options"]))
    # Since 14.3 the folders of the headers are added apart.
    try:
        for step in ("add_runtime_include_dirs", "add_cupy_include_dirs"):
            options = getattr(core, step, tuple)(options)
    except RuntimeError as error:
        raise ToolError(f"CuPy cannot compile: {error}") from error
    options += ("-ftz=true", "--device-as-default-execution-space", f"-arch={gpu}", "-lineinfo")

    program = nvrtc.createProgram(state["code"], file, (), ())
    try:
        for expression in state["name_expressions"] or ():
            nvrtc.addNameExpression(program, expression)
        nvrtc.compileProgram(program, options)
        return nvrtc.getPTX(program), nvrtc.getCUBIN(program)
    except RuntimeError as error:
        log = nvrtc.getProgramLog(program).replace(file, Path(file).name)
        raise InputError(f"NVRTC cannot compile the kernel: {log.strip() or error}") from None
    finally:
        nvrtc.destroyProgram(program)
