"""`regroom.optimize`, which runs `regroom compile` on PTX that a JIT holds in memory."""

import json
import os
import tempfile
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, get_args

from ._command import Block, Strategy, block_text, find_settings, goal_options, launch_options, one_of, run
from ._decision import Decision
from ._errors import ArgumentError, InputError, RegroomWarning
from ._typed import load


@dataclass(frozen=True)
class Optimized:
    """The new PTX, and what was decided for each kernel that has a goal, by the kernel's symbol."""

    ptx: str = field(repr=False)
    decisions: dict[str, Decision]


def optimize(
    ptx: str | bytes,
    *,
    goal: Literal["auto", "no-spills"] | None = None,
    max_regs: int | None = None,
    blocks_per_sm: int | None = None,
    block: Block | None = None,
    usual_block: Block | None = None,
    dynamic_shared: int | None = None,
    opts_in: bool = False,
    function: str | None = None,
    gpu: str | None = None,
    strategy: Strategy = "demote",
    ptxas_flags: Sequence[str] = (),
    config: str | os.PathLike[str] | None = None,
) -> Optimized:
    """Brings the kernels of a module to a goal. The result takes every launch that the arguments do not rule out.

    The arguments mean what the command's flags do, and `gpu` is `--mcpu`. Without a goal here, the goals are those of
    `regroom.toml`, and without that file the goal is `auto`.

    The default `strategy` leaves out NVIDIA's pragma, which a JIT's linker or an older driver may refuse.
    """
    if not isinstance(ptx, (str, bytes)):
        raise ArgumentError(f"optimize takes PTX as str or bytes, not a {type(ptx).__name__}")
    # NVRTC ends its PTX with a zero byte.
    source = (ptx.encode(errors="replace") if isinstance(ptx, str) else ptx).rstrip(b"\0")
    if b".version" not in source or b"\0" in source:
        raise InputError("optimize takes PTX, which is text with a `.version` line, and this is something else")
    open_goals = [] if goal is None else [one_of("goal", goal, ("auto", "no-spills"))]
    goals = goal_options(open_goals, max_regs, blocks_per_sm)
    settings = find_settings(config)
    options = [f"--{goal}" for goal in goals or ([] if settings else ["auto"])]
    options += launch_options(gpu, function, block, dynamic_shared, ptxas_flags)
    options += [f"--config={settings or 'none'}", f"--strategy={one_of('strategy', strategy, get_args(Strategy))}"]
    if usual_block is not None:
        options.append(f"--usual-block={block_text('usual_block', usual_block)}")
    if opts_in:
        options.append("--opts-in")

    with tempfile.TemporaryDirectory(prefix="regroom-") as name:
        folder = Path(name)
        (folder / "kernel.ptx").write_bytes(source)
        log = run(
            ["compile", "kernel.ptx", "--output=out.ptx", "--table=table.json", "--for-jit", *options], folder=folder
        )
        optimized = (folder / "out.ptx").read_text(encoding="utf-8", errors="replace")
        table = json.loads((folder / "table.json").read_bytes())

    if log:
        warnings.warn(log, RegroomWarning, stacklevel=2)
    return Optimized(optimized, {found["name"]: load(Decision, found) for found in table.get("decisions", [])})
