"""What `regroom.analyze` returns. The fields are the keys of `regroom analyze --explain --format json`.

Sizes are in bytes, and a unit is 32 bits. What does not apply or is not known is `None`, or an empty list.
"""

import html
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Ptxas:
    registers: int
    barriers: int
    static_shared: int
    stack_frame: int
    spill_stores: int | None
    spill_loads: int | None
    warnings: list[str]


@dataclass(frozen=True)
class Resources:
    """What llc has allocated to a function for an AMD GPU."""

    vgprs: int | None
    agprs: int | None
    sgprs: int | None
    lds: int | None
    scratch: int | None
    occupancy: int | None
    vgpr_spills: int | None
    sgpr_spills: int | None
    dynamic_stack: bool | None


@dataclass(frozen=True)
class Peak:
    """The most units that are live at once, before registers are allocated."""

    units: int
    with_callees: int | None
    callees_complete: bool | None
    classes: dict[str, int] | None
    predicates: int | None


@dataclass(frozen=True)
class NextStep:
    blocks_per_sm: int
    max_registers: int
    #: An AMD GPU has these instead. `used` and `most` are amounts of the limiter.
    waves_per_simd: int | None
    used: int | None
    most: int | None


@dataclass(frozen=True)
class Occupancy:
    registers: int
    estimated: bool
    blocks_per_sm: int
    warps_per_sm: int
    #: An AMD GPU has this instead of the three above.
    waves_per_simd: int | None
    limiter: str
    next_step: NextStep | None


@dataclass(frozen=True)
class Bounds:
    block: list[int] | None
    max_threads: int | None
    min_threads: int | None
    max_registers: int | None
    min_blocks: int | None
    uniform: bool | None
    max_groups: list[int] | None


@dataclass(frozen=True)
class Binary:
    reserved_shared: int
    unbounded_stack: bool
    relocatable: bool


@dataclass(frozen=True)
class Specialization:
    """What tells one of Triton's builds of a kernel from the others."""

    label: str
    constants: dict[str, str]
    variant: str | None
    hash: str | None
    code: str | None
    num_warps: int
    num_stages: int | None
    num_ctas: int | None
    maxnreg: int | None
    waves_per_eu: int | None
    matrix_instr_nonkdim: int | None
    kpack: int | None
    arguments: dict[str, str]
    ranges: list[int]
    shapes: list[str]


@dataclass(frozen=True)
class Line:
    file: str | None
    line: int | None


@dataclass(frozen=True)
class OwnLine(Line):
    """A line of the user's own code, and the line of a library that it calls into."""

    source: str | None
    library: Line | None


@dataclass(frozen=True)
class Value(OwnLine):
    """The values that one line makes. A site counts their bytes, and the peak their registers."""

    opcode: str | None
    loop: int | None
    bytes: int | None
    registers: int | None


@dataclass(frozen=True)
class Site(OwnLine):
    """A line at which local memory is stored to or loaded from."""

    store_bytes: int
    load_bytes: int
    loop_depth: int
    loop: int | None
    callee: str | None
    values: list[Value]


@dataclass(frozen=True)
class Point(OwnLine):
    """A machine instruction, with the registers that are live at it."""

    offset: int
    registers: int
    loop_depth: int


@dataclass(frozen=True)
class MachinePeak(Point):
    instruction: str
    values: list[Value]


@dataclass(frozen=True)
class Loop(OwnLine):
    offset: int
    depth: int
    instructions: int
    registers: int
    store_bytes: int
    load_bytes: int


@dataclass(frozen=True)
class Machine:
    """What the machine code shows. `peak`, `lines` and `loops` need nvdisasm."""

    spills: list[Site]
    other_local: list[Site]
    spills_known: str | None
    peak: MachinePeak | None
    lines: list[Point]
    loops: list[Loop]


@dataclass(frozen=True)
class Step(Line):
    """An instruction of the PTX."""

    index: int
    instruction: str
    ir: str | None


@dataclass(frozen=True)
class NextUse(Step):
    distance: int


