//! The functions that `llc -print-after` dumps. They are close to MIR bodies, and are parsed as such.

use std::sync::LazyLock;

use regex::Regex;

use super::function::Function;
use super::parse_error::ParseError;
use super::parse_function;

/// One function after one pass.
pub(crate) struct Dump<'a> {
    pub pass: &'a str,
    pub function: &'a str,
    text: &'a str,
}

/// Returns the dumps of machine functions in llc's standard error.
pub(crate) fn dumps(log: &str) -> impl Iterator<Item = Dump<'_>> {
    log.split("# *** IR Dump After ").skip(1).filter_map(Dump::from_entry)
}

impl<'a> Dump<'a> {
    /// Reads an entry that starts with `TITLE (PASS) ***:` and `# Machine code for function NAME: PROPERTIES`.
    fn from_entry(entry: &'a str) -> Option<Self> {
        let (title, rest) = entry.split_once("***:\n# Machine code for function ")?;
        let (_, pass) = title.trim_end().strip_suffix(')')?.rsplit_once('(')?;
        let (header, text) = rest.split_once('\n')?;
        let (function, _properties) = header.rsplit_once(": ")?;
        Some(Self { pass, function, text })
    }

    pub fn parse(&self) -> Result<Function, ParseError> {
        let document = self.to_mir();
        parse_function::parse(&document).map_err(|fault| ParseError::new(&document, fault))
    }

    fn to_mir(&self) -> String {
        let lines = self.text.lines().take_while(|line| !line.starts_with("# End machine code"));
        let body = lines.map(without_slot_index).skip_while(|line| !line.starts_with("bb."));

        let mut document = String::from("---\nname: dump\nbody: |\n");
        for line in body {
            let code = line.trim();
            if line.starts_with("bb.") {
                // A dump leaves out an empty list of successors, which MIR would take for falling through.
                document += &format!("  {code}\n    successors:\n");
            } else if code.starts_with("INLINEASM") {
                document += &format!("    {}\n", with_descriptors(code));
            } else if !code.is_empty() && !code.starts_with("DBG_") {
                document += &format!("    {code}\n");
            }
        }
        document
    }
}

/// Removes the column of slot indexes, such as `48B`, that some passes print in front of each line.
fn without_slot_index(line: &str) -> &str {
    match line.split_once('\t') {
        Some((slot, rest)) if slot.trim_end_matches('B').bytes().all(|byte| byte.is_ascii_digit()) => rest,
        _ => line,
    }
}

/// Rewrites inline assembly in MIR's form.
///
/// A dump spells out the flags and the operand groups, where MIR has a number that counts the operands of each group.
fn with_descriptors(code: &str) -> String {
    static GROUP: LazyLock<Regex> = LazyLock::new(|| Regex::new(r", \$\d+:\[[^\]]*\]").expect("valid pattern"));
    /// A descriptor holds the count above three bits for the kind of the group.
    const COUNT_SHIFT: u32 = 3;

    // The assembly's text is in quotes unless it is a plain word.
    let text_end = match code.match_indices('"').nth(1) {
        Some((closing_quote, _)) => closing_quote + 1,
        None => code.find(" [").unwrap_or(code.len()),
    };
    let (opcode_and_text, groups) = code.split_at(text_end);

    let mut rewritten = format!("{opcode_and_text}, 0");
    for operands in GROUP.split(groups).skip(1) {
        let descriptor = operands.matches(", ").count() << COUNT_SHIFT;
        rewritten += &format!(", {descriptor}{operands}");
    }
    rewritten
}
