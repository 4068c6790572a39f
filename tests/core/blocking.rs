use std::io::ErrorKind;
use std::sync::{Arc, Barrier};

use punctual::{BlockingPool, Handle};

use crate::common::*;
use crate::with;

#[test]
fn blocking_work_runs_in_parallel_off_the_loop_up_to_its_limits() {
    let mut event_loop = real_loop();
    let log = Log::new();
    let pool = BlockingPool::new(2, 1).unwrap();
    let barrier = Arc::new(Barrier::new(3));
    for job in 0..4 {
        let work = with!(barrier => move || {
            if job < 2 {
                barrier.wait();
            }
            Handle::current().is_none()
        });
        let then = with!(log => move |_: &mut _, result: std::io::Result<bool>| log.push(result.map_err(|e| e.kind())));
        pool.run(&mut event_loop, work, then);
    }
    run_until(&mut event_loop, || log.len() == 1);
    barrier.wait();
    run_until(&mut event_loop, || log.len() == 4);
    assert_eq!(log.entries(), [Err(ErrorKind::WouldBlock), Ok(true), Ok(true), Ok(true)]);
}

#[test]
fn a_panic_in_blocking_work_is_an_error_and_the_pool_goes_on() {
    let mut event_loop = real_loop();
    let log = Log::new();
    let pool = BlockingPool::new(1, 9).unwrap();
    for fails in [true, false] {
        let then = with!(log => move |_: &mut _, result: std::io::Result<()>| log.push(result.map_err(|e| e.to_string())));
        pool.run(&mut event_loop, move || assert!(!fails), then);
    }
    run_until(&mut event_loop, || log.len() == 2);
    assert_eq!(log.entries(), [Err("the called closure panicked".to_owned()), Ok(())]);
}

#[test]
fn a_finished_job_has_made_room_by_the_time_its_result_arrives() {
    let mut event_loop = real_loop();
    let log = Log::new();
    let pool = BlockingPool::new(1, 0).unwrap();
    for done in 1..=200 {
        pool.run(&mut event_loop, || (), with!(log => move |_, result| log.push(result.is_ok())));
        run_until(&mut event_loop, || log.len() == done);
    }
    assert_eq!(log.entries(), [true; 200]);
}
