//! A kernel's verdict, with a kind and figures for each point and each cure.

use serde::Serialize;

use super::document::LineJson;
use crate::explain::own_frame;
use crate::inspect::{
    Action, AmdRestraint, Analyzed, Cure, Fault, FunctionFigures, Holder, Point, Problem, Restraint, Severity, Tried,
};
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
    min_waves: Option<u32>,
    max_registers: Option<u32>,
    bytes: Option<u64>,
    callee: Option<&'a str>,
    counts: Vec<RecountJson>,
    blocks_per_sm: Option<u32>,
    waves_per_simd: Option<u32>,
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
    spill_stores: Option<u32>,
    spill_loads: Option<u32>,
    vgpr_spills: Option<u32>,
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
        Problem::CalleeSpills { scratch, ref restraint } => {
            let (cause, cap) = restraint_figures(restraint);
            ("callee-spills", cause, (Some(scratch.into()), cap.map(u64::from)))
        }
        Problem::SgprSpills(count) => ("sgpr-spills", None, (Some(count.into()), None)),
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
        Restraint::Amd(AmdRestraint { holder, cap }) => (Some(holder_name(holder)), Some(cap)),
        Restraint::Unknown => (None, None),
    }
}

fn holder_name(holder: Holder) -> &'static str {
    match holder {
        Holder::DefaultGroupSize => "default-group-size",
        Holder::GroupSize(_) => "group-size",
        Holder::WavesPerEu(_) => "waves-per-eu",
        Holder::NumVgpr => "num-vgpr",
        Holder::Unrecorded(_) => "unrecorded",
        Holder::Hardware => "hardware",
        Holder::Nothing => "llc",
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
    let tried = cure.tried.map(|tried| match tried {
        Tried::Ptxas(ptxas) => TriedCureJson {
            registers: ptxas.registers,
            spill_stores: Some(ptxas.spill_stores),
            spill_loads: Some(ptxas.spill_loads),
            vgpr_spills: None,
            stack_frame: ptxas.stack_frame,
        },
        Tried::Llc { registers, vgpr_spills, scratch } => TriedCureJson {
            registers,
            spill_stores: None,
            spill_loads: None,
            vgpr_spills: Some(vgpr_spills),
            stack_frame: scratch,
        },
    });
    let is_amd = kernel.allocation().is_some();
    let message = cure_sentence(kernel, cure);
    let mut json = CureJson {
        message,
        max_registers: cure.action.cap(),
        blocks_per_sm: cure.blocks.filter(|_| !is_amd),
        waves_per_simd: cure.blocks.filter(|_| is_amd),
        tried,
        ..CureJson::default()
    };
    json.kind = match cure.action {
        Action::Bounds { threads, blocks, .. } => {
            (json.threads, json.min_blocks) = (Some(threads), Some(blocks));
            "launch-bounds"
        }
        Action::Limits { limits, .. } => {
            (json.threads, json.min_waves) = (limits.threads, limits.waves);
            match (limits.removes_num_vgpr, limits.threads) {
                (true, _) => "remove-num-vgpr",
                (false, Some(_)) => "group-size",
                (false, None) => "waves-per-eu",
            }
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
        Action::SpillsToLds { bytes, .. } => {
            json.bytes = Some(bytes.into());
            "no-spills"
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
