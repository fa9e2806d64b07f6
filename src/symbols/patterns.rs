//! Matches a symbol against many patterns at once, in a time that does not grow with their number.

use std::sync::{Mutex, PoisonError};

use aho_corasick::AhoCorasick;
use rustc_hash::FxHashMap;

use super::names::Names;
use crate::{Error, ptx};

#[derive(Debug)]
pub(crate) struct Patterns {
    patterns: Vec<String>,
    /// Each pattern has two needles here, and can match only a symbol that has one of them in some spelling.
    needles: AhoCorasick,
    /// A library has the same symbols for each GPU, and each is asked about several times.
    answers: Mutex<FxHashMap<String, Vec<usize>>>,
}

impl Patterns {
    pub fn new(patterns: Vec<String>) -> Result<Self, Error> {
        let mut needles = Vec::new();
        for pattern in &patterns {
            let longest_literal = pattern.split(['*', '?']).max_by_key(|literal| literal.len()).unwrap_or_default();
            needles.push(longest_literal.to_owned());
            needles.push(ptx::names::escaped(pattern.as_bytes()));
        }
        let needles = AhoCorasick::new(needles).map_err(|error| Error::input(format!("too many patterns: {error}")))?;
        Ok(Self { patterns, needles, answers: Mutex::default() })
    }

    /// Returns the indices of the patterns that name `symbol`, in order.
    pub fn matching(&self, symbol: &str) -> Vec<usize> {
        let answers = || self.answers.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(answer) = answers().get(symbol) {
            return answer.clone();
        }

        let names = Names::of(symbol);
        let spellings = names.spellings();
        let mut matching: Vec<usize> =
            self.needles.find_overlapping_iter(&spellings).map(|found| found.pattern().as_usize() / 2).collect();
        matching.sort_unstable();
        matching.dedup();
        matching.retain(|&index| names.include(&self.patterns[index]));
        answers().insert(symbol.to_owned(), matching.clone());
        matching
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::symbols::is_named;

    #[test]
    fn all_at_once_answer_as_each_does_alone() {
        let patterns = "* ? k k(int) po*y poly(float*) __main__::poly b::Foo::bar Foo<int>::bar<float> a::b::* *Foo* a.b \
            outer::tile _ZN12* bar<int> oly";
        let patterns: Vec<String> = patterns.split(' ').map(String::from).collect();
        let all = Patterns::new(patterns.clone()).unwrap();
        let escaped = ptx::names::escaped(b"a.b");
        for symbol in
            ["_ZN8__main__4polyB2v1B5cw51cEPf", "_ZN1a1b3FooIiE3barIfEEvT_", "_ZN12_GLOBAL__N_11kEi", &escaped]
        {
            let alone: Vec<usize> = (0..patterns.len()).filter(|&index| is_named(symbol, &patterns[index])).collect();
            assert!(alone.len() > 1, "{symbol}");
            assert_eq!(all.matching(symbol), alone, "{symbol}");
        }
    }
}
