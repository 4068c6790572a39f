//! TLS settings for a server called "server", and for its clients.

use std::sync::{Arc, LazyLock};

use rustls::crypto::CryptoProvider;
use rustls::{ClientConfig, RootCertStore, ServerConfig, SupportedProtocolVersion};

/// Ed25519's signatures do not vary in size, so a seed gives the same run each time.
static IDENTITY: LazyLock<(rcgen::Certificate, rcgen::KeyPair)> = LazyLock::new(|| {
    let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ED25519).unwrap();
    let mut params = rcgen::CertificateParams::new(["server".to_owned()]).unwrap();
    params.serial_number = Some(1.into());
    (params.self_signed(&key).unwrap(), key)
});

pub(crate) fn server() -> ServerConfig {
    let (certificate, key) = &*IDENTITY;
    ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![certificate.der().clone()], key.serialize_der().try_into().unwrap())
        .unwrap()
}

/// It resumes no session, so that one connection does not change the next.
pub(crate) fn client(version: &'static SupportedProtocolVersion) -> ClientConfig {
    let mut roots = RootCertStore::empty();
    roots.add(IDENTITY.0.der().clone()).unwrap();
    let mut config = ClientConfig::builder_with_provider(provider())
        .with_protocol_versions(&[version])
        .unwrap()
        .with_root_certificates(roots)
        .with_no_client_auth();
    config.resumption = rustls::client::Resumption::disabled();
    config
}

#[allow(deprecated, reason = "its handshakes are the quickest in a debug build")]
fn provider() -> Arc<CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}
