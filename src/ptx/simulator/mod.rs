//! llc's PTX, made fit for GPGPU-Sim 4.2: what it misreads is spelled another way, and what has no cure is refused.

mod cures;
mod emitter;
mod refusals;

use std::collections::BTreeSet;

use self::emitter::Emitter;
use super::program::{Item, Program, Statement, declared_name};

/// How the kernel will be run.
#[derive(Clone, Copy)]
pub(crate) struct Launch<'a> {
    pub kernel: &'a str,
    pub dynamic_shared: u32,
    pub functional: bool,
}

/// Fails with the instruction that the simulator would get wrong.
pub(crate) fn adapt(mut program: Program, launch: Launch<'_>) -> Result<String, String> {
    keep_reachable(&mut program, launch.kernel);
    refusals::check(&program, launch)?;
    let mut items = Vec::new();
    let mut dynamic: Option<String> = None;
    let mut aliases = Vec::new();
    for item in program.0 {
        match item {
            Item::Header(words) => items.push(Item::Header(words.into_iter().take(2).collect())),
            Item::Declaration(words) if is_dynamic_array(&words) => {
                // Left as it is, it would overlap the kernel's static arrays. All dynamic arrays are one.
                let name = declared_name(&words).unwrap_or_default().to_owned();
                match &dynamic {
                    Some(first) => aliases.push((name, first.clone())),
                    None => items.push(shared_array(dynamic.insert(name), launch.dynamic_shared.max(1))),
                }
            }
            Item::Declaration(words) => items.push(Item::Declaration(cure_declaration(words))),
            Item::Function { header, body } => {
                // At function scope, the arrays of different functions would overlap.
                let (shared, body): (Vec<_>, Vec<_>) =
                    body.into_iter().partition(|statement| starts_with(statement, ".shared"));
                let words = |statement| if let Statement::Directive(words) = statement { Some(words) } else { None };
                items.extend(shared.into_iter().filter_map(words).map(Item::Declaration));
                items.push(Item::Function { header: cure_header(header), body: Emitter::rewrite(body, &aliases)? });
            }
        }
    }
    Ok(Program(items).to_string())
}

fn starts_with(statement: &Statement, directive: &str) -> bool {
    matches!(statement, Statement::Directive(words) if words.first().is_some_and(|word| word == directive))
}

fn is_dynamic_array(words: &[String]) -> bool {
    [".extern", ".shared"].iter().all(|wanted| words.iter().any(|word| word == wanted))
}

fn shared_array(name: &str, bytes: u32) -> Item {
    Item::Declaration([".shared", ".align", "16", ".b8", name, "[", &bytes.to_string(), "]"].map(String::from).into())
}

/// The simulator parses the whole file, so another kernel's instructions must not stop this one.
fn keep_reachable(program: &mut Program, kernel: &str) {
    let words = |item: &Item| match item {
        Item::Header(_) => None,
        Item::Declaration(words) | Item::Function { header: words, .. } => Some(declared_name(words)?.to_owned()),
    };
    let mut reached = BTreeSet::from([kernel.to_owned()]);
    loop {
        let known = reached.len();
        let text = Program(
            program.0.iter().filter(|item| words(item).is_some_and(|name| reached.contains(&name))).cloned().collect(),
        )
        .to_string();
        reached.extend(super::tokens(&text).map(|token| token.text.to_owned()));
        if reached.len() == known {
            return program.0.retain(|item| words(item).is_none_or(|name| reached.contains(&name)));
        }
    }
}

/// It rejects launch bounds as llc prints them, and takes nothing from them.
fn cure_header(mut header: Vec<String>) -> Vec<String> {
    header.truncate(header.iter().rposition(|word| word == ")").map_or(header.len(), |last| last + 1));
    header.retain(|word| word != ".weak");
    header
}

fn cure_declaration(words: Vec<String>) -> Vec<String> {
    let is_wide = words.iter().any(|word| matches!(&**word, ".u64" | ".s64" | ".b64"));
    let mut cured: Vec<String> = Vec::new();
    for word in words.into_iter().filter(|word| word != ".weak") {
        let sign = if cured.last().is_some_and(|last| last == "-") { "-" } else { "" };
        match emitter::integer(&format!("{sign}{word}")).filter(|&value| is_wide && i32::try_from(value).is_err()) {
            Some(value) => {
                cured.truncate(cured.len() - sign.len());
                cured.push(emitter::wide_literal(value));
            }
            None => cured.push(word),
        }
    }
    cured
}
