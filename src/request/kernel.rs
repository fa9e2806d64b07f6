//! Resolves all that the user has said into one request for each kernel.
//!
//! A flag counts first. Then comes what is known of the kernel's launches, from the host's IR or from a JIT's cache.
//! `regroom.toml` comes last.

use std::collections::BTreeMap;

use super::budget::Budget;
use super::launched::{self, Launched, Launches, Unbounded};
use super::options::Options;
use super::rewriting::Rewriting;
use crate::Error;
use crate::diagnostic::{Flag, Named};
use crate::ir::{LaunchSite, Renamed};
use crate::search::{Goal, KnownLaunch};
use crate::symbols::{FunctionInfo, ModuleInfo, by_likeness, is_named};
use crate::target::nvptx::gpu::Gpu;
use crate::target::{BlockSize, ForbiddenBlock, LaunchBounds, Processor};

/// All that one command was asked.
#[derive(Clone, Debug)]
pub(crate) struct Request {
    pub options: Options,
    pub rewriting: Rewriting,
    /// What the host module says about each kernel, by the kernel's name in the assembly.
    launched: Launches,
    /// These kernels are settled already, and nothing that the user has said is applied to them again.
    settled: Kernels,
    /// No other function than those is selected.
    is_only_settled: bool,
    /// A block that a kernel's bounds forbid is a finding about that kernel, and no error.
    pub reports_conflicts: bool,
}

/// The request for each kernel of a module, by the kernel's symbol.
pub(crate) type Kernels = BTreeMap<String, KernelRequest>;

/// What is asked for one kernel.
#[derive(Clone, Debug, Default)]
pub(crate) struct KernelRequest {
    pub is_selected: bool,
    /// Its largest block, if anyone has stated one.
    pub block: Option<(BlockSize, StatedBy)>,
    /// The block that it is built for. Other blocks are not ruled out.
    pub usual_block: Option<BlockSize>,
    pub dynamic_shared: Option<u32>,
    pub opts_in: bool,
    pub goal: Option<Goal>,
    /// The place of its entry in the settings, if it has one with more than a budget.
    pub entry: Option<String>,
    pub overlay: bool,
    /// Each budget has the place of its entry in the settings, unless it is from the command line.
    pub budgets: Vec<(Budget, Option<String>)>,
    /// Why the kernel cannot have that block, in a request that fails open.
    pub conflict: Option<Error>,
}

/// Who has stated a kernel's block.
#[derive(Clone, Debug)]
pub(crate) enum StatedBy {
    Flag,
    /// If it is not exact, some launches have a smaller block.
    Host {
        is_exact: bool,
    },
    /// The entry at this place of the settings.
    Entry(String),
}

impl KernelRequest {
    pub fn stated_block(&self) -> Option<BlockSize> {
        self.block.as_ref().map(|&(block, _)| block)
    }

    /// Returns the usual block, unless the kernel's `bounds` or its stated block show that it is never launched.
    pub fn usual_block_within(&self, bounds: LaunchBounds) -> Option<BlockSize> {
        let largest = [self.stated_block(), bounds.maximum].into_iter().flatten().map(BlockSize::threads).min();
        let is_allowed = |usual: &BlockSize| largest.is_none_or(|largest| usual.threads() <= largest);
        self.usual_block.filter(|usual| bounds.required.is_none() && is_allowed(usual))
    }

    /// Returns what this request and the `kernel`'s own bounds say of its launches.
    pub fn known_launch(&self, kernel: &FunctionInfo, gpu: Gpu) -> Result<KnownLaunch, Error> {
        let is_authors_launch = kernel.bounds.required.is_some() || kernel.bounds.fewest_blocks.is_some();
        let is_stated = self.block.is_some() || kernel.usual_block.is_some();
        Ok(KnownLaunch {
            block: kernel.block,
            usual_block: kernel.usual_block,
            is_block_a_bound: kernel.block.is_some() && !is_authors_launch && !is_stated,
            dynamic_shared: kernel.dynamic_shared,
            opts_in: self.opts_in,
            ..KnownLaunch::on(gpu)?
        })
    }
}

impl Request {
    /// `sites` are the launches in the host module that the options name.
    pub fn new(options: &Options, rewriting: &Rewriting, sites: &[LaunchSite]) -> Self {
        Self {
            options: options.clone(),
            rewriting: rewriting.clone(),
            launched: launched::by_kernel(sites),
            settled: Kernels::new(),
            is_only_settled: false,
            reports_conflicts: false,
        }
    }

    /// Returns the request of a command that rewrites nothing, and has no host module.
    pub fn of(options: &Options) -> Self {
        Self::new(options, &Rewriting::default(), &[])
    }

