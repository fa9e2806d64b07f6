//! `regroom launches`: as text, as JSON, and as the draft of a manifest.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::style::{PLACE, STRONG, paint};
use super::{SCHEMA, counted, full_name, pretty, printable};
use crate::ir::launches::{Described, Site};
use crate::symbols::terse_name;

fn list(values: &[Described]) -> String {
    printable(&values.iter().map(|value| &*value.text).collect::<Vec<_>>().join(", "))
}

fn call_site(site: &Site) -> String {
    let line = site.line.as_ref().map(|(file, line)| format!(" at {}:{line}", printable(file))).unwrap_or_default();
    full_name(&site.caller) + &line
}

pub(crate) fn launches_text(sites: &[Site]) -> String {
    let mut text = String::new();
    for site in sites {
        let kernel = site.kernel.as_deref().map_or("an unknown kernel".into(), full_name);
        text += &format!("{} launches {}\n", paint(STRONG, call_site(site)), paint(PLACE, &kernel));
        let symbol = site.kernel.as_deref().map(printable).filter(|symbol| *symbol != kernel);
        text.extend(symbol.map(|symbol| format!("  symbol          {symbol}\n")));
        text += &format!("  grid            {}\n  block           {}\n", list(&site.grid), list(&site.block));
        text += &format!("  dynamic shared  {}\n", printable(&site.dynamic_shared.text));
        let arguments = site
            .arguments
            .as_deref()
            .map_or("unknown".into(), |all| if all.is_empty() { "none".into() } else { list(all) });
        text += &format!("  arguments       {arguments}\n\n");
    }
    text + &counted(sites.len() as u32, "launch site") + ".\n"
}

fn value_json(value: &Described) -> Value {
    match (value.integer, value.float.filter(|float| float.is_finite())) {
        (Some(integer), _) => integer.into(),
        (_, Some(float)) => float.into(),
        _ if value.is_unknown() => Value::Null,
        _ => value.text.clone().into(),
    }
}

pub(crate) fn launches_json(sites: &[Site]) -> String {
    let argument = |argument: &Described| json!({"type": argument.type_name, "value": value_json(argument)});
    let launch = |site: &Site| {
        json!({
            "caller": site.caller,
            "kernel": site.kernel,
            "grid": site.grid.each_ref().map(value_json),
            "block": site.block.each_ref().map(value_json),
            "dynamic_shared": value_json(&site.dynamic_shared),
            "arguments": site.arguments.as_ref().map(|all| all.iter().map(argument).collect::<Value>()),
            "file": site.line.as_ref().map(|(file, _)| file),
            "line": site.line.as_ref().map(|(_, line)| line),
        })
    };
    pretty(&json!({"schema": SCHEMA, "launches": sites.iter().map(launch).collect::<Value>()}))
}

fn quoted(text: &str) -> String {
    toml::Value::from(text).to_string()
}

/// Where a number belongs, it is a string, so that a draft is refused until each has been replaced.
fn to_do(what: &str) -> String {
    quoted(&format!("TODO: {what}"))
}

pub(crate) fn manifest_draft(sites: &[Site]) -> String {
    let mut text = format!(
        "# A draft from the host's launches. Replace each TODO, and mark the results with `output = true`.\nversion = 1\ngpu = {}\n",
        to_do("such as sm_80")
    );
    let number = |value: &Described| value.integer.map_or_else(|| to_do(&value.text), |integer| integer.to_string());
    let mut names = BTreeSet::new();
    for (site, kernel) in sites.iter().filter_map(|site| Some((site, site.kernel.as_deref()?))) {
        let stem = terse_name(kernel).unwrap_or_else(|| kernel.into());
        let name = (1..)
            .map(|count| if count == 1 { stem.clone() } else { format!("{stem}-{count}") })
            .find(|name| names.insert(name.clone()));
        text +=
            &format!("\n# Launched by {}\n[[kernel]]\nname = {}\n", call_site(site), quoted(&name.unwrap_or_default()));
        text += &format!("entry = {}\nsource = {}\n", quoted(kernel), to_do("the device's IR or source"));
        text += &format!(
            "grid = [{}]\nblock = [{}]\n",
            site.grid.each_ref().map(number).join(", "),
            site.block.each_ref().map(number).join(", ")
        );
        text += &format!("dynamic_shared = {}\n", number(&site.dynamic_shared));

        let mut buffers = Vec::new();
        let mut argument = |value: &Described| match value.type_name.as_deref() {
            Some("ptr") if value.integer.is_some() => "{ u64 = 0 }".to_owned(),
            Some("ptr") => {
                let is_plain =
                    !value.is_unknown() && value.text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
                let name = if is_plain { value.text.clone() } else { format!("buffer-{}", buffers.len()) };
                buffers.extend((!buffers.contains(&name)).then(|| name.clone()));
                format!("{{ buffer = {} }}", quoted(&name))
            }
            Some(integer @ ("i8" | "i16" | "i32" | "i64")) => {
                let is_large = |known: i64| known >> (integer[1..].parse::<u32>().unwrap_or(64) - 1) > 0;
                let sign = if value.integer.is_some_and(is_large) { 'u' } else { 'i' };
                format!("{{ {sign}{} = {} }}", &integer[1..], number(value))
            }
            Some("i1") => format!("{{ i8 = {} }}", number(value)),
            Some(float @ ("float" | "double")) => {
                let constant = value.float.filter(|float| float.is_finite()).map(|float| format!("{float:?}"));
                format!(
                    "{{ {} = {} }}",
                    if float == "float" { "f32" } else { "f64" },
                    constant.unwrap_or_else(|| to_do(&value.text))
                )
            }
            _ => format!("{{ struct = {} }}", to_do(&value.text)),
        };
        let arguments = site.arguments.as_ref().map(|all| all.iter().map(&mut argument).collect::<Vec<_>>().join(", "));
        text += &format!("args = {}\n", arguments.map_or_else(|| to_do("unknown"), |list| format!("[{list}]")));
        for name in buffers {
            text += &format!(
                "buffers.{name} = {{ type = {}, count = {}, fill = \"random\" }}\n",
                to_do("such as f32"),
                to_do("elements")
            );
        }
    }
    text
}
