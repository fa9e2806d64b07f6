//! This stage lists the kernels of AMD's code objects and assembly, with the figures that those themselves record.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use super::amd;
use super::amd::residency_without_curve;
use super::analyzed::Analyzed;
use super::decision::Records;
use super::figures::{Container, DynamicShared, FunctionFigures, KernelFigures, OccupancyModel, Physical};
use super::listed::{Listed, list_each, nothing_to_list};
use super::wanted::Wanted;
use crate::Error;
use crate::binary::{self, Image, ImageKind};
use crate::diagnostic::Diagnostic;
use crate::front::{Binaries, BinaryFile, Metadata};
use crate::hsaco::{self, Contents, Kernel, Program};
use crate::request::{Options, Request};
use crate::search::Goal;
use crate::target::amdgpu::{ComputeUnit, TargetId, Usage};
use crate::target::{MOST_THREADS, Processor, Target};

pub(super) fn list(input: &Binaries, request: &Request, wanted: Wanted) -> Result<Analyzed, Error> {
    let (name, options) = (&input.name, &request.options);
    let mut jobs = Vec::new();
    let mut other_gpus = BTreeSet::new();
    for file in &input.files {
        let (asked, others) = asked_for(&file.images, options);
        other_gpus.extend(others.into_iter().filter_map(|image| image.gpu.clone()));
        jobs.extend(asked.chunk_by(|one, other| one.is_packed_with(other)).map(|images| (file, images.to_vec())));
    }
    let mut listed = list_each(
        &jobs,
        |(_, images)| images.iter().copied().max_by_key(|image| image.footprint()).unwrap_or(images[0]),
        |(file, images)| list_images(file, images, request, wanted).map_err(|error| error.within(images[0].place())),
    )?;
    listed.gpus.extend(other_gpus);

    let mut refused = BTreeMap::<_, Vec<_>>::new();
    for (place, what) in &listed.refused {
        refused.entry(what).or_default().push(place);
    }
    if !listed.has_functions {
        let message = match (refused.first_key_value(), options.asked_gpu()) {
            (Some((what, places)), _) => format!("{} has {what}", places[0]),
            (None, Some(asked)) if !listed.gpus.is_empty() => {
                format!("{name} has no kernel for {asked}; it has code for {}", Vec::from_iter(listed.gpus).join(", "))
            }
            (None, _) => format!("{name} has code for AMD's GPUs, but no kernel in it"),
        };
        return Err(nothing_to_list(input, message));
    }

    let mut warnings = Vec::new();
    for (what, places) in refused {
        let more = if places.len() > 1 { format!(" This goes for {} modules.", places.len()) } else { String::new() };
        warnings.push(Diagnostic::warning(format!("{} has {what}. It is not listed.{more}", places[0])));
    }
    Ok(Analyzed { target: Target::Amdgpu, warnings, ..listed.into_analyzed(name, options) })
}

/// Parts AMD's images into those that may be for the GPU that is asked for, and those that a bundle shows are not.
fn asked_for<'a>(images: &'a [Image], options: &Options) -> (Vec<&'a Image>, Vec<&'a Image>) {
    let target = |image: &Image| image.gpu.as_deref()?.parse::<TargetId>().ok();
    let (mut asked, mut others) = (Vec::new(), Vec::new());
    for bundle in images.chunk_by(|one, other| one.fatbin.is_some() && one.fatbin == other.fatbin) {
        // The runtime takes generic code or SPIR-V only if the bundle has none for the GPU itself.
        let rank = |image: &Image| match target(image) {
            _ if options.gpu.is_none() => Some(0),
            Some(built) => is_asked_for(&built, options).then_some(1 + u8::from(!built.is_generic())),
            None => Some(0),
        };
        let best = bundle.iter().filter_map(rank).max();
        for image in bundle.iter().filter(|image| image.kind.is_for_amd()) {
            if best.is_some() && rank(image) == best { asked.push(image) } else { others.push(image) }
        }
    }
    (asked, others)
}

fn is_asked_for(built: &TargetId, options: &Options) -> bool {
    match (&options.target_id, options.gpu) {
        (Some(asked), _) => asked.runs(built),
        (None, Some(Processor::Amd(asked))) => TargetId::from(asked).runs(built),
        (None, asked) => asked.is_none(),
    }
}

fn list_images(file: &BinaryFile, images: &[&Image], request: &Request, wanted: Wanted) -> Result<Listed, Error> {
    let mut listed = Listed::default();
    binary::open_in_turn(images, |image, reader| {
        let contents = match image.kind {
            ImageKind::AmdAssembly => Contents::Program(hsaco::read_assembly(&image.text()?)?),
            _ => hsaco::read_code_object(reader)?,
        };
        match contents {
            Contents::Program(program) => add_program(file, image, program, request, wanted, &mut listed)?,
            Contents::Refused(what) => listed.refused.push((image.place().to_owned(), what)),
        }
        Ok(())
    })?;
    Ok(listed)
}

