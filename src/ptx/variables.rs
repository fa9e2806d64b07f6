//! Finds what some kernels of a module use: its functions, and the variables that a host can fill.

use std::collections::{BTreeMap, BTreeSet};

use super::declaration::{declared_names, element_bytes, is_function_keyword, qualifiers};
use super::program::{Item, Program, Words};
use super::token::{integer, tokens};
use crate::Error;

/// A `.global` or `.const` variable at the module's scope.
#[derive(Clone, Debug)]
pub(crate) struct Variable {
    pub name: String,
    pub bytes: usize,
    pub is_constant: bool,
    pub has_initializer: bool,
}

impl Variable {
    pub fn check_room(&self, bytes: usize) -> Result<(), Error> {
        if bytes > self.bytes {
            return Err(Error::input(format!("it has room for {} bytes, not {bytes}", self.bytes)));
        }
        Ok(())
    }
}

impl Item {
    pub(super) fn names(&self) -> Vec<&str> {
        match self {
            Self::Declaration(words) => declared_names(words.iter()),
            _ => Vec::from_iter(self.name()),
        }
    }
}

impl Program {
    /// Returns the names of `kernels` and of all that they use, directly or not.
    pub(super) fn used_by(&self, kernels: &[&str]) -> BTreeSet<String> {
        let mut items: BTreeMap<&str, Vec<&Item>> = BTreeMap::new();
        for item in &self.items {
            for name in item.names() {
                items.entry(name).or_default().push(item);
            }
        }

        let mut used = BTreeSet::new();
        let mut pending: Vec<String> = kernels.iter().map(|&kernel| kernel.to_owned()).collect();
        while let Some(name) = pending.pop() {
            for item in items.remove(name.as_str()).unwrap_or_default() {
                let text = item.to_string();
                let named = tokens(&text).map(|token| token.text).filter(|word| items.contains_key(word));
                pending.extend(named.map(String::from));
            }
            used.insert(name);
        }
        used
    }

    pub fn variables_used_by(&self, kernels: &[&str]) -> Vec<Variable> {
        let used = self.used_by(kernels);
        let mut variables = Vec::new();
        for item in &self.items {
            if let Item::Declaration(words) = item {
                variables.extend(variables_of(words).into_iter().filter(|variable| used.contains(&variable.name)));
            }
        }
        variables
    }
}

/// Reads a declaration such as `.visible .const .align 4 .f32 a[4][4], b = 1.0`.
fn variables_of(declaration: &Words) -> Vec<Variable> {
    let words: Vec<&str> = declaration.iter().collect();
    let names = declared_names(declaration.iter());
    let type_words = || words.iter().take_while(|word| !names.contains(word)).flat_map(|word| qualifiers(word));
    let is_constant = type_words().any(|word| word == "const");
    if words.iter().any(|word| is_function_keyword(word)) || !(is_constant || type_words().any(|word| word == "global"))
    {
        return Vec::new();
    }

    let mut variables = Vec::new();
    for name in &names {
        let after_name = words.iter().skip_while(|word| *word != name).skip(1);
        let declarator: Vec<&str> = after_name.take_while(|&&word| word != ",").copied().collect();
        let dimensions = declarator.iter().take_while(|&&word| word != "=").filter_map(|word| integer(word));
        variables.push(Variable {
            name: (*name).to_owned(),
            bytes: dimensions.fold(element_bytes(type_words()), u64::saturating_mul) as usize,
            is_constant,
            has_initializer: declarator.contains(&"="),
        });
    }
    variables
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_variables_that_are_reached_count() {
        let program = Program::parse(
            ".visible .const .align 4 .f32 table[4][2], scale = 1.0;
            .global .u64 pointer = generic(target);
            .global .v2.u32 target;
            .global .b8 other[3];
            .func f() { ld.global.u64 %rd, [pointer]; }
            .entry k(.param .u64 .ptr .global p) { call f; ld.const.f32 %f, [table+4]; ld.const.f32 %f, [scale]; }
            .entry unused() { ld.global.b8 %h, [other]; }",
        );
        let variables = program.variables_used_by(&["k"]);
        let found: Vec<_> = variables.iter().map(|v| (&*v.name, v.bytes, v.is_constant, v.has_initializer)).collect();
        assert_eq!(
            found,
            [
                ("table", 32, true, false),
                ("scale", 4, true, true),
                ("pointer", 8, false, true),
                ("target", 8, false, false)
            ]
        );
    }
}
