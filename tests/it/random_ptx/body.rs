//! This module fills in the templates, and so writes the body of one function.

use std::collections::{BTreeMap, HashMap};
use std::sync::LazyLock;

use fastrand::Rng;
use regex::Regex;

use super::templates::{FIRST_VALUES, PLAIN};

static PLACEHOLDER: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"#(plain|some|all|scope|L\d|[riwmnabc](?:p|16|32|64|q|f|d)|[?8k])").unwrap());

const DEEPEST: usize = 3;

/// A class is a type of the templates, with its declaration, its stem, and the number of its variables.
const CLASSES: [(&str, &str, &str, usize); 7] = [
    ("p", ".pred", "%p", 3),
    ("16", ".b16", "%rs", 3),
    ("32", ".b32", "%r", 12),
    ("64", ".b64", "%rd", 4),
    ("q", ".b128", "%rq", 1),
    ("f", ".f32", "%f", 2),
    ("d", ".f64", "%fd", 1),
];

/// The statements that a function may have, besides the plain ones.
#[derive(Clone, Default)]
pub struct Repertoire {
    pub anywhere: Vec<String>,
    /// These need all threads to be there.
    pub convergent: Vec<String>,
}

#[derive(Clone)]
struct Register {
    name: String,
    class: &'static str,
    /// Any other is written only by the statement that made it, as most of a compiler's registers are.
    is_variable: bool,
}

pub struct Body<'a> {
    rng: &'a mut Rng,
    repertoire: &'a Repertoire,
    /// These have a value on every path to here, and their names are not hidden.
    visible: Vec<Register>,
    /// Each class has the number of its registers here.
    declared: BTreeMap<&'static str, usize>,
    /// Each scope counts its labels from 0, so that their names repeat.
    labels: usize,
    depth: usize,
    is_convergent: bool,
}

impl<'a> Body<'a> {
    /// Returns declarations and statements that mix `%salt` and the thread's inputs into `%sum`.
    pub fn write(rng: &'a mut Rng, repertoire: &'a Repertoire, statements: usize) -> String {
        let declared = BTreeMap::new();
        let mut body =
            Self { rng, repertoire, visible: Vec::new(), declared, labels: 0, depth: 0, is_convergent: true };
        let mut text = body.variables();
        text += &body.fill("xor.b32 #m32, #m32, %salt;");
        for _ in 0..statements {
            text += &body.statement();
        }
        text += &body.digest();

        let declare = |(class, type_name, stem, _)| format!(".reg {type_name} \t{stem}<{}>;\n", body.declared[class]);
        CLASSES.map(declare).concat() + &text
    }

    fn variables(&mut self) -> String {
        let mut text = String::new();
        for (class, _, _, variables) in CLASSES {
            for number in 0..self.rng.usize(variables..=2 * variables) {
                let name = self.new_name(class);
                text += &self.first_value(&name, class);
                self.visible.push(Register { name, class, is_variable: number < variables });
            }
        }
        text
    }

    fn first_value(&mut self, name: &str, class: &str) -> String {
        let (_, templates) = FIRST_VALUES.iter().find(|(own, _)| *own == class).unwrap();
        let template = self.rng.choice(*templates).unwrap();
        self.fill(&template.replace('$', name))
    }

    /// Reads every register once more, so that all of them are live to the end and a wrong one shows.
    fn digest(&mut self) -> String {
        let mut registers = self.visible.clone();
        self.rng.shuffle(&mut registers);
        let mut text = "mov.b64 %sum, 0;\n".to_owned();
        for Register { name, class, .. } in registers {
            let widen = match class {
                "p" => format!("selp.b64 #a64, 1, 2, {name};"),
                "16" | "32" => format!("cvt.u64.u{class} #a64, {name};"),
                "q" => format!("mov.b128 {{#a64, #b64}}, {name}; add.s64 #a64, #a64, #b64;"),
                "f" => format!("mov.b64 #a64, {{{name}, {name}}};"),
                _ => format!("mov.b64 #a64, {name};"),
            };
            text += &self.fill(&format!("{widen} mad.lo.u64 %sum, %sum, 1000003, #a64;"));
        }
        text
    }

    fn statement(&mut self) -> String {
        let Repertoire { anywhere, convergent } = self.repertoire;
        let chosen = match self.rng.u8(..10) {
            _ if self.depth >= DEEPEST => None,
            0 if self.is_convergent => self.rng.choice(convergent),
            1..6 => self.rng.choice(anywhere),
            _ => None,
        };
        let plain = self.rng.choice(PLAIN).unwrap();
        self.fill(chosen.map_or(plain, String::as_str))
    }

    /// Returns statements whose new registers are forgotten afterwards, since a branch may pass them by.
    fn nested(&mut self, count: usize, stays_convergent: bool) -> String {
        let (visible, was_convergent) = (self.visible.clone(), self.is_convergent);
        self.is_convergent &= stays_convergent;
        self.depth += 1;
        let text = (0..count).map(|_| self.statement()).collect();
        self.depth -= 1;
        (self.visible, self.is_convergent) = (visible, was_convergent);
        text
    }

