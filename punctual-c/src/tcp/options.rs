//! The options of servers and clients, with TLS.

use std::ffi::{CStr, OsStr, c_char};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use punctual::net::{Framing, Prefix, TcpClientBuilder, TcpServerBuilder};
use punctual_rustls::{TlsClient, TlsServer, roots_from_pem_file, with_pem_files};
use rustls::{ClientConfig, ServerConfig};

use crate::arguments::{Growable, c_str, required, unknown, unless_zero, utf8};
use crate::error::{Error, Result};
use crate::time::duration;

/// A framing: `on_data` is given each line, without its end.
pub const PN_LINES: u32 = 0x40001;
/// A framing: `on_data` is given each message that follows its length, which is two big-endian bytes.
pub const PN_LENGTH_16: u32 = 0x40002;
/// A framing: the same, with four.
pub const PN_LENGTH_32: u32 = 0x40003;

/// The options of a TCP server or client. Each refuses those that are only for the other.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct pn_tcp_options {
    /// `sizeof(pn_tcp_options)`.
    pub size: usize,
    /// Closes a connection on which no byte goes either way for this long. The default is never.
    pub idle_timeout: u64,
    /// Closes one whose peer sends nothing for this long. The default is never.
    pub receive_timeout: u64,
    /// Closes one whose peer takes no queued byte for this long. The default is 60 s.
    pub send_timeout: u64,
    /// A connection is backed up once more than this is queued. The default is 256 KiB.
    pub high_water: usize,
    /// It stays so until no more than this is. The default is a quarter of `high_water`.
    pub low_water: usize,
    /// Closes a connection that has more than this queued. The default is 32 MiB.
    pub send_limit: usize,
    /// Closes one that leaves more input than this unused, or sends a longer message. The default is 4 MiB.
    pub input_limit: usize,
    /// `PN_LINES`, `PN_LENGTH_16` or `PN_LENGTH_32`. It is only for input.
    pub framing: u32,
    /// For a server: past this many connections, new ones are closed. The default is 100,000.
    pub max_connections: u32,
    /// For a server: a PEM file with its chain of certificates, which turns TLS on.
    pub tls_certificate_file: *const c_char,
    /// For a server: a PEM file with its key. The default is the same file.
    pub tls_key_file: *const c_char,
    /// For a client: a PEM file with the certificates that it trusts, which turns TLS on.
    pub tls_roots_file: *const c_char,
    /// For a client: the name that the server's certificate must have. The default is the address's host.
    pub tls_server_name: *const c_char,
    /// For a client: how long DNS and each address may take. The default is 10 s.
    pub connect_timeout: u64,
    /// For a client: connects again after this long, whenever it fails or closes. By default it does not.
    pub reconnect_first: u64,
    /// For a client: that delay doubles up to this. The default is 30 s, or `reconnect_first` if that is longer.
    pub reconnect_longest: u64,
}

// SAFETY: it is as the trait asks.
unsafe impl Growable for pn_tcp_options {}

/// Options that have been read, with their strings.
pub(super) struct Options<'a> {
    values: pn_tcp_options,
    certificate_file: Option<&'a CStr>,
    key_file: Option<&'a CStr>,
    roots_file: Option<&'a CStr>,
    server_name: Option<&'a CStr>,
}

/// Applies the options that both builders have, by the same names.
macro_rules! with_shared_options {
    ($builder:expr, $options:expr) => {{
        let options: &pn_tcp_options = $options;
        let mut it = $builder;
        it = unless_zero(it, options.idle_timeout, |it, time| it.idle_timeout(duration(time)));
        it =
            unless_zero(it, options.receive_timeout, |it, time| it.receive_timeout(duration(time)));
        it = unless_zero(it, options.send_timeout, |it, time| it.send_timeout(duration(time)));
        it = unless_zero(it, options.send_limit, |it, bytes| it.send_limit(bytes));
        it = unless_zero(it, options.input_limit, |it, bytes| it.input_limit(bytes));
        it = unless_zero(it, options.water_marks(), |it, (low, high)| it.water_marks(low, high));
        match options.framing()? {
            Some(framing) => it.framing(framing),
            None => it,
        }
    }};
}

