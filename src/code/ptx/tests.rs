use fixedbitset::FixedBitSet;
use smallvec::smallvec;

use super::decode::Decoded;
use crate::code::{Code, Edit, Edits, Instr, Language, Op, Parameter, Transfer, VReg, Width};
use crate::ptx::{Function, Module};

const HEAD: &str =
    ".version 8.7\n.target sm_90a\n.entry k(.param .u64 p) {\n.reg .pred %p<3>; .reg .b32 %r<9>; .reg .b64 %rd<3>;\n";

fn function(body: &str) -> Function {
    Module::parse("k.ptx", format!("{HEAD}{body}\n}}").as_bytes()).unwrap().functions.remove(0)
}

fn code(body: &str) -> Code {
    Decoded::new(&function(body)).unwrap().code
}

fn names(code: &Code, registers: &[VReg]) -> String {
    registers.iter().map(|&register| code.register_name(register)).collect::<Vec<_>>().join(" ")
}

fn written(code: &Code) -> Vec<&Instr> {
    code.instrs().filter(|instr| instr.op != Op::Undefine).collect()
}

fn texts(code: &Code) -> Vec<Vec<&str>> {
    code.blocks.iter().map(|block| block.instrs.iter().map(|instr| &*instr.text).collect()).collect()
}

fn edges(code: &Code) -> Vec<Vec<usize>> {
    code.cfg.successors.iter().map(|targets| targets.iter().map(|target| target.index()).collect()).collect()
}

#[test]
fn what_each_instruction_writes_and_reads() {
    for (text, defs, uses) in [
        ("add.s32 %r1, %r2, -1;", "%r1", "%r2"),
        ("@!%p1 ld.global.v2.b32 { %r1, %r2 }, [ %rd1 + 0 ];", "%r1 %r2", "%rd1 %p1 %r1 %r2"),
        ("st.global.b32 [%rd1+4], %r1;", "", "%rd1 %r1"),
        ("st.global.b32 table[%r2], %r1;", "", "%r2 %r1"),
        ("shfl.sync.bfly.b32 %r1|%p1, %r2, 1, 31, -1;", "%r1 %p1", "%r2"),
        ("setp.lt.and.s32 %p0|%p1, %r1, 4, !%p2;", "%p0 %p1", "%r1 %p2"),
        ("mov.b64 {_, %r1}, %rd1;", "%r1", "%rd1"),
        ("bar.sync %r1, %r2;", "", "%r1 %r2"),
        ("bar.red.popc.u32 %r1, 0, %p1;", "%r1", "%p1"),
        ("nanosleep.u32 %r1;", "", "%r1"),
        ("mbarrier.init.shared.b64 [%r1], %r2;", "", "%r1 %r2"),
        ("mbarrier.try_wait.parity.shared::cta.b64 %p1, [%r1], %r2;", "%p1", "%r1 %r2"),
        ("tcgen05.dealloc.cta_group::1.sync.aligned.b32 %r1, 32;", "", "%r1"),
        ("tex.1d.v4.u32.s32 {%r1,%r2,%r3,%r4}, [%rd1, {%r5}];", "%r1 %r2 %r3 %r4", "%rd1 %r5"),
        ("wgmma.mma_async.sync.aligned.m64n8k16.f16.f16.f16 {%r1,%r2}, %rd1, %rd2, 1;", "%r1 %r2", "%r1 %r2 %rd1 %rd2"),
        ("vadd.u32.u32.u32 %r1.b0, %r2.h1, %r3, %r4;", "%r1", "%r1 %r2 %r3 %r4"),
        ("call (%r1), f, (%r2, %r3);", "%r1", "%r2 %r3"),
        (".reg .v2 .b32 v; mov.b32 v.y, %r1;", "v.y", "%r1"),
        (".reg .v2 .b32 v; ld.global.v2.b32 v, [%rd1];", "v.x v.y", "%rd1"),
        ("add.s32 %r1 ,%r08, %r2/* , */;", "%r1", "%r8 %r2"),
        (".reg .b32 %r1x, %ra<2>; add.s32 %r1x, %ra1, %r1;", "%r1x", "%ra1 %r1"),
        ("tomorrow.b32 [%rd1], %r1;", "%rd1 %r1", "%rd1 %r1"),
    ] {
        let code = code(text);
        let instr = written(&code)[0];
        assert_eq!([names(&code, &instr.defs), names(&code, &instr.uses)], [defs, uses], "{text}");
    }
}

