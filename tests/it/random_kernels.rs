//! This module generates seeded CUDA kernels. They update values of every width in loops, branches, jumps and calls
//! that depend on the data.

use std::fmt::Write;

use fastrand::Rng;
use serde_json::Value;

use crate::common::*;
use crate::host_reference::{ROOT, with_host_reference};

pub const KERNELS: u64 = 200;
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

/// Returns the variable `v{index}` as an unsigned integer.
fn as_integer(types: &[&str], index: usize) -> String {
    if types[index].ends_with("long") { format!("v{index}") } else { format!("unsigned(v{index})") }
}

/// Returns code that computes `sum` from `t` and `salt`. It may call the functions numbered below `callees`.
fn body(rng: &mut Rng, callees: usize) -> String {
    let types: Vec<&str> = (0..rng.usize(36..56)).map(|_| TYPES[rng.usize(..TYPES.len())]).collect();

    // Every `goto` burns fuel, so that the kernel ends.
    let mut text = "unsigned fuel = 3; int i0 = 0, i1 = 0, i2 = 0;\n".to_owned();
    for (index, kind) in types.iter().enumerate() {
        writeln!(text, "{kind} v{index} = {};", cast(kind, format!("in[t + {}] + salt", 7 * index))).unwrap();
    }

    text += &statements(rng, &types, callees);

    text += "unsigned long long sum = 0;\n";
    for index in 0..types.len() {
        writeln!(text, "sum = (sum ^ sum >> 29) * 33 + {};", as_integer(&types, index)).unwrap();
    }
    text
}

/// Returns random statements on variables of these types. A label follows each one.
fn statements(rng: &mut Rng, types: &[&str], callees: usize) -> String {
    let count = rng.usize(20..60);
    let mut text = String::new();
    let mut depth = 0;
    for line in 0..count {
        let target = rng.usize(..types.len());
        let old = as_integer(types, target);
        let left = as_integer(types, rng.usize(..types.len()));
        let right = as_integer(types, rng.usize(..types.len()));
        let assign = |value| format!("v{target} = {};", cast(types[target], value));

        let statement = match rng.u8(..14) {
            0 if depth < 3 => {
                depth += 1;
                format!("if ({old} & 1) {{")
            }
            1 if depth < 3 => {
                let counter = format!("i{depth}");
                depth += 1;
                format!("_Pragma(\"nounroll\") for ({counter} = {old} % 3; {counter} > 0; {counter}--) {{")
            }
            2 | 3 if depth > 0 => {
                depth -= 1;
                "}".to_owned()
            }
            4 => format!("if (fuel > 0 && ({old} & 2)) {{ fuel--; goto l{}; }}", rng.usize(..count)),
            5 => format!("out[t + 96 * (1 + {line} % 4)] = {old};"),
            6 if callees > 0 => assign(format!("f{}(in, out, t, {left})", rng.usize(..callees))),
            _ => {
                let operator = ["+", "^", "-", "*"][rng.usize(..4)];
                assign(format!("{left} * 3 {operator} ({right} >> {})", rng.u8(..9)))
            }
        };
        writeln!(text, "{statement}\nl{line}:;").unwrap();
    }
    text + &"}".repeat(depth)
}

fn source(seed: u64, callees: usize) -> String {
    let mut rng = Rng::with_seed(seed);
    let mut text = format!("#include \"{ROOT}/examples/cuda_lite.h\"\n");
    for callee in 0..callees {
        // Demotion copies a callee that is not static, and rewrites the others in place.
        let linkage = if rng.bool() { "static" } else { "" };
        let head = format!("unsigned long long f{callee}({BUFFERS}, unsigned t, unsigned long long salt)");
        writeln!(text, "{linkage} __device__ __noinline__ {head} {{\n{}return sum;\n}}", body(&mut rng, callee))
            .unwrap();
    }

    let thread = "((blockIdx.x * blockDim.z + threadIdx.z) * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x";
    let body = body(&mut rng, callees);
    writeln!(text, "extern \"C\" __global__ void k{seed}({BUFFERS}) {{").unwrap();
    writeln!(text, "unsigned t = {thread}, salt = 0;\n{body}out[t] = sum;\n}}").unwrap();
    text
}

/// Writes `count` sources, and returns their part of a manifest. `callees` gives the number of callees for a seed.
pub fn write(scratch: &Scratch, count: u64, callees: impl Fn(u64) -> usize) -> String {
    let mut manifest = String::new();
    for seed in 0..count {
        let source = scratch.write(&format!("k{seed}.cu"), source(seed, callees(seed)));
        let block = ["48", "[8, 6]", "[4, 3, 4]"][seed as usize % 3];
        manifest += &format!(
            "[[kernel]]
            name = 'k{seed}'
            source = '{source}'
            grid = 2
            block = {block}
            args = [{{ buffer = 'in' }}, {{ buffer = 'out' }}]
            buffers.in = {{ type = 'u64', count = 512, fill = 'random', seed = {seed} }}
            buffers.out = {{ type = 'u64', count = 480, output = true }}\n"
        );
    }
    manifest
}

#[track_caller]
pub fn assert_demoted_and_right(scratch: &Scratch, out: &str, runs: &[Value]) {
    let demoted = runs.iter().filter(|run| run["variant"] == "shared" && run["static_shared"].as_u64() > Some(0));
    assert_eq!(demoted.count() as u64, KERNELS);
    for output in with_host_reference(out, runs, |name| scratch.path(&format!("{name}.cu"))) {
        assert!(output.host == output.device, "{}", output.kernel);
    }
}
