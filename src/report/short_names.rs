//! Shortens the names of a report's functions so that no two look alike.
//!
//! Namesakes, such as the instances of one template, are shortened together, so that they can be compared by eye. They
//! stay whole if they fit. Otherwise they lose their parameters, then their scopes, and then their casts, as long as
//! they still differ. If that is not enough, they are compared word by word, and each keeps the words at which it parts
//! from the others: `scan<…float…>` and `scan<…int…>`. Those words are the branches of a trie, so the work grows with
//! the total length of the names, and not with the number of pairs.

use std::sync::LazyLock;

use rayon::prelude::*;
use regex::Regex;
use rustc_hash::{FxHashMap, FxHashSet};

use super::text::{printable, shortened};
use crate::inspect::FunctionFigures;
use crate::symbols::full_and_terse_name;

/// A name of at most this many characters is not shortened.
const WIDEST_NAME: usize = 60;
/// The words that set a name apart may take this many characters.
const WIDEST_DISTINCTION: usize = 90;
/// A long name without brackets keeps about this many of its first characters.
const PLAIN_HEAD: usize = 16;

/// The name to show for each symbol of a report.
pub(crate) struct ShortNames<'a>(FxHashMap<&'a str, String>);

impl<'a> ShortNames<'a> {
    /// A symbol may be given more than once. The order in which they come makes no difference.
    pub fn of(symbols: impl IntoIterator<Item = &'a str>) -> Self {
        let mut symbols: Vec<&str> = symbols.into_iter().collect();
        symbols.sort_unstable();
        symbols.dedup();

        let names: Vec<Name> = symbols.par_iter().map(|symbol| Name::of(symbol)).collect();
        let outlines: Vec<Outline<'_>> = names.par_iter().map(Outline::of).collect();
        let mut namesakes: FxHashMap<String, Vec<usize>> = FxHashMap::default();
        for (index, outline) in outlines.iter().enumerate() {
            namesakes.entry(outline.stem()).or_default().push(index);
        }

        let mut short = vec![String::new(); symbols.len()];
        for indices in namesakes.into_values() {
            let group: Vec<&Outline<'_>> = indices.iter().map(|&index| &outlines[index]).collect();
            let spellings = plain_spellings(&group).unwrap_or_else(|| set_apart(&group));
            for (index, spelling) in indices.into_iter().zip(spellings) {
                short[index] = spelling;
            }
        }
        number_lookalikes(&mut short);
        Self(symbols.into_iter().zip(short).collect())
    }

    /// A symbol that is not among the report's is shortened on its own.
    pub fn get(&self, symbol: &str) -> String {
        match self.0.get(symbol) {
            Some(name) => name.clone(),
            None => ShortNames::of([symbol]).get(symbol),
        }
    }

    /// Returns a function's name, with what tells Triton's builds of it apart.
    pub fn labelled(&self, function: &FunctionFigures) -> String {
        self.get(&function.name) + &printable(function.label_suffix())
    }
}

struct Name {
    full: String,
    /// The name without its parameters and its return type.
    terse: String,
    /// The terse name without any scopes.
    unscoped: String,
}

impl Name {
    fn of(symbol: &str) -> Self {
        let (full, terse) = match full_and_terse_name(symbol) {
            Some((full, terse)) => (printable(&full), printable(&terse)),
            None => (printable(symbol), printable(symbol)),
        };
        let unscoped = without_scopes(&terse);
        Self { full, terse, unscoped }
    }

    /// Returns the name with its parameters, but without its return type.
    fn signature(&self) -> &str {
        self.full.find(&self.terse).map_or(&self.terse, |start| &self.full[start..])
    }
}

/// Returns the `f<T>::g` of `a::f<b::T>::g`.
fn without_scopes(text: &str) -> String {
    let mut kept = String::with_capacity(text.len());
    let mut rest = text;
    while let Some((before, after)) = rest.split_once("::") {
        let outside = match before.strip_suffix("(anonymous namespace)") {
            Some(outside) => outside,
            None => before.trim_end_matches(|c: char| c.is_alphanumeric() || c == '_' || c == '$'),
        };
        kept += outside;
        // A scope with brackets stays, and so does its separator.
        if outside.len() == before.len() {
            kept += "::";
        }
        rest = after;
    }
    kept + rest
}

/// Returns the `f<8>` of `f<(Kind)8>`.
fn without_casts(text: &str) -> String {
    static CAST: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\([a-zA-Z0-9_ ]+\)(-?[0-9])").expect("valid pattern"));
    CAST.replace_all(text, "$1").into_owned()
}

