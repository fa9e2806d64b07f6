//! Keeps each comparison as soon as it is whole, so that a tuning that was interrupted can go on.
//!
//! The contest asks for the same lineups again when it gets the same answers, so a new run simply replays them.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::contest::{Comparison, Lineup};
use super::entrants::hot_names;
use super::trial::{self, HotName};
use crate::Error;
use crate::profile::Profile;

const SCHEMA: u32 = 1;

pub(super) struct Journal {
    path: PathBuf,
    stored: Stored,
    /// So many of the comparisons have been asked for in this run.
    replayed: usize,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    schema: u32,
    /// Stands for the commands, the settings and the GPU.
    setup: String,
    /// Noise could make another profile choose other kernels, so the first choice stays.
    hot: Vec<HotName>,
    /// Stands for the kernels' code, their usual blocks and their candidates.
    code: String,
    comparisons: Vec<Comparison>,
}

#[derive(Deserialize)]
struct Version {
    schema: u32,
}

impl Journal {
    /// Opens the journal at `path` if it is for this `setup` and for kernels of this `profile`, and else starts one.
    pub fn open(path: &Path, setup: String, profile: &Profile) -> Result<Self> {
        let hot = hot_names(profile);
        let mut stored = Stored { schema: SCHEMA, setup, hot, code: String::new(), comparisons: Vec::new() };
        if path.exists() {
            let damaged = |error: anyhow::Error| Error::input(format!("{error:#}; remove that file to start afresh"));
            if trial::read::<Version>(path).map_err(damaged)?.schema != SCHEMA {
                return Err(damaged(anyhow::anyhow!("a newer regroom has written {}", path.display())).into());
            }
            let earlier: Stored = trial::read(path).map_err(damaged)?;
            let has_run = |name: &HotName| profile.kernels.iter().any(|kernel| name.is(kernel));
            if earlier.setup == stored.setup && earlier.hot.iter().all(has_run) {
                stored = earlier;
            }
        }
        Ok(Self { path: path.to_owned(), stored, replayed: 0 })
    }

    pub fn hot(&self) -> &[HotName] {
        &self.stored.hot
    }

    /// Forgets the comparisons unless they are of this `code`, which has so many `kernels`. Returns how many are left.
    pub fn keep_for(&mut self, code: String, kernels: usize) -> usize {
        let is_whole = |done: &Comparison| {
            let mut sets = [&done.before, &done.after].into_iter().chain(&done.during);
            sets.all(|runs| !runs.is_empty() && runs.iter().all(|run| run.kernels.len() == kernels))
        };
        if self.stored.code != code || !self.stored.comparisons.iter().all(is_whole) {
            self.stored.comparisons.clear();
        }
        self.stored.code = code;
        self.stored.comparisons.len()
    }

    /// Returns the next comparison of the earlier run, if that is of this `lineup`.
    pub fn replay(&mut self, lineup: &Lineup) -> Option<Comparison> {
        let next = self.stored.comparisons.get(self.replayed).filter(|next| next.lineup == *lineup)?;
        self.replayed += 1;
        Some(next.clone())
    }

    pub fn add(&mut self, comparison: &Comparison) -> Result<()> {
        self.stored.comparisons.truncate(self.replayed);
        self.stored.comparisons.push(comparison.clone());
        self.replayed += 1;
        trial::write(&self.path, &serde_json::to_vec(&self.stored)?)
    }
}
