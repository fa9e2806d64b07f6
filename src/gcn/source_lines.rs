//! Finds the line of source that an instruction of assembly comes from, by the directives `.file` and `.loc`.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::Regex;
use rustc_hash::FxHashMap;

use super::assembly::{Assembly, Function};
use crate::ir::{Frame, Location};
use crate::text::unescaped;

pub(crate) struct SourceLines<'a> {
    /// Each file's name as the compiler was given it, and its whole path, by its number.
    files: FxHashMap<u32, (String, PathBuf)>,
    /// The comment of each `.loc`, after the index of its line.
    comments: Vec<(usize, &'a str)>,
}

impl<'a> SourceLines<'a> {
    pub fn new(assembly: &Assembly<'a>) -> Self {
        static FILE: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r#"^\.file\s+([0-9]+)\s+(?:"((?:[^"\\]|\\.)*)"\s+)?"((?:[^"\\]|\\.)*)""#).expect("valid pattern")
        });
        let (mut files, mut comments) = (FxHashMap::default(), Vec::new());
        for (index, line) in assembly.lines.iter().map(|line| line.trim_start()).enumerate() {
            if line.starts_with(".loc") {
                comments.push((index, line.split_once(';').map_or("", |(_, comment)| comment)));
            } else if let Some(found) = FILE.captures(line)
                && let Ok(number) = found[1].parse()
            {
                let text = |group| {
                    found
                        .get(group)
                        .map(|text| String::from_utf8_lossy(&unescaped(text.as_str().as_bytes())).into_owned())
                };
                let name = text(3).unwrap_or_default();
                let path = Path::new(&text(2).unwrap_or_default()).join(&name);
                files.insert(number, (name, path));
            }
        }
        Self { files, comments }
    }

    /// Returns where the `function`'s instruction at `index` comes from. Line 0 stands for none.
    pub fn location(&self, function: &Function<'a>, index: usize) -> Option<Location> {
        let instruction = function.code.get(index)?;
        let [file, line, column] = instruction.source.filter(|&[_, line, _]| line > 0)?;
        let mut frames = vec![frame(self.files.get(&file)?, line)];

        // Only the comment tells where the line was inlined, as in `a.h:3:9 @[ k.hip:12:5 ]`.
        let after = self.comments.partition_point(|&(line, _)| line < instruction.line);
        let comment = self.comments[..after].last().map_or("", |&(_, comment)| comment);
        frames
            .extend(comment.split(" @[ ").skip(1).filter_map(|place| self.caller(place.trim_end_matches([' ', ']']))));
        Some(Location { frames, column })
    }

    fn caller(&self, place: &str) -> Option<Frame> {
        let split = |text: &'_ str| {
            text.rsplit_once(':').and_then(|(rest, last)| Some((rest.to_owned(), last.parse::<u32>().ok()?)))
        };
        // The column is left out where it is 0.
        let (rest, last) = split(place)?;
        let (name, line) = split(&rest).unwrap_or((rest, last));
        let known = self.files.iter().filter(|(_, (_, path))| path.ends_with(&name)).min_by_key(|&(number, _)| number);
        Some(known.map_or_else(|| frame(&(name.clone(), name.clone().into()), line), |(_, file)| frame(file, line)))
    }
}

fn frame((file, path): &(String, PathBuf), line: u32) -> Frame {
    Frame { file: file.clone(), line, function: String::new(), path: path.clone() }
}
