//! Runs the planner's stages in order, and turns their decisions into edits.

use std::collections::BTreeMap;
use std::sync::Arc;

use fixedbitset::FixedBitSet;
use index_vec::IndexVec;
use log::debug;

use super::dependence::Dependence;
use super::job::{Job, Moved, PTXAS_OVERHEAD, Policy, Summary};
use super::slots::{self, Assignment, Rows, SlabLayout};
use super::spills::{self, Accesses, Direction};
use super::steps::{CalleePeaks, Steps};
use super::{belady, hoist, packs, rematerialize, reorder, uniform};
use crate::Error;
use crate::analysis::Analysis;
use crate::code::{BlockId, Code, Edit, Edits, InstrId, Transfer, VReg, Window};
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
    let functions = lower_pressure(analyse(job.functions)?, policy, job.spilled)?;
    let steps = steps_of(&functions, policy, job.window);
    let (accesses, SlabLayout { rows, assignments, .. }) = place_accesses(&steps, job, policy);
    let edits: Vec<_> = (steps.iter().zip(&accesses).zip(&assignments))
        .map(|((steps, accesses), assignment)| edits_by_block(steps, accesses, assignment, rows, job))
        .collect();

    let mut summary = Summary {
        slab_bytes: rows.slab_bytes(job.threads).next_multiple_of(job.granule),
        peak: kernel_peak(functions.iter().map(|function| &function.analysis)),
        ..Summary::default()
    };
    let mut plans = Vec::new();
    let mut moved = Vec::new();
    for (((function, accesses), assignment), blocks) in
        functions.into_iter().zip(&accesses).zip(&assignments).zip(edits)
    {
        add_to_summary(&mut summary, &function, accesses, assignment);
        moved.extend(moved_values(&function, accesses, assignment));
        let mut plan = FunctionPlan { edits: None, order: function.order };
        if function.is_changed || assignment.iter().any(Option::is_some) {
            plan.edits = Some(Edits {
                blocks,
                optimised_out: function.optimised_out,
                slab: job.slab.to_owned(),
                one_dimensional: job.one_dimensional,
                added: Vec::new(),
            });
        }
        plans.push(plan);
    }
    debug!("the plan has {summary:?}");
    Ok(Plan { functions: plans, summary, moved })
}

/// Returns what a plan would do, without writing it.
pub(crate) fn summary_of_plan(job: &Job<'_>, policy: Policy) -> Result<Summary, Error> {
    Ok(plan(job, policy)?.summary)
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
    let functions = lower_pressure(analyses, Policy::new(half, 1), &[])?;
    Ok(estimate_from_peak(kernel_peak(functions.iter().map(|function| &function.analysis))))
}

/// Returns the most units that the planner counts as live. A plan for that many or more changes nothing.
pub(crate) fn planners_peak(functions: &[Arc<Code>]) -> Result<u32, Error> {
    let functions = lower_pressure(analyse(functions)?, Policy::new(u32::MAX, Policy::FREE), &[])?;
    Ok(kernel_peak(functions.iter().map(|function| &function.analysis)))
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
    steering: FixedBitSet,
    spilled: FixedBitSet,
    rematerialized: Vec<VReg>,
    optimised_out: FixedBitSet,
}

/// Callees come first and the kernel last, here and below.
fn lower_pressure(
    analyses: Vec<Analysis>,
    policy: Policy,
    spilled: &[FixedBitSet],
) -> Result<Vec<BeforeSpilling>, Error> {
    let uniform = uniform::find(&analyses);

    let mut lowered = Vec::new();
    for (index, mut analysis) in analyses.into_iter().enumerate() {
        let in_kernel = index + 1 == uniform.len();
        let spilled = spilled.get(index).map(|traced| with_copies(&analysis.code, traced)).unwrap_or_default();
        let mut free = uniform[index].free.clone();
        free.difference_with(&spilled);
        analysis.ignore(&free);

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
            spilled,
            steering: uniform[index].steering.clone(),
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

/// ptxas coalesces copies, so what it spills is a value under all its names.
fn with_copies(code: &Code, registers: &FixedBitSet) -> FixedBitSet {
    let mut copies = Dependence::default();
    for instr in code.instrs().filter(|instr| instr.moves_bits()) {
        copies.connect(&instr.uses, &instr.defs);
    }
    copies.spread(registers.ones().map(VReg::new).collect())
}

fn steps_of<'a>(functions: &'a [BeforeSpilling], policy: Policy, window: Option<&Window>) -> Vec<Steps<'a>> {
    let mut peaks = CalleePeaks::default();
    let mut all = Vec::new();
    for function in functions {
        let mut steps = Steps::with_callees(&function.analysis, &peaks);
        steps.spilled.clone_from(&function.spilled);
        steps.steering.clone_from(&function.steering);
        let mut peak = steps.peak();
        if let Some(window) = window {
            let closed = Window(IndexVec::new());
            let window = if all.len() + 1 == functions.len() { window } else { &closed };
            steps.open = Some(steps.code.blocks.indices().map(|block| window.places(steps.code, block)).collect());
        } else {
            // Once it is demoted, a callee needs no more than the policy allows.
            peak = peak.min(policy.units);
        }
        peaks.insert(steps.code.name.clone(), peak);
        all.push(steps);
    }
    all
}

