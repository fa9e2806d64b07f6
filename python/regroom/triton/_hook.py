"""The hook, which hands a kernel's PTX to regroom before Triton assembles it.

The slab goes behind the kernel's dynamic shared memory, and the hook gives Triton the new size to launch with. What was
done goes into the kernel's metadata, so Triton's cache keeps it with the kernel.
"""

import functools
import inspect
import re
import traceback
import warnings
from collections.abc import Callable, Mapping
from typing import Any

from triton import knobs
from triton.backends.nvidia.compiler import CUDABackend, CUDAOptions
from triton.compiler import ASTSource

from .._errors import GoalError, RegroomError, RegroomWarning, ToolError
from . import _variants
from ._rewriter import Build, Job, Rewriter

#: The version of what the metadata has under the key `regroom`.
NOTE_VERSION = 1
_SHARED_WITHOUT_OPT_IN = 48 * 1024
#: A constant may be any object, such as one of Gluon's layouts.
_LONGEST_CONSTANT = 80

_Stage = Callable[[Any, dict[str, Any]], Any]

#: This rewrites every kernel that is no variant.
active: Rewriter | None = None


def activate(rewriter: Rewriter) -> None:
    global active
    install()
    active = rewriter
    knobs.runtime.add_stages_inspection_hook = _KeyInMemory(knobs.runtime.add_stages_inspection_hook)


def deactivate() -> None:
    global active
    active = None
    installed = getattr(knobs.runtime, "add_stages_inspection_hook", None)
    if isinstance(installed, _KeyInMemory):
        knobs.runtime.add_stages_inspection_hook = installed.previous


class _KeyInMemory:
    """Triton 3.9 asks this hook, without arguments, for a part of the key of the kernels that a process holds."""

    def __init__(self, previous: Callable[..., Any] | None) -> None:
        self.previous = previous

    def __call__(self, *arguments: Any) -> tuple[str, str] | None:
        result = self.previous(*arguments) if self.previous is not None else None
        if arguments:
            return None
        key, digest = result or ("", "")
        own = active.key if active else ""
        return key + own, f"{digest}{own}"


@functools.cache
def install() -> None:
    """Joins NVIDIA's back end. That changes no kernel and no key, until `active` is set or a kernel is a variant.

    Triton's own place for a hook holds only one, and whoever comes later may take it.
    """
    if not hasattr(knobs.runtime, "add_stages_inspection_hook"):
        raise ToolError("this Triton is too old; use 3.6 or later")
    add_stages, backend_hash, options_hash = CUDABackend.add_stages, CUDABackend.hash, CUDAOptions.hash

    def add_own_stages(backend: Any, stages: dict[str, _Stage], options: Any, *others: Any, **named: Any) -> None:
        add_stages(backend, stages, options, *others, **named)
        variant = _variants.name_in(options.ir_override)
        if "ptx" in stages and (variant or active):
            own = _Stages(dict(stages), backend, options, variant)
            stages["ptx"], stages["cubin"] = own.make_ptx, own.make_cubin

    # The back end's hash is in the keys of compiled kernels and of the autotuner's stored results.
    def joined_backend_hash(backend: Any) -> str:
        parts = [backend_hash(backend)]
        if active is not None:
            parts.append(active.key)
            if _is_for_c_launcher():
                parts.append("c-launcher")
        return "-".join(parts)

    # A process without this hook would compile a variant untouched, and must not leave that under the variant's key.
    def joined_options_hash(options: Any) -> str:
        is_variant = _variants.name_in(options.ir_override) is not None
        return f"{options_hash(options)}{'-regroom' if is_variant else ''}"

    CUDABackend.add_stages, CUDABackend.hash, CUDAOptions.hash = (
        add_own_stages,
        joined_backend_hash,
        joined_options_hash,
    )


