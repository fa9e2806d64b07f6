//! A module between the stop and the resumption of llc. Its PTX comes from resuming llc.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};

use super::decoded::Decoded;
use super::machine::Machine;
use super::mir_sizes;
use super::mir_slice::{Slices, renumber_frame};
use super::module::{self, CalleeCopy, Module, SIZE_REGISTERS, Variant, adopt};
use super::resume::Resumer;
use super::session::Session;
use crate::diagnostic::{Diagnostic, Named};
use crate::ir::{Cloner, DebugInfo};
use crate::mir::quoting::spell;
use crate::mir::{Function, OperandKind};
use crate::pass::{Context, MachinePass, SourceLine};
use crate::request::{Emit, Kernels};
use crate::shared::SharedTable;
use crate::symbols::{ModuleInfo, SharedVariable};
use crate::target::nvptx;
use crate::target::nvptx::gpu::Gpu;
use crate::toolchain::{LlcInput, Output};
use crate::{Error, ir, mir, ptx};

/// ptxas reads this much PTX in less time than llc takes to print a slice.
const SMALL_MODULE_BYTES: usize = 100_000;

pub(super) struct MirModule {
    session: Session,
    machine: Machine,
    kernels: Kernels,
    gpu: Gpu,
    decoded: OnceLock<Arc<Decoded>>,
    /// The user's arrays whose sizes llc did not get to see, as they were declared.
    hidden: Vec<SharedVariable>,
    resumer: Resumer,
    /// This is an error if resuming changes the code by itself, which matters only if there is something to rewrite.
    can_resume: Result<(), Error>,
    /// The module's assembly before any edit.
    untouched: String,
    is_edited: bool,
    /// Untouched kernels are measured in that assembly, instead of each in a slice.
    measures_whole: bool,
    /// The functions that read each of [`SIZE_REGISTERS`].
    size_readers: BTreeMap<&'static str, BTreeSet<String>>,
    slices: OnceLock<Result<Slices, Error>>,
}

impl MirModule {
    /// MIR that the user has given has no straight run to compare a resumed one with.
    pub fn of_mir(
        session: Session,
        machine: Machine,
        kernels: Kernels,
        warnings: &mut Vec<Diagnostic>,
    ) -> Result<Self, Error> {
        let module = Self::new(session, machine, kernels, None)?;
        warnings.extend(Diagnostic::from_tool(&module.resumer.warnings));
        Ok(module)
    }

    /// Tests that `machine`, which llc has made of the `prepared` IR, resumes to the code of the straight run.
    pub fn of_ir(
        session: Session,
        machine: Machine,
        kernels: Kernels,
        prepared: LlcInput<'_>,
        hidden: Vec<SharedVariable>,
    ) -> Result<Self, Error> {
        let straight = session.straight_run()?.text.clone();
        let mut module = Self::new(session, machine, kernels, Some(straight))?;
        if module.resumer.check(&module.untouched).is_err() {
            // Preparing the IR can by itself change the code a little, so a straight run of that IR has the last word.
            let straight = module.session.llc()?.run(prepared, None, None);
            module.can_resume = straight.and_then(|output| module.resumer.check(&output.text));
        }

        // Codegen is done with the hidden arrays, so they get their declared sizes back.
        if !hidden.is_empty() {
            let Machine { module, info, .. } = &mut module.machine;
            module.set_ir(ir::with_sizes(module.ir(), &hidden));
            for array in &mut info.shared {
                if let Some(declared) = hidden.iter().find(|hidden| hidden.name == array.name) {
                    array.bytes = declared.bytes;
                }
            }
        }
        Ok(Self { hidden, ..module })
    }

    fn new(session: Session, mut machine: Machine, kernels: Kernels, straight: Option<String>) -> Result<Self, Error> {
        session.request.selection(&session.input.name, machine.names())?;
        let resumer = Resumer::new(&session, &mut machine)?;
        let untouched = straight.unwrap_or_else(|| resumer.baseline.clone());
        Ok(Self {
            gpu: gpu_of(&untouched)?,
            session,
            machine,
            kernels,
            decoded: OnceLock::new(),
            hidden: Vec::new(),
            resumer,
            can_resume: Ok(()),
            untouched,
            is_edited: false,
            measures_whole: false,
            size_readers: BTreeMap::new(),
            slices: OnceLock::new(),
        })
    }

