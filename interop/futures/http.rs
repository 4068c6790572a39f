//! hyper's servers and clients, with no tokio runtime.

use std::io::{Read, Write};
use std::time::Duration;

use futures_util::future::join_all;
use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming};
use hyper::service::service_fn;
use hyper::{Request, Response, client, server};
use punctual::hyper::{Executor, Timer};
use punctual::{EventLoop, task};

use super::{pair, run};

const HOUR: Duration = Duration::from_secs(3_600);

async fn echo(request: Request<Incoming>) -> hyper::Result<Response<Incoming>> {
    Ok(Response::new(request.into_body()))
}

fn post(len: usize) -> Request<Full<Bytes>> {
    Request::post("http://localhost/").body(vec![7; len].into()).unwrap()
}

async fn body_len(response: hyper::Result<Response<Incoming>>) -> usize {
    response.unwrap().collect().await.unwrap().to_bytes().len()
}

#[test]
fn http1_keeps_a_connection_alive() {
    run(async {
        let (near, far) = pair().await;
        task::spawn(
            server::conn::http1::Builder::new()
                .timer(Timer)
                .serve_connection(far, service_fn(echo)),
        );
        let (mut sender, connection) = client::conn::http1::handshake(near).await.unwrap();
        task::spawn(connection);
        for len in [0, 5, 3_000_000] {
            sender.ready().await.unwrap();
            assert_eq!(body_len(sender.send_request(post(len)).await).await, len);
        }
    });
}

#[test]
fn http2_carries_many_streams_at_once() {
    run(async {
        let (near, far) = pair().await;
        let mut options = server::conn::http2::Builder::new(Executor);
        options.timer(Timer).keep_alive_interval(Duration::from_millis(1));
        task::spawn(options.serve_connection(far, service_fn(echo)));
        let (sender, connection) =
            client::conn::http2::Builder::new(Executor).timer(Timer).handshake(near).await.unwrap();
        task::spawn(connection);
        let lens = (0..20).map(|it| it * 20_000);
        let ask = async |len| body_len(sender.clone().send_request(post(len)).await).await;
        assert!(join_all(lens.clone().map(ask)).await.into_iter().eq(lens));
    });
}

#[test]
fn the_header_timeout_follows_virtual_time() {
    let mut event_loop = EventLoop::builder().virtual_time().build().unwrap();
    let (start, (_silent, far)) = (event_loop.now(), run(pair()));
    let mut options = server::conn::http1::Builder::new();
    let serving =
        options.timer(Timer).header_read_timeout(HOUR).serve_connection(far, service_fn(echo));
    assert!(event_loop.block_on(serving).unwrap().unwrap_err().is_timeout());
    assert!((HOUR..HOUR + Duration::from_millis(3)).contains(&(event_loop.now() - start)));
}

#[test]
fn each_request_has_its_own_time_and_none_is_left_behind() {
    let mut event_loop = EventLoop::builder().virtual_time().build().unwrap();
    let (start, (near, far)) = (event_loop.now(), run(pair()));
    let mut options = server::conn::http1::Builder::new();
    let serving =
        options.timer(Timer).header_read_timeout(HOUR).serve_connection(far, service_fn(echo));
    let serving = event_loop.spawn(serving);
    for request in ["GET / HTTP/1.1\r\n\r\n", "GET / HTTP/1.1\r\n\r\n", "GET / HTTP/1.0\r\n\r\n"] {
        event_loop.block_on(async { task::sleep(HOUR * 3 / 4).await }).unwrap();
        near.get_ref().write_all(request.as_bytes()).unwrap();
        while near.get_ref().read(&mut [0; 999]).is_err() {
            event_loop.run_once(Some(Duration::ZERO)).unwrap();
        }
    }
    event_loop.block_on(serving).unwrap().unwrap().unwrap();
    // Until the peer has closed too, the server's socket has a timer of its own.
    drop(near);
    (0..3).for_each(|_| _ = event_loop.run_once(Some(Duration::ZERO)));
    assert_eq!((event_loop.now() - start, event_loop.handle().stats().timers), (HOUR * 9 / 4, 0));
}

#[test]
fn a_request_that_arrived_during_a_stall_is_no_timeout() {
    run(async {
        let ((near, far), limit) = (pair().await, Duration::from_millis(200));
        let mut options = server::conn::http1::Builder::new();
        let serving = task::spawn(
            options.timer(Timer).header_read_timeout(limit).serve_connection(far, service_fn(echo)),
        );
        task::yield_now().await;
        task::yield_now().await;
        near.get_ref().write_all(b"GET / HTTP/1.0\r\n\r\n").unwrap();
        std::thread::sleep(2 * limit);
        serving.await.unwrap().unwrap();
    });
}
