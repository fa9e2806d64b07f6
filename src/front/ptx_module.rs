//! A module of PTX. It needs neither llc nor LLVM's library, and the side table is written into its text.

use std::cell::LazyCell;
use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};

use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};

use super::call_tree::CallTree;
use super::decoded::{Decoded, Scanned};
use super::module::{self, CalleeCopy, Module, SlabPlace, Variant, adopt};
use super::session::Session;
use crate::analysis::{CallGraph, Scanner};
use crate::code::ptx::{Decoder, Remarks, spelling, with_homes};
use crate::code::{Code, Edit, Edits, Extent, InstrId, Language};
use crate::diagnostic::Diagnostic;
use crate::pass::{Context, MachinePass, SourceLine};
use crate::ptx::Function;
use crate::request::Kernels;
use crate::shared::{KernelLimits, SharedTable, State};
use crate::symbols::{ModuleInfo, SharedVariable};
use crate::target::LaunchBounds;
use crate::target::nvptx::gpu::Gpu;
use crate::{Error, code, ptx};

const NO_LONGER_DEBUG: &str = "`debug` has been taken off the `.target` line, where llc puts it for line tables alone; \
    with it, ptxas makes an unoptimised debug build";

#[derive(Clone)]
pub(crate) struct PtxModule {
    session: Session,
    pub(super) module: ptx::Module,
    info: ModuleInfo,
    kernels: Kernels,
    gpu: Gpu,
    decoded: OnceLock<Arc<Decoded>>,
    files: OnceLock<FxHashMap<u64, String>>,
    debug: DebugMark,
    is_edited: bool,
    is_searched: bool,
}

/// What `debug` on the `.target` line means for this job.
#[derive(Clone, Copy, PartialEq)]
enum DebugMark {
    Absent,
    /// llc has put it there for line tables alone, so it goes if anything is rewritten.
    ForLines,
    /// The module describes its variables, or is in someone's build, which is not regroom's to optimise.
    Stays,
}

/// What changes in a module when shared arrays move into pools.
#[derive(Default)]
pub(crate) struct Moves<'a> {
    /// The pool and the offset of each array that moves.
    pub homes: FxHashMap<&'a str, (&'a str, u64)>,
    /// The arrays that each function no longer names, by its index. A function has an entry if a declaration may change.
    pub gone: Vec<(usize, FxHashSet<&'a str>)>,
    /// The top-level arrays that nothing names any more.
    pub unnamed: Vec<&'a str>,
    /// The arrays that stay, and must declare more alignment.
    pub raised: FxHashMap<&'a str, u64>,
    pub pools: Vec<SharedVariable>,
}

impl PtxModule {
    pub(super) fn parse(session: Session) -> Result<Self, Error> {
        let name = &session.input.name;
        let module = ptx::Module::parse(name, &session.input.bytes)?;
        let Some(gpu) = session.gpu() else {
            return Err(Error::input(format!("the `.target` of {name} does not start with a GPU such as sm_80")));
        };
        let mut info = ModuleInfo::of_ptx(&module)?;
        let kernels = session.request.resolve(name, session.processor, &mut info)?;

        let debug = if !ptx::is_debug_build(session.input.text()) {
            DebugMark::Absent
        } else if session.request.rewriting.fail_open || module.has_full_debug_info() {
            DebugMark::Stays
        } else {
            DebugMark::ForLines
        };
        let (decoded, files) = Default::default();
        Ok(Self { session, module, info, kernels, gpu, decoded, files, debug, is_edited: false, is_searched: false })
    }

    /// Parses the `assembly` that the module of `session` has been printed as.
    pub fn of_assembly(session: &Session, assembly: String) -> Result<Self, Error> {
        Self::parse(session.of_assembly(assembly)?)
    }

    /// Adds the arrays that `declare` returns to the module's symbols, and returns a table of all its arrays.
    pub fn declare(&mut self, declare: &mut dyn FnMut(&ModuleInfo, &Kernels) -> Vec<SharedVariable>) -> SharedTable {
        let added = declare(&self.info, &self.kernels);
        let table = SharedTable::new(&added, &self.info);
        self.info.shared.extend(added);
        table
    }

