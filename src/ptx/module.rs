//! A parsed module keeps every byte of its text, so that printing it gives that text again.
//!
//! This file checks the top level. A function's body is checked when it is decoded.

use std::fmt;
use std::sync::Arc;

use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};

use super::declaration::{declared_names, is_function_keyword, is_identifier, is_kernel_keyword, starts_item};
use super::function::Function;
use super::header::parse_version;
use super::place::{Fault, Place};
use super::reader::{Item, Kind, Statement, items, statements};
use super::shared_arrays::{SharedArray, declared_by};
use super::token::{Span, tokens};
use crate::Error;

#[derive(Clone, Debug)]
pub(crate) struct Module {
    pub(super) pieces: Vec<Piece>,
    /// The definitions, in the order of the module. Copies that are added later come last.
    pub functions: Vec<Function>,
    /// The comments and white space after the last piece.
    tail: String,
    /// The pieces that declare or define each name.
    pub(super) by_name: FxHashMap<String, Vec<usize>>,
    /// The pieces that every kernel depends on without naming them.
    pub(super) common: Vec<usize>,
    /// Whether its shared arrays are declared as compilers do it: each alone and with `.align`, and those of the top level
    /// before the first function. Only then does a change to one array leave the others as they are.
    pub has_plain_arrays: bool,
}

/// One item of the top level.
#[derive(Clone, Debug)]
pub(super) struct Piece {
    /// The comments and white space in front of it.
    pub gap: String,
    pub content: Content,
    /// What regroom has added just after it.
    pub additions: Vec<Content>,
}

#[derive(Clone, Debug)]
pub(super) enum Content {
    Statement(Kind, String),
    /// This is an index into the module's functions.
    Function(usize),
}

/// Returns whether the first word of a file, after any comments, is one that starts PTX.
pub(crate) fn starts_as_ptx(bytes: &[u8]) -> bool {
    const MOST_SEARCHED: usize = 1 << 16;
    let start = String::from_utf8_lossy(&bytes[..bytes.len().min(MOST_SEARCHED)]);
    tokens(&start).next().is_some_and(|token| matches!(token.text, ".version" | ".target"))
}

impl Module {
    /// Parses `bytes`, which messages call `file`.
    pub fn parse(file: &str, bytes: &[u8]) -> Result<Self, Error> {
        let start = Place::start_of(file);
        let text = str::from_utf8(bytes).map_err(|error| {
            start.error(&String::from_utf8_lossy(bytes), error.valid_up_to(), "this is not UTF-8 text")
        })?;

        let mut module = Self {
            pieces: Vec::new(),
            functions: Vec::new(),
            tail: String::new(),
            by_name: FxHashMap::default(),
            common: Vec::new(),
            has_plain_arrays: true,
        };
        let mut place = start.clone();
        let mut placed = 0;
        let mut copied = 0;
        for item in items(text) {
            check(text, item, module.pieces.len()).map_err(|fault| start.error(text, fault.offset, fault.message))?;
            let head = item.head();
            let range = head.range();
            let gap = text[copied..range.start].to_owned();

            let content = match item {
                Item::Statement(statement) => {
                    copied = range.end;
                    Content::Statement(statement.kind, text[range].to_owned())
                }
                Item::Function(function) => {
                    if module.function_named(function.name()).is_some() {
                        return Err(start.error(text, range.start, format!("`{}` is defined twice", function.name())));
                    }
                    place = place.after(&text[placed..range.start]);
                    placed = range.start;
                    copied = function.body.range().end + 1;
                    module.functions.push(Function::new(text, function, place.clone()));
                    Content::Function(module.functions.len() - 1)
                }
            };
            module.index(head);
            module.pieces.push(Piece { gap, content, additions: Vec::new() });
        }
        if module.pieces.len() < 2 {
            return Err(start.error(text, text.trim_end().len(), "the module ends before its `.target`"));
        }

        module.tail = text[copied..].to_owned();
        module.name_arrays();
        module.share_percent_names();
        Ok(module)
    }

