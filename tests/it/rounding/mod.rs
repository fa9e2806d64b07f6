//! These tests compare the formulas in ptxas's machine code, where products have several readers.
//!
//! `src/target/nvptx/tests/rounding.rs` finds which pairs of instructions ptxas folds. The experiment here finds what it
//! chooses by when a product could go into several sums.

mod formulas;

use fastrand::Rng;

use crate::common::*;
use crate::execution::keep;

/// ptxas makes a branch of this, and may merge several of those into one.
const BRANCH: &str = "@%first red.global.add.u32 [%at], %t;\n";

/// Values are numbered: the inputs first, and then the result of each instruction.
#[derive(Clone)]
struct Instruction {
    opcode: &'static str,
    result: usize,
    inputs: Vec<usize>,
}

#[derive(Clone)]
struct Kernel {
    kind: &'static str,
    inputs: usize,
    instructions: Vec<Instruction>,
    /// The results that ptxas may fuse into a sum.
    products: Vec<usize>,
    outputs: Vec<usize>,
}

impl Kernel {
    /// Makes sums that compete for a few recent products. Some instructions repeat an earlier one.
    fn random(rng: &mut Rng, inputs: usize, length: usize, has_branches: bool) -> Self {
        let kind = if rng.u8(..3) == 0 { "f64" } else { "f32" };
        let mut others: Vec<usize> = (0..inputs).collect();
        let mut products: Vec<usize> = Vec::new();
        let mut instructions: Vec<Instruction> = Vec::new();
        for result in inputs..inputs + length {
            // Mostly inputs, since a formula's text doubles with each level.
            let other =
                |rng: &mut Rng| if rng.u8(..4) > 0 { rng.usize(..inputs) } else { others[rng.usize(..others.len())] };
            let recent = |rng: &mut Rng| match products.iter().rev().nth(rng.usize(..8)) {
                Some(&product) => product,
                None => other(rng),
            };
            let (opcode, inputs) = match rng.u8(..20) {
                0..7 => ("mul", vec![other(rng), other(rng)]),
                7..11 => ("add", vec![recent(rng), recent(rng)]),
                11..15 => ("sub", vec![recent(rng), recent(rng)]),
                15 => ("fma.rn", vec![recent(rng), other(rng), recent(rng)]),
                16 if rng.bool() && has_branches => (BRANCH, Vec::new()),
                16 if kind == "f32" => ("neg", vec![recent(rng)]),
                17.. if !instructions.is_empty() => {
                    let twin = &instructions[rng.usize(..instructions.len())];
                    (if twin.opcode == "mul" && rng.u8(..4) == 0 { "mul.rn" } else { twin.opcode }, twin.inputs.clone())
                }
                _ => ("add.rn", vec![recent(rng), other(rng)]),
            };
            let is_product = opcode == "mul" || (opcode == "neg" && products.contains(&inputs[0]));
            if opcode != BRANCH {
                if is_product { &mut products } else { &mut others }.push(result);
            }
            instructions.push(Instruction { opcode, result, inputs });
        }
        let is_read = |value| instructions.iter().any(|reader| reader.inputs.contains(value));
        let results = instructions.iter().filter(|one| one.opcode != BRANCH).map(|one| &one.result);
        let mut outputs: Vec<usize> = results.filter(|result| !is_read(result) || rng.u8(..8) == 0).copied().collect();
        rng.shuffle(&mut outputs);
        Self { kind, inputs, instructions, products, outputs }
    }

    /// Returns the kernel in a random order, in which the readers of products may keep theirs.
    fn shuffled(&self, rng: &mut Rng, keeps_readers: bool) -> Self {
        let is_kept = |one: &Instruction| keeps_readers && one.inputs.iter().any(|input| self.products.contains(input));
        let mut left = self.instructions.clone();
        let mut instructions = Vec::new();
        while !left.is_empty() {
            let position = rng.usize(..left.len());
            let chosen = &left[position];
            let must_wait = |earlier: &Instruction| {
                chosen.inputs.contains(&earlier.result) || (is_kept(chosen) && is_kept(earlier))
            };
            if !left[..position].iter().any(must_wait) {
                instructions.push(left.remove(position));
            }
        }
        Self { instructions, ..self.clone() }
    }

