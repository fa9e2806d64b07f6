//! Moves values out of registers, into a slab of shared memory.
//!
//! | Stage | Decides |
//! |---|---|
//! | [`uniform`] | Which values cost ptxas no register anyway |
//! | [`reorder`] | In which order each crowded block does its arithmetic |
//! | [`recompute`] | Which cheap values are computed again at their uses instead of being kept |
//! | [`belady`] | Where the others leave their registers, and where they come back |
//! | [`stores`] | Where each of those is stored |
//! | [`slots`] | Which rows of the slab it gets |
//! | [`rewrite`] | Nothing: it writes the instructions |
//! | [`checker`] | Whether the result is right, from the instructions alone |
//!
//! A value keeps its register's name throughout. PTX is not in SSA form and ptxas splits a name into live ranges
//! itself, so a rewrite only inserts instructions and drops dead ones, and a value that finds no row needs no undoing.

mod belady;
mod checker;
mod code;
mod cost;
mod next_use;
mod pinned;
mod recompute;
mod reorder;
mod rewrite;
mod slots;
mod stores;
#[cfg(test)]
mod tests;
mod uniform;

use rustc_hash::FxHashMap;

use self::code::Code;
pub(crate) use self::cost::{Profile, WORTHWHILE_GAIN};
use self::recompute::Recomputed;
use self::slots::{Assignment, Rows};
use self::stores::Accesses;
use crate::Error;
use crate::analysis::Analysis;
use crate::mir::Function;
use crate::shared::{SharedId, SharedTable};
use crate::target::Target;
use crate::target::nvptx::occupancy::MOST_REGISTERS;

/// Registers that ptxas needs beyond the live values: the stack pointer, two that it reserves, and temporaries.
pub(crate) const PTXAS_OVERHEAD: u32 = 6;

/// One way to demote.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Policy {
    /// The most 32-bit units to keep live.
    pub units: u32,
    /// The most predicates to keep live.
    pub predicates: u32,
    /// The most machine instructions to spend on recomputing one value.
    pub recompute: u32,
}

impl Policy {
    /// Recompute only what costs nothing. ptxas may merge a copy with its original, and then keeps the inputs too.
    pub const FREE: u32 = 0;
    /// Recompute what costs no more than a load would.
    pub const CHEAP: u32 = 3;
    /// A thread has seven, but ptxas packs the rest into one register, which beats a row for each.
    const PREDICATES: u32 = 7 + 32;

    pub fn new(units: u32, recompute: u32) -> Self {
        Self { units, predicates: Self::PREDICATES, recompute }
    }
}

/// A kernel to demote.
pub(crate) struct Job<'a> {
    /// Callees before their callers, so the kernel is last. Nothing but these functions calls any of them.
    pub functions: Vec<&'a Function>,
    pub slab: SharedId,
    pub threads: u32,
    /// Whether `%tid.x` alone tells the threads apart.
    pub one_dimensional: bool,
    /// The most that the slab may take.
    pub budget_bytes: u64,
    /// Its size must be a multiple of this.
    pub granule: u64,
}

/// What a rewrite does, in instructions as they are written and not as they run.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Summary {
    pub slab_bytes: u64,
    pub values: usize,
    pub recomputed: usize,
    pub stores: usize,
    pub loads: usize,
    /// Values that found no row. They stay in registers, for ptxas to spill to local memory.
    pub overflow: usize,
    /// The most units live before any value is demoted.
    pub peak: u32,
}

pub(crate) struct Demoted {
    /// As in [`Job::functions`]; `None` for one that is unchanged.
    pub functions: Vec<Option<Function>>,
    pub summary: Summary,
}

/// A function with its pressure lowered as far as that goes without memory.
struct Eased {
    reordered: Option<Function>,
    recomputed: Option<(Function, usize)>,
    /// Of the latest version.
    analysis: Analysis,
}

impl Eased {
    fn new(original: &Function, mut analysis: Analysis, policy: Policy, is_kernel: bool) -> Result<Self, Error> {
        let reordered = reorder::apply(original, &analysis, policy.units, is_kernel);
        if let Some(function) = &reordered {
            analysis = analysis.after_reordering(function);
        }
        let mut recomputed = None;
        if let Some(Recomputed { function, liveness, values }) =
            recompute::apply(reordered.as_ref().unwrap_or(original), &analysis, policy, is_kernel)?
        {
            analysis = analysis.after_editing(&function, liveness);
            recomputed = Some((function, values));
        }
        Ok(Self { reordered, recomputed, analysis })
    }

    fn latest(&self) -> Option<&Function> {
        self.recomputed.as_ref().map(|(function, _)| function).or(self.reordered.as_ref())
    }
}

/// An eased function with the accesses that it still needs.
struct Planned<'a> {
    function: &'a Function,
    analysis: &'a Analysis,
    accesses: Accesses,
}

fn analyse(functions: &[&Function]) -> Result<Vec<Analysis>, Error> {
    functions.iter().map(|function| Analysis::new(function, Target::Nvptx)).collect()
}

