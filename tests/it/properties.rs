//! These seeded property tests hold the parser against what generated its input, and liveness against its definition.

use std::collections::BTreeSet;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use regroom::Target;
use regroom::analysis::Analysis;
use regroom::mir::{InstrId, Module, VReg};

use crate::common::read;

/// Register `%N` has the Nth of these classes, each given with its 32-bit units.
const CLASSES: [(&str, u32); 8] =
    [("b1", 0), ("b16", 1), ("b32", 1), ("b32", 1), ("b32", 1), ("b64", 2), ("b64", 2), ("b128", 4)];

/// These operands name no register, though some look as if they did.
const DECOYS: [&str; 9] = [
    "-1",
    "float 1.500000e+00",
    r#"&"mov %1, %2; \22 = :: (""#,
    r#"@"a, %3" + 8"#,
    "262154 /* regdef:B32, %4 */",
    "!DIExpression(DW_OP_LLVM_arg, 0, DW_OP_plus)",
    "%stack.5",
    "implicit $vrframe64",
    "undef %6",
];

/// A line is one generated instruction.
#[derive(Clone, Debug)]
struct Line {
    defs: Vec<usize>,
    /// These definitions are written among the operands, after the opcode.
    late_defs: Vec<usize>,
    uses: Vec<usize>,
    decoys: Vec<&'static str>,
    debug: bool,
    /// This many spaces follow each comma.
    padding: usize,
}

#[derive(Clone, Debug)]
struct Phi {
    result: usize,
    /// There is an input for every block of the function, since any may turn out to be a predecessor.
    inputs: Vec<usize>,
}

#[derive(Clone, Debug)]
struct Block {
    phis: Vec<Phi>,
    lines: Vec<Line>,
    successors: BTreeSet<usize>,
}

impl Block {
    fn has_phi_for(&self, register: usize) -> bool {
        self.phis.iter().any(|phi| phi.result == register)
    }
}

fn register() -> impl Strategy<Value = usize> {
    0..CLASSES.len()
}

prop_compose! {
    fn line()(
        defs in vec(register(), 0..3),
        late_defs in vec(register(), 0..2),
        uses in vec(register(), 0..3),
        decoys in vec(proptest::sample::select(&DECOYS[..]), 0..3),
        debug in prop::bool::weighted(0.15),
        padding in 1..3_usize,
    ) -> Line {
        if debug {
            Line { defs: vec![], late_defs: vec![], uses, decoys, debug, padding }
        } else {
            Line { defs, late_defs, uses, decoys, debug, padding }
        }
    }
}

prop_compose! {
    fn phi(block_count: usize)(result in register(), inputs in vec(register(), block_count)) -> Phi {
        Phi { result, inputs }
    }
}

prop_compose! {
    fn block(block_count: usize)(
        phis in vec(phi(block_count), 0..2),
        lines in vec(line(), 0..5),
        successors in vec(0..block_count, 0..3),
    ) -> Block {
        Block { phis, lines, successors: successors.into_iter().collect() }
    }
}

fn blocks() -> impl Strategy<Value = Vec<Block>> {
    (1..8_usize).prop_flat_map(|count| vec(block(count), count))
}

/// A damage replaces some characters of a text by others that mean something to the parser.
#[derive(Debug)]
struct Damage {
    place: prop::sample::Index,
    removed: usize,
    inserted: String,
}

prop_compose! {
    fn damage()(
        place in any::<prop::sample::Index>(),
        removed in 0..6_usize,
        inserted in "[%$@&\"(),=:;é\n 0-9b.-]{0,3}",
    ) -> Damage {
        Damage { place, removed, inserted }
    }
}

/// Returns the MIR of a function with these blocks.
fn render(blocks: &[Block]) -> String {
    let mut text = String::from("---\nname: 'f'\nunknownField: [ 1 ]\nregisters:\n");
    for (id, (class, _)) in CLASSES.iter().enumerate() {
        text += &format!("  - {{ id: {id}, class: {class} }}\n");
    }

    text += "body: |\n";
    for (number, block) in blocks.iter().enumerate() {
        let successors: Vec<_> = block.successors.iter().map(|to| format!("%bb.{to}(0x40000000)")).collect();
        text += &format!("  bb.{number}.label (align 4):\n    successors: {}\n  \n", successors.join(", "));
        for phi in &block.phis {
            let predecessors = (0..blocks.len()).filter(|&from| blocks[from].successors.contains(&number));
            let inputs: Vec<_> = predecessors.map(|from| format!("%{}, %bb.{from}", phi.inputs[from])).collect();
            text += &format!("    %{} = PHI {}\n", phi.result, inputs.join(", "));
        }
        for line in &block.lines {
            text += &format!("    ; a comment\n    {}\n", render_line(line));
        }
    }
    text + "...\n"
}

fn render_line(line: &Line) -> String {
    let defs: Vec<_> = line.defs.iter().map(|&def| format!("dead %{def}:{}", CLASSES[def].0)).collect();
    let mut operands: Vec<_> = line.late_defs.iter().map(|def| format!("def early-clobber %{def}")).collect();
    operands.extend(line.decoys.iter().map(|decoy| decoy.to_string()));
    operands.extend(line.uses.iter().map(|used| format!("killed %{used}(tied-def 0)")));

    let comma = format!(",{}", " ".repeat(line.padding));
    let equals = if defs.is_empty() { "" } else { " = " };
    let opcode = if line.debug { "DBG_VALUE" } else { "nuw contract some_OP" };
    // Both endings seem to name a register.
    let ending = if line.padding == 1 { " :: (load (s32) from %ir.7)" } else { " ; %7" };
    format!("{}{equals}{opcode} {}{ending}", defs.join(&comma), operands.join(&comma))
}

