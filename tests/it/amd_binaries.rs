//! These tests hold what regroom reads from AMD's binaries and assembly against llvm-readelf, llc and clang's bundler.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::Write;

use serde_json::{Value, json};

use crate::common::*;
use crate::corpus::corpus;

const SHIPPED: &str = "tests/cases/amdgpu/shipped.ll";
const HIP: &str = "-x hip -nogpulib -nogpuinc -O2 -gline-tables-only";

/// Returns the assembly and the code object that `llc` makes of `ir`.
fn build(scratch: &Scratch, llc: &str, ir: &str, flags: &str) -> [String; 2] {
    let [assembly, object] = ["k.s", "k.o"].map(|name| scratch.path(name));
    run(llc, &format!("{flags} {ir} -o {assembly}")).ok();
    run(llc, &format!("{flags} {ir} -filetype=obj -o {object}")).ok();
    [assembly, object]
}

fn code_object(scratch: &Scratch, flags: &str) -> Vec<u8> {
    run("llc-22", &format!("{flags} {SHIPPED} -filetype=obj -o {}", scratch.path("k.o"))).ok();
    fs::read(scratch.path("k.o")).unwrap()
}

fn kernels(input: &str, flags: &str) -> Vec<Value> {
    array(&regroom(&format!("analyze {input} {flags} --format json")).json()["functions"]).to_vec()
}

fn gpus(input: &str, flags: &str) -> Vec<String> {
    let all = kernels(input, &format!("{flags} --function crowded"));
    all.iter().map(|kernel| kernel["gpu"].as_str().unwrap().to_owned()).collect()
}

fn check_against_readelf(kernels: &[Value], object: &str) {
    let notes = run("llvm-readelf-22", &format!("--notes {object}")).ok();
    let entries: Vec<&str> = notes.split("\n  - .").skip(1).collect();
    assert_eq!(entries.len(), kernels.len());
    for (entry, kernel) in entries.iter().zip(kernels) {
        let entry = format!("\n    .{entry}");
        let field = |key: &str| between(&entry, &format!("\n    .{key}:"), "\n").trim();
        let own = &kernel["resources"];
        assert_eq!(format!("{}.kd", kernel["name"].as_str().unwrap()), field("symbol"));
        for (found, key) in [
            (&kernel["occupancy"]["registers"], "vgpr_count"),
            (&own["sgprs"], "sgpr_count"),
            (&own["vgpr_spills"], "vgpr_spill_count"),
            (&own["sgpr_spills"], "sgpr_spill_count"),
            (&own["lds"], "group_segment_fixed_size"),
            (&own["scratch"], "private_segment_fixed_size"),
            (&kernel["wave_size"], "wavefront_size"),
            (&kernel["bounds"]["max_threads"], "max_flat_workgroup_size"),
        ] {
            assert_eq!(found.to_string(), field(key), "{key} of {kernel}");
        }
    }
}

#[test]
fn code_objects_and_assembly_have_the_figures_of_readelf_and_llc() {
    let scratch = Scratch::new();
    for (flags, target) in [
        ("-mcpu=gfx908 --amdhsa-code-object-version=4", "gfx908"),
        ("-mcpu=gfx90a -mattr=+xnack,-sramecc --amdhsa-code-object-version=5", "gfx90a:sramecc-:xnack+"),
        ("-mcpu=gfx1030 -mattr=+cumode", "gfx1030"),
        ("-mcpu=gfx1100 -mattr=+wavefrontsize64", "gfx1100"),
        ("-mcpu=gfx9-4-generic", "gfx9-4-generic"),
        ("-mcpu=gfx11-generic", "gfx11-generic"),
        ("-mcpu=gfx12-generic", "gfx12-generic"),
    ] {
        let [assembly, object] = build(&scratch, "llc-22", SHIPPED, flags);
        let text = read(&assembly);
        for input in [&assembly, &object] {
            let kernels = kernels(input, "");
            check_against_readelf(&kernels, &object);
            for kernel in &kernels {
                let (_, after) =
                    text.split_once(&format!(".amdhsa_kernel {}\n", kernel["name"].as_str().unwrap())).unwrap();
                let comment = |key: &str| between(after, &format!("; {key}: "), "\n");
                assert_eq!(kernel["gpu"], target);
                // llc leaves the figures of a kernel with callees as expressions.
                if kernel["name"] == "calls" {
                    assert_eq!(
                        (&kernel["resources"]["vgprs"], &kernel["occupancy"]["limiter"]),
                        (&json!(38), &json!("waves-per-eu"))
                    );
                    continue;
                }
                assert_eq!(kernel["resources"]["vgprs"].to_string(), comment("NumVgprs"), "{flags}: {kernel}");
                assert_eq!(
                    kernel["occupancy"]["waves_per_simd"].to_string(),
                    comment("Occupancy"),
                    "{flags}: {kernel}"
                );
            }
        }
    }
}

