//! Whether a resumed run printed the same program as a straight one.

use rustc_hash::FxHashMap;

use super::{Token, tokens};

/// The code, and the debug sections that follow it.
fn split_debug(ptx: &str) -> (&str, &str) {
    ptx.split_at(ptx.find("\n\t.section\t.debug_").unwrap_or(ptx.len()))
}

/// The first lines of code that differ by more than comments and a consistent renumbering of labels.
///
/// Declarations of the arrays in `added` do not count.
pub(crate) fn first_difference<'a>(left: &'a str, right: &'a str, added: &[&str]) -> Option<[&'a str; 2]> {
    let sides = [left, right].map(|ptx| split_debug(ptx).0);
    let [mut lefts, mut rights] = sides.map(|code| without_declarations(code, added).into_iter());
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

fn without_declarations<'a>(code: &'a str, arrays: &[&str]) -> Vec<Token<'a>> {
    let declares = |token: &Token<'_>| {
        token.text == ".extern" && tokens(line_at(code, token.offset)).any(|word| arrays.contains(&word.text))
    };
    let mut kept = Vec::new();
    let mut all = tokens(code);
    while let Some(token) = all.next() {
        if declares(&token) {
            all.find(|token| token.text == ";");
        } else {
            kept.push(token);
        }
    }
    kept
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
        assert_eq!(first_difference(straight, "bra $L__BB0_2;\n$L__BB0_1: add;\n$L__BB0_2: ret;", &[]), None);
        let confused = first_difference(straight, "bra $L__BB0_2;\n$L__BB0_2: add;\n$L__BB0_1: ret;", &[]);
        assert_eq!(confused, Some(["$L__BB0_2: add; // x", "$L__BB0_2: add;"]));
        assert_eq!(first_difference("ret;", "ret; exit;", &[]), Some(["the end", "ret; exit;"]));
    }

    #[test]
    fn only_our_own_declarations_are_passed_over() {
        let resumed = ".extern .shared .b8 slab[];\nret;";
        assert_eq!(first_difference("ret;", resumed, &["slab"]), None);
        assert!(first_difference("ret;", resumed, &["other"]).is_some());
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
