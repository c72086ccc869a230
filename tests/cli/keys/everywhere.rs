//! Puts a key in every place where one can be given, has the server echo each in every place and spelling, and then
//! searches every output and every decoded file.

use std::fmt::Write;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::json;
use stub::{Reply, Request, Server};

use crate::scripted::{final_events, is_preflight_id, token_event};
use crate::support::{Output, Scratch};

/// How many places [`settings`] puts a key in, with the one for `--api-key` or its variable.
const PLACES: usize = 17;
/// The places where the server echoes a key. It echoes the first six in replies to the load.
const ECHOES: [&str; 9] = [
    "refusal",
    "streamerror",
    "finishreason",
    "replyid",
    "redirect",
    "nothttp",
    "modelmeta",
    "label",
    "preflight",
];
const LOAD_ECHOES: usize = 6;
/// It is echoed beside the keys and is no secret, so the search must find it.
const DECOY: &str = "decoy";

const SPELLINGS: [fn(&str) -> String; 8] = [
    str::to_owned,
    |key| escape(key, |c| format!("%{:02X}", c as u8)),
    |key| escape(key, |c| format!("%25{:02x}", c as u8)),
    |key| escape(key, |c| format!("\\u{:04x}", c as u8)),
    |key| escape(key, |c| format!("&#{};", c as u8)),
    |key| key.replace('/', "\\/"),
    |key| key.replace('+', " "),
    |key| json!(json!(key).to_string()).to_string(),
];

fn escape(key: &str, spell: fn(char) -> String) -> String {
    key.chars().map(|c| if c.is_ascii_alphanumeric() { c.to_string() } else { spell(c) }).collect()
}

/// Two random words with punctuation between them. Neither is long enough to give the key away by its look, so it
/// must be known from where it was given. The search is for each word, which no spelling changes.
struct Key {
    words: [String; 2],
    text: String,
}

