//! Reads a module's [`Hints`] in the cheapest way that its format allows.

use super::llvm::hints_of_bitcode;
use super::plain::Hints;
use super::text::hints_of_text;
use super::unread::is_bitcode;
use crate::Error;

impl Hints {
    /// Text, MIR included, is only searched: parsing it would cost a good part of llc's own time.
    pub fn read(bytes: &[u8], name: &str) -> Result<Self, Error> {
        if is_bitcode(bytes) { hints_of_bitcode(bytes, name) } else { Ok(hints_of_text(bytes)) }
    }
}
