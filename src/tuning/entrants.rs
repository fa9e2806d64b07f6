//! Chooses the kernels that hold the time, finds their code among the build's modules, and lists their candidates.

use std::fmt;

use super::trial::{HotName, ModuleNote, Trial};
use crate::Error;
use crate::inspect::{FunctionFigures, Wanted};
use crate::pipeline;
use crate::profile::{Profile, ProfiledKernel};
use crate::request::{Input, Options, Request, Rewriting, Settings};
use crate::rewrite::{Figures, Outcome};
use crate::search::{Candidate, Goal, Strategy};
use crate::symbols::{Match, Matcher, unique_name};
use crate::target::nvptx::gpu::Gpu;
use crate::target::nvptx::occupancy::FEWEST_REGISTERS;
use crate::target::{BlockSize, Processor};
use crate::toolchain::Cache;

/// Kernels are taken until they hold this share of the time, and then those that each hold the share below.
const COVERED_SHARE: f64 = 0.95;
const NOTABLE_SHARE: f64 = 0.01;
/// Each kernel takes a few dozen runs of ptxas.
const MOST_KERNELS: usize = 64;
/// A kernel has one candidate in each round.
const MOST_CANDIDATES: usize = 8;
const OCCUPANCY_STEPS: usize = 3;

/// Returns the kernels that hold the time.
pub(super) fn hot_names(profile: &Profile) -> Vec<HotName> {
    let mut hot = Vec::new();
    let mut covered = 0.0;
    for kernel in profile.kernels.iter().take(MOST_KERNELS).filter(|kernel| kernel.total_us > 0.0) {
        let share = kernel.total_us / profile.total_us();
        if covered >= COVERED_SHARE && share < NOTABLE_SHARE {
            break;
        }
        covered += share;
        hot.push(HotName::of(kernel));
    }
    hot
}

/// One way to build a kernel, as an entry of the settings names it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Build {
    pub cap: u32,
    pub candidate: Candidate,
}

impl fmt::Display for Build {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} registers, {}", self.cap, self.candidate)
    }
}

/// A hot kernel that has candidates.
#[derive(Clone, Debug)]
pub(crate) struct Entrant {
    pub symbol: String,
    /// The shortest name that matches no other kernel of the build.
    pub pattern: String,
    /// The GPU that its code is built for, which may be older than the one that runs it.
    pub gpu: Gpu,
    pub usual_block: Option<BlockSize>,
    pub(super) builds: Vec<Build>,
}

/// All that the first trial build has shown of the project's modules.
pub(super) struct Survey<'a> {
    notes: &'a [ModuleNote],
    matcher: Matcher,
    trial: &'a Trial,
    settings: &'a Settings,
    /// The GPU that ran the program, if the profile tells.
    device: Option<Gpu>,
    cache: Option<Cache>,
}

/// An entrant, or the reason why the kernel is not tuned.
type Entry = Result<Entrant, String>;

impl<'a> Survey<'a> {
    pub fn new(notes: &'a [ModuleNote], trial: &'a Trial, settings: &'a Settings, device: Option<Gpu>) -> Self {
        let matcher = Matcher::new(notes.iter().flat_map(|note| &note.kernels));
        Self { notes, matcher, trial, settings, device, cache: Cache::from_environment(|_| {}) }
    }

    /// It is an error if the settings forbid one of the kernel's launches.
    pub fn enter(&self, hot: &ProfiledKernel) -> Result<Entry, Error> {
        let symbol = match hot.find_in(&self.matcher) {
            Match::One(symbol) => symbol,
            Match::Ambiguous(symbols) => return Ok(Err(format!("its name fits {}", symbols.join(" and ")))),
            Match::None => return Ok(Err("the build made no machine code of it through regroom".into())),
        };
        let (kernel, untouched) = match self.code_of(symbol, hot.usual_block()) {
            Ok(found) => found,
            Err(reason) => return Ok(Err(reason)),
        };

        // The profile is of the build that the user's settings give.
        let static_shared = kernel.note.static_shared.get(symbol).copied().or(untouched.static_shared()).unwrap_or(0);
        let beyond_static = |total: u32| u64::from(total).saturating_sub(static_shared) as u32;
        let dynamic_shared = hot.most_dynamic_shared().or(hot.most_total_shared().map(beyond_static)).unwrap_or(0);
        let threads = hot.blocks().into_iter().map(BlockSize::threads).max().unwrap_or(0);
        self.check_entry(symbol, kernel.gpu, threads, dynamic_shared.saturating_sub(hot.shared_error))?;

        Ok(kernel.builds(untouched, dynamic_shared).map(|builds| Entrant {
            symbol: symbol.to_owned(),
            pattern: unique_name(symbol, self.notes.iter().flat_map(|note| &note.kernels).map(String::as_str)),
            gpu: kernel.gpu,
            usual_block: hot.usual_block(),
            builds,
        }))
    }

