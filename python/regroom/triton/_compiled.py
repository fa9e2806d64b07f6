"""Reading a kernel that Triton has compiled: its files for `regroom.analyze`, and what the hook has noted of it."""

import json
import re
from pathlib import Path
from typing import Any

import triton
from triton.compiler import CompiledKernel, make_backend

from .. import _cells
from .._analyze import analyze
from .._decision import Decision, Figures
from .._errors import ArgumentError, InputError
from .._subject import Subject
from .._typed import load
from . import _hook
from ._rewriter import ptxas_command

#: The files of Triton's cache that regroom reads, apart from the metadata.
_STAGES = ("cubin", "ptx", "hsaco", "amdgcn", "source", "ttir")


def decision(kernel: object) -> Decision:
    """Returns what regroom did to a kernel that a launch or `warmup` has returned, and why.

    The answer is the same for a kernel that has come from Triton's cache.
    """
    kernel = _compiled(kernel)
    if kernel.metadata.target.backend != "cuda":
        raise InputError(f"`{kernel.name}` is compiled for {kernel.metadata.target.backend}, and not for an NVIDIA GPU")
    metadata = _metadata_of(kernel)
    note = metadata["regroom"]
    name = _hook.label_of(metadata, note)
    if note["decision"] is not None and note["decision"]["before"] is not None:
        return load(Decision, {**note["decision"], "name": name})

    # Nothing was measured when it was compiled, but the binary has its figures.
    (function,) = analyze(kernel, config="none", explain=False).functions
    ptxas, figures = function.ptxas, None
    if ptxas is not None and ptxas.spill_stores is not None and ptxas.spill_loads is not None:
        figures = Figures(
            ptxas.registers,
            ptxas.spill_stores,
            ptxas.spill_loads,
            ptxas.stack_frame,
            function.static_shared or 0,
            function.dynamic_shared,
            function.occupancy.blocks_per_sm if function.occupancy else None,
            cost=1.0,
        )
    return Decision(name, False, None, note["reason"] or "it was compiled without regroom", figures, figures)


def subject_of(kernel: Any, folder: Path) -> Subject:
    """Writes the kernel's files as Triton's cache has them, which may have been cleared since."""
    kernel = _compiled(kernel)
    metadata = _metadata_of(kernel)
    stem = kernel.name[:150]
    (folder / f"{stem}.json").write_text(json.dumps(metadata, default=vars), encoding="utf-8")
    for stage, code in kernel.asm.items():
        if stage in _STAGES:
            (folder / f"{stem}.{stage}").write_bytes(code if isinstance(code, bytes) else code.encode())

    if "hsaco" in kernel.asm:
        return Subject(f"{stem}.hsaco", folder, kernel.name, [], _write_cells(kernel, folder))
    ptxas = ptxas_command(make_backend(kernel.metadata.target), metadata)[0]
    return Subject(f"{stem}.cubin", folder, kernel.name, [f"--ptxas={ptxas}"], _write_cells(kernel, folder))


def _compiled(kernel: Any) -> Any:
    if isinstance(kernel, triton.FutureKernel):
        kernel = kernel.result()
    if isinstance(kernel, list):
        raise ArgumentError("give one kernel of this list; an autotuner's `warmup` returns one for each configuration")
    if not isinstance(kernel, CompiledKernel):
        raise ArgumentError(
            f"a {type(kernel).__name__} is no compiled kernel of Triton; a launch returns one, as in "
            "`compiled = kernel[grid](...)`, and so does `kernel.warmup(..., grid=grid)`"
        )
    return kernel


def _metadata_of(kernel: Any) -> dict[str, Any]:
    backend = kernel.metadata.target.backend
    if backend not in ("cuda", "hip"):
        raise InputError(f"`{kernel.name}` is compiled for {backend}, and not for a GPU of NVIDIA's or AMD's")
    metadata: dict[str, Any] = kernel.metadata._asdict()
    note = metadata.setdefault("regroom", _hook.new_note(kernel.src, None))
    if note["version"] != _hook.NOTE_VERSION:
        raise InputError(f"`{kernel.name}` was compiled with a newer regroom than this one")
    return metadata


def _write_cells(kernel: Any, folder: Path) -> dict[str, str]:
    """Writes the notebook's cells that the kernel comes from, and returns a name for the one that it was compiled from.

    A kernel from Triton's cache may name a cell of an earlier day, which had the same function at the same lines.
    """
    assembly = kernel.asm.get("ptx") or kernel.asm.get("amdgcn", "")
    _cells.write_those_in(kernel.asm.get("cubin") or kernel.asm["hsaco"], folder)
    function = getattr(getattr(kernel.src, "fn", None), "fn", None)
    # AMD's assembly has the folder and the name apart.
    found = re.search(r'^\s*\.file\s+1\s+"(.*?)"(?:[ \t]+"(.*?)")?', assembly, re.MULTILINE)
    own_file = "/".join(filter(None, found.groups())) if found else None
    name = _cells.name_of(function.__code__.co_filename) if function else None
    if function is None or own_file is None or name is None:
        return {}
    _cells.write(function.__code__.co_filename, folder, known_as=own_file)
    return {own_file: name}
