//! Checks that a server is reachable and ready, and finds the cause if it is not.

use std::net::TcpStream;
use std::time::Duration;

use net::{Endpoint, HttpError, HttpRequest, Proxies, Reply, ServerClient};
use record::Target;

use super::error::{DiscoveryError, DiscoveryErrorKind};
use super::pages::Pages;
use crate::engines::{Page, Profile};

/// For an extra connection that is made only to find out why the first requests failed.
const DIAGNOSIS_TIMEOUT: Duration = Duration::from_millis(1500);

/// Fails if there is no HTTP server at the address. A server that accepts connections but times out passes, as it may
/// only be busy.
pub(super) fn check_reached(pages: &Pages) -> Result<(), DiscoveryError> {
    let (server, endpoint) = (pages.server, &pages.server.endpoint);
    let proxy = Proxies::from_env().for_url(&endpoint.origin()).ok().flatten();
    let via_proxy =
        proxy.as_ref().map(|proxy| format!(" through the proxy {}", proxy.endpoint)).unwrap_or_default();
    let fail = |kind, cause: &str| {
        Err(DiscoveryError::new(kind, server, format!("cannot connect to {endpoint}{via_proxy}: {cause}")))
    };
    if !endpoint.is_tls() && pages.replies().any(asks_for_https) {
        return fail(DiscoveryErrorKind::WrongScheme, "it speaks HTTPS");
    }
    if pages.outcomes().any(|outcome| matches!(outcome, Ok(_) | Err(HttpError::TooLarge(_)))) {
        return Ok(());
    }
    if pages.outcomes().any(|outcome| matches!(outcome, Err(HttpError::Timeout(_)))) {
        // A firewall that drops packets also ends in a timeout.
        return match accepts_connections(proxy.as_ref().map_or(endpoint, |proxy| &proxy.endpoint)) {
            Ok(()) => Ok(()),
            Err(error) => fail(classify_connect_error(&error.to_string()), &error.to_string()),
        };
    }
    match pages.reply(Page::Models) {
        Some(Err(HttpError::Connect(cause))) => match classify_connect_error(cause) {
            DiscoveryErrorKind::WrongScheme => {
                fail(DiscoveryErrorKind::WrongScheme, "it does not speak HTTPS")
            }
            DiscoveryErrorKind::UnknownHost => {
                fail(DiscoveryErrorKind::UnknownHost, &format!("the name is not known ({cause})"))
            }
            kind => fail(kind, cause),
        },
        _ if !endpoint.is_tls() && speaks_https(server) => {
            fail(DiscoveryErrorKind::WrongScheme, "it speaks HTTPS")
        }
        Some(Err(error)) => fail(DiscoveryErrorKind::NoHttp, &format!("it gives no HTTP answer ({error})")),
        _ => Ok(()),
    }
}

/// Fails if the server refuses access, is not ready, or fails to list its models. Otherwise it returns `target`.
pub(super) fn check_ready(
    pages: &Pages,
    profile: &Profile,
    target: Target,
) -> Result<Target, DiscoveryError> {
    let with_status =
        |page, statuses: &[u16]| pages.reply(page)?.ok().filter(|reply| statuses.contains(&reply.status));
    let loading = || profile.loading_pages.iter().find_map(|&page| with_status(page, &[503]));
    // A gateway answers 502 or 504 for a server that does not listen yet.
    let no_list = || with_status(Page::Models, &[502, 503, 504]).filter(|_| target.models.is_empty());
    let (kind, what, cause) = if let Some(reply) = with_status(Page::Models, &[401, 403]) {
        (DiscoveryErrorKind::KeyRefused, "refuses access to its model list", status_and_message(reply))
    } else if let Some(reply) = with_status(Page::Models, &[407]) {
        (DiscoveryErrorKind::ProxyRefused, "is behind a proxy that refuses access", status_and_message(reply))
    } else if let Some(reply) = loading().or_else(no_list) {
        (DiscoveryErrorKind::Loading, "is still loading or is out of service", status_and_message(reply))
    } else if let Some(cause) = list_failure(pages).filter(|_| target.models.is_empty()) {
        (DiscoveryErrorKind::ListFailed, "gave no model list", cause)
    } else {
        return Ok(target);
    };
    let what = format!("{} {what}: {cause}", pages.server.endpoint);
    Err(DiscoveryError::new(kind, pages.server, what).with_partial_target(target))
}

/// Why the request for the model list failed, if the fault is the server's. A server that lacks the route answers
/// 404 or 501, which is no failure.
fn list_failure(pages: &Pages) -> Option<String> {
    match pages.reply(Page::Models)? {
        Ok(reply) => matches!(reply.status, 408 | 429 | 500 | 502..).then(|| status_and_message(reply)),
        Err(HttpError::TooLarge(_)) => None,
        Err(error) => Some(error.to_string()),
    }
}

/// Classifies a failed connection by its message, because the HTTP and TLS libraries give the cause only as text.
fn classify_connect_error(cause: &str) -> DiscoveryErrorKind {
    let mentions = |words: &[&str]| words.iter().any(|word| cause.to_ascii_lowercase().contains(word));
    if mentions(&["invalid peer certificate"]) {
        DiscoveryErrorKind::Certificate
    } else if mentions(&["corrupt message"]) {
        DiscoveryErrorKind::WrongScheme
    } else if mentions(&["proxy authorization required"]) {
        DiscoveryErrorKind::ProxyRefused
    } else if mentions(&["lookup address", "dns error"]) {
        DiscoveryErrorKind::UnknownHost
    } else {
        DiscoveryErrorKind::NoConnection
    }
}

fn accepts_connections(endpoint: &Endpoint) -> std::io::Result<()> {
    let addresses = endpoint.resolve()?;
    let timeout_per_address = DIAGNOSIS_TIMEOUT / u32::try_from(addresses.len()).unwrap_or(u32::MAX).max(1);
    let mut outcome = Ok(());
    for address in addresses {
        outcome = TcpStream::connect_timeout(&address, timeout_per_address).map(drop);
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

/// Whether the same host and port answer over TLS, even with a certificate that is not trusted.
fn speaks_https(server: &ServerClient) -> bool {
    let endpoint = &server.endpoint;
    let authority = endpoint.authority().trim_end_matches(&format!(":{}", endpoint.port()));
    let url = format!("https://{authority}:{}{}", endpoint.port(), endpoint.api_path("/models"));
    match server.client.send(HttpRequest { timeout: DIAGNOSIS_TIMEOUT, ..HttpRequest::get(url) }) {
        Ok(_) => true,
        Err(error) => classify_connect_error(&error.to_string()) == DiscoveryErrorKind::Certificate,
    }
}

/// The status, and the server's error message unless the body is empty or a gateway's web page.
fn status_and_message(reply: &Reply) -> String {
    let message = protocol::error_message(&reply.body);
    if message.is_empty() || message.starts_with('<') {
        format!("HTTP {}", reply.status)
    } else {
        format!("HTTP {}: {message}", reply.status)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_resolvers_errors_on_linux_and_macos_mean_an_unknown_host() {
        for cause in ["Name or service not known", "nodename nor servname provided, or not known"] {
            let cause = format!("failed to lookup address information: {cause}");
            assert_eq!(classify_connect_error(&cause), DiscoveryErrorKind::UnknownHost);
        }
    }
}
