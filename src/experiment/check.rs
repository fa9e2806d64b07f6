//! Reads all that a kernel of the manifest names, and checks it against the kernel itself.

use std::collections::BTreeMap;

use toml::Spanned;

use super::manifest::{Kernel, Manifest};
use super::{arguments, job};
use crate::pipeline::{self, Input, Options, Request};
use crate::ptx::Program;
use crate::shared::Size;
use crate::symbols::is_named;
use crate::target::BlockSize;
use crate::{Error, toolchain};

/// Contents by file name.
pub(super) type Files = BTreeMap<String, Vec<u8>>;

/// A kernel of the manifest, with everything that it names read and checked.
pub(super) struct Checked<'a> {
    pub kernel: &'a Kernel,
    pub input: Input,
    pub options: Options,
    pub entry: String,
    pub arguments: Vec<job::Argument>,
    pub buffers: Vec<job::Buffer>,
    /// The buffers that have no recipe.
    pub files: Files,
    pub launches: Vec<Launch>,
}

#[derive(Clone, Copy)]
pub(super) struct Launch {
    pub grid: [u32; 3],
    pub block: BlockSize,
    pub dynamic_shared: u32,
}

pub(super) fn check<'a>(
    manifest: &Manifest,
    listed: &'a Spanned<Kernel>,
    tools: &Options,
) -> Result<Checked<'a>, Error> {
    let kernel = listed.get_ref();
    let source = manifest.resolve(kernel.source.get_ref());
    let mut input = Input::read(&source).map_err(|error| manifest.mistake(&kernel.source, error))?;
    let mut options = Options {
        gpu: Some(crate::target::Processor::Nvidia(manifest.gpu)),
        llc_flags: kernel.llc_flags.clone(),
        ..tools.clone()
    };
    if source.extension().is_some_and(|extension| extension == "cu") {
        let (ir, feature) = toolchain::cuda_to_ir(&source, manifest.gpu, &kernel.clang_flags, tools.timeout)?;
        input = Input::from_bytes(source.display().to_string(), ir);
        options.llc_flags.insert(0, format!("-mattr={feature}"));
    }
    let program =
        Program::parse(&pipeline::compile(&input, &options, &Request::default(), &mut [], &|_, _, _| {})?.text);
    let wanted = kernel.entry.as_ref().unwrap_or(&kernel.name);
    let [entry] = program.kernels().filter(|symbol| is_named(symbol, wanted)).collect::<Vec<_>>()[..] else {
        let all: Vec<&str> = program.kernels().collect();
        return Err(manifest.mistake(
            &kernel.source,
            format!("`{wanted}` must name one of its kernels, which are {}; set `entry`", all.join(", ")),
        ));
    };
    let arguments = arguments::encode(manifest, kernel, &program.parameters(entry).unwrap_or_default())?;

    let (mut buffers, mut files) = (Vec::new(), Files::new());
    for (index, (name, buffer)) in kernel.buffers.iter().enumerate() {
        if !arguments.iter().flat_map(|argument| &argument.pointers).any(|&(_, used)| used == index) {
            return Err(manifest.mistake(buffer, format!("no argument is the buffer `{name}`")));
        }
        let (described, contents) = buffer
            .get_ref()
            .describe(name, manifest)
            .map_err(|why| manifest.mistake(buffer, format!("buffer `{name}`: {why}")))?;
        buffers.push(described);
        files.extend(contents.map(|contents| (job::input_file(index), contents)));
    }
    if !kernel.buffers.values().any(|buffer| buffer.get_ref().output) {
        return Err(manifest.mistake(listed, "no buffer has `output = true`, so there would be nothing to compare"));
    }
    options.function = Some(entry.to_owned());
    Ok(Checked {
        kernel,
        input,
        options,
        entry: entry.to_owned(),
        arguments,
        buffers,
        files,
        launches: launches(manifest, listed)?,
    })
}

fn launches(manifest: &Manifest, listed: &Spanned<Kernel>) -> Result<Vec<Launch>, Error> {
    let kernel = listed.get_ref();
    let swept = &kernel.sweep.as_ref().unwrap_or(&manifest.contents.sweep).blocks;
    let launch = |given| {
        let [x, y, z] = manifest.dimensions(given)?;
        let block = BlockSize::new(x, y, z).map_err(|error| manifest.mistake(given, error))?;
        let grid = match (&kernel.grid, &kernel.threads) {
            (Some(grid), None) if !swept.is_empty() => {
                return Err(manifest.mistake(grid, "a sweep of block sizes needs `threads` instead of `grid`"));
            }
            (Some(grid), None) => manifest.dimensions(grid)?,
            (None, Some(threads)) => {
                let total = manifest.dimensions(threads)?;
                if total.iter().zip([x, y, z]).any(|(total, size)| total % size != 0) {
                    return Err(manifest.mistake(threads, format!("this is not a whole number of blocks of {block}")));
                }
                [total[0] / x, total[1] / y, total[2] / z]
            }
            _ => return Err(manifest.mistake(listed, "give either `grid` or `threads`")),
        };
        let dynamic = |size: &Spanned<toml::Value>| {
            let text = size.get_ref().as_str().map_or_else(|| size.get_ref().to_string(), String::from);
            let bytes = Size::parse(&text).and_then(|size| u32::try_from(size.bytes(block.threads())).ok());
            bytes.ok_or_else(|| manifest.mistake(size, "expected bytes, as 4096 or \"4*threads\""))
        };
        Ok(Launch { grid, block, dynamic_shared: kernel.dynamic_shared.as_ref().map_or(Ok(0), dynamic)? })
    };
    if swept.is_empty() { std::slice::from_ref(&kernel.block) } else { swept }.iter().map(launch).collect()
}
