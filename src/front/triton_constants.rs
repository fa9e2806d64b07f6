//! This file recovers the names of a Triton kernel's constants, which its cache does not record.
//!
//! The IR has the length and the place of each `tl.arange`. Where the Python source has `tl.arange(0, BLOCK)` at just
//! that place, and `BLOCK` is a parameter that is never assigned to, the length is the value of `BLOCK`.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::Regex;

use crate::text;

/// A place in Python source, with its file as the IR spells it.
#[derive(Clone, Copy)]
struct Place<'a> {
    file: &'a str,
    line: usize,
    column: usize,
}

impl<'a> Place<'a> {
    /// Reads the `"/a/k.py":4:0` that stands inside `loc(…)`.
    fn parse(text: &'a str) -> Option<Self> {
        let (file, numbers) = text.strip_prefix('"')?.rsplit_once("\":")?;
        let (line, column) = numbers.split_once(':')?;
        Some(Self { file, line: line.parse().ok()?, column: column.parse().ok()? })
    }

    /// The IR's first line has the place of the kernel's `def`.
    fn of_kernel(ir: &'a str) -> Option<Self> {
        Self::parse(ir.lines().next()?.strip_prefix("#loc = loc(")?.strip_suffix(')')?)
    }

    fn path(self) -> PathBuf {
        OsString::from_vec(text::mlir_unescaped(self.file.as_bytes())).into()
    }
}

/// Returns the Python file that the IR in `ir_file` was made from.
pub(super) fn source_file(ir_file: &Path) -> Option<PathBuf> {
    const LONGEST_LINE: u64 = 16 << 10;

    let file = File::open(Some(ir_file).filter(|file| file.is_file())?).ok()?;
    let first = BufReader::new(file.take(LONGEST_LINE)).lines().next()?.ok()?;
    Some(Place::of_kernel(&first)?.path())
}

/// Returns the parameters whose values are certain, in their order. `ir` is the text of `ir_file`.
pub(super) fn recover(ir: &str, ir_file: &Path) -> Option<Vec<(String, u64)>> {
    let start = Place::of_kernel(ir)?;
    let file = start.path();
    // A file that has been written since may no longer say what was compiled.
    let written = |path: &Path| path.metadata().and_then(|file| file.modified()).ok();
    if written(&file)? > written(ir_file)? {
        return None;
    }
    let source = text::read_beside(&file)?;
    let kernel = Definition::at(&source, start.line)?;
    let (_, code) = ir.split_once(&format!("tt.func public @{}(", kernel.name))?;

    let mut values = BTreeMap::new();
    for (place, length) in own_ranges(ir, code) {
        // Triton 3.6 counts columns from 0, and 3.9 from 1.
        if place.file == start.file
            && let Some(line) = place.line.checked_sub(start.line).and_then(|index| kernel.lines.get(index))
            && let Some(name) = range_end(line, place.column, start.column > 0, kernel.indent)
            && *values.entry(name).or_insert(length) != length
        {
            return None;
        }
    }
    let with_value = |name: &String| Some((name.clone(), *values.get(name.as_str())?));
    Some(kernel.fixed_parameters.iter().filter_map(with_value).collect())
}

/// Returns the place and the length of each range from 0 that the kernel makes itself. `code` starts in its signature.
fn own_ranges<'a>(ir: &'a str, code: &'a str) -> Vec<(Place<'a>, u64)> {
    static RANGE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"tt\.make_range \{end = ([0-9]+) : i32, start = 0 : i32\}.* loc\((#loc[0-9]*)\)")
            .expect("valid pattern")
    });

    let definitions = ir.lines().filter_map(|line| line.strip_suffix(')')?.split_once(" = loc("));
    let aliases: BTreeMap<&str, &str> = definitions.collect();
    let place_of = |alias: &str| {
        let location = *aliases.get(alias)?;
        // The name of the variable that is assigned wraps the place, as in `"cols"(#loc3)`.
        match location.strip_suffix(')').and_then(|named| named.rsplit_once("\"(")) {
            Some((_, inner)) => Place::parse(aliases.get(inner)?),
            None => Place::parse(location),
        }
    };
    let own = code.split_once("tt.func ").map_or(code, |(own, _)| own);
    RANGE.captures_iter(own).filter_map(|range| Some((place_of(&range[2])?, range[1].parse().ok()?))).collect()
}

/// Returns the `BLOCK` of the `tl.arange(0, BLOCK)` that `column` points at.
///
/// Later releases point at the call. Earlier ones point at its last argument, and leave out the kernel's `indent`.
fn range_end(line: &str, column: usize, points_at_call: bool, indent: usize) -> Option<&str> {
    static CALL: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"[\w.]+\.arange\(\s*0\s*,\s*(\w+)\s*[,)]").expect("valid pattern"));

    for call in CALL.captures_iter(line) {
        let name = call.get(1)?;
        let expected = if points_at_call { call.get_match().start() + 1 } else { name.start().checked_sub(indent)? };
        if column == expected {
            return Some(name.as_str());
        }
    }
    None
}

