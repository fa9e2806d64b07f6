//! This file holds the launches of a profile against what the entries of the settings have promised.

use crate::inspect::Analyzed;
use crate::request::Settings;
use crate::target::BlockSize;

/// A launch that an entry rules out. A kernel that is built for that entry may fail in it.
pub(crate) struct ForbiddenLaunch {
    /// The kernel's index among the analysed functions.
    pub index: usize,
    pub place: String,
    pub promise: Promise,
    /// The threads or the bytes of the largest launch, and the most that the entry allows.
    pub found: u32,
    pub limit: u32,
}

#[derive(Clone, Copy)]
pub(crate) enum Promise {
    Block,
    DynamicShared,
}

impl Promise {
    pub fn key(self) -> &'static str {
        match self {
            Self::Block => "block",
            Self::DynamicShared => "dynamic_shared",
        }
    }
}

/// Returns those of the hottest kernel first, or `None` if there is no profile.
pub(crate) fn forbidden_launches(analyzed: &Analyzed, settings: &Settings) -> Option<Vec<ForbiddenLaunch>> {
    analyzed.coverage.as_ref()?;
    let mut launches = Vec::new();
    for index in analyzed.ranking() {
        let kernel = &analyzed.functions[index];
        let Some(heat) = kernel.heat() else { continue };
        let mut promises = Vec::new();
        if let Some(entry) = settings.entry_of(&kernel.name, analyzed.processor_of(kernel)) {
            promises.push((entry.place.clone(), entry.block, entry.dynamic_shared));
        }
        // The binary keeps to the entry that it was built by, whatever the settings say today.
        if let Some(record) =
            kernel.decision().and_then(|decision| decision.record.as_ref()).filter(|_| kernel.is_rewritten())
        {
            let block = record.asked.block.and_then(|[x, y, z]| BlockSize::new(x, y, z).ok());
            promises.push((format!("as {} was built", analyzed.input), block, record.asked.dynamic_shared));
        }

        for promise in [Promise::Block, Promise::DynamicShared] {
            launches.extend(promises.iter().find_map(|(place, block, dynamic_shared)| {
                let (found, limit) = match promise {
                    Promise::Block => heat.block_over(*block)?,
                    Promise::DynamicShared => heat.dynamic_shared_over(*dynamic_shared)?,
                };
                Some(ForbiddenLaunch { index, place: place.clone(), promise, found, limit })
            }));
        }
    }
    Some(launches)
}