fn ease(functions: &[&Function], analyses: Vec<Analysis>, policy: Policy) -> Result<Vec<Eased>, Error> {
    let uniform = uniform::find(functions);
    let ease_one = |(index, analysis): (usize, Analysis)| {
        let function = functions[index];
        Eased::new(function, analysis.ignoring(function, &uniform[index]), policy, index + 1 == functions.len())
    };
    analyses.into_iter().enumerate().map(ease_one).collect()
}

/// Plans, rewrites and checks. Whoever adopts the result gives the slab its [`Summary::slab_bytes`].
pub(crate) fn demote(job: &Job<'_>, policy: Policy, table: &SharedTable) -> Result<Demoted, Error> {
    let eased = ease(&job.functions, analyse(&job.functions)?, policy)?;
    let planned = plan(job, &eased, policy);
    let (rows, assignments) = assign_rows(job, &planned);
    let slab_bytes = rows.slab_bytes(job.threads).next_multiple_of(job.granule);

    let recomputed = eased.iter().filter_map(|eased| eased.recomputed.as_ref()).map(|(_, count)| count).sum();
    let peak = combined_peak(planned.iter().map(|plan| (plan.function, plan.analysis)));
    let mut summary = Summary { slab_bytes, recomputed, peak, ..Summary::default() };
    let mut functions = Vec::new();
    for ((plan, assignment), eased) in planned.iter().zip(&assignments).zip(&eased) {
        let placed = || plan.accesses.list.iter().filter(|access| assignment.contains_key(&access.value));
        summary.values += assignment.len();
        summary.overflow += plan.accesses.values.len() - assignment.len();
        summary.stores += placed().filter(|access| access.is_store).count();
        summary.loads += placed().filter(|access| !access.is_store).count();
        functions.push(rewrite::apply(plan, assignment, rows, job, table)?.or_else(|| eased.latest().cloned()));
    }

    let versions = job.functions.iter().zip(&eased).zip(&functions).map(|((&original, eased), rewritten)| {
        let reordered = eased.reordered.as_ref().unwrap_or(original);
        checker::Versions { original, reordered, rewritten: rewritten.as_ref().unwrap_or(original) }
    });
    let versions: Vec<_> = versions.collect();
    let (threads, one_dimensional) = (job.threads, job.one_dimensional);
    let slab = checker::Slab { name: table.name(job.slab), bytes: slab_bytes, threads, one_dimensional };
    checker::check(&versions, &slab).map_err(|fault| {
        Error::refused(format!("a rewrite failed its check, so nothing was emitted; this is a bug in regroom: {fault}"))
    })?;
    Ok(Demoted { functions, summary })
}

/// A guess at ptxas's count. It reorders and recomputes too, so this is the peak after that, plus its overhead.
pub(crate) fn estimate_registers(functions: &[&Function]) -> Result<u32, Error> {
    let analyses = analyse(functions)?;
    let half = combined_peak(functions.iter().copied().zip(&analyses)) / 2;
    let eased = ease(functions, analyses, Policy::new(half, 1))?;
    let peak = combined_peak(
        eased.iter().zip(functions).map(|(eased, original)| (eased.latest().unwrap_or(original), &eased.analysis)),
    );
    Ok((peak + PTXAS_OVERHEAD).min(MOST_REGISTERS))
}

fn combined_peak<'a>(callees_first: impl Iterator<Item = (&'a Function, &'a Analysis)>) -> u32 {
    let (mut peaks, mut last) = (FxHashMap::default(), 0);
    for (function, analysis) in callees_first {
        last = Code::new(function, analysis, &peaks).peak();
        peaks.insert(function.name().to_owned(), last);
    }
    last
}

fn plan<'a>(job: &Job<'a>, eased: &'a [Eased], policy: Policy) -> Vec<Planned<'a>> {
    let mut peaks = FxHashMap::default();
    let plan_one = |(&original, eased): (&&'a Function, &'a Eased)| {
        let (function, analysis) = (eased.latest().unwrap_or(original), &eased.analysis);
        let code = Code::new(function, analysis, &peaks);
        peaks.insert(function.name().to_owned(), code.peak().min(policy.units));
        Planned { function, analysis, accesses: stores::place(&code, &belady::split(&code, policy)) }
    };
    job.functions.iter().zip(eased).map(plan_one).collect()
}

/// Wide rows save instructions, but two narrow values cannot take turns in one, so they lose when rows are scarce.
fn assign_rows(job: &Job<'_>, planned: &[Planned<'_>]) -> (Rows, Vec<Assignment>) {
    let budget = job.budget_bytes / job.granule * job.granule;
    let attempt = |wide| slots::assign(planned, wide, |rows: Rows| rows.slab_bytes(job.threads) <= budget);
    let left_out = |(_, assignments): &(Rows, Vec<Assignment>)| {
        let costs = planned.iter().zip(assignments).flat_map(|(plan, assignment)| {
            plan.accesses.values.iter().filter(|value| !assignment.contains_key(&value.register))
        });
        costs.map(|value| value.cost).sum::<u64>()
    };
    let wide = attempt(true);
    if left_out(&wide) == 0 { wide } else { std::cmp::min_by_key(wide, attempt(false), left_out) }
}
