//! PTX as a stream of words and punctuation, without its comments.

use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};
use regex::Regex;

use super::program::Operand;

/// A directive ends at the next dot, as in `.reg.b32`. An opcode or a name such as `%tid.x` goes on.
static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?-u)//[\x00-\x09\x0b-\x7f]*|/\*[\x00-\x7f]*?\*/|"[ !#-~]*"|\.\w+|[\w$%](?:::|[\w$.])*|[!-~]"#)
        .unwrap()
});

pub struct Tokens<'a> {
    /// Each token has its line with it.
    all: Vec<(&'a str, usize)>,
    next: usize,
}

impl<'a> Tokens<'a> {
    pub fn new(text: &'a str) -> Self {
        let mut all = Vec::new();
        let (mut line, mut counted) = (1, 0);
        for token in TOKEN.find_iter(text) {
            line += text[counted..token.start()].matches('\n').count();
            counted = token.start();
            if !token.as_str().starts_with("//") && !token.as_str().starts_with("/*") {
                all.push((token.as_str(), line));
            }
        }
        Self { all, next: 0 }
    }

    pub fn line(&self) -> usize {
        self.all.get(self.next).or(self.all.last()).map_or(1, |token| token.1)
    }

    /// Returns the token that is `distance` beyond the next, or an empty string after the last.
    pub fn ahead(&self, distance: usize) -> &'a str {
        self.all.get(self.next + distance).map_or("", |token| token.0)
    }

    pub fn take(&mut self) -> Result<&'a str> {
        let token = self.ahead(0);
        ensure!(!token.is_empty(), "the text ends too early");
        self.next += 1;
        Ok(token)
    }

    pub fn accept(&mut self, token: &str) -> bool {
        let found = self.ahead(0) == token;
        self.next += usize::from(found);
        found
    }

    pub fn expect(&mut self, token: &str) -> Result<()> {
        ensure!(self.accept(token), "expected `{token}`, found `{}`", self.ahead(0));
        Ok(())
    }

    pub fn skip_past(&mut self, token: &str) -> Result<()> {
        while self.take()? != token {}
        Ok(())
    }

    pub fn integer(&mut self) -> Result<i128> {
        let sign = if self.accept("-") { -1 } else { 1 };
        let token = self.take()?;
        let Some(Operand::Integer(number)) = literal(token) else { anyhow::bail!("`{token}` is not an integer") };
        Ok(sign * number)
    }

    pub fn count(&mut self) -> Result<usize> {
        self.integer()?.try_into().context("a count is negative")
    }
}

pub fn literal(token: &str) -> Option<Operand> {
    if !token.starts_with(|first: char| first.is_ascii_digit()) {
        return None;
    }
    let integer = |digits: &str, radix| i128::from_str_radix(digits.trim_end_matches('U'), radix).ok();
    match token.split_at_checked(2) {
        Some(("0f" | "0F", digits)) => u32::from_str_radix(digits, 16).ok().map(Operand::Single),
        Some(("0d" | "0D", digits)) => u64::from_str_radix(digits, 16).ok().map(Operand::Double),
        Some(("0x" | "0X", digits)) => integer(digits, 16).map(Operand::Integer),
        Some(("0b" | "0B", digits)) => integer(digits, 2).map(Operand::Integer),
        _ if token.contains('.') => token.parse().ok().map(|number: f64| Operand::Double(number.to_bits())),
        _ if token.starts_with('0') => integer(token, 8).map(Operand::Integer),
        _ => integer(token, 10).map(Operand::Integer),
    }
}
