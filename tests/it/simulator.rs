//! In a real GPGPU-Sim. `tools/test` runs these where `GPGPUSIM_ROOT` is set.

use std::fmt::Write;

use fastrand::Rng;
use serde_json::Value;

use crate::common::*;
use crate::experiment::{LAUNCHER, runs};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const HEAD: &str = "version = 1\ngpu = 'sm_86'\n";

fn simulator(functional: bool) -> String {
    format!(
        "[[simulator]]\nname = '{functional}'\nconfig = 'SM86_RTX3070'\nfunctional = {functional}\noptions = {{ gpgpu_n_clusters = 1, gpgpu_kernel_launch_latency = 0 }}\n"
    )
}

fn experiment(scratch: &Scratch, manifest: &str, flags: &str) -> (Run, Vec<Value>) {
    let (manifest, out) = (scratch.write("experiment.toml", manifest), scratch.path("out"));
    let run = regroom(&format!("experiment run {manifest} --runner gpgpu-sim --out {out} {flags}"));
    assert!(run.code < Some(2), "{}", run.stderr);
    (run, runs(&out))
}

fn job_folder(scratch: &Scratch, run: &Value) -> String {
    scratch.path(&format!("out/jobs/{}", run["job"].as_str().unwrap()))
}

/// Runs each untouched job's source on the host, and returns the host's and the simulator's outputs.
fn with_host_reference(
    scratch: &Scratch,
    runs: &[Value],
    source_of: impl Fn(&str) -> String,
) -> Vec<(String, Vec<u8>, Vec<u8>)> {
    // The kernels' own header defines CUDA's keywords for the device.
    let mut program = format!(
        "#define CUDA_LITE_H\n#include \"{ROOT}/tests/cases/experiment/host.h\"\n#include \"{ROOT}/tools/bench/kernels/kernel.h\"\n"
    );
    let (mut main, mut outputs) = (String::new(), Vec::new());
    for (number, run) in runs.iter().filter(|run| run["variant"] == "untouched").enumerate() {
        let (folder, name) = (job_folder(scratch, run), run["kernel"].as_str().unwrap());
        let job: Value = serde_json::from_str(&read(format!("{folder}/job.json"))).unwrap();
        let list = |value: &Value| value.to_string().replace('[', "{").replace(']', "}");
        let source = read(source_of(name)).replace("extern __shared__ float dynamic_shared[];", "");
        writeln!(
            program,
            "#undef KERNEL\n#define KERNEL void\nnamespace n{number} {{\n{}\n}}",
            source.replace("extern \"C\"", "")
        )
        .unwrap();
        writeln!(
            main,
            "{{ gridDim = {}; blockDim = {}; std::vector<Bytes> buffers; arguments.clear();",
            list(&job["grid"]),
            list(&job["block"])
        )
        .unwrap();
        let buffers = job["outputs"].as_array().unwrap();
        (0..buffers.len())
            .for_each(|index| writeln!(main, "buffers.push_back(read_file(\"{folder}/{index}.in\"));").unwrap());
        for argument in job["arguments"].as_array().unwrap() {
            writeln!(
                main,
                "{{ unsigned char bytes[] = {}; arguments.emplace_back(bytes, bytes + sizeof bytes); }}",
                list(&argument["bytes"])
            )
            .unwrap();
            for pointer in argument["pointers"].as_array().unwrap() {
                writeln!(main, "*(char **)&arguments.back()[{}] = buffers[{}].data();", pointer[0], pointer[1])
                    .unwrap();
            }
        }
        writeln!(main, "entry = [] {{ call(n{number}::{name}); }}; run_grid();").unwrap();
        for index in (0..buffers.len()).filter(|&index| buffers[index] == true) {
            writeln!(main, "write_file(\"{folder}/{index}.host\", buffers[{index}]);").unwrap();
            outputs.push((name.to_owned(), format!("{folder}/{index}")));
        }
        main += "}\n";
    }
    let program = program
        .lines()
        .enumerate()
        .filter(|(number, line)| *number < 3 || !line.starts_with("#include"))
        .map(|(_, line)| format!("{line}\n"));
    let source = scratch.write("host.cc", format!("{}int main() {{\n{main}}}", program.collect::<String>()));
    run("clang++-22", &format!("-std=c++20 -w -ffp-contract=off {source} -o {}", scratch.path("host"))).ok();
    run(&scratch.path("host"), "").ok();
    let bytes = |path: &str, extension| std::fs::read(format!("{path}.{extension}")).unwrap();
    outputs.into_iter().map(|(name, path)| (name, bytes(&path, "host"), bytes(&path, "out"))).collect()
}

#[track_caller]
fn assert_all_ran(run: Run, runs: &[Value]) {
    assert_eq!(run.code, Some(0), "{}", run.stdout);
    assert!(runs.iter().all(|run| run["status"] == "ok"), "{}", run.stdout);
}

