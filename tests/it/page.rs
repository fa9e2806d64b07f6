//! These tests open the HTML page in a real browser.

use serde_json::{Value, json};

use crate::common::*;
use crate::experiment::MockExperiment;
use crate::explain::{HELD, LINES};
use crate::machine_oracles::{build, line_marked};
use crate::profiled::{launch, trace};

const NAMESAKES: &str = "tests/cases/explain/namesakes.cu";

/// These functions do what a user does, and read what a user sees. A side is the last one unless it is named.
const USER: &str = r##"
const all = (selector) => [...document.querySelectorAll(selector)];
const one = (selector) => all(selector).at(-1);
const text = (selector) => one(selector)?.textContent;
const texts = (selector) => all(selector).map((node) => node.textContent);
const seen = (side = ".side:last-child") => ({
  live: text(`${side} .live-title`), groups: text(`${side} .live`), caption: text(`${side} .caption`),
  code: text(`${side} .code .picked`), source: text(`${side} .source .picked`), title: text(`${side} .source-title`),
});
const mouse = (type, selector, share, y) => {
  one(selector).scrollIntoView();
  const box = one(selector).getBoundingClientRect();
  const [clientX, clientY] = [box.left + share * box.width, box.top + y];
  document.elementFromPoint(clientX, clientY).dispatchEvent(new MouseEvent(type, { clientX, clientY, bubbles: true }));
  return seen();
};
// The key goes to whatever has the focus, so it misses what cannot take it. Returns whether the page caught the key.
const press = (selector, key) => {
  document.activeElement.blur();
  one(selector).focus();
  return !document.activeElement.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true, cancelable: true }));
};
"##;

/// This script goes before the page's own, and collects their errors.
const LISTENER: &str =
    "<script>const errors = []; addEventListener('error', (event) => errors.push(event.message));</script>";

/// Opens the page, and clicks on both ends of the chart.
pub fn visit(page: &str) -> Value {
    let script = r##"return {
        loaded: seen(), name: text("#name"),
        first: mouse("click", ".pressure", 0.001, 50), last: mouse("click", ".pressure", 0.95, 50),
    };"##;
    play(page, script)
}

fn play(page: &str, script: &str) -> Value {
    play_at(page, 1400, "", script)
}

/// Opens the page in a window of that width, with `fragment` after its address, and returns what `script` returns.
///
/// The page must raise no error, and must not turn text into markup.
fn play_at(page: &str, width: u32, fragment: &str, script: &str) -> Value {
    let user = format!(
        r#"<script>{{ {USER}
        let result;
        try {{ result = (() => {{ {script} }})(); }} catch (error) {{ errors.push(error.stack); }}
        const foreign = all("img, .source b b, .quote b").length;
        document.title = encodeURIComponent(JSON.stringify({{ ...result, errors, foreign }}));
        }}</script>"#
    );
    let dom = final_dom(&(page.replacen("<style>", &format!("{LISTENER}<style>"), 1) + &user), width, fragment);
    let title = between(&dom, "<title>", "</title>");
    let Ok(result) = serde_json::from_slice::<Value>(&percent_decoded(title)) else {
        panic!("the page did not run: {title}");
    };
    assert_eq!(result["errors"], json!([]));
    assert_eq!(result["foreign"], 0);
    result
}

/// Returns the document after Chromium has run its scripts.
fn final_dom(page: &str, width: u32, fragment: &str) -> String {
    let scratch = Scratch::new();
    let path = scratch.write("page.html", page);
    let quiet = "--disable-gpu --disable-quic --no-first-run --disable-background-networking \
        --disable-component-update --disable-sync";
    // Chromium does not start as root with its sandbox.
    let sandbox = if run("id", "-u").ok().trim() == "0" { "--no-sandbox" } else { "" };
    let flags =
        format!("--headless {quiet} {sandbox} --user-data-dir={} --window-size={width},1400", scratch.path("profile"));
    run("chromium", &format!("{flags} --dump-dom file://{path}{fragment}")).ok()
}

/// Undoes JavaScript's `encodeURIComponent`.
fn percent_decoded(text: &str) -> Vec<u8> {
    let mut pieces = text.split('%');
    let mut bytes = pieces.next().unwrap().as_bytes().to_vec();
    for piece in pieces {
        let (digits, plain) = piece.split_at(2);
        bytes.push(u8::from_str_radix(digits, 16).unwrap());
        bytes.extend(plain.as_bytes());
    }
    bytes
}