impl Key {
    fn new(state: &mut u64) -> Self {
        let mut pick = |from: &[u8], count| -> String {
            let mut next = || {
                *state =
                    state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
                char::from(from[(*state >> 33) as usize % from.len()])
            };
            (0..count).map(|_| next()).collect()
        };
        let words = [(); 2].map(|()| pick(b"ghjkmnpqstvwyzGHJKMNPQSTVWYZ", 9));
        let text = format!("{}/+{}{}", words[0], pick(br#"/+=&"\<>%_-.~@#?"#, 2), words[1]);
        Self { words, text }
    }
}

/// Flags and their values that give each of `keys` but the first in a place of its own.
fn settings(address: &str, keys: &[Key]) -> Vec<(&'static str, String)> {
    let (key, in_url) = (|index: usize| &keys[index].text, |index: usize| SPELLINGS[1](&keys[index].text));
    let body = json!({
        "api_key": key(1),
        "litellm_key": key(2),
        "extra_headers": {"X-Auth": format!("Bearer {}", key(3))},
        "vertex_credentials": json!({"private_key": key(4)}).to_string(),
        "data_sources": [{"parameters": {"authentication": {"connection": key(5)}, "awsSecret": key(6)}}],
        "api_base": format!("https://user:{}@llm.invalid/v1", in_url(7)),
        "hf_token": "ESCAPED",
    });
    vec![
        ("url", format!("http://user:{}@{address}/v1?api-key={}&{}", in_url(9), in_url(10), in_url(11))),
        ("extra-body", body.to_string().replace("ESCAPED", &SPELLINGS[3](key(8)))),
        ("header", format!("X-Api-Key: {}", key(12))),
        ("header", format!("Proxy-Authorization: Bearer {}", key(13))),
        ("header", format!("Cookie: theme=dark; session={}", key(14))),
        ("metrics-url", format!("http://{address}/gpu?token={}", in_url(15))),
        ("management-url", format!("http://admin:{}@{address}", in_url(16))),
    ]
}

/// Serves the model `echo`, and refuses the preflight requests of any other by echoing `echoed[N]` for a model `N`.
fn echoing_server(echoed: Vec<String>) -> Server {
    let count = AtomicUsize::new(0);
    Server::raw(move |request: &Request, socket| {
        let at =
            |echo: &str, text: &str| if text == DECOY { format!("{DECOY}{echo}") } else { text.to_owned() };
        let all = |echo| echoed.iter().map(|text| at(echo, text)).collect::<Vec<_>>();
        let stream = |event: serde_json::Value| format!("{}data: {event}\n\ndata: [DONE]\n\n", token_event());
        let path = request.target.split('?').next().unwrap_or_default();
        let reply = if path == "/v1/models" {
            let numbered = (0..echoed.len()).map(|index| json!({"id": index.to_string()}));
            let described = json!({"id": "echo", "meta": {"settings": all("modelmeta")}});
            Reply::ok(json!({"data": numbered.chain([described]).collect::<Vec<_>>()}))
        } else if path == "/gpu" {
            let line = |text: &String| format!("spend{{key={}}} 1\n", json!(text));
            Reply::ok(all("label").iter().map(line).collect::<String>())
        } else if request.method == "GET" {
            Reply::not_found()
        } else if let Some(index) =
            request.body["model"].as_str().and_then(|model| model.parse::<usize>().ok())
        {
            Reply::new(404, json!({"error": {"message": at("preflight", &echoed[index])}}))
        } else if request.header("x-request-id").is_some_and(is_preflight_id) {
            Reply::ok(token_event() + &final_events())
        } else {
            let index = count.fetch_add(1, Ordering::SeqCst);
            let echo = ECHOES[index % LOAD_ECHOES];
            let text = at(echo, &echoed[index / LOAD_ECHOES % echoed.len()]);
            match echo {
                "refusal" => Reply::new(401, format!("bad key {text}")),
                "streamerror" => Reply::ok(stream(json!({"error": {"message": text}}))),
                "finishreason" => {
                    Reply::ok(stream(json!({"choices": [{"delta": {}, "finish_reason": text}]})))
                }
                "replyid" => Reply::ok(stream(
                    json!({"id": text, "choices": [{"delta": {}, "finish_reason": "stop"}]}),
                )),
                "redirect" => Reply::new(302, "").header("location", format!("/login?key={text}")),
                // The message about this reply is cut after 60 characters, which is within most of the keys.
                _ => {
                    stub::write(socket, &format!("{} {text}\r\n", "-".repeat(43)));
                    return false;
                }
            }
        };
        reply.send(socket)
    })
}

/// All that the commands print and save, with the Parquet files decoded.
fn outputs(round: usize, keys: &[Key]) -> String {
    let echoed = keys.iter().map(|key| SPELLINGS[round](&key.text)).chain([DECOY.into()]).collect();
    let (server, scratch) = (echoing_server(echoed), Scratch::new());
    let mut settings = settings(server.url.trim_start_matches("http://"), keys);
    settings.push(("api-key", keys[0].text.clone()));
    let quoted = |text: &str| shlex::try_quote(text).unwrap().into_owned();
    let flags: Vec<String> =
        settings.iter().map(|(flag, value)| format!("--{flag} {}", quoted(value))).collect();
    let in_file = |flag: &str| {
        let values: Vec<_> =
            settings.iter().filter(|(own, _)| *own == flag).map(|(_, value)| value).collect();
        format!("{flag} = {}\n", if let [one] = values[..] { json!(one) } else { json!(values) })
    };
    let file_keys = ["url", "extra-body", "header", "metrics-url", "management-url", "api-key"];
    scratch.write("keys.toml", file_keys.map(in_file).concat() + "concurrency = 2\nrequests = 4\n");

    let given = if round.is_multiple_of(2) { flags.join(" ") } else { "keys.toml".into() };
    let requests = LOAD_ECHOES * (PLACES + 1);
    let calls = [
        (
            format!("run {given} --model '*' --concurrency 1 --requests {requests} --input-tokens 8 --out r"),
            1,
        ),
        (format!("run {given} --dry-run"), 0),
        ("report r --format markdown".into(), 0),
        ("collect r --out all.csv".into(), 0),
        ("job kubernetes keys.toml --shards 2 --out s3://bucket/r --image image".into(), 0),
    ];
    let mut all = String::new();
    for (line, code) in calls {
        let Output { stdout, stderr, .. } = scratch.call(&line).exits(code);
        all += &(stdout + &stderr);
    }
    for file in ["r/run.json", "r/summary.json", "r/report.html", "all.csv"] {
        all += &scratch.read(file);
    }
    let mut records = store::Records::open(&scratch.path("r")).unwrap();
    while let Some(entry) = records.next_entry().unwrap() {
        writeln!(all, "{entry:?}").unwrap();
    }
    all
}

#[test]
fn no_key_is_in_any_output_however_it_is_given_or_echoed() {
    const { assert!(PLACES * SPELLINGS.len() * ECHOES.len() >= 1000) };
    let mut seed = 13;
    for round in 0..SPELLINGS.len() {
        let keys = [(); PLACES].map(|()| Key::new(&mut seed));
        let all = outputs(round, &keys);
        for echo in ECHOES {
            assert!(
                all.contains(&format!("{DECOY}{echo}")),
                "the search would not find a key echoed in {echo}"
            );
        }
        for (place, key) in keys.iter().enumerate() {
            if let Some(at) = key.words.iter().find_map(|word| all.find(word)) {
                let around =
                    &all[all.floor_char_boundary(at.saturating_sub(150))..all.ceil_char_boundary(at + 80)];
                panic!("key {place} in spelling {round} is in: {around}");
            }
        }
    }
}
