//! Matches symbols with the names by which users know them.

use std::cell::OnceCell;
use std::sync::LazyLock;

use regex::Regex;
use wildmatch::WildMatch;

use super::signature::{Detail, Signature};
use super::wildcard::{PLAIN_POINTER, Printed, Wildcard, longest_literal};
use crate::demangle::full_and_terse_name;
use crate::ptx;

/// Returns a symbol's scopes and its name, without parameters or template arguments, such as `ns::kernel::tile`.
pub(crate) fn bare_name(symbol: &str) -> Option<String> {
    Some(Spellings::of(symbol)?.bare)
}

/// Returns the name that all instances of a template have in common, or `None` if the symbol is no instance.
pub(crate) fn template_name(symbol: &str) -> Option<String> {
    let Spellings { path, bare, .. } = Spellings::of(symbol)?;
    (path != bare).then_some(bare)
}

/// Returns the `g` of `a::F<b::T>::g<int>`, which is a name that is not mangled.
pub(crate) fn last_name(name: &str) -> String {
    without_scopes(&without_brackets(name, '<', '>')).to_owned()
}

/// Returns `text` without each `open`, its `close`, and all between them.
fn without_brackets(text: &str, open: char, close: char) -> String {
    let mut depth = 0_usize;
    let mut kept = String::new();
    for character in text.chars() {
        if character == open {
            depth += 1;
        } else if character == close && depth > 0 {
            depth -= 1;
        } else if depth == 0 {
            kept.push(character);
        }
    }
    kept
}

/// The ways to write a symbol's source name, from the fullest to the barest. Each still has all its scopes.
#[derive(Debug)]
struct Spellings {
    /// The name as the demangler prints it.
    full: String,
    /// The full name without parameters and return type.
    terse: String,
    /// The full name without what the source never spells out.
    as_written: String,
    /// The scopes and the name as written, with their template arguments but no parameters.
    path: String,
    /// The path without template arguments.
    bare: String,
}

impl Spellings {
    /// Returns `None` if the symbol is not mangled.
    fn of(symbol: &str) -> Option<Self> {
        /// The source has neither ABI tags nor a name for an anonymous namespace.
        static UNWRITTEN: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"\[abi:[^\]]*\]|\(anonymous namespace\)::").expect("valid pattern"));
        static QUALIFIERS: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"(?: const| volatile| &&?)+(::|$)").expect("valid pattern"));

        let (full, terse) = full_and_terse_name(symbol)?;
        let as_written = UNWRITTEN.replace_all(&full, "").into_owned();

        // A variable's scope may be a function, which comes with its parameters even in the terse name.
        let without_parameters = without_brackets(&UNWRITTEN.replace_all(&terse, ""), '(', ')');
        let path = QUALIFIERS.replace_all(&without_parameters, "$1").into_owned();
        let bare = without_brackets(&path, '<', '>');
        Some(Self { full, terse, as_written, path, bare })
    }

    fn all(&self) -> [&str; 5] {
        [&self.full, &self.terse, &self.as_written, &self.path, &self.bare]
    }

    fn fit(&self, pattern: &WildMatch) -> bool {
        // The name up to its first template arguments, and the bare name, also count without their scopes.
        let stem = self.terse.split('<').next().unwrap_or_default();
        let shortened = [stem, without_scopes(stem), without_scopes(&self.bare)];
        self.all().into_iter().chain(shortened).any(|name| pattern.matches(name))
    }
}

fn without_scopes(name: &str) -> &str {
    name.rsplit_once("::").map_or(name, |(_, last)| last)
}

/// Returns whether `wanted` is the symbol's name in the source.
///
/// It may leave out outer scopes, ABI tags, and the parameters, and with those the template arguments too.
pub(crate) fn has_source_name(symbol: &str, wanted: &str) -> bool {
    Names::of(symbol).has_source_name(wanted)
}

/// Returns whether `wanted` is the function's symbol or source name, or a pattern with `*` and `?` that fits either.
///
/// The source name may be spelled as any profiler spells it.
pub(crate) fn is_named(symbol: &str, wanted: &str) -> bool {
    is_symbol(symbol, wanted) || Names::of(symbol).include(&Wanted::new(wanted))
}

