//! Adds its callees' peaks on top of what a function keeps live across its calls.

use super::function::Analysis;
use crate::code::Op;

/// What one function contributes.
#[derive(Clone, Debug, Default)]
pub(crate) struct CallSites {
    peak: u32,
    calls: Vec<Call>,
}

#[derive(Clone, Copy, Debug)]
struct Call {
    /// The callee's index, if it is in the module.
    callee: Option<usize>,
    /// The units that are live across the call.
    across: u32,
}

impl CallSites {
    /// `index_of` finds a function of the module by its name.
    pub fn new(analysis: &Analysis, index_of: impl Fn(&str) -> Option<usize>) -> Self {
        let mut calls = Vec::new();
        for (at, instr) in analysis.code.placed_instrs() {
            if let Op::Call { callee, is_system: false } = &instr.op {
                calls.push(Call {
                    callee: callee.as_deref().and_then(&index_of),
                    across: analysis.pressure(at).units(),
                });
            }
        }
        Self { peak: analysis.highest().units(), calls }
    }
}

/// The most units that are live in a function and beneath it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Depth {
    pub units: u32,
    /// The callee beneath which that is reached, and the units that are live across the call to it.
    pub through: Option<(usize, u32)>,
    /// Recursion, or a call to code that is not here, may need more.
    pub is_lower_bound: bool,
}

/// Returns each function's depth. `sites` needs an entry for each function that those with one can call.
pub(crate) fn depths(sites: &[Option<CallSites>]) -> Vec<Depth> {
    let calls = |function: usize| sites[function].iter().flat_map(|sites| &sites.calls);
    let mut found: Vec<Option<Depth>> = vec![None; sites.len()];
    let mut seen = vec![false; sites.len()];

    // A depth-first search finishes each callee before its caller, except where they call each other.
    for root in 0..sites.len() {
        if seen[root] {
            continue;
        }
        seen[root] = true;
        let mut path = vec![(root, calls(root))];
        while let Some((function, remaining)) = path.last_mut() {
            let Some(call) = remaining.next() else {
                found[*function] = Some(sites[*function].as_ref().map(|own| depth(own, &found)).unwrap_or_default());
                path.pop();
                continue;
            };
            if let Some(callee) = call.callee
                && !seen[callee]
            {
                seen[callee] = true;
                path.push((callee, calls(callee)));
            }
        }
    }
    found.into_iter().map(Option::unwrap_or_default).collect()
}

/// `found` has the depth of each function that is finished.
fn depth(sites: &CallSites, found: &[Option<Depth>]) -> Depth {
    const UNKNOWN: Depth = Depth { units: 0, through: None, is_lower_bound: true };

    let mut depth = Depth { units: sites.peak, ..Depth::default() };
    for call in &sites.calls {
        let beneath = call.callee.and_then(|callee| found[callee]).unwrap_or(UNKNOWN);
        depth.is_lower_bound |= beneath.is_lower_bound;
        let units = call.across.saturating_add(beneath.units);
        if units > depth.units {
            depth.units = units;
            depth.through = call.callee.map(|callee| (callee, call.across));
        }
    }
    depth
}
