//! The `sim` feature puts stand-ins inside these types. That must not take away a trait that they have without it.

use std::panic::{RefUnwindSafe, UnwindSafe};

use punctual::net::TcpServer;
use punctual::{Handle, LoopGroup, RemoteTimer};

const fn can_be_shared<T: Send + Sync + UnwindSafe + RefUnwindSafe>() {}

const _: () = {
    can_be_shared::<Handle>();
    can_be_shared::<LoopGroup>();
    can_be_shared::<RemoteTimer>();
    can_be_shared::<TcpServer>();
    #[cfg(feature = "task")]
    can_be_shared::<punctual::task::TcpStream>();
    #[cfg(feature = "task")]
    can_be_shared::<punctual::task::UdpSocket>();
};

/// A `BTreeMap` of ids is visited in the same order in every run.
const fn sorts<T: Ord>() {}

const _: () = {
    sorts::<punctual::TimerId>();
    sorts::<punctual::WatchId>();
    sorts::<punctual::net::ConnectionId>();
    sorts::<punctual::net::ConnectionTimer>();
    sorts::<punctual::net::PeerId>();
    sorts::<punctual::net::PeerTimer>();
    #[cfg(feature = "broadcast")]
    sorts::<punctual::broadcast::FeedId>();
};
