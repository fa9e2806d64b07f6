//! Splits a demangled name into tokens that are the same whichever tool has spelled it.
//!
//! | GNU, PyTorch | Nsight | LLVM |
//! |---|---|---|
//! | `8u`, `true` | `(unsigned int)8`, `(bool)1` | `8u`, `true` |
//! | `float const*` | `const float *` | `float const*` |
//! | `(anonymous namespace)` | `<unnamed>` | `(anonymous namespace)` |
//! | `{lambda(int)#2}` | `[lambda(int) (instance 2)]` | `'lambda0'(int)` |
//! | `auto:1`, in a lambda | `T1` | |
//! | `f[abi:v1][abi:c]` | `f[abi:v1,c]`, `f[v1,c]` | `f[abi:v1][abi:c]` |

use std::sync::LazyLock;

use regex::Regex;

/// This word stands for an anonymous namespace. No identifier can be spelled so.
pub(super) const ANONYMOUS: &str = "@";

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Token {
    /// An identifier, a keyword, or the name of an operator.
    Word(String),
    Number(Number),
    /// The `::` after a scope.
    Scope,
    /// Any other character, such as a bracket, a comma or a star.
    Mark(char),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Number {
    /// In decimal. A `bool` is 0 or 1.
    pub value: String,
    /// The type that a cast or a suffix gives, without scopes and spaces.
    pub kind: Option<String>,
}

impl Number {
    /// Returns the type in a name that leaves nothing out.
    pub fn kind_or_int(&self) -> &str {
        self.kind.as_deref().unwrap_or("int")
    }
}

impl Token {
    pub fn is_qualifier(&self) -> bool {
        matches!(self, Self::Word(word) if word == "const" || word == "volatile")
    }
}

pub(super) fn tokens(name: &str) -> Vec<Token> {
    static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = r"(?x-u)
            \(anonymous\ ?namespace\):: | <?unnamed>::
            | \[(?:lambda|unnamed\ ?type) | \{unnamed\ ?type | \(instance\ ?\d+\)\] | '(?:lambda|unnamed)\d*'
            | auto:\d+ | \[clone\ ?\.[\w.]*\] | \]\[abi: | \[abi:
            | operator\ ?(?:\(\)|\[\]|[-+*/%^&|~!=]+|<<?=?|>>?=?)
            | (?: \( (?:[\w:\ ,*<>]|\(anonymous\ namespace\)|\([\w:\ ]*\)-?\d)+ \) )? -?\d\w*
            | (?:(?:unsigned|signed)\ )? (?:long\ long|long\ double|long|int|short|char|__int128)\b
            | (?u:[\w$]+) | :: | (?u:\S)";
        Regex::new(pattern).expect("the pattern is valid")
    });

    let word = |text: &str| Token::Word(text.replace(' ', ""));
    let mut tokens = Vec::new();
    for found in TOKEN.find_iter(name) {
        let text = found.as_str();
        match text {
            "::" => tokens.push(Token::Scope),
            "true" => tokens.push(number("(bool)1")),
            "false" => tokens.push(number("(bool)0")),
            "[abi:" => tokens.push(Token::Mark('[')),
            "][abi:" => tokens.push(Token::Mark(',')),
            "[lambda" => tokens.extend([Token::Mark('{'), word("lambda")]),
            "restrict" | "__restrict" | "__restrict__" => tokens.push(word("restrict")),
            // Nsight Compute shortens `k<a::<unnamed>::T>` to `k<unnamed>::T>`.
            "<unnamed>::" if name[..found.start()].ends_with(|last: char| last.is_alphanumeric() || last == '_') => {
                tokens.extend([Token::Mark('<'), word(ANONYMOUS), Token::Scope]);
            }
            _ if text.ends_with("::") => tokens.extend([word(ANONYMOUS), Token::Scope]),
            _ if text.starts_with("[clone") => {}
            _ if text.starts_with("auto:") => tokens.push(Token::Word(text.replace("auto:", "T"))),
            _ if text.starts_with("[unnamed") || text.starts_with("{unnamed") => {
                tokens.extend([Token::Mark('{'), word("unnamed")]);
            }
            _ if text.starts_with("(instance") && text.ends_with(']') => {
                let instance = text.trim_matches(|character: char| !character.is_ascii_digit());
                tokens.extend([Token::Mark('#'), number(instance), Token::Mark('}')]);
            }
            _ if text.starts_with('\'') && text.len() > 1 => tokens.push(Token::Word(numbered_by_llvm(text))),
            _ if text.starts_with(|first: char| first.is_ascii_digit()) => tokens.push(number(text)),
            _ if text.starts_with(['(', '-']) && text.len() > 1 => tokens.push(number(text)),
            _ => match text.chars().next() {
                Some(first) if !first.is_alphanumeric() && first != '_' && first != '$' => {
                    tokens.push(Token::Mark(first))
                }
                _ => tokens.push(word(text)),
            },
        }
    }
    with_qualifiers_last(tokens)
}

/// Reads a number such as `(ns::Kind)3`, `-1` or `8ul`.
fn number(text: &str) -> Token {
    let (cast, literal) = text.rsplit_once(')').map_or((None, text), |(cast, literal)| (Some(&cast[1..]), literal));
    let value = literal.trim_end_matches(['u', 'l', 'U', 'L']);
    let of_suffix = match literal[value.len()..].to_ascii_lowercase().as_str() {
        "u" => Some("unsigned int"),
        "l" => Some("long"),
        "ul" => Some("unsigned long"),
        "ll" => Some("long long"),
        "ull" => Some("unsigned long long"),
        _ => None,
    };
    let kind = cast.map(|cast| cast.rsplit("::").next().unwrap_or(cast)).or(of_suffix);
    Token::Number(Number { value: value.to_owned(), kind: kind.map(|kind| kind.replace(' ', "")) })
}

/// Turns `'lambda'` into `lambda#1`, and `'lambda0'` into `lambda#2`.
fn numbered_by_llvm(text: &str) -> String {
    let text = text.trim_matches('\'');
    let kind = text.trim_end_matches(|character: char| character.is_ascii_digit());
    let instance = text[kind.len()..].parse().map_or(1, |index: u64| index.saturating_add(2));
    format!("{kind}#{instance}")
}

/// Turns each `const T*` into `T const*`.
fn with_qualifiers_last(tokens: Vec<Token>) -> Vec<Token> {
    let mut moved = Vec::with_capacity(tokens.len());
    // For each bracket that is open, these are the qualifiers that wait for the end of their type.
    let mut outer: Vec<Vec<Token>> = Vec::new();
    let mut waiting = Vec::new();
    let mut tokens = tokens.into_iter().peekable();
    while let Some(token) = tokens.next() {
        if token.is_qualifier() && matches!(moved.last(), Some(Token::Mark('<' | '(' | ','))) {
            waiting.push(token);
            continue;
        }
        if let Token::Mark(mark) = token {
            let starts_declarator = mark == '(' && matches!(tokens.peek(), Some(Token::Mark('*' | '&')));
            if starts_declarator || matches!(mark, '*' | '&' | ',' | '.' | '>' | ')' | '[') {
                moved.append(&mut waiting);
            }
            match mark {
                '<' | '(' => outer.push(std::mem::take(&mut waiting)),
                '>' | ')' => waiting = outer.pop().unwrap_or_default(),
                _ => {}
            }
        }
        moved.push(token);
    }
    moved.append(&mut waiting);
    moved
}