#[test]
fn a_click_shows_what_is_live_and_text_stays_text_needs_chromium() {
    let name = "</script><img src=x>";
    let ir = cuda_to_ir(HELD, LINES).replace("@held(", &format!("@\"_Z{}{name}v\"(", name.len()));
    let peak = analysed(&ir, "")["peak"]["units"].take();
    let page = pipe(REGROOM, "analyze - --block 128 --format html", &ir).ok();
    assert!(!page.contains("http:") && !page.contains("https:"));

    let result = visit(&page);
    let shown = |moment: &str, part: &str| result[moment][part].as_str().unwrap().to_owned();
    assert!(result["name"].as_str().unwrap().contains(name));
    assert!(shown("loaded", "live").starts_with(&format!("{peak} units live")));
    assert!(shown("loaded", "groups").starts_with(&format!("24{HELD}:11")), "{result}");
    assert!(shown("first", "live").ends_with("at instruction 1"));
    assert!(shown("last", "source").ends_with("// </script><!-- <b>| `tick`"), "{result}");
}

/// Returns the string at a JSON pointer.
fn at<'a>(result: &'a Value, pointer: &str) -> &'a str {
    result.pointer(pointer).and_then(Value::as_str).unwrap_or_else(|| panic!("no {pointer} in {result}"))
}

fn analysis_page(source: &str) -> String {
    pipe(REGROOM, "analyze - --block 128 --ptxas none --format html", &cuda_to_ir(source, LINES)).ok()
}

fn compile_page(module: &str, flags: &str) -> Run {
    let scratch = Scratch::new();
    let run = pipe(REGROOM, &format!("compile - --block 128 {flags} -o {} --format html", scratch.path("out")), module);
    assert!(run.stdout.starts_with("<!DOCTYPE"), "{}", run.stderr);
    run
}

#[test]
fn namesakes_differ_in_text_and_on_a_narrow_page_needs_chromium() {
    let names = ["sweep<…float, 40…>", "sweep<…float, 8…>", "sweep<…int…>"];
    let text = pipe(REGROOM, "analyze - --block 128 --ptxas none --explain", &cuda_to_ir(NAMESAKES, LINES)).ok();
    for name in names {
        assert!(text.contains(&format!("\n{name}  ")) && text.contains(&format!("\n{name}: the peak")), "{text}");
    }

    let script = r##"const cells = all("#functions td:first-child");
        return {
            names: cells.map((cell) => cell.textContent).sort(), heading: text("#name"), full: text("#signature"),
            narrowest: Math.min(...cells.map((cell) => cell.clientWidth)),
            overflow: document.documentElement.scrollWidth > innerWidth,
            array: text(".shared td:first-child"), advice: text("#advice"), command: text("#advice code"),
        };"##;
    let page = analysis_page(NAMESAKES);
    for width in [1024, 600] {
        let result = play_at(&page, width, "", script);
        assert_eq!(result["names"], json!(names));
        assert!(result["narrowest"].as_u64().unwrap() > 200 && result["overflow"] == false, "{result}");
        assert_eq!([at(&result, "/heading"), at(&result, "/array")], [names[0], "tile"]);
        assert!(at(&result, "/full").contains("(float const volatile*, float*, int)"), "{result}");
        assert!(at(&result, "/command").starts_with("compile --max-regs") && !at(&result, "/advice").contains('`'));
    }
}

#[test]
fn the_list_sorts_and_a_reload_keeps_the_kernel_needs_chromium() {
    let state = r##"const state = () => ({ name: text("#name"), order: texts("#functions td:first-child") });"##;
    let script = r##"const peak = all("#functions th button").find((button) => button.textContent === "peak");
        const peaks = () => texts("#functions td:nth-child(4)").map(Number);
        peak.click();
        const down = peaks();
        peak.click();
        press("#functions", "Home");
        return { down, up: peaks(), state: state(), address: location.hash };"##;
    let page = analysis_page(NAMESAKES);
    let result = play(&page, &format!("{state}{script}"));
    let peaks = |key: &str| array(&result[key]).iter().map(|peak| peak.as_u64().unwrap()).collect::<Vec<_>>();
    assert!(peaks("up").is_sorted_by(|a, b| a < b) && peaks("down").is_sorted_by(|a, b| a > b), "{result}");
    assert_eq!(at(&result, "/state/name"), "sweep<…float, 8…>");

    let reload = |address| play_at(&page, 1400, address, &format!("{state} return {{ state: state() }};"));
    assert_eq!(reload(at(&result, "/address"))["state"], result["state"]);
    assert_eq!(at(&reload("#function=gone%&ascending=nothing"), "/state/name"), "sweep<…float, 40…>");
}

