//! Text, JSON, CSV and HTML from finished results. Every report is returned as a string, and nothing is written here.
//!
//! Most files hold one report, or one part of a report. They share `columns`, `figures`, `json`, `names`,
//! `short_names`, `style`, `text` and `values`.

mod advice;
mod amd;
mod analysis;
mod analysis_json;
mod by_pass;
mod caveats;
mod changes;
mod check;
mod columns;
mod demotion;
mod diff;
mod experiment;
mod experiment_charts;
mod experiment_data;
mod experiment_page;
mod explain;
mod explain_json;
mod figures;
mod json;
mod kernel_table;
mod launches;
mod listing;
mod machine;
mod machine_json;
mod manifest_draft;
mod names;
mod nvidia;
mod overlay;
mod page;
mod places;
mod sarif;
mod short_names;
mod side_table;
mod style;
mod text;
mod trial;
mod values;
mod verdict;

pub(crate) use analysis::{Sections, analysis_text, saving_text};
pub(crate) use analysis_json::analysis_json;
pub(crate) use check::{check_json, check_text, renames_json};
pub(crate) use demotion::demotion_text;
pub(crate) use diff::{diff_json, diff_markdown, diff_text};
pub(crate) use experiment::results_text;
pub(crate) use experiment_charts::results_plots;
pub(crate) use experiment_data::{results_csv, results_json};
pub(crate) use experiment_page::results_page;
pub(crate) use launches::{launches_json, launches_text};
pub(crate) use manifest_draft::manifest_draft;
pub(crate) use overlay::overlay_text;
pub(crate) use page::{analysis_page, compile_page};
pub(crate) use sarif::analysis_sarif;
pub(crate) use short_names::ShortNames;
pub(crate) use side_table::table_json;
pub(crate) use verdict::Verdict;