#[test]
#[ignore = "needs GPGPUSIM_ROOT"]
fn the_suite_matches_the_host_in_every_variant() {
    let suite = read("tools/bench/suite.toml").replace("kernels/", &format!("{ROOT}/tools/bench/kernels/"));
    let manifest = suite.replace("auto = true", "max_regs = [40]").replace("options =", "functional = true\noptions =");
    let scratch = Scratch::new();
    let (run, runs) = experiment(&scratch, &manifest, "--ptxas none");
    assert_all_ran(run, &runs);
    for (name, host, simulated) in with_host_reference(&scratch, &runs, |name| format!("tools/bench/kernels/{name}.cu"))
    {
        let floats = |bytes: &[u8]| -> Vec<f64> {
            match name.as_str() {
                "lbm" => bytes.as_chunks().0.iter().map(|&bits| f64::from_le_bytes(bits)).collect(),
                _ => bytes.as_chunks().0.iter().map(|&bits| f32::from_le_bytes(bits).into()).collect(),
            }
        };
        // The device fuses multiplies and adds, and the host does not.
        let close = floats(&host).iter().zip(floats(&simulated)).all(|(a, b)| (a - b).abs() <= 1e-4 * (1.0 + a.abs()));
        assert!(if matches!(&*name, "blake2b" | "tree") { host == simulated } else { close }, "{name}");
    }
}

#[test]
#[ignore = "needs GPGPUSIM_ROOT"]
fn every_cure_matches_the_host() {
    let source = format!("{ROOT}/tests/cases/experiment/quirks.cu");
    let kernel = format!(
        "[[kernel]]\nname = 'quirks'\nsource = '{source}'\ngrid = 1\nblock = 64\ndynamic_shared = 256\nargs = [{{ buffer = 'in' }}, {{ buffer = 'out' }}]\n\
         buffers.in = {{ type = 'u64', count = 128, fill = 'random' }}\nbuffers.out = {{ type = 'u64', count = 2048, output = true }}"
    );
    let scratch = Scratch::new();
    let (run, runs) = experiment(&scratch, &format!("{HEAD}{}{}{kernel}", simulator(true), simulator(false)), "");
    assert_all_ran(run, &runs);
    for (_, host, simulated) in with_host_reference(&scratch, &runs, |_| source.clone()) {
        let wrong = host
            .chunks(8)
            .zip(simulated.chunks(8))
            .enumerate()
            .filter(|(_, (a, b))| a != b)
            .map(|(index, _)| index % 32);
        assert_eq!(wrong.collect::<std::collections::BTreeSet<_>>(), [].into());
    }
}

/// Values of every width, updated in loops, branches and jumps that depend on the thread's data.
fn random_kernel(seed: u64) -> String {
    const TYPES: [&str; 6] = ["unsigned", "unsigned", "unsigned long long", "unsigned short", "bool", "float"];
    let mut rng = Rng::with_seed(seed);
    let types: Vec<&str> = (0..rng.usize(36..56)).map(|_| TYPES[rng.usize(..TYPES.len())]).collect();
    let mut text = format!(
        "#include \"{ROOT}/examples/cuda_lite.h\"\nextern \"C\" __global__ void k{seed}(const unsigned long long *in, unsigned long long *out) {{\n"
    );
    text += "unsigned t = ((blockIdx.x * blockDim.z + threadIdx.z) * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x, fuel = 3;\n";
    // Floats hold small integers, so that every operation on them is exact.
    let cast = |kind: &str, value: String| match kind {
        "float" => format!("float(unsigned({value}) & 1023)"),
        "bool" => format!("(({value}) & 4) != 0"),
        _ => value,
    };
    let int =
        |index: usize| if types[index].ends_with("long") { format!("v{index}") } else { format!("unsigned(v{index})") };
    types.iter().enumerate().for_each(|(index, kind)| {
        writeln!(text, "{kind} v{index} = {};", cast(kind, format!("in[t + {}]", 7 * index))).unwrap()
    });
    let (mut open, statements) = (0, rng.usize(20..60));
    for line in 0..statements {
        let [a, b, c] = [(); 3].map(|()| rng.usize(..types.len()));
        match rng.u8(..14) {
            0 if open < 3 => (open, text) = (open + 1, text + &format!("if ({} & 1) {{\n", int(a))),
            1 if open < 3 => {
                (open, text) = (
                    open + 1,
                    text + &format!(
                        "_Pragma(\"nounroll\") for (i{open} = {} % 3; i{open} > 0; i{open}--) {{\n",
                        int(a)
                    ),
                )
            }
            2 | 3 if open > 0 => (open, text) = (open - 1, text + "}\n"),
            4 => {
                text += &format!("if (fuel > 0 && ({} & 2)) {{ fuel--; goto l{}; }}\n", int(a), rng.usize(..statements))
            }
            5 => text += &format!("out[t + 96 * (1 + {line} % 4)] = {};\n", int(a)),
            _ => {
                text += &format!(
                    "v{a} = {};\n",
                    cast(
                        types[a],
                        format!(
                            "{} * 3 {} ({} >> {})",
                            int(b),
                            ["+", "^", "-", "*"][rng.usize(..4)],
                            int(c),
                            rng.u8(..9)
                        )
                    )
                )
            }
        }
        writeln!(text, "l{line}:;").unwrap();
    }
    text = text.replace("fuel = 3;", "fuel = 3; int i0 = 0, i1 = 0, i2 = 0;")
        + &"}".repeat(open)
        + "unsigned long long sum = 0;\n";
    (0..types.len()).for_each(|index| writeln!(text, "sum = (sum ^ sum >> 29) * 33 + {};", int(index)).unwrap());
    text + "out[t] = sum;\n}\n"
}

