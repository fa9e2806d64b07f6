//! Reads source locations and variables from the metadata of the module that is embedded in MIR.

use std::path::{Path, PathBuf};

use rustc_hash::FxHashMap;

use super::lines::{Nesting, is_metadata};
use crate::mir::Instr;
use crate::mir::quoting::split_name;

/// Metadata can be cyclic, and no real chain of scopes or inlined calls is this long.
const LONGEST_CHAIN: usize = 512;

/// A line of source in one function.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Frame {
    /// The file is named as the compiler was given it.
    pub file: String,
    pub line: u32,
    pub function: String,
    /// The path is `file` within the compiler's working directory.
    pub path: PathBuf,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Location {
    /// The line itself comes first, then each call that it was inlined at. There is always at least one frame.
    pub frames: Vec<Frame>,
    pub column: u32,
}

pub(crate) struct DebugInfo<'a> {
    /// Maps a reference such as `!7` to the text of its node.
    nodes: FxHashMap<&'a str, &'a str>,
}

impl<'a> DebugInfo<'a> {
    pub fn new(ir: &'a str) -> Self {
        let metadata = ir.lines().filter(|line| is_metadata(line));
        Self { nodes: metadata.filter_map(|line| line.trim().split_once(" = ")).collect() }
    }

    pub fn has_locations(&self) -> bool {
        self.nodes.values().any(|node| is_subprogram(node))
    }

    /// Returns where an instruction comes from. Line 0 marks code that belongs to no one line, and gives `None`.
    pub fn location(&self, instr: &Instr) -> Option<Location> {
        let innermost = self.location_node(instr)?;
        let mut frames: Vec<Frame> = self.chain(innermost, "inlinedAt").map(|node| self.frame(node)).collect();
        if frames[0].line == 0 {
            return None;
        }

        // clang makes an OpenCL kernel a shell around a function of the same name.
        if let [.., body, shell] = &frames[..]
            && body.function == shell.function
            && body.path == shell.path
        {
            frames.pop();
        }
        Some(Location { frames, column: number(innermost, "column") })
    }

    /// Returns the variable that a `DBG_VALUE` gives to its register, and how many calls deep that variable was inlined.
    pub fn variable(&self, instr: &Instr) -> Option<(String, usize)> {
        if instr.opcode() != "DBG_VALUE" {
            return None;
        }
        let mut metadata = instr.operands().map(|operand| operand.text()).filter(|text| text.starts_with('!'));
        let variable = self.node(metadata.next()?)?;
        let operations = expression_operations(self.node(metadata.next()?)?)?;

        let mut name = string(variable, "name")?;
        if !operations.is_empty() {
            // Under any expression but a fragment, the register is not the variable's value.
            let offset = operations.strip_prefix("DW_OP_LLVM_fragment, ")?.split(',').next()?.parse().ok()?;
            name += &self.member_path(variable, offset);
        }

        let depth = self.location_node(instr).map_or(0, |location| self.chain(location, "inlinedAt").count());
        Some((name, depth))
    }

    /// Resolves a reference, which is either like `!7`, or a node that is written in place because llc made it itself.
    fn node<'b>(&'b self, reference: &'b str) -> Option<&'b str> {
        match self.nodes.get(reference) {
            Some(node) => Some(node),
            None if reference.starts_with("!DI") => Some(reference),
            None => None,
        }
    }

    /// Returns the node that the field `key` of `node` refers to.
    fn follow<'b>(&'b self, node: &'b str, key: &str) -> Option<&'b str> {
        self.node(field(node, key)?)
    }

