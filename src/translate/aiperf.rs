//! `aiperf profile`, whose flags are mostly GenAI-Perf's too.

use anyhow::{Context, ensure};
use record::Api;

use super::line::Line;
use super::tool::Tool;
use super::translation::{RangeStyle, SHAREGPT, Translation, normal, range_ratios};

pub const TOOL: Tool = Tool {
    names: &["aiperf", "genai-perf"],
    translate,
    needless: &[
        "export-level",
        "profile-export-level",
        "profile-export-file",
        "profile-export-prefix",
        "tokenizer-trust-remote-code",
        "use-server-token-count",
    ],
};

const APIS: [(&str, Api); 7] = [
    ("chat", Api::Chat),
    ("completions", Api::Completions),
    ("responses", Api::Responses),
    ("messages", Api::Messages),
    ("embeddings nim-embeddings", Api::Embeddings),
    ("cohere-rankings hf-tei-rankings", Api::Rerank),
    ("audio-transcription", Api::Transcription),
];
const DEFAULT_REQUESTS: f64 = 10.0;
const DEFAULT_INPUT_TOKENS: f64 = 550.0;
const DEFAULT_PROMPTS: f64 = 100.0;

fn translate(line: &mut Line, to: &mut Translation) -> anyhow::Result<()> {
    ensure!(
        line.subcommand == ["profile"],
        "of AIPerf's commands, only `aiperf profile` sends load to a server"
    );
    ensure!(!line.has("config f"), "a file of AIPerf's settings is not read; give them as flags");
    let (urls, route) = (line.all("url u"), line.text("endpoint custom-endpoint"));
    if urls.is_empty() { &["localhost:8000"][..] } else { &urls }
        .iter()
        .for_each(|url| to.set_url(url, route));
    let api = to.set_api(line.text("endpoint-type").unwrap_or("chat"), &APIS)?;
    let models = line.all("model model-names m");
    if models.len() > 1 || models.iter().any(|model| model.contains(',')) {
        to.note("The models are measured one after another, where AIPerf mixes them. A [[mix]] in a scenario does that.");
    }
    to.set_list("model", models);
    to.set_some("tokenizer", line.text("tokenizer").filter(|&name| name != "builtin"));

    let turns = turns(line, to)?;
    let requests = load(line, to, turns)?;
    workload(line, to, api, requests)?;

    for input in line.all("extra-inputs") {
        match (serde_json::from_str::<serde_json::Map<_, _>>(input), input.split_once(':')) {
            (Ok(fields), _) => to.body.extend(fields),
            (_, Some((key, value))) => to.add_field(key, value),
            _ => anyhow::bail!("--extra-inputs: expected KEY:VALUE or a JSON object"),
        }
    }
    let streams = line.has("streaming");
    if !matches!(api, Api::Embeddings | Api::Rerank) {
        to.switch("no-stream", !streams);
        to.set_ignore_eos(api == Api::Transcription);
        to.note_temperature();
    }
    to.leave_out_key(line.has("api-key"));
    to.add_headers(line.all("header H"));
    to.set_goodput(
        line,
        [("time_to_first_token", "ttft"), ("inter_token_latency", "tpot"), ("request_latency", "e2e")],
    );
    to.set_some("seed", line.text("random-seed"));
    to.set_above_zero("timeout", line.number("request-timeout-seconds")?, "s");
    to.set_above_zero("wait", line.number("wait-for-model-timeout")?, "s");
    to.switch("reset-cache", line.has("reset-kv-cache"));
    to.switch("engine-profiler", line.has("server-profiler"));
    to.switch("no-server-metrics", line.has("no-server-metrics"));
    line.all("server-metrics").into_iter().for_each(|url| to.set("metrics-url", url));
    to.set_some("mlflow", line.text("mlflow-tracking-uri"));
    to.set_some("mlflow-experiment", line.text("mlflow-experiment"));
    to.set_some("result-dir", line.text("artifact-dir output-artifact-dir"));
    to.set_some(
        "progress",
        line.text("ui ui-type")
            .filter(|&ui| ui != "dashboard")
            .map(|ui| if ui == "none" { ui } else { "bar" }),
    );
    Ok(())
}

