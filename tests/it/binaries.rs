//! These tests give `analyze` and `diff` the files that nvcc, the linker, pip and Triton leave behind.

use serde_json::json;

use crate::common::*;
use crate::machine_oracles::*;

const GPUS: &str = "-gencode arch=compute_80,code=sm_80 -gencode arch=compute_90a,code=sm_90a \
                    -gencode arch=compute_120,code=sm_120";

#[test]
fn every_container_has_the_figures_of_cuobjdump_needs_ptxas() {
    let scratch = Scratch::new();
    let object = build(&scratch, "k.o", &format!("-c -Xcompiler -fPIC {GPUS}"));
    scratch.write("main.c", "int main() {}");
    let link = "-Wl,--unresolved-symbols=ignore-all";
    let steps = format!(
        "ar rc k.a k.o; c++ -shared k.o -o k.so; c++ main.c k.o {link} -o k; python3 -m zipfile -c k.whl k.so main.c"
    );
    shell(&steps, &scratch.path("")).ok();

    for name in ["k.o", "k.a", "k.so", "k"] {
        assert_eq!(check_against_cuobjdump(&scratch.path(name)), 12, "{name}");
    }
    check_against_cuobjdump(&build(&scratch, "k.cubin", "-cubin -arch=sm_100"));
    check_against_cuobjdump(&build(&scratch, "rdc.o", "-dc -arch=sm_90"));
    for mode in ["none", "speed", "size"] {
        let flags = format!("-fatbin -arch=sm_80 -Xfatbin -compress-all --compress-mode={mode}");
        check_against_cuobjdump(&build(&scratch, "k.fatbin", &flags));
    }

    let wheel = regroom(&format!("analyze {} --format json", scratch.path("k.whl"))).json();
    assert_eq!(wheel["functions"][0]["input"], scratch.path("k.whl(k.so)"));
    let both = regroom(&format!("analyze {object} {} --mcpu sm_90 --format json", scratch.path("k.whl"))).json();
    assert_eq!((array(&both["functions"]).len(), &both["gpu"]), (8, &json!("sm_90a")));
    regroom(&format!("analyze {object} --mcpu sm_75")).fails(2, &["no kernel for sm_75", "sm_80, sm_90a"]);
}

#[test]
fn a_binary_has_the_figures_and_the_occupancy_of_its_ptx_needs_ptxas() {
    let scratch = Scratch::new();
    for gpu in ["sm_75", "sm_90", "sm_120"] {
        let [of_cubin, of_ptx] = ["cubin", "ptx"].map(|kind| {
            let file = build(&scratch, &format!("k.{kind}"), &format!("-{kind} -arch={gpu}"));
            regroom(&format!("analyze {file} --block 128 --format json")).json()
        });
        for name in ["spilling", "indexed", "tiled"] {
            let [ours, theirs] = [&of_cubin, &of_ptx].map(|report| function_in(report, name));
            for key in ["registers", "stack_frame", "spill_stores", "spill_loads", "barriers"] {
                assert_eq!(ours["ptxas"][key], theirs["ptxas"][key], "{gpu} {name} {key}");
            }
            for key in ["static_shared", "occupancy"] {
                assert_eq!(ours[key], theirs[key], "{gpu} {name} {key}");
            }
        }
    }
}

#[test]
fn the_table_has_the_worst_first_and_tells_a_spill_from_an_array_needs_ptxas() {
    let scratch = Scratch::new();
    let text = regroom(&format!("analyze {}", build(&scratch, "k.cubin", "-cubin -arch=sm_80"))).ok();
    let rows: Vec<Vec<&str>> = text.lines().map(|line| line.split_whitespace().collect()).collect();
    let row = |name| rows.iter().find(|row| row.first() == Some(&name)).unwrap();

    assert_eq!(rows[1][..2], ["spilling", "32"]);
    assert_ne!(rows[1][2], "0");
    assert_eq!(row("indexed")[2..4], ["0", "128"]);
    assert_eq!(row("tiled")[4..7], ["12000", "128", "12"]);
    assert!(text.contains("give --block"), "{text}");
}

#[test]
fn launches_come_from_tritons_cache_and_from_the_settings_needs_ptxas() {
    let scratch = Scratch::new();
    for (folder, shared) in [("cache/AAAA", 0), ("cache/BBBB", 60000)] {
        std::fs::create_dir_all(scratch.path(folder)).unwrap();
        build(&scratch, &format!("{folder}/indexed.cubin"), "-cubin -arch=sm_80");
        let metadata = json!({"name": "indexed", "num_warps": 8, "shared": shared, "target": {"arch": 80}});
        scratch.write(&format!("{folder}/indexed.json"), metadata.to_string());
    }
    let report = regroom(&format!("analyze {} --function indexed --format json", scratch.path("cache"))).json();
    let launches: Vec<_> =
        kernels_in(&report).map(|kernel| json!([kernel["threads"], kernel["dynamic_shared"]])).collect();
    assert_eq!(launches, [json!([256, 0]), json!([256, 60000])]);
    assert_eq!(report["functions"][1]["occupancy"]["blocks_per_sm"], 2);

    let settings = scratch.write("s.toml", "version = 1\n[[kernel]]\nmatch = 'spill*'\nblock = 64\n");
    let report = regroom(&format!("analyze {} --config {settings} --format json", scratch.path("cache"))).json();
    assert_eq!(function_in(&report, "spilling")["threads"], 64);
}