#[test]
fn hand_written_metadata_need_not_name_the_target() {
    let scratch = Scratch::new();
    for (gpu, features, target) in [
        ("gfx950", "+xnack,-sramecc", "gfx950:sramecc-:xnack+"),
        ("gfx1201", "", "gfx1201"),
        ("gfx1153", "", "gfx1153"),
        ("gfx9-4-generic", "-xnack", "gfx9-4-generic:xnack-"),
    ] {
        let flags = format!("-mcpu={gpu} -mattr={features}");
        let text = run("llc-22", &format!("{flags} {SHIPPED} -o -")).ok();
        let text: Vec<&str> = text.lines().filter(|line| !line.starts_with("amdhsa.target")).collect();
        let (assembly, object) = (scratch.write("k.s", text.join("\n")), scratch.path("k.o"));
        run("llvm-mc-22", &format!("-triple=amdgcn-amd-amdhsa {flags} -filetype=obj {assembly} -o {object}")).ok();
        assert_eq!(gpus(&format!("{assembly} {object}"), ""), [target; 2]);
    }
}

#[test]
fn version_3_is_read_and_version_2_is_refused_needs_older_llvm() {
    let scratch = Scratch::new();
    let ir =
        scratch.write("k.ll", "target triple = \"amdgcn-amd-amdhsa\"\ndefine amdgpu_kernel void @k() { ret void }\n");
    for gpu in ["gfx900", "gfx90a", "gfx1035"] {
        let files = build(&scratch, "llc-14", &ir, &format!("-mcpu={gpu} --amdhsa-code-object-version=3"));
        for input in &files {
            let kernels = kernels(input, "");
            check_against_readelf(&kernels, &files[1]);
            assert_eq!(kernels[0]["gpu"], gpu);
        }
    }
    for input in build(&scratch, "llc-14", &ir, "-mcpu=gfx900 --amdhsa-code-object-version=2") {
        regroom(&format!("analyze {input}")).fails(2, &["version 2", "reads version 3 and later"]);
    }
}

/// Lays a bundle out as clang's documentation describes it.
fn bundle(entries: &[(&str, &[u8])]) -> Vec<u8> {
    let mut bytes = [b"__CLANG_OFFLOAD_BUNDLE__".as_slice(), &(entries.len() as u64).to_le_bytes()].concat();
    let mut offset = bytes.len() + entries.iter().map(|(id, _)| 24 + id.len()).sum::<usize>();
    for (id, code) in entries {
        bytes.extend([offset, code.len(), id.len()].iter().flat_map(|&field| (field as u64).to_le_bytes()));
        bytes.extend(id.as_bytes());
        offset += code.len();
    }
    bytes.extend(entries.iter().flat_map(|(_, code)| *code));
    bytes
}

