//! Cuts out of an embedded module the part that some of its functions need, in time that depends on that part alone.
//!
//! The module is split once into items: types, variables, functions, groups of attributes and nodes of metadata. A slice
//! has the items that its functions name, those that these name, and so on. LLVM allows gaps in all its numberings, so
//! each item keeps its text. One item too many does no harm, so whatever looks like a name is taken for one.
//!
//! llc must print the slice's functions as it does in the whole module, and three things there depend on the rest:
//!
//! - A shared array is declared inside a function if no other uses it, which changes the layout.
//! - A function whose address is taken has other parameters.
//! - A declaration that the IR does not use is not printed, though inline assembly may need it.
//!
//! So a stand-in for the rest, which llc never prints, goes on naming those symbols.

use std::collections::BTreeSet;
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::lines::{after_first_symbol, first_symbol, is_definition, is_end_of_body};
use crate::mir::quoting::{globals_in, spell, split_name};

/// The metadata that lists an annotation for each kernel, texture and the like.
const ANNOTATIONS: &str = "!nvvm.annotations";

pub(crate) struct Slicer {
    ir: String,
    items: Vec<Item>,
    /// The keys are unquoted, and start with `@`, `%`, `$`, `#` or `!`.
    by_name: FxHashMap<String, usize>,
}

pub(crate) struct Slice<'a> {
    pub ir: String,
    /// The functions that it defines, each of which needs a machine function.
    pub functions: Vec<&'a str>,
}

struct Item {
    kind: Kind,
    range: Range<usize>,
    /// Its key in [`Slicer::by_name`], or nothing.
    name: String,
    /// The items that a slice must have if it has this one.
    needs: Vec<usize>,
    /// The functions and variables that name it. A call counts only if it is a declaration.
    users: Vec<usize>,
    annotations: Vec<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    /// Every slice has these: the target, the module's assembly, and its flags.
    Common,
    Annotations,
    Function,
    /// A function of another module. Intrinsics are not among these.
    Declaration,
    Variable,
    Other,
}

impl Slicer {
    /// Returns the module as the error if it is not laid out as llc prints it.
    pub fn new(ir: String) -> Result<Self, String> {
        let Some(items) = split(&ir) else { return Err(ir) };
        let by_name = items.iter().enumerate().map(|(index, item)| (item.name.clone(), index)).collect();
        let mut slicer = Self { ir, items, by_name };
        for index in 0..slicer.items.len() {
            slicer.link(index);
        }
        Ok(slicer)
    }

