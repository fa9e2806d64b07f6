//! Says what the words of a declaration or of a function's header mean.

/// A statement at the top level starts with one of these directives.
const DIRECTIVES: [&str; 19] = [
    "version",
    "target",
    "address_size",
    "file",
    "section",
    "pragma",
    "alias",
    "extern",
    "visible",
    "weak",
    "common",
    "global",
    "const",
    "shared",
    "local",
    "tex",
    "entry",
    "func",
    "loc",
];

pub(super) fn starts_item(word: &str) -> bool {
    word.starts_with('.') && qualifiers(word).next().is_some_and(|first| DIRECTIVES.contains(&first))
}

/// Returns the qualifiers in a word. PTX needs no space between them, so `.shared.b8` has two.
pub(crate) fn qualifiers(word: &str) -> impl Iterator<Item = &str> {
    word.split('.').skip(1)
}

pub(super) fn is_kernel_keyword(word: &str) -> bool {
    word.starts_with('.') && word.ends_with(".entry")
}

pub(crate) fn is_function_keyword(word: &str) -> bool {
    is_kernel_keyword(word) || (word.starts_with('.') && word.ends_with(".func"))
}

/// Returns the name in a function's header, or in the declaration of a function or a variable.
pub(super) fn declared_name<'a>(words: impl Iterator<Item = &'a str> + Clone) -> Option<&'a str> {
    let mut words = words.take_while(|&word| word != "=");

    let mut after_keyword = words.clone();
    if after_keyword.any(is_function_keyword) {
        return function_name(after_keyword);
    }
    words.find(|word| is_identifier(word))
}

/// Returns every name that a declaration declares. Only that of variables can have several.
pub(crate) fn declared_names<'a>(words: impl Iterator<Item = &'a str> + Clone) -> Vec<&'a str> {
    let mut before_values = words.clone().take_while(|&word| word != "=");
    if before_values.any(|word| is_function_keyword(word) || word == ".alias") {
        return Vec::from_iter(declared_name(words));
    }

    let mut names = Vec::new();
    let mut depth = 0_usize;
    let mut expects_name = true;
    for word in words {
        match word {
            "(" | "[" | "{" => depth += 1,
            ")" | "]" | "}" => depth = depth.saturating_sub(1),
            "," if depth == 0 => expects_name = true,
            _ if depth == 0 && expects_name && is_identifier(word) => {
                names.push(word);
                expects_name = false;
            }
            _ => {}
        }
    }
    names
}

pub(crate) fn is_identifier(word: &str) -> bool {
    word.starts_with(|c: char| c.is_alphabetic() || matches!(c, '_' | '$' | '%'))
}

/// A function's name follows its attributes and its list of return values, which are both in parentheses.
fn function_name<'a>(after_keyword: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let mut depth = 0_usize;
    for word in after_keyword {
        match word {
            "(" => depth += 1,
            ")" => depth = depth.saturating_sub(1),
            ".attribute" => {}
            name if depth == 0 => return Some(name),
            _ => {}
        }
    }
    None
}

/// Returns the bytes of one element, as the qualifiers of an instruction or a declaration give them.
///
/// For example, `v4` and `f32` make 16.
pub(crate) fn element_bytes<'a>(qualifiers: impl Iterator<Item = &'a str>) -> u64 {
    let mut lanes = 1;
    let mut bits = 8;
    for qualifier in qualifiers {
        let size = qualifier.trim_start_matches(|c: char| c.is_ascii_alphabetic());
        let kind = &qualifier[..qualifier.len() - size.len()];

        // A type such as `f16x2` packs two values into one element.
        let (digits, packed) = match size.strip_suffix("x2") {
            Some(digits) => (digits, 2),
            None => (size, 1),
        };
        match (kind, digits.parse::<u8>()) {
            ("v", Ok(count)) => lanes = u64::from(count),
            ("b" | "s" | "u" | "f" | "bf", Ok(width)) => bits = packed * u64::from(width),
            _ => {}
        }
    }
    lanes * bits / 8
}
