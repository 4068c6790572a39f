//! Serves loopback sockets on a pool while fast timers tick, then prints what the loops measured.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::{Duration, Instant};

use punctual::{Context, Event, Interest, Pool, Precision};

const CONNECTIONS: usize = 16;
const PERIOD: Duration = Duration::from_millis(1);
const RUN_FOR: Duration = Duration::from_secs(2);

fn main() -> io::Result<()> {
    let pool = Pool::builder().size(2).name("tour").build()?;
    let precisions = [Precision::Standard, Precision::Exact];
    for (handle, precision) in pool.handles().iter().zip(precisions) {
        handle.timer().precision(precision).every(PERIOD, |_cx, _tick| ())?;
    }

    let listener = TcpListener::bind("127.0.0.1:0")?;
    let mut clients = Vec::new();
    for _ in 0..CONNECTIONS {
        clients.push(TcpStream::connect(listener.local_addr()?)?);
        let (socket, _) = listener.accept()?;
        socket.set_nonblocking(true)?;
        pool.pick().call(|cx| cx.watch(socket, Interest::READ, echo))??;
    }

    println!("Echoing on {CONNECTIONS} sockets while each loop ticks every {PERIOD:?}...");
    println!("{} messages echoed.\n", talk(&clients)?);

    println!("loop    timer     sockets   load  ticks   median late      p90      p99");
    for (handle, precision) in pool.handles().iter().zip(precisions) {
        let stats = handle.stats();
        let (late, load, timer) = (stats.lateness, 100.0 * stats.load, format!("{precision:?}"));
        print!("{:8}{timer:10}{:7} {load:5.1}% {:6}", handle.name(), stats.watches, late.count);
        println!("{:>14.1?}{:>9.1?}{:>9.1?}", late.p50, late.p90, late.p99);
    }
    pool.shutdown()
}

fn echo(cx: &mut Context, mut socket: &TcpStream, event: Event) {
    let mut buffer = [0; 64];
    match socket.read(&mut buffer) {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
        // Each client has one small message in flight, so the reply always fits.
        Ok(len @ 1..) if socket.write_all(&buffer[..len]).is_ok() => {}
        _ => _ = cx.unwatch(event.id()),
    }
}

fn talk(clients: &[TcpStream]) -> io::Result<usize> {
    let (start, mut echoed) = (Instant::now(), 0);
    while start.elapsed() < RUN_FOR {
        clients.iter().try_for_each(|mut client| client.write_all(b"ping"))?;
        clients.iter().try_for_each(|mut client| client.read_exact(&mut [0; 4]))?;
        echoed += clients.len();
        std::thread::sleep(PERIOD);
    }
    Ok(echoed)
}
