//! `vllm bench serve`, in Python or in Rust.

use anyhow::{Context, ensure};
use record::Api;

use super::line::Line;
use super::tool::Tool;
use super::translation::{RangeStyle, Translation, base_url, range_ratios};

pub const TOOL: Tool = Tool {
    names: &["vllm", "benchmark_serving"],
    translate,
    needless: &[
        "save-result",
        "save-detailed",
        "append-result",
        "result-filename",
        "percentile-metrics",
        "metric-percentiles",
        "trust-remote-code",
    ],
};

const APIS: [(&str, Api); 6] = [
    ("vllm openai", Api::Completions),
    ("openai-chat", Api::Chat),
    ("openai-responses", Api::Responses),
    ("openai-embeddings infinity-embeddings", Api::Embeddings),
    ("vllm-rerank", Api::Rerank),
    ("openai-audio", Api::Transcription),
];
const OFTEN_ABBREVIATED: &str = "num-prompts random-input-len random-output-len random-range-ratio random-prefix-len \
    max-concurrency request-rate dataset-name dataset-path num-warmups served-model-name sharegpt-output-len";
const SAMPLING_FLAGS: [&str; 6] =
    ["top-k", "min-p", "frequency-penalty", "presence-penalty", "repetition-penalty", "logprobs"];

fn translate(line: &mut Line, to: &mut Translation) -> anyhow::Result<()> {
    let is_serve = line.subcommand.last().is_none_or(|word| word == "serve") && line.subcommand != ["serve"];
    ensure!(is_serve, "of vLLM's commands, only `vllm bench serve` sends load to a server");
    line.complete_abbreviations(OFTEN_ABBREVIATED);
    to.set_url(&base_url(line, "8000"), line.text("endpoint"));
    let api = to.set_api(line.text("backend endpoint-type").unwrap_or("openai"), &APIS)?;
    let model = line.text("model");
    to.set_some("model", line.text("served-model-name").or(model));
    to.set_some("tokenizer", line.text("tokenizer"));

    let dataset = line.text("dataset-name").unwrap_or("random");
    let requests = line.number("num-prompts")?.unwrap_or(1000.0);
    if dataset != "timed_trace" || line.has("no-self-timed") {
        load(line, to, requests)?;
    }
    to.set("requests", requests);
    to.set_above_zero("warmup", line.number("num-warmups")?, "");
    to.set_some("repeat", line.text("num-runs"));
    workload(line, to, dataset, api)?;

    to.set_some("temperature", line.text("temperature"));
    to.set_some("top-p", line.text("top-p"));
    for flag in SAMPLING_FLAGS {
        line.text(flag).into_iter().for_each(|value| to.add_field(&flag.replace('-', "_"), value));
    }
    to.body.extend(line.object("extra-body")?);
    if !matches!(api, Api::Embeddings | Api::Rerank | Api::Transcription) {
        to.set_ignore_eos(
            line.has("ignore-eos") || ["random", "random-mm", "timed_trace"].contains(&dataset),
        );
        to.note_temperature();
    }
    to.set_list("adapters", line.all("lora-modules"));
    to.add_headers(line.all("header"));
    to.set_goodput(line, [("ttft", "ttft"), ("tpot", "tpot"), ("e2el", "e2e")]);
    to.set_some("seed", line.text("seed"));
    to.set_above_zero("wait", line.number("ready-check-timeout-sec")?, "s");
    to.switch("insecure", line.has("insecure"));
    to.switch("engine-profiler", line.has("profile"));
    to.set_some("result-dir", line.text("result-dir"));
    to.set_some("tag", line.text("label").map(|label| format!("label={label}")));
    line.all("metadata").into_iter().for_each(|pair| to.set("tag", pair));
    to.set_some("progress", line.has("disable-tqdm").then_some("none"));
    Ok(())
}

