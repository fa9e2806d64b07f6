//! Response files: an argument `@FILE` stands for the words in that file, which are read as llc reads them.
//!
//! llc does not split words as a shell does: `#` starts no comment, and a backslash escapes inside single quotes too.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use crate::text;

const QUOTES: &[u8] = b"\"'";

/// A command line in which each response file has been replaced by its words.
#[derive(Default)]
pub(super) struct Expanded {
    pub arguments: Vec<OsString>,
    /// Every file that was read.
    pub files: Vec<PathBuf>,
}

pub(super) fn expand(arguments: &[OsString]) -> Result<Expanded> {
    let mut expanded = Expanded::default();
    expand_into(&mut expanded, arguments.to_vec(), &mut Vec::new())?;
    Ok(expanded)
}

/// Returns the response files that llc will read, at any depth. It leaves out pipes, which can be read only once.
pub(super) fn named_in(mut arguments: Vec<OsString>) -> Vec<PathBuf> {
    let mut files = Vec::new();
    while let Some(argument) = arguments.pop() {
        if let Some(path) = named_file(&argument)
            && path.is_file()
            && !files.contains(&path.to_owned())
        {
            arguments.extend(words(&text::normalized(&std::fs::read(path).unwrap_or_default()), QUOTES));
            files.push(path.to_owned());
        }
    }
    files
}

/// Appends `arguments` to `expanded`. `open` has the files that they are nested in.
///
/// A nested name is relative to the working folder, not to the file that it stands in.
fn expand_into(expanded: &mut Expanded, arguments: Vec<OsString>, open: &mut Vec<PathBuf>) -> Result<()> {
    for argument in arguments {
        // An `@FILE` that cannot be read stays as it is.
        let Some((path, contents)) = read_response_file(&argument) else {
            expanded.arguments.push(argument);
            continue;
        };

        let identity = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        if open.contains(&identity) {
            bail!("the response file {} includes itself", path.display());
        }
        text::reject_unmarked_utf16(path.display(), &contents)?;
        expanded.files.push(path.to_owned());
        open.push(identity);
        expand_into(expanded, words(&text::normalized(&contents), QUOTES), open)?;
        open.pop();
    }
    Ok(())
}

/// Returns the path and the contents of the file that `argument` names, if it is `@FILE` and can be read.
fn read_response_file(argument: &OsStr) -> Option<(&Path, Vec<u8>)> {
    let path = named_file(argument)?;
    let contents = std::fs::read(path).ok()?;
    Some((path, contents))
}

fn named_file(argument: &OsStr) -> Option<&Path> {
    Some(Path::new(OsStr::from_bytes(argument.as_bytes().strip_prefix(b"@")?)))
}

/// Splits `text` at white space that is neither escaped nor between two of the same one of `quotes`.
pub(super) fn words(text: &[u8], quotes: &[u8]) -> Vec<OsString> {
    let mut words = Vec::new();
    let mut word = Vec::new();
    let mut quote = None;

    let mut bytes = text.iter().copied();
    while let Some(byte) = bytes.next() {
        match (byte, quote) {
            (b'\\', _) => word.push(bytes.next().unwrap_or(byte)),
            (_, None) if quotes.contains(&byte) => quote = Some(byte),
            (_, Some(opening)) if byte == opening => quote = None,
            (b' ' | b'\t' | b'\r' | b'\n', None) => words.push(std::mem::take(&mut word)),
            _ => word.push(byte),
        }
    }
    words.push(word);

    words.into_iter().filter(|word| !word.is_empty()).map(OsString::from_vec).collect()
}
