//! Calls and sleeps that another runtime awaits.

use std::time::Instant;

use punctual::{CallError, Closed, Pool};

use crate::common::*;

#[tokio::test]
async fn tokio_awaits_a_call_whatever_becomes_of_it() {
    let pool = Pool::new(1).unwrap();
    let handle = pool.pick().clone();
    assert_eq!(handle.call_async(|cx| cx.handle().is_current()).await, Ok(true));
    assert_eq!(handle.call_async::<()>(|_| panic!("on purpose")).await, Err(CallError::Panicked));
    let accepted = handle.call_async(|_| 1);
    drop(pool);
    assert_eq!((accepted.await, handle.call_async(|_| 2).await), (Ok(1), Err(CallError::Closed)));
}

#[tokio::test]
async fn tokio_awaits_a_sleep_that_is_never_early_and_never_hangs() {
    let pool = pool(1);
    let handle = pool.pick().clone();
    for _ in 0..20 {
        let when = Instant::now() + 200 * US;
        handle.sleep_until(when).await.unwrap();
        assert!(Instant::now() >= when);
    }
    let kept = handle.sleep(PATIENCE);
    let dropped = handle.sleep(PATIENCE);
    drop(dropped);
    assert_eq!(handle.call_async(|cx| cx.handle().stats().timers).await, Ok(1));
    drop(pool);
    assert_eq!((kept.await, handle.sleep(MS).await), (Err(Closed), Err(Closed)));
}
