//! ptxas hangs or crashes on what regroom has made, and the cache is given odd sizes. A build must get through all that.

use std::process::Command;

use crate::common::*;

/// Each of these picks some runs of ptxas by their arguments. Only candidates have a cap, and only the last run has no `-v`.
const ON_CANDIDATES: &str = r#"has_cap "$@" && [ "$2" = -v ]"#;
const ON_THE_LAST_RUN: &str = r#"has_cap "$@" && [ "$2" != -v ]"#;
const ON_THE_PRAGMA: &str = r#"has enable_smem_spilling "$@""#;

struct Build(Scratch);

impl Build {
    /// Its ptxas does `misdeed` where `condition` holds, and is otherwise the real one.
    fn new(condition: &str, misdeed: &str) -> Self {
        let scratch = Scratch::new();
        scratch.write("k.ptx", run("llc-22", "-mcpu=sm_80 -mattr=+ptx87 examples/polynomial.ll -o -").ok());
        let script = format!(
            "has() {{ word=$1; shift; for file; do case $file in *.ptx) grep -q $word $file && return;; esac; done; false; }}
            has_cap() {{ has maxnreg \"$@\"; }}
            if {condition}; then {misdeed}; fi
            exec {} \"$@\"",
            nvidia().join("bin/ptxas").display()
        );
        scratch.script("tool", &script);
        Self(scratch)
    }

    /// Its ptxas starts a child outside its own group, notes the child's id, and waits for ever.
    fn hanging(condition: &str) -> Self {
        Self::new(condition, "setsid sleep 600 & echo $! >>children; wait")
    }

    fn command(&self, arguments: &str) -> Command {
        let mut regroom = command(REGROOM, arguments);
        regroom.current_dir(self.0.path("")).env("REGROOM_PTXAS", self.0.path("tool"));
        regroom.env("REGROOM_CACHE", self.0.path("cache"));
        for variable in ["REGROOM_STRICT", "REGROOM_TIMEOUT", "REGROOM_CACHE_SIZE"] {
            regroom.env_remove(variable);
        }
        regroom
    }

    fn drop_in(&self, flags: &str) -> Command {
        self.command(&format!("ptxas -arch=sm_80 k.ptx -o k.cubin --regroom-block 128 --regroom-max-regs 48 {flags}"))
    }

    fn compile(&self, flags: &str) -> Run {
        finish(&mut self.command(&format!("compile k.ptx -o out.ptx --block 128 --max-regs 48 {flags}")), b"")
    }

    /// Runs a drop-in that must succeed. Returns whether its binary meets the goal, and what it said.
    #[track_caller]
    fn outcome(&self, drop_in: &mut Command) -> (bool, String) {
        let finished = finish(drop_in, b"");
        let said = finished.stderr.clone();
        finished.ok();
        let usage = run("cuobjdump", &format!("-res-usage {}", self.0.path("k.cubin"))).ok();
        (between(&usage, "REG:", " ").parse::<u32>().unwrap() <= 48, said)
    }

    #[track_caller]
    fn assert_no_child_is_left(&self) {
        for child in read(self.0.path("children")).lines() {
            eventually("the tool's own child is gone", || !crate::faults::is_running(child));
        }
    }
}

#[test]
fn a_hang_ends_without_any_option_needs_ptxas() {
    let fails_open = |condition: &str| {
        let build = Build::hanging(condition);
        let (is_rewritten, said) = build.outcome(&mut build.drop_in("--regroom-strategy cap"));
        assert!(!is_rewritten && said.contains("warning") && said.contains("ptxas hangs"), "{said}");
        build.assert_no_child_is_left();
    };
    // Each case sleeps for half a minute, so they do that together.
    std::thread::scope(|scope| {
        scope.spawn(|| fails_open(ON_CANDIDATES));
        scope.spawn(|| fails_open(ON_THE_LAST_RUN));
        scope.spawn(|| {
            let build = Build::hanging(ON_THE_LAST_RUN);
            finish(&mut build.drop_in("--regroom-strategy cap --regroom-emit-ptx out.ptx"), b"").ok();
            assert_eq!(read(build.0.path("out.ptx")), read(build.0.path("k.ptx")));
        });
        scope.spawn(|| {
            let build = Build::hanging(ON_CANDIDATES);
            finish(&mut build.drop_in("--regroom-strategy cap --regroom-strict"), b"").fails(3, &["ptxas hangs"]);
        });
        let build = Build::hanging(ON_CANDIDATES);
        build.compile("--strategy cap").fails(3, &["ptxas hangs"]);
        build.assert_no_child_is_left();
    });
}

#[test]
fn a_build_can_set_a_limit_of_its_own_needs_ptxas() {
    for condition in [ON_CANDIDATES, ON_THE_LAST_RUN] {
        let build = Build::hanging(condition);
        let (is_rewritten, said) = build.outcome(build.drop_in("--regroom-strategy cap").env("REGROOM_TIMEOUT", "8"));
        assert!(!is_rewritten && said.contains("timed out after 8 s"), "{said}");
        build.assert_no_child_is_left();
    }
}

#[test]
fn a_crash_on_a_candidate_is_reported_every_time_needs_ptxas() {
    let internal = "echo 'ptxas fatal   : (C7907) Internal compiler error.' >&2; exit 255";
    for (crash, words) in [("kill -SEGV $$", "SIGSEGV"), ("exit 139", "139"), (internal, "Internal compiler error")] {
        let build = Build::new(ON_THE_PRAGMA, crash);
        let (is_rewritten, said) = build.outcome(&mut build.drop_in(""));
        assert!(
            is_rewritten && said.contains("warning: `polynomial`: ptxas crashed") && said.contains(words),
            "{said}"
        );
        // The cache must not hide the crash from the next build.
        finish(&mut build.drop_in("--regroom-strict"), b"").fails(3, &["ptxas crashed", words]);
    }

    let build = Build::new(ON_CANDIDATES, "kill -ABRT $$");
    build.compile("--strategy cap").fails(3, &["ptxas crashed"]);
    let (is_rewritten, said) = build.outcome(&mut build.drop_in("--regroom-strategy cap"));
    assert!(!is_rewritten && said.contains("ptxas crashed"), "{said}");
}

#[test]
fn the_pragma_is_not_tried_where_ptxas_is_known_to_crash_on_it_needs_ptxas() {
    let build = Build::new(ON_THE_PRAGMA, "touch tried; kill -SEGV $$");
    for level in ["-O1", "-O3 --opt-level 1"] {
        assert!(build.outcome(&mut build.drop_in(&format!("--regroom-strict {level}"))).0);
        assert!(!std::path::Path::new(&build.0.path("tried")).exists());
    }
}

#[test]
fn the_caches_size_never_decides_whether_a_kernel_is_rewritten_needs_ptxas() {
    let build = Build::new("false", ":");
    for (size, is_understood) in [("1.5G", true), ("500 mb", true), ("plenty", false), ("-1", false)] {
        let mut drop_in = build.drop_in("--regroom-strategy cap");
        let (is_rewritten, said) = build.outcome(drop_in.env("REGROOM_CACHE_SIZE", size));
        assert!(is_rewritten && said.contains("REGROOM_CACHE_SIZE") != is_understood, "{size}: {said}");
    }
}
