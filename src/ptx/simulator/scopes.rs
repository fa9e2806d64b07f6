//! GPGPU-Sim crashes on a branch inside braces, as in a second body or in inline assembly. Such a scope loses its
//! braces, and what it declares gets names that no other scope has.

use std::collections::BTreeSet;

use super::names::rename_in_statement;
use crate::ptx::program::Statement;

pub(super) fn dissolve_around_branches(body: Vec<Statement>) -> Vec<Statement> {
    let mut out = Vec::new();
    let mut starts = Vec::new();
    for (index, statement) in body.into_iter().enumerate() {
        if matches!(statement, Statement::OpenBrace) {
            starts.push(out.len());
        }
        if matches!(statement, Statement::CloseBrace)
            && let Some(start) = starts.pop()
            && out[start..].iter().any(is_branch)
        {
            out.remove(start);
            let own = own_names(&out[start..]);
            let rename = |name: &str| if own.contains(name) { format!("{name}__scope{index}") } else { name.into() };
            for statement in &mut out[start..] {
                rename_in_statement(statement, &rename);
            }
        } else {
            out.push(statement);
        }
    }
    out
}

fn is_branch(statement: &Statement) -> bool {
    matches!(statement, Statement::Instruction(instruction) if instruction.opcode.starts_with("bra"))
}

/// Returns the labels, and the names that are declared outside any inner scope.
///
/// A range such as `%r<9>` keeps its name. The simulator passes over a second declaration of a register.
fn own_names(scope: &[Statement]) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    let mut depth = 0;
    for statement in scope {
        match statement {
            Statement::OpenBrace => depth += 1,
            Statement::CloseBrace => depth -= 1,
            Statement::Label(label) => names.extend([label.clone()]),
            Statement::Declaration(words) if depth == 0 => {
                for declarator in words.0.split(|word| word == ",") {
                    let is_name = |word: &&String| !word.starts_with(|c: char| c == '.' || c.is_ascii_digit());
                    if !declarator.iter().any(|word| word == "<") {
                        names.extend(declarator.iter().find(is_name).cloned());
                    }
                }
            }
            Statement::Declaration(_) | Statement::Instruction(_) => {}
        }
    }
    names
}
