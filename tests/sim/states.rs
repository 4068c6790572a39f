//! Every fault reaches a connection, whatever state that is in.

use std::cell::RefCell;
use std::io;
use std::rc::Rc;
use std::time::Duration;

use futures_lite::{AsyncReadExt, AsyncWriteExt};
use punctual::sim::{Host, Link, Simulation};
use punctual::task::{self, TcpListener, TcpStream};

use crate::common::*;
use crate::rig::*;

/// More than the server's receive buffer takes, so that the rest stays with the client.
const BULK: usize = 350_000;
/// When the server's program turns to a connection. A test causes its fault before this.
const SERVER_WAKES: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    SynOnItsWay,
    SynAckOnItsWay,
    LastAckOnItsWay,
    InAcceptQueue,
    Open,
    HalfClosed,
    /// The client has dropped its stream, and its loop keeps the socket.
    Lingering,
    /// The client's socket is closed, and only its kernel has the rest of the bytes.
    ClosedWithUnsentBytes,
}

const STATES: [State; 8] = [
    State::SynOnItsWay,
    State::SynAckOnItsWay,
    State::LastAckOnItsWay,
    State::InAcceptQueue,
    State::Open,
    State::HalfClosed,
    State::Lingering,
    State::ClosedWithUnsentBytes,
];

impl State {
    /// When the connection is in this state, with a latency of 1 ms.
    fn time(self) -> Duration {
        match self {
            State::SynOnItsWay => MS / 2,
            State::SynAckOnItsWay => MS + MS / 2,
            State::LastAckOnItsWay => 2 * MS + MS / 2,
            _ => SECOND,
        }
    }
}

/// Sends `BULK` bytes, in a way that passes through `state`. If it still has its stream then, it
/// reads the server's answer.
async fn client(state: State) -> io::Result<()> {
    let mut stream = TcpStream::connect(SERVER).await?;
    if state == State::ClosedWithUnsentBytes {
        // A stream that has read to the end does not linger.
        stream.read_to_end(&mut Vec::new()).await?;
    }
    if state == State::Open {
        task::sleep(SERVER_WAKES).await;
    }
    if state == State::HalfClosed {
        stream.close().await?;
    } else {
        stream.write_all(&vec![0; BULK]).await?;
    }
    if matches!(state, State::Lingering | State::ClosedWithUnsentBytes) {
        return Ok(());
    }
    stream.close().await?;
    stream.read_exact(&mut [0]).await
}

/// Reads all that the client sends, and answers.
async fn server(listener: TcpListener, state: State) -> io::Result<()> {
    if state == State::InAcceptQueue {
        task::sleep(SERVER_WAKES).await;
    }
    let (mut stream, _) = listener.accept().await?;
    if state == State::ClosedWithUnsentBytes {
        stream.close().await?;
    }
    task::sleep(SERVER_WAKES).await;
    if state != State::HalfClosed {
        stream.read_exact(&mut vec![0; BULK]).await?;
    }
    if matches!(state, State::Lingering | State::ClosedWithUnsentBytes) {
        return Ok(());
    }
    stream.write_all(b"!").await
}

/// A host, and what its program has returned.
struct Side {
    host: Host,
    result: Rc<RefCell<Option<io::Result<()>>>>,
}

impl Side {
    fn start<F>(sim: &mut Simulation, name: &str, program: impl FnOnce() -> F) -> Side
    where
        F: Future<Output = io::Result<()>> + 'static,
    {
        let host = sim.host(name).start(|_| Ok(())).unwrap();
        let result = Rc::new(RefCell::new(None));
        let slot = Rc::clone(&result);
        let spawn = |cx: &mut punctual::Context| {
            let program = program();
            cx.spawn(async move { _ = slot.replace(Some(program.await)) });
        };
        sim.call(host, spawn).unwrap();
        Side { host, result }
    }

    fn has_succeeded(&self) -> bool {
        matches!(*self.result.borrow(), Some(Ok(())))
    }

    fn has_returned(&self) -> bool {
        self.result.borrow().is_some()
    }
}

/// Returns a simulation, its server and its client, whose connection is in `state`.
fn connection_in(state: State) -> (Simulation, Side, Side) {
    let mut sim = Simulation::new(1);
    let server =
        Side::start(&mut sim, "server", || server(TcpListener::bind(SERVER).unwrap(), state));
    let client = Side::start(&mut sim, "client", || client(state));
    sim.run_for(state.time()).unwrap();
    (sim, server, client)
}

#[test]
fn with_no_fault_the_exchange_succeeds_from_every_state() {
    for state in STATES {
        let (mut sim, server, client) = connection_in(state);
        let expected_sockets = match state {
            State::SynOnItsWay | State::SynAckOnItsWay | State::LastAckOnItsWay => 2,
            State::InAcceptQueue | State::ClosedWithUnsentBytes => 2,
            State::Open | State::HalfClosed | State::Lingering => 3,
        };
        assert_eq!(sim.open_sockets(), expected_sockets, "{state:?}");
        sim.run_until_idle(HOUR).unwrap();
        assert!(server.has_succeeded() && client.has_succeeded(), "{state:?}");
    }
}

#[test]
fn a_reset_ends_a_connection_in_every_state_at_once() {
    for state in STATES {
        let (mut sim, server, client) = connection_in(state);
        sim.reset(server.host, client.host);
        sim.run_until_idle(3 * SERVER_WAKES).unwrap();

        assert!(client.has_returned() && !server.has_succeeded(), "{state:?}");
        // A server whose handshake had not ended goes on waiting for a connection.
        let is_listening = state.time() < SECOND;
        assert_eq!(server.has_returned(), !is_listening, "{state:?}");
        assert_eq!(sim.open_sockets(), usize::from(is_listening), "{state:?}");
    }
}

#[test]
fn a_lasting_silence_ends_a_connection_in_every_state() {
    let faults: [fn(&mut Simulation, Host, Host); 6] = [
        |sim, server, client| sim.partition(server, client),
        |sim, server, client| sim.hold(server, client),
        |sim, _, _| sim.set_default_link(Link::default().loss(1.0)),
        |sim, server, _| sim.crash(server),
        |sim, _, client| sim.crash(client),
        |sim, server, _| sim.restart(server).unwrap(),
    ];
    for (number, fault) in faults.into_iter().enumerate() {
        for state in STATES {
            let (mut sim, server, client) = connection_in(state);
            fault(&mut sim, server.host, client.host);
            sim.run_until_idle(HOUR).unwrap();

            let case = format!("fault {number} in {state:?}");
            assert!(!(server.has_succeeded() && client.has_succeeded()), "{case}");
            let is_listening = !server.has_returned() && state.time() < SECOND;
            assert!(sim.open_sockets() <= usize::from(is_listening), "{case}");
        }
    }
}

#[test]
fn a_connection_in_every_state_outlives_a_short_silence() {
    type Fault = fn(&mut Simulation, Host, Host);
    let faults: [(Fault, Fault); 2] =
        [(Simulation::partition, Simulation::heal), (Simulation::hold, Simulation::release)];
    for (cause, end) in faults {
        for state in STATES {
            let (mut sim, server, client) = connection_in(state);
            cause(&mut sim, server.host, client.host);
            sim.run_for(6 * SECOND).unwrap();
            assert!(!(server.has_succeeded() && client.has_succeeded()), "{state:?}");
            end(&mut sim, server.host, client.host);
            sim.run_until_idle(HOUR).unwrap();
            assert!(server.has_succeeded() && client.has_succeeded(), "{state:?}");
        }
    }
}
