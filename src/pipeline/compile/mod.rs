//! What `regroom compile` is asked, and what comes of it.

mod amdgpu;
mod nvptx;

use super::analyze::{Saving, savings};
use super::demotion::{Goal, Outcome, Progress, Strategy};
use super::intake::{Taken, with_taken};
use super::session::Session;
use super::{Builds, Input, Options, diff};
use crate::ir::Renamed;
use crate::pass::MachinePass;
use crate::shared::{Array, SharedTable, SizeRequest};
use crate::symbols::{FunctionInfo, ModuleInfo, is_symbol};
use crate::target::nvptx::occupancy::Claims;
use crate::target::{BlockSize, Target};
use crate::{Error, ptx};

const DEBUG_BY_LINES: &str = "warning: nothing was rewritten, so this is llc's own PTX, whose `.target` line says `debug` \
    because of the line tables; take that off, as Triton does, or ptxas makes an unoptimised debug build";

#[derive(Clone, Debug, Default)]
pub(crate) struct Request {
    pub sizes: Vec<SizeRequest>,
    pub goal: Option<Goal>,
    pub strategy: Strategy,
    pub emit: Emit,
    /// Whether the figures for the host are wanted.
    pub table: bool,
    /// Whether the result is to be analysed beside the input.
    pub compare: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Emit {
    #[default]
    Assembly,
    Mir,
    Object,
    /// What llc would be given.
    Ir,
}

impl Request {
    /// Whether plain llc would do.
    pub fn is_empty(&self) -> bool {
        self.sizes.is_empty() && self.goal.is_none() && self.emit == Emit::Assembly && !self.table && !self.compare
    }
}

#[derive(Default)]
pub(crate) struct Compiled {
    pub text: String,
    /// Instead of the text, for an object file or IR.
    pub object: Option<Vec<u8>>,
    pub arrays: Vec<Array>,
    pub kernels: Vec<KernelFigures>,
    pub renamed: Renamed,
    pub savings: Vec<Saving>,
    pub warnings: Vec<String>,
    pub comparison: Option<Builds>,
    /// Whether `text` is llc's own, and marked as a debug build only because the module has line tables.
    pub is_debug_by_lines: bool,
    /// It is there if the request was to compare.
    pub(super) rewritten: Option<Rewritten>,
}

/// What the input has become.
#[derive(Clone, Default)]
pub(super) struct Rewritten {
    /// IR, or MIR that stopped after `stop`.
    pub module: Vec<u8>,
    pub stop: String,
    pub ptx: Option<String>,
}

#[derive(Clone, Debug)]
pub(crate) struct KernelFigures {
    pub name: String,
    pub static_shared: u64,
    /// What it was compiled for.
    pub block: Option<BlockSize>,
    pub max_threads: Option<u32>,
    pub max_registers: Option<u32>,
    pub dynamic_shared: Option<u32>,
    pub claims: Claims,
    pub demotion: Option<Outcome>,
}

impl KernelFigures {
    fn new(kernel: &FunctionInfo, table: &SharedTable, static_shared: u64) -> Self {
        let limits = table.limits.get(&kernel.name).copied().unwrap_or_default();
        Self {
            name: kernel.name.clone(),
            static_shared,
            block: kernel.block,
            max_threads: [limits.block, kernel.bounds.block()].into_iter().flatten().map(|block| block.threads()).min(),
            max_registers: [limits.registers, kernel.bounds.registers].into_iter().flatten().min(),
            dynamic_shared: kernel.dynamic_shared,
            claims: Claims::default(),
            demotion: None,
        }
    }

    /// `limit` is for static and dynamic shared memory together.
    fn check_fits(&self, limit: Option<u64>) -> Result<(), Error> {
        let (Self { name, static_shared, .. }, dynamic) = (self, self.dynamic_shared.unwrap_or(0));
        match limit.filter(|&limit| static_shared + u64::from(dynamic) > limit) {
            Some(limit) => Err(Error::refused(format!(
                "`{name}` needs {static_shared} static and {dynamic} dynamic bytes of shared memory, over the limit of {limit}"
            ))),
            None => Ok(()),
        }
    }
}

pub(crate) fn compile(
    input: &Input,
    options: &Options,
    request: &Request,
    passes: &mut [&mut dyn MachinePass],
    progress: Progress<'_>,
) -> Result<Compiled, Error> {
    with_taken(input, options, Some(request), |taken| {
        let session = Session::new(&taken.input, &taken.options)?;
        let limit = session.processor.and_then(|processor| processor.shared_limits().1);
        let target = session.target;
        let mut compiled = match target {
            _ if request.emit == Emit::Ir => as_ir(&session, request)?,
            Target::Nvptx => nvptx::compile(session, request, passes, progress)?,
            Target::Amdgpu if passes.is_empty() => amdgpu::compile(&session, request)?,
            Target::Amdgpu => {
                return Err(Error::refused("passes cannot run on AMDGPU, where llc cannot be resumed safely"));
            }
        };
        compiled.kernels.iter().try_for_each(|kernel| kernel.check_fits(limit))?;
        if target == Target::Nvptx && request.emit == Emit::Assembly {
            check_blocks_required(taken, &compiled.text)?;
        }
        if compiled.is_debug_by_lines {
            compiled.warnings.push(DEBUG_BY_LINES.into());
        }
        compiled.warnings.splice(..0, taken.warnings.iter().cloned());
        compiled.renamed.extend(taken.renamed.clone());
        compiled.savings = savings(taken, None)?;
        compiled.comparison = request.compare.then(|| diff::before_and_after(taken, &compiled)).transpose()?;
        Ok(compiled)
    })
}

/// A specialised kernel computes the wrong thing in any other block, so its PTX must forbid those.
fn check_blocks_required(taken: &Taken, assembly: &str) -> Result<(), Error> {
    let Some((_, kernels)) = &taken.specialized else { return Ok(()) };
    let bound = ptx::with_directive(assembly, &[".reqntid"]);
    for (kernel, block) in kernels {
        if block.is_some() && !bound.iter().any(|printed| is_symbol(printed, kernel)) {
            return Err(Error::tool(format!(
                "llc did not print the `.reqntid` that `{kernel}` now relies on; use llc 22"
            )));
        }
    }
    Ok(())
}

fn as_ir(session: &Session<'_>, request: &Request) -> Result<Compiled, Error> {
    if session.input.is_mir || request.goal.is_some() || !request.sizes.is_empty() || request.compare {
        return Err(Error::input("--emit ir writes the module before codegen: it takes IR, and no size, goal or page"));
    }
    Ok(Compiled { object: Some(session.input.bytes.to_vec()), ..Compiled::default() })
}

/// `users` gives the kernels that may use an array.
fn apply_sizes<'a>(
    sizes: &[SizeRequest],
    info: &'a ModuleInfo,
    table: &mut SharedTable,
    users: impl Fn(&str) -> Vec<&'a FunctionInfo>,
) -> Result<(), Error> {
    for size in sizes {
        let array = size.resolve(info)?;
        let name = &array.name;
        if size.size.is_some() && array.external && array.bytes > 0 {
            return Err(Error::refused(format!("cannot resize `{name}`: another module defines it")));
        }
        let id = table.find(name).ok_or_else(|| Error::input(format!("no shared array is named `{name}`")))?;
        size.apply(id, table, || users(name))?;
    }
    Ok(())
}
