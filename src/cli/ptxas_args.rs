//! ptxas's command line, read as ptxas reads it.
//!
//! An option is `--long` or `-short`, and its value follows `=` or is the next argument. Only the options that matter to
//! regroom are listed. The others, some of which are in no manual, are passed on as they are.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::response_files;

/// Options files that are nested deeper than this are taken to include themselves.
const DEEPEST_NESTING: usize = 32;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Gpu,
    Output,
    Entries,
    InputString,
    OptionsFiles,
    /// ptxas prints something about itself, and assembles nothing.
    Information,
    /// It changes what ptxas says or how it is scheduled, but not the code. A measurement needs the messages as they
    /// are by default, and must not fail over a warning that a later candidate would not get.
    Reporting,
    Debug,
    /// The flags for bounds win over the PTX's directives, on which a rewritten kernel relies.
    OverrideDirectives,
    /// The value is a file that changes the code.
    Controls,
}

impl Role {
    fn of(name: &[u8]) -> Option<Self> {
        Some(match name {
            b"--gpu-name" | b"-arch" => Self::Gpu,
            b"--output-file" | b"-o" => Self::Output,
            b"--entry" | b"-e" => Self::Entries,
            b"--input-as-string" | b"-ias" => Self::InputString,
            b"--options-file" | b"-optf" => Self::OptionsFiles,
            b"--help" | b"-h" | b"--version" | b"-V" => Self::Information,
            b"--list-arch" | b"-arch-ls" | b"--list-version" | b"-version-ls" => Self::Information,
            b"--verbose" | b"-v" | b"--verbose2" | b"-v2" | b"--jobserver" | b"-jobserver" => Self::Reporting,
            b"--warning-as-error" | b"-Werror" | b"--disable-warnings" | b"-w" => Self::Reporting,
            b"--device-debug" | b"-g" => Self::Debug,
            b"--override-directive-values" | b"-override-directive-values" => Self::OverrideDirectives,
            b"--apply-controls" | b"-apply-controls" => Self::Controls,
            _ => return None,
        })
    }

    fn takes_value(self) -> bool {
        !matches!(self, Self::Information | Self::Reporting | Self::Debug | Self::OverrideDirectives)
    }
}

/// Where a module of PTX comes from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum PtxInput {
    File(PathBuf),
    Stdin,
    String(OsString),
}

