//! The module that is embedded in MIR.
//!
//! Machine instructions refer to it by number (`%ir.15`, `!8`), and printing it again could renumber it. So it is
//! edited in place, a line at a time, relying on the layout in which llc prints it.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::Regex;
use rustc_hash::{FxHashMap, FxHashSet};

use super::guard::{in_child, with_context};
use super::load::{parse, rejection};
use super::read_symbols;
use crate::Error;
use crate::mir::quoting::{globals_in, spell};
use crate::shared::{KernelLimits, SharedTable, State};
use crate::symbols::{FunctionInfo, ModuleInfo, SharedVariable};

static GROUP_REFERENCE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r#""[^"]*"| #(\d+)"#).expect("valid pattern"));
static ATTACHMENTS: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(, ![\w.]+ !\d+)*$").expect("valid pattern"));
static LINKAGE: LazyLock<Regex> = LazyLock::new(|| {
    let linkage = "private|internal|weak|weak_odr|linkonce|linkonce_odr|common";
    Regex::new(&format!("^({linkage}) ")).expect("valid pattern")
});

pub(super) fn is_definition(line: &str) -> bool {
    line.trim_start().starts_with("define ") && line.trim_end().ends_with('{')
}

/// The symbols of an embedded module. Bodies are most of the text and are not parsed.
pub(crate) fn embedded_symbols(ir: &str, is_from_llc: bool) -> Result<ModuleInfo, Error> {
    let mut outline = String::new();
    let mut lines = ir.split_inclusive('\n');
    while let Some(line) = lines.next() {
        outline += line;
        if is_definition(line) {
            // Line numbers stay right for LLVM's messages.
            lines.by_ref().take_while(|line| line.trim() != "}").for_each(|_| outline.push('\n'));
            outline += "unreachable }\n";
        }
    }
    let (outline, name) = (format!("\n{outline}"), "embedded IR");
    let read = with_context(|context| {
        let read = || parse(context, outline.as_bytes(), name);
        if !is_from_llc {
            in_child(outline.len(), || read().map(|_| String::new()))?;
        }
        read().map(|module| read_symbols::read(&module))
    });
    let mut info = read.map_err(|message| rejection(name, &message))?;
    let mut taken = FxHashSet::default();
    let mut called = FxHashSet::default();
    for line in ir.lines().filter(|line| line.contains('@') && !line.trim_start().starts_with("declare ")) {
        for (at, name) in globals_in(line) {
            if line[at.end..].starts_with('(') { &mut called } else { &mut taken }.insert(name);
        }
    }
    info.undefined.retain(|name| called.contains(name.as_str()));
    info.functions.iter_mut().for_each(|function| function.address_taken = taken.contains(function.name.as_str()));
    Ok(info)
}

/// Writes the table's sizes and limits into the module.
pub(crate) fn commit(ir: &str, table: &SharedTable, module: &ModuleInfo) -> Result<String, Error> {
    let mut lines: Vec<String> = ir.lines().map(String::from).collect();
    // Lines are only changed or added at the end until the last step, so these places hold.
    let declares = |line: &str| is_definition(line) || line.trim_start().starts_with('@');
    let declared = ir.lines().enumerate().filter(|(_, line)| declares(line));
    let places: FxHashMap<_, usize> =
        declared.filter_map(|(at, line)| Some((globals_in(line).into_iter().next()?.1, at))).collect();
    let mut groups: BTreeMap<u32, String> = ir.lines().filter_map(attribute_group).collect();

    let changed = || table.arrays.iter().filter(|array| array.state != State::AsDeclared);
    let mut removed = FxHashSet::default();
    for array in changed() {
        let place = places.get(array.declared.name.as_str()).copied();
        match (array.state, place) {
            (State::Resized(bytes), Some(at)) => lines[at] = resized(&lines[at], &array.declared, bytes),
            (State::Resized(bytes), None) => lines.push(resized("", &array.declared, bytes)),
            _ => removed.extend(place),
        }
    }
    for (kernel, limits) in &table.limits {
        let info = module
            .function(kernel)
            .filter(|info| info.kernel)
            .ok_or_else(|| Error::refused(format!("`{kernel}` is not a kernel")))?;
        let at = *places.get(kernel.as_str()).ok_or_else(|| not_as_printed(kernel))?;
        let group = commit_limits(&mut lines[at], &mut groups, info, *limits)?;
        lines.extend(group);
    }
    let lines: Vec<String> =
        lines.into_iter().enumerate().filter(|(at, _)| !removed.contains(at)).map(|(_, line)| line).collect();
    let mut cancelled = changed().filter(|array| array.state == State::Cancelled && !array.added);
    cancelled.try_for_each(|array| check_unmentioned(&lines, &array.declared.name))?;
    Ok(lines.iter().flat_map(|line| [line, "\n"]).collect())
}

/// The module with each of `arrays` defined as it says.
pub(crate) fn with_sizes(ir: &str, arrays: &[SharedVariable]) -> String {
    let mut text = String::new();
    for line in ir.lines() {
        let is_variable = line.trim_start().starts_with('@');
        match arrays.iter().find(|array| is_variable && first_global_is(line, &array.name)) {
            Some(array) => text += &resized(line, array, array.bytes),
            None => text += line,
        }
        text.push('\n');
    }
    text
}

