//! Puts a store and a load between floating-point instructions, and looks at what that does to the machine code.

use std::collections::BTreeMap;
use std::process::Command;

use rayon::prelude::*;
use regex::Regex;

use super::tools::{nvidia, output_of};
use crate::code::rounding::{Rounding, Roundings};
use crate::code::{Language, Op};
use crate::mir::Module;
use crate::target::Target;
use crate::{code, ptx};

/// This GPU has every instruction below.
const GPU: &str = "sm_100";

/// An instruction that writes `D` and reads some of `X`, `Y` and `Z`. The value under test arrives in `X`.
#[derive(Clone, Debug)]
struct Operation {
    text: String,
    result: &'static str,
    input: &'static str,
}

impl Operation {
    fn role(&self) -> Rounding {
        role_of(&self.text)
    }

    /// ptxas folds these into their neighbours all the time, but they round nothing.
    fn is_exact(&self) -> bool {
        ["neg.", "abs.", "cvt.ftz.f32.f32", "cvt.f32.f32"].iter().any(|start| self.text.starts_with(start))
    }

    fn with(&self, result: &str, input: &str) -> String {
        let other = bits(self.input);
        let text = self.text.replace(" D,", &format!(" {result},")).replace(" X", &format!(" {input}"));
        text.replace(" Y", &format!(" y{other}")).replace(" Z", &format!(" z{other}")) + ";\n"
    }
}

fn role_of(assembly: &str) -> Rounding {
    Roundings::of_assembly(&ptx::instructions(assembly)).of_variables
}

fn bits(kind: &str) -> u32 {
    match kind {
        "f16" | "bf16" => 16,
        "f64" | "f32x2" => 64,
        _ => 32,
    }
}

