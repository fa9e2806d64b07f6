//! Counts the bytes that a module loads from global memory as it runs, into the global `loaded_bytes`.
//!
//! Run it as `cargo run --example count_loads -- MODULE`, on PTX or on IR.

use regroom::pass::{Editor, Kind, ModuleInfo, Pass, SharedTable, Space};
use regroom::{Compiler, Error, Input, RegClass};

struct CountLoads;

impl Pass for CountLoads {
    fn name(&self) -> &str {
        "count-loads"
    }

    fn run(&mut self, editor: &mut Editor<'_>, table: &mut SharedTable, _: &ModuleInfo) -> Result<(), Error> {
        let counter = table.global_buffer("loaded_bytes", 4);
        for instruction in editor.instructions() {
            let (Kind::Load, Some(access)) = (instruction.kind(), instruction.access()) else { continue };
            if access.space != Space::Global {
                continue;
            }

            let mut builder = editor.before(instruction.id())?;
            let mut bytes = builder.constant(access.bytes as i32);
            // A guarded load counts only where it runs.
            if let Some((predicate, is_negated)) = instruction.guard() {
                let select = if is_negated { "selp.b32 $0, 0, $1, $2;" } else { "selp.b32 $0, $1, 0, $2;" };
                bytes = builder.inline_ptx(select, &[RegClass::B32], &[bytes, predicate])?[0];
            }
            builder.atomic_add(&counter, 0, bytes)?;
        }
        Ok(())
    }
}

fn main() -> anyhow::Result<()> {
    let path = std::env::args().nth(1).ok_or_else(|| anyhow::anyhow!("usage: count_loads MODULE"))?;
    print!("{}", Compiler::new().compile(&Input::read(path)?, &mut [&mut CountLoads])?.ptx());
    Ok(())
}
