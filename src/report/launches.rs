//! The text of `regroom launches`.

use super::names::full_name;
use super::style::{PLACE, STRONG, paint};
use super::text::{counted, printable};
use crate::ir::{Described, Site};

pub(crate) fn launches_text(sites: &[Site]) -> String {
    let mut text = String::new();
    for site in sites {
        text += &site_text(site);
        text.push('\n');
    }
    text + &counted(sites.len() as u32, "launch site") + ".\n"
}

fn site_text(site: &Site) -> String {
    let kernel = match &site.kernel {
        Some(symbol) => full_name(symbol),
        None => "an unknown kernel".into(),
    };
    let arguments = match site.arguments.as_deref() {
        None => "unknown".into(),
        Some([]) => "none".into(),
        Some(arguments) => list(arguments),
    };

    let mut text = format!("{} launches {}\n", paint(STRONG, call_site(site)), paint(PLACE, &kernel));
    if let Some(symbol) = site.kernel.as_deref().map(printable)
        && symbol != kernel
    {
        text += &format!("  symbol          {symbol}\n");
    }
    text += &format!("  grid            {}\n", list(&site.grid));
    text += &format!("  block           {}\n", list(&site.block));
    text += &format!("  dynamic shared  {}\n", printable(&site.dynamic_shared.text));
    text += &format!("  arguments       {arguments}\n");
    text
}

/// Returns the function that launches, with the source line if that is known.
pub(super) fn call_site(site: &Site) -> String {
    let caller = full_name(&site.caller);
    match &site.line {
        Some((file, line)) => format!("{caller} at {}:{line}", printable(file)),
        None => caller,
    }
}

fn list(values: &[Described]) -> String {
    let texts: Vec<&str> = values.iter().map(|value| value.text.as_str()).collect();
    printable(&texts.join(", "))
}