#[test]
fn only_what_is_known_to_be_harmless_may_move() {
    for (text, is_movable, can_repeat) in [
        ("add.s32 %r1, %r2, %r3;", true, true),
        ("ld.param.u64 %rd1, [p];", true, true),
        ("mov.u32 %r1, %tid.x;", true, true),
        ("mul.f32 %r1, %r2, %r3;", true, false),
        ("add.cc.u32 %r1, %r2, %r3;", false, false),
        ("addc.u32 %r1, %r2, %r3;", false, false),
        ("add.tomorrow.s32 %r1, %r2, %r3;", false, false),
        ("@%p1 add.s32 %r1, %r2, %r3;", false, false),
        ("mov.u32 %r1, %clock;", false, false),
        ("mov.u32 %r1, %warpid;", false, false),
        ("cvt.u64.u32 %rd1, %smid;", false, false),
        ("ld.global.nc.u32 %r1, [%rd1];", false, false),
        ("{ .param .b32 result; ld.param.b32 %r1, [result]; }", false, false),
        ("{ .reg .b32 t; mov.b32 t, %r1; }", false, false),
        ("mov.b32 %r1, 7; { .reg .b32 %r<2>; }", false, false),
        ("mov.u64 %rd1, table; { .reg .b32 table; }", false, false),
        ("{ mov.b32 %r1, 7; }", true, true),
    ] {
        let code = code(text);
        let instr = written(&code)[0];
        assert_eq!((instr.is_movable(true), instr.remat_cost(true).is_some()), (is_movable, can_repeat), "{text}");
    }
}

#[test]
fn each_scope_has_its_own_registers_and_labels() {
    let wait = "{ .reg .pred q; L: mbarrier.test_wait.b64 q, [%rd1], %rd2; @!q bra L; }";
    let code = code(&format!("mov.b64 %rd1, 0; mov.b64 %rd2, 0; {wait} {wait} L: ret;"));
    assert_eq!(edges(&code), [vec![1], vec![1, 2], vec![3], vec![3, 4], vec![]]);
    let guards: Vec<VReg> = code.instrs().filter_map(|instr| instr.guard).collect();
    assert!(guards[0] != guards[1] && guards.iter().all(|guard| code.confined.contains(guard.index())));
}

#[test]
fn a_nested_name_hides_one_of_a_range_until_its_scope_ends() {
    let code = code("mov.b32 %r1, 0; { .reg .b32 %r1; mov.b32 %r1, %r2; } mov.b32 %r1, 2;");
    let results: Vec<VReg> = written(&code).iter().map(|instr| instr.defs[0]).collect();
    assert!(results[0] != results[1] && results[0] == results[2]);
}

#[test]
fn an_indexed_branch_goes_to_each_label_of_its_list() {
    let code = code("mov.b32 %r1, 0; T: .branchtargets A, B; brx.idx %r1, T; A: exit; unused: B: ret;");
    assert_eq!(edges(&code), [vec![1, 2], vec![], vec![]]);
}

#[test]
fn nothing_comes_between_a_call_and_its_arguments() {
    let code = code(
        "mov.b32 %r1, 1; { .param .b32 a; .param .b32 b; .param .b32 r; st.param.b32 [b], %r1; mov.b32 %r2, 2;
         st.param.b32 [a], %r2; call.uni (r), f, (a, b); ld.param.b32 %r3, [r]; } ret;",
    );
    let holds: Vec<bool> = code.instrs().map(|instr| instr.holds_next).collect();
    assert_eq!(holds, [false, true, true, true, true, false, false]);
    assert_eq!(written(&code)[1].parameter, Some(Parameter::Argument(1)));
    assert_eq!(written(&code)[4].callee(), Some("f"));
}