impl pn_tcp_options {
    /// Zeros if neither is set.
    fn water_marks(&self) -> (usize, usize) {
        match (self.low_water, self.high_water) {
            (0, high) => (high / 4, high),
            (low, 0) => (low, 256 << 10),
            both => both,
        }
    }

    fn framing(&self) -> Result<Option<Framing>> {
        let limit = if self.input_limit == 0 { 4 << 20 } else { self.input_limit };
        match self.framing {
            0 => Ok(None),
            PN_LINES => Ok(Some(Framing::lines(limit))),
            PN_LENGTH_16 => Ok(Some(Framing::length_prefixed(Prefix::U16Be, limit))),
            PN_LENGTH_32 => Ok(Some(Framing::length_prefixed(Prefix::U32Be, limit))),
            other => Err(unknown("framing", other)),
        }
    }
}

impl Options<'_> {
    /// # Safety
    ///
    /// The header's rule for pointers holds for `options` and its strings, for as long as the result lasts.
    pub(super) unsafe fn read(options: *const pn_tcp_options) -> Result<Self> {
        // SAFETY: the caller's promise.
        unsafe {
            let values = crate::arguments::read(options)?;
            Ok(Options {
                values,
                certificate_file: c_str(values.tls_certificate_file),
                key_file: c_str(values.tls_key_file),
                roots_file: c_str(values.tls_roots_file),
                server_name: c_str(values.tls_server_name),
            })
        }
    }

    pub(super) fn for_server(&self, builder: TcpServerBuilder) -> Result<TcpServerBuilder> {
        let pn_tcp_options { connect_timeout, reconnect_first, reconnect_longest, .. } =
            self.values;
        let has_times = [connect_timeout, reconnect_first, reconnect_longest] != [0; 3];
        if has_times || self.roots_file.is_some() || self.server_name.is_some() {
            return Err(Error::invalid("a server has been given an option that is for a client"));
        }
        let builder = with_shared_options!(builder, &self.values);
        let most = self.values.max_connections as usize;
        let builder = unless_zero(builder, most, TcpServerBuilder::max_connections);
        if self.certificate_file.is_none() && self.key_file.is_none() {
            return Ok(builder);
        }

        let chain = required(self.certificate_file, "tls_certificate_file")?;
        let config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .map_err(io::Error::other)?
            .with_no_client_auth();
        let config = with_pem_files(config, path(chain), path(self.key_file.unwrap_or(chain)))?;
        let tls = TlsServer::new(config);
        Ok(builder.filter(move || tls.accept()))
    }

    pub(super) fn for_client(
        &self,
        builder: TcpClientBuilder,
        address: &str,
    ) -> Result<TcpClientBuilder> {
        if self.values.max_connections != 0 || self.certificate_file.or(self.key_file).is_some() {
            return Err(Error::invalid("a client has been given an option that is for a server"));
        }
        let builder = with_shared_options!(builder, &self.values);
        let builder = unless_zero(builder, self.values.connect_timeout, |it, time| {
            it.connect_timeout(duration(time))
        });
        let builder = match (self.values.reconnect_first, self.values.reconnect_longest) {
            (0, 0) => builder,
            (0, _) => return Err(Error::invalid("`reconnect_longest` needs `reconnect_first`")),
            (first, 0) => builder.reconnect(duration(first), duration(first.max(30_000_000_000))),
            (first, longest) => builder.reconnect(duration(first), duration(longest)),
        };
        if self.roots_file.is_none() && self.server_name.is_none() {
            return Ok(builder);
        }

        let roots = roots_from_pem_file(path(required(self.roots_file, "tls_roots_file")?))?;
        let config = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .map_err(io::Error::other)?
            .with_root_certificates(roots)
            .with_no_client_auth();
        let name = match self.server_name {
            Some(_) => utf8(self.server_name, "tls_server_name")?,
            None => host_of(address),
        };
        let tls = TlsClient::new(config, name)?;
        Ok(builder.filter(move || tls.connect()))
    }
}

fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    rustls::crypto::aws_lc_rs::default_provider().into()
}

fn path(text: &CStr) -> &Path {
    OsStr::from_bytes(text.to_bytes()).as_ref()
}

fn host_of(address: &str) -> &str {
    address.rsplit_once(':').map_or(address, |(host, _port)| host).trim_matches(['[', ']'])
}
