//! What `regroom analyze --profile` says of the kernels that hold the time: their launches, and what is worth doing.

use std::collections::BTreeMap;

use super::figures::{limiter_unit, occupancy_unit};
use super::short_names::ShortNames;
use super::text::{STRONG, counted, paint, printable, shortened};
use super::trial::{entry_text, spill_phrase};
use super::verdict;
use crate::inspect::{Analyzed, FunctionFigures, Heat, NextStep, Prospect, Unmatched};
use crate::request::KernelRequest;
use crate::rewrite::{Asked, Figures};
use crate::search::Goal;
use crate::symbols::terse_name;
use crate::target::Target;

const TUNE: &str = "`regroom tune --build COMMAND --run COMMAND`";
/// So many of the kernels that have no time here are named.
const MOST_UNMATCHED: usize = 3;
const WIDEST_NAME: usize = 70;

/// What is worth doing for one kernel.
pub(super) struct Plan {
    /// One word for scripts.
    pub action: &'static str,
    pub sentence: String,
    /// The goal of the entry that does it.
    goal: Option<Goal>,
}

impl Plan {
    fn new(action: &'static str, sentence: String) -> Self {
        Self { action, sentence, goal: None }
    }

    fn measure(why: &str) -> Self {
        Self::new("tune", format!("{why}. Only a measurement can tell more: {TUNE}."))
    }

    /// Returns the entry for `regroom.toml`. It keeps what the user has promised, and takes no promise from the profile.
    pub fn entry(&self, analyzed: &Analyzed, kernel: &FunctionFigures) -> Option<String> {
        let request = &kernel.heat()?.request;
        let asked = Asked::of(&KernelRequest { goal: Some(self.goal?), ..request.clone() })?;
        let mut entry = entry_text(analyzed, kernel, analyzed.gpu_of(kernel), &asked);
        // The new entry hides the old one, and so must have its budget.
        let own = request.budgets.iter().filter(|(_, place)| place.is_some() && *place == request.entry);
        let budgets: Vec<String> = own.map(|(budget, _)| format!("{} = {}", budget.key(), budget.limit)).collect();
        if !budgets.is_empty() {
            entry += &format!("budget = {{ {} }}\n", budgets.join(", "));
        }
        Some(match &request.entry {
            Some(place) => format!("# Put this before the entry at {}, or in its place.\n{entry}", printable(place)),
            None => entry,
        })
    }
}

/// Returns the part of the text report that follows the tables.
pub(super) fn hot_text(analyzed: &Analyzed, names: &ShortNames<'_>) -> String {
    if analyzed.coverage.is_none() {
        return String::new();
    }
    let mut text = format!("\n{}\n", paint(STRONG, "Where the time goes:"));
    let mut entries = Vec::new();
    let hot = analyzed.hot();
    let has_gpus =
        hot.windows(2).any(|pair| analyzed.functions[pair[0]].module.gpu != analyzed.functions[pair[1]].module.gpu);
    for kernel in hot.iter().map(|&index| &analyzed.functions[index]) {
        let Some((heat, plan)) = kernel.heat().zip(plan(analyzed, kernel)) else { continue };
        let gpu = analyzed.gpu_of(kernel).filter(|_| has_gpus).map(|gpu| format!(" on {gpu}")).unwrap_or_default();
        text += &format!(
            "  {:>6}  {}{gpu}: {}\n",
            percent(heat.share),
            names.labelled(kernel),
            launch_phrase(kernel, heat)
        );
        text += &format!("          {}\n", plan.sentence);
        entries.extend(plan.entry(analyzed, kernel));
    }
    for (share, line) in rest(analyzed) {
        text += &format!("  {:>6}  {line}\n", percent(share));
    }
    if !entries.is_empty() {
        text += &format!("\n{}\n\n{}", paint(STRONG, "Entries for regroom.toml:"), entries.join("\n"));
    }
    text
}

