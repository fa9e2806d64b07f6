//! The record says what was asked of each kernel of a module, and what came of it. `analyze` reads it back.
//!
//! A module in which a kernel was rewritten carries its record as JSON, packed with zstd, in a global variable that
//! nothing refers to. ptxas drops sections and functions that it has no use for, but it keeps variables, and so does
//! nvlink. The variable is private and comes last. Any other would move the slots through which kernels find their own
//! variables, and so change their machine code. Only the slots of the driver's functions may come later, and move.
//!
//! Any other module must stay as it is. The drop-in keeps its record in the cache, under each kernel's machine code.

use std::collections::BTreeMap;
use std::io::Read;
use std::sync::LazyLock;

use regex::Regex;
use serde::{Deserialize, Serialize};

use super::compiled::{Compiled, CompiledKernel};
use super::demotion::{Figures, Outcome, SecondBody, Tried};
use crate::diagnostic::{Diagnostic, DiagnosticKind};
use crate::request::{KernelRequest, Request};
use crate::sass::{self, Cubin, Function};
use crate::search::Goal;
use crate::target::{BlockSize, Processor};
use crate::toolchain::{Cache, fingerprint};

/// The variable's name goes on with the version, and with a digest that keeps it apart from other modules' records.
const STEM: &str = "__regroom_record_";
const VERSION: &str = "v1_";
const MOST_UNPACKED_BYTES: u64 = 64 << 20;

/// What was decided for each kernel that has a goal or an overlay, by the kernel's symbol.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Record(pub BTreeMap<String, KernelRecord>);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct KernelRecord {
    pub asked: Asked,
    /// It is `None` if the kernel was left alone.
    pub change: Option<Change>,
    /// Why the goal led to no build. An overlay may have been made all the same.
    pub reason: Option<String>,
    /// The goal could not be pursued or reached, as opposed to needing no change.
    pub has_failed: bool,
}

/// A kernel's goal and launch, under the keys of `regroom.toml`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Asked {
    pub block: Option<[u32; 3]>,
    pub usual_block: Option<[u32; 3]>,
    pub dynamic_shared: Option<u32>,
    pub opts_in: bool,
    pub goal: Option<OpenGoal>,
    pub max_regs: Option<u32>,
    pub blocks_per_sm: Option<u32>,
    pub build: Option<String>,
    pub overlay: bool,
}

/// A goal that names no figure.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum OpenGoal {
    Auto,
    NoSpills,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Change {
    /// The candidate that won, unless the kernel was only overlaid.
    pub build: Option<String>,
    pub cap: Option<u32>,
    pub overlaid: bool,
    pub before: Usage,
    pub after: Usage,
    pub second_body: Option<SecondBody>,
}

/// What a kernel takes of the GPU. A figure is `None` if ptxas was not asked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Usage {
    pub registers: Option<u32>,
    pub spills: Option<u32>,
    pub static_shared: Option<u64>,
}

impl Asked {
    /// Returns `None` for a kernel that has neither a goal nor an overlay.
    pub fn of(request: &KernelRequest) -> Option<Self> {
        let mut asked = Self {
            block: request.stated_block().map(BlockSize::dimensions),
            usual_block: request.usual_block.map(BlockSize::dimensions),
            dynamic_shared: request.dynamic_shared,
            opts_in: request.opts_in,
            overlay: request.overlay,
            ..Self::default()
        };
        match request.goal {
            Some(Goal::MaxRegisters(cap)) => asked.max_regs = Some(cap),
            Some(Goal::BlocksPerSm(blocks)) => asked.blocks_per_sm = Some(blocks),
            Some(Goal::Auto) => asked.goal = Some(OpenGoal::Auto),
            Some(Goal::NoSpills) => asked.goal = Some(OpenGoal::NoSpills),
            Some(Goal::Exactly { cap, candidate, .. }) => {
                (asked.max_regs, asked.build) = (Some(cap), Some(candidate.to_string()));
            }
            // The settings have no key for these goals, and the change has its cap and its build.
            Some(Goal::Steps(_) | Goal::StepsDown(_) | Goal::Arrays) => {}
            None if request.overlay => {}
            None => return None,
        }
        Some(asked)
    }
}

