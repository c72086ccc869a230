//! Clock, timer, timestamped sockets, TLS, proxies and the client for side traffic.