/// Returns each function's spills and reloads, and the slab that they go to.
fn place_accesses(functions: &[Steps<'_>], job: &Job<'_>, policy: Policy) -> (Vec<Accesses>, SlabLayout) {
    let mut accesses: Vec<Accesses> =
        functions.iter().map(|steps| spills::place(steps, belady::split(steps, policy))).collect();
    let mut slab = slots::assign(&accesses, job);

    if policy.packs {
        let pack = |(steps, single)| packs::pack(steps, single, policy.units);
        let packed: Vec<Accesses> = functions.iter().zip(&accesses).map(pack).collect();
        // A pack holds its row for as long as any member needs it, which costs rows where they are scarce.
        let for_packed = slots::assign(&packed, job);
        if for_packed.cost_left_out <= slab.cost_left_out {
            (accesses, slab) = (packed, for_packed);
        }
    }
    slab.log(&accesses);

    // A value without a slot is in a register after all, so then there is no room to hoist into.
    if slab.cost_left_out == 0 && !policy.is_users_choice {
        for (steps, accesses) in functions.iter().zip(&mut accesses) {
            hoist::hoist_reloads(steps, accesses, policy.units);
        }
    }
    (accesses, slab)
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
    for (value, slot) in accesses.values.iter().zip(assignment) {
        if slot.is_some() {
            summary.values += value.registers.len();
            summary.stores += value.count(Direction::Spill);
            summary.loads += value.count(Direction::Reload);
        } else {
            summary.overflow += value.registers.len();
        }
    }
}

/// Returns the values that have a slot or a recipe, in the order of their registers.
fn moved_values(function: &BeforeSpilling, accesses: &Accesses, assignment: &Assignment) -> Vec<Moved> {
    let mut by_register: BTreeMap<VReg, Moved> = BTreeMap::new();
    for &register in &function.rematerialized {
        by_register.entry(register).or_default().is_recomputed = true;
    }
    for (value, _) in accesses.values.iter().zip(assignment).filter(|(_, slot)| slot.is_some()) {
        for &register in &value.registers {
            let moved = by_register.entry(register).or_default();
            moved.stores = value.count(Direction::Spill);
            moved.loads = value.count(Direction::Reload);
        }
    }

    let code = &function.analysis.code;
    let named =
        |(register, moved)| Moved { function: code.name.clone(), register: code.register_name(register), ..moved };
    by_register.into_iter().map(named).collect()
}

/// Lists each block's instructions, with the spills and reloads in between. A value without a slot gets neither.
fn edits_by_block(
    steps: &Steps<'_>,
    accesses: &Accesses,
    assignment: &Assignment,
    rows: Rows,
    job: &Job<'_>,
) -> IndexVec<BlockId, Vec<Edit>> {
    let mut transfers = Vec::new();
    for (value, slot) in accesses.values.iter().zip(assignment) {
        let Some(slot) = slot else { continue };
        for &access in &value.accesses {
            let offsets = slot.rows.iter().map(|&row| job.start + rows.offset(slot.width, row, job.threads)).collect();
            transfers.push((access, Transfer { values: value.registers.clone(), width: slot.width, offsets }));
        }
    }
    transfers.sort_by_key(|&(access, _)| access);

    let mut transfers = transfers.into_iter().peekable();
    let mut blocks = IndexVec::new();
    for (id, block) in steps.code.blocks.iter_enumerated() {
        let mut edits = Vec::new();
        for index in 0..=block.instrs.len() {
            let here = InstrId { block: id, index };
            while let Some((access, transfer)) = transfers.next_if(|(access, _)| steps.instr_after(access.gap) == here)
            {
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
