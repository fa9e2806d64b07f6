//! What `regroom launches` prints of a host's launches: a report, or the draft of an experiment's manifest.

use std::collections::BTreeSet;

use super::names::full_name;
use super::text::{PLACE, STRONG, counted, paint, printable};
use crate::ir::{Described, LaunchSite};
use crate::symbols::terse_name;

pub(crate) fn launches_text(sites: &[LaunchSite]) -> String {
    let mut text = String::new();
    for site in sites {
        text += &site_text(site);
        text.push('\n');
    }
    text + &counted(sites.len() as u32, "launch site") + ".\n"
}

fn site_text(site: &LaunchSite) -> String {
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
fn call_site(site: &LaunchSite) -> String {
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

/// Whatever the host does not fix becomes a string that starts with `TODO`, even where a number belongs, so that the
/// draft is refused until each has been replaced.
pub(crate) fn manifest_draft(sites: &[LaunchSite]) -> String {
    let mut text = String::from(
        "# A draft from the host's launches. Replace each TODO, and mark the results with `output = true`.\n",
    );
    text += "version = 1\n";
    text += &format!("gpu = {}\n", to_do("such as sm_80"));

    let mut names = BTreeSet::new();
    for site in sites {
        let Some(symbol) = &site.kernel else { continue };
        let name = unused_name(symbol, &names);
        text.push('\n');
        text += &kernel_entry(site, symbol, &name);
        names.insert(name);
    }
    text
}

/// Returns a name for an entry. A kernel that is launched again gets `-2`, `-3` and so on.
fn unused_name(symbol: &str, taken: &BTreeSet<String>) -> String {
    let stem = terse_name(symbol).unwrap_or_else(|| symbol.into());
    let mut name = stem.clone();
    let mut count = 1;
    while taken.contains(&name) {
        count += 1;
        name = format!("{stem}-{count}");
    }
    name
}

fn kernel_entry(site: &LaunchSite, symbol: &str, name: &str) -> String {
    let mut text = format!("# Launched by {}\n[[kernel]]\n", call_site(site));
    text += &format!("name = {}\n", quoted(name));
    text += &format!("entry = {}\n", quoted(symbol));
    text += &format!("source = {}\n", to_do("the device's IR or source"));
    text += &format!("grid = [{}]\n", site.grid.each_ref().map(integer).join(", "));
    text += &format!("block = [{}]\n", site.block.each_ref().map(integer).join(", "));
    text += &format!("dynamic_shared = {}\n", integer(&site.dynamic_shared));

    let Some(values) = &site.arguments else {
        return text + &format!("args = {}\n", to_do("unknown"));
    };
    let mut buffers = Vec::new();
    let mut arguments = Vec::new();
    for value in values {
        arguments.push(argument(value, &mut buffers));
    }
    text += &format!("args = [{}]\n", arguments.join(", "));

    let element_type = to_do("such as f32");
    let count = to_do("elements");
    for buffer in buffers {
        text += &format!("buffers.{buffer} = {{ type = {element_type}, count = {count}, fill = \"random\" }}\n");
    }
    text
}

/// Returns one argument as an inline table. The name of a buffer that it points to is added to `buffers`.
fn argument(value: &Described, buffers: &mut Vec<String>) -> String {
    let (key, text) = match value.type_name.as_deref() {
        Some("ptr") if value.integer.is_some() => ("u64".into(), "0".into()),
        Some("ptr") => ("buffer".into(), quoted(&buffer_name(value, buffers))),
        Some("i1") => ("i8".into(), integer(value)),
        Some("i8") => (integer_type(value, 8), integer(value)),
        Some("i16") => (integer_type(value, 16), integer(value)),
        Some("i32") => (integer_type(value, 32), integer(value)),
        Some("i64") => (integer_type(value, 64), integer(value)),
        Some("float") => ("f32".into(), float(value)),
        Some("double") => ("f64".into(), float(value)),
        _ => ("struct".into(), to_do(&value.text)),
    };
    format!("{{ {key} = {text} }}")
}

/// Names a buffer after the host's variable if that is a plain word, and adds the name to `buffers` if it is new.
fn buffer_name(pointer: &Described, buffers: &mut Vec<String>) -> String {
    let is_word = pointer.text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    let name =
        if is_word && !pointer.is_unknown() { pointer.text.clone() } else { format!("buffer-{}", buffers.len()) };
    if !buffers.contains(&name) {
        buffers.push(name.clone());
    }
    name
}

/// Returns the signed type of this width, unless the value is too large for it. LLVM's integers have no sign.
fn integer_type(value: &Described, bits: u32) -> String {
    let is_too_large = value.integer.is_some_and(|known| known >> (bits - 1) > 0);
    if is_too_large { format!("u{bits}") } else { format!("i{bits}") }
}

fn integer(value: &Described) -> String {
    match value.integer {
        Some(integer) => integer.to_string(),
        None => to_do(&value.text),
    }
}

fn float(value: &Described) -> String {
    match value.float {
        // The debug form always has a fraction or an exponent, as a float in TOML must.
        Some(float) if float.is_finite() => format!("{float:?}"),
        _ => to_do(&value.text),
    }
}

fn to_do(what: &str) -> String {
    quoted(&format!("TODO: {what}"))
}

fn quoted(text: &str) -> String {
    toml::Value::from(text).to_string()
}
