//! These tests open the HTML page in a real browser.

use serde_json::{Value, json};

use crate::common::*;
use crate::experiment::{MockExperiment, NO_FAULT};
use crate::explain::{HELD, LINES};
use crate::machine_oracles::{build, line_marked};
use crate::profiled::{launch, trace};
use crate::verdicts::nvcc;

const NAMESAKES: &str = "tests/cases/explain/namesakes.cu";
const LIFETIMES: &str = "tests/cases/overlay/lifetimes.cu";
const WINDOW_HEIGHT: u32 = 800;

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
const enter = (selector, value) => {
  one(selector).value = value;
  for (const type of ["input", "change"]) one(selector).dispatchEvent(new Event(type));
};
const column = (title) => texts(`#functions [data-title="${title}"]`);
const bottomOf = (selector) => one(selector).getBoundingClientRect().bottom + scrollY;
// Returns the texts that run out of the window, or out of a box that hides them. Only lines of code may be that long.
const cutOff = () => {
  const found = [], walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT), range = new Range();
  while (walker.nextNode()) {
    const parent = walker.currentNode.parentElement;
    if (!parent.checkVisibility() || parent.closest(".code, .source, .lifetimes")) continue;
    range.selectNode(walker.currentNode);
    const { left, right } = range.getBoundingClientRect();
    let limit = document.documentElement.clientWidth;
    for (let box = parent; box; box = box.parentElement) {
      if (getComputedStyle(box).overflowX !== "visible") limit = Math.min(limit, box.getBoundingClientRect().right);
    }
    if (left < 0 || right > limit + 1) found.push(walker.currentNode.data);
  }
  return found;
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
    play_at(page, "", script)
}

/// Opens the page with `fragment` after its address.
fn play_at(page: &str, fragment: &str, script: &str) -> Value {
    let [result] = play_in(page, [1400], fragment, script);
    result
}

/// Opens the page as on a phone and as on a desktop. No text may be cut off once the script has run.
fn play_narrow_and_wide(page: &str, script: &str) -> [Value; 2] {
    let script = format!("return {{ ...(() => {{ {script} }})(), cutOff: cutOff() }};");
    let results = play_in(page, [400, 1400], "", &script);
    for result in &results {
        assert_eq!(result["cutOff"], json!([]), "at {} pixels", result["width"]);
    }
    results
}

/// Opens the page at each width, and returns what `script` returns there.
///
/// The page must raise no error, and must not turn text into markup.
fn play_in<const N: usize>(page: &str, widths: [u32; N], fragment: &str, script: &str) -> [Value; N] {
    let user = format!(
        r#"<script>{{ {USER}
        let result;
        try {{ result = (() => {{ {script} }})(); }} catch (error) {{ errors.push(error.stack); }}
        const foreign = all("img, .source b b, .quote b").length;
        window.played = {{ ...result, errors, foreign, width: innerWidth }};
        }}</script>"#
    );
    let dom = final_dom(&(page.replacen("<style>", &format!("{LISTENER}<style>"), 1) + &user), &widths, fragment);
    let results: Vec<Value> = serde_json::from_slice(&percent_decoded(between(&dom, "<title>", "</title>"))).unwrap();
    for (result, width) in results.iter().zip(widths) {
        assert_eq!(result["errors"], json!([]), "{result}");
        assert_eq!([&result["foreign"], &result["width"]], [0, width]);
    }
    results.try_into().unwrap()
}

