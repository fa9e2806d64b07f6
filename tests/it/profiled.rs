//! `analyze --profile` ranks a binary's kernels by a run of the program, and says what is worth doing for each.

use serde_json::{Value, json};

use crate::common::*;

const SMALL: &str = r#"
template <int N> __global__ void scale(float *p) { p[threadIdx.x] *= N; }
template __global__ void scale<2>(float *);
template __global__ void scale<3>(float *);
__global__ void copy(float *p) { p[0] = p[1]; }
namespace other { __global__ void copy(int *p) { p[0] = p[1]; } }
"#;

/// One launch in a trace of PyTorch's profiler.
pub fn launch(name: &str, microseconds: u32, grid: u32, block: u32, shared: u32) -> Value {
    let arguments = json!({"device": 0, "grid": [grid, 1, 1], "block": [block, 1, 1], "shared memory": shared});
    json!({"ph": "X", "cat": "kernel", "name": name, "dur": microseconds, "args": arguments})
}

/// Returns the trace of a GPU with this compute capability and 100 SMs. With 0, the trace names no GPU.
pub fn trace(capability: u32, launches: &[Value]) -> String {
    let device = json!({"id": 0, "computeMajor": capability / 10, "computeMinor": capability % 10, "numSms": 100});
    json!({"deviceProperties": Vec::from_iter((capability > 0).then_some(device)), "traceEvents": launches}).to_string()
}

struct Project(Scratch);

impl Project {
    /// Builds `source` into `k.o`.
    fn new(source: &str, flags: &str) -> Self {
        let project = Self(Scratch::new());
        project.0.write("cuda_lite.h", read("examples/cuda_lite.h"));
        project.0.write("k.cu", source);
        project.run("nvcc", &format!("{flags} -c k.cu")).ok();
        project
    }

    fn run(&self, program: &str, arguments: &str) -> Run {
        let mut command = command(program, arguments);
        command.current_dir(self.0.path("")).env("REGROOM_CACHE", "none").env_remove("REGROOM_CONFIG");
        finish(&mut command, b"")
    }

    fn analyze(&self, capability: u32, launches: &[Value], flags: &str) -> Run {
        self.0.write("trace.json", trace(capability, launches));
        self.run(REGROOM, &format!("analyze k.o --profile trace.json {flags}"))
    }

    /// Returns the one kernel that has a time.
    #[track_caller]
    fn profiled(&self, capability: u32, launches: &[Value], flags: &str) -> Value {
        let report = self.analyze(capability, launches, &format!("--format json {flags}")).json();
        let profiled: Vec<&Value> = kernels_in(&report).filter(|kernel| kernel.get("profile").is_some()).collect();
        assert_eq!(profiled.len(), 1);
        profiled[0].clone()
    }
}

/// Returns the example with launch bounds under which it spills.
fn spilling() -> String {
    read("examples/polynomial.cu").replace("__global__ void", "__global__ void __maxnreg__(48)")
}

#[test]
fn time_goes_to_the_code_that_ran_and_no_name_is_guessed_needs_ptxas() {
    let gpus = "-gencode=arch=compute_80,code=sm_80 -gencode=arch=compute_90,code=sm_90";
    let project = Project::new(&(read("examples/polynomial.cu") + SMALL), gpus);
    let launches = [
        launch("void scale<(int)3>(float *)", 300, 5000, 32, 0),
        launch("void scale<3>(float*)", 100, 5000, 64, 0),
        launch("ampere_sgemm_128x64_nn", 350, 10, 128, 0),
        launch("copy", 150, 1, 1, 0),
        launch("polynomial", 100, 7, 128, 0),
    ];
    let report = project.analyze(86, &launches, "--format json").json();
    let profiled: Vec<Value> = kernels_in(&report)
        .filter(|kernel| kernel.get("profile").is_some())
        .map(|kernel| {
            json!([
                kernel["name"],
                kernel["gpu"],
                kernel["profile"]["launches"],
                kernel["profile"]["share"],
                kernel["occupancy"]["blocks_per_sm"]
            ])
        })
        .collect();
    // An SM of sm_86 holds 16 blocks, where one of sm_80 holds 32.
    assert!(
        profiled.contains(&json!(["_Z5scaleILi3EEvPf", "sm_80", 2, 0.4, 16])) && profiled.len() == 2,
        "{profiled:?}"
    );
    assert_eq!(report["profile"]["missing"][0]["share"], 0.35);
    assert_eq!(report["profile"]["ambiguous"][0]["symbols"], json!(["_Z4copyPf", "_ZN5other4copyEPi"]));

    let text = project.analyze(90, &launches, "--explain").ok();
    let order = [
        "40.0%  void scale<3>",
        "limited by blocks",
        "10.0%  polynomial",
        "grid is too small",
        "35.0%  in 1 kernel that k.o does not have",
        "15.0%  in copy, which is ambiguous",
        "scale<3>(float*) on sm_90:",
        "polynomial on sm_90:",
        "2 hottest",
    ];
    let places = order.map(|words| text.find(words).unwrap_or_else(|| panic!("no `{words}` in: {text}")));
    assert!(places.is_sorted() && !text.contains("[[kernel]]") && !text.contains("would raise"), "{text}");

    // A selection does not make a name any less ambiguous, nor the other kernels missing.
    let report = project.analyze(90, &launches, "--format json --function _Z4copyPf").json();
    assert!(kernels_in(&report).all(|kernel| kernel.get("profile").is_none()));
    assert_eq!(array(&report["profile"]["missing"]).len(), 1);

    project.analyze(90, &launches[2..3], "").fails(2, &["trace.json", "none of its kernels is in k.o", "ampere_sgemm"]);
    project.analyze(90, &launches[3..4], "").fails(2, &["`copy` is ambiguous"]);
    project.analyze(75, &launches, "").fails(2, &["sm_75, which runs none of the machine code"]);
    project.analyze(90, &launches, "-o trace.json").fails(2, &["trace.json"]);
    assert!(project.analyze(0, &launches, "--no-trials").stderr.contains("does not name its GPU"));
}

