//! The errors of discovery, each with advice on what to try.

use std::time::Duration;

use net::{Endpoint, Remote};
use record::Target;

use super::findings::Findings;

/// The reason why discovery failed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Trouble {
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
    /// The server, or a gateway before it, answers that it is not ready.
    Loading,
    /// The wait was cut short by the user.
    Interrupted,
}

impl Trouble {
    /// Whether waiting may help. That includes an unknown host: a name in a cluster or a compose file resolves only
    /// once its service is up.
    pub(super) fn is_transient(self) -> bool {
        matches!(self, Self::NoConnection | Self::UnknownHost | Self::NoHttp | Self::Loading)
    }

    fn advice(self, remote: &Remote) -> &'static str {
        let has_key =
            ["authorization", "x-api-key", "api-key"].iter().any(|&name| remote.headers.contains_key(name));
        match self {
            Self::NoConnection => "Check that the server is running, and its host and port.",
            Self::UnknownHost => "Check the host's name.",
            Self::Certificate => {
                "Name the server's certificate or its issuer with --ca-file, or skip the check with --insecure."
            }
            Self::WrongScheme if remote.endpoint.is_tls() => "Start the URL with http://.",
            Self::WrongScheme => "Start the URL with https://.",
            Self::NoHttp => "Check the port, and that the server behind it has started.",
            Self::KeyRefused if has_key => "Check the key in --api-key or the environment.",
            Self::KeyRefused => "Give a key with --api-key or TOKOMETER_API_KEY.",
            Self::Loading | Self::Interrupted => "",
        }
    }
}

/// Why a server could not be discovered. The message may quote the server, and so may contain an API key.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
pub struct DiscoveryError {
    pub trouble: Trouble,
    /// What is known of the server, if it may still serve inference requests.
    partial_target: Option<Box<Target>>,
    message: String,
}

impl DiscoveryError {
    pub(super) fn new(trouble: Trouble, remote: &Remote, what: String) -> Self {
        let partial_target = (trouble == Trouble::NoHttp).then(Box::default);
        Self {
            trouble,
            partial_target,
            message: format!("{what}\n{}", trouble.advice(remote)).trim_end().to_owned(),
        }
    }

    /// Attaches what was learned about the server before the error.
    pub(super) fn with_partial_target(self, target: Target) -> Self {
        Self { partial_target: Some(Box::new(target)), ..self }
    }

    /// Turns the error into a note if inference requests may still work, as when a key is valid for chat but not for
    /// the model list. A run that names its model can then go on, and its preflight requests will show whether they
    /// do.
    pub fn set_aside(self) -> Result<Findings, Self> {
        let Some(target) = self.partial_target else { return Err(self) };
        let notes = self.message.lines().take(1).map(str::to_owned).collect();
        Ok(Findings { target: *target, notes, maybe_starting: false })
    }

    pub(super) fn interrupted(endpoint: &Endpoint) -> Self {
        let message = format!("interrupted while waiting for {endpoint}");
        Self { trouble: Trouble::Interrupted, partial_target: None, message }
    }

    /// Adds that `wait` ran out, or suggests `--wait` if it could have helped.
    pub(super) fn after_waiting(mut self, wait: Duration) -> Self {
        if self.trouble.is_transient() && !wait.is_zero() {
            self.message += &format!("\nIt did not come up within {wait:?}.");
            self.partial_target = None;
        } else if matches!(self.trouble, Trouble::NoConnection | Trouble::NoHttp | Trouble::Loading) {
            self.message += "\nTo wait for a server that is starting, add --wait 5m.";
        }
        self
    }
}
