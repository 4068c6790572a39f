//! Numbered items, and subscribers that log them.

use std::ops::Range;
use std::sync::Arc;

use punctual::broadcast::{Channel, Delivery, Demand, Publisher, Subscription, WhenSlow};
use punctual::{Context, Payload};

use crate::common::*;
use crate::with;

/// It cannot be cloned, and costs 100 with its overhead.
pub(crate) struct Item {
    pub(crate) number: u32,
    pub(crate) _token: Arc<()>,
}

impl Payload for Item {
    fn size(&self) -> usize {
        36
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Got {
    Item(u32),
    Skipped(u64),
    Dropped,
    Ended,
}

/// Every tenth is a key. Returns a token that each of them holds.
pub(crate) fn publish(publisher: &mut Publisher<Item>, numbers: Range<u32>) -> Arc<()> {
    let token = Arc::new(());
    for number in numbers {
        let item = Item { number, _token: Arc::clone(&token) };
        if number % 10 == 0 { publisher.send_key(item) } else { publisher.send(item) }
    }
    token
}

pub(crate) fn publish_without_keys(publisher: &mut Publisher<Item>, numbers: Range<u32>) {
    for number in numbers {
        publisher.send(Item { number, _token: Arc::default() });
    }
}

pub(crate) fn items(numbers: Range<u32>) -> Vec<Got> {
    numbers.map(Got::Item).collect()
}

/// Subscribes, and answers the first delivery with `first`.
pub(crate) fn join(
    cx: &mut Context,
    channel: &Channel<Item>,
    slow: WhenSlow,
    mut first: Demand,
) -> (Subscription<Item>, Log<Got>) {
    let log = Log::new();
    let subscription = channel.subscribe(
        cx,
        slow,
        with!(log => move |_, delivery| {
            log.push(match delivery {
                Delivery::Item(item) => Got::Item(item.number),
                Delivery::Skipped(count) => Got::Skipped(count),
                Delivery::Dropped => Got::Dropped,
                _ => Got::Ended,
            });
            std::mem::replace(&mut first, Demand::More)
        }),
    );
    (subscription, log)
}