    /// Returns the module's text as ptxas would optimise it.
    pub fn optimizable(&self) -> String {
        let text = self.module.to_string();
        if self.debug == DebugMark::ForLines { ptx::without_debug_target(text) } else { text }
    }

    /// Returns the arrays that an initialiser or a debug section names.
    pub fn arrays_in_data(&self) -> FxHashSet<String> {
        // Most of the words are the numbers in tables.
        let is_number = |word: &&str| word.starts_with(|c: char| c == ',' || c.is_ascii_digit());
        let words: FxHashSet<&str> = self.module.words_of_data().filter(|word| !is_number(word)).collect();
        let names = self.info.shared.iter().map(|array| &array.name);
        names.filter(|name| words.contains(spelling(name))).cloned().collect()
    }

    /// Returns the files that its lines are in, by their numbers.
    pub fn source_files(&self) -> FxHashMap<u64, String> {
        ptx::SourceNames::of(&self.module).files
    }

    /// Returns whether the layout after [`Moves`] follows from them alone, whatever the text is like.
    pub fn has_plain_arrays(&self) -> bool {
        self.module.has_plain_arrays
    }

    /// Returns a bound on the static shared arrays of any one kernel.
    pub fn most_arrays(&self) -> usize {
        let functions = self.module.functions.iter().zip(&self.info.functions);
        let own = functions.filter(|(_, info)| info.kernel).map(|(kernel, _)| kernel.arrays.len());
        let all = self.info.shared.iter().filter(|array| array.bytes > 0 || !array.external).count();
        all.saturating_sub(own.clone().sum()) + own.max().unwrap_or(0)
    }

    /// Decodes each function, gives it to `visit` and drops it. The results are in the order of the module.
    pub fn scan<T: Send>(
        &self,
        visit: impl Fn(usize, Arc<Code>) -> Result<T, Error> + Sync,
    ) -> Result<(Vec<T>, Scanned), Error> {
        let scanner = Scanner::new(self.module.functions.iter().map(|function| function.name.as_str()), &self.info);
        let scan_one = |decoder: &mut Decoder, (index, function)| {
            let (code, remarks) = decoder.decode(function)?;
            let node = scanner.scan(&code);
            Ok((visit(index, Arc::new(code))?, node, remarks))
        };
        let functions = self.module.functions.par_iter().enumerate();
        let results: Vec<Result<_, Error>> = functions.map_init(Decoder::default, scan_one).collect();
        let (visited, nodes, remarks) = results.into_iter().collect::<Result<_, _>>()?;
        Ok((visited, Scanned { calls: CallGraph::of_nodes(nodes, &self.info), remarks }))
    }

    pub fn decode_function(&self, index: usize) -> Result<Arc<Code>, Error> {
        Ok(Arc::new(Decoder::default().decode(&self.module.functions[index])?.0))
    }

    /// Estimates a kernel's physical registers. It decodes only what the kernel calls.
    pub fn estimate_registers(&self, calls: &CallGraph, kernel: usize) -> Result<u32, Error> {
        let indices = Vec::from_iter(calls.called_from([kernel]));
        let functions = indices.iter().map(|&index| self.decode_function(index)).collect::<Result<_, _>>()?;
        let mut part = Decoded::new(functions, &self.info, Some(Vec::new()));
        for (node, &index) in part.calls.nodes.iter_mut().zip(&indices) {
            node.address_taken = calls.nodes[index].address_taken;
        }
        let kernel = indices.partition_point(|&index| index < kernel);
        CallTree::of(&self.info, &part, kernel, |_| None).estimate_registers(&self.info, &part)
    }