/// Returns a document that has the page in a frame of each width, after Chromium has run its scripts.
///
/// Chromium has no window under 500 pixels, and takes longer to start than to load a page.
fn final_dom(page: &str, widths: &[u32], fragment: &str) -> String {
    let scratch = Scratch::new();
    scratch.write("page.html", page);
    let mut frames = "<script>onload = () => (document.title = encodeURIComponent(JSON.stringify(\
        Array.from(frames, (frame) => frame.played))));</script>"
        .to_owned();
    for width in widths {
        frames += &format!("<iframe src='page.html{fragment}' width={width} height={WINDOW_HEIGHT}></iframe>");
    }
    let path = scratch.write("frames.html", frames);

    let quiet = "--disable-gpu --disable-quic --no-first-run --disable-background-networking \
        --disable-component-update --disable-sync";
    // Chromium does not start as root with its sandbox.
    let sandbox = if run("id", "-u").ok().trim() == "0" { "--no-sandbox" } else { "" };
    let profile = scratch.path("profile");
    let flags = format!("--headless {quiet} {sandbox} --user-data-dir={profile} --allow-file-access-from-files");
    run("chromium", &format!("{flags} --window-size=1900,1000 --dump-dom file://{path}")).ok()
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
            array: text(".shared td:first-child"), advice: text("#verdict"), command: text("#verdict code"),
        };"##;
    for result in play_narrow_and_wide(&analysis_page(NAMESAKES), script) {
        assert_eq!(result["names"], json!(names));
        assert!(result["narrowest"].as_u64().unwrap() > 200, "{result}");
        assert_eq!([at(&result, "/heading"), at(&result, "/array")], [names[0], "tile"]);
        assert!(at(&result, "/full").contains("(float const volatile*, float*, int)"), "{result}");
        assert!(at(&result, "/command") == "--auto" && !at(&result, "/advice").contains('`'));
    }
}

#[test]
fn the_list_sorts_and_a_reload_keeps_the_kernel_needs_chromium() {
    let state = r##"const state = () => ({ name: text("#name"), order: texts("#functions td:first-child") });"##;
    let script = r##"const peak = all("#functions th button").find((button) => button.textContent === "peak");
        const peaks = () => column("peak").map(Number);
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

    let reload = |address| play_at(&page, address, &format!("{state} return {{ state: state() }};"));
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
    let ir = cuda_to_ir(LIFETIMES, "-O2");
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
            candidates: all("#candidates tr").length - 1, winner: texts(".winner td"), row: text("#figures"),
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
}

#[test]
fn compile_writes_its_page_where_the_manual_says() {
    let scratch = Scratch::new();
    let compile = |flags: &str| regroom(&format!("compile examples/saxpy.ll --ptxas none {flags}"));
    let page = compile("--format html").ok();
    assert!(page.starts_with("<!DOCTYPE"));

    let [code, named] = ["k.ptx", "page.html"].map(|name| scratch.path(name));
    assert_eq!(compile(&format!("--format html -o {code}")).ok(), page);
    assert_eq!(read(&code), compile("-o -").ok());
    let alone = compile(&format!("--format html -o {named}"));
    assert!(alone.stderr.contains("no code was written"), "{}", alone.stderr);
    assert_eq!([alone.ok(), read(named)], [String::new(), page]);

    compile("--format html -o -").fails(2, &["two outputs"]);
    for flags in ["", "--format text"] {
        compile(flags).fails(2, &["--output"]);
    }
}

#[test]
fn the_cost_of_each_candidate_is_in_sight_and_one_is_no_plural_needs_chromium() {
    let run = compile_page(&read("examples/polynomial.ll"), "--max-regs 48");
    let script = r##"return { costs: texts('#candidates [data-title="cost"]'), all: document.body.innerText };"##;
    for result in play_narrow_and_wide(&run.stdout, script) {
        assert!(at(&result, "/costs/0") == "1.000" && array(&result["costs"]).len() > 3, "{result}");
        assert!(at(&result, "/all").contains(" 1 value recomputed") && !at(&result, "/all").contains(" 1 values"));
    }
}

