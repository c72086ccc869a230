//! Servers that are absent, refuse the key, are still loading, hang, or send odd replies.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::time::Duration;

use net::{HttpClient, Proxies, ServerClient, Tls};
use record::{Engine, Target};
use serde_json::json;
use stub::{ClosedPort, Reply, listen, serve};
use tokometer_inspect::discovery::{
    DiscoveryError, DiscoveryErrorKind, discover, discover_with_notes, discover_within,
};

use crate::support::{Stub, key_facts, remote};

const MODELS: &str = r#"{"data": [{"id": "m", "owned_by": "vllm"}]}"#;
const LONG_WAIT: Duration = Duration::from_secs(600);
static NOT_INTERRUPTED: AtomicBool = AtomicBool::new(false);

/// Asserts that discovery fails in this way, with all of `words` in its message.
#[track_caller]
fn fails(remote: &ServerClient, kind: DiscoveryErrorKind, words: &[&str]) -> DiscoveryError {
    let error = discover(remote, None).unwrap_err();
    assert_eq!(error.kind, kind, "{error}");
    assert!(words.iter().all(|word| error.to_string().contains(word)), "{error}");
    error
}

/// Starts an HTTPS server with a self-signed certificate.
fn https_port() -> u16 {
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let key = identity.signing_key.serialize_der().try_into().unwrap();
    let provider = Tls::new(None, false).unwrap().config(false).crypto_provider().clone();
    let config = rustls::ServerConfig::builder_with_provider(provider);
    let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let config = Arc::new(config.with_single_cert(vec![identity.cert.der().clone()], key).unwrap());
    listen(move |socket| {
        let session = rustls::ServerConnection::new(config.clone()).unwrap();
        serve(rustls::StreamOwned::new(session, socket), |_, stream| Reply::ok(MODELS).send(stream));
    })
    .port()
}

#[test]
fn a_closed_port_is_named_with_what_to_try() {
    let closed = ClosedPort::reserve();
    let url = closed.address.to_string();
    let error =
        fails(&remote(&url), DiscoveryErrorKind::NoConnection, &[&url, "refused", "running", "--wait"]);
    assert!(error.downgrade_to_note().is_err());
}

#[test]
fn an_untrusted_certificate_names_both_remedies() {
    let mut remote = remote(&format!("https://127.0.0.1:{}", https_port()));
    fails(&remote, DiscoveryErrorKind::Certificate, &["--ca-file", "--insecure"]);
    remote.client = HttpClient::new(&Tls::new(None, true).unwrap(), Proxies::none()).unwrap();
    assert_eq!(discover(&remote, None).unwrap().engine, Engine::Vllm);
}

#[test]
fn the_wrong_scheme_is_named_in_either_direction() {
    fails(
        &remote(&format!("http://127.0.0.1:{}", https_port())),
        DiscoveryErrorKind::WrongScheme,
        &["with https://"],
    );
    let nginx = Stub::new(|_| Reply::new(400, "<html>The plain HTTP request was sent to HTTPS port</html>"));
    fails(&nginx.remote, DiscoveryErrorKind::WrongScheme, &["with https://"]);
    let secure = format!("https://{}", nginx.remote.endpoint.authority());
    fails(&remote(&secure), DiscoveryErrorKind::WrongScheme, &["with http://"]);
}

#[test]
fn a_port_that_hangs_up_is_no_http_server() {
    fails(&remote(&listen(drop).to_string()), DiscoveryErrorKind::NoHttp, &["no HTTP answer"]);
}

#[test]
fn a_refused_key_comes_with_the_servers_words() {
    for (code, body) in [
        (401, json!({"error": {"message": "key is wrong"}}).to_string()),
        (401, json!({"error": "key is wrong"}).to_string()),
        (403, json!({"detail": "key is wrong"}).to_string()),
        (403, "key is\nwrong\n".to_owned()),
    ] {
        let mut stub = Stub::routes([("GET /v1/models", Reply::new(code, body))]);
        let error = fails(
            &stub.remote,
            DiscoveryErrorKind::KeyRefused,
            &[&format!("{code}: key is wrong\n"), "Give a key"],
        );
        assert!(error.downgrade_to_note().unwrap().notes[0].ends_with("key is wrong"));
        stub.remote.headers.insert("authorization", "Bearer k".parse().unwrap());
        fails(&stub.remote, DiscoveryErrorKind::KeyRefused, &["Check the key"]);
    }
}

#[test]
fn a_refusal_of_other_routes_is_no_error() {
    for code in [401, 403, 500, 503] {
        let stub = Stub::new(move |request| {
            if request.line() == "GET /v1/models" { Reply::ok(MODELS) } else { Reply::new(code, "") }
        });
        assert_eq!(key_facts(&stub.discover()), json!(["vllm", null, [["m", null, null]]]));
    }
}

#[test]
fn a_loading_server_says_so_even_where_it_lists_its_model() {
    let loading = Reply::new(503, json!({"error": {"code": 503, "message": "Loading model"}}));
    let listed = Reply::ok(json!({"data": [{"id": "m", "owned_by": "llamacpp"}]}));
    for list in [loading.clone(), listed] {
        let stub = Stub::routes([("GET /v1/models", list), ("GET /props", loading.clone())]);
        fails(&stub.remote, DiscoveryErrorKind::Loading, &["503: Loading model", "--wait"]);
    }
}

