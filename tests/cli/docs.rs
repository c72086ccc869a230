//! The commands in the README and the task guides, run against the simulator.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::json;

use crate::support::{BINARY, Output, Scratch, free_port, wav};

/// Lines that start with these build, install or test the project, and are not run.
const SKIPPED: [&str; 4] = ["cargo ", "pip ", ".ci/", "scripts/"];

/// Flags whose values are replaced to keep the test short.
const SHORTENED: [(&str, &str); 3] = [("--duration", "1s"), ("--warmup", "100ms"), ("--budget", "20s")];

/// Flags that are added to a command. The search ends at a load that any machine can send, and the verdict of a
/// comparison does not depend on timing noise.
const ADDED: [(&str, &str); 2] = [("capacity", "--max-load 20"), ("compare", "--gate error_rate")];

/// The variables that the pages name for providers' keys.
const KEYS: [(&str, &str); 2] =
    [("NORTH_API_KEY", "sk-north-0123456789"), ("SOUTH_API_KEY", "sk-south-0123456789")];

/// Rewrites a code block so that it is quick, and so that its gates hold however busy the machine is.
fn adapt(block: &str) -> String {
    let adapt_line = |line: &str| {
        let mut words: Vec<_> = line.split(' ').map(str::to_owned).collect();
        for index in 1..words.len() {
            let before = words[index - 1].as_str();
            if let Some((_, value)) = SHORTENED.iter().find(|(flag, _)| *flag == before) {
                words[index] = (*value).into();
            } else if before == "--slo" || words[0] == "slo" {
                // A 9 before each limit makes it at least ten times as long: `<500ms` becomes `<9500ms`.
                words[index] = words[index].replace('<', "<9");
            } else if before == "tokometer"
                && let Some((command, flags)) = ADDED.iter().find(|(command, _)| *command == words[index])
            {
                words[index] = format!("{command} {flags}");
            }
        }
        words.join(" ") + "\n"
    };
    block.replace("\\\n", " ").lines().map(adapt_line).collect()
}

/// The file's name and contents, if the block's first line is a comment that holds only a file name.
fn named_file(block: &str) -> Option<(&str, &str)> {
    block.strip_prefix("# ")?.split_once('\n').filter(|(name, _)| name.contains('.') && !name.contains(' '))
}

/// Writes two short sessions in the form of Claude Code's logs, and returns their folder. A test never reads real ones.
fn made_up_agent_logs(scratch: &Scratch) -> &'static str {
    std::fs::create_dir(scratch.path("logs")).unwrap();
    for session in ["a", "b"] {
        let line = |index: u32| {
            let usage =
                json!({"input_tokens": 100 + 10 * index, "cache_read_input_tokens": 50, "output_tokens": 4});
            let line = json!({
                "type": if index.is_multiple_of(2) { "user" } else { "assistant" },
                "sessionId": session,
                "timestamp": format!("2026-01-01T10:00:00.{:03}Z", 10 * index),
                "message": {"id": format!("{session}{index}"), "model": "m", "usage": usage},
            });
            format!("{line}\n")
        };
        scratch.write(&format!("logs/{session}.jsonl"), (0..12).map(line).collect::<String>());
    }
    "logs"
}

/// Writes a `llama-server` that starts the simulator on `--port`, with `--parallel` slots. Returns its folder.
fn stand_in_for_llama_server(scratch: &Scratch) -> PathBuf {
    let script = format!(
        "#!/bin/sh\nwhile [ $# -gt 0 ]; do case $1 in --port) port=$2 ;; --parallel) slots=$2 ;; esac; shift; done\n\
         exec '{BINARY}' sim --instant --ttft 20ms --itl 1ms --port \"$port\" --slots \"${{slots:-4}}\"\n"
    );
    scratch.write("llama-server", script);
    std::fs::set_permissions(scratch.path("llama-server"), Permissions::from_mode(0o755)).unwrap();
    scratch.path("")
}

