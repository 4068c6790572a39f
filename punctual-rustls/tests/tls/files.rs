//! Certificates and keys from PEM files.

use std::fmt::Debug;
use std::fs;
use std::io::{self, ErrorKind};

use rustls::{RootCertStore, ServerConfig};

use crate::rig::*;

fn load(chain: Option<&str>, key: Option<&str>) -> io::Result<ServerConfig> {
    let folder = tempfile::tempdir()?;
    let [chain, key] = [("chain.pem", chain), ("key.pem", key)].map(|(name, text)| {
        text.inspect(|text| fs::write(folder.path().join(name), text).unwrap());
        folder.path().join(name)
    });
    punctual_rustls::with_pem_files(USUAL.server_builder().with_no_client_auth(), chain, key)
}

fn load_roots(text: impl AsRef<[u8]>) -> io::Result<RootCertStore> {
    let folder = tempfile::tempdir()?;
    fs::write(folder.path().join("roots.pem"), text)?;
    punctual_rustls::roots_from_pem_file(folder.path().join("roots.pem"))
}

/// With Unix line endings, on any system.
fn texts() -> (String, String) {
    let (certificate, key) = certify("localhost");
    (certificate.pem().replace('\r', ""), key.serialize_pem().replace('\r', ""))
}

/// Ways in which people join and save the files that they were given.
fn joinings(parts: &[&str]) -> Vec<String> {
    let each = |change: fn(&str) -> String| parts.iter().map(|it| change(it)).collect();
    vec![
        parts.concat(),
        each(|part| part.trim_end().into()),
        each(|part| format!("\u{feff}{part}")),
        each(|part| format!("\u{feff}{}", part.trim_end().replace('\n', "\r\n"))),
        each(|part| format!("subject=O = Zoë, CN = FRONT-END CA\n# BEGIN here ---\n\n{part}")),
        each(|part| part.lines().map(|line| format!("  {line}\t\n")).collect()),
        each(|part| part.replace('\n', " ")),
        each(|part| part.replace(" CERTIFICATE", " X509 CERTIFICATE")),
    ]
}

#[track_caller]
fn assert_refused<T: Debug>(result: io::Result<T>, cause: &str) {
    let error = result.unwrap_err();
    assert!(error.kind() == ErrorKind::InvalidData && error.to_string().contains(cause), "{error}");
}

#[test]
fn a_whole_chain_is_served_however_its_file_was_saved() {
    let (first, key) = texts();
    let curve = "-----BEGIN EC PARAMETERS-----\nBggqhkjOPQMBBw==\n-----END EC PARAMETERS-----\n";
    for text in joinings(&[&first, &texts().0, curve, &key]) {
        let rig = Rig::new(load(Some(&text), Some(&text)).expect(&text));
        let mut peer = rig.peer(USUAL.client());
        echo(&mut peer, b"x").unwrap();
        assert_eq!(peer.conn.peer_certificates().unwrap().len(), 2, "{text}");
    }
}

#[test]
fn every_root_is_trusted_however_its_file_was_saved() {
    for text in joinings(&[&texts().0, &texts().0, &texts().0]) {
        assert_eq!(load_roots(&text).expect(&text).len(), 3, "{text}");
    }
}

#[test]
fn a_later_section_that_cannot_be_used_is_never_left_out() {
    let ((first, key), second) = (texts(), texts().0);
    let mut lines: Vec<&str> = second.split_inclusive('\n').collect();
    lines.remove(2);
    let faults = [
        (second[..200].to_owned(), "a section has no END line"),
        (second[200..].to_owned(), "a section has no BEGIN line"),
        (second[1..].to_owned(), "a BEGIN or END line is malformed"),
        (second.trim_end().strip_suffix('-').unwrap().into(), "a BEGIN or END line is malformed"),
        (second.replace("-----", "—–"), "a BEGIN or END line is malformed"),
        (second.replacen('\n', "\n> ", 2), "text that is not base64"),
        (second.replace('\n', "\n\n"), "a section has a blank line"),
        (second.chars().flat_map(|it| [it, '\0']).collect(), "UTF-16"),
        (lines.concat(), "its certificate number 2 is damaged"),
        (second.replace(" CERTIFICATE", " TRUSTED CERTIFICATE"), "`openssl x509` can convert"),
        (second.replace("CERTIFICATE", "PKCS7"), "`openssl pkcs7 -print_certs` can convert"),
        (second.replace("CERTIFICATE", "X509 CRL"), "its \"X509 CRL\" section"),
        (texts().1, "it has a private key"),
    ];
    for (rest, cause) in faults {
        let text = format!("{first}{rest}");
        assert_refused(load(Some(&text), Some(&key)), cause);
        assert_refused(load_roots(&text), cause);
    }
    assert_refused(load_roots([first.as_bytes(), certify("next").0.der()].concat()), "DER");
    assert_refused(load_roots(""), "roots.pem: it has no PEM certificate");
}

#[test]
fn an_error_never_quotes_the_key() {
    let (chain, key) = texts();
    let secret = key.lines().nth(1).unwrap();
    for damaged in [key.replace('\n', "\n\n"), key.replacen("KEY-----", "KEY", 1) + &chain] {
        let error = load(Some(&chain), Some(&damaged)).unwrap_err();
        assert!(!format!("{error} {error:?}").contains(secret), "{error}");
    }
}

#[test]
fn each_fault_names_its_file_and_its_cause() {
    let ((chain, key), other_key) = (texts(), texts().1);
    let (encrypted, cut) = (key.replace("PRIVATE", "ENCRYPTED PRIVATE"), &chain[..200]);
    let not_a_key = chain.replace("CERTIFICATE", "PRIVATE KEY");
    let not_a_certificate = key.replace("PRIVATE KEY", "CERTIFICATE");
    let headers = "-----\nProc-Type: 4,ENCRYPTED\nDEK-Info: AES-128-CBC,00\n\n";
    let encrypted_pkcs1 = key.replace("PRIVATE", "RSA PRIVATE").replacen("-----\n", headers, 1);
    let (two_keys, key_and_stranger) = (format!("{key}{other_key}"), format!("{key}{}", texts().0));
    let faults: [(&str, &str, &str); 10] = [
        (&chain, &encrypted_pkcs1, "key.pem: its key is encrypted"),
        (&chain, &two_keys, "key.pem: it has more than one private key"),
        (&chain, &key_and_stranger, "key.pem: it has a certificate that is not in"),
        (&key, &key, "chain.pem: it has no PEM certificate"),
        (cut, &key, "chain.pem: it is not valid PEM: a section has no END line"),
        (&not_a_certificate, &key, "chain.pem: its first certificate"),
        (&chain, &chain, "key.pem: it has no PEM private key"),
        (&chain, &encrypted, "key.pem: its key is encrypted"),
        (&chain, &not_a_key, "key.pem: its key is damaged"),
        (&chain, &other_key, "key.pem: its key does not match"),
    ];
    for (chain, key, cause) in faults {
        assert_refused(load(Some(chain), Some(key)), cause);
    }
    for (error, file) in
        [(load(None, Some(&key)), "chain.pem"), (load(Some(&chain), None), "key.pem")]
    {
        let error = error.unwrap_err();
        assert!(error.kind() == ErrorKind::NotFound && error.to_string().contains(file), "{error}");
    }
}
