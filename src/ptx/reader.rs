//! The reader groups the tokens of PTX into statements, and the statements of a module into items.
//!
//! It only finds where each statement ends and what kind it is; the first token decides both. Whoever wants more looks
//! at the statement's own tokens. That keeps the reader fast, and lets it pass over syntax that it has never seen.
//!
//! There are two ways in:
//!
//! - [`statements`] yields every statement in order, with braces as statements of their own. It suits a function's
//!   body, and fragments such as inline assembly, whose braces need not match.
//! - [`items`] yields the top level of a module. It skips each body by matching braces, and leaves it to be read later.
//!
//! The reader never fails, since ptxas is the judge of what is PTX. It also drops nothing: every token belongs to
//! exactly one statement, so only comments and white space lie between the ranges of two statements.

use std::ops::Range;

use super::declaration::{declared_name, is_function_keyword, is_kernel_keyword, starts_item};
use super::token::{Span, Token, Tokens};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// `.version`, `.target`, `.address_size`, `.file` and `.loc` are the directives that have no semicolon.
    LineDirective,
    /// A `.section` includes its braces and the debug data between them.
    Section,
    /// A declaration names a variable, a register or a function. The other directives that end in a semicolon, such as
    /// `.pragma`, count as declarations too.
    Declaration,
    /// The header of a function's definition is everything before its opening brace.
    FunctionHeader,
    Label,
    OpenBrace,
    CloseBrace,
    /// Whatever is nothing else counts as an instruction.
    Instruction,
    /// An empty statement is a semicolon alone.
    Empty,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Statement<'a> {
    pub kind: Kind,
    /// The content leaves out the semicolon or colon that ends the statement.
    pub content: Span<'a>,
    /// The first token is kept, since nearly every reader wants it.
    pub(super) first: Token<'a>,
    end: usize,
}

impl<'a> Statement<'a> {
    /// Returns where the statement lies in the source, with its semicolon or colon.
    pub fn range(self) -> Range<usize> {
        self.content.range().start..self.end
    }

    /// Returns the first word, which says what a directive is.
    pub fn keyword(self) -> &'a str {
        if self.kind == Kind::Empty { "" } else { self.first.text }
    }

    /// Returns the name that a declaration or a function's header declares.
    pub fn name(self) -> Option<&'a str> {
        declared_name(self.content.words())
    }
}

/// An item is a statement at the top level of a module, or the definition of a function.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Item<'a> {
    Statement(Statement<'a>),
    Function(Function<'a>),
}

impl<'a> Item<'a> {
    /// Returns the item without its body, if it has one.
    pub fn head(self) -> Statement<'a> {
        match self {
            Self::Statement(statement) => statement,
            Self::Function(function) => function.header,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Function<'a> {
    pub header: Statement<'a>,
    /// The body is what lies between the outermost braces.
    pub body: Span<'a>,
}

impl<'a> Function<'a> {
    pub fn name(self) -> &'a str {
        self.header.name().unwrap_or_default()
    }
}

pub(crate) fn statements(code: Span<'_>) -> impl Iterator<Item = Statement<'_>> {
    let mut reader = Reader { tokens: code.tokens() };
    std::iter::from_fn(move || reader.statement())
}

pub(crate) fn items(module: &str) -> impl Iterator<Item = Item<'_>> {
    let mut reader = Reader { tokens: Span::whole(module).tokens() };
    std::iter::from_fn(move || reader.item())
}

/// Returns the functions that a module defines.
pub(crate) fn functions(module: &str) -> impl Iterator<Item = Function<'_>> {
    items(module).filter_map(|item| match item {
        Item::Function(function) => Some(function),
        Item::Statement(_) => None,
    })
}

/// A position between two statements. A method that is given `first` reads the statement that this token starts.
struct Reader<'a> {
    tokens: Tokens<'a>,
}

