//! HTTPS, and HTTP/2 within it.

use std::sync::Arc;

use tokometer_sim::{Config, Costs, TlsConfig};

use crate::support::*;

fn self_signed(folder: &tempfile::TempDir) -> TlsConfig {
    let made = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    let (certificate, key) = (folder.path().join("cert.pem"), folder.path().join("key.pem"));
    std::fs::write(&certificate, made.cert.pem()).unwrap();
    std::fs::write(&key, made.signing_key.serialize_pem()).unwrap();
    TlsConfig { certificate, key, max_streams: 7 }
}

fn https_sim(config: Config) -> Sim {
    Sim::new(Config { tls: Some(self_signed(&tempfile::tempdir().unwrap())), ..config })
}

fn client(http2: bool) -> Arc<rustls::ClientConfig> {
    Arc::new(net::Tls::new(None, true).unwrap().config(http2))
}

#[test]
fn a_client_without_http2_is_served_over_http1() {
    let sim = https_sim(Config::instant());
    let session = rustls::ClientConnection::new(client(false), "localhost".try_into().unwrap()).unwrap();
    let mut stream = rustls::StreamOwned::new(session, std::net::TcpStream::connect(sim.address()).unwrap());
    std::io::Write::write_all(&mut stream, request("a", &chat(1, 3)).as_bytes()).unwrap();
    assert!(read_until(&mut stream, "[DONE]").starts_with("HTTP/1.1 200 OK"));
}

#[test]
fn a_large_request_is_relayed_whole() {
    let reply = https_sim(Config::instant()).post(CHAT, chat(100_000, 3));
    assert_eq!(events(&reply).last().unwrap()["usage"]["total_tokens"], 100_008);
}

#[tokio::test]
async fn http2_states_its_stream_limit_and_a_reset_stream_frees_its_slot() {
    let config = Config { costs: Costs { decode: TIMEOUT * 2, ..Costs::default() }, ..Config::instant() };
    let sim = std::thread::spawn(|| https_sim(config)).join().unwrap();
    let socket = tokio::net::TcpStream::connect(sim.address()).await.unwrap();
    let connector = tokio_rustls::TlsConnector::from(client(true));
    let stream = connector.connect("localhost".try_into().unwrap(), socket).await.unwrap();
    let (mut sender, connection) = h2::client::handshake(stream).await.unwrap();
    tokio::spawn(connection);

    let head =
        http::Request::post(format!("https://localhost{CHAT}")).header("x-request-id", "a").body(()).unwrap();
    let (response, mut body) = sender.send_request(head, false).unwrap();
    body.send_data(chat(1, 100).to_string().into(), true).unwrap();
    let mut response = response.await.unwrap();
    assert!(response.body_mut().data().await.unwrap().unwrap().starts_with(b"data: "));
    assert_eq!(sender.current_max_send_streams(), 7);

    body.send_reset(h2::Reason::CANCEL);
    let truth = tokio::task::spawn_blocking(move || sim.truth(1).remove(0)).await.unwrap();
    assert_eq!((truth.request_id.as_deref(), truth.outcome.as_str()), (Some("a"), "disconnected"));
}

#[test]
fn a_file_that_holds_no_key_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let tls = self_signed(&folder);
    let tls = Some(TlsConfig { key: tls.certificate.clone(), ..tls });
    let error = tokometer_sim::start(Config { tls, ..Config::instant() }).err().unwrap();
    assert!(error.to_string().contains("cert.pem: holds no private key"), "{error}");
}
