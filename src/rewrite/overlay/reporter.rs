//! Describes a kernel's overlay in the user's terms: names, offsets and source lines.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};

use super::figures::{BarrierAdvice, Line, OverlaidArray, Overlay};
use super::settle::Settled;
use crate::overlay::{Home, KernelPlan, Outline, Site};
use crate::shared::Placed;

/// Returns the overlay of each kernel, by its name. `files` has the source files by their numbers.
pub(super) fn report(
    module: Outline<'_>,
    files: &FxHashMap<u64, String>,
    settled: &Settled,
) -> BTreeMap<String, Overlay> {
    let pools = settled.pools.iter().map(String::as_str).collect();
    let homes = settled.homes.iter().map(|home| (home.array.as_str(), home)).collect();
    let reporter = Reporter { module, files, settled, pools, homes };
    settled
        .plan
        .kernels
        .iter()
        .map(|plan| (module.calls.nodes[plan.kernel].name.clone(), reporter.report(plan)))
        .collect()
}

struct Reporter<'a> {
    module: Outline<'a>,
    files: &'a FxHashMap<u64, String>,
    settled: &'a Settled,
    pools: FxHashSet<&'a str>,
    homes: FxHashMap<&'a str, &'a Home>,
}

impl Reporter<'_> {
    fn report(&self, plan: &KernelPlan) -> Overlay {
        let shared = &self.module.info.shared;
        let (before, after) = (&self.settled.before[&plan.kernel], &self.settled.after[&plan.kernel]);
        let usages: FxHashMap<&str, _> =
            plan.arrays.iter().map(|(&array, usage)| (shared[array].name.as_str(), usage)).collect();

        // The arrays that stay keep their order, though a name that has become unique loses its function's.
        let is_pool = |placed: &&Placed| self.pools.contains(placed.name.as_str());
        let pools: FxHashMap<&str, u64> =
            after.arrays.iter().filter(is_pool).map(|pool| (pool.name.as_str(), pool.offset)).collect();
        let mut unmoved = after.arrays.iter().filter(|placed| !is_pool(placed));

        let mut arrays = Vec::new();
        for placed in &before.arrays {
            let Some(usage) = usages.get(placed.name.as_str()) else { continue };
            let home = self.homes.get(placed.name.as_str());
            let overlaid_offset = match home {
                Some(home) => pools.get(home.pool.as_str()).map(|start| start + home.offset),
                None => unmoved.next().map(|placed| placed.offset),
            };
            arrays.push(OverlaidArray {
                name: placed.name.clone(),
                bytes: placed.bytes,
                offset: Some(placed.offset),
                overlaid_offset: overlaid_offset.unwrap_or(placed.offset),
                pool: home.map(|home| home.pool.clone()),
                stays: usage.stays,
                lifetime: usage.lifetime,
                lines: usage.accesses.map_or([None, None], |(first, last)| [self.line(first), self.line(last)]),
            });
        }

        let advice = plan.advice.map(|advice| BarrierAdvice {
            array: shared[advice.array].name.clone(),
            line: self.line(advice.before),
            bytes: advice.bytes,
            blocks: None,
        });
        Overlay {
            bytes: [before.static_bytes, after.static_bytes],
            phases: plan.phases,
            arrays,
            advice,
            blocks: None,
            host: plan.host.as_ref().map(|(pool, _)| self.settled.pools[*pool].clone()),
        }
    }

    fn line(&self, site: Site) -> Option<Line> {
        let [file, line] = self.module.remarks[site.function].line_of(site.at)?;
        Some((self.files.get(&file)?.clone(), line))
    }
}