/// Returns a name for an entry that matches this kernel, and none of the other `kernels`.
pub(crate) fn unique_name<'a>(symbol: &str, kernels: impl Iterator<Item = &'a str> + Clone) -> String {
    /// A longer name is no easier to read than the symbol.
    const LONGEST: usize = 60;

    let Some((full, terse)) = full_and_terse_name(symbol) else { return symbol.to_owned() };
    // nvcc makes these parts of a symbol from the path of the source, so the symbol would not match in another checkout.
    let depends_on_path = ["_GLOBAL__N_", "_INTERNAL", "__nv_static_"].iter().any(|part| symbol.contains(part));
    let last = last_name(&terse);
    for name in [terse, full] {
        let wanted = Wanted::new(&name);
        let has_wildcard = wanted.literal.is_some() && name.contains(['*', '?']);
        let mut others = kernels.clone().filter(|other| *other != symbol && other.contains(&last));
        if (name.len() <= LONGEST || depends_on_path)
            && !has_wildcard
            && !others.any(|other| Names::of(other).include(&wanted))
        {
            return name;
        }
    }
    symbol.to_owned()
}

/// AMD's tools name a kernel by its descriptor.
pub(super) fn without_descriptor_suffix(name: &str) -> &str {
    let suffixes = [".kd", " [clone .kd]", " (.kd)"];
    suffixes.into_iter().find_map(|suffix| name.strip_suffix(suffix)).unwrap_or(name)
}

/// A name or a pattern from the user. It is parsed once, however many symbols it is compared with.
#[derive(Debug)]
pub(super) struct Wanted {
    text: String,
    /// The pattern as it stands, unless a star in it may be a pointer.
    literal: Option<WildMatch>,
    signature: Option<Signature>,
    wildcard: Option<Wildcard>,
}

impl Wanted {
    pub fn new(wanted: &str) -> Self {
        /// With parameters, a star is a pointer. So is that of `k<float*>`, and that of Nsight's `k<Tile *>`.
        static POINTERS: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(&format!(r"\(|{PLAIN_POINTER}[,>]")).expect("valid pattern"));

        let text = without_descriptor_suffix(wanted);
        // All tools spell a name alike until it has brackets or arguments.
        let spelled = Some(text).filter(|text| text.contains(['<', '>', '(', '[', ',']));
        Self {
            text: text.to_owned(),
            literal: (!POINTERS.is_match(text)).then(|| WildMatch::new(text)),
            signature: spelled.and_then(Signature::parse),
            wildcard: spelled.and_then(Wildcard::new),
        }
    }

    pub fn depends_on_spelling(&self) -> bool {
        self.signature.is_some() || self.wildcard.is_some()
    }

    /// Every symbol that this names has one of these in [`Names::spellings`].
    pub fn needles(&self) -> Vec<String> {
        let mut needles = vec![longest_literal(&self.text).to_owned(), ptx::names::escaped(self.text.as_bytes())];
        needles.extend(self.signature.as_ref().map(|signature| longest_literal(&signature.skeleton()).to_owned()));
        needles.extend(self.wildcard.as_ref().map(|wildcard| wildcard.longest_literal().to_owned()));
        needles
    }
}

/// All the names of one symbol. It is demangled once, however many patterns it is compared with.
pub(super) struct Names<'a> {
    symbol: &'a str,
    spellings: Option<Spellings>,
    parsed: OnceCell<Option<(Signature, Printed)>>,
}

impl<'a> Names<'a> {
    pub fn of(symbol: &'a str) -> Self {
        Self { symbol, spellings: Spellings::of(symbol), parsed: OnceCell::new() }
    }

    fn parsed(&self) -> Option<&(Signature, Printed)> {
        let parse = || {
            let signature = Signature::parse(&self.spellings.as_ref()?.full)?;
            let printed = Printed::of(&signature);
            Some((signature, printed))
        };
        self.parsed.get_or_init(parse).as_ref()
    }

    /// Returns its spellings, a line each. Those for the patterns of `other_tools` take longer.
    pub fn spellings(&self, other_tools: bool) -> String {
        let scoped = self.symbol.replace("_$_", "::");
        let demangled = self.spellings.iter().flat_map(Spellings::all);
        let mut lines = [self.symbol, &scoped].into_iter().chain(demangled).collect::<Vec<_>>().join("\n");
        if other_tools && let Some((signature, printed)) = self.parsed() {
            for line in printed.all().chain([signature.skeleton().as_str()]) {
                lines.extend(["\n", line]);
            }
        }
        lines
    }

