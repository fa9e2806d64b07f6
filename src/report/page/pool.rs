//! The values that the page's JSON holds once, and names by their number.
//!
//! A library has tens of thousands of functions, but few names, sentences and occupancy curves between them.

use rustc_hash::FxHashMap;
use serde::Serialize;

use crate::report::json::compact;

/// Each value's JSON, with its number.
#[derive(Default)]
pub(super) struct Pool(FxHashMap<String, Pooled>);

#[derive(Clone, Copy, Serialize)]
pub(super) struct Pooled(usize);

impl Pool {
    pub fn add(&mut self, value: &impl Serialize) -> Pooled {
        self.add_json(compact(value))
    }

    pub fn add_json(&mut self, json: String) -> Pooled {
        let next = Pooled(self.0.len());
        *self.0.entry(json).or_insert(next)
    }

    /// Adds each value, and then the list of their numbers.
    pub fn add_each<T: Serialize>(&mut self, values: impl IntoIterator<Item = T>) -> Pooled {
        let numbers: Vec<Pooled> = values.into_iter().map(|value| self.add(&value)).collect();
        self.add(&numbers)
    }

    /// Returns the array of all values.
    pub fn into_json(self) -> String {
        let mut values = vec![String::new(); self.0.len()];
        for (json, Pooled(number)) in self.0 {
            values[number] = json;
        }
        format!("[{}]", values.join(","))
    }
}