    /// Returns the request for a module in which symbols have new names.
    pub fn after_renaming(&self, renamed: &Renamed) -> Self {
        let rename =
            |(name, launched): (&String, &Launched)| (renamed.get(name).unwrap_or(name).clone(), launched.clone());
        Self { launched: self.launched.iter().map(rename).collect(), ..self.clone() }
    }

    /// Returns the request with the `launches` that a JIT has recorded, for the kernels that the host does not launch.
    pub fn with_launches(&self, mut launches: Launches) -> Self {
        launches.extend(self.launched.clone());
        Self { launched: launches, ..self.clone() }
    }

    /// Returns the request with these `kernels` as they are given.
    pub fn with(&self, kernels: Kernels) -> Self {
        Self { settled: kernels, ..self.clone() }
    }

    /// Returns the request for these `kernels` as they are given, and for no other function.
    pub fn only(&self, kernels: Kernels) -> Self {
        Self { is_only_settled: true, ..self.with(kernels) }
    }

    /// Returns whether the function with this symbol is among those that the user means.
    pub fn selects(&self, symbol: &str) -> bool {
        if self.is_only_settled {
            return self.settled.contains_key(symbol);
        }
        let Options { entries, function, .. } = &self.options;
        let is_assembled = entries.is_empty() || entries.iter().any(|entry| entry == symbol);
        is_assembled && function.as_deref().is_none_or(|wanted| is_named(symbol, wanted))
    }

