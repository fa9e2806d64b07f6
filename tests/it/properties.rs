//! Seeded property tests: the parser against what generated its input, and liveness against its definition.

use std::collections::BTreeSet;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use regroom::Target;
use regroom::analysis::Analysis;
use regroom::mir::{InstrId, Module, VReg};

use crate::common::read;

const CLASSES: [(&str, u32); 8] =
    [("b1", 0), ("b16", 1), ("b32", 1), ("b32", 1), ("b32", 1), ("b64", 2), ("b64", 2), ("b128", 4)];

/// Operands that name no register, though some look as if they did.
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

#[derive(Clone, Debug)]
struct Line {
    defs: Vec<usize>,
    late_defs: Vec<usize>,
    uses: Vec<usize>,
    decoys: Vec<&'static str>,
    debug: bool,
    padding: usize,
}

#[derive(Clone, Debug)]
struct Block {
    /// The result, and the input from each block of the function that turns out to be a predecessor.
    phis: Vec<(usize, Vec<usize>)>,
    lines: Vec<Line>,
    successors: BTreeSet<usize>,
}

fn blocks() -> impl Strategy<Value = Vec<Block>> {
    let register = || 0..CLASSES.len();
    let decoys = vec(proptest::sample::select(&DECOYS[..]), 0..3);
    let line = (
        vec(register(), 0..3),
        vec(register(), 0..2),
        vec(register(), 0..3),
        decoys,
        prop::bool::weighted(0.15),
        1..3_usize,
    );
    let line = line.prop_map(|(defs, late_defs, uses, decoys, debug, padding)| match debug {
        true => Line { defs: vec![], late_defs: vec![], uses, decoys, debug, padding },
        false => Line { defs, late_defs, uses, decoys, debug, padding },
    });
    (1..8_usize).prop_flat_map(move |count| {
        let parts = (vec((register(), vec(register(), count)), 0..2), vec(line.clone(), 0..5), vec(0..count, 0..3));
        vec(parts.prop_map(|(phis, lines, to)| Block { phis, lines, successors: to.into_iter().collect() }), count)
    })
}

fn render(blocks: &[Block]) -> String {
    let mut text = String::from("---\nname: 'f'\nunknownField: [ 1 ]\nregisters:\n");
    text.extend(CLASSES.iter().enumerate().map(|(id, (class, _))| format!("  - {{ id: {id}, class: {class} }}\n")));
    text += "body: |\n";
    for (number, block) in blocks.iter().enumerate() {
        let successors: Vec<_> = block.successors.iter().map(|to| format!("%bb.{to}(0x40000000)")).collect();
        text += &format!("  bb.{number}.label (align 4):\n    successors: {}\n  \n", successors.join(", "));
        for (result, inputs) in &block.phis {
            let sources = (0..blocks.len()).filter(|&from| blocks[from].successors.contains(&number));
            let inputs: Vec<_> = sources.map(|from| format!("%{}, %bb.{from}", inputs[from])).collect();
            text += &format!("    %{result} = PHI {}\n", inputs.join(", "));
        }
        for line in &block.lines {
            let comma = format!(",{}", " ".repeat(line.padding));
            let defs: Vec<_> = line.defs.iter().map(|&r| format!("dead %{r}:{}", CLASSES[r].0)).collect();
            let operands = line.late_defs.iter().map(|r| format!("def early-clobber %{r}"));
            let operands = operands.chain(line.decoys.iter().map(|decoy| decoy.to_string()));
            let operands: Vec<_> =
                operands.chain(line.uses.iter().map(|r| format!("killed %{r}(tied-def 0)"))).collect();
            let opcode = if line.debug { "DBG_VALUE" } else { "nuw contract some_OP" };
            let (equals, tail) =
                (if defs.is_empty() { "" } else { " = " }, [" :: (load (s32) from %ir.7)", " ; %7"][line.padding - 1]);
            text += &format!(
                "    ; a comment\n    {}{equals}{opcode} {}{tail}\n",
                defs.join(&comma),
                operands.join(&comma)
            );
        }
    }
    text + "...\n"
}

/// Whether some path from this point reads `register` before writing it.
fn is_live(blocks: &[Block], block: usize, line: usize, register: usize, seen: &mut BTreeSet<usize>) -> bool {
    for line in blocks[block].lines[line..].iter().filter(|line| !line.debug) {
        if line.uses.contains(&register) {
            return true;
        }
        if line.defs.contains(&register) || line.late_defs.contains(&register) {
            return false;
        }
    }
    blocks[block].successors.iter().any(|&next| {
        let phis = &blocks[next].phis;
        let survives = phis.iter().all(|(result, _)| *result != register);
        phis.iter().any(|(_, inputs)| inputs[block] == register)
            || (survives && seen.insert(next) && is_live(blocks, next, 0, register, seen))
    })
}

fn reaches(blocks: &[Block], from: usize, to: usize, seen: &mut BTreeSet<usize>) -> bool {
    blocks[from].successors.iter().any(|&next| next == to || (seen.insert(next) && reaches(blocks, next, to, seen)))
}

fn indices(registers: impl IntoIterator<Item = VReg>) -> Vec<usize> {
    registers.into_iter().map(VReg::index).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 512, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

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
    fn damaged_mir_is_an_error_or_prints_back(edits in vec((any::<prop::sample::Index>(), 0..6_usize, "[%$@&\"(),=:;é\n 0-9b.-]{0,3}"), 1..4)) {
        let mut text: Vec<char> = read("mir-fixtures/inline_asm.22.finalize-isel.mir").chars().collect();
        for (place, removed, inserted) in edits {
            let start = text.len() / 2 + place.index(text.len() / 2);
            text.splice(start..text.len().min(start + removed), inserted.chars());
        }
        let text = String::from_iter(text);
        match Module::parse(&text) {
            Ok(module) => {
                module.functions().iter().for_each(|function| drop(Analysis::new(function, Target::Nvptx)));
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
            let live = |line| (0..CLASSES.len()).filter(|&r| is_live(&blocks, number, line, r, &mut BTreeSet::new())).collect::<Vec<_>>();
            let units = |registers: Vec<usize>| BTreeSet::from_iter(registers).iter().map(|&r| CLASSES[r].1).sum::<u32>();
            let on_entry: Vec<_> = live(0).into_iter().filter(|r| block.phis.iter().all(|(result, _)| result != r)).collect();
            prop_assert_eq!(indices(analysis.live_in(id).to_vec()), on_entry);
            prop_assert_eq!(indices(analysis.live_out(id).to_vec()), live(block.lines.len()));
            for (index, line) in block.lines.iter().enumerate() {
                let at = InstrId { block: id, index: block.phis.len() + index };
                prop_assert_eq!(indices(analysis.live_after(function, at)), live(index + 1));
                let with_results = [live(index + 1), line.defs.clone(), line.late_defs.clone()].concat();
                prop_assert_eq!(analysis.pressure(at).units(), units(live(index)).max(units(with_results)));
            }
            let runs = number == 0 || reaches(&blocks, 0, number, &mut BTreeSet::new());
            prop_assert_eq!(analysis.loop_depth(id) > 0, runs && reaches(&blocks, number, number, &mut BTreeSet::new()));
        }
    }
}