/// Returns the fullest way to spell some namesakes in which all fit and all differ, if there is one.
fn plain_spellings(group: &[&Outline<'_>]) -> Option<Vec<String>> {
    let ways: [fn(&Name) -> String; 4] = [
        |name| name.full.clone(),
        |name| name.terse.clone(),
        |name| name.unscoped.clone(),
        |name| without_casts(&name.unscoped),
    ];
    for way in ways {
        let fits = |spelling: &String| spelling.chars().count() <= WIDEST_NAME;
        let spellings: Vec<String> = group.iter().map(|outline| way(outline.name)).take_while(fits).collect();
        if spellings.iter().collect::<FxHashSet<_>>().len() == group.len() {
            return Some(spellings);
        }
    }
    None
}

/// Spells each of some namesakes with the words that tell it from the others.
fn set_apart(group: &[&Outline<'_>]) -> Vec<String> {
    let keys: Vec<Vec<&str>> = group.iter().map(|outline| outline.keys()).collect();
    let spell = |(outline, branches): (&&Outline<'_>, Vec<usize>)| {
        // Without namesakes or arguments there is nothing to choose between, so the name keeps all that fits.
        if branches.is_empty() && !outline.name.terse.contains('<') {
            return shortened(&outline.name.unscoped, WIDEST_NAME);
        }
        without_middle(outline.spell(&branches))
    };
    group.par_iter().zip(branches(&keys)).map(spell).collect()
}

/// Returns for each sequence the positions at which it parts from others that agreed with it up to there.
fn branches(sequences: &[Vec<&str>]) -> Vec<Vec<usize>> {
    let mut branches = vec![Vec::new(); sequences.len()];
    let mut work = vec![(0, (0..sequences.len()).collect::<Vec<usize>>())];
    while let Some((start, members)) = work.pop() {
        let longest = members.iter().map(|&member| sequences[member].len()).max().unwrap_or(0);
        let all_agree = |position: usize| {
            let first = sequences[members[0]].get(position);
            members.iter().all(|&member| sequences[member].get(position) == first)
        };
        let Some(position) = (start..longest).find(|&position| !all_agree(position)) else { continue };

        let mut parts: FxHashMap<Option<&str>, Vec<usize>> = FxHashMap::default();
        for member in members {
            branches[member].push(position);
            parts.entry(sequences[member].get(position).copied()).or_default().push(member);
        }
        work.extend(parts.into_values().map(|part| (position + 1, part)));
    }
    branches
}

/// The last words are those that tell a name from its closest namesakes, so a cut spares them.
fn without_middle(name: String) -> String {
    let characters: Vec<char> = name.chars().collect();
    if characters.len() <= WIDEST_DISTINCTION {
        return name;
    }
    let head: String = characters[..WIDEST_DISTINCTION / 2].iter().collect();
    let tail: String = characters[characters.len() + 1 - WIDEST_DISTINCTION / 2..].iter().collect();
    format!("{}…{}", head.trim_end_matches('…'), tail.trim_start_matches('…'))
}

/// Numbers the names that still look alike, such as those of two static functions.
fn number_lookalikes(names: &mut [String]) {
    let mut seen = FxHashSet::default();
    let mut last_numbers: FxHashMap<String, usize> = FxHashMap::default();
    for name in &*names {
        if !seen.insert(name) {
            last_numbers.insert(name.clone(), 0);
        }
    }
    for name in names {
        if let Some(number) = last_numbers.get_mut(name) {
            *number += 1;
            *name += &format!(" #{number}");
        }
    }
}

/// A name cut into the pieces that can be shown or left out.
struct Outline<'n> {
    name: &'n Name,
    pieces: Vec<Piece<'n>>,
}

struct Piece<'n> {
    role: Role,
    text: &'n str,
    unscoped: String,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    /// The function's own name and its outermost angle brackets, which are always shown.
    Stem,
    /// A parenthesis around the parameters, which is shown if one of them is.
    Parenthesis,
    /// An argument or a parameter at any depth, or a part of a long plain name.
    Word,
    /// What stands between words. It is shown only if it joins two that are.
    Separator,
}

