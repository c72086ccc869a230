//! Another tool's command line. It remembers which flags were read, so that all others can be named.

use std::cell::Cell;

use anyhow::{Context, ensure};
use serde_json::{Map, Value};

struct Flag {
    /// Without its leading dashes, and with `-` for `_`. A key within a flag's value follows a dot.
    name: String,
    /// How to name it to the user.
    spelling: String,
    values: Vec<String>,
    is_read: Cell<bool>,
}

/// Each method takes the names of one flag, with spaces between them.
pub struct Line {
    /// The words before the first flag, such as `bench serve`.
    pub subcommand: Vec<String>,
    flags: Vec<Flag>,
}

impl Flag {
    fn new(name: &str, spelling: String, values: Vec<String>) -> Self {
        Self { name: name.replace('_', "-"), spelling, values, is_read: Cell::new(false) }
    }
}

impl Line {
    pub fn parse(words: &[String]) -> Self {
        let mut line = Self { subcommand: Vec::new(), flags: Vec::new() };
        for word in words.iter().filter(|word| word.trim() != "\\" && !word.trim().is_empty()) {
            let name = word.trim_start_matches('-');
            if name.len() < word.len() && name.starts_with(|c: char| c.is_ascii_alphabetic()) {
                let (spelling, value) =
                    word.split_once('=').map_or((word.as_str(), None), |(a, b)| (a, Some(b)));
                let values = value.map(str::to_owned).into_iter().collect();
                line.flags.push(Flag::new(spelling.trim_start_matches('-'), spelling.to_owned(), values));
            } else {
                line.flags
                    .last_mut()
                    .map_or(&mut line.subcommand, |flag| &mut flag.values)
                    .push(word.clone());
            }
        }
        line
    }

    /// Python's argparse takes the start of a flag's name for that flag, if it is the start of no other.
    pub fn complete_abbreviations(&mut self, names: &str) {
        for flag in &mut self.flags {
            if let [only] =
                names.split(' ').filter(|name| name.starts_with(&flag.name)).collect::<Vec<_>>()[..]
            {
                flag.name = only.to_owned();
            }
        }
    }

    /// Makes a flag of each key in values such as `kind=a,rate=2` or `{"rate": 2}`. `--profile rate=2` becomes
    /// `profile.rate`. With `by_kind`, it is `profile.KIND.rate` instead.
    pub fn split_keys(&mut self, names: &str, by_kind: bool) {
        for flag in std::mem::take(&mut self.flags) {
            let is_named = names.split(' ').any(|name| name == flag.name);
            let Some(mut pairs) = flag.values.first().filter(|_| is_named).and_then(|text| pairs(text))
            else {
                self.flags.push(flag);
                continue;
            };
            let kind =
                pairs.iter().position(|(key, _)| by_kind && key == "kind").map(|at| pairs.remove(at).1);
            if let Some(kind) = kind.as_ref().filter(|_| pairs.is_empty()) {
                self.flags.push(Flag::new(
                    &format!("{}.{kind}", flag.name),
                    format!("{} {kind}", flag.spelling),
                    vec![],
                ));
            }
            for (key, value) in pairs {
                let key = kind.iter().chain([&key]).map(String::as_str).collect::<Vec<_>>().join(".");
                let (name, spelling) = (format!("{}.{key}", flag.name), format!("{} {key}", flag.spelling));
                self.flags.push(Flag::new(&name, spelling, vec![value]));
            }
        }
    }

    fn read(&self, names: &str) -> Vec<&Flag> {
        let named = self.flags.iter().filter(|flag| names.split(' ').any(|name| name == flag.name));
        named.inspect(|flag| flag.is_read.set(true)).collect()
    }

    pub fn has(&self, names: &str) -> bool {
        !self.read(names).is_empty()
    }

    /// Every value of every use of the flag.
    pub fn all(&self, names: &str) -> Vec<&str> {
        self.read(names).into_iter().flat_map(|flag| &flag.values).map(String::as_str).collect()
    }

    /// The value of its last use.
    pub fn text(&self, names: &str) -> Option<&str> {
        self.read(names).last()?.values.first().map(String::as_str)
    }

    /// A number of zero or more, which may be infinite.
    pub fn number(&self, names: &str) -> anyhow::Result<Option<f64>> {
        let numbers = self.numbers(names)?;
        ensure!(numbers.len() <= 1, "{}: expected one number", self.spelling(names));
        Ok(numbers.first().copied())
    }

    /// A comma list of such numbers, which may be in brackets.
    pub fn numbers(&self, names: &str) -> anyhow::Result<Vec<f64>> {
        let Some(flag) = self.read(names).pop() else { return Ok(Vec::new()) };
        let number = |text: &str| text.trim().parse().ok().filter(|number: &f64| *number >= 0.0);
        let numbers = flag
            .values
            .first()
            .and_then(|list| list.trim_matches(['[', ']']).split(',').map(number).collect());
        numbers.with_context(|| format!("{}: expected a number of zero or more", flag.spelling))
    }

    /// A JSON object. It is empty if the flag is not there.
    pub fn object(&self, names: &str) -> anyhow::Result<Map<String, Value>> {
        let parsed = self.text(names).map_or(Some(Map::new()), |text| serde_json::from_str(text).ok());
        parsed.with_context(|| format!("{}: expected a JSON object", self.spelling(names)))
    }

    /// The keys under a flag that [`split_keys`](Self::split_keys) has split, with their values.
    pub fn keys_under(&self, prefix: &str) -> Vec<(String, &str)> {
        let under = self.flags.iter().filter(|flag| flag.name.starts_with(prefix));
        let under = under.inspect(|flag| flag.is_read.set(true));
        under
            .filter_map(|flag| Some((flag.name[prefix.len()..].replace('-', "_"), &**flag.values.first()?)))
            .collect()
    }

    fn spelling(&self, names: &str) -> &str {
        self.read(names).pop().map_or("", |flag| &flag.spelling)
    }

    /// The name and the spelling of each flag that was not read. Their values are withheld, as one may be a key.
    pub fn unread(&self) -> impl Iterator<Item = (&str, &str)> {
        self.flags.iter().filter(|flag| !flag.is_read.get()).map(|flag| (&*flag.name, &*flag.spelling))
    }
}

/// The keys and values of `a=1,b=2`, or of a JSON object, whose nested keys are joined with dots.
fn pairs(text: &str) -> Option<Vec<(String, String)>> {
    let mut pairs: Vec<(String, String)> = Vec::new();
    if let Ok(object) = serde_json::from_str(text) {
        flatten("", object, &mut pairs);
        return Some(pairs);
    }
    for part in text.split(',') {
        match part.split_once('=') {
            Some((key, value)) if !key.contains(['/', '"']) => pairs.push((key.trim().into(), value.into())),
            // The comma was within a value.
            _ => pairs.last_mut()?.1.extend([",", part]),
        }
    }
    Some(pairs)
}

fn flatten(prefix: &str, object: Map<String, Value>, pairs: &mut Vec<(String, String)>) {
    for (key, value) in object {
        match value {
            Value::Object(inner) => flatten(&format!("{prefix}{key}."), inner, pairs),
            Value::String(text) => pairs.push((format!("{prefix}{key}"), text)),
            other => pairs.push((format!("{prefix}{key}"), other.to_string())),
        }
    }
}
