//! Builds and measures the candidates for one kernel: it rewrites the code, has it made into PTX, and runs ptxas.
//!
//! A `Result<Figures, String>` here holds ptxas's figures, or its reason for refusing a build. The [`Error`] around it
//! means that a tool or the checker failed, which ends the search.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use fixedbitset::FixedBitSet;
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::call_tree::CallTree;
use super::outcome::{Figures, Progress};
use super::rewritable::{PRAGMA, PRAGMA_VERSION, Rewritable, Slab, Variant, size_guard};
use super::trace;
use crate::code::{Code, Language};
use crate::demote::{self, Crossing, Demoted, Job, Moved, Policy, Profile, Summary};
use crate::pipeline::decoded::Decoded;
use crate::search::{
    Build, Builder, Candidate, Conditions, Goal, KnownLaunch, Limits, MOST_BUILDS, Measurement, Verdict,
};
use crate::shared::{Host, Layout, SharedId, SharedTable};
use crate::symbols::FunctionInfo;
use crate::toolchain::{Cache, Failure, Linkage, Measured, Ptxas, fingerprint, is_mishap};
use crate::{Error, ptx};

/// A kernel that the user selected for demotion.
pub(super) struct SelectedKernel {
    /// Its index in the module.
    pub index: usize,
    pub info: FunctionInfo,
    pub goal: Goal,
    pub launch: KnownLaunch,
    pub slab: SharedId,
}

impl SelectedKernel {
    /// Writes into `table` what a build assumes: its cap, its block and its slab.
    pub fn record(&self, table: &mut SharedTable, limits: &Limits, slab_bytes: u64) {
        table.limit_registers(&self.info.name, limits.registers);
        if let Some(block) = self.info.block {
            table.limit_block(&self.info.name, block);
        }
        if limits.dynamic_slab(slab_bytes).is_some() {
            table.make_dynamic(self.slab);
        } else if let Some(host) = table.hosts.get(&self.info.name) {
            if let Some(pool) = table.find(&host.pool).filter(|_| slab_bytes > host.bytes) {
                table.resize(pool, host.bytes + host.growth(slab_bytes, limits.slab_granule));
            }
        } else {
            table.resize(self.slab, slab_bytes);
        }
    }
}

/// A candidate that has passed the checker.
pub(super) struct Written<F> {
    /// The new version of each member of the call tree, or `None` for one that is unchanged.
    pub functions: Vec<Option<F>>,
    pub summary: Option<Summary>,
    pub moved: Vec<Moved>,
    pub slab_bytes: u64,
    /// The PTX for ptxas, if there is a ptxas.
    pub assembly: Option<String>,
}

/// What is kept of a build, for the report and in case it wins.
pub(super) struct Rewrite<F> {
    /// The new version of each member of the call tree, or `None` for one that is unchanged.
    pub functions: Vec<Option<F>>,
    pub moved: Vec<Moved>,
    /// ptxas's answer, or `None` if there is no ptxas.
    pub measured: Option<Result<Figures, String>>,
    /// The fingerprint of the PTX that ptxas was given.
    pub ptx: Option<String>,
}

/// All that the builds of one kernel read, and none of them changes.
pub(super) struct Context<'a, M> {
    pub module: &'a M,
    pub table: &'a SharedTable,
    pub decoded: &'a Decoded,
    pub kernel: &'a SelectedKernel,
    pub tree: &'a CallTree,
    pub ptxas: Option<&'a Ptxas>,
    pub progress: Progress<'a>,
    pub is_simulated: bool,
    /// The most that any member of the call tree has.
    pub crossing: Crossing,
}

/// The search's [`Builder`] for one kernel.
pub(super) struct KernelBuilder<'a, M> {
    context: Context<'a, M>,
    pub launch: KnownLaunch,
    /// ptxas's figures for the untouched kernel, once it has been measured.
    pub untouched: Option<Figures>,
    /// The indices of the functions that may run beneath the kernel, and its own.
    pub reachable: BTreeSet<usize>,
    /// The part of the cache that is for this very kernel, once it has been measured.
    pub cache: Option<Cache>,
    /// ptxas's answers by the fingerprint of the PTX, since different plans often lead to the same code.
    answers: Mutex<FxHashMap<String, Result<Figures, String>>>,
    /// A tool has failed for a reason that may be gone next time.
    had_mishap: AtomicBool,
    /// How ptxas ended, if it has crashed on a build.
    pub crash: OnceLock<String>,
    builds_done: usize,
}

impl<'a, M: Rewritable> KernelBuilder<'a, M> {
    pub fn new(context: Context<'a, M>, launch: KnownLaunch) -> Self {
        let reachable = context.decoded.calls.reachable(context.kernel.index);
        let builder = Self {
            context,
            launch,
            untouched: None,
            reachable,
            cache: None,
            answers: Mutex::default(),
            had_mishap: AtomicBool::new(false),
            crash: OnceLock::new(),
            builds_done: 0,
        };
        builder.report_progress();
        builder
    }

