//! This stage parses and decodes an input that is PTX. It needs neither llc nor LLVM's library.

use std::collections::BTreeSet;

use super::decoded::Decoded;
use super::session::Session;
use crate::code::ptx::Remarks;
use crate::symbols::ModuleInfo;
use crate::target::nvptx::gpu::Gpu;
use crate::{Error, code, ptx};

/// A module of PTX with its symbols.
pub(super) struct Parsed {
    pub module: ptx::Module,
    pub info: ModuleInfo,
    pub gpu: Gpu,
}

/// A module of PTX with its decoded functions.
#[derive(Clone, Copy)]
pub(super) struct PtxCode<'a> {
    pub parsed: &'a Parsed,
    pub decoded: &'a Decoded,
    pub remarks: &'a [Remarks],
}

impl Session<'_> {
    pub fn parse_ptx(&self) -> Result<Parsed, Error> {
        self.parse_ptx_or(|_, error| Err(error))
    }

    /// `on_conflict` decides about a kernel whose own bounds forbid the block that it is given.
    pub fn parse_ptx_or(&self, on_conflict: impl FnMut(&str, Error) -> Result<(), Error>) -> Result<Parsed, Error> {
        let name = &self.input.name;
        let module = ptx::Module::parse(name, &self.input.bytes)?;
        let Some(gpu) = self.gpu() else {
            return Err(Error::input(format!("the `.target` of {name} does not start with a GPU such as sm_80")));
        };
        let mut info = ModuleInfo::of_ptx(&module)?;
        self.assign_launches_or(&mut info, on_conflict)?;
        Ok(Parsed { module, info, gpu })
    }
}

impl Parsed {
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.module.functions.iter().map(|function| function.name.as_str())
    }

    /// Prints an edit of the module that has kept its functions, and reads that afresh. The kernels keep their launches.
    pub fn with_module(&self, edited: &ptx::Module) -> Result<(Self, Decoded, Vec<Remarks>), Error> {
        let module = ptx::Module::parse("the rewritten module", edited.to_string().as_bytes())?;
        let mut info = ModuleInfo::of_ptx(&module)?;
        info.functions.clone_from(&self.info.functions);
        let parsed = Self { module, info, gpu: self.gpu };
        let (decoded, remarks) = parsed.decode()?;
        Ok((parsed, decoded, remarks))
    }

    /// Decodes the functions as they are now. An edit of the module does not reach the result.
    pub fn decode(&self) -> Result<(Decoded, Vec<Remarks>), Error> {
        let (functions, remarks) = code::ptx::decode_module(&self.module)?;
        Ok((Decoded { is_ptx: true, ..Decoded::new(functions, &self.info) }, remarks))
    }
}

/// Tells the user of instructions that regroom does not know, since they can only raise its figures.
pub(super) fn warn_of_unknown_opcodes(name: &str, remarks: &[Remarks]) -> Option<String> {
    const MOST_LISTED: usize = 4;
    let opcodes: BTreeSet<&String> = remarks.iter().flat_map(|remarks| &remarks.unknown_opcodes).collect();
    if opcodes.is_empty() {
        return None;
    }
    let mut listed: Vec<String> = opcodes.iter().take(MOST_LISTED).map(|opcode| format!("`{opcode}`")).collect();
    if opcodes.len() > MOST_LISTED {
        listed.push(format!("{} more", opcodes.len() - MOST_LISTED));
    }
    Some(format!(
        "warning: {name} has instructions that regroom does not know ({}); each is taken to read and write all its \
         registers, which then stay in place",
        listed.join(", ")
    ))
}
