//! The viewers, all on one thread, and what they receive when.

use std::io::{self, ErrorKind, Read};
use std::net::{SocketAddr, TcpStream};
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rustix::buffer::spare_capacity;
use rustix::event::{Timespec, epoll};
use rustls::{ClientConfig, ClientConnection};

use super::{ITEM, LAG, PATIENCE, PERIOD, RECEIVED, WARM_UP};
use crate::row::{Sample, sample};
use crate::tls;

/// The width of the lag histogram's buckets.
const RESOLUTION: Duration = Duration::from_micros(50);
/// How often the slow viewers read.
const SLOW_PERIOD: Duration = Duration::from_millis(200);

/// When each item is published.
#[derive(Clone, Copy)]
pub struct Timetable {
    pub start: Instant,
    /// How many items are measured.
    pub items: usize,
}

pub struct Audience {
    healthy: Vec<Viewer>,
    slow: Vec<Viewer>,
    _stalled: Vec<Viewer>,
}

struct Viewer {
    socket: TcpStream,
    tls: Option<Box<ClientConnection>>,
    received: usize,
}

impl Timetable {
    pub fn total(self) -> usize {
        WARM_UP + self.items
    }

    pub fn time_of(self, item: usize) -> Instant {
        self.start + PERIOD * item as u32
    }
}

impl Audience {
    pub fn connect(
        server: SocketAddr,
        count: usize,
        tls: Option<Arc<ClientConfig>>,
        slow_one_in: Option<usize>,
    ) -> Result<Audience> {
        let (mut healthy, mut slow, mut stalled) = (Vec::new(), Vec::new(), Vec::new());
        for number in 0..count {
            let group = match slow_one_in.map(|one_in| number % one_in) {
                Some(0) => &mut slow,
                Some(1) => &mut stalled,
                _ => &mut healthy,
            };
            group.push(Viewer::connect(server, tls.clone())?);
        }
        Ok(Audience { healthy, slow, _stalled: stalled })
    }

    /// Reads until the stream is over. The figures are for the healthy viewers.
    pub fn watch(mut self, timetable: Timetable) -> Result<Sample> {
        let poller = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        for (index, viewer) in self.healthy.iter().enumerate() {
            let data = epoll::EventData::new_u64(index as u64);
            epoll::add(&poller, &viewer.socket, data, epoll::EventFlags::IN)?;
        }
        let mut lags = vec![0_usize; PATIENCE.div_duration_f64(RESOLUTION) as usize];
        let mut buffer = vec![0; 256 << 10];
        let mut events = Vec::with_capacity(256);
        let mut next_slow_read = timetable.start;
        let end = timetable.time_of(timetable.total()) + PATIENCE;
        while Instant::now() < end {
            events.clear();
            epoll::wait(&poller, spare_capacity(&mut events), Some(&Timespec::try_from(PERIOD)?))?;
            for event in &events {
                let viewer = &mut self.healthy[event.data.u64() as usize];
                let had = viewer.received / ITEM;
                viewer.read(&mut buffer)?;
                let now = Instant::now();
                for item in had.max(WARM_UP)..viewer.received / ITEM {
                    let bucket = (now - timetable.time_of(item)).div_duration_f64(RESOLUTION);
                    if let Some(count) = lags.get_mut(bucket as usize) {
                        *count += 1;
                    }
                }
            }
            if next_slow_read <= Instant::now() {
                next_slow_read += SLOW_PERIOD;
                let half = ITEM * SLOW_PERIOD.div_duration_f64(PERIOD) as usize / 2;
                for viewer in &mut self.slow {
                    viewer.read(&mut buffer[..half])?;
                }
            }
        }
        self.figures(&lags, timetable)
    }

    fn figures(&self, lags: &[usize], timetable: Timetable) -> Result<Sample> {
        let expected = (self.healthy.len() * timetable.items) as f64;
        let lag_at = |share: f64| {
            let mut so_far = 0;
            let reaches_share = |count: &usize| {
                so_far += count;
                so_far as f64 >= share * expected
            };
            let bucket = lags.iter().position(reaches_share).unwrap_or(lags.len());
            bucket as f64 * RESOLUTION.as_secs_f64() * 1e3
        };
        let mut segments = 0;
        let mut items = 0;
        for viewer in &self.healthy {
            segments += viewer.segments()?;
            items += viewer.received / ITEM;
        }
        Ok(sample([
            (RECEIVED, 100.0 * lags.iter().sum::<usize>() as f64 / expected),
            ("lag p50 ms", lag_at(0.5)),
            (LAG, lag_at(0.99)),
            ("items a write", items as f64 / segments as f64),
        ]))
    }
}

impl Viewer {
    fn connect(server: SocketAddr, config: Option<Arc<ClientConfig>>) -> Result<Viewer> {
        let mut socket = TcpStream::connect(server)?;
        socket.set_nodelay(true)?;
        let mut tls = None;
        if let Some(config) = config {
            let mut connection = ClientConnection::new(config, tls::NAME.try_into()?)?;
            connection.complete_io(&mut socket)?;
            tls = Some(Box::new(connection));
        }
        socket.set_nonblocking(true)?;
        Ok(Viewer { socket, tls, received: 0 })
    }

    /// Reads the socket once.
    fn read(&mut self, buffer: &mut [u8]) -> Result<()> {
        let len = match self.socket.read(buffer) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(()),
            // The server has finished.
            Err(error) if error.kind() == ErrorKind::ConnectionReset => 0,
            result => result?,
        };
        let Some(tls) = &mut self.tls else {
            self.received += len;
            return Ok(());
        };
        let mut encoded = &buffer[..len];
        while !encoded.is_empty() {
            ensure!(tls.read_tls(&mut encoded)? > 0, "the TLS stream has ended");
            let plain = tls.process_new_packets()?.plaintext_bytes_to_read();
            io::copy(&mut tls.reader().take(plain as u64), &mut io::sink())?;
            self.received += plain;
        }
        Ok(())
    }

    /// How many segments with data have come. On loopback, a write of up to 64 KiB makes one.
    fn segments(&self) -> io::Result<usize> {
        /// The place of `tcpi_data_segs_in` in Linux's `tcp_info`, in words.
        const DATA_SEGMENTS_IN: usize = 38;
        let mut info = [0_u32; DATA_SEGMENTS_IN + 1];
        let mut len = size_of_val(&info) as libc::socklen_t;
        let (socket, place) = (self.socket.as_raw_fd(), info.as_mut_ptr().cast());
        // SAFETY: the call writes at most `len` bytes to `info`.
        match unsafe {
            libc::getsockopt(socket, libc::IPPROTO_TCP, libc::TCP_INFO, place, &mut len)
        } {
            0 => Ok(info[DATA_SEGMENTS_IN] as usize),
            _ => Err(io::Error::last_os_error()),
        }
    }
}
