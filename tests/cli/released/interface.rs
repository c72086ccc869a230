//! Today's binary offers all that `interface.toml` lists. It may offer more.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::sync::LazyLock;

use nix::sys::signal::Signal;
use parquet::file::reader::{FileReader, SerializedFileReader};
use serde::Deserialize;
use serde_json::{Value, json};
use stub::{ClosedPort, Reply};

use crate::scripted::Scripted;
use crate::support::{Output, Scratch, signal, wait_for};

/// Names with whitespace between them.
#[derive(Deserialize)]
struct Names(String);

impl Names {
    fn iter(&self) -> impl Iterator<Item = &str> {
        self.0.split_whitespace()
    }
}

/// The contents of `interface.toml`, whose comments describe each part.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Interface {
    commands: Vec<String>,
    exit_codes: BTreeMap<String, i32>,
    routes: BTreeMap<String, Vec<String>>,
    flags: Vec<Flags>,
    json: BTreeMap<String, Vec<Keys>>,
    summary_values: BTreeMap<String, Vec<String>>,
    columns: BTreeMap<String, BTreeMap<String, Names>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Flags {
    commands: Vec<String>,
    #[serde(default)]
    switches: Vec<Names>,
    #[serde(default)]
    options: Vec<Names>,
    #[serde(default)]
    values: BTreeMap<String, Names>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Keys {
    at: Names,
    keys: Names,
}

static RELEASED: LazyLock<Interface> =
    LazyLock::new(|| toml::from_str(include_str!("interface.toml")).unwrap());

const SMALL: &str = "--requests 30 --input-tokens 20 --output-tokens 4";

/// Parses `line` and runs nothing: arguments are checked from the left, and `--help` ends the call.
fn parse(scratch: &Scratch, line: &str) -> Output {
    scratch.call(&format!("{line} --help"))
}

/// Each group of flags with each command that takes it.
fn flags_by_command() -> impl Iterator<Item = (&'static String, &'static Flags)> {
    RELEASED.flags.iter().flat_map(|flags| flags.commands.iter().map(move |command| (command, flags)))
}

#[test]
fn every_command_and_listed_value_is_accepted() {
    let scratch = Scratch::new();
    for unknown in ["walk", "completions dos", "run --no-such-flag", "run --api no-such-api"] {
        parse(&scratch, unknown).exits(2);
    }
    for command in &RELEASED.commands {
        parse(&scratch, command).exits(0);
    }
    for (command, flags) in flags_by_command() {
        for (flag, values) in &flags.values {
            for value in values.iter() {
                parse(&scratch, &format!("{command} {flag} {value}")).exits(0);
            }
        }
    }
}

/// A complaint about a flag's value gives the flag's main name, which shows what a short flag or alias stands for.
#[test]
fn every_flag_short_flag_and_alias_keeps_its_meaning() {
    let scratch = Scratch::new();
    for (command, flags) in flags_by_command() {
        for names in &flags.options {
            for name in names.iter() {
                // These are `--out`, except that they also take a folder that is in use.
                let takes_used_folder =
                    ["--result-dir", "--artifact-dir", "--output-dir"].contains(&&*name.to_string());
                let main = if takes_used_folder { "--result-dir" } else { names.iter().next().unwrap() };
                let complaint = format!("a value is required for '{main} <");
                parse(&scratch, &format!("{command} {name}")).exits(2).says(&complaint);
            }
        }
        for names in &flags.switches {
            let complaint = format!("unexpected value 'x' for '{}'", names.iter().next().unwrap());
            for name in names.iter() {
                match name.starts_with("--") {
                    true => parse(&scratch, &format!("{command} {name}=x")).exits(2).says(&complaint),
                    false => parse(&scratch, &format!("{command} {name}")).exits(0),
                };
            }
        }
    }
}

#[test]
fn every_exit_code_keeps_its_meaning() {
    let (scratch, closed) = (Scratch::new(), ClosedPort::reserve());
    let (healthy, hanging) =
        (Scripted::healthy(), Scripted::after_preflight(|_, socket| Reply::Hang.send(socket)));
    let start = |url: &str, flags: &str| {
        scratch.command(&format!("run {url} --model m -n 1 {flags}")).spawn().unwrap()
    };
    for (meaning, &code) in &RELEASED.exit_codes {
        let child = match meaning.as_str() {
            "success" => start(&healthy.url, ""),
            "gate_failed" => start(&healthy.url, "--slo e2e.p50<1us"),
            "bad_input" => start(&healthy.url, "--workload absent.jsonl"),
            "unreachable" => start(&closed.address.to_string(), ""),
            "interrupted" => {
                let child = start(&hanging.url, "");
                wait_for(|| !hanging.measured().is_empty());
                signal(&child, Signal::SIGINT);
                child
            }
            other => panic!("no run ends as {other}"),
        };
        Output::of(child).exits(code);
    }
}

#[test]
fn the_simulator_serves_every_route() {
    let messages = json!([{"role": "user", "content": "Hi"}]);
    let body =
        json!({"model": "sim-8b", "prompt": "Hi", "input": "Hi", "messages": messages, "max_tokens": 1});
    for (flags, routes) in &RELEASED.routes {
        let sim = Scratch::new().sim(flags);
        for route in routes {
            let body = if route.starts_with("POST") { body.to_string() } else { String::new() };
            let mut socket = TcpStream::connect(sim.url.trim_start_matches("http://")).unwrap();
            write!(socket, "{route} HTTP/1.1\r\ncontent-length: {}\r\n\r\n{body}", body.len()).unwrap();
            let status = BufReader::new(socket).lines().next().unwrap().unwrap();
            assert!(status.starts_with("HTTP/1.1 200"), "sim {flags}: {route}: {status}");
        }
    }
}

#[track_caller]
fn assert_none_missing(what: &str, released: impl Iterator<Item = String>, today: &BTreeSet<String>) {
    let missing: Vec<_> = released.filter(|name| !today.contains(name)).collect();
    assert!(missing.is_empty(), "{what} has lost {missing:#?}");
}

/// The path of each released key of `output`, such as `$.stages[].model`.
fn released_paths(output: &str) -> impl Iterator<Item = String> {
    RELEASED.json[output].iter().flat_map(|Keys { at, keys }| {
        at.iter().flat_map(move |object| keys.iter().map(move |key| format!("{object}.{key}")))
    })
}

/// Asserts that each released key of `output` is in one of `documents`.
#[track_caller]
fn assert_keys(output: &str, documents: &[Value]) {
    fn collect(value: &Value, path: String, paths: &mut BTreeSet<String>) {
        match value {
            Value::Object(fields) => {
                fields.iter().for_each(|(key, field)| collect(field, format!("{path}.{key}"), paths))
            }
            Value::Array(items) => items.iter().for_each(|item| collect(item, format!("{path}[]"), paths)),
            _ => {}
        }
        paths.insert(path);
    }
    let mut paths = BTreeSet::new();
    documents.iter().for_each(|document| collect(document, "$".into(), &mut paths));
    assert_none_missing(output, released_paths(output), &paths);
}

/// No one run fills every part of a summary, so this reads the schema. `analysis` tests that the schema is that of the
/// types, and `compare.rs` that real summaries conform to it.
#[test]
fn summary_json_has_every_key_and_value() {
    fn collect(root: &Value, schema: &Value, path: &str, found: &mut BTreeSet<String>) {
        let list = |keyword: &str| schema[keyword].as_array().into_iter().flatten();
        found.insert(path.to_owned());
        found.extend(list("enum").chain(schema.get("const")).map(|value| format!("{path} = {value}")));
        let referenced = schema["$ref"].as_str().and_then(|pointer| root.pointer(&pointer[1..]));
        for alternative in list("anyOf").chain(list("oneOf")).chain(referenced) {
            collect(root, alternative, path, found);
        }
        for (key, field) in schema["properties"].as_object().into_iter().flatten() {
            collect(root, field, &format!("{path}.{key}"), found);
        }
        for (keyword, step) in [("items", "[]"), ("additionalProperties", ".*")] {
            schema
                .get(keyword)
                .into_iter()
                .for_each(|inner| collect(root, inner, &format!("{path}{step}"), found));
        }
    }
    let schema = serde_json::from_str(include_str!("../../../docs/summary.schema.json")).unwrap();
    let mut found = BTreeSet::new();
    collect(&schema, &schema, "$", &mut found);
    let values = RELEASED.summary_values.iter();
    let values =
        values.flat_map(|(path, values)| values.iter().map(move |value| format!("{path} = {value:?}")));
    assert_none_missing("summary.json", released_paths("summary.json").chain(values), &found);
}

#[test]
fn run_json_has_every_key() {
    let scratch = Scratch::new();
    let sim = scratch.sim("--instant");
    let lines = [
        format!("run --rate 200 --arrival gamma:2 {SMALL} --shard 0/2 --salt s --out open"),
        "capacity --by concurrency --max-load 1 --slo e2e.p50<1m --budget 20s --output-tokens 2 --out search"
            .into(),
    ];
    for line in lines {
        scratch.call(&format!("{line} {}", sim.url)).exits(0);
    }
    assert_keys(
        "run.json",
        &["open/shard-0-of-2/run.json", "search/run.json"].map(|file| scratch.json(file)),
    );
}

#[test]
fn every_command_that_prints_json_has_every_key() {
    let scratch = Scratch::new();
    let sim = scratch.sim("--instant --ttft 5ms");
    scratch.call(&format!("run {} --concurrency 2 {SMALL} --out r", sim.url)).exits(0);
    // The second record breaks a rule, so that the list of broken rules has an entry.
    scratch.write("perf.json", json!([0.0, 10.0].map(crate::timings::record)).to_string());
    for (output, line) in [
        ("probe", format!("probe {} --json", sim.url)),
        ("compare", "compare r r --format json".into()),
        ("workload", format!("workload --rate 5 {SMALL} --json")),
        ("timings", "timings perf.json --json".into()),
        ("selftest", "selftest --streams 1 --duration 1s --json".into()),
    ] {
        let printed = scratch.call(&line);
        assert_keys(output, &[serde_json::from_str(&printed.stdout).expect(&printed.stderr)]);
    }
}

#[test]
fn every_table_has_every_column_with_its_type() {
    let scratch = Scratch::new();
    let sim = scratch.sim("--instant");
    scratch.call(&format!("run {} --concurrency 2 {SMALL} --tag team=a --out r", sim.url)).exits(0);
    for (name, flags) in
        [("collect", ""), ("collect-inference-benchmarker", "--columns inference-benchmarker")]
    {
        for format in ["parquet", "csv"] {
            scratch.call(&format!("collect r {flags} --out r/{name}.{format}")).exits(0);
        }
        let header = scratch
            .read(&format!("r/{name}.csv"))
            .lines()
            .next()
            .unwrap()
            .split(',')
            .map(String::from)
            .collect();
        assert_none_missing(
            name,
            RELEASED.columns[name].values().flat_map(Names::iter).map(String::from),
            &header,
        );
    }
    for (table, types) in &RELEASED.columns {
        let file = SerializedFileReader::new(File::open(scratch.path(format!("r/{table}.parquet"))).unwrap())
            .unwrap();
        let columns = file.metadata().file_metadata().schema_descr().columns().iter();
        let today = columns.map(|column| format!("{}: {}", column.name(), column.physical_type())).collect();
        let released =
            types.iter().flat_map(|(kind, names)| names.iter().map(move |name| format!("{name}: {kind}")));
        assert_none_missing(table, released, &today);
    }
}
