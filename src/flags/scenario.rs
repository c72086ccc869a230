//! Scenario files, which hold whatever flags can say, and saved runs, which are read the same way.
//!
//! A file's keys become arguments, so that flags and files share one parser and one set of checks.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use analysis::Slo;
use anyhow::{Context, anyhow, bail, ensure};
use clap::{Arg, ArgAction, Args, Command, FromArgMatches};
use record::Api;
use runner::{ClassSettings, HIDDEN};
use serde_json::{Map, Value};
use workload::Class;

use super::bench::BenchFlags;
use super::load::LoadFlags;
use super::settings::{PATHS, SHARED_BY_ARMS, Settings, items, key};
use super::workload::{WorkloadFlags, one_of};
use super::{foreign, secrets};
use crate::output;

/// Flags whose values are pairs, which a file may give as a table.
const PAIRS: [&str; 2] = ["tag", "header"];

/// The command line's settings over those of the file that it names, if it names one.
pub fn apply(command: &Command, mut given: Settings) -> anyhow::Result<Settings> {
    let Some(path) = take_path(&mut given)? else { return Ok(given) };
    let file = File::read(&path)?;
    Ok(overlay(command, file.settings(command, file.keys.clone())?, given))
}

/// `given` laid over `settings`. It replaces the flags that it has or conflicts with, but adds to headers and tags.
pub fn overlay(command: &Command, mut settings: Settings, given: Settings) -> Settings {
    let args: Vec<_> = command.get_arguments().filter(|arg| given.0.contains_key(key(arg))).collect();
    for arg in command.get_arguments() {
        let conflict = |a: &Arg, b: &Arg| command.get_arg_conflicts_with(a).contains(&b);
        if args.iter().any(|given| conflict(given, arg) || conflict(arg, given)) {
            settings.0.shift_remove(key(arg));
        }
    }
    for (key, value) in given.0 {
        let earlier = settings.0.get(&key).filter(|_| PAIRS.contains(&key.as_str())).map_or(&[][..], items);
        let name = |pair: &Value| {
            pair.as_str().and_then(|pair| pair.split([':', '=']).next()).map(str::to_lowercase)
        };
        let kept: Vec<_> =
            earlier.iter().filter(|old| items(&value).iter().all(|new| name(new) != name(old))).collect();
        let value =
            if kept.is_empty() { value } else { kept.into_iter().chain(items(&value)).cloned().collect() };
        settings.0.insert(key, value);
    }
    settings
}

pub fn is_named_in(given: &Settings) -> bool {
    take_path(&mut given.clone()).is_ok_and(|path| path.is_some())
}

/// The classes of a mix, and what some of them have in place of the run's model, API or targets.
pub type Mix = (Vec<Class>, BTreeMap<String, ClassSettings>);

/// The weighted classes of a `[[mix]]`. Workload settings outside it apply to each class that lacks them.
pub fn mix(settings: &Settings) -> anyhow::Result<Option<Mix>> {
    let Some(tables) = settings.0.get("mix") else { return Ok(None) };
    let (command, workload_flags) = (class_command(), WorkloadFlags::augment_args(Command::new("")));
    let (mut classes, mut class_settings) = Mix::default();
    for (number, table) in (1..).zip(items(tables)) {
        let mut own = settings.clone();
        own.0.retain(|name, _| workload_flags.get_arguments().any(|arg| key(arg) == name));
        own.0.extend(table.as_object().cloned().unwrap_or_default());
        let matches =
            command.clone().try_get_matches_from(own.arguments()).map_err(|error| complaint(error, &own))?;
        let ClassFlags { name, weight, model, api, slo, workload } = ClassFlags::from_arg_matches(&matches)?;
        let name = name.unwrap_or(format!("class {number}"));
        let spec = workload.spec().with_context(|| format!("[[mix]] {name}"))?;
        let own = Some(ClassSettings { model, api, slo }).filter(|own| *own != ClassSettings::default());
        class_settings.extend(own.map(|own| (name.clone(), own)));
        classes.push(Class { name: Some(name), weight: weight.unwrap_or(1.0), spec });
    }
    Ok(Some((classes, class_settings)))
}

/// The flags that a table of this name may hold, if `command` takes such tables.
fn table_command(command: &Command, name: &str) -> Option<Command> {
    match (command.get_name(), name) {
        ("run" | "capacity" | "versus" | "predict", "mix") => Some(class_command()),
        ("versus", "arm") => {
            let named = Command::new("arm").arg(Arg::new("name").long("name"));
            Some(BenchFlags::augment_args(LoadFlags::augment_args(named)))
        }
        _ => None,
    }
}

