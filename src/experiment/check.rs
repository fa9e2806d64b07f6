//! This module reads everything that a kernel of the manifest names, and checks it against the compiled kernel.

use toml::Spanned;

use super::binding::Binding;
use super::buffers::{self, Prepared};
use super::launches::{self, LaunchConfig};
use super::manifest::{Kernel, Manifest};
use super::source::KernelSource;
use crate::Error;
use crate::pipeline;
use crate::request::{Input, Options, Rewriting};

/// A kernel of the manifest, with everything that it names read and checked.
pub(super) struct CheckedKernel<'a> {
    pub kernel: &'a Kernel,
    pub input: Input,
    /// The options that compile `input` for the manifest's GPU.
    pub options: Options,
    pub binding: Binding,
    /// These are in the order of [`Kernel::data`].
    pub data: Vec<Prepared>,
}

/// A kernel in whose part of the manifest there is no mistake.
pub(super) struct Checked<'a> {
    pub kernel: &'a Kernel,
    pub launches: Vec<LaunchConfig>,
    /// The error says why its source does not compile.
    pub compiled: Result<CheckedKernel<'a>, Error>,
}

/// Checks the kernel `listed`. Of `tools`, only the choice of programs and their time limit matter.
pub(super) fn check<'a>(
    manifest: &Manifest,
    listed: &'a Spanned<Kernel>,
    tools: &Options,
) -> Result<Checked<'a>, Error> {
    let kernel = listed.get_ref();
    let source = KernelSource::new(manifest, kernel, None);
    source.check(listed)?;
    for variant in manifest.own_variants_of(kernel) {
        KernelSource::new(manifest, kernel, Some(variant.get_ref())).check(variant)?;
    }
    let launches = launches::of_kernel(manifest, listed)?;

    // The PTX has the kernel's symbol, and its parameters as the driver will see them.
    let (input, options, ptx) = match compile(&source, tools) {
        Ok(compiled) => compiled,
        Err(error) => return Ok(Checked { kernel, launches, compiled: Err(error) }),
    };
    let binding = Binding::new(manifest, kernel, &ptx)?;
    for &launch in &launches {
        for (step, call) in kernel.steps().zip(&binding.steps) {
            launches::of_step(manifest, kernel, step, (call.entry == binding.call.entry).then_some(launch))?;
        }
    }

    let data = prepare_data(manifest, listed, &binding)?;
    Ok(Checked { kernel, launches, compiled: Ok(CheckedKernel { kernel, input, options, binding, data }) })
}

/// Returns the source as PTX or IR, the options that compile that, and the PTX that they give.
pub(super) fn compile(source: &KernelSource<'_>, tools: &Options) -> Result<(Input, Options, String), Error> {
    let (input, options) = source.build(tools)?;
    let compiled = pipeline::compile(&input, &options, &Rewriting::default(), &mut [], &|_, _, _| {})?.compiled;
    Ok((input, options, compiled.text))
}

fn prepare_data(manifest: &Manifest, listed: &Spanned<Kernel>, binding: &Binding) -> Result<Vec<Prepared>, Error> {
    let kernel = listed.get_ref();
    let mut data = Vec::new();
    for (index, (name, buffer)) in kernel.buffers.iter().enumerate() {
        let mut pointers = binding.calls().flat_map(|call| &call.arguments).flat_map(|argument| &argument.pointers);
        if !pointers.any(|pointer| pointer.buffer == index) {
            return Err(manifest.mistake(buffer, format!("no argument is the buffer `{name}`")));
        }
        let prepared = buffers::prepare(name, buffer.get_ref(), None, manifest);
        data.push(prepared.map_err(|reason| manifest.mistake(buffer, format!("buffer `{name}`: {reason}")))?);
    }

    for ((name, buffer), variable) in kernel.variables.iter().zip(&binding.variables) {
        let mistake = |reason: Error| manifest.mistake(buffer, format!("variable `{name}`: {reason}"));
        let prepared = buffers::prepare(name, buffer.get_ref(), Some(variable.bytes), manifest).map_err(mistake)?;
        variable.check_room(prepared.bytes).map_err(mistake)?;
        data.push(prepared);
    }

    if !data.iter().any(|prepared| prepared.description.output) {
        return Err(manifest.mistake(listed, "no buffer has `output = true`, so there would be nothing to compare"));
    }
    Ok(data)
}
