//! The errors of discovery, each with advice on what to try.

use std::time::Duration;

use net::{Endpoint, ServerClient};
use record::Target;

use super::result::Discovery;

/// The reason why discovery failed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DiscoveryErrorKind {
    /// Nothing accepts connections at the address.
    NoConnection,
    UnknownHost,
    /// The server's TLS certificate is not trusted.
    Certificate,
    /// HTTP where HTTPS is spoken, or the reverse.
    WrongScheme,
    /// The server accepts connections, but does not answer in HTTP.
    NoHttp,
    /// The model list answers 401 or 403.
    KeyRefused,
    /// A proxy answers 407.
    ProxyRefused,
    /// The request for the model list times out, breaks off, or gets a server error.
    ListFailed,
    /// The server, or a gateway before it, answers that it is not ready.
    Loading,
    /// The wait was cut short by the user.
    Interrupted,
}

impl DiscoveryErrorKind {
    /// Whether waiting may help. That includes an unknown host: a name in a cluster or a compose file resolves only
    /// once its service is up.
    pub(super) fn is_transient(self) -> bool {
        matches!(
            self,
            Self::NoConnection | Self::UnknownHost | Self::NoHttp | Self::Loading | Self::ListFailed
        )
    }

    fn advice(self, server: &ServerClient) -> &'static str {
        let has_key =
            ["authorization", "x-api-key", "api-key"].iter().any(|&name| server.headers.contains_key(name));
        match self {
            Self::NoConnection => "Check that the server is running, and its host and port.",
            Self::UnknownHost => "Check the host's name.",
            Self::Certificate => {
                "Name the server's certificate or its issuer with --ca-file, or skip the check with --insecure."
            }
            Self::WrongScheme if server.endpoint.is_tls() => "Start the URL with http://.",
            Self::WrongScheme => "Start the URL with https://.",
            Self::NoHttp => "Check the port, and that the server behind it has started.",
            Self::KeyRefused if has_key => "Check the key in --api-key or the environment.",
            Self::KeyRefused => "Give a key with --api-key or TOKOMETER_API_KEY.",
            Self::ProxyRefused => {
                "Give the proxy's URL as http://USER:PASSWORD@HOST:PORT, or add the server to NO_PROXY."
            }
            Self::ListFailed => {
                "Check the server's log. To measure it without the list, use `run --model NAME`."
            }
            Self::Loading | Self::Interrupted => "",
        }
    }
}

/// Why a server could not be discovered. The message may quote the server, and so may contain an API key.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
pub struct DiscoveryError {
    pub kind: DiscoveryErrorKind,
    /// What is known of the server, if it may still serve inference requests.
    partial_target: Option<Box<Target>>,
    message: String,
}

impl DiscoveryError {
    pub(super) fn new(kind: DiscoveryErrorKind, server: &ServerClient, what: String) -> Self {
        let partial_target = (kind == DiscoveryErrorKind::NoHttp).then(Box::default);
        Self {
            kind,
            partial_target,
            message: format!("{what}\n{}", kind.advice(server)).trim_end().to_owned(),
        }
    }

    /// Attaches what was learned about the server before the error.
    pub(super) fn with_partial_target(self, target: Target) -> Self {
        Self { partial_target: Some(Box::new(target)), ..self }
    }

    /// Turns the error into a note if inference requests may still work, as when a key is valid for chat but not for
    /// the model list. A run that names its model can then go on, and its preflight requests will show whether they
    /// do.
    pub fn downgrade_to_note(self) -> Result<Discovery, Self> {
        let Some(target) = self.partial_target else { return Err(self) };
        let notes = self.message.lines().take(1).map(str::to_owned).collect();
        Ok(Discovery {
            target: *target,
            notes,
            asks_for_key: self.kind == DiscoveryErrorKind::KeyRefused,
            maybe_starting: false,
        })
    }

    pub(super) fn interrupted(endpoint: &Endpoint) -> Self {
        let message = format!("interrupted while waiting for {endpoint}");
        Self { kind: DiscoveryErrorKind::Interrupted, partial_target: None, message }
    }

    /// Adds that `wait` ran out, or suggests `--wait` if it could have helped.
    pub(super) fn after_waiting(mut self, wait: Duration) -> Self {
        if self.kind.is_transient() && !wait.is_zero() {
            self.message += &format!("\nIt did not come up within {wait:?}.");
            // A server with a broken model list may still answer inference requests.
            self.partial_target = self.partial_target.filter(|_| self.kind == DiscoveryErrorKind::ListFailed);
        } else if matches!(
            self.kind,
            DiscoveryErrorKind::NoConnection
                | DiscoveryErrorKind::NoHttp
                | DiscoveryErrorKind::Loading
                | DiscoveryErrorKind::ListFailed
        ) {
            self.message += "\nTo wait for a server that is starting, add --wait 5m.";
        }
        self
    }
}
