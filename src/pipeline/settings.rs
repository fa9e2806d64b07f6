//! The settings are what `regroom.toml` says about each kernel.

use std::path::PathBuf;

use super::budget::Budget;
use crate::search::Goal;
use crate::symbols::{Names, terse_name};
use crate::target::BlockSize;

/// The default is what holds without a file.
#[derive(Clone, Debug, Default)]
pub(crate) struct Settings {
    pub file: Option<PathBuf>,
    /// The goal of the kernels that no entry matches.
    pub goal: Option<Goal>,
    /// Without a word on it, a kernel is overlaid only where its goal gains by that.
    pub overlay: Option<bool>,
    pub entries: Vec<Entry>,
}

/// One `[[kernel]]` table.
#[derive(Clone, Debug, Default)]
pub(crate) struct Entry {
    /// The file and the line, for messages.
    pub place: String,
    pub pattern: String,
    pub block: Option<BlockSize>,
    pub dynamic_shared: Option<u32>,
    /// An entry that names no goal has the file's.
    pub goal: Option<Goal>,
    pub overlay: Option<bool>,
    pub budgets: Vec<Budget>,
}

impl Settings {
    /// Returns the first entry that matches the kernel's symbol.
    pub fn entry_of(&self, kernel: &str) -> Option<&Entry> {
        if self.entries.is_empty() {
            return None;
        }
        let names = Names::of(kernel);
        self.entries.iter().find(|entry| names.include(&entry.pattern))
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

        if self.entries.is_empty() {
            return Vec::new();
        }
        let names: Vec<Names<'_>> = kernels.iter().map(|kernel| Names::of(kernel)).collect();
        let mut is_taken = vec![false; kernels.len()];
        let mut unused = Vec::new();
        for entry in &self.entries {
            let mut matches_any = false;
            let mut is_first_for_any = false;
            for (names, is_taken) in names.iter().zip(&mut is_taken) {
                if names.include(&entry.pattern) {
                    matches_any = true;
                    is_first_for_any |= !*is_taken;
                    *is_taken = true;
                }
            }
            if !is_first_for_any {
                unused.push((entry, matches_any));
            }
        }

        // Only a kernel without an entry can be what a misspelt one was meant for.
        let mut without_entry = Vec::new();
        for (&kernel, is_taken) in kernels.iter().zip(is_taken) {
            if !is_taken {
                without_entry.push(terse_name(kernel).unwrap_or_else(|| kernel.to_owned()));
            }
        }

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