/// The keys of a `[[mix]]` table.
#[derive(Args)]
struct ClassFlags {
    #[arg(long)]
    name: Option<String>,
    #[arg(long, value_parser = super::values::positive)]
    weight: Option<f64>,
    #[arg(long)]
    model: Option<String>,
    #[arg(long, ignore_case = true, value_parser = one_of::<Api>(Api::WORDS))]
    api: Option<Api>,
    #[arg(long)]
    slo: Option<Slo>,
    #[command(flatten)]
    workload: WorkloadFlags,
}

fn class_command() -> Command {
    ClassFlags::augment_args(Command::new("mix").no_binary_name(true))
}

/// Removes the file's name from `given`, where it stands as `--scenario` or in place of a URL.
fn take_path(given: &mut Settings) -> anyhow::Result<Option<PathBuf>> {
    let is_file = |url: &Value| {
        let text = url.as_str().unwrap_or_default();
        let named =
            [".toml", ".json"].iter().any(|end| text.to_lowercase().ends_with(end)) && !text.contains("://");
        named || Path::new(text).join("run.json").is_file()
    };
    let urls = given.0.shift_remove("url");
    let (mut files, urls): (Vec<_>, Vec<_>) = urls.iter().flat_map(items).cloned().partition(is_file);
    if !urls.is_empty() {
        given.0.shift_insert(0, "url".into(), urls.into());
    }
    files.extend(given.0.shift_remove("scenario"));
    ensure!(files.len() <= 1, "only one scenario or saved run can be given");
    let path = files.first().and_then(Value::as_str).map(PathBuf::from);
    Ok(path.map(|path| if path.is_dir() { path.join("run.json") } else { path }))
}

struct File {
    path: PathBuf,
    text: String,
    keys: Map<String, Value>,
}

impl File {
    fn read(path: &Path) -> anyhow::Result<Self> {
        let name = path.display();
        let text = super::text_file::read(path)?;
        let keys = if text.trim_start().starts_with('{') {
            let mut run: Value =
                serde_json::from_str(&text).map_err(|error| anyhow!("{name}:{}: {error}", error.line()))?;
            let format = run["format"].as_u64().unwrap_or(0);
            ensure!(format <= record::FORMAT.into(), "{name}: format {format} is from a newer Tokometer");
            let Value::Object(keys) = run["settings"].take() else {
                bail!("{name} is neither a scenario nor a run.json; for prompts, use --workload {name}");
            };
            keys
        } else {
            let table: BTreeMap<String, toml::Value> = toml::from_str(&text).map_err(|error| {
                let before = text.get(..error.span().map_or(0, |span| span.start)).unwrap_or_default();
                anyhow!("{name}:{}: {}", before.matches('\n').count() + 1, error.message())
            })?;
            table.into_iter().map(|(key, value)| (key, json(value))).collect()
        };
        Ok(Self { path: path.to_owned(), text, keys })
    }

    /// Checks each of `keys` alone against `command`, so that an error can name its line.
    fn settings(&self, command: &Command, keys: Map<String, Value>) -> anyhow::Result<Settings> {
        let mut settings = Map::new();
        for (written, value) in keys {
            let name = written.to_lowercase().replace('_', "-");
            if let Some(of_table) = table_command(command, &name) {
                let read = |table: &Value| match table {
                    Value::Object(keys) => Ok(Value::Object(self.settings(&of_table, keys.clone())?.0)),
                    _ => Err(self.error(&written, format!("expected [[{name}]] tables"))),
                };
                let tables = items(&value).iter().map(read).collect::<anyhow::Result<_>>()?;
                settings.insert(name, tables);
                continue;
            }
            match (command.get_name(), name.as_str()) {
                (_, "serve") => {
                    return Err(self
                        .error(&written, "a file cannot start a program; give --serve on the command line"));
                }
                ("run" | "capacity" | "predict", "arm" | "vary") => {
                    return Err(self.error(&written, "arms are for `tokometer versus`"));
                }
                ("arm", name) if SHARED_BY_ARMS.contains(&name) => {
                    return Err(self
                        .error(&written, "all arms share this setting, so it goes above the first [[arm]]"));
                }
                _ => {}
            }
            let arg = find(command, &name).map_err(|message| self.error(&written, message))?;
            let Some(value) = self.value(arg, value).map_err(|message| self.error(&written, message))? else {
                continue;
            };
            let alone = Settings(Map::from_iter([(key(arg).to_owned(), value)]));
            let lone_arg = Command::new("").no_binary_name(true).arg(bare(arg));
            lone_arg
                .try_get_matches_from(alone.arguments())
                .map_err(|error| self.error(&written, complaint(error, &alone)))?;
            settings.extend(alone.0);
        }
        Ok(Settings(settings))
    }

