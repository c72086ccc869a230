//! Serves HTTPS and HTTP/2 through a reverse proxy, which relays to the plain HTTP/1.1 server on loopback.

use std::error::Error;
use std::io;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response, Version, header};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::oneshot;
use tokio_rustls::TlsAcceptor;

use crate::TlsConfig;
use crate::errors::with_context;
use crate::request::MAX_BODY_BYTES;

const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);

type BoxError = Box<dyn Error + Send + Sync>;

/// The proxy's thread. It stops when dropped.
pub struct TlsProxy(Option<(oneshot::Sender<()>, JoinHandle<()>)>);

impl TlsProxy {
    pub fn start(tls: &TlsConfig, listener: std::net::TcpListener, backend: SocketAddr) -> io::Result<Self> {
        let acceptor = TlsAcceptor::from(Arc::new(server_config(tls)?));
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let listener = runtime.block_on(async { TcpListener::from_std(listener) })?;
        runtime.spawn(accept(listener, acceptor, backend, tls.max_streams));
        let (stop, stopped) = oneshot::channel();
        let thread = thread::Builder::new().name("sim-tls".into()).spawn(move || {
            runtime.block_on(stopped).ok();
        })?;
        Ok(Self(Some((stop, thread))))
    }
}

impl Drop for TlsProxy {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.0.take() {
            drop(stop);
            thread.join().ok();
        }
    }
}

fn server_config(tls: &TlsConfig) -> io::Result<ServerConfig> {
    let chain = read_pem(&tls.certificate, "certificate", |pem| {
        CertificateDer::pem_slice_iter(pem)
            .collect::<Result<Vec<_>, _>>()
            .ok()
            .filter(|chain| !chain.is_empty())
    })?;
    let key = read_pem(&tls.key, "private key", |pem| PrivateKeyDer::from_pem_slice(pem).ok())?;
    #[allow(deprecated, reason = "the client uses ring too, which spares every install a long C build")]
    let provider = rustls::crypto::ring::default_provider();
    let mut config = ServerConfig::builder_with_provider(Arc::new(provider))
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key))
        .map_err(|error| {
            let (certificate, key) = (tls.certificate.display(), tls.key.display());
            io::Error::other(format!("{certificate} and {key} are not a certificate and its key: {error}"))
        })?;
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Ok(config)
}

fn read_pem<T>(path: &Path, what: &str, parse: impl Fn(&[u8]) -> Option<T>) -> io::Result<T> {
    let read = std::fs::read(path).and_then(|bytes| {
        let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
        parse(text).ok_or_else(|| {
            io::Error::other(format!("holds no {what}; expected PEM, saved as ASCII or UTF-8"))
        })
    });
    read.map_err(|error| with_context(path.display(), error))
}

async fn accept(listener: TcpListener, acceptor: TlsAcceptor, backend: SocketAddr, max_streams: u32) {
    loop {
        match listener.accept().await {
            Ok((socket, _)) => drop(tokio::spawn(serve(socket, acceptor.clone(), backend, max_streams))),
            // The likely cause is the limit on open files, which lasts until some connection closes.
            Err(_) => tokio::time::sleep(ACCEPT_RETRY_DELAY).await,
        }
    }
}

async fn serve(
    socket: TcpStream,
    acceptor: TlsAcceptor,
    backend: SocketAddr,
    max_streams: u32,
) -> Result<(), BoxError> {
    socket.set_nodelay(true)?;
    let mut stream = acceptor.accept(socket).await?;
    if stream.get_ref().1.alpn_protocol() == Some(b"h2") {
        hyper::server::conn::http2::Builder::new(TokioExecutor::new())
            .max_concurrent_streams(max_streams)
            .serve_connection(TokioIo::new(stream), service_fn(move |request| relay(request, backend)))
            .await?;
    } else {
        tokio::io::copy_bidirectional(&mut stream, &mut connect(backend).await?).await?;
    }
    Ok(())
}

/// Gives an HTTP/2 stream a connection of its own, so that resetting either ends the other.
async fn relay(request: Request<Incoming>, backend: SocketAddr) -> Result<Response<Incoming>, BoxError> {
    let (mut head, body) = request.into_parts();
    let body: Bytes = Limited::new(body, MAX_BODY_BYTES).collect().await?.to_bytes();
    head.uri = head.uri.path().parse()?;
    head.version = Version::HTTP_11;
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(connect(backend).await?)).await?;
    tokio::spawn(connection);
    let mut response = sender.send_request(Request::from_parts(head, Full::new(body))).await?;
    response.headers_mut().remove(header::TRANSFER_ENCODING);
    Ok(response)
}

async fn connect(backend: SocketAddr) -> io::Result<TcpStream> {
    let socket = TcpStream::connect(backend).await?;
    socket.set_nodelay(true)?;
    Ok(socket)
}