    /// Measures the untouched kernel, if there is a ptxas. `cache` is the part that is for that ptxas.
    pub fn measure_untouched(&mut self, cache: Option<&Cache>) -> Result<Option<Measurement>, Error> {
        const KEY: &str = "untouched";

        let Context { module, kernel, ptxas, .. } = self.context;
        let Some(ptxas) = ptxas else { return Ok(None) };
        let assembly = module.assembly(&self.untouched_variant())?;
        self.cache = cache.map(|cache| cache.within(&[&assembly, &self.circumstances()]));

        let figures = match self.cache.as_ref().and_then(|cache| cache.load(KEY)) {
            Some(figures) => figures,
            None => {
                let figures = self.assemble(ptxas, &assembly, Slab::Static(0), &[])?.map_err(|reason| {
                    let name = &kernel.info.name;
                    let advice =
                        "give your build's flags with --ptxas-flags, such as -c, or do without by `--ptxas none`";
                    Error::tool(format!("ptxas rejects `{name}` even untouched: {reason}; {advice}"))
                })?;
                if let Some(cache) = &self.cache {
                    cache.store(KEY, &figures);
                }
                figures
            }
        };

        let measurement = self.measurement(&figures);
        self.launch.claims = figures.measured.resources.claims(self.launch.claims);
        self.untouched = Some(figures);
        Ok(Some(measurement))
    }

    /// Spells out all that the builds depend on, apart from the tools and the untouched kernel's PTX.
    fn circumstances(&self) -> String {
        let Context { table, decoded, kernel, tree, .. } = self.context;
        let members: Vec<&str> = tree.members.iter().map(|&member| decoded.name(member)).collect();
        let layout = Layout::new(table, &decoded.calls, kernel.index);
        format!("{:?}", (&kernel.info, self.launch, members, layout, table.name(kernel.slab)))
    }

    /// Returns whether the same builds would give the same results another time.
    pub fn is_repeatable(&self) -> bool {
        !self.had_mishap.load(Ordering::Relaxed) && self.crash.get().is_none()
    }

    /// Plans, writes and checks a candidate, without asking ptxas.
    pub fn rewrite(&self, candidate: Candidate, limits: &Limits) -> Result<Written<M::Function>, Error> {
        let Context { module, kernel, tree, ptxas, .. } = self.context;

        let mut functions = vec![None; tree.members.len()];
        let mut summary = None;
        let mut moved = Vec::new();
        if let Some(policy) = candidate.plan {
            let demoted = self.demote(policy, limits)?;
            functions = demoted.functions;
            summary = Some(demoted.summary);
            moved = demoted.moved;
        }
        let slab_bytes = summary.map_or(0, |summary| summary.slab_bytes);
        let slab = self.slab(limits, slab_bytes);

        let guard = if let Slab::Dynamic { end } = slab { Some(size_guard(end)) } else { None };
        for statement in guard.as_deref().into_iter().chain(candidate.pragma.then_some(PRAGMA)) {
            if let Some(rewritten) = functions.last_mut() {
                let function = rewritten.as_ref().unwrap_or(module.function(kernel.index));
                *rewritten = Some(module.starting_with(function, statement)?);
            }
        }

        let mut assembly = None;
        if ptxas.is_some() {
            let text = module.assembly(&self.variant(&functions, limits.registers, slab))?;
            assembly = Some(if candidate.pragma { ptx::with_version_at_least(&text, PRAGMA_VERSION) } else { text });
        }
        Ok(Written { functions, summary, moved, slab_bytes, assembly })
    }

    fn build_one(&self, candidate: Candidate, limits: &Limits) -> Result<Build<Rewrite<M::Function>>, Error> {
        let Written { functions, summary, moved, slab_bytes, assembly } = self.rewrite(candidate, limits)?;
        let mut rewrite = Rewrite { functions, moved, measured: None, ptx: None };
        if let Some((ptxas, assembly)) = self.context.ptxas.zip(assembly) {
            let ptx = fingerprint(&assembly);
            let known = self.answers().get(&ptx).cloned();
            let measured = match known {
                Some(measured) => measured,
                None if candidate.pragma && ptxas.may_crash_on_pragma() => {
                    Err("ptxas is known to crash on the pragma under -O1, so it was not run".into())
                }
                None => self.assemble(ptxas, &assembly, self.slab(limits, slab_bytes), &rewrite.functions)?,
            };
            self.answers().insert(ptx.clone(), measured.clone());
            rewrite.measured = Some(measured);
            rewrite.ptx = Some(ptx);
        }

        let verdict = match &rewrite.measured {
            Some(Ok(figures)) => Verdict::Measured(self.measurement(figures)),
            Some(Err(reason)) => Verdict::Refused(reason.clone()),
            None => Verdict::Unmeasured,
        };
        Ok(Build { summary, verdict, output: rewrite })
    }