/// The floating-point instructions of the PTX manual, with the operands and constants that could make a difference.
fn operations() -> Vec<Operation> {
    const HALVES: &[&str] = &["f16", "f16x2"];
    const BFLOATS: &[&str] = &["bf16", "bf16x2"];
    const WIDE: &[&str] = &["f32", "f64"];
    #[rustfmt::skip]
    let table: &[(&[&'static str], &str, &[&str])] = &[
        (WIDE, "add add.rn sub mul mul.rn mul.rz min max copysign div.rn", &["X, Y"]),
        (WIDE, "neg abs rcp.rn sqrt.rn rsqrt.approx rsqrt.approx.ftz rcp.approx.ftz", &["X"]),
        (WIDE, "fma.rn", &["X, Y, Z", "Y, Z, X"]),
        (WIDE, "selp", &["X, Y, p"]),
        (&["f32"], "add.ftz add.sat sub.ftz mul.ftz mul.sat", &["X, Y"]),
        (&["f32"], "add mul", &["X, X", "X, 1.3"]),
        (&["f32"], "mul mul.rn div.approx", &["X, 1.0", "X, 0.5"]),
        (&["f32"], "div.approx div.approx.ftz div.full div.full.ftz", &["X, Y", "Y, X", "1.0, X", "X, 1.3"]),
        (&["f32"], "div.rn", &["Y, X"]),
        (&["f32"], "fma.rn mad.rn", &["X, 1.0, Z", "X, Y, 0f80000000"]),
        (&["f32"], "rcp.approx sqrt.approx sqrt.approx.ftz tanh.approx ex2.approx ex2.approx.ftz", &["X"]),
        (&["f32"], "sin.approx sin.approx.ftz cos.approx cos.approx.ftz lg2.approx lg2.approx.ftz", &["X"]),
        (&["f32"], "cvt.f32 cvt.ftz.f32 cvt.sat.f32 cvt.rni.f32", &["X"]),
        (HALVES, "add add.rn sub mul mul.rn min", &["X, Y"]),
        (HALVES, "neg abs ex2.approx tanh.approx", &["X"]),
        (&["f16", "f16x2", "bf16", "bf16x2"], "fma.rn fma.rn.relu", &["X, Y, Z", "Y, Z, X"]),
        (BFLOATS, "add add.rn sub mul mul.rn min", &["X, Y"]),
        (BFLOATS, "neg abs ex2.approx.ftz tanh.approx", &["X"]),
        (&["f32x2"], "add add.rn sub mul mul.rn", &["X, Y"]),
        (&["f32x2"], "fma.rn", &["X, Y, Z", "Y, Z, X"]),
    ];
    let mut all = Vec::new();
    for &(kinds, mnemonics, forms) in table {
        for &kind in kinds {
            for mnemonic in mnemonics.split(' ') {
                for form in forms {
                    all.push(Operation { text: format!("{mnemonic}.{kind} D, {form}"), result: kind, input: kind });
                }
            }
        }
    }
    for (mode, result, input) in [
        ("", "f64", "f32"),
        (".rn", "f32", "f64"),
        ("", "f32", "f16"),
        (".rn", "f16", "f32"),
        ("", "f32", "bf16"),
        (".rn", "bf16", "f32"),
        (".rn", "f32", "s32"),
        (".rzi", "s32", "f32"),
    ] {
        all.push(Operation { text: format!("cvt{mode}.{result}.{input} D, X"), result, input });
    }
    all
}

/// Each operation feeds the next. With `is_cut`, the first one's result goes through shared memory on its way.
fn chain(operations: &[&Operation], is_cut: bool) -> String {
    let mut text = String::new();
    let mut value = format!("x{}", bits(operations[0].input));
    text += &format!("ld.volatile.global.b{} {value}, [address];\n", bits(operations[0].input));
    for (index, operation) in operations.iter().enumerate() {
        let input = bits(operation.input);
        let width = bits(operation.result);
        for (mark, other) in [(" Y", "y"), (" Z", "z")] {
            if operation.text.contains(mark) {
                text += &format!("ld.volatile.global.b{input} {other}{input}, [address];\n");
            }
        }
        let result = format!("d{width}");
        text += &operation.with(&result, &value);
        if is_cut && index == 0 {
            text += &format!("st.volatile.shared.b{width} [slot], {result};\n");
            text += &format!("ld.volatile.shared.b{width} {result}, [slot];\n");
        }
        value = result;
    }
    text + &format!("st.volatile.global.b{} [address], {value};\n", &value[1..])
}

fn disassembled(ptx: &str) -> String {
    let folder = tempfile::tempdir().unwrap();
    let source = folder.path().join("k.ptx");
    let binary = folder.path().join("k.cubin");
    std::fs::write(&source, ptx).unwrap();
    output_of(Command::new(nvidia("bin/ptxas")).arg(format!("-arch={GPU}")).arg(source).arg("-o").arg(&binary));
    output_of(Command::new(nvidia("bin/nvdisasm")).args(["-c", "-ndf"]).arg(binary))
}

/// The machine instructions of a kernel that has these chains, counting those in which a folding would show.
fn machine_code(chains: &[Vec<&Operation>], is_cut: bool) -> BTreeMap<String, usize> {
    let mut ptx = format!(".version 8.8\n.target {GPU}\n.address_size 64\n.entry k(.param .u64 base) {{\n");
    for width in [16, 32, 64] {
        ptx += &format!(".reg .b{width} d{width}, x{width}, y{width}, z{width};\n");
    }
    ptx += ".reg .b64 address; .reg .pred p; .shared .align 8 .b8 slot[8];
        ld.param.u64 address, [base]; mov.u32 x32, %tid.x; mad.wide.u32 address, x32, 8, address;
        setp.eq.u32 p, x32, 0;\n";
    ptx.extend(chains.iter().map(|operations| chain(operations, is_cut)));
    let sass = disassembled(&(ptx + "ret; }"));

    let telling =
        Regex::new(r"\b(FFMA2?|DFMA|MUFU|FMUL\S*\.[MD][248]|H(?:FMA|MUL|ADD)2)(\.\S+)? R\d+, ([^;]*)").unwrap();
    let mut counts = BTreeMap::new();
    for found in telling.captures_iter(&sass) {
        // ptxas also uses the half-precision unit to move a constant, or to widen a half.
        if found[3].starts_with("-RZ, RZ") || found.get(2).is_some_and(|kind| kind.as_str() == ".F32") {
            continue;
        }
        let name = if found[1].starts_with('H') { "half" } else { &found[1] };
        *counts.entry(name.to_owned()).or_default() += 1;
    }
    counts
}

/// The chains whose machine code depends on the cut. They share a kernel, which is halved until the culprits are found.
fn changed_by_a_cut(chains: &[Vec<&Operation>]) -> Vec<String> {
    if machine_code(chains, false) == machine_code(chains, true) {
        return Vec::new();
    }
    if let [only] = chains {
        return vec![only.iter().map(|operation| &*operation.text).collect::<Vec<_>>().join("; ")];
    }
    let (left, right) = chains.split_at(chains.len() / 2);
    [changed_by_a_cut(left), changed_by_a_cut(right)].concat()
}

fn find<'a>(all: &'a [Operation], text: &str) -> &'a Operation {
    all.iter().find(|operation| operation.text == text).unwrap()
}

