//! A kernel's verdict, with a kind and figures for each point and each cure.

use serde::Serialize;

use super::document::LineJson;
use crate::explain::own_frame;
use crate::inspect::{Action, Analyzed, Cure, Fault, FunctionFigures, Point, Problem, Restraint, Severity};
use crate::report::cure::cure_sentence;
use crate::report::verdict::worded;
use crate::sass::FrameCause;
use crate::search::Goal;
use crate::target::ForbiddenBlock;
use crate::target::nvptx::occupancy::threads_for;

#[derive(Serialize)]
pub(super) struct VerdictJson<'a> {
    pub kind: &'static str,
    /// These are SARIF's levels.
    pub severity: &'static str,
    message: String,
    #[serde(flatten)]
    line: LineJson<'a>,
    pub cause: Option<&'static str>,
    found: Option<u64>,
    limit: Option<u64>,
    cures: Vec<CureJson<'a>>,
}

#[derive(Default, Serialize)]
struct CureJson<'a> {
    kind: &'static str,
    message: String,
    threads: Option<u32>,
    min_blocks: Option<u32>,
    max_registers: Option<u32>,
    bytes: Option<u64>,
    callee: Option<&'a str>,
    counts: Vec<RecountJson>,
    blocks_per_sm: Option<u32>,
    tried: Option<TriedCureJson>,
}

#[derive(Serialize)]
struct RecountJson {
    old: u32,
    new: u32,
}

#[derive(Serialize)]
struct TriedCureJson {
    registers: u32,
    spill_stores: u32,
    spill_loads: u32,
    stack_frame: u32,
}

pub(super) fn point<'a>(analyzed: &Analyzed, kernel: &FunctionFigures, point: &'a Point) -> VerdictJson<'a> {
    let words = worded(analyzed, kernel, point);
    let pair = |found: u32, limit: u32| (Some(found.into()), Some(limit.into()));
    let (kind, cause, (found, limit)) = match point.problem {
        Problem::Fault(ref fault) => (fault.stage().kind(), Some(fault.kind()), fault_figures(fault)),
        Problem::Spills { bytes, ref restraint } => {
            let (cause, cap) = restraint_figures(restraint);
            ("spills", cause, (Some(bytes.into()), cap.map(u64::from)))
        }
        Problem::Frame { bytes, cause } => ("stack-frame", cause.map(frame_cause), (Some(bytes.into()), None)),
        Problem::LooseBounds { most, launched, .. } => ("loose-bounds", None, pair(launched, most)),
        Problem::Floor(floor) => ("floor", None, (Some(floor.into()), None)),
        Problem::Step { used, most, .. } => ("step", None, pair(used, most)),
        Problem::UnknownBlock => ("unknown-block", None, (None, None)),
        Problem::Nothing => ("nothing", None, (None, None)),
    };
    VerdictJson {
        kind,
        severity: match words.severity {
            Severity::Fault => "error",
            Severity::Problem => "warning",
            Severity::Note => "note",
        },
        message: words.sentence(),
        line: LineJson::of(own_frame(words.frames)),
        cause,
        found,
        limit,
        cures: point.cures.iter().map(|one| cure(kernel, one)).collect(),
    }
}

fn fault_figures(fault: &Fault) -> (Option<u64>, Option<u64>) {
    let (found, limit) = match *fault {
        Fault::RefusedPragma(_) => return (None, None),
        Fault::StaticShared { bytes, most } | Fault::SharedMemory { bytes, most } => return (Some(bytes), Some(most)),
        Fault::BelowFloor { cap, floor: registers } | Fault::Callee { registers, cap, .. } => (registers, cap),
        Fault::Registers { threads, registers } => (threads, threads_for(registers)),
        Fault::ForbiddenBlock(ForbiddenBlock::TooLarge { most, threads, .. }) => (threads, most),
        Fault::ForbiddenBlock(ForbiddenBlock::TooSmall { fewest, threads }) => (threads, fewest),
        Fault::ForbiddenBlock(ForbiddenBlock::NotRequired { required, asked, .. }) => {
            (asked.threads(), required.threads())
        }
    };
    (Some(found.into()), Some(limit.into()))
}

fn restraint_figures(restraint: &Restraint) -> (Option<&'static str>, Option<u32>) {
    match *restraint {
        Restraint::Bounds { cap, .. } => (Some("launch-bounds"), Some(cap)),
        Restraint::Cap(cap) => (Some("cap"), Some(cap)),
        Restraint::Hardware(cap) => (Some("hardware"), Some(cap)),
        Restraint::Role { ref role, .. } => (Some("setmaxnreg"), Some(role.registers)),
        Restraint::Unused(cap) => (Some("ptxas"), Some(cap)),
        Restraint::Unknown => (None, None),
    }
}

fn frame_cause(cause: FrameCause) -> &'static str {
    match cause {
        FrameCause::IndexedArray => "indexed-array",
        FrameCause::CopiedParameter { .. } => "copied-parameter",
        FrameCause::Call => "call",
        FrameCause::AddressTaken => "address-taken",
        FrameCause::Printf => "printf",
        FrameCause::SlowPath => "slow-path",
    }
}

fn cure<'a>(kernel: &FunctionFigures, cure: &'a Cure) -> CureJson<'a> {
    let tried = cure.tried.map(|tried| TriedCureJson {
        registers: tried.registers,
        spill_stores: tried.spill_stores,
        spill_loads: tried.spill_loads,
        stack_frame: tried.stack_frame,
    });
    let message = cure_sentence(kernel, cure);
    let mut json = CureJson {
        message,
        max_registers: cure.action.cap(),
        blocks_per_sm: cure.blocks,
        tried,
        ..CureJson::default()
    };
    json.kind = match cure.action {
        Action::Bounds { threads, blocks, .. } => {
            (json.threads, json.min_blocks) = (Some(threads), Some(blocks));
            "launch-bounds"
        }
        Action::Split(ref counts) => {
            json.counts = counts.iter().map(|count| RecountJson { old: count.old, new: count.new }).collect();
            "setmaxnreg"
        }
        Action::CalleeCap { ref callee, cap } => {
            (json.callee, json.max_registers) = (Some(callee.as_str()), Some(cap));
            "callee-cap"
        }
        Action::Block(threads) => {
            json.threads = Some(threads);
            "block"
        }
        Action::LessShared(bytes) => {
            json.bytes = Some(bytes);
            "less-shared"
        }
        Action::Goal(Goal::MaxRegisters(cap)) => {
            json.max_registers = Some(cap);
            "max-regs"
        }
        Action::Goal(Goal::NoSpills) => "no-spills",
        Action::Goal(_) => "auto",
        Action::Cap(_) => "cap",
        Action::RemovePragma => "remove-pragma",
        Action::StateBlock => "state-block",
        Action::DynamicShared => "dynamic-shared",
        Action::Overlay => "overlay",
        Action::NarrowerInstruction => "narrower-instruction",
        Action::Tune => "tune",
        Action::FewerValues => "fewer-values",
        Action::ConstantIndices => "constant-indices",
        Action::GridConstant => "grid-constant",
        Action::Inline => "inline",
        Action::RemovePrintf => "remove-printf",
        Action::FastTrigonometry => "no-slow-path",
    };
    json
}