/// Method 0 is zlib, and 1 is zstd. A hash of 0 is not checked.
fn compressed(bundle: &[u8], version: u16, method: u16) -> Vec<u8> {
    let mut zlib = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
    zlib.write_all(bundle).unwrap();
    let stream = if method == 0 { zlib.finish().unwrap() } else { zstd::encode_all(bundle, 1).unwrap() };
    let sizes = match version {
        1 => (bundle.len() as u32).to_le_bytes().to_vec(),
        2 => [24 + stream.len(), bundle.len()].map(|size| (size as u32).to_le_bytes()).concat(),
        _ => [32 + stream.len(), bundle.len()].map(|size| (size as u64).to_le_bytes()).concat(),
    };
    [b"CCOB".as_slice(), &version.to_le_bytes(), &method.to_le_bytes(), &sizes, &[0; 8], &stream].concat()
}

/// Returns a host's object whose `section` has these bytes.
fn host_object(scratch: &Scratch, name: &str, section: &str, bytes: &[u8]) -> String {
    let (path, contents) = (scratch.path(name), scratch.write("section", bytes));
    let source = format!(".section {section},\"a\"\n.incbin \"{contents}\"\n");
    pipe("llvm-mc-22", &format!("-triple=x86_64 -filetype=obj -o {path}"), &source).ok();
    path
}

#[test]
fn a_section_has_bundles_of_every_version_and_compression_in_a_row() {
    let scratch = Scratch::new();
    let [cdna, rdna] = ["-mcpu=gfx90a", "-mcpu=gfx1100"].map(|flags| code_object(&scratch, flags));
    let plain = bundle(&[
        ("host-x86_64-unknown-linux-gnu-", b""),
        ("hip-amdgcn-amd-amdhsa-gfx90a", &cdna),
        ("hipv4-amdgcn-amd-amdhsa--gfx1100", &rdna),
    ]);
    let mut section = plain.clone();
    for (version, method) in [(1, 0), (1, 1), (2, 0), (2, 1), (3, 0), (3, 1)] {
        section.extend(compressed(&plain, version, method));
        section.resize(section.len() + usize::from(method) * 100, 0);
    }
    section.extend(&plain);

    let all = kernels(&host_object(&scratch, "host.o", ".hip_fatbin", &section), "--mcpu gfx1100");
    assert_eq!(all.len(), 8 * 6);
    check_against_readelf(&all[..6], &scratch.path("k.o"));
    assert!(all.chunks(6).all(|copy| copy == &all[..6]));

    let newer = scratch.write("newer.hipfb", compressed(&plain, 4, 1));
    regroom(&format!("analyze {newer}")).fails(2, &["version 4, which regroom does not know"]);
}

