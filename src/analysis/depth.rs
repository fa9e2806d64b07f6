//! A function's peak with its callees' on top.

use super::Analysis;
use crate::mir::Function;
use crate::target::Target;

/// What one function contributes.
#[derive(Clone, Debug, Default)]
pub(crate) struct CallSites {
    peak: u32,
    /// Each callee's index, if it is in the module, and the units that are live across the call.
    calls: Vec<(Option<usize>, u32)>,
}

impl CallSites {
    pub fn new(
        function: &Function,
        analysis: &Analysis,
        target: Target,
        index_of: impl Fn(&str) -> Option<usize>,
    ) -> Self {
        let calls = function.instrs().filter_map(|(at, instr)| {
            let callee = target.callee(instr)?.name();
            let is_system = callee.as_ref().is_some_and(|name| target.is_system_call(name));
            (!is_system).then(|| (callee.and_then(|name| index_of(&name)), analysis.pressure(at).units()))
        });
        Self { peak: analysis.highest().units(), calls: calls.collect() }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Depth {
    pub units: u32,
    /// The callee beneath which that is reached, and the units that are live across the call to it.
    pub through: Option<(usize, u32)>,
    /// Recursion, or a call to code that is not here, may need more.
    pub is_lower_bound: bool,
}

/// `sites` needs an entry for each function that those with one can call.
pub(crate) fn depths(sites: &[Option<CallSites>]) -> Vec<Depth> {
    let mut found: Vec<Option<Depth>> = vec![None; sites.len()];
    let mut seen = vec![false; sites.len()];
    let calls = |function: usize| sites[function].iter().flat_map(|sites| &sites.calls);
    for root in 0..sites.len() {
        let mut path = Vec::from_iter((!std::mem::replace(&mut seen[root], true)).then(|| (root, calls(root))));
        while let Some((function, pending)) = path.last_mut() {
            let function = *function;
            if let Some(callee) = pending.find_map(|&(callee, _)| callee.filter(|&callee| !seen[callee])) {
                seen[callee] = true;
                path.push((callee, calls(callee)));
                continue;
            }
            let mut depth = Depth { units: sites[function].as_ref().map_or(0, |own| own.peak), ..Depth::default() };
            for &(callee, across) in calls(function) {
                let beneath = callee.and_then(|callee| found[callee]);
                depth.is_lower_bound |= beneath.is_none_or(|beneath| beneath.is_lower_bound);
                let units = across.saturating_add(beneath.map_or(0, |beneath| beneath.units));
                if units > depth.units {
                    (depth.units, depth.through) = (units, callee.map(|callee| (callee, across)));
                }
            }
            found[function] = Some(depth);
            path.pop();
        }
    }
    found.into_iter().map(Option::unwrap_or_default).collect()
}
