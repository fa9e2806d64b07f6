"""What regroom did to a kernel."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Figures:
    """What a build of a kernel takes of the GPU. All but the last three are ptxas's figures, and sizes are in bytes."""

    registers: int
    spill_stores: int
    spill_loads: int
    stack_frame: int
    static_shared: int
    dynamic_shared: int | None
    blocks_per_sm: int | None
    #: What a thread executes, as a multiple of what it executes in the untouched kernel.
    cost: float

    def __str__(self) -> str:
        parts = [
            f"{self.registers} registers",
            f"{self.spill_stores + self.spill_loads} bytes of spills",
            f"{self.static_shared + (self.dynamic_shared or 0)} bytes of shared memory",
        ]
        if self.blocks_per_sm is not None:
            parts.append(f"{self.blocks_per_sm} {'block' if self.blocks_per_sm == 1 else 'blocks'} per SM")
        return ", ".join(parts)


@dataclass(frozen=True)
class Decision:
    """What was done to one kernel, and why. The figures are `None` if ptxas was not asked."""

    name: str
    rewritten: bool
    #: The candidate that won, such as `demote to 126 + pack`.
    build: str | None
    reason: str
    before: Figures | None
    after: Figures | None

    def __str__(self) -> str:
        lines = [f"{self.name} is {'rewritten' if self.rewritten else 'left alone'}: {self.reason}"]
        if self.rewritten and self.before and self.after:
            lines += [f"  before: {self.before}", f"  after:  {self.after}"]
        elif self.after:
            lines.append(f"  {self.after}")
        return "\n".join(lines)
