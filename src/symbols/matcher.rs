//! Finds the symbol that a profiler's name for a kernel stands for.

use std::collections::BTreeSet;
use std::sync::OnceLock;

use super::names::without_descriptor_suffix;
use super::signature::{Detail, Signature};
use crate::demangle::demangle;
use crate::ptx;

/// What a name stands for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Match<'a> {
    One(&'a str),
    /// The name does not tell these symbols apart. They are sorted.
    Ambiguous(Vec<&'a str>),
    None,
}

/// The symbols among which names are looked up.
#[derive(Debug)]
pub(crate) struct Matcher {
    /// A library has tens of thousands of symbols, so each is demangled only once a name might be its own.
    symbols: Vec<(String, OnceLock<Option<Signature>>)>,
}

impl Matcher {
    /// A symbol that comes several times, as it does in a binary for several GPUs, counts once.
    pub fn new(symbols: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let symbols: BTreeSet<String> = symbols.into_iter().map(Into::into).collect();
        Self { symbols: symbols.into_iter().map(|symbol| (symbol, OnceLock::new())).collect() }
    }

    /// Looks a kernel up by its `symbol` if that is known, and else by its `name`, which may be mangled or not.
    pub fn find(&self, name: &str, symbol: Option<&str>, detail: Detail) -> Match<'_> {
        let literal = without_descriptor_suffix(symbol.unwrap_or(name));
        let mut found = self.spelled_as(literal);
        // In Nsight Compute, `k` may be the symbol of one kernel and the short name of another.
        if symbol.is_none() && (found.is_empty() || detail == Detail::Shortened) {
            found.extend(self.described_by(literal, detail));
        }
        found.sort_unstable();
        match found.as_slice() {
            [] => Match::None,
            [symbol] => Match::One(symbol),
            _ => Match::Ambiguous(found),
        }
    }

    fn spelled_as(&self, name: &str) -> Vec<&str> {
        let escaped = ptx::names::escaped(name.as_bytes());
        let position = |name: &str| self.symbols.binary_search_by(|(symbol, _)| symbol.as_str().cmp(name)).ok();
        position(name).or_else(|| position(&escaped)).map(|index| self.symbols[index].0.as_str()).into_iter().collect()
    }

    fn described_by(&self, name: &str, detail: Detail) -> Vec<&str> {
        let Some(spelled) = Signature::parse(name) else { return Vec::new() };
        let Some(last_name) = spelled.last_name() else { return Vec::new() };
        // Beside full names, a bare one is a whole symbol, such as Triton gives its kernels. It is no match for a
        // namesake, but the user should hear of several.
        if name == last_name && detail == Detail::Full {
            return Some(self.described_by(name, Detail::Shortened))
                .filter(|found| found.len() > 1)
                .unwrap_or_default();
        }

        // A mangled name has each identifier after its length.
        let identifier = format!("{}{last_name}", last_name.len());
        let finder = memchr::memmem::Finder::new(&identifier);
        let mut found = Vec::new();
        for (symbol, signature) in &self.symbols {
            if finder.find(symbol.as_bytes()).is_some()
                && let Some(actual) = signature.get_or_init(|| Signature::parse(&demangle(symbol)?))
                && spelled.describes(actual, detail)
            {
                found.push(symbol.as_str());
            }
        }
        found
    }
}