    pub fn host(&self) -> Option<&'a Host> {
        self.context.table.hosts.get(&self.context.kernel.info.name)
    }

    fn slab(&self, limits: &Limits, bytes: u64) -> Slab {
        Slab::under(limits, self.host().map_or(bytes, |host| host.growth(bytes, limits.slab_granule)))
    }

    /// Plans, rewrites and checks the kernel's call tree.
    fn demote(&self, policy: Policy, limits: &Limits) -> Result<Demoted<M::Function>, Error> {
        let Context { table, decoded, kernel, tree, .. } = self.context;
        let job = Job {
            functions: &tree.code(decoded),
            spilled: &if policy.follows_trace { self.trace(limits.registers)? } else { Vec::new() },
            start: limits.dynamic_start.unwrap_or(0),
            slab: self.host().map_or(table.name(kernel.slab), |host| &host.pool),
            window: self.host().map(|host| &host.window),
            threads: kernel.info.block.map_or(0, |block| block.threads()),
            one_dimensional: kernel.info.bounds.is_one_dimensional(),
            budget_bytes: limits.slab_budget,
            granule: if self.host().is_some() { 1 } else { limits.slab_granule },
        };
        demote::demote(&job, &self.originals(), policy)
    }

    /// Returns the registers of each member of the call tree that ptxas spills under `cap` alone.
    fn trace(&self, cap: u32) -> Result<Vec<FixedBitSet>, Error> {
        let Context { module, decoded, tree, ptxas, .. } = self.context;
        let Some(ptxas) = ptxas else { return Err(Error::tool("only ptxas can tell which values it spills")) };
        let assembly = module.assembly(&self.variant(&[], cap, Slab::Static(0)))?;
        trace::spilled_registers(ptxas, self.launch.gpu, &assembly, &tree.code(decoded))
    }

    /// Returns the members of the call tree as the module has them.
    fn originals(&self) -> Vec<&'a M::Function> {
        let Context { module, tree, .. } = self.context;
        tree.members.iter().map(|&member| module.function(member)).collect()
    }

    fn untouched_variant(&self) -> Variant<'_, M::Function> {
        let Context { table, kernel, .. } = self.context;
        Variant {
            kernel: kernel.index,
            reached: &self.reachable,
            replaced: BTreeMap::new(),
            table,
            limits: table.limits.get(&kernel.info.name).copied().unwrap_or_default(),
            slab_array: kernel.slab,
            slab: Slab::Static(0),
        }
    }

    /// Returns the kernel as it would be installed. `rewritten` has an entry for each member of the call tree.
    fn variant<'v>(&'v self, rewritten: &'v [Option<M::Function>], cap: u32, slab: Slab) -> Variant<'v, M::Function> {
        let Context { kernel, tree, .. } = self.context;
        let mut variant = Variant { slab, ..self.untouched_variant() };
        variant.limits.registers = Some(cap);
        if let Some(block) = kernel.info.block {
            variant.limits.limit_block(block);
        }
        for (&member, function) in tree.members.iter().zip(rewritten) {
            if let Some(function) = function {
                variant.replaced.insert(member, function);
            }
        }
        variant
    }

    /// Returns the members of the call tree in the model, with the `rewritten` ones in place of their originals.
    fn code_of(&self, rewritten: &[Option<M::Function>]) -> Result<Vec<Arc<Code>>, Error> {
        let mut functions = self.context.tree.code(self.context.decoded);
        for (code, function) in functions.iter_mut().zip(rewritten) {
            if let Some(function) = function {
                *code = Arc::new(function.read_back()?);
            }
        }
        Ok(functions)
    }

    /// Runs ptxas on the kernel, which has this `slab` and these `rewritten` functions in `assembly`.
    fn assemble(
        &self,
        ptxas: &Ptxas,
        assembly: &str,
        slab: Slab,
        rewritten: &[Option<M::Function>],
    ) -> Result<Result<Figures, String>, Error> {
        let Context { table, decoded, kernel, crossing, .. } = self.context;
        let traced = (crossing != Crossing::Nothing).then(|| (ptxas.with_line_table(), ptx::with_own_lines(assembly)));
        let (ptxas, assembly) = traced.as_ref().map_or((ptxas, assembly), |(ptxas, assembly)| (ptxas, assembly));
        let assembled = match ptxas.attempt(assembly, self.launch.gpu, Some(&kernel.info.name))? {
            Ok(assembled) => assembled,
            Err(Failure::Crashed(reason)) => {
                self.crash.get_or_init(|| reason.clone());
                return Ok(Err(reason));
            }
            Err(Failure::Rejected(reason)) => {
                self.had_mishap.fetch_or(is_mishap(&reason), Ordering::Relaxed);
                return Ok(Err(reason));
            }
        };

        let (slab_bytes, dynamic_shared) = match slab {
            Slab::Static(bytes) => (bytes, self.launch.dynamic_shared),
            Slab::Dynamic { end } => (0, Some(end)),
        };
        let linkage = Linkage {
            callees: self.reachable.iter().map(|&function| decoded.name(function)).collect(),
            // The call graph is from before the rewrite, so it does not know that the kernel uses its slab.
            static_shared: Layout::with(table, &decoded.calls, kernel.index, Some((kernel.slab, slab_bytes)))
                .static_bytes,
        };
        let measured = assembled.kernel(&kernel.info.name, &linkage).ok_or_else(|| ptxas.unreadable())?;

        let resources = measured.resources;
        let launch = KnownLaunch { claims: resources.claims(self.launch.claims), dynamic_shared, ..self.launch };
        let blocks = launch.blocks(resources.registers, resources.static_shared);
        let mut fusions = None;
        if traced.is_some() {
            fusions = Some(trace::fusions(&assembled.binary, assembly, &self.code_of(rewritten)?)?);
        }
        Ok(Ok(Figures { measured, blocks, is_debug: assembled.is_debug, fusions }))
    }

    /// Returns the part of ptxas's figures that the search judges by.
    fn measurement(&self, figures: &Figures) -> Measurement {
        let Measured { resources, work, .. } = &figures.measured;
        let mut added_warnings = match &self.untouched {
            Some(untouched) => figures.measured.added_warnings(&untouched.measured),
            None => Vec::new(),
        };
        if self.context.is_simulated && resources.spill_stores > 0 {
            added_warnings.push("ptxas spills, and the simulator would not run that");
        }
        Measurement {
            registers: resources.registers,
            static_shared: resources.static_shared,
            blocks: figures.blocks,
            executed: work.executed(&self.untouched.as_ref().unwrap_or(figures).measured.work),
            may_round_otherwise: self.untouched.as_ref().is_some_and(|untouched| {
                let unrolls_otherwise =
                    self.context.crossing == Crossing::Loop && !work.unrolls_as(&untouched.measured.work);
                unrolls_otherwise || figures.fusions != untouched.fusions
            }),
            local_traffic: figures.measured.traffic.local,
            added_warning: added_warnings.first().map(|&warning| warning.to_owned()),
        }
    }

    fn answers(&self) -> MutexGuard<'_, FxHashMap<String, Result<Figures, String>>> {
        self.answers.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn report_progress(&self) {
        (self.context.progress)(&self.context.kernel.info.name, self.builds_done, MOST_BUILDS);
    }
}