    /// Returns the code that the device runs, with its figures. The error says why the kernel is not tuned.
    fn code_of<'k>(
        &'k self,
        symbol: &'k str,
        usual_block: Option<BlockSize>,
    ) -> Result<(Kernel<'k>, FunctionFigures), String> {
        let mut first: Option<(Kernel<'k>, FunctionFigures)> = None;
        for (note, gpu) in self.modules_of(symbol)? {
            if let Some(obstacle) = &note.obstacle {
                return Err(obstacle.clone());
            }
            let options = Options {
                gpu: Some(Processor::Nvidia(gpu)),
                ptxas: Some(note.ptxas.clone()),
                ptxas_flags: note.ptxas_flags.clone(),
                entries: vec![symbol.to_owned()],
                usual_block,
                settings: self.settings.clone(),
                ..Options::default()
            };
            let input = Input::read(self.trial.ptx(note.ptx.as_deref().unwrap_or_default()));
            let input = input.map_err(|error| error.to_string())?;
            let kernel = Kernel { symbol, note, gpu, input, options, cache: self.cache.clone() };
            let untouched = kernel.measure(None).map_err(|error| error.to_string())?;

            // Several files may have the same instance of a template, or each a static kernel of its own.
            if first.as_ref().is_some_and(|(_, earlier)| earlier.ptxas() != untouched.ptxas()) {
                return Err("several files have different kernels of this name".into());
            }
            first.get_or_insert((kernel, untouched));
        }
        first.ok_or_else(|| "the build has no machine code of it for this GPU, so the driver assembles its PTX".into())
    }

    /// Returns the modules whose machine code the device runs, each with the GPU that it is built for.
    fn modules_of(&self, symbol: &str) -> Result<Vec<(&'a ModuleNote, Gpu)>, String> {
        let with_it = self.notes.iter().filter(|note| note.kernels.iter().any(|kernel| kernel == symbol));
        let mut modules: Vec<(&ModuleNote, Gpu)> =
            with_it.filter_map(|note| Some((note, note.gpu.parse().ok()?))).collect();
        match self.device {
            Some(device) => modules.retain(|&(_, gpu)| device.runs(gpu)),
            None if modules.iter().any(|(_, gpu)| gpu.capability() != modules[0].1.capability()) => {
                return Err("it is built for several GPUs, and the profile does not tell which one ran".into());
            }
            None => {}
        }
        // The driver takes the newest code that the GPU runs, and `sm_90a` before `sm_90`.
        let newest = modules.iter().map(|&(_, gpu)| gpu).max_by_key(|gpu| (gpu.capability(), gpu.to_string()));
        modules.retain(|&(_, gpu)| Some(gpu) == newest);
        Ok(modules)
    }

    fn check_entry(&self, symbol: &str, gpu: Gpu, threads: u32, dynamic_shared: u32) -> Result<(), Error> {
        let Some(entry) = self.settings.entry_of(symbol, Some(Processor::Nvidia(gpu))) else { return Ok(()) };
        let excess = if entry.block.is_some_and(|block| threads > block.threads()) {
            format!("{threads} threads, which is more than this entry's `block`")
        } else if entry.dynamic_shared.is_some_and(|most| dynamic_shared > most) {
            format!("{dynamic_shared} dynamic bytes, which is more than this entry's `dynamic_shared`")
        } else {
            return Ok(());
        };
        Err(Error::input(format!("the program launches it with {excess}")).about(symbol).within(&entry.place))
    }
}

/// One kernel, as the project's own ptxas and flags build it.
struct Kernel<'a> {
    symbol: &'a str,
    note: &'a ModuleNote,
    gpu: Gpu,
    input: Input,
    options: Options,
    cache: Option<Cache>,
}