    /// Returns the slice with the `symbols`, and with all that the machine functions in `mir` name.
    pub fn slice<'s>(&self, symbols: impl IntoIterator<Item = &'s str>, mir: &str) -> Slice<'_> {
        let mut pending = self.named_in(mir);
        pending.extend(symbols.into_iter().filter_map(|symbol| self.find('@', symbol)));
        pending.push(0);
        let mut kept = BTreeSet::new();
        while let Some(index) = pending.pop() {
            if kept.insert(index) {
                pending.extend(&self.items[index].needs);
                pending.extend(&self.items[index].annotations);
            }
        }

        let mut slice = Slice { ir: String::new(), functions: Vec::new() };
        let mut annotations: Vec<&str> = Vec::new();
        let mut outside_uses = String::new();
        for &index in &kept {
            let item = &self.items[index];
            slice.ir += &self.ir[item.range.clone()];
            if item.kind == Kind::Function {
                slice.functions.push(&item.name[1..]);
            }
            annotations.extend(item.annotations.iter().map(|&node| self.items[node].name.as_str()));
            if item.users.iter().any(|user| !kept.contains(user))
                && let Some(pointer) = self.pointer_if_uses_matter(item)
            {
                outside_uses += &format!("    store {pointer} @{}, ptr null\n", spell(&item.name[1..]));
            }
        }

        if !annotations.is_empty() {
            slice.ir += &format!("  {ANNOTATIONS} = !{{{}}}\n", annotations.join(", "));
        }
        if !outside_uses.is_empty() {
            let header = "define available_externally void @__regroom$rest()";
            slice.ir += &format!("  {header} {{\n{outside_uses}    ret void\n  }}\n");
        }
        slice
    }

    /// Returns the type of a pointer to a function or to a shared array, and `None` for anything else.
    fn pointer_if_uses_matter(&self, item: &Item) -> Option<&'static str> {
        match item.kind {
            Kind::Function | Kind::Declaration => Some("ptr"),
            Kind::Variable => {
                let definition = after_first_symbol(&self.ir[item.range.clone()])?;
                let is_qualifier = |word: &&str| !matches!(*word, "global" | "constant" | "alias");
                let is_shared = definition.split(' ').take_while(is_qualifier).any(|word| word == "addrspace(3)");
                if is_shared { Some("ptr addrspace(3)") } else { None }
            }
            Kind::Common | Kind::Annotations | Kind::Other => None,
        }
    }

    /// Finds what the item needs, and enters it in the items that must know of it.
    fn link(&mut self, index: usize) {
        let Item { kind, ref range, ref name, .. } = self.items[index];
        let text = &self.ir[range.clone()];
        let mut needs = self.named_in(text);
        match kind {
            Kind::Common => self.items[0].needs.push(index),
            Kind::Annotations => {
                for node in needs.into_iter().filter(|&node| node != index) {
                    let symbol = first_symbol(&self.ir[self.items[node].range.clone()]);
                    if let Some(subject) = symbol.and_then(|symbol| self.find('@', &symbol)) {
                        self.items[subject].annotations.push(node);
                    }
                }
                return;
            }
            Kind::Function | Kind::Variable => {
                // A bare `comdat` has the name of its symbol.
                needs.extend(self.find('$', &name[1..]));
                for used in self.used_by(&self.items[index]) {
                    self.add_use(used, index);
                }
            }
            Kind::Declaration | Kind::Other => {}
        }
        self.items[index].needs.extend(needs);
    }

    fn add_use(&mut self, used: usize, user: usize) {
        let is_in_variable = self.items[user].kind == Kind::Variable;
        let used = &mut self.items[used];
        used.users.push(user);

        // ptxas too must see that a function is in a table, since it then compiles it for any caller.
        let header = self.ir[used.range.clone()].lines().next().unwrap_or_default();
        if is_in_variable && used.kind == Kind::Function && !header.contains(" ptx_kernel ") {
            used.needs.push(user);
        }
    }

    fn find(&self, sigil: char, name: &str) -> Option<usize> {
        self.by_name.get(&format!("{sigil}{name}")).copied()
    }

    /// Returns the symbols that have `user` among their users.
    fn used_by(&self, user: &Item) -> Vec<usize> {
        // `llvm.used` and its like only keep symbols alive.
        let only_keeps_alive = user.name.starts_with("@llvm.");
        let mut used = Vec::new();
        for line in self.ir[user.range.clone()].lines().filter(|line| line.contains('@')) {
            for (range, name) in globals_in(line) {
                let Some(symbol) = self.find('@', &name) else { continue };
                let takes_address = !only_keeps_alive && !line[range.end..].starts_with('(');
                if takes_address || self.items[symbol].kind == Kind::Declaration {
                    used.push(symbol);
                }
            }
        }
        used
    }

    /// Returns the items that a piece of IR or MIR may refer to.
    fn named_in(&self, text: &str) -> Vec<usize> {
        let mut named = Vec::new();
        let mut key = String::new();
        for line in text.lines() {
            for (at, sigil) in line.match_indices(['@', '&', '%', '$', '#', '!']) {
                key.clear();
                // MIR has `&` before a symbol that codegen has brought in.
                key += if sigil == "&" { "@" } else { sigil };
                key += &split_name(&line[at + 1..]).0;
                named.extend(self.by_name.get(&key));
            }
            if line.contains("asm ") || line.contains("INLINEASM") {
                for (at, _) in line.match_indices('"') {
                    let (assembly, _) = split_name(&line[at..]);
                    let words = assembly.split(|c: char| !c.is_ascii_alphanumeric() && !matches!(c, '_' | '$'));
                    named.extend(words.filter(|word| !word.is_empty()).filter_map(|word| self.find('@', word)));
                }
            }
        }
        named.sort_unstable();
        named.dedup();
        named
    }
}

impl Item {
    fn new(kind: Kind, range: Range<usize>, name: String) -> Self {
        Self { kind, range, name, needs: Vec::new(), users: Vec::new(), annotations: Vec::new() }
    }
}

/// Splits the module into items, without its comments. The first item is empty, and will need all the common ones.
fn split(ir: &str) -> Option<Vec<Item>> {
    let mut items = vec![Item::new(Kind::Other, 0..0, String::new())];
    let mut lines = ir.split_inclusive('\n');
    let mut end = 0;
    while let Some(line) = lines.next() {
        let start = end;
        end += line.len();
        let line = line.trim();
        if line.is_empty() || line.starts_with(';') {
            continue;
        }

        let (kind, name) = classify(line)?;
        if kind == Kind::Function {
            loop {
                let line = lines.next()?;
                end += line.len();
                if is_end_of_body(line) {
                    break;
                }
            }
        }
        items.push(Item::new(kind, start..end, name));
    }
    Some(items)
}

/// Returns the kind and the name of the item that starts with `line`.
fn classify(line: &str) -> Option<(Kind, String)> {
    if ["source_filename ", "target ", "module asm "].iter().any(|start| line.starts_with(start)) {
        return Some((Kind::Common, String::new()));
    }
    if is_definition(line) {
        return Some((Kind::Function, format!("@{}", first_symbol(line)?)));
    }
    if line.starts_with("declare ") {
        let name = first_symbol(line)?;
        return Some((if name.starts_with("llvm.") { Kind::Other } else { Kind::Declaration }, format!("@{name}")));
    }

    let (sigil, rest) = line.strip_prefix("attributes ").unwrap_or(line).split_at_checked(1)?;
    let (name, rest) = split_name(rest);
    if !rest.starts_with(" = ") {
        return None;
    }
    let kind = match sigil {
        "@" => Kind::Variable,
        "!" if name == ANNOTATIONS[1..] => Kind::Annotations,
        "!" if name.parse::<u32>().is_err() => Kind::Common,
        "!" | "%" | "$" | "#" => Kind::Other,
        _ => return None,
    };
    Some((kind, format!("{sigil}{name}")))
}
