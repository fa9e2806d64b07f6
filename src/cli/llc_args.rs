//! Reading llc's command line: which arguments name its input and its output, and which are flags to pass on.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use crate::request::Emit;

/// llc's options whose value can be the next argument and can look like a file's name.
const OPTIONS_WITH_VALUE: [&str; 12] = [
    "o",
    "O",
    "x",
    "I",
    "load",
    "mcpu",
    "march",
    "mtriple",
    "mattr",
    "filetype",
    "pass-remarks-output",
    "split-dwarf-file",
];

/// An argument of the form `-name` or `-name=value`, with any number of dashes.
pub(super) struct Flag<'a> {
    pub name: &'a str,
    pub value: Option<&'a str>,
}

impl<'a> Flag<'a> {
    /// Returns `None` for any other argument. A lone `-` is a file.
    pub fn parse(argument: &'a OsStr) -> Option<Self> {
        let text = argument.to_str()?;
        if !text.starts_with('-') || text == "-" {
            return None;
        }
        let text = text.trim_start_matches('-');
        Some(match text.split_once('=') {
            Some((name, value)) => Self { name, value: Some(value) },
            None => Self { name: text, value: None },
        })
    }
}

/// Whether llc would only print its version or its help, and compile nothing.
pub(super) fn asks_for_information(arguments: &[OsString]) -> bool {
    let mut flags = arguments.iter().filter_map(|argument| Flag::parse(argument));
    flags.any(|flag| flag.name == "version" || flag.name.starts_with("help"))
}

/// What a command line asks llc to do.
pub(super) struct Invocation {
    pub input: PathBuf,
    pub output: PathBuf,
    pub emit: Emit,
    /// Every flag that is not about the input or the output.
    pub flags: Vec<String>,
}

impl Invocation {
    pub fn parse(arguments: &[OsString]) -> Result<Self> {
        let mut inputs: Vec<PathBuf> = Vec::new();
        let mut output = None;
        let mut emit = Emit::Assembly;
        let mut flags = Vec::new();

        let mut follows_bare_flag = false;
        let mut remaining = arguments.iter().map(OsString::as_os_str);
        while let Some(argument) = remaining.next() {
            let Some(flag) = Flag::parse(argument) else {
                // llc has thousands of options, too many to list. A word after one is its value unless it is a file.
                if follows_bare_flag && !looks_like_input(Path::new(argument)) {
                    flags.push(utf8(argument)?.to_owned());
                } else {
                    inputs.push(argument.into());
                }
                follows_bare_flag = false;
                continue;
            };

            let value = match flag.value {
                Some(value) => Some(OsStr::new(value)),
                None if OPTIONS_WITH_VALUE.contains(&flag.name) => remaining.next(),
                None => None,
            };
            follows_bare_flag = value.is_none();

            match (flag.name, value) {
                ("o", value) => output = Some(PathBuf::from(value.context("-o needs a file")?)),
                // regroom tells the input's language from its contents, and a bare `--` says nothing.
                ("x" | "", _) => {}
                ("filetype", Some(kind)) if kind == "obj" => emit = Emit::Object,
                ("filetype", Some(kind)) if kind == "asm" => emit = Emit::Assembly,
                ("filetype", _) => bail!("regroom's options need -filetype=asm or -filetype=obj"),
                (name, Some(value)) => flags.push(format!("-{name}={}", utf8(value)?)),
                (_, None) => flags.push(utf8(argument)?.to_owned()),
            }
        }

        let input = match &inputs[..] {
            [] => PathBuf::from("-"),
            [input] => input.clone(),
            [first, second, ..] => bail!("llc takes one input, but got {} and {}", first.display(), second.display()),
        };
        let output = output.unwrap_or_else(|| default_output(&input, emit));
        Ok(Self { input, output, emit, flags })
    }
}

fn utf8(argument: &OsStr) -> Result<&str> {
    argument.to_str().with_context(|| format!("{argument:?} is not UTF-8"))
}

fn looks_like_input(path: &Path) -> bool {
    path == "-" || path.exists() || has_module_extension(path)
}

fn has_module_extension(path: &Path) -> bool {
    matches!(path.extension().and_then(OsStr::to_str), Some("ll" | "bc" | "mir"))
}

/// Returns where llc writes when there is no `-o`.
fn default_output(input: &Path, emit: Emit) -> PathBuf {
    let extension = if emit == Emit::Object { "o" } else { "s" };
    if input == "-" {
        input.to_owned()
    } else if has_module_extension(input) {
        input.with_extension(extension)
    } else {
        let mut name = input.as_os_str().to_owned();
        name.push(format!(".{extension}"));
        name.into()
    }
}
