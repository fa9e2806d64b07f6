//! Puts together the explanation of one function's peak.

use super::advice::Advice;
use super::listing::Listing;
use super::peak::{self, Group, HotLoop};
use crate::analysis::Analysis;
use crate::target::Target;

#[derive(Clone, Debug)]
pub(crate) struct Explanation {
    /// The step of the peak.
    pub step: u32,
    /// The first step of the loop that the peak is in, or else of the loop with the most pressure.
    pub hot_loop: Option<u32>,
    /// The values at the peak, with the heaviest group first.
    pub groups: Vec<Group>,
    pub advice: Advice,
}

impl Explanation {
    /// Returns `None` for a function without instructions.
    pub fn new(analysis: &Analysis, listing: &Listing, target: Target) -> Option<Self> {
        let step = listing.peak()?;
        let hot_loop = HotLoop::find(analysis, listing);
        let groups = peak::groups(analysis, listing, step, hot_loop.as_ref());
        let advice = Advice::new(&analysis.code, listing, &groups, step, target);
        Some(Self { step, hot_loop: hot_loop.map(|found| found.first_step), groups, advice })
    }
}
