//! `analyze` says what a build did to each kernel, and fails if an entry has not reached the build.

use serde_json::{Value, json};

use crate::common::*;
use crate::profiled::{launch, trace};

const ENTRY: &str = "[[kernel]]\nmatch = 'polynomial'\nblock = 128\nmax_regs = 48\n";
/// It reaches variables and a function of the driver through slots that a record must not move.
const OTHERS: &str = r#"
#include <stdio.h>
__device__ int table[4] = {1, 2, 3, 4};
__device__ double scale;
extern "C" __global__ void small(int *p) { static __device__ int calls; p[0] = table[p[1]] * scale + calls++; printf("%p", p); }
"#;

/// A folder with `k.cu`, its own cache, and the settings that are written into it.
struct Project(Scratch);

impl Project {
    fn new(entries: &str) -> Self {
        let project = Self(Scratch::new());
        project.0.write("cuda_lite.h", read("examples/cuda_lite.h"));
        project.0.write("k.cu", read("examples/polynomial.cu") + OTHERS);
        project.set(entries);
        project
    }

    fn set(&self, entries: &str) {
        self.0.write("regroom.toml", format!("version = 1\n{entries}"));
    }

    fn run(&self, program: &str, arguments: &str) -> Run {
        let mut command = command(program, arguments);
        command.current_dir(self.0.path("")).env("REGROOM_CACHE", self.0.path("cache")).env_remove("REGROOM_CONFIG");
        finish(&mut command, b"")
    }

    fn regroom(&self, arguments: &str) -> Run {
        self.run(REGROOM, arguments)
    }

    fn forget(&self) {
        std::fs::remove_dir_all(self.0.path("cache")).unwrap();
    }

    #[track_caller]
    fn decision(&self, input: &str, kernel: &str) -> Value {
        let report = self.regroom(&format!("analyze {input} --decisions --format json")).json();
        let named = |function: &&Value| function["name"].as_str().unwrap().contains(kernel);
        kernels_in(&report).find(named).unwrap()["decision"].clone()
    }

    /// Returns the causes for which `--require-applied` fails, and what it prints.
    #[track_caller]
    fn causes(&self, input: &str) -> (Vec<String>, String) {
        let run = self.regroom(&format!("analyze {input} --require-applied --format json"));
        let report: Value = serde_json::from_str(&run.stdout).expect(&run.stderr);
        let causes: Vec<String> =
            array(&report["not_applied"]).iter().map(|one| one["cause"].as_str().unwrap().into()).collect();
        assert_eq!(run.code, Some((!causes.is_empty()).into()), "{}", run.stderr);
        assert_eq!(run.stderr.matches("not applied: regroom.toml").count(), causes.len(), "{}", run.stderr);
        (causes, run.stderr)
    }
}

#[test]
fn the_record_changes_no_machine_code_and_is_read_from_ptx_and_cubins_needs_ptxas() {
    let project = Project::new(ENTRY);
    project.run("nvcc", "-arch=sm_80 -ptx k.cu").ok();
    project.regroom("compile k.ptx -o new.ptx").ok();
    let new = read(project.0.path("new.ptx"));
    let (bare, record) = new.split_at(new.find(".global .align 1 .b8 __regroom_record_v1_").unwrap());
    assert_eq!(record.lines().count(), 1);
    project.0.write("bare.ptx", bare);

    for flags in ["-arch=sm_120", "-arch=sm_90 -c", "-arch=sm_80"] {
        let [new, bare] = ["new", "bare"].map(|name| {
            project.run("ptxas", &format!("{flags} -Werror {name}.ptx -o {name}.cubin")).ok();
            project.run("cuobjdump", &format!("-sass {name}.cubin")).ok()
        });
        assert!(new.contains("FFMA") && new == bare, "{flags}");
    }

    let untouched = PtxasReport::of(&read(project.0.path("k.ptx")), "polynomial").figure("registers");
    for input in ["new.ptx", "new.cubin"] {
        let decision = project.decision(input, "polynomial");
        assert_eq!((&decision["status"], &decision["applied"]), (&json!("rewritten"), &json!(true)));
        assert_eq!(decision["change"]["before"]["registers"], untouched);
        assert_eq!(decision["built_for"]["max_regs"], 48);
        assert_eq!(project.decision(input, "small")["message"], "no entry gives it a goal");
    }
    assert_eq!(project.decision("bare.cubin", "polynomial")["status"], "met");
    assert_eq!(project.decision("k.ptx", "polynomial")["status"], "unseen");

    project.0.write("later.ptx", new.replace("record_v1_", "record_v2_"));
    let run = project.regroom("analyze later.ptx");
    assert!(run.stderr.contains("from another version") && !run.stdout.contains("rewritten"), "{}", run.stderr);
}

