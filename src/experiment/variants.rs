//! This module builds what a sweep asks for: each of regroom's variants at each goal.
//!
//! At each goal the kernel is demoted once. Where the goal names no register cap, `cap` and `pragma` take theirs from that
//! demotion, so that under `auto` too the variants differ only in how they meet the cap.

use super::binding::Binding;
use super::builder::{Builder, Code, NotBuilt};
use super::manifest::Sweep;
use super::plan::{Exactly, Figures, Variant};
use crate::ptx::{self, Variable};
use crate::rewrite::{Compiled, Outcome, PRAGMA, PRAGMA_VERSION, Tried};
use crate::search::{Candidate, Change, Goal, Strategy};
use crate::target::nvptx::occupancy::{MOST_REGISTERS, REGISTER_STEP};
use crate::toolchain::Ptxas;

/// One variant at one goal.
pub(super) struct Build {
    pub variant: Variant,
    pub goal: String,
    pub code: Result<Code, NotBuilt>,
    pub notes: Vec<String>,
    /// The settings that repeat it, if it is one of the candidates for tuning.
    pub exactly: Option<Exactly>,
    pub own_name: Option<String>,
    pub own: Option<Own>,
}

/// What the code of a variant of one's own does not share with the kernel's.
pub(super) struct Own {
    pub binding: Binding,
    /// The variables that are saved after the run.
    pub collected: Vec<Variable>,
    /// This has the variant's flags.
    pub ptxas: Option<Ptxas>,
}

impl Build {
    pub fn new(variant: Variant, goal: &str, code: Result<Code, NotBuilt>, notes: Vec<String>) -> Self {
        Self { variant, goal: goal.to_owned(), code, notes, exactly: None, own_name: None, own: None }
    }

    pub fn without_code(variant: Variant, goal: &str, reason: NotBuilt) -> Self {
        Self::new(variant, goal, Err(reason), Vec::new())
    }
}

/// A goal of the sweep, with its name in the results.
pub(super) struct NamedGoal {
    pub name: String,
    /// The goal is `None` for an occupancy step that does not exist.
    pub goal: Option<Goal>,
}

/// Builds each variant at each goal.
pub(super) fn build_sweep(builder: &Builder<'_>, sweep: &Sweep, untouched: &Code) -> Vec<Build> {
    let mut builds = Vec::new();
    let variants = variants(sweep, builder);
    for goal in goals(builder, sweep, untouched) {
        let mut demoted = None;
        for &variant in &variants {
            if let (Variant::Cap | Variant::Pragma, Some(cap)) = (variant, stated_cap(&goal, untouched)) {
                let code = nvidias_code(builder, variant, cap);
                let notes = code.as_ref().map(|code| code.notes.clone()).unwrap_or_default();
                builds.push(Build::new(variant, &goal.name, code, notes));
                continue;
            }
            let compiled = if variant == Variant::Best {
                &compile(builder, &goal, Strategy::Best)
            } else {
                &*demoted.get_or_insert_with(|| compile(builder, &goal, Strategy::Demote))
            };
            let build = match compiled {
                Ok(compiled) => build_variant(builder, variant, &goal.name, compiled, untouched),
                Err(reason) => Build::without_code(variant, &goal.name, reason.clone()),
            };
            builds.push(build);
        }
    }
    builds
}

/// Returns the cap of a goal that has one whatever regroom makes of it. Under `no spills` that is the kernel's own.
fn stated_cap(goal: &NamedGoal, untouched: &Code) -> Option<u32> {
    let Figures { registers, spill_bytes, .. } = untouched.figures;
    match goal.goal? {
        Goal::MaxRegisters(cap) if cap < registers && spill_bytes.is_some() => Some(cap),
        Goal::NoSpills if spill_bytes > Some(0) => Some(registers.next_multiple_of(REGISTER_STEP).min(MOST_REGISTERS)),
        _ => None,
    }
}

/// Returns each goal's name, with the register cap that its variants get, or `None` if the kernel is left alone.
pub(super) fn caps(
    builder: &Builder<'_>,
    sweep: &Sweep,
    untouched: &Code,
) -> Vec<(String, Result<Option<u32>, NotBuilt>)> {
    let mut caps = Vec::new();
    for goal in goals(builder, sweep, untouched) {
        let cap = match goal.goal {
            // The user's way may reach a cap that regroom does not.
            Some(Goal::MaxRegisters(cap)) => Ok(Some(cap)),
            _ => compile(builder, &goal, Strategy::Demote)
                .map(|compiled| outcome_of(&compiled).and_then(Outcome::chosen).map(|_| register_cap(&compiled))),
        };
        caps.push((goal.name, cap));
    }
    caps
}

/// Returns the variants to build at each goal.
fn variants(sweep: &Sweep, builder: &Builder<'_>) -> Vec<Variant> {
    let mut variants = Variant::ALL.to_vec();
    variants.retain(|&variant| variant != Variant::Untouched);
    if let Some(listed) = &sweep.variants {
        variants.retain(|variant| listed.contains(variant));
    }
    // Only ptxas can tell the simulator what a cap spills, so without it a cap would be a free win.
    if builder.is_simulated && builder.ptxas.is_none() {
        variants.retain(|variant| matches!(variant, Variant::Shared | Variant::Local));
    }
    variants
}

