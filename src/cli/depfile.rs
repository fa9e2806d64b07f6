//! Adds files to the dependencies that a compiler lists for Make and Ninja.
//!
//! The compiler writes the object before regroom can add anything, and the build may be killed in between. So the
//! compiler writes its list to a file beside the real one. Until that list is complete, the real file says that the
//! object depends on a file that does not exist, and so has it built again.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{Read, Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::compiler_steps::{FrontEnd, Steps, take_option};
use super::terminal;
use crate::diagnostic::Diagnostic;

/// No such file exists, so whatever depends on it is always out of date.
const ALWAYS_REBUILD: &str = "/regroom/always-rebuild";

const NVCC_DEPFILE: [&str; 2] = ["-MF", "--dependency-output"];

/// The dependencies that are to be added to the lists of one call of a compiler.
pub(super) struct Dependencies {
    /// Each path is spelled as Make reads it.
    paths: Vec<Vec<u8>>,
    files: Vec<PathBuf>,
    /// Where the compiler writes instead, if there is only one of the `files`.
    aside: Option<PathBuf>,
    is_printed: bool,
    /// What the compiler has printed, if that is its list.
    printed: Option<File>,
}

impl Dependencies {
    /// Returns `None` if there is nothing to add, or no list to add it to.
    ///
    /// One of the `paths` that does not exist has the object built every time, until a list comes without it.
    pub fn new(steps: &Steps, paths: &[PathBuf]) -> Option<Self> {
        let is_stdout = |path: &PathBuf| path == Path::new("-") || path == Path::new("/dev/stdout");
        let is_special = |path: &PathBuf| path.metadata().is_ok_and(|found| !found.is_file());
        let is_printed = steps.depfiles.iter().any(is_stdout);
        let files: Vec<PathBuf> =
            steps.depfiles.iter().filter(|path| !is_stdout(path) && !is_special(path)).cloned().collect();
        if files.is_empty() && !is_printed {
            return None;
        }

        // A list that is made by itself is often its own target. Make would restart for ever if it never got up to date.
        let can_name = |path: &Path| !lists_only(steps) || path.exists();
        let mut spelled = Vec::new();
        for path in paths.iter().filter(|path| can_name(path)) {
            if let Some(spelling) = spell_dependency(path) {
                spelled.push(spelling);
            } else if !lists_only(steps) {
                let problem = format!("Make cannot spell {}, so this file is compiled in every build", path.display());
                terminal::diagnose(format!("regroom: {}", Diagnostic::warning(problem)));
                spelled.push(ALWAYS_REBUILD.into());
            }
        }
        (!spelled.is_empty()).then_some(Self { paths: spelled, files, aside: None, is_printed, printed: None })
    }

    /// Marks the object as out of date, and changes the `arguments` so that the compiler leaves that mark alone.
    pub fn begin(&mut self, front_end: FrontEnd, steps: &Steps, arguments: &mut Vec<OsString>) {
        // A compiler takes a name for the list only if it has one source.
        let ([file], Some(output)) = (self.files.as_slice(), steps.outputs.last()) else { return };
        if lists_only(steps) || steps.cuda_sources.len() > 1 || steps.has_other_sources {
            return;
        }

        let (mut targets, _) = take_option(&steps.arguments, &["-MT", "--dependency-target-name"]);
        targets.retain(|target| target != output.as_os_str());
        let mut rule = escape(output.as_os_str());
        for target in targets {
            rule.extend([b" ", target.as_bytes()].concat());
        }
        rule.extend(format!(": {ALWAYS_REBUILD}\n\n{ALWAYS_REBUILD}:\n").bytes());
        // The compiler has its own words for a folder that it cannot write to.
        if replace(file, &rule).is_err() {
            return;
        }

        let aside = file.with_added_extension("regroom");
        let _ = fs::remove_file(&aside);
        if front_end == FrontEnd::Nvcc {
            // nvcc warns if it gets the option twice. An options file is spelled out only if the option is in it.
            let (named, others) = take_option(arguments, &NVCC_DEPFILE);
            let (all_named, all_others) = take_option(&steps.arguments, &NVCC_DEPFILE);
            *arguments = if named == all_named { others } else { all_others };
        }
        let end_of_options = arguments.iter().take_while(|&argument| argument != "--").count();
        arguments.splice(end_of_options..end_of_options, ["-MF".into(), aside.clone().into()]);
        self.aside = Some(aside);
    }