    fn mark_edited(&mut self) {
        self.is_edited = true;
        self.decoded.take();
    }

    fn name(&self, index: usize) -> &str {
        self.machine.module.functions[index].name()
    }

    /// An older llc ignores the attributes that hold bounds, and a missing bound would let a launch corrupt memory.
    fn check_bounds_printed(&self, table: &SharedTable, assembly: &str) -> Result<(), Error> {
        let llc = self.session.llc()?;
        let needed = nvptx::BUILDER_LLVM;
        let printed = ptx::with_directive(assembly, &[".maxntid", ".reqntid"]);
        for (kernel, limits) in &table.limits {
            if limits.block.is_some() && (!printed.contains(kernel.as_str()) || llc.major < needed) {
                return Err(Error::tool(format!(
                    "llc {} does not print the launch bound that {} needs; use llc {needed}",
                    llc.version,
                    Named(kernel)
                )));
            }
        }
        Ok(())
    }
}

impl Module for MirModule {
    fn session(&self) -> &Session {
        &self.session
    }

    fn info(&self) -> &ModuleInfo {
        &self.machine.info
    }

    fn kernels(&self) -> &Kernels {
        &self.kernels
    }

    fn gpu(&self) -> Gpu {
        self.gpu
    }

    fn decode(&self) -> Result<Arc<Decoded>, Error> {
        Decoded::once(&self.decoded, || self.machine.decode())
    }

    fn function(&self, index: usize) -> module::Function {
        module::Function::Mir(self.machine.module.functions[index].clone())
    }

    fn obstacle(&self, _decoded: &Decoded, _index: usize) -> Option<String> {
        None
    }

    fn reads_size(&self, index: usize, register: &str) -> bool {
        self.size_readers.get(register).is_some_and(|readers| readers.contains(self.name(index)))
    }

    fn run_pass(&mut self, pass: &mut dyn MachinePass, table: &mut SharedTable) -> Result<(), Error> {
        let Machine { module, info, .. } = &self.machine;
        let debug = LazyCell::new(|| DebugInfo::new(module.ir()));
        let mut edited = Vec::new();
        for function in &module.functions {
            let line_of = |instr| {
                let frame = debug.location(instr)?.frames.swap_remove(0);
                Some(SourceLine { file: frame.path.display().to_string(), line: frame.line })
            };
            let lines = || function.code().map(|(_, instr)| line_of(instr)).collect();
            edited.push(Context { table, module: info, lines: &lines }.run_on_mir(pass, function)?);
        }
        drop(debug);
        if adopt(edited, &mut self.machine.module.functions) {
            self.mark_edited();
        }
        Ok(())
    }

    fn accept_sizes(&mut self, table: &SharedTable) -> Result<(), Error> {
        mir_sizes::check(&self.session, &self.machine, table, &self.hidden)
    }

    fn start_search(&mut self, table: &SharedTable) {
        for function in &mut self.machine.module.functions {
            function.clear_last_use_marks();
            function.reset_origins();
        }
        self.decoded.take();

        let assembly = &self.untouched;
        let readers_of = |register| ptx::with_word(assembly, &[register]).into_iter().map(String::from).collect();
        self.size_readers = SIZE_REGISTERS.map(|register| (register, readers_of(register))).into();

        let slices_pay = assembly.len() > SMALL_MODULE_BYTES && self.kernels.len() > 1 && self.can_resume.is_ok();
        self.measures_whole = !self.is_edited && !table.changes_module() && !slices_pay;
    }

    fn cut(&self, variant: &Variant<'_>) -> Result<String, Error> {
        if self.measures_whole && variant.limits.registers.is_none() {
            return Ok(self.session.optimizable(self.untouched.clone()));
        }
        // All variants have the same table.
        let slices = self.slices.get_or_init(|| Slices::new(&self.machine, variant.table));
        let slice = slices.as_ref().map_err(Error::clone)?.of(&self.machine, variant)?;
        self.resumer.ptx_of_part(&slice)
    }

    fn replace(&mut self, index: usize, function: module::Function) {
        self.machine.module.functions[index] = function.as_mir().clone();
        self.mark_edited();
    }