/// Returns the mean number of turns.
fn turns(line: &Line, to: &mut Translation) -> anyhow::Result<f64> {
    let turns = line.number("conversation-turn-mean session-turns-mean")?.unwrap_or(1.0);
    if turns > 1.0 {
        to.set("turns", normal(turns, line.number("conversation-turn-stddev session-turns-stddev")?));
        let pause = line.number("conversation-turn-delay-mean session-turn-delay-mean")?.unwrap_or(0.0);
        let deviation =
            line.number("conversation-turn-delay-stddev session-turn-delay-stddev")?.unwrap_or(0.0);
        // A uniform range with the same mean and deviation.
        match (deviation * 3f64.sqrt()).round().min(pause) {
            0.0 => to.set_above_zero("think-time", Some(pause), "ms"),
            reach => to.set("think-time", format!("{}ms..{}ms", pause - reach, pause + reach)),
        }
    }
    Ok(turns)
}

/// Returns the number of requests, if there is one.
fn load(line: &Line, to: &mut Translation, turns: f64) -> anyhow::Result<Option<f64>> {
    let (streams, rates) = (line.numbers("concurrency")?, line.numbers("request-rate")?);
    let is_trace = line.text("custom-dataset-type").is_some_and(|kind| kind.contains("trace"));
    let is_replay = line.has("fixed-schedule") || (is_trace && streams.is_empty() && rates.is_empty());
    if is_replay {
        to.set_some("speed", line.text("synthesis-speedup-ratio replay-speedup"));
        let [from, until] = ["fixed-schedule-start-offset", "fixed-schedule-end-offset"]
            .map(|flag| line.text(flag).map(|ms| format!("{ms}ms")).unwrap_or_default());
        to.set_some("window", Some(format!("{from}..{until}")).filter(|window| window != ".."));
    } else if rates.is_empty() {
        to.set_list("concurrency", if streams.is_empty() { vec![1.0] } else { streams });
        to.set_above_zero("ramp-up", line.number("concurrency-ramp-duration")?, "s");
    } else {
        // AIPerf's rate counts every turn, and ours counts sessions.
        to.set_list("rate", rates.iter().map(|rate| super::translation::rounded(rate / turns)));
        to.set_some("max-in-flight", line.number("concurrency")?);
        let shape = line.number("arrival-smoothness vllm-burstiness")?.map(|shape| format!("gamma:{shape}"));
        let pattern = line.text("arrival-pattern request-rate-mode");
        to.set_some("arrival", pattern.filter(|&it| it == "constant").map(str::to_owned).or(shape));
    }
    let sessions = line.number("conversation-num num-conversations num-sessions")?;
    let duration = line.number("benchmark-duration")?;
    let requests =
        line.number("request-count num-requests")?.or(sessions.map(|sessions| (sessions * turns).round()));
    let requests = requests.or((duration.is_none() && !is_replay).then_some(DEFAULT_REQUESTS));
    to.set_some("requests", requests);
    to.set_above_zero("duration", duration, "s");
    to.set_above_zero("drain", line.number("benchmark-grace-period")?, "s");
    match line.number("warmup-duration")? {
        Some(seconds) => to.set_above_zero("warmup", Some(seconds), "s"),
        None => to.set_above_zero("warmup", line.number("warmup-request-count num-warmup-requests")?, ""),
    }
    to.set_some("repeat", line.text("num-profile-runs"));
    to.set_above_zero("cancel", line.number("request-cancellation-rate")?, "%");
    Ok(requests)
}

