//! Symbols, and the names that users know them by.

use std::sync::LazyLock;

use regex::Regex;
use wildmatch::WildMatch;

/// The source-level spelling of a C++ or Rust symbol.
pub(crate) fn demangle(name: &str) -> Option<String> {
    // Rust's old mangling is valid C++ mangling too, so it goes first, and only with its hash.
    let is_rust = name.starts_with("_R") || (name.ends_with('E') && name.rfind("17h") == name.len().checked_sub(20));
    if let Some(symbol) = rustc_demangle::try_demangle(name).ok().filter(|_| is_rust) {
        return Some(format!("{symbol:#}"));
    }
    name.starts_with("_Z").then(|| cpp_demangle::Symbol::new(name).ok()?.demangle().ok())?
}

/// The same without parameters and return type.
pub(crate) fn terse_name(symbol: &str) -> Option<String> {
    let options = cpp_demangle::DemangleOptions::new().no_params().no_return_type();
    let full = demangle(symbol)?;
    if full.contains('(') {
        cpp_demangle::Symbol::new(symbol).ok()?.demangle_with_options(&options).ok()
    } else {
        Some(full)
    }
}

/// `text` without each `open`, its `close`, and all between them.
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
fn spellings(symbol: &str) -> Vec<String> {
    /// The source has neither ABI tags nor a name for an anonymous namespace.
    static UNWRITTEN: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\[abi:[^\]]*\]|\(anonymous namespace\)::").expect("valid pattern"));
    static QUALIFIERS: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?: const| volatile| &&?)+(::|$)").expect("valid pattern"));
    let Some(full) = demangle(symbol) else { return Vec::new() };
    let terse = terse_name(symbol).unwrap_or_else(|| full.clone());
    let [as_written, written_terse] = [&full, &terse].map(|name| UNWRITTEN.replace_all(name, "").into_owned());
    // A variable's scope may be a function, which comes with its parameters.
    let path = QUALIFIERS.replace_all(&without_brackets(&written_terse, '(', ')'), "$1").into_owned();
    let bare = without_brackets(&path, '<', '>');
    vec![full, terse, as_written, path, bare]
}

/// Whether `wanted` is the symbol's name in the source.
///
/// It may leave out outer scopes, ABI tags, and the parameters, and with those the template arguments too.
pub(crate) fn has_source_name(symbol: &str, wanted: &str) -> bool {
    let fits = |name: &str| {
        let Some(scopes) = name.strip_suffix(wanted) else { return false };
        // A function template's return type ends in a space.
        scopes.is_empty() || scopes.ends_with("::") || scopes.ends_with(' ')
    };
    // llc spells the dots of other languages' scopes as `_$_`.
    fits(&symbol.replace("_$_", "::")) || spellings(symbol).iter().any(|name| fits(name))
}

/// Whether `wanted` is the function's symbol or its source name, or a pattern with `*` and `?` that fits either.
pub(crate) fn is_named(symbol: &str, wanted: &str) -> bool {
    if is_symbol(symbol, wanted) || (demangle(symbol).is_some() && has_source_name(symbol, wanted)) {
        return true;
    }
    // With parameters, a star is a pointer.
    if wanted.contains('(') {
        return false;
    }
    let pattern = WildMatch::new(wanted);
    let mut names = spellings(symbol);
    // The name up to its first template arguments, and the barest name, also count without their scopes.
    let stem = names.get(1).and_then(|terse| terse.split('<').next()).map(String::from);
    for name in stem.into_iter().chain(names.last().cloned()) {
        names.extend(name.rsplit("::").next().map(String::from));
        names.push(name);
    }
    pattern.matches(symbol) || names.iter().any(|name| pattern.matches(name))
}

/// Whether `name` is `symbol`, before or after llc has made it legal in PTX.
pub(crate) fn is_symbol(symbol: &str, name: &str) -> bool {
    symbol == name || symbol == crate::ptx::names::escaped(name.as_bytes())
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
                assert!(has_source_name(symbol, name), "{symbol} is {name}: {:?}", spellings(symbol));
            }
            assert!(!has_source_name(symbol, "ile") && !has_source_name(symbol, "other::tile"));
        }
    }
}