/// Returns the shares of time that are in no hot kernel, each with a line that says where it is.
pub(super) fn rest(analyzed: &Analyzed) -> Vec<(f64, String)> {
    let Some(coverage) = &analyzed.coverage else { return Vec::new() };
    let mut lines = Vec::new();

    let hot = analyzed.hot();
    let is_hot = |name: &str| hot.iter().any(|&index| analyzed.functions[index].name == name);
    let cold = analyzed.functions.iter().filter(|kernel| !is_hot(&kernel.name));
    let cold: BTreeMap<&str, f64> =
        cold.filter_map(|kernel| Some((kernel.name.as_str(), kernel.heat()?.share))).collect();
    if !cold.is_empty() {
        let kernels = counted(cold.len() as u32, "other kernel");
        lines.push((cold.values().sum(), format!("in {kernels} of {}", printable(&analyzed.input))));
    }

    let share = |kernels: &[Unmatched]| coverage.share_of(kernels.iter().map(|kernel| kernel.total_us).sum());
    if !coverage.missing.is_empty() {
        let named =
            |kernel: &Unmatched| format!("{} ({})", name_of(kernel), percent(coverage.share_of(kernel.total_us)));
        let mut names: Vec<String> = coverage.missing.iter().take(MOST_UNMATCHED).map(named).collect();
        if coverage.missing.len() > MOST_UNMATCHED {
            names.push("…".to_owned());
        }
        let kernels = counted(coverage.missing.len() as u32, "kernel");
        let line = format!("in {kernels} that {} does not have: {}", printable(&analyzed.input), names.join(", "));
        lines.push((share(&coverage.missing), line));
    }
    let (named, more) = coverage.ambiguous.split_at(coverage.ambiguous.len().min(MOST_UNMATCHED));
    for kernel in named {
        lines.push((coverage.share_of(kernel.total_us), ambiguity(kernel)));
    }
    if !more.is_empty() {
        lines.push((share(more), format!("in {} more ambiguous names; --format json lists them", more.len())));
    }
    lines
}

fn ambiguity(kernel: &Unmatched) -> String {
    let name = name_of(kernel);
    let cause = match &kernel.symbols[..] {
        [] | [_] => "the inputs have copies of it that differ".to_owned(),
        [one, other] => format!("it may be {one} or {other}"),
        [one, others @ ..] => format!("it may be {one} or one of {} others", others.len()),
    };
    printable(&format!("in {name}, which is ambiguous and counts for no kernel: {cause}"))
}

fn name_of(kernel: &Unmatched) -> String {
    shortened(terse_name(&kernel.name).as_deref().unwrap_or(&kernel.name), WIDEST_NAME)
}

pub(super) fn percent(share: f64) -> String {
    format!("{:.1}%", 100.0 * share)
}

/// Returns how often the kernel was launched, and how most of the time.
pub(super) fn launch_phrase(kernel: &FunctionFigures, heat: &Heat) -> String {
    let launches = heat.profiled.launches;
    let mut text = format!("{launches} launch{}", if launches == 1 { "" } else { "es" });
    let blocks = heat.profiled.blocks();
    if let Some(block) = blocks.first() {
        let mostly = if heat.profiled.shapes.len() > 1 { ", typically" } else { "" };
        let grid = heat
            .grid_blocks
            .map_or("blocks".to_owned(), |grid| format!("{grid} block{}", if grid == 1 { "" } else { "s" }));
        text += &format!("{mostly} of {grid} of {}", counted(block.threads(), "thread"));
    }
    if heat.most_dynamic_shared.is_some()
        && let Some(bytes @ 1..) = kernel.dynamic_shared()
    {
        text += &format!(", with {bytes} dynamic shared bytes");
    }
    text
}

