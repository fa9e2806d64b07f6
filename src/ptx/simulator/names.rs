//! GPGPU-Sim takes a word that spells one of its opcodes for that opcode, wherever it stands. Such symbols are renamed.

use crate::ptx::program::{Item, Program, Statement, Words};
use crate::ptx::token::tokens;

/// The instructions of PTX that the simulator has.
pub(super) const OPCODES: [&str; 78] = [
    "abs",
    "activemask",
    "add",
    "addc",
    "and",
    "atom",
    "bar",
    "barrier",
    "bfe",
    "bfi",
    "bfind",
    "bra",
    "brev",
    "brkpt",
    "brx",
    "call",
    "clz",
    "cnot",
    "cos",
    "cvt",
    "cvta",
    "div",
    "dp4a",
    "ex2",
    "exit",
    "fma",
    "isspacep",
    "ld",
    "ldu",
    "lg2",
    "mad",
    "mad24",
    "madc",
    "max",
    "membar",
    "min",
    "mov",
    "mul",
    "mul24",
    "neg",
    "not",
    "or",
    "pmevent",
    "popc",
    "prefetch",
    "prefetchu",
    "prmt",
    "rcp",
    "red",
    "rem",
    "ret",
    "rsqrt",
    "sad",
    "selp",
    "set",
    "setp",
    "shf",
    "shfl",
    "shl",
    "shr",
    "sin",
    "slct",
    "sqrt",
    "st",
    "sub",
    "subc",
    "suld",
    "suq",
    "sured",
    "tex",
    "trap",
    "txq",
    "vabsdiff",
    "vadd",
    "vmad",
    "vote",
    "wmma",
    "xor",
];
/// These are its other opcodes, most of which belong to its own dialect.
const OTHER_OPCODES: [&str; 21] = [
    "addp",
    "andn",
    "break",
    "breakaddr",
    "callp",
    "madp",
    "nandn",
    "nop",
    "norn",
    "orn",
    "retp",
    "sst",
    "ssy",
    "surst",
    "vmax",
    "vmin",
    "vset",
    "vshl",
    "vshr",
    "vsub",
    "CPTX_END",
];

/// Returns the name under which the simulator knows a kernel or a variable.
pub(crate) fn symbol(name: &str) -> String {
    if OPCODES.contains(&name) || OTHER_OPCODES.contains(&name) { format!("{name}__regroom") } else { name.to_owned() }
}

pub(super) fn avoid_opcodes(program: &mut Program) {
    for item in &mut program.items {
        match item {
            Item::Header(_) => {}
            Item::Declaration(words) => rename_words(words, &symbol),
            Item::Function(function) => {
                rename_words(&mut function.header, &symbol);
                for statement in &mut function.body {
                    rename_in_statement(statement, &symbol);
                }
            }
        }
    }
}

pub(super) fn rename_in_statement(statement: &mut Statement, rename: &impl Fn(&str) -> String) {
    match statement {
        Statement::Declaration(words) => rename_words(words, rename),
        Statement::Label(label) => *label = rename(label),
        Statement::Instruction(instruction) => {
            for text in instruction.operands.iter_mut().chain([&mut instruction.guard]) {
                rename_in_text(text, rename);
            }
        }
        Statement::OpenBrace | Statement::CloseBrace => {}
    }
}

fn rename_words(words: &mut Words, rename: &impl Fn(&str) -> String) {
    for word in &mut words.0 {
        *word = rename(word);
    }
}

fn rename_in_text(text: &mut String, rename: &impl Fn(&str) -> String) {
    let words: Vec<_> = tokens(text).map(|token| (token.range(), rename(token.text))).collect();
    for (range, name) in words.into_iter().rev() {
        text.replace_range(range, &name);
    }
}