impl Record {
    /// Returns the record of a module that was compiled for `gpu` under `request`.
    pub fn of(compiled: &Compiled, request: &Request, gpu: Option<Processor>) -> Self {
        let is_left_alone = |warning: &&Diagnostic| warning.kind == DiagnosticKind::LeftAlone;
        let left_alone = compiled.warnings.iter().filter(is_left_alone);
        let failures: BTreeMap<&str, &str> =
            left_alone.filter_map(|warning| Some((warning.kernel.as_deref()?, &*warning.message))).collect();

        let mut record = Self::default();
        for kernel in &compiled.kernels {
            let Some(asked) = Asked::of(&request.kernel(&kernel.name, gpu)) else { continue };
            let change = change_of(kernel);
            let (reason, has_failed) = match (&kernel.demotion, failures.get(kernel.name.as_str())) {
                (_, Some(&failure)) => (Some(failure.to_owned()), true),
                (Some(outcome), _) if outcome.chosen().is_some() => (None, false),
                (Some(outcome), _) => {
                    // A tuned build is all that its entry asks for, and `auto` can weigh nothing without ptxas.
                    let is_blind = asked.goal.is_some() && outcome.untouched.is_none();
                    (Some(outcome.notes.join("; ")), asked.build.is_some() || is_blind)
                }
                (None, _) if change.is_some() => (None, false),
                (None, _) if matches!(gpu, Some(Processor::Amd(_))) => match asked.goal {
                    Some(OpenGoal::NoSpills) => (Some("it spills nothing to scratch".to_owned()), false),
                    _ => (Some("`no-spills` is the one goal on AMDGPU".to_owned()), true),
                },
                (None, _) => (Some("an overlay would save it no shared memory".to_owned()), false),
            };
            record.0.insert(kernel.name.clone(), KernelRecord { asked, change, reason, has_failed });
        }
        record
    }

    /// Returns the record of a module that is left alone as a whole, in which so much was `asked` of each kernel.
    pub fn of_failure(asked: &BTreeMap<String, Asked>, reason: &str) -> Self {
        let failed = |asked: &Asked| KernelRecord {
            asked: asked.clone(),
            change: None,
            reason: Some(reason.to_owned()),
            has_failed: true,
        };
        Self(asked.iter().map(|(kernel, asked)| (kernel.clone(), failed(asked))).collect())
    }

    /// Adds the record to the module's `ptx`, if any kernel was rewritten.
    pub fn append_to(&self, ptx: &mut String) {
        if self.0.values().all(|kernel| kernel.change.is_none()) {
            return;
        }
        let json = serde_json::to_string(self).expect("every key is a string");
        let packed = zstd::encode_all(json.as_bytes(), 0).expect("nothing fails between two buffers");
        let numbers: Vec<String> = packed.iter().map(u8::to_string).collect();
        let name = format!("{STEM}{VERSION}{}", &fingerprint(&json)[..16]);
        // A module that is rewritten a second time keeps its first record.
        if !ptx.contains(&name) {
            *ptx += "\n// What regroom did to this module. `regroom analyze --decisions` reads it.\n";
            *ptx += &format!(".global .align 1 .b8 {name}[{}] = {{{}}};\n", packed.len(), numbers.join(", "));
        }
    }

