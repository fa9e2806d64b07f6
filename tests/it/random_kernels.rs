//! Seeded CUDA kernels: values of every width, updated in loops, branches, jumps and calls that depend on the data.

use std::fmt::Write;

use fastrand::Rng;
use serde_json::Value;

use crate::common::*;
use crate::host_reference::{ROOT, with_host_reference};

const KERNELS: u64 = 200;
const TYPES: [&str; 6] = ["unsigned", "unsigned", "unsigned long long", "unsigned short", "bool", "float"];
const BUFFERS: &str = "const unsigned long long *in, unsigned long long *out";

/// Floats hold small integers, so that every operation on them is exact.
fn cast(kind: &str, value: String) -> String {
    match kind {
        "float" => format!("float(unsigned({value}) & 1023)"),
        "bool" => format!("(({value}) & 4) != 0"),
        _ => value,
    }
}

/// From `t` and `salt` to `sum`. It may call the functions below `callees`.
fn body(rng: &mut Rng, callees: usize) -> String {
    let types: Vec<&str> = (0..rng.usize(36..56)).map(|_| TYPES[rng.usize(..TYPES.len())]).collect();
    let int =
        |index: usize| if types[index].ends_with("long") { format!("v{index}") } else { format!("unsigned(v{index})") };
    let mut text = "unsigned fuel = 3; int i0 = 0, i1 = 0, i2 = 0;\n".to_owned();
    for (index, kind) in types.iter().enumerate() {
        writeln!(text, "{kind} v{index} = {};", cast(kind, format!("in[t + {}] + salt", 7 * index))).unwrap();
    }
    let (mut open, statements) = (0, rng.usize(20..60));
    for line in 0..statements {
        let [target, left, right] = [(); 3].map(|()| rng.usize(..types.len()));
        let (a, b, c) = (int(target), int(left), int(right));
        let assign = |value| format!("v{target} = {};", cast(types[target], value));
        let (statement, nesting) = match rng.u8(..14) {
            0 if open < 3 => (format!("if ({a} & 1) {{"), 1),
            1 if open < 3 => (format!("_Pragma(\"nounroll\") for (i{open} = {a} % 3; i{open} > 0; i{open}--) {{"), 1),
            2 | 3 if open > 0 => ("}".into(), -1),
            4 => (format!("if (fuel > 0 && ({a} & 2)) {{ fuel--; goto l{}; }}", rng.usize(..statements)), 0),
            5 => (format!("out[t + 96 * (1 + {line} % 4)] = {a};"), 0),
            6 if callees > 0 => (assign(format!("f{}(in, out, t, {b})", rng.usize(..callees))), 0),
            _ => (assign(format!("{b} * 3 {} ({c} >> {})", ["+", "^", "-", "*"][rng.usize(..4)], rng.u8(..9))), 0),
        };
        open += nesting;
        writeln!(text, "{statement}\nl{line}:;").unwrap();
    }
    text += &format!("{}unsigned long long sum = 0;\n", "}".repeat(open as usize));
    (0..types.len()).for_each(|index| writeln!(text, "sum = (sum ^ sum >> 29) * 33 + {};", int(index)).unwrap());
    text
}

fn source(seed: u64, callees: usize) -> String {
    let mut rng = Rng::with_seed(seed);
    let mut text = format!("#include \"{ROOT}/examples/cuda_lite.h\"\n");
    for callee in 0..callees {
        // One that is not static is copied for the kernel.
        let linkage = if rng.bool() { "static" } else { "" };
        let head = format!("unsigned long long f{callee}({BUFFERS}, unsigned t, unsigned long long salt)");
        writeln!(text, "{linkage} __device__ __noinline__ {head} {{\n{}return sum;\n}}", body(&mut rng, callee))
            .unwrap();
    }
    let thread = "((blockIdx.x * blockDim.z + threadIdx.z) * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x";
    let body = body(&mut rng, callees);
    text + &format!(
        "extern \"C\" __global__ void k{seed}({BUFFERS}) {{\nunsigned t = {thread}, salt = 0;\n{body}out[t] = sum;\n}}\n"
    )
}

/// Writes the sources, and returns their part of a manifest.
pub fn write(scratch: &Scratch, callees: impl Fn(u64) -> usize) -> String {
    let entry = |seed| {
        let source = scratch.write(&format!("k{seed}.cu"), source(seed, callees(seed)));
        let block = ["48", "[8, 6]", "[4, 3, 4]"][seed as usize % 3];
        format!(
            "[[kernel]]\nname = 'k{seed}'\nsource = '{source}'\ngrid = 2\nblock = {block}\nargs = [{{ buffer = 'in' }}, {{ buffer = 'out' }}]\n\
             buffers.in = {{ type = 'u64', count = 512, fill = 'random', seed = {seed} }}\nbuffers.out = {{ type = 'u64', count = 480, output = true }}\n"
        )
    };
    (0..KERNELS).map(entry).collect()
}

#[track_caller]
pub fn assert_demoted_and_right(scratch: &Scratch, out: &str, runs: &[Value]) {
    let demoted = runs.iter().filter(|run| run["variant"] == "shared" && run["static_shared"].as_u64() > Some(0));
    assert_eq!(demoted.count() as u64, KERNELS);
    for (name, host, device) in with_host_reference(out, runs, |name| scratch.path(&format!("{name}.cu"))) {
        assert!(host == device, "{name}");
    }
}