    /// A file's value as a flag's; `None` where the flag is left out.
    fn value(&self, arg: &Arg, value: Value) -> Result<Option<Value>, String> {
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let mut texts: Vec<String> = match (key(arg), &value) {
            (_, Value::Bool(set)) if !arg.get_action().takes_values() => return Ok(set.then_some(value)),
            _ if !arg.get_action().takes_values() => return Err("expected true or false".into()),
            ("extra-body", _) => {
                vec![super::bench::inline_or_file(&text(&value), &self.path.with_file_name(""))?]
            }
            (name, Value::Object(pairs)) if PAIRS.contains(&name) => {
                pairs.iter().map(|(name, value)| format!("{name}={}", text(value))).collect()
            }
            ("vary", Value::Object(lists)) => {
                let joined = |values| items(values).iter().map(text).collect::<Vec<_>>().join(",");
                lists.iter().map(|(name, values)| format!("{name}={}", joined(values))).collect()
            }
            (_, Value::Object(_)) => return Err("expected a value, not a table".into()),
            ("slo" | "threshold", Value::Array(targets)) => {
                vec![targets.iter().map(text).collect::<Vec<_>>().join(",")]
            }
            (_, Value::Array(_)) if !matches!(arg.get_action(), ArgAction::Append) => {
                return Err("expected one value, not a list".into());
            }
            _ => items(&value).iter().map(text).collect(),
        };
        if texts.extract_if(.., |text| text.contains(HIDDEN)).count() > 0 {
            output::note(format_args!("note: a {} with a key in it was not saved; give it again", key(arg)));
        }
        for text in texts.iter_mut().filter(|_| PATHS.contains(&key(arg))) {
            let beside = self.path.with_file_name(&*text);
            if beside.exists() {
                *text = beside.display().to_string();
            }
        }
        Ok(match texts.len() {
            0 | 1 => texts.pop().map(Value::from),
            _ => Some(texts.into()),
        })
    }

    fn error(&self, key: &str, message: impl std::fmt::Display) -> anyhow::Error {
        let names_key = |line: &str| {
            let rest = line.trim_start_matches([' ', '\t', '[', '"']).strip_prefix(key);
            rest.is_some_and(|rest| rest.starts_with([' ', '\t', '=', '"', ']', '.']))
        };
        let line = self.text.lines().position(names_key).unwrap_or(0) + 1;
        anyhow!("{}:{line}: {key}: {message}", self.path.display())
    }
}

pub fn find<'a>(command: &'a Command, name: &str) -> Result<&'a Arg, String> {
    let args = || command.get_arguments().filter(|arg| !matches!(key(arg), "help" | "scenario"));
    let is_named = |arg: &&Arg| {
        key(arg) == name
            || name.strip_suffix('s') == Some(key(arg))
            || arg.get_all_aliases().is_some_and(|all| all.contains(&name))
    };
    args().find(is_named).ok_or_else(|| {
        let near = args()
            .map(|arg| (strsim::jaro_winkler(key(arg), name), key(arg)))
            .max_by(|a, b| a.0.total_cmp(&b.0));
        match (foreign::pointer(name), near.filter(|(likeness, _)| *likeness > 0.75)) {
            (Some(advice), _) => format!("unknown key; {advice}"),
            (None, Some((_, near))) => format!("unknown key; did you mean {near}?"),
            (None, None) => "unknown key; the keys are the flags that --help lists".into(),
        }
    })
}

/// A flag with its parser, and without its ties to other flags.
fn bare(arg: &Arg) -> Arg {
    let bare =
        Arg::new(arg.get_id()).action(arg.get_action().clone()).ignore_case(arg.get_action().takes_values());
    let bare = if key(arg) == "url" { bare } else { bare.long(key(arg).to_owned()) };
    bare.value_parser(arg.get_value_parser().clone()).value_delimiter(arg.get_value_delimiter())
}

/// What clap objects to in `settings`, without its usage text.
pub fn complaint(error: clap::Error, settings: &Settings) -> anyhow::Error {
    let text = secrets::in_arguments(&settings.arguments()).redacted(error);
    let words =
        text.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default().split_whitespace();
    anyhow!(words.collect::<Vec<_>>().join(" "))
}

fn json(value: toml::Value) -> Value {
    match value {
        toml::Value::Datetime(moment) => moment.to_string().into(),
        other => serde_json::to_value(other).unwrap_or_default(),
    }
}
