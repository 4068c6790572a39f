//! Shows how late timers are on this machine: on a loop that is idle, partly busy and flooded, and as the
//! receiver of a packet sees it.

mod server;
mod wire;

use std::io;
use std::time::{Duration, Instant};

use punctual::{EventLoop, Precision};

use self::server::Load;

const PERIOD: Duration = Duration::from_millis(1);
/// How many ticks or packets each line of the table is made from.
const COUNT: u32 = 1_000;

fn main() -> io::Result<()> {
    println!("How late is a tick every {PERIOD:?}? Each line takes a second.\n");
    println!("{:40}{:>12}{:>12}{:>12}", "", "median", "p90", "p99");

    println!("Idle");
    print_timers(Load::None)?;

    println!("Partly busy: woken by requests");
    print_timers(Load::Requests)?;

    println!("Flooded with lines");
    print_timers(Load::Flood)?;

    println!("On the wire: when a packet arrives");
    match wire::sleep_then_send() {
        Err(error) if error.kind() == io::ErrorKind::Unsupported => println!("  {error}"),
        plain => {
            print_line("an ordinary sleep, then a send", plain?);
            print_line("send_at", wire::send_at()?);
        }
    }
    Ok(())
}

fn print_timers(load: Load) -> io::Result<()> {
    let exact = EventLoop::builder().precision(Precision::Exact);
    print_line("an ordinary sleep, on its own thread", server::beside(load, sleeps)?);
    print_line("a timer with default settings", server::ticks(EventLoop::builder(), load)?);
    print_line("an Exact timer", server::ticks(exact, load)?);
    Ok(())
}

fn print_line(name: &str, mut lateness: Vec<Duration>) {
    lateness.sort();
    print!("  {name:38}");
    for percent in [50, 90, 99] {
        let late = lateness[lateness.len() * percent / 100];
        print!("{:9.2} µs", late.as_secs_f64() * 1e6);
    }
    println!();
}

/// The deadlines of one line of the table, starting soon.
fn deadlines() -> impl Iterator<Item = Instant> {
    let start = Instant::now() + 10 * PERIOD;
    (0..COUNT).map(move |number| start + number * PERIOD)
}

fn sleep_until(deadline: Instant) {
    std::thread::sleep(deadline.saturating_duration_since(Instant::now()));
}

fn sleeps() -> Vec<Duration> {
    let mut lateness = Vec::new();
    for deadline in deadlines() {
        sleep_until(deadline);
        lateness.push(deadline.elapsed());
    }
    lateness
}
