//! Runs the planner's stages in order, and turns their decisions into edits.

use std::collections::BTreeMap;
use std::sync::Arc;

use fixedbitset::FixedBitSet;
use index_vec::IndexVec;
use log::debug;

use super::job::{Job, Moved, PTXAS_OVERHEAD, Policy, Summary};
use super::slots::{self, Assignment, Rows};
use super::spills::{self, Accesses, Direction};
use super::steps::{CalleePeaks, Steps};
use super::{belady, rematerialize, reorder, uniform};
use crate::Error;
use crate::analysis::Analysis;
use crate::code::{BlockId, Code, Edit, Edits, Transfer, VReg};
use crate::target::nvptx::occupancy::MOST_REGISTERS;

pub(super) struct Plan {
    /// These are in the order of [`Job::functions`].
    pub functions: Vec<FunctionPlan>,
    pub summary: Summary,
    pub moved: Vec<Moved>,
}

pub(super) struct FunctionPlan {
    /// `None` means that the function stays as it is.
    pub edits: Option<Edits>,
    /// For each block, the original indices of its instructions after reordering.
    pub order: IndexVec<BlockId, Vec<usize>>,
}

pub(super) fn plan(job: &Job<'_>, policy: Policy) -> Result<Plan, Error> {
    debug!("planning for {policy:?}, with {} threads and a slab of at most {} bytes", job.threads, job.budget_bytes);
    let functions = lower_pressure(analyse(job.functions)?, policy)?;
    let accesses = place_spills_and_reloads(&functions, policy);
    let (rows, assignments) = slots::assign(&accesses, job);

    let mut summary = Summary {
        slab_bytes: rows.slab_bytes(job.threads).next_multiple_of(job.granule),
        peak: kernel_peak(functions.iter().map(|function| &function.analysis)),
        ..Summary::default()
    };
    let mut plans = Vec::new();
    let mut moved = Vec::new();
    for ((function, accesses), assignment) in functions.into_iter().zip(&accesses).zip(&assignments) {
        add_to_summary(&mut summary, &function, accesses, assignment);
        moved.extend(moved_values(&function, accesses, assignment));
        let mut plan = FunctionPlan { edits: None, order: function.order };
        if function.is_changed || !assignment.is_empty() {
            plan.edits = Some(Edits {
                blocks: edits_by_block(&function.analysis.code, accesses, assignment, rows, job.threads),
                optimised_out: function.optimised_out,
                slab: job.slab.to_owned(),
                one_dimensional: job.one_dimensional,
            });
        }
        plans.push(plan);
    }
    debug!("the plan has {summary:?}");
    Ok(Plan { functions: plans, summary, moved })
}

/// Guesses ptxas's count from MIR as the peak after reordering and rematerialising, which ptxas does too.
///
/// On the PTX that nvcc and Triton write, that guess is mostly too low, and the peak as it stands is the better one.
pub(crate) fn estimate_registers(functions: &[Arc<Code>], is_ptx: bool) -> Result<u32, Error> {
    let analyses = analyse(functions)?;
    if is_ptx {
        return Ok(estimate_from_peak(kernel_peak(analyses.iter())));
    }
    let half = kernel_peak(analyses.iter()) / 2;
    let functions = lower_pressure(analyses, Policy::new(half, 1))?;
    Ok(estimate_from_peak(kernel_peak(functions.iter().map(|function| &function.analysis))))
}

pub(crate) fn estimate_from_peak(units: u32) -> u32 {
    (units + PTXAS_OVERHEAD).min(MOST_REGISTERS)
}

fn analyse(functions: &[Arc<Code>]) -> Result<Vec<Analysis>, Error> {
    functions.iter().map(|code| Analysis::of(Arc::clone(code))).collect()
}

/// A function after reordering and rematerialisation, which lower its pressure without using memory.
struct BeforeSpilling {
    /// The analysis holds the function as it now is.
    analysis: Analysis,
    order: IndexVec<BlockId, Vec<usize>>,
    is_changed: bool,
    rematerialized: Vec<VReg>,
    optimised_out: FixedBitSet,
}

