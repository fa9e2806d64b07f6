//! regroom's figures against those of llc and ptxas. Nothing here uses regroom's own reading of PTX.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use regex::Regex;
use regroom::analysis::Analysis;
use regroom::mir::{InstrId, Module};
use regroom::{RegClass, Target};
use serde_json::{Value, json};

use crate::common::*;

/// Per function of `ptx`: its name, the registers in its instructions, and its `.reg` lines.
fn counts_in_ptx(ptx: &str) -> Vec<Value> {
    let name = Regex::new(r"\.(?:entry|func)\s+(?:\([^)]*\)\s*)?([^\s(]+)").unwrap();
    let declaration = Regex::new(r"^\t\.reg \.(\w+) \t(%[a-z]+)<(\d+)>;").unwrap();
    let register = Regex::new(r"(%[a-z]+)\d+\b").unwrap();
    let function = |text: &str| {
        let (mut classes, mut declared, mut used) =
            (HashMap::new(), BTreeMap::new(), BTreeMap::<_, BTreeSet<_>>::new());
        let code: Vec<&str> = text.lines().map(|line| line.split("//").next().unwrap()).collect();
        for line in &code {
            if let Some(found) = declaration.captures(line) {
                classes.insert(found[2].to_owned(), found[1].to_owned());
                declared.insert(found[1].to_owned(), found[3].parse::<u32>().unwrap());
            }
            for found in register.captures_iter(line) {
                if let Some(class) = classes.get(&found[1]) {
                    used.entry(class.clone()).or_default().insert(found[0].to_owned());
                }
            }
        }
        let used: BTreeMap<_, _> = used.into_iter().map(|(class, names)| (class, names.len())).collect();
        let header = code.join("\n");
        let header = &header[..header.find("\n{\n").unwrap()];
        json!({"name": name.captures_iter(header).last().unwrap()[1], "registers": used, "declared": declared})
    };
    ptx.split("// -- End function").filter(|text| text.contains("// -- Begin function")).map(function).collect()
}

/// Returns the number of functions.
pub fn check_counts(llc: &str, module: &str, flags: &str) -> usize {
    let expected = counts_in_ptx(&run(llc, &format!("{flags} {module} -o -")).ok());
    let report = regroom(&format!("analyze {module} --llc {llc} --ptxas none --format json -- {flags}")).json();
    let functions = report["functions"].as_array().unwrap();
    assert_eq!(functions.len(), expected.len(), "{module}");
    for (ours, theirs) in functions.iter().zip(&expected) {
        let ours = json!({"name": ours["name"], "registers": ours["registers"], "declared": ours["declared"]});
        assert_eq!(&ours, theirs, "{llc} {flags} {module}");
    }
    expected.len()
}

/// LLVM's slot indices: four slots to an instruction, named `B`, `e`, `r` and `d`.
fn slot(text: &str) -> u64 {
    let (index, kind) = text.split_at(text.len() - 1);
    index.parse::<u64>().unwrap() * 4 + "Berd".find(kind).unwrap() as u64
}

/// Compares live sets and pressure with `print<live-intervals>`. Returns the number of instructions.
pub fn check_liveness(llc: &str, mir: &str) -> usize {
    // llc cannot read all that it prints: its verifier rejects some, and block names lack their quotes.
    let unverified = mir.replace("failedISel:      false", "failedISel:      true").replace(".first block:", ":");
    let printed = pipe(llc, "-x mir -mcpu=sm_80 -passes=print<live-intervals> -o /dev/null", &unverified);
    assert_eq!(printed.code, Some(0), "{}", printed.stderr);
    let dumps: Vec<&str> = printed.stderr.split("********** INTERVALS **********\n").skip(1).collect();
    let module = Module::parse(mir).unwrap();
    assert_eq!(dumps.len(), module.functions().len());
    let segment = Regex::new(r"\[(\d+[Berd]),(\d+[Berd]):").unwrap();
    let numbered = Regex::new(r"(?m)^(\d+B)\t").unwrap();
    let mut compared = 0;

    for (function, dump) in module.functions().iter().zip(dumps) {
        let (intervals, listing) = dump.split_once("RegMasks:").unwrap();
        let mut events = Vec::new();
        for line in intervals.lines().filter(|line| line.starts_with('%')) {
            let register: usize = line[1..line.find(' ').unwrap()].parse().unwrap();
            for found in segment.captures_iter(line) {
                events.extend([(slot(&found[1]), true, register), (slot(&found[2]), false, register)]);
            }
        }
        events.sort();
        let (mut events, mut live) = (events.into_iter().peekable(), BTreeSet::new());
        let mut live_at = |point: u64| {
            while let Some((_, starts, register)) = events.next_if(|event| event.0 <= point) {
                if starts {
                    live.insert(register)
                } else {
                    live.remove(&register)
                };
            }
            live.iter().copied().collect::<Vec<usize>>()
        };

        let analysis = Analysis::new(function, Target::Nvptx).unwrap();
        let operands =
            function.instrs().flat_map(|(_, instr)| instr.operands()).filter_map(|operand| operand.register());
        let class: HashMap<usize, RegClass> = operands.map(|r| (r.index(), analysis.class(r).unwrap())).collect();
        let units = |live: &[usize]| live.iter().map(|register| class[register].units()).sum::<u32>();
        let indices = |registers: &[regroom::mir::VReg]| registers.iter().map(|r| r.index()).collect::<Vec<_>>();
        let mut slots = numbered.captures_iter(listing).map(|found| slot(&found[1]));
        for (block, contents) in function.blocks() {
            let name = format!("{} bb.{}", function.name(), contents.number());
            let mut before = live_at(slots.next().unwrap());
            assert_eq!(indices(analysis.live_in(block)), before, "into {name}");
            for (index, instr) in contents.instrs().iter().enumerate().filter(|(_, instr)| !instr.is_debug()) {
                let (at, start) = (InstrId { block, index }, slots.next().unwrap());
                let (with_results, after) = (live_at(start + 2), live_at(start + 3));
                assert_eq!(analysis.pressure(at).units(), units(&before).max(units(&with_results)), "{name}: {instr}");
                // `live_after` walks the block, so long ones are sampled.
                if index % (contents.instrs().len() / 64 + 1) == 0 {
                    assert_eq!(indices(&analysis.live_after(function, at)), after, "{name}: after {instr}");
                }
                before = after;
                compared += 1;
            }
            assert_eq!(indices(analysis.live_out(block)), before, "out of {name}");
        }
        assert!(slots.next().is_none());
    }
    compared
}

pub fn check_round_trip(mir: &str) {
    assert!(Module::parse(mir).unwrap().to_string() == mir);
}

pub fn check_untouched(module: &str, flags: &str) {
    let expected = run("llc-22", &format!("{flags} {module} -o -")).ok();
    assert!(regroom(&format!("compile {module} -o - -- {flags}")).ok() == expected, "{module}");
    assert!(regroom(&format!("llc {flags} {module} -o -")).ok() == expected, "{module}");
}

/// Returns the number of kernels.
pub fn check_static_shared(module: &str, flags: &str) -> usize {
    let ptx = run("llc-22", &format!("{flags} {module} -o -")).ok();
    let report = regroom(&format!("analyze {module} --format json --ptxas none -- {flags}")).json();
    let kernels = report["functions"].as_array().unwrap().iter().filter(|function| function["kernel"] == true);
    let check = |kernel: &Value| {
        let name = kernel["name"].as_str().unwrap();
        assert_eq!(kernel["static_shared"], PtxasReport::of(&ptx, name).figure("bytes smem"), "{name}");
    };
    kernels.map(check).count()
}
