//! SGLang's `bench_serving`, which is also called `benchmark.serving` and `benchmark.server_traffic`.

use record::Api;

use super::line::Line;
use super::tool::Tool;
use super::translation::{RangeStyle, SHAREGPT, Translation, base_url};

pub const TOOL: Tool = Tool {
    names: &["bench_serving", "sglang.benchmark.serving", "server_traffic"],
    translate,
    needless: &["output-file", "output-details", "cache-report", "plot-throughput"],
};

const APIS: [(&str, Api); 4] = [
    ("sglang sglang-native", Api::SglangGenerate),
    ("sglang-oai vllm lmdeploy", Api::Completions),
    ("sglang-oai-chat vllm-chat lmdeploy-chat", Api::Chat),
    ("sglang-embedding vllm-embedding", Api::Embeddings),
];
const OFTEN_ABBREVIATED: &str = "num-prompts random-input-len random-output-len random-range-ratio max-concurrency \
    request-rate dataset-name dataset-path warmup-requests served-model-name sharegpt-output-len";

fn translate(line: &mut Line, to: &mut Translation) -> anyhow::Result<()> {
    line.complete_abbreviations(OFTEN_ABBREVIATED);
    let backend = line.text("backend").unwrap_or("sglang");
    let port = match backend {
        "vllm" | "vllm-embedding" => "8000",
        "lmdeploy" => "23333",
        _ => "30000",
    };
    to.set_url(&base_url(line, port), None);
    let api = to.set_api(backend, &APIS)?;
    let model = line.text("model");
    to.set_some("model", line.text("served-model-name").or(model));
    to.set_some("tokenizer", line.text("tokenizer"));

    let requests = workload(line, to, api)?;
    if !line.has("use-trace-timestamps") {
        to.set_rate_or_burst(line, requests)?;
    }
    to.set("requests", requests);
    to.set_above_zero("warmup", line.number("warmup-requests")?.or(Some(1.0)), "");

    to.set_some("temperature", line.text("temperature"));
    to.set_some("top-p", line.text("top-p"));
    to.body.extend(line.object("extra-request-body")?);
    to.set_ignore_eos(!line.has("disable-ignore-eos"));
    to.switch("no-stream", line.has("disable-stream"));
    to.set_list("adapters", line.all("lora-name"));
    to.add_headers(line.all("header"));
    to.set_goodput(line, [("ttft", "ttft"), ("tpot", "tpot"), ("e2el", "e2e")]);
    to.set_some("seed", line.text("seed"));
    to.set_above_zero("wait", line.number("ready-check-timeout-sec")?, "s");
    to.switch("reset-cache", line.has("flush-cache"));
    to.switch("engine-profiler", line.has("profile"));
    to.set_some("tag", line.text("tag").map(|tag| format!("tag={tag}")));
    to.set_some("progress", line.has("disable-tqdm").then_some("none"));
    Ok(())
}

/// Returns the number of requests.
fn workload(line: &Line, to: &mut Translation, api: Api) -> anyhow::Result<f64> {
    let number = |names: &str, default: f64| anyhow::Ok(line.number(names)?.unwrap_or(default));
    let mut set_lengths = |input: f64, output: f64, ratio: f64| {
        to.set("input-tokens", RangeStyle::Below.lengths(input, ratio)?);
        to.set_some(
            "output-tokens",
            Some(RangeStyle::Below.lengths(output, ratio)?).filter(|_| api != Api::Embeddings),
        );
        anyhow::Ok(())
    };
    let requests = number("num-prompts", 1000.0)?;
    match line.text("dataset-name").unwrap_or("sharegpt") {
        name @ ("random" | "random-ids" | "image") => {
            let ratio = line.number("random-range-ratio")?;
            set_lengths(
                number("random-input-len", 1024.0)?,
                number("random-output-len", 1024.0)?,
                ratio.unwrap_or(0.0),
            )?;
            if ratio.is_none() {
                to.note("Without --random-range-ratio, SGLang draws each length from 1 up to the one given.");
            }
            if name == "image" {
                to.set("images", number("image-count", 1.0)?);
                to.set("image-size", image_size(line.text("image-resolution").unwrap_or("1080p")));
            }
        }
        "generated-shared-prefix" => {
            let ratio = number("gsp-range-ratio", 1.0)?;
            set_lengths(number("gsp-question-len", 128.0)?, number("gsp-output-len", 256.0)?, ratio)?;
            let (groups, turns) = (number("gsp-num-groups", 64.0)?, line.number("gsp-num-turns")?);
            // SGLang draws each prefix's length too. Ours all have the mean of those.
            to.set("prefix-tokens", (number("gsp-system-prompt-len", 2048.0)? * (1.0 + ratio) / 2.0).round());
            to.set("prefix-groups", groups);
            to.set_some("turns", turns.filter(|&turns| turns > 1.0));
            return Ok(groups * number("gsp-prompts-per-group", 16.0)? * turns.unwrap_or(1.0));
        }
        name @ ("sharegpt" | "custom" | "openai" | "mooncake") => match line.text("dataset-path") {
            None if name != "sharegpt" => to.note_unknown_dataset(name),
            path => {
                to.set("workload", path.unwrap_or(SHAREGPT));
                to.switch("shuffle", ["sharegpt", "custom"].contains(&name));
                to.set_some("output-tokens", line.number("sharegpt-output-len")?);
                to.set_some("speed", line.number("mooncake-slowdown-factor")?.map(|factor| 1.0 / factor));
            }
        },
        other => to.note_unknown_dataset(other),
    }
    Ok(requests)
}

/// SGLang has names for some sizes, and puts the height first in the others.
fn image_size(resolution: &str) -> String {
    match (resolution, resolution.split_once('x')) {
        (_, Some((height, width))) => format!("{width}x{height}"),
        ("4k", _) => "3840x2160".into(),
        ("1080p", _) => "1920x1080".into(),
        ("720p", _) => "1280x720".into(),
        ("360p", _) => "640x360".into(),
        (other, _) => other.into(),
    }
}
