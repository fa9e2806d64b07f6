//! Plants a fault for each reason that the checker has to reject, in a rewrite that passes without it.

use index_vec::IndexVec;
use strum::IntoEnumIterator;

use super::address::SlabBounds;
use super::rejection::Reason;
use super::verdict::{Versions, check};
use crate::code::{self, BlockId, Code, Window};
use crate::mir::Module;
use crate::target::Target;

/// The rewrites are written as diffs: `+` marks an inserted line, and `-` a dropped one.
const CALLEE: &str = "
    bb.0:
    + %10:b32 = INT_PTX_SREG_TID_x
    + %11:b32 = MOV_B32_sym @slab
    + %12:b32 = MAD_LO_S32rir %10, 4, %11
    %0:b32 = SOURCE
    + ST_i32 %0, 8, 0, 3, 32, %12, 256
    + %0:b32 = LD_i32 8, 0, 3, 3, 32, -1, %12, 256
    SINK %0
    Return";

/// For 32 threads, the slab has a wide row at 0, the callee's row at 256, and the kernel's rows at 384 and 512.
const KERNEL: &str = r#"
    bb.0:
    + %20:b32 = INT_PTX_SREG_TID_x
    + %21:b32 = MOV_B32_sym @slab
    + %22:b32 = MAD_LO_S32rir %20, 4, %21
    + %23:b32 = MAD_LO_S32rir %20, 8, %21
    %0:b32 = SOURCE 0
    - %1:b32 = ADD32ri %0, 1
    %2:b32 = ADD32ri %0, 2
    %3:b32 = MOV_B32_i 3
    %3:b32 = MOV_B32_i 4
    %4:b128 = SOURCE 4
    %5:b64 = SOURCE 5
    %6:b1 = SOURCE 6
    INLINEASM &"wgmma.mma_async $0;", 1, 10, def %7:b32
    + ST_i32 %2, 8, 0, 3, 32, %22, 384
    + ST_i64 %5, 8, 0, 3, 64, %23, 0
    + %24:b32 = SELP_b32ii 1, 0, %6
    + ST_i32 %24, 8, 0, 3, 32, %22, 512
    + %25:b64, %26:b64 = I128toV2I64 %4
    Callseq_Start 0, 0
    CALL_UNI @callee, 0, 0
    Callseq_End 0, 1
    GOTO %bb.1
    bb.1:
    + %1:b32 = ADD32ri %0, 1
    + %2:b32 = LD_i32 8, 0, 3, 3, 32, -1, %22, 384
    + %5:b64 = LD_i64 8, 0, 3, 3, 64, -1, %23, 0
    + %27:b32 = LD_i32 8, 0, 3, 3, 32, -1, %22, 512
    + %6:b1 = SETP_i32ri %27, 0, 1
    + %4:b128 = V2I64toI128 %25, %26
    SINK %1, %2, %3, %4, %5, %6
    Return"#;

/// One mistake in the rewrite of [`KERNEL`].
#[derive(Clone, Copy, Debug)]
enum PlantedFault {
    None,
    /// The first text becomes the second in the diff.
    Edit(&'static str, &'static str),
    /// The entry's original instructions at this index and the next are claimed to have changed places.
    Swap(usize),
    /// The entry's first instruction is claimed to run twice.
    Repeat,
    /// The bytes before this offset are the kernel's own dynamic shared memory.
    SlabStartsAt(u64),
    /// The slab lies in arrays that are live throughout.
    ClosedWindow,
}

