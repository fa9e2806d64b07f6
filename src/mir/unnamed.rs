//! Names for the functions that LLVM only numbers. Their MIR has an empty name, which llc cannot read back.

use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;

use regex::{NoExpand, Regex};

use super::quoting::globals_in;

static EMPTY_NAME: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?m)^name: +''").expect("valid pattern"));
static PARAMETER: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"&__unnamed_\d+_param_").expect("valid pattern"));

/// Names every numbered global of `mir`. Functions take `assembly_names` in order, as far as those go.
///
/// Variables are named too: llc would otherwise count them from `__unnamed_1` again, and collide with a function.
pub(crate) fn name_all(mir: &str, assembly_names: &[String]) -> String {
    let mut names = GlobalNames { taken: assembly_names.iter().collect(), by_number: HashMap::new(), last_count: 0 };

    let mut function_names = Vec::new();
    for (index, number) in mir.lines().filter_map(defined_number).enumerate() {
        let name = assembly_names.get(index).cloned().unwrap_or_else(|| names.fresh());
        names.by_number.insert(number, name.clone());
        function_names.push(name);
    }

    // The documents of the functions come in the order of their definitions.
    let mut function_names = function_names.iter();
    let mut current_function = None;
    let mut named = String::with_capacity(mir.len());
    for line in mir.split_inclusive('\n') {
        let mut line = line.to_owned();
        if line.starts_with("name:") {
            current_function = if EMPTY_NAME.is_match(&line) { function_names.next() } else { None };
            if let Some(name) = current_function {
                line = format!("name:            {name}\n");
            }
        }

        names.replace_numbers(&mut line);
        match current_function {
            Some(name) => named += &PARAMETER.replace_all(&line, NoExpand(&format!("&{name}_param_"))),
            None => named += &line,
        }
    }
    named
}

/// Returns the `7` of a line of embedded IR such as `define void @7()`.
fn defined_number(line: &str) -> Option<u32> {
    if !line.starts_with("  define ") {
        return None;
    }
    let (range, _) = globals_in(line).into_iter().next()?;
    line[range.start + 1..range.end].parse().ok()
}

/// The names that numbered globals have been given so far.
struct GlobalNames<'a> {
    /// The names that are kept for functions.
    taken: HashSet<&'a String>,
    by_number: HashMap<u32, String>,
    /// The count in the last name that was made up.
    last_count: usize,
}

impl GlobalNames<'_> {
    fn fresh(&mut self) -> String {
        loop {
            self.last_count += 1;
            let name = format!("__unnamed_{}", self.last_count);
            if !self.taken.contains(&name) {
                return name;
            }
        }
    }

    /// Puts a name in place of the number in each `@7` of `line`.
    fn replace_numbers(&mut self, line: &mut String) {
        let spellings: Vec<_> = globals_in(line).into_iter().map(|(range, _)| range.start + 1..range.end).collect();
        // Working from the right keeps the other ranges valid.
        for spelling in spellings.into_iter().rev() {
            let Ok(number) = line[spelling.clone()].parse() else { continue };
            if !self.by_number.contains_key(&number) {
                let name = self.fresh();
                self.by_number.insert(number, name);
            }
            line.replace_range(spelling, &self.by_number[&number]);
        }
    }
}