#[test]
fn the_keyboard_reaches_everything_and_catches_keys_only_where_they_act_needs_chromium() {
    let script = r##"const after = (selector, key) => (press(selector, key), seen());
        const loaded = seen();
        return {
            loaded, caught: [press("body", "ArrowRight"), press(".code", "ArrowRight"), press("#functions", "Tab")],
            untouched: seen(), chart: after(".pressure", "Home"), code: after(".code", "ArrowDown"),
            line: after(".source", "End"), kernel: (press("#functions", "ArrowDown"), text("#name")),
            group: after(".live", "ArrowDown"), value: after(".ranges", "ArrowDown"),
        };"##;
    let result = play(&analysis_page(NAMESAKES), script);
    assert_eq!(result["caught"], json!([false, false, false]));
    assert_eq!(result["untouched"], result["loaded"]);
    assert!(at(&result, "/chart/live").ends_with("instruction 1"));
    assert!(at(&result, "/code/live").ends_with("instruction 2"));
    assert!(at(&result, "/line/code").ends_with("ret;"), "{result}");
    assert_eq!(result["kernel"], "sweep<…int…>");
    assert!(at(&result, "/group/caption").starts_with("24 values"), "{result}");
    assert!(at(&result, "/value/caption").contains(" bits, written at instruction "), "{result}");
}

#[test]
fn a_group_leads_to_its_code_and_to_the_users_own_line_needs_chromium() {
    let script = r##"const loaded = seen();
        all(".live .group")[0].click();
        const group = seen(), calls = texts(".frames .row");
        one(".frames .row").click();
        return { loaded, group, calls, inner: seen() };"##;
    let result = play(&analysis_page(NAMESAKES), script);
    assert_eq!(result["group"]["groups"], result["loaded"]["groups"]);
    assert!(at(&result, "/group/code").contains("ld.volatile.global"), "{result}");
    assert!(at(&result, "/group/source").contains("kept[i] = fetch("), "{result}");
    assert!(at(&result, "/calls/0").contains("namesakes.cu:") && at(&result, "/calls/1").contains("fetch.h:"));
    assert!(at(&result, "/inner/source").contains("return *from;"), "{result}");
    assert_eq!(result["inner"]["code"], result["group"]["code"]);
}

#[test]
fn arrays_that_share_bytes_are_drawn_side_by_side_needs_chromium() {
    let script = r##"const boxes = all(".lifetimes div").map((box) => box.getBoundingClientRect());
        return {
            names: texts(".lifetimes div"), caption: text(".shared figcaption"),
            inTurn: boxes.slice(1).map((box, i) => box.top === boxes[i].top && box.left >= boxes[i].right - 1 && box.height > 100),
        };"##;
    let ir = cuda_to_ir("tests/cases/overlay/lifetimes.cu", "-O2");
    for command in ["analyze", "compile --overlay -o /dev/null"] {
        let result = play(&pipe(REGROOM, &format!("{command} - --function in_turn_1 --format html"), &ir).ok(), script);
        assert_eq!(result["names"], serde_json::json!(["a", "b", "c"]));
        assert_eq!(result["inTurn"], serde_json::json!([true, true]));
        assert!(at(&result, "/caption").contains("1024 bytes instead of 3072"), "{result}");
    }
}

#[test]
fn a_live_range_tells_which_value_it_is_needs_chromium() {
    let script =
        r##"return { pointed: mouse("mousemove", ".ranges", 0.5, 40), clicked: mouse("click", ".ranges", 0.5, 40) };"##;
    let result = play(&analysis_page(HELD), script);
    let (name, facts) = at(&result, "/pointed/caption").split_once(": ").unwrap();
    assert!(facts.starts_with("32 bits") && facts.contains("held.cu:11") && facts.contains("held.cu:15"), "{result}");
    assert!(at(&result, "/clicked/code").contains(&format!(" {name}, [")), "{result}");
}

