//! What `regroom compile` is asked, and what comes of it.

mod amdgpu;
mod nvptx;

use super::analyze::{Saving, savings};
use super::demotion::{Goal, Outcome, Progress, Strategy};
use super::intake::with_taken;
use super::session::Session;
use super::{Builds, Input, Options, diff};
use crate::Error;
use crate::ir::Renamed;
use crate::pass::MachinePass;
use crate::shared::{Array, SharedTable, SizeRequest};
use crate::symbols::{FunctionInfo, ModuleInfo};
use crate::target::{BlockSize, Target};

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
    /// If the request was to compare: what the input has become, and the pass that this stopped after.
    pub(super) rewritten: Option<(Vec<u8>, String)>,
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
    with_taken(input, options, true, |taken| {
        let session = Session::new(&taken.input, &taken.options)?;
        let limit = session.processor.and_then(|processor| processor.shared_limits().1);
        let mut compiled = match session.target {
            _ if request.emit == Emit::Ir => as_ir(&session, request)?,
            Target::Nvptx => nvptx::compile(session, request, passes, progress)?,
            Target::Amdgpu if passes.is_empty() => amdgpu::compile(&session, request)?,
            Target::Amdgpu => {
                return Err(Error::refused("passes cannot run on AMDGPU, where llc cannot be resumed safely"));
            }
        };
        compiled.kernels.iter().try_for_each(|kernel| kernel.check_fits(limit))?;
        compiled.warnings.splice(..0, taken.warnings.iter().cloned());
        compiled.renamed.extend(taken.renamed.clone());
        compiled.savings = savings(taken, None)?;
        compiled.comparison =
            request.compare.then(|| diff::before_and_after(taken, &compiled, request.emit)).transpose()?;
        Ok(compiled)
    })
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