#[test]
#[ignore = "needs GPGPUSIM_ROOT"]
fn random_kernels_under_forced_demotion() {
    const KERNELS: u64 = 200;
    let scratch = Scratch::new();
    let mut manifest = format!("{HEAD}sweep = {{ max_regs = [24] }}\n{}", simulator(true));
    for seed in 0..KERNELS {
        let (source, block) = (
            scratch.write(&format!("k{seed}.cu"), random_kernel(seed)),
            ["48", "[8, 6]", "[4, 3, 4]"][seed as usize % 3],
        );
        manifest += &format!(
            "[[kernel]]\nname = 'k{seed}'\nsource = '{source}'\ngrid = 2\nblock = {block}\nargs = [{{ buffer = 'in' }}, {{ buffer = 'out' }}]\n\
             buffers.in = {{ type = 'u64', count = 512, fill = 'random', seed = {seed} }}\nbuffers.out = {{ type = 'u64', count = 480, output = true }}\n"
        );
    }
    let (run, runs) = experiment(&scratch, &manifest, "--ptxas none --job-timeout 60");
    assert_all_ran(run, &runs);
    let demoted =
        runs.iter().filter(|run| run["variant"] == "shared" && run["static_shared"].as_u64() > Some(0)).count();
    assert_eq!(demoted as u64, KERNELS);
    for (name, host, simulated) in with_host_reference(&scratch, &runs, |name| scratch.path(&format!("{name}.cu"))) {
        assert!(host == simulated, "{name}");
    }
}

#[test]
#[ignore = "needs GPGPUSIM_ROOT"]
fn failures_are_told_apart() {
    let scratch = Scratch::new();
    let bodies = [
        ("parse-error", r#"asm volatile("{ .reg .b32 a; szext.wrap.s32 a, 1, 1; }");"#),
        ("deadlock", r#"if (threadIdx.x < 32) asm volatile("bar.sync 1, 64;"); else asm volatile("bar.sync 2, 64;");"#),
        ("time-out", "while (*(volatile int *)out != 1) {}"),
        ("abort", r#"asm volatile("{ .reg .b32 a; pmevent 1; }");"#),
        ("refused", "out[1] = (long long)*(float *)out >> 7;"),
    ];
    let mut manifest = format!("{HEAD}sweep = {{ variants = [] }}\n{}{}", simulator(false), simulator(true));
    for (name, body) in bodies {
        let source = scratch.write(&format!("{name}.cu"), format!("#include \"{ROOT}/examples/cuda_lite.h\"\n__global__ void k(int *out) {{ {body} out[threadIdx.x] += 1; }}"));
        manifest += &format!(
            "[[kernel]]\nname = '{name}'\nentry = 'k'\nsource = '{source}'\ngrid = 1\nblock = 64\nargs = [{{ buffer = 'out' }}]\nbuffers.out = {{ type = 'i32', count = 64, output = true }}\n"
        );
    }
    let (run, runs) = experiment(&scratch, &manifest, "--job-timeout 15");
    assert!(run.code == Some(1) && run.stdout.contains("converts floats to 64-bit integers wrongly"));
    // Functional mode releases every barrier once all warps wait, so nothing deadlocks there.
    let can_fail = |row: &&Value| row["kernel"] != "deadlock" || row["config"] == "false";
    assert!(runs.iter().filter(can_fail).all(|row| row["status"] == row["kernel"]), "{}", run.stdout);
    let moved = finish(
        command(LAUNCHER, &format!("--timeout 20 {}", scratch.path("out"))).env("GPGPUSIM_ROOT", scratch.path("")),
        b"",
    );
    moved.fails(3, &["no libcudart.so"]);
}