impl Kernel<'_> {
    fn measure(&self, dynamic_shared: Option<u32>) -> Result<FunctionFigures, Error> {
        let options = Options { dynamic_shared, ..self.options.clone() };
        let analyzed = pipeline::analyze(&self.input, &options, Wanted { skips_lifetimes: true, ..Wanted::default() })?;
        let kernel = analyzed.functions.into_iter().find(|function| function.name == self.symbol);
        kernel.filter(|kernel| kernel.ptxas().is_some()).ok_or_else(|| Error::tool("ptxas gives no figures for it"))
    }

    /// Returns the most promising builds for a kernel that was launched with so many bytes of `dynamic_shared` memory.
    fn builds(&self, mut untouched: FunctionFigures, dynamic_shared: u32) -> Result<Vec<Build>, String> {
        let asked = Request::of(&self.options).kernel(self.symbol, self.options.gpu);
        if dynamic_shared > 0 {
            untouched = self.measure(Some(dynamic_shared)).map_err(|error| error.to_string())?;
        }
        let Some(residency) = untouched.residency() else { return Err("the profile does not tell its block".into()) };

        // The user's own goal competes too, since the winner takes its place.
        let mut goals = Vec::from_iter(asked.goal.filter(|&goal| goal != Goal::NoSpills).map(for_any_launch));
        if untouched.spill_bytes() > Some(0) {
            goals.push(Goal::NoSpills);
        }
        if untouched.stack_bytes() > Some(0) {
            goals.extend(Goal::FOR_A_FRAME);
        }
        let blocks_at = |registers: u32| residency.curve.get(registers as usize - 1);
        let caps = (FEWEST_REGISTERS..residency.registers).rev().filter(|&cap| blocks_at(cap) > blocks_at(cap + 1));
        goals.extend(caps.take(OCCUPANCY_STEPS).map(Goal::MaxRegisters));

        // The next run may pass more dynamic bytes than this one, so only the user's word makes room for a slab.
        let is_cap_alone = dynamic_shared > 0 && asked.dynamic_shared.is_none();
        let strategy = if is_cap_alone { Strategy::Cap } else { Strategy::Best };
        let mut reason = format!("it has no spills, and its blocks per SM are limited by {}", residency.limiter);
        let mut ranked: Vec<(usize, Build, Figures)> = Vec::new();
        let mut place = 0;
        for goal in goals {
            match self.search(goal, strategy) {
                Ok(outcome) => {
                    let cap = outcome.limits.map_or(0, |limits| limits.registers);
                    for (rank, (candidate, figures)) in boldest_first(&outcome).into_iter().enumerate() {
                        ranked.push((place + rank, Build { cap, candidate }, figures.clone()));
                    }
                    // Most kernels have no step down and no array, and then those goals say nothing.
                    if !outcome.tried.is_empty() || !Goal::FOR_A_FRAME.contains(&goal) {
                        place += 1;
                        reason = outcome.notes.last().cloned().unwrap_or(reason);
                    }
                }
                Err(error) => (place, reason) = (place + 1, error.reason),
            }
        }

        // The best build of each goal comes before the lesser builds of the earlier goals.
        ranked.sort_by_key(|&(priority, ..)| priority);
        let mut builds = Vec::new();
        for (index, (_, build, figures)) in ranked.iter().enumerate() {
            if builds.len() < MOST_CANDIDATES && ranked[..index].iter().all(|(.., earlier)| earlier != figures) {
                builds.push(*build);
            }
        }
        if builds.is_empty() { Err(reason) } else { Ok(builds) }
    }

    fn search(&self, goal: Goal, strategy: Strategy) -> Result<Outcome, Error> {
        let cache = self.cache.clone();
        let rewriting = Rewriting { goal: Some(goal), strategy, is_in_build: true, cache, ..Rewriting::default() };
        let compilation = pipeline::compile(&self.input, &self.options, &rewriting, &mut [], &|_, _, _| {})?;
        let outcome = compilation.compiled.kernels.into_iter().find_map(|kernel| kernel.demotion);
        outcome.ok_or_else(|| Error::refused("it cannot be given a goal"))
    }
}

/// An earlier winner is tried again even where the profile shows another block.
fn for_any_launch(goal: Goal) -> Goal {
    match goal {
        Goal::Exactly { cap, candidate, .. } => Goal::Exactly { cap, candidate, tuned_for: Default::default() },
        other => other,
    }
}

/// Returns the search's builds. The cheapest plan, the cap and the pragma come first, whatever the cost model thinks.
fn boldest_first(outcome: &Outcome) -> Vec<(Candidate, &Figures)> {
    let mut builds = outcome.alternatives();
    let best_plan = builds.iter().map(|&(candidate, _)| candidate).find(|candidate| candidate.plan().is_some());
    builds.sort_by_key(|&(candidate, _)| candidate.plan().is_some() && Some(candidate) != best_plan);
    builds
}
