//! Builds and measures the candidates for one kernel: it rewrites the code, has it made into PTX, and runs ptxas.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use fixedbitset::FixedBitSet;
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::arrays::{self, WithArrays};
use super::outcome::{Figures, Progress, PtxasAnswer};
use super::pragma::{PRAGMA, PRAGMA_VERSION};
use super::selected::{SelectedKernel, Undemoted};
use super::trace;
use crate::arrays::{ArraySet, Arrays, Slab};
use crate::code::{Code, Language};
use crate::demote::{self, Addressing, Crossing, Demoted, Job, Moved, Policy, Summary};
use crate::diagnostic::{Flag, Named};
use crate::front::{CallTree, Decoded, Function, SlabPlace, Variant};
use crate::sass::Activity;
use crate::search::{
    Answer, Build, Builder, Candidate, Change, Conditions, KnownLaunch, Limits, MOST_BUILDS, Measurement,
};
use crate::shared::{Host, Layout, slab_granule};
use crate::target::nvptx::rates::Rates;
use crate::toolchain::{Assembled, Cache, Failure, Linkage, Measured, Pending, Ptxas, fingerprint, is_mishap};
use crate::{Error, ptx};

const UNTOUCHED_KEY: &str = "untouched";
const KEPT_ARRAYS_KEY: &str = "kept arrays";

/// Returns the statement that traps unless the kernel was launched with exactly `bytes` of dynamic shared memory.
///
/// With less, the slab would lie outside it. A host that gives more may want more for the kernel's own data, and that
/// would lie on top of the slab.
fn size_guard(bytes: u32) -> String {
    format!(
        "{{ .reg .b32 %regroom_size; .reg .pred %regroom_wrong; mov.u32 %regroom_size, %dynamic_smem_size; \
         setp.ne.u32 %regroom_wrong, %regroom_size, {bytes}; @%regroom_wrong trap; }}"
    )
}

/// A candidate that has passed the checker.
#[derive(Default)]
pub(super) struct Written {
    /// The new version of each member of the call tree, or `None` for one that is unchanged.
    pub functions: Vec<Option<Function>>,
    pub summary: Option<Summary>,
    pub moved: Vec<Moved>,
    /// The bytes of the whole slab, with the arrays in it.
    pub slab_bytes: u64,
    /// The same functions as they were planned, without a second body.
    planned: Vec<Option<Function>>,
    /// The bytes of each thread's stack that the second body's slots take, if there is one.
    pub second_body: Option<u32>,
    /// The PTX for ptxas, if there is a ptxas.
    pub assembly: Option<String>,
}

/// What is kept of a build, for the report and in case it wins.
pub(super) struct Rewrite {
    /// The new version of each member of the call tree, or `None` for one that is unchanged.
    pub functions: Vec<Option<Function>>,
    pub moved: Vec<Moved>,
    pub slab_bytes: u64,
    /// The bytes of each thread's stack that the second body's slots take, if there is one.
    pub second_body: Option<u32>,
    /// ptxas's answer, or `None` if there is no ptxas.
    pub measured: Option<PtxasAnswer>,
    /// The fingerprint of the PTX that ptxas was given.
    pub ptx: Option<String>,
}

/// All that the builds of one kernel read, and none of them changes.
pub(super) struct Context<'a> {
    pub original: &'a Undemoted<'a>,
    /// The same module, but with a pool of the kernel's dead arrays for its slab to lie in.
    pub hosted: Option<&'a Undemoted<'a>>,
    pub kernel: &'a SelectedKernel,
    pub tree: &'a CallTree,
    pub arrays: &'a Arrays<'a>,
    pub ptxas: Option<&'a Ptxas>,
    pub progress: Progress<'a>,
    /// The most that any member of the call tree has.
    pub crossing: Crossing,
}

