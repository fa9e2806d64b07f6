"""Keeps Inductor, the compiler behind `torch.compile`, in step with the Triton hook. It never imports torch.

Inductor compiles Triton kernels in pools of workers that outlive a call of `enable`, and its caches store whole graphs
under keys that know nothing of Triton's hooks. It has no public interface to either, so a few of its functions are
wrapped as their modules are imported. `torch.compiler.config.cache_key_tag` would not do: it is the user's, each thread
has its own, and the workers do not get it.
"""

import functools
import hashlib
import sys
import warnings
from collections.abc import Callable
from types import ModuleType
from typing import Any

from _regroom_startup import when_imported

from .._errors import RegroomWarning
from . import _hook
from ._rewriter import Rewriter

_has_caches = False
#: The keys of AOTAutograd's cache that were worked out since the hook last changed.
_current_graph_keys: set[str] = set()


def switch(rewriter: Rewriter | None) -> None:
    """Puts `rewriter` in the hook, or switches the hook off, for Triton and for Inductor."""
    if rewriter is None and _hook.active is None:
        return
    _hook.deactivate()
    if rewriter is not None:
        _hook.activate(rewriter)
    _current_graph_keys.clear()
    if _has_caches:
        _forget_builds()
    _wrap_inductor()


def _forget_builds() -> None:
    """Clears what Inductor remembers in this process. Compiled functions keep their kernels."""
    # This hash covers the hook's key, and goes into each kernel's source, after which its tuning results are named.
    sys.modules["torch.utils._triton"].triton_hash_with_backend.cache_clear()
    sys.modules["torch._inductor.utils"].clear_caches()


def _key_caches(codecache: ModuleType) -> None:
    """Adds the hook to Inductor's description of the system, which is in the keys of graphs and of templates' times."""
    global _has_caches
    plain_system = codecache.CacheBase.get_system

    @functools.wraps(plain_system)
    def get_system() -> Any:
        system = plain_system()
        if _hook.active is None:
            return system
        digest = hashlib.sha256(f"{system['hash']}-{_hook.active.key}".encode()).hexdigest()
        return {**system, "regroom": _hook.active.key, "hash": digest}

    get_system.cache_clear = plain_system.cache_clear  # type: ignore[attr-defined]
    codecache.CacheBase.get_system = staticmethod(get_system)
    _forget_builds()
    _has_caches = True


def _keep_mixed_graphs_out(autograd_cache: ModuleType) -> None:
    """A backward graph is compiled at its first run, and stored under a key from the time of the forward graph.

    If the hook has changed in between, the pair fits neither key.
    """
    plain_key = autograd_cache.autograd_cache_key
    plain_save = autograd_cache.AOTAutogradCache.save

    @functools.wraps(plain_key)
    def autograd_cache_key(*arguments: Any, **keywords: Any) -> Any:
        key_and_lines = plain_key(*arguments, **keywords)
        _current_graph_keys.add(key_and_lines[0])
        return key_and_lines

    @functools.wraps(plain_save)
    def save(key: str, *arguments: Any, **keywords: Any) -> None:
        if key in _current_graph_keys:
            plain_save(key, *arguments, **keywords)

    vars(autograd_cache)["autograd_cache_key"] = autograd_cache_key
    autograd_cache.AOTAutogradCache.save = staticmethod(save)


def _send_hook_with_jobs(pool: Any, method: str, *, unless: Callable[[], bool] = lambda: False) -> None:
    plain_submit = getattr(pool, method)

    @functools.wraps(plain_submit)
    def submit(self: Any, job: Any, /, *arguments: Any, **keywords: Any) -> Any:
        if callable(job) and not unless():
            job = functools.partial(_run_job, _hook.active, job)
        return plain_submit(self, job, *arguments, **keywords)

    setattr(pool, method, submit)


def _run_job(rewriter: Rewriter | None, job: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    """Runs in a worker, whose hook is still that of its last job, or of the time when it was started.

    The rewriter brings the settings as the parent has read them, which the parent's keys describe.
    """
    if (rewriter and vars(rewriter)) != (_hook.active and vars(_hook.active)):
        switch(rewriter)
    return job(*arguments, **keywords)


def _reach_subprocess_pool(module: ModuleType) -> None:
    _send_hook_with_jobs(module.SubprocPool, "submit")


def _reach_direct_pool(module: ModuleType) -> None:
    # The helper process of a `SubprocPool` has such a pool too, but only passes on jobs that bring their hook.
    from torch._inductor.compile_worker.utils import in_toplevel_process

    _send_hook_with_jobs(module.TrackedProcessPoolExecutor, "submit", unless=lambda: not in_toplevel_process())


def _reach_benchmark_pools(module: ModuleType) -> None:
    _send_hook_with_jobs(module.TuningProcess, "put")
    # torch 2.10 has no such pool.
    if hasattr(module, "AutotuneProcessPool"):
        _send_hook_with_jobs(module.AutotuneProcessPool, "submit")


WRAPPERS = {
    "torch._inductor.codecache": _key_caches,
    "torch._functorch._aot_autograd.autograd_cache": _keep_mixed_graphs_out,
    "torch._inductor.compile_worker.subproc_pool": _reach_subprocess_pool,
    "torch._inductor.compile_worker.tracked_process_pool": _reach_direct_pool,
    "torch._inductor.autotune_process": _reach_benchmark_pools,
}


@functools.cache
def _wrap_inductor() -> None:
    for name in WRAPPERS:
        when_imported(name, _wrap)


def _wrap(module: ModuleType) -> None:
    try:
        WRAPPERS[module.__name__](module)
    except (AttributeError, ImportError, KeyError) as error:
        warnings.warn(
            f"regroom: this torch has changed `{module.__name__}` ({error}), so under torch.compile some kernels may "
            "be built without the hook, or come from the cache of a run with other settings",
            RegroomWarning,
            stacklevel=1,
        )
