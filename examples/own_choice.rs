//! Demotes values of its own choice, and leaves the rewriting and the proof to regroom.
//!
//! Run it as `cargo run --example own_choice -- MODULE BLOCK MAX_REGS`, on PTX or on IR.

use regroom::pass::{Declarations, Editor, Kind, ModuleInfo, Pass, SharedId, SharedTable};
use regroom::{Compiler, Error, Input};

/// Of the values that are live at the peak, this pass demotes the last ones that were loaded outside any loop.
struct LatestLoads {
    max_regs: u32,
    slab: Option<SharedId>,
}

impl Pass for LatestLoads {
    fn name(&self) -> &str {
        "latest-loads"
    }

    fn declare(&mut self, _: &ModuleInfo, arrays: &mut Declarations<'_>) {
        self.slab = Some(arrays.shared_array("slab"));
    }

    fn run(&mut self, editor: &mut Editor<'_>, table: &mut SharedTable, module: &ModuleInfo) -> Result<(), Error> {
        let is_kernel = module.kernels().any(|kernel| kernel.name() == editor.name());
        let (true, Some(peak), Some(slab)) = (is_kernel, editor.analysis().peak(), self.slab) else { return Ok(()) };

        let (live, demotable) = (editor.live_after(peak), editor.demotable());
        let mut values = Vec::new();
        for instruction in editor.instructions().iter().rev() {
            if instruction.kind() == Kind::Load && editor.analysis().loop_depth(instruction.id().block) == 0 {
                values.extend(instruction.results().iter().filter(|one| live.contains(one) && demotable.contains(one)));
            }
        }
        values.truncate(editor.analysis().pressure(peak).units().saturating_sub(self.max_regs) as usize);
        table.limit_registers(editor.name(), self.max_regs);
        editor.demote(&values, slab)
    }
}

fn main() -> anyhow::Result<()> {
    let arguments: Vec<String> = std::env::args().collect();
    let [_, module, block, max_regs] = &arguments[..] else { anyhow::bail!("usage: own_choice MODULE BLOCK MAX_REGS") };
    let mut pass = LatestLoads { max_regs: max_regs.parse()?, slab: None };
    let output = Compiler::new().block(block.parse()?).compile(&Input::read(module)?, &mut [&mut pass])?;
    print!("{}", output.ptx());
    Ok(())
}
