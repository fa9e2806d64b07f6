//! CUDA kernels run in the interpreter, and their source runs on the host. The untouched kernel checks the interpreter,
//! and the others check regroom.

use std::collections::HashMap;

use regex::Regex;
use serde_json::Value;

use super::{execute, keep, reloads};
use crate::common::*;
use crate::host_reference::{Job, ROOT, quirks, run_on_host};
use crate::interpreter::{Argument, Launch, Outcome};
use crate::random_kernels;

const RANDOM_KERNELS: u64 = 12;
const CAP: u32 = 24;

fn launch_of(job: &Job) -> Launch {
    let field = |name: &str| job.launch[name].clone();
    let argument = |argument: &Value| match array(&argument["pointers"]) {
        [] => Argument::Bytes(serde_json::from_value(argument["bytes"].clone()).unwrap()),
        [pointer] if array(&argument["bytes"]).len() == 8 => Argument::Buffer(pointer[1].as_u64().unwrap() as usize),
        _ => panic!("the interpreter passes no structure that holds a pointer"),
    };
    Launch {
        kernel: serde_json::from_value(field("kernel")).unwrap(),
        grid: serde_json::from_value(field("grid")).unwrap(),
        block: serde_json::from_value(field("block")).unwrap(),
        dynamic_shared: serde_json::from_value(field("dynamic_shared")).unwrap(),
        arguments: array(&job.launch["arguments"]).iter().map(argument).collect(),
        buffers: (0..array(&job.launch["buffers"]).len()).map(|index| job.buffer(index, "in")).collect(),
    }
}

/// Runs `ptx` on the inputs of an untouched job, and asserts that it gives the host's outputs bit for bit.
fn assert_as_on_the_host(job: &Job, ptx: &str, variant: &str) -> Outcome {
    let what = format!("{} {variant}", job.kernel);
    let outcome = execute(ptx, &launch_of(job), &what);
    for index in job.output_buffers() {
        let host = job.buffer(index, "host");
        assert!(host != job.buffer(index, "in"), "{what} writes nothing");
        assert!(host == outcome.buffers[index], "{what} differs from the host; it is in {}", keep(ptx, &what));
    }
    outcome
}

/// These count the kernels that reloaded a value from a slab, by the road that they took.
#[derive(Default)]
struct Demoted {
    from_ir: usize,
    from_ptx: usize,
}

/// Checks a manifest's kernels untouched, demoted from IR into shared and into local memory, and demoted from PTX.
fn check_kernels(kernels: &str, source_of: impl Fn(&str) -> String) -> Demoted {
    let scratch = Scratch::new();
    let head = format!("version = 1\ngpu = 'sm_80'\nsweep = {{ max_regs = [{CAP}], variants = ['shared', 'local'] }}");
    let (manifest, out) = (scratch.write("kernels.toml", format!("{head}\n{kernels}")), scratch.path("out"));
    regroom(&format!("experiment prepare {manifest} --runner cuda --ptxas none --out {out}")).ok();
    let plan = read_json(format!("{out}/plan.json"));
    let runs = array(&plan["runs"]);
    let untouched = run_on_host(&out, runs, source_of);
    let untouched: HashMap<&str, &Job> = untouched.iter().map(|job| (job.kernel.as_str(), job)).collect();

    let mut demoted = Demoted::default();
    for run in runs {
        let variant = run["variant"].as_str().unwrap();
        let job = untouched[run["kernel"].as_str().unwrap()];
        let ptx = read(format!("{}/kernel.ptx", Job::read(&out, run).folder));
        demoted.from_ir += usize::from(reloads(&assert_as_on_the_host(job, &ptx, variant)) > 0);

        if variant == "untouched" {
            let Launch { block: [x, y, z], dynamic_shared, .. } = launch_of(job);
            let flags = format!("--max-regs {CAP} --block {x},{y},{z} --dynamic-shared {dynamic_shared} --ptxas none");
            let rewritten = Built::new(&ptx, &flags).ptx;
            demoted.from_ptx += usize::from(reloads(&assert_as_on_the_host(job, &rewritten, "from PTX")) > 0);
        }
    }
    demoted
}

#[test]
fn random_kernels_with_calls_needs_clang() {
    let scratch = Scratch::new();
    let kernels = random_kernels::write(&scratch, RANDOM_KERNELS, |seed| seed as usize % 3);
    let demoted = check_kernels(&kernels, |name| scratch.path(&format!("{name}.cu")));
    assert_eq!([demoted.from_ir, demoted.from_ptx], [RANDOM_KERNELS as usize; 2]);
}

#[test]
fn the_benchmark_suite_needs_clang() {
    let suite = read("tools/bench/suite.toml").replace("kernels/", &format!("{ROOT}/tools/bench/kernels/"));
    let kernels = &suite[suite.find("[[kernel]]").unwrap()..];
    // One block of each is enough. The host fuses no product with a sum, so the device must not either.
    let grid = Regex::new(r"(?m)^(threads|grid) = .*$").unwrap();
    let kernels = grid.replace_all(kernels, "grid = 1\nclang_flags = ['-ffp-contract=off']");
    let demoted = check_kernels(&kernels, |name| format!("tools/bench/kernels/{name}.cu"));
    assert_eq!([demoted.from_ir, demoted.from_ptx], [kernels.matches("[[kernel]]").count(); 2]);
}

/// This kernel was written to catch a simulator's mistakes, so it suits an interpreter too.
#[test]
fn unusual_instructions_needs_clang() {
    let (source, kernel) = quirks();
    check_kernels(&kernel, |_| source.clone());
}
