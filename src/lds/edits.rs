//! Changes to the lines of an assembly, gathered for all its kernels and made at once.

use std::collections::BTreeMap;

/// This comment marks each instruction that regroom has added.
pub(super) const ADDED: &str = "regroom";
/// This one marks those of the prologue.
pub(super) const PROLOGUE: &str = "regroom: prologue";
/// The prologue's label starts with this.
pub(super) const OWN_LABEL: &str = ".Lregroom";

/// The lines that take the place of a line, by its index.
#[derive(Default)]
pub(crate) struct Edits(BTreeMap<usize, Vec<String>>);

impl Edits {
    pub(super) fn replace(&mut self, line: usize, lines: Vec<String>) {
        self.0.insert(line, lines);
    }

    pub fn apply(&self, lines: &[&str]) -> String {
        let mut text = String::new();
        for (index, &line) in lines.iter().enumerate() {
            match self.0.get(&index) {
                Some(new) => text.extend(new.iter().flat_map(|line| [line, "\n"])),
                None => text.extend([line, "\n"]),
            }
        }
        text
    }
}

/// Returns the line of an instruction, with its comment in the column in which llc has them.
pub(super) fn commented(instruction: &str, comment: &str) -> String {
    format!("\t{instruction:31} ; {comment}")
}
