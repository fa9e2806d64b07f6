//! The same demotion with its slots in local memory, for comparison in experiments.

use super::program::{Instruction, Item, Program, Statement, declared_name};

impl Program {
    /// `slab` has `bytes`, in rows of `threads` elements.
    ///
    /// ptxas turns a local array back into registers if it can tell every index. With `opaque`, it cannot.
    pub fn move_slab_to_local(&mut self, slab: &str, bytes: u64, threads: u32, opaque: bool) {
        self.0.retain(|item| !matches!(item, Item::Declaration(words) if declared_name(words) == Some(slab)));
        for body in self.bodies() {
            let (mut starts, mut columns) = (Vec::new(), Vec::new());
            for statement in std::mem::take(body) {
                let Statement::Instruction(mut instruction) = statement else {
                    body.push(statement);
                    continue;
                };
                let operands = instruction.operands.clone();
                let mut emit = |opcode: &str, operands: &[&str]| {
                    let operands = operands.iter().map(|&operand| operand.to_owned()).collect();
                    body.push(Statement::Instruction(Instruction {
                        guard: String::new(),
                        opcode: opcode.into(),
                        operands,
                    }));
                };
                match &operands[..] {
                    [start, symbol] if symbol == slab => starts.push(start.clone()),
                    [column, _, _, start] if starts.contains(start) => {
                        columns.push(column.clone());
                        if opaque {
                            emit("mov.u32", &[column, "%smid"]);
                            emit("and.b32", &[column, column, "0x40000000"]);
                        }
                        emit("add.s32", &[column, start, if opaque { column } else { "0" }]);
                        continue;
                    }
                    _ => {}
                }
                for operand in instruction.operands.iter_mut().filter(|operand| operand.starts_with('[')) {
                    let address = operand.trim_matches(['[', ']']);
                    let (base, offset) = address.split_once('+').unwrap_or((address, "0"));
                    if let Some(offset) =
                        offset.parse::<u32>().ok().filter(|_| columns.iter().any(|column| column == base))
                    {
                        *operand = format!("[{base}+{}]", offset / threads);
                        instruction.opcode = instruction.opcode.replace(".volatile.shared", ".local");
                    }
                }
                body.push(Statement::Instruction(instruction));
            }
            if !starts.is_empty() {
                let size = (bytes / u64::from(threads)).to_string();
                body.insert(
                    0,
                    Statement::Directive(
                        [".local", ".align", "16", ".b8", slab, "[", &size, "]"].map(String::from).into(),
                    ),
                );
            }
        }
    }
}
