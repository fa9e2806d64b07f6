//! Reads the symbols of the module that is embedded in MIR.

use super::guard::{in_child, with_context};
use super::load::parse;
use super::read_symbols;
use crate::Error;
use crate::ir::text::outline;
use crate::ir::unread::rejection;
use crate::symbols::ModuleInfo;

const NAME: &str = "embedded IR";

/// Returns the symbols of an embedded module. Its bodies are most of the text, and are not parsed.
pub(crate) fn embedded_symbols(ir: &str, is_from_llc: bool) -> Result<ModuleInfo, Error> {
    let outline = outline::without_bodies(ir);
    let read = with_context(|context| {
        let read = || parse(context, outline.as_bytes(), NAME);
        if !is_from_llc {
            in_child(outline.len(), || read().map(|_| String::new()))?;
        }
        read().map(|module| read_symbols::read(&module))
    });

    let mut info = read.map_err(|message| rejection(NAME, &message))?;
    outline::add_uses(&mut info, ir);
    Ok(info)
}