/// Returns `None` for a function that has no time in the profile.
pub(super) fn plan(analyzed: &Analyzed, kernel: &FunctionFigures) -> Option<Plan> {
    let heat = kernel.heat()?;
    let resident = kernel.residency().map_or(0, |residency| residency.resident);
    let unit = occupancy_unit(analyzed.target);
    let spills = kernel.spill_bytes().unwrap_or(0);

    Some(match kernel.prospect()? {
        Prospect::Forbidden => {
            Plan::new("fix-launch", "Correct its stated launch, which rules out one that the program makes.".into())
        }
        Prospect::Faulty => Plan::new("fix-kernel", verdict::of(analyzed, kernel).first()?.line("It")),
        Prospect::Rewritten => Plan::measure("regroom has rewritten it"),
        Prospect::PtxAlone => Plan::new(
            "build-machine-code",
            "Build machine code for the profiled GPU: the driver assembles its PTX without regroom.".into(),
        ),
        Prospect::Unknown => {
            let lack = if kernel.block().is_none() {
                "the profile has no block for it; give --usual-block"
            } else {
                "its GPU's limits are not known"
            };
            let spills = if spills > 0 { format!("It has {spills} bytes of spills. ") } else { String::new() };
            Plan::new("unknown", format!("{spills}Its occupancy is not known, since {lack}."))
        }
        Prospect::LimitedBy(limiter) => Plan::new(
            "nothing",
            format!("Leave it as it is: its {resident} {unit} are limited by {limiter}, and not by registers."),
        ),
        Prospect::SmallGrid => {
            let multiprocessors = heat.multiprocessors?;
            let room = u64::from(resident) * u64::from(multiprocessors);
            let sentence = format!(
                "Leave it as it is: its grid is too small to use more blocks per SM, since the {multiprocessors} SMs hold {room} already."
            );
            Plan::new("nothing", sentence)
        }
        Prospect::StepUp(NextStep { resident: more, used, most }) if analyzed.target == Target::Amdgpu => {
            let resource = limiter_unit(kernel.residency()?.limiter);
            Plan::new(
                "step-up",
                format!("Take it from {used} to {most} {resource}, for {more} {unit} instead of {resident}."),
            )
        }
        Prospect::RemoveSpills | Prospect::NeedsDynamicSize if analyzed.target == Target::Amdgpu => {
            let amount = if spills > 0 { format!("{spills} bytes of ") } else { String::new() };
            Plan::new("remove-spills", format!("Remove its {amount}spills in the source."))
        }
        Prospect::NeedsDynamicSize => {
            Plan::new("state-dynamic-shared", format!("It has {spills} bytes of spills. {}", promise_sentence(heat)))
        }
        Prospect::RemoveSpills => without_spills(kernel, spills),
        Prospect::StepUp(step) => step_up(kernel, heat, resident, step),
    })
}

fn promise_sentence(heat: &Heat) -> String {
    let seen = heat.most_dynamic_shared.map(|bytes| format!(" (this run passed up to {bytes})")).unwrap_or_default();
    format!(
        "It gets no slab until `dynamic_shared` in its entry states the most dynamic bytes that any run passes{seen}."
    )
}

/// Returns the figures of the kernel's trial, or what speaks against it. It is `None` if nothing was tried.
fn tried(kernel: &FunctionFigures) -> Option<Result<&Figures, String>> {
    let result = &kernel.trial()?.result;
    match result.refusal().or_else(|| result.built()?.objection.clone()) {
        Some(reason) => Some(Err(printable(reason.trim_end_matches('.')))),
        None => result.built()?.final_figures().map(Ok),
    }
}

fn without_spills(kernel: &FunctionFigures, spills: u32) -> Plan {
    let sentence = match tried(kernel) {
        None => format!("Remove its {spills} bytes of spills, as far as the idle shared memory allows."),
        Some(Ok(figures)) => {
            format!("Remove its {spills} bytes of spills: a trial build has {}.", spill_phrase(figures))
        }
        Some(Err(reason)) => {
            return Plan::measure(&format!("It has {spills} bytes of spills, and a trial left them: {reason}"));
        }
    };
    Plan { action: "remove-spills", sentence, goal: Some(Goal::NoSpills) }
}

fn step_up(kernel: &FunctionFigures, heat: &Heat, resident: u32, step: NextStep) -> Plan {
    let NextStep { resident: more, most, .. } = step;
    let what = format!("from {resident} to {more} blocks per SM at {most} registers");
    let spills = |figures: &Figures| figures.measured.resources.spill_stores > 0;
    let (sentence, goal) = match tried(kernel) {
        // Without the dynamic bytes the cost model cannot object, so only a cap that costs no spill is advised.
        Some(Ok(figures)) if !(kernel.lacks_dynamic_promise() && spills(figures)) => {
            (format!("Step up {what}: a trial build has {}.", spill_phrase(figures)), Goal::MaxRegisters(most))
        }
        _ if kernel.lacks_dynamic_promise() => {
            return Plan::new("state-dynamic-shared", format!("It could go {what}. {}", promise_sentence(heat)));
        }
        Some(Err(reason)) => return Plan::measure(&format!("It could go {what}, but {reason}")),
        _ => (format!("Let `auto` weigh a step {what}, which it takes if that pays."), Goal::Auto),
    };
    Plan { action: "step-up", sentence, goal: Some(goal) }
}
