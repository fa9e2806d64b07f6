//! A draft is a module that is being rewritten, with its side table. Each stage is one method.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::compiled::{Compiled, CompiledKernel};
use super::demotion::{self, Demoter, Outcomes, PRAGMA_VERSION, Progress, Searches, Undemoted};
use crate::diagnostic::{Diagnostic, Named};
use crate::front::{self, Decoded, Intent, Module, Opened, PtxModule, Session};
use crate::pass::{Declarations, MachinePass};
use crate::request::{Emit, Kernels};
use crate::shared::{self, Host, SharedId, SharedTable, SizeRequest};
use crate::symbols::{FunctionInfo, ModuleInfo};
use crate::target::nvptx::occupancy::{FEWEST_REGISTERS, MOST_REGISTERS};
use crate::{Error, ptx};

pub(super) struct Draft {
    pub module: Box<dyn Module>,
    pub table: SharedTable,
    /// Each kernel's slab, by the kernel's name.
    slabs: BTreeMap<String, SharedId>,
    /// The kernels that had such an address before the first edit.
    with_bare_addresses: Option<BTreeSet<String>>,
    has_run_passes: bool,
    outcomes: Outcomes,
}

impl Draft {
    /// Opens the module with the arrays of the passes, and with a slab for each goal if it `has_goals`.
    ///
    /// If plain llc does all that is asked, its code goes into `compiled`, and there is no draft.
    pub fn open(
        session: &Session,
        passes: &mut [&mut dyn MachinePass],
        has_goals: bool,
        compiled: &mut Compiled,
    ) -> Result<Option<Self>, Error> {
        let has_passes = !passes.is_empty();
        let mut slabs = BTreeMap::new();
        let mut declare = |info: &ModuleInfo, kernels: &Kernels| {
            let mut declarations = Declarations::new(info);
            for pass in passes.iter_mut() {
                pass.declare(info, &mut declarations);
            }
            if has_goals {
                slabs = declare_slabs(info, kernels, &mut declarations);
            }
            declarations.arrays
        };
        match front::open(session, Intent { has_passes, has_goals, declare: &mut declare }, &mut compiled.warnings)? {
            Opened::Compiled { assembly, is_debug_by_lines } => {
                (compiled.text, compiled.is_debug_by_lines) = (assembly, is_debug_by_lines);
                Ok(None)
            }
            Opened::Module { module, table, renamed } => {
                compiled.renamed.extend(renamed);
                Ok(Some(Self::new(module, table, slabs)))
            }
        }
    }

    /// Goes on from a module's assembly, in which the kernels that have `hosts` may keep their slabs in those.
    pub fn of_assembly(mut module: PtxModule, hosts: BTreeMap<String, Host>) -> Self {
        let mut slabs = BTreeMap::new();
        let mut table = module.declare(&mut |info, kernels| {
            let mut declarations = Declarations::new(info);
            slabs = declare_slabs(info, kernels, &mut declarations);
            declarations.arrays
        });
        table.hosts = hosts;
        Self::new(Box::new(module), table, slabs)
    }

    fn new(module: Box<dyn Module>, table: SharedTable, slabs: BTreeMap<String, SharedId>) -> Self {
        Self { module, table, slabs, with_bare_addresses: None, has_run_passes: false, outcomes: Outcomes::default() }
    }

    /// Gives the arrays their requested sizes, and runs the user's passes.
    pub fn edit(&mut self, passes: &mut [&mut dyn MachinePass]) -> Result<(), Error> {
        let request = Arc::clone(&self.module.session().request);
        if request.rewriting.sizes.is_empty() && passes.is_empty() {
            return Ok(());
        }
        let decoded = self.decode_before_editing()?;
        let (info, calls) = (self.module.info(), &decoded.calls);
        let kernels_using = |array: &str| {
            let uses_it =
                |kernel| calls.reachable(kernel).iter().any(|&callee| calls.nodes[callee].globals.contains(array));
            decoded.kernels(info).filter(|(index, _)| uses_it(*index)).map(|(_, kernel)| kernel).collect()
        };
        apply_sizes(&request.rewriting.sizes, info, &mut self.table, kernels_using)?;

        for pass in passes {
            self.module.run_pass(*pass, &mut self.table)?;
            self.has_run_passes = true;
        }
        self.module.accept_sizes(&self.table)
    }

    /// Finds the best build of each kernel that has a goal. In `hosted`, slabs may lie in arrays that are dead.
    pub fn search(
        &mut self,
        hosted: Option<&Self>,
        progress: Progress<'_>,
        compiled: &mut Compiled,
    ) -> Result<Searches, Error> {
        self.module.start_search(&self.table);
        self.decode_before_editing()?;
        let mended =
            Demoter::new(self.original()?, &self.slabs, progress)?.without_refused_pragmas(&mut compiled.warnings)?;
        for (kernel, function) in mended {
            self.module.replace(kernel, function);
        }
        let hosted = hosted.map(Self::original).transpose()?;
        Demoter::new(self.original()?, &self.slabs, progress)?.search(hosted.as_ref(), &mut compiled.warnings)
    }

    /// Builds the winners of `searches` again for this draft, which differs from theirs in the pools alone.
    pub fn carry_over(&mut self, searches: Searches, compiled: &mut Compiled) -> Result<Searches, Error> {
        self.module.start_search(&self.table);
        Demoter::new(self.original()?, &self.slabs, &|_, _, _| {})?.carry_over(searches, &mut compiled.warnings)
    }