@dataclass(frozen=True)
class Held:
    """A virtual register that is live at the peak."""

    register: str
    variable: str | None
    ir_name: str | None
    bits: int
    units: int
    definition: Step | None
    next_use: NextUse | None
    passes_through: bool


@dataclass(frozen=True)
class Frame(Line):
    function: str | None


@dataclass(frozen=True)
class Group(Frame):
    """The values at the peak that one line defines."""

    source: str | None
    inlined_at: list[Frame]
    units: int
    values: list[Held]


@dataclass(frozen=True)
class Explanation:
    at: Step
    loop_depth: int
    hot_loop: Step | None
    groups: list[Group]
    wide_indices: list[str]
    to_demote: list[str]


@dataclass(frozen=True)
class TrialResult:
    registers: int
    spill_stores: int
    spill_loads: int
    static_shared: int
    dynamic_shared: int | None
    blocks_per_sm: int | None


@dataclass(frozen=True)
class Trial:
    """What came of building the advice. `settings` is the entry of `regroom.toml` that builds it."""

    settings: str | None
    refused: str | None
    result: TrialResult | None


@dataclass(frozen=True)
class LocalArray:
    """An array that each thread keeps in local memory. `stays_because` is `None` if it can move to shared memory."""

    function: str
    offset: int
    bytes: int
    index: str
    stays_because: str | None


@dataclass(frozen=True)
class Recount:
    old: int
    new: int


@dataclass(frozen=True)
class TriedCure:
    registers: int
    spill_stores: int | None
    spill_loads: int | None
    vgpr_spills: int | None
    stack_frame: int


@dataclass(frozen=True)
class Cure:
    """One thing to change. `tried` has what ptxas or llc made of it."""

    kind: str
    message: str
    threads: int | None
    min_blocks: int | None
    min_waves: int | None
    max_registers: int | None
    bytes: int | None
    callee: str | None
    counts: list[Recount]
    blocks_per_sm: int | None
    waves_per_simd: int | None
    tried: TriedCure | None


@dataclass(frozen=True)
class Finding(Line):
    """One point of a verdict: what is wrong, where, and what to change."""

    kind: str
    cause: str | None
    severity: str
    message: str
    found: int | None
    limit: int | None
    cures: list[Cure]


@dataclass(frozen=True)
class SharedArray(Line):
    name: str
    bytes: int
    offset: int


@dataclass(frozen=True, repr=False)
class Function:
    name: str
    demangled: str | None
    kernel: bool
    input: str | None
    gpu: str | None
    threads: int | None
    static_shared: int | None
    dynamic_shared: int | None
    bounds: Bounds | None
    ptxas: Ptxas | None
    resources: Resources | None
    wave_size: int | None
    estimated_registers: int | None
    occupancy: Occupancy | None
    #: The virtual registers of each class that are used, and that are declared.
    registers: dict[str, int] | None
    declared: dict[str, int] | None
    peak: Peak | None
    shared_arrays: list[SharedArray]
    binary: Binary | None
    triton: Specialization | None
    explain: Explanation | None
    machine: Machine | None
    trial: Trial | None
    local_arrays: list[LocalArray]
    verdict: list[Finding]
    advice: list[str]

    @property
    def spills(self) -> list[Site]:
        """The lines at which registers are spilled or reloaded."""
        return self.machine.spills if self.machine else []

    def __repr__(self) -> str:
        name = self.triton.label if self.triton else self.demangled or self.name
        return f"<Function {name}: {self.ptxas or self.resources}>"


@dataclass(frozen=True, repr=False)
class Report:
    gpu: str | None
    debug_build: bool
    functions: list[Function]
    #: The whole report, with the keys that have no field here.
    json: dict[str, Any]
    text: str
    #: A page that needs nothing else.
    html: str

    def __repr__(self) -> str:
        return self.text

    def _repr_html_(self) -> str:
        # The frame keeps the page's styles and scripts apart from the notebook's, and from those of other pages.
        style = "width: 100%; height: 800px; border: 0; resize: vertical"
        return f'<iframe title="regroom" sandbox="allow-scripts" style="{style}" srcdoc="{html.escape(self.html)}"></iframe>'
