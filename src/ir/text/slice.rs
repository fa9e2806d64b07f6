//! Cuts out of an embedded module the part that some of its functions need, in time that depends on that part alone.
//!
//! The module is split once into items: types, variables, functions, groups of attributes and nodes of metadata. A slice
//! has the items that its functions name, those that these name, and so on. LLVM allows gaps in all its numberings, so
//! each item keeps its text. One item too many does no harm, so whatever looks like a name is taken for one.
//!
//! The tools must compile the slice's functions as they do in the whole module, and three things depend on the rest:
//!
//! - llc declares a shared array inside a function if no other uses it, which changes the layout.
//! - llc prints no declaration that the IR does not use, though inline assembly may need it.
//! - If a function's address is taken, llc gives it other parameters, and ptxas compiles it for any caller.
//!
//! So a function that llc never prints goes on using the first two kinds, and a table holds the addresses of the third.

use std::collections::BTreeSet;
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::lines::{after_first_symbol, first_symbol, is_definition, is_end_of_body};
use crate::mir::quoting::{globals_in, spell, split_name};

/// The metadata that lists an annotation for each kernel, texture and the like.
const ANNOTATIONS: &str = "!nvvm.annotations";

pub(crate) struct Slicer {
    ir: String,
    items: Vec<Entity>,
    /// The keys are unquoted, and start with `@`, `%`, `$`, `#` or `!`.
    by_name: FxHashMap<String, usize>,
}

pub(crate) struct Slice<'a> {
    pub ir: String,
    /// The functions that it defines, each of which needs a machine function.
    pub functions: Vec<&'a str>,
}

struct Entity {
    kind: EntityKind,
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
enum EntityKind {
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
    /// Returns `None` if the module is not laid out as llc prints it.
    pub fn new(ir: String) -> Option<Self> {
        let items = split(&ir)?;
        let by_name = items.iter().enumerate().map(|(index, item)| (item.name.clone(), index)).collect();
        let mut slicer = Self { ir, items, by_name };
        for index in 0..slicer.items.len() {
            slicer.link(index);
        }
        Some(slicer)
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
        for &index in &kept {
            let item = &self.items[index];
            slice.ir += &self.ir[item.range.clone()];
            if item.kind == EntityKind::Function {
                slice.functions.push(&item.name[1..]);
            }
            annotations.extend(item.annotations.iter().map(|&node| self.items[node].name.as_str()));
        }

        if !annotations.is_empty() {
            slice.ir += &format!("  {ANNOTATIONS} = !{{{}}}\n", annotations.join(", "));
        }
        slice.ir += &self.stand_ins(&kept);
        slice
    }

    /// Returns the IR that stands for what the rest of the module does with the items that are `kept`.
    fn stand_ins(&self, kept: &BTreeSet<usize>) -> String {
        let mut stores = String::new();
        let mut addresses = Vec::new();
        for item in kept.iter().map(|&index| &self.items[index]).filter(|item| !item.users.is_empty()) {
            let symbol = spell(&item.name[1..]);
            let first_line = self.ir[item.range.clone()].lines().next().unwrap_or_default();
            let is_used_outside = item.users.iter().any(|user| !kept.contains(user));
            match item.kind {
                EntityKind::Function if !first_line.contains(" ptx_kernel ") => {
                    addresses.push(format!("ptr @{symbol}"))
                }
                EntityKind::Declaration if is_used_outside => stores += &format!("    store ptr @{symbol}, ptr null\n"),
                EntityKind::Variable if is_used_outside && is_shared(first_line) => {
                    stores += &format!("    store ptr addrspace(3) @{symbol}, ptr null\n");
                }
                _ => {}
            }
        }

        let mut ir = String::new();
        if !stores.is_empty() {
            ir += &format!("  define available_externally void @__regroom$rest() {{\n{stores}    ret void\n  }}\n");
        }
        if !addresses.is_empty() {
            let (count, list) = (addresses.len(), addresses.join(", "));
            ir += &format!("  @__regroom$taken = addrspace(1) global [{count} x ptr] [{list}]\n");
        }
        ir
    }

