//! A server's certificate and key, and the roots to trust, from PEM files.

use std::io;
use std::path::Path;

use rustls::pki_types::CertificateDer;
use rustls::server::WantsServerCert;
use rustls::{ConfigBuilder, Error, RootCertStore, ServerConfig};

use crate::sections::{Sections, invalid};

/// Completes a server's configuration with a certificate chain and its key, from PEM files as
/// openssl and certbot write them. The [crate](crate)'s example uses it.
///
/// The chain starts with the server's own certificate. The key is PKCS#1, PKCS#8 or EC, and not
/// encrypted. Both may be in one file. Text between the sections is ignored, and so are EC and DH
/// parameters. This blocks while it reads the files.
///
/// Files may have been joined with `cat`, and may have byte order marks.
///
/// # Errors
///
/// Each names the file at fault: the system's error, or `InvalidData` if a section is damaged or
/// would go unused, if the certificate or the key is missing, or if the key is not the certificate's.
pub fn with_pem_files(
    builder: ConfigBuilder<ServerConfig, WantsServerCert>,
    chain: impl AsRef<Path>,
    key: impl AsRef<Path>,
) -> io::Result<ServerConfig> {
    let chain_file = chain.as_ref();
    let key_file = key.as_ref();
    let Sections { certificates: chain, keys: keys_beside_chain } = Sections::read(chain_file)?;
    if chain.is_empty() {
        return Err(invalid(chain_file, "it has no PEM certificate"));
    }
    // rustls parses only the first, and would send the others as they are.
    for (index, certificate) in chain.iter().enumerate().skip(1) {
        add_root(&mut RootCertStore::empty(), certificate.clone(), chain_file, index)?;
    }

    let Sections { certificates: certificates_beside_key, mut keys } = Sections::read(key_file)?;
    let key = keys.pop().ok_or_else(|| invalid(key_file, "it has no PEM private key"))?;
    if keys.iter().any(|other| *other != key) {
        return Err(invalid(key_file, "it has more than one private key"));
    }
    if keys_beside_chain.iter().any(|other| *other != key) {
        let why = format!("it has a private key that is not the one in {}", key_file.display());
        return Err(invalid(chain_file, why));
    }
    if certificates_beside_key.iter().any(|it| !chain.contains(it)) {
        let why = format!("it has a certificate that is not in {}", chain_file.display());
        return Err(invalid(key_file, why));
    }

    builder.with_single_cert(chain, key).map_err(|error| match error {
        Error::InconsistentKeys(_) => invalid(
            key_file,
            format!("its key does not match the first certificate in {}", chain_file.display()),
        ),
        Error::InvalidCertificate(why) => invalid(
            chain_file,
            format!("its first certificate is damaged, or is not X.509 version 3: {why}"),
        ),
        error => invalid(
            key_file,
            format!("its key is damaged, or of a kind or size that is not supported: {error}"),
        ),
    })
}

/// Reads the certificates to trust from a PEM file, for a client's configuration or for a server's
/// verifier of clients. Text between the sections is ignored. This blocks while it reads the file.
///
/// The file may have been saved in any of the ways that [`with_pem_files`] accepts.
///
/// # Errors
///
/// Each names the file: the system's error, or `InvalidData` if the file has no certificate, or has
/// a section that is damaged or is not a certificate.
///
/// # Examples
///
/// ```
/// # let temporary = tempfile::tempdir()?;
/// # let folder = temporary.path();
/// # let identity = rcgen::generate_simple_self_signed(["localhost".to_owned()])?;
/// # std::fs::write(folder.join("roots.pem"), identity.cert.pem())?;
/// let roots = punctual_rustls::roots_from_pem_file(folder.join("roots.pem"))?;
/// let provider = rustls::crypto::aws_lc_rs::default_provider();
/// let config = rustls::ClientConfig::builder_with_provider(provider.into())
///     .with_safe_default_protocol_versions()?
///     .with_root_certificates(roots)
///     .with_no_client_auth();
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn roots_from_pem_file(file: impl AsRef<Path>) -> io::Result<RootCertStore> {
    let file = file.as_ref();
    let Sections { certificates, keys } = Sections::read(file)?;
    if certificates.is_empty() {
        return Err(invalid(file, "it has no PEM certificate"));
    }
    if !keys.is_empty() {
        return Err(invalid(file, "it has a private key, and roots are only certificates"));
    }
    let mut roots = RootCertStore::empty();
    for (index, certificate) in certificates.into_iter().enumerate() {
        add_root(&mut roots, certificate, file, index)?;
    }
    Ok(roots)
}

/// `index` is the certificate's place among those of `file`.
fn add_root(
    roots: &mut RootCertStore,
    certificate: CertificateDer<'_>,
    file: &Path,
    index: usize,
) -> io::Result<()> {
    roots.add(certificate).map_err(|error| {
        let why = match error {
            Error::InvalidCertificate(why) => why.to_string(),
            error => error.to_string(),
        };
        invalid(file, format!("its certificate number {} is damaged: {why}", index + 1))
    })
}
