//! These tests cover what ships beside the code: the docs' commands, the build examples, completions and the man page.

use regex::Regex;

use crate::common::*;

/// In a `console` block, each `$` line is run, and must print what follows it. A line of `…` stands for any lines.
#[test]
fn the_docs_show_real_output_needs_clang() {
    let scratch = Scratch::new();
    for folder in ["examples", "tests", "tools"] {
        std::os::unix::fs::symlink(std::path::absolute(folder).unwrap(), scratch.path(folder)).unwrap();
    }

    let mut commands = 0;
    for page in [vec!["README.md".to_owned()], files("docs", ".md")].concat() {
        for (line, shown) in console_examples(&read(&page)) {
            let printed = shell(&format!("exec 2>&1; {}", line.replace("tools/regroom", "regroom")), &scratch.path(""));
            let shows_a_failure = shown.contains("error") || shown.contains("over budget");
            assert!(printed.code == Some(0) || shows_a_failure, "{page}: {line}\n{}", printed.stdout);
            assert!(is_shown_as(&printed.stdout, shown), "{page}: {line}\n{}", printed.stdout);
            commands += 1;
        }
    }
    assert!(commands >= 6);
}

/// Returns each command in a page's `console` blocks, with the output that the page shows for it.
fn console_examples(page: &str) -> Vec<(&str, &str)> {
    let mut examples = Vec::new();
    for rest in page.split("```console").skip(1) {
        let (block, _) = rest.split_once("```").unwrap();
        for example in block.split("\n$ ").skip(1) {
            examples.push(example.split_once('\n').unwrap_or((example, "")));
        }
    }
    examples
}

/// Returns whether `shown` is the `printed` text, with any lines left out where it has a line of `…`.
fn is_shown_as(printed: &str, shown: &str) -> bool {
    let mut pattern = String::new();
    for line in shown.trim_end().split('\n') {
        if line == "…" {
            pattern += "(?s:.*)";
        } else {
            pattern += &format!("{}\n", regex::escape(line));
        }
    }
    Regex::new(&format!(r"\A{pattern}\z")).unwrap().is_match(&format!("{}\n", printed.trim_end()))
}

#[test]
fn the_make_and_cmake_examples_build_needs_make() {
    let example = std::path::absolute("examples/build").unwrap().display().to_string();
    for build in [format!("make -f {example}/Makefile"), format!("cmake {example} && cmake --build .")] {
        let scratch = Scratch::new();
        shell(&build, &scratch.path("")).ok();
        assert_eq!(PtxasReport::of(&read(scratch.path("main.ptx")), "polynomial").figure("registers"), 48);
        assert!(read(scratch.path("main.ptx")).contains(".maxntid 128"));
        assert!(shell("nm main.o", &scratch.path("")).ok().contains("__cudaRegisterFatBinary"));
    }
}

#[test]
fn the_makefile_builds_a_file_without_kernels_needs_make() {
    let scratch = Scratch::new();
    scratch.write("plain.cu", "int twice(int x) { return 2 * x; }");
    let makefile = std::path::absolute("examples/build/Makefile").unwrap();
    let symbols = shell(&format!("make -f {} plain.o && nm plain.o", makefile.display()), &scratch.path("")).ok();
    assert!(symbols.contains("twice"));
}

#[test]
fn completions_and_the_man_page_know_every_command() {
    let completed = "source <(regroom completions bash)
        COMP_WORDS=(regroom analyze --ex)
        COMP_CWORD=2
        _regroom regroom --ex analyze
        echo $COMPREPLY";
    assert_eq!(shell(completed, ".").ok(), "--explain\n");
    for shell in ["zsh", "fish"] {
        assert!(regroom(&format!("completions {shell}")).ok().contains("by-pass"));
    }

    let page = regroom("man").ok();
    assert!(page.contains(".TH regroom 1"));
    for words in ["REGROOM LAUNCHES", "REGROOM EXPERIMENT RUN", "max\\-regs", "EXIT STATUS"] {
        assert!(page.contains(words), "{words}");
    }
}

/// This test builds regroom twice from nothing.
#[test]
#[ignore = "takes some minutes"]
fn installs_from_the_package_and_from_git() {
    let scratch = Scratch::new();
    let root = env!("CARGO_MANIFEST_DIR");
    let steps = format!(
        "export CARGO_TARGET_DIR=$PWD/target
        cargo package --no-verify --allow-dirty --manifest-path {root}/Cargo.toml
        tar xf target/package/regroom-*.crate
        cargo install --locked --path regroom-* --root packaged
        cargo install --locked --git file://{root} --root cloned
        for root in packaged cloned; do
          $root/bin/regroom compile regroom-*/examples/polynomial.ll --block 128 --max-regs 48 -o -
        done"
    );
    assert_eq!(shell(&steps, &scratch.path("")).ok().matches(".maxnreg 48").count(), 2);
}
