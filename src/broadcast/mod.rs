//! One publisher on any thread, and subscribers on any loops.
//!
//! A [`Publisher`] sends items, and loops subscribe to them through its [`Channel`]. Each item is
//! stored once and lent to every subscriber, and a loop is woken once for all its subscribers.
//!
//! A subscriber gets each item once and in order, unless it [falls too far behind](WhenSlow). With the
//! `net` feature, `Channel::feed` subscribes a TCP connection in one call.
//!
//! # Where a subscriber starts
//!
//! A new subscriber starts at the first item, for as long as the channel
//! [keeps them all](Publisher::with_limits). After that it starts at the newest item.
//!
//! Some streams cannot be joined at just any item. Their publishers mark *key* items, such as video
//! keyframes, with [`send_key`](Publisher::send_key). Once a stream has had one, a new subscriber starts
//! at the latest key item, or waits for the next if that is no longer kept.
//! [`set_cached_keys`](Publisher::set_cached_keys) has it start further back, or with nothing old.
//!
//! ```
//! use punctual::broadcast::{Delivery, Demand, Publisher, WhenSlow};
//!
//! let mut publisher = Publisher::new();
//! publisher.send("long gone");
//! publisher.send_key("keyframe");
//! publisher.send("delta");
//!
//! let mut event_loop = punctual::EventLoop::new()?;
//! let _subscription = publisher.channel().subscribe(&mut event_loop, WhenSlow::Skip, |cx, delivery| {
//!     match delivery {
//!         Delivery::Item(item) => println!("{item}"),
//!         Delivery::Ended => cx.stop(),
//!         _ => {}
//!     }
//!     Demand::More
//! });
//! drop(publisher);
//! event_loop.run()?;
//! # Ok::<(), std::io::Error>(())
//! ```

mod cache;
mod channel;
mod delivery;
#[cfg(feature = "net")]
mod feed;
mod hub;
mod lag;
mod reader;
mod roster;
mod subscriber;
mod subscription;

pub use channel::{Channel, Publisher};
pub use delivery::{Delivery, Demand, WhenSlow};
#[cfg(feature = "net")]
pub use feed::FeedId;
pub use lag::Lag;
pub use subscription::Subscription;
