//! Matches a symbol against many patterns at once, in a time that does not grow with their number.

use std::sync::{Mutex, PoisonError};

use aho_corasick::AhoCorasick;
use rustc_hash::FxHashMap;

use super::names::{Names, Wanted};
use crate::Error;

#[derive(Debug)]
pub(crate) struct Patterns {
    patterns: Vec<Wanted>,
    /// A pattern can match only a symbol that has one of its needles in some spelling.
    needles: AhoCorasick,
    pattern_of_needle: Vec<usize>,
    depends_on_spelling: bool,
    /// A library has the same symbols for each GPU, and each is asked about several times.
    answers: Mutex<FxHashMap<String, Vec<usize>>>,
}

impl Patterns {
    pub fn new(patterns: Vec<String>) -> Result<Self, Error> {
        let patterns: Vec<Wanted> = patterns.iter().map(|pattern| Wanted::new(pattern)).collect();
        let (mut needles, mut pattern_of_needle) = (Vec::new(), Vec::new());
        for (index, pattern) in patterns.iter().enumerate() {
            needles.extend(pattern.needles());
            pattern_of_needle.resize(needles.len(), index);
        }
        let depends_on_spelling = patterns.iter().any(Wanted::depends_on_spelling);
        let needles = AhoCorasick::new(needles).map_err(|error| Error::input(format!("too many patterns: {error}")))?;
        Ok(Self { patterns, needles, pattern_of_needle, depends_on_spelling, answers: Mutex::default() })
    }

    /// Returns the indices of the patterns that name `symbol`, in order.
    pub fn matching(&self, symbol: &str) -> Vec<usize> {
        let answers = || self.answers.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(answer) = answers().get(symbol) {
            return answer.clone();
        }

        let names = Names::of(symbol);
        let spellings = names.spellings(self.depends_on_spelling);
        let mut matching: Vec<usize> = self
            .needles
            .find_overlapping_iter(&spellings)
            .map(|found| self.pattern_of_needle[found.pattern().as_usize()])
            .collect();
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
    use crate::ptx;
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
