"""Teaches Triton's autotuner two things about variants: a configuration is pruned as one, and a build is timed once.

Neither is needed for a right result. An autotuner that is not Triton's times every variant.
"""

import copy
import functools
from collections.abc import Hashable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from triton import Config, knobs
from triton.compiler import make_backend
from triton.runtime import Autotuner, driver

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
        if knobs.runtime.interpret or driver.active.get_current_target().backend != "cuda":
            tags = [None]
        elif not tuner.early_config_prune and not tuner.perf_model:
            return prune(tuner, arguments)

        # A model of performance cannot tell variants apart, so those of one configuration would fill its top places.
        plain = copy.copy(tuner)
        plain.configs = list(dict.fromkeys(with_tag(it, tags[0]) if _variant_of(it) else it for it in tuner.configs))
        kept = []
        for config in prune(plain, arguments):
            kept += [with_tag(config, tag) for tag in tags] if _variant_of(config) else [config]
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
    untouched = with_tag(config, _variants.tag(_variants.UNTOUCHED))
    named = {**named, **untouched.all_kwargs()}
    try:
        # A configuration's hook may set the shapes of tensor descriptors, which the kernel is compiled for.
        if config.pre_hook:
            config.pre_hook({**tuner.nargs, **named})
        kernel = tuner.fn.run(*arguments, **{**named, "warmup": True})
    except Exception:  # noqa: BLE001 - the timing meets the same error, and the autotuner knows which to pass over.
        return untouched, None

    try:
        figures = _figures_of_variants(kernel)
    except Exception:  # noqa: BLE001 - the variant is then compiled and timed, and the hook says what has gone wrong.
        return None
    return untouched, figures[_variant_of(config)]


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