    /// Returns the module after `moves`. It is printed and read afresh, so that a checker sees what ptxas will see.
    pub fn after(&self, moves: &Moves<'_>) -> Result<Self, Error> {
        let (mut module, decoded) = (self.module.clone(), self.decode()?);
        for (index, gone) in &moves.gone {
            let function = &mut module.functions[*index];
            if !gone.is_empty() {
                let home = |array: &str| moves.homes.get(array).copied().filter(|_| gone.contains(array));
                *function = function.write(&respellings(&decoded.functions[*index], home))?;
            }
            function.redeclare_arrays(|name| gone.contains(name), |name| moves.raised.get(name).copied());
        }
        for (name, &alignment) in &moves.raised {
            module.realign_top_level_array(name, alignment);
        }
        for name in &moves.unnamed {
            module.resize_top_level_array(name, 0);
        }
        let pools = moves.pools.iter().map(|pool| ptx::array_declaration(&pool.name, pool.bytes, pool.align));
        module.declare(pools.collect::<Vec<_>>().join("\n"));

        let module = ptx::Module::parse("the rewritten module", module.to_string().as_bytes())?;
        let mut info = ModuleInfo::of_ptx(&module)?;
        // The kernels keep their launches.
        info.functions.clone_from(&self.info.functions);
        let (session, kernels) = (self.session.clone(), self.kernels.clone());
        Ok(Self {
            session,
            module,
            info,
            kernels,
            decoded: OnceLock::new(),
            files: OnceLock::new(),
            is_edited: true,
            ..*self
        })
    }

    fn mark_edited(&mut self) {
        self.is_edited = true;
        self.decoded.take();
    }

    /// Gives the module's own arrays their new sizes.
    fn commit_sizes(&mut self, table: &SharedTable) -> Result<(), Error> {
        for array in table.arrays.iter().filter(|array| !array.added && array.state != State::AsDeclared) {
            let name = &array.declared.name;
            if !self.module.resize_array(name, array.bytes()) {
                return Err(Error::refused(format!("cannot size `{name}`: regroom cannot rewrite its declaration")));
            }
        }
        Ok(())
    }

    fn commit_slabs_and_limits(&mut self, table: &SharedTable) {
        let mut declarations = Vec::new();
        for slab in table.arrays.iter().filter(|array| array.added) {
            let SharedVariable { name, align, .. } = &slab.declared;
            if slab.is_dynamic() {
                declarations.push(ptx::dynamic_array_declaration(name, *align));
            } else if slab.bytes() > 0 {
                declarations.push(ptx::array_declaration(name, slab.bytes(), *align));
            }
        }
        if !declarations.is_empty() {
            self.module.declare(declarations.join("\n"));
        }

        for (kernel, &limits) in &table.limits {
            if let Some((index, info)) = self.module.function_named(kernel).zip(self.info.function(kernel)) {
                set_bounds(&mut self.module.functions[index], info.bounds, limits);
            }
        }
    }
}

impl Module for PtxModule {
    fn session(&self) -> &Session {
        &self.session
    }

    fn info(&self) -> &ModuleInfo {
        &self.info
    }

    fn kernels(&self) -> &Kernels {
        &self.kernels
    }

    fn gpu(&self) -> Gpu {
        self.gpu
    }

    fn decode(&self) -> Result<Arc<Decoded>, Error> {
        Decoded::once(&self.decoded, || {
            let (functions, remarks) = code::ptx::decode_module(&self.module)?;
            Ok(Decoded::new(functions, &self.info, Some(remarks)))
        })
    }

    fn function(&self, index: usize) -> module::Function {
        module::Function::Ptx(self.module.functions[index].clone())
    }

    fn ptx_function(&self, index: usize) -> Option<&Function> {
        self.module.functions.get(index)
    }

    fn source_line(&self, index: usize, at: InstrId) -> Option<(String, u64)> {
        let [file, line] = self.decode().ok()?.remarks()[index].line_of(at)?;
        Some((self.files.get_or_init(|| self.source_files()).get(&file)?.clone(), line))
    }

    fn obstacle(&self, decoded: &Decoded, index: usize) -> Option<String> {
        let function = &self.module.functions[index];
        let reason = if self.debug == DebugMark::Stays {
            "it is built for debugging, and a debugger would look for its variables in their old registers"
        } else if !function.is_kernel() && function.has_static_variable() {
            "it declares a variable, which a copy of it would not share"
        } else {
            return decoded.remarks()[index].obstacle.clone();
        };
        Some(reason.to_owned())
    }