/// The search's [`Builder`] for one kernel.
pub(super) struct KernelBuilder<'a> {
    context: Context<'a>,
    pub launch: KnownLaunch,
    /// ptxas's figures for the untouched kernel, once it has been measured.
    pub untouched: Option<Figures>,
    /// Whether its blocks may wait for each other. That is only looked into if it has a stack frame.
    pub may_wait_for_grid: bool,
    /// The members of the call tree as the search now takes them to be.
    start: WithArrays,
    /// The indices of the functions that may run beneath the kernel, and its own.
    pub reachable: BTreeSet<usize>,
    /// The part of the cache that is for this very kernel, once it has been measured.
    pub cache: Option<Cache>,
    /// ptxas's answers by the fingerprint of the PTX, since different plans often lead to the same code.
    answers: Mutex<FxHashMap<String, PtxasAnswer>>,
    /// A tool has failed for a reason that may be gone next time.
    had_mishap: AtomicBool,
    /// How ptxas ended, if it has crashed on a build.
    pub crash: OnceLock<String>,
    builds_done: usize,
}

impl<'a> KernelBuilder<'a> {
    pub fn new(context: Context<'a>, launch: KnownLaunch) -> Self {
        let reachable = context.original.decoded.calls.reachable(context.kernel.index);
        let start = WithArrays { code: context.tree.code(&context.original.decoded), ..WithArrays::default() };
        let builder = Self {
            context,
            may_wait_for_grid: false,
            start,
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
        let Context { original, ptxas, .. } = self.context;
        let Some(ptxas) = ptxas else { return Ok(None) };
        let assembly = original.module.cut(&original.untouched(self.context.kernel, &self.reachable))?;
        self.cache = cache.map(|cache| cache.within(&[&assembly, &self.circumstances()]));

        let pending = original.module.session().request.rewriting.untouched.as_ref();
        let figures = if let Some(figures) = self.cache.as_ref().and_then(|cache| cache.load(UNTOUCHED_KEY)) {
            figures
        } else if let Some(assembled) = pending.and_then(Pending::wait) {
            self.figures(original, ptxas, assembled, SlabPlace::Static(0))?
        } else {
            self.assemble_untouched(ptxas, &assembly, self.is_traced(Candidate::CAP))?
        };

        if figures.measured.resources.stack_frame > 0 {
            let waiting = ptx::that_may_wait_for_grid(&assembly);
            self.may_wait_for_grid =
                self.reachable.iter().any(|&function| waiting.contains(original.decoded.name(function)));
        }
        let measurement = self.measurement(&figures);
        self.launch.claims = figures.measured.resources.claims(self.launch.claims);
        self.untouched = Some(figures);
        Ok(Some(measurement))
    }

    fn assemble_untouched(&self, ptxas: &Ptxas, assembly: &str, traced: bool) -> Result<Figures, Error> {
        let Context { original, kernel, .. } = self.context;
        match self.assemble(original, ptxas, assembly, SlabPlace::Static(0), traced.then_some(&[]))? {
            PtxasAnswer::Figures(figures) => {
                if let Some(cache) = &self.cache {
                    cache.store(UNTOUCHED_KEY, &figures);
                }
                Ok(figures)
            }
            PtxasAnswer::Refused(reason) => {
                let (name, flags, ptxas) = (Named(&kernel.info.name), Flag("ptxas-flags"), Flag("ptxas"));
                let mut message = format!("ptxas rejects {name} even untouched: {reason}");
                if !original.module.session().request.rewriting.is_in_build {
                    message +=
                        &format!("; give your build's flags with {flags}, such as -c, or do without by `{ptxas} none`");
                }
                Err(Error::tool(message))
            }
        }
    }

    /// Returns the untouched kernel's figures with their fusions, if they still lack those. Only a build needs them.
    fn trace_untouched(&self, batch: &[Candidate]) -> Result<Option<Figures>, Error> {
        let Context { original, ptxas, .. } = self.context;
        // The caller's own run of ptxas does not show what was fused.
        let lacks_fusions = self.untouched.as_ref().is_some_and(|untouched| untouched.fusions.is_none());
        let is_needed = lacks_fusions && batch.iter().any(|&candidate| self.is_traced(candidate));
        let Some(ptxas) = ptxas.filter(|_| is_needed) else { return Ok(None) };
        self.assemble_untouched(
            ptxas,
            &original.module.cut(&original.untouched(self.context.kernel, &self.reachable))?,
            true,
        )
        .map(Some)
    }

    /// Returns whether only the machine code shows that the candidate rounds as the untouched kernel does.
    ///
    /// ptxas may see a product through a store and a load in one address space, and not in another.
    fn is_traced(&self, candidate: Candidate) -> bool {
        self.context.crossing != Crossing::Nothing || !candidate.arrays().is_empty()
    }

    fn with_arrays(&self, original: &Undemoted<'_>, chosen: ArraySet) -> Result<WithArrays, Error> {
        let Context { kernel, tree, arrays, .. } = self.context;
        let slab = Slab {
            name: original.table.name(kernel.slab),
            bytes: self.array_bytes(chosen),
            threads: self.launch.threads(),
            one_dimensional: kernel.info.bounds.is_one_dimensional(),
            keeps_variables: self.launch.has_larger_blocks(),
        };
        WithArrays::new(arrays, chosen, &slab, tree.code(&original.decoded))
    }

    /// Spells out all that the builds depend on, apart from the tools and the untouched kernel's PTX.
    fn circumstances(&self) -> String {
        let Context { original: Undemoted { table, decoded, .. }, kernel, tree, .. } = self.context;
        let members: Vec<&str> = tree.members.iter().map(|&member| decoded.name(member)).collect();
        let layout = Layout::new(table, &decoded.calls, kernel.index);
        format!("{:?}", (&kernel.info, self.launch, members, layout, table.name(kernel.slab)))
    }

    pub fn crossing(&self) -> Crossing {
        self.context.crossing
    }

    /// Saves a run of ptxas on the PTX with this fingerprint, whose answer is known.
    pub fn remember(&self, answer: Option<(String, PtxasAnswer)>) {
        self.answers().extend(answer);
    }

    /// Returns whether the same builds would give the same results another time.
    pub fn is_repeatable(&self) -> bool {
        !self.had_mishap.load(Ordering::Relaxed) && self.crash.get().is_none()
    }

    /// Plans, writes and checks a candidate, without asking ptxas.
    pub fn rewrite(&self, candidate: Candidate, limits: &Limits) -> Result<Written, Error> {
        let Context { kernel, ptxas, .. } = self.context;
        let original = self.original_for(candidate);
        let start = self.with_arrays(original, candidate.arrays())?;
        let mut written = Written { functions: start.functions.clone(), slab_bytes: start.bytes, ..Written::default() };
        let mut statements = Vec::new();
        for change in candidate.changes() {
            match change {
                Change::Demote(policy) => {
                    let budget = limits.slab_budget(candidate);
                    let Demoted { functions, summary, moved } =
                        self.demote(original, &start, policy, limits, budget)?;
                    for (function, planned) in written.functions.iter_mut().zip(functions) {
                        *function = planned.or(function.take());
                    }
                    (written.summary, written.moved) = (Some(summary), moved);
                    written.slab_bytes += summary.slab_bytes;
                    statements.extend(limits.dynamic_slab(summary.slab_bytes).map(|slab| size_guard(slab.end)));
                }
                Change::Pragma => statements.push(PRAGMA.to_owned()),
                // The module that was chosen above has the pool, and the arrays have moved there too.
                Change::Host | Change::Arrays(_) => {}
            }
        }
        // Once its arrays have moved, the code no longer shows which products pass through them.
        if start.bytes == 0 {
            written.planned.clone_from(&written.functions);
        }
        if let Some(rewritten) = written.functions.last_mut() {
            if self.launch.has_larger_blocks()
                && written.slab_bytes > 0
                && let Some(demoted) = rewritten
            {
                let model = if start.bytes > 0 { &original.module.function(kernel.index) } else { &*demoted };
                let (both, slot_bytes) = demoted.with_second_body(model, self.launch.threads())?;
                (*demoted, written.second_body) = (both, Some(slot_bytes));
            }
            for statement in statements {
                let function = rewritten.take().unwrap_or_else(|| original.module.function(kernel.index));
                *rewritten = Some(function.starting_with(&statement)?);
            }
        }

        if ptxas.is_some() {
            let slab = self.slab(original, limits, written.slab_bytes);
            let text = original.module.cut(&self.variant(original, &written.functions, limits.registers, slab))?;
            written.assembly =
                Some(if candidate.has_pragma() { ptx::with_version_at_least(&text, PRAGMA_VERSION) } else { text });
        }
        Ok(written)
    }

    pub fn build_one(&self, candidate: Candidate, limits: &Limits) -> Result<(Option<Summary>, Rewrite), Error> {
        let Written { functions, summary, moved, slab_bytes, planned, second_body, assembly } =
            self.rewrite(candidate, limits)?;
        let mut rewrite = Rewrite { functions, moved, slab_bytes, second_body, measured: None, ptx: None };
        if let Some((ptxas, assembly)) = self.context.ptxas.zip(assembly) {
            let ptx = fingerprint(&assembly);
            let known = self.answers().get(&ptx).cloned();
            let measured = match known {
                Some(measured) => measured,
                None if candidate.has_pragma() && ptxas.may_crash_on_pragma() => {
                    PtxasAnswer::Refused("ptxas is known to crash on the pragma under -O1, so it was not run".into())
                }
                None => {
                    let original = self.original_for(candidate);
                    let traced = self.is_traced(candidate).then_some(&planned[..]);
                    self.assemble(original, ptxas, &assembly, self.slab(original, limits, slab_bytes), traced)?
                }
            };
            self.answers().insert(ptx.clone(), measured.clone());
            rewrite.measured = Some(measured);
            rewrite.ptx = Some(ptx);
        }

        Ok((summary, rewrite))
    }

    fn original_for(&self, candidate: Candidate) -> &'a Undemoted<'a> {
        self.context.hosted.filter(|_| candidate.is_hosted()).unwrap_or(self.context.original)
    }

    fn host(&self, original: &'a Undemoted<'a>) -> Option<&'a Host> {
        original.table.hosts.get(&self.context.kernel.info.name)
    }

