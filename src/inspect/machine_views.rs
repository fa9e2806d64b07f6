//! This stage explains the machine code of the chosen functions, be it from a binary or from our own run of ptxas.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::amd_views;
use super::analyzed::Analyzed;
use super::figures::FunctionFigures;
use super::ptx_lines::mend_lines;
use crate::Error;
use crate::binary::{self, Image, ImageKind};
use crate::diagnostic::Diagnostic;
use crate::explain::{Causes, MachineView};
use crate::request::Options;
use crate::rewrite::Progress;
use crate::sass::{self, Cubin, Flow, Function, Instruction, LineTable};
use crate::target::Target;
use crate::toolchain::{Nvdisasm, Objdump};

/// Starting nvdisasm costs about as much as disassembling this many bytes of code, so no run gets fewer.
const SMALLEST_BATCH: usize = 64 << 10;
/// Each core gets about this many runs of nvdisasm for a large cubin, which evens out the load and moves the bar.
const BATCHES_PER_CORE: usize = 3;

/// `options` says where nvdisasm is. Without them it is not run, and the views have only the places of the spills.
/// On AMD, even those take llvm-objdump.
pub(crate) fn add_machine_views(
    analyzed: &mut Analyzed,
    chosen: &[usize],
    options: Option<&Options>,
    progress: Progress<'_>,
) -> Result<(), Error> {
    let functions = &analyzed.functions;
    let mut by_module: BTreeMap<_, (&Image, Vec<usize>)> = BTreeMap::new();
    for &index in chosen {
        let function = &functions[index];
        let cubin = function.module.cubin.as_ref().filter(|_| function.ptxas().is_some());
        if let Some(image) = cubin.or(function.module.amd_code.as_ref())
            && function.machine.as_ref().is_none_or(|view| view.is_brief && options.is_some())
        {
            by_module.entry(Arc::as_ptr(&function.module) as usize).or_insert((image, Vec::new())).1.push(index);
        }
    }
    let is_brief = options.is_none();
    let needs_objdump = |(image, indices): &(&Image, Vec<usize>)| {
        image.kind == ImageKind::CodeObject
            && indices.iter().any(|&index| amd_views::needs_code(&functions[index], is_brief))
    };
    let (mut nvdisasm, mut objdump) = (None, None);
    if by_module.values().any(needs_objdump) {
        objdump = Objdump::find(options.and_then(|options| options.timeout))?;
        analyzed.lacks_disassembler = objdump.is_none();
    } else if let Some(options) = options
        && by_module.values().any(|(image, _)| image.kind == ImageKind::Cubin)
    {
        nvdisasm = options.find_nvdisasm()?;
        analyzed.lacks_disassembler = nvdisasm.is_none();
    }

    let total = by_module.values().map(|(_, indices)| indices.len()).sum();
    let done = AtomicUsize::new(0);
    let advance = |more: usize| progress("machine code", done.fetch_add(more, Ordering::Relaxed) + more, total);
    let explain = |(image, indices): &(&Image, Vec<usize>)| {
        let named: Vec<(usize, &FunctionFigures)> = indices.iter().map(|&index| (index, &functions[index])).collect();
        let batches = match image.kind {
            ImageKind::Cubin => explain_cubin(image, &named, nvdisasm.as_ref(), &advance),
            _ => explain_amd_code(image, &named, objdump.as_ref(), is_brief).inspect(|_| advance(named.len())),
        };
        batches.map_err(|error| error.within(image.place()))
    };
    let results = binary::read_each(&Vec::from_iter(by_module.into_values()), |(image, _)| image, explain)?;

    let mut failures = BTreeSet::new();
    for batches in results {
        for batch in batches {
            failures.extend(batch.failures);
            for (index, view) in batch.views {
                let function = &mut analyzed.functions[index];
                analyzed.sources.add(view.frames().into_iter(), function.module.folder.as_deref());
                function.machine = Some(MachineView { is_brief, ..view });
            }
        }
    }
    let lacking =
        if analyzed.target == Target::Amdgpu { "places for the accesses to scratch" } else { "live registers" };
    analyzed
        .warnings
        .extend(failures.into_iter().map(|failure| Diagnostic::warning(format!("no {lacking}: {failure}"))));
    Ok(())
}

/// What came of one run of a disassembler.
struct Batch {
    /// Each view has the index of its function among the analysed ones.
    views: Vec<(usize, MachineView)>,
    failures: Vec<String>,
}

/// A function to explain, followed by those of its callees that have code of their own and spill.
struct Job<'a> {
    index: usize,
    parts: Vec<&'a Function>,
}

fn explain_amd_code(
    image: &Image,
    named: &[(usize, &FunctionFigures)],
    objdump: Option<&Objdump>,
    is_brief: bool,
) -> Result<Vec<Batch>, Error> {
    let (indices, kernels): (Vec<usize>, Vec<&FunctionFigures>) = named.iter().copied().unzip();
    let mut failures = Vec::new();
    let views = amd_views::explain(image, &kernels, objdump, is_brief, &mut failures)?;
    Ok(vec![Batch { views: indices.into_iter().zip(views).collect(), failures }])
}

