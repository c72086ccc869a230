//! Logs a finished run to an MLflow tracking server, through its REST API.

use std::time::{Duration, Instant};

use analysis::{Metric, StageSummary, Summary};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::{HeaderMap, HeaderValue, Method, header};
use net::{Endpoint, HttpClient, HttpRequest, Proxies, Tls};
use record::{RunInfo, excerpt};
use serde_json::{Value, json};

/// The longest that all calls together may take, and the longest for one that carries no file.
const TIMEOUT: Duration = Duration::from_secs(60);
const CALL_TIMEOUT: Duration = Duration::from_secs(10);
const DEFAULT_EXPERIMENT: &str = "tokometer";
/// MLflow's limits on a batch and on what it holds.
const MAX_METRICS_PER_CALL: usize = 1000;
const MAX_PAIRS_PER_CALL: usize = 100;
const MAX_KEY_CHARS: usize = 240;
const MAX_VALUE_CHARS: usize = 5000;
const MAX_QUOTED_CHARS: usize = 200;
/// The statistics that are logged of each distribution. The others are in the attached `summary.json`.
const STATISTICS: [&str; 5] = ["mean", "p50", "p90", "p95", "p99"];

pub struct Mlflow {
    endpoint: Endpoint,
    experiment: String,
    headers: HeaderMap,
    /// Hidden in whatever the server says.
    secrets: Vec<String>,
    client: HttpClient,
}

impl Mlflow {
    /// Takes credentials from the URL, or from the variables that MLflow's own client reads. Nothing is sent yet.
    pub fn new(
        url: &str,
        experiment: Option<String>,
        variable: impl Fn(&str) -> Option<String>,
    ) -> Result<Self, String> {
        let variable = |name: &str| variable(name).filter(|value| !value.is_empty());
        let endpoint = Endpoint::parse(url).map_err(|error| error.to_string())?;
        let password = variable("MLFLOW_TRACKING_PASSWORD");
        let login = variable("MLFLOW_TRACKING_USERNAME").zip(password.as_ref());
        let authorization = (endpoint.basic_auth())
            .or(login
                .map(|(user, password)| format!("Basic {}", STANDARD.encode(format!("{user}:{password}")))))
            .or_else(|| Some(format!("Bearer {}", variable("MLFLOW_TRACKING_TOKEN")?.trim())));
        let mut secrets = vec![endpoint.user_and_password().1.to_owned(), password.unwrap_or_default()];
        let mut headers = HeaderMap::new();
        if let Some(authorization) = authorization {
            let value = authorization.parse().map_err(|_| "MLFLOW_TRACKING_TOKEN holds a bad character")?;
            headers.insert(header::AUTHORIZATION, value);
            secrets.extend(authorization.split(' ').skip(1).map(str::to_owned));
        }
        secrets.retain(|secret| !secret.is_empty());
        let certificates = variable("MLFLOW_TRACKING_SERVER_CERT_PATH").map(std::path::PathBuf::from);
        let tls = Tls::new(certificates.as_deref(), false).map_err(|error| error.to_string())?;
        let client = HttpClient::new(&tls, Proxies::from_env()).map_err(|error| error.to_string())?;
        let experiment =
            experiment.or_else(|| variable("MLFLOW_EXPERIMENT_NAME")).unwrap_or(DEFAULT_EXPERIMENT.into());
        Ok(Self { endpoint, experiment, headers, secrets, client })
    }

    /// Logs the figures, with each stage as a step, and attaches `files`. Returns the address of the run's page.
    pub fn log(
        &self,
        name: &str,
        info: &RunInfo,
        summary: &Summary,
        files: Vec<(&str, String)>,
    ) -> Result<String, String> {
        let calls = Calls { server: self, started: Instant::now() };
        let experiment = calls.experiment_id()?;
        let started_ms = info.origin_unix_ns / 1_000_000;
        let ended_ms =
            started_ms + info.stages.iter().filter_map(|it| Some(it.end?.at.ms() as i64)).max().unwrap_or(0);
        let run = json!({"experiment_id": experiment, "run_name": name, "start_time": started_ms});
        let run = &calls.post("runs/create", &run)?["run"]["info"];
        let id = run["run_id"].as_str().ok_or("the answer names no run; is this an MLflow server?")?;

        let batches = [
            ("params", params(info), MAX_PAIRS_PER_CALL),
            ("tags", tags(info, summary), MAX_PAIRS_PER_CALL),
            ("metrics", metrics(summary, ended_ms), MAX_METRICS_PER_CALL),
        ];
        for (kind, items, limit) in &batches {
            for batch in items.chunks(*limit) {
                calls.post("runs/log-batch", &json!({"run_id": id, *kind: batch}))?;
            }
        }
        let status = if summary.passed() { "FINISHED" } else { "FAILED" };
        calls.post("runs/update", &json!({"run_id": id, "status": status, "end_time": ended_ms}))?;

        let page = format!("{}/#/experiments/{experiment}/runs/{id}", self.base_url());
        let attached = calls.attach(run["artifact_uri"].as_str().unwrap_or_default(), files);
        attached.map_err(|error| format!("the figures are at {page}, but not the report: {error}"))?;
        Ok(page)
    }

    fn base_url(&self) -> String {
        format!("{}{}", self.endpoint.origin(), self.endpoint.base_path().trim_end_matches('/'))
    }
}

/// The calls for one run, which share a deadline.
struct Calls<'a> {
    server: &'a Mlflow,
    started: Instant,
}

