//! A module starts with `.version` and `.target`. These queries and edits read no further than that.

use std::ops::Range;

use super::reader::items;
use super::token::Tokens;

/// Returns the tokens that follow `keyword` in the first directive of that name.
fn operands_of<'a>(ptx: &'a str, keyword: &str) -> Option<Tokens<'a>> {
    let directive = items(ptx).map(|item| item.head()).find(|head| head.keyword() == keyword)?;
    let mut tokens = directive.content.tokens();
    tokens.next();
    Some(tokens)
}

/// Returns the name of the GPU on the `.target` line.
pub(crate) fn target(ptx: &str) -> Option<&str> {
    Some(operands_of(ptx, ".target")?.next()?.text)
}

pub(crate) fn version(ptx: &str) -> Option<(u32, u32)> {
    parse_version(operands_of(ptx, ".version")?.next()?.text)
}

/// Finds `, debug` on the `.target` line. That option makes ptxas build for debugging.
fn debug_option(ptx: &str) -> Option<Range<usize>> {
    let mut options = operands_of(ptx, ".target")?;
    let _gpu = options.next();
    while let Some(comma) = options.next_if(|token| token.text == ",") {
        let option = options.next()?;
        if option.text == "debug" {
            return Some(comma.offset..option.end());
        }
    }
    None
}

pub(crate) fn is_debug_build(ptx: &str) -> bool {
    debug_option(ptx).is_some()
}

pub(crate) fn without_debug_target(mut ptx: String) -> String {
    if let Some(option) = debug_option(&ptx) {
        ptx.replace_range(option, "");
    }
    ptx
}

/// Raises the module's `.version` to `major.minor`, if it is older.
pub(crate) fn with_version_at_least(ptx: &str, (major, minor): (u32, u32)) -> String {
    let mut raised = ptx.to_owned();
    if let Some(mut operands) = operands_of(ptx, ".version")
        && let Some(number) = operands.next()
        && let Some(version) = parse_version(number.text)
        && version < (major, minor)
    {
        raised.replace_range(number.range(), &format!("{major}.{minor}"));
    }
    raised
}

pub(super) fn parse_version(word: &str) -> Option<(u32, u32)> {
    let (major, minor) = word.split_once('.')?;
    Some((major.parse().ok()?, minor.parse().ok()?))
}

/// Puts `declarations` right after the module's header, where every function can see them.
pub(crate) fn with_declarations(mut ptx: String, declarations: &str) -> String {
    let heads = items(&ptx).map(|item| item.head());
    let header = heads.take_while(|head| matches!(head.keyword(), ".version" | ".target" | ".address_size"));
    let end = header.last().map_or(0, |last| last.range().end);
    ptx.insert_str(end, declarations);
    ptx
}
