//! A manifest is the TOML file that describes an experiment. `docs/experiments.md` explains each of its keys.
//!
//! A value that may turn out to be wrong is `Spanned`, so that the mistake can be reported at its line.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::num::{NonZeroU8, NonZeroU32};
use std::path::{Path, PathBuf};

use serde::Deserialize;
use toml::Spanned;

use super::job::recipe::{Element, Fill};
use super::plan::{L2, Tolerance, Variant};
use crate::Error;
use crate::request::toml_file;
use crate::target::nvptx::gpu::Gpu;

const VERSION: u32 = 1;
const MOST_RUNS: usize = 10_000;
const DEFAULT_REPEATS: NonZeroU32 = NonZeroU32::new(21).unwrap();

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ManifestFile {
    version: Spanned<u32>,
    gpu: Spanned<toml::Value>,
    #[serde(default)]
    pub sweep: Sweep,
    #[serde(default)]
    pub timing: Timing,
    #[serde(default, rename = "simulator")]
    pub simulators: Vec<Spanned<Simulator>>,
    #[serde(default, rename = "variant")]
    pub own_variants: Vec<Spanned<OwnVariant>>,
    #[serde(rename = "kernel")]
    pub kernels: Vec<Spanned<Kernel>>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Sweep {
    pub auto: bool,
    pub no_spills: bool,
    /// Each goal here is a number of occupancy steps above the untouched kernel, so 1 is the next step.
    pub steps: Vec<NonZeroU8>,
    pub max_regs: Vec<u32>,
    pub blocks_per_sm: Vec<u32>,
    pub blocks: Vec<Spanned<Dimensions>>,
    pub variants: Option<Vec<Variant>>,
}

impl Sweep {
    /// Returns how many runs the sweep makes of one kernel on one config, the untouched ones included.
    fn runs(&self, own_variants: usize) -> usize {
        let mut goals = self.steps.len() + self.max_regs.len() + self.blocks_per_sm.len() + usize::from(self.no_spills);
        if self.auto || goals == 0 {
            goals += 1;
        }
        let variants = match &self.variants {
            Some(listed) => listed.len(),
            None => Variant::ALL.len() - 1,
        };

        let runs_per_block_size = goals.saturating_mul(variants + own_variants).saturating_add(1);
        runs_per_block_size.saturating_mul(self.blocks.len().max(1))
    }
}

#[derive(Clone, Copy, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Timing {
    pub warm_up: u32,
    pub repeats: NonZeroU32,
    pub l2: L2,
}

impl Default for Timing {
    fn default() -> Self {
        Self { warm_up: 3, repeats: DEFAULT_REPEATS, l2: L2::Warm }
    }
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Simulator {
    pub name: Option<String>,
    /// The config's folder, or its name under the simulator's `configs/tested-cfgs`.
    pub config: String,
    #[serde(default)]
    pub functional: bool,
    /// An option with a list of values is swept.
    #[serde(default)]
    pub options: BTreeMap<String, toml::Value>,
}

impl Simulator {
    /// Returns the config's name in the results.
    pub fn label(&self) -> &str {
        self.name.as_ref().unwrap_or(&self.config)
    }

    /// Returns how many configs the lists among its options make.
    pub fn count(&self) -> usize {
        self.options.values().filter_map(toml::Value::as_array).map(Vec::len).fold(1, usize::saturating_mul)
    }

