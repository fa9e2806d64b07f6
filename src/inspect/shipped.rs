//! This stage lists the functions of the cubins in a binary, with the figures that the cubins themselves record.
//!
//! One report is for one maker's GPUs, and AMD's code goes on to `shipped_amd.rs`.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use super::analyzed::{Analyzed, Unlinked};
use super::decision::{Records, UNREADABLE_RECORD};
use super::figures::{Container, DynamicShared, FunctionFigures, KernelFigures, MadeFrom, Physical, Shipped};
use super::listed::{Listed, list_each, nothing_to_list};
use super::nvidia::add_residency;
use super::shipped_amd;
use super::wanted::Wanted;
use crate::Error;
use crate::binary::{Image, ImageKind};
use crate::diagnostic::Diagnostic;
use crate::front::{Binaries, BinaryFile, Metadata};
use crate::request::{KernelRequest, Launches, Options, Request};
use crate::rewrite::{KernelRecord, Record};
use crate::sass::{Cubin, Function, Stack};
use crate::target::nvptx::gpu::Gpu;
use crate::target::nvptx::occupancy::Multiprocessor;
use crate::target::{BlockSize, LaunchBounds, Processor};
use crate::toolchain::{Cache, Resources};

/// From sm_90 on, a linked kernel's shared memory starts with this much that belongs to the driver.
const RESERVED_SHARED: u64 = 1024;

/// What the files of one input have for the GPU that is asked for.
#[derive(Default)]
pub(crate) struct Shipment<'a> {
    pub machine_code: Option<Analyzed>,
    /// The driver would assemble these modules of PTX when the program starts.
    pub ptx: Vec<(&'a BinaryFile, &'a Image)>,
    pub warnings: Vec<Diagnostic>,
}

/// Lists the functions of the machine code, and finds the PTX that stands in for machine code.
pub(crate) fn binaries<'a>(input: &'a Binaries, request: &Request, wanted: Wanted) -> Result<Shipment<'a>, Error> {
    let (Binaries { name, files, .. }, options) = (input, &request.options);
    let images = || files.iter().flat_map(|file| &file.images);
    let for_amd: Vec<&Image> = images().filter(|image| image.kind.is_for_amd()).collect();
    let has_nvidias = images().any(|image| matches!(image.kind, ImageKind::Cubin | ImageKind::Ptx));
    if !for_amd.is_empty() && (!has_nvidias || matches!(options.gpu, Some(Processor::Amd(_)))) {
        return Ok(Shipment { machine_code: Some(shipped_amd::list(input, request, wanted)?), ..Shipment::default() });
    }
    let mut warnings = Vec::new();
    if !for_amd.is_empty() && options.gpu.is_none() {
        let gpu = for_amd.iter().find_map(|image| image.gpu.as_deref()).unwrap_or("gfx942");
        warnings.push(Diagnostic::warning(format!(
            "{name} has code for both NVIDIA's and AMD's GPUs, and only NVIDIA's is listed; name one of AMD's for the \
             rest, as in `--mcpu {gpu}`"
        )));
    }

    let mut listed = list(files, request, wanted)?;
    let (mut ptx, only_ptx): (Vec<_>, Vec<_>) =
        modules_without_cubin(files, options).into_iter().partition(|(_, image)| image.is_cached_ptx());
    if !listed.has_functions {
        ptx.extend(only_ptx);
        if ptx.is_empty() {
            let cached = files.iter().flat_map(|file| &file.images).filter(|image| image.is_cached_ptx());
            listed.gpus.extend(cached.filter_map(|image| image.gpu.clone()));
            return Err(no_machine_code(input, &listed.gpus, options));
        }
        return Ok(Shipment { machine_code: None, ptx, warnings });
    }

    let ptx_only = gpus_with_ptx_alone(files, &listed.gpus);
    let has_unreadable_record = listed.has_unreadable_record;
    let mut analyzed = listed.into_analyzed(name, options);
    if !ptx_only.is_empty() && options.gpu.is_none() {
        analyzed.ptx_only.push((name.clone(), ptx_only));
    }
    let mut warn = |message| analyzed.warnings.push(Diagnostic::warning(message).at(name));
    if has_unreadable_record {
        warn(UNREADABLE_RECORD.to_owned());
    }
    if !only_ptx.is_empty() && options.gpu.is_none() {
        warn(format!("{} modules have PTX alone, and are not listed", only_ptx.len()));
    }
    Ok(Shipment { machine_code: Some(analyzed), ptx, warnings })
}

