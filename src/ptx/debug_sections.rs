//! Resuming llc from MIR changes some bytes of the debug sections. This file puts those of a straight run back.

use super::token::Span;

/// Splits llc's output into the code and the debug sections that follow it.
pub(super) fn split_debug(ptx: &str) -> (&str, &str) {
    ptx.split_at(ptx.find("\n\t.section\t.debug_").unwrap_or(ptx.len()))
}

/// A repair holds the debug sections of an unedited module, from a straight run and from a resumed one.
pub(crate) struct DebugRepair {
    straight: String,
    resumed: String,
}

impl DebugRepair {
    /// Returns `None` if resuming leaves the sections as they are.
    pub fn new(straight: &str, resumed: &str) -> Option<Self> {
        let (_, straight) = split_debug(straight);
        let (_, resumed) = split_debug(resumed);
        if Span::whole(straight).words().eq(Span::whole(resumed).words()) {
            return None;
        }
        Some(Self { straight: straight.to_owned(), resumed: resumed.to_owned() })
    }

    /// Undoes what resuming did to `edited`, and keeps what the edits did, by a three-way merge of the lines.
    ///
    /// Returns `None` if the edits changed the same lines as resuming did, or moved them.
    pub fn apply(&self, edited: &str) -> Option<String> {
        let (code, debug) = split_debug(edited);
        if debug == self.resumed {
            return Some(format!("{code}{}", self.straight));
        }

        let straight: Vec<&str> = self.straight.split('\n').collect();
        let resumed: Vec<&str> = self.resumed.split('\n').collect();
        let mut merged: Vec<&str> = debug.split('\n').collect();
        if straight.len() != resumed.len() || resumed.len() != merged.len() {
            return None;
        }

        for (index, line) in merged.iter_mut().enumerate() {
            if straight[index] == resumed[index] {
                continue;
            }
            if *line != resumed[index] {
                return None;
            }
            *line = straight[index];
        }
        Some(code.to_owned() + &merged.join("\n"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn debug_sections_are_mended_around_the_edits() {
        let ptx = |code: &str, bytes: &str| format!("{code}\n\t.section\t.debug_info\n{}", bytes.replace(' ', "\n"));
        let repair = DebugRepair::new(&ptx("a", "1 6 3"), &ptx("a", "1 2 3")).unwrap();
        assert_eq!(repair.apply(&ptx("b", "1 2 9")), Some(ptx("b", "1 6 9")));
        assert_eq!(repair.apply(&ptx("b", "1 7 3")), None);
        assert_eq!(repair.apply(&ptx("b", "0 1 2 3")), None);
    }
}
