//! The settings are what `regroom.toml` says about each kernel.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use super::budget::Budget;
use crate::Error;
use crate::search::Goal;
use crate::symbols::{Patterns, terse_name};
use crate::target::BlockSize;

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
    pub block: Option<BlockSize>,
    pub dynamic_shared: Option<u32>,
    pub opts_in: bool,
    /// An entry that names no goal has the file's.
    pub goal: Option<Goal>,
    pub overlay: Option<bool>,
    pub budgets: Vec<Budget>,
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

    /// Returns the index of the first entry that matches the kernel's symbol.
    pub fn position_of(&self, kernel: &str) -> Option<usize> {
        self.patterns.as_ref()?.matching(kernel).first().copied()
    }

    pub fn entry_of(&self, kernel: &str) -> Option<&Entry> {
        Some(&self.entries[self.position_of(kernel)?])
    }

    /// Takes all goals away, and leaves the launches.
    pub fn clear_goals(&mut self) {
        self.goal = None;
        for entry in &mut self.entries {
            entry.goal = None;
        }
    }

    pub fn goal_of(&self, kernel: &str) -> Option<Goal> {
        self.entry_of(kernel).map_or(self.goal, |entry| entry.goal)
    }

    /// Returns whether any kernel could get a goal.
    pub fn has_goals(&self) -> bool {
        self.goal.is_some() || self.entries.iter().any(|entry| entry.goal.is_some())
    }

    pub fn overlay_of(&self, kernel: &str) -> Option<bool> {
        self.entry_of(kernel).and_then(|entry| entry.overlay).or(self.overlay)
    }

    pub fn has_overlays(&self) -> bool {
        self.overlay == Some(true) || self.entries.iter().any(|entry| entry.overlay == Some(true))
    }

    /// Returns a warning for each entry that applies to none of the `kernels` of `input`.
    pub fn unused_entries(&self, input: &str, kernels: &[&str]) -> Vec<String> {
        /// A project's file has entries for many modules, and a page of warnings would bury the report.
        const MOST_WARNINGS: usize = 5;

        let Some(patterns) = &self.patterns else { return Vec::new() };
        let mut matches_any = vec![false; self.entries.len()];
        let mut is_first_for_any = vec![false; self.entries.len()];
        // Only a kernel without an entry can be what a misspelt one was meant for.
        let mut without_entry = BTreeSet::new();
        for &kernel in kernels {
            let matching = patterns.matching(kernel);
            match matching.first() {
                Some(&first) => is_first_for_any[first] = true,
                None => _ = without_entry.insert(kernel),
            }
            for index in matching {
                matches_any[index] = true;
            }
        }

        let unused = (0..self.entries.len()).filter(|&index| !is_first_for_any[index]);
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
            warnings.push(format!("warning: {place}: `{pattern}` {problem}"));
        }
        if unused.len() > MOST_WARNINGS {
            warnings.push(format!("warning: {} more of the entries went unused", unused.len() - MOST_WARNINGS));
        }
        warnings
    }
}

/// Returns the name that `word` is most likely a misspelling of, if any is near enough.
pub(crate) fn nearest<'a>(word: &str, names: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    const LEAST_SIMILARITY: f64 = 0.8;
    let rated = names.into_iter().map(|name| (strsim::jaro_winkler(&word.to_lowercase(), &name.to_lowercase()), name));
    let (similarity, name) = rated.max_by(|left, right| left.0.total_cmp(&right.0))?;
    (similarity >= LEAST_SIMILARITY).then_some(name)
}