#[test]
fn what_clang_builds_is_read_and_mcpu_picks_as_the_runtime_does_needs_clang() {
    let scratch = Scratch::new();
    let launch = "struct dim3 { unsigned x, y, z; };\nextern \"C\" int hipLaunchKernel(const void *, dim3, dim3, void **, unsigned long, void *);\n";
    let source = scratch.write("k.hip", launch.to_owned() + &read("tests/cases/amdgpu/code_object.hip"));
    let [plain, packed, library, unlinked] = ["plain.o", "packed.o", "lib.so", "rdc.o"].map(|name| scratch.path(name));
    let targets = "--offload-arch=gfx90a:xnack+,gfx90a:xnack-,gfx1100,gfx11-generic";
    run("clang-22", &format!("{HIP} {targets} -fPIC -c {source} -o {plain}")).ok();
    run(
        "clang-22",
        &format!("{HIP} --offload-arch=gfx942 --offload-compress --offload-new-driver -fPIC -c {source} -o {packed}"),
    )
    .ok();
    run("ld.lld-22", &format!("-shared --allow-multiple-definition {packed} {plain} -o {library}")).ok();

    assert_eq!(gpus(&library, ""), ["gfx942", "gfx11-generic", "gfx1100", "gfx90a:xnack+", "gfx90a:xnack-"]);
    assert_eq!(gpus(&library, "--mcpu gfx90a"), ["gfx90a:xnack+", "gfx90a:xnack-"]);
    assert_eq!(gpus(&library, "--mcpu gfx90a:sramecc+:xnack-"), ["gfx90a:xnack-"]);
    assert_eq!(gpus(&library, "--mcpu gfx1100"), ["gfx1100"]);
    for asked in ["gfx1151", "gfx11-generic"] {
        assert_eq!(gpus(&library, &format!("--mcpu {asked}")), ["gfx11-generic"]);
    }
    regroom(&format!("analyze {library} --mcpu gfx908")).fails(2, &["no kernel for gfx908", "gfx90a:xnack-, gfx942"]);
    regroom(&format!("analyze {SHIPPED} --mcpu gfx11-generic")).fails(2, &["can pick only machine code"]);

    let crowded = &kernels(&library, "--mcpu gfx90a:xnack+")[0]["resources"];
    assert_eq!(["vgprs", "vgpr_spills", "scratch"].map(|key| crowded[key].as_u64().unwrap()), [64, 174, 700]);

    let mut bytes = fs::read(&packed).unwrap();
    let hash = memchr::memmem::find(&bytes, b"CCOB").unwrap() + 24;
    bytes[hash] ^= 1;
    regroom(&format!("analyze {}", scratch.write("flipped.o", bytes))).fails(2, &["does not have the hash"]);

    for driver in ["--offload-new-driver", "--no-offload-new-driver"] {
        run("clang-22", &format!("{HIP} --offload-arch=gfx942 -fgpu-rdc {driver} -c {source} -o {unlinked}")).ok();
        regroom(&format!("analyze {unlinked}")).fails(2, &["IR that is yet to be linked", "give the linked program"]);
    }
}

#[test]
fn offload_binaries_archives_wheels_folders_and_pipes_are_searched() {
    let scratch = Scratch::new();
    let object = code_object(&scratch, "-mcpu=gfx942");
    let packaged = scratch.path("packaged");
    let image = format!("--image=file={},triple=amdgcn-amd-amdhsa,arch=gfx942,kind=openmp", scratch.path("k.o"));
    run("llvm-offload-binary-22", &format!("{image} {image}2 -o {packaged}")).ok();
    let host = host_object(&scratch, "host.o", ".llvm.offloading", &fs::read(&packaged).unwrap());
    assert_eq!(gpus(&host, ""), ["gfx942", "gfx942"]);

    let archive = scratch.path("lib.a");
    run("llvm-ar-22", &format!("rc {archive} {host}")).ok();
    let mut wheel = zip::ZipWriter::new(fs::File::create(scratch.path("k.whl")).unwrap());
    wheel.start_file("k/lib.a", zip::write::SimpleFileOptions::default()).unwrap();
    wheel.write_all(&fs::read(&archive).unwrap()).unwrap();
    wheel.finish().unwrap();
    assert_eq!(kernels(&scratch.path("k.whl"), "")[0]["input"], scratch.path("k.whl(k/lib.a)(host.o)"));

    // The code object is there once, and each of the five other files has it twice.
    assert_eq!(gpus(&scratch.path(""), "").len(), 11);
    let piped = finish(&mut command(REGROOM, "analyze - --format json"), &object).json();
    check_against_readelf(array(&piped["functions"]), &scratch.path("k.o"));
}

#[test]
fn a_folder_for_both_makers_lists_one_at_a_time_needs_ptxas() {
    let scratch = Scratch::new();
    code_object(&scratch, "-mcpu=gfx942");
    let ptx =
        scratch.write("k.ptx", ".version 8.0\n.target sm_80\n.address_size 64\n.visible .entry crowded() { ret; }\n");
    run("ptxas", &format!("-arch=sm_80 {ptx} -o {}", scratch.path("k.cubin"))).ok();

    let folder = scratch.path("");
    assert!(regroom(&format!("analyze {folder}")).stderr.contains("only NVIDIA's is listed"));
    assert_eq!([gpus(&folder, ""), gpus(&folder, "--mcpu gfx942")], [["sm_80"], ["gfx942"]]);
    regroom(&format!("analyze {folder}k.o {folder}k.cubin")).fails(2, &["different makers"]);
}

