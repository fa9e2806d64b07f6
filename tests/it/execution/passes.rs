//! Each pass here runs on MIR and on PTX, and what it makes runs in the interpreter.

use regroom::pass::{Declarations, Editor, Instruction, Kind, ModuleInfo, Pass, SharedId, SharedTable, Space};
use regroom::{Compiler, Error, Goal, Input, RegClass};

use super::examples::polynomial;
use super::{execute, reloads};
use crate::common::*;
use crate::interpreter::{Argument, Launch};

/// This kernel stores `(in ^ 1) * 3`, and then `in ^ 1`.
const KERNEL: &str = r#"
target triple = "nvptx64-nvidia-cuda"
define ptx_kernel void @k(ptr addrspace(1) %data) {
  %in = load volatile i32, ptr addrspace(1) %data
  %flipped = xor i32 %in, 1
  %product = mul i32 %flipped, 3
  %second = getelementptr i32, ptr addrspace(1) %data, i64 1
  store volatile i32 %product, ptr addrspace(1) %second
  %third = getelementptr i32, ptr addrspace(1) %data, i64 2
  store volatile i32 %flipped, ptr addrspace(1) %third
  ret void
}"#;

type Outcome = Result<(), Error>;

struct Closure<F> {
    array: Option<SharedId>,
    preserves_values: bool,
    edit: F,
}

impl<F: FnMut(&mut Editor<'_>, &mut SharedTable, SharedId) -> Outcome> Pass for Closure<F> {
    fn name(&self) -> &str {
        "closure"
    }

    fn declare(&mut self, _: &ModuleInfo, arrays: &mut Declarations<'_>) {
        self.array = Some(arrays.shared_array("mine"));
    }

    fn run(&mut self, editor: &mut Editor<'_>, table: &mut SharedTable, _: &ModuleInfo) -> Outcome {
        (self.edit)(editor, table, self.array.unwrap())
    }

    fn preserves_values(&self) -> bool {
        self.preserves_values
    }
}

fn compiler() -> Compiler {
    Compiler::new().mcpu("sm_80").unwrap().block("64".parse().unwrap())
}

/// Returns the PTX or the error of each road.
fn on_both(
    ir: &str,
    preserves_values: bool,
    edit: impl FnMut(&mut Editor<'_>, &mut SharedTable, SharedId) -> Outcome,
) -> [Result<String, String>; 2] {
    let ir = Input::from_bytes("test", ir);
    let ptx = Input::from_bytes("test", compiler().compile(&ir, &mut []).unwrap().ptx());
    let mut pass = Closure { array: None, preserves_values, edit };
    [ir, ptx].map(|input| match compiler().compile(&input, &mut [&mut pass]) {
        Ok(output) => Ok(output.ptx().to_owned()),
        Err(error) => Err(error.to_string()),
    })
}

/// The instructions of [`KERNEL`] that follow the load of its parameter.
struct Named<'a> {
    load: Instruction<'a>,
    flip: Instruction<'a>,
    multiply: Instruction<'a>,
    first_store: Instruction<'a>,
    second_store: Instruction<'a>,
    ret: Instruction<'a>,
}

fn named<'a>(editor: &Editor<'a>) -> Named<'a> {
    let [_, load, flip, multiply, first_store, second_store, ret] = editor.instructions().try_into().unwrap();
    Named { load, flip, multiply, first_store, second_store, ret }
}

/// Edits [`KERNEL`] by both roads, and asserts what one thread makes of the words 10, 0 and 0.
#[track_caller]
fn assert_stores(expected: [u32; 3], is_checked: bool, edit: impl Fn(&mut Editor<'_>, Named<'_>) -> Outcome) {
    let words = |words: [u32; 3]| words.map(u32::to_le_bytes).concat();
    let (arguments, buffers) = (vec![Argument::Buffer(0)], vec![words([10, 0, 0])]);
    let launch = Launch { kernel: "k".into(), grid: [1; 3], block: [1; 3], dynamic_shared: 0, arguments, buffers };
    for ptx in on_both(KERNEL, is_checked, |editor, _, _| edit(editor, named(editor))) {
        assert_eq!(execute(&ptx.unwrap(), &launch, "a pass").buffers[0], words(expected));
    }
}

