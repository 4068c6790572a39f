//! The paced UDP outputs.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::num::NonZeroU64;
use std::time::Duration;

use punctual::net::{Bytes, UdpSocket};
use punctual::pace::{Pacer, Rate};
use punctual::{Context, Precision};

/// How long a datagram may wait. The queue holds that much, with room for the datagrams' overhead.
const QUEUE_SECONDS: u64 = 5;

pub(crate) struct Forward(Option<Pacer<Bytes>>);

impl Forward {
    pub(crate) fn new(
        cx: &mut Context,
        outputs: &[SocketAddr],
        rate: Option<NonZeroU64>,
    ) -> io::Result<Forward> {
        let open = |&to: &SocketAddr| {
            let any: IpAddr = if to.is_ipv4() {
                Ipv4Addr::UNSPECIFIED.into()
            } else {
                Ipv6Addr::UNSPECIFIED.into()
            };
            Ok((UdpSocket::bind(cx, (any, 0))?, to))
        };
        let outputs = outputs.iter().map(open).collect::<io::Result<Vec<_>>>()?;
        let queued_bytes = rate.map_or(0, |rate| (rate.get() / 4).saturating_mul(QUEUE_SECONDS));
        let options =
            Pacer::builder(rate.map_or(Rate::UNLIMITED, |rate| Rate::bits_per_second(rate.get())))
                .precision(Precision::Exact)
                .max_age(Duration::from_secs(QUEUE_SECONDS))
                .queue_limit(usize::try_from(queued_bytes).unwrap_or(usize::MAX).max(4 << 20));
        // Every output gets the same datagrams at the same times, so one pacer serves them all.
        Ok(Forward((!outputs.is_empty()).then(|| {
            options.build(cx, move |_, datagram: Bytes| {
                for (socket, to) in &outputs {
                    socket.send_bytes(datagram.clone(), *to);
                }
            })
        })))
    }

    pub(crate) fn send(&self, cx: &mut Context, datagram: &[u8]) {
        if let Some(pacer) = &self.0 {
            pacer.send(cx, Bytes::copy_from_slice(datagram));
        }
    }
}
