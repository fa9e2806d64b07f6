//! ccache and sccache, which must never answer with an object that was built under other settings.
//!
//! They hash the compiler's arguments, and know nothing of what regroom reads. So one argument carries a hash of that.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::Command;

use super::{settings_file, terminal};
use crate::diagnostic::Diagnostic;
use crate::toolchain::{Cache, fingerprint, this_build};

/// The command that `regroom wrap` was given.
#[derive(Clone)]
pub(super) struct Call {
    /// The words before the compiler, such as `ccache`.
    pub launcher: Vec<OsString>,
    pub compiler: OsString,
    pub arguments: Vec<OsString>,
}

impl Call {
    pub fn new(program: &OsString, arguments: &[OsString]) -> Self {
        let mut call = Self { launcher: Vec::new(), compiler: program.clone(), arguments: arguments.to_vec() };
        loop {
            let is_cache = is_named(&call.compiler, "ccache") || is_named(&call.compiler, "sccache");
            // ccache takes settings as `KEY=VALUE` before the compiler.
            let is_setting = !call.launcher.is_empty()
                && call.compiler.as_bytes().contains(&b'=')
                && !Path::new(&call.compiler).exists();
            if call.arguments.is_empty() || !(is_cache || is_setting) {
                return call;
            }
            call.launcher.push(std::mem::replace(&mut call.compiler, call.arguments.remove(0)));
        }
    }

    pub fn command(&self) -> Command {
        let mut words = self.launcher.iter().chain([&self.compiler]).chain(&self.arguments);
        let mut command = Command::new(words.next().unwrap_or(&self.compiler));
        command.args(words);
        command
    }

    pub fn uses_cache(&self) -> bool {
        !self.launcher.is_empty() || leads_to(&self.compiler, "ccache") || leads_to(&self.compiler, "sccache")
    }

    /// Takes sccache out of a call of nvcc. It runs nvcc's steps itself, and skips one that starts with regroom.
    pub fn bypass_sccache(&mut self) {
        let is_launcher = self.launcher.iter().any(|word| is_named(word, "sccache"));
        let is_link = leads_to(&self.compiler, "sccache");
        if !is_launcher && !is_link {
            return;
        }
        self.launcher.retain(|word| !is_named(word, "sccache"));
        let name = Path::new(&self.compiler).file_name().unwrap_or_default().to_owned();
        if is_link
            && let Ok(mut namesakes) = which::which_all(name)
            && let Some(real) = namesakes.find(|path| !leads_to(path.as_os_str(), "sccache"))
        {
            self.compiler = real.into();
        }

        // A build has many files, and one note for each folder is enough.
        let cache = Cache::from_environment(|_| {});
        let key = format!("the note on sccache in {:?}", std::env::current_dir().ok());
        if cache.as_ref().is_some_and(|cache| cache.load::<()>(&key).is_some()) {
            return;
        }
        cache.inspect(|cache| cache.store(&key, &()));
        let note = "sccache cannot run regroom as nvcc's ptxas, so nvcc runs without sccache; ccache works";
        terminal::diagnose(format!("regroom: {}", Diagnostic::note(note)));
    }
}

/// Returns a hash of all that decides regroom's output besides the PTX: its build, its options, its variables, and
/// the settings, which have that hash. Where the settings lie does not count, so that two checkouts can share a cache.
pub(super) fn key(own: &[OsString], settings_hash: &str) -> String {
    let has_no_effect = [settings_file::VARIABLE, "REGROOM_CACHE", "REGROOM_CACHE_SIZE"];
    let mut variables: Vec<(OsString, OsString)> = std::env::vars_os().collect();
    variables
        .retain(|(name, _)| name.as_bytes().starts_with(b"REGROOM_") && !has_no_effect.iter().any(|it| name == it));
    variables.sort();
    fingerprint(&format!("{} {own:?} {variables:?} {settings_hash}", this_build()))
}

pub(super) fn settings_hash(file: Option<&Path>) -> String {
    fingerprint(&hex::encode(file.and_then(|file| fs::read(file).ok()).unwrap_or_default()))
}

/// Returns whether ccache has started this process, and waits to store what it makes.
pub(super) fn is_under_ccache() -> bool {
    // ccache sets this variable for all that it starts.
    if std::env::var_os("CCACHE_DISABLE").is_none() {
        return false;
    }
    let parent_of = |process: &u32| {
        let status = fs::read_to_string(format!("/proc/{process}/status")).ok()?;
        status.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim().parse().ok()
    };
    let mut ancestors = std::iter::successors(Some(std::os::unix::process::parent_id()), parent_of);
    ancestors.any(|process| {
        fs::read_link(format!("/proc/{process}/exe")).is_ok_and(|program| is_named(program.as_os_str(), "ccache"))
    })
}

fn is_named(program: &OsStr, name: &str) -> bool {
    Path::new(program).file_name().is_some_and(|own| own == name)
}

/// A cache also works through a link that has the compiler's name.
fn leads_to(program: &OsStr, name: &str) -> bool {
    let file = which::which(program).ok().and_then(|path| path.canonicalize().ok());
    file.is_some_and(|file| is_named(file.as_os_str(), name))
}
