//! These tests wrap what ptxas and fatbinary make as CuPy, Warp and CuTe DSL do, and compare it with the plain files.
//!
//! `tests/python/test_caches.py` has the real libraries write their caches.

use serde_json::{Value, json};
use sha1::{Digest, Sha1};

use crate::common::*;

const WIDE: &str = "wide_0123abcd_cuda_kernel_forward";
const NARROW: &str = "narrow_89abcdef_cuda_kernel_forward";

/// Returns a module with a kernel that takes any block and keeps many values live, and one for 64 threads at most.
fn ptx() -> String {
    let each = |line: fn(usize) -> String| (0..40).map(line).collect::<String>();
    let loads = each(|n| format!("ld.volatile.global.f32 %f{n}, [%rd0+{}];\n", 4 * n));
    let stores = each(|n| format!("st.volatile.global.f32 [%rd0+{}], %f{};\n", 4 * n, 39 - n));
    format!(
        "//\n// Generated\n//\n.version 8.0\n.target sm_80\n.address_size 64\n\
         .visible .entry {WIDE}(.param .u64 p) {{\n.reg .b64 %rd<2>;\n.reg .f32 %f<40>;\nld.param.u64 %rd0, [p];\n\
         mov.u64 %rd1, %clock64;\nadd.s64 %rd0, %rd0, %rd1;\n{loads}{stores}ret;\n}}\n\
         .visible .entry {NARROW}() .maxntid 64 {{ ret; }}\n"
    )
}

/// Writes a file along with the folders that lead to it.
fn write(scratch: &Scratch, name: &str, contents: impl AsRef<[u8]>) -> String {
    std::fs::create_dir_all(std::path::Path::new(&scratch.path(name)).parent().unwrap()).unwrap();
    scratch.write(name, contents)
}

fn cubin(scratch: &Scratch) -> Vec<u8> {
    run("ptxas", &format!("-arch=sm_80 {} -o {}", scratch.write("k.ptx", ptx()), scratch.path("k.cubin"))).ok();
    std::fs::read(scratch.path("k.cubin")).unwrap()
}

fn cupy_file(names: &[&str], code: &[u8]) -> Vec<u8> {
    let mut payload = Vec::new();
    if !names.is_empty() {
        payload.extend(b"\x93CUPYNE\0");
        payload.extend((names.len() as u32).to_le_bytes());
    }
    for name in names {
        payload.extend((name.len() as u32).to_le_bytes());
        payload.extend(name.as_bytes());
    }
    payload.extend(code);
    [hex::encode(Sha1::digest(&payload)).into_bytes(), payload].concat()
}

