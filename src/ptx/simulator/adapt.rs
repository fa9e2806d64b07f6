//! Adapts a whole module to the simulator, item by item.

use super::body::{self, Aliases};
use super::{literals, names, refusals};
use crate::Error;
use crate::ptx::program::{Function, Item, Program, Statement, Words};

const DYNAMIC_SIZE: &str = "%dynamic_smem_size";

/// How the module will be run.
#[derive(Clone, Copy)]
pub(crate) struct Launches<'a> {
    /// The kernel of each launch, with its bytes of dynamic shared memory.
    pub kernels: &'a [(&'a str, u32)],
    /// In functional mode, the simulator computes results without timing them.
    pub functional: bool,
}

/// Returns the PTX to simulate, or a refusal that names the instruction that the simulator would get wrong.
pub(crate) fn adapt(mut program: Program, launches: Launches<'_>) -> Result<String, Error> {
    // The simulator parses the whole file, so another kernel's instructions could stop it.
    let used = program.used_by(&launches.kernels.iter().map(|&(kernel, _)| kernel).collect::<Vec<_>>());
    program.items.retain(|item| item.name().is_none() || item.names().iter().any(|&name| used.contains(name)));
    refusals::check(&program, launches.functional)?;
    let dynamic_shared = most_dynamic_shared(&program, launches)?;
    names::avoid_opcodes(&mut program);

    let mut items = Vec::new();
    let mut first_dynamic_array: Option<String> = None;
    // The simulator lacks this register, but its value is known.
    let mut aliases = Aliases::from([(DYNAMIC_SIZE.to_owned(), dynamic_shared.to_string())]);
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
                    items.push(shared_array(&name, dynamic_shared.max(1)));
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

/// The module has one dynamic array for all its launches, and the simulator one occupancy for each kernel.
fn most_dynamic_shared(program: &Program, launches: Launches<'_>) -> Result<u32, Error> {
    let most = launches.kernels.iter().map(|&(_, bytes)| bytes).max().unwrap_or(0);
    for &(kernel, bytes) in launches.kernels.iter().filter(|&&(_, bytes)| bytes < most) {
        let used = program.used_by(&[kernel]);
        let mut own = program.items.iter().filter(|item| item.name().is_some_and(|name| used.contains(name)));
        let reads_size = own.any(|item| item.to_string().contains(DYNAMIC_SIZE));
        if reads_size || launches.kernels.iter().any(|&(other, size)| other == kernel && size != bytes) {
            return Err(Error::refused(format!(
                "GPGPU-Sim cannot give `{kernel}` its own size of dynamic shared memory in this sequence"
            )));
        }
    }
    Ok(most)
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
