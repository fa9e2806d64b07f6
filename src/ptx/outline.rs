//! A module's declarations, read without parsing its instructions.

use std::ops::Range;

use super::{Token, shared_arrays, tokens};

/// The name on the `.target` line.
pub(crate) fn target(ptx: &str) -> Option<&str> {
    tokens(ptx).skip_while(|token| token.text != ".target").nth(1).map(|token| token.text)
}

/// Where `, debug` stands on the `.target` line. It makes ptxas build for debugging.
fn debug_option(ptx: &str) -> Option<Range<usize>> {
    let mut options = tokens(ptx).skip_while(|token| token.text != ".target").skip(2);
    loop {
        let comma = options.next().filter(|token| token.text == ",")?;
        let option = options.next()?;
        if option.text == "debug" {
            return Some(comma.offset..option.offset + option.text.len());
        }
    }
}

pub(crate) fn is_debug_build(ptx: &str) -> bool {
    debug_option(ptx).is_some()
}

pub(crate) fn without_debug_target(mut ptx: String) -> String {
    if let Some(option) = debug_option(&ptx) {
        ptx.replace_range(option, "");
    }
    ptx
}

/// Each defined function's name, with the tokens from there to its opening brace.
fn headers(ptx: &str) -> Vec<(&str, Vec<Token<'_>>)> {
    let mut found = Vec::new();
    let mut tokens = tokens(ptx);
    while tokens.any(|token| matches!(token.text, ".entry" | ".func")) {
        let mut header = Vec::new();
        let end = tokens.by_ref().inspect(|&token| header.push(token)).find(|token| matches!(token.text, "{" | ";"));
        // The name follows the list of return values, if there is one.
        let returns = header.first().is_some_and(|first| first.text == "(");
        let name = if returns { header.iter().position(|token| token.text == ")").map_or(0, |at| at + 1) } else { 0 };
        if end.is_some_and(|end| end.text == "{") {
            found.push((header[name].text, header.split_off(name)));
        }
    }
    found
}

pub(crate) fn kernels(ptx: &str) -> Vec<&str> {
    let mut all = tokens(ptx);
    std::iter::from_fn(|| all.find(|token| token.text == ".entry").and_then(|_| all.next()))
        .map(|name| name.text)
        .collect()
}

/// An intrinsic of LLVM's that is declared as an external function, which llc does with those that it does not know.
pub(crate) fn called_intrinsic(ptx: &str) -> Option<&str> {
    let declarations = ptx.lines().filter(|line| line.starts_with(".extern .func"));
    declarations.flat_map(tokens).map(|token| token.text).find(|word| word.starts_with("llvm."))
}

pub(crate) fn defined_functions(ptx: &str) -> Vec<&str> {
    headers(ptx).into_iter().map(|(name, _)| name).collect()
}

/// The functions that carry one of `directives`, such as `.maxntid`.
pub(crate) fn with_directive<'a>(ptx: &'a str, directives: &[&str]) -> std::collections::BTreeSet<&'a str> {
    let carriers =
        headers(ptx).into_iter().filter(|(_, header)| header.iter().any(|token| directives.contains(&token.text)));
    carriers.map(|(name, _)| name).collect()
}

/// Each defined function's name, and where its body lies, with the braces.
pub(super) fn bodies(ptx: &str) -> Vec<(&str, Range<usize>)> {
    let mut found = Vec::new();
    for (name, header) in headers(ptx) {
        let (start, mut depth) = (header.last().map_or(0, |brace| brace.offset), 0);
        let closing = tokens(&ptx[start..]).find(|token| {
            depth += i32::from(token.text == "{") - i32::from(token.text == "}");
            depth <= 0
        });
        found.push((name, start..closing.map_or(ptx.len(), |brace| start + brace.offset + brace.text.len())));
    }
    found
}

/// Whether the body of one of `functions` has an instruction whose name starts with `opcode`.
pub(crate) fn has_instruction(ptx: &str, functions: &[&str], opcode: &str) -> bool {
    let is_wanted = |token: Token<'_>| token.text.strip_prefix(opcode).is_some_and(|rest| rest.starts_with('.'));
    let has_it = |(name, body): (&str, Range<usize>)| functions.contains(&name) && tokens(&ptx[body]).any(is_wanted);
    ptx.contains(opcode) && bodies(ptx).into_iter().any(has_it)
}

pub(crate) fn with_version_at_least(ptx: &str, (major, minor): (u32, u32)) -> String {
    let is_older = |token: &Token<'_>| {
        let version =
            token.text.split_once('.').and_then(|(major, minor)| Some((major.parse().ok()?, minor.parse().ok()?)));
        version.is_some_and(|version: (u32, u32)| version < (major, minor))
    };
    match tokens(ptx).skip_while(|token| token.text != ".version").nth(1).filter(is_older) {
        Some(old) => format!("{}{major}.{minor}{}", &ptx[..old.offset], &ptx[old.offset + old.text.len()..]),
        None => ptx.to_owned(),
    }
}

/// At least the static shared memory of any one kernel: all arrays of the module, each with the most padding.
pub(crate) fn declared_shared_bytes(ptx: &str) -> u64 {
    let mut total = 0_u64;
    for array in shared_arrays(ptx) {
        total = total.saturating_add(array.bytes).saturating_add(array.align.max(16));
    }
    total
}

/// Turns `.param .u64 .ptr .surfref NAME` back into `.param .surfref NAME`.
pub(crate) fn restore_image_parameter(ptx: &str, name: &str) -> String {
    let all: Vec<Token<'_>> = tokens(ptx).collect();
    let mut restored = String::new();
    let mut copied = 0;
    for window in all.windows(4) {
        if let [".u64", ".ptr", ".surfref" | ".texref" | ".samplerref", found] = [0, 1, 2, 3].map(|at| window[at].text)
            && found == name
        {
            restored += &ptx[copied..window[0].offset];
            copied = window[2].offset;
        }
    }
    restored + &ptx[copied..]
}
