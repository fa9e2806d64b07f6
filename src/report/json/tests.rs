//! Holds `docs/formats.md` to the types in this folder, and to an experiment's `Mean`.
//!
//! A table of keys on that page follows a comment such as `<!-- keys of PlaceJson -->`. Its first column must name
//! exactly the keys that the type can write. A nested key is named by its path, such as `peak.units`, unless the type
//! that it is in has a table of its own.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use syn::ext::IdentExt;
use syn::visit::Visit;
use syn::{Attribute, Field, Ident, Item, Meta};

const PAGE: &str = include_str!("../../../docs/formats.md");

/// The fields of each struct, and those of all variants of each enum.
type Types = BTreeMap<String, Vec<Field>>;

/// Returns the text of the files whose types the page describes. SARIF's keys are its standard's to describe.
fn sources() -> String {
    let mut text = [
        include_str!("../../experiment/results.rs"),
        include_str!("../../front/subject.rs"),
        include_str!("../../front/triton.rs"),
    ]
    .concat();
    for entry in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/src/report/json")).unwrap() {
        let path = entry.unwrap().path();
        if !path.ends_with("sarif.rs") && !path.ends_with("tests.rs") {
            text += &fs::read_to_string(path).unwrap();
        }
    }
    // The comment at the top of a file could not stand in the middle of another.
    text.replace("//!", "//")
}

/// Returns what stands between the parentheses of the attributes with this name.
fn arguments(attributes: &[Attribute], name: &str) -> String {
    let lists = attributes.iter().filter_map(|attribute| match &attribute.meta {
        Meta::List(list) if list.path.is_ident(name) => Some(list.tokens.to_string()),
        _ => None,
    });
    lists.collect()
}

fn serialized_types(source: &str) -> Types {
    let mut types = Types::new();
    for item in syn::parse_file(source).unwrap().items {
        let (name, attributes, fields, expected): (_, _, Vec<Field>, _) = match item {
            Item::Struct(item) => (item.ident, item.attrs, item.fields.into_iter().collect(), ""),
            Item::Enum(item) => {
                (item.ident, item.attrs, item.variants.into_iter().flat_map(|one| one.fields).collect(), "untagged")
            }
            _ => continue,
        };
        if arguments(&attributes, "derive").contains("Serialize") {
            // `default` matters only to reading.
            assert_eq!(
                arguments(&attributes, "serde").replace("default", ""),
                expected,
                "this test cannot tell the keys of {name}"
            );
            assert!(types.insert(name.to_string(), fields).is_none(), "two types are named {name}");
        }
    }
    types
}

/// Returns each table's type, and the keys in its first column. Naming `a[].b` names `a` too.
fn tables(page: &str) -> BTreeMap<&str, BTreeSet<String>> {
    let mut tables = BTreeMap::<_, BTreeSet<_>>::new();
    for part in page.split("<!-- keys of ").skip(1) {
        let (name, rest) = part.split_once(" -->").unwrap();
        let keys = tables.entry(name).or_default();
        for row in rest.trim_start().lines().take_while(|line| line.starts_with('|')) {
            for path in row.split('|').nth(1).unwrap().replace("[]", "").split('`').skip(1).step_by(2) {
                keys.extend(path.match_indices('.').map(|(end, _)| path[..end].to_owned()));
                keys.insert(path.to_owned());
            }
        }
    }
    tables
}

/// The names that a type mentions, such as `Option` and `PlaceJson`.
struct Mentioned(Vec<String>);

impl Visit<'_> for Mentioned {
    fn visit_ident(&mut self, name: &Ident) {
        self.0.push(name.to_string());
    }
}

/// Returns the paths of the keys that a type can write. It descends into the types in `nested`, and notes them.
fn keys_of(fields: &[Field], nested: &Types, reached: &mut BTreeSet<String>) -> BTreeSet<String> {
    let mut keys = BTreeSet::new();
    for field in fields {
        let options = arguments(&field.attrs, "serde");
        let is_understood = matches!(options.split(' ').next(), Some("" | "flatten" | "skip_serializing_if"));
        assert!(is_understood && !options.contains(','), "this test cannot tell what `{options}` does to a key");

        let mut prefix = String::new();
        if let Some(name) = &field.ident
            && options != "flatten"
        {
            keys.insert(name.unraw().to_string());
            prefix = format!("{}.", name.unraw());
        }
        let mut mentioned = Mentioned(Vec::new());
        mentioned.visit_type(&field.ty);
        for name in mentioned.0 {
            if let Some(inner) = nested.get(&name) {
                keys.extend(keys_of(inner, nested, reached).into_iter().map(|key| prefix.clone() + &key));
                reached.insert(name);
            }
        }
    }
    keys
}

fn disagreements(page: &str, source: &str) -> Vec<String> {
    let tables = tables(page);
    let (with_table, nested): (Types, Types) =
        serialized_types(source).into_iter().partition(|(name, _)| tables.contains_key(name.as_str()));

    let mut found = Vec::new();
    let mut reached = BTreeSet::new();
    for (&name, named) in &tables {
        let fields = with_table.get(name).unwrap_or_else(|| panic!("the page has a table for {name}, which is gone"));
        let written = keys_of(fields, &nested, &mut reached);
        found.extend(written.difference(named).map(|key| format!("the page lacks `{key}` of {name}")));
        found.extend(named.difference(&written).map(|key| format!("{name} lacks `{key}`")));
    }
    found.extend(nested.keys().filter(|name| !reached.contains(*name)).map(|name| format!("the page lacks {name}")));
    found
}

#[test]
fn the_page_names_exactly_the_keys_that_are_written() {
    assert_eq!(disagreements(PAGE, &sources()), [""; 0]);
    assert_eq!(PAGE.matches("| Key |").count(), PAGE.matches("<!-- keys of ").count(), "a table names no type");
}

#[test]
fn a_key_on_one_side_only_is_found() {
    let source = sources();
    // Other objects have a `line` too, which must not stand in for this one.
    let with_key = source.replace("struct BinaryJson {", "struct BinaryJson { line: u32,");
    assert_eq!(disagreements(PAGE, &with_key), ["the page lacks `binary.line` of NvptxJson"]);

    let without_key = source.replace("relocatable: bool,", "");
    assert_eq!(disagreements(PAGE, &without_key), ["NvptxJson lacks `binary.relocatable`"]);

    let with_document = source + "#[derive(Serialize)] struct NewJson { schema: u32 }";
    assert_eq!(disagreements(PAGE, &with_document), ["the page lacks NewJson"]);
}
