//! Builds and measures the candidates for one kernel: it rewrites the MIR, resumes llc and runs ptxas.
//!
//! A `Result<Figures, String>` here holds ptxas's figures, or its reason for refusing a build. The [`Error`] around it
//! means that a tool or the checker failed, which ends the search.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::call_tree::CallTree;
use super::outcome::{Figures, Progress};
use crate::analysis::Analysis;
use crate::code::Language;
use crate::demote::{self, Demoted, Job, Policy, Profile};
use crate::mir::{self, BlockId, Function};
use crate::pass::FunctionEditor;
use crate::pipeline::machine::{Decoded, Machine};
use crate::pipeline::resume::Resumer;
use crate::search::{Build, Builder, Candidate, Conditions, Launch, Limits, MOST_BUILDS, Measurement, Verdict};
use crate::shared::{Layout, SharedId, SharedTable};
use crate::symbols::FunctionInfo;
use crate::target::Target;
use crate::toolchain::{Linkage, Measured, Ptxas};
use crate::{Error, ir, ptx};

/// The first PTX version that knows the pragma.
pub(in crate::pipeline) const PRAGMA_VERSION: (u32, u32) = (8, 7);
const PRAGMA: &str = ".pragma \"enable_smem_spilling\";";

/// A kernel that the user selected for demotion.
pub(super) struct SelectedKernel {
    /// Its index in the module.
    pub index: usize,
    pub info: FunctionInfo,
    pub slab: SharedId,
}

impl SelectedKernel {
    /// Writes into `table` what a build assumes: its cap, its block and the size of its slab.
    pub fn record(&self, table: &mut SharedTable, cap: u32, slab_bytes: u64) {
        table.limit_registers(&self.info.name, cap);
        if let Some(block) = self.info.block {
            table.limit_block(&self.info.name, block);
        }
        table.resize(self.slab, slab_bytes);
    }
}

/// What is kept of a build, for the report and in case it wins.
pub(super) struct Rewrite {
    /// The new version of each member of the call tree, or `None` for one that is unchanged.
    pub functions: Vec<Option<Function>>,
    /// ptxas's answer, or `None` if there is no ptxas.
    pub measured: Option<Result<Figures, String>>,
}

/// All that the builds of one kernel read, and none of them changes.
pub(super) struct Context<'a> {
    pub machine: &'a Machine,
    pub table: &'a SharedTable,
    pub decoded: &'a Decoded,
    pub kernel: &'a SelectedKernel,
    pub tree: &'a CallTree,
    pub resumer: &'a Resumer<'a>,
    pub ptxas: Option<&'a Ptxas>,
    pub progress: Progress<'a>,
}

/// The search's [`Builder`] for a kernel in MIR.
pub(super) struct MirBuilder<'a> {
    context: Context<'a>,
    pub launch: Launch,
    /// ptxas's figures for the untouched kernel, once it has been measured.
    pub untouched: Option<Figures>,
    /// The indices of the functions that may run beneath the kernel, and its own.
    reachable: BTreeSet<usize>,
    /// ptxas's answers by the module's text, since different plans often lead to the same code.
    cache: Mutex<FxHashMap<String, Result<Figures, String>>>,
    builds_done: usize,
}

impl<'a> MirBuilder<'a> {
    pub fn new(context: Context<'a>, launch: Launch) -> Self {
        let reachable = context.decoded.calls.reachable(context.kernel.index);
        let builder = Self { context, launch, untouched: None, reachable, cache: Mutex::default(), builds_done: 0 };
        builder.report_progress();
        builder
    }

    /// Measures the untouched kernel, if there is a ptxas. Given the module's current `assembly`, it need not run llc.
    pub fn measure_untouched(&mut self, assembly: Option<&str>) -> Result<Option<Measurement>, Error> {
        let Context { table, kernel, ptxas, .. } = self.context;
        let Some(ptxas) = ptxas else { return Ok(None) };

        let measured = match assembly {
            Some(assembly) => self.assemble(ptxas, assembly, table)?,
            None => self.measure(ptxas, &[], table, false)?,
        };
        let figures = measured.map_err(|reason| {
            let name = &kernel.info.name;
            Error::tool(format!("ptxas rejects `{name}` even untouched: {reason}; `--ptxas none` goes on without it"))
        })?;

        let measurement = self.measurement(&figures);
        self.launch.claims = figures.measured.resources.claims(self.launch.claims);
        self.untouched = Some(figures);
        Ok(Some(measurement))
    }