#[test]
fn both_pages_say_what_overlay_gains_and_where_a_barrier_would_help_needs_chromium() {
    // With arrays of 16 KiB, shared memory is what limits the blocks.
    let ir = cuda_to_ir(LIFETIMES, LINES).replace("[256 x i32]", "[4096 x i32]");
    let script = r##"const of = (name) => (enter("#search", name), one("#function").innerText);
        return { summary: text("#summary"), apart: of("without_barrier"), overlaid: of("in_turn"), chosen: column("chosen") };"##;
    let flags = "- --mcpu sm_80 --block 256 --format html";
    let barrier = "A barrier of the whole block before the first write to late at ";

    for result in play_narrow_and_wide(&pipe(REGROOM, &format!("analyze {flags}"), &ir).ok(), script) {
        let gain = "--overlay would save 32768 of 49152 bytes, for 8 blocks per SM instead of 3.";
        assert!(at(&result, "/overlaid").contains(gain) && at(&result, "/apart").contains(barrier), "{result}");
    }
    for result in play_narrow_and_wide(&pipe(REGROOM, &format!("compile --overlay {flags}"), &ir).ok(), script) {
        let gain = "overlaid 3 shared arrays, from 49152 to 16384 bytes, for 8 blocks per SM instead of 3";
        assert!(at(&result, "/overlaid").contains(gain) && at(&result, "/apart").contains(barrier), "{result}");
        assert!(at(&result, "/summary").starts_with("Overlaid the shared arrays of "), "{result}");
        assert_eq!(result["chosen"], json!(["overlay"]));
    }
}

#[test]
fn dynamic_shared_memory_is_never_called_none_needs_chromium() {
    let ir = r#"target triple = "nvptx64-nvidia-cuda"
        @tile = external addrspace(3) global [0 x i32]
        define ptx_kernel void @dynamic(i32 %x) {
          store volatile i32 %x, ptr addrspace(3) @tile
          ret void
        }"#;
    let script = r##"return { shared: one(".shared").innerText, figures: text("#figures") };"##;
    for (flags, said, figure) in [("", "uses dynamic shared", "0 + ?"), ("--dynamic-shared 512", "dynamic", "0 + 512")]
    {
        let page = pipe(REGROOM, &format!("analyze - --block 128 --ptxas none --format html {flags}"), ir).ok();
        for result in play_narrow_and_wide(&page, script) {
            assert!(at(&result, "/shared").contains(said) && !at(&result, "/shared").contains("None"), "{result}");
            assert!(at(&result, "/figures").contains(&format!("shared bytes{figure}")), "{result}");
        }
    }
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
    let result = play_at(&run.stdout, "#function=also_calls", script);
    assert_eq!(result["name"], "also_calls");
    for side in 0..2 {
        assert!(at(&result, &format!("/titles/{side}")).contains("shared_callee"), "{result}");
        assert!(at(&result, &format!("/captions/{side}")).contains("values stand out"), "{result}");
    }
}

#[test]
fn compile_shows_the_spills_that_moved_to_lds_needs_chromium() {
    let page = compile_page(&crate::spills_to_lds::one_crowded_and_one_light(), "--mcpu gfx90a --no-spills").ok();
    let result = play(&page, "return { all: document.body.innerText };");
    let text = at(&result, "/all");
    assert!(text.contains("Changed 1 of 2 kernels") && text.contains("→ 0 bytes, still 8 waves"), "{text}");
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
            assert!(at(&result, "/absent").contains("lacks the PTX"), "{result}");
        }
    }
}

#[test]
fn the_answer_comes_first_and_the_top_chart_follows_the_selection_needs_chromium() {
    let scratch = Scratch::new();
    let file = build(&scratch, "k.ptx", "-ptx -lineinfo -arch=sm_80");
    let script = r##"const answer = bottomOf("#verdict");
        const after = (mark) => {
            all(".source .has-code").find((row) => row.textContent.endsWith(mark)).click();
            return { note: text(".note"), drawn: one(".physical").toDataURL() };
        };
        const [loads, reads] = [after("// LOADS"), after("// READS")];
        return { answer, loads: loads.note, reads: reads.note, moved: loads.drawn !== reads.drawn };"##;
    let page = regroom(&format!("analyze {file} --block 128 --format html")).ok();
    for result in play_narrow_and_wide(&page, script) {
        assert!(result["answer"].as_f64().unwrap() < f64::from(WINDOW_HEIGHT), "{result}");
        assert!(at(&result, "/loads").ends_with("// LOADS") && at(&result, "/reads").ends_with("// READS"), "{result}");
        assert_eq!(result["moved"], true);
    }
}

