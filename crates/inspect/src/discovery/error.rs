//! Tells apart the ways in which a server is out of reach, and says what to try.

use std::net::TcpStream;
use std::time::Duration;

use net::{Call, Endpoint, Proxies, Remote, Reply, SideError};
use record::Target;

use super::Findings;
use super::pages::Pages;
use crate::engines::{Page, Profile};

const SECOND_LOOK: Duration = Duration::from_millis(1500);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Trouble {
    /// Nothing accepts connections at the address.
    NoConnection,
    UnknownHost,
    Certificate,
    /// HTTP where HTTPS is spoken, or the reverse.
    WrongScheme,
    /// It accepts connections, and answers none in HTTP.
    NoHttp,
    KeyRefused,
    Loading,
    /// The wait was cut short by the user.
    Interrupted,
}

impl Trouble {
    /// Whether waiting may help. A name in a cluster or a compose file resolves only once its service is up.
    pub(super) fn may_pass(self) -> bool {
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

/// Why a server could not be discovered. Its text may quote the server, and so a key.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
pub struct DiscoveryError {
    pub trouble: Trouble,
    /// What is known of a server that may serve requests all the same.
    fallback: Option<Box<Target>>,
    message: String,
}

impl DiscoveryError {
    fn new(trouble: Trouble, remote: &Remote, what: String) -> Self {
        let fallback = (trouble == Trouble::NoHttp).then(Box::default);
        Self {
            trouble,
            fallback,
            message: format!("{what}\n{}", trouble.advice(remote)).trim_end().to_owned(),
        }
    }

    /// Turns the error into a note where only the probes may have been refused, as when a key is good for chat
    /// but not for the model list. A run that names its model can then let its trial requests decide.
    pub fn set_aside(self) -> Result<Findings, Self> {
        let Some(target) = self.fallback else { return Err(self) };
        let notes = self.message.lines().take(1).map(str::to_owned).collect();
        Ok(Findings { target: *target, notes, maybe_starting: false })
    }

    pub(super) fn interrupted(endpoint: &Endpoint) -> Self {
        let message = format!("interrupted while waiting for {endpoint}");
        Self { trouble: Trouble::Interrupted, fallback: None, message }
    }

    pub(super) fn after_waiting(mut self, wait: Duration) -> Self {
        if self.trouble.may_pass() && !wait.is_zero() {
            self.message += &format!("\nIt did not come up within {wait:?}.");
            self.fallback = None;
        } else if matches!(self.trouble, Trouble::NoConnection | Trouble::NoHttp | Trouble::Loading) {
            self.message += "\nTo wait for a server that is starting, add --wait 5m.";
        }
        self
    }
}

/// Fails if no HTTP server is there. One that accepts connections and stays silent is there.
pub(super) fn check_reached(pages: &Pages) -> Result<(), DiscoveryError> {
    let (remote, endpoint) = (pages.remote, &pages.remote.endpoint);
    let proxy = Proxies::from_env().before(&endpoint.origin()).ok().flatten();
    let way =
        proxy.as_ref().map(|proxy| format!(" through the proxy {}", proxy.endpoint)).unwrap_or_default();
    let fail = |trouble, cause: &str| {
        Err(DiscoveryError::new(trouble, remote, format!("cannot connect to {endpoint}{way}: {cause}")))
    };
    if !endpoint.is_tls() && pages.replies().any(asks_for_https) {
        return fail(Trouble::WrongScheme, "it speaks HTTPS");
    }
    if pages.outcomes().any(|outcome| matches!(outcome, Ok(_) | Err(SideError::TooLarge(_)))) {
        return Ok(());
    }
    if pages.outcomes().any(|outcome| matches!(outcome, Err(SideError::Timeout(_)))) {
        // A firewall that drops packets also ends in a timeout.
        return match accepts_connections(proxy.as_ref().map_or(endpoint, |proxy| &proxy.endpoint)) {
            Ok(()) => Ok(()),
            Err(error) => fail(connect_trouble(&error.to_string()), &error.to_string()),
        };
    }
    match pages.reply(Page::Models) {
        Some(Err(SideError::Connect(cause))) => match connect_trouble(cause) {
            Trouble::WrongScheme => fail(Trouble::WrongScheme, "it does not speak HTTPS"),
            Trouble::UnknownHost => fail(Trouble::UnknownHost, &format!("the name is not known ({cause})")),
            trouble => fail(trouble, cause),
        },
        _ if !endpoint.is_tls() && speaks_https(remote) => fail(Trouble::WrongScheme, "it speaks HTTPS"),
        Some(Err(error)) => fail(Trouble::NoHttp, &format!("it gives no HTTP answer ({error})")),
        _ => Ok(()),
    }
}

/// Fails if the server refuses the key or is not ready; otherwise hands `target` back.
pub(super) fn check_ready(
    pages: &Pages,
    profile: &Profile,
    target: Target,
) -> Result<Target, DiscoveryError> {
    let with_status =
        |page, statuses: &[u16]| pages.reply(page)?.ok().filter(|reply| statuses.contains(&reply.status));
    let loading = || profile.loading.iter().find_map(|&page| with_status(page, &[503]));
    // A gateway answers 502 or 504 for a server that does not listen yet.
    let no_list = || with_status(Page::Models, &[502, 503, 504]).filter(|_| target.models.is_empty());
    let (trouble, what, reply) = if let Some(reply) = with_status(Page::Models, &[401, 403]) {
        (Trouble::KeyRefused, "refuses access to its model list", reply)
    } else if let Some(reply) = loading().or_else(no_list) {
        (Trouble::Loading, "is still loading or is out of service", reply)
    } else {
        return Ok(target);
    };
    let what = format!("{} {what}: HTTP {}{}", pages.remote.endpoint, reply.status, quote(reply));
    Err(DiscoveryError {
        fallback: Some(Box::new(target)),
        ..DiscoveryError::new(trouble, pages.remote, what)
    })
}

/// The libraries below give a failed connection's cause only as text.
fn connect_trouble(cause: &str) -> Trouble {
    let says = |words: &[&str]| words.iter().any(|word| cause.to_ascii_lowercase().contains(word));
    if says(&["invalid peer certificate"]) {
        Trouble::Certificate
    } else if says(&["corrupt message"]) {
        Trouble::WrongScheme
    } else if says(&["lookup address", "dns error"]) {
        Trouble::UnknownHost
    } else {
        Trouble::NoConnection
    }
}

fn accepts_connections(endpoint: &Endpoint) -> std::io::Result<()> {
    let addresses = endpoint.resolve()?;
    let each = SECOND_LOOK / u32::try_from(addresses.len()).unwrap_or(u32::MAX).max(1);
    let mut outcome = Ok(());
    for address in addresses {
        outcome = TcpStream::connect_timeout(&address, each).map(drop);
        if outcome.is_ok() {
            break;
        }
    }
    outcome
}

/// nginx and Go's server answer plain HTTP on a TLS port with a 400 that says so.
fn asks_for_https(reply: &Reply) -> bool {
    let body = String::from_utf8_lossy(&reply.body);
    reply.status == 400
        && ["HTTPS port", "HTTPS server", "SSL-enabled"].iter().any(|words| body.contains(words))
}

fn speaks_https(remote: &Remote) -> bool {
    let endpoint = &remote.endpoint;
    let authority = endpoint.authority().trim_end_matches(&format!(":{}", endpoint.port()));
    let url = format!("https://{authority}:{}{}", endpoint.port(), endpoint.api_path("/models"));
    match remote.client.send(Call { timeout: SECOND_LOOK, ..Call::get(url) }) {
        Ok(_) => true,
        Err(error) => connect_trouble(&error.to_string()) == Trouble::Certificate,
    }
}

/// The server's own words after a colon, unless they are a gateway's web page.
fn quote(reply: &Reply) -> String {
    let words = protocol::error_words(&reply.body);
    if words.is_empty() || words.starts_with('<') { String::new() } else { format!(": {words}") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_resolvers_words_on_linux_and_macos_mean_an_unknown_host() {
        for cause in ["Name or service not known", "nodename nor servname provided, or not known"] {
            let cause = format!("failed to lookup address information: {cause}");
            assert_eq!(connect_trouble(&cause), Trouble::UnknownHost);
        }
    }
}
