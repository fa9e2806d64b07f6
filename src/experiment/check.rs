//! This module reads everything that a kernel of the manifest names, and checks it against the compiled kernel.

use toml::Spanned;

use super::job_folder::Files;
use super::launches::{self, Launch};
use super::manifest::{Kernel, Manifest};
use super::{arguments, buffers, job};
use crate::pipeline::{self, Input, Options, Request};
use crate::ptx::Program;
use crate::symbols::is_named;
use crate::target::Processor;
use crate::{Error, toolchain};

/// A kernel of the manifest, with everything that it names read and checked.
pub(super) struct CheckedKernel<'a> {
    pub kernel: &'a Kernel,
    pub input: Input,
    /// The options that select this kernel in `input` and compile it for the manifest's GPU.
    pub options: Options,
    /// The kernel's symbol in the PTX.
    pub entry: String,
    pub arguments: Vec<job::Argument>,
    pub buffers: Vec<job::Buffer>,
    /// The contents of the buffers that have no recipe.
    pub input_files: Files,
    pub launches: Vec<Launch>,
}

/// Checks the kernel `listed`. Of `tools`, only the choice of programs and their time limit matter.
pub(super) fn check<'a>(
    manifest: &Manifest,
    listed: &'a Spanned<Kernel>,
    tools: &Options,
) -> Result<CheckedKernel<'a>, Error> {
    let kernel = listed.get_ref();
    let (input, mut options) = read_source(manifest, kernel, tools)?;

    // The PTX has the kernel's symbol, and its parameters as the driver will see them.
    let compiled = pipeline::compile(&input, &options, &Request::default(), &mut [], &|_, _, _| {})?;
    let program = Program::parse(&compiled.text);
    let entry = find_entry(manifest, kernel, &program)?;
    let parameters = program.parameters(&entry).unwrap_or_default();
    options.function = Some(entry.clone());

    let arguments = arguments::encode(manifest, kernel, &parameters)?;
    let (buffers, input_files) = prepare_buffers(manifest, listed, &arguments)?;
    let launches = launches::of_kernel(manifest, listed)?;
    Ok(CheckedKernel { kernel, input, options, entry, arguments, buffers, input_files, launches })
}

/// Returns the kernel's PTX or IR, and the options that compile it. CUDA source goes through clang first.
fn read_source(manifest: &Manifest, kernel: &Kernel, tools: &Options) -> Result<(Input, Options), Error> {
    let source = manifest.resolve(kernel.source.get_ref());
    // CUDA source is read here too, so that a missing file is reported at its line of the manifest.
    let mut input = Input::read(&source).map_err(|error| manifest.mistake(&kernel.source, error))?;
    let mut options =
        Options { gpu: Some(Processor::Nvidia(manifest.gpu)), llc_flags: kernel.llc_flags.clone(), ..tools.clone() };

    if source.extension().is_some_and(|extension| extension == "cu") {
        let device_code = toolchain::cuda_to_ir(&source, manifest.gpu, &kernel.clang_flags, tools.timeout)?;
        input = Input::from_bytes(source.display().to_string(), device_code.ir);
        options.llc_flags.insert(0, format!("-mattr={}", device_code.ptx_feature));
    }
    Ok((input, options))
}

/// Returns the symbol of the one kernel in `program` that the manifest means.
fn find_entry(manifest: &Manifest, kernel: &Kernel, program: &Program) -> Result<String, Error> {
    let wanted = kernel.entry.as_ref().unwrap_or(&kernel.name);
    let matching: Vec<&str> = program.kernels().filter(|symbol| is_named(symbol, wanted)).collect();
    if let [entry] = matching[..] {
        return Ok(entry.to_owned());
    }

    let all: Vec<&str> = program.kernels().collect();
    let message = format!("`{wanted}` must name one of its kernels, which are {}; set `entry`", all.join(", "));
    Err(manifest.mistake(&kernel.source, message))
}

/// Returns the kernel's buffers as a job describes them, and the files of those that have no recipe.
fn prepare_buffers(
    manifest: &Manifest,
    listed: &Spanned<Kernel>,
    arguments: &[job::Argument],
) -> Result<(Vec<job::Buffer>, Files), Error> {
    let mut descriptions = Vec::new();
    let mut files = Files::new();
    for (index, (name, buffer)) in listed.get_ref().buffers.iter().enumerate() {
        let is_passed = arguments.iter().flat_map(|argument| &argument.pointers).any(|pointer| pointer.buffer == index);
        if !is_passed {
            return Err(manifest.mistake(buffer, format!("no argument is the buffer `{name}`")));
        }

        let prepared = buffers::prepare(name, buffer.get_ref(), manifest)
            .map_err(|reason| manifest.mistake(buffer, format!("buffer `{name}`: {reason}")))?;
        descriptions.push(prepared.description);
        if let Some(contents) = prepared.contents {
            files.insert(job::input_file(index), contents);
        }
    }

    if !descriptions.iter().any(|buffer| buffer.output) {
        return Err(manifest.mistake(listed, "no buffer has `output = true`, so there would be nothing to compare"));
    }
    Ok((descriptions, files))
}
