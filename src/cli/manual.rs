//! Shell completions and the man page, which come from the same definitions as the help.

use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Command, CommandFactory};
use clap_complete::Shell;
use clap_mangen::Man;

use super::command::Cli;
use super::terminal;

pub(super) fn completions(shell: Shell) -> Result<ExitCode> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "regroom", &mut script);
    terminal::print(script)?;
    Ok(ExitCode::SUCCESS)
}

/// Prints one page, with a section for each subcommand.
pub(super) fn man_page() -> Result<ExitCode> {
    let mut root = Cli::command().disable_help_subcommand(true);
    root.build();
    let man = Man::new(root.clone());

    let mut page = Vec::new();
    man.render_title(&mut page)?;
    man.render_name_section(&mut page)?;
    man.render_synopsis_section(&mut page)?;
    for command in root.get_subcommands() {
        render_subcommand(command, &mut page)?;
    }
    man.render_extra_section(&mut page)?;
    man.render_version_section(&mut page)?;

    // The extra section is the text after the help, which lists the exit codes.
    terminal::print(String::from_utf8_lossy(&page).replace(".SH EXTRA", ".SH \"EXIT STATUS\""))?;
    Ok(ExitCode::SUCCESS)
}

/// Appends a section for `command`, and then one for each of its own subcommands.
fn render_subcommand(command: &Command, page: &mut Vec<u8>) -> Result<()> {
    let man = Man::new(command.clone());
    let mut sections = Vec::new();
    man.render_synopsis_section(&mut sections)?;
    man.render_description_section(&mut sections)?;
    man.render_options_section(&mut sections)?;

    // What would be the sections of a page of its own become subsections.
    let subsections = String::from_utf8_lossy(&sections).replace(".SH ", ".SS ");
    let title = command.get_bin_name().unwrap_or(command.get_name()).to_uppercase();
    write!(page, ".SH \"{title}\"\n{subsections}")?;

    for nested in command.get_subcommands() {
        render_subcommand(nested, page)?;
    }
    Ok(())
}
