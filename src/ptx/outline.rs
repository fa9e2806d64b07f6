//! Queries and edits that concern a module's functions. They read a body only where they must.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use super::declaration::is_kernel_keyword;
use super::function::is_spilling_pragma;
use super::instruction::{Parts, instructions_in};
use super::reader::{Function, Kind, functions, items, statements};
use super::token::{Span, Token};

/// Returns the names of the kernels that the module defines or declares.
pub(crate) fn kernels(ptx: &str) -> Vec<&str> {
    let mut names = Vec::new();
    for item in items(ptx) {
        let head = item.head();
        if head.kind != Kind::Section
            && head.content.words().any(is_kernel_keyword)
            && let Some(name) = head.name()
        {
            names.push(name);
        }
    }
    names
}

pub(crate) fn defined_functions(ptx: &str) -> Vec<&str> {
    functions(ptx).map(Function::name).collect()
}

/// Returns the functions whose headers carry one of `directives`, such as `.maxntid`.
pub(crate) fn with_directive<'a>(ptx: &'a str, directives: &[&str]) -> BTreeSet<&'a str> {
    functions(ptx)
        .filter(|function| function.header.content.words().any(|word| directives.contains(&word)))
        .map(Function::name)
        .collect()
}

/// Returns an intrinsic of LLVM's that is declared as an external function, as llc does with those it does not know.
pub(crate) fn called_intrinsic(ptx: &str) -> Option<&str> {
    const PREFIX: &str = "llvm.";

    // Few modules have one, and a search for the prefix is quicker than reading.
    if !ptx.contains(PREFIX) {
        return None;
    }
    for item in items(ptx) {
        let head = item.head();
        if head.kind == Kind::Declaration
            && let Some(name) = head.name()
            && name.starts_with(PREFIX)
            && head.content.text().contains(".extern .func")
        {
            return Some(name);
        }
    }
    None
}

/// Returns the functions that have an instruction with this mnemonic, such as `setmaxnreg`.
pub(crate) fn with_instruction<'a>(ptx: &'a str, mnemonic: &str) -> BTreeSet<&'a str> {
    if !ptx.contains(mnemonic) {
        return BTreeSet::new();
    }
    functions(ptx)
        .filter(|function| instructions_in(function.body).any(|instruction| instruction.mnemonic() == mnemonic))
        .map(Function::name)
        .collect()
}

pub(crate) fn with_spilling_pragma(ptx: &str) -> BTreeSet<&str> {
    functions(ptx).filter(|function| statements(function.body).any(is_spilling_pragma)).map(Function::name).collect()
}

/// Returns the functions whose bodies have one of `words`, such as the name of a special register.
pub(crate) fn with_word<'a>(ptx: &'a str, words: &[&str]) -> BTreeSet<&'a str> {
    if !words.iter().any(|word| ptx.contains(word)) {
        return BTreeSet::new();
    }
    functions(ptx)
        .filter(|function| function.body.words().any(|word| words.contains(&word)))
        .map(Function::name)
        .collect()
}

/// A register that an instruction writes.
pub(crate) struct Written<'a> {
    /// Lines count from 1.
    pub line: u32,
    pub function: &'a str,
    pub opcode: &'a str,
    pub register: &'a str,
}

/// Returns what the instructions on `lines` write.
pub(crate) fn results_on_lines<'a>(ptx: &'a str, lines: &BTreeSet<u32>) -> Vec<Written<'a>> {
    let line_ends: Vec<usize> = memchr::memchr_iter(b'\n', ptx.as_bytes()).collect();
    let mut results = Vec::new();
    for function in functions(ptx) {
        for mut instruction in instructions_in(function.body) {
            let line = 1 + line_ends.partition_point(|&end| end < instruction.opcode.range().start) as u32;
            if lines.contains(&line)
                && let Some(first) = instruction.operands.next()
                && !first.text().starts_with('[')
            {
                let (function, opcode) = (function.name(), instruction.opcode.text());
                results.extend(first.words().map(|register| Written { line, function, opcode, register }));
            }
        }
    }
    results
}

/// Returns the line of each instruction, counted from 1, by the name of its function.
pub(crate) fn instruction_lines(ptx: &str) -> BTreeMap<&str, Vec<u32>> {
    let line_ends: Vec<usize> = memchr::memchr_iter(b'\n', ptx.as_bytes()).collect();
    let line = |parts: Parts<'_>| 1 + line_ends.partition_point(|&end| end < parts.opcode.range().start) as u32;
    functions(ptx).map(|function| (function.name(), instructions_in(function.body).map(line).collect())).collect()
}

/// Returns `ptx` with a line for each instruction, so that a line table tells them all apart.
pub(crate) fn with_own_lines(ptx: &str) -> String {
    let mut text = String::with_capacity(ptx.len());
    let mut copied = 0;
    for instruction in functions(ptx).flat_map(|function| instructions_in(function.body)) {
        let before = &ptx[copied..instruction.opcode.range().start];
        text += before;
        if !before.contains('\n') {
            text.push('\n');
        }
        copied += before.len();
    }
    text + &ptx[copied..]
}

/// Turns `.param .u64 .ptr .surfref NAME` back into `.param .surfref NAME`, and likewise for textures and samplers.
pub(crate) fn restore_image_parameters(ptx: &str, names: &BTreeSet<Cow<'_, str>>) -> String {
    let mut restored = String::with_capacity(ptx.len());
    let mut copied = 0;
    for item in items(ptx) {
        let head = item.head().content;
        if !head.text().contains("ref") {
            continue;
        }

        let tokens: Vec<Token<'_>> = head.tokens().collect();
        for [integer, pointer, image, parameter] in tokens.array_windows() {
            let is_pointer = integer.text == ".u64" && pointer.text == ".ptr";
            let is_image = matches!(image.text, ".surfref" | ".texref" | ".samplerref");
            if is_pointer && is_image && names.contains(parameter.text) {
                restored += &ptx[copied..integer.offset];
                copied = image.offset;
            }
        }
    }
    restored + &ptx[copied..]
}

/// A load with one of these may be watching for another thread's store. Old code does that with `cv` and `cg`.
pub(crate) const WATCHING: &[&str] = &["volatile", "relaxed", "acquire", "mmio", "cv", "cg"];

/// Returns the functions in which a block may wait for another.
///
/// A cooperative launch hands its barrier over in `%envreg`. Any other wait has to watch global memory, by a load that is
/// not kept in a cache, or by an atomic whose result it reads.
pub(crate) fn that_may_wait_for_grid(ptx: &str) -> BTreeSet<&str> {
    let may_wait = |body: Span<'_>| {
        let mut results = BTreeSet::new();
        for instruction in instructions_in(body) {
            let opcode = instruction.opcode.compact();
            let has = |qualifier: &&str| opcode.split(['.', ':']).any(|part| part == *qualifier);
            match instruction.mnemonic() {
                _ if has(&"shared") || has(&"local") => {}
                "ld" if WATCHING.iter().any(has) => return true,
                "atom" => results.extend(instruction.operands.take(1).flat_map(Span::words)),
                _ => {}
            }
        }
        let mut inputs =
            instructions_in(body).flat_map(|instruction| instruction.operands.skip(1)).flat_map(Span::words);
        inputs.any(|word| word.starts_with("%envreg") || results.contains(word))
    };
    functions(ptx).filter(|function| may_wait(function.body)).map(|function| function.name()).collect()
}