    fn build_one(&self, candidate: Candidate, limits: &Limits) -> Result<Build<Rewrite>, Error> {
        let Context { machine, table, kernel, tree, ptxas, .. } = self.context;

        let mut functions = vec![None; tree.members.len()];
        let mut summary = None;
        if let Some(policy) = candidate.plan {
            let demoted = self.demote(policy, limits)?;
            functions = demoted.functions;
            summary = Some(demoted.summary);
        }
        if candidate.pragma
            && let Some(rewritten) = functions.last_mut()
        {
            let original = &machine.module.functions[kernel.index];
            *rewritten = with_pragma(rewritten.as_ref().unwrap_or(original))?;
        }

        let mut measured = None;
        if let Some(ptxas) = ptxas {
            let mut table = table.clone();
            kernel.record(&mut table, limits.registers, summary.map_or(0, |summary| summary.slab_bytes));
            measured = Some(self.measure(ptxas, &functions, &table, candidate.pragma)?);
        }

        let verdict = match &measured {
            Some(Ok(figures)) => Verdict::Measured(self.measurement(figures)),
            Some(Err(reason)) => Verdict::Refused(reason.clone()),
            None => Verdict::Unmeasured,
        };
        Ok(Build { summary, verdict, output: Rewrite { functions, measured } })
    }

    /// Plans, rewrites and checks the kernel's call tree.
    fn demote(&self, policy: Policy, limits: &Limits) -> Result<Demoted<Function>, Error> {
        let Context { machine, table, decoded, kernel, tree, .. } = self.context;
        let job = Job {
            functions: &tree.code(decoded),
            slab: table.name(kernel.slab),
            threads: kernel.info.block.map_or(0, |block| block.threads()),
            one_dimensional: kernel.info.bounds.is_one_dimensional(),
            budget_bytes: limits.slab_budget,
            granule: limits.slab_granule,
        };
        demote::demote(&job, &tree.functions(machine), policy)
    }

    /// Resumes llc on the module with `rewritten` and `table` in it, and assembles the result.
    fn measure(
        &self,
        ptxas: &Ptxas,
        rewritten: &[Option<Function>],
        table: &SharedTable,
        has_pragma: bool,
    ) -> Result<Result<Figures, String>, Error> {
        let module = self.module_with(rewritten, table)?;
        let key = module.to_string();
        if let Some(measured) = self.cache().get(&key) {
            return Ok(measured.clone());
        }

        let (mut assembly, _warnings) = self.context.resumer.ptx(&module)?;
        if has_pragma {
            assembly = ptx::with_version_at_least(&assembly, PRAGMA_VERSION);
        }
        let measured = self.assemble(ptxas, &assembly, table)?;
        self.cache().insert(key, measured.clone());
        Ok(measured)
    }

    /// Returns the module to measure.
    ///
    /// Functions that the kernel cannot reach are emptied, which saves both tools most of a large module.
    fn module_with(&self, rewritten: &[Option<Function>], table: &SharedTable) -> Result<mir::Module, Error> {
        let Context { machine, tree, .. } = self.context;
        let mut replacements = FxHashMap::default();
        for (&member, function) in tree.members.iter().zip(rewritten) {
            if let Some(function) = function {
                replacements.insert(member, function);
            }
        }

        let functions =
            machine.module.functions.iter().enumerate().map(|(index, original)| match replacements.get(&index) {
                Some(&function) => function.clone(),
                None if self.reachable.contains(&index) => original.clone(),
                None => original.emptied("Return"),
            });
        let mut module = machine.module.with_functions(functions.collect());
        module.set_ir(ir::commit(module.ir(), table, &machine.info)?);
        Ok(module)
    }