    fn reads_size(&self, index: usize, register: &str) -> bool {
        !ptx::with_word(&self.module.functions[index].text, &[register]).is_empty()
    }

    fn run_pass(&mut self, pass: &mut dyn MachinePass, table: &mut SharedTable) -> Result<(), Error> {
        let names = LazyCell::new(|| ptx::SourceNames::of(&self.module));
        let mut edited = Vec::new();
        for function in &self.module.functions {
            let lines = || {
                let Ok(listed) = code::ptx::listed(function) else { return Vec::new() };
                let line_of = |loc: &Option<usize>| {
                    let [file, line, _] = listed.locs.all[(*loc)?].position;
                    let line = u32::try_from(line).ok().filter(|&line| line > 0)?;
                    Some(SourceLine { file: names.files.get(&file)?.clone(), line })
                };
                listed.loc_indices.iter().map(line_of).collect()
            };
            edited.push(Context { table, module: &self.info, lines: &lines }.run_on_ptx(pass, function)?);
        }
        drop(names);
        if adopt(edited, &mut self.module.functions) {
            self.mark_edited();
        }
        Ok(())
    }

    /// The sizes go into the text at once, because a cut copies the declarations as they stand.
    fn accept_sizes(&mut self, table: &SharedTable) -> Result<(), Error> {
        check_can_grow(&*self.decode()?, table)?;
        self.commit_sizes(table)
    }

    fn start_search(&mut self, _table: &SharedTable) {
        self.is_searched = true;
    }

    fn cut(&self, variant: &Variant<'_>) -> Result<String, Error> {
        let replaced = |index| variant.replaced.get(&index).map(|function| function.as_ptx());
        let mut kernel = replaced(variant.kernel).unwrap_or(&self.module.functions[variant.kernel]).clone();
        if let Some(info) = self.info.function(&kernel.name) {
            set_bounds(&mut kernel, info.bounds, variant.limits);
        }

        let slab = &variant.table.arrays[variant.slab_array.0].declared;
        let mut grown = None;
        let mut declaration = String::new();
        match (variant.slab, variant.table.hosts.get(&kernel.name)) {
            (SlabPlace::Static(0), _) => {}
            (SlabPlace::Static(growth), Some(host)) => grown = Some((host.pool.as_str(), host.bytes + growth)),
            (SlabPlace::Static(bytes), None) => declaration = ptx::array_declaration(&slab.name, bytes, slab.align),
            (SlabPlace::Dynamic { .. }, _) => {
                let align = variant.table.alignment_if_dynamic(variant.slab_array);
                declaration = ptx::dynamic_array_declaration(&slab.name, align);
            }
        }

        // ptxas compiles a function for any caller if its address is taken anywhere, so the slice takes it too.
        let decoded = self.decode()?;
        let pointed_to = variant.reached.iter().filter(|&&function| decoded.calls.nodes[function].address_taken);
        let slice = ptx::Slice {
            kernel: &kernel,
            replaced: &replaced,
            pointed_to: pointed_to.map(|&function| decoded.name(function)).collect(),
            declaration,
            resized: grown,
        };
        let text = self.module.slice(&slice);
        Ok(if self.debug == DebugMark::Stays { text } else { ptx::without_debug_target(text) })
    }

    fn replace(&mut self, index: usize, function: module::Function) {
        self.module.functions[index] = function.as_ptx().clone();
        self.mark_edited();
    }

    fn add_copies(&mut self, copies: Vec<CalleeCopy>) -> Result<(), Error> {
        for CalleeCopy { name, function, .. } in copies {
            let function = function.as_ptx();
            self.module.add_copy(&function.name, function.private_copy(&name));
            self.info.add_copy(&function.name, &name);
        }
        self.mark_edited();
        Ok(())
    }