/// Returns whether some path from this point reads `register` before writing it.
fn is_live(blocks: &[Block], block: usize, line: usize, register: usize, seen: &mut BTreeSet<usize>) -> bool {
    for line in blocks[block].lines[line..].iter().filter(|line| !line.debug) {
        if line.uses.contains(&register) {
            return true;
        }
        if line.defs.contains(&register) || line.late_defs.contains(&register) {
            return false;
        }
    }

    for &next in &blocks[block].successors {
        if blocks[next].phis.iter().any(|phi| phi.inputs[block] == register) {
            return true;
        }
        if !blocks[next].has_phi_for(register) && seen.insert(next) && is_live(blocks, next, 0, register, seen) {
            return true;
        }
    }
    false
}

/// Returns the registers that are live before a line, or at the block's end if there is no such line.
fn live_before(blocks: &[Block], block: usize, line: usize) -> Vec<usize> {
    (0..CLASSES.len()).filter(|&register| is_live(blocks, block, line, register, &mut BTreeSet::new())).collect()
}

/// Returns the units that the registers take. One that is listed twice counts once.
fn units(registers: Vec<usize>) -> u32 {
    BTreeSet::from_iter(registers).into_iter().map(|register| CLASSES[register].1).sum()
}

fn reaches(blocks: &[Block], from: usize, to: usize, seen: &mut BTreeSet<usize>) -> bool {
    blocks[from].successors.iter().any(|&next| next == to || (seen.insert(next) && reaches(blocks, next, to, seen)))
}

fn indices(registers: impl IntoIterator<Item = VReg>) -> Vec<usize> {
    registers.into_iter().map(VReg::index).collect()
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 512,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    })]

    #[test]
    fn the_parser_recovers_what_was_generated(blocks in blocks(), crlf: bool) {
        let text = render(&blocks).replace('\n', if crlf { "\r\n" } else { "\n" });
        let module = Module::parse(&text).unwrap();
        prop_assert_eq!(module.to_string(), text);
        for ((_, parsed), block) in module.functions()[0].blocks().zip(&blocks) {
            prop_assert_eq!(parsed.instrs().len(), block.phis.len() + block.lines.len());
            for (instr, line) in parsed.instrs()[block.phis.len()..].iter().zip(&block.lines) {
                prop_assert_eq!(instr.opcode(), if line.debug { "DBG_VALUE" } else { "some_OP" });
                prop_assert_eq!(indices(instr.defs()), [&line.defs[..], &line.late_defs].concat());
                prop_assert_eq!(indices(instr.uses()), if line.debug { &[][..] } else { &line.uses });
                prop_assert_eq!(instr.operands().len(), instr.defs().count() + line.decoys.len() + line.uses.len());
            }
        }
    }

    #[test]
    fn damaged_mir_is_an_error_or_prints_back(damages in vec(damage(), 1..4)) {
        let mut text: Vec<char> = read("mir-fixtures/inline_asm.22.finalize-isel.mir").chars().collect();
        for Damage { place, removed, inserted } in damages {
            // The machine code is in the second half of the file.
            let start = text.len() / 2 + place.index(text.len() / 2);
            text.splice(start..text.len().min(start + removed), inserted.chars());
        }

        let text = String::from_iter(text);
        match Module::parse(&text) {
            Ok(module) => {
                // The analysis may refuse the function, but it must not panic.
                for function in module.functions() {
                    let _ = Analysis::new(function, Target::Nvptx);
                }
                prop_assert_eq!(module.to_string(), text);
            }
            Err(error) => prop_assert!(error.line() <= text.lines().count() + 1),
        }
    }

    #[test]
    fn liveness_equals_a_search_of_all_paths(blocks in blocks()) {
        let module = Module::parse(&render(&blocks)).unwrap();
        let function = &module.functions()[0];
        let analysis = Analysis::new(function, Target::Nvptx).unwrap();
        for ((id, _), (number, block)) in function.blocks().zip(blocks.iter().enumerate()) {
            let live = |line| live_before(&blocks, number, line);
            let on_entry: Vec<_> = live(0).into_iter().filter(|&register| !block.has_phi_for(register)).collect();
            prop_assert_eq!(indices(analysis.live_in(id).to_vec()), on_entry);
            prop_assert_eq!(indices(analysis.live_out(id).to_vec()), live(block.lines.len()));

            for (index, line) in block.lines.iter().enumerate() {
                let at = InstrId { block: id, index: block.phis.len() + index };
                prop_assert_eq!(indices(analysis.live_after(function, at)), live(index + 1));
                let with_results = [live(index + 1), line.defs.clone(), line.late_defs.clone()].concat();
                prop_assert_eq!(analysis.pressure(at).units(), units(live(index)).max(units(with_results)));
            }

            let is_reachable = number == 0 || reaches(&blocks, 0, number, &mut BTreeSet::new());
            let is_on_a_cycle = reaches(&blocks, number, number, &mut BTreeSet::new());
            prop_assert_eq!(analysis.loop_depth(id) > 0, is_reachable && is_on_a_cycle);
        }
    }
}
