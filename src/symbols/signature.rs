//! Compares demangled names by their structure, so that it does not matter which tool has spelled them.

use super::tokens::{ANONYMOUS, Token, tokens};

/// This limit on nested brackets keeps the comparison off the end of the stack.
const MOST_DEPTH: usize = 128;

/// How much of a name a tool prints.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Detail {
    /// Every scope is there, and a number without a cast or a suffix is an `int`.
    #[default]
    Full,
    /// Any scope, any ABI tag and the type of any number may be missing, as in Nsight Compute.
    Shortened,
    /// The same, but only the outer scopes may be missing. To a user, `a::f` is not `a::detail::f`.
    Typed,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Part {
    Token(Token),
    /// An opening bracket, and the items between it and its partner.
    List(char, Vec<Vec<Part>>),
}

const SCOPE: Part = Part::Token(Token::Scope);

/// A function's name with its scopes, template arguments and parameters, as far as they were spelled. It has no
/// return type.
#[derive(Debug)]
pub(super) struct Signature(Vec<Part>);

impl Signature {
    /// Returns `None` if the brackets do not pair up.
    pub fn parse(name: &str) -> Option<Self> {
        let (mut parts, mut unclosed) = parse_unfinished(name)?;
        // Nsight prints a comparison without parentheses, as in the return type `std::enable_if<T2<(int)3, void>::type`.
        if unclosed > 0 {
            (parts, unclosed) = parse_unfinished(name.split_once(">::type ")?.1)?;
        }
        (unclosed == 0).then(|| Self(without_return_type(parts)))
    }

    pub fn parts(&self) -> &[Part] {
        &self.0
    }

    /// Returns the `g` of `a::F<int>::g<float>(int)`.
    pub fn last_name(&self) -> Option<&str> {
        word(segments(&self.0).last()?.head)
    }

    /// Returns whether this can be a spelling of `symbol`. It may leave out the parameters, and with those the template
    /// arguments too.
    pub fn describes(&self, symbol: &Self, detail: Detail) -> bool {
        Comparison { detail }.functions(&self.0, &symbol.0)
    }

    /// Returns what every spelling of the name has: its names and numbers, without scopes, tags and parameters.
    pub fn skeleton(&self) -> String {
        let mut text = String::new();
        write_skeleton(&self.0, &mut text);
        text
    }
}

/// Returns the parts of a name that may stop anywhere, and the number of brackets that had to be closed for it.
pub(super) fn parse_unfinished(name: &str) -> Option<(Vec<Part>, usize)> {
    let mut open: Vec<OpenList> = Vec::new();
    let mut item = Vec::new();
    let mut tokens = tokens(name).into_iter().peekable();
    while let Some(token) = tokens.next() {
        let follows_name = matches!(item.last(), Some(Part::Token(Token::Word(_)) | Part::List('[', _)));
        match (token, open.last_mut()) {
            // After anything but a name, `<` compares. So does `>` before a number.
            (Token::Mark(bracket @ ('<' | '(' | '[' | '{')), _) if bracket != '<' || follows_name => {
                if open.len() == MOST_DEPTH {
                    return None;
                }
                open.push(OpenList { bracket, items: Vec::new(), before: std::mem::take(&mut item) });
            }
            (token @ Token::Mark('>'), _) if matches!(tokens.peek(), Some(Token::Number(_))) => {
                item.push(Part::Token(token))
            }
            (Token::Mark(','), Some(list)) => list.items.push(tidied(std::mem::take(&mut item))),
            (Token::Mark(mark), Some(list)) if mark == partner(list.bracket) => item = open.pop()?.closed_after(item),
            (token, _) => item.push(Part::Token(token)),
        }
    }
    let unclosed = open.len();
    while let Some(list) = open.pop() {
        item = list.closed_after(item);
    }
    Some((item, unclosed))
}

pub(super) fn partner(bracket: char) -> char {
    match bracket {
        '<' => '>',
        '(' => ')',
        '[' => ']',
        _ => '}',
    }
}

struct OpenList {
    bracket: char,
    items: Vec<Vec<Part>>,
    /// The parts between the start of the enclosing item and the bracket.
    before: Vec<Part>,
}