/// A function in Python source.
struct Definition<'a> {
    name: String,
    indent: usize,
    /// The first is that of its `def`.
    lines: Vec<&'a str>,
    /// The parameters that its body does not assign to.
    fixed_parameters: Vec<String>,
}

impl<'a> Definition<'a> {
    /// Returns `None` unless a `def` starts on that line, counted from 1.
    fn at(source: &'a str, line: usize) -> Option<Self> {
        static HEAD: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"^\s*def\s+(\w+)").expect("valid pattern"));

        let start = source.split_inclusive('\n').take(line.checked_sub(1)?).map(str::len).sum();
        let source = &source[start..];
        let name = HEAD.captures(source.lines().next()?)?[1].to_owned();
        let statements = statements(source);
        let (head, later) = statements.split_first()?;
        let body = later.iter().take_while(|statement| statement.indent > head.indent);

        let assigned: Vec<&str> = body.clone().flat_map(Statement::assigned).collect();
        let mut fixed_parameters = Vec::new();
        // A parameter follows the opening bracket or a comma, and its annotation and its default follow it.
        for pair in head.tokens.windows(2) {
            if let [(_, "(") | (1, ","), (1, parameter)] = pair
                && !matches!(*parameter, "*" | "/")
                && !assigned.contains(parameter)
            {
                fixed_parameters.push((*parameter).to_owned());
            }
        }
        let lines = source[..body.last()?.end].lines().collect();
        Some(Self { name, indent: head.indent, lines, fixed_parameters })
    }
}

/// A logical line of Python.
#[derive(Default)]
struct Statement<'a> {
    indent: usize,
    /// Each has the number of brackets that it is inside of.
    tokens: Vec<(usize, &'a str)>,
    /// Where its last line ends in the source.
    end: usize,
}

impl<'a> Statement<'a> {
    /// Returns the tokens that may name something that is assigned to.
    fn assigned(&self) -> impl Iterator<Item = &'a str> {
        let ends_targets = |&(depth, token): &(usize, &str)| match self.tokens[0].1 {
            "for" => token == "in",
            _ => depth == 0 && token == "=",
        };
        let count = self.tokens.iter().rposition(ends_targets).unwrap_or(0);
        self.tokens[..count].iter().map(|&(_, token)| token)
    }
}

/// Splits Python source into statements, up to the first that is indented no deeper than the one it starts with.
fn statements(source: &str) -> Vec<Statement<'_>> {
    static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
        let strings = r#""""(?s:\\.|.)*?"""|'''(?s:\\.|.)*?'''|"(?:(?s:\\.)|[^"\n])*"|'(?:(?s:\\.)|[^'\n])*'"#;
        Regex::new(&format!(r"{strings}|#.*|\\\n|\w+|<<|>>|[=!<>]=|\n|\S")).expect("valid pattern")
    });

    let mut all: Vec<Statement<'_>> = Vec::new();
    let mut current = Statement::default();
    let (mut depth, mut line_start) = (0_usize, 0);
    for token in TOKEN.find_iter(source) {
        let text = token.as_str();
        if text == "\n" && depth == 0 {
            line_start = token.end();
            if !current.tokens.is_empty() {
                all.push(Statement { end: token.start(), ..std::mem::take(&mut current) });
            }
        } else if !text.ends_with('\n') && !text.starts_with('#') {
            if current.tokens.is_empty() {
                current.indent = token.start() - line_start;
                if all.first().is_some_and(|first| current.indent <= first.indent) {
                    return all;
                }
            }
            depth = depth.saturating_sub(usize::from(matches!(text, ")" | "]" | "}")));
            current.tokens.push((depth, text));
            depth += usize::from(matches!(text, "(" | "[" | "{"));
        }
    }
    if !current.tokens.is_empty() {
        all.push(Statement { end: source.len(), ..current });
    }
    all
}

#[test]
fn a_parameter_that_may_be_assigned_to_is_not_fixed() {
    let source = r#"@triton.jit
def kernel(A, B: tl.constexpr = (1, Z),  # Y, (
           C=2, *, D, E, F, G):
    """Says that
A = 1, in a string."""
    x = helper(A, B=B,
        C=C)
    if A == 1 or A <= 2:
        D: tl.constexpr = A // 2

    for E in tl.static_range(A):
        (y, F) = x
    G <<= 1
A = 3
"#;
    let kernel = Definition::at(source, 2).unwrap();
    assert_eq!(kernel.fixed_parameters, ["A", "B", "C"]);
    assert_eq!(kernel.lines.last(), Some(&"    G <<= 1"));
    assert!(Definition::at(source, 1).is_none() && Definition::at(source, 99).is_none());
}
