//! Whether a resumed run printed the same program as a straight one.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::program::name_among;
use super::{Token, tokens};

/// The code, and the debug sections that follow it.
fn split_debug(ptx: &str) -> (&str, &str) {
    ptx.split_at(ptx.find("\n\t.section\t.debug_").unwrap_or(ptx.len()))
}

/// The first lines of code that differ by more than comments and a consistent renumbering of labels.
///
/// A declaration that nothing refers to and no other module can see does not count. llc prints some of those only
/// because of dead constants, which MIR does not carry, and the arrays of passes are unused until the passes run.
pub(crate) fn first_difference<'a>(left: &'a str, right: &'a str) -> Option<[&'a str; 2]> {
    let sides = [left, right].map(|ptx| split_debug(ptx).0);
    let [mut lefts, mut rights] = [left, right].map(|ptx| live_code(ptx).into_iter());
    let (mut forward, mut backward) = (FxHashMap::default(), FxHashMap::default());
    loop {
        let pair = [lefts.next(), rights.next()];
        let same = match pair.map(|token| token.map(|token| token.text)) {
            [None, None] => return None,
            [Some(a), Some(b)]
                if ["$L__BB", "__unnamed_"].iter().any(|kind| a.starts_with(kind) && b.starts_with(kind)) =>
            {
                *forward.entry(a).or_insert(b) == b && *backward.entry(b).or_insert(a) == a
            }
            [a, b] => a == b,
        };
        if !same {
            return Some([0, 1].map(|side| pair[side].map_or("the end", |token| line_at(sides[side], token.offset))));
        }
    }
}

/// The tokens of the code, without its unused declarations.
fn live_code(ptx: &str) -> Vec<Token<'_>> {
    let (code, debug) = split_debug(ptx);
    let all: Vec<Token<'_>> = tokens(code).collect();
    let mut declarations = hidden_declarations(&all);
    let mut mentions: FxHashMap<&str, usize> = declarations.iter().map(|&(name, _)| (name, 0)).collect();
    for token in all.iter().copied().chain(tokens(debug)) {
        if let Some(count) = mentions.get_mut(token.text) {
            *count += 1;
        }
    }
    // A variable's initialiser can only name earlier ones, so going backwards also finds those that only the dead use.
    let mut is_dead = vec![false; all.len()];
    while let Some((name, range)) = declarations.pop() {
        if mentions[name] == 1 {
            for token in &all[range.clone()] {
                mentions.entry(token.text).and_modify(|count| *count -= 1);
            }
            is_dead[range].fill(true);
        }
    }
    all.into_iter().zip(is_dead).filter(|(_, is_dead)| !is_dead).map(|(token, _)| token).collect()
}

/// The declarations outside functions that export nothing, each with its name and the range of its tokens.
fn hidden_declarations<'a>(all: &[Token<'a>]) -> Vec<(&'a str, Range<usize>)> {
    let mut declarations = Vec::new();
    let (mut depth, mut start, mut is_exported) = (0_usize, None, false);
    for (index, token) in all.iter().enumerate() {
        match token.text {
            "{" => depth += 1,
            "}" => {
                depth = depth.saturating_sub(1);
                // A function's body ends without a semicolon.
                if depth == 0 && all.get(index + 1).is_none_or(|next| next.text != ";") {
                    (start, is_exported) = (None, false);
                }
            }
            _ if depth > 0 => {}
            ".visible" | ".weak" | ".common" | ".entry" | ".func" if start.is_none() => is_exported = true,
            ".extern" | ".global" | ".const" | ".shared" if start.is_none() && !is_exported => start = Some(index),
            ";" => {
                if let Some(start) = start.take() {
                    let words: Vec<&str> = all[start..index].iter().map(|token| token.text).collect();
                    declarations.extend(name_among(&words).map(|name| (name, start..index + 1)));
                }
                is_exported = false;
            }
            _ => {}
        }
    }
    declarations
}

fn line_at(text: &str, offset: usize) -> &str {
    let start = text[..offset].rfind('\n').map_or(0, |newline| newline + 1);
    text[start..].lines().next().unwrap_or("").trim()
}

/// What resuming does to a module's debug sections, so that it can be undone.
pub(crate) struct DebugRepair {
    straight: String,
    resumed: String,
}

impl DebugRepair {
    /// `None` if resuming leaves them as they are.
    pub fn new(straight: &str, resumed: &str) -> Option<Self> {
        let [straight, resumed] = [straight, resumed].map(|ptx| split_debug(ptx).1);
        let same = tokens(straight).map(|token| token.text).eq(tokens(resumed).map(|token| token.text));
        (!same).then(|| Self { straight: straight.into(), resumed: resumed.into() })
    }

    /// `None` if the edits changed the same lines as resuming did, or moved them.
    pub fn apply(&self, edited: &str) -> Option<String> {
        let (code, debug) = split_debug(edited);
        if debug == self.resumed {
            return Some(format!("{code}{}", self.straight));
        }
        let [straight, resumed, debug] =
            [&self.straight, &self.resumed, debug].map(|text| text.split('\n').collect::<Vec<_>>());
        if straight.len() != resumed.len() || resumed.len() != debug.len() {
            return None;
        }
        let merge = |line: usize| match (straight[line], resumed[line], debug[line]) {
            (straight, resumed, edited) if straight == resumed => Some(edited),
            (straight, resumed, edited) => (resumed == edited).then_some(straight),
        };
        Some(code.to_owned() + &(0..debug.len()).map(merge).collect::<Option<Vec<_>>>()?.join("\n"))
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

    #[test]
    fn debug_sections_are_mended_around_the_edits() {
        let ptx = |code: &str, bytes: &str| format!("{code}\n\t.section\t.debug_info\n{}", bytes.replace(' ', "\n"));
        let repair = DebugRepair::new(&ptx("a", "1 6 3"), &ptx("a", "1 2 3")).unwrap();
        assert_eq!(repair.apply(&ptx("b", "1 2 9")), Some(ptx("b", "1 6 9")));
        assert_eq!(repair.apply(&ptx("b", "1 7 3")), None);
        assert_eq!(repair.apply(&ptx("b", "0 1 2 3")), None);
    }
}
