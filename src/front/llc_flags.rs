//! This file settles the target, the GPU and llc's flags, from what the user gives and what the module says.

use super::format::{self, Format};
use crate::Error;
use crate::ir::Hints;
use crate::request::{Input, Options};
use crate::target::nvptx::gpu::Gpu;
use crate::target::{Processor, Target, amdgpu, nvptx};

/// These flags would take the stop, or the output, out of regroom's hands.
const RESERVED_FLAGS: [&str; 8] =
    ["o", "x", "stop-after", "stop-before", "start-after", "start-before", "run-pass", "passes"];

/// The user's flags for llc, followed by those that regroom adds.
#[derive(Clone, Default)]
pub(super) struct LlcFlags(Vec<String>);

impl LlcFlags {
    pub fn new(given: &[String]) -> Result<Self, Error> {
        let flags = Self(given.to_vec());
        if let Some(name) = RESERVED_FLAGS.iter().find(|name| flags.value(name).is_some()) {
            return Err(Error::input(format!(
                "llc cannot be given -{name}: regroom chooses where it stops and writes"
            )));
        }
        Ok(flags)
    }

    pub fn as_slice(&self) -> &[String] {
        &self.0
    }

    /// Returns the features in every `-mattr`, in order.
    pub fn features(&self) -> impl Iterator<Item = &str> {
        self.values("mattr").into_iter().flat_map(|list| list.split(','))
    }

    pub fn is_unoptimised(&self) -> bool {
        let level = self.0.iter().rfind(|flag| flag.starts_with("-O"));
        level.is_some_and(|level| level.ends_with('0'))
    }

    /// Makes llc skip AMDGPU's passes on IR.
    pub fn start_at_selection(&mut self) {
        self.0.push(format!("-start-before={}", amdgpu::SELECTOR));
    }

    /// Returns the GPU that the user has named, to regroom or to llc.
    pub fn asked_processor(&self, options: &Options) -> Result<Option<Processor>, Error> {
        if let Some(id) = &options.target_id {
            return Err(Error::input(format!(
                "`{id}` can pick only machine code; for IR, name one GPU like gfx90a, and give features such as xnack \
                 to llc with -mattr"
            )));
        }
        let Some(name) = self.value("mcpu") else {
            return Ok(options.gpu);
        };
        let in_flags: Processor = name.parse()?;
        if let Some(in_options) = options.gpu
            && in_options != in_flags
        {
            return Err(Error::input(format!("--mcpu says {in_options}, but llc's flags say {in_flags}")));
        }
        Ok(Some(in_flags))
    }

    /// Returns the triple and its target. Where neither the flags nor the module name one, a flag is added.
    pub fn choose_triple(
        &mut self,
        input: &Input,
        hints: &Hints,
        asked: Option<Processor>,
    ) -> Result<(String, Target), Error> {
        let named = self.value("mtriple").or(self.value("march")).or(hints.triple.as_deref());
        if let Some(triple) = named
            && !triple.starts_with("unknown")
        {
            let target = Target::of_triple(triple).ok_or_else(|| format::wrong_triple(triple))?;
            return Ok((triple.to_owned(), target));
        }

        let target = infer_target(input, hints, asked);
        self.0.push(format!("-mtriple={}", target.usual_triple()));
        Ok((target.usual_triple().to_owned(), target))
    }

    /// Returns the GPU to compile for, and adds the flags that tell llc. `None` leaves the choice to llc.
    pub fn choose_processor(
        &mut self,
        hints: &Hints,
        asked: Option<Processor>,
        target: Target,
        options: &Options,
    ) -> Result<Option<Processor>, Error> {
        if let Some(asked) = asked
            && asked.target() != target
        {
            return Err(Error::input(format!("it is IR for {}, which {asked} cannot run", target.usual_triple())));
        }
        if options.exact_flags || self.value("mcpu").is_some() {
            return Ok(asked);
        }
        let Some(processor) = asked.or_else(|| newest_named_processor(hints, target)) else {
            return Ok(None);
        };
        self.0.push(format!("-mcpu={processor}"));

        // On NVPTX llc ignores the IR's attributes for both. The PTX version belongs with the GPU that the IR names.
        if let Processor::Nvidia(gpu) = processor
            && asked.is_none()
            && self.value("mattr").is_none()
            && let Some(version) = usable_ptx_version(hints, gpu)
        {
            self.0.push(format!("-mattr=+ptx{version}"));
        }
        Ok(Some(processor))
    }

    /// Returns the value of the last flag called `name`, which is the one that llc obeys.
    fn value(&self, name: &str) -> Option<&str> {
        self.values(name).pop()
    }

    /// Returns the value of each `-name=value` or `-name value`.
    fn values(&self, name: &str) -> Vec<&str> {
        let mut values = Vec::new();
        for (index, flag) in self.0.iter().enumerate() {
            if !flag.starts_with('-') {
                continue;
            }
            let Some(rest) = flag.trim_start_matches('-').strip_prefix(name) else { continue };
            if rest.is_empty() {
                values.push(self.0.get(index + 1).map_or("", String::as_str));
            } else if let Some(value) = rest.strip_prefix('=') {
                values.push(value);
            }
        }
        values
    }
}

fn infer_target(input: &Input, hints: &Hints, asked: Option<Processor>) -> Target {
    if hints.has_amdgpu_kernel || is_amdgpu_mir(input) {
        return Target::Amdgpu;
    }
    let named = hints.cpus.iter().find_map(|cpu| cpu.parse().ok());
    named.or(asked).map_or(Target::Nvptx, Processor::target)
}

/// MIR without its IR shows its target in the fields or the registers of its first function.
fn is_amdgpu_mir(input: &Input) -> bool {
    const MOST_SEARCHED: usize = 1 << 20;
    let start = &input.bytes[..input.bytes.len().min(MOST_SEARCHED)];
    let has = |register: &str| memchr::memmem::find(start, register.as_bytes()).is_some();
    Format::of(input) == Format::Mir && (has("$exec") || has("$vgpr") || has("$sgpr"))
}

/// A linked library may name an older GPU than the kernels do, so the newest counts.
fn newest_named_processor(hints: &Hints, target: Target) -> Option<Processor> {
    let named = hints.cpus.iter().filter_map(|cpu| cpu.parse::<Processor>().ok());
    named.filter(|processor| processor.target() == target).max_by_key(|processor| processor.generation())
}

/// Returns the newest version of PTX that the module names, if llc can write that for `gpu`.
fn usable_ptx_version(hints: &Hints, gpu: Gpu) -> Option<u32> {
    let newest = hints.features.iter().filter_map(|feature| nvptx::ptx_version(feature)).max();
    newest.filter(|version| (gpu.oldest_ptx()..=nvptx::NEWEST_PTX).contains(version))
}