#[test]
fn a_binary_with_ptx_alone_is_assembled_needs_ptxas() {
    let scratch = Scratch::new();
    let object = build(&scratch, "k.o", "-c -gencode arch=compute_80,code=compute_80");
    let run = regroom(&format!("analyze {object} --format json"));
    assert!(run.stderr.contains("has PTX and no machine code"), "{}", run.stderr);
    assert_eq!(function_in(&run.json(), "spilling")["ptxas"]["registers"], 32);
}

#[test]
fn a_truncated_or_foreign_file_gets_a_clear_error_needs_ptxas() {
    let scratch = Scratch::new();
    build(&scratch, "k.o", "-c -arch=sm_80");
    build(&scratch, "k.cubin", "-cubin -arch=sm_80");
    build(&scratch, "k.fatbin", "-fatbin -arch=sm_80");
    shell("ar rc k.a k.o; python3 -m zipfile -c k.whl k.o", &scratch.path("")).ok();
    for name in ["k.o", "k.cubin", "k.fatbin", "k.a", "k.whl"] {
        let whole = std::fs::read(scratch.path(name)).unwrap();
        for length in [30, whole.len() / 2, whole.len() * 9 / 10] {
            let cut = scratch.write("cut", &whole[..length]);
            regroom(&format!("analyze {cut}")).fails(2, &[&cut, "cut short or damaged"]);
        }
    }
    regroom("analyze /bin/sh").fails(2, &["/bin/sh has no code for a GPU"]);
    regroom("analyze docs").fails(2, &["docs has no code for a GPU"]);
}

#[test]
fn no_damaged_byte_makes_it_panic_needs_ptxas() {
    let scratch = Scratch::new();
    let whole =
        std::fs::read(build(&scratch, "k.fatbin", "-fatbin -lineinfo -arch=sm_80 --compress-mode=none")).unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..150 {
        let mut bytes = whole.clone();
        for _ in 0..20 {
            bytes[random.usize(16..whole.len())] = random.choice([0, 1, 0x7f, 0x80, 0xff]).unwrap();
        }
        let run = regroom(&format!("analyze {} --format sarif", scratch.write("damaged", bytes)));
        // A damaged size can read as a kernel that cannot be launched.
        let is_answer = matches!(run.code, Some(0 | 2)) || run.stderr.contains("cannot be ");
        assert!(is_answer && !run.stderr.contains("panicked"), "{}", run.stderr);
    }
}

#[test]
fn diff_pairs_kernels_by_gpu_and_names_the_lines_that_spill_more_needs_ptxas() {
    let scratch = Scratch::new();
    let old = build(&scratch, "old.o", &format!("-c -lineinfo -DCAP=64 {GPUS}"));
    let new = build(&scratch, "new.o", &format!("-c -lineinfo {GPUS}"));
    let text = regroom(&format!("diff {old} {new}")).ok();
    assert!(text.ends_with("12 functions: 3 changed, 9 unchanged.\n"), "{text}");
    assert!(text.contains("spilling (changed on sm_90a)"), "{text}");
    assert!(text.contains(&format!("kernels.cu:{}", line_marked("READS"))), "{text}");

    let ptx = build(&scratch, "k.ptx", "-ptx -arch=sm_90");
    let cubin = build(&scratch, "k.cubin", "-cubin -arch=sm_90");
    let text = regroom(&format!("diff {ptx} {cubin} --function tiled")).ok();
    assert_eq!(text, "1 function: 1 unchanged.\n");
}

#[test]
fn concatenated_images_have_the_figures_of_cuobjdump_needs_ptxas() {
    let scratch = Scratch::new();
    let gpus = "-gencode arch=compute_80,code=[sm_80,compute_80] -gencode arch=compute_90a,code=[sm_90a,compute_90a] \
                -gencode arch=compute_120,code=sm_120";
    for flags in ["-dc --compress-mode=speed", "-c -lineinfo -Xfatbin -compress-all", "-c -Xptxas -O2"] {
        check_against_cuobjdump(&build(&scratch, "k.o", &format!("--concat {flags} {gpus}")));
    }

    // Each cubin's PTX is among the others too.
    let explained = |file: &str| {
        let job = format!("analyze {file} --function spilling --explain --no-trials --mcpu sm_90 --format json");
        regroom(&job).json()["functions"][0]["explain"].take()
    };
    let plain = explained(&build(&scratch, "plain.o", "-c -Xptxas -O2 -arch=sm_90a"));
    assert!(!plain.is_null() && explained(&scratch.path("k.o")) == plain);
}

