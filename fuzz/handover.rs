//! Feeds bytes to the parser of a handover's messages, in both directions.
//!
//! It must not panic, and what it accepts must mean the same when it is written and read again.
#![no_main]

#[path = "../src/net/transit/format.rs"]
#[allow(dead_code)]
mod format;

use std::fmt::Debug;
use std::io::ErrorKind;

use format::{FromNew, FromOld, Message};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Some(&greeting) = bytes.first_chunk() {
        assert_eq!(format::check_greeting(greeting).is_ok(), greeting == format::greeting());
    }
    if let Some((&descriptors, message)) = bytes.split_first() {
        check::<FromOld>(message, descriptors.into());
        check::<FromNew>(message, descriptors.into());
    }
});

fn check<M: Message + Debug + PartialEq>(bytes: &[u8], descriptors: usize) {
    let message = match format::decode::<M>(bytes, descriptors) {
        Ok(message) => message,
        Err(error) => return assert_eq!(error.kind(), ErrorKind::InvalidData),
    };
    let frame = format::encode(&message).unwrap();
    let (&prefix, written) = frame.split_first_chunk().unwrap();
    assert_eq!(format::check_len::<M>(prefix).unwrap(), written.len());
    assert!(written.len() <= bytes.len(), "a message has grown");
    assert_eq!(format::decode::<M>(written, descriptors).unwrap(), message);
}