/// The match has no wildcard, so a new reason does not compile until it has a fault here.
fn faults_for(reason: Reason) -> Vec<PlantedFault> {
    use PlantedFault::{Edit, Repeat, SlabStartsAt, Swap};
    match reason {
        Reason::NotAPermutation => vec![Repeat],
        Reason::ReadsOtherDefinition => vec![Swap(0)],
        Reason::EffectsReordered => vec![Swap(5)],
        Reason::LeavesOtherDefinition => vec![Swap(3)],

        Reason::ControlFlowChanged => vec![Edit("GOTO %bb.1", "- GOTO %bb.1\n+ GOTO %bb.0")],
        Reason::Phi => vec![Edit("bb.1:", "bb.1:\n%8:b32 = PHI %0, %bb.0")],
        Reason::NamesSlab => {
            vec![Edit("SOURCE 0", "MOV_B32_sym @slab"), Edit("wgmma.mma_async $0;", "mov.u32 $0, slab;")]
        }
        Reason::Missing => vec![Edit("SINK %1", "- SINK %1"), Edit("Return", "- Return")],
        Reason::Changed => vec![Edit("%5:b64 = SOURCE 5", "- %5:b64 = SOURCE 5\n= %5:b64 = SOURCE 50")],
        Reason::InsideSequence => vec![
            Edit("Callseq_End", "+ %1:b32 = ADD32ri %0, 1\nCallseq_End"),
            Edit("bb.1:", "+ %1:b32 = ADD32ri %0, 1\nbb.1:"),
        ],
        Reason::OverwritesAddress => vec![Edit("SINK", "+ %22:b32 = LD_i32 8, 0, 3, 3, 32, -1, %22, 384\nSINK")],
        Reason::TouchesAsynchronous => vec![Edit("ST_i32 %2,", "ST_i32 %7,")],
        Reason::UnknownForm => vec![
            Edit("ST_i32 %2, 8, 0, 3", "ST_i32 %2, 8, 0, 1"),
            Edit("ST_i32 %2, 8, 0, 3", "ST_i32 %2, 0, 0, 3"),
            Edit("SELP_b32ii 1, 0", "SELP_b32ii 0, 1"),
            Edit("+ %1:b32 = ADD32ri %0, 1", "+ %1:b32 = ADD32ri %0, 7"),
            Edit("+ %1:b32 = ADD32ri %0, 1", "+ %0:b32 = SOURCE 0"),
        ],

        Reason::NotOwnElement => vec![
            Edit("SREG_TID_x", "SREG_TID_y"),
            Edit("@slab", "@other"),
            Edit("%20, 4, %21", "%20, 2, %21"),
            Edit("32, %22, 384", "32, %0, 384"),
        ],
        Reason::WiderThanElement => {
            vec![Edit("64, %23, 0", "64, %22, 0"), Edit("ST_i32 %2, 8, 0, 3, 32", "STV_i32_v2 %2, %3, 8, 0, 3, 32")]
        }
        Reason::OffsetOutOfRange => vec![Edit("32, %22, 384", "32, %22, -4")],
        Reason::Misaligned => vec![Edit("%23, 0", "%23, 644")],
        Reason::Overlaps => vec![Edit("%22, 384", "%22, 380"), Edit("%22, 384", "%23, 384")],
        Reason::OutsideSlab => vec![Edit("%22, 512", "%22, 516"), SlabStartsAt(16)],
        Reason::OutsideWindow => vec![PlantedFault::ClosedWindow],
        Reason::Recursive => vec![Edit("@callee", "@kernel")],

        Reason::WrongWidth => vec![Edit("ST_i64 %5, 8, 0, 3, 64", "ST_i32 %0, 8, 0, 3, 32")],
        Reason::WrongPart => vec![Edit("V2I64toI128 %25, %26", "V2I64toI128 %26, %25")],
        Reason::Overwritten => vec![Edit("ST_i32 %2,", "ST_i32 %3,")],
        Reason::Stale => vec![
            Edit("+ ST_i32 %2, 8, 0, 3, 32, %22, 384", ""),
            Edit("+ %1:b32 = ADD32ri %0, 1", ""),
            Edit("Callseq_Start", "%2:b32 = SOURCE 2\nCallseq_Start"),
        ],
        Reason::ClobberedByCallee => vec![Edit("%22, 384", "%22, 256")],
        Reason::InputChanged => vec![Edit("Callseq_Start", "%0:b32 = SOURCE 9\nCallseq_Start")],
    }
}

