//! This module reads what `ptxas -v` prints. For each kernel, the log has lines such as these:
//!
//! ```text
//! ptxas info    : Compiling entry function 'flux' for 'sm_80'
//! ptxas info    : Function properties for flux
//!     0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads
//! ptxas info    : Used 46 registers, used 1 barriers, 16384 bytes smem
//! ```

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::Regex;
use serde::{Deserialize, Serialize};

use crate::diagnostic::Flag;
use crate::sass::Cubin;
use crate::target::nvptx::occupancy::Claims;

/// The resources that ptxas gave one kernel, its callees included.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Resources {
    pub registers: u32,
    pub static_shared: u64,
    /// Older versions of ptxas do not report barriers, and then this is 0.
    pub barriers: u32,
    pub stack_frame: u32,
    pub spill_stores: u32,
    pub spill_loads: u32,
    /// The kernel has callees that only the linker will add. Their barriers are not among `barriers`.
    pub awaits_callees: bool,
}

impl Resources {
    /// Returns the bytes that its spills store and load.
    pub fn spill_bytes(&self) -> u32 {
        self.spill_stores + self.spill_loads
    }

    /// Corrects the claims that were read from the code. ptxas works out more barrier numbers than regroom does, and it
    /// reads `module asm` too.
    pub fn claims(&self, read: Claims) -> Claims {
        let is_complete = self.barriers > 0 && !self.awaits_callees;
        let barriers = if is_complete { self.barriers } else { self.barriers.max(read.barriers) };
        Claims { barriers, ..read }
    }
}

/// The log of a run that succeeded.
#[derive(Default)]
pub(super) struct Log {
    /// A kernel's entry includes the callees that were compiled into it. Any other function's entry is its own.
    pub functions: BTreeMap<String, Resources>,
    pub warnings: Vec<String>,
}

impl Log {
    /// Reads the log. `cubin` tells which functions have code of their own.
    pub fn parse(text: &str, cubin: &Cubin) -> Self {
        let mut log = Self::default();
        let mut kernel = "";
        // The subject is the function that the next figures are charged to.
        let mut subject = "";
        for line in text.lines() {
            let (level, message) = level_and_message(line);
            if level.contains("warning") || performance_code(message).is_some() {
                log.warnings.push(message.to_owned());
            } else if let Some(rest) = message.strip_prefix("Compiling entry function '") {
                kernel = rest.split('\'').next().unwrap_or(rest);
                subject = kernel;
            } else if let Some(function) = message.strip_prefix("Function properties for ") {
                subject = if cubin.function(function).is_some() { function } else { kernel };
            } else if !subject.is_empty() {
                add_figures(message, log.functions.entry(subject.to_owned()).or_default());
            }
        }
        log
    }
}

/// A line such as `ptxas info    : Used 8 registers` has a level before its colon and a message after it.
fn level_and_message(line: &str) -> (&str, &str) {
    let (level, message) = line.split_once(" : ").unwrap_or(("", line));
    (level, message.trim())
}

/// Returns the `C7512` of `(C7512) Potential Performance Loss: …`. Only warnings of lost performance have a code.
pub(crate) fn performance_code(message: &str) -> Option<&str> {
    let (code, _) = message.strip_prefix('(')?.split_once(')')?;
    if code.starts_with('C') { Some(code) } else { None }
}

fn add_figures(message: &str, resources: &mut Resources) {
    static FIGURE: LazyLock<Regex> = LazyLock::new(|| {
        let names = "registers|barriers|smem|stack frame|cumulative stack|spill stores|spill loads";
        Regex::new(&format!(r"(-?\d+) (?:bytes )?({names})")).expect("valid pattern")
    });

    for found in FIGURE.captures_iter(message) {
        // Under the spilling pragma ptxas can report a negative number of bytes, which counts as 0.
        let number: u32 = found[1].parse().unwrap_or(0);
        match &found[2] {
            "registers" => resources.registers = number,
            "barriers" => resources.barriers = number,
            "smem" => resources.static_shared = number.into(),
            "spill stores" => resources.spill_stores += number,
            "spill loads" => resources.spill_loads += number,
            // The two names that remain both give a size of the stack.
            _ => resources.stack_frame = resources.stack_frame.max(number),
        }
    }
}

