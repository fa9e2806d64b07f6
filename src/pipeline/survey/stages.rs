//! This file lists the stages of a survey, in order.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::embedded::{self, shaping_flags};
use super::shipped::{self, capability};
use super::subject::{BinaryFile, Subject};
use super::trials;
use crate::Error;
use crate::pipeline::analyze::{self, Analyzed, Source, Wanted};
use crate::pipeline::demotion::Progress;
use crate::pipeline::input::Input;
use crate::pipeline::options::Options;
use crate::pipeline::stages::analyze;
use crate::sass::{Image, ImageKind};
use crate::target::{Processor, Target};

/// `subjects` must not be empty.
pub(crate) fn survey(
    subjects: &[Subject],
    options: &Options,
    wanted: Wanted,
    progress: Progress<'_>,
) -> Result<Analyzed, Error> {
    let each_wanted = Wanted { may_select_none: wanted.may_select_none || subjects.len() > 1, ..wanted };
    let mut parts = Vec::new();
    for subject in subjects {
        parts.push(match subject {
            Subject::Module(input) => of_module(input, options, each_wanted)?,
            Subject::Binaries { name, files } => of_binaries(name, files, options, wanted)?,
        });
    }
    let mut analyzed = merged(parts)?;
    if let Some(name) = &options.function
        && analyzed.functions.is_empty()
        && !wanted.may_select_none
    {
        return Err(Error::input(format!("there is no function `{name}` in {}", analyzed.input)));
    }

    if wanted.machine_code {
        let chosen = wanted.chosen(&analyzed);
        analyze::add_machine_views(&mut analyzed, &chosen, Some(options), progress)?;
        embedded::add_virtual_figures(&mut analyzed, &chosen, options);
        if wanted.trials {
            trials::add(&mut analyzed, &chosen, options, progress);
        }
    }
    if wanted.spill_lines {
        let all: Vec<usize> = (0..analyzed.functions.len()).collect();
        analyze::add_machine_views(&mut analyzed, &all, None, progress)?;
    }
    Ok(analyzed)
}

fn of_module(input: &Input, options: &Options, wanted: Wanted) -> Result<Analyzed, Error> {
    let mut analyzed = analyze(input, options, wanted)?;
    // MIR is past the point at which a slab is declared, and a stop before the last pass is not what would be built.
    if !input.is_mir && analyzed.is_final {
        let source = Arc::new(Source::Given(input.clone()));
        for function in &mut analyzed.functions {
            function.source = Some(source.clone());
        }
    }
    Ok(analyzed)
}

fn of_binaries(name: &str, files: &[BinaryFile], options: &Options, wanted: Wanted) -> Result<Analyzed, Error> {
    if wanted.by_pass || options.mends() || options.host.is_some() || options.stop_after.is_some() {
        return Err(Error::input(format!(
            "{name} is machine code, and --by-pass, --stop-after, --specialize, --link, --fix and --host need IR"
        )));
    }
    let mut analyzed = of_known_images(name, files, options, wanted)?;
    if let count @ 1.. = count_of(ImageKind::Unknown, files) {
        analyzed.warnings.push(format!(
            "warning: {name}: {count} modules are of a kind that regroom does not know, and are not listed"
        ));
    }
    Ok(analyzed)
}

