//! Which certificates the client trusts.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, NamedGroup, RootCertStore, SignatureScheme};

/// Why the client's TLS settings could not be built.
#[derive(Debug, thiserror::Error)]
pub enum TlsError {
    #[error("{}: {reason}", path.display())]
    CaFile { path: PathBuf, reason: String },
    #[error("TLS could not be set up: {0}")]
    Setup(#[from] rustls::Error),
}

/// The client's TLS settings. They trust the system's roots and the user's own certificates.
#[derive(Clone)]
pub struct Tls(ClientConfig);

impl Tls {
    /// `ca_file` holds more certificates to trust, as PEM or DER. `insecure` accepts any certificate.
    pub fn new(ca_file: Option<&Path>, insecure: bool) -> Result<Self, TlsError> {
        #[allow(
            deprecated,
            reason = "ring lacks post-quantum key exchange, but spares every install a long C build"
        )]
        let mut provider = rustls::crypto::ring::default_provider();
        // The first group is the one that a handshake tries. P-384 would keep a worker busy for a millisecond.
        provider.kx_groups.sort_by_key(|group| group.name() != NamedGroup::X25519);
        // Libraries that build their own clients look for a process-wide provider.
        provider.clone().install_default().ok();
        let verifier = Verifier {
            insecure,
            user_certificates: ca_file.map(read_certificates).transpose()?.unwrap_or_default(),
            roots: OnceLock::new(),
            algorithms: provider.signature_verification_algorithms,
        };
        let config = ClientConfig::builder_with_provider(Arc::new(provider))
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier))
            .with_no_client_auth();
        Ok(Self(config))
    }

    /// A configuration that offers HTTP/1.1 through ALPN. With `http2`, it also offers HTTP/2 and prefers it.
    pub fn config(&self, http2: bool) -> ClientConfig {
        let mut config = self.0.clone();
        config.alpn_protocols =
            http2.then(|| b"h2".to_vec()).into_iter().chain([b"http/1.1".to_vec()]).collect();
        config
    }
}

fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, TlsError> {
    let fail = |reason: String| TlsError::CaFile { path: path.to_owned(), reason };
    let bytes = std::fs::read(path).map_err(|error| fail(error.to_string()))?;
    let text = bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&bytes);
    let mut found: Vec<_> = CertificateDer::pem_slice_iter(text)
        .collect::<Result<_, _>>()
        .map_err(|error| fail(format!("not valid PEM: {error}")))?;
    if found.is_empty() {
        found.push(CertificateDer::from(bytes));
    }
    match RootCertStore::empty().add_parsable_certificates(found.iter().cloned()) {
        (0, _) => Err(fail("holds no certificate; expected PEM or DER".into())),
        _ => Ok(found),
    }
}

#[derive(Debug)]
struct Verifier {
    insecure: bool,
    user_certificates: Vec<CertificateDer<'static>>,
    /// Read at the first handshake, as plain HTTP never needs them.
    roots: OnceLock<RootCertStore>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if self.insecure {
            return Ok(ServerCertVerified::assertion());
        }
        let parsed = ParsedCertificate::try_from(certificate)?;
        // A certificate that is itself in the user's file is pinned, and needs no chain. Verifying a chain would fail
        // for one from `openssl req -x509`, which marks it as a CA and so not valid for a server.
        if !self.user_certificates.iter().any(|pinned| pinned == certificate) {
            let roots = self.roots.get_or_init(|| {
                let mut roots = RootCertStore::empty();
                roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
                roots.add_parsable_certificates(self.user_certificates.iter().cloned());
                roots
            });
            verify_server_cert_signed_by_trust_anchor(
                &parsed,
                roots,
                intermediates,
                now,
                self.algorithms.all,
            )?;
        }
        verify_server_name(&parsed, name)?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_handshake_tries_the_cheapest_key_exchange_first_and_still_offers_the_others() {
        let config = Tls::new(None, false).unwrap().config(false);
        let groups: Vec<_> = config.crypto_provider().kx_groups.iter().map(|group| group.name()).collect();
        assert_eq!(groups[0], NamedGroup::X25519);
        assert!(groups.contains(&NamedGroup::secp256r1) && groups.contains(&NamedGroup::secp384r1));
    }
}
