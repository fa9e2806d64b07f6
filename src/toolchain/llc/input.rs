//! This file describes a module as llc is given it.

use std::path::Path;

/// The module that llc is to read.
#[derive(Clone, Copy)]
pub(crate) struct LlcInput<'a> {
    pub bytes: &'a [u8],
    pub is_mir: bool,
    /// A file that holds exactly `bytes`, if there is one.
    pub path: Option<&'a Path>,
    /// The name for messages, if the bytes are the user's own. It is then the user's fault if llc rejects them.
    pub user_name: Option<&'a str>,
}

impl<'a> LlcInput<'a> {
    /// Describes IR that regroom has made.
    pub fn own_ir(bytes: &'a [u8]) -> Self {
        Self { bytes, is_mir: false, path: None, user_name: None }
    }

    /// Describes MIR that regroom has printed. It has a `user_name` if it is the user's own, unedited.
    pub fn printed_mir(text: &'a str, user_name: Option<&'a str>) -> Self {
        Self { bytes: text.as_bytes(), is_mir: true, path: None, user_name }
    }
}
