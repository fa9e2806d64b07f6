//! One function of a parsed module: its exact text, and what its header says.

use std::ops::Range;
use std::sync::Arc;

use arcstr::ArcStr;
use rustc_hash::FxHashSet;

use super::declaration::{is_function_keyword, is_kernel_keyword, qualifiers};
use super::instruction::instructions_in;
use super::place::Place;
use super::reader::{self, Item, Kind, items, statements};
use super::shared_arrays::SharedArray;
use super::token::{Span, Token, integer, tokens};
use crate::Error;

/// A kernel with this pragma lets ptxas spill to shared memory.
pub(crate) const SPILLING_PRAGMA: &str = "enable_smem_spilling";

pub(crate) fn is_spilling_pragma(statement: reader::Statement<'_>) -> bool {
    statement.keyword() == ".pragma" && statement.content.text().contains(SPILLING_PRAGMA)
}

#[derive(Clone, Debug)]
pub(crate) struct Function {
    pub name: String,
    /// The text runs from the first word of the header to the closing brace.
    pub text: ArcStr,
    /// The offset of the opening brace.
    brace: usize,
    place: Place,
    /// The shared arrays that the body declares, in order, under names that are unique in the module.
    pub arrays: Arc<[SharedArray]>,
    /// The module's variables and functions whose names start with `%`, as those of special registers do.
    pub percent_names: Arc<FxHashSet<String>>,
    /// What regroom has added, if it has rewritten the function.
    pub additions: Option<Additions>,
}

/// A writer's claim of what it has added to a function.
#[derive(Clone, Debug)]
pub(crate) struct Additions {
    /// Whether each instruction, in order, is a new one.
    pub is_inserted: Vec<bool>,
    /// The names of the new registers, and no others, start with this.
    pub register_prefix: String,
    /// The original has this many registers, and the new ones are numbered after them.
    pub first_register: usize,
}

/// The two lists in parentheses that a header may have.
pub(crate) struct Signature<'a> {
    pub results: Vec<Span<'a>>,
    pub parameters: Vec<Span<'a>>,
}

impl Function {
    /// Copies a function out of the `module`, in which it starts at `place`.
    pub(super) fn new(module: &str, function: reader::Function<'_>, place: Place) -> Self {
        let start = function.header.range().start;
        let body = function.body.range();
        Self {
            name: function.name().to_owned(),
            text: module[start..=body.end].into(),
            brace: body.start - 1 - start,
            place,
            arrays: Arc::default(),
            percent_names: Arc::default(),
            additions: None,
        }
    }