    /// Finds what the item needs, and enters it in the items that must know of it.
    fn link(&mut self, index: usize) {
        let Entity { kind, ref range, ref name, .. } = self.items[index];
        let text = &self.ir[range.clone()];
        let mut needs = self.named_in(text);
        match kind {
            EntityKind::Common => self.items[0].needs.push(index),
            EntityKind::Annotations => {
                for node in needs.into_iter().filter(|&node| node != index) {
                    let symbol = first_symbol(&self.ir[self.items[node].range.clone()]);
                    if let Some(subject) = symbol.and_then(|symbol| self.find('@', &symbol)) {
                        self.items[subject].annotations.push(node);
                    }
                }
                return;
            }
            EntityKind::Function | EntityKind::Variable => {
                // A bare `comdat` has the name of its symbol.
                needs.extend(self.find('$', &name[1..]));
                for used in self.used_by(&self.items[index]) {
                    self.items[used].users.push(index);
                }
            }
            EntityKind::Declaration | EntityKind::Other => {}
        }
        self.items[index].needs.extend(needs);
    }

    fn find(&self, sigil: char, name: &str) -> Option<usize> {
        self.by_name.get(&format!("{sigil}{name}")).copied()
    }

    /// Returns the symbols that have `user` among their users.
    fn used_by(&self, user: &Entity) -> Vec<usize> {
        // `llvm.used` and its like only keep symbols alive.
        let only_keeps_alive = user.name.starts_with("@llvm.");
        let mut used = Vec::new();
        for line in self.ir[user.range.clone()].lines().filter(|line| line.contains('@')) {
            for (range, name) in globals_in(line) {
                let Some(symbol) = self.find('@', &name) else { continue };
                let takes_address = !only_keeps_alive && !line[range.end..].starts_with('(');
                if takes_address || self.items[symbol].kind == EntityKind::Declaration {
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

impl Entity {
    fn new(kind: EntityKind, range: Range<usize>, name: String) -> Self {
        Self { kind, range, name, needs: Vec::new(), users: Vec::new(), annotations: Vec::new() }
    }
}

/// Returns whether the line defines a variable in shared memory.
fn is_shared(line: &str) -> bool {
    let words = after_first_symbol(line).unwrap_or_default().split(' ');
    words.take_while(|word| !matches!(*word, "global" | "constant" | "alias")).any(|word| word == "addrspace(3)")
}

/// Splits the module into items, without its comments. The first item is empty, and will need all the common ones.
fn split(ir: &str) -> Option<Vec<Entity>> {
    let mut items = vec![Entity::new(EntityKind::Other, 0..0, String::new())];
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
        if kind == EntityKind::Function {
            loop {
                let line = lines.next()?;
                end += line.len();
                if is_end_of_body(line) {
                    break;
                }
            }
        }
        items.push(Entity::new(kind, start..end, name));
    }
    Some(items)
}

/// Returns the kind and the name of the item that starts with `line`.
fn classify(line: &str) -> Option<(EntityKind, String)> {
    if ["source_filename ", "target ", "module asm "].iter().any(|start| line.starts_with(start)) {
        return Some((EntityKind::Common, String::new()));
    }
    if is_definition(line) {
        return Some((EntityKind::Function, format!("@{}", first_symbol(line)?)));
    }
    if line.starts_with("declare ") {
        let name = first_symbol(line)?;
        return Some((
            if name.starts_with("llvm.") { EntityKind::Other } else { EntityKind::Declaration },
            format!("@{name}"),
        ));
    }

    let (sigil, rest) = line.strip_prefix("attributes ").unwrap_or(line).split_at_checked(1)?;
    let (name, rest) = split_name(rest);
    if !rest.starts_with(" = ") {
        return None;
    }
    let kind = match sigil {
        "@" => EntityKind::Variable,
        "!" if name == ANNOTATIONS[1..] => EntityKind::Annotations,
        "!" if name.parse::<u32>().is_err() => EntityKind::Common,
        "!" | "%" | "$" | "#" => EntityKind::Other,
        _ => return None,
    };
    Some((kind, format!("{sigil}{name}")))
}