    fn print(&mut self, table: &SharedTable, warnings: &mut Vec<Diagnostic>) -> Result<String, Error> {
        // Every kernel that a search has rewritten has limits.
        let is_demoted = self.is_searched && !table.limits.is_empty();
        if is_demoted {
            warnings.extend(warn_of_unknown_opcodes(&self.session.input.name, self.decode()?.remarks()));
        }
        if !table.hosts.is_empty() {
            self.commit_sizes(table)?;
        }
        self.commit_slabs_and_limits(table);

        if self.debug != DebugMark::ForLines || !(self.is_edited || is_demoted) {
            return Ok(self.module.to_string());
        }
        warnings.push(Diagnostic::note(NO_LONGER_DEBUG));
        Ok(self.optimizable())
    }

    fn is_debug_by_lines(&self, assembly: &str) -> bool {
        self.debug == DebugMark::ForLines && ptx::is_debug_build(assembly)
    }

    fn as_input(&self, assembly: &str) -> Result<Session, Error> {
        self.session.of_assembly(assembly.to_owned())
    }
}

fn respellings<'a>(code: &Code, home: impl Fn(&str) -> Option<(&'a str, u64)>) -> Edits {
    let edit = |instr: &code::Instr| {
        let respelled = if instr.names().any(|name| home(name).is_some()) { with_homes(instr, &home) } else { None };
        respelled.map_or(Edit::Keep(instr.id), |text| Edit::Respell(instr.id, text))
    };
    let blocks = code.blocks.iter().map(|block| block.instrs.iter().map(edit).collect()).collect();
    Edits { blocks, optimised_out: code.register_set(), slab: String::new(), one_dimensional: false, added: Vec::new() }
}

/// The compiler that wrote the PTX saw each size. LLVM assumes that no access touches an array smaller than itself, and
/// that the index into an array of one element is 0.
fn check_can_grow(decoded: &Decoded, table: &SharedTable) -> Result<(), Error> {
    let mut widest = 0;
    for instr in decoded.functions.iter().flat_map(|function| function.instrs()) {
        for address in &instr.memory().addresses {
            if let Extent::Bytes(bytes) = address.extent {
                widest = widest.max(bytes);
            }
        }
    }

    for array in table.arrays.iter().filter(|array| !array.declared.external) {
        let (name, bytes) = (&array.declared.name, array.declared.bytes);
        if array.bytes() > bytes && bytes <= widest {
            return Err(Error::refused(format!(
                "`{name}` was compiled with {bytes} bytes, no more than one access takes, so the compiler may have relied \
                 on that, and it cannot grow; declare it `extern`"
            )));
        }
    }
    Ok(())
}

/// Writes `limits` into the kernel's header. A bound on threads or registers is only ever made tighter.
fn set_bounds(kernel: &mut Function, bounds: LaunchBounds, limits: KernelLimits) {
    if let Some(block) = limits.block
        && bounds.printed_block().is_none_or(|old| block.threads() < old.threads())
    {
        kernel.set_directive(".maxntid", &block.to_string().replace(',', ", "));
    }
    if let Some(registers) = limits.registers
        && bounds.registers.is_none_or(|old| registers < old)
    {
        kernel.set_directive(".maxnreg", &registers.to_string());
    }
    if let Some(blocks) = limits.fewest_blocks {
        // The second is the older name of the first.
        let name = if kernel.directive(".maxnctapersm").is_some() { ".maxnctapersm" } else { ".minnctapersm" };
        kernel.set_directive(name, &blocks.to_string());
    }
}

/// Tells the user of instructions that regroom does not know, since they can only raise its figures.
pub(super) fn warn_of_unknown_opcodes(name: &str, remarks: &[Remarks]) -> Option<Diagnostic> {
    const MOST_LISTED: usize = 4;
    let opcodes: BTreeSet<&String> = remarks.iter().flat_map(|remarks| &remarks.unknown_opcodes).collect();
    if opcodes.is_empty() {
        return None;
    }
    let mut listed: Vec<String> = opcodes.iter().take(MOST_LISTED).map(|opcode| format!("`{opcode}`")).collect();
    if opcodes.len() > MOST_LISTED {
        listed.push(format!("{} more", opcodes.len() - MOST_LISTED));
    }
    Some(Diagnostic::warning(format!(
        "{name} has instructions that regroom does not know ({}); each is taken to read and write all its \
         registers, which then stay in place",
        listed.join(", ")
    )))
}
