//! Text, JSON, CSV and HTML from finished results. Every report is returned as a string, and nothing is written here.
//!
//! `json` has the formats that users store, and `page` the page for a browser. Each other file holds one text report,
//! or one part of a report. They share `figures`, `names`, `short_names`, `text` and `values`.

mod advice;
mod amd;
mod amd_verdict;
mod analysis;
mod arrays;
mod by_pass;
mod changes;
mod check;
mod cure;
mod decisions;
mod demotion;
mod diff;
mod experiment;
mod experiment_charts;
mod experiment_page;
mod explain;
mod figures;
mod hot;
mod json;
mod kernel_table;
mod launches;
mod machine;
mod names;
mod nvidia;
mod overlay;
mod page;
mod profile;
mod short_names;
mod spills_in_lds;
mod text;
mod trial;
mod tuning;
mod values;
mod verdict;
mod violations;

pub(crate) use analysis::{Sections, analysis_text, saving_text};
pub(crate) use check::check_text;
pub(crate) use demotion::demotion_text;
pub(crate) use diff::{diff_markdown, diff_text};
pub(crate) use experiment::results_text;
pub(crate) use experiment_charts::results_plots;
pub(crate) use experiment_page::results_page;
pub(crate) use json::{
    analysis_json, analysis_sarif, check_json, diff_json, drop_ins_table_json, launches_json, profile_json,
    renames_json, results_csv, results_json, table_json,
};
pub(crate) use launches::{launches_text, manifest_draft};
pub(crate) use overlay::overlay_text;
pub(crate) use page::{analysis_page, compile_page};
pub(crate) use profile::profile_text;
pub(crate) use short_names::ShortNames;
pub(crate) use spills_in_lds::spills_in_lds_text;
pub(crate) use tuning::tuning_text;
pub(crate) use violations::Violations;
