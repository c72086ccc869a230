//! The `probe` command: what a server says of itself.

use std::time::Duration;

use inspect::discovery::{input_limit, stated_api, thinks, voices};
use inspect::engines::profile;
use record::{Engine, Model, Target, excerpt, printable};
use runner::{Probe, ServerSpec};
use serde_json::Value;
use unicode_width::UnicodeWidthStr;

use crate::exit::{Exit, Result};
use crate::flags::access::AccessFlags;
use crate::flags::values;
use crate::output;

const EXAMPLES: &str = "\
Examples:
  tokometer probe localhost:8000
  tokometer probe https://gpu:1025 --management-url https://gpu:1026 --ca-file ca.pem
  tokometer probe localhost:8000 --wait 5m --json";

/// The metadata that says most about a model, in the order shown.
const DETAILS: [&str; 6] =
    ["display_name", "parameter_size", "quantization_level", "quantization", "ftype", "model_dtype"];

/// Name a server's engine, version, models and limits
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The server [default: OLLAMA_HOST, or localhost:11434]
    url: Option<String>,

    /// Print all that was found, as JSON
    #[arg(long)]
    json: bool,

    /// Wait this long for a server that is still starting, such as 5m
    #[arg(long, value_name = "DURATION", value_parser = values::duration)]
    wait: Option<Duration>,

    #[command(flatten)]
    access: AccessFlags,
}

pub fn run(args: Args) -> Result {
    let server = ServerSpec {
        wait: args.wait.unwrap_or_default(),
        ..args.access.spec(args.url.into_iter().collect())?
    };
    let Probe { url, target } = runner::probe(&server, |note| output::note(format_args!("note: {note}")))?;
    if args.json {
        output::json(&target)?;
    } else {
        output::result(describe(&target, &url))?;
    }
    Ok(Exit::Success)
}

fn describe(target: &Target, url: &str) -> String {
    let profile = profile(target.engine);
    let engine = match (target.simulated, target.engine, &target.version) {
        (true, ..) => "Tokometer's simulator".to_owned(),
        (_, Engine::Unknown, _) => "unknown".to_owned(),
        (_, engine, Some(version)) => format!("{engine} {version}"),
        (_, engine, None) => engine.to_string(),
    };
    let api = if let [only] = &target.models[..] { stated_api(only) } else { None };
    let head = [["Server", url], ["Engine", &engine], ["API", api.unwrap_or(profile.api).as_str()]];
    let workers = target.workers.iter().map(|url| ["Worker", url.as_str()]);
    let head = head.into_iter().chain(workers).map(|row| row.map(str::to_owned));
    let mut parts = vec![columns(head.collect(), [false; 2])];
    if target.models.is_empty() {
        parts.push("The server lists no models. To measure it, name one with `run --model`.".into());
    } else {
        let number = |value: Option<u64>| value.map_or("-".into(), |value| value.to_string());
        let row = |model: &Model| {
            [model.id.clone(), number(model.context_tokens), number(model.max_concurrency), details(model)]
        };
        let header = ["Model", "Context", "Concurrency", "Details"].map(str::to_owned);
        let rows = [header].into_iter().chain(target.models.iter().map(row)).collect();
        parts.push(columns(rows, [false, true, true, false]));
        let unstated =
            target.models.iter().any(|model| model.context_tokens.and(model.max_concurrency).is_none());
        let legend = unstated.then_some("A dash is a limit that the server does not state.");
        let remarks = legend.iter().chain(profile.caveats).chain(&["--json shows all metadata."]);
        parts.push(remarks.copied().collect::<Vec<_>>().join("\n"));
    }
    parts.join("\n\n")
}

fn details(model: &Model) -> String {
    let meta = |name: &str| model.meta.get(name).unwrap_or(&Value::Null);
    let texts = DETAILS.iter().filter_map(|name| meta(name).as_str()).filter(|text| !text.is_empty());
    let trained = meta("trained_context_tokens").as_u64().or(meta("n_ctx_train").as_u64());
    let facts = [
        meta("n_params").as_f64().map(|count| match count / 1e9 {
            billions if billions >= 1.0 => format!("{billions:.1}B"),
            billions => format!("{:.0}M", billions * 1e3),
        }),
        trained.map(|tokens| format!("trained on {tokens} tokens of context")),
        input_limit(model).map(|tokens| format!("prompts up to {tokens}")),
        meta("parent").as_str().map(|parent| format!("adapter of {parent}")),
        stated_api(model).map(|api| api.to_string()),
        voices(model).next().map(|first| match voices(model).count() {
            1 => format!("the voice {first}"),
            count => format!("{count} voices"),
        }),
    ];
    let traits = [
        (thinks(model) == Some(true), "thinking"),
        (meta("remote_host").is_string(), "cloud"),
        (meta("loaded") == true, "loaded"),
    ];
    let traits = traits.into_iter().filter(|&(holds, _)| holds).map(|(_, word)| word.to_owned());
    let all = texts.map(str::to_owned).chain(facts.into_iter().flatten()).chain(traits);
    all.map(|text| excerpt(&text, 60)).collect::<Vec<_>>().join(", ")
}

/// Lines up `rows`, with the columns marked in `right` flush right.
fn columns<const N: usize>(rows: Vec<[String; N]>, right: [bool; N]) -> String {
    let rows: Vec<_> = rows.into_iter().map(|row| row.map(|cell| printable(&cell))).collect();
    let widths: [usize; N] =
        std::array::from_fn(|at| rows.iter().map(|row| row[at].width()).max().unwrap_or(0));
    let line = |row: &[String; N]| {
        let cells = row.iter().zip(widths).zip(right).map(|((cell, width), right)| {
            let gap = " ".repeat(width - cell.width());
            if right { gap + cell } else { format!("{cell}{gap}") }
        });
        cells.collect::<Vec<_>>().join("  ").trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}