    /// Holds back the compiler's standard output, if the list goes there.
    pub fn capture(&mut self, compiler: &mut Command) -> Result<()> {
        if self.is_printed {
            let file = tempfile::tempfile().context("cannot make a temporary file")?;
            compiler.stdout(file.try_clone()?);
            self.printed = Some(file);
        }
        Ok(())
    }

    /// Has the next build compile the object again, whatever has changed.
    pub fn keep_out_of_date(&mut self) {
        self.paths.push(ALWAYS_REBUILD.into());
    }

    /// Completes the lists. After a failure, the object stays marked as out of date.
    pub fn finish(self, has_succeeded: bool) -> Result<()> {
        if let Some(mut file) = self.printed.as_ref() {
            let mut list = Vec::new();
            file.rewind()?;
            file.read_to_end(&mut list)?;
            terminal::print(with_dependencies(&list, &self.paths))?;
        }

        for file in self.files.iter().filter(|_| has_succeeded) {
            let written = self.aside.as_ref().filter(|aside| aside.exists()).unwrap_or(file);
            if let Ok(list) = fs::read(written) {
                replace(file, &with_dependencies(&list, &self.paths))
                    .with_context(|| format!("cannot write {}", file.display()))?;
            }
        }
        if let Some(aside) = &self.aside {
            let _ = fs::remove_file(aside);
        }
        Ok(())
    }
}

fn lists_only(steps: &Steps) -> bool {
    let nvcc = ["--generate-dependencies", "--generate-nonsystem-dependencies"];
    steps.has_argument(&["-M", "-MM", "--dependencies", "--user-dependencies"]) || steps.has_argument(&nvcc)
}

/// Gives `file` all of its new contents at once.
fn replace(file: &Path, contents: &[u8]) -> std::io::Result<()> {
    let folder = file.parent().unwrap_or(Path::new("."));
    // Temporary files are private by default. This one follows the umask, as the compiler's own would.
    let mut new = tempfile::Builder::new().make_in(folder, |path| File::create_new(path))?;
    new.write_all(contents)?;
    new.persist(file)?;
    Ok(())
}

/// Returns the list with the `paths` in each rule that has dependencies.
fn with_dependencies(list: &[u8], paths: &[Vec<u8>]) -> Vec<u8> {
    let mut extended = Vec::new();
    let mut has_rule = false;
    for line in list.split_inclusive(|&byte| byte == b'\n') {
        let text = line.trim_ascii_end();
        let ends_dependencies = !matches!(text.last(), None | Some(b'\\' | b':'));
        if ends_dependencies {
            has_rule = true;
            extended.extend(text);
            for path in paths {
                extended.extend([b" \\\n    ", &path[..]].concat());
            }
            extended.push(b'\n');
        } else {
            extended.extend(line);
        }
    }

    // Without a rule of its own, a file that has been deleted would stop Make.
    for path in paths.iter().filter(|_| has_rule) {
        extended.extend([b"\n", &path[..], b":\n"].concat());
    }
    extended
}

/// Some characters have no spelling that Make, Ninja and CMake all read. A relative path may get around them.
fn spell_dependency(path: &Path) -> Option<Vec<u8>> {
    let is_plain = |path: &Path| !path.as_os_str().as_bytes().iter().any(|byte| b"\n\r\t\\:;=|%*?[".contains(byte));
    let absolute = std::path::absolute(path).ok()?;
    if is_plain(&absolute) {
        return Some(escape(absolute.as_os_str()));
    }

    let mut upwards = PathBuf::new();
    for folder in std::env::current_dir().ok()?.ancestors() {
        if let Ok(rest) = absolute.strip_prefix(folder) {
            return is_plain(rest).then(|| escape(upwards.join(rest).as_os_str()));
        }
        upwards.push("..");
    }
    None
}

fn escape(path: &OsStr) -> Vec<u8> {
    let mut escaped = Vec::new();
    for &byte in path.as_bytes() {
        match byte {
            b' ' | b'#' => escaped.push(b'\\'),
            b'$' => escaped.push(b'$'),
            _ => {}
        }
        escaped.push(byte);
    }
    escaped
}
