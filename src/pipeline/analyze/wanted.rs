//! This file says how far an analysis goes, and for which functions.

use super::figures::Analyzed;
use crate::Error;
use crate::pipeline::session::Session;

/// Unless `--function` chooses, this many of the worst functions are looked at in detail.
const MOST_DETAILED: usize = 20;

/// What to find out beyond each function's figures.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Wanted {
    pub detail: bool,
    /// Every function gets its detail, however many there are.
    pub all_detail: bool,
    pub by_pass: bool,
    /// `--function` may be meant for another module.
    pub may_select_none: bool,
}

impl Wanted {
    /// Returns the indices of the functions that are reported on, among those with these `names`.
    pub(super) fn selection<'n>(
        self,
        session: &Session<'_>,
        names: impl Iterator<Item = &'n str>,
    ) -> Result<Vec<usize>, Error> {
        match session.selection(names) {
            Err(_) if self.may_select_none => Ok(Vec::new()),
            selection => selection,
        }
    }

    /// Returns the functions that are looked at in detail, as indices into the analysed ones.
    pub(super) fn chosen(self, analyzed: &Analyzed) -> Vec<usize> {
        let mut chosen = analyzed.ranking();
        if !analyzed.is_selection && !self.all_detail {
            chosen.truncate(MOST_DETAILED);
        }
        chosen
    }
}