#[test]
fn the_printed_entry_builds_what_was_tried_and_promises_nothing_needs_ptxas() {
    let project = Project::new(&spilling(), "-arch=sm_80");
    let launches = [launch("polynomial", 900, 5000, 128, 0), launch("polynomial", 100, 10, 512, 0)];
    let before = project.profiled(80, &launches, "--no-trials");
    assert_eq!((&before["threads"], &before["profile"]["action"]), (&json!(128), &json!("remove-spills")));

    let text = project.analyze(80, &launches, "").ok();
    let entries = text.split_once("Entries for regroom.toml:\n\n").expect(&text).1;
    assert_eq!(
        entries,
        "[[kernel]]\nmatch = \"polynomial\"\ngpu = \"sm_80\"\nusual_block = 128\ngoal = \"no-spills\"\n"
    );
    project.0.write("regroom.toml", format!("version = 1\n{entries}"));
    project.run(REGROOM, "wrap nvcc -arch=sm_80 -c k.cu").ok();

    let after = project.profiled(80, &launches, "--require-applied");
    let spills = |kernel: &Value| {
        ["spill_stores", "spill_loads"].map(|key| kernel["ptxas"][key].as_u64().unwrap()).iter().sum::<u64>()
    };
    assert!(spills(&after) < spills(&before));
    let quoted = if spills(&after) == 0 { "no spill".to_owned() } else { format!("{} bytes", spills(&after)) };
    assert!(text.contains(&format!("a trial build has {quoted}")), "{text}");
    assert_eq!((&after["profile"]["action"], &after["profile"]["entry"]), (&json!("tune"), &Value::Null));
}

