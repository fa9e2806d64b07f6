//! A [`Program`] is an owned copy of a module, for the rewrites that print it afresh.
//!
//! Comments, layout and debug information do not survive it. An edit that must keep them works on the reader's ranges.

use std::fmt;

use super::declaration::declared_name;
use super::instruction::{Instruction, Parts};
use super::reader::{self, Kind};
use super::token::Span;

#[derive(Clone, Debug)]
pub(crate) struct Program {
    pub(super) items: Vec<Item>,
}

#[derive(Clone, Debug)]
pub(super) enum Item {
    /// One of `.version`, `.target` and `.address_size`.
    Header(Words),
    /// The declaration of a variable or a function.
    Declaration(Words),
    Function(Function),
}

#[derive(Clone, Debug)]
pub(super) struct Function {
    pub header: Words,
    pub body: Vec<Statement>,
}

#[derive(Clone, Debug)]
pub(super) enum Statement {
    Declaration(Words),
    Label(String),
    OpenBrace,
    CloseBrace,
    Instruction(Instruction),
}

/// The tokens of a directive or of a function's header, without the final semicolon.
#[derive(Clone, Debug, Default)]
pub(super) struct Words(pub Vec<String>);

impl Program {
    /// Accepts any text, since ptxas is the judge of what is PTX.
    pub fn parse(text: &str) -> Self {
        Self { items: reader::items(text).filter_map(Item::copy).collect() }
    }

    pub(super) fn functions(&self) -> impl Iterator<Item = &Function> {
        self.items.iter().filter_map(|item| match item {
            Item::Function(function) => Some(function),
            Item::Header(_) | Item::Declaration(_) => None,
        })
    }
}

impl Item {
    /// Returns `None` for debug information.
    fn copy(item: reader::Item<'_>) -> Option<Self> {
        match item {
            reader::Item::Function(function) => {
                let body = reader::statements(function.body).filter_map(Statement::copy).collect();
                Some(Self::Function(Function { header: Words::of(function.header.content), body }))
            }
            reader::Item::Statement(statement) => match (statement.kind, statement.keyword()) {
                (Kind::Section, _) | (Kind::LineDirective, ".file" | ".loc") => None,
                (Kind::LineDirective, _) => Some(Self::Header(Words::of(statement.content))),
                _ => Some(Self::Declaration(Words::of(statement.content))),
            },
        }
    }

    /// Returns the name of the variable or the function.
    pub fn name(&self) -> Option<&str> {
        match self {
            Self::Header(_) => None,
            Self::Declaration(words) => words.name(),
            Self::Function(function) => function.header.name(),
        }
    }
}

impl Statement {
    /// Returns `None` for debug information and for empty statements.
    fn copy(statement: reader::Statement<'_>) -> Option<Self> {
        match statement.kind {
            Kind::Declaration | Kind::FunctionHeader => Some(Self::Declaration(Words::of(statement.content))),
            Kind::Label => Some(Self::Label(statement.content.compact())),
            Kind::OpenBrace => Some(Self::OpenBrace),
            Kind::CloseBrace => Some(Self::CloseBrace),
            Kind::Instruction => Some(Self::Instruction(Parts::of(statement)?.into())),
            Kind::LineDirective | Kind::Section | Kind::Empty => None,
        }
    }
}

impl Words {
    pub fn new(words: &[&str]) -> Self {
        Self(words.iter().map(|&word| word.to_owned()).collect())
    }

    fn of(span: Span<'_>) -> Self {
        Self(span.words().map(String::from).collect())
    }

    pub fn iter(&self) -> impl Iterator<Item = &str> + Clone {
        self.0.iter().map(String::as_str)
    }

    pub fn contains(&self, wanted: &str) -> bool {
        self.iter().any(|word| word == wanted)
    }

    pub fn name(&self) -> Option<&str> {
        declared_name(self.iter())
    }
}

/// Words are spaced as llc does it, since some readers care: not around brackets, after a sign or before a comma.
impl fmt::Display for Words {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut may_space = false;
        for word in self.iter() {
            if may_space && !matches!(word, "[" | "]" | "<" | ">" | "," | ")") {
                f.write_str(" ")?;
            }
            f.write_str(word)?;
            may_space = !word.ends_with(['[', '<', '(', '-']);
        }
        Ok(())
    }
}

impl fmt::Display for Statement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Declaration(words) => write!(f, "\t{words};"),
            Self::Label(name) => write!(f, "{name}:"),
            Self::OpenBrace => f.write_str("\t{"),
            Self::CloseBrace => f.write_str("\t}"),
            Self::Instruction(instruction) => write!(f, "\t{instruction};"),
        }
    }
}

impl fmt::Display for Item {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Header(words) => write!(f, "{words}"),
            Self::Declaration(words) => write!(f, "{words};"),
            Self::Function(function) => {
                writeln!(f, "{}\n{{", function.header)?;
                for statement in &function.body {
                    writeln!(f, "{statement}")?;
                }
                f.write_str("}")
            }
        }
    }
}

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for item in &self.items {
            writeln!(f, "{item}")?;
        }
        Ok(())
    }
}