#[test]
fn damage_gives_an_error_and_never_a_crash() {
    let scratch = Scratch::new();
    let object = code_object(&scratch, "-mcpu=gfx90a");
    let plain = bundle(&[("hipv4-amdgcn-amd-amdhsa--gfx90a", &object)]);
    let mut random = fastrand::Rng::with_seed(1);
    for whole in [&object, &plain, &compressed(&plain, 1, 0), &compressed(&plain, 3, 1)] {
        for length in [5, 20, 60, whole.len() / 2, whole.len() - 1] {
            let cut = scratch.write("cut.hsaco", &whole[..length]);
            let refused = regroom(&format!("analyze {cut}"));
            assert!(refused.code == Some(2) && refused.stderr.contains("cut short"), "{length}: {}", refused.stderr);
        }
        for _ in 0..8 {
            let mut flipped = whole.clone();
            for _ in 0..20 {
                flipped[random.usize(..whole.len())] = random.u8(..);
            }
            let run = regroom(&format!("analyze {}", scratch.write("flipped.hsaco", flipped)));
            assert!(matches!(run.code, Some(0..=2)), "{}", run.stderr);
        }
    }

    let assembly = read(&build(&scratch, "llc-22", SHIPPED, "-mcpu=gfx90a")[0]);
    let analyze = |text: &str| pipe(REGROOM, "analyze -", text);
    analyze(&assembly[..assembly.len() / 3]).fails(2, &["no `.amdgpu_metadata`", "cut short"]);
    analyze(&assembly[..assembly.len() - 100]).fails(2, &["its metadata has no end"]);
    analyze(&assembly.replace(".vgpr_count: ", ".vgpr_count: many")).fails(2, &["in the metadata", "line"]);
    analyze(&assembly.replace(".wavefront_size: 64", ".wavefront_size: 0")).fails(2, &["no kernel can have"]);
    regroom(&format!("analyze {}", build(&scratch, "llc-22", SHIPPED, "-mtriple=amdgcn-mesa-mesa3d -mcpu=gfx90a")[1]))
        .fails(2, &["another runtime than HSA"]);
}

/// Returns the bytes that are stored and loaded at each depth of loops.
fn by_depth(sites: &Value) -> BTreeMap<u64, [u64; 2]> {
    let mut bytes = BTreeMap::<u64, [u64; 2]>::new();
    for site in array(sites) {
        let sums = bytes.entry(site["loop_depth"].as_u64().unwrap()).or_default();
        sums[0] += site["store_bytes"].as_u64().unwrap();
        sums[1] += site["load_bytes"].as_u64().unwrap();
    }
    bytes
}

/// Does the same for the spills of one function, by llc's own comments on its loops and its spills.
fn by_llcs_comments(function: &str) -> BTreeMap<u64, [u64; 2]> {
    let (mut bytes, mut depth) = (BTreeMap::<u64, [u64; 2]>::new(), 0);
    for line in function.lines() {
        if line.starts_with(".LBB") || line.starts_with("; %bb.") {
            depth = 0;
        }
        let comment = line.split_once("; ").map_or("", |(_, comment)| comment);
        if comment.contains("Loop Header: Depth=") || line.contains("in Loop: ") {
            depth = line.rsplit_once("Depth=").unwrap().1.parse().unwrap();
        } else if let Some((size, kind)) = comment.split_once("-byte Folded ") {
            bytes.entry(depth).or_default()[usize::from(kind.starts_with("Reload"))] += size.parse::<u64>().unwrap();
        }
    }
    bytes
}

