//! This file says how far an analysis goes, and for which functions.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::analyzed::Analyzed;
use super::figures::FunctionFigures;

/// Unless `--function` chooses, this many of the worst functions are looked at in detail.
const MOST_DETAILED: usize = 20;
/// Binaries with more functions are a library. Its worst lie in as many cubins, each of which takes a run of nvdisasm.
const LARGEST_PROGRAM: usize = 1000;
/// A survey of a library looks at the worst function of each GPU in detail, and at no fewer than this many.
const FEWEST_OF_LIBRARY: usize = 4;

/// What to find out beyond each function's figures.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Wanted {
    pub detail: bool,
    /// Every function gets its detail, however many there are.
    pub all_detail: bool,
    /// The report is for finding a function, so few of a library's get their detail.
    pub is_overview: bool,
    /// The functions that get detail also get their machine code explained.
    pub machine_code: bool,
    /// What the advice would be is built.
    pub trials: bool,
    /// Every kernel gets a verdict, and not only those that cannot run.
    pub verdicts: bool,
    /// The changes to the source that a verdict names are built.
    pub cure_trials: bool,
    /// Every function gets the lines of its spills, which takes no nvdisasm.
    pub spill_lines: bool,
    /// Every function that spills gets them, and no other.
    pub spill_sites: bool,
    pub by_pass: bool,
    /// The drop-in's cache is asked why a kernel of a binary was left alone.
    pub kept_decisions: bool,
    /// `--function` may be meant for another module.
    pub may_select_none: bool,
    pub skips_lifetimes: bool,
    /// The physical figures are known already, from a binary.
    pub skips_ptxas: bool,
}

impl Wanted {
    /// Returns the functions that are looked at in detail, as indices into the analysed ones.
    pub(crate) fn chosen(self, analyzed: &Analyzed) -> Vec<usize> {
        let mut chosen = analyzed.ranking();
        if analyzed.coverage.is_some() && !analyzed.is_selection {
            let matters = |kernel: &FunctionFigures| kernel.heat().is_some() || !kernel.faults().is_empty();
            chosen.retain(|&index| matters(&analyzed.functions[index]));
        }
        // A cubin alone has no virtual view, so each of its functions takes few lines, and all of them are explained.
        let is_one_cubin = analyzed.functions.iter().all(|function| {
            let is_bare = function.is_from_binary() && function.source.is_none();
            is_bare && Arc::ptr_eq(&function.module, &analyzed.functions[0].module)
        });
        if analyzed.is_selection || self.all_detail || is_one_cubin {
            return chosen;
        }
        let shipped = analyzed.functions.iter().filter(|function| function.is_from_binary()).count();
        if self.is_overview && analyzed.coverage.is_none() && shipped > LARGEST_PROGRAM {
            chosen = worst_of_each_gpu(analyzed, &chosen);
        }
        chosen.truncate(MOST_DETAILED);
        chosen
    }
}

fn worst_of_each_gpu(analyzed: &Analyzed, ranking: &[usize]) -> Vec<usize> {
    let mut gpus = BTreeSet::new();
    let (mut worst, others): (Vec<usize>, Vec<usize>) =
        ranking.iter().partition(|&&index| gpus.insert(&analyzed.functions[index].module.gpu));
    let missing = FEWEST_OF_LIBRARY.saturating_sub(worst.len());
    worst.extend(others.into_iter().take(missing));
    worst
}
