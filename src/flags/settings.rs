//! The settings that a run was asked for, in the form that `run.json` saves and a scenario file spells.

use clap::parser::ValueSource;
use clap::{Arg, ArgMatches};
use net::Endpoint;
use runner::{HIDDEN, Redactor, is_secret};
use serde_json::{Map, Value};

/// What belongs to one execution, and must not carry over to a repeat of it.
const NOT_REPEATED: [&str; 15] = [
    "api-key",
    "serve",
    "out",
    "result-dir",
    "salt",
    "scenario",
    "shard",
    "start-at",
    "dry-run",
    "progress",
    "json",
    "metrics-port",
    "mlflow",
    "mlflow-experiment",
    "engine-profiler",
];

/// What belongs to a whole `versus` run, and cannot differ between its arms.
pub const SHARED_BY_ARMS: [&str; 17] = [
    "out",
    "result-dir",
    "json",
    "metrics-port",
    "mlflow",
    "mlflow-experiment",
    "save-text",
    "tag",
    "progress",
    "dry-run",
    "salt",
    "slo",
    "max-error-rate",
    "token-budget",
    "requests",
    "duration",
    "repeat",
];

/// The keys of a scenario file that hold tables, which no flag can give.
pub const TABLES: [&str; 2] = ["mix", "arm"];

/// The keys that may name a file.
pub const PATHS: [&str; 5] = ["twin", "workload", "audio", "ca-file", "tokenizer"];

/// Flag names without their dashes, each with `true`, a string or a list of strings.
#[derive(Debug, Clone, Default)]
pub struct Settings(pub Map<String, Value>);

/// The key of a flag, or of the URL.
pub fn key(arg: &Arg) -> &str {
    arg.get_long().unwrap_or(arg.get_id().as_str())
}

impl Settings {
    /// What was given on the command line.
    pub fn given(command: &clap::Command, matches: &ArgMatches) -> Self {
        let mut settings = Map::new();
        for arg in command.get_arguments() {
            let id = arg.get_id().as_str();
            if !matches.try_contains_id(id).unwrap_or(false)
                || matches.value_source(id) != Some(ValueSource::CommandLine)
            {
                continue;
            }
            let mut values: Vec<Value> =
                matches.get_raw(id).into_iter().flatten().map(|raw| raw.to_string_lossy().into()).collect();
            // A file's fields are saved in place of its name, as they are part of what the run sent.
            if let Ok(Some(fields)) = matches.try_get_one::<Map<String, Value>>(id)
                && values.iter().filter_map(Value::as_str).any(|text| text.starts_with('@'))
            {
                values = vec![Value::from(fields.clone()).to_string().into()];
            }
            let value = match values.len() {
                _ if !arg.get_action().takes_values() => true.into(),
                1 => values.remove(0),
                _ => values.into(),
            };
            settings.insert(key(arg).to_owned(), value);
        }
        Self(settings)
    }

    /// The same settings as arguments.
    pub fn arguments(&self) -> Vec<String> {
        let mut arguments = Vec::new();
        for (key, value) in self.0.iter().filter(|(key, _)| !TABLES.contains(&key.as_str())) {
            for item in items(value) {
                match (key.as_str(), item.as_str()) {
                    ("url" | "twin", Some(positional)) => arguments.push(positional.to_owned()),
                    (_, Some(text)) if text.starts_with('-') => arguments.push(format!("--{key}={text}")),
                    (_, Some(text)) => arguments.extend([format!("--{key}"), text.to_owned()]),
                    (_, None) => arguments.push(format!("--{key}")),
                }
            }
        }
        arguments
    }

    /// What may be saved: no secrets, nothing of this one execution, and paths that hold from anywhere.
    pub fn for_saving(&self, redactor: &Redactor) -> Self {
        let mut saved = self.0.clone();
        saved.retain(|key, _| !NOT_REPEATED.contains(&key.as_str()));
        for (key, value) in &mut saved {
            let listed = if let Value::Array(items) = value {
                items.as_mut_slice()
            } else {
                std::slice::from_mut(value)
            };
            for item in listed {
                match item {
                    Value::String(text) => *text = saved_text(key, text),
                    Value::Object(class) => *class = Self(class.clone()).for_saving(redactor).0,
                    _ => {}
                }
                redactor.redact_json(item);
            }
        }
        Self(saved)
    }

    /// A shell command with these settings, and with `--serve` if there is a command for that.
    pub fn command(&self, name: &str, serve: Option<String>) -> String {
        let has_tables = TABLES.iter().any(|key| self.0.contains_key(*key));
        let mut arguments = if has_tables { vec!["run.json".into()] } else { self.arguments() };
        arguments.extend(serve.into_iter().flat_map(|command| ["--serve".into(), command]));
        let quoted =
            arguments.iter().map(|argument| shlex::try_quote(argument).unwrap_or_default().into_owned());
        ["tokometer".to_owned(), name.to_owned()].into_iter().chain(quoted).collect::<Vec<_>>().join(" ")
    }
}

pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

fn saved_text(key: &str, text: &str) -> String {
    let changed = match key {
        "header" => (text.split_once([':', '=']).filter(|(name, value)| is_secret(name.trim(), value)))
            .map(|(name, _)| format!("{name}: {HIDDEN}")),
        _ if key.ends_with("url") && text.contains('@') => {
            Endpoint::parse(text).ok().map(|url| url.whole_url())
        }
        _ if PATHS.contains(&key) && std::path::Path::new(text).exists() => {
            std::path::absolute(text).ok().map(|path| path.display().to_string())
        }
        _ => None,
    };
    changed.unwrap_or_else(|| text.to_owned())
}