#[test]
fn spills_by_loop_are_those_of_llcs_comments() {
    let scratch = Scratch::new();
    // With so few bits in a branch, the loop ends in a far one.
    for flags in [
        "-mcpu=gfx900",
        "-mcpu=gfx942",
        "-mcpu=gfx1030 -amdgpu-s-branch-bits=5",
        "-mcpu=gfx1201 -amdgpu-s-branch-bits=5",
    ] {
        let [assembly, object] = build(&scratch, "llc-22", SHIPPED, flags);
        let expected = by_llcs_comments(between(&read(&assembly), "\ncrowded:", ".Lfunc_end"));
        assert!(expected.contains_key(&1));
        for (input, known) in [(&assembly, Value::Null), (&object, json!("by-address"))] {
            let machine = &kernels(input, "--explain --function crowded")[0]["machine"];
            assert_eq!((by_depth(&machine["spills"]), &machine["spills_known"]), (expected.clone(), &known), "{flags}");
        }
    }

    // An older llc has no comments on clauses. Its count of spills may not fit the stores either.
    let assembly = read(scratch.path("k.s"));
    let older = regex::Regex::new(r"(\tscratch_store.*); 16-byte Folded Spill")
        .unwrap()
        .replace(&assembly, "\ts_clause 0x0\n$1");
    assert_ne!(older, assembly);
    for text in [older.to_string(), older.replace(".vgpr_spill_count: ", ".vgpr_spill_count: 9")] {
        let machine = &kernels(&scratch.write("older.s", text), "--explain --function crowded")[0]["machine"];
        assert_eq!(by_depth(&machine["spills"]), by_llcs_comments(between(&assembly, "\ncrowded:", ".Lfunc_end")));
        assert_eq!(machine["spills_known"], "by-address");
    }

    let without_objdump = |input: &str| {
        let mut analyze = command(REGROOM, &format!("analyze {} --explain", scratch.path(input)));
        finish(analyze.env("REGROOM_OBJDUMP", "none"), b"").ok()
    };
    assert!(without_objdump("k.s").contains("loop depth 1"));
    assert!(without_objdump("k.o").contains("need llvm-objdump"));
}

#[test]
fn accesses_have_their_lines_in_assembly_objects_and_linked_code_needs_clang() {
    let scratch = Scratch::new();
    let (ir, linked) = (scratch.path("k.ll"), scratch.path("k.hsaco"));
    let source = "tests/cases/amdgpu/scratch_array.hip";
    run("clang-22", &format!("{HIP} --offload-arch=gfx90a --cuda-device-only -S -emit-llvm {source} -o {ir}")).ok();
    let [assembly, object] = build(&scratch, "llc-22", &ir, "-mcpu=gfx90a -function-sections");
    run("ld.lld-22", &format!("-shared {object} -o {linked}")).ok();
    for input in [assembly, object, linked] {
        let machine = &kernels(&input, "--explain --function table")[0]["machine"];
        assert_eq!(machine["spills"], json!([]));
        assert_eq!(by_depth(&machine["other_local"])[&0], [256, 0]);
        let in_loop = &machine["other_local"][0];
        assert_eq!((&in_loop["line"], &in_loop["loop_depth"]), (&json!(3), &json!(1)), "{input}");
        assert!(in_loop["source"].as_str().unwrap().contains("table[at & 63]"));
        assert!(
            regroom(&format!("analyze {input} --explain --function caller")).ok().contains("includes its callees'")
        );
    }
}