impl Calls<'_> {
    fn url(&self, route: &str) -> String {
        format!("{}/api/2.0/{route}", self.server.base_url())
    }

    fn send(&self, mut call: HttpRequest, timeout: Duration) -> Result<Value, String> {
        call.headers.extend(self.server.headers.clone());
        call.timeout = timeout.min(TIMEOUT.saturating_sub(self.started.elapsed()));
        let reply = self.server.client.send(call).map_err(|error| error.to_string())?;
        let body: Value = serde_json::from_slice(&reply.body).unwrap_or_default();
        if reply.is_success() {
            return Ok(body);
        }
        let message = body["message"].as_str().map(|text| format!(": {text}")).unwrap_or_default();
        let message = self.server.secrets.iter().fold(message, |text, secret| text.replace(secret, "***"));
        Err(format!("it answered {}{}", reply.status, excerpt(&message, MAX_QUOTED_CHARS)))
    }

    fn post(&self, route: &str, body: &Value) -> Result<Value, String> {
        self.send(HttpRequest::post(self.url(&format!("mlflow/{route}")), body), CALL_TIMEOUT)
    }

    /// Creates the experiment unless it exists.
    fn experiment_id(&self) -> Result<String, String> {
        let name = self.server.experiment.as_str();
        let find = || {
            let mut call = HttpRequest::get(self.url("mlflow/experiments/get-by-name"));
            call.add_query(&[("experiment_name", name)]);
            Ok::<_, String>(self.send(call, CALL_TIMEOUT)?["experiment"].take())
        };
        let experiment = match find() {
            // Another run may create it in the meantime.
            Err(error) if error.starts_with("it answered 404") => self
                .post("experiments/create", &json!({"name": name}))
                .or_else(|error| find().map_err(|_| error))?,
            found => found?,
        };
        let id = experiment["experiment_id"]
            .as_str()
            .ok_or("the answer names no experiment; is this an MLflow server?");
        Ok(id?.to_owned())
    }

    fn attach(&self, artifact_uri: &str, files: Vec<(&str, String)>) -> Result<(), String> {
        let folder = artifact_uri
            .strip_prefix("mlflow-artifacts:")
            .ok_or("the server runs without --serve-artifacts")?;
        // A host may follow the scheme. Files go only to the server that the user named.
        let folder = folder.strip_prefix("//").map_or(folder, |rest| rest.trim_start_matches(|c| c != '/'));
        files.into_iter().try_for_each(|(name, text)| {
            let url = self.url(&format!("mlflow-artifacts/artifacts/{}/{name}", folder.trim_matches('/')));
            let mut call =
                HttpRequest { method: Method::PUT, body: Some(text.into_bytes()), ..HttpRequest::get(url) };
            call.headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/octet-stream"));
            self.send(call, TIMEOUT).map(drop)
        })
    }
}

/// A parameter or a tag. MLflow refuses a key that could not be a file's name.
fn pair(key: &str, value: &str) -> Value {
    let plain = key.chars().map(|c| if c.is_alphanumeric() || "_-. ".contains(c) { c } else { '_' });
    let key: String = plain.take(MAX_KEY_CHARS).collect();
    let key = key.strip_prefix('.').map_or(key.clone(), |rest| format!("_{rest}"));
    json!({"key": key, "value": excerpt(value, MAX_VALUE_CHARS)})
}

fn params(info: &RunInfo) -> Vec<Value> {
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    info.settings.iter().map(|(key, value)| pair(key, &text(value))).collect()
}

fn tags(info: &RunInfo, summary: &Summary) -> Vec<Value> {
    let warnings = summary.stages.iter().flat_map(|stage| &stage.warnings).chain(&summary.warnings);
    let codes: std::collections::BTreeSet<_> = warnings.map(|warning| warning.code.as_str()).collect();
    let step = |stage: &StageSummary| format!("{}: {}", stage.index, stage.name());
    let own = [
        ("run_id", summary.run_id.clone()),
        ("version", summary.version.clone()),
        ("command", info.command.clone()),
        ("engine", summary.target.engine.to_string()),
        ("workload", summary.workload.clone()),
        ("steps", summary.stages.iter().map(step).collect::<Vec<_>>().join("; ")),
        ("simulated", summary.simulated.to_string()),
        ("predicted", summary.predicted.to_string()),
        ("warnings", Vec::from_iter(codes).join(", ")),
    ];
    let own = own.iter().map(|(key, value)| pair(&format!("tokometer.{key}"), value));
    own.chain(summary.tags.iter().map(|(key, value)| pair(key, value))).collect()
}

/// The figures that were measured, under their keys in `summary.json`.
fn metrics(summary: &Summary, at_ms: i64) -> Vec<Value> {
    let mut metrics = Vec::new();
    let mut add = |key: String, value: &Value, step: u32| {
        metrics.extend(
            value.is_number().then(|| json!({"key": key, "value": value, "step": step, "timestamp": at_ms})),
        );
    };
    for stage in &summary.stages {
        for (key, value) in json!(stage).as_object().into_iter().flatten() {
            let is_distribution = Metric::ALL.iter().any(|metric| metric.as_str() == key);
            for (inner, value) in value.as_object().into_iter().flatten() {
                let is_whole = ["requests", "load", "cost"].contains(&key.as_str());
                if is_whole || (is_distribution && STATISTICS.contains(&inner.as_str())) {
                    add(format!("{key}.{inner}"), value, stage.index);
                }
            }
            add(key.clone(), value, stage.index);
        }
    }
    for (key, value) in json!(summary.capacity).as_object().into_iter().flatten() {
        add(format!("capacity.{key}"), value, 0);
    }
    metrics
}
