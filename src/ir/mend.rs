//! The changes to a module that the user asks for, in their order: link, specialise, rename.

use super::guard::with_context;
use super::load::{Unread, load, parse, save, target_machine};
use super::rename::{self, Renamed, Renaming};
use super::specialize::{Choice, Specialized, specialize};
use super::{annotations, debug_names, empty_arrays, link};
use crate::Error;
use crate::target::{LaunchBounds, Target};

pub(crate) type Chooser<'a> = &'a dyn Fn(&str, LaunchBounds) -> Result<Choice, Error>;

#[derive(Default)]
pub(crate) struct Mends<'a> {
    pub libraries: Vec<Unread<'a>>,
    pub specialize: Option<Chooser<'a>>,
    pub renaming: Renaming,
    pub as_bitcode: bool,
    /// Whether the llc that will read the result is older than LLVM's library.
    pub for_older_llc: bool,
}

pub(crate) struct Mended {
    pub bytes: Vec<u8>,
    pub renamed: Renamed,
    pub specialized: Specialized,
}

pub(crate) fn mend(unread: Unread<'_>, target: Target, cpu: &str, mends: &Mends<'_>) -> Result<Mended, Error> {
    with_context(|context| {
        let module = load(context, unread)?;
        let machine = target_machine(unread.triple, cpu)?;
        if module.get_triple().as_str().is_empty() {
            module.set_triple(&machine.get_triple());
        }
        if !mends.libraries.is_empty() {
            link::link(context, &module, &mends.libraries, &machine)?;
        }
        let specialized =
            mends.specialize.map_or(Ok(Vec::new()), |choose| specialize(&module, target, &machine, choose))?;
        let renames = mends.renaming != Renaming::None && target == Target::Nvptx;
        // An array that becomes external is no longer renamed by llc, so this comes before the renaming.
        if target == Target::Nvptx && mends.renaming == Renaming::All {
            empty_arrays::make_external(&module);
        }
        if target == Target::Nvptx && mends.for_older_llc {
            annotations::annotate_bounds(&module)?;
        }
        let renamed = if renames { rename::legalize(&module, mends.renaming) } else { Renamed::new() };
        module.verify().map_err(|fault| Error::refused(format!("the mended module is not valid: {fault}")))?;
        if !renames || !debug_names::has_debug_info(&module) {
            return Ok(Mended { bytes: save(&module, mends.as_bitcode), renamed, specialized });
        }
        let text =
            debug_names::mended(&module.print_to_string().to_string_lossy(), &renamed, mends.renaming == Renaming::All);
        // In the first context, the names of its types are taken.
        let second = inkwell::context::Context::create();
        let bitcode =
            mends.as_bitcode.then(|| parse(&second, text.as_bytes(), unread.name).map(|module| save(&module, true)));
        Ok(Mended {
            bytes: bitcode.unwrap_or_else(|| Ok(text.into_bytes())).map_err(Error::refused)?,
            renamed,
            specialized,
        })
    })
}
