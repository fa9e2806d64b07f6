//! Opens a module for rewriting, and declares the shared arrays that must exist before their sizes are known.

use super::format::{self, Format};
use super::machine::unknown_intrinsic;
use super::mir_module::{MirModule, gpu_of};
use super::module::Module;
use super::ptx_module::PtxModule;
use super::resume;
use super::session::Session;
use crate::diagnostic::Diagnostic;
use crate::ir::{Additions, Renamed};
use crate::request::{Emit, Kernels};
use crate::shared::SharedTable;
use crate::symbols::{ModuleInfo, SharedVariable};
use crate::target::nvptx;
use crate::toolchain::LlcInput;
use crate::{Error, ptx};

/// What will be done to a module's code before it is printed.
pub(crate) struct Intent<'a> {
    pub has_passes: bool,
    pub has_goals: bool,
    /// Returns the arrays that the passes and the goals may need.
    pub declare: &'a mut dyn FnMut(&ModuleInfo, &Kernels) -> Vec<SharedVariable>,
}

pub(crate) enum Opened {
    /// Nothing is asked that plain llc would not do, and this is what it has printed.
    Compiled { assembly: String, is_debug_by_lines: bool },
    /// llc gives the `renamed` symbols new names.
    Module { module: Box<dyn Module>, table: SharedTable, renamed: Renamed },
}

/// Opens a module for NVIDIA.
pub(crate) fn open(session: &Session, edits: Intent<'_>, warnings: &mut Vec<Diagnostic>) -> Result<Opened, Error> {
    let request = &session.request;
    if session.format == Format::Ptx {
        let mut module = open_ptx(session)?;
        let table = module.declare(edits.declare);
        return Ok(Opened::Module { module: Box::new(module), table, renamed: Renamed::new() });
    }

    let edits_code = edits.has_passes || edits.has_goals;
    check_llc(session, edits_code)?;
    let mut session = session.clone();
    let advanced = if edits.has_goals { resume::advance_to_last_pass(&mut session)? } else { None };
    if session.format == Format::Mir {
        let mut machine = session.machine_from(format::for_llc(advanced.as_ref().unwrap_or(&session.input)), None)?;
        let kernels = request.resolve(&session.input.name, session.processor, &mut machine.info)?;
        let table = SharedTable::new(&(edits.declare)(&machine.info, &kernels), &machine.info);
        let module = MirModule::of_mir(session, machine, kernels, warnings)?;
        return Ok(Opened::Module { module: Box::new(module), table, renamed: Renamed::new() });
    }

    let straight = session.straight_run()?;
    warnings.extend(Diagnostic::from_tool(&straight.warnings));
    warnings.extend(ptx::called_intrinsic(&straight.text).map(|name| unknown_intrinsic(&session.input.name, name)));

    let asks_nothing =
        !edits_code && request.rewriting.is_empty() && !request.has_overlays() && !request.options.describes_launches();
    // Even a kernel that used every shared array would be within the limit, so none has to be looked at.
    if asks_nothing && ptx::declared_shared_bytes(&straight.text) <= gpu_of(&straight.text)?.static_shared_limit() {
        let assembly = session.as_plain_llc_would(straight.text.clone());
        return Ok(Opened::Compiled { is_debug_by_lines: session.is_debug_by_lines(&assembly), assembly });
    }
    open_ir(session, edits)
}

