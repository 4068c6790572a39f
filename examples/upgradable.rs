//! A TCP and UDP server that can be replaced while it runs, without its clients noticing.
//!
//! It answers each line, and each datagram, with the session's count of them and then the same text. Start it
//! twice with the same arguments: the second process takes over, the first exits, and the counts go on.

#[cfg(unix)]
fn main() -> std::process::ExitCode {
    match server::run() {
        Ok(()) => std::process::ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("upgradable: {error}");
            std::process::ExitCode::FAILURE
        }
    }
}

#[cfg(not(unix))]
fn main() -> std::io::Result<()> {
    Err(std::io::Error::new(std::io::ErrorKind::Unsupported, "a handover needs Unix"))
}

#[cfg(unix)]
mod server {
    use std::io::{self, ErrorKind};
    use std::net::SocketAddr;
    use std::path::PathBuf;

    use clap::Parser;
    use punctual::Pool;
    use punctual::net::{
        Connection, Framing, Handover, Peer, Session, TcpServer, UdpServer, UdpSession,
    };

    #[derive(Parser)]
    struct Arguments {
        /// The address for both TCP and UDP. A process that takes over keeps the old one's.
        #[arg(long)]
        listen: SocketAddr,
        /// The Unix socket at which one process finds the other.
        #[arg(long)]
        handover: PathBuf,
    }

    /// How many lines or datagrams a session has had.
    #[derive(Default)]
    struct Count(u64);

    impl Count {
        fn answer(&mut self, text: &[u8], end: &[u8]) -> Vec<u8> {
            self.0 += 1;
            [format!("{} ", self.0).as_bytes(), text, end].concat()
        }

        fn to_state(&self) -> Vec<u8> {
            self.0.to_le_bytes().to_vec()
        }

        fn from_state(state: &[u8]) -> io::Result<Count> {
            let bytes =
                state.try_into().map_err(|error| io::Error::new(ErrorKind::InvalidData, error));
            Ok(Count(u64::from_le_bytes(bytes?)))
        }
    }

    impl Session for Count {
        fn on_data(&mut self, conn: &mut Connection<'_>, line: &[u8]) -> usize {
            conn.send(&self.answer(line, b"\n"));
            line.len()
        }

        fn save(&self, _: &mut Connection<'_>) -> Option<Vec<u8>> {
            Some(self.to_state())
        }

        fn restore(&mut self, state: &[u8]) -> io::Result<()> {
            *self = Count::from_state(state)?;
            Ok(())
        }
    }

    impl UdpSession for Count {
        fn on_datagram(&mut self, peer: &mut Peer<'_>, data: &[u8]) {
            peer.send(&self.answer(data, b""));
        }

        fn save(&self, _: &mut Peer<'_>) -> Option<Vec<u8>> {
            Some(self.to_state())
        }

        fn restore(&mut self, state: &[u8]) -> io::Result<()> {
            *self = Count::from_state(state)?;
            Ok(())
        }
    }

    pub(super) fn run() -> io::Result<()> {
        let arguments = Arguments::parse();
        tracing_subscriber::fmt().with_writer(io::stderr).init();
        let pool = Pool::builder().build()?;

        let mut handover = Handover::at(&arguments.handover)?;
        let tcp = handover
            .tcp("count", || TcpServer::bind(arguments.listen))?
            .framing(Framing::lines(4 << 20))
            .serve(&pool, Count::default)?;
        // With port 0, UDP takes the port that TCP was given.
        let udp = handover.udp("count", || UdpServer::bind(tcp.local_addr()))?;
        let address = udp.serve(&pool, Count::default)?.local_addr();

        let handover = handover.start(move |result| match result {
            Ok(()) => println!("listening on {address}"),
            Err(error) => tracing::error!(%error, "serving only the connections that have moved"),
        })?;
        handover.wait()
    }
}