    /// Returns the indices of the selected `names`. It is an error if `--function` matches none of those in `input`.
    pub fn selection<'n>(&self, input: &str, names: impl Iterator<Item = &'n str>) -> Result<Vec<usize>, Error> {
        const MOST_LISTED: usize = 8;

        let names: Vec<&str> = names.collect();
        let selected: Vec<usize> = (0..names.len()).filter(|&index| self.selects(names[index])).collect();
        let Some(wanted) = self.options.function.as_ref().filter(|_| selected.is_empty()) else { return Ok(selected) };

        let mut nearest: Vec<&str> = by_likeness(wanted, names).into_iter().map(|(name, _)| name).collect();
        nearest.sort_by_key(|name| !name.contains(wanted));
        if nearest.len() > MOST_LISTED {
            nearest.truncate(MOST_LISTED);
            nearest.push("…");
        }
        Err(Error::input(format!("{input} defines no function `{wanted}`; it has: {}", nearest.join(", "))))
    }

    /// Returns whether any kernel could get a goal.
    pub fn has_goals(&self) -> bool {
        let is_asked = self.rewriting.goal.is_some() || self.options.settings.has_goals();
        (is_asked && !self.is_only_settled) || self.settled.values().any(|kernel| kernel.goal.is_some())
    }

    /// Returns whether any kernel could get a goal for a usual block.
    pub fn has_usual_blocks(&self) -> bool {
        let by_entry = self.options.settings.entries.iter().any(|entry| entry.usual_block.is_some());
        let is_asked = (self.options.usual_block.is_some() || by_entry) && !self.is_only_settled;
        self.has_goals() && (is_asked || self.settled.values().any(|kernel| kernel.usual_block.is_some()))
    }

    /// Returns whether any kernel could be overlaid.
    pub fn has_overlays(&self) -> bool {
        let is_asked = self.rewriting.overlay || self.options.settings.has_overlays();
        (is_asked && !self.is_only_settled) || self.settled.values().any(|kernel| kernel.overlay)
    }

    /// Returns the request for a kernel that is built for `gpu`.
    pub fn kernel(&self, symbol: &str, gpu: Option<Processor>) -> KernelRequest {
        self.launched_kernel(symbol, gpu, self.launched.get(symbol))
    }

    /// Returns the request for a kernel of whose launches so much is known.
    pub fn launched_kernel(&self, symbol: &str, gpu: Option<Processor>, launched: Option<&Launched>) -> KernelRequest {
        if self.is_only_settled || self.settled.contains_key(symbol) {
            return self.settled.get(symbol).cloned().unwrap_or_default();
        }
        let Self { options, rewriting, .. } = self;
        let is_selected = self.selects(symbol);
        let entry = options.settings.entry_of(symbol, gpu);

        let by_flag = options.block.filter(|_| is_selected).map(|block| (block, StatedBy::Flag));
        let by_host =
            launched.and_then(|launched| Some((launched.block()?, StatedBy::Host { is_exact: launched.is_exact })));
        let by_entry = entry.and_then(|entry| Some((entry.block?, StatedBy::Entry(entry.place.clone()))));
        // Where every launch is known to have one block, there is no other to call usual.
        let is_exact = matches!(by_host, Some((_, StatedBy::Host { is_exact: true })));
        let usual_block = options.usual_block.filter(|_| is_selected).or(entry.and_then(|entry| entry.usual_block));
        let dynamic_shared = (options.dynamic_shared.filter(|_| is_selected))
            .or(launched.and_then(|launched| launched.most_dynamic_shared.as_ref().ok().copied()))
            .or(entry.and_then(|entry| entry.dynamic_shared));

        // A budget on the command line replaces the entries' for the same figure.
        let mut budgets: Vec<_> = options.budgets.iter().map(|&budget| (budget, None)).collect();
        for position in options.settings.positions_of(symbol, gpu) {
            let entry = &options.settings.entries[position];
            for &budget in &entry.budgets {
                if !options.budgets.iter().any(|given| given.figure == budget.figure) {
                    budgets.push((budget, Some(entry.place.clone())));
                }
            }
        }

        let goal = rewriting.goal.or(entry.map_or(options.settings.goal, |entry| entry.goal));
        let overlay =
            rewriting.overlay || entry.and_then(|entry| entry.overlay).or(options.settings.overlay) == Some(true);
        KernelRequest {
            is_selected,
            block: by_flag.or(by_host).or(by_entry),
            usual_block: usual_block.filter(|_| !is_exact),
            dynamic_shared,
            entry: entry.map(|entry| entry.place.clone()),
            opts_in: options.opts_in || entry.is_some_and(|entry| entry.opts_in),
            goal: goal.filter(|_| is_selected),
            overlay: overlay && is_selected,
            budgets,
            conflict: None,
        }
    }

    /// Resolves each kernel of the module called `input`, and gives it its block and its dynamic shared memory.
    pub fn resolve(&self, input: &str, gpu: Option<Processor>, info: &mut ModuleInfo) -> Result<Kernels, Error> {
        // A build gives every file the same flags, and some of its files have no kernel.
        if let Some(host) = &self.options.host
            && info.kernels().next().is_some()
            && !info.kernels().any(|kernel| self.launched.contains_key(&kernel.name))
        {
            return Err(Error::input(format!("{} launches none of the kernels of {input}", host.name)));
        }

        let mut kernels = Kernels::new();
        for kernel in info.functions.iter_mut().filter(|function| function.kernel) {
            let launched = self.launched.get(&kernel.name).map(|launched| launched.within(kernel.bounds));
            let mut request = self.launched_kernel(&kernel.name, gpu, launched.as_ref());
            match kernel.bounds.reconcile(request.stated_block()) {
                Ok(block) => kernel.block = block,
                Err(why) => {
                    let conflict = self.block_conflict(&kernel.name, &request, why);
                    if !self.rewriting.fail_open && !self.reports_conflicts {
                        return Err(conflict);
                    }
                    request.conflict = Some(conflict);
                }
            }
            kernel.usual_block = request.usual_block_within(kernel.bounds);
            kernel.dynamic_shared = request.dynamic_shared;
            if request.is_selected && request.conflict.is_none() {
                self.check_launch_is_known(kernel)?;
            }
            kernels.insert(kernel.name.clone(), request);
        }
        Ok(kernels)
    }

    /// Returns the error for a block that the kernel's own bounds forbid, and says where that block came from.
    fn block_conflict(&self, kernel: &str, request: &KernelRequest, why: ForbiddenBlock) -> Error {
        let conflict = format!("{} {why}", Named(kernel));
        match &request.block {
            Some((_, StatedBy::Entry(place))) => Error::input(conflict).within(place),
            Some((_, StatedBy::Host { .. })) => Error::input(format!("{conflict} as the host launches it")),
            _ if self.options.function.is_some() => Error::input(conflict),
            _ => {
                Error::input(format!("{conflict}; {} picks the kernel that {} is for", Flag("function"), Flag("block")))
            }
        }
    }

    /// Refuses a kernel that the host launches with a size that neither the host nor the user has bounded.
    fn check_launch_is_known(&self, kernel: &FunctionInfo) -> Result<(), Error> {
        let Some(launched) = self.launched.get(&kernel.name) else { return Ok(()) };
        let unknown = |why: &Unbounded, flag| Error::input(format!("{why}; give {}", Flag(flag))).about(&kernel.name);

        if let Err(Some(why)) = &launched.largest_block
            && kernel.block.is_none()
        {
            return Err(unknown(why, "block"));
        }
        if let Err(why) = &launched.most_dynamic_shared
            && kernel.dynamic_shared.is_none()
        {
            return Err(unknown(why, "dynamic-shared"));
        }
        Ok(())
    }
}