fn workload(line: &Line, to: &mut Translation, api: Api, requests: Option<f64>) -> anyhow::Result<()> {
    let ratios = range_ratios(line)?;
    let style = if line.text("random-corpus-style") == Some("sglang") {
        RangeStyle::Below
    } else {
        RangeStyle::Around
    };
    let lengths = |means: Vec<f64>, deviation: &str, side: usize| {
        let deviation = line.number(deviation)?;
        let one =
            |mean| ratios.map_or(Ok(normal(mean, deviation)), |ratios| style.lengths(mean, ratios[side]));
        means.into_iter().map(one).collect::<anyhow::Result<Vec<_>>>()
    };
    let means = line.numbers("osl output-tokens-mean prompt-output-tokens-mean")?;
    let mut outputs = lengths(means, "osl-stddev output-tokens-stddev prompt-output-tokens-stddev", 1)?;
    match (line.text("input-file"), line.text("public-dataset")) {
        (Some(path), _) => to.set("workload", path),
        (_, Some("sharegpt")) => to.set("workload", SHAREGPT),
        (_, Some(other)) => to.note_unknown_dataset(other),
        _ if api == Api::Rerank => {
            to.set("documents", line.number("rankings-passages-mean")?.unwrap_or(1.0));
            let mean = line.number("rankings-passages-prompt-token-mean")?.unwrap_or(DEFAULT_INPUT_TOKENS);
            to.set("input-tokens", normal(mean, line.number("rankings-passages-prompt-token-stddev")?));
        }
        _ => {
            let mut means = line.numbers("isl synthetic-input-tokens-mean prompt-input-tokens-mean")?;
            means.extend(means.is_empty().then_some(DEFAULT_INPUT_TOKENS));
            let mut inputs =
                lengths(means, "isl-stddev synthetic-input-tokens-stddev prompt-input-tokens-stddev", 0)?;
            if let Some(pairs) = line.text("seq-dist sequence-distribution") {
                [inputs, outputs] =
                    mixes(pairs).context("--seq-dist: expected ISL,OSL:SHARE;…")?.map(|mix| vec![mix]);
                to.note(
                    "Prompt and reply lengths are drawn apart. A [[mix]] in a scenario keeps them in pairs.",
                );
            }
            to.set_list("input-tokens", inputs);
            if outputs.is_empty() && api != Api::Embeddings {
                to.note("AIPerf sets no limit on these replies, and Tokometer's is 128 tokens. Give --output-tokens.");
            }
            let prompts = line.number("num-dataset-entries num-prompts")?.unwrap_or(DEFAULT_PROMPTS);
            if requests.is_none_or(|requests| requests > prompts) {
                to.note(format!(
                    "Every prompt is new. AIPerf repeats its {prompts}, which a prefix cache then serves."
                ));
            }
        }
    }
    to.set_list("output-tokens", outputs);
    let groups = line.number("num-prefix-prompts prompt-prefix-pool-size prefix-prompt-pool-size")?;
    match groups.filter(|&groups| groups > 0.0) {
        Some(groups) => {
            to.set_above_zero("prefix-tokens", line.number("prefix-prompt-length prompt-prefix-length")?, "");
            to.set("prefix-groups", groups);
        }
        None => to.set_above_zero("prefix-tokens", line.number("shared-system-prompt-length")?, ""),
    }
    if api == Api::Embeddings {
        to.set_some("batch-size", line.text("batch-size batch-size-text prompt-batch-size b"));
    }
    if let Some((width, height)) = line.text("image-width-mean").zip(line.text("image-height-mean")) {
        to.set("images", line.text("image-batch-size batch-size-image").unwrap_or("1"));
        to.set("image-size", format!("{width}x{height}"));
    }
    Ok(())
}

/// The mixes of prompt and of reply lengths in `64|10,32|8:70;256,128:30`, where a deviation follows a bar.
fn mixes(pairs: &str) -> Option<[String; 2]> {
    let mut mixes = [Vec::new(), Vec::new()];
    for pair in pairs.split(';') {
        let (lengths, weight) = pair.split_once(':')?;
        for (mix, length) in mixes.iter_mut().zip(<[_; 2]>::from(lengths.split_once(',')?)) {
            let (mean, deviation) = length.trim().split_once('|').unwrap_or((length.trim(), "0"));
            mix.push(format!(
                "{}@{}",
                normal(mean.parse().ok()?, Some(deviation.parse().ok()?)),
                weight.trim()
            ));
        }
    }
    Some(mixes.map(|mix| mix.join("+")))
}