/// Runs a page's `sh` blocks in order, in one folder, with its servers replaced by simulators. Every command must exit
/// with 0. A block in another language that names a file becomes that file.
fn follow(page: &str) {
    let text = std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(page)).unwrap();
    let scratch = Scratch::new();
    // The limit on slots ends a sweep early.
    let server = scratch.sim("--instant --ttft 20ms --slots 16 --stop-after 20");
    // Tokens that all come at once have no TPOT, so a command with a target for it gets this slower server.
    let paced = scratch.sim("--instant --ttft 20ms --itl 2ms");
    let ollama = scratch.sim("--instant --ollama --stop-after 20 --reasoning-tokens 5 --model qwen3,gemma3");
    let text = text.replace("localhost:8000", &server.url).replace("localhost:11434", &ollama.url);

    // A fit needs a server that works in steps.
    scratch.write("served.json", include_str!("data/twin-format-1.json").replace("10.0", "40.0"));
    let stepped = scratch.sim("--twin served.json");
    let text = text.replace("fit localhost:8080", &format!("fit {}", stepped.url));

    let second = scratch.sim("--instant --ttft 5ms");
    let text = text.replace("localhost:8001", &second.url).replace("8080", &free_port().to_string());
    let text = text
        .replace("https://api.north.example", &server.url)
        .replace("https://api.south.example", &second.url);
    let path =
        format!("{}:{}", stand_in_for_llama_server(&scratch).display(), std::env::var("PATH").unwrap());

    let text = text.replace("~/.claude/projects", made_up_agent_logs(&scratch));

    std::fs::create_dir(scratch.path("recordings")).unwrap();
    scratch.write("recordings/a.wav", wav(500));

    let mut commands = 0;
    for (language, block) in text.split("```").skip(1).step_by(2).filter_map(|block| block.split_once('\n')) {
        let block = adapt(block);
        if language == "sh" {
            for line in block.lines().filter(|line| !SKIPPED.iter().any(|tool| line.starts_with(tool))) {
                let line =
                    if line.contains("tpot") { line.replace(&server.url, &paced.url) } else { line.into() };
                let script = format!("tokometer() {{ '{BINARY}' \"$@\"; }}\n{line}");
                let mut shell = Command::new("sh");
                shell.args(["-c", &script]).current_dir(scratch.path("")).env("PATH", &path).envs(KEYS);
                let output = Output::of(shell.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap());
                assert_eq!(output.code, Some(0), "{line}\n{}\n{}", output.stdout, output.stderr);
                commands += usize::from(line.starts_with("tokometer"));
            }
        } else if let Some((name, contents)) = named_file(&block) {
            scratch.write(name, contents);
        }
    }
    assert!(commands > 0, "{page} has no command");
}

macro_rules! pages {
    ($($name:ident: $page:literal,)+) => {$(
        #[test]
        fn $name() {
            follow($page);
        }
    )+};
}

pages! {
    the_readme_works: "README.md",
    the_guide_to_a_local_model_works: "docs/local-model.md",
    the_guide_to_gating_a_release_works: "docs/ci-gate.md",
    the_guide_to_replaying_production_works: "docs/replay.md",
    the_guide_for_other_tools_users_works: "docs/other-tools.md",
    the_guide_to_capacity_works: "docs/capacity.md",
    the_guide_to_a_bad_p99_works: "docs/tail-latency.md",
    the_guide_to_agents_works: "docs/agents.md",
    the_guide_to_tuning_works: "docs/tuning.md",
    the_guide_to_choosing_a_provider_works: "docs/providers.md",
    the_guide_to_other_endpoints_works: "docs/endpoints.md",
    the_guide_to_dashboards_works: "docs/dashboards.md",
    the_guide_to_twins_works: "docs/twin.md",
    the_reference_of_versus_works: "docs/versus.md",
    the_reference_of_run_works: "docs/run.md",
    the_reference_of_results_for_sessions_works: "docs/sessions.md",
    the_reference_of_tools_works: "docs/tools.md",
}
