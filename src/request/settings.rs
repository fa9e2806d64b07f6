//! The settings are what `regroom.toml` says about each kernel.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use super::budget::Budget;
use crate::Error;
use crate::diagnostic::Diagnostic;
use crate::search::Goal;
use crate::symbols::{Patterns, nearest, terse_name};
use crate::target::{BlockSize, Processor};

/// The default is what holds without a file.
#[derive(Clone, Debug, Default)]
pub(crate) struct Settings {
    pub file: Option<PathBuf>,
    /// The goal of the kernels that no entry matches.
    pub goal: Option<Goal>,
    pub overlay: Option<bool>,
    pub entries: Vec<Entry>,
    /// Those of the entries, if there are any.
    patterns: Option<Arc<Patterns>>,
}

/// One `[[kernel]]` table.
#[derive(Clone, Debug, Default)]
pub(crate) struct Entry {
    /// The file and the line, for messages.
    pub place: String,
    pub pattern: String,
    /// It is for code that is built for these GPUs. If there are none here, it is for all.
    pub gpus: Vec<Processor>,
    pub block: Option<BlockSize>,
    pub usual_block: Option<BlockSize>,
    pub dynamic_shared: Option<u32>,
    pub opts_in: bool,
    /// An entry that names no goal has the file's.
    pub goal: Option<Goal>,
    pub overlay: Option<bool>,
    pub budgets: Vec<Budget>,
    /// It has a budget and says nothing else, so its kernels go on to the later entries.
    pub is_budget_alone: bool,
}

impl Entry {
    /// Returns whether it is for code that is built for `gpu`. `sm_90` stands for `sm_90a` too.
    pub fn is_for(&self, gpu: Option<Processor>) -> bool {
        let is_same = |named: &Processor| {
            gpu.is_some_and(|gpu| gpu.target() == named.target() && gpu.generation() == named.generation())
        };
        self.gpus.is_empty() || self.gpus.iter().any(is_same)
    }

    /// Returns whether, on every GPU, it takes the kernels that it matches away from a `later` entry.
    fn hides(&self, later: &Self) -> bool {
        let covers_all = !later.gpus.is_empty() && later.gpus.iter().all(|&gpu| self.is_for(Some(gpu)));
        !self.is_budget_alone && (self.gpus.is_empty() || covers_all)
    }
}

impl Settings {
    /// Returns the settings that have these entries, and nothing else.
    pub fn with_entries(entries: Vec<Entry>) -> Result<Self, Error> {
        let mut patterns = None;
        if !entries.is_empty() {
            patterns = Some(Arc::new(Patterns::new(entries.iter().map(|entry| entry.pattern.clone()).collect())?));
        }
        Ok(Self { entries, patterns, ..Self::default() })
    }

    /// Returns the indices of the entries that hold for a kernel on `gpu`.
    ///
    /// The first match that has more than a budget is the kernel's own entry, and ends the list.
    pub fn positions_of(&self, kernel: &str, gpu: Option<Processor>) -> Vec<usize> {
        let mut positions = Vec::new();
        for index in self.patterns.iter().flat_map(|patterns| patterns.matching(kernel)) {
            if self.entries[index].is_for(gpu) {
                positions.push(index);
                if !self.entries[index].is_budget_alone {
                    break;
                }
            }
        }
        positions
    }

    /// Returns the index of the entry that gives the kernel its launch and its goal.
    pub fn position_of(&self, kernel: &str, gpu: Option<Processor>) -> Option<usize> {
        self.positions_of(kernel, gpu).pop().filter(|&index| !self.entries[index].is_budget_alone)
    }

    pub fn entry_of(&self, kernel: &str, gpu: Option<Processor>) -> Option<&Entry> {
        Some(&self.entries[self.position_of(kernel, gpu)?])
    }

    /// Returns whether an earlier entry takes the kernel away from the one at `position`, on all of that one's GPUs.
    pub fn is_hidden(&self, position: usize, kernel: &str) -> bool {
        let matching = self.patterns.iter().flat_map(|patterns| patterns.matching(kernel));
        matching
            .take_while(|&index| index < position)
            .any(|earlier| self.entries[earlier].hides(&self.entries[position]))
    }

    /// Takes all goals away, and leaves the launches.
    pub fn clear_goals(&mut self) {
        self.goal = None;
        for entry in &mut self.entries {
            entry.goal = None;
        }
    }

    /// Returns whether any kernel could get a goal.
    pub fn has_goals(&self) -> bool {
        self.goal.is_some() || self.entries.iter().any(|entry| entry.goal.is_some())
    }

    pub fn has_overlays(&self) -> bool {
        self.overlay == Some(true) || self.entries.iter().any(|entry| entry.overlay == Some(true))
    }

    /// Returns a warning for each entry that applies to none of the `kernels` of `input`.
    pub fn unused_entries(&self, input: &str, kernels: &[&str]) -> Vec<Diagnostic> {
        /// A project's file has entries for many modules, and a page of warnings would bury the report.
        const MOST_WARNINGS: usize = 5;

        let Some(patterns) = &self.patterns else { return Vec::new() };
        let mut matches_any = vec![false; self.entries.len()];
        let mut holds_for_any = vec![false; self.entries.len()];
        // Only a kernel without an entry can be what a misspelt one was meant for.
        let mut without_entry = BTreeSet::new();
        for &kernel in kernels {
            let matching = patterns.matching(kernel);
            if matching.iter().all(|&index| self.entries[index].is_budget_alone) {
                without_entry.insert(kernel);
            }
            for index in matching {
                matches_any[index] = true;
                holds_for_any[index] = holds_for_any[index] || !self.is_hidden(index, kernel);
            }
        }

        let unused = (0..self.entries.len()).filter(|&index| !holds_for_any[index]);
        let unused: Vec<(&Entry, bool)> = unused.map(|index| (&self.entries[index], matches_any[index])).collect();
        if unused.is_empty() {
            return Vec::new();
        }
        let without_entry: BTreeSet<String> =
            without_entry.into_iter().map(|kernel| terse_name(kernel).unwrap_or_else(|| kernel.to_owned())).collect();

        let mut warnings = Vec::new();
        for &(Entry { place, pattern, .. }, is_shadowed) in unused.iter().take(MOST_WARNINGS) {
            let problem = if is_shadowed {
                format!("matches only kernels of {input} that an earlier entry has taken")
            } else if let Some(name) = nearest(pattern, without_entry.iter().map(String::as_str)) {
                format!("matches no kernel of {input}; did you mean `{name}`?")
            } else {
                format!("matches no kernel of {input}")
            };
            warnings.push(Diagnostic::warning(format!("`{pattern}` {problem}")).at(place));
        }
        if unused.len() > MOST_WARNINGS {
            warnings
                .push(Diagnostic::warning(format!("{} more of the entries went unused", unused.len() - MOST_WARNINGS)));
        }
        warnings
    }
}
