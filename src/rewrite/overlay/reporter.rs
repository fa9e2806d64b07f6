//! Describes a kernel's overlay in the user's terms: names, offsets and source lines.

use rustc_hash::{FxHashMap, FxHashSet};

use super::figures::{BarrierAdvice, Line, OverlaidArray, Overlay};
use crate::front::PtxModule;
use crate::overlay::{self, Home, KernelPlan, Site};
use crate::shared::{Layout, Placed, SharedTable};
use crate::{code, ptx};

pub(super) struct Reporter<'a> {
    source: &'a PtxModule,
    before: overlay::Module<'a>,
    after: overlay::Module<'a>,
    tables: [SharedTable; 2],
    pools: FxHashSet<&'a str>,
    pool_names: &'a [String],
    homes: FxHashMap<&'a str, &'a Home>,
    files: FxHashMap<u64, String>,
}

impl<'a> Reporter<'a> {
    pub fn new(
        source: &'a PtxModule,
        [before, after]: [overlay::Module<'a>; 2],
        pools: &'a [String],
        homes: &'a [Home],
    ) -> Self {
        Self {
            source,
            before,
            after,
            tables: [before, after].map(|code| SharedTable::new(&[], code.info)),
            pools: pools.iter().map(String::as_str).collect(),
            pool_names: pools,
            homes: homes.iter().map(|home| (home.array.as_str(), home)).collect(),
            files: source.source_files(),
        }
    }

    pub fn report(&self, plan: &KernelPlan) -> Overlay {
        let shared = &self.before.info.shared;
        let before = Layout::new(&self.tables[0], self.before.calls, plan.kernel);
        let after = Layout::new(&self.tables[1], self.after.calls, plan.kernel);
        let usages: FxHashMap<&str, _> =
            plan.arrays.iter().map(|(&array, usage)| (shared[array].name.as_str(), usage)).collect();

        // The arrays that stay keep their order, though a name that has become unique loses its function's.
        let is_pool = |placed: &&Placed| self.pools.contains(placed.name.as_str());
        let pools: FxHashMap<&str, u64> =
            after.arrays.iter().filter(is_pool).map(|pool| (pool.name.as_str(), pool.offset)).collect();
        let mut unmoved = after.arrays.iter().filter(|placed| !is_pool(placed));

        let mut lines = Lines { reporter: self, of_functions: FxHashMap::default() };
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
                lines: usage.accesses.map_or([None, None], |(first, last)| [lines.of(first), lines.of(last)]),
            });
        }

        let advice = plan.advice.map(|advice| BarrierAdvice {
            array: shared[advice.array].name.clone(),
            line: lines.of(advice.before),
            bytes: advice.bytes,
            blocks: None,
        });
        Overlay {
            bytes: [before.static_bytes, after.static_bytes],
            phases: plan.phases,
            arrays,
            advice,
            blocks: None,
            host: plan.host.as_ref().map(|(pool, _)| self.pool_names[*pool].clone()),
        }
    }
}

/// Finds source lines, and reads each function's directives for that only once.
struct Lines<'a> {
    reporter: &'a Reporter<'a>,
    of_functions: FxHashMap<usize, FxHashMap<code::InstrId, ptx::Position>>,
}

impl Lines<'_> {
    fn of(&mut self, site: Site) -> Option<Line> {
        let Reporter { source, files, .. } = self.reporter;
        if files.is_empty() {
            return None;
        }
        let positions =
            self.of_functions.entry(site.function).or_insert_with(|| source.outermost_positions(site.function));
        let [file, line, _] = *positions.get(&site.at).filter(|position| position[1] > 0)?;
        Some((files.get(&file)?.clone(), line))
    }
}