impl<'n> Outline<'n> {
    fn of(name: &'n Name) -> Self {
        let mut outline = Self { name, pieces: Vec::new() };
        if name.unscoped.len() > WIDEST_NAME && !name.terse.contains(['<', '(', ':']) {
            outline.add_plain(&name.terse);
        } else {
            outline.add_template(&name.terse);
        }

        let parameters = name.signature()[name.terse.len()..].strip_prefix('(');
        if let Some((list, _)) = parameters.and_then(|rest| rest.rsplit_once(')')) {
            outline.add(Role::Parenthesis, "(");
            outline.add_words(list);
            outline.add(Role::Parenthesis, ")");
        }
        outline
    }

    fn add(&mut self, role: Role, text: &'n str) {
        if !text.is_empty() {
            self.pieces.push(Piece { role, text, unscoped: without_scopes(text) });
        }
    }

    /// Generated kernels spell out their configuration between underscores.
    fn add_plain(&mut self, name: &'n str) {
        let mut length = 0;
        for word in name.split_inclusive('_') {
            self.add(if length < PLAIN_HEAD { Role::Stem } else { Role::Word }, word);
            length += word.len();
        }
    }

    fn add_template(&mut self, name: &'n str) {
        let mut depth = 0_usize;
        let mut start = 0;
        for (index, bracket) in name.match_indices(['<', '>']) {
            if bracket == "<" {
                if depth == 0 {
                    self.add(Role::Stem, &name[start..=index]);
                    start = index + 1;
                }
                depth += 1;
            } else if depth > 0 {
                depth -= 1;
                if depth == 0 {
                    self.add_words(&name[start..index]);
                    start = index;
                }
            }
        }
        self.add(Role::Stem, &name[start..]);
    }