#[test]
fn a_rewritten_kernel_is_marked_and_gets_no_trial_needs_ptxas() {
    let project = Project::new(ENTRY);
    project.regroom("wrap nvcc -arch=sm_80 -c k.cu").ok();
    project.forget();
    assert!(project.causes("k.o").0.is_empty());

    let text = project.regroom("analyze k.o --explain --function polynomial --config none").ok();
    assert!(text.contains("polynomial (rewritten)") && text.contains("for `block = 128, max_regs = 48`"), "{text}");
    assert!(!text.contains("Tried") && !text.contains("untouched"), "{text}");
    assert!(project.regroom("analyze k.o --format html").ok().contains("polynomial (rewritten)"));

    // The kernel is within this cap too, but it was built for another block.
    project.set(&ENTRY.replace("128", "256"));
    let (causes, message) = project.causes("k.o");
    assert_eq!(causes, ["other-settings"]);
    assert!(message.contains("the settings now ask for `block = 256, max_regs = 48`"), "{message}");

    // The object would still refuse a larger block.
    project.set("[[kernel]]\nmatch = 'polynomial'\ngoal = 'none'\n");
    assert_eq!(project.causes("k.o").0, ["other-settings"]);
    project.0.write("trace.json", trace(80, &[launch("polynomial", 1, 1, 256, 0)]));
    let run = project.regroom("analyze k.o --profile trace.json");
    assert!(run.code == Some(1) && run.stderr.contains("forbidden launch: as k.o was built"), "{run:?}");
}

#[test]
fn the_linker_keeps_the_record_of_the_copy_that_it_keeps_needs_ptxas() {
    let project = Project::new(&ENTRY.replace("'polynomial'", "'polynomial<*'"));
    let template = read("examples/polynomial.cu").replace("extern \"C\"", "template <int>");
    for (name, host) in [("a", "int main()"), ("b", "void b()")] {
        project
            .0
            .write(&format!("{name}.cu"), format!("{template}{host} {{ polynomial<1><<<1, 128>>>(0, 0, 0, 1); }}"));
        project.regroom(&format!("wrap nvcc -arch=sm_80 -dc {name}.cu")).ok();
    }
    project.run("nvcc", "-arch=sm_80 -dc b.cu -o plain.o").ok();
    project.forget();

    for objects in ["a.o b.o", "a.o plain.o", "plain.o a.o"] {
        project.run("nvcc", &format!("-arch=sm_80 {objects} -o program")).ok();
        let usage = project.run("cuobjdump", "-res-usage program").ok();
        let registers: u32 = between(&usage, "REG:", " ").trim_start_matches("REG:").parse().unwrap();
        let expected = if registers <= 48 { "rewritten" } else { "unseen" };
        assert_eq!(project.decision("program", "polynomial")["status"], expected, "{objects}");
    }
}