fn add_program(
    file: &BinaryFile,
    image: &Image,
    program: Program,
    request: &Request,
    wanted: Wanted,
    listed: &mut Listed,
) -> Result<(), Error> {
    // The runtime goes by the bundle's name for the target, which has the modes even where version 3 cannot tell them.
    let labelled = image.gpu.as_deref().and_then(|gpu| gpu.parse().ok());
    let target = labelled.filter(|labelled: &TargetId| labelled.runs(&program.target)).unwrap_or(program.target);
    listed.gpus.insert(target.to_string());
    if !is_asked_for(&target, &request.options) {
        return Ok(());
    }

    let path = file.path.as_deref();
    let triton = path.map(Metadata::beside).transpose()?.flatten();
    // Triton keeps the assembly too, which marks the spills and needs no disassembler.
    let assembly =
        path.filter(|_| triton.is_some()).and_then(|path| Image::of_amd_assembly_file(&path.with_extension("amdgcn")));
    let module = Arc::new(Container {
        input: image.place().to_owned(),
        gpu: Some(target.to_string()),
        folder: path.and_then(Path::parent).map(Path::to_owned),
        amd_code: assembly.or_else(|| Some(image.clone())),
        ..Container::default()
    });
    listed.has_functions |= !program.kernels.is_empty();
    for (index, kernel) in program.kernels.into_iter().enumerate() {
        if !request.selects(&kernel.name) {
            listed.unselected.push(kernel.name);
            continue;
        }
        let triton = triton.as_ref().filter(|metadata| metadata.name == kernel.name);
        let launched = triton.and_then(Metadata::launch);
        let asked = request.launched_kernel(&kernel.name, target.gpu().map(Processor::Amd), launched.as_ref());
        let mut figures = KernelFigures {
            static_shared: kernel.allocation.lds.map(u64::from),
            dynamic_shared: DynamicShared::new(asked.dynamic_shared, kernel.allocation.uses_dynamic_lds),
            triton: triton.zip(path).map(|(metadata, path)| Box::new(metadata.specialization(path))),
            ..KernelFigures::launched(kernel.bounds, &asked)
        };

        let mut allocation = kernel.allocation;
        if let Some((unit, usage)) = occupancy_model(&kernel, &target) {
            allocation.occupancy = Some(unit.count(usage));
            let block = figures.block.filter(|_| figures.largest_launch.is_some());
            let residency = if wanted.detail { amd::residency } else { residency_without_curve };
            figures.residency = Some(residency(unit, usage, block, asked.dynamic_shared.unwrap_or(0)));
            figures.model = Some(OccupancyModel::Amd(unit, usage));
            figures.bounds.most_waves = usage.most_waves;
        }
        let mut function = FunctionFigures {
            index,
            name: kernel.name,
            module: Arc::clone(&module),
            source: None,
            virtual_figures: None,
            physical: Physical::Allocated {
                allocation,
                vector_registers: Some(kernel.vector_registers),
                wave_size: Some(kernel.wave_size),
            },
            kernel: Some(figures),
            machine: None,
        };
        // AMD's code carries no record, so only its figures can show that the one goal here is met.
        if asked.goal == Some(Goal::NoSpills) {
            Records::default().decide(&mut function, &asked, |_| None);
        }
        listed.functions.push(function);
    }
    Ok(())
}

fn occupancy_model(kernel: &Kernel, target: &TargetId) -> Option<(ComputeUnit, Usage)> {
    let wave_size = if kernel.wave_size == 32 { "+wavefrontsize32" } else { "+wavefrontsize64" };
    let unit =
        ComputeUnit::of(target.gpu()?, [wave_size, if kernel.is_cu_mode { "+cumode" } else { "-cumode" }].into_iter())?;

    let most_threads = kernel.bounds.block().map_or(MOST_THREADS, |block| block.threads());
    let mut usage = Usage {
        vector_registers: kernel.vector_registers,
        sgprs: kernel.allocation.sgprs?,
        lds: kernel.allocation.lds?,
        threads: (if kernel.bounds.required.is_some() { most_threads } else { 1 }, most_threads),
        most_waves: None,
    };
    // The metadata does not have `amdgpu-waves-per-eu`. llc keeps to it by reserving registers that nothing uses.
    let reserving = kernel.reserved_registers.map(|vector_registers| unit.count(Usage { vector_registers, ..usage }));
    usage.most_waves = reserving.filter(|&waves| waves < unit.count(usage));
    Some((unit, usage))
}
