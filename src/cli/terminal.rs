//! Standard output and standard error: reports, their colours, diagnostics and progress bars.

use std::io::{self, IsTerminal, Write};
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// Writes to standard output. A reader that has gone away, as `head` does, is no error.
pub(super) fn print(text: impl AsRef<[u8]>) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_ref()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome.context("cannot write to standard output"),
    }
}

/// Writes a line to standard error. A failure is ignored, since there is nowhere left to report it.
pub(super) fn diagnose(line: impl std::fmt::Display) {
    let _ = writeln!(io::stderr(), "{line}");
}

/// Prepares a text report for standard output. It keeps its colours only on a terminal, and only without `NO_COLOR`.
pub(super) fn for_stdout(report: String) -> String {
    let is_declined = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
    let is_dumb = std::env::var_os("TERM").is_some_and(|term| term == "dumb");
    if io::stdout().is_terminal() && !is_dumb && !is_declined { report } else { without_colours(&report) }
}

pub(super) fn without_colours(report: &str) -> String {
    anstream::adapter::strip_str(report).to_string()
}

/// Returns a bar that counts `items`. It draws only on a terminal, once it has advanced, and clears itself when dropped.
fn progress_bar(items: &str) -> Result<ProgressBar> {
    // The log goes to standard error too, and a bar would be drawn into its lines.
    if log::max_level() >= log::LevelFilter::Debug {
        return Ok(ProgressBar::hidden());
    }
    let style = ProgressStyle::with_template(&format!("{{bar:24}} {{pos}}/{{len}} {items}  {{wide_msg}}"))?;
    Ok(ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear))
}

/// Returns a function that draws such a bar, from the task at hand, the items that are done, and their total.
pub(super) fn task_bar(items: &str) -> Result<impl Fn(&str, usize, usize) + Sync> {
    let bar = progress_bar(items)?;
    Ok(move |task: &str, done, total| {
        bar.set_message(task.to_owned());
        advance(&bar, done, total);
    })
}

fn advance(bar: &ProgressBar, done: usize, total: usize) {
    bar.set_length(total as u64);
    bar.set_position(done as u64);
}

/// The progress of work that may take hours. Where no bar is drawn, as in a batch job's log, each step is a line.
pub(super) struct Progress {
    bar: ProgressBar,
    items: &'static str,
    /// The highest count so far.
    shown: Mutex<Option<usize>>,
}

impl Progress {
    pub fn new(items: &'static str) -> Result<Self> {
        Ok(Self { bar: progress_bar(items)?, items, shown: Mutex::default() })
    }

    pub fn advance(&self, done: usize, total: usize) {
        let mut shown = self.shown.lock().unwrap_or_else(PoisonError::into_inner);
        if Some(done) <= *shown {
            return;
        }
        *shown = Some(done);
        if self.bar.is_hidden() {
            diagnose(format!("{done} of {total} {}", self.items));
        } else {
            advance(&self.bar, done, total);
        }
    }
}
