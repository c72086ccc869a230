//! Scenario files, and repeating a saved run.

use serde_json::json;

use crate::support::Scratch;

#[test]
fn flags_override_the_file_and_the_saved_run_repeats_with_a_new_salt() {
    let scratch = Scratch::new();
    let sim = scratch.sim("--instant");
    let text = format!(
        "\u{feff}url = '{}'\r\nconcurrency = [1, 2]\r\nrequests = 6\r\ninput_tokens = '20..60'\r\nOutput-Tokens = 9\r\n\
         [tags]\r\nteam = 'a'\r\nversion = 1\r\n[extra-body]\r\ntop_k = 3\r\n",
        sim.url
    );
    scratch.write("s.toml", text);
    scratch.call("run s.toml --rate 100 --tag version=2 --out first").exits(0);
    scratch.call("run first --out second").exits(0);

    let [first, second] = ["first", "second"].map(|run| scratch.stage(run));
    assert_eq!((&first["load"]["rate"], &first["total_output_tokens"]), (&json!(100.0), &json!(54)));
    assert_eq!((&second["load"], &second["requests"]), (&first["load"], &first["requests"]));
    let [first, second] = ["first", "second"].map(|run| scratch.json(&format!("{run}/run.json")));
    assert_eq!(second["tags"], json!({"team": "a", "version": "2"}));
    assert_ne!(first["salt"], second["salt"]);
}

#[test]
fn a_mix_is_reported_by_class_and_its_files_lie_beside_the_scenario() {
    let scratch = Scratch::new();
    let sim = scratch.sim("--instant");
    std::fs::create_dir(scratch.path("plans")).unwrap();
    scratch.write("plans/prompts.txt", "One?\nTwo?\n");
    let mix = "output-tokens = 10\n[[mix]]\nname = 'long'\nweight = 3\noutput-tokens = 20\n\
               [[mix]]\nname = 'own'\nworkload = 'prompts.txt'\n";
    scratch.write("plans/s.toml", mix);
    scratch.call(&format!("run {} --scenario plans/s.toml -c 4 -n 200 --out r", sim.url)).exits(0);
    scratch.call("run r/run.json --out again").exits(0);

    let stage = scratch.stage("again");
    let [long, own] = [0, 1].map(|class| stage["by_class"][class]["requests"]["ok"].as_u64().unwrap());
    assert_eq!(scratch.stage("r")["by_class"][0]["requests"]["ok"], long, "the seed fixes each class");
    // Four standard deviations around three quarters of 200.
    assert!((125..=175).contains(&long) && long + own == 200, "{long}");
    assert_eq!(stage["total_output_tokens"], 20 * long + 10 * own);
}

#[test]
fn a_bad_line_is_named_with_what_to_try() {
    let scratch = Scratch::new();
    for (text, words) in [
        ("\nconcurency = 2", "s.toml:2: concurency: unknown key; did you mean concurrency?"),
        ("seed = 1\n\nduration = 30", "s.toml:3: duration: "),
        ("insecure = 'yes'", "s.toml:1: insecure: expected true or false"),
        ("requests = [1, 2]", "not a list"),
        ("[[mix]]\nwieght = 2", "s.toml:2: wieght: unknown key; did you mean weight?"),
        ("seed = 1\nrate = ", "s.toml:2: "),
    ] {
        scratch.write("s.toml", text);
        scratch.call("run localhost:1 s.toml").exits(2).says(words);
    }
}

#[test]
fn only_a_prompt_outside_a_mix_is_tried_out_a_few_times() {
    let scratch = Scratch::new();
    scratch.write("outside.toml", "prompt = 'Hi'\n[[mix]]\nname = 'a'\n[[mix]]\nname = 'b'");
    scratch.write("inside.toml", "[[mix]]\nprompt = 'Hi'");
    scratch
        .call("run 127.0.0.1:1 outside.toml --dry-run")
        .exits(0)
        .says(": 3 requests")
        .says("end by themselves");
    scratch.call("run 127.0.0.1:1 inside.toml --dry-run").exits(0).says("concurrency 16");
}
