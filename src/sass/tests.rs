//! Holds the live registers against those of `nvdisasm -plr`, register by register at every instruction.
//!
//! The two differ by design, so each difference must be of a [`Kind`]. Under nvdisasm's own rules, regroom's blocks,
//! edges and operands must give nvdisasm's table.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use rayon::prelude::*;
use regex::Regex;

use super::control::{Control, Transfer};
use super::live::{self, Live};
use super::operands::access_of;
use super::{Cubin, Flow, Function, Instruction, parse_listing};
use crate::analysis::{Condition, Effect, RegisterSet, guarded_liveness};
use crate::binary::{Finder, ImageKind};
use crate::code::BlockId;
use crate::target::nvptx::tests::tools::nvidia;

/// What an instruction's difference comes from. Where there are several causes, the last counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Equal,
    /// nvdisasm counts a register that nothing has written yet.
    Unwritten,
    /// nvdisasm does not compare guards, and lets a guarded write end a life in other blocks but not in its own.
    Guard,
    /// nvdisasm takes every call and return to keep to the ABI, and does not follow a jump that is spelled as a call.
    Call,
}

/// The counts of instructions and of functions, by GPU and by what is counted.
type Tally = BTreeMap<(u32, String), usize>;

/// Returns what is live by nvdisasm's rules for calls, if a guarded write always ends a life and if it never does.
fn bounds(code: &[Instruction], control: &Control, theirs: &[RegisterSet]) -> [Vec<RegisterSet>; 2] {
    let mut blocks = control.blocks.clone();
    for (number, block) in blocks.iter_mut_enumerated() {
        let last = &code[block.instructions.end - 1];
        if last.opcode() == "CALL" && Transfer::of(last) == Transfer::Jump {
            block.successors = vec![(BlockId::new(number.index() + 1), Condition::ALWAYS)];
        }
        for (_, condition) in &mut block.successors {
            *condition = Condition::ALWAYS;
        }
    }
    [false, true].map(|heeds_guards| {
        let mut effects = Vec::new();
        for (instruction, &in_use) in code.iter().zip(theirs) {
            let marked = instruction.marked.unwrap();
            let read = if Transfer::of(instruction) == Transfer::Return { in_use } else { marked.read };
            let may_be_skipped = heeds_guards && instruction.guard.is_some();
            let is_skipped = if may_be_skipped { Condition::ALWAYS } else { Condition::NEVER };
            effects.push(Effect { read, written: marked.written, runs: Condition::ALWAYS, is_skipped, predicates: 0 });
        }
        let live = guarded_liveness(&blocks, &effects).into_iter().zip(&effects);
        live.map(|((before, _), effect)| before | effect.written).collect()
    })
}

