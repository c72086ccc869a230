//! Other tools' flags that mean something else here, and what to use in their place.
//!
//! Those that mean the same are hidden aliases of ours.

const POINTERS: [(&[&str], &str); 21] = [
    (&["num-prompts"], "use --requests; other tools count requests, conversations or dataset rows with it"),
    (&["max-seconds", "benchmark-duration", "max-time-per-run"], "use --duration with a unit, such as 60s"),
    (&["warmup-duration"], "use --warmup with a unit, such as 10s"),
    (&["burstiness"], "use --arrival gamma:SHAPE; a shape below 1 is burstier than Poisson"),
    (
        &["random-range-ratio"],
        "give the range itself, as in --input-tokens 800..1200; tools disagree on the ratio",
    ),
    (
        &["isl-stddev", "osl-stddev", "prompt-options", "decode-options"],
        "use --input-tokens or --output-tokens normal:MEAN:SD",
    ),
    (&["mean-input-tokens", "mean-output-tokens", "pp", "tg"], "use --input-tokens and --output-tokens"),
    (
        &["profile", "rate-type", "benchmark-kind"],
        "use --concurrency, --rate or --sweep for the load, or --preset for a workload",
    ),
    (
        &["sweep-max-concurrency", "sweep-request-rate", "num-rates"],
        "give --concurrency or --rate a comma list, or use --sweep",
    ),
    (&["max-vus"], "use --concurrency, or --max-in-flight with --rate"),
    (&["goodput"], "use --slo, as in 'ttft.p99<200ms,tpot.p50<50ms'"),
    (&["backend", "endpoint-type", "request-format", "api-backend"], "use --api, or leave it to be found"),
    (&["host", "port", "endpoint"], "put it in the URL, as in localhost:8000/v1/completions"),
    (
        &["dataset", "dataset-name", "data", "dataset-file", "public-dataset", "custom-dataset-type"],
        "use --workload FILE, whose format is found from its content; prompts are synthetic without it",
    ),
    (&["fixed-schedule"], "a file with times is replayed unless a load flag is given"),
    (&["extra-inputs", "backend-kwargs"], "use --extra-body with a JSON object"),
    (
        &["result-filename", "output-path", "output-file", "save-detailed", "export-level"],
        "every run saves all of its records in --out DIR",
    ),
    (&["percentile-metrics", "metric-percentiles"], "summary.json has every metric at p50, p90, p95 and p99"),
    (&["multi-turn"], "use --turns"),
    (&["disable-tqdm", "disable-progress", "ui"], "use --progress none"),
    (&["flush-cache", "reset-kv-cache"], "use --reset-cache"),
];

pub const TRANSLATE: &str =
    "`tokometer translate -- COMMAND…` translates a whole command of vLLM, SGLang, AIPerf or GuideLLM";

/// Whether `typed` is near enough to `guess` to be a slip, and not another tool's flag.
pub fn is_slip(typed: &str, guess: &str) -> bool {
    let [typed, guess] = [typed, guess].map(|flag| flag.trim_start_matches('-'));
    guess.starts_with(typed)
        || guess.ends_with(typed)
        || strsim::damerau_levenshtein(typed, guess) <= 1 + guess.len() / 5
}

/// Advice on a flag such as `--burstiness` that we do not take.
pub fn pointer(flag: &str) -> Option<&'static str> {
    let name = flag.trim_start_matches('-').split('=').next()?.replace('_', "-");
    POINTERS.iter().find(|(names, _)| names.contains(&name.as_str())).map(|(_, advice)| *advice)
}

/// Other tools cap an open loop with the flag that here makes a closed one.
pub fn on_conflict(flags: &[String; 2]) -> Option<&'static str> {
    let named = |name: &str| flags.iter().any(|flag| flag.starts_with(name));
    (named("--rate ") && named("--concurrency "))
        .then_some("to cap the requests in flight at a rate, use --max-in-flight")
}