impl OpenList {
    /// Returns the enclosing item with this list at its end.
    fn closed_after(self, last: Vec<Part>) -> Vec<Part> {
        let Self { bracket, mut items, before: mut item } = self;
        items.push(tidied(last));
        // Some demanglers print the comma before an empty pack, and some print `f(void)`.
        items.retain(|item| !item.is_empty());
        if bracket == '(' && items == [[Part::Token(Token::Word("void".into()))]] {
            items.clear();
        }

        // A lambda or a type without a name becomes a word such as `lambda#2`, before any parameters.
        if bracket == '{'
            && let [only] = items.as_slice()
            && let [kind, parameters @ .., _, Part::Token(Token::Number(instance))] = only.as_slice()
            && let Some(kind) = word(kind)
        {
            item.push(Part::Token(Token::Word(format!("{kind}#{}", instance.value))));
            item.extend_from_slice(parameters);
        } else {
            item.push(Part::List(bracket, items));
        }
        item
    }
}

fn word(part: &Part) -> Option<&str> {
    match part {
        Part::Token(Token::Word(word)) => Some(word),
        _ => None,
    }
}

pub(super) fn is_mark(part: &Part, mark: char) -> bool {
    *part == Part::Token(Token::Mark(mark))
}

fn is_qualifier(part: &Part) -> bool {
    matches!(part, Part::Token(token) if token.is_qualifier())
}

/// Removes from an argument or a parameter what only some demanglers print.
fn tidied(mut item: Vec<Part>) -> Vec<Part> {
    // The address of a function is `&f`, `&f(int)` or `&(f(int))`.
    if item.len() > 1 && is_mark(&item[0], '&') {
        let mut function = item.split_off(1);
        if let [Part::List('(', inner)] = function.as_mut_slice()
            && inner.len() == 1
        {
            function = inner.remove(0);
        }
        item.extend(without_return_type(function));
        return item;
    }
    // The scope of a local type is a function, which may come with its return type.
    let function_scope = item.windows(3).position(|parts| matches!(parts, [Part::List('<', _), Part::List('(', _), _]));
    if let Some(arguments) = function_scope
        && item[arguments..].contains(&SCOPE)
    {
        item.drain(..start_of_name(&item[..arguments]));
    }
    with_plain_lambda(item)
}

/// Our demangler moves the `const` or `&` of a lambda's type into its parameters, or loses it. So neither counts, in
/// either place.
fn with_plain_lambda(mut item: Vec<Part>) -> Vec<Part> {
    let is_plain = |part: &Part| !is_qualifier(part) && !is_mark(part, '&');
    let end = item.iter().rposition(is_plain).map_or(0, |last| last + 1);
    if let [.., name, Part::List('(', parameters)] = &mut item[..end]
        && word(name).is_some_and(|name| name.starts_with("lambda#"))
    {
        for parameter in parameters.iter_mut() {
            parameter.retain(is_plain);
        }
        parameters.retain(|parameter| !parameter.is_empty());
        item.truncate(end);
    }
    item
}

fn without_return_type(mut function: Vec<Part>) -> Vec<Part> {
    function.drain(..start_of_name(&function));
    function
}

/// Returns where the name that ends `parts` starts, with all its scopes.
fn start_of_name(parts: &[Part]) -> usize {
    let is_name = |part: &Part| word(part).is_some() && !is_qualifier(part);
    let mut end = parts.len();
    loop {
        match parts[..end].iter().rposition(is_name) {
            Some(name) if name > 0 && parts[name - 1] == SCOPE => end = name - 1,
            Some(name) => return name,
            None => return 0,
        }
    }
}

/// One step of a type or a name, such as `vector<int>::` or `*`.
pub(super) struct Segment<'a> {
    pub head: &'a Part,
    /// The lists that follow a name. For a function that is a scope, its qualifiers too.
    pub tail: &'a [Part],
    pub is_scope: bool,
}

impl<'a> Segment<'a> {
    /// nvcc puts what is `static` into a namespace that the source does not have, and Nsight does not print.
    pub fn is_nvccs_scope(&self) -> bool {
        self.is_scope && word(self.head).is_some_and(|name| name.starts_with("_INTERNAL"))
    }

    pub fn is_anonymous(&self) -> bool {
        word(self.head) == Some(ANONYMOUS)
    }

