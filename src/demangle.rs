//! Turns the symbols of C++ and Rust back into the names that their source has.

/// Returns the source-level spelling of a C++ or Rust symbol.
pub(crate) fn demangle(name: &str) -> Option<String> {
    // Rust's old mangling is valid C++ mangling too, so it goes first, and only with its hash.
    let is_rust = name.starts_with("_R") || ends_in_rust_hash(name);
    if is_rust && let Ok(symbol) = rustc_demangle::try_demangle(name) {
        return Some(format!("{symbol:#}"));
    }
    let name = without_module(name);
    if !name.starts_with("_Z") {
        return None;
    }
    cpp_demangle::Symbol::new(name).ok()?.demangle().ok()
}

/// In relocatable code, nvcc puts `__nv_static_`, a length and a module's name of that length before a static kernel.
fn without_module(symbol: &str) -> &str {
    let own = || {
        let (length, rest) = symbol.strip_prefix("__nv_static_")?.split_once('_')?;
        rest.get(length.parse().ok()?..)?.strip_prefix('_')
    };
    own().unwrap_or(symbol)
}

fn ends_in_rust_hash(name: &str) -> bool {
    const SUFFIX_LENGTH: usize = "17h0123456789abcdefE".len();
    name.ends_with('E') && name.rfind("17h") == name.len().checked_sub(SUFFIX_LENGTH)
}

/// Returns the source-level spelling of a symbol without its parameters and its return type.
pub(crate) fn terse_name(symbol: &str) -> Option<String> {
    Some(full_and_terse_name(symbol)?.1)
}

/// Returns what [`demangle`] and [`terse_name`] do, for less than the price of both.
pub(crate) fn full_and_terse_name(symbol: &str) -> Option<(String, String)> {
    let full = demangle(symbol)?;
    let mut terse = None;
    if full.contains('(')
        && let Ok(parsed) = cpp_demangle::Symbol::new(without_module(symbol))
    {
        let options = cpp_demangle::DemangleOptions::new().no_params().no_return_type();
        terse = parsed.demangle_with_options(&options).ok();
    }
    let terse = terse.unwrap_or_else(|| full.clone());
    Some((full, terse))
}
