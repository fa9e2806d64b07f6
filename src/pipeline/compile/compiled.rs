//! This file holds the result of `regroom compile`: the code, and what the host must know to launch it.

use std::collections::BTreeMap;

use crate::ir::Renamed;
use crate::pipeline::analyze::Saving;
use crate::pipeline::decoded::Decoded;
use crate::pipeline::demotion::{Outcome, Outcomes};
use crate::pipeline::diff::{Builds, Rewritten};
use crate::pipeline::overlay::Overlay;
use crate::shared::{Array, Layout, SharedTable};
use crate::symbols::{FunctionInfo, ModuleInfo};
use crate::target::BlockSize;
use crate::target::nvptx::occupancy::Claims;

#[derive(Default)]
pub(crate) struct Compiled {
    pub text: String,
    /// An object file or IR is here instead of in `text`.
    pub object: Option<Vec<u8>>,
    pub arrays: Vec<Array>,
    pub kernels: Vec<KernelFigures>,
    pub renamed: Renamed,
    pub savings: Vec<Saving>,
    pub warnings: Vec<String>,
    pub comparison: Option<Builds>,
    /// `text` is llc's own, and is marked as a debug build only because the module has line tables.
    pub is_debug_by_lines: bool,
    /// The rewritten module is kept only if the request was to compare.
    pub(in crate::pipeline) rewritten: Option<Rewritten>,
}

impl Compiled {
    /// Adds what the host must know of an `earlier` compilation, whose PTX was the input of this one.
    pub fn after(mut self, earlier: Self) -> Self {
        self.arrays.extend(earlier.arrays.into_iter().filter(Array::is_changed));
        self.renamed.extend(earlier.renamed);
        self.warnings.splice(..0, earlier.warnings);
        self
    }

    /// Returns the new dynamic shared memory of each kernel that has its slab there.
    pub(in crate::pipeline) fn enlarged_dynamic_shared(&self) -> BTreeMap<String, u32> {
        let enlarged =
            |kernel: &KernelFigures| Some((kernel.name.clone(), kernel.demotion.as_ref()?.dynamic_slab()?.end));
        self.kernels.iter().filter_map(enlarged).collect()
    }
}

#[derive(Clone, Debug)]
pub(crate) struct KernelFigures {
    pub name: String,
    pub static_shared: u64,
    /// The block that the kernel was compiled for.
    pub block: Option<BlockSize>,
    pub max_threads: Option<u32>,
    pub max_registers: Option<u32>,
    /// The bytes that it is to be launched with, which include a slab that lies there.
    pub dynamic_shared: Option<u32>,
    pub claims: Claims,
    pub demotion: Option<Outcome>,
    pub overlay: Option<Overlay>,
}

impl KernelFigures {
    /// Returns the figures of each kernel of a module for NVIDIA. `decoded` is the module as it is emitted.
    pub(super) fn of_module(
        info: &ModuleInfo,
        decoded: &Decoded,
        table: &SharedTable,
        outcomes: &Outcomes,
    ) -> Vec<Self> {
        // Each kernel was measured alone, and ptxas pads them all once the module has a dynamic array.
        let dynamic_slab = table.dynamic_arrays().find(|array| array.added);
        let padding = dynamic_slab.map_or(1, |slab| slab.declared.align);

        let mut kernels = Vec::new();
        for (index, kernel) in decoded.kernels(info) {
            let demotion = outcomes.by_kernel.get(&kernel.name).cloned();
            // Under the pragma, ptxas adds shared memory of its own.
            let static_shared = match demotion.as_ref().and_then(Outcome::final_figures) {
                Some(figures) => figures.measured.resources.static_shared.next_multiple_of(padding),
                None => Layout::new(table, &decoded.calls, index).static_bytes,
            };
            let claims = decoded.calls.claims(index);
            let slab = demotion.as_ref().and_then(Outcome::dynamic_slab);
            let dynamic_shared = slab.map(|slab| slab.end).or(kernel.dynamic_shared);
            kernels.push(Self { demotion, claims, dynamic_shared, ..Self::new(kernel, table, static_shared) });
        }
        kernels
    }

    /// Where both the table and the kernel's own bounds set a limit, the lower one holds.
    pub(super) fn new(kernel: &FunctionInfo, table: &SharedTable, static_shared: u64) -> Self {
        let limits = table.limits.get(&kernel.name).copied().unwrap_or_default();
        Self {
            name: kernel.name.clone(),
            static_shared,
            block: kernel.block,
            max_threads: [limits.block, kernel.bounds.block()].into_iter().flatten().map(BlockSize::threads).min(),
            max_registers: [limits.registers, kernel.bounds.registers].into_iter().flatten().min(),
            dynamic_shared: kernel.dynamic_shared,
            claims: Claims::default(),
            demotion: None,
            overlay: None,
        }
    }
}
