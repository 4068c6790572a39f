//! One connection's bulk throughput, with the default limit on unsent bytes and without it.

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::os::fd::AsRawFd;
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use punctual::EventLoop;
use punctual::net::{Bytes, Connection, Session, TcpServer};

use crate::measure::{Core, Stopwatch, pin_to, spawn_on};
use crate::namespace::{self, ip};
use crate::row::Bound::AtLeast;
use crate::row::{Margin, Row, Sample, contender, sample, target};

const UNLIMITED: &str = "punctual without the limit";
const THROUGHPUT: &str = "Mbit/s";
/// TCP takes this long to find the path's speed.
const WARM_UP: Duration = Duration::from_secs(1);
const NEAR: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);
const FAR: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 2);

pub const ABOUT_NEAR: &str = "\
    One connection sends as fast as it can over loopback, with the default \
    `unsent_limit` and with none.";
pub const ABOUT_FAR: &str = "\
    The *download* row, with a round trip of 30 ms. It goes through a TUN device in a \
    network namespace of its own, which needs root.";

/// With a round trip of zero, the path is loopback. The row's size is its length in milliseconds.
pub fn row(name: &'static str, about: &'static str, round_trip: Duration) -> Row {
    let contenders = [("punctual", None), (UNLIMITED, Some(usize::MAX))].map(|(name, limit)| {
        contender(name, move |millis| {
            measure(round_trip, limit, Duration::from_millis(millis as u64))
        })
    });
    Row {
        name,
        about,
        size: 2_000,
        margin: Margin::Wide,
        contenders: contenders.into(),
        targets: |row, results| {
            let ratio = results.ratio(row, ["punctual", UNLIMITED], THROUGHPUT);
            vec![target("throughput, with the limit ÷ without", ratio, AtLeast(0.95))]
        },
    }
}

struct Download(Bytes);

impl Session for Download {
    fn on_open(&mut self, conn: &mut Connection<'_>) {
        self.on_drain(conn);
    }

    fn on_drain(&mut self, conn: &mut Connection<'_>) {
        while conn.send_bytes(self.0.clone()) && !conn.is_backed_up() {}
    }

    fn on_data(&mut self, _: &mut Connection<'_>, data: &[u8]) -> usize {
        data.len()
    }
}

fn measure(round_trip: Duration, limit: Option<usize>, time: Duration) -> Result<Sample> {
    pin_to(Core::Second)?;
    let (mut near, mut far) = (Ipv4Addr::LOCALHOST, Ipv4Addr::LOCALHOST);
    if !round_trip.is_zero() {
        if namespace::enter_new()?.is_none() {
            return Ok(Sample::new());
        }
        open_mirror(round_trip / 2)?;
        (near, far) = (NEAR, FAR);
    }
    let mut event_loop = EventLoop::new()?;
    let mut builder = TcpServer::bind((near, 0))?;
    if let Some(limit) = limit {
        builder = builder.unsent_limit(limit);
    }
    let chunk = Bytes::from(vec![1; 1 << 20]);
    let server = builder.serve_local(&mut event_loop, move || Download(chunk.clone()))?;
    let port = server.local_addr().as_ip().map_or(0, |address| address.port());
    let handle = event_loop.handle();
    let client = spawn_on(Core::First, move || {
        let received = receive(TcpStream::connect((far, port)), time);
        handle.stop();
        received
    })?;
    let stopwatch = Stopwatch::start();
    event_loop.run()?;
    let cpu = stopwatch.cpu_percent();
    let received = client.join().expect("the client does not panic")?;
    Ok(sample([(THROUGHPUT, 8e-6 * received as f64 / time.as_secs_f64()), ("CPU %", cpu)]))
}

/// Returns how many bytes came in `time`, after the warm-up.
fn receive(stream: io::Result<TcpStream>, time: Duration) -> Result<usize> {
    let mut stream = stream?;
    stream.set_read_timeout(Some(Duration::from_secs(10)))?;
    let mut buffer = vec![0; 1 << 20];
    let mut received = 0;
    for period in [WARM_UP, time] {
        let end = Instant::now() + period;
        received = 0;
        while Instant::now() < end {
            received += stream.read(&mut buffer)?;
        }
    }
    Ok(received)
}

/// Makes a device that gives each packet back after `delay`, with its addresses swapped. So `FAR` is this
/// host, a long way off. Swapping leaves the checksums right.
fn open_mirror(delay: Duration) -> Result<()> {
    let mut device = File::options().read(true).write(true).open("/dev/net/tun")?;
    // SAFETY: zeros are a valid `ifreq`. With no name in it, the kernel names the device tun0.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    request.ifr_ifru.ifru_flags = (libc::IFF_TUN | libc::IFF_NO_PI) as libc::c_short;
    // SAFETY: this request reads and writes one `ifreq`.
    if unsafe { libc::ioctl(device.as_raw_fd(), libc::TUNSETIFF, &mut request) } != 0 {
        return Err(io::Error::last_os_error().into());
    }
    ip(&format!("address add {NEAR}/24 dev tun0"))?;
    ip("link set tun0 mtu 9000 txqueuelen 10000 up")?;

    let (delayed, due) = mpsc::channel();
    let mut input = device.try_clone()?;
    spawn_on(Core::First, move || -> Result<()> {
        let mut buffer = vec![0; 1 << 16];
        loop {
            let len = input.read(&mut buffer)?;
            let is_ipv4 = buffer[0] >> 4 == 4;
            if is_ipv4 {
                buffer[12..20].rotate_left(4);
                delayed.send((Instant::now() + delay, buffer[..len].to_vec()))?;
            }
        }
    })?;
    spawn_on(Core::First, move || {
        for (at, packet) in due {
            thread::sleep(at - Instant::now());
            device.write_all(&packet)?;
        }
        Ok(())
    })?;
    Ok(())
}
