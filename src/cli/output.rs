//! Writing results, so that a failure leaves every existing file as it was.

use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tempfile::NamedTempFile;

use crate::toolchain::interrupt::{self, Leftover, Tracked};

/// To standard output. A reader that has gone away is no error.
pub(super) fn print(text: impl AsRef<[u8]>) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_ref()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome.context("cannot write to standard output"),
    }
}

/// A report keeps its colours only on a terminal, and only without `NO_COLOR`.
pub(super) fn coloured_for(destination: &Path, report: String) -> String {
    let is_declined = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
    let is_able =
        destination == "-" && io::stdout().is_terminal() && std::env::var_os("TERM").is_none_or(|term| term != "dumb");
    if is_able && !is_declined { report } else { anstream::adapter::strip_str(&report).to_string() }
}

/// To standard error, where there is nobody left to tell if that fails.
pub(super) fn diagnose(line: &str) {
    let _ = writeln!(io::stderr(), "{line}");
}

/// It draws only on a terminal and once it has been advanced, and clears itself when dropped.
pub(super) fn progress_bar(counted: &str) -> Result<ProgressBar> {
    let style = ProgressStyle::with_template(&format!("{{bar:24}} {{pos}}/{{len}} {counted}  {{wide_msg}}"))?;
    Ok(ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear))
}

pub(super) fn advance(bar: &ProgressBar, done: usize, all: usize) {
    bar.set_length(all as u64);
    bar.set_position(done as u64);
}

/// A device or a pipe is written in place: renaming a file over `/dev/null` would replace it.
fn is_special(path: &Path) -> bool {
    path == "-"
        || path.starts_with("/dev/fd")
        || path == "/dev/stdout"
        || path == "/dev/stderr"
        || path.metadata().is_ok_and(|found| !found.is_file())
}

/// The file that writing to `path` would write. It follows symbolic links, even to a file that is not there yet.
fn resolved(path: &Path) -> io::Result<PathBuf> {
    /// Linux gives up after as many.
    const MOST_LINKS: usize = 40;
    // Rust's paths forget that they end like a folder's.
    if path.to_string_lossy().ends_with('/') || path.to_string_lossy().ends_with("/.") {
        return Err(io::ErrorKind::NotADirectory.into());
    }
    let mut path = std::path::absolute(path)?;
    for _ in 0..MOST_LINKS {
        let (Some(folder), Some(name)) = (path.parent(), path.file_name()) else { return Ok(path) };
        let folder = folder.canonicalize()?;
        match folder.join(name).read_link() {
            Ok(target) => path = folder.join(target),
            Err(_) => return Ok(folder.join(name)),
        }
    }
    Err(io::Error::from_raw_os_error(libc::ELOOP))
}

/// Refuses to write over the input, over another file that is read, or over another output.
pub(super) fn check_distinct<'a>(
    input: &Path,
    also_read: impl IntoIterator<Item = &'a Path>,
    destinations: &[&Path],
) -> Result<()> {
    // A path that leads nowhere gets its error when it is read or written.
    let resolved = |path: &Path| resolved(path).unwrap_or_else(|_| path.to_owned());
    let input = if input == "-" { Path::new("/dev/stdin") } else { input };
    let also_read: Vec<PathBuf> = also_read.into_iter().map(resolved).collect();
    for (index, &path) in destinations.iter().enumerate().filter(|(_, path)| **path != "/dev/null") {
        if !is_special(path) && resolved(path) == resolved(input) {
            bail!("{} is the input; name another file to write", path.display());
        }
        if !is_special(path) && also_read.contains(&resolved(path)) {
            bail!("{} is one of the inputs; name another file to write", path.display());
        }
        if destinations[..index].iter().any(|earlier| resolved(earlier) == resolved(path)) {
            bail!("two outputs would both go to {}", path.display());
        }
    }
    Ok(())
}

/// Nothing is replaced until every file has been written in full beside its place.
pub(super) fn write_all<'a>(files: impl IntoIterator<Item = (&'a Path, &'a [u8])>) -> Result<()> {
    let cannot_write = |path: &Path| format!("cannot write {}", path.display());
    let (special, regular): (Vec<_>, Vec<_>) = files.into_iter().partition(|(path, _)| is_special(path));
    let mut staged = Vec::new();
    for (path, text) in regular {
        let place = resolved(path).with_context(|| cannot_write(path))?;
        staged.push((stage(&place, text).with_context(|| cannot_write(path))?, place, path));
    }
    for (path, text) in special {
        if path == "-" { print(text)? } else { std::fs::write(path, text).with_context(|| cannot_write(path))? }
    }
    let _all_or_none = interrupt::hold();
    for (file, place, path) in &staged {
        std::fs::rename(file.inner.path(), place).with_context(|| cannot_write(path))?;
    }
    Ok(())
}

fn stage(path: &Path, text: &[u8]) -> io::Result<Tracked<NamedTempFile>> {
    // Created as any file is, under the umask; temporary files are private by default.
    let create = |path: &Path| std::fs::File::create_new(path);
    let make = || tempfile::Builder::new().prefix(".regroom-").make_in(path.parent().unwrap_or(path), create);
    let mut file = interrupt::track(make, |file| Leftover::Path(file.path().into()))?;
    if let Ok(old) = path.metadata() {
        file.inner.as_file().set_permissions(old.permissions())?;
    }
    file.inner.as_file_mut().write_all(text)?;
    Ok(file)
}
