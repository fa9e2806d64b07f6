//! A machine pass that counts how often each basic block of each kernel runs.
//!
//! Every thread counts in shared memory, and adds its counts to a global array when it returns. The module must define
//! that array, `KERNEL_counts`, with one 32-bit element per block.
//!
//! Run it as `cargo run --example block_counters -- examples/collatz.ll`.

use regroom::pass::{Declarations, FunctionEditor, MachinePass, ModuleInfo, SharedId, SharedTable};
use regroom::{Compiler, Error, Input, RegClass};

const COUNTER_BYTES: u16 = 4;

/// The pass. All kernels use one array: they never share a thread block, so they can overlap in it.
#[derive(Default)]
pub struct BlockCounters {
    array: Option<SharedId>,
}

impl MachinePass for BlockCounters {
    fn name(&self) -> &str {
        "block-counters"
    }

    // The array is declared without a size, which is known only once there are machine blocks to count.
    fn declare(&mut self, _: &ModuleInfo, arrays: &mut Declarations<'_>) {
        self.array = Some(arrays.shared_array("counters"));
    }

    fn run(
        &mut self,
        editor: &mut FunctionEditor<'_>,
        table: &mut SharedTable,
        module: &ModuleInfo,
    ) -> Result<(), Error> {
        let function = editor.function();
        let analysis = editor.analysis();
        let Some(array) = self.array else { return Ok(()) };
        let Some(kernel) = module.function(function.name()).filter(|info| info.is_kernel()) else { return Ok(()) };

        // The array is sized for this many threads, so a launch with more must fail.
        let Some(block_size) = kernel.block() else {
            return Err(Error::refused("the kernel needs a launch bound; give it one, or call `Compiler::block`"));
        };
        table.limit_block(kernel.name(), block_size);

        // Each basic block has a row and each thread a column, so no two threads meet and no banks conflict.
        let row_bytes = u32::from(COUNTER_BYTES) * block_size.threads();
        let blocks: Vec<_> = function.blocks().map(|(block, _)| block).collect();
        let row_offset = |index: usize| index as u32 * row_bytes;
        let needed = blocks.len() as u64 * u64::from(row_bytes);
        table.resize(array, table.bytes(array).max(needed));

        // On entry, each thread finds its column and clears it.
        let mut entry = editor.at_start(blocks[0]);
        let thread = entry.thread_index();
        let column = entry.shared_address(table, array, thread, COUNTER_BYTES)?;
        let zero = entry.constant(0);
        for block in &blocks {
            entry.store_shared(zero, column, row_offset(block.index()))?;
        }

        // Each basic block starts by adding 1 to its counter.
        for &block in &blocks {
            let offset = row_offset(block.index());
            let mut top = editor.at_start(block);
            let count = top.load_shared(RegClass::B32, column, offset)?;
            let one = top.constant(1);
            let count = top.add(count, one)?;
            top.store_shared(count, column, offset)?;

            let live = analysis.live_in(block).len();
            eprintln!("{}_counts[{}]: {live} registers live on entry", kernel.name(), block.index());
        }

        // Before it returns, each thread adds its column to the global array.
        for (at, _) in function.instrs().filter(|(_, instr)| instr.opcode() == "Return") {
            let mut exit = editor.before(at)?;
            for block in &blocks {
                let count = exit.load_shared(RegClass::B32, column, row_offset(block.index()))?;
                let element_offset = usize::from(COUNTER_BYTES) * block.index();
                let add = format!("atom.global.add.u32 $0, [{}_counts+{element_offset}], $1;", kernel.name());
                exit.inline_ptx(&add, &[RegClass::B32], &[count])?;
            }
        }
        Ok(())
    }
}

/// Prints the instrumented PTX of the module that the first argument names.
pub fn main() -> anyhow::Result<()> {
    let path = std::env::args().nth(1).ok_or_else(|| anyhow::anyhow!("usage: block_counters MODULE"))?;
    let input = Input::read(path)?;
    let output = Compiler::new().mcpu("sm_80")?.compile(&input, &mut [&mut BlockCounters::default()])?;
    for warning in output.warnings() {
        eprintln!("{warning}");
    }
    print!("{}", output.ptx());
    Ok(())
}
