//! These tests lay out Python environments as pip does, and see which of NVIDIA's programs regroom takes from them.

use std::path::Path;
use std::process::Command;

use crate::common::{REGROOM, Scratch, between, command, finish, nvidia, run};

const CUDA_13: &str = "nvidia/cu13/bin";
const CUDA_12: &str = "nvidia/cuda_nvcc/bin";
const TRITON: &str = "triton/backends/nvidia/bin";
const SITE: &str = "lib/python3.12/site-packages";

const KERNEL: &str = ".version 7.0\n.target sm_80\n.address_size 64\n.visible .entry k(.param .u64 p) {\n\
                      .reg .b64 %rd<2>;\nld.param.u64 %rd1, [p];\nst.global.u64 [%rd1], %rd1;\nret;\n}\n";

struct Machine(Scratch);

impl Machine {
    /// Returns `None` where a CUDA toolkit is installed, since that comes before all that is tested here.
    fn new() -> Option<Self> {
        (!Path::new("/usr/local/cuda/bin/ptxas").exists()).then(|| Self(Scratch::new()))
    }

    fn script(&self, name: &str, body: &str) -> String {
        std::fs::create_dir_all(Path::new(&self.0.path(name)).parent().unwrap()).unwrap();
        self.0.script(name, body)
    }

    /// This ptxas tells its release, and names it in refusing all else.
    fn ptxas(&self, name: &str, release: &str) -> String {
        let banner = format!("[ \"$1\" = --version ] && echo 'Cuda compilation tools, release 1, V{release}' && exit");
        self.script(name, &format!("{banner}\necho 'ptxas fatal   : this is {release}' >&2; exit 255"))
    }

    /// Each of the `variables` names a folder of this machine.
    fn regroom(&self, program: &str, arguments: &str, variables: &[(&str, &str)]) -> Command {
        let mut command = command(program, arguments);
        command.env_clear().env("REGROOM_CONFIG", "none").env("PATH", self.0.path("path"));
        command.envs(std::env::var_os("LD_LIBRARY_PATH").map(|folders| ("LD_LIBRARY_PATH", folders)));
        command.envs(variables.iter().map(|(name, folder)| (name, self.0.path(folder))));
        command
    }

    /// Returns what `doctor` says of `tool`.
    fn doctor(&self, program: &str, tool: &str, variables: &[(&str, &str)]) -> String {
        let report = finish(&mut self.regroom(program, "doctor", variables), b"").stdout;
        between(&report, &format!("\n{tool} "), "\n").trim().to_owned()
    }
}

#[test]
fn each_environment_is_searched_and_the_nearest_wins() {
    let Some(machine) = Machine::new() else { return };
    assert!(machine.doctor(REGROOM, "ptxas", &[]).contains("pip install 'regroom[cuda]'"));
    assert!(machine.doctor(REGROOM, "nvdisasm", &[]).contains("pip install 'regroom[cuda]'"));

    // The nearer ones are the older, so that their place alone lets them win.
    let mut variables = Vec::new();
    for (variable, folder, below, release, origin) in [
        ("HOME", "home", format!(".local/{SITE}/{CUDA_13}"), "13.5.1", " (from NVIDIA's wheel)"),
        ("PYTHONUSERBASE", "user", format!("{SITE}/{CUDA_13}"), "13.4.1", " (from NVIDIA's wheel)"),
        ("CONDA_PREFIX", "conda", format!("{SITE}/{TRITON}"), "13.3.1", " (from Triton)"),
        ("VIRTUAL_ENV", "venv", format!("lib64/python3.13t/site-packages/{TRITON}"), "13.2.1", " (from Triton)"),
        ("PYTHONPATH", "packages", CUDA_12.to_owned(), "12.9.1", " (from NVIDIA's wheel)"),
        ("CUDA_HOME", "toolkit", "bin".to_owned(), "12.1.1", ""),
    ] {
        let ptxas = machine.ptxas(&format!("{folder}/{below}/ptxas"), release);
        variables.push((variable, folder));
        assert_eq!(machine.doctor(REGROOM, "ptxas", &variables), format!("{release} at {ptxas}{origin}"));
    }
    let without_user_site = [("HOME", "home"), ("PYTHONNOUSERSITE", "1")];
    assert!(machine.doctor(REGROOM, "ptxas", &without_user_site).starts_with("not found"));
}

