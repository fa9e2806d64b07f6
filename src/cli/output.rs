//! Writing results to files, so that a failure leaves every existing file as it was.

use std::ffi::OsString;
use std::fs::Metadata;
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use tempfile::NamedTempFile;

use super::ptxas_args::Invocation;
use super::{response_files, terminal};
use crate::inspect::Sources;
use crate::request::Options;
use crate::toolchain::interrupt::{self, Leftover, Tracked};

/// Linux gives up on a path after following this many symbolic links.
const MOST_LINKS: usize = 40;

/// Refuses to write over the input, over another file that is read, or over another output.
pub(super) fn check_distinct<'a>(
    input: &Path,
    also_read: impl IntoIterator<Item = &'a Path>,
    destinations: &[&Path],
) -> Result<()> {
    check_unread([if input == "-" { Path::new("/dev/stdin") } else { input }], destinations, "the input")?;
    check_unread(also_read, destinations, "one of the inputs")?;
    for (index, &path) in destinations.iter().enumerate() {
        if path != "/dev/null" && destinations[..index].iter().any(|earlier| place(earlier) == place(path)) {
            bail!("two outputs would both go to {}", path.display());
        }
    }
    Ok(())
}

/// Refuses to write over a source file. Which of those a report quotes is known only once the work is done.
pub(super) fn check_sources(sources: &Sources, destinations: &[&Path]) -> Result<()> {
    check_unread(sources.files(), destinations, "a source of the input")
}

/// Refuses to write over any of the files that are `read`, which the message calls `role`.
fn check_unread<'a>(read: impl IntoIterator<Item = &'a Path>, destinations: &[&Path], role: &str) -> Result<()> {
    // Every name of a file leads to the same inode: a link of either kind, another mount, or an open descriptor.
    let inode = |path: &Path| path.metadata().ok().filter(Metadata::is_file).map(|file| (file.dev(), file.ino()));
    let read: Vec<_> = read.into_iter().filter_map(inode).collect();
    for &path in destinations {
        if path != "-" && inode(path).is_some_and(|file| read.contains(&file)) {
            bail!("{} is {role}; name another file to write", path.display());
        }
    }
    Ok(())
}

/// Returns the files that `options` stand for: the settings, the tools, and all that the tools' flags name.
pub(super) fn files_behind(options: &Options) -> Vec<PathBuf> {
    let words = |flags: &[String]| flags.iter().map(OsString::from).collect::<Vec<_>>();
    let mut files = response_files::named_in(words(&options.llc_flags));
    files.extend(Invocation::files_named_in(&words(&options.ptxas_flags)));
    files.extend([&options.settings.file, &options.llc, &options.ptxas].into_iter().flatten().cloned());
    files
}

/// Returns where an output would go. A path that leads nowhere gets its error when it is written.
fn place(path: &Path) -> PathBuf {
    resolve(path).unwrap_or_else(|_| path.to_owned())
}

/// Writes each file's contents. Nothing is replaced until every file has been written in full beside its place.
pub(super) fn write_all(files: &[(&Path, &[u8])]) -> Result<()> {
    let cannot_write = |path: &Path| format!("cannot write {}", path.display());
    let (streams, regular): (Vec<_>, Vec<_>) = files.iter().copied().partition(|(path, _)| is_stream(path));

    let mut staged = Vec::new();
    for (path, contents) in regular {
        staged.push(Staged::new(path, contents).with_context(|| cannot_write(path))?);
    }

    for (path, contents) in streams {
        if path == "-" {
            terminal::print(contents)?;
        } else {
            std::fs::write(path, contents).with_context(|| cannot_write(path))?;
        }
    }

    // A signal waits until the renames are over, so that it cannot leave some files old and others new.
    let _signals_wait = interrupt::hold();
    for file in &staged {
        std::fs::rename(file.temporary.inner.path(), &file.target).with_context(|| cannot_write(file.path))?;
    }
    Ok(())
}

/// An output that has been written to a temporary file, and waits to be renamed into its place.
struct Staged<'a> {
    /// The path as the user gave it.
    path: &'a Path,
    /// The file that the path leads to.
    target: PathBuf,
    temporary: Tracked<NamedTempFile>,
}

impl<'a> Staged<'a> {
    fn new(path: &'a Path, contents: &[u8]) -> io::Result<Self> {
        let target = resolve(path)?;
        let folder = target.parent().unwrap_or(&target);

        // Temporary files are private by default. This one is created as any other file is, under the umask.
        let create = |path: &Path| std::fs::File::create_new(path);
        let make = || tempfile::Builder::new().prefix(".regroom-").make_in(folder, create);
        let mut temporary = interrupt::track(make, |file| Leftover::Path(file.path().into()))?;

        if let Ok(old) = target.metadata() {
            temporary.inner.as_file().set_permissions(old.permissions())?;
        }
        temporary.inner.as_file_mut().write_all(contents)?;
        Ok(Self { path, target, temporary })
    }
}

/// Whether `path` is a device or a pipe. Those are written in place: renaming a file over `/dev/null` would replace it.
fn is_stream(path: &Path) -> bool {
    path == "-"
        || path.starts_with("/dev/fd")
        || path == "/dev/stdout"
        || path == "/dev/stderr"
        || path.metadata().is_ok_and(|found| !found.is_file())
}

/// Returns the file that writing to `path` would write. It follows symbolic links, even to a file that is not there yet.
fn resolve(path: &Path) -> io::Result<PathBuf> {
    // `Path` ignores an ending that can only name a folder, so the text is looked at.
    let text = path.to_string_lossy();
    if text.ends_with('/') || text.ends_with("/.") {
        return Err(io::ErrorKind::NotADirectory.into());
    }

    let mut path = std::path::absolute(path)?;
    for _ in 0..MOST_LINKS {
        let (Some(folder), Some(name)) = (path.parent(), path.file_name()) else { return Ok(path) };
        let folder = folder.canonicalize()?;
        let file = folder.join(name);
        match file.read_link() {
            Ok(target) => path = folder.join(target),
            Err(_) => return Ok(file),
        }
    }
    Err(io::Error::from_raw_os_error(libc::ELOOP))
}
