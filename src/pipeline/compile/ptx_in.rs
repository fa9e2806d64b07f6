//! This file lists the stages of compiling PTX to PTX: size the arrays, demote, and write the side table into the text.

use super::compiled::{Compiled, KernelFigures};
use super::request::{Emit, Request};
use crate::code::Extent;
use crate::pass::{Declarations, MachinePass};
use crate::pipeline::decoded::Decoded;
use crate::pipeline::demotion::{self, Outcomes, PRAGMA_VERSION, Progress, PtxModule};
use crate::pipeline::diff::Rewritten;
use crate::pipeline::ptx_input::{Parsed, warn_of_unknown_opcodes};
use crate::pipeline::session::Session;
use crate::shared::{self, SharedTable, State};
use crate::{Error, ptx};

const NO_LONGER_DEBUG: &str = "note: `debug` has been taken off the `.target` line, where llc puts it for line tables \
    alone; with it, ptxas makes an unoptimised debug build";

pub(super) fn compile(
    session: &Session<'_>,
    request: &Request,
    passes: &[&mut dyn MachinePass],
    progress: Progress<'_>,
) -> Result<Compiled, Error> {
    let name = &session.input.name;
    if request.emit != Emit::Assembly || !passes.is_empty() {
        return Err(Error::input(format!("{name} is PTX, so it has no IR or MIR to emit, or to run a pass on")));
    }
    let mut conflicts = Vec::new();
    let mut parsed = session.parse_ptx_or(|kernel, error| {
        if !request.fail_open {
            return Err(error);
        }
        conflicts.push((kernel.to_owned(), error));
        Ok(())
    })?;
    let (mut decoded, remarks) = parsed.decode()?;
    session.selection(decoded.names())?;
    let mut warnings = Vec::new();

    let mut declarations = Declarations::new(&parsed.info);
    let slabs = request.declare_slabs(session, &parsed.info, &mut declarations);
    let slab_arrays = declarations.arrays;
    let mut table = SharedTable::new(&slab_arrays, &parsed.info);
    if !request.sizes.is_empty() {
        request.size_arrays(&parsed.info, &decoded, &mut table)?;
        verify(&parsed, &decoded, &table)?;
        check_can_grow(&decoded, &table)?;
        commit_sizes(&mut parsed.module, &table)?;
    }

    // In someone's build, a debug build stays one.
    let is_debug = ptx::is_debug_build(session.input.text());
    let stays_debug = is_debug && (request.fail_open || parsed.module.has_full_debug_info());
    let mut ptxas = None;
    let mut outcomes = Outcomes::default();
    if session.has_goals(request.goal) {
        ptxas = session.options.find_ptxas()?;
        let mut demoter = request.demoter(session, &parsed.info, ptxas.as_ref(), parsed.gpu, progress)?;
        for (kernel, error) in conflicts {
            if demoter.goals.remove(&kernel).is_some() {
                warnings.push(format!("warning: {error}; that kernel is left alone"));
            }
        }
        let mut module = PtxModule::new(&mut parsed, &decoded, &remarks, stays_debug);
        outcomes = demoter.run(&mut module, &decoded, &mut table, &slabs)?;
        warnings.append(&mut outcomes.warnings);
    }
    let is_demoted = outcomes.by_kernel.values().any(|outcome| outcome.winner.is_some());
    if is_demoted {
        warnings.extend(warn_of_unknown_opcodes(name, &remarks));
        parsed.info.shared.extend(slab_arrays);
        decoded = parsed.decode()?.0;
    }

    verify(&parsed, &decoded, &table)?;
    commit_slabs_and_limits(&mut parsed, &table);
    let mut text = parsed.module.to_string();
    if outcomes.has_pragma() {
        text = ptx::with_version_at_least(&text, PRAGMA_VERSION);
    }
    if is_demoted && is_debug && !stays_debug {
        text = ptx::without_debug_target(text);
        warnings.push(NO_LONGER_DEBUG.into());
    }
    if let Some(ptxas) = &ptxas {
        demotion::confirm_copies(ptxas, parsed.gpu, &text, &outcomes, request.cache.as_ref())?;
    }

    let mut rewritten = None;
    if request.compare {
        rewritten = Some(Rewritten { module: text.clone().into(), stop: None, ptx: None });
    }
    let kernels = KernelFigures::of_module(&parsed.info, &decoded, &table, &outcomes);
    Ok(Compiled { text, kernels, arrays: table.arrays, warnings, rewritten, ..Compiled::default() })
}

fn verify(parsed: &Parsed, decoded: &Decoded, table: &SharedTable) -> Result<(), Error> {
    shared::verify(table, &parsed.info, &decoded.functions, &decoded.calls, parsed.gpu.static_shared_limit())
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
    let slabs = table.arrays.iter().filter(|array| array.added && array.bytes() > 0);
    let declarations: Vec<String> =
        slabs.map(|slab| ptx::array_declaration(&slab.declared.name, slab.bytes(), slab.declared.align)).collect();
    if !declarations.is_empty() {
        parsed.module.declare(declarations.join("\n"));
    }

    for (kernel, &limits) in &table.limits {
        if let Some((index, info)) = parsed.module.function_named(kernel).zip(parsed.info.function(kernel)) {
            demotion::tighten_bounds(&mut parsed.module.functions[index], info.bounds, limits);
        }
    }
}