    /// Returns `first`, the node that its field `key` refers to, and so on.
    fn chain<'b>(&'b self, first: &'b str, key: &'b str) -> impl Iterator<Item = &'b str> {
        std::iter::successors(Some(first), move |node| self.follow(node, key)).take(LONGEST_CHAIN)
    }

    fn location_node<'b>(&'b self, instr: &'b Instr) -> Option<&'b str> {
        self.node(instr.debug_location()?.strip_prefix("debug-location ")?)
    }

    fn frame(&self, location: &str) -> Frame {
        let file_node = self.chain(location, "scope").find_map(|scope| self.follow(scope, "file")).unwrap_or_default();
        let file = string(file_node, "filename").unwrap_or_default();
        let directory = string(file_node, "directory").unwrap_or_default();
        let path = Path::new(&directory).join(&file);

        let subprogram = self.chain(location, "scope").find(|scope| is_subprogram(scope)).unwrap_or_default();
        let function = string(subprogram, "name").unwrap_or_default();
        Frame { file, line: number(location, "line"), function, path }
    }

    /// Returns a path like `[3].x` to the piece of a variable that starts `offset` bits into it. Arrays are counted flat.
    fn member_path(&self, variable: &str, mut offset: u32) -> String {
        let mut path = String::new();
        let mut current_type = self.sized_type(variable, "type");
        while let Some(aggregate) = current_type
            && aggregate.contains("!DICompositeType(")
            && path.len() < LONGEST_CHAIN
        {
            if field(aggregate, "tag") == Some("DW_TAG_array_type") {
                current_type = self.sized_type(aggregate, "baseType");
                let element_size = current_type.map_or(0, |element| number(element, "size"));
                if element_size == 0 {
                    break;
                }
                path += &format!("[{}]", offset / element_size);
                offset %= element_size;
            } else {
                let Some(member) = self.member_at(aggregate, offset) else { break };
                current_type = self.sized_type(member, "baseType");
                path += &format!(".{}", string(member, "name").unwrap_or_default());
                offset -= number(member, "offset");
            }
        }
        path
    }

    /// Returns the type in the field `key` of `node`, looking through typedefs and qualifiers, which have no size.
    fn sized_type<'b>(&'b self, node: &'b str, key: &str) -> Option<&'b str> {
        self.chain(self.follow(node, key)?, "baseType").find(|ty| field(ty, "size").is_some())
    }

    /// Returns the member of a structure that holds the bit at `offset`.
    fn member_at<'b>(&'b self, structure: &'b str, offset: u32) -> Option<&'b str> {
        let list = self.follow(structure, "elements")?.trim_start_matches("!{").trim_end_matches('}');
        list.split(", ").filter_map(|reference| self.node(reference)).find(|member| {
            let start = number(member, "offset");
            start <= offset && offset - start < number(member, "size")
        })
    }
}

/// Returns the module with its line tables reduced to directives, for which llc does not mark the PTX as a debug build.
pub(crate) fn without_debug_sections(ir: &str) -> String {
    let mut text = String::new();
    for line in ir.split_inclusive('\n') {
        if is_metadata(line) && line.contains(" = distinct !DICompileUnit(") {
            text += &line.replace("emissionKind: LineTablesOnly", "emissionKind: DebugDirectivesOnly");
        } else {
            text += line;
        }
    }
    text
}

fn is_subprogram(node: &str) -> bool {
    node.contains("!DISubprogram(")
}

/// Returns what is between the parentheses of a `!DIExpression`.
fn expression_operations(expression: &str) -> Option<&str> {
    let operations = expression.strip_prefix("!DIExpression(")?.strip_suffix(')')?;
    // On AMDGPU every expression starts by naming an address space.
    match operations.split_once("DW_OP_xderef") {
        Some((_, rest)) => Some(rest.trim_start_matches(", ")),
        None => Some(operations),
    }
}

/// Returns the value of `key` among the fields of a node such as `!DIFile(filename: "a.cu", directory: "/")`.
fn field<'a>(node: &'a str, key: &str) -> Option<&'a str> {
    let (_, fields) = node.strip_suffix(')')?.split_once('(')?;
    let mut nesting = Nesting::default();
    let is_separator = |character: char| {
        nesting.advance(character);
        character == ',' && nesting.depth == 0 && !nesting.in_string
    };
    fields.split(is_separator).find_map(|entry| entry.trim_start().strip_prefix(key)?.strip_prefix(": "))
}

/// Returns a field that is a quoted string, without its quotes and escapes.
fn string(node: &str, key: &str) -> Option<String> {
    let (text, _) = split_name(field(node, key)?);
    Some(text.into_owned())
}

/// Returns a field that is a number. LLVM leaves out those that are 0.
fn number(node: &str, key: &str) -> u32 {
    field(node, key).and_then(|value| value.parse().ok()).unwrap_or(0)
}
