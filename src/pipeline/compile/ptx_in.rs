//! This file lists the stages of compiling PTX to PTX: run passes, size the arrays, overlay them, demote, and write the side table into the text.

use std::collections::{BTreeMap, BTreeSet};

use super::compiled::{Compiled, KernelFigures};
use super::passes;
use super::request::{Emit, Request};
use crate::code::Extent;
use crate::code::ptx::Remarks;
use crate::pass::{Declarations, MachinePass};
use crate::pipeline::decoded::Decoded;
use crate::pipeline::demotion::{self, Outcomes, PRAGMA_VERSION, Progress, PtxModule};
use crate::pipeline::diff::Rewritten;
use crate::pipeline::overlay::{self, Overlaid, Overlay};
use crate::pipeline::ptx_input::{Parsed, PtxCode, warn_of_unknown_opcodes};
use crate::pipeline::session::Session;
use crate::shared::{self, Array, SharedId, SharedTable, State};
use crate::symbols::SharedVariable;
use crate::toolchain::Ptxas;
use crate::{Error, ptx};

const NO_LONGER_DEBUG: &str = "note: `debug` has been taken off the `.target` line, where llc puts it for line tables \
    alone; with it, ptxas makes an unoptimised debug build";

pub(super) fn compile(
    session: &Session<'_>,
    request: &Request,
    passes: &mut [&mut dyn MachinePass],
    progress: Progress<'_>,
) -> Result<Compiled, Error> {
    let name = &session.input.name;
    if request.emit != Emit::Assembly || passes.iter_mut().any(|pass| pass.as_portable_pass().is_none()) {
        return Err(Error::input(format!(
            "{name} is PTX, so it has no IR or MIR to emit, or to run a `MachinePass` on"
        )));
    }
    let mut job = Job::new(session, request, passes)?;
    if !passes.is_empty() {
        job.run_passes(passes)?;
    }
    if !request.sizes.is_empty() || !passes.is_empty() {
        job.size_arrays()?;
    }
    if request.has_overlays(session.options) {
        job.overlay()?;
    }
    if session.has_goals(request.goal) {
        job.demote(progress)?;
    }
    job.verify(job.parsed.gpu.static_shared_limit())?;
    let mut text = job.commit()?;
    if !passes.is_empty() {
        text = passes::finish(text, &job.table, &job.parsed.info)?;
    }
    job.weigh_advice(&text)?;
    Ok(job.into_compiled(text))
}

/// A module on its way from PTX to PTX. Each stage is one method.
struct Job<'a> {
    session: &'a Session<'a>,
    request: &'a Request,
    parsed: Parsed,
    decoded: Decoded,
    remarks: Vec<Remarks>,
    /// The kernels whose bounds forbid the block that they were given, in a request that fails open.
    conflicts: Vec<(String, Error)>,
    with_bare_addresses: BTreeSet<String>,
    table: SharedTable,
    slabs: BTreeMap<String, SharedId>,
    debug: DebugMark,
    /// A pass or an overlay has changed some function.
    is_edited: bool,
    overlays: BTreeMap<String, Overlay>,
    /// The arrays that were sized before an overlay, which the table no longer has as such.
    sized: Vec<Array>,
    outcomes: Outcomes,
    /// The ptxas that demotion measured with.
    ptxas: Option<Ptxas>,
    warnings: Vec<String>,
}

/// What `debug` on the `.target` line means for this job.
#[derive(Clone, Copy, PartialEq)]
enum DebugMark {
    Absent,
    /// llc has put it there for line tables alone, so it goes if anything is demoted.
    ForLines,
    /// The module describes its variables, or is in someone's build, which is not regroom's to optimise.
    Stays,
}