    /// Returns a scope that hides some registers, which stay live through it, behind its own of the same names.
    fn scope(&mut self) -> String {
        let (visible, labels) = (self.visible.clone(), std::mem::take(&mut self.labels));
        let mut text = "{\n".to_owned();
        // A name means the outer register until its declaration.
        if self.rng.bool() {
            text += &self.nested(1, true);
        }

        let (class, type_name, stem, variables) = self.rng.choice(CLASSES).unwrap();
        let mut hidden = Vec::new();
        if self.rng.bool() {
            // The first registers of a class are its variables.
            let count = self.rng.usize(1..=variables);
            text += &format!(".reg {type_name} {stem}<{count}>;\n");
            hidden.extend((0..count).map(|number| format!("{stem}{number}")));
        } else {
            // The inner register need not have the type of the outer one.
            let may_hide = self.visible.iter().filter(|register| !register.is_variable || register.class == class);
            let name = self.rng.choice(may_hide.collect::<Vec<_>>()).unwrap().name.clone();
            text += &format!(".reg {type_name} {name};\n");
            hidden.push(name);
        }
        self.visible.retain(|register| !hidden.contains(&register.name));
        for name in hidden {
            text += &self.first_value(&name, class);
            self.visible.push(Register { name, class, is_variable: true });
        }

        let count = self.rng.usize(2..8);
        text += &self.nested(count, true);
        (self.visible, self.labels) = (visible, labels);
        text + "}\n"
    }

    fn fill(&mut self, template: &str) -> String {
        let mut bound = HashMap::<&str, String>::new();
        let mut written = Vec::new();
        let mut created = Vec::new();
        // Most statements get a line of their own.
        let separator = if self.rng.u8(..5) == 0 { "; " } else { ";\n\t" };

        let (mut text, mut copied) = ("\t".to_owned(), 0);
        for found in PLACEHOLDER.find_iter(template) {
            text += &spaced(&template[copied..found.start()], separator);
            copied = found.end();
            let placeholder = &found.as_str()[1..];
            if let Some(name) = bound.get(placeholder) {
                text += name;
            } else if let Some(filled) = self.without_register(placeholder) {
                text += &filled;
            } else if placeholder.starts_with('L') {
                self.labels += 1;
                text += bound.entry(placeholder).or_insert(format!("$L__BB_{}", self.labels));
            } else {
                let (role, class) = placeholder.split_at(1);
                let class = CLASSES.into_iter().find(|known| known.0 == class).unwrap().0;
                let name = self.operand(role, class, &written);
                match role {
                    "r" | "i" => {}
                    "w" => written.push(name.clone()),
                    _ => _ = bound.insert(placeholder, name.clone()),
                }
                if role == "n" {
                    created.push(Register { name: name.clone(), class, is_variable: false });
                }
                text += &name;
            }
        }
        self.visible.extend(created);
        text + &spaced(&template[copied..], separator) + "\n"
    }

    fn without_register(&mut self, placeholder: &str) -> Option<String> {
        Some(match placeholder {
            "scope" => self.scope(),
            "some" | "all" => {
                let count = self.rng.usize(1..5);
                self.nested(count, placeholder == "all")
            }
            "plain" => {
                let (template, visible) = (self.rng.choice(PLAIN).unwrap(), self.visible.len());
                let text = self.fill(template);
                // A branch may pass the instruction by, so its new register is forgotten.
                self.visible.truncate(visible);
                text
            }
            "?" => {
                let guard = self.rng.choice(["", "", "", "", "@", "@!"]).unwrap();
                if guard.is_empty() { String::new() } else { guard.to_owned() + &self.operand("r", "p", &[]) }
            }
            "8" => (8 * self.rng.u8(..8)).to_string(),
            "k" => (self.rng.u16(..) | 1).to_string(),
            _ => return None,
        })
    }

    fn operand(&mut self, role: &str, class: &'static str, written: &[String]) -> String {
        let may_be = |register: &&Register| match role {
            "w" | "m" => register.is_variable && !written.contains(&register.name),
            _ => true,
        };
        match role {
            "n" | "a" | "b" | "c" => self.new_name(class),
            "i" if self.rng.u8(..3) == 0 => self.rng.i16(..).to_string(),
            _ => {
                let candidates = self.visible.iter().filter(|register| register.class == class).filter(may_be);
                self.rng.choice(candidates.collect::<Vec<_>>()).unwrap().name.clone()
            }
        }
    }

    fn new_name(&mut self, class: &'static str) -> String {
        let (_, _, stem, _) = CLASSES.into_iter().find(|known| known.0 == class).unwrap();
        let count = self.declared.entry(class).or_default();
        *count += 1;
        format!("{stem}{}", *count - 1)
    }
}

/// A template that has a comment keeps its own lines.
fn spaced(text: &str, separator: &str) -> String {
    if text.contains('/') { text.to_owned() } else { text.replace("; ", separator) }
}
