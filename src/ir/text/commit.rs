//! Writes the side table into the module that is embedded in MIR.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::Regex;

use super::limits::{AttributeGroups, new_bounds};
use super::lines::{
    after_first_symbol, first_symbol, is_definition, is_metadata, is_variable, lines_of_symbols, not_as_printed,
};
use crate::Error;
use crate::mir::quoting::{globals_in, spell};
use crate::shared::{SharedTable, State};
use crate::symbols::{ModuleInfo, SharedVariable};

static ATTACHMENTS: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(, ![\w.]+ !\d+)*$").expect("valid pattern"));
static LINKAGE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new("^(private|internal|weak|weak_odr|linkonce|linkonce_odr|common) ").expect("valid pattern")
});

/// Returns the module with the table's sizes and limits written into it.
pub(crate) fn commit(ir: &str, table: &SharedTable, module: &ModuleInfo) -> Result<String, Error> {
    // Lines are only changed or appended until the cancelled ones go, so their indices hold.
    let mut lines: Vec<String> = ir.lines().map(String::from).collect();
    let line_of_symbol = lines_of_symbols(ir, |line| is_definition(line) || is_variable(line));

    let mut cancelled = BTreeSet::new();
    for array in &table.arrays {
        let declared = &array.declared;
        match (array.state, line_of_symbol.get(declared.name.as_str())) {
            (State::Resized(bytes), Some(&index)) => lines[index] = array_definition(&lines[index], declared, bytes),
            (State::Resized(bytes), None) => lines.push(array_definition("", declared, bytes)),
            (State::Cancelled, Some(&index)) => {
                cancelled.insert(index);
            }
            (State::AsDeclared, None) if array.added => {
                let (name, align) = (spell(&declared.name), declared.align);
                lines.push(format!("  @{name} = external addrspace(3) global [0 x i8], align {align}"));
            }
            (State::Cancelled, None) | (State::AsDeclared, _) => {}
        }
    }

    let mut groups = AttributeGroups::read(ir);
    for (name, limits) in &table.limits {
        let Some(kernel) = module.function(name).filter(|function| function.kernel) else {
            return Err(Error::refused(format!("`{name}` is not a kernel")));
        };
        let Some(&index) = line_of_symbol.get(name.as_str()) else {
            return Err(not_as_printed(name));
        };
        let attributes = new_bounds(kernel, *limits)?;
        if !attributes.is_empty() {
            let group = groups.add_to_function(&mut lines[index], &attributes);
            lines.push(group);
        }
    }

    let kept = lines.into_iter().enumerate().filter(|(index, _)| !cancelled.contains(index));
    let lines: Vec<String> = kept.map(|(_, line)| line).collect();
    for array in &table.arrays {
        if array.state == State::Cancelled && !array.added {
            check_unmentioned(&lines, &array.declared.name)?;
        }
    }
    Ok(lines.iter().flat_map(|line| [line, "\n"]).collect())
}

/// Returns the module with each of `arrays` defined as it says.
pub(crate) fn with_sizes(ir: &str, arrays: &[SharedVariable]) -> String {
    let mut text = String::new();
    for line in ir.lines() {
        if is_variable(line)
            && let Some(name) = first_symbol(line)
            && let Some(array) = arrays.iter().find(|array| array.name == name)
        {
            text += &array_definition(line, array, array.bytes);
        } else {
            text += line;
        }
        text.push('\n');
    }
    text
}

/// Returns the line that defines `array` with `bytes` bytes. It keeps the linkage and the metadata of `old_line`.
fn array_definition(old_line: &str, array: &SharedVariable, bytes: u64) -> String {
    let old = after_first_symbol(old_line).unwrap_or_default();
    let linkage = match LINKAGE.find(old.trim_start_matches([' ', '='])) {
        Some(linkage) => linkage.as_str().trim_end(),
        None if array.external => "internal",
        None => "",
    };
    let attachments = ATTACHMENTS.find(old).map_or("", |found| found.as_str());
    let name = spell(&array.name);
    format!("  @{name} = {linkage} addrspace(3) global [{bytes} x i8] undef, align {}{attachments}", array.align)
}

/// Refuses to cancel an array that the IR still refers to.
fn check_unmentioned(lines: &[String], array: &str) -> Result<(), Error> {
    let mentions_array = |line: &String| globals_in(line).iter().any(|(_, name)| name == array);
    let Some(index) = lines.iter().position(mentions_array) else { return Ok(()) };

    let owner = match owner_of_last(&lines[..=index]) {
        Some(symbol) => format!("`{symbol}`"),
        None => "metadata".to_owned(),
    };
    Err(Error::refused(format!("cannot cancel `{array}`: {owner} still refers to it in the IR")))
}

/// Returns the function or the variable that the last of `lines` belongs to, or `None` if it is metadata.
fn owner_of_last(lines: &[String]) -> Option<Cow<'_, str>> {
    for line in lines.iter().rev() {
        if is_metadata(line) {
            return None;
        }
        if is_definition(line) || is_variable(line) {
            return first_symbol(line);
        }
    }
    None
}
