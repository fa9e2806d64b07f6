//! regroom has llc print a label before and after each machine instruction, to learn what assembly it becomes.
//!
//! This file names those labels, and cuts llc's output at them. It works on lines and does not use the reader, because
//! the marked text is not PTX: a label can fall inside a statement, where llc prints one statement for several machine
//! instructions or inline assembly leaves one unfinished. A listing also keeps llc's comments and line breaks.

const PREFIX: &str = "regroom_mark_";

/// Lines that start with one of these say nothing about the instruction.
const NOISE: [&str; 4] = [".loc\t", "$L__tmp", "// begin inline", "// end inline"];

/// Returns the labels to put before and after one instruction.
pub(crate) fn marks(function: usize, step: usize) -> [String; 2] {
    [format!("{PREFIX}before_{function}_{step}"), format!("{PREFIX}after_{function}_{step}")]
}

/// The assembly that llc printed for one machine instruction.
pub(crate) struct Marked {
    pub function: usize,
    /// The label of the block that the instruction starts, if it starts one.
    pub label: Option<String>,
    pub text: String,
}

impl Marked {
    fn add_line(&mut self, line: &str) {
        let code = line.trim();
        if code.is_empty() || NOISE.iter().any(|noise| code.starts_with(noise)) {
            return;
        }
        if !self.text.is_empty() {
            self.text.push('\n');
        }
        self.text += &code.replace(" \t", " ").replace('\t', " ");
    }
}

/// Returns the assembly between each pair of marks, in order.
pub(crate) fn marked(ptx: &str) -> Vec<Marked> {
    let mut found = Vec::new();
    let mut open: Option<Marked> = None;
    let mut block_label = None;
    for line in ptx.lines() {
        if let Some(mark) = line.strip_prefix(PREFIX) {
            if let Some(finished) = open.take() {
                found.push(finished);
            }
            if let Some(function) = function_of_opening_mark(mark) {
                open = Some(Marked { function, label: block_label.take(), text: String::new() });
            }
        } else if let Some(instruction) = &mut open {
            instruction.add_line(line);
        } else if line.starts_with("$L__BB") {
            block_label = line.split(':').next().map(String::from);
        }
    }
    found
}

fn function_of_opening_mark(mark: &str) -> Option<usize> {
    mark.strip_prefix("before_")?.split('_').next()?.parse().ok()
}
