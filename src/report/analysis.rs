//! The text of `regroom analyze`: the target's tables, and then the sections on each function.

use super::by_pass::passes_text;
use super::decisions::decisions_text;
use super::explain::{explanation_text, listing_text, missing_text};
use super::hot::hot_text;
use super::kernel_table::kernel_tables;
use super::overlay::lifetimes_text;
use super::short_names::ShortNames;
use super::verdict::verdict_text;
use super::{amd, nvidia};
use crate::inspect::{Analyzed, FunctionFigures, Saving};
use crate::target::Target;

/// The table stops after this many device functions, since a library has thousands.
const MOST_DEVICE_FUNCTIONS: usize = 30;
/// `--explain` opens with so many verdicts. Each later one comes before its explanation.
const MOST_OPENING_VERDICTS: usize = 5;
/// So many kernels get the lifetimes of their shared arrays, unless `--function` picks them.
const MOST_LIFETIMES: usize = 20;

/// The optional parts of an analysis.
#[derive(Clone, Copy)]
pub(crate) struct Sections {
    pub explain: bool,
    pub annotate: bool,
    pub by_pass: bool,
    pub decisions: bool,
}

pub(crate) fn analysis_text(analyzed: &Analyzed, sections: Sections) -> String {
    let names = &ShortNames::of(analyzed.functions.iter().map(|function| function.name.as_str()));
    let mut text = String::new();
    let has_verdict = |function: &&FunctionFigures| sections.explain && function.is_kernel() && is_explained(function);
    let opening: Vec<&FunctionFigures> = analyzed.ranked().filter(has_verdict).take(MOST_OPENING_VERDICTS).collect();
    for kernel in &opening {
        text += &(verdict_text(analyzed, kernel, names) + "\n");
    }
    text += &tables_text(analyzed, names);
    for saving in &analyzed.savings {
        text += &saving_text(saving, names);
        text.push('\n');
    }
    text += &decisions_text(analyzed, sections.decisions, names);

    let with_lifetimes = analyzed.ranked().filter_map(|kernel| Some((kernel, kernel.overlay()?)));
    let with_lifetimes = with_lifetimes.filter(|(_, overlay)| overlay.arrays.len() > 1);
    for (kernel, overlay) in with_lifetimes.take(if analyzed.is_selection { usize::MAX } else { MOST_LIFETIMES }) {
        text += &lifetimes_text(kernel, overlay, names);
    }
    text += &hot_text(analyzed, names);

    let mut detailed = 0;
    for function in analyzed.ranked() {
        if has_verdict(&function) && !opening.iter().any(|&kernel| std::ptr::eq(kernel, function)) {
            text += &format!("\n{}", verdict_text(analyzed, function, names));
        }
        let details = sections_text(analyzed, function, sections, names);
        if !details.is_empty() {
            text += &details;
            detailed += 1;
        }
    }

    if sections.explain {
        text += &missing_text(analyzed);
    }
    let total = analyzed.functions.len();
    if detailed > 0 && detailed < total && !analyzed.is_selection {
        let first = if analyzed.coverage.is_some() { "hottest" } else { "worst" };
        text += &format!("\nThese are the {detailed} {first} of {total} functions; --function picks others.\n");
    }
    text
}

fn is_explained(function: &FunctionFigures) -> bool {
    function.detail().is_some() || function.machine.is_some()
}

fn tables_text(analyzed: &Analyzed, names: &ShortNames<'_>) -> String {
    if analyzed.functions.iter().any(|function| function.is_from_binary()) || analyzed.has_several_inputs() {
        return kernel_tables(analyzed, names);
    }
    let kernels = analyzed.functions.iter().filter(|function| function.is_kernel()).count();
    let most = if analyzed.is_selection { usize::MAX } else { kernels + MOST_DEVICE_FUNCTIONS };
    let shown: Vec<&FunctionFigures> = analyzed.ranked().take(most).collect();

    let (mut text, below) = match analyzed.target {
        Target::Nvptx => (nvidia::table(&shown, names), nvidia::below_table(analyzed, &shown, names)),
        Target::Amdgpu => (amd::table(analyzed, &shown, names), amd::below_table(analyzed)),
    };
    let hidden = analyzed.functions.len() - shown.len();
    if hidden > 0 {
        text += &format!("… and {hidden} device functions with lower peaks; --function '*' lists them all.\n");
    }
    text + &below
}

/// Returns the sections on one function, each after an empty line. Only the worst functions have any.
fn sections_text(
    analyzed: &Analyzed,
    function: &FunctionFigures,
    sections: Sections,
    names: &ShortNames<'_>,
) -> String {
    let mut text = String::new();
    if sections.explain && is_explained(function) {
        text += &format!("\n{}", explanation_text(analyzed, function, names));
    }
    if let Some(passes) = function.virtual_figures.as_ref().and_then(|own| own.passes.as_ref()) {
        text += &format!("\n{}", passes_text(function, passes, names));
    }
    if sections.annotate
        && let Some(detail) = function.detail()
    {
        text += &format!("\n{}", listing_text(function, detail, names));
    }
    text
}

/// Returns the line that says what `--specialize` saved in a kernel.
pub(crate) fn saving_text(saving: &Saving, names: &ShortNames<'_>) -> String {
    let block = match saving.block {
        Some(block) => format!("for a block of {block}"),
        None => "without an exact block (give --block)".into(),
    };

    let figures = [
        ("physical registers", saving.physical_registers),
        ("peak", Some(saving.peak)),
        ("virtual registers", Some(saving.virtual_registers)),
    ];
    let mut changes = Vec::new();
    for (name, figure) in figures {
        let Some([before, after]) = figure else { continue };
        if before > 0 || after > 0 {
            let saved = i64::from(before) - i64::from(after);
            changes.push(format!("{name} {before} → {after} (saved {saved})"));
        }
    }

    format!("{} is specialised {block}: {}", names.get(&saving.kernel), changes.join(", "))
}
