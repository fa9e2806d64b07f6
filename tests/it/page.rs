//! These tests open the HTML page in a real browser.

use serde_json::{Value, json};

use crate::common::*;
use crate::explain::{HELD, LINES};

/// This script clicks on the chart as a user would, and writes what the page then shows into the page's title.
const USER: &str = r##"<script>
const text = (selector) => document.querySelector(selector)?.textContent;
const seen = () => ({ live: text("#live-title"), groups: text("#live"), code: text("#code .picked"), source: text("#source .picked") });
const click = (share) => {
  const box = document.getElementById("pressure").getBoundingClientRect();
  const [clientX, clientY] = [box.left + share * box.width, box.top + 50];
  document.elementFromPoint(clientX, clientY).dispatchEvent(new MouseEvent("click", { clientX, clientY, bubbles: true }));
  return seen();
};
const result = { loaded: seen(), name: text("#name"), first: click(0.001), last: click(0.95) };
document.querySelector("#builds button")?.click();
Object.assign(result, { otherBuild: seen(), errors, foreign: document.querySelectorAll("img, #source b b").length });
document.title = encodeURIComponent(JSON.stringify(result));
</script>"##;

/// This script goes before the page's own, and collects their errors.
const LISTENER: &str =
    "<script>const errors = []; addEventListener('error', (event) => errors.push(event.message));</script>";

/// Opens the page and returns what `USER` saw. The page must raise no error, and must not turn text into markup.
pub fn visit(page: &str) -> Value {
    let dom = final_dom(&(page.replacen("<style>", &format!("{LISTENER}<style>"), 1) + USER));
    let title = between(&dom, "<title>", "</title>");
    let Ok(result) = serde_json::from_slice::<Value>(&percent_decoded(title)) else {
        panic!("the page did not run: {title}");
    };
    assert_eq!(result["errors"], json!([]));
    assert_eq!(result["foreign"], 0);
    result
}

/// Returns the document after Chromium has run its scripts.
fn final_dom(page: &str) -> String {
    let scratch = Scratch::new();
    let path = scratch.write("page.html", page);
    let quiet = "--disable-gpu --disable-quic --no-first-run --disable-background-networking \
        --disable-component-update --disable-sync";
    // Chromium does not start as root with its sandbox.
    let sandbox = if run("id", "-u").ok().trim() == "0" { "--no-sandbox" } else { "" };
    let flags =
        format!("--headless {quiet} {sandbox} --user-data-dir={} --window-size=1400,1400", scratch.path("profile"));
    run("chromium", &format!("{flags} --dump-dom file://{path}")).ok()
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
fn a_click_shows_what_is_live_and_text_stays_text() {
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

#[test]
fn compile_shows_before_and_after() {
    let scratch = Scratch::new();
    let flags = format!("--block 128 --max-regs 48 --strategy demote --ptxas none -o {}", scratch.path("out.ptx"));
    let page =
        pipe(REGROOM, &format!("compile - {flags} --format html"), &cuda_to_ir("examples/polynomial.cu", LINES)).ok();
    let result = visit(&page);
    let units =
        |moment: &str| result[moment]["live"].as_str().unwrap().split(' ').next().unwrap().parse::<u32>().unwrap();
    assert!(units("loaded") < 60 && units("otherBuild") == 72, "{result}");
    assert!(result["loaded"]["groups"].as_str().unwrap().contains("polynomial.cu:10"));
    assert!(page.contains("ld.volatile.shared") && page.contains("__regroom_slab_polynomial"));
    regroom("compile examples/saxpy.ll -o - --format html").fails(2, &["two outputs"]);
}