fn is_pinned(producer: Rounding, consumer: Rounding) -> bool {
    (producer.product.yields && consumer.product.absorbs) || (producer.reciprocal.yields && consumer.reciprocal.absorbs)
}

#[test]
fn a_store_and_a_load_change_nothing_where_a_plan_may_put_them_needs_ptxas() {
    let all = operations();
    let mut chains = Vec::new();
    for producer in all.iter().filter(|operation| !operation.is_exact()) {
        for consumer in all.iter().filter(|consumer| consumer.input == producer.result) {
            if !consumer.is_exact() && !is_pinned(producer.role(), consumer.role()) {
                chains.push(vec![producer, consumer]);
            }
        }
    }
    // A third instruction in between must not let a product through to a sum, unless it is known to.
    let product = find(&all, "mul.f32 D, X, Y");
    let sum = find(&all, "add.f32 D, X, Y");
    for middle in all.iter().filter(|middle| middle.input == "f32" && middle.result == "f32") {
        if !middle.role().passes_on && !middle.role().product.absorbs {
            chains.push(vec![product, middle, sum]);
        }
    }
    assert!(chains.len() > 5000);
    let changed: Vec<String> = chains.par_chunks(100).flat_map(changed_by_a_cut).collect();
    assert!(changed.is_empty(), "ptxas folds these:\n{}", changed.join("\n"));
}

#[test]
fn the_experiment_sees_each_kind_of_folding_needs_ptxas() {
    let all = operations();
    for texts in [
        ["div.approx.f32 D, X, Y", "add.f32 D, X, Y"],
        ["mul.f16x2 D, X, Y", "sub.f16x2 D, X, Y"],
        ["mul.f32 D, X, Y", "mul.rn.f32 D, X, 0.5"],
        ["ex2.approx.ftz.f32 D, X", "rcp.approx.ftz.f32 D, X"],
    ] {
        let pair = texts.map(|text| find(&all, text));
        assert!(is_pinned(pair[0].role(), pair[1].role()), "{texts:?}");
        assert_eq!(changed_by_a_cut(&[pair.to_vec()]).len(), 1, "{texts:?}");
    }
}

/// Returns the statements across which ptxas does not fuse a product into a sum.
fn separating(statements: &[String]) -> Vec<&String> {
    let mut ptx = format!(".version 8.8\n.target {GPU}\n.address_size 64\n");
    for (index, statement) in statements.iter().enumerate() {
        ptx += &format!(".entry k{index}(.param .u64 base) {{\n");
        let mut loads = String::new();
        let mut stores = String::new();
        for width in [16, 32, 64] {
            ptx += &format!(".reg .b{width} d{width}, x{width}, y{width}, z{width};\n");
            loads.extend(
                ["d", "x", "y", "z"].map(|name| format!("ld.volatile.global.b{width} {name}{width}, [address];\n")),
            );
            stores += &format!("st.volatile.global.b{width} [address], d{width};\n");
        }
        // Its constant makes the sum stand out in the machine code.
        ptx += &format!(
            ".reg .b64 address; .reg .f32 a, b; .reg .pred p; ld.param.u64 address, [base]; {loads}
            setp.eq.u32 p, x32, 0; ld.volatile.global.f32 a, [address]; ld.volatile.global.f32 b, [address];
            mul.f32 a, a, b; {statement} add.f32 a, a, 1234.0; st.volatile.global.f32 [address], a; {stores} ret; }}\n"
        );
    }
    let sass = disassembled(&ptx);
    let is_fused = |index: usize| {
        let code = sass.split(&format!("\n.text.k{index}:")).nth(1).unwrap().split("\n.text.").next().unwrap();
        !code.lines().any(|line| line.contains("FADD") && line.contains("1234"))
    };
    statements.iter().enumerate().filter(|&(index, _)| !is_fused(index)).map(|(_, statement)| statement).collect()
}