impl<'a> Reader<'a> {
    fn item(&mut self) -> Option<Item<'a>> {
        // The top level has no instructions. Unknown text is read as a directive, so that it cannot hide a function.
        let first = self.tokens.next()?;
        let statement = self.directive(first);
        if statement.kind != Kind::FunctionHeader {
            return Some(Item::Statement(statement));
        }

        // A header is always followed by its opening brace.
        self.tokens.next();
        Some(Item::Function(Function { header: statement, body: self.rest_of_block() }))
    }

    fn statement(&mut self) -> Option<Statement<'a>> {
        let first = self.tokens.next()?;
        Some(match first.text {
            "{" => self.finish(Kind::OpenBrace, first, None),
            "}" => self.finish(Kind::CloseBrace, first, None),
            ";" => self.finish(Kind::Empty, first, Some(first)),
            word if word.starts_with('.') => self.directive(first),
            _ => self.label_or_instruction(first),
        })
    }

    fn label_or_instruction(&mut self, first: Token<'a>) -> Statement<'a> {
        if let Some(colon) = self.tokens.next_if_starts(b':') {
            return self.finish(Kind::Label, first, Some(colon));
        }
        let semicolon = self.tokens.skip_to([b';']);
        self.finish(Kind::Instruction, first, semicolon)
    }

    fn directive(&mut self, first: Token<'a>) -> Statement<'a> {
        match first.text {
            ".version" | ".target" | ".address_size" | ".file" => self.line_directive(first),
            ".loc" => self.location(first),
            ".section" => self.section(first),
            _ => self.declaration_or_header(first),
        }
    }

    /// Reads to the end of the line, or to another directive or a semicolon on it.
    fn line_directive(&mut self, first: Token<'a>) -> Statement<'a> {
        let line_end = self.tokens.line_end();
        let is_operand =
            |token: Token<'_>| token.offset < line_end && !token.text.starts_with('.') && token.text != ";";
        while self.tokens.next_if(is_operand).is_some() {}
        self.finish(Kind::LineDirective, first, None)
    }

    /// Reads a `.loc` by its grammar, since inline assembly may go on with an instruction on the same line.
    fn location(&mut self, first: Token<'a>) -> Statement<'a> {
        let is_operand = |token: Token<'_>| {
            token.text.starts_with(|c: char| c.is_ascii_digit())
                || matches!(token.text, "," | "+" | "function_name" | "inlined_at")
        };
        while let Some(token) = self.tokens.next_if(is_operand) {
            if token.text == "function_name" {
                let _label = self.tokens.next();
            }
        }
        self.finish(Kind::LineDirective, first, None)
    }

    fn section(&mut self, first: Token<'a>) -> Statement<'a> {
        let _name = self.tokens.next();
        if self.tokens.next_if(|token| token.text == "{").is_some() {
            self.rest_of_block();
        }
        self.finish(Kind::Section, first, None)
    }

    /// A function's declaration and its header start alike. Only a brace at the end tells them apart.
    ///
    /// The declaration of a device function may lack its semicolon, and then ends where the next item starts.
    fn declaration_or_header(&mut self, first: Token<'a>) -> Statement<'a> {
        let mut is_function = false;
        let mut is_device_function = false;
        let mut depth = 0_usize;
        let mut token = first;
        loop {
            match token.text {
                ";" => return self.finish(Kind::Declaration, first, Some(token)),
                // An initialiser may be long, and its braces open no body.
                "=" => {
                    let semicolon = self.tokens.skip_to([b';']);
                    return self.finish(Kind::Declaration, first, semicolon);
                }
                // A pragma in a header has a semicolon of its own.
                ".pragma" if is_function => _ = self.tokens.skip_to([b';']),
                "(" => depth += 1,
                ")" => depth = depth.saturating_sub(1),
                word if is_function_keyword(word) => {
                    is_function = true;
                    is_device_function = !is_kernel_keyword(word);
                }
                _ => {}
            }

            if is_function && self.tokens.clone().next_if_starts(b'{').is_some() {
                return self.finish(Kind::FunctionHeader, first, None);
            }
            let may_end = is_device_function && depth == 0;
            let goes_on = |next: Token<'_>| !may_end || !starts_item(next.text) || next.text == ".pragma";
            match self.tokens.next_if(goes_on) {
                Some(next) => token = next,
                None => return self.finish(Kind::Declaration, first, None),
            }
        }
    }

    /// Reads past the brace that closes the one just taken, and returns what lies between the two.
    fn rest_of_block(&mut self) -> Span<'a> {
        let start = self.tokens.offset();
        let mut depth = 0_usize;
        while let Some(brace) = self.tokens.skip_to([b'{', b'}']) {
            match brace.text {
                "{" => depth += 1,
                _ if depth > 0 => depth -= 1,
                _ => return self.tokens.span(start..brace.offset),
            }
        }
        self.tokens.span(start..self.tokens.offset())
    }

    /// Makes a statement of everything that was taken since `first`.
    fn finish(&self, kind: Kind, first: Token<'a>, terminator: Option<Token<'a>>) -> Statement<'a> {
        let end = self.tokens.offset();
        let content_end = terminator.map_or(end, |mark| mark.offset);
        Statement { kind, content: self.tokens.span(first.offset..content_end), first, end }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::ptx::token::tokens;

    const MODULE: &str = r#"
        .version 8.0
        .target sm_80, debug // a comment
        .global .b8 text[2] = {65, 0};
        .extern .func (.param .b32 r) f (.param .b32 a);
        .visible .entry k(.param .u64 p) .maxntid 64 .pragma "nounroll";
        { /* } */ { mov.b64 {a, b}, c; } }
        .func (.param .b32 r) g() { ret; }
        .section .debug_info { .b8 1 }
        .file 1 "{a;.cu"
    "#;

    fn read(code: &str) -> Vec<(Kind, &str)> {
        statements(Span::whole(code)).map(|statement| (statement.kind, &code[statement.range()])).collect()
    }

    #[test]
    fn the_items_of_a_module() {
        let kinds: Vec<Kind> = items(MODULE).map(|item| item.head().kind).collect();
        use Kind::{Declaration, FunctionHeader, LineDirective, Section};
        assert_eq!(kinds[..4], [LineDirective, LineDirective, Declaration, Declaration]);
        assert_eq!(kinds[4..], [FunctionHeader, FunctionHeader, Section, LineDirective]);

        let bodies: Vec<_> = functions(MODULE).map(|function| (function.name(), function.body.text())).collect();
        assert_eq!(bodies, [("k", " /* } */ { mov.b64 {a, b}, c; } "), ("g", " ret; ")]);
    }

    #[test]
    fn a_fragment_need_not_be_balanced_or_finished() {
        let expected = [
            (Kind::CloseBrace, "}"),
            (Kind::Label, "L :"),
            (Kind::LineDirective, ".loc 1 2 3"),
            (Kind::Instruction, "@!p ld .shared.v2.b32 {a, b}, [c];"),
            (Kind::Empty, ";"),
            (Kind::OpenBrace, "{"),
            (Kind::Declaration, ".reg .pred p;"),
            (Kind::Instruction, "unheard.of ? x"),
        ];
        assert_eq!(read(&expected.map(|(_, text)| text).join("\n")), expected);
    }

    #[test]
    fn unknown_text_hides_no_function() {
        for stray in [".globl other", "# other", ".section .text"] {
            let module = format!("{stray}\n.entry k() {{ ret; }}");
            assert_eq!(functions(&module).map(Function::name).collect::<Vec<_>>(), ["k"], "{stray}");
        }
    }

    proptest! {
        #[test]
        fn every_token_belongs_to_one_statement(
            code in r#"(\.entry |\.loc |\.section |\.pragma |\.reg |//|/\*|\*/|[aä{};:=@"\\ \n]){0,30}"#
        ) {
            let regrouped = read(&code).into_iter().flat_map(|(_, text)| Span::whole(text).words());
            prop_assert!(regrouped.eq(tokens(&code).map(|token| token.text)));
        }
    }
}