fn load(line: &Line, to: &mut Translation, requests: f64) -> anyhow::Result<()> {
    let (streams, rates) = (line.numbers("sweep-max-concurrency")?, line.numbers("sweep-request-rate")?);
    if let Some(strategy) = line.text("ramp-up-strategy") {
        let ends = line.number("ramp-up-start-rps")?.zip(line.number("ramp-up-end-rps")?);
        let (first, last) = ends.context("--ramp-up-strategy needs the rates at both of its ends")?;
        to.set("rate", format!("{first}..{last}"));
        to.set_above_zero("duration", Some((2.0 * requests / (first + last)).ceil()), "s");
        to.set_some("max-in-flight", line.text("max-concurrency"));
        to.note(format!("The ramp is linear in time, where vLLM's is {strategy} in the requests sent."));
    } else if !streams.is_empty() {
        to.set_list("concurrency", streams);
    } else if !rates.is_empty() {
        to.set_list("rate", rates);
        to.set_some("max-in-flight", line.text("max-concurrency"));
    } else {
        to.set_rate_or_burst(line, requests)?;
    }
    let shape =
        line.number("burstiness")?.filter(|&shape| shape != 1.0 && to.settings.0.contains_key("rate"));
    let arrival = |shape: f64| if shape.is_finite() { format!("gamma:{shape}") } else { "constant".into() };
    to.set_some("arrival", shape.map(arrival));
    Ok(())
}

fn workload(line: &Line, to: &mut Translation, dataset: &str, api: Api) -> anyhow::Result<()> {
    let length = |names: &str, default: f64| anyhow::Ok(line.number(names)?.unwrap_or(default));
    // `--output-len` replaces each dataset's own flag.
    let output = |own: &str| {
        let own = line.number(own)?;
        anyhow::Ok(line.number("output-len")?.or(own))
    };
    let path =
        || line.text("dataset-path").with_context(|| format!("the dataset {dataset} needs --dataset-path"));
    match dataset {
        "random" | "random-rerank" | "random-mm" => {
            let [input_ratio, output_ratio] = range_ratios(line)?.unwrap_or_default();
            let input = length("input-len", length("random-input-len", 1024.0)?)?;
            to.set("input-tokens", RangeStyle::Around.lengths(input, input_ratio)?);
            let batch = line.number("random-batch-size");
            match api {
                Api::Rerank => to.set("documents", batch?.unwrap_or(1.0)),
                Api::Embeddings => to.set_some("batch-size", batch?),
                _ => {
                    let output = output("random-output-len")?.unwrap_or(128.0);
                    to.set("output-tokens", RangeStyle::Around.lengths(output, output_ratio)?);
                }
            }
            to.set_above_zero("prefix-tokens", line.number("random-prefix-len")?, "");
            if dataset == "random-mm" {
                to.set("images", length("random-mm-base-items-per-request", 1.0)?);
                to.note("All images have one size, which --image-size sets.");
            }
        }
        "prefix_repetition" => {
            to.set("input-tokens", length("prefix-repetition-suffix-len", 256.0)?);
            to.set("output-tokens", output("prefix-repetition-output-len")?.unwrap_or(128.0));
            to.set("prefix-tokens", length("prefix-repetition-prefix-len", 256.0)?);
            to.set("prefix-groups", length("prefix-repetition-num-prefixes", 10.0)?);
        }
        "sonnet" => {
            let prefix = length("sonnet-prefix-len", 200.0)?;
            to.set("input-tokens", (length("sonnet-input-len", 550.0)? - prefix).max(1.0));
            to.set("output-tokens", output("sonnet-output-len")?.unwrap_or(150.0));
            to.set_above_zero("prefix-tokens", Some(prefix), "");
            to.note("The prompts are synthetic text with the sonnets' lengths and shared prefix.");
        }
        "timed_trace" => {
            to.set("workload", path()?);
            to.set("block-tokens", length("timed-trace-chunk-hash-size", 16.0)?);
        }
        "sharegpt" | "burstgpt" | "custom" | "spec_bench" | "hf" => {
            let is_on_hub = dataset == "hf" && !std::path::Path::new(path()?).exists();
            to.set("workload", format!("{}{}", if is_on_hub { "hf://datasets/" } else { "" }, path()?));
            if is_on_hub {
                to.set_some("subset", line.text("hf-subset"));
                to.set_some("split", line.text("hf-split"));
            }
            to.switch("shuffle", !line.has("disable-shuffle"));
            let default = ["custom", "spec_bench"].contains(&dataset).then_some(256.0);
            let own = format!("{}-output-len", dataset.replace('_', "-"));
            // With -1, each row of a custom dataset has its own length.
            if line.text(&own) != Some("-1") {
                to.set_some("output-tokens", output(&own)?.or(default));
            }
            if dataset == "sharegpt" {
                to.note("vLLM leaves out prompts over 1,024 tokens, and pairs over 2,048. Tokometer sends them too.");
            }
        }
        other => to.note_unknown_dataset(other),
    }
    Ok(())
}
