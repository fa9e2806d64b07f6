//! `regroom tune`, which measures each kernel's best few builds and writes the fastest into the settings.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use clap::Args;
use toml_edit::{ArrayOfTables, DocumentMut, Item, Table, value};

use super::experiment::{self, How, Subject};
use super::{output, settings_file, terminal};
use crate::experiment::{Choice, Purpose, choose};
use crate::pipeline::Settings;
use crate::{Error, toolchain};

const GOAL_KEYS: [&str; 4] = ["goal", "max_regs", "blocks_per_sm", "build"];

#[derive(Args)]
pub(super) struct Tune {
    #[command(flatten)]
    subject: Subject,
    /// The settings to write; what they say of other kernels is kept
    #[arg(short, long, value_name = "FILE", default_value = "regroom.toml")]
    output: PathBuf,
    /// Keep the jobs and their results in this folder, and reuse those that are there
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(flatten)]
    how: How,
}

impl Tune {
    pub fn run(self) -> Result<ExitCode> {
        if self.output == Path::new("-") {
            return Err(Error::input("-o must name a file, since the results go to standard output").into());
        }
        output::check_distinct(&self.subject.manifest, [], &[&self.output])?;
        // A mistake in the settings must show before the measuring, which may take hours.
        read_settings(&self.output)?;

        let temporary = toolchain::temporary_folder()?;
        let folder = self.out.as_deref().unwrap_or(temporary.inner.path());
        let results = experiment::measure(&self.subject, Purpose::Tuning, self.how, folder)?;
        let choices = choose(&results);

        let (settings, mut document) = read_settings(&self.output)?;
        for choice in &choices {
            terminal::print(format!("{}: {}\n", choice.untouched.kernel, describe(choice)))?;
            record(choice, &settings, &mut document);
        }
        if !choices.is_empty() {
            output::write_all(&[(&self.output, document.to_string().as_bytes())])?;
        }
        Ok(experiment::exit_code(&results))
    }
}

/// Returns what the file means, and its text in a form that keeps its comments through an edit.
fn read_settings(path: &Path) -> Result<(Settings, DocumentMut), Error> {
    let text = if path.exists() { settings_file::read_text(path)? } else { "version = 1\n".to_owned() };
    let settings = settings_file::parse(path, &text)?;
    let document = text.parse().map_err(|error| Error::input(format!("{}: {error}", path.display())))?;
    Ok((settings, document))
}

fn describe(choice: &Choice<'_>) -> String {
    match choice.winner {
        Some((run, speedup)) => format!("{}, at {speedup:.3} times the speed", run.goal),
        None => "left alone, since no candidate beats it by more than the noise".to_owned(),
    }
}

/// Writes the choice into the entry that names just this kernel, or else into a new one before all others.
fn record(choice: &Choice<'_>, settings: &Settings, document: &mut DocumentMut) {
    let symbol = choice.untouched.entry.as_str();
    let old = document.remove("kernel").and_then(|entries| entries.into_array_of_tables().ok());
    let mut entries: Vec<Table> = old.into_iter().flatten().collect();

    // The first match wins, so the new entry inherits what the one that it hides says, such as a budget.
    let pattern = settings.entry_of(symbol).map(|entry| entry.pattern.as_str());
    let mut index = entries.iter().position(|entry| entry.get("match").and_then(Item::as_str) == pattern);
    if pattern != Some(symbol) {
        let mut entry = Table::new();
        entry.insert("match", value(symbol));
        if let Some(budget) = index.and_then(|hidden| entries[hidden].get("budget")) {
            entry.insert("budget", budget.clone().into_value().map_or(Item::None, Item::Value));
        }
        entries.insert(0, entry);
        index = Some(0);
    }
    if let Some(index) = index {
        set_keys(&mut entries[index], choice);
    }
    document.insert("kernel", Item::ArrayOfTables(ArrayOfTables::from_iter(entries)));
}

fn set_keys(entry: &mut Table, choice: &Choice<'_>) {
    entry.retain(|key, _| !GOAL_KEYS.contains(&key));
    entry["block"] = value(&choice.untouched.block);
    entry["dynamic_shared"] = value(i64::from(choice.untouched.dynamic_shared));
    match choice.winner.and_then(|(run, _)| run.exactly.as_ref()) {
        Some(exactly) => {
            entry["max_regs"] = value(i64::from(exactly.max_regs));
            entry["build"] = value(&exactly.build);
        }
        None => entry["goal"] = value("none"),
    }
}
