//! Edits to a function's text that get it through llc's MIR reader, which rejects some of what llc itself prints.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::Regex;

use super::function::Function;
use super::parse_function;
use super::quoting::{is_name_byte, quote};

/// A label with a name, such as `bb.3.NAME (ATTRIBUTES):`.
static NAMED_LABEL: LazyLock<Regex> = LazyLock::new(|| {
    let attributes = "align |landing-pad|machine-block-|ir-block-|inlineasm-br-|call-frame-size |bb_id ";
    let pattern = format!(r"(?m)^(?<label> +bb\.\d+)\.(?<name>.+?)(?: \((?<attributes>(?:{attributes}).*)\))?:$");
    Regex::new(&pattern).expect("valid pattern")
});

/// A debug field of a stack slot that holds several nodes, such as `debug-info-variable: '!7!8'`.
static SEVERAL_NODES: LazyLock<Regex> = LazyLock::new(|| {
    let field = "debug-info-(?:variable|expression|location): +'";
    Regex::new(&format!(r"(?<first>{field}!(?:[0-9]+|\w+\([^)']*\)))![^']*")).expect("valid pattern")
});

impl Function {
    /// Returns a function of the same name whose whole body is `instruction`.
    pub(crate) fn emptied(&self, instruction: &str) -> Self {
        let name = self.header.lines().find(|line| line.starts_with("name:")).unwrap_or_default();
        let text = format!("---\n{name}\nbody: |\n  bb.0:\n    {instruction}\n...\n");
        parse_function::parse(&text).unwrap_or_else(|_| self.clone())
    }

    /// Turns `bb.3.NAME:` into `bb.3 (%ir-block."NAME"):` where the name needs quotes.
    ///
    /// llc prints the first form for any name, but reads only plain names back.
    pub(crate) fn quote_block_names(&mut self) {
        for block in &mut self.blocks {
            let Some(found) = NAMED_LABEL.captures(&block.head) else { continue };
            if found["name"].bytes().all(is_name_byte) {
                continue;
            }

            let attributes = match found.name("attributes") {
                Some(list) => format!(", {}", list.as_str()),
                None => String::new(),
            };
            let quoted = format!("{} (%ir-block.{}{attributes}):", &found["label"], quote(&found["name"]));
            block.head = block.head.replacen(&found[0], &quoted, 1).into();
        }
    }

    /// Keeps only the first variable of each stack slot.
    ///
    /// Where variables share a slot, llc prints their debug nodes in one string, but reads only one back.
    pub(crate) fn keep_one_variable_per_slot(&mut self) {
        if let Cow::Owned(header) = SEVERAL_NODES.replace_all(&self.header, "$first") {
            self.header = header.into();
        }
    }

    /// Sets a one-line field of the YAML header, such as `failedISel`.
    pub(crate) fn set_field(&mut self, key: &str, value: &str) {
        let prefix = format!("{key}:");
        let field = format!("{prefix} {value}");
        let mut lines: Vec<&str> = self.header.lines().filter(|line| !line.starts_with(&prefix)).collect();
        // The first line is the `---` that opens the document.
        lines.insert(1, &field);
        self.header = (lines.join("\n") + "\n").into();
    }
}
