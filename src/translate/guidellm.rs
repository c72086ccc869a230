//! GuideLLM: `guidellm benchmark` up to version 0.6, and `guidellm run`, whose flags hold keys, from 0.7.

use std::path::Path;

use anyhow::{Context, bail, ensure};
use record::Api;

use super::line::Line;
use super::tool::Tool;
use super::translation::{Translation, normal, range};

pub const TOOL: Tool =
    Tool { names: &["guidellm"], translate, needless: &["output", "outputs", "output-path"] };

const APIS: [(&str, Api); 5] = [
    ("chat_completions /v1/chat/completions", Api::Chat),
    ("text_completions completions /v1/completions", Api::Completions),
    ("/v1/responses", Api::Responses),
    ("/v1/embeddings", Api::Embeddings),
    ("audio_transcriptions audio_transcription /v1/audio/transcriptions", Api::Transcription),
];
/// The most requests that GuideLLM has in flight, unless it is told otherwise.
const DEFAULT_MAX_CONCURRENCY: f64 = 512.0;

fn translate(line: &mut Line, to: &mut Translation) -> anyhow::Result<()> {
    let is_run = line.subcommand.iter().all(|word| ["benchmark", "run"].contains(&word.as_str()));
    ensure!(is_run, "of GuideLLM's commands, only `run` and `benchmark` send load to a server");
    ensure!(
        !line.has("scenario config c"),
        "a scenario of GuideLLM's is not read; give its settings as flags, or use one of our --preset workloads"
    );
    line.split_keys(
        "backend backend-kwargs backend-args profile data data-args data-column-mapper tokenizer seed",
        false,
    );
    line.split_keys("constraint", true);
    let backend = |key: &str| format!("{key} backend.{key} backend-kwargs.{key} backend-args.{key}");
    let kind = line.text("backend backend-type backend.kind").unwrap_or("openai_http");
    ensure!(kind == "openai_http", "Tokometer measures servers over HTTP, and has no backend like {kind:?}");
    to.set_url(line.text(&backend("target")).context("the command has no target")?, None);
    let format = line.text("request-type");
    let api =
        to.set_api(line.text(&backend("request-format")).or(format).unwrap_or("chat_completions"), &APIS)?;
    to.set_some("model", line.text(&backend("model")));
    line.has("tokenizer.kind seed.kind data-column-mapper.kind");
    to.set_some("tokenizer", line.text("processor tokenizer.model"));

    load(line, to)?;
    let has_output_length = workload(line, to)?;

    for prefix in ["backend.extras.body.", "backend-kwargs.extras.body.", "backend-args.extras.body."] {
        line.keys_under(prefix).into_iter().for_each(|(path, value)| to.add_field(&path, value));
    }
    if api != Api::Embeddings {
        to.set_ignore_eos(has_output_length);
        to.note_temperature();
    }
    to.switch("no-stream", line.text(&backend("stream")).is_some_and(|it| it.eq_ignore_ascii_case("false")));
    to.leave_out_key(line.has(&backend("api-key")));
    to.set_above_zero("timeout", line.number(&backend("timeout"))?, "s");
    to.set_some("max-error-rate", line.text("max-global-error-rate constraint.max-global-error-rate.rate"));
    to.set_some("seed", line.text("random-seed seed.value"));
    to.set_some("result-dir", line.text("output-dir"));
    line.all("label l").into_iter().for_each(|pair| to.set("tag", pair));
    let is_quiet =
        line.has("disable-progress disable-console-interactive disable-console disable-console-outputs");
    to.set_some("progress", is_quiet.then_some("none"));
    Ok(())
}

