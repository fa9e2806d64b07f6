//! The functions that `llc -print-after` dumps. They are close to MIR bodies, and are parsed as such.

use std::sync::LazyLock;

use regex::Regex;

use super::{Function, ParseError, parse_function};

/// One function after one pass.
pub(crate) struct Dump<'a> {
    pub pass: &'a str,
    pub function: &'a str,
    text: &'a str,
}

pub(crate) fn dumps(log: &str) -> impl Iterator<Item = Dump<'_>> {
    log.split("# *** IR Dump After ").skip(1).filter_map(|entry| {
        let (title, rest) = entry.split_once("***:\n# Machine code for function ")?;
        let pass = title.trim_end().strip_suffix(')')?.rsplit_once('(')?.1;
        let (header, text) = rest.split_once('\n')?;
        Some(Dump { pass, function: header.rsplit_once(": ")?.0, text })
    })
}

impl Dump<'_> {
    pub fn parse(&self) -> Result<Function, ParseError> {
        let mut document = String::from("---\nname: dump\nbody: |\n");
        let lines = self.text.lines().take_while(|line| !line.starts_with("# End machine code"));
        let lines =
            lines.map(|line| line.split_once('\t').filter(|(slot, _)| is_slot(slot)).map_or(line, |(_, rest)| rest));
        for line in lines.skip_while(|line| !line.starts_with("bb.")) {
            let code = line.trim();
            if line.starts_with("bb.") {
                // An empty list of successors is left out here, where MIR would take that for falling through.
                document += &format!("  {code}\n    successors:\n");
            } else if code.starts_with("INLINEASM") {
                document += &format!("    {}\n", with_descriptors(code));
            } else if !code.is_empty() && !code.starts_with("DBG_") {
                document += &format!("    {code}\n");
            }
        }
        parse_function::parse(&document).map_err(|fault| ParseError::new(&document, fault))
    }
}

fn is_slot(text: &str) -> bool {
    text.trim_end_matches('B').bytes().all(|byte| byte.is_ascii_digit())
}

/// A dump spells out inline assembly's flags and operand groups, where MIR has numbers that count the operands.
fn with_descriptors(code: &str) -> String {
    static GROUP: LazyLock<Regex> = LazyLock::new(|| Regex::new(r", \$\d+:\[[^\]]*\]").expect("valid pattern"));
    let text_end = code.match_indices('"').nth(1).map_or(code.find(" [").unwrap_or(code.len()), |(at, _)| at + 1);
    let groups = GROUP.split(&code[text_end..]).skip(1);
    let described = groups.map(|operands| format!(", {}{operands}", 8 * operands.matches(", ").count()));
    format!("{}, 0{}", &code[..text_end], described.collect::<String>())
}
