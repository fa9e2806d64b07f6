//! Making text fit to print.

/// Replaces every character that a terminal would act on. Names and source lines come from the user's files.
pub(super) fn printable(text: &str) -> String {
    text.replace(char::is_control, "?")
}

/// Returns printable text of at most `widest` characters, followed by an ellipsis if any were cut.
pub(super) fn shortened(text: &str, widest: usize) -> String {
    let shown: String = printable(&text.replace('\t', " ")).chars().take(widest).collect();
    if text.chars().count() > widest { shown + "…" } else { shown }
}

/// Returns a count with its noun, such as `1 unit` or `2 units`.
pub(super) fn counted(count: u32, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