/// The module with its line tables reduced to directives, for which llc does not mark the PTX as a debug build.
pub(crate) fn without_debug_sections(ir: &str) -> String {
    let mut text = String::new();
    for line in ir.split_inclusive('\n') {
        if line.trim_start().starts_with('!') && line.contains(" = distinct !DICompileUnit(") {
            text += &line.replace("emissionKind: LineTablesOnly", "emissionKind: DebugDirectivesOnly");
        } else {
            text += line;
        }
    }
    text
}

fn not_as_printed(function: &str) -> Error {
    Error::input(format!("the embedded IR does not define `{function}` as llc prints it"))
}

fn attribute_group(line: &str) -> Option<(u32, String)> {
    let (number, contents) = line.trim().strip_prefix("attributes #")?.split_once(" = {")?;
    Some((number.parse().ok()?, contents.strip_suffix('}')?.to_owned()))
}

fn first_global_is(line: &str, name: &str) -> bool {
    globals_in(line).first().is_some_and(|(_, found)| found == name)
}

pub(super) fn definition_line(lines: &[String], function: &str) -> Result<usize, Error> {
    let line = lines.iter().position(|line| is_definition(line) && first_global_is(line, function));
    line.ok_or_else(|| not_as_printed(function))
}

/// The line that defines `array` with that size, from the line that did before.
fn resized(line: &str, array: &SharedVariable, bytes: u64) -> String {
    let old = globals_in(line).first().map_or("", |(name, _)| &line[name.end..]);
    let linkage = match LINKAGE.captures(old.trim_start_matches([' ', '='])).and_then(|found| found.get(1)) {
        Some(linkage) => linkage.as_str(),
        None if array.external => "internal",
        None => "",
    };
    let attachments = ATTACHMENTS.find(old).map_or("", |found| found.as_str());
    let (name, align) = (spell(&array.name), array.align);
    format!("  @{name} = {linkage} addrspace(3) global [{bytes} x i8] undef, align {align}{attachments}")
}

fn check_unmentioned(lines: &[String], name: &str) -> Result<(), Error> {
    let Some(line) = lines.iter().position(|line| globals_in(line).iter().any(|(_, found)| found == name)) else {
        return Ok(());
    };
    let owner =
        lines[..=line].iter().rev().find(|line| is_definition(line) || line.trim_start().starts_with(['@', '!']));
    let owner =
        owner.filter(|line| !line.trim_start().starts_with('!')).and_then(|line| globals_in(line).into_iter().next());
    let owner = owner.map_or("metadata".to_owned(), |(_, owner)| format!("`{owner}`"));
    Err(Error::refused(format!("cannot cancel `{name}`: {owner} still refers to it in the IR")))
}

/// The kernel gets an attribute group of its own, since others may share its present one. Returns the group's line.
fn commit_limits(
    definition: &mut String,
    groups: &mut BTreeMap<u32, String>,
    kernel: &FunctionInfo,
    limits: KernelLimits,
) -> Result<Option<String>, Error> {
    let bounds = kernel.bounds;
    let mut attributes = String::new();
    if let Some(block) =
        limits.block.filter(|block| bounds.printed_block().is_none_or(|old| block.threads() < old.threads()))
    {
        if let Some(required) = bounds.required.filter(|required| required.threads() > block.threads()) {
            return Err(Error::refused(format!("`{}` requires a block of {required}, more than {block}", kernel.name)));
        }
        attributes += &format!(" \"nvvm.maxntid\"=\"{block}\"");
    }
    if let Some(registers) = limits.registers.filter(|&new| bounds.registers.is_none_or(|old| new < old)) {
        attributes += &format!(" \"nvvm.maxnreg\"=\"{registers}\"");
    }
    if attributes.is_empty() {
        return Ok(None);
    }
    let fresh = groups.last_key_value().map_or(0, |(last, _)| last.saturating_add(1));
    let reference = GROUP_REFERENCE.captures_iter(definition).find_map(|found| found.get(1));
    let old = reference.and_then(|number| groups.get(&number.as_str().parse().ok()?));
    // Of two attributes with one key, the later counts.
    let group = format!("  attributes #{fresh} = {{{}{attributes} }}", old.map_or("", String::as_str));
    match reference.map(|number| number.range()) {
        Some(range) => definition.replace_range(range, &fresh.to_string()),
        None => definition.insert_str(attribute_position(definition), &format!(" #{fresh}")),
    }
    groups.insert(fresh, String::new());
    Ok(Some(group))
}

/// Where attributes go on a `define` line: after the parameters and the words that must follow those directly.
fn attribute_position(line: &str) -> usize {
    static BEFORE_ATTRIBUTES: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"^( (local_)?unnamed_addr)?( addrspace\(\d+\))?").expect("valid pattern"));
    let start = globals_in(line).first().map_or(0, |(name, _)| name.end);
    let (mut depth, mut in_string) = (0, false);
    let closes = |byte: u8| {
        in_string ^= byte == b'"';
        depth += if in_string { 0 } else { i32::from(byte == b'(') - i32::from(byte == b')') };
        depth == 0 && byte == b')'
    };
    let end = line[start..].bytes().position(closes).map_or(line.len(), |length| start + length + 1);
    end + BEFORE_ATTRIBUTES.find(&line[end..]).map_or(0, |found| found.len())
}
