//! Audio beside video with large keyframes, through one pacer.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use punctual::pace::{Lane, Pacer, Rate, WhenFull};
use punctual::{EventLoop, Payload};

use super::fan_out::PACKET;
use crate::measure::{Core, pin_to, quantile};
use crate::row::Bound::{AtLeast, AtMost};
use crate::row::{Margin, Row, Sample, contender, sample, target};

const KEYFRAME: usize = 96_000;
/// With a keyframe in each 30 frames, and the audio, that makes 2.3 Mbit/s.
const OTHER_FRAME: usize = 6_320;
const AUDIO: usize = 160;
const RATE: u64 = 2_500_000;
const OVERLOADED_RATE: u64 = 1_800_000;

const OURS: &str = "punctual";
const WAIT: &str = "audio's p99 wait µs";
const LATE: &str = "timer's p99 µs";
const WHOLE: &str = "% in whole frames";

#[derive(Clone, Copy, PartialEq)]
enum Use {
    LanesAndFrames,
    OneLaneOfPackets,
}

struct Packet {
    size: usize,
    /// Its frame's number and size. `None` for audio.
    frame: Option<(u64, usize)>,
    given: Instant,
}

impl Payload for Packet {
    fn size(&self) -> usize {
        self.size
    }
}

pub fn row() -> Row {
    Row {
        name: "lanes",
        about: "\
            Audio every 20 ms, and video at 30 frames a second with a 96 kB keyframe each \
            second: 2.3 Mbit/s in all. The audio's wait is at a pace of 2.5 Mbit/s, where one \
            video packet takes 3,840 µs. The share in whole frames is at 1.8 Mbit/s, over a \
            minute of virtual time. The pacer with one lane is given single packets.",
        size: 6,
        margin: Margin::Wide,
        contenders: vec![
            contender(OURS, |seconds| measure(Use::LanesAndFrames, seconds as u32)),
            contender("punctual with one lane", |seconds| {
                measure(Use::OneLaneOfPackets, seconds as u32)
            }),
        ],
        targets: |row, results| {
            let [wait, late, whole] = [WAIT, LATE, WHOLE].map(|it| results.median(row, OURS, it));
            let one_packet = (8_000_000 * PACKET as u64 / RATE) as f64;
            vec![
                target("audio's p99 wait, less the timer's, µs", wait - late, AtMost(one_packet)),
                target("in overload, % of bytes in whole frames", whole, AtLeast(99.0)),
            ]
        },
    }
}

/// The wait is measured in real time. What is dropped does not depend on lateness, so the overload
/// lasts a minute of virtual time.
fn measure(how: Use, seconds: u32) -> Result<Sample> {
    pin_to(Core::Second)?;
    let mut real = EventLoop::new()?;
    let sent = stream(&mut real, how, RATE, seconds)?;
    let audio = sent.iter().filter(|it| it.0.frame.is_none());
    let waits: Vec<_> = audio.map(|(it, went)| (*went - it.given).as_secs_f64() * 1e6).collect();
    ensure!(waits.len() > 40 * seconds as usize, "only {} audio packets went", waits.len());
    let late = real.handle().stats().lateness.p99.as_secs_f64() * 1e6;

    let mut frames = BTreeMap::<_, usize>::new();
    for (packet, _) in
        stream(&mut EventLoop::builder().virtual_time().build()?, how, OVERLOADED_RATE, 60)?
    {
        packet.frame.into_iter().for_each(|frame| *frames.entry(frame).or_default() += packet.size);
    }
    let all: usize = frames.values().sum();
    ensure!(all as u64 > OVERLOADED_RATE / 8 * 50, "only {all} bytes went in overload");
    let whole: usize = frames.iter().filter(|(frame, sent)| frame.1 == **sent).map(|it| it.1).sum();
    Ok(sample([
        (WAIT, quantile(waits, 0.99)),
        (LATE, late),
        (WHOLE, 100.0 * whole as f64 / all as f64),
    ]))
}

/// Returns each packet that went, and when.
fn stream(
    event_loop: &mut EventLoop,
    how: Use,
    rate: u64,
    seconds: u32,
) -> Result<Vec<(Packet, Instant)>> {
    let (sent, second) =
        (Rc::new(RefCell::new(Vec::with_capacity(20_000))), Duration::from_secs(1));
    let (log, options) = (Rc::clone(&sent), Pacer::builder(Rate::bits_per_second(rate)));
    let options = options.max_age(second / 2).when_full(WhenFull::DropOldest);
    let video =
        options.build(event_loop, move |cx, packet| log.borrow_mut().push((packet, cx.now())));
    let (audio, mut numbers) = (video.lane(Lane((how == Use::LanesAndFrames).into())), 0..);
    event_loop.run_every(second / 50, move |cx, _| {
        audio.send(cx, Packet { size: AUDIO, frame: None, given: cx.now() });
    });
    event_loop.run_every(second / 30, move |cx, _| {
        let (number, given) = (numbers.next().unwrap_or(0), cx.now());
        let size = if number % 30 == 0 { KEYFRAME } else { OTHER_FRAME };
        let cut =
            |at: usize| Packet { size: PACKET.min(size - at), frame: Some((number, size)), given };
        let packets = (0..size).step_by(PACKET).map(cut);
        match how {
            Use::LanesAndFrames => _ = video.send_frame(cx, packets),
            Use::OneLaneOfPackets => packets.for_each(|it| _ = video.send(cx, it)),
        }
    });
    event_loop.run_after(second * seconds, |cx| cx.stop());
    event_loop.run()?;
    Ok(sent.take())
}
