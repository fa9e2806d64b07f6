//! Standard output and standard error: reports, their colours, diagnostics and progress bars.

use std::io::{self, IsTerminal, Write};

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
pub(super) fn diagnose(line: &str) {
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
pub(super) fn progress_bar(items: &str) -> Result<ProgressBar> {
    // The log goes to standard error too, and a bar would be drawn into its lines.
    if log::max_level() >= log::LevelFilter::Debug {
        return Ok(ProgressBar::hidden());
    }
    let style = ProgressStyle::with_template(&format!("{{bar:24}} {{pos}}/{{len}} {items}  {{wide_msg}}"))?;
    Ok(ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear))
}

pub(super) fn advance(bar: &ProgressBar, done: usize, total: usize) {
    bar.set_length(total as u64);
    bar.set_position(done as u64);
}