    fn has_twins(&self) -> bool {
        let key =
            |one: &Instruction| (one.inputs.iter().min().copied(), one.inputs.iter().max().copied(), &one.opcode[..3]);
        let keys: std::collections::BTreeSet<_> = self.instructions.iter().map(key).collect();
        keys.len() < self.instructions.len()
    }

    fn entry(&self, number: usize) -> String {
        let Self { kind, inputs, .. } = self;
        let mut text = format!(
            ".visible .entry k{number}(.param .u64 data) {{\n.reg .{kind} %v<{}>; .reg .b32 %t; .reg .b64 %at, %step; .reg .pred %first;
            ld.param.u64 %at, [data]; mov.u32 %t, %tid.x; mul.wide.u32 %step, %t, 8; add.s64 %at, %at, %step;
            setp.eq.u32 %first, %t, 0;\n",
            inputs + self.instructions.len()
        );
        for input in 0..*inputs {
            text += &format!("ld.volatile.global.{kind} %v{input}, [%at+{}];\n", 1024 * input);
        }
        for Instruction { opcode, result, inputs } in &self.instructions {
            let inputs: String = inputs.iter().map(|input| format!(", %v{input}")).collect();
            text +=
                &if *opcode == BRANCH { BRANCH.to_owned() } else { format!("{opcode}.{kind} %v{result}{inputs};\n") };
        }
        for (place, output) in self.outputs.iter().enumerate() {
            text += &format!("st.volatile.global.{kind} [%at+{}], %v{output};\n", 1024 * place);
        }
        text + "ret;\n}\n"
    }
}

fn module(kernels: &[Kernel]) -> String {
    let entries: String = kernels.iter().enumerate().map(|(number, kernel)| kernel.entry(number)).collect();
    format!(".version 8.7\n.target sm_80\n.address_size 64\n{entries}")
}

/// Returns the first pair of formulas that differ, for each kernel that has one.
fn differences(before: &str, after: &str) -> Vec<String> {
    let bodies = |kernel: &str| 1 + between(after, &format!(".entry {kernel}("), ".entry").matches("pmevent").count();
    let (before, after) = (formulas::of_kernels(before), formulas::of_kernels(after));
    assert!(before.keys().eq(after.keys()));
    let mut differences = Vec::new();
    for ((name, old), new) in before.iter().zip(after.values()) {
        let old = old.iter().cycle().take(old.len() * bodies(name));
        assert_eq!(old.clone().count(), new.len());
        differences
            .extend(old.zip(new).find(|(old, new)| old != new).map(|(old, new)| format!("{name}: {old} is {new}")));
    }
    differences
}

#[test]
fn the_order_of_the_readers_alone_decides_which_product_is_fused_needs_ptxas() {
    let mut rng = Rng::with_seed(1);
    let random = std::iter::repeat_with(|| Kernel::random(&mut rng, 10, 20, false));
    let kernels: Vec<Kernel> = random.filter(|kernel| !kernel.has_twins()).take(150).collect();
    let mut shuffled = |keeps_readers| {
        module(&kernels.iter().map(|kernel| kernel.shuffled(&mut rng, keeps_readers)).collect::<Vec<_>>())
    };
    assert_eq!(differences(&module(&kernels), &shuffled(true)), [""; 0]);
    assert!(differences(&module(&kernels), &shuffled(false)).len() > 3);
}

#[test]
fn shared_products_keep_their_formulas_under_a_cap_needs_ptxas() {
    let case = read("tests/cases/rewrite/shared_products.ptx");
    for how in ["--max-regs 32", "--max-regs 32 --strategy demote", "--max-regs 24 --strategy demote"] {
        let built = Built::new(&case, &format!("--block 128 {how}"));
        assert_eq!(differences(&case, &built.ptx), [""; 0], "{how}");
    }
}