#[test]
fn waiting_outlasts_a_gateway_error_the_load_and_an_empty_list() {
    let tries = AtomicU32::new(0);
    let stub = Stub::new(move |request| match request.line().as_str() {
        "GET /live" => Reply::ok(json!({"status": "live"})),
        "GET /v1/models" => match tries.fetch_add(1, Ordering::Relaxed) {
            0 => Reply::new(502, ""),
            1 => Reply::new(503, ""),
            2 => Reply::ok(json!({"data": []})),
            _ => Reply::ok(json!({"data": [{"id": "m"}]})),
        },
        _ => Reply::not_found(),
    });
    let target = discover_within(LONG_WAIT, &NOT_INTERRUPTED, &stub.remote, None).unwrap();
    assert_eq!(key_facts(&target), json!(["dynamo", null, [["m", null, null]]]));
}

#[test]
fn waiting_ends_at_its_deadline_at_a_stop_or_where_it_cannot_help() {
    let loading = Stub::new(|_| Reply::new(503, "")).remote;
    let late = discover_within(Duration::from_millis(200), &NOT_INTERRUPTED, &loading, None).unwrap_err();
    assert!(late.to_string().ends_with("did not come up within 200ms."), "{late}");
    let stopped = discover_within(LONG_WAIT, &AtomicBool::new(true), &loading, None).unwrap_err();
    assert_eq!(stopped.kind, DiscoveryErrorKind::Interrupted);
    let refusing = Stub::new(|_| Reply::new(401, "")).remote;
    assert_eq!(
        discover_within(LONG_WAIT, &NOT_INTERRUPTED, &refusing, None).unwrap_err().kind,
        DiscoveryErrorKind::KeyRefused
    );
    let bare = Stub::routes([]).remote;
    assert_eq!(discover_within(LONG_WAIT, &NOT_INTERRUPTED, &bare, None).unwrap(), Target::default());
}

#[test]
fn a_silent_server_is_an_error_that_a_named_model_turns_into_a_note() {
    let stub = Stub::new(|_| Reply::Hang);
    let error =
        fails(&stub.remote, DiscoveryErrorKind::ListFailed, &["no answer within 3s", "--model", "--wait"]);
    let findings = error.downgrade_to_note().unwrap();
    assert_eq!(findings.target, Target::default());
    assert!(findings.notes[0].ends_with("gave no model list: no answer within 3s"));
}

#[test]
fn a_broken_list_does_not_block_a_named_model_once_the_wait_is_over() {
    let broken = Stub::new(|_| Reply::new(500, "")).remote;
    let error = discover_within(Duration::from_millis(1), &NOT_INTERRUPTED, &broken, None).unwrap_err();
    assert!(error.downgrade_to_note().unwrap().notes[0].ends_with("HTTP 500"));
}

#[test]
fn a_broken_list_is_no_error_if_another_page_names_the_model() {
    let info = Reply::ok(json!({"model_id": "m"}));
    let stub = Stub::routes([("GET /v1/models", Reply::new(500, "")), ("GET /info", info)]);
    assert_eq!(stub.discover().models[0].id, "m");
}

#[test]
fn probes_that_hang_do_not_lose_the_replies_to_the_others() {
    let stub =
        Stub::new(|request| if request.line() == "GET /v1/models" { Reply::ok(MODELS) } else { Reply::Hang });
    assert_eq!(key_facts(&stub.discover()), json!(["vllm", null, [["m", null, null]]]));
}

#[test]
fn a_management_port_without_info_gets_a_note() {
    let (stub, management) =
        (Stub::routes([("GET /v1/models", Reply::ok(MODELS))]), Stub::routes([]).remote.endpoint);
    let findings =
        discover_with_notes(Duration::ZERO, &NOT_INTERRUPTED, &stub.remote, Some(&management)).unwrap();
    assert_eq!(findings.notes, [format!("--management-url {management} gave no /info: HTTP 404")]);
}

#[test]
fn odd_empty_deep_and_huge_replies_give_an_unknown_engine_and_no_error() {
    let odd = r#"{"data": [null, 7, [], {"id": 7}, {"id": ""}], "models": {"a": 1}, "model_id": []}"#;
    let huge = format!("{MODELS}{}", " ".repeat(9 << 20));
    for body in ["", "[]", "{}", "null", "7", "\"text\"", "<html>", odd, &"[".repeat(100_000), &huge] {
        let reply = Reply::ok(body);
        assert_eq!(Stub::new(move |_| reply.clone()).discover(), Target::default(), "{body:.80}");
    }
}

#[test]
fn lists_in_other_shapes_are_read() {
    let with_bom = "\u{feff}{\"data\": [{\"id\": \"m\"}, {\"id\": \"m\"}]}";
    for body in [r#"[{"id": "m"}]"#, r#"{"data": ["m"]}"#, r#"{"models": [{"name": "m"}]}"#, with_bom] {
        let target = Stub::routes([("GET /v1/models", Reply::ok(body))]).discover();
        assert_eq!(key_facts(&target), json!(["unknown", null, [["m", null, null]]]), "{body}");
    }
}

#[test]
fn metadata_that_would_bloat_results_or_make_them_unreadable_is_left_out() {
    let deep = (0..120).fold(json!(1), |inner, _| json!([inner]));
    let meta = json!({"deep": deep, "long": "x".repeat(100_000), "kept": 1});
    let stub = Stub::routes([("GET /v1/models", Reply::ok(json!({"data": [{"id": "m", "meta": meta}]})))]);
    assert_eq!(json!(stub.discover().models[0].meta), json!({"kept": 1}));
}
