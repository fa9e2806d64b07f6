//! Patterns with `*` and `?` in any tool's spelling, such as `mul_mat_q<(ggml_type)8, *`.
//!
//! The pattern and the symbol are both printed again in one spelling, and then compared as text.

use std::sync::LazyLock;

use regex::{Captures, Regex};
use wildmatch::WildMatch;

use super::signature::{Part, Segment, Signature, is_mark, parse_unfinished, partner, segments};
use super::tokens::Token;

/// While a pattern is parsed, this stands for a wildcard, since it can be part of an identifier.
const WILDCARD: &str = "$any$";
/// This regex finds a star that is plainly a pointer: it follows a built-in type, a `const` or a space.
pub(super) const PLAIN_POINTER: &str =
    r"(?:\b(?:void|bool|char|short|int|long|float|double|const|const [\w:]+)|[\w>] )\*+";
/// A pointer is printed so.
const POINTER: char = '^';

#[derive(Clone, Copy, PartialEq)]
enum Scopes {
    All,
    /// Anonymous namespaces are left out.
    Written,
    /// The function's own scopes are left out.
    OfArguments,
    /// Only those with template arguments or parameters are printed, as in Nsight Compute.
    NoNamespaces,
}

#[derive(Clone, Copy)]
struct Style {
    /// Without its type, the `true` of `k<*true*` would be found in `k<128, false>`.
    has_number_types: bool,
    scopes: Scopes,
}

#[derive(Debug)]
pub(super) struct Wildcard {
    text: String,
    pattern: WildMatch,
    has_number_types: bool,
}

/// A symbol's name without its parameters, in each style.
pub(super) struct Printed([[String; 4]; 2]);

impl Printed {
    pub fn of(signature: &Signature) -> Self {
        let name = match signature.parts() {
            [name @ .., Part::List('(', _)] | name => name,
        };
        let scopes = [Scopes::All, Scopes::Written, Scopes::OfArguments, Scopes::NoNamespaces];
        Self(
            [false, true]
                .map(|has_number_types| scopes.map(|scopes| printed(name, Style { has_number_types, scopes }))),
        )
    }

    pub fn all(&self) -> impl Iterator<Item = &str> {
        self.0.iter().flatten().map(String::as_str)
    }
}

impl Wildcard {
    /// Returns `None` if `pattern` has parameters, since a star is then a pointer.
    pub fn new(pattern: &str) -> Option<Self> {
        static STAR: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(&format!(r"({PLAIN_POINTER})|\*")).expect("the pattern is valid"));

        // A last star is a wildcard, and is put back once any `const` before it has found its place.
        let pattern = pattern.strip_prefix("void ").unwrap_or(pattern);
        let start = pattern.strip_suffix('*').filter(|start| !start.trim_end().ends_with(','));
        let marked = STAR.replace_all(start.unwrap_or(pattern), |found: &Captures| {
            found.get(1).map_or(WILDCARD, |pointer| pointer.as_str()).to_owned()
        });

        let (parts, unclosed) = parse_unfinished(&marked)?;
        if matches!(parts.last(), Some(Part::List('(', _))) {
            return None;
        }
        let has_number_types = has_typed_number(&parts);
        let mut text = printed(&parts, Style { has_number_types, scopes: Scopes::All }).replace(WILDCARD, "*");
        for _ in 0..unclosed {
            text.pop();
        }
        text.extend(start.map(|_| '*'));
        Some(Self { pattern: WildMatch::new(&text), text, has_number_types })
    }

    /// Returns a piece of text that every name that matches has in [`Printed`].
    pub fn longest_literal(&self) -> &str {
        longest_literal(&self.text)
    }

    pub fn matches(&self, name: &Printed) -> bool {
        name.0[usize::from(self.has_number_types)].iter().any(|name| self.pattern.matches(name))
    }
}

pub(super) fn longest_literal(pattern: &str) -> &str {
    pattern.split(['*', '?']).max_by_key(|literal| literal.len()).unwrap_or_default()
}

fn has_typed_number(parts: &[Part]) -> bool {
    parts.iter().any(|part| match part {
        Part::List(_, items) => items.iter().any(|item| has_typed_number(item)),
        Part::Token(token) => matches!(token, Token::Number(number) if number.kind.is_some()),
    })
}

fn printed(parts: &[Part], style: Style) -> String {
    let is_address = parts.first().is_some_and(|first| is_mark(first, '&'));
    let is_shown = |segment: &Segment| match style.scopes {
        _ if !segment.is_scope => true,
        _ if segment.is_nvccs_scope() => false,
        Scopes::All => true,
        Scopes::Written => !segment.is_anonymous(),
        Scopes::OfArguments => false,
        Scopes::NoNamespaces => !segment.tail.is_empty(),
    };
    let inner = if style.scopes == Scopes::OfArguments { Style { scopes: Scopes::Written, ..style } } else { style };

    let mut text = String::new();
    for segment in segments(parts).filter(is_shown) {
        for part in std::iter::once(segment.head).chain(segment.tail) {
            match part {
                Part::List('(', _) if is_address && !segment.is_scope => {}
                Part::List(bracket, items) => {
                    let items: Vec<String> = items.iter().map(|item| printed(item, inner)).collect();
                    text += &format!("{bracket}{}{}", items.join(","), partner(*bracket));
                }
                Part::Token(Token::Word(word)) => text += word,
                Part::Token(Token::Number(number)) if style.has_number_types => {
                    text += &format!("({}){}", number.kind_or_int(), number.value);
                }
                Part::Token(Token::Number(number)) => text += &number.value,
                Part::Token(Token::Scope) => text += "::",
                Part::Token(Token::Mark('*')) => text.push(POINTER),
                Part::Token(Token::Mark(mark)) => text.push(*mark),
            }
        }
        if segment.is_scope {
            text += "::";
        }
    }
    text
}
