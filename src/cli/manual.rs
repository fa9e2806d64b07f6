//! Shell completions and the man page, from the same definitions as the help.

use anyhow::Result;
use clap::CommandFactory;
use clap_complete::Shell;
use clap_mangen::Man;

use super::args::Cli;
use super::output;

pub(super) fn completions(shell: Shell) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "regroom", &mut script);
    output::print(script)
}

/// One page, with a section for each command.
pub(super) fn man_page() -> Result<()> {
    let mut root = Cli::command().disable_help_subcommand(true);
    root.build();
    let mut page = Vec::new();
    let man = Man::new(root.clone());
    man.render_title(&mut page)?;
    man.render_name_section(&mut page)?;
    man.render_synopsis_section(&mut page)?;
    let mut pending: Vec<_> = root.get_subcommands().collect::<Vec<_>>().into_iter().rev().collect();
    while let Some(command) = pending.pop() {
        pending.extend(command.get_subcommands().collect::<Vec<_>>().into_iter().rev());
        let (man, mut section) = (Man::new(command.clone()), Vec::new());
        man.render_synopsis_section(&mut section)?;
        man.render_description_section(&mut section)?;
        man.render_options_section(&mut section)?;
        let title = command.get_bin_name().unwrap_or(command.get_name()).to_uppercase();
        page.extend(format!(".SH \"{title}\"\n{}", String::from_utf8_lossy(&section).replace(".SH ", ".SS ")).bytes());
    }
    man.render_extra_section(&mut page)?;
    man.render_version_section(&mut page)?;
    output::print(String::from_utf8_lossy(&page).replace(".SH EXTRA", ".SH \"EXIT STATUS\""))
}