pub(super) fn goals(builder: &Builder<'_>, sweep: &Sweep, untouched: &Code) -> Vec<NamedGoal> {
    let mut goals = Vec::new();
    if sweep.no_spills {
        goals.push(NamedGoal { name: "no spills".into(), goal: Some(Goal::NoSpills) });
    }
    for steps in &sweep.steps {
        let cap = cap_for_steps(builder, untouched, steps.get());
        goals.push(NamedGoal { name: format!("step {steps}"), goal: cap.map(Goal::MaxRegisters) });
    }
    for &cap in &sweep.max_regs {
        goals.push(NamedGoal { name: format!("{cap} registers"), goal: Some(Goal::MaxRegisters(cap)) });
    }
    for &blocks in &sweep.blocks_per_sm {
        goals.push(NamedGoal { name: format!("{blocks} blocks"), goal: Some(Goal::BlocksPerSm(blocks)) });
    }
    if sweep.auto || goals.is_empty() {
        goals.insert(0, NamedGoal { name: "auto".into(), goal: Some(Goal::Auto) });
    }
    goals
}

/// Returns the register cap that raises the untouched kernel's occupancy by so many steps, if there is one.
fn cap_for_steps(builder: &Builder<'_>, untouched: &Code, steps: u8) -> Option<u32> {
    let mut registers = untouched.figures.registers;
    for _ in 0..steps {
        let occupancy = builder.occupancy(registers, untouched.figures.static_shared, untouched.needs);
        let (_blocks, cap) = occupancy.next_step?;
        registers = cap;
    }
    Some(registers)
}

fn compile(builder: &Builder<'_>, goal: &NamedGoal, strategy: Strategy) -> Result<Compiled, NotBuilt> {
    match goal.goal {
        Some(goal) => builder.compile_for(goal, strategy),
        None => Err(NotBuilt::Refused("fewer registers give no such occupancy step".into())),
    }
}

/// `compiled` is the search's own result for the variant `best`, and the goal's demotion for any other.
fn build_variant(builder: &Builder<'_>, variant: Variant, goal: &str, compiled: &Compiled, untouched: &Code) -> Build {
    let outcome = outcome_of(compiled);
    if let Some(outcome) = outcome
        && outcome.chosen().is_none()
    {
        let mut notes = vec!["left alone".to_owned()];
        notes.extend_from_slice(&outcome.notes);
        return Build::new(variant, goal, Ok(untouched.clone()), notes);
    }

    let code = variant_code(builder, variant, compiled, untouched);
    // The search's notes describe the code that it chose, and not the variants that are derived from it.
    let is_searchs_choice = matches!(variant, Variant::Shared | Variant::Best);
    let notes = match (&code, outcome) {
        (Err(NotBuilt::Failed(_)), _) => Vec::new(),
        (_, Some(outcome)) if is_searchs_choice => outcome.notes.clone(),
        (Ok(code), _) => code.notes.clone(),
        (Err(NotBuilt::Refused(_)), _) => Vec::new(),
    };
    Build::new(variant, goal, code, notes)
}

fn variant_code(
    builder: &Builder<'_>,
    variant: Variant,
    compiled: &Compiled,
    untouched: &Code,
) -> Result<Code, NotBuilt> {
    let cap = register_cap(compiled);
    match variant {
        Variant::Untouched | Variant::Shared | Variant::Best | Variant::Own => builder.measure(compiled, cap),
        Variant::Local if outcome_of(compiled).and_then(Outcome::chosen).is_some_and(Tried::moves_arrays) => {
            Err(NotBuilt::Refused("its slab holds arrays that have just left local memory".into()))
        }
        Variant::Local => builder.with_local_slots(compiled, cap, untouched),
        Variant::Cap | Variant::Pragma => nvidias_code(builder, variant, cap),
    }
}

/// Builds the variant `cap` or `pragma`.
fn nvidias_code(builder: &Builder<'_>, variant: Variant, cap: u32) -> Result<Code, NotBuilt> {
    let compile = |candidate| {
        builder.compile_for(Goal::Exactly { cap, candidate, tuned_for: Default::default() }, Strategy::Best)
    };
    let compiled = match variant {
        Variant::Pragma if builder.ptxas.is_none() => return Err(NotBuilt::Refused("the pragma needs ptxas".into())),
        Variant::Pragma => match compile(Candidate::CAP.with(Change::Pragma)) {
            // The search refuses a build whose shared spills cost blocks, but NVIDIA's users would get that build.
            Err(NotBuilt::Refused(_)) => with_pragma(compile(Candidate::CAP)?, builder.entry)?,
            other => other?,
        },
        _ => compile(Candidate::CAP)?,
    };
    builder.measure(&compiled, cap)
}

fn with_pragma(mut compiled: Compiled, kernel: &str) -> Result<Compiled, NotBuilt> {
    let mut module = ptx::Module::parse(kernel, compiled.text.as_bytes())?;
    if let Some(index) = module.function_named(kernel) {
        module.functions[index].prepend(PRAGMA);
    }
    compiled.text = ptx::with_version_at_least(&module.to_string(), PRAGMA_VERSION);
    Ok(compiled)
}

pub(super) fn outcome_of(compiled: &Compiled) -> Option<&Outcome> {
    compiled.kernels.iter().find_map(|kernel| kernel.demotion.as_ref())
}

/// Returns the register cap that the search worked towards, or 0 if it had none.
fn register_cap(compiled: &Compiled) -> u32 {
    outcome_of(compiled).and_then(|outcome| outcome.limits).map_or(0, |limits| limits.registers)
}