    pub fn header(&self) -> Span<'_> {
        Span::whole(&self.text[..self.brace])
    }

    /// Returns what lies between the outermost braces.
    pub fn body(&self) -> Span<'_> {
        tokens(&self.text).span(self.brace + 1..self.text.len() - 1)
    }

    /// Makes the error for a fault at an offset in the function's text.
    pub fn error(&self, offset: usize, message: impl std::fmt::Display) -> Error {
        self.place.error(&self.text, offset, message)
    }

    pub fn is_kernel(&self) -> bool {
        self.header().words().any(is_kernel_keyword)
    }

    /// Returns whether the header starts with a linkage such as `weak`.
    pub fn has_linkage(&self, linkage: &str) -> bool {
        self.header().words().next().is_some_and(|word| qualifiers(word).next() == Some(linkage))
    }

    /// Returns the token of the function's name in its header.
    fn name_token(&self) -> Option<Token<'_>> {
        let mut depth = 0_usize;
        for token in self.header().tokens() {
            match token.text {
                "(" => depth += 1,
                ")" => depth = depth.saturating_sub(1),
                name if depth == 0 && name == self.name => return Some(token),
                _ => {}
            }
        }
        None
    }

    pub fn signature(&self) -> Signature<'_> {
        let name_offset = self.name_token().map_or(0, |token| token.offset);
        let mut signature = Signature { results: Vec::new(), parameters: Vec::new() };
        let mut tokens = self.header().tokens();
        let mut start = None;
        while let Some(token) = tokens.next() {
            match (token.text, start) {
                ("(", _) => start = Some(token.end()),
                ("," | ")", Some(from)) => {
                    let entry = tokens.span(from..token.offset);
                    let list = if from < name_offset { &mut signature.results } else { &mut signature.parameters };
                    // An attribute has parentheses too, but no entry of it starts with a state space.
                    if entry.words().next().is_some_and(|word| word.starts_with(".param") || word.starts_with(".reg")) {
                        list.push(entry);
                    }
                    start = if token.text == "," { Some(token.end()) } else { None };
                }
                _ => {}
            }
        }
        signature
    }

    /// Finds a directive of the header, such as `.maxntid 32, 8`. Returns where it lies, and its numbers.
    pub fn directive(&self, name: &str) -> Option<(Range<usize>, Vec<u64>)> {
        // A header is mostly parameters, and it is quicker to search it than to read it.
        memchr::memmem::find(self.header().text().as_bytes(), name.as_bytes())?;
        let mut tokens = self.header().tokens();
        let start = tokens.find(|token| token.text == name)?.offset;
        let mut numbers = Vec::new();
        while let Some(token) = tokens.next_if(|token| token.text == "," || integer(token.text).is_some()) {
            numbers.extend(integer(token.text));
        }
        Some((start..tokens.offset(), numbers))
    }

    /// Sets a directive of the header, in place of the one of that name.
    pub fn set_directive(&mut self, name: &str, value: &str) {
        match self.directive(name) {
            Some((range, _)) => self.replace(range, &format!("{name} {value}")),
            None => {
                let newline = if self.text[..self.brace].ends_with('\n') { "" } else { "\n" };
                self.replace(self.brace..self.brace, &format!("{newline}{name} {value}\n"));
            }
        }
    }

    /// Returns `stem`, made longer until nothing in the function has it as a part.
    pub fn unused_name(&self, stem: &str) -> String {
        let mut name = stem.to_owned();
        while self.text.contains(&name) {
            name.push('_');
        }
        name
    }

    /// Returns a rewritten function as one that the next rewrite can start from.
    pub fn into_original(self) -> Self {
        Self { additions: None, ..self }
    }

    /// Makes `statement` the first of the body.
    pub fn prepend(&mut self, statement: &str) {
        self.replace(self.brace + 1..self.brace + 1, &format!("\n\t{statement}"));
    }

    /// Replaces a part of the header or of the body.
    pub fn replace(&mut self, range: Range<usize>, new: &str) {
        if range.end <= self.brace {
            self.brace = self.brace + new.len() - range.len();
        }
        self.text = [&self.text[..range.start], new, &self.text[range.end..]].concat().into();
    }

    /// Returns the same header with another body.
    pub fn with_body(&self, body: &str) -> Self {
        Self { text: [&self.text[..=self.brace], body, "}"].concat().into(), ..self.clone() }
    }

    /// Returns the function with each callee replaced by what `replacement` gives for it.
    pub fn with_callees<'n>(&self, replacement: impl Fn(&str) -> Option<&'n str>) -> Self {
        let body = self.body();
        let mut text = String::new();
        let mut copied = body.range().start;
        for mut call in instructions_in(body).filter(|parts| parts.mnemonic() == "call") {
            // Only a list of results can come before the callee.
            if let Some(callee) = call.operands.find(|operand| !operand.text().starts_with('('))
                && let Some(new) = replacement(callee.text())
            {
                text += &self.text[copied..callee.range().start];
                text += new;
                copied = callee.range().end;
            }
        }
        text += &self.text[copied..body.range().end];
        self.with_body(&text)
    }

    /// Returns a copy that has another name and that no other module can call.
    pub fn private_copy(&self, name: &str) -> Self {
        let mut copy = self.without_debug_labels();
        if let Some(token) = self.name_token() {
            copy.replace(token.range(), name);
        }
        if let Some(keyword) = self.header().tokens().find(|token| is_function_keyword(token.text)) {
            copy.replace(0..keyword.end(), ".func");
        }
        copy.name = name.to_owned();
        copy
    }

    /// Debug sections refer to labels that no instruction names, and each of those must be in one function alone.
    fn without_debug_labels(&self) -> Self {
        let is_label = |statement: &reader::Statement<'_>| statement.kind == Kind::Label;
        let others = statements(self.body()).filter(|statement| !is_label(statement));
        let named: FxHashSet<&str> = others.flat_map(|statement| statement.content.words()).collect();
        self.without(|statement| is_label(&statement) && !named.contains(statement.keyword()))
    }

    /// Returns the function without the statements of its body that `is_unwanted` picks.
    pub fn without(&self, is_unwanted: impl Fn(reader::Statement<'_>) -> bool) -> Self {
        let body = self.body();
        let mut text = String::new();
        let mut copied = body.range().start;
        for statement in statements(body).filter(|&statement| is_unwanted(statement)) {
            text += &self.text[copied..statement.range().start];
            copied = statement.range().end;
        }
        text += &self.text[copied..body.range().end];
        self.with_body(&text)
    }

    /// Returns whether the body declares a variable that all calls share, so that a copy would have one of its own.
    pub fn has_static_variable(&self) -> bool {
        let declarations = statements(self.body()).filter(|statement| statement.kind == Kind::Declaration);
        let mut spaces = declarations.filter_map(|statement| qualifiers(statement.keyword()).next());
        spaces.any(|space| matches!(space, "shared" | "global" | "const"))
    }

    /// Returns whether the text is still one function, as it must be after every edit.
    pub fn is_well_formed(&self) -> bool {
        let mut all = items(&self.text);
        matches!(all.next(), Some(Item::Function(found)) if found.body.range() == self.body().range())
            && all.next().is_none()
    }
}