impl<M: Rewritable> Builder for KernelBuilder<'_, M> {
    type Output = Rewrite<M::Function>;

    fn build(&mut self, batch: &[Candidate], limits: &Limits) -> Result<Vec<Build<Rewrite<M::Function>>>, Error> {
        // All results are gathered first, so that the error is the earliest candidate's whichever thread fails sooner.
        let results: Vec<_> = batch.par_iter().map(|&candidate| self.build_one(candidate, limits)).collect();
        let builds = results.into_iter().collect::<Result<Vec<_>, _>>()?;

        self.builds_done += batch.iter().map(|candidate| candidate.builds()).sum::<usize>();
        self.report_progress();
        Ok(builds)
    }

    fn peak(&self) -> Result<u32, Error> {
        demote::planners_peak(&self.context.tree.code(self.context.decoded))
    }

    fn accepts_cap(&self, registers: u32) -> bool {
        let Some(ptxas) = self.context.ptxas else { return false };
        let mut variant = self.untouched_variant();
        variant.limits.registers = Some(registers);
        let answer = self
            .context
            .module
            .assembly(&variant)
            .and_then(|assembly| self.assemble(ptxas, &assembly, Slab::Static(0), &[]));
        self.had_mishap.fetch_or(answer.is_err(), Ordering::Relaxed);
        matches!(answer, Ok(Ok(_)))
    }

    fn cycles_per_warp(&self, conditions: Conditions) -> Result<f64, Error> {
        let [build, untouched] = conditions.executed;
        let share = |count: f64| count / untouched.instructions.max(1.0);
        let far_bytes = build.spills + (build.other - untouched.other).max(0.0);
        let shared_bytes = (build.shared - untouched.shared).max(0.0);
        // The machine code tells better than the plan what a build adds.
        let profile = Profile::of(&self.context.tree.code(self.context.decoded))?.with_changes(
            share(build.instructions) - 1.0,
            share(shared_bytes / 4.0),
            share(far_bytes / 4.0),
        );
        Ok(profile.cycles_per_warp(conditions.warps, conditions.shared_share))
    }
}