    /// Puts the winners into the module, and records their caps, blocks and slabs in the table.
    pub fn install(&mut self, searches: Searches, compiled: &mut Compiled) -> Result<(), Error> {
        self.outcomes = demotion::install(searches, &mut *self.module, &mut self.table, &mut compiled.warnings)?;
        Ok(())
    }

    /// Verifies the side table against the code, commits it, and returns the module's assembly.
    pub fn print(&mut self, static_limit: u64, compiled: &mut Compiled) -> Result<String, Error> {
        let (decoded, info) = (self.module.decode()?, self.module.info());
        let with_bare_addresses = self.with_bare_addresses.take().unwrap_or_default();
        shared::verify(&self.table, info, &decoded.functions, &decoded.calls, &with_bare_addresses, static_limit)?;
        compiled.kernels = CompiledKernel::of_module(info, &decoded, &self.table, &self.outcomes);

        let mut assembly = self.module.print(&self.table, &mut compiled.warnings)?;
        let session = self.module.session();
        if self.outcomes.has_pragma() {
            let raised = ptx::with_version_at_least(&assembly, PRAGMA_VERSION);
            if session.request.rewriting.emit == Emit::Mir && raised != assembly {
                let advice = "this MIR has NVIDIA's pragma, so resume it with -mattr=+ptx87";
                compiled.warnings.push(Diagnostic::warning(advice));
            }
            assembly = raised;
        }
        demotion::confirm_copies(session, self.module.gpu(), &assembly, &self.outcomes)?;
        if self.has_run_passes {
            assembly = finish_passes(assembly, &self.table, self.module.info())?;
        }
        Ok(assembly)
    }

    /// Prints the module in the form that was asked for.
    pub fn finish(mut self, compiled: &mut Compiled) -> Result<(), Error> {
        let assembly = self.print(self.module.gpu().static_shared_limit(), compiled)?;
        compiled.is_debug_by_lines = self.module.is_debug_by_lines(&assembly);
        if self.module.session().request.rewriting.compare {
            let session = self.module.as_input(&assembly)?;
            let request = session.request.with(compiled.with_dynamic_slabs(self.module.kernels()));
            compiled.as_input = Some(session.with_request(request));
        }
        compiled.text = self.module.emit(assembly, &mut compiled.warnings)?;
        compiled.arrays = self.table.arrays;
        Ok(())
    }

    /// An edit may spill a variable's address, after which nothing would show where it came from.
    fn decode_before_editing(&mut self) -> Result<Arc<Decoded>, Error> {
        let decoded = self.module.decode()?;
        self.with_bare_addresses.get_or_insert_with(|| decoded.with_bare_addresses(self.module.info()));
        Ok(decoded)
    }

    fn original(&self) -> Result<Undemoted<'_>, Error> {
        Ok(Undemoted { module: &*self.module, decoded: self.module.decode()?, table: &self.table })
    }
}

/// Declares a slab for each kernel that has a goal. Returns them by the kernels' names.
fn declare_slabs(
    info: &ModuleInfo,
    kernels: &Kernels,
    declarations: &mut Declarations<'_>,
) -> BTreeMap<String, SharedId> {
    let mut slabs = BTreeMap::new();
    for kernel in info.kernels() {
        if kernels.get(&kernel.name).is_some_and(|request| request.goal.is_some()) {
            slabs.insert(kernel.name.clone(), declarations.shared_array(&format!("slab_{}", kernel.name)));
        }
    }
    slabs
}

/// Writes the requested `sizes` into `table`. `users` returns the kernels that may use an array.
pub(super) fn apply_sizes<'a>(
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

/// Checks the register caps that passes have set, and declares their global buffers in the final `assembly`.
fn finish_passes(assembly: String, table: &SharedTable, module: &ModuleInfo) -> Result<String, Error> {
    for (kernel, limits) in &table.limits {
        let Some(cap) = limits.registers else { continue };
        let refuse =
            |reason: &str| Err(Error::refused(format!("cannot cap {} at {cap} registers: {reason}", Named(kernel))));
        if !module.function(kernel).is_some_and(|function| function.kernel) {
            return refuse("it is not a kernel of the module");
        }
        if !(FEWEST_REGISTERS..=MOST_REGISTERS).contains(&cap) {
            return refuse(&format!("ptxas takes {FEWEST_REGISTERS} to {MOST_REGISTERS}"));
        }
        if ptx::with_instruction(&assembly, "setmaxnreg").contains(kernel.as_str()) {
            return refuse("it uses `setmaxnreg`, so a lower cap could hang it");
        }
    }

    let mut declarations = String::new();
    for (symbol, &bytes) in &table.global_buffers {
        let is_identifier = symbol.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
            && symbol.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        if !is_identifier || bytes == 0 || module.names.contains(symbol) || table.find(symbol).is_some() {
            let rule = "it needs a size, and a name of letters, digits and `_` that the module does not have";
            return Err(Error::refused(format!("cannot add the global buffer `{symbol}`: {rule}")));
        }
        declarations += &format!("\n.visible .global .align 16 .b8 {symbol}[{bytes}];");
    }
    Ok(ptx::with_declarations(assembly, &declarations))
}
