//! Connects a kernel's call tree with the move of its arrays.

use std::sync::Arc;

use crate::arrays::{Array, ArraySet, Arrays, Member, Slab};
use crate::code::Code;
use crate::code::ptx::Decoder;
use crate::front::{CallTree, Decoded, Function, Module};
use crate::target::nvptx::gpu::Gpu;
use crate::toolchain::Ptxas;
use crate::{Error, ptx, sass};

/// Finds the arrays of the tree. A module that is not PTX has none.
pub(super) fn of_tree<'a>(module: &'a dyn Module, decoded: &'a Decoded, tree: &CallTree) -> Result<Arrays<'a>, Error> {
    let member =
        |&index: &usize| Some(Member { function: module.ptx_function(index)?, code: &decoded.functions[index] });
    Arrays::of(&tree.members.iter().filter_map(member).collect::<Vec<_>>())
}

/// Returns what is known of each array, with its place in the source.
pub(super) fn described(arrays: &Arrays<'_>, module: &dyn Module, tree: &CallTree) -> Vec<Array> {
    let with_source = |(array, &(member, at)): (&Array, &(usize, _))| Array {
        source: module.source_line(tree.members[member], at),
        ..array.clone()
    };
    arrays.all.iter().zip(&arrays.examples).map(with_source).collect()
}

/// Returns the arrays that the machine code still accesses. `assembly` is the untouched kernel.
pub(super) fn kept(
    arrays: &Arrays<'_>,
    ptxas: &Ptxas,
    gpu: Gpu,
    assembly: &str,
    kernel: &str,
) -> Result<ArraySet, Error> {
    let assembly = ptx::with_own_lines(assembly);
    let assembled = ptxas.with_line_table().assemble(&assembly, gpu, Some(kernel))?;
    let assembled =
        assembled.map_err(|reason| Error::tool(format!("ptxas fails when it is asked for lines: {reason}")))?;
    let lines = sass::lines_that_may_access_frame(&assembled.binary).map_err(|_| ptxas.unreadable())?;
    let by_function = ptx::instruction_lines(&assembly);
    let line_of = |function: &str, position: usize| by_function.get(function)?.get(position);
    Ok(arrays.accessed_at(|function, position| line_of(function, position).is_some_and(|line| lines.contains(line))))
}

/// The members of a call tree, with some of their arrays at the start of the slab.
#[derive(Default)]
pub(super) struct WithArrays {
    /// `None` stands for a member that is unchanged.
    pub functions: Vec<Option<Function>>,
    pub code: Vec<Arc<Code>>,
    pub bytes: u64,
}

impl WithArrays {
    /// `code` is that of the members as they were.
    pub fn new(
        arrays: &Arrays<'_>,
        chosen: ArraySet,
        slab: &Slab<'_>,
        mut code: Vec<Arc<Code>>,
    ) -> Result<Self, Error> {
        if chosen.is_empty() {
            return Ok(Self { functions: vec![None; code.len()], code, bytes: 0 });
        }
        let moved = arrays.moved(chosen, slab)?;
        for (code, function) in code.iter_mut().zip(&moved) {
            if let Some(function) = function {
                *code = Arc::new(Decoder::default().decode(function)?.0);
            }
        }
        let functions = moved.into_iter().map(|function| function.map(Function::from)).collect();
        Ok(Self { functions, code, bytes: slab.bytes })
    }
}
