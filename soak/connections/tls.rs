//! The server's TLS filter, and a blocking client's side of it.

use std::io::{self, ErrorKind, Read, Write};
use std::sync::{Arc, LazyLock};

use fastrand::Rng;
use punctual_rustls::{Handshakes, Tls, TlsServer};
use rustls::pki_types::PrivateKeyDer;
use rustls::server::NoServerSessionStorage;
use rustls::version::{TLS12, TLS13};
use rustls::{ClientConfig, ClientConnection, RootCertStore, ServerConfig};

use super::BLOCKING_THREADS;
use super::wire::Wire;

pub(super) const SERVER_NAME: &str = "localhost";

struct Configs {
    server: TlsServer,
    /// One for TLS 1.2, and one for TLS 1.3.
    clients: [Arc<ClientConfig>; 2],
}

static CONFIGS: LazyLock<Configs> = LazyLock::new(|| {
    let made = rcgen::generate_simple_self_signed([SERVER_NAME.into()]).unwrap();
    let key = PrivateKeyDer::Pkcs8(made.signing_key.serialize_der().into());
    #[allow(deprecated, reason = "it lacks post-quantum algorithms, which this does not need")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let server = ServerConfig::builder_with_provider(Arc::clone(&provider));
    let server = server.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let mut server = server.with_single_cert(vec![made.cert.der().clone()], key).unwrap();
    // A cache of sessions would look like a leak until it was full.
    server.session_storage = Arc::new(NoServerSessionStorage {});
    server.ticketer = rustls::crypto::ring::Ticketer::new().unwrap();
    let mut roots = RootCertStore::empty();
    roots.add(made.cert.der().clone()).unwrap();
    let clients = [&TLS12, &TLS13].map(|version| {
        let client = ClientConfig::builder_with_provider(Arc::clone(&provider));
        let client = client.with_protocol_versions(&[version]).unwrap();
        Arc::new(client.with_root_certificates(roots.clone()).with_no_client_auth())
    });
    // The queue is so short that some handshakes are refused, and that leaked places in it would stop them all.
    let handshakes = Handshakes::new(BLOCKING_THREADS, 2).unwrap();
    Configs { server: TlsServer::new(server).handshakes(handshakes), clients }
});

pub(super) fn accept_tls() -> Tls {
    CONFIGS.server.accept()
}

/// A TLS client. rustls's own stream will not read while it has something to write, so it would
/// wait for ever on a server that has paused.
pub(super) struct Secured<'a> {
    below: Box<dyn Wire + 'a>,
    tls: ClientConnection,
}

impl<'a> Secured<'a> {
    /// Makes the handshake, or now and then gives up in the middle of it.
    pub(super) fn connect(below: Box<dyn Wire + 'a>, random: &mut Rng) -> io::Result<Secured<'a>> {
        let config = Arc::clone(random.choice(&CONFIGS.clients).unwrap());
        let tls = ClientConnection::new(config, SERVER_NAME.try_into().unwrap()).unwrap();
        let mut secured = Secured { below, tls };
        while secured.tls.is_handshaking() {
            secured.flush()?;
            if random.u8(..40) == 0 || secured.receive()? == 0 {
                return Err(ErrorKind::ConnectionAborted.into());
            }
        }
        secured.flush()?;
        Ok(secured)
    }

    fn receive(&mut self) -> io::Result<usize> {
        let len = self.tls.read_tls(&mut self.below)?;
        self.tls.process_new_packets().expect("the server broke TLS");
        Ok(len)
    }

    /// Like `flush`, but a write that times out is not an error.
    fn flush_some(&mut self) -> io::Result<()> {
        match self.flush() {
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(()),
            result => result,
        }
    }
}

impl Read for Secured<'_> {
    /// Returns 0 only after `close_notify`.
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.flush_some()?;
        loop {
            match self.tls.reader().read(buffer) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => self.receive()?,
                result => return result,
            };
        }
    }
}

impl Write for Secured<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.flush()?;
        let len = self.tls.writer().write(bytes)?;
        self.flush_some()?;
        Ok(len)
    }

    fn flush(&mut self) -> io::Result<()> {
        while self.tls.wants_write() {
            self.tls.write_tls(&mut self.below)?;
        }
        self.below.flush()
    }
}

impl Wire for Secured<'_> {
    fn finish(&mut self) -> io::Result<()> {
        self.tls.send_close_notify();
        self.flush()?;
        self.below.finish()
    }
}