/// Asserts that `flags` leave the formulas of random kernels as they are, and that many of those get a slab.
fn keep_their_formulas(usual_count: usize, has_branches: bool, flags: &str) {
    let mut rng = Rng::with_seed(2);
    let count = std::env::var("REGROOM_KERNELS").map_or(usual_count, |count| count.parse().unwrap());
    let original = module(&(0..count).map(|_| Kernel::random(&mut rng, 24, 70, has_branches)).collect::<Vec<_>>());
    let rewritten = pipe(REGROOM, flags, &original).ok();
    let slabs = rewritten.matches(".shared .align").count();
    println!("{slabs} of {count} kernels have a slab");
    assert!(4 * slabs > count);

    let differences = differences(&original, &rewritten);
    let files = || [keep(&original, "original formulas"), keep(&rewritten, "rewritten formulas")];
    assert!(differences.is_empty(), "{:?}: {differences:#?}", files());
}

#[test]
fn a_plan_keeps_the_formulas_of_random_kernels_needs_ptxas() {
    let scratch = Scratch::new();
    for (key, cap, build) in [("block", 64, "demote to 12"), ("usual_block", 40, "demote to 30 + recompute + pack")] {
        let settings = format!("version = 1\n[[kernel]]\nmatch = '*'\n{key} = 64\nmax_regs = {cap}\nbuild = '{build}'");
        let settings = scratch.write("regroom.toml", settings);
        keep_their_formulas(40, false, &format!("compile - -o - --ptxas none --config {settings}"));
    }
}

#[test]
fn the_search_keeps_the_formulas_where_products_cross_branches_needs_ptxas() {
    for (count, block) in [(24, "block"), (40, "usual-block")] {
        let goal = format!("--regroom-{block} 64 --regroom-max-regs 24 --regroom-strategy demote");
        keep_their_formulas(count, true, &format!("ptxas -arch=sm_80 - --regroom-emit-ptx - {goal}"));
    }
}

#[test]
fn a_build_that_unrolls_otherwise_is_ruled_out_where_a_product_crosses_the_loop_needs_ptxas() {
    let each = |line: fn(usize) -> String| (0..40).map(line).collect::<String>();
    let kernel = |mode: &str| {
        format!(
            ".version 8.7\n.target sm_80\n.address_size 64\n.visible .entry k(.param .u64 data, .param .u32 rounds) {{
            .reg .f32 %c<40>, %x, %product, %sum; .reg .b32 %t, %left; .reg .b64 %at; .reg .pred %more;
            ld.param.u64 %at, [data]; ld.param.u32 %left, [rounds]; mov.u32 %t, %tid.x; mad.wide.u32 %at, %t, 4, %at;\n{}
            mov.f32 %sum, %c0; mov.f32 %product, %c1; mov.u32 %t, 0;
            again: add.f32 %sum, %sum, %product; ld.volatile.global.f32 %x, [%at];\n{}
            mul{mode}.f32 %product, %x, %c0; add.u32 %t, %t, 1; setp.lt.u32 %more, %t, %left; @%more bra again;
            st.global.f32 [%at], %sum; ret; }}\n",
            each(|value| format!("ld.volatile.global.f32 %c{value}, [%at+{}];\n", 512 * value)),
            each(|value| format!("fma.rn.f32 %x, %x, %x, %c{value};\n")),
        )
    };
    let sums = |ptx: &str| ["FADD", "FFMA"].map(|opcode| disassembled(ptx, "").matches(opcode).count());
    let goal = "--block 128 --max-regs 24";

    let (open, rounded) = (kernel(""), kernel(".rn"));
    assert_ne!(sums(&Built::new(&rounded, &format!("{goal} --strategy demote")).ptx), sums(&rounded));
    for how in ["", "--ptxas none"] {
        let built = Built::new(&open, &format!("{goal} {how}"));
        assert!(built.log.contains("rounding"), "{}", built.log);
        assert_eq!(sums(&built.ptx), sums(&open), "{}", built.log);
    }
}
