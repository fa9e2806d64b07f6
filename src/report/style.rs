//! The colours of text reports. A report always carries them, and the command strips them where they are not wanted.

use anstyle::{AnsiColor, Style};

pub(super) const STRONG: Style = Style::new().bold();
pub(super) const FAINT: Style = Style::new().dimmed();
pub(super) const PLACE: Style = AnsiColor::Cyan.on_default().bold();
pub(super) const WORSE: Style = AnsiColor::Red.on_default().bold();
pub(super) const BETTER: Style = AnsiColor::Green.on_default();

/// Wraps text in the escape codes that turn a style on and off.
pub(super) fn paint(style: Style, text: impl std::fmt::Display) -> String {
    format!("{style}{text}{style:#}")
}
