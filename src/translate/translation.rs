//! The settings that a translation has gathered, and the parts of them that several tools spell alike.

use anyhow::{Context, ensure};
use record::Api;
use serde_json::{Map, Value};

use super::line::Line;
use crate::flags::settings::{Settings, items};

/// The file that the benchmarks of SGLang and AIPerf download.
pub const SHAREGPT: &str =
    "hf://datasets/anon8231489123/ShareGPT_Vicuna_unfiltered/ShareGPT_V3_unfiltered_cleaned_split.json";
const KEY_ADVICE: &str = "The key is left out of the command. Put it in TOKOMETER_API_KEY.";

#[derive(Default)]
pub struct Translation {
    pub settings: Settings,
    /// What differs, and which flags have no counterpart.
    pub notes: Vec<String>,
    /// The fields for `--extra-body`.
    pub(super) body: Map<String, Value>,
}

impl Translation {
    /// Gives our `flag` a value, or a further one.
    pub(super) fn set(&mut self, flag: &str, value: impl ToString) {
        let earlier = self.settings.0.get(flag).map(items).unwrap_or_default();
        let values: Value = earlier.iter().cloned().chain([value.to_string().into()]).collect();
        self.settings.0.insert(flag.into(), values);
    }

    pub(super) fn set_some(&mut self, flag: &str, value: Option<impl ToString>) {
        value.into_iter().for_each(|value| self.set(flag, value));
    }

    pub(super) fn set_list(&mut self, flag: &str, values: impl IntoIterator<Item = impl ToString>) {
        let values: Vec<_> = values.into_iter().map(|value| value.to_string()).collect();
        self.set_some(flag, (!values.is_empty()).then(|| values.join(",")));
    }

    /// Zero means that the flag is not wanted.
    pub(super) fn set_above_zero(&mut self, flag: &str, value: Option<f64>, unit: &str) {
        self.set_some(
            flag,
            value.filter(|&value| value > 0.0).map(|value| format!("{}{unit}", rounded(value))),
        );
    }

    pub(super) fn switch(&mut self, flag: &str, is_on: bool) {
        if is_on {
            self.settings.0.insert(flag.into(), true.into());
        }
    }

    pub(super) fn note(&mut self, note: impl Into<String>) {
        let note = note.into();
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }

    /// `route` is the path that the other tool would put after `base`, if the user gave one.
    pub(super) fn set_url(&mut self, base: &str, route: Option<&str>) {
        let base = base.trim_end_matches('/').replace("//0.0.0.0", "//127.0.0.1");
        let route = route.map(|route| format!("/{}", route.trim_start_matches('/'))).unwrap_or_default();
        // The usual routes are found from the API alone.
        let is_usual = route.starts_with("/v1/") && !base.trim_start_matches("http").contains("/v1");
        self.set("url", if is_usual { base } else { base + &route });
    }

    /// `apis` has each of the tool's names for an API with ours.
    pub(super) fn set_api(&mut self, name: &str, apis: &[(&str, Api)]) -> anyhow::Result<Api> {
        let api = apis.iter().find(|(names, _)| names.split(' ').any(|known| known == name));
        let (_, api) = api.with_context(|| format!("Tokometer has no API like {name:?}"))?;
        self.set("api", api);
        Ok(*api)
    }

    pub(super) fn leave_out_key(&mut self, is_given: bool) {
        if is_given {
            self.note(KEY_ADVICE);
        }
    }