#[track_caller]
fn assert_refused(
    reason: &str,
    is_checked: bool,
    edit: impl Fn(&mut Editor<'_>, &mut SharedTable, Named<'_>) -> Outcome,
) {
    for outcome in on_both(KERNEL, is_checked, |editor, table, _| edit(editor, table, named(editor))) {
        let error = outcome.unwrap_err();
        assert!(error.contains(reason), "{error}");
    }
}

#[test]
fn instructions_are_deleted_replaced_moved_and_rewritten() {
    assert_stores([10, 33, 11], false, |_, _| Ok(()));
    assert_stores([10, 0, 11], false, |editor, k| editor.delete(k.first_store.id()));
    assert_stores([10, 60, 20], false, |editor, k| {
        let mut builder = editor.replace(k.flip.id())?;
        let doubled = builder.add(k.load.results()[0], k.load.results()[0])?;
        builder.copy(k.flip.results()[0], doubled)
    });
    assert_stores([10, 30, 11], false, |editor, k| {
        editor.replace_input(k.multiply.id(), k.flip.results()[0], k.load.results()[0])
    });

    // The product now overwrites the flipped word, which is stored before that if its store moves.
    let overwrite = |editor: &mut Editor<'_>, k: &Named<'_>| {
        editor.replace_result(k.multiply.id(), k.multiply.results()[0], k.flip.results()[0])?;
        editor.replace_input(k.first_store.id(), k.multiply.results()[0], k.flip.results()[0])
    };
    assert_stores([10, 33, 33], false, |editor, k| overwrite(editor, &k));
    assert_stores([10, 33, 11], false, |editor, k| {
        editor.move_after(k.second_store.id(), k.flip.id())?;
        overwrite(editor, &k)
    });
    assert_stores([10, 99, 99], false, |editor, k| {
        editor.repeat_before(k.multiply.id(), k.first_store.id())?;
        overwrite(editor, &k)
    });
}

#[test]
fn edits_that_would_break_the_function_are_refused() {
    assert_refused("must stay", false, |editor, _, k| editor.delete(k.ret.id()));
    assert_refused("already", false, |editor, _, k| {
        editor.delete(k.flip.id()).and(editor.move_before(k.flip.id(), k.ret.id()))
    });
    assert_refused("not among", false, |editor, _, k| {
        editor.replace_input(k.flip.id(), k.flip.results()[0], k.flip.results()[0])
    });
    assert_refused("is b64, not b32", false, |editor, _, k| {
        editor.replace_input(k.flip.id(), k.flip.inputs()[0], k.load.inputs()[0])
    });
    assert_refused("that the module does not have", false, |_, table, _| {
        table.global_buffer("k", 4);
        Ok(())
    });
    assert_refused("no aligned 4", false, |editor, table, k| {
        editor.after(k.flip.id())?.atomic_add(&table.global_buffer("counts", 4), 4, k.flip.results()[0])
    });
    assert_refused("ptxas takes 24 to 255", false, |_, table, _| {
        table.limit_registers("k", 8);
        Ok(())
    });
}

