//! What ptxas made of a module, from its `-v` log and its binary.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::Regex;

use super::cubin::{Cubin, Traffic};
use crate::target::nvptx::occupancy::Claims;

/// What ptxas gave one kernel, its callees included.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Resources {
    pub registers: u32,
    pub static_shared: u64,
    /// Older versions of ptxas do not say, and then this is 0.
    pub barriers: u32,
    pub stack_frame: u32,
    pub spill_stores: u32,
    pub spill_loads: u32,
    /// Whether it has callees that only the linker will add, whose barriers are not among `barriers`.
    pub awaits_callees: bool,
}

impl Resources {
    /// Corrects what was read from the code: ptxas works out more barrier numbers, and it reads `module asm` too.
    pub fn claims(&self, read: Claims) -> Claims {
        let is_complete = self.barriers > 0 && !self.awaits_callees;
        Claims { barriers: if is_complete { self.barriers } else { self.barriers.max(read.barriers) }, ..read }
    }
}

/// ptxas's word on one kernel.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Measured {
    pub resources: Resources,
    pub traffic: Traffic,
    pub warnings: Vec<String>,
}

impl Measured {
    /// The warnings of lost performance that it has and `before` has not, such as that `wgmma` is serialised.
    ///
    /// They are told apart by their codes, since their words name lines of the PTX, which any rewrite moves.
    pub fn added_warnings(&self, before: &Self) -> Vec<&str> {
        let mut known: Vec<&str> = before.warnings.iter().filter_map(|warning| performance_code(warning)).collect();
        let mut added = Vec::new();
        for warning in &self.warnings {
            let Some(code) = performance_code(warning) else { continue };
            match known.iter().position(|&other| other == code) {
                Some(position) => _ = known.swap_remove(position),
                None => added.push(warning.as_str()),
            }
        }
        added
    }
}

/// The `C7512` of `(C7512) Potential Performance Loss: …`. Only such warnings have a code.
pub(crate) fn performance_code(message: &str) -> Option<&str> {
    let (code, _) = message.strip_prefix('(')?.split_once(')')?;
    code.starts_with('C').then_some(code)
}

/// What regroom itself knows of a kernel, where ptxas leaves something to the linker.
pub(crate) struct Linkage<'a> {
    /// The functions that may run beneath it.
    pub callees: Vec<&'a str>,
    pub static_shared: u64,
}

pub(crate) struct Assembled {
    pub binary: Vec<u8>,
    /// Whether it was built for debugging, which turns most optimisation off.
    pub is_debug: bool,
    cubin: Cubin,
    /// Each kernel with the callees that were compiled into it, and each other function alone.
    functions: BTreeMap<String, Resources>,
    warnings: Vec<String>,
}

impl Assembled {
    /// `None` if the binary is none of ptxas's.
    pub(super) fn new(log: &str, binary: Vec<u8>, is_debug: bool) -> Option<Self> {
        let cubin = Cubin::read(&binary)?;
        let (mut functions, mut warnings) = (BTreeMap::<String, Resources>::new(), Vec::new());
        let (mut kernel, mut subject) = ("", "");
        for line in log.lines() {
            let (level, message) = split_level(line);
            if level.contains("warning") || performance_code(message).is_some() {
                warnings.push(message.to_owned());
            } else if let Some(rest) = message.strip_prefix("Compiling entry function '") {
                kernel = rest.split('\'').next().unwrap_or(rest);
                subject = kernel;
            } else if let Some(function) = message.strip_prefix("Function properties for ") {
                subject = if cubin.functions.contains_key(function) { function } else { kernel };
            } else if !subject.is_empty() {
                add_figures(message, functions.entry(subject.to_owned()).or_default());
            }
        }
        Some(Self { binary, is_debug, cubin, functions, warnings })
    }

    pub fn is_relocatable(&self) -> bool {
        self.cubin.is_relocatable
    }

    pub fn has_kernel(&self, name: &str) -> bool {
        self.functions.contains_key(name)
    }