impl<'a> Job<'a> {
    fn new(session: &'a Session<'a>, request: &'a Request, passes: &mut [&mut dyn MachinePass]) -> Result<Self, Error> {
        let mut conflicts = Vec::new();
        let parsed = session.parse_ptx_or(|kernel, error| {
            if !request.fail_open {
                return Err(error);
            }
            conflicts.push((kernel.to_owned(), error));
            Ok(())
        })?;
        let (decoded, remarks) = parsed.decode()?;
        session.selection(decoded.names())?;

        let mut declarations = Declarations::new(&parsed.info);
        for pass in passes {
            pass.declare(&parsed.info, &mut declarations);
        }
        let slabs = request.declare_slabs(session, &parsed.info, &mut declarations);
        let table = SharedTable::new(&declarations.arrays, &parsed.info);

        let debug = if !ptx::is_debug_build(session.input.text()) {
            DebugMark::Absent
        } else if request.fail_open || parsed.module.has_full_debug_info() {
            DebugMark::Stays
        } else {
            DebugMark::ForLines
        };
        Ok(Self {
            with_bare_addresses: decoded.with_bare_addresses(&parsed.info),
            session,
            request,
            parsed,
            decoded,
            remarks,
            conflicts,
            table,
            slabs,
            debug,
            is_edited: false,
            overlays: BTreeMap::new(),
            sized: Vec::new(),
            outcomes: Outcomes::default(),
            ptxas: None,
            warnings: Vec::new(),
        })
    }

    fn run_passes(&mut self, passes: &mut [&mut dyn MachinePass]) -> Result<(), Error> {
        self.is_edited = passes::run_on_ptx(passes, &mut self.parsed, &mut self.table)?;
        if self.is_edited {
            self.decode_again()?;
        }
        Ok(())
    }

    /// Decodes the edited functions, which may name the added arrays.
    fn decode_again(&mut self) -> Result<(), Error> {
        let added = self.table.arrays.iter().filter(|array| array.added);
        self.parsed.info.shared.extend(added.map(|array| array.declared.clone()));
        (self.decoded, self.remarks) = self.parsed.decode()?;
        Ok(())
    }

    /// Writes the user's sizes into the text at once, so that every candidate is measured with them.
    fn size_arrays(&mut self) -> Result<(), Error> {
        self.request.size_arrays(&self.parsed.info, &self.decoded, &mut self.table)?;
        // Arrays that are too large together may fit once they are overlaid.
        let may_shrink = self.request.has_overlays(self.session.options);
        self.verify(if may_shrink { u64::MAX } else { self.parsed.gpu.static_shared_limit() })?;
        check_can_grow(&self.decoded, &self.table)?;
        commit_sizes(&mut self.parsed.module, &self.table)
    }

    fn overlay(&mut self) -> Result<(), Error> {
        let (request, options) = (self.request, self.session.options);
        // The user's sizes are in the text by now, and the symbols must say so too.
        if !request.sizes.is_empty() {
            self.adopt(self.parsed.with_module(&self.parsed.module)?);
        }
        let code = PtxCode { parsed: &self.parsed, decoded: &self.decoded, remarks: &self.remarks };
        let Overlaid { module, kernels, hosts } = overlay::overlay(code, &|kernel| request.wish(options, kernel))?;
        self.overlays = kernels;
        self.overlays.retain(|_, overlay| overlay.arrays.len() > 1 || overlay.host.is_some());
        if let Some(module) = module {
            self.adopt(module);
            self.table.hosts = hosts;
            self.is_edited = true;
        }
        Ok(())
    }

    /// Goes on with a module that has been read afresh, and with a table of its arrays.
    fn adopt(&mut self, module: (Parsed, Decoded, Vec<Remarks>)) {
        (self.parsed, self.decoded, self.remarks) = module;
        let (added, own): (Vec<Array>, Vec<Array>) =
            std::mem::take(&mut self.table.arrays).into_iter().partition(|array| array.added);
        self.sized.extend(own.into_iter().filter(Array::is_changed));
        let added: Vec<_> = added.into_iter().map(|array| array.declared).collect();
        let limits = std::mem::take(&mut self.table.limits);
        self.table = SharedTable::new(&added, &self.parsed.info);
        self.table.limits = limits;
    }

    fn demote(&mut self, progress: Progress<'_>) -> Result<(), Error> {
        self.ptxas = self.session.options.find_ptxas()?;
        let Self { session, request, parsed, .. } = self;
        let mut demoter = request.demoter(session, &parsed.info, self.ptxas.as_ref(), parsed.gpu, progress)?;
        for (kernel, error) in &self.conflicts {
            if demoter.goals.remove(kernel).is_some() {
                self.warnings.push(format!("warning: {error}; that kernel is left alone"));
            }
        }

        let mut module = PtxModule::new(parsed, &self.decoded, &self.remarks, self.debug == DebugMark::Stays);
        self.outcomes = demoter.run(&mut module, &self.decoded, &mut self.table, &self.slabs)?;
        self.warnings.append(&mut self.outcomes.warnings);
        if self.is_demoted() {
            self.warnings.extend(warn_of_unknown_opcodes(&self.session.input.name, &self.remarks));
            self.decode_again()?;
        }
        Ok(())
    }