fn explain_cubin(
    image: &Image,
    named: &[(usize, &FunctionFigures)],
    nvdisasm: Option<&Nvdisasm>,
    advance: &(dyn Fn(usize) + Sync),
) -> Result<Vec<Batch>, Error> {
    let bytes = image.bytes()?;
    let cubin = Cubin::read(&bytes)?;
    let mut jobs = Vec::new();
    for &(index, FunctionFigures { name, .. }) in named {
        let Some(position) = cubin.position(name) else { continue };
        let mut parts = cubin.with_callees(position);
        parts.retain(|part| part.name == *name || part.local_accesses.iter().any(|access| access.is_spill));
        jobs.push(Job { index, parts });
    }
    let sections: BTreeSet<usize> = jobs.iter().flat_map(|job| &job.parts).map(|part| part.section).collect();
    let mut lines = LineTable::read(&bytes, &|section| sections.contains(&section))?;
    mend_lines(&mut lines, &bytes, &Vec::from_iter(named.iter().map(|&(_, function)| function)))?;

    advance(0);
    let architecture = cubin.header.architecture;
    let explain = |jobs: Vec<Job<'_>>| {
        let mut failures = Vec::new();
        let mut code = FxHashMap::default();
        let mut reason = String::new();
        if let Some(nvdisasm) = nvdisasm {
            let parts: Vec<&Function> = jobs.iter().flat_map(|job| job.parts.iter().copied()).collect();
            match disassemble(nvdisasm, &bytes, &parts, architecture, &mut code) {
                Ok(()) => {}
                Err(error) if code.is_empty() => failures.push(error.to_string()),
                Err(error) => reason = format!(", and {error}"),
            }
        }
        let mut of_part = |part: &Function| {
            if let Some(code) = code.get(&part.name).filter(|code| !code.is_empty()) {
                match Flow::new(code, part, architecture) {
                    Ok(flow) => return MachineView::new(part, &lines, flow),
                    Err(error) => failures.push(format!("{error}{reason}")),
                }
            }
            let nest = if part.local_accesses.is_empty() { None } else { cubin.loop_nest(part, &bytes) };
            MachineView::of_encoding(part, &lines, nest.as_ref())
        };
        let mut views = Vec::new();
        for job in &jobs {
            let mut view = view_of(job, &mut of_part);
            let live = view.registers.iter().flat_map(|found| &found.steps).map(|step| (step.offset, step.live));
            view.causes = Causes::new(&cubin, &bytes, job.parts[0], &lines, &Vec::from_iter(live));
            views.push((job.index, view));
        }
        advance(jobs.len());
        Batch { views, failures }
    };
    Ok(batches(jobs).into_par_iter().with_max_len(1).map(explain).collect())
}

/// Adds the functions' instructions to `code`. nvdisasm is asked again for the registers that regroom cannot tell.
fn disassemble(
    nvdisasm: &Nvdisasm,
    cubin: &[u8],
    functions: &[&Function],
    architecture: u32,
    code: &mut FxHashMap<String, Vec<Instruction>>,
) -> Result<(), Error> {
    let symbols = |is_wanted: &dyn Fn(&Function) -> bool| {
        let wanted = functions.iter().filter(|function| is_wanted(function));
        Vec::from_iter(BTreeSet::from_iter(wanted.map(|function| function.symbol)))
    };
    *code = nvdisasm.disassemble(cubin, &symbols(&|_| true), false)?;
    let unclear =
        symbols(&|function| code.get(&function.name).is_some_and(|code| sass::needs_marks(code, architecture)));
    if !unclear.is_empty() {
        code.extend(nvdisasm.disassemble(cubin, &unclear, true)?);
    }
    Ok(())
}

fn view_of(job: &Job<'_>, mut of_part: impl FnMut(&Function) -> MachineView) -> MachineView {
    let mut view = of_part(job.parts[0]);
    for callee in &job.parts[1..] {
        view.add_callee(&callee.name, of_part(callee));
    }
    view
}

/// Deals the jobs out, the largest first, each to the batch that has the least code so far.
fn batches(mut jobs: Vec<Job<'_>>) -> Vec<Vec<Job<'_>>> {
    // The symbols go on one command line.
    const MOST_IN_BATCH: usize = 2000;

    let size = |job: &Job<'_>| job.parts.iter().map(|part| part.code_bytes).sum::<usize>();
    let worthwhile = jobs.iter().map(size).sum::<usize>() / SMALLEST_BATCH;
    let count = worthwhile.clamp(1, BATCHES_PER_CORE * rayon::current_num_threads());
    let count = count.max(jobs.len() / MOST_IN_BATCH).min(jobs.len());

    jobs.sort_by_key(|job| std::cmp::Reverse(size(job)));
    let mut batches: Vec<(usize, Vec<Job<'_>>)> = (0..count).map(|_| (0, Vec::new())).collect();
    for job in jobs {
        if let Some((bytes, batch)) = batches.iter_mut().min_by_key(|(bytes, _)| *bytes) {
            *bytes += size(&job);
            batch.push(job);
        }
    }
    batches.into_iter().map(|(_, batch)| batch).collect()
}
