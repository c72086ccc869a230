//! `run` as a whole: its stages, its load, its requests and its gates.

use serde_json::{Value, json};

use crate::scripted::{Scripted, is_preflight_id, reply, succeed};
use crate::support::{Output, Scratch, warnings};

fn stages(scratch: &Scratch, run: &str) -> Vec<Value> {
    scratch.json(&format!("{run}/summary.json"))["stages"].as_array().unwrap().clone()
}

#[test]
fn a_url_is_enough() {
    let scratch = Scratch::new();
    let sim = scratch.sim("--instant");
    scratch
        .call(&format!("run {} --out r", sim.url.trim_start_matches("http://")))
        .exits(0)
        .says("SIMULATED");
    let stage = scratch.stage("r");
    assert_eq!((&stage["model"], &stage["output_tokens"]["mean"]), (&json!("sim-8b"), &json!(128.0)));
    for file in ["run.json", "requests.parquet", "chunks.parquet", "server.parquet", "report.html"] {
        assert!(scratch.path("r").join(file).is_file(), "{file}");
    }
}

#[test]
fn lists_make_a_grid_of_stages_and_warm_up_stays_out_of_it() {
    let scratch = Scratch::new();
    let sim = scratch.sim("--instant");
    let flags = "-c 1,3 --output-tokens 9,12 --input-tokens 40 -n 5 --warmup 2 --repeat 2 --out r";
    scratch.call(&format!("run {} {flags}", sim.url)).exits(0);
    let row =
        |stage: &Value| json!([stage["load"]["concurrency"], stage["total_output_tokens"], stage["repeat"]]);
    let rows: Vec<_> = stages(&scratch, "r").iter().map(row).collect();
    let wanted = json!([
        [1, 45, 0],
        [3, 45, 0],
        [1, 60, 0],
        [3, 60, 0],
        [1, 45, 1],
        [3, 45, 1],
        [1, 60, 1],
        [3, 60, 1]
    ]);
    assert_eq!(json!(rows), wanted);
    assert!(stages(&scratch, "r").iter().all(|stage| stage["cached_tokens"]["max"] == 0.0));
}

#[test]
fn an_open_loop_sends_what_its_rate_and_duration_plan_on_any_number_of_threads() {
    let scratch = Scratch::new();
    let sim = scratch.sim("--instant --ttft 300ms");
    for workers in [1, 5] {
        let flags =
            format!("--rate 40 --arrival constant --duration 1s --workers {workers} --out r{workers}");
        scratch.call(&format!("run {} --output-tokens 2 {flags}", sim.url)).exits(0);
        assert_eq!(scratch.stage(&format!("r{workers}"))["requests"]["ok"], 40);
    }
}

#[test]
fn the_gates_set_the_exit_code_and_results_are_saved() {
    let server =
        Scripted::after_preflight(
            |number, socket| if number % 4 == 0 { reply(socket, 429, "") } else { succeed(socket) },
        );
    let scratch = Scratch::new();
    let run = |flags: &str| scratch.call(&format!("run {} --model m -n 4 {flags}", server.url));
    run("--max-error-rate 25% --out held").exits(0);
    run("--max-error-rate 0.2 --out failed").exits(1);
    run("--slo 'ttft.p50<1m' --out met").exits(0);
    run("--slo 'ttft.p99<1m' --out missed").exits(1);
    assert_eq!(scratch.stage("failed")["errors"], json!({"http_429": 1}));
}

#[test]
fn an_existing_run_is_never_overwritten() {
    let (scratch, server) = (Scratch::new(), Scripted::healthy());
    let line = format!("run {} --model m -n 1 --out r", server.url);
    scratch.call(&line).exits(0);
    let before = scratch.read("r/summary.json");
    scratch.call(&line).exits(2);
    assert_eq!((scratch.read("r/summary.json"), server.measured().len()), (before, 1));
}

#[test]
fn only_the_refused_field_is_dropped_even_if_the_refusal_does_not_name_it() {
    let server = Scripted::start(|request, socket| match request.body.get("ignore_eos") {
        Some(_) => reply(socket, 400, "bad request"),
        None => succeed(socket),
    });
    let scratch = Scratch::new();
    scratch.call(&format!("run {} --model m -n 1 --out r", server.url)).exits(0);
    let body = &server.measured()[0].body;
    assert_eq!((&body["temperature"], &body["stream_options"]["include_usage"]), (&json!(0.0), &json!(true)));
    assert_eq!(scratch.json("r/run.json")["trials"]["m"]["refused_fields"], json!(["ignore_eos"]));
}

#[test]
fn fields_that_a_refusal_lists_as_known_are_kept() {
    let server = Scripted::start(|request, socket| match request.body.get("max_tokens") {
        Some(_) => {
            reply(socket, 422, "unknown field `max_tokens`, expected `stream_options` or `temperature`")
        }
        None => succeed(socket),
    });
    Scratch::new().call(&format!("run {} --model m -n 1", server.url)).exits(0);
    let body = &server.measured()[0].body;
    assert_eq!((&body["temperature"], &body["stream_options"]["include_usage"]), (&json!(0.0), &json!(true)));
}

