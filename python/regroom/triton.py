"""A hook that hands each Triton kernel's PTX to regroom before Triton assembles it.

    import regroom.triton
    regroom.triton.enable()

The slab goes behind the kernel's dynamic shared memory, and the hook gives Triton the new size to launch with.
"""

import functools
import hashlib
import os
import tempfile
import traceback
import types
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, NoReturn

from triton import knobs
from triton.backends.nvidia.compiler import CUDABackend

from ._command import Command, RegroomError, RegroomWarning, find_settings, is_set

__all__ = ["disable", "enable"]

_SHARED_WITHOUT_OPT_IN = 48 * 1024

_Stage = Callable[[Any, dict[str, Any]], Any]


def enable(
    *,
    max_regs: int | None = None,
    blocks_per_sm: int | None = None,
    auto: bool = False,
    no_spills: bool = False,
    function: str | None = None,
    strategy: Literal["best", "demote", "pragma", "cap"] | None = None,
    slab: Literal["dynamic", "static"] = "dynamic",
    config: str | os.PathLike[str] | None = None,
    strict: bool | None = None,
    verbose: bool | None = None,
) -> None:
    """Sends the kernels that Triton compiles from now on through regroom. A second call replaces the first.

    The arguments mean what the command's flags of the same names do. Without a goal here, the goals are those of
    `regroom.toml`, and without that file the goal is `auto`.

    A kernel that cannot be handled is left as it is, with a `RegroomWarning`; `strict` makes that a `RegroomError`.
    `strict` and `verbose` default to `$REGROOM_STRICT` and `$REGROOM_VERBOSE`.
    """
    global _active

    goals = [flag for flag, is_given in (("--regroom-auto", auto), ("--regroom-no-spills", no_spills)) if is_given]
    for name, value in (("max_regs", max_regs), ("blocks_per_sm", blocks_per_sm)):
        if value is None:
            continue
        if type(value) is not int or value < 1:
            raise ValueError(f"{name} must be a whole number above 0, not {value!r}")
        goals.append(f"--regroom-{name.replace('_', '-')}={value}")
    if len(goals) > 1:
        raise ValueError("give only one of max_regs, blocks_per_sm, auto and no_spills")
    if strategy not in (None, "best", "demote", "pragma", "cap"):
        raise ValueError(f"strategy must be 'best', 'demote', 'pragma' or 'cap', not {strategy!r}")
    if slab not in ("dynamic", "static"):
        raise ValueError(f"slab must be 'dynamic' or 'static', not {slab!r}")

    strict = is_set("REGROOM_STRICT") if strict is None else strict
    verbose = is_set("REGROOM_VERBOSE") if verbose is None else verbose
    options = ["--regroom-for-triton", f"--regroom-slab={slab}"]
    if strict:
        options.append("--regroom-strict")
    if function is not None:
        options.append(f"--regroom-function={function}")
    if strategy is not None:
        options.append(f"--regroom-strategy={strategy}")

    disable()
    try:
        if not hasattr(knobs.runtime, "add_stages_inspection_hook"):
            raise RegroomError("this Triton has no hook for its stages; use 3.6 or later")
        settings_file = find_settings(config)
        if not goals and settings_file is None:
            goals = ["--regroom-auto"]
        command = Command(goals + options, settings_file, verbose=verbose)
    except (OSError, RegroomError) as error:
        _fail_open(error, "Triton's kernels are left as they are", strict=strict)
        return

    _join_backend_hash()
    _active = _Hook(command, knobs.runtime.add_stages_inspection_hook, strict=strict)
    knobs.runtime.add_stages_inspection_hook = _active


def disable() -> None:
    """Undoes `enable`. Kernels that are already compiled stay as they are."""
    global _active
    if _active is not None and knobs.runtime.add_stages_inspection_hook is _active:
        knobs.runtime.add_stages_inspection_hook = _active.previous
    # If a later hook still calls ours, that now only passes the call on.
    _active = None