/// Callees come first and the kernel last, here and below.
fn lower_pressure(analyses: Vec<Analysis>, policy: Policy) -> Result<Vec<BeforeSpilling>, Error> {
    let functions: Vec<&Code> = analyses.iter().map(|analysis| &*analysis.code).collect();
    let uniform = uniform::find(&functions);

    let mut lowered = Vec::new();
    for (index, mut analysis) in analyses.into_iter().enumerate() {
        let in_kernel = index + 1 == uniform.len();
        analysis.ignore(&uniform[index]);

        let mut is_changed = false;
        if let Some(reordered) = reorder::apply(&analysis, policy.units, in_kernel) {
            analysis.follow_reordering(reordered);
            is_changed = true;
        }
        let blocks = analysis.code.blocks.iter();
        let order = blocks.map(|block| block.instrs.iter().map(|instr| instr.id.index).collect()).collect();

        let mut function = BeforeSpilling {
            analysis,
            order,
            is_changed,
            rematerialized: Vec::new(),
            optimised_out: FixedBitSet::new(),
        };
        if let Some(result) = rematerialize::apply(&function.analysis, policy, in_kernel)? {
            function.analysis.follow_edit(result.code, result.liveness);
            function.is_changed = true;
            function.rematerialized = result.values;
            function.optimised_out = result.dropped;
        }
        lowered.push(function);
    }
    Ok(lowered)
}

fn place_spills_and_reloads(functions: &[BeforeSpilling], policy: Policy) -> Vec<Accesses> {
    let mut peaks = CalleePeaks::default();
    let mut accesses = Vec::new();
    for function in functions {
        let steps = Steps::with_callees(&function.analysis, &peaks);
        accesses.push(spills::place(&steps, &belady::split(&steps, policy)));
        // Once it is demoted, a callee needs no more than the policy allows.
        peaks.insert(steps.code.name.clone(), steps.peak().min(policy.units));
    }
    accesses
}

/// Returns the most units that are live in the kernel and beneath it.
fn kernel_peak<'a>(analyses: impl Iterator<Item = &'a Analysis>) -> u32 {
    let mut peaks = CalleePeaks::default();
    let mut peak = 0;
    for analysis in analyses {
        peak = Steps::with_callees(analysis, &peaks).peak();
        peaks.insert(analysis.code.name.clone(), peak);
    }
    peak
}

fn add_to_summary(summary: &mut Summary, function: &BeforeSpilling, accesses: &Accesses, assignment: &Assignment) {
    summary.recomputed += function.rematerialized.len();
    summary.values += assignment.len();
    summary.overflow += accesses.values.len() - assignment.len();
    for access in accesses.list.iter().filter(|access| assignment.contains_key(&access.value)) {
        match access.direction {
            Direction::Spill => summary.stores += 1,
            Direction::Reload => summary.loads += 1,
        }
    }
}

/// Returns the values that have a slot or a recipe, in the order of their registers.
fn moved_values(function: &BeforeSpilling, accesses: &Accesses, assignment: &Assignment) -> Vec<Moved> {
    let mut by_register: BTreeMap<VReg, Moved> = BTreeMap::new();
    for &register in &function.rematerialized {
        by_register.entry(register).or_default().is_recomputed = true;
    }
    for access in accesses.list.iter().filter(|access| assignment.contains_key(&access.value)) {
        let moved = by_register.entry(access.value).or_default();
        match access.direction {
            Direction::Spill => moved.stores += 1,
            Direction::Reload => moved.loads += 1,
        }
    }

    let code = &function.analysis.code;
    let named =
        |(register, moved)| Moved { function: code.name.clone(), register: code.register_name(register), ..moved };
    by_register.into_iter().map(named).collect()
}

/// Lists each block's instructions, with the spills and reloads in between. A value without a slot gets neither.
fn edits_by_block(
    code: &Code,
    accesses: &Accesses,
    assignment: &Assignment,
    rows: Rows,
    threads: u32,
) -> IndexVec<BlockId, Vec<Edit>> {
    let mut accesses = accesses.list.iter().peekable();
    let mut blocks = IndexVec::new();
    for (id, block) in code.blocks.iter_enumerated() {
        let mut edits = Vec::new();
        for index in 0..=block.instrs.len() {
            while let Some(access) =
                accesses.next_if(|access| access.before.block == id && access.before.index == index)
            {
                let Some(slot) = assignment.get(&access.value) else { continue };
                let offsets = slot.rows.iter().map(|&row| rows.offset(slot.width, row, threads)).collect();
                let transfer = Transfer { value: access.value, width: slot.width, offsets };
                edits.push(match access.direction {
                    Direction::Spill => Edit::Spill(transfer),
                    Direction::Reload => Edit::Reload(transfer),
                });
            }
            match block.instrs.get(index) {
                Some(instr) if instr.is_inserted => edits.push(Edit::Rematerialize(instr.id)),
                Some(instr) => edits.push(Edit::Keep(instr.id)),
                None => {}
            }
        }
        blocks.push(edits);
    }
    blocks
}
