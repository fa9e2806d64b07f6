//! What the stages above see of a module that they rewrite, whichever language it is in.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::decoded::Decoded;
use super::session::Session;
use crate::code::{self, Code, Edits, InstrId, Language};
use crate::diagnostic::Diagnostic;
use crate::mir::OperandKind;
use crate::mir::quoting::spell;
use crate::pass::MachinePass;
use crate::request::Kernels;
use crate::shared::{KernelLimits, SharedId, SharedTable};
use crate::symbols::ModuleInfo;
use crate::target::Target;
use crate::target::nvptx::gpu::Gpu;
use crate::{Error, mir, pass, ptx};

/// A module for NVIDIA that can be decoded, edited, cut and printed. Functions go by their index in it.
///
/// No edit changes an array's declaration. Sizes are recorded in the side table, which [`Self::print`] writes once.
pub(crate) trait Module: Sync {
    fn session(&self) -> &Session;

    fn info(&self) -> &ModuleInfo;

    /// Returns what is asked for each kernel.
    fn kernels(&self) -> &Kernels;

    fn gpu(&self) -> Gpu;

    /// Returns the functions as they are now. They are decoded again only after an edit.
    fn decode(&self) -> Result<Arc<Decoded>, Error>;

    fn function(&self, index: usize) -> Function;

    /// Returns the function if the module is PTX.
    fn ptx_function(&self, _index: usize) -> Option<&ptx::Function> {
        None
    }

    /// Returns the file and the line that an instruction of such a function has come from.
    fn source_line(&self, _index: usize, _at: InstrId) -> Option<(String, u64)> {
        None
    }

    /// Returns why the function cannot be rewritten safely, as a clause such as "it has an indirect branch".
    fn obstacle(&self, decoded: &Decoded, index: usize) -> Option<String>;

    /// Returns whether the function reads this one of [`SIZE_REGISTERS`].
    fn reads_size(&self, index: usize, register: &str) -> bool;

    fn run_pass(&mut self, pass: &mut dyn MachinePass, table: &mut SharedTable) -> Result<(), Error>;

    /// Has every later cut use the table's sizes for the module's own arrays. It refuses those that the compiler of the
    /// code may have ruled out.
    fn accept_sizes(&mut self, table: &SharedTable) -> Result<(), Error>;

    /// Makes the module as it is now the original, from which the variants of its kernels differ.
    fn start_search(&mut self, _table: &SharedTable) {}

    /// Returns the PTX from which ptxas can assemble this variant of a kernel as it would in the whole module.
    ///
    /// Kernels are cut from several threads at once, and no cut does work in proportion to the whole module.
    fn cut(&self, variant: &Variant<'_>) -> Result<String, Error>;

    fn replace(&mut self, index: usize, function: Function);

    /// Adds the copies to the module. In the list, a copy comes before those that it calls.
    ///
    /// It is called once, after all replacements, so it may change the indices.
    fn add_copies(&mut self, copies: Vec<CalleeCopy>) -> Result<(), Error>;

    /// Writes the side table into the module, and returns its assembly.
    fn print(&mut self, table: &SharedTable, warnings: &mut Vec<Diagnostic>) -> Result<String, Error>;

    /// Returns the printed module in the form that the request asks for, given its final `assembly`.
    fn emit(&mut self, assembly: String, _warnings: &mut Vec<Diagnostic>) -> Result<String, Error> {
        Ok(assembly)
    }

    /// Returns whether the printed `assembly` is marked as a debug build only because the module has line tables.
    fn is_debug_by_lines(&self, assembly: &str) -> bool;

    /// Returns the printed module as an input, so that it can be analysed beside the original.
    fn as_input(&self, assembly: &str) -> Result<Session, Error>;
}

/// One function of a [`Module`], in that module's language.
#[derive(Clone)]
pub(crate) enum Function {
    Mir(mir::Function),
    Ptx(ptx::Function),
}

impl Function {
    /// Returns the function with a `statement` of PTX before all others.
    pub fn starting_with(&self, statement: &str) -> Result<Self, Error> {
        match self {
            Self::Mir(function) => pass::starting_with(function, statement).map(Self::Mir),
            Self::Ptx(function) => {
                let mut function = function.clone();
                function.prepend(statement);
                Ok(Self::Ptx(function))
            }
        }
    }

