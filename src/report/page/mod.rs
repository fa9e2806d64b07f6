//! The analysis as one page that needs nothing else.
//!
//! The markup is fixed. All names and source text travel as JSON, which the script only ever sets as text.

mod data;
mod detail;

use maud::{DOCTYPE, Markup, PreEscaped, html};

use crate::pipeline::Analyzed;

/// The content security policy, under which the page can load nothing from anywhere.
const POLICY: &str = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:";

/// Returns the page for some builds, each with its name. `analyze` has one, and `compile` has `before` and `after`.
pub(crate) fn analysis_page(builds: &[(&str, &Analyzed)]) -> String {
    let title = builds.first().map_or("", |(_, analyzed)| &analyzed.input);
    // Inside a script element, `</script` and `<!--` would be markup even within a string.
    let data = data::page_data(builds).replace('<', "\\u003c");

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
                    nav #builds {}
                }
                noscript { "This page draws with JavaScript. `regroom analyze --explain` prints the same as text." }
                div #functions .scroll { table {} }
                div #caveats .faint {}
                h2 #name {}
                ul #advice {}
                (detail_sections())
                (occupancy_and_shared_sections())
                script #data type="application/json" { (PreEscaped(data)) }
                script {
                    (PreEscaped(include_str!("charts.js")))
                    (PreEscaped(include_str!("page.js")))
                }
            }
        }
    };
    page.into_string() + "\n"
}

/// Returns the empty charts and panes that the script fills with the picked function's code.
fn detail_sections() -> Markup {
    html! {
        div #detail {
            section {
                h3 { "Pressure along the program" small { "click, or use the arrow keys; shading marks loops" } }
                canvas #pressure tabindex="0" {}
            }
            section {
                h3 { "Live ranges" small { "one bar a value; those live at the picked point stand out" } }
                canvas #ranges {}
            }
            div.panes {
                section { h3 #source-title {} div #source .scroll.code {} }
                section { h3 #code-title {} div #code .scroll.code { div #rows {} } }
                section { h3 #live-title {} div #live .scroll {} }
            }
        }
    }
}

fn occupancy_and_shared_sections() -> Markup {
    html! {
        div.halves {
            section #occupancy-box { h3 #occupancy-title {} canvas #occupancy {} }
            section #shared-box { h3 { "Shared memory" } div #shared {} }
        }
    }
}