/// Returns the first error in the log of a failed run. Where the log tells which flags would help, they are added.
pub(super) fn rejection(log: &str) -> Option<String> {
    static NEWER_GPU: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"requires \.target sm_(\d+) or higher").expect("valid pattern"));
    static GPU_WITHOUT_SUFFIX: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"not supported on \.target 'sm_(9\d|1\d\d)'").expect("valid pattern"));
    static NEWER_PTX: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"requires PTX ISA \.version (\d+\.\d)").expect("valid pattern"));

    let complaint = log.lines().find(|line| line.contains("error") || line.contains("fatal"))?;
    let mut reason = level_and_message(complaint).1.to_owned();

    if let Some(capability) = highest_number(&NEWER_GPU, log) {
        reason += &format!("; give {} sm_{capability} or later", Flag("mcpu"));
    } else if let Some(capability) = highest_number(&GPU_WITHOUT_SUFFIX, log) {
        reason += &format!("; if it was written for this very GPU, give {} sm_{capability}a", Flag("mcpu"));
    }
    if let Some(version) = highest_number(&NEWER_PTX, log) {
        reason += &format!("; give llc that version with `-- -mattr=+ptx{version}`");
    }
    Some(reason)
}

/// What ptxas has against one kernel of a module.
pub(crate) enum Objection {
    StaticShared {
        kernel: String,
        bytes: u64,
        most: u64,
    },
    /// It does not say which kernel has the pragma for spilling to shared memory.
    Pragma,
    /// One instruction of `function` needs more registers than the cap.
    BelowFloor {
        function: String,
        cap: u32,
        floor: u32,
    },
    Callee {
        kernel: String,
        cap: u32,
        callee: String,
        registers: u32,
    },
}

pub(super) fn objection(complaint: &str) -> Option<Objection> {
    let fields = |pattern: &str| {
        let found = Regex::new(pattern).expect("valid pattern").captures(complaint)?;
        Some(found.iter().skip(1).flatten().map(|field| field.as_str()).collect::<Vec<_>>())
    };
    let hexadecimal = |digits| u64::from_str_radix(digits, 16).ok();

    let shared = r"function '(.+)' uses too much shared data \(0x(\w+) bytes, 0x(\w+) max";
    if let Some([kernel, bytes, most]) = fields(shared).as_deref() {
        let kernel = (*kernel).to_owned();
        return Some(Objection::StaticShared { kernel, bytes: hexadecimal(bytes)?, most: hexadecimal(most)? });
    }
    let floor = r"Insufficient registers \((\d+)\) .* in function (\S+)\. .* target of (\d+)";
    if let Some([cap, function, floor]) = fields(floor).as_deref() {
        let function = (*function).to_owned();
        return Some(Objection::BelowFloor { function, cap: cap.parse().ok()?, floor: floor.parse().ok()? });
    }
    let callee = r"function '(.+)' with max regcount of (\d+) calls function '(.+)' with regcount of (\d+)";
    if let Some([kernel, cap, callee, registers]) = fields(callee).as_deref() {
        let (kernel, callee) = ((*kernel).to_owned(), (*callee).to_owned());
        return Some(Objection::Callee { kernel, cap: cap.parse().ok()?, callee, registers: registers.parse().ok()? });
    }
    complaint.contains(crate::ptx::SPILLING_PRAGMA).then_some(Objection::Pragma)
}

/// Returns whether a complaint is about ptxas itself, as `(C7907) Internal compiler error` is.
pub(super) fn is_crash(complaint: &str) -> bool {
    let complaint = complaint.to_ascii_lowercase();
    ["internal compiler error", "internal error", "memory allocation failure"]
        .iter()
        .any(|words| complaint.contains(words))
}

/// Returns whether the reason for a rejection lies with the machine, as a full disk does, and not the input.
pub(crate) fn is_mishap(reason: &str) -> bool {
    let reason = reason.to_ascii_lowercase();
    ["allocation failure", "could not", "cannot open"].iter().any(|words| reason.contains(words))
}

/// Returns the highest number that `pattern` captures. A version loses its dot, as it does in llc's `+ptx87`.
fn highest_number(pattern: &Regex, log: &str) -> Option<u32> {
    pattern.captures_iter(log).filter_map(|found| found[1].replace('.', "").parse().ok()).max()
}