/// Returns bytecode with an aligned section, the attributes and the strings. CuTe DSL 4.2 has the old layout.
fn cute_file(scratch: &Scratch, is_old: bool) -> Vec<u8> {
    let (cubin, fatbin) = (scratch.path("k.cubin"), scratch.path("k.fatbin"));
    let code = if is_old {
        let escape = |byte: u8| match byte {
            b'\\' => r"\\".to_owned(),
            b' '..=b'~' if byte != b'"' => char::from(byte).to_string(),
            _ => format!("\\{byte:02X}"),
        };
        let escaped: String = std::fs::read(cubin).unwrap().into_iter().map(escape).collect();
        format!(r#"#gpu.object<#nvvm.target<chip = "sm_80">, bin = "{escaped}">"#).into_bytes()
    } else {
        run("fatbinary", &format!("--create={fatbin} --image3=kind=elf,sm=80,file={cubin}")).ok();
        std::fs::read(fatbin).unwrap()
    };
    let (attribute, string) = if is_old { (code, Vec::new()) } else { (Vec::new(), code) };

    let mut bytes = b"ML\xefR\x0dMLIR23.0.0git\0\x85\x07\x11\xcb\xcbabc".to_vec();
    for (kind, content) in [(2, attribute), (0, string)] {
        let section = [b"builtin\0\x05".to_vec(), content, b"\0kernel\0".to_vec()].concat();
        bytes.push(kind);
        bytes.extend(((section.len() as u32) << 4 | 8).to_le_bytes());
        bytes.extend(section);
    }
    if !is_old {
        let mut crc = flate2::Crc::new();
        crc.update(&bytes);
        bytes.extend(crc.sum().to_le_bytes());
    }
    bytes
}

/// Writes the files that Warp has beside a module's code, and returns the start of that file's name.
fn warp_module(scratch: &Scratch, folder: &str, stem: &str, block: u32) -> String {
    let stem = format!("{folder}/{stem}");
    write(scratch, &format!("{stem}.cu"), format!("\n#define WP_TILE_BLOCK_DIM {block}\n#define WP_NO_CRT\n"));
    let sizes = json!({format!("{WIDE}_smem_bytes"): 8 * block, format!("{NARROW}_smem_bytes"): 0});
    write(scratch, &format!("{stem}.meta"), sizes.to_string());
    stem
}

fn analyze(arguments: &str) -> Value {
    regroom(&format!("analyze {arguments} --format json")).json()
}

/// Returns these keys of each kernel with this name.
fn of_kernel(report: &Value, name: &str, keys: &[&str]) -> Value {
    let kernels = kernels_in(report).filter(|kernel| kernel["name"] == name);
    kernels.map(|kernel| keys.iter().map(|&key| kernel[key].clone()).collect::<Value>()).collect()
}

#[test]
fn cupys_and_cutes_files_have_the_figures_of_what_is_in_them_needs_ptxas() {
    let scratch = Scratch::new();
    let cubin = cubin(&scratch);
    let clipped = &cubin[..cubin.len() - 1];
    let expected = PtxasReport::of(&ptx(), WIDE).figure("registers");
    let files = [
        cupy_file(&[], &cubin),
        cupy_file(&[], clipped),
        cupy_file(&[WIDE, NARROW], clipped),
        cupy_file(&[], ptx().as_bytes()),
        cupy_file(&[WIDE], ptx().as_bytes()),
        cute_file(&scratch, true),
        cute_file(&scratch, false),
    ];
    for (index, bytes) in files.iter().enumerate() {
        let named = analyze(&write(&scratch, &format!("cache/{index}"), bytes));
        let piped = finish(&mut command(REGROOM, "analyze - --format json"), bytes).json();
        for report in [named, piped] {
            assert_eq!(of_kernel(&report, WIDE, &["ptxas"])[0][0]["registers"], expected, "{index}");
            assert_eq!(report.get("passed_over"), None);
        }
    }
    assert_eq!(kernels_in(&analyze(&scratch.path("cache"))).count(), 2 * files.len());

    // nvdisasm needs the byte that CuPy drops.
    let explained = regroom(&format!("analyze {} --explain", scratch.path("cache/2")));
    assert_eq!(explained.stderr, "");
    assert_eq!(explained.ok(), regroom(&format!("analyze {} --explain", scratch.path("k.cubin"))).ok());
}

#[test]
fn a_damaged_file_is_refused_alone_and_passed_over_in_a_folder_needs_ptxas() {
    let scratch = Scratch::new();
    let cubin = cubin(&scratch);
    let mut count = 0;
    for whole in [cupy_file(&[WIDE], &cubin), cute_file(&scratch, false)] {
        let mut flipped = whole.clone();
        flipped[whole.len() / 2] ^= 1;
        let cuts = [0, 20, 50, whole.len() / 2, whole.len() - 1].map(|length| whole[..length].to_vec());
        for bytes in cuts.into_iter().chain([flipped]) {
            let file = write(&scratch, &format!("cache/{count}.cubin"), bytes);
            regroom(&format!("analyze {file}")).fails(2, &[&file, "cut short"]);
            count += 1;
        }
    }
    let folder = scratch.path("cache");
    regroom(&format!("analyze {folder}")).fails(2, &["passed over 12 files", "CuPy's checksum"]);

    write(&scratch, "cache/whole.cubin", cupy_file(&[], &cubin));
    let run = regroom(&format!("analyze {folder} --format json"));
    assert_eq!(run.stderr.matches("it is passed over").count(), count, "{}", run.stderr);
    let report = run.json();
    assert_eq!(report["passed_over"], json!({"files": count, "pickles": 0, "damaged": count}));
    assert_eq!(kernels_in(&report).count(), 2);
}

#[test]
fn a_folder_counts_the_files_that_belong_to_no_kernel_needs_ptxas() {
    let scratch = Scratch::new();
    let cubin = cubin(&scratch);
    write(&scratch, "cache/a.cubin", cupy_file(&[], &cubin));
    write(&scratch, "cache/a.cubin.cu", "");
    write(&scratch, &(warp_module(&scratch, "cache/w", "wp_m_0123456", 64) + ".sm80.cubin"), &cubin);
    write(&scratch, "cache/triton/0/KEY/k.cubin", &cubin);
    write(&scratch, "cache/triton/0/KEY/k.json", json!({"name": WIDE, "num_warps": 4, "shared": 0}).to_string());
    for name in ["k.source", "k.ttir", "k.ttgir", "k.llir", "k.ptx", "__grp__k.json"] {
        write(&scratch, &format!("cache/triton/0/KEY/{name}"), "");
    }
    let folder = scratch.path("cache");
    assert_eq!(analyze(&folder)["passed_over"]["files"], 0);
    assert!(!regroom(&format!("analyze {folder}")).ok().contains("passed over"));

    let pickle = write(&scratch, "cache/k.py311.nbi", b"\x80\x05\x95\x0a\0\0\0\0\0\0\0\x8c\x060.61.0\x94.");
    write(&scratch, "cache/other.ptx", ptx());
    write(&scratch, "cache/SHA1SUMS", format!("{}  a.cubin\n", "0".repeat(40)));
    assert_eq!(analyze(&folder)["passed_over"], json!({"files": 3, "pickles": 1, "damaged": 0}));
    let sentence = "passed over 3 files with no machine code to read, including 1 pickle, which it never loads";
    let run = regroom(&format!("analyze {folder}"));
    assert_eq!(run.stderr, "");
    assert!(run.ok().contains(sentence));
    assert!(regroom(&format!("diff {folder} {folder}")).stderr.contains(sentence));
    regroom(&format!("analyze {pickle}")).fails(2, &["is a pickle"]);
}

#[test]
fn warps_kernels_have_the_block_and_the_shared_bytes_of_their_module_needs_ptxas() {
    let scratch = Scratch::new();
    let cubin = cubin(&scratch);
    let module = |folder: &str, stem, block, kind: &str| {
        let name = format!("{}.sm80.{kind}", warp_module(&scratch, &format!("cache/{folder}"), stem, block));
        write(&scratch, &name, if kind == "ptx" { ptx().into_bytes() } else { cubin.clone() })
    };
    let launches = |arguments: &str, kernel| of_kernel(&analyze(arguments), kernel, &["threads", "dynamic_shared"]);

    for (kind, block) in [("cubin", 128), ("ptx", 256)] {
        let file = module(kind, "wp_m_0123abc", block, kind);
        assert_eq!(launches(&file, WIDE), json!([[block, 8 * block]]));
        assert_eq!(launches(&file, NARROW), json!([[64, 0]]));
        assert_eq!(regroom(&format!("analyze {file}")).stderr, "");
        assert_eq!(launches(&format!("{file} --block 32"), WIDE), json!([[32, 8 * block]]));
        regroom(&format!("analyze {file} -o {}", scratch.path(&format!("cache/{kind}/wp_m_0123abc.meta"))))
            .fails(2, &["one of the inputs"]);

        // Advice is tried for the module's block, and not for a bound or for none.
        let explained = regroom(&format!("analyze {file} --explain")).ok();
        assert_eq!(explained.contains("Tried: a cap of 40 gives 6 blocks per SM"), kind == "ptx", "{explained}");
    }
    module("wp_old_0123abc", "module_codegen", 32, "ptx");
    module("wp_stripped", "wp_stripped", 512, "ptx");
    module("wp_u_0123abc_p77_t1", "wp_u_0123abc", 1024, "ptx");

    let folder = scratch.path("cache");
    let all = json!([[128, 1024], [256, 2048], [32, 256], [null, 4096]]);
    assert_eq!(launches(&folder, WIDE), all);
    assert_eq!(analyze(&folder)["passed_over"], json!({"files": 3, "pickles": 0, "damaged": 1}));
    let for_later_gpu = analyze(&format!("{folder} --mcpu sm_90"));
    assert_eq!(of_kernel(&for_later_gpu, WIDE, &["gpu"]), json!([["sm_90"], ["sm_90"], ["sm_90"]]));
    regroom(&format!("analyze {folder}/ptx --mcpu sm_75")).fails(2, &["it has code for sm_80"]);
}

#[test]
fn what_is_missing_of_a_warp_module_is_left_open_and_what_is_damaged_is_named() {
    let scratch = Scratch::new();
    let stem = warp_module(&scratch, "cache", "wp_m_0123abc", 128);
    let file = write(&scratch, &format!("{stem}.sm80.ptx"), ptx());
    let folder = scratch.path("cache") + " --ptxas none";
    let launch = || of_kernel(&analyze(&folder), WIDE, &["threads", "dynamic_shared"]);

    std::fs::remove_file(scratch.path(&format!("{stem}.cu"))).unwrap();
    assert_eq!(launch(), json!([[null, 1024]]));
    for damaged in ["", "{\"a", &format!("{{\"{WIDE}_smem_bytes\": -1}}")] {
        let metadata = write(&scratch, &format!("{stem}.meta"), damaged);
        regroom(&format!("analyze {folder}")).fails(2, &[&metadata]);
    }
    std::fs::remove_file(scratch.path(&format!("{stem}.meta"))).unwrap();
    assert_eq!(launch(), json!([[null, null]]));

    for length in [0, 10, 300] {
        std::fs::write(&file, &ptx()[..length]).unwrap();
        regroom(&format!("analyze {folder}")).fails(2, &[&file]);
    }
}

#[test]
fn an_edited_warp_kernel_is_paired_in_spite_of_its_hash() {
    let scratch = Scratch::new();
    write(&scratch, "old/wp_m_0000000.sm80.ptx", ptx());
    write(&scratch, "new/wp_m_1111111.sm80.ptx", ptx().replace("0123abcd", "44444444"));
    let report = regroom(&format!("diff {} {} --ptxas none", scratch.path("old"), scratch.path("new"))).ok();
    assert!(report.ends_with("2 functions: 2 unchanged.\n"), "{report}");
}
