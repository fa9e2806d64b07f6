//! These checks hold regroom's figures against those of llc and ptxas. None uses regroom's own reading of PTX.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::sync::LazyLock;

use regex::Regex;
use regroom::Target;
use regroom::analysis::Analysis;
use regroom::mir::{Function, InstrId, Module, VReg};
use serde_json::{Value, json};

use crate::common::*;

/// Compares the register counts with those in the PTX that `llc` prints. Returns the number of functions.
pub fn check_counts(llc: &str, module: &str, flags: &str) -> usize {
    let ptx = run(llc, &format!("{flags} {module} -o -")).ok();
    let bodies = ptx.split("// -- End function").filter(|text| text.contains("// -- Begin function"));
    let expected: Vec<Value> = bodies.map(counts_in_ptx).collect();

    let report = regroom(&format!("analyze {module} --llc {llc} --ptxas none --format json -- {flags}")).json();
    let functions = array(&report["functions"]);
    assert_eq!(functions.len(), expected.len(), "{module}");
    for (ours, theirs) in functions.iter().zip(&expected) {
        let ours = json!({"name": ours["name"], "registers": ours["registers"], "declared": ours["declared"]});
        assert_eq!(&ours, theirs, "{llc} {flags} {module}");
    }
    expected.len()
}

/// Returns the name of one function, the registers in its instructions, and the sizes in its `.reg` lines.
fn counts_in_ptx(function: &str) -> Value {
    static NAME: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\.(?:entry|func)\s+(?:\([^)]*\)\s*)?([^\s(]+)").unwrap());
    static DECLARATION: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"^\t\.reg \.(?<class>\w+) \t(?<prefix>%[a-z]+)<(?<size>\d+)>;").unwrap());
    static REGISTER: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?<prefix>%[a-z]+)\d+\b").unwrap());

    let code: Vec<&str> = function.lines().map(|line| line.split("//").next().unwrap()).collect();
    let mut class_of_prefix = HashMap::new();
    let mut declared = BTreeMap::new();
    let mut used = BTreeMap::<String, BTreeSet<String>>::new();
    for line in &code {
        if let Some(found) = DECLARATION.captures(line) {
            class_of_prefix.insert(found["prefix"].to_owned(), found["class"].to_owned());
            declared.insert(found["class"].to_owned(), found["size"].parse::<u32>().unwrap());
        }
        for found in REGISTER.captures_iter(line) {
            if let Some(class) = class_of_prefix.get(&found["prefix"]) {
                used.entry(class.clone()).or_default().insert(found[0].to_owned());
            }
        }
    }
    let used: BTreeMap<_, _> = used.into_iter().map(|(class, names)| (class, names.len())).collect();

    // Declarations of other functions may come first, so the name is the last one before the body.
    let code = code.join("\n");
    let (header, _) = code.split_once("\n{\n").unwrap();
    let name = &NAME.captures_iter(header).last().unwrap()[1];
    json!({"name": name, "registers": used, "declared": declared})
}

/// Compares live sets and pressure with LLVM's `print<live-intervals>`. Returns the number of instructions.
pub fn check_liveness(llc: &str, mir: &str) -> usize {
    // llc cannot read all that it prints: its verifier rejects some, and block names lack their quotes.
    let unverified = mir.replace("failedISel:      false", "failedISel:      true").replace(".first block:", ":");
    let printed = pipe(llc, "-x mir -mcpu=sm_80 -passes=print<live-intervals> -o /dev/null", &unverified);
    assert_eq!(printed.code, Some(0), "{}", printed.stderr);

    let dumps: Vec<&str> = printed.stderr.split("********** INTERVALS **********\n").skip(1).collect();
    let module = Module::parse(mir).unwrap();
    assert_eq!(dumps.len(), module.functions().len());
    module.functions().iter().zip(dumps).map(|(function, dump)| check_function_liveness(function, dump)).sum()
}

