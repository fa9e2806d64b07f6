//! An [`BodyWriter`] collects the rewritten body of one function, and hands out the temporary registers that it needs.

use std::collections::BTreeMap;

use super::spills::WAITS_FOR;
use crate::ptx::instruction::Instruction;
use crate::ptx::program::{Statement, Words};

/// Returns the bits of the last type in an opcode, or 32 if it has none.
pub(super) fn type_bits(opcode: &str) -> u32 {
    for qualifier in opcode.rsplit('.') {
        // A smaller number is the length of a vector.
        if let Some(digits) = qualifier.get(1..)
            && let Ok(bits @ 8..) = digits.parse()
        {
            return bits;
        }
    }
    32
}

#[derive(Default)]
pub(super) struct BodyWriter {
    body: Vec<Statement>,
    /// The guard of the instruction that is being rewritten.
    guard: String,
    /// The number of temporaries of each type.
    temporaries: BTreeMap<String, usize>,
    /// The bits of each declared register, and of each prefix that is declared with `<N>`.
    widths: BTreeMap<String, u32>,
    /// The targets of each `.branchtargets`, by its label.
    jump_tables: BTreeMap<String, Vec<String>>,
    carry: Option<String>,
    /// The registers that the next instruction is to wait for.
    awaited: Vec<String>,
}

impl BodyWriter {
    /// Adds a label or a brace.
    pub fn keep(&mut self, statement: Statement) {
        self.body.push(statement);
    }

    /// Notes what a declaration says, and adds it unless it is a pragma, a wait or a jump table.
    pub fn declare(&mut self, declaration: Words) {
        let words: Vec<&str> = declaration.iter().collect();
        match &words[..] {
            [".pragma", ..] => return,
            [WAITS_FOR, registers @ ..] => {
                self.awaited.extend(registers.iter().map(|&register| register.to_owned()));
                return;
            }
            [".branchtargets", list @ ..] => {
                if let Some(Statement::Label(table)) = self.body.pop() {
                    let targets = list.iter().filter(|&&word| word != ",").map(|&target| target.to_owned());
                    self.jump_tables.insert(table, targets.collect());
                }
                return;
            }
            [".reg", kind, names @ ..] => {
                for &name in names {
                    self.widths.insert(name.to_owned(), type_bits(kind));
                }
            }
            _ => {}
        }
        self.body.push(Statement::Declaration(declaration));
    }

    /// Starts on the replacement of an instruction that has this guard.
    pub fn set_guard(&mut self, guard: String) {
        self.guard = guard;
    }

    /// Returns the bits of a register, or `None` if no register has that name.
    pub fn width(&self, register: &str) -> Option<u32> {
        let prefix = register.trim_end_matches(|c: char| c.is_ascii_digit());
        self.widths.get(register).or_else(|| self.widths.get(prefix)).copied()
    }

    pub fn jump_table(&self, label: &str) -> Vec<String> {
        self.jump_tables.get(label).cloned().unwrap_or_default()
    }

    /// Returns a new register of a type such as `b32`.
    pub fn temporary(&mut self, kind: &str) -> String {
        let count = self.temporaries.entry(kind.to_owned()).or_default();
        *count += 1;
        format!("%sim_{kind}_{count}")
    }

    /// Returns the register that stands for the function's carry flag.
    pub fn carry(&mut self) -> String {
        let carry = self.carry.take().unwrap_or_else(|| self.temporary("b32"));
        self.carry.insert(carry).clone()
    }

    /// Computes a new temporary and returns it. That does no harm where the guard is false, so it runs without one.
    pub fn compute(&mut self, kind: &str, opcode: &str, inputs: &[&str]) -> String {
        let result = self.temporary(kind);
        let mut operands = vec![result.as_str()];
        operands.extend(inputs);
        self.push(String::new(), opcode, &operands);
        result
    }

    /// Adds an instruction under the original's guard.
    pub fn emit(&mut self, opcode: &str, operands: &[&str]) {
        self.push(self.guard.clone(), opcode, operands);
    }

    /// Adds a branch that is taken if both `condition` and the original's guard hold.
    pub fn branch_if(&mut self, condition: &str, target: &str) {
        let taken = match self.guard_as_predicate() {
            Some(guard) => self.compute("pred", "and.pred", &[condition, &guard]),
            None => condition.to_owned(),
        };
        self.push(format!("@{taken} "), "bra", &[target]);
    }

    /// Returns a register that is true where the original's guard holds, if it has a guard.
    fn guard_as_predicate(&mut self) -> Option<String> {
        let predicate = self.guard.trim().strip_prefix('@')?.to_owned();
        match predicate.strip_prefix('!') {
            Some(negated) => Some(self.compute("pred", "not.pred", &[negated])),
            None => Some(predicate),
        }
    }

    fn push(&mut self, guard: String, opcode: &str, operands: &[&str]) {
        // The simulator aborts on an access to local memory whose guard is false for the warp's first thread.
        if let Some(predicate) = guard.strip_prefix('@')
            && (opcode.starts_with("ld.") || opcode.starts_with("st."))
            && opcode.contains(".local")
        {
            let label = format!("$sim_after_{}", self.body.len());
            let opposite = predicate.strip_prefix('!').map_or(format!("@!{predicate}"), |plain| format!("@{plain}"));
            let branch = Instruction { guard: opposite, ..Instruction::unguarded("bra", &[&label]) };
            self.body.push(Statement::Instruction(branch));
            self.push(String::new(), opcode, operands);
            self.body.push(Statement::Label(label));
            return;
        }
        let mut instruction = Instruction { guard, ..Instruction::unguarded(opcode, operands) };
        self.add_waits(&mut instruction);
        self.body.push(Statement::Instruction(instruction));
    }

    /// Makes `instruction` wait for the registers in `awaited`, at no other cost where that can be done.
    ///
    /// The simulator's scoreboard goes by all the operands that an instruction has, and its arithmetic only by those that
    /// it expects. So the registers become one more operand. A few instructions count theirs, and a sum waits for those.
    fn add_waits(&mut self, instruction: &mut Instruction) {
        const COUNT_THEIR_OPERANDS: [&str; 5] = ["bar", "barrier", "call", "set", "setp"];

        let awaited = std::mem::take(&mut self.awaited);
        let mnemonic = instruction.opcode.split('.').next().unwrap_or_default();
        let takes_more = instruction.operands.len() > 1 && !COUNT_THEIR_OPERANDS.contains(&mnemonic);
        for (index, registers) in awaited.chunks(4).enumerate() {
            // A vector has at least two lanes, and the scoreboard has room for 24 inputs.
            let lanes = if let [alone] = registers { format!("{alone}, {alone}") } else { registers.join(", ") };
            if takes_more && index < 4 {
                instruction.operands.push(format!("{{{lanes}}}"));
            } else {
                self.compute("b32", "add.u32", &["0", "0", &format!("{{{lanes}}}")]);
            }
        }
    }

    /// Returns the body, with the declarations of its temporaries in front.
    pub fn finish(self) -> Vec<Statement> {
        let mut body = Vec::new();
        for (kind, count) in &self.temporaries {
            // Temporaries are numbered from 1.
            let bound = (count + 1).to_string();
            let words = Words::new(&[".reg", &format!(".{kind}"), &format!("%sim_{kind}_"), "<", &bound, ">"]);
            body.push(Statement::Declaration(words));
        }
        body.extend(self.body);
        body
    }
}