    fn add_words(&mut self, list: &'n str) {
        /// A word may have spaces, as `unsigned int` does, but not at its ends.
        static WORD: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"[^<>, ](?:[^<>,]*[^<>, ])?").expect("valid pattern"));

        let mut end = 0;
        for word in WORD.find_iter(list) {
            self.add(Role::Separator, &list[end..word.start()]);
            self.add(Role::Word, word.as_str());
            end = word.end();
        }
    }

    /// Returns what the name has in common with its namesakes.
    fn stem(&self) -> String {
        self.pieces.iter().filter(|piece| piece.role == Role::Stem).map(|piece| piece.unscoped.as_str()).collect()
    }

    /// Returns what to compare, in order: each word without its scopes, and then each word and stem with them.
    fn keys(&self) -> Vec<&str> {
        let key = |(index, has_scopes): (usize, bool)| {
            let piece = &self.pieces[index];
            if has_scopes { piece.text } else { piece.unscoped.as_str() }
        };
        self.key_places().map(key).collect()
    }

    /// Returns for each key the index of its piece, and whether it has its scopes.
    fn key_places(&self) -> impl Iterator<Item = (usize, bool)> {
        let with_roles = |roles: &'static [Role]| {
            (0..self.pieces.len()).filter(move |&index| roles.contains(&self.pieces[index].role))
        };
        let bare = with_roles(&[Role::Word]).map(|index| (index, false));
        bare.chain(with_roles(&[Role::Stem, Role::Word]).map(|index| (index, true)))
    }

    /// Returns the stem and the keys at `positions`, with an ellipsis wherever words are left out.
    fn spell(&self, positions: &[usize]) -> String {
        let places: Vec<(usize, bool)> = self.key_places().collect();
        let chosen: FxHashSet<(usize, bool)> = positions.iter().filter_map(|&at| places.get(at).copied()).collect();
        let is_chosen = |index: usize| chosen.contains(&(index, false)) || chosen.contains(&(index, true));

        let mut end = self.pieces.len();
        if let Some(parameters) = self.pieces.iter().position(|piece| piece.role == Role::Parenthesis)
            && !(parameters..end).any(is_chosen)
        {
            end = parameters;
        }

        let mut text = String::new();
        for (index, piece) in self.pieces[..end].iter().enumerate() {
            let is_shown = match piece.role {
                Role::Stem | Role::Parenthesis => true,
                Role::Word => is_chosen(index),
                Role::Separator => piece.text == ", " && is_chosen(index - 1) && is_chosen(index + 1),
            };
            if is_shown {
                text += if chosen.contains(&(index, true)) { piece.text } else { &piece.unscoped };
            } else if !text.ends_with('…') {
                text.push('…');
            }
        }
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn short(symbols: &[String]) -> Vec<String> {
        let names = ShortNames::of(symbols.iter().map(String::as_str));
        symbols.iter().map(|symbol| names.get(symbol)).collect()
    }

    /// Returns the symbol of `SCOPE::scan<lib::Policy…<lib::Policy…, ARGUMENTS>, int>(PARAMETERS)`.
    fn scan(scope: &str, arguments: &str, parameters: &str) -> String {
        let policy = "N3lib35PolicyWithANameThatFillsUpTheColumn";
        format!("_ZN{}{scope}4scanI{policy}I{policy}E{arguments}EEiEEv{parameters}", scope.len())
    }

    #[test]
    fn a_name_loses_no_more_than_it_must() {
        let parameters = "Pf".repeat(19);
        let scope = "a_namespace_with_a_very_long_name_and_a_version_number_300";
        let symbols = [
            "saxpy".into(),
            "_Z1kPfi".into(),
            format!("_ZN2ns4fluxIfEEv{parameters}"),
            format!("_ZN58{scope}4stepIN58{scope}1TEEEvv"),
        ];
        assert_eq!(short(&symbols), ["saxpy", "k(float*, int)", "ns::flux<float>", "step<T>"]);
    }

    #[test]
    fn namesakes_keep_the_words_that_set_them_apart() {
        let symbols = [scan("a", "fLi128E", "v"), scan("a", "fLi256E", "v"), scan("a", "jLi128E", "v")];
        assert_eq!(short(&symbols), ["scan<…float, 128…>", "scan<…float, 256…>", "scan<…unsigned int…>"]);
        assert_eq!(short(&[scan("a", "f", "iPf"), scan("a", "f", "iPd")]), ["scan<…>(…float*)", "scan<…>(…double*)"]);
        assert_eq!(short(&[scan("a", "f", "v"), scan("b", "f", "v")]), ["a::scan<…>", "b::scan<…>"]);
    }

    #[test]
    fn a_name_without_namesakes_needs_no_arguments() {
        assert_eq!(short(&[scan("a", "f", "v")]), ["scan<…>"]);
    }

    #[test]
    fn namesakes_are_spelled_alike_though_only_one_is_too_long() {
        let symbols = [0, 1].map(|flag| format!("_Z18flash_attn_ext_vecILi256ELi2EL9ggml_type8ELS0_8ELb{flag}EEvv"));
        let expected = ["flash_attn_ext_vec<256, 2, 8, 8, false>", "flash_attn_ext_vec<256, 2, 8, 8, true>"];
        assert_eq!(short(&symbols), expected);
    }

    #[test]
    fn overloads_keep_the_parameter_that_differs() {
        let symbols = ["f", "d"].map(|last| format!("_Z4flux{}{last}", "i".repeat(18)));
        assert_eq!(short(&symbols), ["flux(…float)", "flux(…double)"]);
    }

    #[test]
    fn plain_names_part_at_underscores() {
        let name = |stage| format!("sm80_xmma_gemm_f16f16_f16f32_f32_tn_n_tilesize128x128x32_{stage}_warpsize2x2x1");
        let expected = ["sm80_xmma_gemm_f16f16_…stage3_…", "sm80_xmma_gemm_f16f16_…stage4_…"];
        assert_eq!(short(&[name("stage3"), name("stage4")]), expected);
    }

    #[test]
    fn what_no_word_tells_apart_is_numbered() {
        let symbols = ["_Z1kv", "_ZL1kv", "_Z1kv", "a\n", "a\r"].map(String::from);
        assert_eq!(short(&symbols), ["k #1", "k #2", "k #1", "a? #1", "a? #2"]);
    }

    #[test]
    fn odd_names_stay_distinct() {
        let long = "é".repeat(70);
        let mut symbols = vec![String::new(), "_Z".into(), format!("_ZN1SltE{}", "Pf".repeat(20))];
        for odd in ["<", ">", "<, >", "<a, , b>", "(", "::", "<a>>(", "_"] {
            symbols.extend([format!("{long}{odd}"), format!("{odd}{long}"), format!("k{odd}{long}{odd}x")]);
        }
        assert_eq!(short(&symbols).into_iter().collect::<FxHashSet<_>>().len(), symbols.len());
    }

    #[test]
    fn a_library_of_namesakes_stays_distinct() {
        let symbols: Vec<String> =
            (0..25_000).map(|number| scan("a", &format!("Li{}ELi{}E", number / 100, number % 100), "Pf")).collect();
        let names = short(&symbols);
        assert_eq!(names[12_345], "scan<…123, 45…>");
        assert_eq!(names.into_iter().collect::<FxHashSet<_>>().len(), symbols.len());
    }
}
