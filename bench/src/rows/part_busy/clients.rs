//! Clients that send requests at random moments from the other core, and time the replies.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rustix::event::epoll::EventFlags;

use crate::measure::{Core, quantile, spawn_on};
use crate::peers::bare::Epoll;
use crate::row::{Sample, sample};

/// The size of a request, and of its reply.
pub const REQUEST: usize = 32;
const CONNECTIONS: usize = 100;
/// The mean time between two requests.
const GAP: Duration = Duration::from_micros(80);

pub struct Clients {
    state: Mutex<State>,
    is_sending: AtomicBool,
}

struct State {
    epoll: Epoll,
    streams: Vec<TcpStream>,
    /// The connections that have no request in flight.
    free: Vec<usize>,
    /// When each connection's request was sent, if that was while the server had its turn.
    sent_at: Vec<Option<Instant>>,
    random: fastrand::Rng,
    round_trips: Vec<f64>,
    elapsed: Duration,
}

impl Clients {
    pub fn connect(server: SocketAddr) -> Result<Arc<Clients>> {
        let epoll = Epoll::new()?;
        let mut streams = Vec::new();
        for index in 0..CONNECTIONS {
            let stream = TcpStream::connect(server)?;
            stream.set_nodelay(true)?;
            epoll.add(&stream, index, EventFlags::IN)?;
            streams.push(stream);
        }
        let state = State {
            epoll,
            streams,
            free: (0..CONNECTIONS).collect(),
            sent_at: vec![None; CONNECTIONS],
            random: fastrand::Rng::with_seed(5),
            round_trips: Vec::new(),
            elapsed: Duration::ZERO,
        };
        Ok(Arc::new(Clients { state: Mutex::new(state), is_sending: AtomicBool::new(false) }))
    }

    /// Sends requests for as long as `serve` runs.
    pub fn during(self: &Arc<Self>, serve: impl FnOnce() -> Result<()>) -> Result<()> {
        self.is_sending.store(true, Relaxed);
        let this = Arc::clone(self);
        let sender = spawn_on(Core::First, move || this.state().send_while(&this.is_sending))?;
        let served = serve();
        self.is_sending.store(false, Relaxed);
        served.and(sender.join().expect("the clients panicked"))
    }

    /// Fails if the server did not keep up with the requests.
    pub fn round_trips(&self) -> Result<Sample> {
        let state = self.state();
        let share = state.round_trips.len() as f64 / state.elapsed.div_duration_f64(GAP);
        ensure!(share > 0.8, "only {:.0}% of the requests were answered", 100.0 * share);
        let at = |share| quantile(state.round_trips.clone(), share);
        Ok(sample([("round trip p50 µs", at(0.5)), ("round trip p99 µs", at(0.99))]))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("the clients panicked")
    }
}

impl State {
    fn send_while(&mut self, is_sending: &AtomicBool) -> Result<()> {
        let started = Instant::now();
        let mut due = started;
        let mut events = Vec::new();
        self.sent_at.fill(None);
        while is_sending.load(Relaxed) {
            if Instant::now() >= due {
                self.send_request()?;
                // Exponential gaps, as between the requests of many unrelated users.
                due += GAP.mul_f64(-(1.0 - self.random.f64()).ln());
            }
            self.epoll.poll(&mut events)?;
            for event in &events {
                self.read_reply(event.data.u64() as usize)?;
            }
        }
        self.elapsed += started.elapsed();
        Ok(())
    }

    fn send_request(&mut self) -> Result<()> {
        if !self.free.is_empty() {
            let index = self.free.swap_remove(self.random.usize(..self.free.len()));
            self.sent_at[index] = Some(Instant::now());
            self.streams[index].write_all(&[7; REQUEST])?;
        }
        Ok(())
    }

    fn read_reply(&mut self, index: usize) -> Result<()> {
        let mut reply = [0; REQUEST];
        self.streams[index].read_exact(&mut reply)?;
        ensure!(reply == [7; REQUEST], "the reply is not the request");
        if let Some(sent_at) = self.sent_at[index].take() {
            self.round_trips.push(sent_at.elapsed().as_secs_f64() * 1e6);
        }
        self.free.push(index);
        Ok(())
    }
}
