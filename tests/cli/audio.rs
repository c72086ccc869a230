//! Speech and transcription, from the flags to every kind of result.

use std::io::Write;
use std::net::TcpStream;

use serde_json::{Value, json};

use crate::scripted::{Scripted, reply};
use crate::support::{Scratch, number, warnings, wav};

fn send_audio(socket: &mut TcpStream, content_type: &str, audio: &[u8]) -> bool {
    let head =
        format!("HTTP/1.1 200 OK\r\ncontent-type: {content_type}\r\ncontent-length: {}\r\n\r\n", audio.len());
    socket.write_all(&[head.as_bytes(), audio].concat()).is_ok()
}

fn audio_seconds(stage: &Value) -> f64 {
    (number(&stage["audio_seconds_per_s"]) * number(&stage["duration_s"]) * 1e6).round() / 1e6
}

/// A server that hears "good day" in everything, and never streams.
fn transcriber() -> Scripted {
    Scripted::start(|_, socket| reply(socket, 200, r#"{"text": " Good day."}"#))
}

#[test]
fn speech_has_the_same_length_in_every_form_and_no_token_figures() {
    let scratch = Scratch::new();
    let sim = scratch.sim("--instant");
    for (out, flags) in [
        ("url", "/v1/audio/speech"),
        ("voice", " --voice echo --no-stream"),
        ("pcm", r#" --api speech --extra-body '{"response_format": "pcm"}'"#),
        ("sse", r#" --api speech --extra-body '{"stream_format": "sse"}'"#),
    ] {
        scratch
            .call(&format!("run {}{flags} -n 3 --prompt 'One two three.' --out {out}", sim.url))
            .exits(0)
            .says("first audio");
        let stage = scratch.stage(out);
        // The simulator speaks a word in 0.4 s.
        assert_eq!((audio_seconds(&stage), &stage["audio_ms"]["max"]), (3.6, &json!(1200.0)), "{out}");
        assert_eq!(
            (&stage["first_audio_ms"]["count"], &stage["underrun_ms"]["count"]),
            (&json!(3), &json!(3))
        );
        for key in
            ["ttft_ms", "ttfo_ms", "tpot_ms", "itl_ms", "answer_ms", "output_tokens_per_s", "word_error_rate"]
        {
            assert_eq!(stage[key], Value::Null, "{out} {key}");
        }
        assert!(!warnings(&stage).contains(&"assumed_sample_rate"), "{out}");
    }
    assert_eq!(scratch.json("url/run.json")["trials"]["sim-8b"]["voice"], "alloy");
    assert_eq!(
        scratch.call("report url --format json").exits(0).stdout.trim(),
        scratch.read("url/summary.json").trim()
    );
}

#[test]
fn speech_that_comes_slower_than_it_plays_misses_its_target() {
    let scratch = Scratch::new();
    // Each 80 ms of audio takes 300 ms, so the fifth is 880 ms late.
    let (slow, fast) = (scratch.sim("--instant --itl 300ms"), scratch.sim("--instant"));
    let flags = "--api speech -c 2 -n 2 --prompt Hello --slo 'underrun.max<600ms,first_audio.p50<5s'";
    scratch
        .call(&format!("run {} {flags} --out slow", slow.url))
        .exits(1)
        .says("0% of the replies would play");
    scratch.call(&format!("run {} {flags} --out fast", fast.url)).exits(0);
    scratch.call("compare fast slow").says("Gapless start p50");
    scratch.call("collect slow --out t.csv").exits(0);
    scratch.call("collect t.csv --out again.csv").exits(0);
    let table = scratch.read("again.csv");
    let rows: Vec<Vec<_>> = table.lines().map(|line| line.split(',').collect()).collect();
    let cell =
        |name| rows[0].iter().rev().zip(rows[1].iter().rev()).find(|(column, _)| **column == name).unwrap().1;
    assert_eq!(cell("underrun_ms_p50").parse(), Ok(number(&scratch.stage("slow")["underrun_ms"]["p50"])));
}

#[test]
fn capacity_looks_for_the_most_streams_that_play_without_a_gap() {
    let scratch = Scratch::new();
    let sim = scratch.sim("--instant --itl 2ms");
    scratch
        .call(&format!(
            "capacity {} --api speech --input-tokens 4 --max-load 2 --budget 20s --out r",
            sim.url
        ))
        .exits(0);
    let summary = scratch.json("r/summary.json");
    assert_eq!(
        (&summary["capacity"]["unit"], &summary["capacity"]["value"]),
        (&json!("streams"), &json!(2.0))
    );
    assert_eq!(summary["stages"][0]["slo"]["targets"][0]["figure"], "underrun_ms.p95");
}

#[test]
fn audio_of_no_stated_format_is_timed_with_a_warning_or_by_the_users_rate() {
    let scratch = Scratch::new();
    let server = Scripted::start(|request, socket| match request.body["response_format"].as_str() {
        Some("pcm") => send_audio(socket, "audio/pcm", &[0; 48_000]),
        _ => reply(socket, 400, "only pcm"),
    });
    for (out, flag, seconds, is_warned) in
        [("assumed", "", 1.0, true), ("given", "--sample-rate 16000", 1.5, false)]
    {
        scratch.call(&format!("run {} --model m --api speech -n 1 {flag} --out {out}", server.url)).exits(0);
        let stage = scratch.stage(out);
        assert_eq!(
            (audio_seconds(&stage), warnings(&stage).contains(&"assumed_sample_rate")),
            (seconds, is_warned)
        );
    }
    let mp3 = Scripted::start(|_, socket| send_audio(socket, "audio/mpeg", b"\xff\xfb\x90\0\0\0"));
    scratch.call(&format!("run {} --model m --api speech -n 1", mp3.url)).exits(3).says("compressed");
    assert!(mp3.measured().is_empty());
}

#[test]
fn a_folder_is_transcribed_with_its_reference_texts() {
    let scratch = Scratch::new();
    std::fs::create_dir_all(scratch.path("clips/more")).unwrap();
    // The second was saved from a stream, whose header has no sizes.
    let streamed = [b"RIFF", &[0xff; 4], &wav(1250)[8..40], &[0xff; 4], &wav(1250)[44..]].concat();
    for (name, bytes) in
        [("a.WAV", wav(500)), ("b.wav", streamed), ("more/c.wav", wav(250)), ("more/d.wav", wav(1000))]
    {
        scratch.write(&format!("clips/{name}"), bytes);
    }
    scratch.write("clips/a.txt", "\u{feff}Good day!\r\n");
    scratch.write("clips/more/1-2.trans.txt", "\r\nC A GOOD GOOD DAY\r\nd\tbad day\r\n");
    let server = transcriber();
    let output = scratch.call(&format!("run {} --model m --audio clips -c 1 --out r", server.url)).exits(0);
    output.says("3 of 4 recordings have a reference text").says("does not stream").says("word error rate");
    let stage = scratch.stage("r");
    assert_eq!((audio_seconds(&stage), number(&stage["word_error_rate"])), (3.0, 3.0 / 8.0));
    assert_eq!((&stage["streamed"], &stage["slowest"][0]["source_id"].is_string()), (&json!(false), &true));
    assert!(server.measured()[0].other_body.windows(wav(500).len()).any(|part| part == wav(500)));
}

#[test]
fn compressed_recordings_have_their_length_to_within_a_packet() {
    let (scratch, server) = (Scratch::new(), transcriber());
    // Both are ffmpeg's, of `sine=440:d=2:r=8000`. An AAC encoder adds a packet of 128 ms.
    let files = [
        ("a.webm", &include_bytes!("data/tone-2s.webm")[..], 0.03),
        ("a.m4a", include_bytes!("data/tone-2s.m4a"), 0.13),
    ];
    for (name, bytes, packet_s) in files {
        scratch.write(name, bytes);
        scratch.call(&format!("run {} --model m --audio {name} -n 1 --out r-{name}", server.url)).exits(0);
        let seconds = audio_seconds(&scratch.stage(&format!("r-{name}")));
        assert!((seconds - 2.0).abs() < packet_s, "{name}: {seconds}");
    }
}

#[test]
fn a_repeated_recording_is_pointed_out_unless_it_is_made_new() {
    let scratch = Scratch::new();
    scratch.write("a.wav", wav(100));
    for (out, flag, is_repeated) in [("same", "", true), ("new", "--cold", false)] {
        let server = transcriber();
        scratch.call(&format!("run {} --model m --audio a.wav -n 2 {flag} --out {out}", server.url)).exits(0);
        let [first, second] = [0, 1].map(|index| server.measured()[index].other_body.clone());
        assert!(first.len() == second.len() && first.iter().zip(&second).all(|(a, b)| a ^ b <= 1));
        assert_eq!(
            (first == second, warnings(&scratch.stage(out)).contains(&"repeated_prompts")),
            (is_repeated, is_repeated)
        );
    }
}

#[test]
fn two_transcribers_are_compared_and_their_streams_are_timed() {
    let scratch = Scratch::new();
    scratch.write("a.wav", wav(2000));
    let (fast, slow) = (scratch.sim("--instant --itl 2ms"), scratch.sim("--instant --itl 40ms"));
    scratch
        .call(&format!("versus {} {} --audio a.wav --cold -c 2 -n 40 --out r", slow.url, fast.url))
        .exits(0);
    let summary = scratch.json("r/summary.json");
    assert_eq!(summary["versus"]["best"], fast.url);
    let stage = &summary["stages"][0];
    assert_eq!(
        (&stage["ttft_ms"]["count"], &stage["output_tokens"]["mean"]),
        (&stage["e2e_ms"]["count"], &json!(6.0))
    );
}

#[test]
fn what_cannot_be_sent_as_audio_is_refused_before_any_request() {
    let scratch = Scratch::new();
    std::fs::create_dir(scratch.path("none")).unwrap();
    for (name, bytes) in [
        ("a.wav", wav(10)),
        ("silent.wav", wav(0)),
        ("cut.wav", wav(10)[..30].into()),
        ("text.mp3", "Hi".into()),
    ] {
        scratch.write(name, bytes);
    }
    for (flags, cause) in [
        ("--api transcription", "--audio"),
        ("--audio none", "holds no WAV"),
        ("--audio gone.wav", "gone.wav"),
        ("--audio silent.wav", "no audio"),
        ("--audio cut.wav", "cut.wav: it cannot be read"),
        ("--audio text.mp3", "text.mp3: it cannot be read"),
        ("--audio a.wav --api chat", "--api transcription"),
        ("--audio a.wav --input-tokens 9", "goes with no lengths"),
        ("--audio a.wav --slo underrun.p50<1s", "only speech"),
        ("--voice v --api chat", "--api speech"),
        ("--voice v --slo ttft.p50<1s", "first_audio"),
    ] {
        scratch.call(&format!("run 127.0.0.1:{} {flags}", crate::support::free_port())).exits(2).says(cause);
    }
}