/// `shown` is the same code, with all that nvdisasm shows as in use marked as read or written.
fn compare(function: &Function, code: &[Instruction], shown: &[Instruction], architecture: u32, tally: &mut Tally) {
    let name = format!("{} on sm_{architecture}", function.name);
    let mut count = |what: &str| *tally.entry((architecture, what.to_owned())).or_default() += 1;
    for instruction in code.iter().filter(|instruction| Transfer::of(instruction) == Transfer::None) {
        match access_of(instruction).filter(|_| architecture >= 70) {
            Some(access) => assert_eq!(Some(access), instruction.marked, "{name}: {}", instruction.text),
            None if architecture < 70 => {}
            None => count(&format!("left to nvdisasm: {}", instruction.opcode())),
        }
    }

    let control = Control::new(code).unwrap_or_else(|jump| panic!("{name}: {}", jump.text));
    let ours = Live::new(code, &live::accesses(code, architecture).unwrap(), &control, function.is_kernel);
    let theirs: Vec<RegisterSet> = shown.iter().flat_map(|one| one.marked).map(|all| all.read | all.written).collect();
    let [low, high] = bounds(code, &control, &theirs);
    let on_entry = |procedure| if procedure == 0 { RegisterSet::ZERO } else { !RegisterSet::ZERO };
    let written = live::forwards(&control, on_entry, |index, all| all | code[index].marked.unwrap().written);
    let is_call =
        |one: &Instruction| one.opcode() == "CALL" || matches!(Transfer::of(one), Transfer::Call | Transfer::Return);
    let has_calls = code.iter().any(is_call);
    let has_guards = code.iter().any(|instruction| instruction.guard.is_some());

    let (mut our_peak, mut their_peak) = (0, 0);
    for (index, instruction) in code.iter().enumerate() {
        let in_use = ours.held[index] | ours.written[index];
        // Nothing is live in code that never runs.
        if in_use.not_any() {
            continue;
        }
        // nvdisasm has one row of marks for two instructions that are issued together.
        if instruction.opens_pair || code[index.saturating_sub(1)].opens_pair {
            count("instructions: in a pair");
            (our_peak, their_peak) = (our_peak.max(in_use.count_ones()), their_peak.max(theirs[index].count_ones()));
            continue;
        }
        let place = |register| format!("R{register} in {name} at {:#x}: {}", instruction.offset, instruction.text);
        // Both count the stack pointer throughout.
        let outside = low[index] & !theirs[index] | theirs[index] & !high[index];
        assert_eq!(outside.iter_ones().find(|&register| register != 1).map(place), None);

        let mut worst = Kind::Equal;
        for register in (in_use ^ theirs[index]).iter_ones() {
            worst = worst.max(match () {
                () if !written[index][register] && !in_use[register] && function.is_kernel => Kind::Unwritten,
                () if high[index][register] && !low[index][register] => Kind::Guard,
                () if has_calls => Kind::Call,
                // It is read only under a guard that cannot hold on the way from here.
                () if has_guards && !in_use[register] => Kind::Guard,
                () => panic!("{}", place(register)),
            });
        }
        count(&format!("instructions: {worst:?}"));
        our_peak = our_peak.max(in_use.count_ones());
        their_peak = their_peak.max(theirs[index].count_ones());
    }
    // `setmaxnreg` gives some warps more registers than the kernel is launched with.
    let is_bounded = function.is_kernel && !function.claims.sets_registers;
    assert!(!is_bounded || our_peak <= function.registers as usize, "{name} has {our_peak} live registers");
    count(&format!("peaks {} calls: {:?}", if has_calls { "with" } else { "without" }, our_peak.cmp(&their_peak)));
}

/// Compares all functions of a cubin, with the first of the `tools` that can follow its registers.
fn compare_cubin(bytes: &[u8], tools: &[PathBuf]) -> Tally {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    let run = |tool| Command::new(tool).args(["-c", "-plr", "-lrm", "narrow"]).arg(file.path()).output().unwrap();
    let cubin = Cubin::read(bytes).unwrap();
    let Some(output) = tools.iter().map(run).find(|output| output.status.success()) else {
        return Tally::from([((cubin.header.architecture, "cubins that nvdisasm refuses".into()), 1)]);
    };

    let listing = String::from_utf8(output.stdout).unwrap();
    let as_read = |line: &str| match line.split_once("// |") {
        Some((code, table)) => format!("{code}// |{}\n", table.replace(':', "v")),
        None => format!("{line}\n"),
    };
    let shown = parse_listing(&listing.lines().map(as_read).collect::<String>());
    let mut tally = Tally::new();
    for (name, code) in parse_listing(&listing) {
        compare(cubin.function(&name).unwrap(), &code, &shown[&name], cubin.header.architecture, &mut tally);
    }
    tally
}

fn sum(mut all: Tally, more: Tally) -> Tally {
    for (key, count) in more {
        *all.entry(key).or_default() += count;
    }
    all
}

/// Returns the output of a compiler, or `None` if that fails.
fn built(compiler: &Path, flags: &str, input: &Path) -> Option<Vec<u8>> {
    let file = tempfile::NamedTempFile::new().unwrap();
    let output = Command::new(compiler).args(flags.split(' ')).arg(input).arg("-o").arg(file.path()).output().unwrap();
    output.status.success().then(|| std::fs::read(&file).unwrap())
}

fn case(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cases/binaries").join(name)
}

