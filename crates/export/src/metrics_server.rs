//! Serves the live metrics over HTTP on a thread of its own, and waits for the scrape of their final values.

use std::convert::Infallible;
use std::io;
use std::net::{SocketAddr, TcpListener};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use http::{Response, StatusCode, header};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use prometheus::{Registry, TextEncoder};

use crate::LiveMetrics;

/// A scraper that has come only once is taken to have the interval that most Prometheus servers have.
const USUAL_INTERVAL: Duration = Duration::from_secs(15);
const MAX_WAIT: Duration = Duration::from_secs(90);
const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// Each connection serves one scrape, and is closed if that takes longer.
const SCRAPE_TIMEOUT: Duration = Duration::from_secs(10);
/// Scrapers must not use up the files that the load needs.
const MAX_CONNECTIONS: usize = 8;

/// It serves until the process ends.
pub struct MetricsServer {
    pub address: SocketAddr,
    scrapes: Arc<Scrapes>,
}

#[derive(Default)]
struct Scrapes(Mutex<Option<LatestScrape>>);

#[derive(Clone, Copy)]
struct LatestScrape {
    read_at: Instant,
    longest_interval: Option<Duration>,
}

impl Scrapes {
    fn latest(&self) -> MutexGuard<'_, Option<LatestScrape>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn add(&self, read_at: Instant) {
        let mut latest = self.latest();
        let longest_interval = latest.and_then(|it| it.longest_interval.max(Some(read_at - it.read_at)));
        *latest = Some(LatestScrape { read_at, longest_interval });
    }
}

impl MetricsServer {
    pub fn start(address: SocketAddr, metrics: &LiveMetrics) -> io::Result<Self> {
        let listener = TcpListener::bind(address)?;
        listener.set_nonblocking(true)?;
        let server = Self { address: listener.local_addr()?, scrapes: Arc::default() };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let listener = runtime.block_on(async { tokio::net::TcpListener::from_std(listener) })?;
        let serving = serve(listener, metrics.registry(), Arc::clone(&server.scrapes));
        std::thread::Builder::new().name("metrics".into()).spawn(move || runtime.block_on(serving))?;
        Ok(server)
    }

    /// How long the next scrape may take to come. `None` if there has never been one.
    pub fn patience(&self) -> Option<Duration> {
        let interval = (*self.scrapes.latest())?.longest_interval.unwrap_or(USUAL_INTERVAL);
        Some((interval.mul_f64(1.5) + Duration::from_secs(1)).min(MAX_WAIT))
    }

    /// Waits until the page as it was at `since`, or a later one, has been delivered. Returns whether it was.
    pub fn wait_for_scrape(
        &self,
        since: Instant,
        patience: Duration,
        is_interrupted: impl Fn() -> bool,
    ) -> bool {
        let is_scraped = || self.scrapes.latest().is_some_and(|scrape| scrape.read_at >= since);
        while !is_scraped() && since.elapsed() < patience && !is_interrupted() {
            std::thread::sleep(POLL_INTERVAL);
        }
        is_scraped()
    }
}

async fn serve(listener: tokio::net::TcpListener, registry: Registry, scrapes: Arc<Scrapes>) {
    let mut connections = tokio::task::JoinSet::new();
    loop {
        if connections.len() >= MAX_CONNECTIONS {
            connections.join_next().await;
        }
        match listener.accept().await {
            Ok((stream, _)) => {
                drop(connections.spawn(answer(stream, registry.clone(), Arc::clone(&scrapes))))
            }
            Err(_) => tokio::time::sleep(POLL_INTERVAL).await,
        }
    }
}

async fn answer(stream: tokio::net::TcpStream, registry: Registry, scrapes: Arc<Scrapes>) {
    let read_at = std::sync::OnceLock::new();
    let service = service_fn(|request| {
        let response = match request.uri().path() {
            "/metrics" => {
                read_at.get_or_init(Instant::now);
                let page = TextEncoder.encode_to_string(&registry.gather()).unwrap_or_default();
                Response::builder().header(header::CONTENT_TYPE, prometheus::TEXT_FORMAT).body(page)
            }
            _ => Response::builder().status(StatusCode::NOT_FOUND).body("The page is /metrics.\n".into()),
        };
        async { Ok::<_, Infallible>(response.unwrap_or_default()) }
    });
    let connection = http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), service);
    if let (Ok(Ok(())), Some(&read_at)) =
        (tokio::time::timeout(SCRAPE_TIMEOUT, connection).await, read_at.get())
    {
        scrapes.add(read_at);
    }
}
