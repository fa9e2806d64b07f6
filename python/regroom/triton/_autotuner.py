"""Teaches Triton's autotuner two things about variants: a configuration is pruned as one, and a build is timed once.

Neither is needed for a right result. An autotuner that is not Triton's times every variant.
"""

import copy
import functools
from collections.abc import Hashable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from triton import Config
from triton.compiler import make_backend
from triton.runtime import Autotuner, JITFunction, driver

from . import _hook, _variants
from ._rewriter import Job


def with_tag(config: Config, tag: str | None) -> Config:
    tagged = copy.copy(config)
    tagged.kwargs, tagged.ir_override = dict(config.kwargs), tag
    return tagged


def _variant_of(config: Config) -> str | None:
    return _variants.name_in(getattr(config, "ir_override", None))


@functools.cache
def install() -> None:
    prune, bench = Autotuner.prune_configs, Autotuner._bench

    def prune_as_one(tuner: Any, arguments: dict[str, Any]) -> Any:
        tags = list(dict.fromkeys(config.ir_override for config in tuner.configs if _variant_of(config)))
        if not tags:
            return prune(tuner, arguments)
        # The autotuner prunes before each round of timing.
        tuner._regroom_timings = {}
        is_nvidias = driver.active.get_current_target().backend == "cuda"
        if is_nvidias and not tuner.early_config_prune and not tuner.perf_model:
            return prune(tuner, arguments)

        # The user's functions know only the user's configurations, whose variants would crowd each other out.
        plain = copy.copy(tuner)
        plain.configs = list(dict.fromkeys(with_tag(it, None) if _variant_of(it) else it for it in tuner.configs))
        without_variants = [config for config in tuner.configs if not _variant_of(config)]
        kept = []
        for config in prune(plain, arguments):
            if config in without_variants or config.ir_override or not is_nvidias:
                kept.append(config)
            else:
                kept += [with_tag(config, tag) for tag in tags]
        return kept

    def bench_once(tuner: Any, *arguments: Any, config: Config, **named: Any) -> Any:
        timings = getattr(tuner, "_regroom_timings", None)
        build = _identify(tuner, config, arguments, named) if timings is not None and _variant_of(config) else None
        if timings is None or build is None:
            return bench(tuner, *arguments, config=config, **named)
        if build not in timings:
            timings[build] = bench(tuner, *arguments, config=config, **named)
        return timings[build]

    Autotuner.prune_configs, Autotuner._bench = prune_as_one, bench_once


def _identify(tuner: Any, config: Config, arguments: tuple[Any, ...], named: dict[str, Any]) -> Hashable | None:
    """Returns a value that is equal for the variants of a configuration that come out the same, or `None`.

    It starts from the untouched build's PTX, so Triton compiles only those variants that are then timed.
    """
    # An autotuner further in would time the warm-up, which launches nothing, and would keep that result.
    inner = tuner.fn
    while not isinstance(inner, JITFunction):
        if isinstance(inner, Autotuner) or not hasattr(inner, "fn"):
            return None
        inner = inner.fn

    def compiled(variant: Config) -> Any:
        all_named = {**named, **variant.all_kwargs()}
        # A configuration's hook may set the shapes of tensor descriptors, which the kernel is compiled for.
        if variant.pre_hook:
            variant.pre_hook({**tuner.nargs, **all_named})
        return tuner.fn.run(*arguments, **{**all_named, "warmup": True})

    untouched = with_tag(config, _variants.tag(_variants.UNTOUCHED))
    try:
        kernel = compiled(untouched)
    except Exception:  # noqa: BLE001 - the timing meets the same error, and the autotuner knows which to pass over.
        return untouched, None

    try:
        if "ptx" in kernel.asm:
            return untouched, _figures_of_variants(kernel)[_variant_of(config)]
        # Triton has been told to store only binaries.
        kernel = compiled(config)
        return untouched, kernel.asm["cubin"], kernel.metadata.shared
    except Exception:  # noqa: BLE001 - the variant is then compiled and timed, and the hook says what has gone wrong.
        return None


@functools.lru_cache(maxsize=1)
def _figures_of_variants(kernel: Any) -> dict[str | None, Hashable]:
    """Makes all variants of an untouched kernel side by side. One that has the untouched figures has `None`."""
    metadata = kernel.metadata._asdict()
    job = Job.of(kernel.asm["ptx"], make_backend(kernel.metadata.target), metadata)

    def figures(name: str) -> Hashable:
        rewriter = _variants.rewriter(name)
        if rewriter is None:
            return None
        decision = rewriter.rewrite(job, _hook.label_of(metadata, {**metadata["regroom"], "variant": name})).decision
        if decision is None or decision["after"] == decision["before"]:
            return None
        return tuple(decision["after"].values())

    with ThreadPoolExecutor() as pool:
        return dict(zip(_variants.NAMES, pool.map(figures, _variants.NAMES), strict=True))