/// Decodes the lines of a diff that have no mark or one of `marks`. `=` marks a new line that is claimed to be original.
fn decode(name: &str, diff: &str, marks: &[&str]) -> Code {
    // One fault leaves %1 with no definition that could give it a class.
    let mut text = format!("---\nname: {name}\nregisters:\n  - {{ id: 1, class: b32 }}\nbody: |\n");
    let mut inserted = Vec::new();
    for line in diff.lines().map(str::trim).filter(|line| !line.is_empty()) {
        let (mark, line) = match line.split_once(' ') {
            Some((mark @ ("+" | "-" | "="), rest)) => (mark, rest),
            _ => ("", line),
        };
        if line.starts_with("bb.") {
            text += &format!("  {line}\n");
        } else if mark.is_empty() || marks.contains(&mark) {
            text += &format!("    {line}\n");
            inserted.push(mark == "+");
        }
    }

    let mut code = code::mir::decode(&Module::parse(&text).unwrap().functions()[0], Target::Nvptx).unwrap();
    for (instr, is_inserted) in code.blocks.iter_mut().flat_map(|block| &mut block.instrs).zip(inserted) {
        instr.is_inserted = is_inserted;
    }
    code
}

fn given_order(code: &Code) -> IndexVec<BlockId, Vec<usize>> {
    code.blocks.iter().map(|block| (0..block.instrs.len()).collect()).collect()
}

fn verdict(fault: PlantedFault, one_dimensional: bool) -> Result<(), Reason> {
    let mut diff = KERNEL.to_owned();
    if let PlantedFault::Edit(from, to) = fault {
        assert!(diff.contains(from), "{fault:?} changes nothing");
        diff = diff.replace(from, to);
    }
    let kernel = decode("kernel", &diff, &["-"]);
    let mut order = given_order(&kernel);
    match fault {
        PlantedFault::Swap(index) => order[Code::ENTRY].swap(index, index + 1),
        PlantedFault::Repeat => order[Code::ENTRY][1] = 0,
        PlantedFault::None | PlantedFault::Edit(..) | PlantedFault::SlabStartsAt(_) | PlantedFault::ClosedWindow => {}
    }

    let callee = decode("callee", CALLEE, &["-"]);
    let functions = [
        Versions { original: &callee, order: &given_order(&callee), rewritten: &decode("callee", CALLEE, &["+"]) },
        Versions { original: &kernel, order: &order, rewritten: &decode("kernel", &diff, &["+", "="]) },
    ];
    let start = if let PlantedFault::SlabStartsAt(start) = fault { start } else { 0 };
    let closed = Window(IndexVec::new());
    let window = matches!(fault, PlantedFault::ClosedWindow).then_some(&closed);
    let slab =
        SlabBounds { name: "slab", start, bytes: 640 - start, has_arrays: false, threads: 32, one_dimensional, window };
    // No callee may use a slab that has a window, so only the kernel can show that the window itself counts.
    check(&functions[usize::from(window.is_some())..], &slab, true).map_err(|fault| fault.rejection.reason)
}

#[test]
fn the_rewrite_passes_without_a_fault() {
    assert_eq!(verdict(PlantedFault::None, true), Ok(()));
}

#[test]
fn a_harmless_reordering_passes() {
    assert_eq!(verdict(PlantedFault::Swap(1), true), Ok(()));
}

#[test]
fn the_first_axis_alone_does_not_do_for_a_block_of_unknown_shape() {
    assert_eq!(verdict(PlantedFault::None, false), Err(Reason::NotOwnElement));
}

#[test]
fn each_reason_to_reject_is_reached_by_a_planted_fault() {
    let mut misses = Vec::new();
    for reason in Reason::iter() {
        let faults = faults_for(reason);
        assert!(!faults.is_empty(), "{reason:?}");
        for fault in faults {
            let found = verdict(fault, true);
            if found != Err(reason) {
                misses.push(format!("{fault:?} should give {reason:?}, but gives {found:?}"));
            }
        }
    }
    assert!(misses.is_empty(), "{}", misses.join("\n"));
}