#[test]
fn only_ir_for_the_linker_is_called_so_needs_ptxas() {
    let scratch = Scratch::new();
    let fatbin = build(&scratch, "k.fatbin", "-fatbin -dc -gencode arch=compute_80,code=lto_80");
    regroom(&format!("analyze {fatbin}")).fails(2, &["link-time optimisation"]);

    // The first entry's kind follows the fat binary's header.
    let mut unknown = std::fs::read(fatbin).unwrap();
    unknown[16..18].copy_from_slice(&0x4000_u16.to_le_bytes());
    regroom(&format!("analyze {}", scratch.write("new", &unknown))).fails(2, &["a kind that regroom does not know"]);

    unknown.extend(std::fs::read(build(&scratch, "k.fatbin", "-fatbin -arch=sm_80")).unwrap());
    let run = regroom(&format!("analyze {}", scratch.write("both", unknown)));
    assert!(run.code == Some(0) && run.stderr.contains("a kind that regroom does not know"), "{}", run.stderr);
}

#[test]
fn a_path_with_accents_is_spelled_as_it_is_needs_ptxas() {
    let scratch = Scratch::new();
    std::fs::create_dir(scratch.path("café")).unwrap();
    // ptxas cuts a path at its last backslash, which in the second name is that of an escape.
    for (name, uri) in [("café/k.cu", "caf%C3%A9/k.cu"), ("café/größe核.cu", "caf%C3%A9/gr%C3%B6%C3%9Fe%E6%A0%B8.cu")]
    {
        let source = scratch.write(name, read(KERNELS));
        for kind in ["cubin", "ptx"] {
            let file = scratch.path(kind);
            run("nvcc", &format!("-w -{kind} -lineinfo -arch=sm_80 {source} -o {file}")).ok();
            let report = |flags: &str| regroom(&format!("analyze {file} --function spilling {flags}")).ok();
            for text in [report("--explain --no-trials"), report("--format html")] {
                assert!(text.contains(&name["café/".len()..]) && text.contains("// READS"), "{text}");
                assert!(!text.contains("\\303"), "{text}");
            }
            assert!(report("--format sarif").contains(&format!("/{uri}\"")));
        }
    }

    let source = scratch.write("café/é.cu", read("examples/polynomial.cu"));
    let ir = read("examples/polynomial.ll").replace("examples/polynomial.cu", &source.replace('é', "\\C3\\A9"));
    let text = pipe(REGROOM, "analyze - --explain --no-trials --mcpu sm_80", &ir).ok();
    assert!(text.contains("é.cu:") && !text.contains("251.cu") && !text.contains('\\'), "{text}");
}

#[test]
fn a_folder_may_be_larger_than_memory_needs_ptxas() {
    let scratch = Scratch::new();
    let object = build(&scratch, "k.o", "-c -arch=sm_80");
    std::fs::create_dir(scratch.path("all")).unwrap();
    for name in ["all/a.o", "all/b.o"] {
        std::fs::copy(&object, scratch.path(name)).unwrap();
        // The zeros are a hole in the file, and take no room on the disk.
        std::fs::File::options().write(true).open(scratch.path(name)).unwrap().set_len(3 << 30).unwrap();
    }
    let job = "ulimit -v 2000000; RAYON_NUM_THREADS=2 regroom analyze all --format json";
    assert_eq!(array(&shell(job, &scratch.path("")).json()["functions"]).len(), 8);
}

#[test]
fn a_zip_file_may_nest_but_not_grow_without_bound_needs_ptxas() {
    let scratch = Scratch::new();
    build(&scratch, "k.o", "-c -arch=sm_80");
    // The program has no device code, so the members after it are unpacked in its place.
    let steps =
        "cp /bin/sh .; python3 -m zipfile -c inner.zip sh k.o sh; python3 -m zipfile -c outer.zip sh inner.zip k.o
                 cat outer.zip | regroom analyze - --format json";
    let report = shell(steps, &scratch.path("")).json();
    let inputs: Vec<_> = array(&report["functions"]).iter().map(|function| function["input"].clone()).collect();
    assert_eq!(inputs, [["<stdin>(inner.zip)(k.o)"; 4], ["<stdin>(k.o)"; 4]].concat());

    // No one member is beyond the limit, but together they are.
    let steps = "truncate -s 30M sh; python3 -m zipfile -c inner.zip sh
                 for n in {0..9}; do cp inner.zip copy$n; done; python3 -m zipfile -c outer.zip copy?
                 regroom analyze outer.zip";
    shell(steps, &scratch.path("")).fails(2, &["outer.zip(copy8)(sh)", "may unpack to 100 times its size"]);
}