    fn list(&self, bracket: char) -> Option<&'a [Vec<Part>]> {
        self.tail.iter().find_map(|part| match part {
            Part::List(opening, items) if *opening == bracket => Some(items.as_slice()),
            _ => None,
        })
    }
}

pub(super) fn segments(mut parts: &[Part]) -> impl Iterator<Item = Segment<'_>> {
    std::iter::from_fn(move || {
        let (head, rest) = parts.split_first()?;
        let mut length = 0;
        let mut is_scope = false;
        if word(head).is_some() {
            length = rest.iter().take_while(|part| matches!(part, Part::List(..))).count();
            let qualified = length + rest[length..].iter().take_while(|part| is_qualifier(part)).count();
            is_scope = rest.get(qualified) == Some(&SCOPE);
            if is_scope {
                length = qualified;
            }
        }
        parts = &rest[length + usize::from(is_scope)..];
        Some(Segment { head, tail: &rest[..length], is_scope })
    })
}

fn write_skeleton(parts: &[Part], text: &mut String) {
    for segment in segments(parts).filter(|segment| !segment.is_scope) {
        match segment.head {
            Part::Token(Token::Word(word)) => text.push_str(word),
            Part::Token(Token::Number(number)) => text.push_str(&number.value),
            Part::Token(Token::Mark(mark)) => text.push(*mark),
            Part::Token(Token::Scope) | Part::List(..) => {}
        }
        // The arguments of a function whose address is taken may be left out.
        if let Some(arguments) = segment.list('<')
            && !is_mark(&parts[0], '&')
        {
            text.push('<');
            for (index, argument) in arguments.iter().enumerate() {
                text.push_str(if index > 0 { "," } else { "" });
                write_skeleton(argument, text);
            }
            text.push('>');
        }
    }
}

/// In each of its methods, `spelled` is from a tool or a user, and `actual` is from a symbol.
#[derive(Clone, Copy)]
struct Comparison {
    detail: Detail,
}

impl Comparison {
    fn functions(self, spelled: &[Part], actual: &[Part]) -> bool {
        self.sequences(spelled, actual, true)
    }

    fn items(self, spelled: &[Part], actual: &[Part]) -> bool {
        let is_address = spelled.first().is_some_and(|first| is_mark(first, '&'));
        self.sequences(spelled, actual, is_address)
    }

    fn sequences(self, spelled: &[Part], actual: &[Part], is_function: bool) -> bool {
        let mut actual = segments(actual);
        let mut is_inside_scope = false;
        for spelled in segments(spelled) {
            loop {
                let Some(actual) = actual.next() else { return false };
                if self.segments(&spelled, &actual, is_function && !actual.is_scope) {
                    break;
                }
                let may_be_missing = match self.detail {
                    Detail::Full => false,
                    Detail::Shortened => actual.is_scope,
                    Detail::Typed => actual.is_scope && (!is_inside_scope || actual.is_anonymous()),
                };
                if !may_be_missing && !actual.is_nvccs_scope() {
                    return false;
                }
            }
            is_inside_scope = spelled.is_scope;
        }
        actual.next().is_none()
    }

    fn segments(self, spelled: &Segment, actual: &Segment, is_function: bool) -> bool {
        if spelled.is_scope != actual.is_scope || !self.parts(spelled.head, actual.head) {
            return false;
        }
        let mut actual_tail = actual.tail.iter().peekable();
        if self.detail != Detail::Full && spelled.list('[').is_none() && (is_function || actual.is_scope) {
            actual_tail.next_if(|part| matches!(part, Part::List('[', _)));
        }
        for part in spelled.tail {
            let is_same = match (part, actual_tail.next(), actual.list('<')) {
                (Part::List('(', spelled), Some(Part::List('(', actual)), Some(arguments)) => {
                    self.lists(spelled, actual) || self.parameters_of_instance(spelled, actual, arguments)
                }
                (_, Some(actual), _) => self.parts(part, actual),
                (_, None, _) => false,
            };
            if !is_same {
                return false;
            }
        }
        is_function || actual_tail.next().is_none()
    }

