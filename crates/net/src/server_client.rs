//! Sends untimed requests with a server's credentials, and keeps those from reaching any other host.

use http::HeaderMap;

use crate::{Endpoint, HttpClient, HttpError, HttpRequest, Reply};

/// An HTTP client together with one server's address and credentials.
#[derive(Clone)]
pub struct ServerClient {
    pub endpoint: Endpoint,
    /// The user's key and extra headers.
    pub headers: HeaderMap,
    pub client: HttpClient,
}

impl ServerClient {
    /// Sends `call`. The server's headers are added only for the server's own host, on any port, and never over HTTP
    /// if the server uses HTTPS. The call's own headers override them.
    pub fn send(&self, mut call: HttpRequest) -> Result<Reply, HttpError> {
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
