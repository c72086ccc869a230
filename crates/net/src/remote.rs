//! A server together with the credentials that belong to it.

use http::HeaderMap;

use crate::{Call, Endpoint, Reply, SideClient, SideError};

/// The way to a server for side traffic.
#[derive(Clone)]
pub struct Remote {
    pub endpoint: Endpoint,
    /// The user's key and extra headers.
    pub headers: HeaderMap,
    pub client: SideClient,
}

impl Remote {
    /// Sends `call`. The server's headers go with it only to the server's own host, on any port,
    /// and never from HTTPS down to HTTP. The call's own headers win.
    pub fn send(&self, mut call: Call) -> Result<Reply, SideError> {
        if Endpoint::parse(&call.url).is_ok_and(|to| may_receive_credentials(&self.endpoint, &to)) {
            let call_headers = std::mem::replace(&mut call.headers, self.headers.clone());
            call.headers.extend(call_headers);
        }
        self.client.send(call)
    }
}

fn may_receive_credentials(server: &Endpoint, other: &Endpoint) -> bool {
    other.host() == server.host() && (other.is_tls() || !server.is_tls())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_stays_with_its_host_and_its_encryption() {
        let trusted = |url| {
            may_receive_credentials(
                &Endpoint::parse("https://gpu:1025").unwrap(),
                &Endpoint::parse(url).unwrap(),
            )
        };
        assert!(trusted("https://gpu:1026/info"));
        assert!(!trusted("http://gpu:1026/info"));
        assert!(!trusted("https://other:1025/info"));
    }
}
