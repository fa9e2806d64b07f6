//! Spells the limits of a kernel as attributes, and puts them on its `define` line.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::Regex;

use super::lines::{Nesting, after_first_symbol};
use crate::Error;
use crate::diagnostic::Named;
use crate::shared::KernelLimits;
use crate::symbols::FunctionInfo;

/// The first alternative passes over quoted strings, in which `#1` is no reference.
static GROUP_REFERENCE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r#""[^"]*"| #(\d+)"#).expect("valid pattern"));
static BEFORE_ATTRIBUTES: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"^( (local_)?unnamed_addr)?( addrspace\(\d+\))?").expect("valid pattern"));

/// Returns the attributes for those limits that change the kernel's own bounds, each after a space.
pub(super) fn new_bounds(kernel: &FunctionInfo, limits: KernelLimits) -> Result<String, Error> {
    let bounds = kernel.bounds;
    let mut attributes = String::new();

    if let Some(block) = limits.block
        && bounds.printed_block().is_none_or(|old| block.threads() < old.threads())
    {
        if let Some(required) = bounds.required
            && required.threads() > block.threads()
        {
            return Err(Error::refused(format!(
                "{} requires a block of {required}, more than {block}",
                Named(&kernel.name)
            )));
        }
        attributes += &format!(" \"nvvm.maxntid\"=\"{block}\"");
    }

    if let Some(registers) = limits.registers
        && bounds.registers.is_none_or(|old| registers < old)
    {
        attributes += &format!(" \"nvvm.maxnreg\"=\"{registers}\"");
    }
    if let Some(blocks) = limits.fewest_blocks {
        attributes += &format!(" \"nvvm.minctasm\"=\"{blocks}\"");
    }
    Ok(attributes)
}

/// The contents of a module's `attributes #N = { ... }` lines, by number.
pub(super) struct AttributeGroups(BTreeMap<u32, String>);

impl AttributeGroups {
    pub fn read(ir: &str) -> Self {
        Self(ir.lines().filter_map(parse_group).collect())
    }

    /// Adds attributes to the function that `definition` opens, and returns the line of its new group.
    ///
    /// The function gets a group of its own, since others may share its present one.
    pub fn add_to_function(&mut self, definition: &mut String, attributes: &str) -> String {
        let number = self.0.last_key_value().map_or(0, |(last, _)| last.saturating_add(1));
        let reference = GROUP_REFERENCE.captures_iter(definition).find_map(|found| found.get(1));
        let old_group = reference.and_then(|old| self.0.get(&old.as_str().parse().ok()?));
        let old_attributes = old_group.map_or("", String::as_str);
        // Of two attributes with one key, the later counts.
        let line = format!("  attributes #{number} = {{{old_attributes}{attributes} }}");

        match reference.map(|old| old.range()) {
            Some(range) => definition.replace_range(range, &number.to_string()),
            None => definition.insert_str(attribute_position(definition), &format!(" #{number}")),
        }
        // Only the number is reserved, because no other function refers to this group.
        self.0.insert(number, String::new());
        line
    }
}

fn parse_group(line: &str) -> Option<(u32, String)> {
    let (number, contents) = line.trim().strip_prefix("attributes #")?.split_once(" = {")?;
    Some((number.parse().ok()?, contents.strip_suffix('}')?.to_owned()))
}

/// Returns where attributes go on a `define` line: after the parameters and the words that must follow those directly.
fn attribute_position(line: &str) -> usize {
    let rest = after_parameters(after_first_symbol(line).unwrap_or(line));
    let skipped = BEFORE_ATTRIBUTES.find(rest).map_or(0, |found| found.len());
    line.len() - rest.len() + skipped
}

/// Returns what follows the list of parameters with which `text` begins.
fn after_parameters(text: &str) -> &str {
    let mut nesting = Nesting::default();
    for (index, character) in text.char_indices() {
        nesting.advance(character);
        if character == ')' && nesting.depth == 0 {
            return &text[index + 1..];
        }
    }
    ""
}