    pub(super) fn add_headers<'a>(&mut self, headers: impl IntoIterator<Item = &'a str>) {
        for header in headers {
            let is_key = header.to_lowercase().starts_with("authorization") && header.contains("Bearer ");
            if is_key { self.leave_out_key(true) } else { self.set("header", header) }
        }
    }

    /// A field of the request, whose value is JSON or else plain text. A dot in `path` leads into an object.
    pub(super) fn add_field(&mut self, path: &str, text: &str) {
        let text = if ["True", "False"].contains(&text) { &text.to_lowercase() } else { text };
        let mut object = &mut self.body;
        let mut keys = path.split('.');
        let last = keys.next_back().unwrap_or(path);
        for key in keys {
            match object.entry(key).or_insert_with(|| Map::new().into()) {
                Value::Object(inner) => object = inner,
                _ => return,
            }
        }
        object.insert(last.into(), serde_json::from_str(text).unwrap_or_else(|_| text.into()));
    }

    /// Call it once the body has all of its fields, as `ignore_eos` may be one of them.
    pub(super) fn set_ignore_eos(&mut self, by_default: bool) {
        let ignores = self.body.shift_remove("ignore_eos").map_or(by_default, |value| value == true);
        self.switch("no-ignore-eos", !ignores);
    }

    /// For a tool that sends no temperature unless it is told to.
    pub(super) fn note_temperature(&mut self) {
        if !self.settings.0.contains_key("temperature") && !self.body.contains_key("temperature") {
            self.note("Tokometer asks for temperature 0, where the other tool leaves it to the server.");
        }
    }

    pub(super) fn note_unknown_dataset(&mut self, name: &str) {
        self.note(format!(
            "The dataset {name} has no counterpart, so prompts are synthetic. Give a file with --workload."
        ));
    }

    /// The load of vLLM's client and of those that descend from it. Without a rate, all requests are due at once.
    pub(super) fn set_rate_or_burst(&mut self, line: &Line, requests: f64) -> anyhow::Result<()> {
        let cap = line.number("max-concurrency")?.filter(|&cap| cap > 0.0);
        match line.number("request-rate")?.filter(|rate| rate.is_finite()) {
            Some(rate) => {
                self.set("rate", rate);
                self.set_some("max-in-flight", cap);
            }
            None => self.set("concurrency", cap.unwrap_or(requests)),
        }
        Ok(())
    }

    /// Limits such as `ttft:200`, in milliseconds. `metrics` has the tool's name for each of ours.
    pub(super) fn set_goodput(&mut self, line: &Line, metrics: [(&str, &str); 3]) {
        let mut targets = Vec::new();
        for limit in line.all("goodput").into_iter().flat_map(str::split_whitespace) {
            let (name, ms) = limit.split_once(':').unwrap_or((limit, ""));
            match metrics.iter().find(|(theirs, _)| *theirs == name) {
                Some((_, ours)) => targets.push(format!("{ours}.p99<{ms}ms")),
                None => self.note(format!("The goodput limit on {name} has no counterpart.")),
            }
        }
        if !targets.is_empty() {
            self.note("Goodput counts the requests within the limits of --slo. The run also exits with 1 if a p99 is not.");
        }
        self.set_list("slo", targets);
    }

    pub(super) fn finish(&mut self, line: &Line, needless: &[&str]) {
        if !self.body.is_empty() {
            let body = Value::from(std::mem::take(&mut self.body));
            self.set("extra-body", body);
        }
        let is_needless = |name: &str| needless.iter().any(|known| name.split('.').next() == Some(known));
        let (needless, lacking): (Vec<_>, Vec<_>) = line.unread().partition(|(name, _)| is_needless(name));
        let lists = [
            (lacking, "No counterpart, and left out"),
            (
                needless,
                "Not needed, as every run saves all of its figures and records, and runs no code of a model's",
            ),
        ];
        for (flags, reason) in lists.into_iter().filter(|(flags, _)| !flags.is_empty()) {
            let spellings: Vec<_> = flags.into_iter().map(|(_, spelling)| spelling).collect();
            self.note(format!("{reason}: {}.", spellings.join(", ")));
        }
    }
}

/// `http://HOST:PORT`, or `--base-url`.
pub fn base_url(line: &Line, default_port: &str) -> String {
    let (host, port) = (line.text("host").unwrap_or("127.0.0.1"), line.text("port").unwrap_or(default_port));
    match line.text("base-url") {
        Some(url) => url.to_owned(),
        None if host.contains("://") => host.to_owned(),
        None if host.contains(':') && !host.starts_with('[') => format!("http://[{host}]:{port}"),
        None => format!("http://{host}:{port}"),
    }
}

/// What a range ratio means.
#[derive(Clone, Copy)]
pub enum RangeStyle {
    /// vLLM's: from `1 − ratio` to `1 + ratio` times the length.
    Around,
    /// SGLang's: from `ratio` times the length to the length.
    Below,
}

impl RangeStyle {
    pub fn lengths(self, length: f64, ratio: f64) -> anyhow::Result<String> {
        let (low, high, is_allowed) = match self {
            Self::Around => ((length * (1.0 - ratio)).floor(), (length * (1.0 + ratio)).ceil(), ratio < 1.0),
            Self::Below => ((length * ratio).floor(), length, ratio <= 1.0),
        };
        ensure!(is_allowed, "the other tool itself refuses a range ratio of {ratio}");
        Ok(range(low, high))
    }
}

/// The ratios for prompts and for replies: one number for both, or `{"input": 0.3, "output": 0.5}`.
pub fn range_ratios(line: &Line) -> anyhow::Result<Option<[f64; 2]>> {
    const FLAG: &str = "random-range-ratio";
    if !line.text(FLAG).is_some_and(|text| text.trim_start().starts_with('{')) {
        return Ok(line.number(FLAG)?.map(|ratio| [ratio; 2]));
    }
    let ratios = line.object(FLAG)?;
    Ok(Some(["input", "output"].map(|side| ratios.get(side).and_then(Value::as_f64).unwrap_or(0.0))))
}

pub fn range(low: f64, high: f64) -> String {
    let [low, high] = [low, high].map(|end| end.max(1.0));
    if low == high { low.to_string() } else { format!("{low}..{high}") }
}

pub fn normal(mean: f64, deviation: Option<f64>) -> String {
    deviation
        .filter(|&it| it > 0.0)
        .map_or(mean.to_string(), |deviation| format!("normal:{mean}:{deviation}"))
}

pub fn rounded(value: f64) -> f64 {
    (value * 1e3).round() / 1e3
}