#[test]
fn dynamic_bytes_count_for_occupancy_and_allow_no_slab_needs_ptxas() {
    let with_array = "  __shared__ float fixed[256]; extern __shared__ float more[];\n  fixed[threadIdx.x] = more[thread]; __syncthreads(); y[0] = fixed[batches];\n  float c[TERMS];";
    let project = Project::new(&spilling().replace("  float c[TERMS];", with_array), "-arch=sm_80");
    let launches = [launch("polynomial", 900, 5000, 128, 1024 + 30_000)];
    let kernel = project.profiled(80, &launches, "");
    // 164 KiB hold five blocks of 31,024 bytes and the driver's 1024.
    assert_eq!((&kernel["dynamic_shared"], &kernel["occupancy"]["blocks_per_sm"]), (&json!(30_000), &json!(5)));
    assert_eq!(
        (&kernel["profile"]["action"], &kernel["profile"]["entry"]),
        (&json!("state-dynamic-shared"), &Value::Null)
    );

    // What the user has promised stays in the entry, as the user gave it.
    let promise = |keys| project.0.write("regroom.toml", format!("version = 1\n[[kernel]]\nmatch = 'poly*'\n{keys}"));
    promise("block = 256\ndynamic_shared = 31000\nbudget = { registers = 64 }");
    let kernel = project.profiled(80, &launches, "--no-trials");
    let entry = kernel["profile"]["entry"].as_str().unwrap();
    assert!(
        entry.contains("block = 256\nusual_block = 128\ndynamic_shared = 31000\n") && entry.contains("regroom.toml:2"),
        "{entry}"
    );
    assert!(entry.ends_with("budget = { registers = 64 }\n"), "{entry}");

    // Nsight Compute shows 1028 bytes so.
    promise("dynamic_shared = 1028");
    let head = "ID,Kernel Name,gpu__time_duration.sum,launch__shared_mem_per_block_dynamic\n,,us,Kbyte/block";
    for (kilobytes, code) in [("1.03", 0), ("1.05", 1)] {
        project.0.write("ncu.csv", format!("{head}\n0,polynomial,5,{kilobytes}\n"));
        assert_eq!(project.run(REGROOM, "analyze k.o --profile ncu.csv --no-trials").code, Some(code));
    }

    promise("block = 64\ndynamic_shared = 29999");
    let run = project.analyze(80, &launches, "--format json");
    let report: Value = serde_json::from_str(&run.stdout).unwrap();
    let forbidden: Vec<Value> = array(&report["forbidden_launches"])
        .iter()
        .map(|one| json!([one["key"], one["found"], one["limit"]]))
        .collect();
    assert_eq!(forbidden, [json!(["block", 128, 64]), json!(["dynamic_shared", 30_000, 29_999])]);
    assert_eq!((run.code, run.stderr.matches("forbidden launch: regroom.toml:2").count()), (Some(1), 2));
    assert_eq!(
        project.analyze(80, &launches, "--format sarif").stdout.matches("\"ruleId\": \"forbidden-launch\"").count(),
        2
    );

    // In another build, the total may hold other static bytes.
    promise("dynamic_shared = 29999");
    let mut other = launches[0].clone();
    other["args"]["registers per thread"] = json!(96);
    let run = project.analyze(80, &[other], "--no-trials");
    assert!(
        run.code == Some(0) && run.stderr.contains("it is of another build: `polynomial` has 96"),
        "{}",
        run.stderr
    );
}

#[test]
fn a_step_is_advised_only_for_a_grid_that_can_use_it_needs_ptxas() {
    let project = Project::new(&read("examples/polynomial.cu"), "-arch=sm_80");
    let plan = |capability, grids: &[(u32, u32)], flags| {
        let launches: Vec<Value> = grids.iter().map(|&(time, grid)| launch("polynomial", time, grid, 128, 0)).collect();
        let kernel = project.profiled(capability, &launches, flags);
        assert_eq!(kernel["occupancy"]["blocks_per_sm"], 8);
        json!([kernel["profile"]["can_use_more_blocks"], kernel["profile"]["action"]])
    };
    assert_eq!(plan(80, &[(10, 800)], ""), json!([false, "nothing"]));
    assert_eq!(plan(80, &[(10, 801)], "--no-trials"), json!([true, "step-up"]));
    assert_eq!(plan(80, &[(10, 5), (6, 900), (6, 1000)], "--no-trials"), json!([true, "step-up"]));
    assert_eq!(plan(0, &[(10, 5)], "--no-trials"), json!([null, "step-up"]));
    assert_eq!(plan(90, &[(10, 5)], ""), json!([null, "build-machine-code"]));
    // The cost model does not expect this step to pay.
    assert_eq!(plan(80, &[(10, 5000)], ""), json!([true, "tune"]));
}

#[test]
fn a_module_is_explained_from_its_hottest_kernel_on() {
    let scratch = Scratch::new();
    let kernel = |index| {
        format!(
            ".visible .entry k{index}(.param .u64 p) {{ .reg .b64 %rd; ld.param.u64 %rd, [p]; st.global.u64 [%rd], %rd; ret; }}\n"
        )
    };
    let ptx = scratch.write(
        "k.ptx",
        ".version 8.0\n.target sm_80\n.address_size 64\n".to_owned() + &(0..25).map(kernel).collect::<String>(),
    );
    let trace = scratch.write("trace.json", trace(80, &[launch("k3", 1, 9, 64, 0), launch("k24", 3, 9, 96, 0)]));
    let text = regroom(&format!("analyze {ptx} --profile {trace} --explain --ptxas none")).ok();
    let explained: Vec<&str> = text.lines().filter_map(|line| Some(line.split_once(": the peak is")?.0)).collect();
    assert_eq!(explained, ["k24", "k3"]);
    assert!(text.contains("It takes 75.0% of the time, in 1 launch of 9 blocks of 96 threads."), "{text}");
}