class _Hook:
    """What Triton calls with the stages of each compilation. The hook that was there before runs first."""

    def __init__(self, command: Command, previous: Callable[..., Any] | None, *, strict: bool) -> None:
        self.previous = previous
        self._command = command
        self._strict = strict
        self.key = "regroom-" + hashlib.sha256(command.key.encode() + Path(__file__).read_bytes()).hexdigest()

    def __call__(self, *arguments: Any) -> tuple[str, str] | None:
        result = self.previous(*arguments) if self.previous is not None else None

        # Without arguments, Triton 3.9 asks for a key for its cache on disk and a hash for that in memory.
        if not arguments:
            key, digest = result or ("", "")
            own = self.key if self is _active else ""
            return key + own, f"{digest}{own}"

        backend, stages, options = arguments[:3]
        if self is _active and isinstance(backend, CUDABackend) and "ptx" in stages:
            stages["ptx"] = functools.partial(self._make_ptx, stages["ptx"], backend, options)
        return None

    def _make_ptx(self, stage: _Stage, backend: Any, options: Any, source: Any, metadata: dict[str, Any]) -> Any:
        ptx = stage(source, metadata)
        try:
            return self._rewrite(ptx, backend, options, metadata)
        except RegroomWarning:
            # The user's filter has turned the warning into an error.
            raise
        except Exception as error:  # noqa: BLE001 - the kernel compiled without regroom, so nothing here may stop it.
            _fail_open(error, f"`{metadata.get('name')}` is left as it is", strict=self._strict)
            return ptx

    def _rewrite(self, ptx: str, backend: Any, options: Any, metadata: dict[str, Any]) -> str:
        # Warp specialisation adds warps, so the metadata has the block that is launched, and the options do not.
        threads = metadata["num_warps"] * backend.target.warp_size
        dynamic = metadata["shared"]

        with tempfile.TemporaryDirectory(prefix="regroom-") as name:
            folder = Path(name)
            ptxas_command = _ptxas_command(ptx, backend, options, metadata, folder)
            rewritten = self._command.rewrite(metadata["name"], ptxas_command, folder, threads=threads, dynamic=dynamic)

        opts_in = rewritten.dynamic_shared > _SHARED_WITHOUT_OPT_IN
        if rewritten.static_shared > 0 and opts_in and _is_for_c_launcher():
            raise RegroomError(
                "above 48 KiB, the launcher of `triton.tools.compile` claims all shared memory as dynamic, "
                "which fails beside a static slab"
            )
        metadata["shared"] = rewritten.dynamic_shared
        return rewritten.ptx


_active: _Hook | None = None


def _fail_open(error: Exception, consequence: str, *, strict: bool) -> None:
    if not strict:
        warnings.warn(f"regroom: {error}; {consequence}", RegroomWarning, stacklevel=3)
    elif isinstance(error, RegroomError):
        raise error
    else:
        raise RegroomError(str(error)) from error


class _Intercepted(BaseException):
    """Carries a command line out of Triton, past its handlers for a ptxas that has failed."""


def _ptxas_command(ptx: str, backend: Any, options: Any, metadata: dict[str, Any], folder: Path) -> list[str]:
    """Returns the command with which Triton would assemble `ptx`, whose file is then in `folder`.

    The ptxas and its flags depend on the release, the GPU, the kernel's options and the environment, and Triton has no
    function that returns them. So a copy of its own stage runs up to where it would start ptxas. The copy has its own
    globals, so other threads are not affected.
    """

    def intercept(command: list[str], **_: Any) -> NoReturn:
        raise _Intercepted(command)

    stage = type(backend).make_cubin
    scope = dict(stage.__globals__)
    for module, changes in (
        ("subprocess", {"run": intercept}),
        ("tempfile", {"NamedTemporaryFile": functools.partial(tempfile.NamedTemporaryFile, dir=folder)}),
    ):
        if module in scope:
            scope[module] = types.SimpleNamespace(**{**vars(scope[module]), **changes})

    copy = types.FunctionType(stage.__code__, scope, stage.__name__, stage.__defaults__, stage.__closure__)
    try:
        copy(backend, ptx, dict(metadata), options, backend.target.arch)
    except _Intercepted as intercepted:
        return [os.fspath(word) for word in intercepted.args[0]]
    raise RegroomError("this Triton starts ptxas in an unknown way, so its flags cannot be measured with")


def _is_for_c_launcher() -> bool:
    """Returns whether `triton.tools.compile` is at work, which writes a launcher of its own in C."""
    for frame, _ in traceback.walk_stack(None):
        if frame.f_code.co_filename.endswith("/triton/tools/compile.py"):
            return True
    return False


@functools.cache
def _join_backend_hash() -> None:
    """Makes the active hook a part of the backend's hash, and so of the keys of compiled kernels and of autotuning.

    Triton 3.6 asks the hook for no key, and 3.9 does not for the autotuner's cache.
    """
    plain_hash = CUDABackend.hash

    def joined_hash(backend: Any) -> str:
        parts = [plain_hash(backend)]
        if _active is not None:
            parts.append(_active.key)
            # A later hook may or may not call ours, so what it compiles shares a key with neither.
            installed = knobs.runtime.add_stages_inspection_hook
            if installed is not _active:
                named = installed if hasattr(installed, "__qualname__") else type(installed)
                parts.append(f"{named.__module__}.{named.__qualname__}")
            if _is_for_c_launcher():
                parts.append("c-launcher")
        return "-".join(parts)

    CUDABackend.hash = joined_hash