/// Returns the GPUs that the fat binaries have PTX for, and that run no code that is built for one of `built_for`.
fn gpus_with_ptx_alone(files: &[BinaryFile], built_for: &BTreeSet<String>) -> Vec<Gpu> {
    let built_for: Vec<Gpu> = built_for.iter().filter_map(|gpu| gpu.parse().ok()).collect();
    let images = files.iter().flat_map(|file| &file.images);
    let ptx = images.filter(|image| image.kind == ImageKind::Ptx && !image.is_cached_ptx());
    let mut gpus: Vec<Gpu> = ptx.filter_map(|image| image.gpu.as_ref()?.parse().ok()).collect();
    gpus.sort_by_key(|gpu| gpu.capability());
    gpus.dedup_by_key(|gpu| gpu.capability());
    gpus.retain(|gpu| !built_for.iter().any(|&built| gpu.runs(built)));
    gpus
}

/// Returns, of each fat binary that has no cubin for the GPU, the newest PTX that the GPU can run.
///
/// A file of PTX in a JIT's cache counts as a fat binary of its own.
fn modules_without_cubin<'a>(files: &'a [BinaryFile], options: &Options) -> Vec<(&'a BinaryFile, &'a Image)> {
    let asked = match options.gpu {
        Some(Processor::Nvidia(gpu)) => Some(gpu.capability()),
        Some(Processor::Amd(_)) => return Vec::new(),
        None => None,
    };
    let number = |image: &Image| image.gpu.as_deref().and_then(capability).unwrap_or(0);
    // A cubin also runs on the later GPUs of its major version.
    let runs = |cubin: &Image| asked.is_none_or(|asked| asked / 10 == number(cubin) / 10 && asked >= number(cubin));

    let mut modules = Vec::new();
    let is_usable = |image: &&Image| image.kind == ImageKind::Ptx && asked.is_none_or(|asked| number(image) <= asked);
    for file in files {
        for fatbin in file.images.chunk_by(|one, other| one.fatbin.is_some() && one.fatbin == other.fatbin) {
            if !fatbin.iter().any(|image| image.kind == ImageKind::Cubin && runs(image))
                && let Some(newest) = fatbin.iter().filter(is_usable).max_by_key(|image| number(image))
            {
                modules.push((file, newest));
            }
        }
    }
    modules
}

fn no_machine_code(input: &Binaries, gpus: &BTreeSet<String>, options: &Options) -> Error {
    let Binaries { name, files, .. } = input;
    let gpus: Vec<&str> = gpus.iter().map(String::as_str).collect();
    let message = match options.asked_gpu() {
        Some(asked) if !gpus.is_empty() => {
            format!("{name} has no kernel for {asked}; it has code for {}", gpus.join(", "))
        }
        _ if BinaryFile::count(ImageKind::Unknown, files) > 0 => {
            format!("{name} has device code only of a kind that regroom does not know; a newer regroom may read it")
        }
        _ if BinaryFile::count(ImageKind::Ir, files) > 0 => {
            format!("{name} has only IR for link-time optimisation; give the linked program")
        }
        _ if !gpus.is_empty() => format!("{name} has cubins, but no function in them"),
        _ => format!("{name} has no code for a GPU: no cubin, no code object, and no fat binary with either"),
    };
    nothing_to_list(input, message)
}

fn list(files: &[BinaryFile], request: &Request, wanted: Wanted) -> Result<Listed, Error> {
    let mut jobs = Vec::new();
    for file in files {
        jobs.extend(file.images.iter().filter(|image| image.kind == ImageKind::Cubin).map(|image| (file, image)));
    }
    // Nothing is written, so the size of the cache does not matter here.
    let cache = if wanted.kept_decisions { Cache::from_environment(|_| {}) } else { None };
    list_each(
        &jobs,
        |(_, image)| image,
        |&(file, image)| {
            list_cubin(file, image, request, wanted, cache.as_ref()).map_err(|error| error.within(image.place()))
        },
    )
}

