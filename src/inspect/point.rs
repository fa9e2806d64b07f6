//! The points of a verdict: what is wrong with a kernel, where, and what to change.

use std::sync::Arc;

use crate::explain::Role;
use crate::ir::Location;
use crate::sass::FrameCause;
use crate::search::Goal;
use crate::target::{ForbiddenBlock, NewLimits};
use crate::toolchain::Resources;

pub(crate) struct Point {
    pub problem: Problem,
    pub place: Option<Arc<Location>>,
    /// Any one of them will do. The best comes first.
    pub cures: Vec<Cure>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Severity {
    /// The kernel cannot run.
    Fault,
    /// It uses local memory in a way that costs time.
    Problem,
    Note,
}

pub(crate) enum Problem {
    Fault(Fault),
    Spills {
        bytes: u32,
        restraint: Restraint,
    },
    /// An AMD kernel spills only in its callees. These are all its bytes of scratch.
    CalleeSpills {
        scratch: u32,
        restraint: Restraint,
    },
    /// So many SGPRs are kept in the lanes of VGPRs.
    SgprSpills(u32),
    /// The cause is known only from the machine code.
    Frame {
        bytes: u32,
        cause: Option<FrameCause>,
    },
    /// Its bounds are for blocks of `most` threads, which leaves it `cap` registers, and it has used those up.
    LooseBounds {
        most: u32,
        launched: u32,
        cap: u32,
    },
    /// Its registers limit its blocks, and one instruction needs more of them than the next step allows.
    Floor(u32),
    /// With at most `most` of its limiter in place of `used`, it would have `resident` blocks or waves.
    Step {
        used: u32,
        most: u32,
        resident: u32,
    },
    UnknownBlock,
    Nothing,
}

/// Why a kernel cannot be built, linked or launched.
#[derive(Clone)]
pub(crate) enum Fault {
    StaticShared {
        bytes: u64,
        most: u64,
    },
    /// ptxas refuses its pragma for spilling to shared memory, in these words.
    RefusedPragma(String),
    BelowFloor {
        cap: u32,
        floor: u32,
    },
    /// A function that it calls was built with more registers than the kernel's cap.
    Callee {
        callee: String,
        registers: u32,
        cap: u32,
    },
    /// An SM lacks the registers for one block.
    Registers {
        threads: u32,
        registers: u32,
    },
    /// These are its static and its dynamic bytes together.
    SharedMemory {
        bytes: u64,
        most: u64,
    },
    ForbiddenBlock(ForbiddenBlock),
}

/// What keeps a kernel that spills from having more registers.
pub(crate) enum Restraint {
    /// The count of blocks is not known without the PTX.
    Bounds {
        threads: u32,
        blocks: Option<u32>,
        cap: u32,
    },
    /// It has `.maxnreg`, or was built with `-maxrregcount`.
    Cap(u32),
    /// It has as many as a thread can have, or as fit its required block.
    Hardware(u32),
    /// Most of its spills are in this role.
    Role {
        role: Role,
        roomiest: Option<Role>,
    },
    /// It may have this many, and ptxas has taken fewer.
    Unused(u32),
    Amd(AmdRestraint),
    Unknown,
}

/// What holds a kernel on an AMD GPU to `cap` vector registers.
#[derive(Clone, Copy)]
pub(crate) struct AmdRestraint {
    pub holder: Holder,
    pub cap: u32,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Holder {
    /// It states no group size, or the largest. clang writes the default out, so the two look alike.
    DefaultGroupSize,
    /// Its groups may have so many threads.
    GroupSize(u32),
    /// It asks for so many waves per SIMD.
    WavesPerEu(u32),
    NumVgpr,
    /// It is from a binary, and has just the registers that so many waves allow.
    Unrecorded(u32),
    Hardware,
    /// Nothing does: it has fewer.
    Nothing,
}

pub(crate) struct Cure {
    pub action: Action,
    /// The blocks per SM that it leaves. Unless it was tried, these are the fewest that it could leave.
    ///
    /// On AMDGPU these are waves per SIMD, and unless it was tried they are an estimate.
    pub blocks: Option<u32>,
    pub tried: Option<Tried>,
}

/// What a compiler has made of a cure.
#[derive(Clone, Copy)]
pub(crate) enum Tried {
    Ptxas(Resources),
    Llc { registers: u32, vgpr_spills: u32, scratch: u32 },
}

impl Tried {
    pub fn registers(self) -> u32 {
        match self {
            Self::Ptxas(Resources { registers, .. }) | Self::Llc { registers, .. } => registers,
        }
    }

