"""`regroom.analyze`, which puts what it is given into files, and runs `regroom analyze` on those."""

import json
import os
import sys
import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from . import _cupy
from ._command import Block, find_settings, launch_options, run
from ._errors import ArgumentError, RegroomWarning
from ._subject import Subject
from ._typed import load
from .report import Report


def analyze(
    kernel: object,
    *,
    gpu: str | None = None,
    function: str | None = None,
    block: Block | None = None,
    dynamic_shared: int | None = None,
    ptxas_flags: Sequence[str] = (),
    config: str | os.PathLike[str] | None = None,
    explain: bool = True,
    trials: bool = True,
) -> Report:
    """Returns a kernel's registers, its spills by line, and advice. A notebook shows the result as a page.

    `kernel` is a compiled kernel of Triton, a `RawKernel` or `RawModule` of CuPy, PTX, the bytes of a binary, or the
    path of a file or a folder. The other arguments mean what the command's flags do, and `gpu` is `--mcpu`.
    Without `trials` the advice is not built, and without `explain` there are only the figures.
    """
    options = launch_options(gpu, function, block, dynamic_shared, ptxas_flags)
    options.append(f"--config={find_settings(config) or 'none'}")
    if explain:
        options += ["--explain", *([] if trials else ["--no-trials"])]

    with tempfile.TemporaryDirectory(prefix="regroom-") as name:
        inputs, results = Path(name, "in"), Path(name, "out")
        inputs.mkdir()
        results.mkdir()
        subject = _subject_of(kernel, inputs, gpu)
        # Under this flag, the settings' entries for other kernels are not complained of.
        if function is None and subject.function is not None:
            options.append(f"--function={subject.function}")

        answer = results / "report.json"
        options += [*subject.options, "--format=json", f"--output={answer}", f"--views={results}"]
        # A broken budget is a part of the answer, and no reason to withhold the rest.
        log = run(["analyze", subject.path, *options], folder=subject.folder, has_answered=answer)
        found, text, page = (
            subject.renamed((results / f"report.{kind}").read_text(encoding="utf-8"))
            for kind in ("json", "txt", "html")
        )

    if log:
        warnings.warn(subject.renamed(log), RegroomWarning, stacklevel=2)
    keys = json.loads(found)
    return load(Report, {**keys, "json": keys, "text": text, "html": page})


def _subject_of(kernel: Any, folder: Path, gpu: str | None) -> Subject:
    if isinstance(kernel, str) and ("\n" in kernel or ".version " in kernel):
        kernel = kernel.encode(errors="replace")
    if isinstance(kernel, (bytes, bytearray, memoryview)):
        contents = bytes(kernel)
        # NVRTC ends its PTX with a zero byte. Any other zero is a sign of a binary.
        text = contents.rstrip(b"\0")
        if b"\0" in text:
            return Subject.of_file(folder, "kernel.hsaco" if b"amdhsa" in text else "kernel.cubin", contents)
        return Subject.of_file(folder, "kernel.s" if b".amdgcn_target" in text else "kernel.ptx", text)
    if isinstance(kernel, (str, os.PathLike)):
        path = os.path.expanduser(os.fsdecode(kernel))
        if not path or "\0" in path:
            raise ArgumentError(f"{path!r} is neither PTX nor a path")
        return Subject(f"./{path}" if path.startswith("-") else path)

    # Whoever holds one of these libraries' kernels has imported the library.
    triton, cupy = sys.modules.get("triton"), sys.modules.get("cupy")
    if triton is not None and isinstance(
        kernel, (triton.compiler.CompiledKernel, triton.FutureKernel, triton.runtime.KernelInterface)
    ):
        from .triton._compiled import subject_of

        return subject_of(kernel, folder)
    if cupy is not None and isinstance(kernel, (cupy.RawKernel, cupy.RawModule)):
        return _cupy.subject_of(kernel, folder, gpu)
    raise ArgumentError(
        f"cannot analyze a {type(kernel).__name__}; give a compiled kernel of Triton, a RawKernel of CuPy, PTX, a "
        "cubin's bytes, or the path of a file or of the library's cache"
    )
