//! The certificates and keys in a PEM file: all of them, or an error that names the file.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::{error, fmt, fs};

use pem::{Pem, PemError};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

/// Word processors turn a run of hyphens into the other two.
const DASHES: [char; 3] = ['-', '–', '—'];

/// What one file holds, in the file's order.
#[derive(Default)]
pub(crate) struct Sections {
    pub(crate) certificates: Vec<CertificateDer<'static>>,
    pub(crate) keys: Vec<PrivateKeyDer<'static>>,
}

impl Sections {
    pub(crate) fn read(file: &Path) -> io::Result<Sections> {
        let text = fs::read(file).map_err(|error| with_file_name(file, error))?;
        Sections::parse(&text).map_err(|why| invalid(file, why))
    }

    fn parse(text: &[u8]) -> Result<Sections, String> {
        if text.contains(&0) {
            return Err("it has binary data, such as DER or UTF-16, and PEM is plain text".into());
        }
        let found = split(text).map_err(|why| format!("it is not valid PEM: {why}"))?;
        let mut sections = Sections::default();
        for section in found {
            sections.add(&section)?;
        }
        Ok(sections)
    }

    fn add(&mut self, section: &Pem) -> Result<(), String> {
        if section.tag() == "ENCRYPTED PRIVATE KEY" || section.headers().get("DEK-Info").is_some() {
            return Err("its key is encrypted; `openssl pkey` can decrypt it".into());
        }
        let der = section.contents().to_vec();
        match section.tag() {
            "CERTIFICATE" | "X509 CERTIFICATE" => self.certificates.push(der.into()),
            "PRIVATE KEY" => self.keys.push(PrivateKeyDer::Pkcs8(der.into())),
            "RSA PRIVATE KEY" => self.keys.push(PrivateKeyDer::Pkcs1(der.into())),
            "EC PRIVATE KEY" => self.keys.push(PrivateKeyDer::Sec1(der.into())),
            // An EC key names its curve itself, and rustls has no cipher suite that needs the others.
            "EC PARAMETERS" | "DH PARAMETERS" => {}
            "TRUSTED CERTIFICATE" => {
                return Err("it has a TRUSTED CERTIFICATE; `openssl x509` can convert it".into());
            }
            "PKCS7" => {
                return Err("it is PKCS#7; `openssl pkcs7 -print_certs` can convert it".into());
            }
            label => {
                return Err(format!("its {label:?} section is not a certificate or a usable key"));
            }
        }
        Ok(())
    }
}

/// Like OpenSSL, the parser takes a section whose first or last line is damaged for a comment. So those
/// lines are counted too. The parser's own messages are not passed on, since they can quote a key.
fn split(text: &[u8]) -> Result<Vec<Pem>, &'static str> {
    let lossy = String::from_utf8_lossy(text);
    let begins = count_boundaries(&lossy, "BEGIN");
    let ends = count_boundaries(&lossy, "END");
    match pem::parse_many(text) {
        _ if begins > ends => Err("a section has no END line"),
        _ if begins < ends => Err("a section has no BEGIN line"),
        Ok(sections) if sections.len() == begins => Ok(sections),
        Err(PemError::InvalidHeader(_)) => Err("a section has a blank line in it"),
        Err(PemError::InvalidData(_) | PemError::NotUtf8(_)) => {
            Err("a section has text that is not base64, or has lost some")
        }
        Ok(_) | Err(_) => Err("a BEGIN or END line is malformed"),
    }
}

/// How often `word` follows two dashes. One would match a comment such as "CN = FRONT-END".
fn count_boundaries(text: &str, word: &str) -> usize {
    let follows_dashes =
        |before: &str| before.strip_suffix(DASHES).is_some_and(|it| it.ends_with(DASHES));
    text.match_indices(word).filter(|(at, _)| follows_dashes(&text[..*at])).count()
}

pub(crate) fn invalid(file: &Path, why: impl Into<String>) -> io::Error {
    with_file_name(file, io::Error::new(ErrorKind::InvalidData, why.into()))
}

fn with_file_name(file: &Path, cause: io::Error) -> io::Error {
    io::Error::new(cause.kind(), Unusable { file: file.to_owned(), cause })
}

#[derive(Debug)]
struct Unusable {
    file: PathBuf,
    cause: io::Error,
}

impl fmt::Display for Unusable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cannot use {}: {}", self.file.display(), self.cause)
    }
}

impl error::Error for Unusable {
    fn source(&self) -> Option<&(dyn error::Error + 'static)> {
        Some(&self.cause)
    }
}