    pub fn spill_bytes(self) -> u32 {
        match self {
            Self::Ptxas(resources) => resources.spill_bytes(),
            Self::Llc { vgpr_spills, .. } => 4 * vgpr_spills,
        }
    }
}

#[derive(Clone, PartialEq)]
pub(crate) enum Action {
    /// These launch bounds allow `cap` registers.
    Bounds {
        threads: u32,
        blocks: u32,
        cap: u32,
    },
    Cap(u32),
    /// These limits allow an AMD kernel `cap` vector registers.
    Limits {
        limits: NewLimits,
        cap: u32,
    },
    /// regroom moves an AMD kernel's spills to so many idle bytes of each group's LDS, which hold `words` for a thread.
    SpillsToLds {
        bytes: u32,
        words: u32,
    },
    /// Each role of `setmaxnreg` gets a new count.
    Split(Vec<Recount>),
    RemovePragma,
    CalleeCap {
        callee: String,
        cap: u32,
    },
    /// The kernel is launched with this many threads, or with fewer if its bounds allow.
    Block(u32),
    StateBlock,
    /// The kernel is to make do with this many bytes.
    LessShared(u64),
    DynamicShared,
    Overlay,
    NarrowerInstruction,
    /// regroom builds the kernel with this goal.
    Goal(Goal),
    Tune,
    FewerValues,
    ConstantIndices,
    GridConstant,
    Inline,
    RemovePrintf,
    FastTrigonometry,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Recount {
    pub is_increase: bool,
    pub old: u32,
    pub new: u32,
}

impl Problem {
    pub fn is_spills(&self) -> bool {
        matches!(self, Self::Spills { .. } | Self::CalleeSpills { .. })
    }
}

impl Point {
    pub const NOTHING: Self = Self { problem: Problem::Nothing, place: None, cures: Vec::new() };

    pub fn severity(&self) -> Severity {
        match self.problem {
            Problem::Fault(_) => Severity::Fault,
            // These frames are touched only where a kernel prints, or meets a huge angle.
            Problem::Frame { cause: Some(FrameCause::Printf | FrameCause::SlowPath) | None, .. } => Severity::Note,
            Problem::Spills { .. } | Problem::CalleeSpills { .. } | Problem::Frame { .. } => Severity::Problem,
            _ => Severity::Note,
        }
    }
}

impl Fault {
    /// Returns the fault's name in JSON.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::StaticShared { .. } => "static-shared",
            Self::RefusedPragma(_) => "refused-pragma",
            Self::BelowFloor { .. } => "cap-below-floor",
            Self::Callee { .. } => "callee-registers",
            Self::Registers { .. } => "block-registers",
            Self::SharedMemory { .. } => "block-shared",
            Self::ForbiddenBlock(_) => "forbidden-block",
        }
    }

    pub fn stage(&self) -> Stage {
        match self {
            Self::StaticShared { .. } | Self::RefusedPragma(_) | Self::BelowFloor { .. } => Stage::Build,
            Self::Callee { .. } => Stage::Link,
            Self::Registers { .. } | Self::SharedMemory { .. } | Self::ForbiddenBlock(_) => Stage::Launch,
        }
    }
}

/// What a fault keeps from succeeding.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Stage {
    Build,
    Link,
    Launch,
}

impl Stage {
    /// Returns the name of its faults in JSON and in SARIF.
    pub fn kind(self) -> &'static str {
        match self {
            Self::Build => "cannot-build",
            Self::Link => "cannot-link",
            Self::Launch => "cannot-launch",
        }
    }
}

impl From<Action> for Cure {
    fn from(action: Action) -> Self {
        Self { action, blocks: None, tried: None }
    }
}

impl Action {
    /// Returns whether the change can be made in the PTX or the IR, so that a compiler can judge it.
    pub fn can_be_tried(&self) -> bool {
        matches!(
            self,
            Self::Bounds { .. }
                | Self::Cap(_)
                | Self::Limits { .. }
                | Self::Split(_)
                | Self::RemovePragma
                | Self::CalleeCap { .. }
        )
    }

    /// Returns the most registers that the kernel has afterwards, if the change sets that.
    pub fn cap(&self) -> Option<u32> {
        match *self {
            Self::Bounds { cap, .. } | Self::Cap(cap) | Self::Limits { cap, .. } => Some(cap),
            _ => None,
        }
    }
}
