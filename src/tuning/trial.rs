//! A trial build is one that `regroom tune` has started. The two talk through a folder, which a variable names.
//!
//! The user's settings are never edited for a trial. A module that has a hot kernel is built by the folder's settings
//! instead, and its object gets a dependency on a file that never exists. So the next build makes that object again,
//! whether it is the next trial, or the user's own after `tune` was killed.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::profile::ProfiledKernel;
use crate::rewrite::Compiled;
use crate::symbols::{Detail, Match, Matcher};
use crate::toolchain::fingerprint;

const FOLDER_VARIABLE: &str = "REGROOM_TRIAL";
/// `regroom wrap` sets this to its process's number, so that it can learn what its compiler's runs of ptxas have met.
const WRAPPER_VARIABLE: &str = "REGROOM_TRIAL_WRAPPER";

#[derive(Clone, Debug)]
pub(crate) struct Trial {
    folder: PathBuf,
}

/// A kernel that holds much of the time, as the profiler names it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct HotName {
    name: String,
    symbol: Option<String>,
    is_shortened: bool,
}

impl HotName {
    pub fn of(kernel: &ProfiledKernel) -> Self {
        Self {
            name: kernel.name.clone(),
            symbol: kernel.symbol.clone(),
            is_shortened: kernel.detail == Detail::Shortened,
        }
    }

    pub fn is(&self, kernel: &ProfiledKernel) -> bool {
        self.name == kernel.name && self.symbol == kernel.symbol
    }

    fn find_in<'a>(&self, matcher: &'a Matcher) -> Match<'a> {
        let detail = if self.is_shortened { Detail::Shortened } else { Detail::Full };
        matcher.find(&self.name, self.symbol.as_deref(), detail)
    }
}

/// What a drop-in says of one module that it was given.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct ModuleNote {
    pub gpu: String,
    pub ptxas: PathBuf,
    pub ptxas_flags: Vec<String>,
    /// The settings that the build reads when it is no trial.
    pub settings: Option<PathBuf>,
    pub kernels: Vec<String>,
    /// Why no kernel of the module can be rewritten.
    pub obstacle: Option<String>,
    /// The fingerprint of the PTX, which is kept if the module has a hot kernel.
    pub ptx: Option<String>,
    /// The cap and the build of each kernel that was rewritten.
    pub built: BTreeMap<String, (u32, String)>,
    /// The static shared memory of each kernel, if any kernel was rewritten.
    pub static_shared: BTreeMap<String, u64>,
}

impl ModuleNote {
    /// Adds what has been made of the module.
    pub fn add_builds(&mut self, compiled: &Compiled) {
        for kernel in &compiled.kernels {
            self.static_shared.insert(kernel.name.clone(), kernel.static_shared);
            if let Some(outcome) = &kernel.demotion
                && let Some((chosen, limits)) = outcome.chosen().zip(outcome.limits)
            {
                self.built.insert(kernel.name.clone(), (limits.registers, chosen.candidate.to_string()));
            }
        }
    }
}

impl Trial {
    /// Returns the trial that this process is a part of.
    pub fn from_environment() -> Option<Self> {
        let folder = std::env::var_os(FOLDER_VARIABLE).filter(|folder| !folder.is_empty())?;
        Some(Self { folder: folder.into() })
    }

    /// Returns the settings for the modules that have a hot kernel.
    pub fn settings(&self) -> PathBuf {
        self.folder.join("trial.toml")
    }

    /// Keeps the module's `ptx` if it has a hot kernel, and returns whether it has.
    pub fn admit(&self, note: &mut ModuleNote, ptx: &str) -> Result<bool> {
        let matcher = Matcher::new(&note.kernels);
        let names: Vec<HotName> = read(&self.folder.join("hot.json"))?;
        if names.iter().all(|name| name.find_in(&matcher) == Match::None) {
            return Ok(false);
        }
        if let Some(wrapper) = std::env::var_os(WRAPPER_VARIABLE) {
            write(&self.flag_of(&wrapper), b"")?;
        }
        let name = note.ptx.insert(fingerprint(ptx));
        if !self.ptx(name).exists() {
            write(&self.ptx(name), ptx.as_bytes())?;
        }
        Ok(true)
    }

    pub fn record(&self, note: &ModuleNote) -> Result<()> {
        let text = serde_json::to_string(note)?;
        write(&self.notes_folder().join(fingerprint(&text)), text.as_bytes())
    }

    /// Returns the variable that `regroom wrap` gives its compiler.
    pub fn wrappers_variable(&self) -> (&'static str, OsString) {
        (WRAPPER_VARIABLE, std::process::id().to_string().into())
    }

    /// Returns whether the compiler that this process has run has met a hot kernel.
    pub fn has_wrapped_hot_kernel(&self) -> bool {
        self.flag_of(&self.wrappers_variable().1).exists()
    }

    /// Makes `folder` that of a new trial.
    pub(super) fn start(folder: &Path, hot: &[HotName]) -> Result<Self> {
        let trial = Self { folder: folder.to_owned() };
        empty(folder)?;
        write(&folder.join("hot.json"), &serde_json::to_vec(hot)?)?;
        Ok(trial)
    }

    /// Readies the folder for one build with these `settings`.
    pub(super) fn prepare(&self, settings: &str) -> Result<()> {
        empty(&self.notes_folder())?;
        empty(&self.folder.join("wrappers"))?;
        write(&self.settings(), settings.as_bytes())
    }

    /// Returns the variables that make a build a part of this trial.
    pub(super) fn variables(&self) -> [(&'static str, &OsStr); 2] {
        // The compiler may be a link to ccache, whose objects would never reach the drop-in.
        [(FOLDER_VARIABLE, self.folder.as_os_str()), ("CCACHE_DISABLE", OsStr::new("1"))]
    }

    /// Returns the notes of the latest build, in an order that does not depend on that build's.
    pub(super) fn notes(&self) -> Result<Vec<ModuleNote>> {
        let mut notes: Vec<ModuleNote> = Vec::new();
        for file in self.notes_folder().read_dir()? {
            let file = file?;
            // A drop-in that was killed may have left a temporary file.
            if !file.file_name().as_encoded_bytes().starts_with(b".") {
                notes.push(read(&file.path())?);
            }
        }
        notes.sort_by(|one, other| (&one.ptx, &one.gpu).cmp(&(&other.ptx, &other.gpu)));
        Ok(notes)
    }

    pub(super) fn ptx(&self, fingerprint: &str) -> PathBuf {
        self.folder.join(format!("{fingerprint}.ptx"))
    }

    fn notes_folder(&self) -> PathBuf {
        self.folder.join("notes")
    }

    fn flag_of(&self, wrapper: &OsStr) -> PathBuf {
        self.folder.join("wrappers").join(wrapper)
    }
}

/// Makes `folder` exist, with nothing in it.
pub(super) fn empty(folder: &Path) -> Result<()> {
    if folder.exists() {
        std::fs::remove_dir_all(folder).with_context(|| format!("cannot empty {}", folder.display()))?;
    }
    std::fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))
}

pub(super) fn read<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let cannot_read = || format!("cannot read {}", path.display());
    serde_json::from_slice(&std::fs::read(path).with_context(cannot_read)?).with_context(cannot_read)
}

/// Writes a file so that nobody sees a part of it.
pub(super) fn write(path: &Path, contents: &[u8]) -> Result<()> {
    let replace = || -> Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
        file.write_all(contents)?;
        file.persist(path)?;
        Ok(())
    };
    replace().with_context(|| format!("cannot write {}", path.display()))
}