/// Declares the arrays in the IR, hides from llc the size of each array that may grow, and runs llc up to the stop.
fn open_ir(session: Session, edits: Intent<'_>) -> Result<Opened, Error> {
    let (request, name) = (&session.request, &session.input.name);
    // A pass may grow any array, but LLVM uses a size only if some access is wider than that.
    let mut widest = 0;
    if edits.has_passes {
        widest = session.llvm().accesses()?.widest.max(nvptx::WIDEST_ACCESS_BYTES);
    }

    let (mut added, mut hidden) = (Vec::new(), Vec::new());
    let mut prepared = session.llvm().prepare(|mut info| {
        let kernels = request.resolve(name, session.processor, &mut info)?;
        let mut resized = Vec::new();
        for size in &request.rewriting.sizes {
            let array = size.resolve(&info)?;
            if size.size.is_some() {
                resized.push(&array.name);
            }
        }
        added = (edits.declare)(&info, &kernels);
        let may_grow = |array: &&SharedVariable| resized.contains(&&array.name) || array.bytes < widest;
        hidden = info.shared.iter().filter(|array| !array.external).filter(may_grow).cloned().collect();
        Ok(Additions { arrays: added.clone(), unsized_arrays: hidden.clone() })
    })?;
    if session.llc()?.major < nvptx::BUILDER_LLVM {
        // An older llc could not read what LLVM's library writes.
        prepared.ir = None;
        hidden.clear();
    }

    let source = prepared.ir.as_deref().map_or_else(|| format::for_llc(&session.input), LlcInput::own_ir);
    let mut machine = session.machine_from(source, Some(&session.straight_run()?.text))?;
    let kernels = request.resolve(name, session.processor, &mut machine.info)?;
    let module = MirModule::of_ir(session.clone(), machine, kernels, source, hidden)?;
    let table = SharedTable::new(&added, module.info());
    Ok(Opened::Module { module: Box::new(module), table, renamed: prepared.renamed })
}

fn open_ptx(session: &Session) -> Result<PtxModule, Error> {
    if session.request.rewriting.emit != Emit::Assembly {
        return Err(no_ir_to_emit(session));
    }
    let module = PtxModule::parse(session.clone())?;
    session.request.selection(&session.input.name, module.decode()?.names())?;
    Ok(module)
}

fn check_llc(session: &Session, edits_code: bool) -> Result<(), Error> {
    if session.request.rewriting.emit == Emit::Object {
        return Err(Error::input("regroom's options need -filetype=asm: NVPTX has no other"));
    }
    let llc = session.llc()?;
    let needed = nvptx::BUILDER_LLVM;
    if edits_code && llc.major != needed {
        let path = llc.path.display();
        return Err(Error::tool(format!("rewriting machine code needs llc {needed}, but `{path}` is {}", llc.version)));
    }
    Ok(())
}

fn no_ir_to_emit(session: &Session) -> Error {
    Error::input(format!("{} is PTX, so it has no IR or MIR to emit", session.input.name))
}

impl Session {
    /// Returns the module that llc would be given.
    pub fn emit_ir(&self) -> Result<Vec<u8>, Error> {
        let rewriting = &self.request.rewriting;
        let is_changed = rewriting.goal.is_some() || !rewriting.sizes.is_empty() || rewriting.overlay;
        match self.format {
            Format::Ptx => Err(no_ir_to_emit(self)),
            Format::Ir if !is_changed && !rewriting.compare => Ok(self.input.bytes.to_vec()),
            _ => Err(Error::input(
                "--emit ir writes the module before codegen: it takes IR, and no size, goal, overlay or page",
            )),
        }
    }
}

/// Returns the module as the assembly that it is, if that is how it was given.
pub(crate) fn open_as_assembly(session: &Session) -> Result<Option<PtxModule>, Error> {
    if session.format == Format::Ptx { open_ptx(session).map(Some) } else { Ok(None) }
}

/// Returns what plain llc makes of a module of IR, if that has a stack frame or NVIDIA's pragma.
pub(crate) fn preview(session: &Session) -> Result<Option<PtxModule>, Error> {
    if session.format != Format::Ir {
        return Ok(None);
    }
    check_llc(session, true)?;
    let assembly = &session.straight_run()?.text;
    let is_of_interest = assembly.contains(".local") || assembly.contains(ptx::SPILLING_PRAGMA);
    // What cannot be read as PTX can still be rewritten as MIR.
    Ok(is_of_interest.then(|| PtxModule::of_assembly(session, assembly.clone()).ok()).flatten())
}