/// `--mcpu sm_90` asks for `sm_90a` too.
fn is_asked_for(gpu: &str, options: &Options) -> bool {
    match options.gpu {
        None => true,
        Some(Processor::Nvidia(asked)) => capability(gpu) == Some(asked.capability()),
        Some(Processor::Amd(_)) => false,
    }
}

fn capability(gpu: &str) -> Option<u32> {
    gpu.strip_prefix("sm_")?.trim_end_matches(char::is_alphabetic).parse().ok()
}

fn list_cubin(
    file: &BinaryFile,
    image: &Image,
    request: &Request,
    wanted: Wanted,
    cache: Option<&Cache>,
) -> Result<Listed, Error> {
    let options = &request.options;
    // A fat binary names the GPU, which saves unpacking the cubins that are not asked for.
    if let Some(gpu) = &image.gpu
        && !is_asked_for(gpu, options)
    {
        return Ok(Listed { gpus: [gpu.clone()].into(), ..Listed::default() });
    }
    let bytes = image.bytes()?;
    let cubin = Cubin::read(&bytes)?;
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
        source: source_of(file, image, &cubin, triton.as_ref(), options),
        module: Arc::new(Container {
            input: image.place().to_owned(),
            gpu: Some(gpu),
            folder: path.and_then(Path::parent).map(Path::to_owned),
            cubin: Some(image.clone()),
            amd_code: None,
        }),
        cubin: &cubin,
        triton,
        launches: &file.launches,
        request,
        wanted,
    };
    let records = Records::new(Record::all_in_cubin(&bytes));
    listed.has_unreadable_record = records.has_unreadable;
    listed.has_functions = !cubin.functions.is_empty();
    for (index, function) in cubin.functions.iter().enumerate() {
        if cubin.is_relocatable && !function.is_kernel {
            listed.unlinked.push(lister.unlinked(index));
        }
        if request.selects(&function.name) {
            let mut figures = lister.figures(index);
            if function.is_kernel {
                let request = lister.request_for(function);
                lister.add_launch(index, &request, &mut figures);
                let kept = |asked: &_| KernelRecord::kept(cache?, &bytes, &cubin, function, asked);
                records.decide(&mut figures, &request, kept);
            }
            if let Some((metadata, path)) = lister.metadata_of(function).zip(path)
                && let Some(kernel) = &mut figures.kernel
            {
                kernel.triton = Some(Box::new(metadata.specialization(path)));
            }
            listed.functions.push(figures);
        } else if function.is_kernel {
            listed.unselected.push(function.name.clone());
        }
    }
    Ok(listed)
}

/// Returns the PTX that the cubin was assembled from, if that is in its fat binary or in Triton's cache.
fn source_of(
    file: &BinaryFile,
    image: &Image,
    cubin: &Cubin,
    triton: Option<&Metadata>,
    options: &Options,
) -> Option<Arc<MadeFrom>> {
    let recorded_flags = cubin.header.ptxas_flags.clone();
    let Some(fatbin) = image.fatbin else {
        let path = file.path.as_ref()?.with_extension("ptx");
        let flags = triton.map(Metadata::ptxas_flags).or(recorded_flags).unwrap_or_default();
        let is_origin = triton.is_some() || options.has_ptx_beside;
        return (is_origin && path.is_file()).then(|| Arc::new(MadeFrom::Beside { path, flags }));
    };
    let is_origin = |other: &&Image| {
        other.kind == ImageKind::Ptx && other.gpu.as_deref().and_then(capability) == cubin.header.virtual_architecture
    };
    let siblings = file.images[fatbin..].iter().take_while(|other| other.fatbin == Some(fatbin));
    // `compute_90` and `compute_90a` have one number, and the cubin's own letter tells which it was.
    let ptx = siblings.filter(is_origin).min_by_key(|other| other.gpu != image.gpu)?;
    Some(Arc::new(MadeFrom::Embedded {
        flags: recorded_flags.unwrap_or_else(|| ptx.ptxas_flags.clone()),
        ptx: ptx.clone(),
    }))
}

