//! The PROXY protocol, by which a load balancer names the client that a connection is for.
//!
//! | file | its job |
//! | --- | --- |
//! | `list` | which peers are proxies |
//! | `header` | taking exactly one header from a stream |
//! | `waiting` | a loop's connections whose headers have yet to arrive |

mod header;
mod list;
mod waiting;

pub(super) use self::list::ProxyList;
pub(super) use self::waiting::{Proxied, read_header, shut_down_server};
