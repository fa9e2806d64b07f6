//! This module runs a kernel's source on the host, so that two wrong runs on a device cannot agree unseen.

use std::fmt::Write;

use serde_json::Value;

use crate::common::*;
use crate::experiment::LAUNCHER;

pub const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// An output holds one of a kernel's output buffers, as the host and the device each left it.
pub struct Output {
    pub kernel: String,
    pub host: Vec<u8>,
    pub device: Vec<u8>,
}

/// Runs each untouched job's source on the host, and returns the outputs. `source_of` gives a kernel's source file.
pub fn with_host_reference(out: &str, runs: &[Value], source_of: impl Fn(&str) -> String) -> Vec<Output> {
    let mut outputs = Vec::new();
    for job in run_on_host(out, runs, source_of) {
        for index in job.output_buffers() {
            let (host, device) = (job.buffer(index, "host"), job.buffer(index, "out"));
            outputs.push(Output { kernel: job.kernel.clone(), host, device });
        }
    }
    outputs
}

/// Returns the untouched jobs. Each has its inputs in `INDEX.in`, and what the host made of them in `INDEX.host`.
pub fn run_on_host(out: &str, runs: &[Value], source_of: impl Fn(&str) -> String) -> Vec<Job> {
    run(LAUNCHER, &format!("--inputs {out}")).ok();
    let untouched = runs.iter().filter(|run| run["variant"] == "untouched");
    let jobs: Vec<Job> = untouched.map(|run| Job::read(out, run)).collect();

    let scratch = Scratch::new();
    let source = scratch.write("host.cc", host_program(&jobs, source_of));
    run("clang++-22", &format!("-std=c++20 -w -ffp-contract=off {source} -o {}", scratch.path("host"))).ok();
    run(&scratch.path("host"), "").ok();
    jobs
}

/// A job is one prepared launch, with the contents of its `job.json`.
pub struct Job {
    pub kernel: String,
    pub folder: String,
    pub launch: Value,
}

impl Job {
    pub fn read(out: &str, run: &Value) -> Self {
        let Some(name) = run["job"].as_str() else { panic!("this run has no job: {run}") };
        let folder = format!("{out}/jobs/{name}");
        let launch = read_json(format!("{folder}/job.json"));
        Self { kernel: run["kernel"].as_str().unwrap().to_owned(), folder, launch }
    }

    pub fn output_buffers(&self) -> impl Iterator<Item = usize> {
        let buffers = array(&self.launch["buffers"]);
        (0..buffers.len()).filter(|&index| buffers[index]["output"] == true)
    }

    pub fn buffer(&self, index: usize, extension: &str) -> Vec<u8> {
        std::fs::read(format!("{}/{index}.{extension}", self.folder)).unwrap()
    }

    /// Returns the C++ statements that read the inputs, run the kernel over its grid, and write the outputs.
    fn host_launch(&self, namespace: &str) -> String {
        let Self { kernel, folder, launch } = self;
        let mut code = format!("gridDim = {};\nblockDim = {};\n", braced(&launch["grid"]), braced(&launch["block"]));

        code += "std::vector<Bytes> buffers;\n";
        for index in 0..array(&launch["buffers"]).len() {
            writeln!(code, "buffers.push_back(read_file(\"{folder}/{index}.in\"));").unwrap();
        }

        code += "arguments.clear();\n";
        for argument in array(&launch["arguments"]) {
            writeln!(code, "{{ unsigned char bytes[] = {};", braced(&argument["bytes"])).unwrap();
            code += "arguments.emplace_back(bytes, bytes + sizeof bytes); }\n";
            for pointer in array(&argument["pointers"]) {
                let [offset, buffer] = array(pointer) else { panic!("not a pair: {pointer}") };
                writeln!(code, "*(char **)&arguments.back()[{offset}] = buffers[{buffer}].data();").unwrap();
            }
        }

        writeln!(code, "entry = [] {{ call({namespace}::{kernel}); }};\nrun_grid();").unwrap();
        for index in self.output_buffers() {
            writeln!(code, "write_file(\"{folder}/{index}.host\", buffers[{index}]);").unwrap();
        }
        code
    }
}

/// Returns one C++ program that has each job's kernel in a namespace of its own, and runs them all.
fn host_program(jobs: &[Job], source_of: impl Fn(&str) -> String) -> String {
    // The macro keeps out the kernels' own header, which defines CUDA's keywords for the device.
    let mut program = format!(
        "#define CUDA_LITE_H
        #include \"{ROOT}/tests/cases/experiment/host.h\"
        #include \"{ROOT}/tools/bench/kernels/kernel.h\"
        #undef KERNEL
        #define KERNEL void\n"
    );
    let mut main = String::new();
    for (number, job) in jobs.iter().enumerate() {
        let namespace = format!("n{number}");
        writeln!(program, "namespace {namespace} {{\n{}}}", for_the_host(&read(source_of(&job.kernel)))).unwrap();
        writeln!(main, "{{\n{}}}", job.host_launch(&namespace)).unwrap();
    }
    format!("{program}int main() {{\n{main}}}")
}

/// Returns a kernel's source without what cannot stand in a namespace of the host's program.
fn for_the_host(source: &str) -> String {
    let source = source.replace("extern __shared__ float dynamic_shared[];", "").replace("extern \"C\"", "");
    source.lines().filter(|line| !line.starts_with("#include")).map(|line| format!("{line}\n")).collect()
}

/// Returns a JSON array as a C++ initialiser list.
fn braced(list: &Value) -> String {
    list.to_string().replace('[', "{").replace(']', "}")
}

#[track_caller]
pub fn assert_all_ran(run: Run, runs: &[Value]) {
    assert_eq!(run.code, Some(0), "{}", run.stdout);
    assert!(runs.iter().all(|run| run["status"] == "ok"), "{}", run.stdout);
}

/// Returns the source of the kernel with unusual instructions, and its entry for a manifest.
pub fn quirks() -> (String, String) {
    let source = format!("{ROOT}/tests/cases/experiment/quirks.cu");
    let kernel = format!(
        "[[kernel]]
        name = 'quirks'
        source = '{source}'
        grid = 1
        block = 64
        dynamic_shared = 256
        args = [{{ buffer = 'in' }}, {{ buffer = 'out' }}]
        buffers.in = {{ type = 'u64', count = 128, fill = 'random' }}
        buffers.out = {{ type = 'u64', count = 2048, output = true }}"
    );
    (source, kernel)
}