#[test]
fn a_claim_to_preserve_values_is_proved_or_fails() {
    assert_stores([10, 33, 11], true, |editor, k| editor.repeat_before(k.flip.id(), k.second_store.id()));
    assert_stores([10, 33, 11], true, |editor, k| editor.move_before(k.multiply.id(), k.first_store.id()));
    assert_refused("is missing", true, |editor, _, k| editor.delete(k.first_store.id()));
    assert_refused("cannot prove", true, |editor, _, k| editor.move_after(k.multiply.id(), k.first_store.id()));
    assert_refused("cannot prove", true, |editor, _, k| editor.move_before(k.second_store.id(), k.first_store.id()));

    // The flipped word is spilled and reloaded by hand, once rightly, and then with each mistake that a spiller can make.
    for (stride, reloaded_from, bytes, limits_block, reason) in [
        (4, 0, 256, true, ""),
        (4, 256, 512, true, "cannot prove"),
        (2, 0, 256, true, "own element"),
        (4, 0, 128, true, "outside the slab"),
        (4, 0, 256, false, "limit_block"),
    ] {
        for outcome in on_both(KERNEL, true, |editor, table, array| {
            let k = named(editor);
            table.resize(array, bytes);
            if limits_block {
                table.limit_block("k", "64".parse()?);
            }
            let mut entry = editor.at_start(editor.blocks()[0]);
            let thread = entry.thread_index();
            let slot = entry.shared_address(table, array, thread, stride)?;
            editor.after(k.flip.id())?.store_shared(k.flip.results()[0], slot, 0)?;
            editor.before(k.second_store.id())?.load_shared_into(k.flip.results()[0], slot, reloaded_from)
        }) {
            assert_eq!(outcome.is_ok(), reason.is_empty(), "{outcome:?}");
            assert!(outcome.is_ok() || outcome.as_ref().unwrap_err().contains(reason), "{outcome:?}");
        }
    }
}

#[test]
fn a_choice_of_values_is_demoted_as_it_is() {
    let (launch, expected) = polynomial();
    for ptx in on_both(&read("examples/polynomial.ll"), false, |editor, table, array| {
        let is_global_load = |one: &Instruction<'_>| one.access().is_some_and(|access| access.space == Space::Global);
        let loads = editor.instructions().into_iter().filter(is_global_load);
        table.limit_registers("polynomial", 56);
        editor.demote(&loads.take(5).map(|load| load.results()[0]).collect::<Vec<_>>(), array)
    }) {
        let ptx = ptx.unwrap();
        let outcome = execute(&ptx, &launch, "a choice of values");
        assert!(outcome.buffers[2] == expected && reloads(&outcome) > 0);
        assert!(
            ptx.contains(&format!("__regroom_mine[{}]", 5 * 4 * 64))
                && ptx.contains(".maxnreg 56")
                && ptx.contains(".maxntid 64")
        );
    }
}

/// llc's PTX is the oracle for what is said of its MIR, and the source for what is said of both.
#[test]
fn both_roads_tell_the_same_of_each_access_needs_clang() {
    let sources = [
        ("examples/polynomial.cu", "-O2 -gline-tables-only"),
        ("tests/cases/demote/kernels.cu", "-O2"),
        ("tests/cases/experiment/quirks.cu", "-O2"),
    ];
    for (source, flags) in sources {
        let mut told = Vec::new();
        let outcomes = on_both(&cuda_to_ir(source, flags), false, |editor, _, _| {
            for one in editor.instructions() {
                if let Some(access) = one.access().filter(|access| access.space != Space::Parameter) {
                    told.push((
                        one.kind(),
                        access.space,
                        access.bytes,
                        access.offset,
                        access.base.is_some(),
                        one.line().cloned(),
                    ));
                }
            }
            Ok(())
        });
        assert!(outcomes.iter().all(Result::is_ok));
        let (of_mir, of_ptx) = told.split_at(told.len() / 2);
        for (of_mir, of_ptx) in of_mir.iter().zip(of_ptx) {
            assert_eq!(of_mir, of_ptx, "{source}");
        }

        if source.ends_with("polynomial.cu") {
            let (kind, space, bytes, .., line) = of_mir.last().unwrap();
            assert_eq!((*kind, *space, *bytes), (Kind::Store, Space::Global, 4));
            assert!(line.as_ref().is_some_and(|line| line.line == 17 && line.file.ends_with("polynomial.cu")));
        }
    }
}