fn check_function_liveness(function: &Function, dump: &str) -> usize {
    static NUMBERED_LINE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?m)^(\d+B)\t").unwrap());

    let (intervals, listing) = dump.split_once("RegMasks:").unwrap();
    let mut intervals = LiveIntervals::parse(intervals);
    // The listing gives a slot to each block, and to each instruction that is not debug information.
    let mut slots = NUMBERED_LINE.captures_iter(listing).map(|found| slot(&found[1]));

    let analysis = Analysis::new(function, Target::Nvptx).unwrap();
    let operands = function.instrs().flat_map(|(_, instr)| instr.operands());
    let registers = operands.filter_map(|operand| operand.register());
    let units_of: HashMap<usize, u32> =
        registers.map(|register| (register.index(), analysis.class(register).unwrap().units())).collect();
    let units = |live: &[usize]| live.iter().map(|register| units_of[register]).sum::<u32>();

    let mut compared = 0;
    for (block, contents) in function.blocks() {
        let name = format!("{} bb.{}", function.name(), contents.number());
        let mut before = intervals.advance_to(slots.next().unwrap());
        assert_eq!(indices(analysis.live_in(block)), before, "into {name}");

        // `live_after` walks the block, so long blocks are sampled.
        let sample_every = contents.instrs().len() / 64 + 1;
        for (index, instr) in contents.instrs().iter().enumerate() {
            if instr.is_debug() {
                continue;
            }
            let at = InstrId { block, index };
            let start = slots.next().unwrap();
            let with_results = intervals.advance_to(start + REGISTER_SLOT);
            let after = intervals.advance_to(start + DEAD_SLOT);

            assert_eq!(analysis.pressure(at).units(), units(&before).max(units(&with_results)), "{name}: {instr}");
            if index % sample_every == 0 {
                assert_eq!(indices(&analysis.live_after(function, at)), after, "{name}: after {instr}");
            }
            before = after;
            compared += 1;
        }
        assert_eq!(indices(analysis.live_out(block)), before, "out of {name}");
    }
    assert!(slots.next().is_none());
    compared
}

fn indices(registers: &[VReg]) -> Vec<usize> {
    registers.iter().map(|register| register.index()).collect()
}

/// An instruction's results become live at this slot.
const REGISTER_SLOT: u64 = 2;
/// Results that nothing reads die at this slot.
const DEAD_SLOT: u64 = 3;

/// Numbers one of LLVM's slot indices, such as `16r`. An instruction has four slots, named `B`, `e`, `r` and `d`.
fn slot(text: &str) -> u64 {
    let (index, kind) = text.split_at(text.len() - 1);
    index.parse::<u64>().unwrap() * 4 + "Berd".find(kind).unwrap() as u64
}

/// This sweeps over LLVM's live intervals, from the first slot to the last.
struct LiveIntervals {
    ahead: VecDeque<Boundary>,
    live: BTreeSet<usize>,
}

/// A boundary is one end of a live segment. Where two segments touch, the end sorts before the start.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Boundary {
    slot: u64,
    is_start: bool,
    register: usize,
}

impl LiveIntervals {
    /// Reads lines such as `%3 [16r,48B:0)[96B,112r:0)`.
    fn parse(text: &str) -> Self {
        static SEGMENT: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\[(\d+[Berd]),(\d+[Berd]):").unwrap());

        let mut boundaries = Vec::new();
        for line in text.lines().filter(|line| line.starts_with('%')) {
            let register = between(line, "%", " ").parse().unwrap();
            for found in SEGMENT.captures_iter(line) {
                boundaries.push(Boundary { slot: slot(&found[1]), is_start: true, register });
                boundaries.push(Boundary { slot: slot(&found[2]), is_start: false, register });
            }
        }
        boundaries.sort();
        Self { ahead: boundaries.into(), live: BTreeSet::new() }
    }

    /// Returns the registers that are live at `slot`, in order.
    fn advance_to(&mut self, slot: u64) -> Vec<usize> {
        while let Some(boundary) = self.ahead.pop_front_if(|boundary| boundary.slot <= slot) {
            if boundary.is_start {
                self.live.insert(boundary.register);
            } else {
                self.live.remove(&boundary.register);
            }
        }
        self.live.iter().copied().collect()
    }
}

pub fn check_round_trip(mir: &str) {
    assert!(Module::parse(mir).unwrap().to_string() == mir);
}

/// Checks that `compile` and `regroom llc` give llc's own bytes when they have nothing to rewrite.
pub fn check_untouched(module: &str, flags: &str) {
    let expected = run("llc-22", &format!("{flags} {module} -o -")).ok();
    assert!(regroom(&format!("compile {module} -o - -- {flags}")).ok() == expected, "{module}");
    assert!(regroom(&format!("llc {flags} {module} -o -")).ok() == expected, "{module}");
}

/// Compares each kernel's static shared memory with ptxas's. Returns the number of kernels.
pub fn check_static_shared(module: &str, flags: &str) -> usize {
    let ptx = run("llc-22", &format!("{flags} {module} -o -")).ok();
    let report = regroom(&format!("analyze {module} --format json --ptxas none -- {flags}")).json();
    for kernel in kernels_in(&report) {
        let name = kernel["name"].as_str().unwrap();
        assert_eq!(kernel["static_shared"], PtxasReport::of(&ptx, name).figure("bytes smem"), "{name}");
    }
    kernels_in(&report).count()
}