    /// Records what the next piece declares.
    fn index(&mut self, head: Statement<'_>) {
        let piece = self.pieces.len();
        let names = match head.kind {
            Kind::Declaration | Kind::FunctionHeader => declared_names(head.content.words()),
            _ => Vec::new(),
        };
        let is_for_debugging = head.kind == Kind::Section || matches!(head.keyword(), ".file" | ".loc");
        // ptxas makes room for aligning every dynamic array of the module, whether a kernel uses it or not.
        let arrays = declared_by(head);
        let is_dynamic_array = arrays.iter().any(|array| array.is_external);
        self.has_plain_arrays &=
            is_plain(head, &arrays) && (arrays.iter().all(|array| array.bytes == 0) || self.functions.is_empty());
        if (names.is_empty() && !is_for_debugging) || is_dynamic_array {
            self.common.push(piece);
        }
        for name in names {
            self.by_name.entry(name.to_owned()).or_default().push(piece);
        }
    }

    /// Finds the shared arrays inside the functions. One whose name is not unique gets its function's in front.
    fn name_arrays(&mut self) {
        let (mut arrays, are_plain): (Vec<_>, Vec<bool>) = self.functions.par_iter().map(arrays_in).unzip();
        self.has_plain_arrays &= !are_plain.contains(&false);

        let mut seen = FxHashSet::default();
        let mut repeated = FxHashSet::default();
        for array in arrays.iter().flatten() {
            if !seen.insert(array.name.clone()) || self.by_name.contains_key(&array.name) {
                repeated.insert(array.name.clone());
            }
        }
        for (function, arrays) in self.functions.iter_mut().zip(&mut arrays) {
            let mut counts = FxHashMap::<String, u32>::default();
            for array in arrays.iter_mut().filter(|array| repeated.contains(&array.name)) {
                let count = counts.entry(array.name.clone()).or_default();
                *count += 1;
                let suffix = if *count > 1 { format!("#{count}") } else { String::new() };
                array.name = format!("{}::{}{suffix}", function.name, array.name);
            }
            function.arrays = Arc::from(&arrays[..]);
        }
    }

    /// A function is decoded without its module, and must still tell the module's `%table` from a special register.
    fn share_percent_names(&mut self) {
        let names = Arc::new(self.names().filter(|name| name.starts_with('%')).map(String::from).collect());
        for function in &mut self.functions {
            function.percent_names = Arc::clone(&names);
        }
    }

    /// Returns the index of the function that the module's own text defines under `name`.
    pub fn function_named(&self, name: &str) -> Option<usize> {
        self.by_name.get(name)?.iter().find_map(|&piece| match self.pieces[piece].content {
            Content::Function(index) => Some(index),
            Content::Statement(..) => None,
        })
    }

    /// Returns the statements of the top level, leaving out the definitions of functions.
    pub(super) fn statements(&self) -> impl Iterator<Item = (Kind, &str)> {
        self.pieces.iter().filter_map(|piece| match &piece.content {
            Content::Statement(kind, text) => Some((*kind, text.as_str())),
            Content::Function(_) => None,
        })
    }

    /// Returns the declarations of the top level.
    pub fn declarations(&self) -> impl Iterator<Item = Span<'_>> {
        self.statements().filter(|(kind, _)| *kind == Kind::Declaration).map(|(_, text)| Span::whole(text))
    }

    /// Returns every name that the top level declares or defines.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.by_name.keys().map(String::as_str)
    }

    pub(super) fn text_of<'a>(&'a self, content: &'a Content) -> &'a str {
        match content {
            Content::Statement(_, text) => text,
            Content::Function(index) => &self.functions[*index].text,
        }
    }
}

impl fmt::Display for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for piece in &self.pieces {
            f.write_str(&piece.gap)?;
            f.write_str(self.text_of(&piece.content))?;
            for addition in &piece.additions {
                write!(f, "\n{}", self.text_of(addition))?;
            }
        }
        f.write_str(&self.tail)
    }
}