    /// Answers as [`is_named`] does.
    pub fn include(&self, wanted: &Wanted) -> bool {
        if is_symbol(self.symbol, &wanted.text) || (self.spellings.is_some() && self.has_source_name(&wanted.text)) {
            return true;
        }
        if let Some(pattern) = &wanted.literal
            && (pattern.matches(self.symbol) || self.spellings.as_ref().is_some_and(|spellings| spellings.fit(pattern)))
        {
            return true;
        }
        if !wanted.depends_on_spelling() {
            return false;
        }
        let Some((actual, printed)) = self.parsed() else { return false };
        wanted.signature.as_ref().is_some_and(|spelled| spelled.describes(actual, Detail::Typed))
            || wanted.wildcard.as_ref().is_some_and(|wildcard| wildcard.matches(printed))
    }

    fn has_source_name(&self, wanted: &str) -> bool {
        let fits = |name: &str| {
            let Some(scopes) = name.strip_suffix(wanted) else { return false };
            // A function template's return type ends in a space.
            scopes.is_empty() || scopes.ends_with("::") || scopes.ends_with(' ')
        };
        // llc spells the dots of other languages' scopes as `_$_`.
        if fits(&self.symbol.replace("_$_", "::")) {
            return true;
        }
        self.spellings.as_ref().is_some_and(|spellings| spellings.all().into_iter().any(fits))
    }
}

/// Returns whether `name` is `symbol`, before or after llc has made it legal in PTX.
pub(crate) fn is_symbol(symbol: &str, name: &str) -> bool {
    symbol == name || symbol == ptx::names::escaped(name.as_bytes())
}

/// Returns `names` with their likeness to `word`, from 0 to 1. The most alike come first.
pub(crate) fn by_likeness<'a>(word: &str, names: impl IntoIterator<Item = &'a str>) -> Vec<(&'a str, f64)> {
    let word = word.to_lowercase();
    let rate = |name: &'a str| (name, strsim::jaro_winkler(&word, &name.to_lowercase()));
    let mut rated: Vec<(&str, f64)> = names.into_iter().map(rate).collect();
    rated.sort_by(|one, other| other.1.total_cmp(&one.1));
    rated
}

/// Returns the name that `word` is most likely a misspelling of, if any is near enough.
pub(crate) fn nearest<'a>(word: &str, names: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    const LEAST_LIKENESS: f64 = 0.8;
    let &(name, likeness) = by_likeness(word, names).first()?;
    (likeness >= LEAST_LIKENESS).then_some(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn functions_by_their_source_names() {
        let tagged = "_ZN8__main__4polyB2v1B5cw51cEPf";
        let method = "_ZN1a1b3FooIiE3barIfEEvT_";
        for (symbol, names, others) in [
            (tagged, &["poly", "__main__::poly", "poly(float*)", "po*y"][..], &["oly", "v1", "poly(int*)"][..]),
            ("_ZN12_GLOBAL__N_11kEi", &["k", "k(int)"], &["namespace", "int"]),
            (method, &["bar", "b::Foo::bar", "Foo<int>::bar<float>", "a::b::*"], &["a::bar", "bar<int>", "float"]),
        ] {
            for name in names {
                assert!(is_named(symbol, name), "{symbol} is {name}");
            }
            for name in others {
                assert!(!is_named(symbol, name), "{symbol} is not {name}");
            }
        }
    }

    #[test]
    fn arrays_by_the_functions_that_declare_them() {
        for (symbol, names) in [
            ("_ZZ4polyB2v1PfE4tile", &["tile", "poly::tile", "poly(float*)::tile"][..]),
            ("_ZZN2ns1kIiEEvPT_E4tile", &["tile", "k::tile", "ns::k<int>::tile"]),
            ("_ZZNK1S3getEvE4tile_0", &["tile", "S::get::tile"]),
            ("outer_$_tile", &["tile", "outer::tile"]),
        ] {
            for name in names {
                assert!(has_source_name(symbol, name), "{symbol} is {name}: {:?}", Spellings::of(symbol));
            }
            assert!(!has_source_name(symbol, "ile") && !has_source_name(symbol, "other::tile"));
        }
    }
}