    fn slab(&self, original: &'a Undemoted<'a>, limits: &Limits, bytes: u64) -> SlabPlace {
        let bytes = self.host(original).map_or(bytes, |host| host.growth(bytes, limits.slab_granule));
        limits.dynamic_slab(bytes).map_or(SlabPlace::Static(bytes), |range| SlabPlace::Dynamic { end: range.end })
    }

    /// Plans, rewrites and checks the kernel's call tree, with a slab of at most `budget_bytes`.
    fn demote(
        &self,
        original: &'a Undemoted<'a>,
        start: &WithArrays,
        policy: Policy,
        limits: &Limits,
        budget_bytes: u64,
    ) -> Result<Demoted<Function>, Error> {
        let spilled = if policy.follows_trace { self.trace(original, start, limits.registers)? } else { Vec::new() };
        let job = Job { spilled: &spilled, ..self.job(original, start, limits, budget_bytes) };
        let version = |(&member, moved): (&usize, &Option<Function>)| {
            moved.clone().unwrap_or_else(|| original.module.function(member))
        };
        let members: Vec<Function> = self.context.tree.members.iter().zip(&start.functions).map(version).collect();
        demote::demote(&job, &Vec::from_iter(&members), policy)
    }

    fn job<'j>(&self, original: &'a Undemoted<'a>, start: &'j WithArrays, limits: &Limits, budget_bytes: u64) -> Job<'j>
    where
        'a: 'j,
    {
        let kernel = self.context.kernel;
        let host = self.host(original);
        Job {
            functions: &start.code,
            spilled: &[],
            start: limits.dynamic_start.unwrap_or(start.bytes as u32),
            has_arrays: start.bytes > 0,
            slab: host.map_or(original.table.name(kernel.slab), |host| &host.pool),
            window: host.map(|host| &host.window),
            threads: self.launch.threads(),
            one_dimensional: kernel.info.bounds.is_one_dimensional(),
            budget_bytes,
            granule: if host.is_some() { 1 } else { limits.slab_granule },
        }
    }

    /// Returns the registers of each member of the call tree that ptxas spills under `cap` alone.
    fn trace(&self, original: &Undemoted<'_>, start: &WithArrays, cap: u32) -> Result<Vec<FixedBitSet>, Error> {
        let Some(ptxas) = self.context.ptxas else {
            return Err(Error::tool("only ptxas can tell which values it spills"));
        };
        let assembly =
            original.module.cut(&self.variant(original, &start.functions, cap, SlabPlace::Static(start.bytes)))?;
        trace::spilled_registers(ptxas, self.launch.gpu, &assembly, &start.code)
    }

    /// Returns the kernel as it would be installed. `rewritten` has an entry for each member of the call tree.
    fn variant<'v>(
        &'v self,
        original: &'v Undemoted<'v>,
        rewritten: &'v [Option<Function>],
        cap: u32,
        slab: SlabPlace,
    ) -> Variant<'v> {
        let Context { kernel, tree, .. } = self.context;
        let mut variant = Variant { slab, ..original.untouched(self.context.kernel, &self.reachable) };
        kernel.bound(&mut variant.limits, cap);
        for (&member, function) in tree.members.iter().zip(rewritten) {
            if let Some(function) = function {
                variant.replaced.insert(member, function);
            }
        }
        variant
    }

    /// Returns the members of the call tree in the model, with the `rewritten` ones in place of their originals.
    fn code_of(&self, decoded: &Decoded, rewritten: &[Option<Function>]) -> Result<Vec<Arc<Code>>, Error> {
        let mut functions = self.context.tree.code(decoded);
        for (code, function) in functions.iter_mut().zip(rewritten) {
            if let Some(function) = function {
                *code = Arc::new(function.read_back()?);
            }
        }
        Ok(functions)
    }

    /// Runs ptxas on the kernel, which has this `slab` in `assembly`. Given its `rewritten` functions, it finds their fusions.
    fn assemble(
        &self,
        original: &Undemoted<'_>,
        ptxas: &Ptxas,
        assembly: &str,
        slab: SlabPlace,
        rewritten: Option<&[Option<Function>]>,
    ) -> Result<PtxasAnswer, Error> {
        let kernel = self.context.kernel;
        let traced = rewritten.map(|_| (ptxas.with_line_table(), ptx::with_own_lines(assembly)));
        let (ptxas, assembly) = traced.as_ref().map_or((ptxas, assembly), |(ptxas, assembly)| (ptxas, assembly));
        let assembled = match ptxas.assemble(assembly, self.launch.gpu, Some(&kernel.info.name))? {
            Ok(assembled) => assembled,
            Err(Failure::Crashed(reason)) => {
                self.crash.get_or_init(|| reason.clone());
                return Ok(PtxasAnswer::Refused(reason));
            }
            Err(Failure::Rejected(reason)) => {
                self.had_mishap.fetch_or(is_mishap(&reason), Ordering::Relaxed);
                return Ok(PtxasAnswer::Refused(reason));
            }
        };

        let mut figures = self.figures(original, ptxas, &assembled, slab)?;
        if let Some(rewritten) = rewritten {
            let code = self.code_of(&original.decoded, rewritten)?;
            figures.fusions = Some(trace::fusions(&assembled.binary, assembly, &code)?);
        }
        Ok(PtxasAnswer::Figures(figures))
    }

    /// Reads the figures of the kernel, which has this `slab`, from what `ptxas` has made.
    fn figures(
        &self,
        original: &Undemoted<'_>,
        ptxas: &Ptxas,
        assembled: &Assembled,
        slab: SlabPlace,
    ) -> Result<Figures, Error> {
        let kernel = self.context.kernel;
        let Undemoted { table, decoded, .. } = original;
        let (slab_bytes, dynamic_shared) = match slab {
            SlabPlace::Static(bytes) => (bytes, self.launch.dynamic_shared),
            SlabPlace::Dynamic { end } => (0, Some(end)),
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
        let activity = Box::new(Activity::of(&assembled.binary, &kernel.info.name, &Rates::of(launch.gpu)));
        Ok(Figures { measured, activity, dynamic_shared, blocks, is_debug: assembled.is_debug, fusions: None })
    }

    /// Returns the part of ptxas's figures that the search judges by.
    fn measurement(&self, figures: &Figures) -> Measurement {
        let Measured { resources, work, .. } = &figures.measured;
        let added_warnings = match &self.untouched {
            Some(untouched) => figures.measured.added_warnings(&untouched.measured),
            None => Vec::new(),
        };
        Measurement {
            registers: resources.registers,
            static_shared: resources.static_shared,
            stack: resources.stack_frame,
            blocks: figures.blocks,
            executed: work.executed(&self.untouched.as_ref().unwrap_or(figures).measured.work),
            activity: figures.activity.clone(),
            may_round_otherwise: self.untouched.as_ref().is_some_and(|untouched| {
                let unrolls_otherwise =
                    self.context.crossing == Crossing::Loop && !figures.measured.unrolls_as(&untouched.measured);
                unrolls_otherwise || (figures.fusions.is_some() && figures.fusions != untouched.fusions)
            }),
            local_traffic: figures.measured.traffic.local,
            added_warning: added_warnings.first().map(|&warning| warning.to_owned()),
        }
    }

    fn answers(&self) -> MutexGuard<'_, FxHashMap<String, PtxasAnswer>> {
        self.answers.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn report_progress(&self) {
        (self.context.progress)(&self.context.kernel.info.name, self.builds_done.min(MOST_BUILDS), MOST_BUILDS);
    }
}

