//! PTX as statements, for rewriting. Comments and debug information do not survive it.

use std::fmt;
use std::iter::Peekable;

use super::{Token, tokens};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Instruction {
    /// `@%p1 ` or `@!%p1 `, or empty.
    pub guard: String,
    pub opcode: String,
    /// Without spaces: `%r1`, `[a+4]`, `{%r1,%r2}`.
    pub operands: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Statement {
    /// Its words, without the semicolon.
    Directive(Vec<String>),
    Label(String),
    Brace(char),
    Instruction(Instruction),
}

#[derive(Clone, Debug)]
pub(crate) enum Item {
    /// `.version`, `.target` or `.address_size`.
    Header(Vec<String>),
    /// A variable or a function's declaration, without the semicolon.
    Declaration(Vec<String>),
    Function {
        header: Vec<String>,
        body: Vec<Statement>,
    },
}

#[derive(Clone, Debug)]
pub(crate) struct Program(pub Vec<Item>);

struct Parser<'a, I: Iterator<Item = Token<'a>>> {
    text: &'a str,
    tokens: Peekable<I>,
}

impl Program {
    /// Anything is accepted: ptxas is the judge of what is PTX.
    pub fn parse(text: &str) -> Self {
        let mut parser = Parser { text, tokens: tokens(text).peekable() };
        let mut items = Vec::new();
        while let Some(&first) = parser.tokens.peek() {
            match first.text {
                ".version" | ".target" | ".address_size" => items.push(Item::Header(parser.rest_of_line(first))),
                ".file" => drop(parser.rest_of_line(first)),
                ".section" => drop(parser.tokens.find(|token| token.text == "}")),
                _ => items.push(parser.declaration_or_function()),
            }
        }
        Self(items)
    }

    pub fn bodies(&mut self) -> impl Iterator<Item = &mut Vec<Statement>> {
        self.0.iter_mut().filter_map(|item| if let Item::Function { body, .. } = item { Some(body) } else { None })
    }
}

/// The instructions in a piece of inline assembly, whose braces need not match.
pub(crate) fn instructions(text: &str) -> Vec<Instruction> {
    let mut parser = Parser { text, tokens: tokens(text).peekable() };
    let mut found = Vec::new();
    while parser.tokens.peek().is_some() {
        for statement in parser.body() {
            if let Statement::Instruction(instruction) = statement {
                found.push(instruction);
            }
        }
    }
    found
}

impl<'a, I: Iterator<Item = Token<'a>>> Parser<'a, I> {
    fn rest_of_line(&mut self, first: Token<'_>) -> Vec<String> {
        let end = self.text[first.offset..].find('\n').map_or(self.text.len(), |length| first.offset + length);
        std::iter::from_fn(|| self.tokens.next_if(|token| token.offset < end)).map(|token| token.text.into()).collect()
    }

    fn until_semicolon(&mut self) -> Vec<String> {
        self.tokens.by_ref().take_while(|token| token.text != ";").map(|token| token.text.into()).collect()
    }

    fn declaration_or_function(&mut self) -> Item {
        let mut words: Vec<String> = Vec::new();
        while let Some(token) = self.tokens.next().filter(|token| token.text != ";") {
            if token.text == "{" && !words.iter().any(|word| word == "=") {
                return Item::Function { header: words, body: self.body() };
            }
            words.push(token.text.into());
        }
        Item::Declaration(words)
    }

    fn body(&mut self) -> Vec<Statement> {
        let (mut body, mut depth) = (Vec::new(), 0);
        while let Some(&first) = self.tokens.peek() {
            match first.text {
                "{" | "}" => {
                    self.tokens.next();
                    depth += if first.text == "{" { 1 } else { -1 };
                    if depth < 0 {
                        break;
                    }
                    body.push(Statement::Brace(if first.text == "{" { '{' } else { '}' }));
                }
                ".loc" => drop(self.rest_of_line(first)),
                word if word.starts_with('.') => body.push(Statement::Directive(self.until_semicolon())),
                _ => {
                    self.tokens.next();
                    let is_label = self.tokens.next_if(|token| token.text == ":").is_some();
                    body.extend(if is_label {
                        Some(Statement::Label(first.text.into()))
                    } else {
                        self.instruction(first.text)
                    });
                }
            }
        }
        body
    }

    fn instruction(&mut self, first: &str) -> Option<Statement> {
        if first == ";" {
            return None;
        }
        let mut words = vec![first.to_owned()];
        words.extend(self.until_semicolon());
        let guard_length = if first == "@" { 2 + usize::from(words.get(1)? == "!") } else { 0 };
        let (guard, rest) = words.split_at_checked(guard_length)?;
        // A space may stand before each qualifier.
        let qualifiers = rest.iter().skip(1).take_while(|word| word.starts_with('.')).count();
        let (opcode, rest) = rest.split_at_checked(1 + qualifiers)?;
        let (mut operands, mut depth) = (Vec::<String>::new(), 0);
        for (index, word) in rest.iter().enumerate() {
            depth += i32::from(matches!(&**word, "{" | "[" | "(")) - i32::from(matches!(&**word, "}" | "]" | ")"));
            match operands.last_mut() {
                _ if index == 0 => operands.push(word.clone()),
                Some(operand) if word != "," || depth > 0 => *operand += word,
                _ => operands.push(String::new()),
            }
        }
        let guard = if guard.is_empty() { String::new() } else { guard.concat() + " " };
        Some(Statement::Instruction(Instruction { guard, opcode: opcode.concat(), operands }))
    }
}

/// Joins words as llc does, since some readers care: no space around brackets, after a sign or before a comma.
fn spaced(words: &[String]) -> String {
    let mut text = String::new();
    for word in words {
        let glued = text.is_empty()
            || text.ends_with(['[', '<', '(', '-'])
            || matches!(&**word, "[" | "]" | "<" | ">" | "," | ")");
        text += if glued { "" } else { " " };
        text += word;
    }
    text
}

impl fmt::Display for Instruction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{} {}", self.guard, self.opcode, self.operands.join(", "))
    }
}

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|item| match item {
            Item::Header(words) => writeln!(f, "{}", spaced(words)),
            Item::Declaration(words) => writeln!(f, "{};", spaced(words)),
            Item::Function { header, body } => {
                writeln!(f, "{}\n{{", spaced(header))?;
                body.iter().try_for_each(|statement| match statement {
                    Statement::Directive(words) => writeln!(f, "\t{};", spaced(words)),
                    Statement::Label(name) => writeln!(f, "{name}:"),
                    Statement::Brace(brace) => writeln!(f, "\t{brace}"),
                    Statement::Instruction(instruction) => writeln!(f, "\t{instruction};"),
                })?;
                writeln!(f, "}}")
            }
        })
    }
}

/// The name in a function's header or a variable's declaration.
pub(crate) fn declared_name(words: &[String]) -> Option<&str> {
    name_among(&words.iter().map(String::as_str).collect::<Vec<_>>())
}

pub(super) fn name_among<'a>(words: &[&'a str]) -> Option<&'a str> {
    // A function's name follows the list of its return values, if it has one.
    let has_results = words.windows(2).any(|pair| pair == [".func", "("]);
    let start = if has_results { words.iter().position(|&word| word == ")").unwrap_or(0) } else { 0 };
    words[start..].iter().copied().find(|word| word.starts_with(|c: char| c.is_alphabetic() || "_$%".contains(c)))
}