#[test]
fn every_class_goes_through_shared_memory_and_buffers_are_declared_needs_ptxas() {
    let version = regex::Regex::new(r"\.version \S+").unwrap();
    for ptx in on_both(KERNEL, false, |editor, table, array| {
        table.resize(array, 1024);
        let results = table.global_buffer("results", 16);
        let mut builder = editor.at_end(editor.blocks()[0]);
        let thread = builder.thread_index();
        let address = builder.shared_address(table, array, thread, 16)?;
        for class in [RegClass::Pred, RegClass::B16, RegClass::B32, RegClass::B64, RegClass::B128] {
            let value = builder.load_shared(class, address, 0)?;
            let other = builder.load_shared(class, address, 0)?;
            builder.copy(other, value)?;
            builder.store_shared(other, address, 0)?;
        }
        let start = builder.global_address(&results)?;
        builder.atomic_add(&results, 8, start)
    }) {
        let ptx = version.replace(&ptx.unwrap(), ".version 8.3").into_owned();
        let report = PtxasReport::of(&ptx, "k");
        assert!(report.figure("bytes smem") == 1024 && ptx.contains(".visible .global .align 16 .b8 results[16];"));
    }
}

#[test]
fn the_library_gives_the_commands_figures_as_values_needs_ptxas() {
    let compiler = compiler().block("128".parse().unwrap()).ptxas(nvidia().join("bin/ptxas"));
    let input = Input::read("examples/polynomial.ll").unwrap();
    let [function] = &compiler.analyze(&input).unwrap()[..] else { panic!("it has one function") };
    let untouched = PtxasReport::of(compiler.compile(&input, &mut []).unwrap().ptx(), "polynomial");
    assert_eq!(i64::from(function.ptxas.unwrap().registers), untouched.figure("registers"));
    let occupancy = function.occupancy.unwrap();
    assert_eq!((function.peak, occupancy.blocks_per_sm, occupancy.next_step), (72, 8, Some((9, 56))));

    // The goal is met by the code that the pass has left.
    let edit = |editor: &mut Editor<'_>, table: &mut SharedTable, _| {
        let mut entry = editor.at_start(editor.blocks()[0]);
        let one = entry.constant(1);
        entry.atomic_add(&table.global_buffer("threads", 4), 0, one)
    };
    let mut pass = Closure { array: None, preserves_values: false, edit };
    let output = compiler.goal(Goal::BlocksPerSm(10)).compile(&input, &mut [&mut pass]).unwrap();
    let (demotion, shipped) = (&output.demotions()[0], PtxasReport::of(output.ptx(), "polynomial"));
    assert_eq!((demotion.blocks_before, demotion.blocks_after), (Some(8), Some(10)));
    let after = demotion.after.unwrap();
    assert_eq!(
        [after.registers.into(), after.static_shared as i64],
        ["registers", "bytes smem"].map(|key| shipped.figure(key))
    );
    assert!(demotion.build.is_some() && output.ptx().contains("[threads+0]"));
}

#[test]
fn a_goal_keeps_in_the_table_what_came_before_it() {
    let ir = r#"target triple = "nvptx64-nvidia-cuda"
        @the.tile = internal addrspace(3) global [64 x i32] undef
        define ptx_kernel void @k(i32 %x) { store volatile i32 %x, ptr addrspace(3) @the.tile
          ret void }"#;
    let table = |compiler: Compiler| {
        let edit = |editor: &mut Editor<'_>, table: &mut SharedTable, array| {
            table.resize(array, 1024);
            let mut entry = editor.at_start(editor.blocks()[0]);
            let thread = entry.thread_index();
            let address = entry.shared_address(table, array, thread, 4)?;
            entry.store_shared(thread, address, 0)
        };
        let mut pass = Closure { array: None, preserves_values: false, edit };
        let output = compiler.compile(&Input::from_bytes("k.ll", ir), &mut [&mut pass]).unwrap();
        serde_json::from_str::<serde_json::Value>(&output.table_json()).unwrap()
    };
    let compiler = || compiler().mcpu("sm_80").unwrap().block("128".parse().unwrap()).ptxas("none");
    let (alone, with_goal) = (table(compiler()), table(compiler().goal(Goal::MaxRegs(64))));
    assert!(alone["globals"][0]["bytes"] == 1024 && alone["renamed"]["the.tile"].is_string(), "{alone}");
    assert_eq!([&with_goal["globals"], &with_goal["renamed"]], [&alone["globals"], &alone["renamed"]]);
}

#[test]
fn the_example_of_a_choice_of_ones_own_has_under_fifty_lines() {
    assert!(read("examples/own_choice.rs").lines().count() < 50);
}