impl Builder for KernelBuilder<'_> {
    type Output = Rewrite;

    fn build(&mut self, batch: &[Candidate], limits: &Limits) -> Result<Vec<Build<Rewrite>>, Error> {
        // All results are gathered first, so that the error is the earliest candidate's whichever thread fails sooner.
        let (results, traced): (Vec<_>, _) = rayon::join(
            || batch.par_iter().map(|&candidate| self.build_one(candidate, limits)).collect(),
            || self.trace_untouched(batch),
        );
        if let Some(figures) = traced? {
            self.untouched = Some(figures);
        }

        let mut builds = Vec::new();
        for result in results {
            let (summary, output) = result?;
            let answer = match &output.measured {
                Some(PtxasAnswer::Figures(figures)) => Answer::Measured(self.measurement(figures)),
                Some(PtxasAnswer::Refused(reason)) => Answer::Refused(reason.clone()),
                None => Answer::Unmeasured,
            };
            builds.push(Build { summary, answer, output });
        }

        self.builds_done += batch.iter().map(|candidate| candidate.builds()).sum::<usize>();
        self.report_progress();
        Ok(builds)
    }

    fn builds_ahead(&self) -> bool {
        // A program waits for its JIT, whereas a build has other files to keep the processors busy.
        let is_jit = self.context.original.module.session().request.rewriting.untouched.is_some();
        is_jit && rayon::current_num_threads() > 1
    }

    fn array_bytes(&self, arrays: ArraySet) -> u64 {
        let granule = slab_granule(self.launch.uses_dynamic_shared());
        self.context.arrays.shared_bytes(arrays, self.launch.threads()).next_multiple_of(granule)
    }

    fn kept_arrays(&self) -> Result<ArraySet, Error> {
        let Context { original, kernel, arrays, ptxas, .. } = self.context;
        if let Some(kept) = self.cache.as_ref().and_then(|cache| cache.load(KEPT_ARRAYS_KEY)) {
            return Ok(kept);
        }
        let Some(ptxas) = ptxas else { return Ok(ArraySet::NONE) };
        let assembly = original.module.cut(&original.untouched(self.context.kernel, &self.reachable))?;
        let kept = arrays::kept(arrays, ptxas, self.launch.gpu, &assembly, &kernel.info.name)?;
        if let Some(cache) = &self.cache {
            cache.store(KEPT_ARRAYS_KEY, &kept);
        }
        Ok(kept)
    }

    fn start_from(&mut self, arrays: ArraySet) -> Result<(), Error> {
        self.start = self.with_arrays(self.context.original, arrays)?;
        Ok(())
    }

    fn peak(&self) -> Result<u32, Error> {
        demote::planners_peak(&self.start.code)
    }

    fn overflow(&self, candidate: Candidate, limits: &Limits) -> Result<usize, Error> {
        let Some(policy) = candidate.plan() else { return Ok(0) };
        let job = self.job(self.context.original, &self.start, limits, limits.slab_budget(candidate));
        Ok(demote::summary_of_plan(&job, policy)?.overflow)
    }

    fn accepts_cap(&self, registers: u32) -> bool {
        let Some(ptxas) = self.context.ptxas else { return false };
        let original = self.context.original;
        let mut variant = original.untouched(self.context.kernel, &self.reachable);
        variant.limits.registers = Some(registers);
        let assembly = original.module.cut(&variant);
        let answer =
            assembly.and_then(|assembly| self.assemble(original, ptxas, &assembly, SlabPlace::Static(0), None));
        self.had_mishap.fetch_or(answer.is_err(), Ordering::Relaxed);
        matches!(answer, Ok(PtxasAnswer::Figures(_)))
    }

    fn cycles_per_warp(&self, conditions: Conditions) -> Result<f64, Error> {
        Ok(conditions.cycles_per_warp(Addressing::of(&self.start.code)?))
    }
}
