//! Name resolution, off the loop.

use std::any::type_name_of_val;
use std::io;
use std::net::SocketAddr;
use std::sync::LazyLock;

use super::target::{Target, ToAddresses};
use crate::sys::Families;
use crate::{BlockingPool, Context, platform};

/// The limits of each pool of resolver threads.
const MAX_THREADS: usize = 64;
const MAX_WAITING: usize = 65_536;

/// Looks up a name, such as `"host:port"`, on a thread kept for look-ups, and calls `then` on this
/// loop with its addresses. A numeric address needs no thread.
///
/// The answer has both IPv6 and IPv4, in the order that the system prefers. So if a name server
/// ignores the queries for one family, this waits until the system gives up on them. To connect
/// without that wait, give the name itself to [`TcpClient::to`](super::TcpClient::to).
///
/// `then` runs exactly once, and never inline.
pub fn resolve(
    cx: &mut Context,
    name: impl ToAddresses,
    then: impl FnOnce(&mut Context, io::Result<Vec<SocketAddr>>) + 'static,
) {
    let then = |cx: &mut Context, found| cx.run_as(type_name_of_val(&then), |cx| then(cx, found));
    let target = name.to_target();
    let Target::Name(host, _) = &target else {
        cx.defer(move |cx| then(cx, target.look_up()));
        return;
    };
    let delay = platform::look_up_delay(host, Families::Both);
    let look_up = move || target.look_up();
    // The outer error is the pool's, and the inner one the look-up's.
    resolvers(Families::Both)
        .run_waiting(cx, delay, look_up, |cx, found| then(cx, found.and_then(|found| found)));
}

/// The threads for one kind of look-up.
///
/// Each kind has its own, so that neither the user's slow jobs nor the look-ups of a family that gets
/// no answers can hold up a connect.
pub(super) fn resolvers(families: Families) -> &'static BlockingPool {
    static BOTH: LazyLock<BlockingPool> = LazyLock::new(new_pool);
    static IPV4: LazyLock<BlockingPool> = LazyLock::new(new_pool);
    static IPV6: LazyLock<BlockingPool> = LazyLock::new(new_pool);
    match families {
        Families::Both => &BOTH,
        Families::Ipv4 => &IPV4,
        Families::Ipv6 => &IPV6,
    }
}

fn new_pool() -> BlockingPool {
    BlockingPool::with_limits(MAX_THREADS, MAX_WAITING)
}