    fn is_demoted(&self) -> bool {
        self.outcomes.by_kernel.values().any(|outcome| outcome.winner.is_some())
    }

    fn verify(&self, static_limit: u64) -> Result<(), Error> {
        let Self { table, parsed, decoded, .. } = self;
        shared::verify(table, &parsed.info, &decoded.functions, &decoded.calls, &self.with_bare_addresses, static_limit)
    }

    /// Writes the slabs and the kernels' limits into the module, and returns its text.
    fn commit(&mut self) -> Result<String, Error> {
        if !self.table.hosts.is_empty() {
            commit_sizes(&mut self.parsed.module, &self.table)?;
        }
        commit_slabs_and_limits(&mut self.parsed, &self.table);
        let mut text = self.parsed.module.to_string();
        if self.outcomes.has_pragma() {
            text = ptx::with_version_at_least(&text, PRAGMA_VERSION);
        }
        if self.debug == DebugMark::ForLines && (self.is_edited || self.is_demoted()) {
            text = ptx::without_debug_target(text);
            self.debug = DebugMark::Absent;
            self.warnings.push(NO_LONGER_DEBUG.into());
        }
        if let Some(ptxas) = &self.ptxas {
            demotion::confirm_copies(ptxas, self.parsed.gpu, &text, &self.outcomes, self.request.cache.as_ref())?;
        }
        Ok(text)
    }

    /// Finds the blocks that each advised barrier would buy. That takes a run of ptxas, which someone's build is spared.
    fn weigh_advice(&mut self, text: &str) -> Result<(), Error> {
        let is_alone =
            |kernel: &String| self.outcomes.by_kernel.get(kernel).is_none_or(|outcome| outcome.winner.is_none());
        let mut advised: BTreeMap<_, _> =
            self.overlays.extract_if(.., |kernel, overlay| overlay.advice.is_some() && is_alone(kernel)).collect();
        if !advised.is_empty() && !self.request.fail_open {
            let code = PtxCode { parsed: &self.parsed, decoded: &self.decoded, remarks: &self.remarks };
            let text = if self.debug == DebugMark::ForLines {
                ptx::without_debug_target(text.to_owned())
            } else {
                text.to_owned()
            };
            overlay::add_occupancy(self.session.options, code, &text, &mut advised)?;
        }
        self.overlays.append(&mut advised);
        Ok(())
    }

    fn into_compiled(mut self, text: String) -> Compiled {
        let mut kernels = KernelFigures::of_module(&self.parsed.info, &self.decoded, &self.table, &self.outcomes);
        for kernel in &mut kernels {
            kernel.overlay = self.overlays.remove(&kernel.name);
        }
        self.table.arrays.extend(self.sized);

        let mut rewritten = None;
        if self.request.compare {
            rewritten = Some(Rewritten { module: text.clone().into(), stop: None, ptx: None });
        }
        Compiled {
            text,
            kernels,
            arrays: self.table.arrays,
            warnings: self.warnings,
            is_debug_by_lines: self.debug == DebugMark::ForLines,
            rewritten,
            ..Compiled::default()
        }
    }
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

/// Gives the module's own arrays their new sizes.
fn commit_sizes(module: &mut ptx::Module, table: &SharedTable) -> Result<(), Error> {
    for array in table.arrays.iter().filter(|array| !array.added && array.state != State::AsDeclared) {
        let name = &array.declared.name;
        if !module.resize_array(name, array.bytes()) {
            return Err(Error::refused(format!("cannot size `{name}`: regroom cannot rewrite its declaration")));
        }
    }
    Ok(())
}

fn commit_slabs_and_limits(parsed: &mut Parsed, table: &SharedTable) {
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
        parsed.module.declare(declarations.join("\n"));
    }

    for (kernel, &limits) in &table.limits {
        if let Some((index, info)) = parsed.module.function_named(kernel).zip(parsed.info.function(kernel)) {
            demotion::tighten_bounds(&mut parsed.module.functions[index], info.bounds, limits);
        }
    }
}