#[test]
fn compile_says_what_was_done_and_shows_both_builds_needs_chromium() {
    let script = r##"const both = () => [seen(".side:first-child"), seen()];
        const loaded = both(), [left, right] = all(".side").map((side) => side.getBoundingClientRect());
        press("#moved .scroll", "ArrowDown");
        return {
            loaded, chosen: both(), beside: left.top === right.top && left.right <= right.left,
            candidates: all("#candidates tr").length - 1, winner: texts(".winner td"), row: text("#functions tbody tr"),
            moved: texts("#moved .group"), marked: texts(".side:last-child .code .marked").join(),
        };"##;
    let ir = cuda_to_ir("examples/polynomial.cu", LINES);
    let ptx = pipe(REGROOM, "compile - -o -", &ir).ok();
    // llc moves the loads of the coefficients and drops their line, which only the IR still has.
    for (module, origin) in [(ir, "polynomial.cu:10"), (ptx, "ld.global.b32, first read at ")] {
        let run = compile_page(&module, "--max-regs 48 --strategy demote");
        let result = play(&run.stdout, script);
        assert_eq!(result["beside"], true);
        let units = |pointer| at(&result, pointer).split(' ').next().unwrap().parse::<u32>().unwrap();
        assert!(units("/loaded/0/live") >= 72 && units("/loaded/1/live") < 60, "{result}");
        assert!(at(&result, "/row").contains("64 → 48"), "{result}");

        // The text on standard error has the same table, with a star at the winner.
        let table: Vec<&str> = run.stderr.lines().filter(|line| line.contains(" 256  ")).collect();
        assert_eq!(result["candidates"], table.len(), "{}", run.stderr);
        let starred = table.iter().find(|line| line.starts_with('*')).unwrap();
        let cells: Vec<&str> = array(&result["winner"]).iter().map(|cell| cell.as_str().unwrap()).collect();
        assert_eq!(
            cells.join(" ").replace("chosen", ""),
            starred.split_whitespace().skip(1).collect::<Vec<_>>().join(" ")
        );

        let in_slab = array(&result["moved"]).iter().map(|group| group.as_str().unwrap());
        let counts = in_slab.filter(|group| group.contains("in shared memory")).map(leading_number);
        assert!(run.stderr.contains(&format!(": {} values in a slab", counts.sum::<u32>())), "{result}");
        assert!(at(&result, "/moved/0").contains(origin), "{result}");
        for side in ["/chosen/0/code", "/chosen/1/code"] {
            assert!(at(&result, side).contains("ld.global"), "{result}");
        }
        assert!(at(&result, "/marked").contains("st.volatile.shared"), "{result}");
    }
    regroom("compile examples/saxpy.ll -o - --format html").fails(2, &["two outputs"]);
}

fn leading_number(text: &str) -> u32 {
    text.split(|c: char| !c.is_ascii_digit()).next().unwrap().parse().unwrap()
}

#[test]
fn values_that_moved_in_a_callee_are_shown_there_needs_chromium() {
    let ir = cuda_to_ir("tests/cases/demote/kernels.cu", LINES);
    let run = compile_page(&ir, "--dynamic-shared 0 --max-regs 32 --strategy demote --ptxas none");
    let script = r##"press("#moved .scroll", "ArrowDown");
        return { name: text("#name"), titles: texts(".side-title"), captions: texts(".caption") };"##;
    let result = play_at(&run.stdout, 1400, "#function=also_calls", script);
    assert_eq!(result["name"], "also_calls");
    for side in 0..2 {
        assert!(at(&result, &format!("/titles/{side}")).contains("shared_callee"), "{result}");
        assert!(at(&result, &format!("/captions/{side}")).contains("values stand out"), "{result}");
    }
}