#[test]
fn a_verdict_leads_to_its_line_and_is_not_said_twice_needs_chromium() {
    let scratch = Scratch::new();
    let ptx = nvcc(&scratch, "tight_bounds", "k.ptx", "-arch=sm_80");
    let script = r##"const [answer, quote] = [bottomOf("#verdict"), text("#verdict .names span")];
        press(".pressure", "Home");
        one("#verdict button").click();
        const { top, bottom } = one(".source").getBoundingClientRect();
        return {
            answer, quote, line: seen().source, inSight: top >= 0 && bottom <= innerHeight + 1,
            said: text("#verdict p"), cures: texts("#verdict li"), advice: text("#advice"),
        };"##;
    for result in play_narrow_and_wide(&regroom(&format!("analyze {ptx} --format html")).ok(), script) {
        assert!(result["answer"].as_f64().unwrap() < 500.0, "{result}");
        assert!(at(&result, "/said").contains("which its launch bounds of (256, 4) force"), "{result}");
        assert!(at(&result, "/cures/0").starts_with("Write __launch_bounds__(256, 3)"), "{result}");
        assert!(at(&result, "/line").ends_with(at(&result, "/quote")) && result["inSight"] == true, "{result}");
        assert!(result["cures"].to_string().contains("hold fewer") && !at(&result, "/advice").contains("Hold fewer"));
    }
}

#[test]
fn a_kernel_that_cannot_run_comes_first_with_a_mark_and_no_occupancy_needs_chromium() {
    let scratch = Scratch::new();
    let ptx = nvcc(&scratch, "several_faults", "k.ptx", "-arch=sm_86");
    let run = regroom(&format!("analyze {ptx} --block 416 --no-trials --format html"));
    assert_eq!(run.code, Some(1), "{}", run.stderr);
    let script = r##"const rows = all("#functions tbody tr").map((row) => (row.click(), {
            mark: row.querySelector(".badge")?.textContent ?? "", faults: all(".point.fault").length,
            hasOccupancy: [!one(".occupancy-box").hidden, text("#figures").includes("blocks per SM")],
        }));
        return { rows };"##;
    let row = |mark: &str| json!({ "mark": mark, "faults": usize::from(!mark.is_empty()), "hasOccupancy": [mark.is_empty(), mark.is_empty()] });
    for result in play_narrow_and_wide(&run.stdout, script) {
        assert_eq!(result["rows"], json!(["cannot launch", "cannot build", "cannot build", ""].map(row)));
    }
}