fn load(line: &Line, to: &mut Translation) -> anyhow::Result<()> {
    let levels = |key: &str| {
        let overridden =
            line.all("override").chunks(2).find_map(|pair| pair.get(1).filter(|_| pair[0] == key).copied());
        let given =
            line.numbers(&format!("rate {key}"))?.iter().map(f64::to_string).collect::<Vec<_>>().join(",");
        let levels = overridden.map_or(given, str::to_owned);
        ensure!(!levels.is_empty(), "this profile needs a rate or a number of streams");
        Ok(levels)
    };
    match line.text("profile rate-type profile.kind").unwrap_or("sweep") {
        "synchronous" => to.set("concurrency", 1),
        "concurrent" => to.set("concurrency", levels("profile.streams")?),
        "throughput" => to.set(
            "concurrency",
            line.number("rate profile.max-concurrency")?.unwrap_or(DEFAULT_MAX_CONCURRENCY),
        ),
        kind @ ("constant" | "async" | "poisson") => {
            to.set("rate", levels("profile.rate")?);
            to.set_some("arrival", (kind != "poisson").then_some("constant"));
            to.set_some("max-in-flight", line.number("profile.max-concurrency")?);
        }
        "sweep" | "knee" => {
            to.switch("sweep", true);
            to.note(
                "The sweep doubles the concurrency until past saturation, so its loads are not GuideLLM's.",
            );
        }
        "replay" => to.set_some("speed", line.number("rate profile.time-scale")?.map(|scale| 1.0 / scale)),
        "goodput" => {
            bail!("for the highest load that meets targets, use `tokometer capacity URL --slo TARGETS`")
        }
        other => bail!("Tokometer has no load like the profile {other:?}"),
    }
    if to.settings.0.contains_key("concurrency") {
        to.set_above_zero("ramp-up", line.number("rampup profile.rampup-duration")?, "s");
    }

    // GuideLLM's limits include its warm-up, and ours do not.
    let mut seconds = line.number("max-seconds constraint.max-duration.seconds")?;
    let mut requests = line.number("max-requests constraint.max-requests.count")?;
    let warmup =
        line.number("warmup warmup-percent profile.warmup profile.warmup.percent profile.warmup.value")?;
    let part_of =
        |limit: f64| warmup.map_or(0.0, |warmup| if warmup < 1.0 { warmup * limit } else { warmup });
    if let Some(limit) = seconds {
        to.set_above_zero("warmup", Some(part_of(limit)), "s");
        seconds = Some(limit - part_of(limit));
    } else if let Some(limit) = requests {
        to.set_above_zero("warmup", Some(part_of(limit).floor()), "");
        requests = Some(limit - part_of(limit).floor());
    }
    to.set_above_zero("duration", seconds, "s");
    to.set_some("requests", requests);
    Ok(())
}

/// Returns whether the replies have a length.
fn workload(line: &Line, to: &mut Translation) -> anyhow::Result<bool> {
    let kind = line.text("data.kind");
    if let Some(source) = line.text("data data.path data.source") {
        let is_on_hub = match kind {
            Some(kind) => ["huggingface", "hf"].contains(&kind),
            None => source.split('/').count() == 2 && Path::new(source).extension().is_none(),
        } && !Path::new(source).exists();
        to.set("workload", format!("{}{source}", if is_on_hub { "hf://datasets/" } else { "" }));
        if is_on_hub {
            to.set_some("subset", line.text("data-args.name data.load-kwargs.name"));
            to.set_some("split", line.text("data-args.split data.load-kwargs.split"));
        }
        let column =
            line.text("data-column-mapper.text-column data-column-mapper.column-mappings.text-column");
        to.set_some("field", column.map(|column| format!("prompt={column}")));
        to.note(
            "A row without a reply length gets Tokometer's limit of 128 tokens, where GuideLLM sets none.",
        );
        return Ok(false);
    }
    to.set(
        "input-tokens",
        lengths(line, "prompt")?.context("the command has no --data that can be translated")?,
    );
    let output = lengths(line, "output")?;
    to.set_some("output-tokens", output.as_ref());
    if let Some(tokens) = line.number("data.prefix-tokens")?.filter(|&tokens| tokens > 0.0) {
        to.set("prefix-tokens", tokens);
        to.set_some("prefix-groups", line.number("data.prefix-count")?);
    }
    if let Some(turns) = line.number("data.turns")?.filter(|&turns| turns > 1.0) {
        to.set("turns", turns);
        to.set_above_zero("think-time", line.number("data.delay")?, "s");
    }
    Ok(output.is_some())
}

/// With a deviation the lengths are normal. Without one they are uniform between their bounds.
fn lengths(line: &Line, side: &str) -> anyhow::Result<Option<String>> {
    let [mean, deviation, min, max] =
        ["", "-stdev", "-min", "-max"].map(|ending| line.number(&format!("data.{side}-tokens{ending}")));
    let (Some(mean), deviation, min, max) = (mean?, deviation?, min?, max?) else { return Ok(None) };
    if deviation.is_none_or(|deviation| deviation == 0.0) {
        return Ok(Some(range(min.unwrap_or(mean), max.unwrap_or(mean))));
    }
    let bounds = [("min", min), ("max", max)].map(|(name, bound)| Some(format!(":{name}={}", bound?)));
    Ok(Some(bounds.into_iter().flatten().fold(normal(mean, deviation), |text, bound| text + &bound)))
}
