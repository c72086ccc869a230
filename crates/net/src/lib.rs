//! The clock, a precise timer, timestamped sockets, TLS and proxy settings, and an HTTP client for untimed requests.

mod clock;
mod endpoint;
mod http_client;
mod limits;
mod proxy;
mod routes;
mod server_client;
mod socket;
mod timer;
mod tls;

pub use clock::Clock;
pub use endpoint::{Endpoint, KnownRoute, UrlError};
pub use http::{HeaderMap, HeaderName, HeaderValue, Method};
pub use http_client::{HttpClient, HttpError, HttpRequest, Reply};
pub use limits::raise_open_files;
pub use proxy::{Proxies, Proxy};
pub use routes::Routes;
pub use server_client::ServerClient;
pub use socket::{Received, TimestampedReader, configure_socket, connect, has_sent_all, set_quick_acks};
pub use timer::Timer;
pub use tls::{Tls, TlsError};