    /// Returns a config for each combination of the swept values, which it has in its name.
    pub fn combinations(&self) -> Vec<Self> {
        let mut all = vec![self.clone()];
        for (option, value) in &self.options {
            let Some(values) = value.as_array() else { continue };
            for earlier in std::mem::take(&mut all) {
                for value in values {
                    let mut combined = earlier.clone();
                    combined.name = Some(format!("{}, {option}={}", earlier.label(), unquoted(value)));
                    combined.options.insert(option.clone(), value.clone());
                    all.push(combined);
                }
            }
        }
        all
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Kernel {
    pub name: String,
    pub source: Spanned<PathBuf>,
    pub entry: Option<String>,
    pub compiler: Option<FrontEnd>,
    #[serde(default)]
    pub clang_flags: Vec<String>,
    #[serde(default)]
    pub nvcc_flags: Vec<String>,
    #[serde(default)]
    pub llc_flags: Vec<String>,
    pub grid: Option<Spanned<Dimensions>>,
    /// The total number of threads. It is given instead of `grid`, which then follows from each block size.
    pub threads: Option<Spanned<Dimensions>>,
    pub block: Spanned<Dimensions>,
    pub dynamic_shared: Option<Spanned<toml::Value>>,
    #[serde(default)]
    pub slab: SlabKind,
    pub args: Arguments,
    #[serde(default)]
    pub buffers: BTreeMap<String, Spanned<Buffer>>,
    /// The contents of the module's `__constant__` and `__device__` variables.
    #[serde(default)]
    pub variables: BTreeMap<String, Spanned<Buffer>>,
    #[serde(default)]
    pub before: Vec<Spanned<ExtraLaunch>>,
    #[serde(default)]
    pub after: Vec<Spanned<ExtraLaunch>>,
    #[serde(default)]
    pub timed: Timed,
    pub tolerance: Option<Tolerance>,
    pub sweep: Option<Sweep>,
    #[serde(default, rename = "variant")]
    pub own_variants: Vec<Spanned<OwnVariant>>,
}

impl Kernel {
    /// Returns the buffers and then the variables. A job knows each by its place in this order.
    pub fn data(&self) -> impl Iterator<Item = (&String, &Spanned<Buffer>)> {
        self.buffers.iter().chain(&self.variables)
    }

    pub fn steps(&self) -> impl Iterator<Item = &Spanned<ExtraLaunch>> {
        self.before.iter().chain(&self.after)
    }
}

pub(super) type Arguments = Spanned<Vec<Spanned<ArgumentValue>>>;

/// Another launch from the same source, over the same buffers.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ExtraLaunch {
    pub entry: Spanned<String>,
    pub grid: Option<Spanned<Dimensions>>,
    pub threads: Option<Spanned<Dimensions>>,
    pub block: Option<Spanned<Dimensions>>,
    pub dynamic_shared: Option<Spanned<toml::Value>>,
    pub args: Arguments,
}

/// A variant that the user builds in a way of their own. Its flags come after the kernel's.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct OwnVariant {
    pub name: String,
    pub source: Option<Spanned<PathBuf>>,
    pub compiler: Option<FrontEnd>,
    pub clang_flags: Vec<String>,
    pub nvcc_flags: Vec<String>,
    pub llc_flags: Vec<String>,
    pub ptxas_flags: Vec<String>,
    /// A program and its arguments, which makes the variant's PTX.
    pub command: Vec<String>,
    /// The variables of the variant's own that are saved after the run.
    pub collect: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum FrontEnd {
    Clang,
    Nvcc,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Timed {
    #[default]
    Kernel,
    All,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum SlabKind {
    #[default]
    Static,
    Dynamic,
}

#[derive(Clone, Deserialize)]
#[serde(untagged, expecting = "a positive number, or a list of up to three")]
pub(super) enum Dimensions {
    One(u32),
    Several(Vec<u32>),
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum ArgumentValue {
    Buffer(String),
    Struct(Vec<ArgumentValue>),
    I8(i8),
    U8(u8),
    I16(i16),
    U16(u16),
    I32(i32),
    U32(u32),
    I64(i64),
    U64(u64),
    F16(f64),
    Bf16(f64),
    F32(f32),
    F64(f64),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Buffer {
    #[serde(rename = "type")]
    pub element: Element,
    pub count: Option<usize>,
    pub fill: Option<Fill>,
    pub file: Option<PathBuf>,
    pub seed: Option<u64>,
    pub min: Option<f64>,
    pub max: Option<f64>,
    #[serde(default)]
    pub output: bool,
}

pub(super) struct Manifest {
    pub path: PathBuf,
    pub text: String,
    pub gpu: Gpu,
    pub contents: ManifestFile,
}

impl Manifest {
    /// Reads a manifest, and makes the checks that need no other file.
    pub fn read(path: &Path) -> Result<Self, Error> {
        let manifest = Self::parse(path, toml_file::read_text(path, "the manifest")?)?;
        manifest.check_names()?;
        manifest.check_number_of_runs()?;
        Ok(manifest)
    }

    /// Returns the error for a mistake in the value `at`, with that value's place in the file.
    pub fn mistake<T>(&self, at: &Spanned<T>, message: impl Display) -> Error {
        toml_file::mistake(&self.path, &self.text, at.span().start, message)
    }

    /// Resolves a path that the manifest gives, which is relative to the manifest's folder.
    pub fn resolve(&self, path: impl AsRef<Path>) -> PathBuf {
        self.path.parent().unwrap_or(Path::new("")).join(path)
    }

    /// Returns the kernel's own sweep, or else the manifest's.
    pub fn sweep_of<'a>(&'a self, kernel: &'a Kernel) -> &'a Sweep {
        kernel.sweep.as_ref().unwrap_or(&self.contents.sweep)
    }

    /// Returns the manifest's own variants, and then the kernel's.
    pub fn own_variants_of<'a>(&'a self, kernel: &'a Kernel) -> impl Iterator<Item = &'a Spanned<OwnVariant>> {
        self.contents.own_variants.iter().chain(&kernel.own_variants)
    }

    fn parse(path: &Path, text: String) -> Result<Self, Error> {
        let contents: ManifestFile = toml::from_str(&text).map_err(|error| {
            toml_file::mistake(path, &text, error.span().unwrap_or_default().start, error.message())
        })?;

        if *contents.version.get_ref() != VERSION {
            let message = format!("this regroom reads manifests of version {VERSION}");
            return Err(toml_file::mistake(path, &text, contents.version.span().start, message));
        }

        let gpu_name = unquoted(contents.gpu.get_ref());
        let gpu = gpu_name
            .parse::<Gpu>()
            .map_err(|error| toml_file::mistake(path, &text, contents.gpu.span().start, error))?;
        Ok(Self { path: path.to_owned(), text, gpu, contents })
    }

    /// The results tell kernels apart by their names, and likewise simulators and variants.
    fn check_names(&self) -> Result<(), Error> {
        self.check_unique("kernel", &self.contents.kernels, |kernel| &kernel.name)?;
        self.check_unique("simulator", &self.contents.simulators, Simulator::label)?;
        for kernel in &self.contents.kernels {
            self.check_unique("variant", self.own_variants_of(kernel.get_ref()), |variant| &variant.name)?;
            for listed in self.own_variants_of(kernel.get_ref()) {
                let name = &listed.get_ref().name;
                if name.trim().is_empty() || Variant::ALL.iter().any(|ours| ours.name() == name) {
                    return Err(self.mistake(listed, "give this variant a `name` that none of regroom's has"));
                }
            }
        }
        Ok(())
    }

    fn check_unique<'a, T: 'a>(
        &self,
        kind: &str,
        tables: impl IntoIterator<Item = &'a Spanned<T>>,
        name_of: fn(&T) -> &str,
    ) -> Result<(), Error> {
        let mut seen = BTreeSet::new();
        for table in tables {
            let name = name_of(table.get_ref());
            if !seen.insert(name) {
                let message = format!("another {kind} is named `{name}`; give this one a `name` of its own");
                return Err(self.mistake(table, message));
            }
        }
        Ok(())
    }

    fn check_number_of_runs(&self) -> Result<(), Error> {
        let mut configs: usize = 0;
        for simulator in &self.contents.simulators {
            if simulator.get_ref().count() == 0 {
                return Err(self.mistake(simulator, "an option has an empty list of values"));
            }
            configs = configs.saturating_add(simulator.get_ref().count());
        }

        let mut runs: usize = 0;
        for kernel in &self.contents.kernels {
            let own_variants = self.own_variants_of(kernel.get_ref()).count();
            let runs_of_kernel = self.sweep_of(kernel.get_ref()).runs(own_variants).saturating_mul(configs.max(1));
            runs = runs.saturating_add(runs_of_kernel);
            if runs > MOST_RUNS {
                let message = format!("the sweeps come to {runs} runs by here, over the limit of {MOST_RUNS}");
                return Err(self.mistake(kernel, message));
            }
        }
        Ok(())
    }
}

/// Returns a value as text, so that `80` and `"80"` mean the same.
pub(super) fn unquoted(value: &toml::Value) -> String {
    match value {
        toml::Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}