    /// Runs ptxas on the kernel. `table` has the sizes that `assembly` was made with.
    fn assemble(&self, ptxas: &Ptxas, assembly: &str, table: &SharedTable) -> Result<Result<Figures, String>, Error> {
        let Context { machine, decoded: Decoded { calls, .. }, kernel, .. } = self.context;
        let assembled = match ptxas.assemble(assembly, self.launch.gpu, Some(&kernel.info.name))? {
            Ok(assembled) => assembled,
            Err(reason) => return Ok(Err(reason)),
        };

        let linkage = Linkage {
            callees: machine.reachable_names(calls, kernel.index),
            // The call graph is from before the rewrite, so it does not know that the kernel uses its slab.
            static_shared: Layout::with(table, calls, kernel.index, Some(kernel.slab)).static_bytes,
        };
        let measured = assembled.kernel(&kernel.info.name, &linkage).ok_or_else(|| ptxas.unreadable())?;

        let resources = measured.resources;
        let launch = Launch { claims: resources.claims(self.launch.claims), ..self.launch };
        let blocks = launch.blocks(resources.registers, resources.static_shared);
        Ok(Ok(Figures { measured, blocks, is_debug: assembled.is_debug }))
    }

    /// Returns the part of ptxas's figures that the search judges by.
    fn measurement(&self, figures: &Figures) -> Measurement {
        let Measured { resources, traffic, .. } = &figures.measured;
        let added_warnings = match &self.untouched {
            Some(untouched) => figures.measured.added_warnings(&untouched.measured),
            None => Vec::new(),
        };
        Measurement {
            registers: resources.registers,
            static_shared: resources.static_shared,
            blocks: figures.blocks,
            local_traffic: traffic.local,
            shared_traffic: traffic.shared,
            other_traffic: traffic.other,
            added_warning: added_warnings.first().map(|&warning| warning.to_owned()),
        }
    }

    fn cache(&self) -> MutexGuard<'_, FxHashMap<String, Result<Figures, String>>> {
        self.cache.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn report_progress(&self) {
        (self.context.progress)(&self.context.kernel.info.name, self.builds_done, MOST_BUILDS);
    }
}

impl Builder for MirBuilder<'_> {
    type Output = Rewrite;

    fn build(&mut self, batch: &[Candidate], limits: &Limits) -> Result<Vec<Build<Rewrite>>, Error> {
        // All results are gathered first, so that the error is the earliest candidate's whichever thread fails sooner.
        let results: Vec<_> = batch.par_iter().map(|&candidate| self.build_one(candidate, limits)).collect();
        let builds = results.into_iter().collect::<Result<Vec<_>, _>>()?;

        self.builds_done += builds.len();
        self.report_progress();
        Ok(builds)
    }

    fn accepts_cap(&self, registers: u32) -> bool {
        let Some(ptxas) = self.context.ptxas else { return false };
        let mut table = self.context.table.clone();
        table.limit_registers(&self.context.kernel.info.name, registers);
        matches!(self.measure(ptxas, &[], &table, false), Ok(Ok(_)))
    }

    fn cycles_per_warp(&self, rewrite: Option<&Rewrite>, conditions: Conditions) -> Result<f64, Error> {
        let mut functions = self.context.tree.functions(self.context.machine);
        if let Some(rewrite) = rewrite {
            for (function, rewritten) in functions.iter_mut().zip(&rewrite.functions) {
                if let Some(rewritten) = rewritten {
                    *function = rewritten;
                }
            }
        }

        let mut decoded = Vec::new();
        for function in functions {
            decoded.push(Arc::new(function.read_back()?));
        }
        let profile = Profile::of(&decoded)?.with_spills(conditions.local_spills, conditions.shared_spills);
        Ok(profile.cycles_per_warp(conditions.warps, conditions.shared_share))
    }
}

/// Returns the kernel with NVIDIA's pragma as its first instruction.
fn with_pragma(kernel: &Function) -> Result<Option<Function>, Error> {
    let analysis = Analysis::new(kernel, Target::Nvptx)?;
    let mut editor = FunctionEditor::new(kernel, &analysis);
    editor.at_start(BlockId::new(0)).inline_ptx(PRAGMA, &[], &[])?;
    Ok(editor.finish())
}
