//! An analysis or a compilation as one page that needs nothing else.
//!
//! The markup is fixed. All names and source text travel as JSON, which the script only ever sets as text.

mod data;
mod detail;
mod done;
mod gaps;
mod machine;
mod pool;
mod shared;
mod verdict;

use maud::{DOCTYPE, Markup, PreEscaped, html};

use self::data::Listing;
use self::pool::Pool;
use super::json::compact;
use super::short_names::ShortNames;
use crate::inspect::Analyzed;
use crate::judge::Builds;
use crate::pipeline::Compilation;

/// The content security policy, under which the page can load nothing from anywhere.
const POLICY: &str = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:";

/// These make one script. Each uses only those above it, and the last starts the page.
const SCRIPTS: [&str; 12] = [
    include_str!("dom.js"),
    include_str!("data.js"),
    include_str!("charts.js"),
    include_str!("code.js"),
    include_str!("source.js"),
    include_str!("shared.js"),
    include_str!("machine.js"),
    include_str!("side.js"),
    include_str!("done.js"),
    include_str!("functions.js"),
    include_str!("answer.js"),
    include_str!("page.js"),
];

/// With `decisions`, each kernel says what regroom did to it. Otherwise only those that were rewritten do.
pub(crate) fn analysis_page(analyzed: &Analyzed, decisions: bool) -> String {
    let builds = [("", analyzed)];
    page(&builds, &Listing { names: &short_names(&builds), is_first: &|_| false, decisions }, None)
}

/// Returns the page that says what was done to each kernel, and shows it before and after.
pub(crate) fn compile_page(compilation: &Compilation, builds: &Builds) -> String {
    let changed = done::changed_functions(&compilation.compiled);
    let sides = [("before", &builds.old), ("after", &builds.new)];
    let names = &short_names(&sides);
    let listing = Listing { names, is_first: &|name| changed.contains(name), decisions: false };
    page(&sides, &listing, Some(done::done_data(compilation, builds, names)))
}

/// A function has the same name in every build.
fn short_names<'a>(builds: &[(&str, &'a Analyzed)]) -> ShortNames<'a> {
    let functions = builds.iter().flat_map(|(_, analyzed)| &analyzed.functions);
    ShortNames::of(functions.map(|function| function.name.as_str()))
}

fn page(builds: &[(&str, &Analyzed)], listing: &Listing<'_>, done: Option<done::DoneData<'_>>) -> String {
    let title = &builds[0].1.input;
    let mut pool = Pool::default();
    let builds = data::builds_data(builds, listing, &mut pool);
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                meta name="viewport" content="width=device-width";
                link rel="icon" href="data:,";
                title { (title) " · regroom" }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body {
                header {
                    h1 { (title) }
                    span #subtitle {}
                }
                noscript {
                    "This page draws with JavaScript. " code { "regroom analyze --explain" } " prints the same as text."
                }
                div #summary {}
                (list_section())
                main #function {
                    div.heading {
                        h2 #name {}
                        details #signature { summary { "Full name" } div.names {} }
                    }
                    div #verdict {}
                    ul #remarks {}
                    dl #figures {}
                    @if done.is_none() { (advice_section("What would help")) }
                    section #entry hidden { h3 { "Entry for regroom.toml" } pre {} }
                    details #caveats .faint { summary {} ul {} }
                    (done_section())
                    div #sides {}
                    @if done.is_some() { (advice_section("What would help further")) }
                }
                template #side { (side()) }
                script #pool type="application/json" { (embedded(&pool.into_json())) }
                script #data type="application/json" { (embedded(&compact(&builds))) }
                script #done-data type="application/json" { (embedded(&compact(&done))) }
                script { @for script in SCRIPTS { (PreEscaped(script)) } }
            }
        }
    };
    page.into_string() + "\n"
}

/// Inside a script element, `</script` and `<!--` would be markup even within a string.
fn embedded(json: &str) -> Markup {
    PreEscaped(json.replace('<', "\\u003c"))
}

/// Returns the empty table of functions, with its filters and the buttons that turn its pages.
fn list_section() -> Markup {
    html! {
        nav #list aria-label="Functions" {
            div #filters {
                input #search type="search" aria-label="Search by name" placeholder="Search by name" spellcheck="false";
                select #gpu aria-label="GPU" {}
                span #count .faint role="status" {}
                span #pager {
                    @for (name, sign) in [("First", "«"), ("Previous", "‹"), ("Next", "›"), ("Last", "»")] {
                        button aria-label={ (name) " page" } title={ (name) " page" } { (sign) }
                    }
                }
            }
            div #functions .scroll tabindex="0" role="grid" aria-label="Functions" { table { thead {} tbody {} } }
            p #no-match hidden {}
        }
    }
}

fn advice_section(title: &str) -> Markup {
    html! { section #advice { h3 { (title) } ul {} } }
}

/// Returns the empty tables that the script fills with what was done to the picked function.
fn done_section() -> Markup {
    html! {
        div #done .beside hidden {
            section #candidates {
                h3 { "Candidates" small { "traffic is in bytes, with each instruction counted once" } }
                div.scroll { table { thead {} tbody {} } }
            }
            section #moved {
                h3 { "Values that moved" small { "choose a line to see them in the code" } }
                div.scroll role="listbox" aria-label="Values that moved" tabindex="0" {}
            }
        }
    }
}

/// Returns the empty charts and panes of one build. The script makes a copy for each, and fills it.
fn side() -> Markup {
    html! {
        div.side {
            h2.side-title {}
            section.machine-box {
                h3 { "Live registers in the machine code" small { "ticks mark spills above and reloads below" } }
                canvas.physical tabindex="0" role="slider" aria-label="Machine instruction" aria-valuemin="1" {}
                div.note.names role="status" {}
            }
            section.spills-box {
                h3 { "Spills" small { "the deepest in loops first" } }
                div.spills.scroll role="listbox" aria-label="Spills" tabindex="0" {}
            }
            div.absent {}
            div.detail {
                section {
                    h3 { "Virtual registers along the program" small { "click, then ← →; shading marks loops" } }
                    canvas.pressure tabindex="0" role="slider" aria-label="Instruction" aria-valuemin="1" {}
                }
                section {
                    h3 { "Live ranges" small { "one bar a value; point at it or click it, then ↑ ↓" } }
                    canvas.ranges tabindex="0" role="application" aria-label="Live ranges" {}
                    div.caption.names role="status" {}
                }
                div.panes {
                    section.source-box {
                        h3.source-title {}
                        div.stack {
                            div.frames.scroll role="listbox" aria-label="Inlined calls" tabindex="0" {}
                            div.source.scroll role="listbox" aria-label="Source" tabindex="0" {}
                        }
                    }
                    section.code-box {
                        h3.code-title {}
                        div.code.scroll role="listbox" aria-label="Code" tabindex="0" { div.rows {} }
                    }
                    section.live-box {
                        h3.live-title {}
                        div.live.scroll role="listbox" aria-label="Live values" tabindex="0" {}
                    }
                }
            }
            div.halves {
                section.occupancy-box { h3.occupancy-title {} canvas.occupancy {} }
                section.shared-box { h3 { "Shared memory" } div.shared {} }
            }
        }
    }
}
