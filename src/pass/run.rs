//! Runs a pass on one function, writes what it has asked for, and has that proved if the pass makes the claim.

use std::sync::Arc;

use fixedbitset::FixedBitSet;

use super::changes::Rewrite;
use super::editor::{Editor, FunctionEditor, Lines};
use super::in_language::InLanguage;
use super::traits::MachinePass;
use crate::analysis::Analysis;
use crate::code::{self, Code, Language};
use crate::demote::checker::{self, SlabBounds, Versions};
use crate::demote::{self, Job, Policy};
use crate::diagnostic::Named;
use crate::shared::{SharedId, SharedTable, slab_granule};
use crate::symbols::{FunctionInfo, ModuleInfo};
use crate::target::Target;
use crate::{Error, mir, ptx};

/// This is more units than any function has, and more bytes than any GPU has.
const UNLIMITED: u32 = 1 << 24;

/// What a pass works on, beside the function.
pub(crate) struct Context<'a> {
    pub table: &'a mut SharedTable,
    pub module: &'a ModuleInfo,
    pub lines: Lines<'a>,
}

impl Context<'_> {
    /// Returns the edited function, unless the pass has left it alone.
    pub fn run_on_mir(
        &mut self,
        pass: &mut dyn MachinePass,
        function: &mir::Function,
    ) -> Result<Option<mir::Function>, Error> {
        self.edit_mir(pass, function).map_err(|error| error.within(place(pass, function.name())))
    }

    pub fn run_on_ptx(
        &mut self,
        pass: &mut dyn MachinePass,
        function: &ptx::Function,
    ) -> Result<Option<ptx::Function>, Error> {
        self.edit_ptx(pass, function).map_err(|error| error.within(place(pass, &function.name)))
    }

    fn edit_mir(
        &mut self,
        pass: &mut dyn MachinePass,
        function: &mir::Function,
    ) -> Result<Option<mir::Function>, Error> {
        let analysis = Analysis::new(function, Target::Nvptx)?;
        let source = InLanguage::Mir(function, code::mir::Registers::new(function));
        let mut editor = FunctionEditor { function, editor: Editor::new(source, &analysis, self.lines) };
        pass.run(&mut editor, self.table, self.module)?;

        let mut edited = self.finish(function, &editor, pass.is_to_be_proved())?;
        if let Some(edited) = &mut edited {
            edited.clear_last_use_marks();
            edited.reset_origins();
        }
        Ok(edited)
    }

    fn edit_ptx(
        &mut self,
        pass: &mut dyn MachinePass,
        function: &ptx::Function,
    ) -> Result<Option<ptx::Function>, Error> {
        let (code, remarks) = code::ptx::Decoder::default().decode(function)?;
        let analysis = Analysis::of(Arc::new(code))?;
        let mut editor =
            Editor::new(InLanguage::Ptx(code::ptx::Registers::new(&analysis.code, function)), &analysis, self.lines);
        pass.run_on_ptx(&mut editor, self.table, self.module)?;

        let Some(mut edited) = self.finish(function, &editor, pass.is_to_be_proved())? else { return Ok(None) };
        if let Some(obstacle) = remarks.obstacle {
            return Err(Error::refused(format!("it cannot be rewritten, since {obstacle}")));
        }
        // Inline PTX is the pass's own text, so a fault in it must not look like one of the input's.
        edited.read_back()?;
        edited.additions = None;
        Ok(Some(edited))
    }

    fn finish<F: Language>(&mut self, function: &F, editor: &Editor<'_>, is_checked: bool) -> Result<Option<F>, Error> {
        let code = &editor.analysis().code;
        if let Some((values, array)) = &editor.demoted {
            if !editor.changes.is_empty() {
                return Err(Error::refused("one pass cannot both demote and edit a function; make it two"));
            }
            return self.demote(function, code, values, *array);
        }
        if editor.changes.is_empty() {
            return Ok(None);
        }

        let rewrite = editor.changes.rewrite(code, &editor.source)?;
        let edited = function.write(&rewrite.edits)?;
        if is_checked {
            self.prove(code, &rewrite, &edited.read_back()?)?;
        }
        Ok(Some(edited))
    }

    fn kernel(&self, code: &Code) -> Option<&FunctionInfo> {
        self.module.function(&code.name).filter(|function| function.kernel)
    }

    fn demote<F: Language>(
        &mut self,
        function: &F,
        code: &Arc<Code>,
        values: &FixedBitSet,
        array: SharedId,
    ) -> Result<Option<F>, Error> {
        if values.is_clear() {
            return Ok(None);
        }
        let Some(kernel) = self.kernel(code) else {
            return Err(Error::refused("only a kernel's values can be demoted"));
        };
        let Some(block) = kernel.block else {
            return Err(Error::refused("the kernel needs a launch bound; give it one, or call `Compiler::block`"));
        };
        if !self.table.arrays[array.0].added {
            return Err(Error::refused("values can be demoted only to an array that a pass has declared"));
        }

        let has_dynamic = kernel.has_shared_parameter || self.table.dynamic_arrays().next().is_some();
        let job = Job {
            has_arrays: false,
            functions: std::slice::from_ref(code),
            spilled: std::slice::from_ref(values),
            slab: self.table.name(array),
            start: 0,
            threads: block.threads(),
            one_dimensional: kernel.bounds.is_one_dimensional(),
            // Whether the slab fits is checked with all other sizes, after the last pass.
            budget_bytes: UNLIMITED.into(),
            granule: slab_granule(has_dynamic),
            window: None,
        };
        let policy = Policy { predicates: UNLIMITED, is_users_choice: true, ..Policy::new(UNLIMITED, Policy::FREE) };
        let mut demoted = demote::demote(&job, &[function], policy)?;

        let bytes = demoted.summary.slab_bytes;
        if bytes > 0 {
            self.table.resize(array, bytes.max(self.table.bytes(array)));
            self.table.limit_block(&code.name, block);
        }
        Ok(demoted.functions.pop().flatten())
    }

    /// A kernel may keep values in one array of the pass's. A callee may not, since its callers would have to know.
    fn prove(&self, original: &Code, rewrite: &Rewrite, rewritten: &Code) -> Result<(), Error> {
        let kernel = self.kernel(original);
        let inserted = rewritten.instrs().filter(|instr| instr.is_inserted).flat_map(|instr| instr.names());
        let array = inserted.filter_map(|name| self.table.find(name)).find(|array| self.table.arrays[array.0].added);

        let mut slab = SlabBounds {
            name: "",
            start: 0,
            bytes: 0,
            has_arrays: false,
            threads: 0,
            one_dimensional: false,
            window: None,
        };
        if let Some((array, kernel)) = array.zip(kernel) {
            let limit = self.table.limits.get(&kernel.name).and_then(|limits| limits.block).or(kernel.bounds.block());
            let Some(block) = limit else {
                return Err(Error::refused("nothing bounds the threads that share its array; call `limit_block`"));
            };
            slab.name = self.table.name(array);
            slab.bytes = self.table.bytes(array);
            slab.threads = block.threads();
            slab.one_dimensional = kernel.bounds.is_one_dimensional();
        }
        checker::check(&[Versions { original, order: &rewrite.order, rewritten }], &slab, kernel.is_some())
            .map_err(|fault| Error::refused(format!("the checker cannot prove that it preserves values: {fault}")))
    }
}

fn place(pass: &dyn MachinePass, function: &str) -> String {
    format!("pass `{}` on {}", pass.name(), Named(function))
}

/// Returns the machine function with a `statement` of PTX before all its instructions.
pub(crate) fn starting_with(function: &mir::Function, statement: &str) -> Result<mir::Function, Error> {
    let analysis = Analysis::new(function, Target::Nvptx)?;
    let mut editor = Editor::new(InLanguage::Mir(function, code::mir::Registers::new(function)), &analysis, &Vec::new);
    editor.at_start(Code::ENTRY).inline_ptx(statement, &[], &[])?;
    function.write(&editor.changes.rewrite(&analysis.code, &editor.source)?.edits)
}
