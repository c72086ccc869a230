//! `translate`, and what `run` says to other tools' flags.

use crate::support::{Output, Scratch};

fn translate(line: &str) -> Output {
    Scratch::new().call(&format!("translate -- {line}"))
}

#[track_caller]
fn assert_has(line: &str, parts: &[&str]) -> Output {
    let output = translate(line).exits(0);
    let words = format!("{} ", shlex::split(&output.stdout).unwrap().join(" "));
    for part in parts {
        match part.strip_prefix("no ") {
            Some(absent) => assert!(!words.contains(absent), "{absent} is in {words}"),
            None => assert!(words.contains(&format!("{part} ")), "{part} is not in {words}"),
        }
    }
    output
}

#[test]
fn a_range_ratio_keeps_the_meaning_that_its_tool_gives_it() {
    let lengths = "--dataset-name random --random-input-len 1000 --random-output-len 100";
    let (vllm, sglang) =
        (format!("vllm bench serve {lengths}"), format!("python3 -m sglang.bench_serving {lengths}"));
    assert_has(
        &format!("{vllm} --random-range-ratio 0.25"),
        &["--input-tokens 750..1250", "--output-tokens 75..125"],
    );
    assert_has(
        &format!("{sglang} --random-range-ratio 0.25"),
        &["--input-tokens 250..1000", "--output-tokens 25..100"],
    );
    assert_has(&vllm, &["--input-tokens 1000"]);
    assert_has(&sglang, &["--input-tokens 1..1000"]).says("from 1 up");
    assert_has(
        &format!(r#"{vllm} --random-range-ratio '{{"output": 0.5}}'"#),
        &["--input-tokens 1000", "50..150"],
    );
    assert_has(
        "aiperf profile --isl 100 --osl 10 --random-range-ratio 0.5 --random-corpus-style sglang",
        &["50..100"],
    );
    translate(&format!("{vllm} --random-range-ratio 1")).exits(2).says("range ratio");
}

#[test]
fn vllms_defaults_and_loads_are_spelled_out() {
    let defaults =
        "http://127.0.0.1:8000 --api completions --concurrency 1000 --requests 1000 --input-tokens 1024";
    assert_has("vllm bench serve", &[defaults, "no --no-ignore-eos"]);
    assert_has("vllm bench serve --request-rate inf --max-concurrency 8", &["--concurrency 8"]);
    assert_has(
        "HF_HOME=/opt/aiperf /opt/guidellm/bin/vllm bench serve --request_rate=5 --burstiness 0.5 --max-conc 8 --port 9",
        &["127.0.0.1:9", "--rate 5 --max-in-flight 8 --arrival gamma:0.5"],
    );
    assert_has(
        "vllm bench serve --backend openai-chat --endpoint /v1/chat/completions --model a/b --served-model-name c \
         --dataset-name hf --dataset-path o/n --hf-split test --no-stream --top-k -1 --goodput ttft:200 e2el:900",
        &[
            "--api chat --model c",
            "--workload hf://datasets/o/n --split test --shuffle",
            "--no-ignore-eos",
            r#"--extra-body {"top_k":-1}"#,
            "--slo ttft.p99<200ms,e2e.p99<900ms",
            // vLLM's flag of that name is about how the dataset is loaded.
            "no --no-stream",
        ],
    );
}

#[test]
fn sglangs_shared_prefixes_give_their_own_count() {
    assert_has(
        "python -m sglang.bench_serving --dataset-name generated-shared-prefix --gsp-num-groups 3 \
         --gsp-prompts-per-group 5 --gsp-system-prompt-len 400 --flush-cache",
        &[
            ":30000 --api sglang-generate",
            "--prefix-tokens 400 --prefix-groups 3",
            "--requests 15",
            "--reset-cache",
        ],
    );
}

#[test]
fn aiperf_streams_and_ignores_eos_only_when_told_to() {
    assert_has(
        "aiperf profile -m m",
        &["--concurrency 1 --requests 10 --input-tokens 550 --no-stream --no-ignore-eos"],
    );
    assert_has(
        "aiperf profile -m m --streaming --request-rate 3 --concurrency 2 --benchmark-duration 1.5 --isl 9 --isl-stddev 2 \
         --extra-inputs ignore_eos:true --extra-inputs min_tokens:5",
        &[
            "--rate 3 --max-in-flight 2 --duration 1.5s",
            "normal:9:2",
            r#"{"min_tokens":5}"#,
            "no --no-",
            "no --requests",
        ],
    );
    assert_has(
        "aiperf profile --seq-dist '64|10,32:70;256,128:30'",
        &["normal:64:10@70+256@30", "32@70+128@30"],
    );
}

#[test]
fn both_of_guidellms_syntaxes_give_the_same_command() {
    let old = "guidellm benchmark --target http://h:1 --rate-type constant --rate 2,4 --max-seconds 20 --warmup 0.1 \
               --data '{\"prompt_tokens\": 50, \"prompt_tokens_stdev\": 5, \"prompt_tokens_max\": 60, \"output_tokens\": 8}'";
    let new = "guidellm run --backend kind=openai_http,target=http://h:1 --profile kind=constant,warmup=0.1 \
               --override profile.rate 2,4 --constraint kind=max_duration,seconds=20 \
               --data kind=synthetic_text,prompt_tokens=50,prompt_tokens_stdev=5,prompt_tokens_max=60,output_tokens=8";
    let expected = ["--rate 2,4 --arrival constant --warmup 2s --duration 18s", "normal:50:5:max=60"];
    let (old, new) = (assert_has(old, &expected), assert_has(new, &expected));
    assert_eq!((old.stdout, old.stderr), (new.stdout, new.stderr));
}

#[test]
fn every_flag_without_a_counterpart_is_named_and_no_key_is_shown() {
    const KEY: &str = "sk-0123456789abcdefghij";
    for (line, named) in [
        (
            format!(
                "vllm bench serve --use-beam-search --odd {KEY} --header 'Authorization=Bearer {KEY}' X-Api-Key={KEY}"
            ),
            "--use-beam-search, --odd.",
        ),
        (format!("aiperf profile --api-key {KEY} --prefill-concurrency 2"), "--prefill-concurrency."),
        (
            format!(
                "guidellm run --backend target=http://u:{KEY}@h --data prompt_tokens=1,x=2 --constraint kind=over_saturation"
            ),
            "--data x, --constraint over_saturation.",
        ),
    ] {
        let output = translate(&line).exits(0).says(named);
        assert!(!(output.stdout + &output.stderr).contains(KEY), "{line}");
    }
}

#[test]
fn a_translation_runs() {
    let scratch = Scratch::new();
    let sim = scratch.sim("--instant");
    let line = format!(
        "vllm bench serve --base-url {} --num-prompts 6 --output-len 3 --result-dir r --disable-tqdm",
        sim.url
    );
    let command = scratch.call(&format!("translate '{line}'")).exits(0).stdout;
    for _ in 0..2 {
        scratch.call(command.strip_prefix("tokometer").unwrap()).exits(0);
    }
    assert_eq!(scratch.stage("r")["total_output_tokens"], 18);
    // The second run has a folder inside the first's.
    scratch.call("collect r --out t.csv").exits(0);
    assert_eq!(scratch.read("t.csv").lines().count(), 3);
}

#[test]
fn what_cannot_be_translated_is_refused_with_its_cause() {
    for (line, cause) in [
        ("ls -l", "expected a command of"),
        ("vllm serve m", "only `vllm bench serve`"),
        ("vllm bench throughput", "only `vllm bench serve`"),
        ("vllm bench serve --num-prompts many", "--num-prompts: expected a number"),
        ("vllm bench serve --num-prompts 0", "would be refused"),
        ("python -m sglang.bench_serving --backend truss", "no API like \"truss\""),
        ("guidellm run --config chat", "scenario"),
    ] {
        translate(line).exits(2).says(cause);
    }
}

#[test]
fn run_points_to_translate_and_guesses_only_at_slips() {
    for flag in ["--disable-tqdm", "--trust-remote-code", "--num-prompts", "--lora-modules"] {
        let output =
            Scratch::new().call(&format!("run localhost:1 {flag}")).exits(2).says("tokometer translate");
        assert!(!output.stderr.contains("similar"), "{}", output.stderr);
    }
    Scratch::new().call("run localhost:1 --concurency 2").exits(2).says("'--concurrency'");
}

#[test]
fn the_short_help_fits_a_screen_and_the_long_one_has_every_flag() {
    for command in ["run", "capacity", "versus", "predict"] {
        let short = Scratch::new().call(&format!("{command} -h")).exits(0).says("--input-tokens").stdout;
        assert!(short.lines().count() <= 40, "{short}");
        Scratch::new().call(&format!("{command} --help")).exits(0).says("--think-time").says("coding-agent");
    }
}
