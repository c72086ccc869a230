//! Speech, transcription and SGLang's own route, beside what other clients get from the same servers.

use std::process::Command;

use serde_json::{Value, json};

use super::server::{SCRIPT, Server};
use crate::support::{BINARY, Scratch, number};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli/real_engines");
/// whisper-tiny is likely to miss a word of the last.
const TEXTS: [&str; 3] = [
    "The quick brown fox jumps over the lazy dog. Then it runs into the forest.",
    "Please bring two cups of tea to the garden.",
    "Tokometer benchmarks rerankers.",
];

/// The JSON that a script beside this file prints.
fn python(script: &str, arguments: &[&str]) -> Value {
    let output = Command::new(SCRIPT)
        .args(["speech-python", &format!("{FOLDER}/{script}")])
        .args(arguments)
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

#[track_caller]
fn assert_audio_seconds(stage: &Value, wanted: &Value, tolerance: f64) {
    let seconds = number(&stage["audio_seconds_per_s"]) * number(&stage["duration_s"]);
    assert!((seconds - number(wanted)).abs() < tolerance, "{seconds} against {wanted}");
}

pub fn assert_generate_counts_equal(server: &Server) {
    let direct = python("other_client.py", &["generate", &server.url, TEXTS[0]]);
    for flag in ["", "--no-stream"] {
        let flags = format!("--api sglang-generate -n 1 --prompt '{}' --output-tokens 24 {flag}", TEXTS[0]);
        let scratch = server.run(&flags);
        let (request, stage) = (&scratch.requests("run")[0].request, scratch.stage("run"));
        assert_eq!(
            json!([stage["total_input_tokens"], stage["total_output_tokens"], request.answer_chars]),
            direct
        );
        assert_eq!(stage["tpot_ms"].is_null(), !flag.is_empty());
    }
}

#[test]
#[ignore = "needs scripts/real-engines.sh"]
fn pipers_speech_and_whispers_transcripts_measure_as_for_another_client() {
    let (piper, whisper, scratch) =
        (Server::spawn("piper", ""), Server::spawn("whisper", ""), Scratch::new());
    let (piper, folder) = (piper.ready_for("--input-tokens 4"), scratch.path("").display().to_string());
    let spoken = python("other_client.py", &[&["speak", &piper.url, &folder], &TEXTS[..]].concat());
    scratch.write("texts.txt", TEXTS.join("\n"));
    for form in ["{}", r#"{"response_format": "pcm"}"#, r#"{"stream_format": "sse"}"#] {
        let stage = piper.stage(&format!("-c 1 --workload {folder}/texts.txt --extra-body '{form}'"));
        assert_eq!(stage["api"], "speech");
        assert_audio_seconds(&stage, &spoken, 1e-6);
    }

    let whisper = whisper.ready_for(&format!("--audio {folder}/wav/0.wav"));
    let word_error_rate = python("other_client.py", &["transcribe", &whisper.url, &format!("{folder}/wav")]);
    for flag in ["", "--no-stream"] {
        let stage = whisper.stage(&format!("-c 1 --audio {folder}/wav {flag}"));
        assert_audio_seconds(&stage, &spoken, 1e-6);
        assert_eq!(
            (&stage["word_error_rate"], stage["ttft_ms"].is_null()),
            (&word_error_rate, !flag.is_empty())
        );
    }
    assert!(number(&word_error_rate) < 0.5, "{word_error_rate}");
    for format in ["flac", "ogg", "mp3"] {
        assert_audio_seconds(&whisper.stage(&format!("-c 1 --audio {folder}/{format}")), &spoken, 1e-3);
    }
}

#[test]
#[ignore = "needs scripts/real-engines.sh"]
fn the_sdks_work_against_the_simulator_and_send_what_we_send() {
    let scratch = Scratch::new();
    let sim = scratch.sim("--instant --model sim --api-key 0123456789abcdef");
    assert_eq!(python("sdk_requests.py", &[BINARY, &sim.url, "0123456789abcdef"]), json!([]));
}
