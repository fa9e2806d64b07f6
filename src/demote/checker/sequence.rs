//! Where nothing may be put or moved, and which registers nothing may touch.

use rustc_hash::FxHashSet;

use crate::code::{Code, Instr, Op, VReg};

/// Follows a block, to tell whether the present point is inside a call sequence or after a branch.
#[derive(Default)]
pub(super) struct Sequence {
    open_calls: i32,
    holds_next: bool,
    has_branched: bool,
}

impl Sequence {
    pub fn pass(&mut self, instr: &Instr) {
        self.holds_next = instr.holds_next;
        match instr.op {
            Op::CallStart => self.open_calls += 1,
            Op::CallEnd => self.open_calls -= 1,
            Op::Branch => self.has_branched = true,
            _ => {}
        }
    }

    pub fn is_open(&self) -> bool {
        self.open_calls > 0 || self.holds_next || self.has_branched
    }
}

/// Returns the registers that an instruction goes on using after it has been issued.
pub(super) fn asynchronous_registers(code: &Code) -> FxHashSet<VReg> {
    code.instrs().filter(|instr| instr.is_asynchronous).flat_map(Instr::registers).collect()
}
