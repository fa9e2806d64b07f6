//! Makes random machine functions, with any control flow, every class, calls, and registers with several definitions.

use fastrand::Rng;

use crate::mir::{Function, Module};

const CLASSES: [&str; 8] = ["b1", "b16", "b32", "b32", "b32", "b64", "b64", "b128"];

/// Returns a callee and the kernel that calls it.
pub fn functions(seed: u64) -> Vec<Function> {
    let mut rng = Rng::with_seed(seed);
    let text = Generator::function(&mut rng, "callee", None) + &Generator::function(&mut rng, "kernel", Some("callee"));
    Module::parse(&text).unwrap().functions
}

struct Generator<'a> {
    rng: &'a mut Rng,
    classes: Vec<&'static str>,
    /// The registers that the current block may read.
    visible: Vec<usize>,
    text: String,
}

impl Generator<'_> {
    fn function(rng: &mut Rng, name: &str, callee: Option<&str>) -> String {
        let text = format!("---\nname: {name}\nbody: |\n");
        let mut generator = Generator { rng, classes: Vec::new(), visible: Vec::new(), text };
        let blocks = generator.rng.usize(1..9);
        let mut from_entry = Vec::new();
        for block in 0..=blocks {
            generator.block(block, blocks, callee);
            if block == 0 {
                from_entry = generator.visible.clone();
            }
            // A few of a block's own values stay visible, and are then undefined on some paths.
            generator.visible.retain(|register| from_entry.contains(register) || generator.rng.u8(..8) == 0);
        }
        generator.text + "...\n"
    }

    fn block(&mut self, block: usize, last: usize, callee: Option<&str>) {
        // Targets are arbitrary, so loops with several entries are common.
        let target = self.rng.usize(1..=last);
        self.text += &format!("  bb.{block}:\n");

        let mut lengths = 0..25;
        if block == 0 {
            lengths = 15..40;
            for class in CLASSES {
                self.line("SOURCE", &[class], &[], "");
            }
        }
        for _ in 0..self.rng.usize(lengths) {
            self.instruction(callee);
        }

        if block == last {
            for register in &self.visible {
                self.text += &format!("    SINK %{register}\n");
            }
            self.text += "    Return\n";
        } else {
            self.line("CBranch", &[], &["b1"], &format!(", %bb.{target}\n    GOTO %bb.{}", block + 1));
        }
    }

    fn instruction(&mut self, callee: Option<&str>) {
        let a = CLASSES[self.rng.usize(..CLASSES.len())];
        let b = CLASSES[self.rng.usize(..CLASSES.len())];
        let number = format!(", {}", self.rng.u8(2..));
        match (self.rng.u8(..16), callee) {
            (0, _) => self.line("MOV_B32_i", &["b32"], &[], &number[2..]),
            (1, _) => self.line("INT_PTX_SREG_TID_x", &["b32"], &[], ""),
            (2 | 3, _) => self.line("ADD32ri", &["b32"], &["b32"], &number),
            (4, _) => self.line("MUL_WIDEu32_ri", &["b64"], &["b32"], &number),
            (5, _) => self.line("ADD64rr", &["b64"], &["b64", "b64"], ""),
            (6, _) => self.line("I64toV2I32", &["b32", "b32"], &["b64"], ""),
            (7, _) => self.line("SETP_i32rr", &["b1"], &["b32", "b32"], ", 2"),
            (8, _) => self.line("FMA_F32rrr", &["b32"], &["b32", "b32", "b32"], ""),
            (9, _) if self.rng.u8(..4) == 0 => self.line("IMPLICIT_DEF", &[a], &[], ""),
            (10, Some(callee)) => {
                self.text += "    Callseq_Start 0, 0\n";
                self.line("ST_i32", &[], &["b32"], ", 0, 0, 101, 32, &param0, 0");
                self.text += &format!("    CALL_UNI @{callee}, 1, 1\n");
                self.line("RESULT", &[a], &[], "");
                self.text += "    Callseq_End 0, 1\n";
            }
            (11, _) => {
                let tied = self.existing(a);
                self.text += &format!("    INLINEASM &\"op $0;\", 1, 10, def %{tied}, 9, %{tied}(tied-def 3)\n");
            }
            (12, _) => self.line("SINK", &[], &[a, b], ""),
            _ => self.line("SOURCE", &[a], &[b], ""),
        }
    }

    fn existing(&mut self, class: &str) -> usize {
        let fitting: Vec<_> = self.visible.iter().filter(|&&register| self.classes[register] == class).collect();
        *fitting[self.rng.usize(..fitting.len())]
    }

    fn fresh(&mut self, class: &'static str) -> usize {
        self.visible.push(self.classes.len());
        self.classes.push(class);
        self.classes.len() - 1
    }

    fn line(&mut self, opcode: &str, results: &[&'static str], inputs: &[&str], rest: &str) {
        let inputs: Vec<_> = inputs.iter().map(|class| format!("%{}", self.existing(class))).collect();
        let redefines = results.len() == 1 && self.classes.len() >= CLASSES.len() && self.rng.u8(..5) == 0;
        let mut names = Vec::new();
        for &class in results {
            let register = if redefines { self.existing(class) } else { self.fresh(class) };
            names.push(format!("%{register}:{class}"));
        }
        let equals = if results.is_empty() { "" } else { " = " };
        self.text += &format!("    {}{equals}{opcode} {}{rest}\n", names.join(", "), inputs.join(", "));
    }
}