/// Returns the shared arrays that a function declares, and whether all their declarations are plain.
fn arrays_in(function: &Function) -> (Vec<SharedArray>, bool) {
    // Mostly the word stands inside an opcode. So reading can stop early, since declarations come first.
    let text = &function.text;
    let found = memchr::memmem::find_iter(text.as_bytes(), ".shared");
    let last = found
        .filter(|&at| !text[..at].ends_with(|c: char| c.is_ascii_alphanumeric()) || follows_qualifier(&text[..at]))
        .last();
    let mut arrays = Vec::new();
    let mut are_plain = true;
    for statement in statements(function.body()).take_while(|statement| Some(statement.range().start) <= last) {
        let declared = declared_by(statement);
        are_plain &= is_plain(statement, &declared);
        arrays.extend(declared);
    }
    (arrays, are_plain)
}

/// Returns whether the last word of `text` starts with a dot, as in `.extern.shared`, and so is no opcode.
fn follows_qualifier(text: &str) -> bool {
    const LONGEST_WORD: usize = 64;
    let mut word =
        text.bytes().rev().take(LONGEST_WORD).take_while(|&byte| byte.is_ascii_alphanumeric() || byte == b'.');
    word.next().is_some() && word.last() == Some(b'.')
}

fn is_plain(statement: Statement<'_>, arrays: &[SharedArray]) -> bool {
    arrays.is_empty() || (arrays.len() == 1 && statement.content.words().any(|word| word == ".align"))
}

/// Checks the item that is at `position` in the module.
fn check(code: &str, item: Item<'_>, position: usize) -> Result<(), Fault> {
    let head = item.head();
    let range = head.range();
    let keyword = head.keyword();
    let fault = |message: &str| Err(Fault::new(range.start, message));

    let mut operands = head.content.words().skip(1);
    match position {
        0 if keyword != ".version" => return fault("PTX starts with `.version`"),
        0 if operands.next().and_then(parse_version).is_none() => {
            return fault("`.version` needs a number such as 8.7");
        }
        1 if keyword != ".target" => return fault("`.target` must follow `.version`"),
        1 if operands.next().is_none() => return fault("`.target` needs a GPU such as sm_80"),
        _ => {}
    }
    if !starts_item(keyword) {
        return fault("expected a directive, a variable or a function");
    }

    match item {
        Item::Function(function) if !is_identifier(function.name()) => fault("this function has no name"),
        Item::Function(function) if function.body.range().end == code.len() => {
            Err(Fault::new(function.body.range().start - 1, "this brace is never closed; was the file cut short?"))
        }
        Item::Function(_) => check_declaration(head),
        Item::Statement(statement) => match statement.kind {
            Kind::Declaration if statement.content.range().end == range.end && !is_whole_prototype(code, head) => {
                fault("this declaration has no `;`; was the file cut short?")
            }
            Kind::Declaration => check_declaration(head),
            Kind::Section if !code[range.clone()].ends_with('}') => {
                fault("this section is never closed; was the file cut short?")
            }
            _ => Ok(()),
        },
    }
}

/// The declaration of a device function needs no semicolon. But at the end of the file, one that is not external is more
/// likely a definition that has lost its body.
fn is_whole_prototype(code: &str, head: Statement<'_>) -> bool {
    let is_last = tokens(&code[head.range().end..]).next().is_none();
    head.content.words().any(|word| is_function_keyword(word) && !is_kernel_keyword(word))
        && (!is_last || head.keyword().starts_with(".extern"))
}

/// Checks the brackets of a header or a declaration, and that no lost semicolon has joined it to the next statement.
pub(crate) fn check_declaration(head: Statement<'_>) -> Result<(), Fault> {
    let mut open = Vec::new();
    let mut has_name = false;
    for token in head.content.tokens().take_while(|token| token.text != "=") {
        let starts_statement = is_identifier(token.text)
            || matches!(token.text, ".visible" | ".extern" | ".weak" | ".entry" | ".func" | ".global" | ".const")
            || matches!(token.text, ".shared" | ".local" | ".reg" | ".param");
        match token.text {
            "(" | "[" => open.push(token.offset),
            ")" | "]" if open.pop().is_none() => return Err(Fault::new(token.offset, "this bracket closes nothing")),
            _ if !open.is_empty() => {}
            "," => has_name = false,
            _ if has_name && starts_statement => return Err(Fault::new(token.offset, "expected `;` before this")),
            word => has_name |= is_identifier(word),
        }
    }
    match open.pop() {
        Some(offset) => Err(Fault::new(offset, "this bracket is never closed")),
        None => Ok(()),
    }
}
