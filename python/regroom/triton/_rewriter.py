"""Running regroom on one of Triton's kernels, with the ptxas and the flags that Triton would use."""

import functools
import hashlib
import json
import os
import sys
import tempfile
import types
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from .._command import build_digest, run
from .._errors import RegroomWarning, ToolError


@dataclass(frozen=True)
class Job:
    """A kernel as Triton would assemble and launch it."""

    name: str
    ptx: str
    #: ptxas and its flags, without the files.
    ptxas: tuple[str, ...]
    threads: int
    dynamic_shared: int

    @staticmethod
    def of(ptx: str, backend: Any, metadata: Mapping[str, Any]) -> "Job":
        # Warp specialisation adds warps, so the metadata has the block that is launched, and the options do not.
        threads = metadata["num_warps"] * backend.target.warp_size
        return Job(metadata["name"], ptx, ptxas_command(backend, metadata), threads, metadata["shared"])


@dataclass(frozen=True)
class Build:
    """What regroom has made of a job."""

    ptx: str
    #: What the job's ptxas makes of that PTX, if regroom has had to run it.
    cubin: bytes | None
    dynamic_shared: int
    static_shared: int
    #: The kernel's decision as the table has it, unless the kernel has no goal.
    decision: dict[str, Any] | None


class Rewriter:
    """`regroom ptxas` with fixed options, which are given without their dashes, and fixed settings.

    The settings are read once, and each run gets a copy. So `key` still describes the result if the file is edited.
    """

    def __init__(
        self, options: Sequence[str], settings_file: Path | None, *, strict: bool, verbose: bool, warns: bool = True
    ) -> None:
        self.strict = strict
        self._options = list(options)
        self._verbose = verbose
        self._warns = warns
        self._settings_file = settings_file
        self._settings = settings_file.read_bytes() if settings_file else None
        facts = repr((self._options, self._settings, build_digest()))
        self.key = "regroom-" + hashlib.sha256(facts.encode()).hexdigest()

    def rewrite(self, job: Job, label: str) -> Build:
        """`label` is what the user is told that the kernel is."""
        with tempfile.TemporaryDirectory(prefix="regroom-") as name:
            folder = Path(name)
            source, output, cubin, table, settings = (
                folder / file for file in ("in.ptx", "out.ptx", "out.cubin", "table.json", "regroom.toml")
            )
            source.write_text(job.ptx, encoding="utf-8")
            if self._settings is not None:
                settings.write_bytes(self._settings)

            options = [
                *self._options,
                *(["verbose"] if self._verbose else []),
                "for-triton",
                f"config={'none' if self._settings is None else settings}",
                f"block={job.threads}",
                f"dynamic-shared={job.dynamic_shared}",
                f"ptxas={job.ptxas[0]}",
                f"emit-ptx={output}",
                f"emit-cubin={cubin}",
                f"table={table}",
            ]
            arguments = ["ptxas", *(f"--regroom-{option}" for option in options), *job.ptxas[1:], str(source)]
            log = run(arguments, names={str(source): f"{job.name}.ptx", str(settings): str(self._settings_file)})
            self._tell(log, job.name, label)

            found = json.loads(table.read_bytes())
            kernel = _named(found["kernels"], job.name) or {"dynamic_shared": job.dynamic_shared, "static_shared": 0}
            return Build(
                ptx=output.read_text(encoding="utf-8"),
                cubin=cubin.read_bytes() if cubin.exists() else None,
                dynamic_shared=kernel["dynamic_shared"],
                static_shared=kernel["static_shared"],
                decision=_named(found.get("decisions", []), job.name),
            )

    def _tell(self, log: str, name: str, label: str) -> None:
        # The command knows only the name that all specialisations of a kernel share.
        log = log.replace(f"] {name}: ", f"] {label}: ").replace(f"`{name}`", f"`{label}`")
        if log and self._verbose:
            print(log, file=sys.stderr)
        elif log and self._warns:
            warnings.warn(log, RegroomWarning, stacklevel=1)


def _named(kernels: list[dict[str, Any]], name: str) -> dict[str, Any] | None:
    return next((kernel for kernel in kernels if kernel["name"] == name), None)


class _Intercepted(BaseException):
    """Carries a command line out of Triton, past its handlers for a ptxas that has failed."""


def ptxas_command(backend: Any, metadata: Mapping[str, Any]) -> tuple[str, ...]:
    """Returns the ptxas with which Triton assembles the kernel that has this metadata, and its flags.

    They depend on the release, the GPU, the kernel's options and the environment, and Triton has no function that
    returns them. So a copy of its own stage runs up to where it would start ptxas. The copy has its own globals, so
    other threads are not affected.
    """

    def intercept(command: list[str], **_: Any) -> NoReturn:
        raise _Intercepted(command)

    stage = type(backend).make_cubin
    with tempfile.TemporaryDirectory(prefix="regroom-") as folder:
        scope = dict(stage.__globals__)
        for module, changes in (
            ("subprocess", {"run": intercept}),
            ("tempfile", {"NamedTemporaryFile": functools.partial(tempfile.NamedTemporaryFile, dir=folder)}),
        ):
            if module in scope:
                scope[module] = types.SimpleNamespace(**{**vars(scope[module]), **changes})

        copy = types.FunctionType(stage.__code__, scope, stage.__name__, stage.__defaults__, stage.__closure__)
        try:
            # The metadata has all the kernel's options.
            copy(backend, "", dict(metadata), types.SimpleNamespace(**metadata), backend.target.arch)
        except _Intercepted as intercepted:
            words = map(os.fspath, intercepted.args[0])
            return tuple(word for word in words if word != "-o" and not word.startswith(folder))
    raise ToolError("this Triton starts ptxas in an unknown way, so its flags cannot be measured with")