    fn add_copies(&mut self, copies: Vec<CalleeCopy>) -> Result<(), Error> {
        let Machine { module, info, .. } = &mut self.machine;
        let ir = module.ir().to_owned();
        let mut cloner = Cloner::new(&ir);
        for CalleeCopy { original, name, function } in copies {
            let mut function = function.as_mir().clone();
            let original = module.functions[original].name().to_owned();
            renumber_frame(&mut function, module.functions.len());
            rename(&mut function, &original, &name);

            let text = cloner.add(&original, &name, &function.to_string())?;
            let parsed = mir::Module::parse(&text);
            let parsed = parsed.map_err(|error| Error::refused(format!("cannot copy `{original}`: {error}")))?;
            module.functions.extend(parsed.functions);
            info.add_copy(&original, &name);
        }
        module.set_ir(cloner.finish());
        self.mark_edited();
        Ok(())
    }

    /// llc is resumed only if something has changed.
    fn print(&mut self, table: &SharedTable, warnings: &mut Vec<Diagnostic>) -> Result<String, Error> {
        let Machine { module, info, .. } = &mut self.machine;
        module.set_ir(ir::commit(module.ir(), table, info)?);
        self.is_edited |= table.changes_module();
        if self.is_edited || self.session.request.rewriting.emit == Emit::Mir {
            self.can_resume.clone()?;
        }
        if !self.is_edited {
            return Ok(self.session.as_plain_llc_would(self.untouched.clone()));
        }

        let (assembly, new_warnings) = self.resumer.ptx(&self.machine.module)?;
        warnings.extend(new_warnings);
        self.check_bounds_printed(table, &assembly)?;
        Ok(assembly)
    }

    /// MIR is emitted so that a stock llc resumes it to the same code.
    fn emit(&mut self, assembly: String, warnings: &mut Vec<Diagnostic>) -> Result<String, Error> {
        if self.session.request.rewriting.emit != Emit::Mir {
            return Ok(assembly);
        }
        let module = &mut self.machine.module;
        warnings.extend(self.resumer.check_without_regroom(module)?);
        // With the sections of its line tables, llc would mark the module as a debug build again.
        if (self.is_edited || self.session.options().mends()) && !self.session.hints.has_full_debug_info {
            module.set_ir(ir::without_debug_sections(module.ir()));
        }
        Ok(module.to_string())
    }

    fn is_debug_by_lines(&self, assembly: &str) -> bool {
        self.session.is_debug_by_lines(assembly)
    }

    fn as_input(&self, assembly: &str) -> Result<Session, Error> {
        let mut session = self.session.rewritten_as(self.machine.module.to_string().into())?;
        session.stop.clone_from(&self.session.stop);
        session.stops_in_ssa = self.session.stops_in_ssa;
        session.ancestor = Some(self.session.input.clone());
        session.straight.get_or_init(|| Ok(Output { text: assembly.to_owned(), warnings: String::new() }));
        Ok(session)
    }
}

/// Returns the GPU that llc has compiled for, which may be its own default.
pub(super) fn gpu_of(assembly: &str) -> Result<Gpu, Error> {
    let target = ptx::target(assembly).ok_or_else(|| Error::input("llc printed no PTX under these flags"))?;
    target.parse()
}

/// Gives the text of a function, and its parameters, the name `copy`.
fn rename(function: &mut Function, original: &str, copy: &str) {
    for instr in function.blocks.iter_mut().flat_map(|block| &mut block.instrs) {
        *instr = instr.with_operands(|operand| match operand.kind() {
            OperandKind::Symbol => {
                let renamed = rename_parameter(&operand.name()?, original, copy)?;
                Some(format!("&{}", spell(&renamed)))
            }
            _ => None,
        });
    }
    function.set_field("name", &format!("'{}'", copy.replace('\'', "''")));
}

/// A parameter's symbol starts with its function's name. Returns the copy's symbol, or `None` for any other symbol.
fn rename_parameter(symbol: &str, original: &str, copy: &str) -> Option<String> {
    let suffix = symbol.strip_prefix(original)?;
    if suffix.starts_with("_param_") || suffix == "_vararg" { Some(format!("{copy}{suffix}")) } else { None }
}