    fn parts(self, spelled: &Part, actual: &Part) -> bool {
        match (spelled, actual) {
            (Part::Token(Token::Number(spelled)), Part::Token(Token::Number(actual))) => {
                let is_any_kind = self.detail != Detail::Full && spelled.kind.is_none();
                spelled.value == actual.value && (is_any_kind || spelled.kind_or_int() == actual.kind_or_int())
            }
            (Part::List(bracket, spelled), Part::List(other, actual)) => {
                bracket == other && self.lists(spelled, actual)
            }
            _ => spelled == actual,
        }
    }

    /// An item that is only a star stands for any number of items.
    fn lists(self, spelled: &[Vec<Part>], actual: &[Vec<Part>]) -> bool {
        let is_star = |item: &Vec<Part>| matches!(item.as_slice(), [only] if is_mark(only, '*'));
        let all_same = |spelled: &[Vec<Part>], actual: &[Vec<Part>]| {
            spelled.len() == actual.len() && spelled.iter().zip(actual).all(|(one, other)| self.items(one, other))
        };
        let mut runs = spelled.split(is_star);
        let first = runs.next().unwrap_or_default();
        let Some(last) = runs.next_back() else { return all_same(spelled, actual) };
        let Some((start, rest)) = actual.split_at_checked(first.len()) else { return false };
        let Some((mut middle, end)) = rest.len().checked_sub(last.len()).map(|length| rest.split_at(length)) else {
            return false;
        };
        for run in runs.filter(|run| !run.is_empty()) {
            let Some(place) = middle.windows(run.len()).position(|items| all_same(run, items)) else { return false };
            middle = &middle[place + run.len()..];
        }
        all_same(first, start) && all_same(last, end)
    }

    /// Nsight prints a parameter as it was declared, with `T2` for the second template argument.
    fn parameters_of_instance(self, spelled: &[Vec<Part>], actual: &[Vec<Part>], arguments: &[Vec<Part>]) -> bool {
        let mut expanded = Vec::new();
        for parameter in spelled {
            let is_dot = |part: &Part| is_mark(part, '.');
            match parameter.split_last_chunk::<3>() {
                // A kernel can have only one pack, which is its last template parameter.
                Some((pattern, dots)) if dots.iter().all(is_dot) => {
                    let Some(pack) = last_placeholder(pattern) else { return false };
                    for element in arguments.iter().skip(pack) {
                        let lookup = |index| if index == pack { Some(element) } else { arguments.get(index) };
                        expanded.push(substituted(pattern, &lookup));
                    }
                }
                _ => expanded.push(substituted(parameter, &|index| arguments.get(index))),
            }
        }
        // No two demanglers print an expression alike, so a parameter that has one tells nothing.
        expanded.len() == actual.len()
            && expanded.iter().zip(actual).all(|(one, other)| self.items(one, other) || has_expression(other))
    }
}

/// Returns 1 for `T2`.
fn placeholder(part: &Part) -> Option<usize> {
    word(part)?.strip_prefix('T')?.parse::<usize>().ok()?.checked_sub(1)
}

fn last_placeholder(parts: &[Part]) -> Option<usize> {
    let of_part = |part: &Part| match part {
        Part::List(_, items) => items.iter().filter_map(|item| last_placeholder(item)).max(),
        Part::Token(_) => placeholder(part),
    };
    parts.iter().filter_map(of_part).max()
}

fn substituted<'a>(parts: &[Part], argument: &dyn Fn(usize) -> Option<&'a Vec<Part>>) -> Vec<Part> {
    let mut result = Vec::new();
    for part in parts {
        match (part, placeholder(part).and_then(argument)) {
            (Part::List(bracket, items), _) => {
                result.push(Part::List(*bracket, items.iter().map(|item| substituted(item, argument)).collect()));
            }
            (_, Some(argument)) => result.extend_from_slice(argument),
            (_, None) => result.push(part.clone()),
        }
    }
    // `const T1` has one `const`, even if its argument has one too.
    result.dedup_by(|one, other| one == other && is_qualifier(one));
    with_plain_lambda(result)
}

fn has_expression(parts: &[Part]) -> bool {
    parts.iter().any(|part| match part {
        Part::List(_, items) => items.iter().any(|item| has_expression(item)),
        Part::Token(Token::Mark(mark)) => !matches!(mark, '*' | '&'),
        Part::Token(_) => matches!(word(part), Some("decltype" | "sizeof")),
    })
}
