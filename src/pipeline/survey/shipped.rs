//! This stage lists the functions of the cubins in a binary, with the figures that the cubins themselves record.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::subject::BinaryFile;
use super::triton::Metadata;
use crate::Error;
use crate::pipeline::analyze::{Analyzed, FunctionFigures, Module, Shipped, Source, Wanted, residency};
use crate::pipeline::options::Options;
use crate::sass::{self, Cubin, Function, Image, ImageKind, Stack};
use crate::target::nvptx::gpu::Gpu;
use crate::target::nvptx::occupancy::{Claims, Multiprocessor};
use crate::target::{BlockSize, LaunchBounds, Processor};
use crate::toolchain::Resources;

/// From sm_90 on, a linked kernel's shared memory starts with this much that belongs to the driver.
const RESERVED_SHARED: u64 = 1024;

/// Each function takes a few kilobytes until it is reported. This is twenty times what cuBLASLt has.
const MOST_FUNCTIONS: usize = 1_000_000;

/// What the cubins of some files hold.
#[derive(Default)]
pub(super) struct Listed {
    pub functions: Vec<FunctionFigures>,
    /// These are the GPUs of all cubins, and not only of those that `--mcpu` asks for.
    pub gpus: BTreeSet<String>,
    /// There are functions for the GPU that is asked for, whether or not `--function` selects them.
    pub has_functions: bool,
    /// So many kernels have bounds that forbid the block which the user gave.
    conflicts: usize,
}

impl Listed {
    pub fn into_analyzed(self, name: &str, options: &Options) -> Analyzed {
        let mut analyzed = Analyzed::of_machine_code(name, self.functions);
        analyzed.is_selection = options.function.is_some();
        if self.conflicts > 0 {
            analyzed.warnings.push(format!(
                "warning: {name}: the bounds of {} kernels forbid the block that was given; they keep their own",
                self.conflicts
            ));
        }
        analyzed
    }
}

pub(super) fn list(files: &[BinaryFile], options: &Options, wanted: Wanted) -> Result<Listed, Error> {
    let mut jobs = Vec::new();
    for file in files {
        jobs.extend(file.images.iter().filter(|image| image.kind == ImageKind::Cubin).map(|image| (file, image)));
    }
    let count = AtomicUsize::new(0);
    let read = |&(file, image): &(&BinaryFile, &Image)| {
        if count.load(Ordering::Relaxed) > MOST_FUNCTIONS {
            return Ok(Listed::default());
        }
        let listed = list_cubin(file, image, options, wanted).map_err(|error| error.within(image.place()))?;
        count.fetch_add(listed.functions.len(), Ordering::Relaxed);
        Ok(listed)
    };
    let results = sass::read_each(&jobs, |(_, image)| image, read)?;
    let count = count.into_inner();
    if count > MOST_FUNCTIONS {
        return Err(Error::input(format!(
            "one input may have {MOST_FUNCTIONS} functions, and this is beyond that limit; choose some with --mcpu or \
             --function, or give fewer files at a time"
        )));
    }

    let mut all = Listed { functions: Vec::with_capacity(count), ..Listed::default() };
    for listed in results {
        all.functions.extend(listed.functions);
        all.gpus.extend(listed.gpus);
        all.has_functions |= listed.has_functions;
        all.conflicts += listed.conflicts;
    }
    Ok(all)
}

/// `--mcpu sm_90` asks for `sm_90a` too.
fn is_asked_for(gpu: &str, options: &Options) -> bool {
    match options.gpu {
        None => true,
        Some(Processor::Nvidia(asked)) => capability(gpu) == Some(asked.capability()),
        Some(Processor::Amd(_)) => false,
    }
}

pub(super) fn capability(gpu: &str) -> Option<u32> {
    gpu.strip_prefix("sm_")?.trim_end_matches(char::is_alphabetic).parse().ok()
}

fn list_cubin(file: &BinaryFile, image: &Image, options: &Options, wanted: Wanted) -> Result<Listed, Error> {
    // A fat binary names the GPU, which saves unpacking the cubins that are not asked for.
    if let Some(gpu) = &image.gpu
        && !is_asked_for(gpu, options)
    {
        return Ok(Listed { gpus: [gpu.clone()].into(), ..Listed::default() });
    }
    let cubin = Cubin::read(&image.bytes()?)?;
    let gpu = match &image.gpu {
        Some(gpu) if gpu.ends_with('f') => gpu.clone(),
        _ => cubin.header.gpu(),
    };
    let mut listed = Listed { gpus: [gpu.clone()].into(), ..Listed::default() };
    if !is_asked_for(&gpu, options) {
        return Ok(listed);
    }

    let path = file.path.as_deref();
    let triton = path.map(Metadata::beside).transpose()?.flatten();
    let lister = Lister {
        sm: gpu.parse::<Gpu>().ok().and_then(Multiprocessor::of),
        source: source_of(file, image, &cubin, triton.is_some()),
        module: Arc::new(Module {
            input: image.place().to_owned(),
            gpu: Some(gpu),
            folder: path.and_then(Path::parent).map(Path::to_owned),
            cubin: Some(image.clone()),
        }),
        cubin: &cubin,
        triton,
        options,
        wanted,
    };
    listed.has_functions = !cubin.functions.is_empty();
    for (index, function) in cubin.functions.iter().enumerate() {
        if options.selects(&function.name) {
            let mut figures = lister.figures(index);
            if function.is_kernel && !lister.add_launch(function, &mut figures) {
                listed.conflicts += 1;
            }
            if let Some((metadata, path)) = lister.metadata_of(function).zip(path) {
                figures.triton = Some(Box::new(metadata.specialization(path)));
            }
            listed.functions.push(figures);
        }
    }
    Ok(listed)
}

