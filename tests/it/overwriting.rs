//! No output may take the place of a file that the same run reads, under any of that file's names.

use crate::common::*;

const SETTINGS: &str = "version = 1\n";

/// Returns a folder with a module, its source, settings, and files of flags that name further files.
fn project() -> Scratch {
    let scratch = Scratch::new();
    scratch.write("k.cu", "the source\n");
    scratch.write(
        "k.ptx",
        ".version 8.0\n.target sm_80\n.address_size 64\n.file 1 \"k.cu\"
        .entry k(.param .u64 p) {\n.reg .b64 a;\n.loc 1 1 0\nld.param.u64 a, [p];\nst.global.u64 [a], a;\nret;\n}\n",
    );
    scratch.write("k.ll", read("examples/saxpy.ll"));
    scratch.write("regroom.toml", SETTINGS);
    scratch.write("broken.toml", "not settings");
    scratch.write("outer.opt", "-optf inner.opt");
    scratch.write("inner.opt", "-O2");
    scratch.write("controls.bin", "controls");
    scratch.write("outer.rsp", "@inner.rsp");
    scratch.write("inner.rsp", "-O2");
    scratch
}

/// Runs a command whose output `OUT` is `file`, by its name and through both kinds of link.
#[track_caller]
fn assert_refused(scratch: &Scratch, arguments: &str, file: &str) {
    let (path, links) = (scratch.path(file), Scratch::new());
    let before = std::fs::read(&path).unwrap();
    std::os::unix::fs::symlink(&path, links.path("soft")).unwrap();
    std::fs::hard_link(&path, links.path("hard")).unwrap();

    for name in [file.to_owned(), links.path("soft"), links.path("hard")] {
        let mut regroom = command(REGROOM, &arguments.replace("OUT", &name));
        regroom.current_dir(scratch.path("")).env_remove("REGROOM_CONFIG");
        finish(&mut regroom, b"").fails(2, &[&name, "name another file to write"]);
        assert_eq!(std::fs::read(&path).unwrap(), before, "{arguments}");
    }
}

#[test]
fn the_drop_in_keeps_the_settings_and_the_files_of_options() {
    let scratch = project();
    for output in ["--regroom-emit-ptx OUT", "--regroom-emit-ptx new.ptx --regroom-table OUT"] {
        let arguments = format!("ptxas -arch=sm_80 -optf outer.opt --apply-controls=controls.bin k.ptx {output}");
        for file in ["k.ptx", "regroom.toml", "outer.opt", "inner.opt", "controls.bin"] {
            assert_refused(&scratch, &arguments, file);
        }
        assert_refused(&scratch, &format!("{arguments} --regroom-config broken.toml"), "broken.toml");
    }
}

#[test]
fn a_report_keeps_the_source_that_it_quotes() {
    let scratch = project();
    for command in ["analyze --explain", "analyze --annotate", "analyze --format html", "compile --format html"] {
        assert_refused(&scratch, &format!("{command} k.ptx --ptxas none -o OUT"), "k.cu");
    }
}

#[test]
fn files_among_a_tools_flags_are_kept_however_deeply_nested() {
    let scratch = project();
    for command in ["analyze -o OUT", "compile -o OUT", "compile -o new.ptx --table OUT", "check --fix -o OUT"] {
        let arguments = format!("{command} k.ll --ptxas none --ptxas-flags '-optf outer.opt' -- @outer.rsp");
        for file in ["regroom.toml", "outer.opt", "inner.opt", "outer.rsp", "inner.rsp"] {
            assert_refused(&scratch, &arguments, file);
        }
    }
}

#[test]
fn an_open_descriptor_is_one_more_name() {
    let scratch = project();
    let before = read(scratch.path("k.ptx"));
    let run = shell(&format!("{REGROOM} analyze k.ptx --ptxas none -o /dev/fd/3 3<k.ptx"), &scratch.path(""));
    run.fails(2, &["is the input"]);
    assert_eq!(read(scratch.path("k.ptx")), before);
}

#[test]
fn what_lies_beside_a_cubin_is_kept_only_if_it_is_tritons_needs_ptxas() {
    let scratch = project();
    let cubin = scratch.path("k.cubin");
    run("ptxas", &format!("-arch=sm_80 {} -o {cubin}", scratch.path("k.ptx"))).ok();
    for _ in 0..2 {
        regroom(&format!("analyze {cubin} --format json -o {}", scratch.path("k.json"))).ok();
    }

    scratch.write("k.json", r#"{"name": "k", "num_warps": 4, "shared": 0}"#);
    for file in ["k.cubin", "k.json", "k.ptx"] {
        assert_refused(&scratch, "analyze . -o OUT", file);
    }
}
