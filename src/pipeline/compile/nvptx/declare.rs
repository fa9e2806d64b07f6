//! This stage declares the shared arrays that must exist before their sizes are known.

use std::collections::BTreeMap;

use crate::Error;
use crate::ir::{self, Additions, Renamed};
use crate::pass::{Declarations, MachinePass};
use crate::pipeline::compile::request::Request;
use crate::pipeline::machine::Machine;
use crate::pipeline::session::Session;
use crate::shared::SharedId;
use crate::symbols::{ModuleInfo, SharedVariable};
use crate::target::nvptx;

#[derive(Default)]
pub(super) struct Declared {
    /// The arrays of the passes, and the slabs.
    pub arrays: Vec<SharedVariable>,
    /// Each kernel's slab, by the kernel's name.
    pub slabs: BTreeMap<String, SharedId>,
    /// The user's arrays whose sizes llc does not get to see, as they were declared.
    pub hidden: Vec<SharedVariable>,
    /// The symbols that llc will rename.
    pub renamed: Renamed,
    /// The IR that llc is to compile instead of the input, if that differs.
    pub prepared_ir: Option<Vec<u8>>,
}

impl Declared {
    pub fn new(
        session: &Session<'_>,
        request: &Request,
        passes: &mut [&mut dyn MachinePass],
        info: &ModuleInfo,
    ) -> Self {
        let mut declarations = Declarations::new(info);
        for pass in passes {
            pass.declare(info, &mut declarations);
        }

        let slabs = request.declare_slabs(session, info, &mut declarations);
        Self { slabs, arrays: declarations.arrays, ..Self::default() }
    }

    /// Declares the arrays in the IR, and hides from llc the size of each array that may grow.
    pub fn before_codegen(
        session: &Session<'_>,
        request: &Request,
        passes: &mut [&mut dyn MachinePass],
    ) -> Result<Self, Error> {
        // A pass may grow any array, but LLVM uses a size only if some access is wider than that.
        let mut widest = 0;
        if !passes.is_empty() {
            widest = session.llvm().accesses()?.widest.max(nvptx::WIDEST_ACCESS_BYTES);
        }

        let mut declared = Self::default();
        let prepared = session.llvm().prepare(|mut info| {
            session.assign_launches(&mut info)?;
            let mut resized = Vec::new();
            for size in &request.sizes {
                let array = size.resolve(&info)?;
                if size.size.is_some() {
                    resized.push(&array.name);
                }
            }
            declared = Self::new(session, request, passes, &info);
            let may_grow = |array: &&SharedVariable| resized.contains(&&array.name) || array.bytes < widest;
            declared.hidden = info.shared.iter().filter(|array| !array.external).filter(may_grow).cloned().collect();
            Ok(Additions { arrays: declared.arrays.clone(), unsized_arrays: declared.hidden.clone() })
        })?;

        declared.renamed = prepared.renamed;
        if session.llc()?.major >= nvptx::BUILDER_LLVM {
            declared.prepared_ir = prepared.ir;
        } else {
            // An older llc could not read what LLVM's library writes.
            declared.hidden.clear();
        }
        Ok(declared)
    }

    /// Gives the hidden arrays their declared sizes back, now that codegen is done with them.
    pub fn reveal(&self, machine: &mut Machine) {
        if self.hidden.is_empty() {
            return;
        }
        machine.module.set_ir(ir::with_sizes(machine.module.ir(), &self.hidden));
        for array in &mut machine.info.shared {
            if let Some(declared) = self.hidden.iter().find(|hidden| hidden.name == array.name) {
                array.bytes = declared.bytes;
            }
        }
    }
}