impl PtxInput {
    /// Returns what messages call the module. For a file and a string, that is what ptxas calls them.
    pub fn name(&self) -> &OsStr {
        match self {
            Self::File(path) => path.as_os_str(),
            Self::Stdin => OsStr::new("<stdin>"),
            Self::String(_) => OsStr::new("application ptx input"),
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct Invocation {
    pub inputs: Vec<PtxInput>,
    /// The options that name the output, as they were given.
    pub output: Vec<OsString>,
    /// The value of the last of those.
    output_value: Option<PathBuf>,
    /// All the other options, as they were given.
    pub options: Vec<OsString>,
    /// The options that every measuring run gets too.
    pub measuring_flags: Vec<OsString>,
    pub gpu: Option<String>,
    /// The kernels to assemble. If there are none here, all are assembled.
    pub entries: Vec<String>,
    pub asks_for_information: bool,
    pub is_debug: bool,
    pub overrides_directives: bool,
    pub has_controls_file: bool,
    /// The files of options and of controls that ptxas reads.
    pub files: Vec<PathBuf>,
}

impl Invocation {
    pub fn parse(arguments: &[OsString]) -> Result<Self> {
        let mut invocation = Self::default();
        invocation.add(arguments, 0)?;
        Ok(invocation)
    }

    /// Returns the files that `flags` make ptxas read, as far as it would get with them.
    pub fn files_named_in(flags: &[OsString]) -> Vec<PathBuf> {
        let mut invocation = Self::default();
        let _ = invocation.add(flags, 0);
        invocation.files
    }

    /// Returns the file that ptxas writes.
    pub fn output_file(&self) -> &Path {
        self.output_value.as_deref().unwrap_or(Path::new("elf.o"))
    }

    /// Returns whether ptxas would make machine code. For a virtual architecture it only checks the syntax.
    pub fn makes_code(&self) -> bool {
        let is_virtual = self.gpu.as_ref().is_some_and(|gpu| gpu.starts_with("compute_") || gpu.starts_with("lto_"));
        !is_virtual && !self.asks_for_information
    }

    fn add(&mut self, mut arguments: &[OsString], depth: usize) -> Result<()> {
        while let [first, rest @ ..] = arguments {
            if !is_option(first) {
                self.inputs.push(if first == "-" { PtxInput::Stdin } else { PtxInput::File(first.into()) });
                arguments = rest;
                continue;
            }

            let mut parts = first.as_bytes().splitn(2, |&byte| byte == b'=');
            let role = parts.next().and_then(Role::of);
            let attached = parts.next().map(OsStr::from_bytes);
            let next = rest.first().map(OsString::as_os_str);
            let takes_next = match role {
                _ if attached.is_some() => false,
                Some(role) => role.takes_value(),
                // Whatever else an option may be, a word after it that names no file is not an input.
                None => next.is_some_and(|next| next != "-" && !is_option(next) && !Path::new(next).exists()),
            };

            let Some((words, later)) = arguments.split_at_checked(if takes_next { 2 } else { 1 }) else {
                bail!("{} needs a value", first.display());
            };
            self.add_option(role, attached.or(next).unwrap_or_default(), words, depth)?;
            arguments = later;
        }
        Ok(())
    }

    /// Records one option, which was written as `words`. `value` means nothing unless the role takes one.
    fn add_option(&mut self, role: Option<Role>, value: &OsStr, words: &[OsString], depth: usize) -> Result<()> {
        match role {
            Some(Role::OptionsFiles) => return self.add_options_files(value, depth),
            Some(Role::InputString) => {
                self.inputs.push(PtxInput::String(value.to_owned()));
                return Ok(());
            }
            Some(Role::Output) => {
                self.output.extend_from_slice(words);
                self.output_value = Some(value.into());
                return Ok(());
            }
            Some(Role::Gpu) => self.gpu = Some(value.to_string_lossy().into_owned()),
            Some(Role::Entries) => self.entries.extend(value.to_string_lossy().split(',').map(str::to_owned)),
            Some(Role::Information) => self.asks_for_information = true,
            Some(Role::Reporting) => {}
            Some(Role::Debug) => self.is_debug = true,
            Some(Role::OverrideDirectives) => self.overrides_directives = true,
            Some(Role::Controls) => {
                self.has_controls_file = true;
                self.files.push(value.into());
                self.measuring_flags.extend_from_slice(words);
            }
            None => self.measuring_flags.extend_from_slice(words),
        }
        self.options.extend_from_slice(words);
        Ok(())
    }

    fn add_options_files(&mut self, names: &OsStr, depth: usize) -> Result<()> {
        for name in names.as_bytes().split(|&byte| byte == b',') {
            let path = Path::new(OsStr::from_bytes(name));
            if depth == DEEPEST_NESTING {
                bail!("the options file {} includes itself", path.display());
            }
            self.files.push(path.to_owned());
            // To ptxas, a single quote is a letter like any other.
            self.add(&response_files::words(&read_regular_file(path)?, b"\""), depth + 1)?;
        }
        Ok(())
    }
}

fn is_option(argument: &OsStr) -> bool {
    matches!(argument.as_bytes(), [b'-', _, ..])
}

/// Reads a file that ptxas may have to read after regroom, which rules out a pipe.
pub(super) fn read_regular_file(path: &Path) -> Result<Vec<u8>> {
    if path.metadata().is_ok_and(|found| !found.is_file()) {
        bail!("{} is not a regular file", path.display());
    }
    std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Result<Invocation> {
        Invocation::parse(&line.split(' ').map(OsString::from).collect::<Vec<_>>())
    }

    #[test]
    fn only_the_flags_that_shape_the_code_are_measured_with() {
        let line = "-m64 -v -Werror -arch sm_86 --gpu-name=sm_80 -e a,b -c --hidden 2 -fmad false -w k.ptx -o k.o";
        let invocation = parse(line).unwrap();
        assert_eq!(invocation.measuring_flags, ["-m64", "-c", "--hidden", "2", "-fmad", "false"]);
        assert_eq!(invocation.options.len(), 14);
        assert_eq!(invocation.output, ["-o", "k.o"]);
        assert_eq!(invocation.gpu.as_deref(), Some("sm_80"));
        assert_eq!(invocation.entries, ["a", "b"]);
        assert_eq!(invocation.inputs, [PtxInput::File("k.ptx".into())]);
    }

    #[test]
    fn a_file_after_an_unknown_option_is_an_input() {
        let inputs = parse("-lineinfo Cargo.toml -c - -ias=a=b").unwrap().inputs;
        assert_eq!(inputs, [PtxInput::File("Cargo.toml".into()), PtxInput::Stdin, PtxInput::String("a=b".into())]);
    }

    #[test]
    fn what_cannot_be_read_is_an_error() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let line = format!("-optf {}", file.path().display());
        std::fs::write(&file, &line).unwrap();
        assert!(parse(&line).unwrap_err().to_string().ends_with("includes itself"));
        assert_eq!(parse("-optf /dev/null").unwrap_err().to_string(), "/dev/null is not a regular file");
        assert_eq!(parse("k.ptx -o").unwrap_err().to_string(), "-o needs a value");
    }
}