#[test]
fn compile_without_a_goal_says_so_needs_chromium() {
    let run = compile_page(&read("examples/saxpy.ll"), "--ptxas none");
    let result = play(&run.stdout, r##"return { summary: text("#summary"), hidden: one("#done").hidden };"##);
    assert!(at(&result, "/summary").starts_with("No kernel had a goal") && result["hidden"] == true, "{result}");
}

#[test]
fn the_machine_code_leads_with_its_curve_and_its_spills_needs_chromium() {
    let scratch = Scratch::new();
    let script = r##"const peak = text(".note"), drawn = one(".physical").clientHeight;
        press(".spills", "ArrowDown");
        return { peak, drawn, site: text(".spills .picked"), spill: text(".note"), after: seen(), absent: text(".absent") };"##;
    let reads = format!("kernels.cu:{}", line_marked("READS"));
    for kind in ["-c", "-cubin"] {
        let file = build(&scratch, "k", &format!("{kind} -lineinfo -arch=sm_80"));
        let analyze = format!("analyze {file} --function spilling");
        let report = regroom(&format!("{analyze} --explain --no-trials --format json")).json();
        let result = play(&regroom(&format!("{analyze} --format html")).ok(), script);

        let peak = &report["functions"][0]["machine"]["peak"]["registers"];
        assert!(
            at(&result, "/peak").starts_with(&format!("{peak} registers live")) && result["drawn"] != 0,
            "{result}"
        );
        assert!(at(&result, "/site").contains(&reads) && at(&result, "/spill").contains(" bytes, "), "{result}");
        if kind == "-c" {
            assert!(at(&result, "/after/source").ends_with("// READS"), "{result}");
        } else {
            assert!(at(&result, "/absent").contains("no PTX"), "{result}");
        }
    }
}

#[test]
fn a_kernel_that_is_built_for_two_gpus_can_be_chosen_for_each_needs_chromium() {
    let scratch = Scratch::new();
    let file = build(&scratch, "k.o", "-c -gencode arch=compute_80,code=sm_80 -gencode arch=compute_90,code=sm_90");
    let script = r##"return { names: all("#functions tbody tr").map((row) => (row.click(), text("#name"))).sort() };"##;
    let result = play(&regroom(&format!("analyze {file} --function tiled --format html")).ok(), script);
    assert_eq!(result["names"], json!(["tiled on sm_80", "tiled on sm_90"]));
}

#[test]
fn a_timed_experiment_marks_its_fastest_and_its_failed_runs_in_a_narrow_window_needs_chromium() {
    let mock = MockExperiment::new();
    mock.append("[[variant]]\nname = '<img src=x>'\ncommand = ['false']\n");
    assert_eq!(mock.run("--runner cuda", ("MOCK_SLOW", "enable_smem_spilling")).code, Some(1));
    let script = r##"
        const leaves = (svg) => [...svg.querySelectorAll("text")].filter((text) => {
            const [inner, outer] = [text.getBoundingClientRect(), svg.getBoundingClientRect()];
            return inner.left < outer.left - 1 || inner.right > outer.right + 1 || inner.bottom > outer.bottom + 1;
        }).map((text) => text.textContent);
        document.body.style.width = "320px";
        return {
            fastest: texts("tr.fastest td:nth-child(3)"), failed: texts("tr.failed td:nth-child(3)"), summary: text("#failures"),
            explained: texts("dt").length, overflow: document.body.scrollWidth - document.body.clientWidth,
            clipped: all("svg").flatMap(leaves), bars: all("svg")[0].querySelectorAll("rect").length, files: texts("figcaption"),
        };"##;
    let result = play_at(&read(format!("{}/report.html", mock.out)), 500, "", script);
    assert_eq!(result["fastest"], json!(["pragma"]));
    assert_eq!(result["failed"], json!(["<img src=x>"]));
    assert!(at(&result, "/summary").starts_with("1 of 7 runs failed"));
    assert_eq!([&result["explained"], &result["overflow"], &result["bars"]], [7, 0, 5]);
    assert_eq!(result["clipped"], json!([]));

    // Each plot is a well-formed document too.
    assert_eq!(result["files"], json!(["plots/speed-up.svg", "plots/occupancy-1-scale.svg"]));
    for file in array(&result["files"]) {
        let parse = "import sys, xml.etree.ElementTree as tree; print(tree.parse(sys.stdin).getroot().tag)";
        let svg = read(format!("{}/{}", mock.out, file.as_str().unwrap()));
        assert_eq!(pipe("python3", &format!("-c '{parse}'"), &svg).ok(), "{http://www.w3.org/2000/svg}svg\n");
    }
}

#[test]
fn a_profile_puts_the_hottest_kernel_first_with_its_entry_needs_chromium() {
    let scratch = Scratch::new();
    let launches = [launch("polynomial", 3, 5000, 128, 0), launch("<b>gemm</b>", 1, 1, 32, 0)];
    let profile = scratch.write("trace.json", trace(80, &launches));
    let page = regroom(&format!("analyze examples/polynomial.ll --profile {profile} --no-trials --format html")).ok();
    let seen = play(
        &page,
        r##"return { row: texts("#functions td"), entry: text("#entry pre"), caveats: text("#caveats") };"##,
    );
    assert_eq!(seen["row"][1], "75.0%");
    assert!(seen["entry"].as_str().unwrap().contains("usual_block = 128\n"), "{seen}");
    assert!(seen["caveats"].as_str().unwrap().contains("25.0% of the time is in 1 kernel"), "{seen}");
}
