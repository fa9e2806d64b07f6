//! The TOML file that describes an experiment.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::ops::Range;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use toml::Spanned;

use super::Variant;
use super::buffers::Buffer;
use crate::Error;
use crate::target::nvptx::gpu::Gpu;

const VERSION: u32 = 1;
const MOST_RUNS: usize = 10_000;
const MOST_BYTES: u64 = 16 << 20;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Contents {
    version: Spanned<u32>,
    gpu: Spanned<toml::Value>,
    #[serde(default)]
    pub sweep: Sweep,
    #[serde(default)]
    pub timing: Timing,
    #[serde(default, rename = "simulator")]
    pub simulators: Vec<Spanned<Simulator>>,
    #[serde(rename = "kernel")]
    pub kernels: Vec<Spanned<Kernel>>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Sweep {
    pub auto: bool,
    /// Occupancy steps above the untouched kernel's: 1 is the next.
    pub steps: Vec<std::num::NonZeroU8>,
    pub max_regs: Vec<u32>,
    pub blocks_per_sm: Vec<u32>,
    pub blocks: Vec<Spanned<Dimensions>>,
    pub variants: Option<Vec<Variant>>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Timing {
    pub warm_up: u32,
    pub repeats: std::num::NonZeroU32,
}

impl Default for Timing {
    fn default() -> Self {
        Self { warm_up: 3, repeats: std::num::NonZeroU32::MIN.saturating_add(20) }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Simulator {
    pub name: Option<String>,
    /// A name under the simulator's `configs/tested-cfgs`, or a folder.
    pub config: String,
    #[serde(default)]
    pub functional: bool,
    #[serde(default)]
    pub options: BTreeMap<String, toml::Value>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Kernel {
    pub name: String,
    pub source: Spanned<PathBuf>,
    pub entry: Option<String>,
    #[serde(default)]
    pub clang_flags: Vec<String>,
    #[serde(default)]
    pub llc_flags: Vec<String>,
    pub grid: Option<Spanned<Dimensions>>,
    /// Instead of `grid`, which then follows from each block size.
    pub threads: Option<Spanned<Dimensions>>,
    pub block: Spanned<Dimensions>,
    pub dynamic_shared: Option<Spanned<toml::Value>>,
    pub args: Spanned<Vec<Spanned<Argument>>>,
    #[serde(default)]
    pub buffers: BTreeMap<String, Spanned<Buffer>>,
    pub tolerance: Option<Tolerance>,
    pub sweep: Option<Sweep>,
}

#[derive(Clone, Deserialize)]
#[serde(untagged, expecting = "a positive number, or a list of up to three")]
pub(super) enum Dimensions {
    One(u32),
    Several(Vec<u32>),
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Argument {
    Buffer(String),
    Struct(Vec<Argument>),
    I8(i8),
    U8(u8),
    I16(i16),
    U16(u16),
    I32(i32),
    U32(u32),
    I64(i64),
    U64(u64),
    F32(f32),
    F64(f64),
}

/// A float passes if it is within `absolute + relative * |reference|`.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Tolerance {
    pub absolute: f64,
    pub relative: f64,
}

pub(super) struct Manifest {
    pub path: PathBuf,
    pub text: String,
    pub gpu: Gpu,
    pub contents: Contents,
}

impl Manifest {
    pub fn read(path: &Path) -> Result<Self, Error> {
        let mut bytes = Vec::new();
        let read = std::fs::File::open(path).and_then(|file| file.take(MOST_BYTES + 1).read_to_end(&mut bytes));
        if read.map_err(|error| Error::input(format!("cannot read {}: {error}", path.display())))? as u64 > MOST_BYTES {
            return Err(Error::input(format!("{} is over the limit of 16 MiB for a manifest", path.display())));
        }
        // What is not UTF-8 is most likely in a comment, and anywhere else it will be reported with its place.
        let text = String::from_utf8_lossy(&crate::text::normalized(&bytes)).into_owned();
        let at = |span: Range<usize>, message: &str| located(path, &text, span, message);
        let contents: Contents =
            toml::from_str(&text).map_err(|error| at(error.span().unwrap_or_default(), error.message()))?;
        if *contents.version.get_ref() != VERSION {
            return Err(at(contents.version.span(), &format!("this regroom reads manifests of version {VERSION}")));
        }
        let gpu = contents.gpu.get_ref();
        let gpu = gpu
            .as_str()
            .map_or_else(|| gpu.to_string(), String::from)
            .parse()
            .map_err(|error: Error| at(contents.gpu.span(), &error.to_string()))?;
        let kernels = contents.kernels.iter().map(|kernel| ("kernel", kernel.get_ref().name.as_str(), kernel.span()));
        let simulators =
            contents.simulators.iter().map(|simulator| ("simulator", simulator.get_ref().label(), simulator.span()));
        let mut seen = BTreeSet::new();
        if let Some((kind, name, span)) = kernels.chain(simulators).find(|(kind, name, _)| !seen.insert((*kind, *name)))
        {
            return Err(at(span, &format!("another {kind} is named `{name}`; give this one a `name` of its own")));
        }
        let mut runs = 0_usize;
        for kernel in &contents.kernels {
            let sweep = kernel.get_ref().sweep.as_ref().unwrap_or(&contents.sweep);
            runs = runs.saturating_add(sweep.runs().saturating_mul(contents.simulators.len().max(1)));
            if runs > MOST_RUNS {
                return Err(at(
                    kernel.span(),
                    &format!("the sweeps come to {runs} runs by here, over the limit of {MOST_RUNS}"),
                ));
            }
        }
        Ok(Self { path: path.to_owned(), gpu, contents, text })
    }

    /// A mistake in the manifest, with its place.
    pub fn mistake<T>(&self, at: &Spanned<T>, message: impl std::fmt::Display) -> Error {
        located(&self.path, &self.text, at.span(), &message.to_string())
    }

    /// Paths are relative to the manifest.
    pub fn resolve(&self, path: impl AsRef<Path>) -> PathBuf {
        self.path.parent().unwrap_or(Path::new("")).join(path)
    }

    pub fn dimensions(&self, given: &Spanned<Dimensions>) -> Result<[u32; 3], Error> {
        let sizes = match given.get_ref() {
            Dimensions::One(size) => &[*size][..],
            Dimensions::Several(sizes) => sizes,
        };
        if !(1..=3).contains(&sizes.len()) || sizes.contains(&0) {
            return Err(self.mistake(given, "expected a positive number, or a list of up to three"));
        }
        Ok([0, 1, 2].map(|axis| sizes.get(axis).copied().unwrap_or(1)))
    }
}

impl Sweep {
    /// For one kernel on one config, with the untouched ones.
    fn runs(&self) -> usize {
        let goals = (usize::from(self.auto) + self.steps.len() + self.max_regs.len() + self.blocks_per_sm.len()).max(1);
        let variants = self.variants.as_ref().map_or(Variant::ALL.len() - 1, Vec::len);
        goals.saturating_mul(variants).saturating_add(1).saturating_mul(self.blocks.len().max(1))
    }
}

impl Simulator {
    pub fn label(&self) -> &str {
        self.name.as_ref().unwrap_or(&self.config)
    }
}

fn located(path: &Path, text: &str, span: Range<usize>, message: &str) -> Error {
    Error::input(format!("{}:{}", path.display(), crate::mir::ParseError::at(text, span.start, message.trim_end())))
}
