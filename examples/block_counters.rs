//! A machine pass that counts how often each basic block of each kernel runs.
//!
//! Every thread counts in shared memory, and adds its counts to a global array when it returns. The module must define
//! that array, `KERNEL_counts`, with one 32-bit element per block.
//!
//! Run it as `cargo run --example block_counters -- examples/collatz.ll`.

use regroom::pass::{Declarations, FunctionEditor, MachinePass, ModuleInfo, SharedId, SharedTable};
use regroom::{Compiler, Error, Input, RegClass};

/// The pass. All kernels use one array: they never share a block, so they can overlap in it.
#[derive(Default)]
pub struct BlockCounters {
    array: Option<SharedId>,
}

impl MachinePass for BlockCounters {
    fn name(&self) -> &str {
        "block-counters"
    }

    // How large it must be is known only once there are machine blocks to count.
    fn declare(&mut self, _: &ModuleInfo, arrays: &mut Declarations<'_>) {
        self.array = Some(arrays.shared_array("counters"));
    }

    fn run(
        &mut self,
        editor: &mut FunctionEditor<'_>,
        table: &mut SharedTable,
        module: &ModuleInfo,
    ) -> Result<(), Error> {
        let (function, analysis) = (editor.function(), editor.analysis());
        let (Some(kernel), Some(array)) = (module.function(function.name()).filter(|f| f.is_kernel()), self.array)
        else {
            return Ok(());
        };
        let block_size = kernel.block().ok_or_else(|| Error::refused("the kernel needs a launch bound"))?;
        table.limit_block(kernel.name(), block_size);

        // A row per basic block and a column per thread: no two threads meet, and no bank conflicts.
        let row = 4 * block_size.threads();
        let rows: Vec<_> = function.blocks().map(|(block, _)| (block, block.index() as u32 * row)).collect();
        table.resize(array, table.bytes(array).max(rows.len() as u64 * u64::from(row)));

        let mut entry = editor.at_start(rows[0].0);
        let thread = entry.thread_index();
        let column = entry.shared_address(table, array, thread, 4)?;
        let zero = entry.constant(0);
        rows.iter().try_for_each(|&(_, offset)| entry.store_shared(zero, column, offset))?;

        for &(block, offset) in &rows {
            let mut top = editor.at_start(block);
            let (count, one) = (top.load_shared(RegClass::B32, column, offset)?, top.constant(1));
            let count = top.add(count, one)?;
            top.store_shared(count, column, offset)?;
            eprintln!(
                "{}_counts[{}]: {} registers live on entry",
                kernel.name(),
                block.index(),
                analysis.live_in(block).len()
            );
        }

        for (at, _) in function.instrs().filter(|(_, instr)| instr.opcode() == "Return") {
            let mut exit = editor.before(at)?;
            for &(block, offset) in &rows {
                let count = exit.load_shared(RegClass::B32, column, offset)?;
                let add = format!("atom.global.add.u32 $0, [{}_counts+{}], $1;", kernel.name(), 4 * block.index());
                exit.inline_ptx(&add, &[RegClass::B32], &[count])?;
            }
        }
        Ok(())
    }
}

/// Prints the instrumented PTX of the module that the first argument names.
pub fn main() -> anyhow::Result<()> {
    let path = std::env::args().nth(1).ok_or_else(|| anyhow::anyhow!("usage: block_counters MODULE"))?;
    let output = Compiler::new().mcpu("sm_80")?.compile(&Input::read(path)?, &mut [&mut BlockCounters::default()])?;
    output.warnings().iter().for_each(|warning| eprintln!("{warning}"));
    print!("{}", output.ptx());
    Ok(())
}
