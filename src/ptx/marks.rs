//! Labels that regroom has llc print around each instruction, and the assembly between them.

const PREFIX: &str = "regroom_mark_";

/// The labels before and after one instruction.
pub(crate) fn marks(function: usize, step: usize) -> [String; 2] {
    ["before", "after"].map(|side| format!("{PREFIX}{side}_{function}_{step}"))
}

pub(crate) struct Marked {
    pub function: usize,
    /// The label of the block that it starts.
    pub label: Option<String>,
    pub text: String,
}

pub(crate) fn marked(ptx: &str) -> Vec<Marked> {
    let (mut found, mut open, mut label) = (Vec::new(), None::<Marked>, None);
    for line in ptx.lines() {
        let code = line.trim();
        if let Some(mark) = line.strip_prefix(PREFIX) {
            found.extend(open.take());
            let function = mark.strip_prefix("before_").and_then(|rest| rest.split('_').next()?.parse().ok());
            open = function.map(|function| Marked { function, label: label.take(), text: String::new() });
        } else if let Some(Marked { text, .. }) = &mut open {
            let is_noise =
                [".loc\t", "$L__tmp", "// begin inline", "// end inline"].iter().any(|noise| code.starts_with(noise));
            if !is_noise && !code.is_empty() {
                *text += if text.is_empty() { "" } else { "\n" };
                *text += &code.replace(" \t", " ").replace('\t', " ");
            }
        } else if line.starts_with("$L__BB") {
            label = line.split(':').next().map(String::from);
        }
    }
    found
}
