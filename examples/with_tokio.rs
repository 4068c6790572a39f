//! A tokio program adds one punctual loop, and hands it bursts of packets to pace.

use std::io;
use std::time::{Duration, Instant};

use punctual::net::{Bytes, UdpSocket};
use punctual::pace::{Pacer, Rate};
use punctual::{Context, EventLoop, Pool, Precision};

const FRAMES: usize = 30;
const FRAME_TIME: Duration = Duration::from_millis(20);
const PACKETS_A_FRAME: usize = 40;
/// At this rate, 1,250-byte packets are 400 µs apart.
const RATE: Rate = Rate::bits_per_second(25_000_000);

#[tokio::main(flavor = "current_thread")]
async fn main() -> io::Result<()> {
    let receiver = tokio::net::UdpSocket::bind("127.0.0.1:0").await?;
    let to = receiver.local_addr()?;

    let options = EventLoop::builder().precision(Precision::Exact);
    let pool = Pool::builder().size(1).loop_options(options).build()?;
    let handle = pool.pick();

    // The pacer lives on the loop, in its storage.
    let set_up = move |cx: &mut Context| {
        let socket = UdpSocket::bind(cx, "127.0.0.1:0")?;
        let pacer = Pacer::new(cx, RATE, move |_, packet: Bytes| _ = socket.send_bytes(packet, to));
        cx.storage().insert(pacer);
        io::Result::Ok(())
    };
    handle.call_async(set_up).await??;

    let produce = async {
        for _ in 0..FRAMES {
            let frame = vec![Bytes::from(vec![0; 1_250]); PACKETS_A_FRAME];
            handle.post(|cx| {
                let pacer = cx.storage().get::<Pacer<Bytes>>().expect("it was set up");
                frame.into_iter().for_each(|packet| _ = pacer.send(cx, packet));
            })?;
            // Timed by the loop, and awaited by tokio.
            handle.sleep(FRAME_TIME).await?;
        }
        io::Result::Ok(())
    };
    let receive = async {
        let (mut arrivals, mut packet) = (Vec::new(), [0; 1_250]);
        while let Ok(received) =
            tokio::time::timeout(10 * FRAME_TIME, receiver.recv(&mut packet)).await
        {
            received?;
            arrivals.push(Instant::now());
        }
        Ok(arrivals)
    };
    let ((), arrivals) = tokio::try_join!(produce, receive)?;

    let mut gaps: Vec<_> = arrivals.windows(2).map(|pair| pair[1] - pair[0]).collect();
    gaps.sort();
    let median = gaps.get(gaps.len() / 2).ok_or(io::ErrorKind::TimedOut)?;
    println!(
        "{} packets, sent in bursts of {PACKETS_A_FRAME}, arrived a median {median:.1?} apart",
        arrivals.len()
    );
    pool.shutdown()
}
