//! `regroom tune`, which measures each kernel's best few builds and writes the fastest into the settings.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Args;
use toml_edit::DocumentMut;

use super::experiment::{self, How, Subject};
use super::{output, settings_edit, settings_file, terminal};
use crate::experiment::{Choice, choose};
use crate::request::{Settings, toml_file};
use crate::{Error, toolchain};

#[derive(Args)]
pub(super) struct Tune {
    #[command(flatten)]
    subject: Subject,
    /// The settings to write the goals into [default: $REGROOM_CONFIG, then the nearest regroom.toml upwards, or a new one]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Keep the jobs and their results in this folder, and reuse those that are there
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(flatten)]
    how: How,
}

impl Tune {
    pub fn run(self) -> Result<ExitCode> {
        let path =
            self.output.or_else(|| settings_file::locate(None)).unwrap_or_else(|| settings_file::FILE_NAME.into());
        if path == Path::new("-") {
            return Err(Error::input("-o must name a file, since the results go to standard output").into());
        }
        output::check_distinct(&self.subject.manifest, [], &[&path])?;
        // A mistake in the settings must show before the measuring, which may take hours.
        let (settings, _) = read_settings(&path)?;

        let temporary = toolchain::temporary_folder()?;
        let folder = self.out.as_deref().unwrap_or(temporary.inner.path());
        let results = experiment::measure(&self.subject, Some(settings), self.how, folder)?;
        let choices = choose(&results);
        let gpu = results.settings.get("gpu").and_then(|gpu| gpu.parse().ok());

        let (mut settings, mut document) = read_settings(&path)?;
        let copied = settings.file.take().filter(|source| *source != path);
        for choice in &choices {
            terminal::print(format!("{}: {}\n", choice.untouched.kernel, describe(choice)))?;
            settings_edit::record(choice, settings.position_of(&choice.untouched.entry, gpu), &mut document);
            settings = settings_file::parse(&path, &document.to_string())?;
        }
        if !choices.is_empty() {
            output::write_all(&[(&path, document.to_string().as_bytes())])?;
            let origin = copied.map(|source| format!(", as a copy of {} with these goals", source.display()));
            terminal::diagnose(format!("wrote {}{}", path.display(), origin.unwrap_or_default()));
        }
        Ok(experiment::exit_code(&results))
    }
}

/// Returns what the file means, and its text in a form that keeps its comments through an edit.
///
/// A new file would hide the settings above it, so it starts as a copy of those.
fn read_settings(path: &Path) -> Result<(Settings, DocumentMut)> {
    let folder = path.with_file_name(".").canonicalize().with_context(|| format!("cannot write {}", path.display()))?;
    let source = if path.exists() { Some(path.to_owned()) } else { settings_file::nearest_from(&folder) };
    let Some(source) = source else { return Ok((Settings::default(), "version = 1\n".parse()?)) };

    let text = toml_file::read_text(&source, "the settings")?;
    let mistake = |reason: &dyn Display| Error::input(format!("{}: {reason}", source.display()));
    if text.contains(char::REPLACEMENT_CHARACTER) {
        return Err(mistake(&"it is not UTF-8, so an edit would garble it; save it as UTF-8").into());
    }
    Ok((settings_file::parse(&source, &text)?, text.parse().map_err(|error| mistake(&error))?))
}

fn describe(choice: &Choice<'_>) -> String {
    match choice.winner {
        Some((run, speedup)) => format!("{}, at {speedup:.3} times the speed", run.goal),
        None => "left alone, since no candidate beats it by more than the noise".to_owned(),
    }
}