#[test]
fn a_register_is_not_live_before_anything_can_have_written_it() {
    let code =
        code("setp.eq.s32 %p1, 0, 1; @%p1 mov.b32 %r2, 1; @%p1 bra L; mov.b32 %r1, 1; L: add.s32 %r3, %r1, %r2;");
    let entry = [
        "setp.eq.s32 %p1, 0, 1;",
        "// %r2 has no value yet",
        "@%p1 mov.b32 %r2, 1;",
        "// %r1 has no value yet",
        "@%p1 bra L;",
    ];
    assert_eq!(texts(&code), [&entry[..], &["mov.b32 %r1, 1;"], &["add.s32 %r3, %r1, %r2;"]]);
}

#[test]
fn a_guarded_write_in_a_loop_keeps_the_last_rounds_value() {
    let code = code("setp.eq.s32 %p1, 0, 1; L: @%p1 mov.b32 %r2, 1; @%p1 bra L;");
    assert_eq!(
        texts(&code)[..2],
        [["setp.eq.s32 %p1, 0, 1;", "// %r2 has no value yet"], ["@%p1 mov.b32 %r2, 1;", "@%p1 bra L;"]]
    );
}

#[test]
fn a_fault_has_its_line_and_column() {
    for (body, expected) in [
        ("add.s32 %r1, %r2, 1\nret;", "6:1: expected `,` or `;`"),
        ("add.s32 %r1, %r9, 1;", "5:14: `%r9` is not declared"),
        ("add.s32 %r1, , 1;", "5:14: expected an operand"),
        ("ld.b32 %r1, [%rd1;", "5:13: this bracket is never closed"),
        ("@%r1 ret;", "5:2: `%r1` is not a declared predicate"),
        ("{ L: } bra L;", "5:12: there is no label `L`"),
        ("L: L: ret;", "5:4: this scope already has a label"),
        ("{ ret } exit;", "5:7: expected `;`"),
        ("ret", "5:1: this statement has no `;`"),
        (".reg .b33 x;", "5:1: these registers have no type"),
        (".reg .b32 x<4000000000>;", "5:11: this is beyond the limit"),
        (".local .b8 x[4]\nret;", "6:1: expected `;`"),
        (".loc 1 2\nret;", "5:1: `.loc` needs"),
        ("42;", "5:1: expected an instruction"),
    ] {
        let message = Decoded::new(&function(body)).err().expect(body).to_string();
        assert!(message.starts_with(&format!("k.ptx:{expected}")), "{body}: {message}");
    }
}

fn edits(code: &Code) -> Edits {
    let blocks = code.blocks.iter().map(|block| block.instrs.iter().map(|instr| Edit::Keep(instr.id)).collect());
    Edits {
        blocks: blocks.collect(),
        optimised_out: FixedBitSet::new(),
        slab: "slab".into(),
        one_dimensional: true,
        added: Vec::new(),
    }
}

#[test]
fn keeping_every_instruction_keeps_every_byte() {
    let function = function(
        ".loc 1 2 3 // here\n/* a */ @%p1 bra L; { .reg .b32 t; mov.b32 t, 1; } // b\n.loc 1 2 3\nL: .pragma \"nounroll\";;\n ret; // c",
    );
    let code = Decoded::new(&function).unwrap().code;
    assert_eq!(function.write(&edits(&code)).unwrap().text, function.text);
}

#[test]
fn an_instruction_that_moves_takes_its_source_line_along() {
    let function = function(
        ".loc 1 10 1\n.loc 1 3 1, function_name f, inlined_at 1 10 1\nmov.b32 %r1, 1; // one\n\
         .loc 1 11 1\n{ .reg .b32 t; mov.b32 t, 2; }",
    );
    let code = Decoded::new(&function).unwrap().code;
    let mut edits = edits(&code);
    let list = &mut edits.blocks[Code::ENTRY];
    list.swap(0, 1);
    let value = code.blocks[Code::ENTRY].instrs[0].defs[0];
    list.push(Edit::Spill(Transfer { values: smallvec![value], width: Width::Narrow, offsets: smallvec![128] }));

    let text = function.write(&edits).unwrap().text;
    let words: Vec<&str> = text.split_whitespace().collect();
    let expected = ".loc 1 11 1 { .reg .b32 t; mov.b32 t, 2; } .loc 1 3 1, function_name f, inlined_at 1 10 1 \
                    mov.b32 %r1, 1; // one st.volatile.shared.b32 [%spill2+128], %r1; }";
    assert!(words.join(" ").ends_with(expected), "{text}");
}
