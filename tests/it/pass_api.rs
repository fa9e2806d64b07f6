//! These tests write passes against the public API.

use regroom::mir::BlockId;
use regroom::pass::{Declarations, FunctionEditor, MachinePass, ModuleInfo, SharedId, SharedTable};
use regroom::{Compiler, Error, ErrorKind, Input, RegClass};

use crate::common::*;

#[expect(dead_code, reason = "its `main` runs as the example")]
#[path = "../../examples/block_counters.rs"]
pub mod block_counters;

/// This pass declares one array, and hands it to a closure that edits each function.
struct Closure<F> {
    array: Option<SharedId>,
    edit: F,
}

impl<F> Closure<F> {
    fn new(edit: F) -> Self {
        Self { array: None, edit }
    }
}

impl<F: FnMut(&mut FunctionEditor<'_>, &mut SharedTable, SharedId) -> Result<(), Error>> MachinePass for Closure<F> {
    fn name(&self) -> &str {
        "closure"
    }

    fn declare(&mut self, _: &ModuleInfo, arrays: &mut Declarations<'_>) {
        self.array = Some(arrays.shared_array("my array"));
    }

    fn run(&mut self, editor: &mut FunctionEditor<'_>, table: &mut SharedTable, _: &ModuleInfo) -> Result<(), Error> {
        (self.edit)(editor, table, self.array.unwrap())
    }
}

fn compile(
    ir: &str,
    pass: impl FnMut(&mut FunctionEditor<'_>, &mut SharedTable, SharedId) -> Result<(), Error>,
) -> Result<String, Error> {
    let compiler = Compiler::new().mcpu("sm_80")?.llc_flag("-mattr=+ptx83");
    let output = compiler.compile(&Input::from_bytes("test", ir), &mut [&mut Closure::new(pass)])?;
    Ok(output.ptx().to_owned())
}

fn entry_block(editor: &FunctionEditor<'_>) -> BlockId {
    let (entry, _) = editor.function().blocks().next().unwrap();
    entry
}

/// Loads and stores one value of each class.
fn touch(editor: &mut FunctionEditor<'_>, table: &SharedTable, array: SharedId) -> Result<(), Error> {
    let entry = entry_block(editor);
    let mut builder = editor.at_end(entry);
    let thread = builder.thread_index();
    let address = builder.shared_address(table, array, thread, 16)?;
    for class in [RegClass::Pred, RegClass::B16, RegClass::B32, RegClass::B64, RegClass::B128] {
        let value = builder.load_shared(class, address, 0)?;
        builder.store_shared(value, address, 0)?;
    }
    Ok(())
}

#[test]
fn the_example_instruments_a_kernel_at_any_stop_needs_ptxas() {
    let input = Input::read("examples/collatz.ll").unwrap();
    for stop in STOPS {
        let compiler = Compiler::new().mcpu("sm_80").unwrap().stop_after(stop);
        let blocks = compiler.machine_ir(&input).unwrap().functions()[0].blocks().len();
        let output = compiler.compile(&input, &mut [&mut block_counters::BlockCounters::default()]).unwrap();
        assert_eq!(output.ptx().matches("atom.global.add").count(), blocks);
        assert_eq!(PtxasReport::of(output.ptx(), "collatz").figure("bytes smem"), blocks as i64 * 4 * 64);
        assert!(output.table_json().contains("__regroom_counters"));
    }
}

#[test]
fn only_the_last_size_counts_needs_ptxas() {
    let ptx = compile(&read("examples/saxpy.ll"), |editor, table, array| {
        table.resize(array, 1 << 40);
        table.cancel(array);
        assert_eq!([table.reserve(array, 100), table.reserve(array, 16)], [0, 112]);
        touch(editor, table, array)
    });
    assert_eq!(PtxasReport::of(&ptx.unwrap(), "saxpy").figure("bytes smem"), 128);
}

#[test]
fn a_cancelled_array_leaves_no_trace() {
    let ir = read("examples/saxpy.ll");
    let untouched = compile(&ir, |_, table, array| {
        table.resize(array, 64);
        table.cancel(array);
        Ok(())
    });
    assert_eq!(untouched.unwrap(), pipe("llc-22", "-mcpu=sm_80 -mattr=+ptx83", &ir).ok());

    let edited = compile(&ir, |editor, _, _| {
        let entry = entry_block(editor);
        editor.at_start(entry).inline_ptx("membar.cta;", &[], &[])?;
        Ok(())
    });
    assert!(edited.is_ok_and(|ptx| ptx.contains("membar.cta;") && !ptx.contains("regroom")));
}

#[test]
fn our_array_never_takes_a_users_name() {
    let ir = read("examples/saxpy.ll") + "@__regroom_my_array = addrspace(3) global [8 x i8] undef";
    let ptx = compile(&ir, |editor, table, array| {
        table.resize(array, 64);
        touch(editor, table, array)
    });
    assert!(ptx.is_ok_and(|ptx| ptx.contains("__regroom_my_array[8]") && ptx.contains("__regroom_my_array_[64]")));
}

#[test]
fn a_passs_mistakes_are_refused() {
    let ir = read("mir-fixtures/sources/calls.ll");
    let unsized_array = compile(&ir, |editor, table, array| touch(editor, table, array)).unwrap_err();
    assert_eq!(unsized_array.kind(), ErrorKind::Refused);
    assert!(unsized_array.to_string().contains("never given a size"));

    let inside_a_call = compile(&ir, |editor, _, _| {
        for (at, instr) in editor.function().instrs() {
            if instr.opcode() == "CALL_UNI" {
                editor.before(at)?;
            }
        }
        Ok(())
    });
    assert!(inside_a_call.unwrap_err().to_string().starts_with("pass `closure` on `caller`: cannot insert"));

    let wrong_class = compile(&ir, |editor, _, _| {
        let entry = entry_block(editor);
        let mut builder = editor.at_start(entry);
        let wide = builder.inline_ptx("mov.b64 $0, 0;", &[RegClass::B64], &[])?[0];
        builder.store_shared(wide, wide, 0)
    });
    assert!(wrong_class.unwrap_err().to_string().contains("is b64 where b32 is needed"));
}

#[test]
fn a_pass_may_grow_one_of_the_modules_own_arrays() {
    let case = read("tests/cases/rewrite/grow_memset.ll");
    let compiler = Compiler::new().mcpu("sm_80").unwrap().llc_flag("-O3");
    let with_size = |bytes: Option<u64>| {
        let mut pass = Closure::new(|editor: &mut FunctionEditor<'_>, table: &mut SharedTable, own| {
            let small = table.find("small").unwrap();
            assert_eq!(table.bytes(small), 32);
            table.resize(own, 2048);
            if let Some(bytes) = bytes {
                table.resize(small, bytes);
            }
            touch(editor, table, own)
        });
        compiler.compile(&Input::from_bytes("test", &*case), &mut [&mut pass]).unwrap().ptx().to_owned()
    };
    let grown = with_size(Some(256));
    assert!(grown.contains("small[256]") && grown.contains("ld.shared"), "{grown}");
    assert!(with_size(None).contains("small[32]"));
}