#[test]
fn a_mistyped_adapter_is_refused_before_the_load() {
    let server = Scripted::start(|request, socket| match request.body["model"].as_str() {
        Some("typo") => reply(socket, 404, "no such model"),
        _ => succeed(socket),
    });
    let line = format!("run {} --model m --adapters a,typo -n 4", server.url);
    Scratch::new().call(&line).exits(3).says("adapter typo");
    assert!(server.measured().is_empty());
}

#[test]
fn headers_fields_and_keys_are_sent_and_no_secret_is_saved() {
    let server = Scripted::after_preflight(|_, socket| {
        reply(socket, 403, "denied: envkey-1234 q-secret-99 0123456789abcdef0")
    });
    let scratch = Scratch::new();
    let url = format!("{}/gateway/v1/chat/completions?api-key=q-secret-99", server.url);
    let flags =
        r#"-H 'X-Team: perf' -H X-Pass=0123456789abcdef0 --extra-body '{"top_k":3,"api_key":"body-secret"}'"#;
    let mut command = scratch.command(&format!("run '{url}' --model m -n 1 --out r {flags}"));
    let output = Output::of(command.env("TOKOMETER_API_KEY", "envkey-1234").spawn().unwrap()).exits(1);

    let request = &server.measured()[0];
    assert_eq!(request.line(), "POST /gateway/v1/chat/completions?api-key=q-secret-99");
    assert_eq!(request.header("x-team"), Some("perf"));
    assert_eq!(request.header("authorization"), Some("Bearer envkey-1234"));
    assert_eq!(request.body["top_k"], 3);
    let files = std::fs::read_dir(scratch.path("r"))
        .unwrap()
        .map(|file| std::fs::read(file.unwrap().path()).unwrap());
    let all = String::from_utf8_lossy(&files.collect::<Vec<_>>().concat()).into_owned()
        + &output.stdout
        + &output.stderr;
    for secret in ["envkey-1234", "q-secret-99", "0123456789abcdef0", "body-secret"] {
        assert!(!all.contains(secret), "{secret}");
    }
}

#[test]
fn a_workload_that_cannot_fit_is_refused_with_the_numbers() {
    let scratch = Scratch::new();
    let sim = scratch.sim("--instant --context 1000 --log truth.jsonl");
    scratch.call(&format!("run {} -n 1 --input-tokens 100,2000 --out r", sim.url)).exits(2).says("1000");
    sim.stop();
    for request in scratch.json_lines("truth.jsonl") {
        assert!(is_preflight_id(request["request_id"].as_str().unwrap()), "{request}");
    }
}

#[test]
fn several_models_share_one_table_and_a_missing_one_gets_its_row() {
    let scratch = Scratch::new();
    let sim = scratch
        .sim("--instant --ollama --itl 1ms --stop-after 12 --load-time 1500ms --model Big:cloud,small");
    scratch.call(&format!("run {} -n 1", sim.url)).exits(2).says("Big:cloud").says("small");
    let line = format!(
        "run {} --api ollama-chat --model '*CLOUD,sma,nope' --prompt 'Why?' --requests 3 --out r",
        sim.url
    );
    scratch.call(&line).exits(1).says("no such model");
    let stages = stages(&scratch, "r");
    assert_eq!(stages.len(), 3);
    for stage in &stages[..2] {
        assert_eq!(stage["finish_reasons"], json!({"stop": 3}));
        assert!(
            stage["model_load_ms"].as_f64().unwrap() >= 1500.0
                && stage["ttft_ms"]["max"].as_f64().unwrap() < 1400.0
        );
        assert!(warnings(stage).contains(&"repeated_prompts") && !warnings(stage).contains(&"short_outputs"));
    }
}

#[test]
fn a_token_budget_is_not_exceeded() {
    let scratch = Scratch::new();
    let sim = scratch.sim("--instant");
    let flags = "-c 4,8 --duration 1m --input-tokens 80 --output-tokens 20 --token-budget 2k --out r";
    scratch.call(&format!("run {} {flags}", sim.url)).exits(0).says("token budget");
    let [stage] = &stages(&scratch, "r")[..] else { panic!("the second stage ran") };
    let used = stage["total_input_tokens"].as_u64().unwrap() + stage["total_output_tokens"].as_u64().unwrap();
    assert!((1800..=2000).contains(&used) && stage["stop"] == "token_budget", "{used}");
}

#[test]
fn a_dry_run_states_the_disk_that_a_run_needs() {
    let dry_run = |flags| {
        Scratch::new().call(&format!("run localhost:1 --dry-run --output-tokens 100 {flags}")).exits(0)
    };
    dry_run("-c 4 --duration 1h").says("320 bytes for each request and 14 for each output token");
    // A million requests of 320 + 100 × 14 bytes, and 9 MB for the last segment and the report.
    for flags in
        ["-c 4 -n 1000000", "--rate 500,500 --duration 1000s", "-c 4 -n 2000000 --shard 0/2 --salt s --out r"]
    {
        dry_run(flags).says("Disk      up to about 1.7 GB");
    }
    assert!(!dry_run("-c 4 -n 10").stderr.contains("warning"));
}