    /// The figures that the kernel has once it is linked with its callees.
    pub fn kernel(&self, name: &str, linkage: &Linkage<'_>) -> Option<Measured> {
        let (mut resources, mut traffic) = (*self.functions.get(name)?, self.cubin.functions.get(name)?.traffic);
        for &callee in linkage.callees.iter().filter(|&&callee| callee != name) {
            let Some(code) = self.cubin.functions.get(callee) else { continue };
            let own = self.functions.get(callee).copied().unwrap_or_default();
            traffic += code.traffic;
            resources.awaits_callees = self.is_relocatable();
            resources.registers = resources.registers.max(code.registers);
            resources.stack_frame = resources.stack_frame.max(own.stack_frame);
            resources.spill_stores += own.spill_stores;
            resources.spill_loads += own.spill_loads;
        }
        if self.is_relocatable() {
            // The linker places the arrays that are declared outside the kernel.
            resources.static_shared = resources.static_shared.max(linkage.static_shared);
        }

        let mut warnings = Vec::new();
        for warning in &self.warnings {
            let words = warning.split(|c: char| !(c.is_ascii_alphanumeric() || matches!(c, '_' | '$' | '%')));
            let named: Vec<&str> = words.filter(|&word| self.functions.contains_key(word)).collect();
            let is_its_own =
                named.is_empty() || named.iter().any(|word| *word == name || linkage.callees.contains(word));
            if is_its_own && !warnings.contains(warning) {
                warnings.push(warning.clone());
            }
        }
        Some(Measured { resources, traffic, warnings })
    }
}

/// Splits a line such as `ptxas info    : Used 8 registers` at its colon.
fn split_level(line: &str) -> (&str, &str) {
    let (level, message) = line.split_once(" : ").unwrap_or(("", line));
    (level, message.trim())
}

fn add_figures(message: &str, resources: &mut Resources) {
    static FIGURE: LazyLock<Regex> = LazyLock::new(|| {
        let names = "registers|barriers|smem|stack frame|cumulative stack|spill stores|spill loads";
        Regex::new(&format!(r"(-?\d+) (?:bytes )?({names})")).expect("valid pattern")
    });
    for found in FIGURE.captures_iter(message) {
        // Under the spilling pragma ptxas can report a negative number of bytes.
        let number: u32 = found[1].parse().unwrap_or(0);
        match &found[2] {
            "registers" => resources.registers = number,
            "barriers" => resources.barriers = number,
            "smem" => resources.static_shared = number.into(),
            "spill stores" => resources.spill_stores += number,
            "spill loads" => resources.spill_loads += number,
            _ => resources.stack_frame = resources.stack_frame.max(number),
        }
    }
}

/// The first error in the log of a failed run, with the flags that would cure it if its words tell.
pub(super) fn rejection(log: &str) -> Option<String> {
    static VERSION: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"requires PTX ISA \.version (\d+)\.(\d)").expect("valid pattern"));
    static NEWER_GPU: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"requires \.target sm_(\d+) or higher").expect("valid pattern"));
    static PLAIN_GPU: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"not supported on \.target 'sm_(9\d|1\d\d)'").expect("valid pattern"));
    let complaint = log.lines().find(|line| line.contains("error") || line.contains("fatal"))?;
    let mut reason = split_level(complaint).1.to_owned();

    let highest = |pattern: &Regex| {
        let digits = |found: regex::Captures<'_>| found.iter().skip(1).flatten().map(|part| part.as_str()).collect();
        pattern.captures_iter(log).map(digits).filter_map(|digits: String| digits.parse::<u32>().ok()).max()
    };
    if let Some(capability) = highest(&NEWER_GPU) {
        reason += &format!("; give --mcpu sm_{capability} or later");
    } else if let Some(capability) = highest(&PLAIN_GPU) {
        reason += &format!("; if it was written for this very GPU, give --mcpu sm_{capability}a");
    }
    if let Some(version) = highest(&VERSION) {
        reason += &format!("; give llc that version with `-- -mattr=+ptx{version}`");
    }
    Some(reason)
}
