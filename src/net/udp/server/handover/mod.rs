//! A UDP server's part in a handover.
//!
//! Two processes cannot both read a socket, so a server changes hands all at once. While its sessions are
//! copied, the old process goes on reading, and *holds* the datagrams. It delivers them itself if the
//! handover fails, and otherwise sends them after the sessions.
//!
//! `freezing` and `holding` run on the loops. `departure` and `arrival` run on the exchange's thread, and
//! wait for them.

mod freezing;
mod holding;

mod arrival;
mod departure;

use std::rc::Rc;
use std::sync::mpsc::{Receiver, Sender};

pub(in crate::net) use self::arrival::UdpArrival;
pub(in crate::net) use self::departure::UdpDeparture;
use super::directory::Directory;
use super::id::LoopIndex;
use super::shard::Shard;
use crate::Context;
use crate::net::transit;

/// Runs `f` with one of the server's shards. No answer comes if that has stopped.
fn ask<R: Send + 'static>(
    directory: &Directory,
    index: LoopIndex,
    f: impl FnOnce(&mut Context, Rc<Shard>, Sender<R>) + Send + 'static,
) -> Receiver<R> {
    let server = directory.server;
    transit::ask(directory.handle_of(index), move |cx, answer| {
        if let Some(shard) = Shard::find(cx, server) {
            f(cx, shard, answer);
        }
    })
}

/// Runs `f` with all the shards at once, and waits until each has answered or has dropped its sender.
fn ask_all<R: Send + 'static>(
    directory: &Directory,
    f: impl FnOnce(&mut Context, Rc<Shard>, Sender<R>) + Clone + Send + 'static,
) -> Vec<R> {
    let asked: Vec<_> =
        directory.every_loop().map(|index| ask(directory, index, f.clone())).collect();
    asked.into_iter().filter_map(|answered| answered.recv().ok()).collect()
}