#[test]
fn the_cache_says_why_a_module_was_left_alone_needs_ptxas() {
    let project = Project::new("[[kernel]]\nmatch = 'polynomial'\nblock = 128\ngoal = 'auto'\n");
    project.run("nvcc", "-arch=sm_80 -ptx k.cu").ok();
    project.run("ptxas", "-arch=sm_80 k.ptx -o plain.cubin").ok();
    assert_eq!(project.causes("plain.cubin").0, ["unseen"]);

    project.regroom("ptxas -arch=sm_80 k.ptx -o k.cubin").ok();
    let bytes = |name| std::fs::read(project.0.path(name)).unwrap();
    assert!(bytes("k.cubin") == bytes("plain.cubin"));
    let decision = project.decision("k.cubin", "polynomial");
    assert!(
        decision["status"] == "left-alone" && decision["reason"].as_str().unwrap().contains("cost model"),
        "{decision}"
    );
    assert!(project.causes("k.cubin").0.is_empty());

    // The decision holds for this very kernel and launch.
    project.0.write("edited.ptx", read(project.0.path("k.ptx")).replacen("0f00000000", "0f3F800000", 1));
    project.run("ptxas", "-arch=sm_80 edited.ptx -o edited.cubin").ok();
    assert_eq!(project.causes("edited.cubin").0, ["unseen"]);
    assert_eq!(project.causes("k.cubin --block 256").0, ["unseen"]);

    // Without a block the goal fails open, and the reason outlasts the link.
    project.set("[[kernel]]\nmatch = 'polynomial'\nmax_regs = 48\n[[kernel]]\nmatch = 'small'\nmax_regs = 48\n");
    project.regroom("ptxas -arch=sm_80 -c k.ptx -o k.cubin").ok();
    project.run("nvlink", "-arch=sm_80 k.cubin -o linked.cubin").ok();
    let (causes, message) = project.causes("linked.cubin");
    assert!(causes == ["failed"] && message.contains("the block size is not known"), "{message}");
    project.regroom("ptxas -arch=sm_80 --override-directive-values k.ptx -o k.cubin").ok();
    assert!(project.causes("k.cubin").1.contains("would lift the bounds"));

    project.forget();
    assert_eq!(project.causes("linked.cubin").0, ["unseen"]);
    assert_eq!(project.decision("linked.cubin", "small")["status"], "met");
}

#[test]
fn an_entry_that_reaches_no_code_is_named_with_its_cause_needs_ptxas() {
    let project = Project::new("");
    project.run("nvcc", "-gencode=arch=compute_80,code=sm_80 -gencode=arch=compute_90,code=compute_90 -c k.cu").ok();
    project.regroom("analyze k.o --require-applied").fails(2, &["nothing to check"]);

    let for_gpu = |gpu| format!("[[kernel]]\nmatch = 'small'\ngpu = {gpu}\nmax_regs = 200\n");
    let entries = ["'sm_90'", "'sm_75'", "['sm_75', 'sm_80']"].map(for_gpu).concat();
    project.set(&format!("{entries}[[kernel]]\nmatch = 'polinomial'\nmax_regs = 48\n"));
    let (causes, message) = project.causes("k.o");
    assert_eq!(causes, ["ptx-alone", "no-code", "no-match"]);
    assert!(
        message.contains("for sm_90, for which k.o has PTX alone") && message.contains("mean `polynomial`"),
        "{message}"
    );
    assert_eq!(project.causes("k.o --mcpu sm_80").0, ["no-match"]);

    let sarif: Value =
        serde_json::from_str(&project.regroom("analyze k.o --require-applied --format sarif").stdout).unwrap();
    let result = &sarif["runs"][0]["results"][1];
    assert_eq!(result["ruleId"], "not-applied");
    let place = json!({"artifactLocation": {"uri": "regroom.toml"}, "region": {"startLine": 6}});
    assert_eq!(result["locations"][0]["physicalLocation"], place);

    project.set(ENTRY);
    assert_eq!(project.causes("k.o --mcpu sm_90").0, ["ptx-alone"]);
    assert_eq!(project.causes("k.o").0, ["ptx-alone", "unseen"]);
    project.set(&format!("[[kernel]]\nmatch = '*'\ngoal = 'none'\n{ENTRY}"));
    assert_eq!(project.causes("k.o --mcpu sm_80").0, ["hidden"]);
    project.set("goal = 'auto'\n");
    assert_eq!(project.causes("k.o").0, ["unseen"]);
}

#[test]
fn an_overlay_is_recorded_without_ptxas() {
    let scratch = Scratch::new();
    let output = scratch.path("new.ptx");
    regroom(&format!("compile examples/transposes.ptx --overlay -o {output}")).ok();
    let report = regroom(&format!("analyze {output} --format json")).json();
    let kernel = kernels_in(&report).next().unwrap();
    let change = &kernel["decision"]["change"];
    assert_eq!((&change["overlaid"], &change["after"]["static_shared"]), (&json!(true), &kernel["static_shared"]));
    assert!(change["before"]["static_shared"].as_u64() > kernel["static_shared"].as_u64());
}
