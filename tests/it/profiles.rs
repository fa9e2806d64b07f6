//! `regroom launches` on each profiler's files.
//!
//! All the cases describe one run. `scale` is launched once for 40.25 µs. `flux` is launched with 64 threads for 500 µs,
//! and with 128 threads for 2000.5 µs.

use std::io::Write;
use std::process::Command;

use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::{Value, json};

use crate::common::{REGROOM, Run, Scratch, array, command, finish, read, regroom};

const TABLES: [&str; 8] = [
    "nsys-trace.csv",
    "nsys-stats.csv",
    "nsys-shapes.csv",
    "ncu-details.csv",
    "ncu-raw.csv",
    "ncu-summary.csv",
    "rocprof.csv",
    "rocprofv3.csv",
];
const OTHERS: [&str; 3] = ["pytorch.json", "pytorch-amd.json", "simulator.txt"];

fn case(name: &str) -> String {
    read(format!("tests/cases/profiles/{name}"))
}

fn launches(profile: impl AsRef<[u8]>) -> Run {
    finish(&mut command(REGROOM, "launches - --format json"), profile.as_ref())
}

fn gzipped(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// Writes the run as Nsight Systems exports it, runs `changes` on that, and returns its path.
fn database(scratch: &Scratch, name: &str, changes: &str) -> String {
    let tables = "
        PRAGMA journal_mode = WAL;
        CREATE TABLE StringIds (id INTEGER PRIMARY KEY, value TEXT);
        INSERT INTO StringIds VALUES (1, 'flux(float *)'), (2, '_Z4fluxPf'), (3, 'void scale<(int)4, (bool)1>(const float *, int)');
        CREATE TABLE CUPTI_ACTIVITY_KIND_KERNEL (start, end, deviceId, demangledName, mangledName, registersPerThread,
            gridX, gridY, gridZ, blockX, blockY, blockZ, staticSharedMemory, dynamicSharedMemory);
        INSERT INTO CUPTI_ACTIVITY_KIND_KERNEL VALUES
            (30000, 70250, 0, 3, NULL, 24, 8, 2, 1, 32, 8, 1, 0, 0),
            (100000, 600000, 0, 1, 2, 96, 100, 1, 1, 64, 1, 1, 1024, 2048),
            (1600000, 3600500, 0, 1, 2, 96, 1200, 1, 1, 128, 1, 1, 1024, 4096);
        CREATE TABLE TARGET_INFO_GPU (id, name, smCount, computeMajor, computeMinor);
        INSERT INTO TARGET_INFO_GPU VALUES (0, 'NVIDIA T400', 6, 7, 5), (1, 'NVIDIA A100', 108, 8, 0);
        CREATE TABLE TARGET_INFO_CUDA_DEVICE (gpuId, cudaId);
        INSERT INTO TARGET_INFO_CUDA_DEVICE VALUES (1, 0);";
    let path = scratch.path(name);
    rusqlite::Connection::open(&path).unwrap().execute_batch(&format!("{tables}{changes}")).unwrap();
    path
}

/// Checks what every format tells, and returns what it tells of `flux` and of the devices besides.
#[track_caller]
fn facts(report: &Value) -> Value {
    let [flux, scale] = array(&report["kernels"]) else { panic!("{report}") };
    for (kernel, name, launches, time) in [(flux, "flux", 2, 2500.5), (scale, "scale", 1, 40.25)] {
        assert!(kernel["name"].as_str().unwrap().contains(name), "{report}");
        assert_eq!((&kernel["launches"], &kernel["total_us"]), (&json!(launches), &json!(time)), "{report}");
    }
    let devices = array(&report["devices"]).iter();
    let devices: Vec<_> = devices.map(|device| ["name", "gpu", "multiprocessors"].map(|key| &device[key])).collect();
    let sizes = ["fewest_grid_blocks", "most_grid_blocks", "dynamic_shared", "total_shared", "registers"];
    json!([flux["blocks"], scale["blocks"], sizes.map(|key| &flux[key]), devices])
}

#[test]
fn each_format_gives_what_it_tells_and_null_for_the_rest() {
    let (flux, scale) = (json!([[128, 1, 1], [64, 1, 1]]), json!([[32, 8, 1]]));
    let a100 = json!([["NVIDIA A100", "sm_80", 108]]);
    for (name, expected) in [
        ("pytorch.json", json!([flux, scale, [100, 1200, null, 5120, 96], a100])),
        ("pytorch-amd.json", json!([flux, null, [100, 1200, 4096, null, null], [["AMD Instinct MI250", null, 104]]])),
        ("nsys-trace.csv", json!([flux, scale, [100, 1200, null, null, 96], [["NVIDIA A100", null, null]]])),
        ("nsys-stats.csv", json!([null, null, [null, null, null, null, null], []])),
        ("nsys-shapes.csv", json!([flux, scale, [100, 1200, null, null, null], []])),
        ("ncu-details.csv", json!([flux, scale, [100, 1200, 4096, 5120, 96], [[null, "sm_80", 108]]])),
        ("ncu-raw.csv", json!([flux, scale, [100, 1200, 4096, 5120, 96], [["NVIDIA A100", "sm_80", null]]])),
        ("ncu-summary.csv", json!([[[128, 1, 1]], scale, [1200, 1200, 4096, null, null], [[null, "sm_80", null]]])),
        ("rocprof.csv", json!([flux, [[256, 1, 1]], [100, 1200, null, 5120, null], []])),
        ("rocprofv3.csv", json!([flux, scale, [100, 1200, null, 5120, null], []])),
        ("simulator.txt", json!([flux, scale, [100, 1200, null, null, 96], [["GPGPU-Sim", "sm_86", 46]]])),
    ] {
        let report = regroom(&format!("launches tests/cases/profiles/{name} --format json")).json();
        assert_eq!(facts(&report), expected, "{name}");
        assert_eq!(report["kernels"][0]["threads_only"], name == "rocprof.csv");
    }

    let scratch = Scratch::new();
    let path = database(&scratch, "50% of ?a #run", "");
    let report = regroom(&format!("launches '{path}' --format json")).json();
    assert_eq!(facts(&report), json!([flux, scale, [100, 1200, 4096, 5120, 96], a100]));
    assert_eq!((&report["kernels"][0]["symbol"], &report["kernels"][1]["symbol"]), (&json!("_Z4fluxPf"), &Value::Null));
    assert_eq!(std::fs::read_dir(scratch.path("")).unwrap().count(), 1, "a journal was left");
    assert_eq!(launches(gzipped(&std::fs::read(path).unwrap())).json(), report);
}

#[test]
fn other_versions_and_options_of_the_tools() {
    let trace: Value = serde_json::from_str(&case("pytorch.json")).unwrap();
    assert_eq!(facts(&launches(trace["traceEvents"].to_string()).json())[3], json!([]));

    let in_bytes =
        case("nsys-trace.csv").replace("SMem (MB)", "SMem (B)").replace("0.001,0.00", "1024,").replace("0.000", "0");
    assert_eq!(facts(&launches(in_bytes).json())[2], json!([100, 1200, 4, 1028, 96]));

    let renamed = "Dispatch_ID,Kernel_Name,GPU_ID,Grid_Size,Workgroup_Size,LDS_Per_Workgroup,Scratch_Per_Workitem,\
        Arch_VGPR,DispatchNs,Start_Timestamp,End_Timestamp,CompleteNs";
    let rocprof = case("rocprof.csv");
    assert_eq!(launches(rocprof.replace(rocprof.lines().next().unwrap(), renamed)).json(), launches(&rocprof).json());

    let with_counters = |(index, row): (usize, &str)| match index {
        0 => format!("{row},Counter_Name\n"),
        _ => format!("{row},SQ_WAVES\n{row},FETCH_SIZE\n"),
    };
    facts(&launches(case("rocprofv3.csv").lines().enumerate().map(with_counters).collect::<String>()).json());

    let details = case("ncu-details.csv");
    facts(&launches(details.replace("\"Duration\"", "\"Duration (gpu__time_duration.sum)\"")).json());
    facts(&launches(details.replace("2,000,500", "2.000.500").replace("40.25", "40,25")).json());
    for output in ["{\"step\": 1}\n", "% residual\n", "--- start\n"] {
        facts(&launches(format!("{output}{details}")).json());
    }

    let scratch = Scratch::new();
    let path = database(
        &scratch,
        "old",
        "ALTER TABLE CUPTI_ACTIVITY_KIND_KERNEL DROP mangledName; DROP TABLE TARGET_INFO_GPU",
    );
    assert_eq!(facts(&regroom(&format!("launches {path} --format json")).json())[3], json!([]));
}

#[test]
fn kernels_with_one_name_and_two_symbols_stay_apart() {
    let scratch = Scratch::new();
    let changes = "INSERT INTO StringIds VALUES (4, '_ZL4fluxPf'); UPDATE CUPTI_ACTIVITY_KIND_KERNEL SET mangledName = 4 WHERE blockX = 64";
    let report = regroom(&format!("launches {} --format json", database(&scratch, "run", changes))).json();
    let symbols: Vec<_> = array(&report["kernels"]).iter().map(|kernel| &kernel["symbol"]).collect();
    assert_eq!(json!(symbols), json!(["_Z4fluxPf", "_ZL4fluxPf", null]));
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    for name in TABLES.into_iter().chain(OTHERS) {
        let text = case(name);
        let expected = launches(&text).json();
        let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let utf16 = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [gzipped(text.as_bytes()), windows.into(), utf16, text.trim_end().into()] {
            assert_eq!(launches(bytes).json(), expected, "{name}");
        }
    }

    for table in TABLES.map(case) {
        assert_eq!(launches(format!("{{\"input\": 1}}\n{table}")).json(), launches(table).json());
    }

    let spreadsheet = "Total Time (us);Instances;Name\n2.500,5;2;flux(float *)\n;;\n40,25;1;scale<(int)4, (bool)1>\n";
    facts(&launches(spreadsheet).json());
    launches(spreadsheet.replace("2.500,5", "2.500"))
        .fails(2, &["line 2", "`2.500` under `Total Time (us)`", "thousands"]);
    launches(case("rocprof.csv").replace("90000000000030001", "9E+16")).fails(2, &["line 2", "has lost digits"]);
}

#[test]
fn a_file_that_is_cut_short_says_so() {
    for name in TABLES.into_iter().filter(|&name| name != "nsys-stats.csv") {
        let text = case(name);
        let last_row = text.trim_end().rfind('\n').unwrap() + 1;
        for length in [last_row + 1, last_row + 9, text.len() - 20, text.len() - 4] {
            launches(&text[..length]).fails(2, &["cut short"]);
        }
    }
    let rocprof = case("rocprof.csv");
    launches(&rocprof[..rocprof.find("080001\n").unwrap()]).fails(2, &["line 2", "cut short"]);
    let trace = case("pytorch.json");
    launches(&trace[..trace.len() - 3]).fails(2, &["cut short"]);
    let log = case("simulator.txt");
    launches(&log[..log.find("2400600").unwrap() + 3]).fails(2, &["cut short"]);

    for name in ["pytorch.json", "rocprof.csv"] {
        let packed = gzipped(case(name).as_bytes());
        for length in [5, packed.len() / 2, packed.len() - 1] {
            launches(&packed[..length]).fails(2, &["cut short"]);
        }
    }
    let scratch = Scratch::new();
    let bytes = std::fs::read(database(&scratch, "run", "")).unwrap();
    for length in [50, 4096, bytes.len() - 4096, bytes.len() - 1] {
        launches(&bytes[..length]).fails(2, &["cut short"]);
    }
}

#[test]
fn a_file_without_kernels_or_of_another_kind_says_so() {
    let scratch = Scratch::new();
    let of_database = |name, changes| regroom(&format!("launches {}", database(&scratch, name, changes)));
    of_database("idle", "DROP TABLE CUPTI_ACTIVITY_KIND_KERNEL").fails(2, &["idle", "no kernels"]);
    of_database("other", "DROP TABLE CUPTI_ACTIVITY_KIND_KERNEL; DROP TABLE StringIds").fails(2, &["not an export"]);
    of_database("reversed", "UPDATE CUPTI_ACTIVITY_KIND_KERNEL SET end = 0").fails(2, &["ends before it starts"]);

    let log = case("simulator.txt");
    for (text, words) in [
        ("\n".to_owned(), "is empty"),
        (r#"{"traceEvents": [{"cat": "cpu_op", "name": "add", "dur": 1}]}"#.into(), "no kernels"),
        (r#"{"schema": 1}"#.into(), "no `traceEvents`"),
        (case("pytorch.json").replace("2000.5", "-1"), "`dur` is not a number"),
        (case("rocprof.csv").lines().next().unwrap().to_owned() + "\n", "no kernels"),
        (case("rocprof.csv").replace("BeginNs", "sgpr"), "--timestamp on"),
        (case("ncu-raw.csv").replace("gpu__time_duration", "sm__cycles_active"), "has no time"),
        (case("nsys-trace.csv").replace('"', ""), "23 cells, but the header has 21"),
        (case("nsys-stats.csv").replace("Instances", "Count"), "no kernels"),
        ("==WARNING== No kernels were profiled.\n".into(), "no kernels"),
        (log.replace("gpu_sim_cycle", "unknown"), "only functional"),
        (log.replace("clock freqs", "unknown"), "the clock"),
        (log.replace("kernel_name = ", "kernel_name = other "), "at the same time"),
        ("name,age,town\nAda,36,London\n".into(), "not a profile"),
        ("__global__ void k() {}\n".into(), "not a profile"),
    ] {
        launches(text).fails(2, &[words]);
    }
    regroom("launches /dev/zero").fails(2, &["not a profile"]);
    regroom("launches tests/cases/profiles/pytorch.json --format manifest").fails(2, &["needs the host's IR"]);
}

#[test]
fn reports_are_exported_by_their_own_tools() {
    let tools = Scratch::new();
    let reports = Scratch::new();
    let systems = reports.write("my run", "NVIDIA Tegra Profiler Report 1.\n");
    let compute = reports.write("run.ncu-rep", "a later format\0");
    let with_tools = |report: &str| {
        let mut command = Command::new(REGROOM);
        command.args(["launches", report, "--format", "json"]).env("PATH", tools.path(""));
        finish(command.env_remove("CUDA_HOME").env_remove("CUDA_PATH"), b"")
    };

    if !std::path::Path::new("/usr/local/cuda/bin").exists() {
        with_tools(&systems).fails(3, &[&format!("nsys export --type sqlite --output profile.sqlite '{systems}'")]);
        with_tools(&compute).fails(3, &["ncu --csv --page raw", "run.ncu-rep > profile.csv"]);
    }

    let exported = database(&tools, "exported", "");
    tools.script(
        "nsys",
        &format!(r#"[ "$1 $3 $4 $6" = "export sqlite --output {systems}" ] && /bin/cp {exported} "$5""#),
    );
    tools.script("ncu", "/bin/cat tests/cases/profiles/ncu-raw.csv");
    facts(&with_tools(&systems).json());
    facts(&with_tools(&compute).json());
    assert_eq!(std::fs::read_dir(reports.path("")).unwrap().count(), 2);

    tools.script("ncu", "echo '==ERROR== Failed to load report file'; exit 1");
    with_tools(&compute).fails(2, &["ncu cannot export", "Failed to load"]);
}

#[test]
fn every_launch_counts_when_each_has_another_grid() {
    let event = |grid: u32| {
        let arguments = json!({"grid": [grid, 1, 1], "block": [128, 1, 1], "shared memory": grid});
        json!({"cat": "kernel", "name": "k", "dur": 0.1, "args": arguments})
    };
    let report = launches(Value::from_iter((1..=5000).rev().map(event)).to_string()).json();
    let figures = ["launches", "total_us", "fewest_grid_blocks", "most_grid_blocks", "total_shared"];
    assert_eq!(json!(figures.map(|key| &report["kernels"][0][key])), json!([5000, 500.0, 1, 5000, 5000]));
}

#[test]
fn names_cannot_act_on_the_terminal() {
    let trace = case("pytorch.json").replace("flux", r"fl\u001b[2J\nux").replace("A100", r"\u0007");
    let text = finish(&mut command(REGROOM, "launches -"), trace.as_bytes()).ok();
    assert!(text.contains("  fl?[2J?ux(float*)\n") && text.contains("on NVIDIA ?, sm_80"), "{text}");
}