#[test]
fn operands_and_live_registers_are_those_of_nvdisasm_needs_ptxas() {
    let builds = [
        ("instructions.cu", "sm_75"),
        ("instructions.cu", "sm_90a"),
        ("instructions.cu", "sm_100a"),
        ("instructions.cu", "sm_120a"),
        ("calls.cu", "sm_80 -rdc=true"),
    ];
    let compare = |(file, gpu): (&str, &str)| {
        let cubin = built(&nvidia("bin/nvcc"), &format!("-w -cubin -arch={gpu}"), &case(file)).unwrap();
        compare_cubin(&cubin, &[nvidia("bin/nvdisasm")])
    };
    let tally = builds.into_par_iter().map(compare).reduce(Tally::new, sum);
    for architecture in [75, 80, 90, 100, 120] {
        assert!(tally[&(architecture, "instructions: Equal".into())] > 100, "{tally:#?}");
    }
    let textures = Regex::new("^(TEX|TLD|TLD4|TXD|TXQ|SULD|SURED|SUST)$").unwrap();
    let left = tally.keys().filter_map(|(_, what)| what.strip_prefix("left to nvdisasm: "));
    assert_eq!(Vec::from_iter(left.filter(|opcode| !textures.is_match(opcode))), [""; 0]);
}

#[test]
#[ignore = "needs REGROOM_CORPUS"]
fn live_registers_of_the_corpus_differ_from_nvdisasms_only_in_known_ways() {
    /// Each library gives this many cubins for each GPU, evenly spread over those of a size that is quick to list.
    const CUBINS: usize = 6;
    const BYTES: std::ops::Range<usize> = 20_000..1_000_000;

    let corpus = PathBuf::from(std::env::var("REGROOM_CORPUS").expect("REGROOM_CORPUS names the corpus's folder"));
    let mut cubins = Vec::new();
    let libraries = ["libcurand.so.10", "libcublas.so.13", "libcublasLt.so.13"];
    let libraries = libraries.map(|name| corpus.join("libs/nvidia/cu13/lib").join(name));
    for library in libraries.into_iter().chain([corpus.join("llama/lib/libggml-cuda.so")]) {
        let mut by_gpu: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for image in Finder::default().in_file(&library, library.metadata().unwrap().len()).unwrap() {
            if image.kind == ImageKind::Cubin && BYTES.contains(&image.bytes().unwrap().len()) {
                by_gpu.entry(image.gpu.clone()).or_default().push(image);
            }
        }
        for images in by_gpu.values() {
            let chosen = images.iter().step_by(images.len().div_ceil(CUBINS));
            cubins.extend(chosen.map(|image| image.bytes().unwrap().into_owned()));
        }
    }

    // The modules of PTX are assembled for their own GPU, and with CUDA 12 for older ones where they allow it.
    let header = Regex::new(r"\.version \S+\s+\.target (\w+)").unwrap();
    let older = tempfile::NamedTempFile::new().unwrap();
    for entry in corpus.join("ptx").read_dir().unwrap() {
        let (module, ptx) = entry.map(|entry| (entry.path(), std::fs::read_to_string(entry.path()).unwrap())).unwrap();
        let own = format!("-arch={}", &header.captures(&ptx).unwrap()[1]);
        cubins.push(built(&corpus.join("bin/ptxas"), &own, &module).unwrap());
        for gpu in ["sm_61", "sm_70"] {
            std::fs::write(&older, &*header.replace(&ptx, format!(".version 8.7\n.target {gpu}"))).unwrap();
            let ptxas = corpus.join("py/triton/backends/nvidia/bin/ptxas");
            cubins.extend(built(&ptxas, &format!("-arch={gpu}"), older.path()));
        }
    }

    let tools = [corpus.join("bin/nvdisasm"), corpus.join("py/triton/backends/nvidia/bin/nvdisasm")];
    let tally = cubins.par_iter().with_max_len(1).map(|cubin| compare_cubin(cubin, &tools)).reduce(Tally::new, sum);
    let mut totals: BTreeMap<&str, usize> = BTreeMap::new();
    for ((architecture, what), count) in &tally {
        println!("sm_{architecture} {what}: {count}");
        *totals.entry(what).or_default() += count;
    }
    println!("{} cubins: {totals:#?}", cubins.len());
}

