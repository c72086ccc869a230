//! The clock, a precise timer, timestamped sockets, TLS and proxy settings, and the client for side traffic.

mod clock;
mod endpoint;
mod limits;
mod proxy;
mod remote;
mod side;
mod socket;
mod timer;
mod tls;

pub use clock::Clock;
pub use endpoint::{Endpoint, KnownRoute, UrlError};
pub use http::{HeaderMap, HeaderName, HeaderValue, Method};
pub use limits::raise_open_files;
pub use proxy::{Proxies, Proxy};
pub use remote::Remote;
pub use side::{Call, Reply, SideClient, SideError};
pub use socket::{Received, Receiver, connect, prepare, set_quick_acks};
pub use timer::Timer;
pub use tls::{Tls, TlsError};