    /// Returns the records in a module's text. One is `None` if it is damaged, or of another version.
    pub fn all_in_ptx(ptx: &str) -> Vec<Option<Self>> {
        static DECLARATION: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(&format!(r"(?-u)({STEM}\w+)\[\d+\]\s*=\s*\{{([\d,\s]*)\}}")).expect("the pattern is valid")
        });
        let read = |found: regex::Captures<'_>| {
            let bytes: Option<Vec<u8>> = found[2].split(',').map(|number| number.trim().parse().ok()).collect();
            Self::unpack(&found[1], &bytes?)
        };
        if ptx.contains(STEM) { DECLARATION.captures_iter(ptx).map(read).collect() } else { Vec::new() }
    }

    /// Does the same for a cubin. A linked one has the records of all its objects.
    pub fn all_in_cubin(cubin: &[u8]) -> Vec<Option<Self>> {
        sass::variables_named(cubin, STEM).into_iter().map(|(name, bytes)| Self::unpack(name, bytes)).collect()
    }

    fn unpack(name: &str, packed: &[u8]) -> Option<Self> {
        name.split_once(STEM)?.1.strip_prefix(VERSION)?;
        let mut json = Vec::new();
        zstd::Decoder::with_buffer(packed).ok()?.take(MOST_UNPACKED_BYTES).read_to_end(&mut json).ok()?;
        serde_json::from_slice(&json).ok()
    }

    /// Keeps the record of a module that was not rewritten. `bytes` is the cubin that ptxas has made of that module.
    pub fn keep(&self, cache: &Cache, bytes: &[u8]) {
        let Ok(cubin) = Cubin::read(bytes) else { return };
        for (kernel, record) in &self.0 {
            if let Some(function) = cubin.function(kernel) {
                let digest = sass::code_digest(bytes, function, cubin.is_relocatable);
                cache.store(&cache_key(&cubin, function, &digest, &record.asked), record);
            }
        }
    }
}

impl KernelRecord {
    /// Returns what [`Record::keep`] has kept for this very code and request. `cubin` was read from `bytes`.
    pub fn kept(cache: &Cache, bytes: &[u8], cubin: &Cubin, kernel: &Function, asked: &Asked) -> Option<Self> {
        let load =
            |was_linked| cache.load(&cache_key(cubin, kernel, &sass::code_digest(bytes, kernel, was_linked), asked));
        load(false).or_else(|| load(true))
    }
}

fn cache_key(cubin: &Cubin, kernel: &Function, digest: &str, asked: &Asked) -> String {
    format!("record {:?}", (&kernel.name, cubin.header.architecture, digest, asked))
}

fn change_of(kernel: &CompiledKernel) -> Option<Change> {
    if let Some(moved) = &kernel.spills_in_lds {
        let [before, after] = moved.spilled_words.map(|words| Usage { spills: Some(4 * words), ..usage(None) });
        let build = Some("spills to LDS".to_owned());
        return Some(Change { build, cap: None, overlaid: false, before, after, second_body: None });
    }
    let outcome = kernel.demotion.as_ref();
    let chosen = outcome.and_then(Outcome::chosen);
    let overlay = kernel.overlay.as_ref().filter(|overlay| overlay.arrays.iter().any(|array| array.pool.is_some()));
    if chosen.is_none() && overlay.is_none() {
        return None;
    }

    let mut before = usage(outcome.and_then(|outcome| outcome.untouched.as_ref()));
    // The search starts from the kernel as it is once it is overlaid.
    if let Some(overlay) = overlay {
        before.static_shared = Some(overlay.bytes[0]);
    }
    Some(Change {
        build: chosen.map(|chosen| chosen.candidate.to_string()),
        cap: chosen.and(outcome).and_then(|outcome| Some(outcome.limits?.registers)),
        overlaid: overlay.is_some(),
        second_body: chosen.and_then(Tried::second_body),
        before,
        after: Usage { static_shared: Some(kernel.static_shared), ..usage(outcome.and_then(Outcome::final_figures)) },
    })
}

fn usage(figures: Option<&Figures>) -> Usage {
    let resources = figures.map(|figures| figures.measured.resources);
    Usage {
        registers: resources.map(|resources| resources.registers),
        spills: resources.map(|resources| resources.spill_bytes()),
        static_shared: resources.map(|resources| resources.static_shared),
    }
}
