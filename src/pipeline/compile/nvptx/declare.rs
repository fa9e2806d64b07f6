//! The shared arrays that must be known before their sizes are.

use std::collections::BTreeMap;

use crate::Error;
use crate::ir::{self, Additions, Renamed};
use crate::pass::{Declarations, MachinePass};
use crate::pipeline::Request;
use crate::pipeline::machine::Machine;
use crate::pipeline::session::Session;
use crate::shared::SharedId;
use crate::symbols::{ModuleInfo, SharedVariable};
use crate::target::nvptx;

#[derive(Default)]
pub(super) struct Declared {
    /// Those of the passes, and the slabs.
    pub arrays: Vec<SharedVariable>,
    /// By the kernel's name.
    pub slabs: BTreeMap<String, SharedId>,
    /// The user's arrays whose sizes llc does not get to see, as they were declared.
    pub hidden: Vec<SharedVariable>,
    /// What llc will rename.
    pub renamed: Renamed,
}

impl Declared {
    pub fn new(
        session: &Session<'_>,
        request: &Request,
        passes: &mut [&mut dyn MachinePass],
        info: &ModuleInfo,
    ) -> Self {
        let mut declarations = Declarations::new(info);
        passes.iter_mut().for_each(|pass| pass.declare(info, &mut declarations));
        let demoted = info.kernels().filter(|kernel| request.goal.is_some() && session.selects(&kernel.name));
        let slabs =
            demoted.map(|kernel| (kernel.name.clone(), declarations.shared_array(&format!("slab_{}", kernel.name))));
        Self { slabs: slabs.collect(), arrays: declarations.arrays, ..Self::default() }
    }

    /// With the IR that llc is to compile instead of the input, if that differs.
    pub fn before_codegen(
        session: &Session<'_>,
        request: &Request,
        passes: &mut [&mut dyn MachinePass],
    ) -> Result<(Self, Option<Vec<u8>>), Error> {
        // A pass may grow any array, but LLVM uses a size only if some access is wider than that.
        let mut widest = 0;
        if !passes.is_empty() {
            widest = ir::accesses(session.unread())?.widest.max(nvptx::WIDEST_ACCESS_BYTES);
        }
        let mut declared = Self::default();
        let prepared = ir::prepare(session.unread(), |mut info| {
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
        // An older llc could not read what LLVM's library writes.
        if session.llc()?.major < nvptx::BUILDER_LLVM {
            declared.hidden.clear();
            return Ok((declared, None));
        }
        Ok((declared, prepared.ir))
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
