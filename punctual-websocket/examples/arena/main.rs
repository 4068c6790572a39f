//! An authoritative game server. Each room lives on one loop of a pool, and ticks 128 times a second.
//!
//! Players send their input over UDP, and get a snapshot at each tick. `wire.rs` describes the datagrams.
//! Spectators open a WebSocket to `/ROOM`, such as `/0`, and get the same snapshots as binary messages.

mod player;
mod room;
mod server;
mod spectator;
#[cfg(test)]
mod tests;
mod wire;

use std::io;
use std::process::ExitCode;

use clap::Parser;
use punctual::Pool;

#[derive(Parser)]
struct Args {
    /// Where players send their datagrams, such as 127.0.0.1:7000.
    #[arg(long, value_name = "ADDR")]
    players: String,
    /// Where spectators connect, such as 127.0.0.1:7001.
    #[arg(long, value_name = "ADDR")]
    spectators: String,
    /// How many rooms there are. They are numbered from zero.
    #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u8).range(1..))]
    rooms: u8,
}

fn main() -> ExitCode {
    if let Err(error) = run(&Args::parse()) {
        eprintln!("arena: {error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

fn run(args: &Args) -> io::Result<()> {
    let pool = Pool::builder().build()?;
    let (players, spectators) = server::start(&pool, args.rooms, &args.players, &args.spectators)?;
    println!("listening on udp://{} ws://{}", players.local_addr(), spectators.local_addr());
    Ok(players.wait()?)
}
