"""Waits for a program to import Triton or Inductor, so that regroom need not import them.

`regroom.pth` calls this as an interpreter starts, if `REGROOM_TRITON` is set. That may be any interpreter, so this
module stands outside the package, whose import takes time, and it imports next to nothing.
"""

from __future__ import annotations

import os
import sys
import warnings

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

VARIABLE = "REGROOM_TRITON"
# These are the values that the command reads as off in any of its switches.
OFF = ("", "0", "n", "no", "f", "false", "off")

# Inductor's modules import Triton half way through their own import. So the hook may be switched on while one of them
# is incomplete, and all have to be watched from the start.
_WATCHED = (
    "triton",
    "torch._functorch._aot_autograd.autograd_cache",
    "torch._inductor.autotune_process",
    "torch._inductor.codecache",
    "torch._inductor.compile_worker.subproc_pool",
    "torch._inductor.compile_worker.tracked_process_pool",
)
_actions: dict[str, list[Callable[[ModuleType], None]]] = {name: [] for name in _WATCHED}
_incomplete: set[str] = set()


def when_imported(name: str, action: Callable[[ModuleType], None]) -> None:
    """Calls `action` with one of the watched modules as soon as its import is complete, which may be now."""
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)
    if sys.modules.get(name) is not None and name not in _incomplete:
        action(sys.modules[name])
    elif action not in _actions[name]:
        _actions[name].append(action)


def wait_for_triton() -> None:
    """Has the variable take effect when Triton is imported, unless it says off."""
    if os.environ.get(VARIABLE, "").strip().lower() not in OFF:
        when_imported("triton", _import_hook)


def _import_hook(_triton: ModuleType) -> None:
    try:
        # The package reads the variable at the end of its import. That import may be the one that has asked for Triton.
        __import__("regroom.triton")
    except Exception as error:  # noqa: BLE001 - the program has not asked for regroom, and must be able to use Triton.
        ignore_variable(os.environ.get(VARIABLE, ""), error, RuntimeWarning)


def ignore_variable(value: str, error: Exception, category: type[Warning]) -> None:
    """Says why the variable has no effect, and unsets it, so that no child says so again."""
    os.environ.pop(VARIABLE, None)
    message = f"regroom: {VARIABLE}={value} is ignored: {error}"
    try:
        warnings.warn(message, category, stacklevel=1)
    except Warning:
        # A filter has made it an error, which would come out of the program's `import triton`.
        print(message, file=sys.stderr)


class _Finder:
    """Finds a watched module as the other finders would, and gives it a loader that reports its import."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in _WATCHED or name in _asking:
            return None
        # Another program's finder of this kind asks all finders in its turn, and so this one again.
        _asking.add(name)
        try:
            for finder in sys.meta_path:
                spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
                if spec is None:
                    continue
                if hasattr(spec.loader, "exec_module"):
                    spec.loader = _Loader(spec)  # type: ignore[assignment]
                return spec
        finally:
            _asking.remove(name)
        return None


class _Loader:
    """Stands in for a module's loader until the module runs."""

    def __init__(self, spec: ModuleSpec) -> None:
        self._spec = spec
        self._loader: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        name = self._spec.name
        module.__loader__ = self._spec.loader = self._loader
        _incomplete.add(name)
        try:
            self._loader.exec_module(module)
        finally:
            _incomplete.discard(name)
        while _actions[name]:
            _actions[name].pop(0)(module)


_FINDER = _Finder()
_asking: set[str] = set()


class ForMultiprocessing:
    """Gives a child of `multiprocessing` the value that the variable has when the child is started.

    The environment is not enough. A fork server has that of its own start, and a child that runs the main module again
    repeats calls of `enable` that the parent has since replaced.
    """

    def __reduce__(self) -> tuple[Callable[[str | None], ForMultiprocessing], tuple[str | None]]:
        return _inherit, (os.environ.get(VARIABLE),)


def _inherit(value: str | None) -> ForMultiprocessing:
    if value is None:
        os.environ.pop(VARIABLE, None)
    else:
        os.environ[VARIABLE] = value
    if "regroom.triton" in sys.modules:
        sys.modules["regroom.triton._children"].follow_variable()
    else:
        wait_for_triton()
    # The child's own children inherit in the same way.
    return ForMultiprocessing()
