//! `--workload hf://datasets/…`, against a stand-in for the hub, and columns that are likely to be times.

use std::process::Command;

use serde_json::json;
use stub::{Reply, Server};

use crate::support::{Output, Scratch};

const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";
const TOKEN: &str = "hf_0123456789abcdefghij";
const FILES: [(&str, &str); 4] = [
    ("README.md", "# Questions"),
    ("data/test.jsonl", "{\"prompt\": \"tested\"}\n"),
    ("data/train a.jsonl", "{\"prompt\": \"first\"}\n"),
    ("data/train b.jsonl", "{\"prompt\": \"second\"}\n"),
];

/// Serves the gated dataset `o/n`, with the revisions `main` and `refs/pr/1`. Files are behind a redirect to `storage`.
fn hub(storage: Option<String>) -> Server {
    Server::raw(move |request, socket| {
        let path = request.target.split('?').next().unwrap().replace("%20", " ");
        let file = FILES.iter().position(|(name, _)| path.ends_with(&format!("/{name}")));
        let revision =
            path.strip_prefix("/api/datasets/o/n").map(|rest| rest.trim_start_matches("/revision/"));
        let reply = match (revision, file, &storage) {
            _ if request.header("authorization") != Some(&format!("Bearer {TOKEN}")) => Reply::new(401, "{}"),
            (Some("" | "main" | "refs%2Fpr%2F1"), ..) => {
                let siblings = FILES.map(|(name, text)| json!({"rfilename": name, "size": text.len()}));
                Reply::ok(json!({"id": "o/n", "sha": COMMIT, "siblings": siblings}))
            }
            (Some(rest), ..) if rest.starts_with("/tree/") => {
                let entry = |(name, text): (&str, &str)| json!({"type": "file", "path": name, "size": text.len(), "oid": COMMIT});
                Reply::ok(json!(FILES.map(entry)))
            }
            (None, Some(index), Some(storage)) => {
                Reply::new(302, "").header("location", format!("{storage}/{index}"))
            }
            (None, Some(index), None) => Reply::ok(FILES[index].1)
                .header("x-repo-commit", COMMIT)
                .header("etag", format!("\"{index}\"")),
            _ => Reply::not_found(),
        };
        reply.send(socket) && request.method != "HEAD"
    })
}

fn with_hub(mut command: Command, scratch: &Scratch, variables: &[(&str, &str)]) -> Output {
    for (name, _) in
        std::env::vars().filter(|(name, _)| name.starts_with("HF_") || name.starts_with("HUGGING"))
    {
        command.env_remove(name);
    }
    Output::of(command.env("HF_HOME", scratch.path("hf")).envs(variables.iter().copied()).spawn().unwrap())
}

fn read(scratch: &Scratch, flags: &str, variables: &[(&str, &str)]) -> Output {
    std::fs::remove_file(scratch.path("w.jsonl")).ok();
    with_hub(scratch.command(&format!("workload --out w.jsonl --workload {flags}")), scratch, variables)
}

fn prompts(scratch: &Scratch) -> Vec<&'static str> {
    let written = scratch.read("w.jsonl");
    ["first", "second", "tested"].into_iter().filter(|prompt| written.contains(prompt)).collect()
}

#[test]
fn a_split_or_a_file_is_downloaded_once_and_the_token_stays_with_the_hub() {
    let storage = Server::start(|request| Reply::ok(FILES[request.target[1..].parse::<usize>().unwrap()].1));
    let (scratch, hub) = (Scratch::new(), hub(Some(storage.url.clone())));
    let online = [("HF_ENDPOINT", &*hub.url), ("HF_TOKEN", TOKEN)];
    for (flags, expected) in [
        ("hf://datasets/o/n", &["first", "second"][..]),
        ("hf://datasets/o/n --split test", &["tested"]),
        ("hf://datasets/o/n@refs/pr/1/data/test.jsonl", &["tested"]),
    ] {
        read(&scratch, flags, &online).exits(0).says("at commit 0123456789ab");
        assert_eq!(prompts(&scratch), expected, "{flags}");
    }
    let downloads = storage.requests();
    assert!(
        downloads.len() == 3 && downloads.iter().all(|request| request.header("authorization").is_none())
    );

    read(&scratch, "hf://datasets/o/n", &[("HF_HUB_OFFLINE", "1")]).exits(0).says("cached copy");
    assert_eq!(prompts(&scratch), ["first", "second"]);
    for (flags, cause) in [
        ("hf://datasets/o/n --split dev", "only test, train"),
        ("hf://datasets/o/n@v9", "no such dataset or revision"),
        ("hf://datasets/o/n/absent.csv", "data/test.jsonl"),
        ("hf://datasets/../n", "expected hf://datasets/OWNER/NAME"),
        ("hf://o/n", "expected hf://datasets/OWNER/NAME"),
        ("w.csv --split test", "need --workload hf://"),
    ] {
        read(&scratch, flags, &online).exits(2).says(cause);
    }
    read(&scratch, "hf://datasets/o/n", &online[..1]).exits(2).says("HF_TOKEN");
}

#[test]
#[ignore = "needs TOKOMETER_PYTHON with huggingface_hub"]
fn the_hubs_own_client_accepts_the_stand_in_and_its_cache_is_read() {
    let (scratch, hub) = (Scratch::new(), hub(None));
    let mut python = scratch.python();
    python.args([
        "-c",
        "import huggingface_hub; huggingface_hub.snapshot_download('o/n', repo_type='dataset')",
    ]);
    let variables = [("HF_ENDPOINT", &*hub.url), ("HF_TOKEN", TOKEN), ("HF_HUB_DISABLE_TELEMETRY", "1")];
    with_hub(python, &scratch, &variables).exits(0);
    read(&scratch, "hf://datasets/o/n", &[("HF_HUB_OFFLINE", "1")]).exits(0);
    assert_eq!(prompts(&scratch), ["first", "second"]);
}

#[test]
fn a_likely_column_gives_the_times_unless_they_are_no_load() {
    let scratch = Scratch::new();
    for (name, [first, second], gap_ms) in [
        ("created_at", ["2026-01-01T10:00:00Z", "2026-01-01T10:00:02.5Z"], Some(2500.0)),
        ("startTime", ["1767261600", "1767261603"], Some(3000.0)),
        ("Created At", ["2019-01-01T10:00:00Z", "2024-01-01T10:00:00Z"], None),
        ("created_at", ["2026-01-01T10:00:00Z", "yesterday"], None),
    ] {
        scratch.write("log.csv", format!("{name},prompt\n{first},a\n{second},b\n"));
        let verdict = if gap_ms.is_some() { "is taken for" } else { "is not taken for" };
        read(&scratch, "log.csv", &[]).exits(0).says(&format!("{name} {verdict}"));
        assert_eq!(scratch.json_lines("w.jsonl")[1]["at_ms"].as_f64(), gap_ms, "{name} {second}");
    }
}
