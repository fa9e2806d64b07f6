//! Source locations and variables, read from the metadata of the module that is embedded in MIR.

use std::path::{Path, PathBuf};

use rustc_hash::FxHashMap;

use crate::mir::Instr;
use crate::mir::quoting::split_name;

/// Metadata can be cyclic, and no real chain of scopes or inlined calls is this long.
const LONGEST_CHAIN: usize = 512;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Frame {
    /// As the compiler was given it.
    pub file: String,
    pub line: u32,
    pub function: String,
    pub path: PathBuf,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Location {
    /// The line itself, then each call that it was inlined at. Never empty.
    pub frames: Vec<Frame>,
    pub column: u32,
}

pub(crate) struct DebugInfo<'a> {
    nodes: FxHashMap<&'a str, &'a str>,
}

/// The value of `key` among the fields of a node such as `!DIFile(filename: "a.cu", directory: "/")`.
fn field<'a>(node: &'a str, key: &str) -> Option<&'a str> {
    let fields = node.split_once('(')?.1.strip_suffix(')')?;
    let (mut depth, mut in_string) = (0, false);
    let is_separator = |c: char| {
        in_string ^= c == '"';
        depth += if in_string { 0 } else { i32::from(c == '(') - i32::from(c == ')') };
        c == ',' && depth == 0 && !in_string
    };
    fields.split(is_separator).find_map(|entry| entry.trim_start().strip_prefix(key)?.strip_prefix(": "))
}

fn text(node: &str, key: &str) -> Option<String> {
    Some(split_name(field(node, key)?).0.into_owned())
}

fn number(node: &str, key: &str) -> u32 {
    field(node, key).and_then(|value| value.parse().ok()).unwrap_or(0)
}

impl<'a> DebugInfo<'a> {
    pub fn new(ir: &'a str) -> Self {
        let node = |line: &'a str| line.trim().split_once(" = ").filter(|(number, _)| number.starts_with('!'));
        Self { nodes: ir.lines().filter_map(node).collect() }
    }

    pub fn has_locations(&self) -> bool {
        self.nodes.values().any(|node| node.contains("!DISubprogram("))
    }

    /// `!7`, or a node that is written in place because llc made it itself.
    fn node<'b>(&'b self, reference: &'b str) -> Option<&'b str> {
        self.nodes.get(reference).copied().or(reference.starts_with("!DI").then_some(reference))
    }

    fn chain<'b>(&'b self, first: Option<&'b str>, key: &'b str) -> impl Iterator<Item = &'b str> {
        std::iter::successors(first, move |node| self.node(field(node, key)?)).take(LONGEST_CHAIN)
    }

    /// `None` also for line 0, which marks code that belongs to no one line.
    pub fn location(&self, instr: &Instr) -> Option<Location> {
        let innermost = self.node(instr.debug_location()?.strip_prefix("debug-location ")?)?;
        let mut frames: Vec<Frame> = self.chain(Some(innermost), "inlinedAt").map(|node| self.frame(node)).collect();
        // clang makes an OpenCL kernel a shell around a function of the same name.
        if matches!(&frames[..], [.., body, shell] if body.function == shell.function && body.path == shell.path) {
            frames.pop();
        }
        (frames[0].line > 0).then(|| Location { frames, column: number(innermost, "column") })
    }

    fn frame(&self, location: &str) -> Frame {
        let scopes = || self.chain(Some(location), "scope");
        let file = scopes().find_map(|scope| self.node(field(scope, "file")?));
        let [file, directory] =
            ["filename", "directory"].map(|key| file.and_then(|file| text(file, key)).unwrap_or_default());
        let function = scopes().find(|scope| scope.contains("!DISubprogram(")).and_then(|scope| text(scope, "name"));
        let path = Path::new(&directory).join(&file);
        Frame { file, line: number(location, "line"), function: function.unwrap_or_default(), path }
    }

    /// The variable that a `DBG_VALUE` gives to its register, and how many calls deep that variable was inlined.
    pub fn variable(&self, instr: &Instr) -> Option<(String, usize)> {
        let mut metadata = instr.operands().map(|operand| operand.text()).filter(|text| text.starts_with('!'));
        let variable = self.node(metadata.next().filter(|_| instr.opcode() == "DBG_VALUE")?)?;
        let steps = self.node(metadata.next()?)?.strip_prefix("!DIExpression(")?.strip_suffix(')')?;
        // On AMDGPU every expression starts by naming an address space.
        let steps = steps.split_once("DW_OP_xderef").map_or(steps, |(_, rest)| rest.trim_start_matches(", "));
        let mut name = text(variable, "name")?;
        if !steps.is_empty() {
            // Under any other expression, the register is not the variable's value.
            let offset = steps.strip_prefix("DW_OP_LLVM_fragment, ")?.split(',').next()?.parse().ok()?;
            name += &self.member_path(variable, offset);
        }
        let place = instr.debug_location().and_then(|place| self.node(place.strip_prefix("debug-location ")?));
        Some((name, self.chain(place, "inlinedAt").count()))
    }

    /// `[3].x`, for the piece of a variable that starts `offset` bits into it. Arrays are counted flat.
    fn member_path(&self, variable: &str, mut offset: u32) -> String {
        let through_aliases = |node, key| {
            let first = field(node, key).and_then(|reference| self.node(reference));
            self.chain(first, "baseType").find(|kind| field(kind, "size").is_some())
        };
        let (mut path, mut kind) = (String::new(), through_aliases(variable, "type"));
        while let Some(aggregate) = kind.filter(|kind| kind.contains("!DICompositeType(") && path.len() < LONGEST_CHAIN)
        {
            if field(aggregate, "tag") == Some("DW_TAG_array_type") {
                kind = through_aliases(aggregate, "baseType");
                let Some(size) = kind.map(|element| number(element, "size")).filter(|&size| size > 0) else { break };
                path += &format!("[{}]", offset / size);
                offset %= size;
                continue;
            }
            let list = field(aggregate, "elements").and_then(|list| self.node(list)).unwrap_or_default();
            let mut members =
                list.trim_start_matches("!{").trim_end_matches('}').split(", ").filter_map(|m| self.node(m));
            let holds = |member: &&str| {
                offset.checked_sub(number(member, "offset")).is_some_and(|within| within < number(member, "size"))
            };
            let Some(member) = members.find(holds) else { break };
            path += &format!(".{}", text(member, "name").unwrap_or_default());
            offset -= number(member, "offset");
            kind = through_aliases(member, "baseType");
        }
        path
    }
}