    /// Returns the kernel with a proved copy of `model` for blocks of more than `threads`, and the bytes of that body's slots.
    pub fn with_second_body(&self, model: &Self, threads: u32) -> Result<(Self, u32), Error> {
        let (Self::Ptx(kernel), Self::Ptx(model)) = (self, model) else {
            return Err(Error::refused("only PTX can be given a second body"));
        };
        let written = code::ptx::with_second_body(kernel, model, threads)?;
        Ok((Self::Ptx(written.kernel), written.slot_bytes))
    }

    /// Returns whether a second body could have all of the kernel's variables in common with the first.
    pub fn allows_second_body(&self) -> bool {
        matches!(self, Self::Ptx(kernel) if !code::ptx::has_variable_in_scope(kernel))
    }

    /// Makes it call the copies of its callees. The keys of `copy_names` are the names of the originals.
    pub fn redirect_calls(&mut self, copy_names: &BTreeMap<String, String>) {
        match self {
            Self::Mir(function) => {
                for instr in function.blocks.iter_mut().flat_map(|block| &mut block.instrs) {
                    let callee = code::mir::callee(instr, Target::Nvptx).and_then(|callee| callee.name());
                    let Some(copy) = callee.and_then(|callee| copy_names.get(&*callee)) else { continue };
                    *instr = instr.with_operands(|operand| match operand.kind() {
                        OperandKind::Global => Some(format!("@{}", spell(copy))),
                        _ => None,
                    });
                }
            }
            Self::Ptx(function) => {
                *function = function.with_callees(|callee| copy_names.get(callee).map(String::as_str))
            }
        }
    }

    pub(super) fn as_mir(&self) -> &mir::Function {
        let Self::Mir(function) = self else { unreachable!("a module is given only its own functions") };
        function
    }

    pub(super) fn as_ptx(&self) -> &ptx::Function {
        let Self::Ptx(function) = self else { unreachable!("a module is given only its own functions") };
        function
    }
}

impl From<ptx::Function> for Function {
    fn from(function: ptx::Function) -> Self {
        Self::Ptx(function)
    }
}

impl Language for Function {
    fn write(&self, edits: &Edits) -> Result<Self, Error> {
        match self {
            Self::Mir(function) => function.write(edits).map(Self::Mir),
            Self::Ptx(function) => function.write(edits).map(Self::Ptx),
        }
    }

    fn read_back(&self) -> Result<Code, Error> {
        match self {
            Self::Mir(function) => function.read_back(),
            Self::Ptx(function) => function.read_back(),
        }
    }
}

/// These special registers tell a kernel how much shared memory it has. All but the first count the static bytes too.
pub(crate) const SIZE_REGISTERS: [&str; 3] = ["%dynamic_smem_size", "%total_smem_size", "%aggr_smem_size"];

/// One version of one kernel, given by how it differs from the module.
pub(crate) struct Variant<'a> {
    pub kernel: usize,
    /// The kernel, and all the functions that may run beneath it.
    pub reached: &'a BTreeSet<usize>,
    /// The new versions of some of those, under their own names.
    pub replaced: BTreeMap<usize, &'a Function>,
    /// The side table before any demotion, with the sizes that the user has asked for.
    pub table: &'a SharedTable,
    /// The kernel's cap and block, with those of `table` taken into account. A tighter bound of its own stays.
    pub limits: KernelLimits,
    pub slab_array: SharedId,
    pub slab: SlabPlace,
}

#[derive(Clone, Copy)]
pub(crate) enum SlabPlace {
    /// A slab of 0 bytes is not declared. One that lies in a pool makes that grow by so many bytes.
    Static(u64),
    /// The slab is the last part of the dynamic shared memory, which then has `end` bytes.
    Dynamic { end: u32 },
}

/// A callee as it has been rewritten for one kernel, while other callers keep the original.
pub(crate) struct CalleeCopy {
    /// The index of the original.
    pub original: usize,
    pub name: String,
    /// It still has the original's name.
    pub function: Function,
}

/// Puts the functions that a pass has `edited` in place of their originals. Returns whether there were any.
pub(super) fn adopt<F>(edited: Vec<Option<F>>, functions: &mut [F]) -> bool {
    let mut has_changed = false;
    for (function, edited) in functions.iter_mut().zip(edited) {
        if let Some(edited) = edited {
            *function = edited;
            has_changed = true;
        }
    }
    has_changed
}