class _Stages:
    """The last two stages of one compilation, with regroom between them."""

    def __init__(self, stages: dict[str, _Stage], backend: Any, options: Any, variant: str | None) -> None:
        self._stages = stages
        self._backend = backend
        self._options = options
        self._variant = variant
        self._source = _source_in_compilation()
        self._rewriter = active if variant is None else _variants.rewriter(variant)
        #: The PTX that this has handed on, and the dynamic shared bytes that Triton had asked for.
        self._made: tuple[str, int] | None = None

    def make_ptx(self, module: Any, metadata: dict[str, Any]) -> str:
        ptx, own_shared = self._stages["ptx"](module, metadata), metadata["shared"]
        metadata["regroom"] = new_note(self._source, self._variant)
        self._made = self._rewritten(ptx, metadata), own_shared
        return self._made[0]

    def make_cubin(self, ptx: str, metadata: dict[str, Any]) -> Any:
        # Triton lets a user put other PTX in place of a stage's. If that has a slab, it says what size it needs.
        if self._made is not None and ptx != self._made[0]:
            guard = re.search(r"%regroom_size, (\d+);", ptx)
            metadata["shared"] = int(guard[1]) if guard else self._made[1]
            metadata["regroom"].update(decision=None, reason="its PTX was overridden after regroom had seen it")
        return self._stages["cubin"](ptx, metadata)

    def _rewritten(self, ptx: str, metadata: dict[str, Any]) -> str:
        note = metadata["regroom"]
        if self._rewriter is None:
            note["reason"] = "this is the untouched build, which the autotuner compares the others with"
            return ptx

        label = label_of(metadata, note)
        try:
            build = self._rewriter.rewrite(Job.of(ptx, self._backend, metadata), label)
            _check_launcher(build)
        except RegroomWarning:
            # The user's filter has turned the warning into an error.
            raise
        except Exception as error:  # noqa: BLE001 - the kernel compiled without regroom, so nothing here may stop it.
            fail_open(error, f"`{label}` is left as it is", strict=self._rewriter.strict)
            note["reason"] = str(error)
            return ptx

        metadata["shared"] = build.dynamic_shared
        note["decision"] = build.decision
        note["reason"] = build.decision["reason"] if build.decision else "it has no goal"
        self._reuse_cubin(build)
        return build.ptx

    def _reuse_cubin(self, build: Build) -> None:
        """Saves Triton a run of ptxas that regroom has made already. Each compilation has a back end of its own."""
        make_cubin = self._backend.make_cubin

        def reusing(*arguments: Any, **named: Any) -> Any:
            # Another hook may have other PTX assembled, or give other options. The second argument is the metadata.
            is_the_same = [*arguments[:1], *arguments[2:]] == [build.ptx, self._options, self._backend.target.arch]
            return build.cubin if is_the_same and not named else make_cubin(*arguments, **named)

        if build.cubin is not None and not knobs.nvidia.dump_ptxas_log:
            self._backend.make_cubin = reusing


def new_note(source: Any, variant: str | None) -> dict[str, Any]:
    """Returns what the metadata says of a kernel that is compiled from `source`, before anything is done to it."""
    constants = {}
    if isinstance(source, ASTSource):
        parameters = dict(enumerate(source.fn.params))
        # Triton makes a constant of any integer argument that is 1, and nobody knows a kernel by those.
        for (index, *path), value in sorted(source.constants.items(), key=lambda constant: constant[0]):
            if index in parameters and parameters[index].is_constexpr and not path:
                value = getattr(value, "value", value)
                constants[parameters[index].name] = str(getattr(value, "__name__", value))[:_LONGEST_CONSTANT]
    return {"version": NOTE_VERSION, "constants": constants, "variant": variant, "reason": None, "decision": None}


def label_of(metadata: Mapping[str, Any], note: Mapping[str, Any]) -> str:
    """Names a specialisation, as in `layer_norm[BLOCK=8192, num_warps=4]`."""
    parts = [f"{name}={value}" for name, value in note["constants"].items()]
    parts.append(f"num_warps={metadata['num_warps']}")
    if note["variant"] is not None:
        parts.append(note["variant"])
    return f"{metadata['name']}[{', '.join(parts)}]"


def fail_open(error: Exception, consequence: str, *, strict: bool) -> None:
    if not strict:
        warnings.warn(f"regroom: {error}; {consequence}", RegroomWarning, stacklevel=3)
    elif isinstance(error, RegroomError):
        raise error
    else:
        raise ToolError(str(error)) from error


def _source_in_compilation() -> Any:
    """Returns what `triton.compile` is at work on. Triton does not pass that to the stages."""
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        if frame.f_code.co_name == "compile" and frame.f_globals.get("__name__") == "triton.compiler.compiler":
            return frame.f_locals.get("src")
    return None


def _check_launcher(build: Build) -> None:
    if build.static_shared > 0 and build.dynamic_shared > _SHARED_WITHOUT_OPT_IN and _is_for_c_launcher():
        raise GoalError(
            "above 48 KiB, the launcher of `triton.tools.compile` claims all shared memory as dynamic, "
            "which fails beside a static slab"
        )


def _is_for_c_launcher() -> bool:
    """Returns whether `triton.tools.compile` is at work, which writes a launcher of its own in C."""
    for frame, _ in traceback.walk_stack(None):
        if frame.f_code.co_filename.endswith("/triton/tools/compile.py"):
            return True
    return False