#[test]
fn a_librarys_worst_kernel_for_a_gpu_or_a_name_is_found_at_once_needs_chromium() {
    const COPIES: usize = 130;
    let scratch = Scratch::new();
    let gpus = "-gencode arch=compute_80,code=sm_80 -gencode arch=compute_90,code=[sm_90]";
    let file = build(&scratch, "k.fatbin", &format!("-fatbin {gpus} -gencode arch=compute_120,code=compute_120"));
    let library = scratch.write("library.fatbin", std::fs::read(file).unwrap().repeat(COPIES));
    let mut analyze = command(REGROOM, &format!("analyze {library} --block 128 --format html"));
    let page = finish(analyze.env("REGROOM_NVDISASM", "none"), b"").ok();

    let script = r##"const state = () => ({ name: text("#name"), count: text("#count"), gpus: [...new Set(column("GPU"))] });
        const isExplained = (gpu) => (enter("#gpu", gpu), !text(".absent").includes("Only the worst"));
        const loaded = state();
        press("#functions", "End");
        const last = state();
        const explained = ["sm_80", "sm_90"].map(isExplained), ofGpu = state();
        enter("#search", "TIL*d");
        const ofName = state(), address = location.hash;
        enter("#search", "spilling");
        press("#functions", "End");
        const mildest = { sites: texts(".spills .group"), absent: text(".absent") };
        enter("#gpu", "sm_120");
        const ptxOnly = text("#no-match");
        enter("#gpu", "");
        return { loaded, last, explained, ofGpu, ofName, address, mildest, ptxOnly, subtitle: text("#subtitle") };"##;
    let results = play_narrow_and_wide(&page, script);
    for result in &results {
        assert_eq!(at(result, "/loaded/count"), "1 to 100 of 1040 functions");
        assert_eq!(at(result, "/last/count"), "1001 to 1040 of 1040 functions");
        assert_eq!(result["explained"], json!([true, true]));
        assert!(at(result, "/ofGpu/name").starts_with("spilling on sm_90"), "{result}");
        assert!(at(result, "/ofName/name").starts_with("tiled on sm_90"), "{result}");
        assert_eq!(result["ofName"]["gpus"], json!(["sm_90"]));
        assert_eq!(at(result, "/ofName/count"), "1 to 100 of 130 functions");

        // The kernel is far from the worst, and has its spills all the same.
        assert!(at(result, "/mildest/sites/0").contains("loop depth 2"), "{result}");
        assert!(at(result, "/mildest/absent").contains("built without -lineinfo"), "{result}");
        assert!(at(result, "/mildest/absent").contains("--mcpu sm_90 --function spilling"), "{result}");
        assert!(at(result, "/subtitle").contains("only PTX for sm_120"), "{result}");
        assert!(at(result, "/ptxOnly").contains("--mcpu sm_120"), "{result}");
    }
    let reloaded =
        play_at(&page, at(&results[1], "/address"), r##"return { name: text("#name"), count: text("#count") };"##);
    assert_eq!([&reloaded["name"], &reloaded["count"]], ["name", "count"].map(|key| &results[1]["ofName"][key]));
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
    let script = r##"return {
        fastest: texts("tr.best td:nth-child(3)"), failed: texts("tr.failed td:nth-child(3)"), summary: text("#failures"),
        explained: texts("dl:not(.settings) dt").length, bars: all("svg")[0].querySelectorAll("rect").length,
        files: texts("figcaption"),
    };"##;
    let [result, _] = play_narrow_and_wide(&read(format!("{}/report.html", mock.out)), script);
    assert_eq!(result["fastest"], json!(["pragma"]));
    assert_eq!(result["failed"], json!(["<img src=x>"]));
    assert!(at(&result, "/summary").starts_with("1 of 7 runs failed"));
    assert_eq!([&result["explained"], &result["bars"]], [7, 5]);

    // Each plot is a well-formed document too.
    assert_eq!(result["files"], json!(["plots/speed-up.svg", "plots/occupancy-1-scale.svg"]));
    for file in array(&result["files"]) {
        let parse = "import sys, xml.etree.ElementTree as tree; print(tree.parse(sys.stdin).getroot().tag)";
        let svg = read(format!("{}/{}", mock.out, file.as_str().unwrap()));
        assert_eq!(pipe("python3", &format!("-c '{parse}'"), &svg).ok(), "{http://www.w3.org/2000/svg}svg\n");
    }
}

#[test]
fn a_static_experiment_marks_its_best_variant_and_shows_no_backticks_needs_chromium() {
    let mock = MockExperiment::new();
    mock.append("[[variant]]\nname = 'broken'\ncommand = ['false']\n");
    assert_eq!(mock.run("--runner static", NO_FAULT).code, Some(1));
    let script = r##"return {
        marked: texts('tr.best [data-title="variant"]'), best: text("#best"), all: document.body.innerText, code: texts("td code"),
    };"##;
    for result in play_narrow_and_wide(&read(format!("{}/report.html", mock.out)), script) {
        assert_eq!(result["marked"], json!(["best"]));
        assert!(at(&result, "/best").contains("40 warps per SM instead of 36"), "{result}");
        assert!(!at(&result, "/all").contains('`') && !array(&result["code"]).is_empty(), "{result}");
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
