//! Writes a tuned choice into the text of `regroom.toml`, and keeps all else that the user wrote.

use toml_edit::{ArrayOfTables, DocumentMut, InlineTable, Item, RawString, TableLike, Value};

use crate::experiment::Choice;

const GOAL_KEYS: [&str; 4] = ["goal", "max_regs", "blocks_per_sm", "build"];

/// Writes the choice into the entry that names just this kernel, or else into a new one before all others.
///
/// `position` is that of the entry which the kernel has now.
pub(super) fn record(choice: &Choice<'_>, position: Option<usize>, document: &mut DocumentMut) {
    let symbol = choice.untouched.entry.as_str();
    let entries = document.entry("kernel").or_insert(Item::ArrayOfTables(ArrayOfTables::new()));
    let old = position.and_then(|position| entries.get_mut(position)?.as_table_like_mut());

    let mut new = InlineTable::new();
    new.insert("match", symbol.into());
    if let Some(old) = old {
        if old.get("match").and_then(Item::as_str) == Some(symbol) {
            return set_keys(old, choice);
        }
        // The first match wins, so the new entry takes over all that the one which it hides says.
        for (key, item) in old.iter().filter(|(key, _)| *key != "match" && !GOAL_KEYS.contains(key)) {
            if let Ok(value) = item.clone().into_value() {
                new.insert(key, value);
            }
        }
    }
    set_keys(&mut new, choice);
    new.fmt();

    match entries {
        Item::ArrayOfTables(tables) => *tables = [new.into_table()].into_iter().chain(std::mem::take(tables)).collect(),
        Item::Value(Value::Array(array)) => array.insert(0, new),
        // The settings have been read, so the entries have one of those two forms.
        _ => {}
    }
}

fn set_keys(entry: &mut dyn TableLike, choice: &Choice<'_>) {
    // The user's own limits hold for all launches, and the manifest shows only one.
    let launch = choice.untouched;
    for (key, value) in
        [("block", Value::from(&launch.block)), ("dynamic_shared", i64::from(launch.dynamic_shared).into())]
    {
        if !entry.contains_key(key) {
            entry.insert(key, Item::Value(value));
        }
    }

    let goal: Vec<(&str, Value)> = match choice.winner.and_then(|(run, _)| run.exactly.as_ref()) {
        Some(exactly) => vec![("max_regs", i64::from(exactly.max_regs).into()), ("build", (&exactly.build).into())],
        None => vec![("goal", "none".into())],
    };
    let mut comments = String::new();
    for key in GOAL_KEYS.into_iter().filter(|key| goal.iter().all(|(kept, _)| kept != key)) {
        comments += &comments_on(entry, key);
        entry.remove(key);
    }
    for (key, mut value) in goal {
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
