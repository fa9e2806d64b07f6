//! Experiments compare a demotion with the same demotion into local memory. This file makes the second from the first.
//!
//! The slab has one row for each slot, and one column for each thread. Demoted code reaches it in three steps:
//!
//! ```text
//! mov.u32                 start, slab;
//! mad.lo.s32              column, thread, width, start;
//! ld.volatile.shared.b32  value, [column+row];
//! ```
//!
//! Local memory is private to a thread, so there the slab has one column, and each row's offset shrinks to match.

use super::instruction::Instruction;
use super::program::{Item, Program, Statement, Words};

impl Program {
    /// Moves `slab`, which has `bytes` in rows of `threads` elements, to local memory.
    ///
    /// ptxas turns a local array back into registers if it can tell every index. With `opaque`, it cannot.
    pub fn move_slab_to_local(&mut self, slab: &str, bytes: u64, threads: u32, opaque: bool) {
        self.items.retain(|item| !matches!(item, Item::Declaration(words) if words.name() == Some(slab)));

        let slab = LocalSlab { name: slab, bytes, threads, opaque };
        for item in &mut self.items {
            if let Item::Function(function) = item {
                function.body = slab.rewrite(std::mem::take(&mut function.body));
            }
        }
    }
}

struct LocalSlab<'a> {
    name: &'a str,
    bytes: u64,
    threads: u32,
    opaque: bool,
}

impl LocalSlab<'_> {
    fn rewrite(&self, body: Vec<Statement>) -> Vec<Statement> {
        // These are the registers that hold the address of the slab, and that of the thread's column.
        let mut starts: Vec<String> = Vec::new();
        let mut columns: Vec<String> = Vec::new();

        let mut rewritten = Vec::new();
        for statement in body {
            let Statement::Instruction(mut instruction) = statement else {
                rewritten.push(statement);
                continue;
            };
            match &instruction.operands[..] {
                [start, symbol] if symbol == self.name => starts.push(start.clone()),
                [column, _, _, start] if starts.contains(start) => {
                    columns.push(column.clone());
                    rewritten.extend(self.column_address(column, start).into_iter().map(Statement::Instruction));
                    continue;
                }
                _ => {}
            }
            self.move_accesses(&mut instruction, &columns);
            rewritten.push(Statement::Instruction(instruction));
        }

        if !starts.is_empty() {
            rewritten.insert(0, self.declaration());
        }
        rewritten
    }

    /// Returns the instructions that set `column` to `start`.
    fn column_address(&self, column: &str, start: &str) -> Vec<Instruction> {
        if !self.opaque {
            return vec![Instruction::unguarded("add.s32", &[column, start, "0"])];
        }
        // No SM has a number as high as this bit, but ptxas does not know that.
        vec![
            Instruction::unguarded("mov.u32", &[column, "%smid"]),
            Instruction::unguarded("and.b32", &[column, column, "0x40000000"]),
            Instruction::unguarded("add.s32", &[column, start, column]),
        ]
    }

    /// Turns an access through one of `columns` into an access to local memory.
    fn move_accesses(&self, instruction: &mut Instruction, columns: &[String]) {
        for operand in &mut instruction.operands {
            if !operand.starts_with('[') {
                continue;
            }
            let address = operand.trim_matches(['[', ']']);
            let (base, offset) = address.split_once('+').unwrap_or((address, "0"));
            if columns.iter().any(|column| column == base)
                && let Ok(offset) = offset.parse::<u32>()
            {
                *operand = format!("[{base}+{}]", offset / self.threads);
                instruction.opcode = instruction.opcode.replace(".volatile.shared", ".local");
            }
        }
    }

    fn declaration(&self) -> Statement {
        let bytes = (self.bytes / u64::from(self.threads)).to_string();
        Statement::Declaration(Words::new(&[".local", ".align", "16", ".b8", self.name, "[", &bytes, "]"]))
    }
}