struct Lister<'a> {
    cubin: &'a Cubin,
    module: Arc<Container>,
    source: Option<Arc<MadeFrom>>,
    sm: Option<Multiprocessor>,
    triton: Option<Metadata>,
    launches: &'a Launches,
    request: &'a Request,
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
            barriers: function.claims.barriers,
            stack_frame: match function.stack {
                Stack::Bytes(bytes) => bytes,
                Stack::NotGiven | Stack::Unbounded => function.frame,
            },
            spill_stores: spills.unwrap_or_default().stores,
            spill_loads: spills.unwrap_or_default().loads,
            awaits_callees: cubin.awaits_callees(index),
        };
        let shipped = Shipped {
            reserved_shared,
            knows_spills: spills.is_some(),
            is_stack_unbounded: function.stack == Stack::Unbounded,
            is_relocatable: cubin.is_relocatable,
        };
        let kernel = KernelFigures { static_shared: Some(shared - reserved_shared), ..KernelFigures::default() };
        FunctionFigures {
            index,
            name: function.name.clone(),
            module: Arc::clone(&self.module),
            source: self.source.clone(),
            virtual_figures: None,
            physical: Physical::Shipped { resources, shipped },
            kernel: function.is_kernel.then_some(kernel),
            machine: None,
        }
    }

    fn metadata_of(&self, function: &Function) -> Option<&Metadata> {
        self.triton.as_ref().filter(|metadata| metadata.name == function.name)
    }

    fn request_for(&self, function: &Function) -> KernelRequest {
        let by_warp = || Some(self.launches.get(&function.name)?.within(bounds_of(function)));
        let launched = self.metadata_of(function).and_then(Metadata::launch).or_else(by_warp);
        let gpu = self.module.gpu.as_deref().and_then(|gpu| gpu.parse().ok());
        self.request.launched_kernel(&function.name, gpu, launched.as_ref())
    }

    /// Adds the block, the dynamic shared memory and the occupancy of the kernel at `index`.
    fn add_launch(&self, index: usize, request: &KernelRequest, figures: &mut FunctionFigures) {
        let function = &self.cubin.functions[index];
        figures.kernel = Some(KernelFigures {
            static_shared: figures.static_shared(),
            // A cubin does not record whether a kernel uses dynamic shared memory. One that does has a section for it.
            dynamic_shared: DynamicShared::new(request.dynamic_shared, function.shared.is_some()),
            register_cap: function.register_cap,
            outside_callees: self.outside_callees(index),
            ..KernelFigures::launched(bounds_of(function), request)
        });
        add_residency(figures, self.sm, function.claims, self.wanted.detail);
    }

    fn outside_callees(&self, index: usize) -> Vec<String> {
        if !self.cubin.is_relocatable {
            return Vec::new();
        }
        self.cubin.with_callees(index).iter().flat_map(|function| function.outside_callees.clone()).collect()
    }

    fn unlinked(&self, index: usize) -> Unlinked {
        let own = &self.cubin.functions[index];
        let hungriest = self.cubin.with_callees(index).into_iter().max_by_key(|function| function.registers);
        let hungriest = hungriest.filter(|callee| callee.registers > own.registers).unwrap_or(own);
        Unlinked {
            gpu: self.module.gpu.clone(),
            name: own.name.clone(),
            hungriest: (hungriest.name.clone(), hungriest.registers),
            outside_callees: self.outside_callees(index),
        }
    }
}

fn bounds_of(kernel: &Function) -> LaunchBounds {
    let block = |size: Option<[u32; 3]>| size.and_then(|[x, y, z]| BlockSize::new(x, y, z).ok());
    LaunchBounds {
        required: block(kernel.required_block),
        is_in_assembly: kernel.required_block.is_some(),
        maximum: block(kernel.largest_block),
        ..LaunchBounds::default()
    }
}
