//! Resuming llc on MIR, and proving that resuming alone changes nothing.
//!
//! MIR does not carry all that llc knew when it stopped. What is known to be lost is put back here:
//!
//! | Loss | Cure |
//! |---|---|
//! | The MIR reader verifies, and rejects instructions that llc itself selects and prints | Switch the verifier off |
//! | Block names that need quotes are printed without | Quote them |
//! | Which parameters are image handles | Read that from the instructions that name them |
//! | Details of debug information | Take them from the straight run |
//!
//! Any other difference from the straight run is refused.

use super::session::Session;
use crate::ptx::{self, DebugRepair};
use crate::target::nvptx;
use crate::toolchain::{Llc, Source};
use crate::{Error, mir};

pub(super) struct Resumer<'a> {
    llc: &'a Llc,
    stop: &'a str,
    debug: Option<DebugRepair>,
    /// The unedited module, resumed.
    pub baseline: String,
    pub warnings: String,
}

impl<'a> Resumer<'a> {
    /// Changes `unedited` as far as is needed for a stock llc to read it.
    pub fn new(session: &'a Session<'_>, unedited: &mut mir::Module) -> Result<Self, Error> {
        let (llc, stop, input) = (session.llc()?, session.stop.as_str(), session.input);
        let mut resumer = Self { llc, stop, debug: None, baseline: String::new(), warnings: String::new() };
        let user_name = input.is_mir.then_some(input.name.as_str());
        unedited.functions.iter_mut().for_each(mir::Function::quote_block_names);
        (resumer.baseline, resumer.warnings) = match resumer.run(unedited, user_name) {
            Err(error) if Llc::is_verifier_failure(&error) => {
                // The verifier passes over a function whose instruction selection is marked as failed.
                unedited.functions.iter_mut().for_each(|function| function.set_field("failedISel", "true"));
                resumer.run(unedited, user_name)?
            }
            outcome => outcome?,
        };
        Ok(resumer)
    }

    /// Compares with the straight run of the same IR. `added` names the arrays that only the resumed module declares.
    pub fn check(&mut self, straight: &str, added: &[&str]) -> Result<(), Error> {
        if let Some([expected, found]) = ptx::first_difference(straight, &self.baseline, added) {
            return Err(Error::refused(format!(
                "llc prints other code when it resumes this module, even unedited, so it cannot be rewritten safely\n  \
                 straight run: {expected}\n  resumed:      {found}"
            )));
        }
        self.debug = DebugRepair::new(straight, &self.baseline);
        Ok(())
    }

    /// The assembly of an edited module, and the warnings that the unedited one did not get.
    pub fn ptx(&self, module: &mir::Module) -> Result<(String, Vec<String>), Error> {
        let (text, warnings) = self.run(module, None)?;
        let mut warnings: Vec<String> =
            warnings.lines().filter(|line| !self.warnings.contains(line)).map(String::from).collect();
        let mended = self.debug.as_ref().map(|repair| repair.apply(&text));
        if mended == Some(None) {
            warnings.push("warning: resuming llc changed this module's debug sections; the code is unaffected".into());
        }
        Ok((mended.flatten().unwrap_or(text), warnings))
    }

    fn run(&self, module: &mir::Module, user_name: Option<&str>) -> Result<(String, String), Error> {
        let text = module.to_string();
        let source = Source { bytes: text.as_bytes(), is_mir: true, path: None, user_name };
        let output = self.llc.run(source, Some(self.stop), None)?;
        let instrs = module.functions.iter().flat_map(|function| function.instrs());
        let images: std::collections::BTreeSet<_> =
            instrs.flat_map(|(_, instr)| nvptx::image_parameters(instr)).filter_map(|symbol| symbol.name()).collect();
        Ok((images.iter().fold(output.text, |text, name| ptx::restore_image_parameter(&text, name)), output.warnings))
    }
}
