"""regroom for Triton's kernels.

`enable` sends every kernel through regroom. `variants` lets the autotuner choose between regroom's builds and the
untouched one. `decision` tells what was done to a kernel.
"""

import os
from collections.abc import Iterable
from typing import Literal, get_args

try:
    from triton import Config, knobs
except ImportError as error:
    raise ImportError("regroom.triton needs Triton 3.6 or later: pip install triton") from error

from .._command import Strategy, find_settings, goal_options, is_set, one_of, text
from .._errors import ArgumentError, RegroomError
from . import _autotuner, _children, _hook, _inductor, _variants
from ._compiled import decision
from ._rewriter import Rewriter

__all__ = ["decision", "disable", "enable", "variants"]


def enable(
    *,
    max_regs: int | None = None,
    blocks_per_sm: int | None = None,
    auto: bool = False,
    no_spills: bool = False,
    function: str | None = None,
    strategy: Strategy | None = None,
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

    The hook also reaches `torch.compile`, and the interpreters that this process starts from now on.
    """
    open_goals = [goal for goal, is_given in (("auto", auto), ("no-spills", no_spills)) if is_given]
    goals = goal_options(open_goals, max_regs, blocks_per_sm)
    strict = is_set("REGROOM_STRICT") if strict is None else strict
    verbose = is_set("REGROOM_VERBOSE") if verbose is None else verbose
    options = [f"slab={one_of('slab', slab, ('dynamic', 'static'))}"]
    if strict:
        options.append("strict")
    if function is not None:
        options.append(f"function={text('function', function)}")
    if strategy is not None:
        options.append(f"strategy={one_of('strategy', strategy, get_args(Strategy))}")

    settings_file = find_settings(config)

    disable()
    try:
        if not goals and settings_file is None:
            goals = ["auto"]
        _inductor.switch(Rewriter(goals + options, settings_file, strict=strict, verbose=verbose))
    except (OSError, RegroomError) as error:
        _hook.fail_open(error, "Triton's kernels are left as they are", strict=strict)
        return
    _children.announce(
        {
            "max_regs": max_regs,
            "blocks_per_sm": blocks_per_sm,
            "auto": auto or None,
            "no_spills": no_spills or None,
            "function": function,
            "strategy": strategy,
            "slab": slab,
            "config": settings_file or "none",
            "strict": strict,
            "verbose": verbose,
        }
    )


def disable() -> None:
    """Undoes `enable`. Kernels that are already compiled stay as they are."""
    _inductor.switch(None)
    _children.announce(None)


def variants(configs: Iterable[Config]) -> list[Config]:
    """Returns the configurations for `triton.autotune`: each one untouched, and with each of regroom's builds.

    Builds that come out the same are timed once. This needs no `enable`, and `enable` does not change these builds.
    """
    if not isinstance(configs, Iterable):
        raise ArgumentError(f"variants takes a list of triton.Config, not {type(configs).__name__}")
    # The autotuner takes an empty list for the default configuration.
    given = list(configs) or [Config({})]
    for config in given:
        if not isinstance(config, Config):
            raise ArgumentError(f"variants takes a list of triton.Config, and this one has a {type(config).__name__}")
    # The interpreter compiles nothing. And Triton dumps and overrides the stages of all variants under one name.
    if knobs.runtime.interpret or knobs.compilation.dump_ir or knobs.compilation.override:
        return given

    try:
        tags = [_variants.tag(name) for name in _variants.NAMES]
        _hook.install()
        _autotuner.install()
    except (OSError, RegroomError) as error:
        _hook.fail_open(error, "the autotuner gets only the untouched builds", strict=is_set("REGROOM_STRICT"))
        return given

    expanded = []
    for config in given:
        # A configuration that brings its own IR, or is a variant already, stays as it is.
        expanded += [config] if config.ir_override else [_autotuner.with_tag(config, tag) for tag in tags]
    return expanded


_children.follow_variable()
