//! The shared arrays that must be known before their sizes are.

use std::collections::BTreeMap;

use crate::Error;
use crate::ir::{self, Additions, Renamed};
use crate::pass::{Declarations, MachinePass};
use crate::pipeline::Request;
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
        Self { slabs: slabs.collect(), arrays: declarations.arrays, renamed: Renamed::new() }
    }

    /// With the IR that llc is to compile instead of the input, if that differs.
    pub fn before_codegen(
        session: &Session<'_>,
        request: &Request,
        passes: &mut [&mut dyn MachinePass],
    ) -> Result<(Self, Option<Vec<u8>>), Error> {
        let mut declared = Self::default();
        let prepared = ir::prepare(session.unread(), |mut info| {
            session.assign_launches(&mut info)?;
            let mut unsized_arrays = Vec::new();
            for size in &request.sizes {
                let array = size.resolve(&info)?;
                if size.size.is_some() && !array.external && array.bytes < nvptx::WIDEST_ACCESS_BYTES {
                    unsized_arrays.push(array.name.clone());
                }
            }
            declared = Self::new(session, request, passes, &info);
            Ok(Additions { arrays: declared.arrays.clone(), unsized_arrays })
        })?;
        // An older llc could not read what LLVM's library writes.
        let is_readable = session.llc()?.major >= nvptx::BUILDER_LLVM;
        Ok((Self { renamed: prepared.renamed, ..declared }, prepared.ir.filter(|_| is_readable)))
    }
}