#[test]
fn a_run_that_may_not_fit_on_its_disk_warns_before_it_starts() {
    let closed = stub::ClosedPort::reserve();
    let flags = "--rate 100000 --duration 300d --output-tokens 10000 --out new/run";
    Scratch::new().call(&format!("run http://{} {flags}", closed.address)).exits(3).says("TB of disk, but /");
}

#[test]
fn a_dry_run_adds_up_tokens_and_cost_without_a_server() {
    let flags = "-c 1,2 -n 500 --input-tokens 1000 --output-tokens 100 --price-input 2 --price-output 10";
    let scratch = Scratch::new();
    scratch
        .call(&format!("run localhost:1 --dry-run {flags}"))
        .exits(0)
        .says("1100000 in all")
        .says("3.0000");
    assert!(!scratch.path("runs").exists());
}

#[test]
fn wrong_flags_are_named_and_other_tools_flags_are_understood() {
    let scratch = Scratch::new();
    for (flags, words) in [
        ("--duration 30", "30s"),
        ("--concurrency 0", "--concurrency"),
        ("--rate inf", "use --concurrency"),
        ("--rate 1 --concurrency 1", "cannot be used with"),
        ("--arrival constant", "needs --rate"),
        ("--burstiness 2", "--arrival gamma:SHAPE"),
        ("--extra-body [1]", "JSON object"),
        ("--ca-file nowhere.pem", "nowhere.pem"),
        ("--batch-size 4 --api chat", "--api embeddings"),
    ] {
        scratch.call(&format!("run localhost:1 {flags}")).exits(2).says(words);
    }
    let theirs = "--base-url localhost:1 --max-concurrency 3 --request-count 2 --isl 7 --osl 5 --ignore-eos --streaming";
    scratch
        .call(&format!("run --dry-run {theirs}"))
        .exits(0)
        .says("concurrency 3: 2 requests, 14 input and 10 output");
}

#[test]
fn completions_and_the_manual_cover_the_flags() {
    let scratch = Scratch::new();
    scratch.call("completions bash").exits(0).says("--max-in-flight");
    scratch.call("man run").exits(0).says(r"max\-in\-flight");
}

#[test]
fn a_mistake_on_the_command_line_is_named_and_never_taken_for_something_else() {
    let scratch = Scratch::new();
    scratch.write("p.csv", "prompt\nhi\n");
    for (flags, advice) in [
        ("p.csv", "--workload"),
        ("-c 1 8", "commas"),
        ("--prompt Why is it", "quote"),
        ("--input-tokens 1,024", "a comma starts a list"),
        ("--request-rate 5 --max-concurrency 4", "--max-in-flight"),
        ("--no-stream --slo 'ttft.p99<1s'", "only e2e"),
    ] {
        scratch.call(&format!("run localhost:1 --dry-run {flags}")).exits(2).says(advice);
    }
}

#[test]
fn the_plan_for_answers_of_any_length_counts_their_cap() {
    Scratch::new()
        .call("run localhost:1 --prompt hi --dry-run")
        .exits(0)
        .says("12288 output")
        .says("upper bound");
    Scratch::new().call("run localhost:1 --prompt hi --api embeddings --dry-run").exits(0).says(" 0 output");
}

#[test]
fn a_context_asked_of_ollama_is_the_one_that_counts() {
    let scratch = Scratch::new();
    let sim = scratch.sim("--ollama --instant");
    let run = format!("run {} --api ollama-chat --input-tokens 6000 --output-tokens 2 -n 1 --out r", sim.url);
    scratch.call(&run).exits(2).says("4096");
    let beyond_training = run.replace("6000", "200000");
    scratch.call(&format!(r#"{beyond_training} --extra-body '{{"options":{{"num_ctx":999999}}}}'"#)).exits(2);
    scratch.call(&format!(r#"{run} --extra-body '{{"options":{{"num_ctx":8192}}}}'"#)).exits(0);
    let stage = scratch.stage("r");
    // The simulator's chat template adds five tokens.
    assert_eq!(stage["total_input_tokens"], 6000 + 5);
    assert!(!warnings(&stage).contains(&"prompt_truncated"), "{stage:#}");
}

#[test]
fn an_export_of_a_simulated_run_stays_labelled() {
    let scratch = Scratch::new();
    let sim = scratch.sim("--instant");
    scratch.call(&format!("run {} -n 2 --output-tokens 2 --out r", sim.url)).exits(0);
    for format in ["vllm", "inference-benchmarker"] {
        scratch.call(&format!("report r --format {format} --out {format}.json")).exits(0);
        scratch.call(&format!("report {format}.json --format markdown")).exits(0).says("SIMULATED");
    }
}

#[test]
fn default_lengths_are_shown() {
    let scratch = Scratch::new();
    let sim = scratch.sim("--instant");
    scratch
        .call(&format!("run {} -n 1 --output-tokens 2", sim.url))
        .exits(0)
        .says("synthetic, output 2 tokens, input 512 tokens");
}