/// Returns the PTX that the cubin was assembled from, if that is in its fat binary or in Triton's cache.
fn source_of(file: &BinaryFile, image: &Image, cubin: &Cubin, is_tritons: bool) -> Option<Arc<Source>> {
    let recorded_flags = cubin.header.ptxas_flags.clone();
    let Some(fatbin) = image.fatbin else {
        let path = file.path.as_ref()?.with_extension("ptx");
        let flags = recorded_flags.unwrap_or_default();
        return (is_tritons && path.is_file()).then(|| Arc::new(Source::Beside { path, flags }));
    };
    let is_origin = |other: &&Image| {
        other.kind == ImageKind::Ptx && other.gpu.as_deref().and_then(capability) == cubin.header.virtual_architecture
    };
    let siblings = file.images[fatbin..].iter().take_while(|other| other.fatbin == Some(fatbin));
    // `compute_90` and `compute_90a` have one number, and the cubin's own letter tells which it was.
    let ptx = siblings.filter(is_origin).min_by_key(|other| other.gpu != image.gpu)?;
    Some(Arc::new(Source::Embedded {
        flags: recorded_flags.unwrap_or_else(|| ptx.ptxas_flags.clone()),
        ptx: ptx.clone(),
    }))
}

struct Lister<'a> {
    cubin: &'a Cubin,
    module: Arc<Module>,
    source: Option<Arc<Source>>,
    sm: Option<Multiprocessor>,
    triton: Option<Metadata>,
    options: &'a Options,
    wanted: Wanted,
}

impl Lister<'_> {
    fn figures(&self, index: usize) -> FunctionFigures {
        let cubin = self.cubin;
        let function = &cubin.functions[index];
        let spills = cubin.spills(index);
        let shared = function.shared.unwrap_or(0);
        let has_reserved = cubin.header.architecture >= 90 && !cubin.is_relocatable;
        let reserved_shared = if has_reserved { shared.min(RESERVED_SHARED) } else { 0 };

        let resources = Resources {
            registers: function.registers,
            static_shared: shared,
            barriers: function.barriers,
            stack_frame: match function.stack {
                Stack::Bytes(bytes) => bytes,
                Stack::NotGiven | Stack::Unbounded => function.frame,
            },
            spill_stores: spills.unwrap_or_default().stores,
            spill_loads: spills.unwrap_or_default().loads,
            awaits_callees: cubin.awaits_callees(index),
        };
        let mut figures = FunctionFigures::default();
        figures.name.clone_from(&function.name);
        figures.kernel = function.is_kernel;
        figures.module = Arc::clone(&self.module);
        figures.source.clone_from(&self.source);
        figures.static_shared = function.is_kernel.then_some(shared - reserved_shared);
        figures.ptxas = Some(resources);
        figures.shipped = Some(Shipped {
            reserved_shared,
            knows_spills: spills.is_some(),
            is_stack_unbounded: function.stack == Stack::Unbounded,
            is_relocatable: cubin.is_relocatable,
            has_virtual_figures: false,
        });
        figures
    }

    fn metadata_of(&self, function: &Function) -> Option<&Metadata> {
        self.triton.as_ref().filter(|metadata| metadata.name == function.name)
    }

    /// Adds the block, the dynamic shared memory and the occupancy. Returns whether the bounds allow the block given.
    fn add_launch(&self, function: &Function, kernel: &mut FunctionFigures) -> bool {
        let block = |size: Option<[u32; 3]>| size.and_then(|[x, y, z]| BlockSize::new(x, y, z).ok());
        let bounds = LaunchBounds {
            required: block(function.required_block),
            is_in_assembly: function.required_block.is_some(),
            maximum: block(function.largest_block),
            ..LaunchBounds::default()
        };
        let triton = self.metadata_of(function);
        let entry = self.options.settings.entry_of(&function.name);
        let from_triton = if bounds.required.is_some() { None } else { triton.and_then(Metadata::block) };
        let reconciled = bounds.reconcile(self.options.block.or(from_triton).or(entry.and_then(|entry| entry.block)));

        kernel.bounds = Some(bounds);
        kernel.block = reconciled.clone().unwrap_or(bounds.block());
        kernel.dynamic_shared = self
            .options
            .dynamic_shared
            .or(triton.map(|metadata| metadata.shared))
            .or(entry.and_then(|entry| entry.dynamic_shared));
        // A cubin does not record whether a kernel uses dynamic shared memory. One that does has a section for it.
        kernel.omits_dynamic_shared = kernel.dynamic_shared.is_none() && function.shared.is_some();

        let claims = Claims { barriers: function.barriers, tensor_memory: function.uses_tensor_memory };
        kernel.residency = self.sm.and_then(|sm| residency(sm, kernel, claims, self.wanted.detail));
        reconciled.is_ok()
    }
}