#[test]
fn only_what_may_branch_keeps_a_product_from_its_sum_needs_ptxas() {
    let others = "div.u32 d32, x32, y32; div.s64 d64, x64, y64; rem.u64 d64, x64, y64; bfind.u64 d32, x64; clz.b64 d32, x64; \
        popc.b64 d32, x64; brev.b64 d64, x64; bfe.s64 d64, x64, x32, y32; bfi.b64 d64, x64, y64, x32, y32; \
        mul.hi.u64 d64, x64, y64; cvt.rzi.s64.f64 d64, x64; cvt.rn.f64.u64 d64, x64; cvt.rn.bf16.f64 d16, x64; \
        cvt.rn.f16.f64 d16, x64; dp4a.u32.u32 d32, x32, y32, z32; ld.b32 d32, [x64]; st.local.b32 [x64], x32; \
        ld.acquire.gpu.global.b32 d32, [x64]; st.release.sys.b32 [x64], x32; red.add.noftz.f16 [x64], x16; \
        red.shared.add.f64 [x32], x64; @p st.global.b32 [x64], x32; @p ld.shared.b32 d32, [x32]; membar.gl;";
    let floats = operations().into_iter().map(|operation| {
        operation.with(&format!("d{}", bits(operation.result)), &format!("x{}", bits(operation.input)))
    });
    let statements: Vec<String> = floats.chain(others.split_inclusive(';').map(String::from)).collect();

    let separating = separating(&statements);
    assert!(separating.len() > 5, "{separating:?}");
    for statement in separating {
        let registers = ".reg .b16 d16, x16, y16; .reg .b32 d32, x32, y32; .reg .b64 d64, x64, y64; .reg .pred p;";
        let module = ptx::Module::parse(
            "k.ptx",
            format!(".version 8.8\n.target {GPU}\n.entry k() {{ {registers} {statement} ret; }}").as_bytes(),
        );
        let code = module.unwrap().functions[0].read_back().unwrap();
        assert!(code.instrs().find(|instr| instr.op != Op::Undefine).unwrap().may_branch(), "{statement}");
    }
}

#[test]
fn each_opcode_has_the_role_of_the_ptx_that_llc_prints_for_it() {
    let mut operations = Vec::new();
    for kind in ["half", "<2 x half>", "bfloat", "<2 x bfloat>", "float", "<2 x float>", "double"] {
        for operation in ["fadd", "fsub", "fmul", "fadd contract", "fsub contract", "fmul contract"] {
            operations.push((kind, format!("{operation} {kind} %x, %y")));
        }
        operations.push((kind, format!("fneg {kind} %x")));
    }
    for kind in ["float", "double"] {
        for operands in ["%x, %y", "1.0, %y", "%x, 3.0"] {
            for operation in ["fmul", "fdiv", "fdiv afn"] {
                operations.push((kind, format!("{operation} {kind} {operands}")));
            }
        }
    }
    for name in ["div.approx.f", "div.approx.ftz.f", "div.full", "div.full.ftz", "div.rn.f", "mul.rz.f", "add.rm.f"] {
        operations.push(("float", format!("call float @llvm.nvvm.{name}(float %x, float %y)")));
    }
    let unary = "rcp.approx.ftz.f rcp.rn.f ex2.approx.f32 ex2.approx.ftz.f32 lg2.approx.f sin.approx.f cos.approx.f \
        sqrt.approx.f sqrt.rn.f rsqrt.approx.f saturate.f fabs.f32";
    for name in unary.split(' ') {
        operations.push(("float", format!("call float @llvm.nvvm.{name}(float %x)")));
    }
    let mut ir = String::new();
    for (index, (kind, operation)) in operations.iter().enumerate() {
        ir += &format!("define {kind} @f{index}({kind} %x, {kind} %y) {{ %d = {operation}\n ret {kind} %d }}\n");
    }
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("m.ll"), ir).unwrap();

    for precision in 0..3 {
        let llc = |more: &[&str]| {
            let flags = ["-mtriple=nvptx64", "-mcpu=sm_100", &format!("-nvptx-prec-divf32={precision}"), "-o", "-"];
            output_of(Command::new("llc-22").current_dir(folder.path()).arg("m.ll").args(flags).args(more))
        };
        let ptx = llc(&[]);
        let mir = Module::parse(&llc(&["-stop-after=stack-frame-layout"])).unwrap();
        let bodies: Vec<&str> = ptx.split("// %bb.0:").skip(1).collect();
        assert_eq!([bodies.len(), mir.functions().len()], [operations.len(); 2]);
        for (function, body) in mir.functions().iter().zip(bodies) {
            let lines: Vec<&str> = body.lines().skip(1).take_while(|line| !line.contains("End function")).collect();
            let code = code::mir::decode(function, Target::Nvptx).unwrap();
            assert_eq!(lines.len(), code.instrs().count(), "{body}");
            for (instr, line) in code.instrs().zip(lines) {
                let ours = instr.roundings.of_variables;
                let printed = role_of(line);
                assert_eq!((ours.product, ours.reciprocal), (printed.product, printed.reciprocal), "{instr}: {line}");
                assert!(ours.passes_on || !printed.passes_on, "{instr}: {line}");
                assert!(instr.may_branch() || !printed.may_branch, "{instr}: {line}");
            }
        }
    }
}