#[test]
fn launches_budgets_baselines_and_profiles_apply() {
    let (old, new) = (Scratch::new(), Scratch::new());
    let roomy = old.write("k.ll", read(SHIPPED).replace("\"amdgpu-num-vgpr\"=\"24\"", ""));
    let [_, before] = build(&old, "llc-22", &roomy, "-mcpu=gfx90a");
    let [_, after] = build(&new, "llc-22", SHIPPED, "-mcpu=gfx90a");

    let baseline =
        old.write("baseline.json", regroom(&format!("analyze {before} --budget spills=0 --format json")).ok());
    for flags in ["--budget spills=0", &format!("--baseline {baseline}"), "--function crowded --block 512"] {
        let run = regroom(&format!("analyze {after} {flags}"));
        assert!(run.code == Some(1) && run.stderr.contains("crowded on gfx90a"), "{flags}: {}", run.stderr);
    }
    assert!(regroom(&format!("diff {before} {after}")).ok().contains("scratch bytes"));
    let sarif = regroom(&format!("analyze {after} --format sarif")).json();
    let rules: BTreeSet<_> =
        array(&sarif["runs"][0]["results"]).iter().map(|result| result["ruleId"].to_string()).collect();
    assert!(rules.contains("\"spills\""), "{rules:?}");

    // Only a kernel that lists its hidden arguments shows that it has no dynamic LDS.
    regroom(&format!("analyze {after} --function y --budget waves=8")).ok();
    regroom(&format!("analyze {after} --function dynamic --budget waves=8")).fails(2, &["--dynamic-shared"]);
    let launched = &kernels(&after, "--function dynamic --block 256 --dynamic-shared 32768")[0];
    assert_eq!(launched["occupancy"]["waves_per_simd"], 2);

    let profile =
        old.write("run.csv", "KernelName,grd,wgr,BeginNs,EndNs\ncrowded.kd,4096,64,0,3000\ny.kd,4096,768,0,1000\n");
    let report = regroom(&format!("analyze {after} --profile {profile} --format json")).json();
    let [crowded, y] = [0, 5].map(|index| &report["functions"][index]);
    assert_eq!((&crowded["profile"]["share"], &y["occupancy"]["waves_per_simd"]), (&json!(0.75), &json!(6)));
}

#[test]
#[ignore = "needs REGROOM_CORPUS"]
fn on_the_corpus_a_code_objects_scratch_is_that_of_its_assembly() {
    let scratch = Scratch::new();
    let (mut spilling, mut exact, mut worst) = (0, 0, 1.0_f64);
    let [target, attributes] = [r#" "target-(cpu|features)"="[^"]*""#, r"(?m)^attributes #\d+ = \{"]
        .map(|pattern| regex::Regex::new(pattern).unwrap());
    for module in files(corpus() + "/amdgpu", ".ll") {
        let text = target.replace_all(&read(&module), "").into_owned();
        let ir = scratch.write("k.ll", &*attributes.replace_all(&text, "$0 \"amdgpu-num-vgpr\"=\"24\""));
        for gpu in ["gfx900", "gfx90a", "gfx942", "gfx1030", "gfx1100"] {
            let files = build(&scratch, "llc-22", &ir, &format!("-mcpu={gpu}"));
            let [of_assembly, of_object] = files.each_ref().map(|input| kernels(input, "--explain"));
            check_against_readelf(&of_object, &files[1]);
            for (one, other) in of_assembly.iter().zip(&of_object) {
                let all = |kernel: &Value| {
                    by_depth(&json!(
                        [array(&kernel["machine"]["spills"]), array(&kernel["machine"]["other_local"])].concat()
                    ))
                };
                assert_eq!(
                    (&one["resources"], all(one)),
                    (&other["resources"], all(other)),
                    "{module} {gpu} {}",
                    one["name"]
                );
                let [marked, by_address] = [one, other].map(|kernel| by_depth(&kernel["machine"]["spills"]));
                let bytes = [&marked, &by_address].map(|spills| spills.values().flatten().sum::<u64>());
                assert!(bytes[0] <= bytes[1], "{module} {gpu} {}: {marked:?} {by_address:?}", one["name"]);
                spilling += usize::from(!marked.is_empty());
                exact += usize::from(!marked.is_empty() && marked == by_address);
                worst = worst.max(bytes[1] as f64 / bytes[0].max(1) as f64);
            }
        }
    }
    println!(
        "{spilling} builds spill to scratch, and in {exact} the code object tells just the spills; at worst, {worst:.2} times as much"
    );
}
