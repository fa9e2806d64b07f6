//! Adapts a whole module to the simulator, item by item.

use std::collections::BTreeSet;

use super::body::{self, Aliases};
use super::{literals, refusals};
use crate::ptx::program::{Function, Item, Program, Statement, Words};
use crate::ptx::token::tokens;

/// A launch says how the kernel will be run.
#[derive(Clone, Copy)]
pub(crate) struct Launch<'a> {
    pub kernel: &'a str,
    pub dynamic_shared: u32,
    /// In functional mode, the simulator computes results without timing them.
    pub functional: bool,
}

/// Returns the PTX to simulate, or a message with the instruction that the simulator would get wrong.
pub(crate) fn adapt(mut program: Program, launch: Launch<'_>) -> Result<String, String> {
    keep_reachable(&mut program, launch.kernel);
    refusals::check(&program, launch.functional)?;

    let mut items = Vec::new();
    let mut first_dynamic_array: Option<String> = None;
    // The simulator lacks this register, but its value is known.
    let mut aliases = Aliases::from([("%dynamic_smem_size".to_owned(), launch.dynamic_shared.to_string())]);
    for item in program.items {
        match item {
            Item::Header(mut words) => {
                // Only the first operand is kept, which drops the options of `.target`.
                words.0.truncate(2);
                items.push(Item::Header(words));
            }
            // Left as it is, a dynamic array would overlap the static ones. So the first gets the launch's size, and
            // the others become names for it, since all dynamic arrays are one.
            Item::Declaration(words) if words.contains(".extern") && words.contains(".shared") => {
                let name = words.name().unwrap_or_default().to_owned();
                if let Some(first) = &first_dynamic_array {
                    aliases.insert(name, first.clone());
                } else {
                    items.push(shared_array(&name, launch.dynamic_shared.max(1)));
                    first_dynamic_array = Some(name);
                }
            }
            Item::Declaration(words) => items.push(Item::Declaration(adapt_declaration(words))),
            Item::Function(function) => {
                let body = hoist_shared_arrays(function.body, &mut items);
                let body = body::rewrite(body, &aliases)?;
                items.push(Item::Function(Function { header: adapt_header(function.header), body }));
            }
        }
    }
    Ok(Program { items }.to_string())
}

/// Drops what `kernel` does not use. The simulator parses the whole file, so another kernel's instructions could stop it.
fn keep_reachable(program: &mut Program, kernel: &str) {
    let mut reached = BTreeSet::from([kernel.to_owned()]);
    loop {
        let known = reached.len();
        for item in &program.items {
            if item.name().is_some_and(|name| reached.contains(name)) {
                reached.extend(tokens(&item.to_string()).map(|token| token.text.to_owned()));
            }
        }
        if reached.len() == known {
            break;
        }
    }
    program.items.retain(|item| item.name().is_none_or(|name| reached.contains(name)));
}

fn shared_array(name: &str, bytes: u32) -> Item {
    Item::Declaration(Words::new(&[".shared", ".align", "16", ".b8", name, "[", &bytes.to_string(), "]"]))
}

/// Moves a body's shared arrays to `items`. At function scope, the arrays of different functions would overlap.
fn hoist_shared_arrays(body: Vec<Statement>, items: &mut Vec<Item>) -> Vec<Statement> {
    let mut rest = Vec::new();
    for statement in body {
        match statement {
            Statement::Declaration(words) if words.iter().next() == Some(".shared") => {
                items.push(Item::Declaration(words));
            }
            other => rest.push(other),
        }
    }
    rest
}

/// Drops `.weak` and the launch bounds. The simulator rejects bounds as llc prints them, and takes nothing from them.
fn adapt_header(Words(mut words): Words) -> Words {
    if let Some(end_of_parameters) = words.iter().rposition(|word| word == ")") {
        words.truncate(end_of_parameters + 1);
    }
    words.retain(|word| word != ".weak");
    Words(words)
}

/// Drops `.weak`, and spells the 64-bit values of an initialiser so that the simulator reads all their bits.
fn adapt_declaration(words: Words) -> Words {
    let is_wide = words.iter().any(|word| matches!(word, ".u64" | ".s64" | ".b64"));

    let mut adapted: Vec<String> = Vec::new();
    for word in words.0 {
        if word == ".weak" {
            continue;
        }

        // A sign is a word of its own.
        let is_negative = adapted.last().is_some_and(|last| last == "-");
        let value = literals::integer(&word).map(|magnitude| if is_negative { -magnitude } else { magnitude });
        match value {
            Some(value) if is_wide && !literals::fits_32_bits(value) => {
                if is_negative {
                    adapted.pop();
                }
                adapted.push(literals::wide_literal(value));
            }
            _ => adapted.push(word),
        }
    }
    Words(adapted)
}
