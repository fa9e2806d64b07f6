//! One way of reaching a register cap, built and measured.

use std::collections::BTreeSet;
use std::sync::{Mutex, PoisonError};

use rustc_hash::FxHashMap;

use super::family::Family;
use super::{Aim, Figures, Tried};
use crate::analysis::{Analysis, CallGraph};
use crate::demote::{self, Demoted, Job, Policy};
use crate::mir::{BlockId, Function};
use crate::pass::FunctionEditor;
use crate::pipeline::machine::Machine;
use crate::pipeline::resume::Resumer;
use crate::shared::{Layout, SharedId, SharedTable};
use crate::symbols::FunctionInfo;
use crate::target::Target;
use crate::toolchain::{Linkage, Ptxas, Resources};
use crate::{Error, ir, ptx};

/// The first PTX version that knows the pragma.
pub(in crate::pipeline) const PRAGMA_VERSION: (u32, u32) = (8, 7);
const PRAGMA: &str = ".pragma \"enable_smem_spilling\";";

/// Every candidate carries the cap. Without a plan and the pragma, it is the cap alone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Candidate {
    pub plan: Option<Policy>,
    pub pragma: bool,
}

pub(super) struct Trial {
    pub tried: Tried,
    /// As in [`Family::members`].
    pub functions: Vec<Option<Function>>,
}

impl Tried {
    pub(super) fn slab_bytes(&self) -> u64 {
        self.summary.map_or(0, |summary| summary.slab_bytes)
    }
}

/// Writes down what a build for `aim` assumes.
pub(super) fn record(table: &mut SharedTable, kernel: &str, aim: Aim, slab: SharedId, slab_bytes: u64) {
    table.limit_registers(kernel, aim.registers);
    aim.block.into_iter().for_each(|block| table.limit_block(kernel, block));
    table.resize(slab, slab_bytes);
}

/// All that the candidates for one kernel have in common.
pub(super) struct Bench<'a> {
    pub machine: &'a Machine,
    pub table: &'a SharedTable,
    pub resumer: &'a Resumer<'a>,
    pub ptxas: Option<&'a Ptxas>,
    pub kernel: &'a FunctionInfo,
    pub family: &'a Family,
    pub calls: &'a CallGraph,
    /// The kernel's index in the module.
    pub index: usize,
    pub reachable: BTreeSet<usize>,
    pub slab: SharedId,
    pub aim: Aim,
    /// By the module's text: different policies often lead to the same code.
    pub measured: Mutex<FxHashMap<String, Result<Figures, String>>>,
}

impl Bench<'_> {
    pub fn members(&self) -> Vec<&Function> {
        self.family.functions(self.machine)
    }

    fn plan(&self, policy: Policy) -> Result<Demoted, Error> {
        let job = Job {
            functions: self.members(),
            slab: self.slab,
            threads: self.aim.block.map_or(0, |block| block.threads()),
            one_dimensional: self.kernel.bounds.is_one_dimensional(),
            budget_bytes: self.aim.slab_budget,
            granule: self.aim.slab_granule,
        };
        demote::demote(&job, policy, self.table)
    }

    pub fn run(&self, candidate: Candidate) -> Result<Trial, Error> {
        let demoted = candidate.plan.map(|policy| self.plan(policy)).transpose()?;
        let summary = demoted.as_ref().map(|demoted| demoted.summary);
        let mut functions = demoted.map_or_else(|| vec![None; self.family.members.len()], |demoted| demoted.functions);
        if let (true, Some(kernel), Some(original)) = (candidate.pragma, functions.last_mut(), self.members().pop()) {
            *kernel = with_pragma(kernel.as_ref().unwrap_or(original))?;
        }
        let mut tried = Tried { candidate, summary, measured: None };
        if let Some(ptxas) = self.ptxas {
            let mut table = self.table.clone();
            record(&mut table, &self.kernel.name, self.aim, self.slab, tried.slab_bytes());
            tried.measured = Some(self.measure(ptxas, &functions, &table, candidate.pragma)?);
        }
        Ok(Trial { tried, functions })
    }

    pub fn accepts_cap(&self, registers: u32) -> bool {
        let mut table = self.table.clone();
        table.limit_registers(&self.kernel.name, registers);
        self.ptxas.is_some_and(|ptxas| self.measure(ptxas, &[], &table, false).is_ok_and(|measured| measured.is_ok()))
    }

    /// Functions that the kernel cannot reach are emptied first, which saves both tools most of a large module.
    pub fn measure(
        &self,
        ptxas: &Ptxas,
        rewritten: &[Option<Function>],
        table: &SharedTable,
        pragma: bool,
    ) -> Result<Result<Figures, String>, Error> {
        let function = |(index, original): (usize, &Function)| {
            let edited = self.family.members.iter().zip(rewritten).find(|(member, _)| **member == index);
            match edited.and_then(|(_, function)| function.as_ref()) {
                Some(function) => function.clone(),
                None if self.reachable.contains(&index) => original.clone(),
                None => original.emptied("Return"),
            }
        };
        let mut module = self
            .machine
            .module
            .with_functions(self.machine.module.functions.iter().enumerate().map(function).collect());
        module.set_ir(ir::commit(module.ir(), table, &self.machine.info)?);
        let (key, known) = (module.to_string(), || self.measured.lock().unwrap_or_else(PoisonError::into_inner));
        if let Some(verdict) = known().get(&key) {
            return Ok(verdict.clone());
        }
        let (text, _) = self.resumer.ptx(&module)?;
        let text = if pragma { ptx::with_version_at_least(&text, PRAGMA_VERSION) } else { text };
        let verdict = self.assemble(ptxas, &text, table)?;
        known().insert(key, verdict.clone());
        Ok(verdict)
    }

    /// `table` has the sizes that `assembly` was made with.
    pub fn assemble(
        &self,
        ptxas: &Ptxas,
        assembly: &str,
        table: &SharedTable,
    ) -> Result<Result<Figures, String>, Error> {
        let assembled = match ptxas.assemble(assembly, self.aim.gpu, Some(&self.kernel.name))? {
            Ok(assembled) => assembled,
            Err(reason) => return Ok(Err(reason)),
        };
        let linkage = Linkage {
            callees: self.machine.reachable_names(self.calls, self.index),
            // The call graph is from before the rewrite, so it does not know that the kernel uses its slab.
            static_shared: Layout::with(table, self.calls, self.index, Some(self.slab)).static_bytes,
        };
        let measured = assembled.kernel(&self.kernel.name, &linkage).ok_or_else(|| ptxas.unreadable())?;
        let Resources { registers, static_shared, .. } = measured.resources;
        let occupancy = self.aim.measured(measured.resources).occupancy(registers, static_shared);
        Ok(Ok(Figures { measured, blocks: occupancy.map(|found| found.blocks), is_debug: assembled.is_debug }))
    }
}

fn with_pragma(kernel: &Function) -> Result<Option<Function>, Error> {
    let analysis = Analysis::new(kernel, Target::Nvptx)?;
    let mut editor = FunctionEditor::new(kernel, &analysis);
    editor.at_start(BlockId::new(0)).inline_ptx(PRAGMA, &[], &[])?;
    Ok(editor.finish())
}
