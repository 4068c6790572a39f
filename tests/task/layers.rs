//! Awaiting blocking jobs, pacers and broadcasts.

use punctual::{BlockingPool, task};

use crate::common::*;

#[test]
fn a_blocking_job_is_awaited_and_its_panic_is_an_error() {
    let results = real_loop().block_on(async {
        let pool = BlockingPool::new(1, 9).unwrap();
        let good = pool.run_async(|| 42);
        let bad = pool.run_async(|| -> u8 { panic!("as it must") });
        (good.await.unwrap(), bad.await.is_err())
    });
    assert_eq!(results.unwrap(), (42, true));
}

#[test]
fn a_handle_says_whether_its_future_has_ended() {
    let mut event_loop = virtual_loop();
    let handles = [MS, 9 * MS, 9 * MS].map(|it| event_loop.spawn(task::sleep(it)));
    handles[2].abort();
    run_for(&mut event_loop, 2 * MS);
    assert_eq!(handles.each_ref().map(|it| it.is_finished()), [true, false, true]);
}

#[test]
#[cfg(feature = "pace")]
fn a_future_that_waits_for_room_in_a_pacer_loses_nothing() {
    use punctual::pace::{Pacer, Rate};

    let mut event_loop = virtual_loop();
    let options = Pacer::builder(Rate::bits_per_second(8_000)).queue_limit(3 * 65);
    let pacer = options.build(&mut event_loop, |_, _: [u8; 1]| ());
    let start = event_loop.now();
    let feed = async {
        for _ in 0..100 {
            pacer.drained(2).await;
            assert!(task::with_context(|cx| pacer.send(cx, [0])));
        }
        pacer.drained(0).await;
    };
    event_loop.block_on(feed).unwrap();
    assert_eq!((pacer.stats().sent, event_loop.now() - start), (100, 99 * MS));
}

#[cfg(feature = "broadcast")]
mod receivers {
    use futures_lite::future::block_on;
    use punctual::broadcast::{Publisher, WhenSlow};
    use punctual::task::{Receiver, RecvError};

    use super::*;

    fn receiver(
        pool: &punctual::Pool,
        publisher: &Publisher<[u8; 1]>,
        rule: WhenSlow,
    ) -> Receiver<[u8; 1]> {
        let channel = publisher.channel();
        block_on(pool.pick().spawn(async move { channel.receiver(rule) }).unwrap()).unwrap()
    }

    #[test]
    fn a_receiver_gets_every_item_on_any_thread_and_then_the_end() {
        let pool = pool(1);
        let mut publisher = Publisher::new();
        let mut receiver = receiver(&pool, &publisher, WhenSlow::Drop);
        for item in 0..200 {
            publisher.send([item]);
        }
        drop(publisher);
        for item in 0..200 {
            assert_eq!(block_on(receiver.recv()), Ok([item]));
        }
        assert_eq!([(); 2].map(|()| block_on(receiver.recv())), [Err(RecvError::Ended); 2]);
    }

    #[test]
    fn a_slow_receiver_holds_few_items_and_skips_or_is_dropped() {
        let pool = pool(1);
        let mut publisher = Publisher::with_limits(65, 65);
        let receivers = [WhenSlow::Skip, WhenSlow::Drop].map(|it| receiver(&pool, &publisher, it));
        for item in 0..100 {
            publisher.send_key([item]);
            for _ in 0..3 {
                pool.pick().call(|_| ()).unwrap();
            }
        }
        let errors =
            receivers.map(|mut receiver| (0..40).find_map(|_| block_on(receiver.recv()).err()));
        assert!(
            matches!(errors, [Some(RecvError::Skipped(1..)), Some(RecvError::Dropped)]),
            "{errors:?}"
        );
        wait_until(|| publisher.channel().subscribers() == 0);
    }

    #[test]
    fn a_late_receiver_of_a_stream_without_keys_starts_at_the_newest_item() {
        let pool = pool(1);
        let mut publisher = Publisher::with_limits(650, 650);
        for item in 0..100 {
            publisher.send([item]);
        }
        let mut receiver = receiver(&pool, &publisher, WhenSlow::Drop);
        publisher.send([100]);
        drop(publisher);
        let received = [(); 3].map(|()| block_on(receiver.recv()));
        assert_eq!(received, [Ok([99]), Ok([100]), Err(RecvError::Ended)]);
    }

    #[test]
    fn a_receiver_hears_that_its_loop_has_gone() {
        let pool = pool(1);
        let publisher = Publisher::new();
        let mut receiver = receiver(&pool, &publisher, WhenSlow::Skip);
        drop(pool);
        assert_eq!(block_on(receiver.recv()), Err(RecvError::Closed));
    }
}
