//! An error about a flag does not repeat a key, nor pass on a control character.

use crate::support::Scratch;

#[test]
fn a_mistake_in_a_flag_does_not_show_the_key_beside_it() {
    let scratch = Scratch::new();
    scratch.write("bad.toml", r#"extra-body = '{"api_key": "hushhush",}'"#);
    for (line, cause) in [
        (r#"run 127.0.0.1:1 --extra-body '{"api_key": "hushhush"'"#, "expected a JSON object"),
        (r#"run 127.0.0.1:1 --extra-body='"hushhush"'"#, "expected a JSON object"),
        (r#"run 127.0.0.1:1 --extra-body '{"key": "hushhush", "stream": false}'"#, "--no-stream"),
        ("run 127.0.0.1:1 bad.toml", "bad.toml:1"),
        ("run 127.0.0.1:1 -H X-Api-Key: hushhush", "in quotes"),
        ("run 127.0.0.1:1 -H Authorization:Bearer hushhush", "in quotes"),
        ("probe 127.0.0.1:1 -H X-Api-Key: hushhush", "unexpected argument"),
        ("run 127.0.0.1:1 sk-hushhush-1", "stands where a URL should"),
        ("run 127.0.0.1:1 --seed sk-hushhush-1", "--seed"),
        ("probe 127.0.0.1:1 http://user:hushhush@127.0.0.1:2", "unexpected argument"),
    ] {
        let output = scratch.call(line).exits(2).says(cause);
        assert!(!output.stderr.contains("hushhush"), "{line}: {}", output.stderr);
    }
}

#[test]
fn control_characters_are_spelled_out_in_flag_errors_and_json() {
    const STEERING: [char; 2] = ['\u{9b}', '\u{202e}'];
    let (scratch, text) = (Scratch::new(), String::from_iter(STEERING));
    let error =
        scratch.call(&format!("run 127.0.0.1:1 --concurrency a{text}")).exits(2).says("--concurrency");
    let sim = scratch.sim(&format!("--instant --model m{text}"));
    let probed = scratch.call(&format!("probe {} --json", sim.url)).exits(0).stdout;
    scratch.call(&format!("run {} --requests 1 --out r", sim.url)).exits(0);
    let reported = scratch.call("report r --format json").exits(0).stdout;
    for output in [&error.stderr, &probed, &reported, &scratch.read("r/summary.json")] {
        assert!(!output.contains(STEERING), "{output:?}");
    }
    assert_eq!(
        serde_json::from_str::<serde_json::Value>(&probed).unwrap()["models"][0]["id"],
        format!("m{text}")
    );
}
