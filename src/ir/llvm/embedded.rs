//! Reads the symbols of the module that is embedded in MIR.

use super::context::with_context;
use super::load::parse;
use super::read_symbols;
use crate::Error;
use crate::ir::text::outline;
use crate::ir::unread::Unread;
use crate::symbols::ModuleInfo;

const NAME: &str = "embedded IR";

/// Returns the symbols of an embedded module. Its bodies are most of the text, and are not parsed.
///
/// `screen` is shown the text that LLVM is about to read, and can refuse it.
pub(crate) fn embedded_symbols(
    ir: &str,
    screen: impl FnOnce(Unread<'_>) -> Result<(), Error>,
) -> Result<ModuleInfo, Error> {
    let outline = outline::without_bodies(ir);
    screen(Unread { bytes: outline.as_bytes(), name: NAME, triple: "" })?;

    let mut info =
        with_context(|context| parse(context, outline.as_bytes(), NAME).map(|module| read_symbols::read(&module)))?;
    outline::add_uses(&mut info, ir);
    Ok(info)
}
