//! The commands in the README and the task guides, run against the simulator.

use std::path::Path;
use std::process::{Command, Stdio};

use crate::support::{BINARY, Output, Scratch};

/// Runs a page's `sh` blocks in order, in one folder, with its servers replaced by simulators.
///
/// A block in another language whose first line is a comment with a file name becomes that file. Lines that
/// build or install are left out. To keep the test short, every duration of a stage or a search is cut.
fn follow(page: &str) {
    let text = std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(page)).unwrap();
    let scratch = Scratch::new();
    let server = scratch.sim("--instant --ttft 20ms --stop-after 20");
    let ollama = scratch.sim("--instant --ollama --stop-after 20 --reasoning-tokens 5 --model qwen3,gemma3");
    let local = |block: &str| {
        let block = block.replace("localhost:8000", &server.url).replace("localhost:11434", &ollama.url);
        let mut words: Vec<_> = block.split(' ').map(str::to_owned).collect();
        for at in 1..words.len() {
            let short = match words[at - 1].as_str() {
                "--duration" => "1s",
                "--warmup" => "100ms",
                "--budget" => "8s",
                _ => continue,
            };
            let rest = words[at].find('\n').map_or("", |end| &words[at][end..]);
            words[at] = format!("{short}{rest}");
        }
        words.join(" ")
    };

    let mut commands = 0;
    for (language, block) in text.split("```").skip(1).step_by(2).filter_map(|block| block.split_once('\n')) {
        match (language, block.split_once('\n')) {
            ("sh", _) => {
                let block = local(block).replace("\\\n", " ");
                for line in block.lines().filter(|line| {
                    !["cargo ", "pip ", ".ci/", "scripts/"].iter().any(|tool| line.starts_with(tool))
                }) {
                    let mut shell = Command::new("sh");
                    shell
                        .args(["-c", &format!("tokometer() {{ '{BINARY}' \"$@\"; }}\n{line}")])
                        .current_dir(scratch.path(""));
                    let output =
                        Output::of(shell.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap());
                    // A gate may fail on a busy machine; a command that is wrong gives 2 or 3.
                    let gated =
                        line.contains("--slo") || line.contains(" compare ") || line.contains(" capacity ");
                    assert!(
                        output.code == Some(0) || (gated && output.code == Some(1)),
                        "{line}\n{}",
                        output.stderr
                    );
                    commands += usize::from(line.starts_with("tokometer"));
                }
            }
            (_, Some((first, rest)))
                if first.starts_with("# ") && first.contains('.') && !first[2..].contains(' ') =>
            {
                scratch.write(&first[2..], local(rest));
            }
            _ => {}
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
    the_reference_of_run_works: "docs/run.md",
}
