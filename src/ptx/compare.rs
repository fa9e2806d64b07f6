//! Tells whether a resumed run of llc printed the same program as a straight one.
//!
//! The two are compared token by token, so comments do not count. Two more differences are allowed:
//!
//! - Labels and unnamed globals may be renumbered, as long as that is done one to one.
//! - A declaration that nothing refers to and no other module can see may be missing. llc prints some of those only
//!   because of dead constants, which MIR does not carry, and the arrays of passes are unused until the passes run.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::debug_sections::split_debug;
use super::declaration::declared_name;
use super::reader::{Kind, Statement, items};
use super::token::{Span, Token, tokens};

/// Returns the first line of code on each side at which the programs differ.
pub(crate) fn first_difference<'a>(left: &'a str, right: &'a str) -> Option<[&'a str; 2]> {
    let mut left_tokens = live_tokens(left);
    let mut right_tokens = live_tokens(right);
    let mut renumbering = Renumbering::default();
    loop {
        match (left_tokens.next(), right_tokens.next()) {
            (None, None) => return None,
            (Some(a), Some(b)) if renumbering.matches(a.text, b.text) => {}
            (a, b) => return Some([line_of(left, a), line_of(right, b)]),
        }
    }
}

/// A renumbering pairs each numbered name on the left with the one that stood opposite it first.
#[derive(Default)]
struct Renumbering<'a> {
    left_to_right: FxHashMap<&'a str, &'a str>,
    right_to_left: FxHashMap<&'a str, &'a str>,
}

impl<'a> Renumbering<'a> {
    fn matches(&mut self, left: &'a str, right: &'a str) -> bool {
        let both_start_with = |prefix: &str| left.starts_with(prefix) && right.starts_with(prefix);
        if !both_start_with("$L__BB") && !both_start_with("__unnamed_") {
            return left == right;
        }
        let expected_right = *self.left_to_right.entry(left).or_insert(right);
        let expected_left = *self.right_to_left.entry(right).or_insert(left);
        left == expected_left && right == expected_right
    }
}

fn line_of<'a>(ptx: &'a str, token: Option<Token<'_>>) -> &'a str {
    let Some(token) = token else { return "the end" };
    let start = ptx[..token.offset].rfind('\n').map_or(0, |newline| newline + 1);
    ptx[start..].lines().next().unwrap_or_default().trim()
}

/// Returns the tokens of the code, without its unused declarations.
fn live_tokens(ptx: &str) -> impl Iterator<Item = Token<'_>> {
    let (code, _) = split_debug(ptx);
    let unused = unused_declarations(ptx, code);

    // The ranges are in order and do not overlap, so only the next one to end can hold a token.
    let mut next = 0;
    tokens(code).filter(move |token| {
        while unused.get(next).is_some_and(|range| range.end <= token.offset) {
            next += 1;
        }
        !unused.get(next).is_some_and(|range| range.contains(&token.offset))
    })
}

/// Returns the ranges of the private declarations in `code` that nothing in the whole of `ptx` uses, in order.
fn unused_declarations(ptx: &str, code: &str) -> Vec<Range<usize>> {
    let declarations: Vec<_> = items(code).filter_map(|item| PrivateDeclaration::of(item.head())).collect();
    if declarations.is_empty() {
        return Vec::new();
    }

    let mut mentions: FxHashMap<&str, usize> = declarations.iter().map(|declaration| (declaration.name, 0)).collect();
    for token in tokens(ptx) {
        if let Some(count) = mentions.get_mut(token.text) {
            *count += 1;
        }
    }

    // An initialiser can only name earlier variables, so going backwards also finds those that only unused ones name.
    let mut unused = Vec::new();
    for declaration in declarations.into_iter().rev() {
        if mentions[declaration.name] > 1 {
            continue;
        }
        for word in Span::whole(&code[declaration.range.clone()]).words() {
            if let Some(count) = mentions.get_mut(word) {
                *count = count.saturating_sub(1);
            }
        }
        unused.push(declaration.range);
    }
    unused.reverse();
    unused
}

/// A private declaration stands outside all functions, and exports nothing.
struct PrivateDeclaration<'a> {
    name: &'a str,
    range: Range<usize>,
}

impl<'a> PrivateDeclaration<'a> {
    fn of(statement: Statement<'a>) -> Option<Self> {
        if statement.kind != Kind::Declaration {
            return None;
        }

        // The first word that gives a linkage or a state space decides.
        let mut rest = statement.content.tokens();
        while let Some(token) = rest.next() {
            match token.text {
                ".visible" | ".weak" | ".common" | ".entry" | ".func" => return None,
                ".extern" | ".global" | ".const" | ".shared" => {
                    let name = declared_name(rest.map(|token| token.text))?;
                    return Some(Self { name, range: token.offset..statement.range().end });
                }
                _ => {}
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn labels_may_be_renumbered_but_not_confused() {
        let straight = "bra $L__BB0_1;\n$L__BB0_2: add; // x\n$L__BB0_1: ret;";
        assert_eq!(first_difference(straight, "bra $L__BB0_2;\n$L__BB0_1: add;\n$L__BB0_2: ret;"), None);
        let confused = first_difference(straight, "bra $L__BB0_2;\n$L__BB0_2: add;\n$L__BB0_1: ret;");
        assert_eq!(confused, Some(["$L__BB0_2: add; // x", "$L__BB0_2: add;"]));
        assert_eq!(first_difference("ret;", "ret; exit;"), Some(["the end", "ret; exit;"]));
    }

    #[test]
    fn only_unused_declarations_that_export_nothing_are_passed_over() {
        let code = ".entry k(.param .u64 .ptr .global p) { ld.u8 %r1, [used]; }";
        let differs = |declarations: &str| first_difference(&format!("{declarations}\n{code}"), code).is_some();
        assert!(!differs(".extern .shared .b8 slab[];"));
        assert!(!differs(".global .b8 text[2] = {65, 0};\n.global .u64 pointer = generic(text);"));
        assert!(!differs(".extern .func (.param .b32 r) f (.param .b32 a);"));
        assert!(differs(".global .b8 used[2] = {65, 0};"));
        assert!(differs(".visible .global .b8 exported;"));
    }
}