/// Returns the count of live registers at each instruction of a kernel, whose lines are parted by semicolons.
fn counts(code: &str) -> Result<Vec<usize>, String> {
    let mut listing = String::from(".section .text.k,\n");
    for (index, line) in code.split(';').map(str::trim).enumerate() {
        let (label, text) = line.split_once(": ").unwrap_or(("", line));
        if !label.is_empty() {
            listing += &format!("{label}:\n");
        }
        listing += &format!("/*{:04x}*/ {text} ;\n", 16 * index);
    }
    let code = &parse_listing(&listing)["k"];
    let mut kernel = Function::default();
    kernel.is_kernel = true;
    let flow = Flow::new(code, &kernel, 80).map_err(|error| error.to_string())?;
    Ok((0..code.len()).map(|index| flow.in_use(index).count_ones()).collect())
}

#[test]
fn a_callee_holds_what_its_fullest_caller_keeps() {
    // R1 is the stack pointer. R40 is kept across both calls, and R41 across the second.
    // R4 is the argument, and R5 the result.
    let code = "MOV R1, RZ; MOV R40, RZ; MOV R4, RZ; MOV R2, 0x40; CALL.REL.NOINC `($f); \
        MOV R41, R5; MOV R4, RZ; MOV R2, 0x80; CALL.REL.NOINC `($f); STG.E [R40.64], R5; EXIT; \
        $f: MOV R3, RZ; FADD R5, R4, R4; RET.REL.NODEC R2 `(k)";
    assert_eq!(counts(code).unwrap(), [1, 2, 3, 4, 5, 4, 4, 5, 6, 4, 1, 6, 7, 6]);
}

#[test]
fn a_local_label_can_be_called_or_jumped_to() {
    let called = "MOV R1, RZ; MOV R6, RZ; LEPC R2; CALL.REL `(.L_0); STS [R6], RZ; EXIT; .L_0: RET.ABS R2 0x20";
    assert_eq!(counts(called).unwrap(), [1, 2, 4, 4, 2, 1, 4]);
    let jumped = "MOV R6, RZ; @P0 CALL.REL.NOINC `(.L_0); EXIT; .L_0: STS [R6], RZ; EXIT";
    assert_eq!(counts(jumped).unwrap(), [1, 1, 0, 1, 0]);
}

#[test]
fn each_instruction_of_a_pair_writes_only_its_own_registers() {
    let listing = ".section .text.k,
        // |  # 0 1 2 3 4 5 |
        /*0010*/ { LEA R1.CC, R0, 0x2 ;    // |  6 v ^ v   ^ ^ |
        /*0018*/ @P2 LDG.64 R4, [R2] }     // |  6 v ^ v   ^ ^ |
        /*0028*/ { MOV R1, RZ ;            // |  5 ^ ^ ^ ^ v   |
        /*0030*/ @P2 LDG.128 R0, [R4] }    // |  5 ^ ^ ^ ^ v   |";
    let written = |one: &Instruction| Vec::from_iter(one.marked.unwrap().written.iter_ones());
    assert_eq!(
        Vec::from_iter(parse_listing(listing)["k"].iter().map(written)),
        [vec![1], vec![4, 5], vec![1], vec![0, 1, 2, 3]]
    );
}

#[test]
fn what_is_not_known_is_refused() {
    for unknown in [
        "NEWOP R0, R1",
        "FADD.64 R0, R2, R4",
        "IMAD.128 R0, R4, R8, R12",
        "FMUL R0, R2.F32x4, R4",
        "LDG.E.512 R0, [R2.64]",
        "LDG.E.64 R1, [R2.64]",
        "LDS.128 R254, [R0]",
        "LDSM.16.M1616.4 R0, [R4]",
        "HMMA.32816.F32 R0, R4, R8, R0",
        "IMMA.16832.S2.S2 R0, R4, R8, R0",
        "MOV R4294967295, RZ",
        "BRX R2 -0x10",
        "BRA `(.L_9)",
    ] {
        let refusal = counts(&format!("{unknown}; EXIT")).unwrap_err();
        assert!(refusal.contains(&format!("`{}` on sm_80", unknown.split(' ').next().unwrap())), "{refusal}");
    }
    // Without a register of the thread's, it does not matter what an instruction does.
    assert_eq!(counts("UNEWOP UR4, UR6; EXIT").unwrap(), [0, 0]);
}
