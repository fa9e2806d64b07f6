//! A kernel's source run on the host, so that two wrong runs on a device cannot agree unseen.

use std::fmt::Write;

use serde_json::Value;

use crate::common::*;
use crate::experiment::LAUNCHER;

pub const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// Runs each untouched job's source on the host, and returns the host's and the device's outputs.
pub fn with_host_reference(
    out: &str,
    runs: &[Value],
    source_of: impl Fn(&str) -> String,
) -> Vec<(String, Vec<u8>, Vec<u8>)> {
    let scratch = Scratch::new();
    run(LAUNCHER, &format!("--inputs {out}")).ok();
    // The kernels' own header defines CUDA's keywords for the device.
    let mut program = format!(
        "#define CUDA_LITE_H\n#include \"{ROOT}/tests/cases/experiment/host.h\"\n#include \"{ROOT}/tools/bench/kernels/kernel.h\"\n"
    );
    let (mut main, mut outputs) = (String::new(), Vec::new());
    for (number, run) in runs.iter().filter(|run| run["variant"] == "untouched").enumerate() {
        let (folder, name) = (format!("{out}/jobs/{}", run["job"].as_str().unwrap()), run["kernel"].as_str().unwrap());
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
        let buffers = job["buffers"].as_array().unwrap();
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
        for index in (0..buffers.len()).filter(|&index| buffers[index]["output"] == true) {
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
pub fn assert_all_ran(run: Run, runs: &[Value]) {
    assert_eq!(run.code, Some(0), "{}", run.stdout);
    assert!(runs.iter().all(|run| run["status"] == "ok"), "{}", run.stdout);
}