#[test]
fn the_environment_that_regroom_is_installed_in_needs_no_activating() {
    let Some(machine) = Machine::new() else { return };
    for (prefix, site) in [("venv", SITE), ("debian", "lib/python3.11/dist-packages"), ("target", "")] {
        let folder = Path::new(prefix).join(site).join(CUDA_13).display().to_string();
        let ptxas = machine.ptxas(&format!("{folder}/ptxas"), "13.0.88");
        let nvdisasm = machine.script(&format!("{folder}/nvdisasm"), "");
        let installed = machine.0.path(&format!("{prefix}/bin/regroom"));
        run("install", &format!("-D {REGROOM} {installed}")).ok();

        assert!(machine.doctor(&installed, "ptxas", &[]).contains(&ptxas));
        assert!(machine.doctor(&installed, "nvdisasm", &[]).contains(&nvdisasm));
    }
}

#[test]
fn the_newest_ptxas_that_knows_the_gpu_is_taken() {
    let Some(machine) = Machine::new() else { return };
    let variables = [("PYTHONPATH", "site")];
    let complaint = |arguments: &str, ptx: &str| {
        finish(&mut machine.regroom(REGROOM, arguments, &variables), ptx.as_bytes()).stderr
    };
    machine.ptxas(&format!("site/{TRITON}/ptxas"), "12.9.86");
    machine.ptxas(&format!("site/{TRITON}/ptxas-blackwell"), "13.10.2");
    assert!(complaint("ptxas k.ptx", "").contains("cannot find the real ptxas"));

    machine.ptxas(&format!("site/{CUDA_13}/ptxas"), "13.9.1");
    machine.script(&format!("site/{CUDA_12}/ptxas"), "exit 1");
    assert!(complaint("analyze -", KERNEL).contains("this is 13.10.2"));
    assert!(complaint("analyze -", &KERNEL.replace("sm_80", "sm_70")).contains("this is 12.9.86"));
    assert!(complaint("ptxas k.ptx", "").contains("this is 13.9.1"));
}

#[test]
fn a_cubin_that_one_nvdisasm_refuses_goes_to_the_next_needs_ptxas() {
    let Some(machine) = Machine::new() else { return };
    let cubin = machine.0.path("k.cubin");
    run("ptxas", &format!("-arch=sm_80 {} -o {cubin}", machine.0.write("k.ptx", KERNEL))).ok();
    let explain =
        || finish(&mut machine.regroom(REGROOM, &format!("analyze {cubin} --explain"), &[("PYTHONPATH", "site")]), b"");
    assert!(explain().ok().contains("need nvdisasm: `pip install 'regroom[cuda]'`"));

    let refusal = "nvdisasm warning : Disassembling Std Elf to Old format or Old Elf to Std format not supported yet";
    machine.script(&format!("site/{CUDA_13}/nvdisasm"), &format!("echo '{refusal}' >&2; exit 1"));
    let refused = explain();
    assert!(refused.stderr.contains("its own major version of CUDA"), "{}", refused.stderr);
    assert!(!refused.ok().contains("pip install"));

    machine.script(&format!("site/{TRITON}/nvdisasm"), &format!("exec {}/bin/nvdisasm \"$@\"", nvidia().display()));
    let explained = explain();
    assert_eq!(explained.stderr, "");
    assert_eq!(explained.ok(), run(REGROOM, &format!("analyze {cubin} --explain")).ok());
}
