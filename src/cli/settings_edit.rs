//! Writes a tuned choice into the text of `regroom.toml`, and keeps all else that the user wrote.

use std::path::Path;

use toml_edit::{ArrayOfTables, DocumentMut, InlineTable, Item, RawString, TableLike, Value};

use super::settings_file;
use crate::Error;
use crate::request::Settings;
use crate::target::{BlockSize, Processor};

const GOAL_KEYS: [&str; 4] = ["goal", "max_regs", "blocks_per_sm", "build"];

/// What tuning has decided for one kernel.
pub(super) struct Decided<'a> {
    pub symbol: &'a str,
    /// A name that matches this kernel and no other.
    pub pattern: &'a str,
    /// The GPU that its code was built for.
    pub gpu: Option<Processor>,
    pub launch: Launch<'a>,
    /// The cap and the name of its build, or `None` if it is to be left alone.
    pub build: Option<(u32, String)>,
}

/// How the kernel was launched when it was measured.
pub(super) enum Launch<'a> {
    /// A manifest's launch becomes the kernel's limits, where the user has stated none.
    OfManifest { block: &'a str, dynamic_shared: u32 },
    /// A profile promises nothing. The entry is for the GPU that was measured, and for no other.
    OfProfile { usual_block: Option<BlockSize> },
}

/// Returns the text of the settings at `path` with these decisions in it.
pub(super) fn with_decisions(path: &Path, mut document: DocumentMut, all: &[Decided<'_>]) -> Result<String, Error> {
    for decided in all {
        record(decided, &settings_file::parse(path, &document.to_string())?, &mut document);
    }
    Ok(document.to_string())
}

/// Writes the decision into the entry that names just this kernel, or else into a new one that hides that entry.
fn record(decided: &Decided<'_>, settings: &Settings, document: &mut DocumentMut) {
    let &Decided { symbol, pattern, gpu, .. } = decided;
    let position = settings.position_of(symbol, gpu);
    let own_gpu = gpu.filter(|_| matches!(decided.launch, Launch::OfProfile { .. }));
    let has_goal = position.map_or(settings.goal, |position| settings.entries[position].goal).is_some();
    if own_gpu.is_some() && decided.build.is_none() && !has_goal {
        return;
    }

    let entries = document.entry("kernel").or_insert(Item::ArrayOfTables(ArrayOfTables::new()));
    let mut new = InlineTable::new();
    new.insert("match", pattern.into());
    if let Some(gpu) = own_gpu {
        new.insert("gpu", gpu.to_string().into());
    }
    if let Some(position) = position
        && let Some(old) = entries.get_mut(position).and_then(Item::as_table_like_mut)
    {
        let entry = &settings.entries[position];
        if [pattern, symbol].contains(&entry.pattern.as_str()) && (own_gpu.is_none() || entry.gpus.len() == 1) {
            return set_keys(old, decided);
        }
        // The first match wins, so the new entry takes over all that the one which it hides says.
        for (key, item) in old.iter().filter(|(key, _)| !GOAL_KEYS.contains(key)) {
            if let Ok(value) = item.clone().into_value() {
                new.get_or_insert(key, value);
            }
        }
    }
    set_keys(&mut new, decided);
    new.fmt();

    // The budgets that hold for the kernel must stay in front.
    let mut budgets = settings.positions_of(symbol, gpu).into_iter().filter(|&index| Some(index) != position);
    let place = budgets.next_back().map_or(0, |last| last + 1);
    match entries {
        Item::ArrayOfTables(tables) => {
            let mut all = Vec::from_iter(std::mem::take(tables));
            all.insert(place, new.into_table());
            *tables = all.into_iter().collect();
        }
        Item::Value(Value::Array(array)) => array.insert(place, new),
        // The settings have been read, so the entries have one of those two forms.
        _ => {}
    }
}

fn set_keys(entry: &mut dyn TableLike, decided: &Decided<'_>) {
    let mut keys: Vec<(&str, Value)> = Vec::new();
    match decided.launch {
        // The user's own limits hold for all launches, and the manifest shows only one.
        Launch::OfManifest { block, dynamic_shared } => {
            if !entry.contains_key("block") && !entry.contains_key("usual_block") {
                entry.insert("block", Item::Value(block.into()));
            }
            if !entry.contains_key("dynamic_shared") {
                entry.insert("dynamic_shared", Item::Value(i64::from(dynamic_shared).into()));
            }
        }
        Launch::OfProfile { usual_block: Some(block) } if decided.build.is_some() => {
            let sizes = block.dimensions().map(i64::from);
            keys.push(("usual_block", if let [x, 1, 1] = sizes { x.into() } else { Value::from_iter(sizes) }));
        }
        Launch::OfProfile { .. } => {}
    }
    match &decided.build {
        Some((cap, build)) => keys.extend([("max_regs", i64::from(*cap).into()), ("build", build.into())]),
        None => keys.push(("goal", "none".into())),
    }

    let mut comments = String::new();
    for key in GOAL_KEYS.into_iter().filter(|key| keys.iter().all(|(kept, _)| kept != key)) {
        comments += &comments_on(entry, key);
        entry.remove(key);
    }
    for (key, mut value) in keys {
        if let Some(old) = entry.get_mut(key).and_then(Item::as_value_mut) {
            *value.decor_mut() = old.decor().clone();
            *old = value;
        } else {
            entry.insert(key, Item::Value(value));
        }
        // What was said of the old goal now stands above the new one.
        if let Some(mut key) = entry.key_mut(key).filter(|_| !comments.is_empty()) {
            let above = std::mem::take(&mut comments) + text_of(key.leaf_decor().prefix());
            key.leaf_decor_mut().set_prefix(above);
        }
    }
}

/// Returns the comments above and beside a key, a line each.
fn comments_on(entry: &dyn TableLike, key: &str) -> String {
    let Some((key, Item::Value(value))) = entry.get_key_value(key) else { return String::new() };
    let lines = text_of(key.leaf_decor().prefix()).lines().chain(text_of(value.decor().suffix()).lines());
    lines.map(str::trim).filter(|line| !line.is_empty()).flat_map(|line| [line, "\n"]).collect()
}

fn text_of(decoration: Option<&RawString>) -> &str {
    decoration.and_then(RawString::as_str).unwrap_or_default()
}