fn of_known_images(name: &str, files: &[BinaryFile], options: &Options, wanted: Wanted) -> Result<Analyzed, Error> {
    let listed = shipped::list(files, options, wanted)?;
    let only_ptx = modules_without_cubin(files, options);
    if listed.has_functions {
        let mut analyzed = listed.into_analyzed(name, options);
        if !only_ptx.is_empty() && options.gpu.is_none() {
            let count = only_ptx.len();
            analyzed.warnings.push(format!("warning: {name}: {count} modules have PTX alone, and are not listed"));
        }
        return Ok(analyzed);
    }
    if only_ptx.is_empty() {
        return Err(no_machine_code(name, files, &listed.gpus, options));
    }

    // The driver would assemble this PTX when the program starts, so ptxas stands in for it.
    let mut parts = Vec::new();
    for ptx in only_ptx {
        let input = Input::from_bytes(ptx.place(), ptx.text().map_err(|error| error.within(ptx.place()))?);
        let ptxas_flags = [shaping_flags(&ptx.ptxas_flags), options.ptxas_flags.clone()].concat();
        let options = Options { ptxas_flags, ..options.clone() };
        let mut part = analyze(&input, &options, Wanted { may_select_none: true, ..wanted })?;
        // The text is unpacked again if it is needed, so that only one module's is in memory at a time.
        let source = Arc::new(Source::Embedded { ptx: ptx.clone(), flags: ptx.ptxas_flags.clone() });
        for function in &mut part.functions {
            function.source = Some(Arc::clone(&source));
        }
        parts.push(part);
    }
    let mut analyzed = merged(parts)?;
    analyzed.input = name.to_owned();
    analyzed.warnings.push(format!("warning: {name} has PTX and no machine code; the driver's figures may differ"));
    Ok(analyzed)
}

/// Returns, of each fat binary that has no cubin for the GPU, the newest PTX that the GPU can run.
fn modules_without_cubin<'a>(files: &'a [BinaryFile], options: &Options) -> Vec<&'a Image> {
    let asked = match options.gpu {
        Some(Processor::Nvidia(gpu)) => Some(gpu.capability()),
        Some(Processor::Amd(_)) => return Vec::new(),
        None => None,
    };
    let number = |image: &Image| image.gpu.as_deref().and_then(capability).unwrap_or(0);
    // A cubin also runs on the later GPUs of its major version.
    let runs = |cubin: &Image| asked.is_none_or(|asked| asked / 10 == number(cubin) / 10 && asked >= number(cubin));

    let mut modules = Vec::new();
    for fatbin in files.iter().flat_map(|file| file.images.chunk_by(|one, other| one.fatbin == other.fatbin)) {
        if !fatbin.iter().any(|image| image.kind == ImageKind::Cubin && runs(image)) {
            let is_usable =
                |image: &&Image| image.kind == ImageKind::Ptx && asked.is_none_or(|asked| number(image) <= asked);
            modules.extend(fatbin.iter().filter(is_usable).max_by_key(|image| number(image)));
        }
    }
    modules
}

fn count_of(kind: ImageKind, files: &[BinaryFile]) -> usize {
    files.iter().flat_map(|file| &file.images).filter(|image| image.kind == kind).count()
}

fn no_machine_code(name: &str, files: &[BinaryFile], gpus: &BTreeSet<String>, options: &Options) -> Error {
    let gpus: Vec<&str> = gpus.iter().map(String::as_str).collect();
    Error::input(match options.gpu {
        Some(asked) if !gpus.is_empty() => {
            format!("{name} has no kernel for {asked}; it has code for {}", gpus.join(", "))
        }
        _ if count_of(ImageKind::Unknown, files) > 0 => {
            format!("{name} has device code only of a kind that regroom does not know; a newer regroom may read it")
        }
        _ if count_of(ImageKind::Ir, files) > 0 => {
            format!("{name} has only IR for link-time optimisation; give the linked program")
        }
        _ if !gpus.is_empty() => format!("{name} has cubins, but no function in them"),
        _ => format!("{name} has no code for an NVIDIA GPU: no cubin, and no fat binary with one"),
    })
}

fn merged(parts: Vec<Analyzed>) -> Result<Analyzed, Error> {
    if parts.len() > 1
        && let Some(part) = parts.iter().find(|part| part.target == Target::Amdgpu)
    {
        return Err(Error::input(format!("{} is for AMDGPU, whose modules are analysed one at a time", part.input)));
    }
    let whole = parts.into_iter().reduce(|mut whole, part| {
        whole.append(part);
        whole
    });
    whole.ok_or_else(|| Error::input("there is nothing to analyse"))
}
