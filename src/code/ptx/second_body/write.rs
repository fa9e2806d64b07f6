//! Writes the choice between the bodies, and the second body.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt::Write;

use rustc_hash::FxHashMap;

use super::scopes::{is_for_whole_kernel, with_depths};
use crate::ptx::{self, Function, Kind, Parts, Statement};

/// The second body starts with this instruction. It triggers no event, and shows where that body lies in machine code.
pub(crate) const SECOND_BODY_MARK: &str = "pmevent.mask 0;";

/// A kernel with both of its bodies.
pub(crate) struct TwoBodies {
    pub kernel: Function,
    /// The bytes of each thread's stack that hold the second body's slots.
    pub slot_bytes: u32,
}

pub(super) fn write(first: &Function, demoted: &Function, threads: u32) -> TwoBodies {
    let tag = demoted.unused_name(&first.unused_name("second"));
    let accesses = slab_accesses(demoted);
    let (slots, slot_bytes) = lay_out(&accesses);
    // No array can be empty, and ptxas drops one that is not accessed.
    let declared = slot_bytes.max(1);

    let mut labels = FxHashMap::default();
    for (statement, depth) in with_depths(demoted) {
        if depth == 0 && statement.kind == Kind::Label {
            labels.insert(statement.keyword(), format!("${tag}_{}", labels.len()));
        }
    }

    let mut body = format!(
        "\n\t{{ .reg .b32 %{tag}_threads, %{tag}_size; .reg .pred %{tag}_larger;\
         \n\tmov.u32 \t%{tag}_threads, %ntid.x;\
         \n\tmov.u32 \t%{tag}_size, %ntid.y;\
         \n\tmul.lo.u32 \t%{tag}_threads, %{tag}_threads, %{tag}_size;\
         \n\tmov.u32 \t%{tag}_size, %ntid.z;\
         \n\tmul.lo.u32 \t%{tag}_threads, %{tag}_threads, %{tag}_size;\
         \n\tsetp.gt.u32 \t%{tag}_larger, %{tag}_threads, {threads};\
         \n\t@%{tag}_larger bra.uni \t${tag}_body; }}\
         {}\
         \n\tret;\
         \n${tag}_body: // This body takes the blocks of more than {threads} threads.\
         \n\t{{ .local .align 16 .b8 _{tag}_slots[{declared}]; .reg .b64 %{tag}_frame;\
         \n\t{SECOND_BODY_MARK}\
         \n\tmov.u64 \t%{tag}_frame, _{tag}_slots;\
         \n\tcvta.local.u64 \t%{tag}_frame, %{tag}_frame;",
        first.body().text()
    );
    for (statement, depth) in with_depths(demoted) {
        let text = &demoted.text[statement.range()];
        if let Some(access) = accesses.get(&statement.range().start) {
            let slot = format!("[%{tag}_frame+{}]", slots[&access.row]);
            let _ =
                write!(body, "\n\t{}", text.replace(".volatile.shared", ".volatile").replace(access.address, &slot));
        } else if depth > 0 || !is_for_whole_kernel(statement) {
            body += if statement.kind == Kind::Label { "\n" } else { "\n\t" };
            body += &with_labels(demoted, statement, &labels);
        }
    }
    body += "\n\t}\n";

    let mut kernel = first.with_body(&body);
    kernel.additions = None;
    TwoBodies { kernel, slot_bytes }
}

/// Returns the statement's text, with the new name of each label that it defines or refers to.
fn with_labels(function: &Function, statement: Statement<'_>, labels: &FxHashMap<&str, String>) -> String {
    let range = statement.range();
    // An opcode or a register may be spelled as a label is.
    let first_label = match Parts::of(statement) {
        Some(parts) if matches!(parts.mnemonic(), "bra" | "brx" | "call") => parts.opcode.range().end,
        None if statement.kind == Kind::Label || statement.keyword() == ".branchtargets" => range.start,
        _ => range.end,
    };

    let mut text = String::new();
    let mut copied = range.start;
    for token in statement.content.tokens().filter(|token| token.offset >= first_label) {
        if let Some(new) = labels.get(token.text) {
            text += &function.text[copied..token.offset];
            text += new;
            copied = token.end();
        }
    }
    text + &function.text[copied..range.end]
}

/// A spill or a reload.
struct SlabAccess<'a> {
    /// The operand, as in `[%spill8+512]`.
    address: &'a str,
    /// The offset of its row in the slab.
    row: u64,
    bytes: u32,
}

/// Returns the accesses that demotion has inserted, by where they start in the text.
fn slab_accesses(demoted: &Function) -> BTreeMap<usize, SlabAccess<'_>> {
    let is_inserted = demoted.additions.iter().flat_map(|additions| &additions.is_inserted);
    let instructions = ptx::statements(demoted.body()).filter_map(|statement| Some((statement, Parts::of(statement)?)));

    let mut accesses = BTreeMap::new();
    for ((statement, mut parts), &is_inserted) in instructions.zip(is_inserted) {
        let opcode = parts.opcode.text();
        if is_inserted
            && opcode.contains(".volatile.shared")
            && let Some(address) = parts.operands.find(|operand| operand.text().starts_with('['))
            && let Some(row) = address.words().find_map(ptx::integer)
        {
            let bytes = ptx::element_bytes(opcode.split('.')) as u32;
            accesses.insert(statement.range().start, SlabAccess { address: address.text(), row, bytes });
        }
    }
    accesses
}

/// Gives each row a slot. Returns their offsets, and the bytes of all. The widest come first, which aligns every one.
fn lay_out(accesses: &BTreeMap<usize, SlabAccess<'_>>) -> (FxHashMap<u64, u32>, u32) {
    let mut widest_first = Vec::from_iter(accesses.values());
    widest_first.sort_by_key(|access| (Reverse(access.bytes), access.row));

    let mut slots = FxHashMap::default();
    let mut end = 0;
    for access in widest_first {
        slots.entry(access.row).or_insert_with(|| {
            end += access.bytes;
            end - access.bytes
        });
    }
    // The frame is padded anyway. This way none of the padding seems to be the first body's.
    (slots, end.next_multiple_of(16))
}
