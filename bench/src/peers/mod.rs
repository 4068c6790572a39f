//! One scenario of sockets and a timer, driven by each library in its ordinary way.

pub mod bare;
pub mod echo;
#[cfg(feature = "c-peers")]
pub mod native;
pub mod nested;
pub mod uring;

use std::ops::ControlFlow;
use std::os::unix::net::UnixStream;
use std::rc::Rc;
use std::time::Instant;

use anyhow::Result;
use calloop::generic::Generic;
use calloop::timer::{TimeoutAction, Timer};
use punctual::{Context, EventLoop, Interest, Precision};
use tokio::io::unix::AsyncFd;

pub trait Scenario: 'static {
    fn sockets(&self) -> &[Rc<UnixStream>];
    /// Reads all that a socket has. `Break` ends the run.
    fn on_readable(&self, index: usize) -> ControlFlow<()>;
    /// Called once, when all is set up. Returns the first deadline, if there is a timer.
    fn start(&self) -> Option<Instant>;
    /// Returns the next deadline. `None` ends the run.
    fn on_timer(&self) -> Option<Instant>;
}

pub const TOKIO_TIMERFD: &str = "tokio with a timerfd";

pub type Driver<S> = fn(Rc<S>) -> Result<()>;

pub fn drivers<S: Scenario>() -> Vec<(&'static str, Driver<S>)> {
    vec![
        ("punctual", |scenario| punctual(scenario, Precision::Standard)),
        ("bare", bare::drive),
        ("tokio", |scenario| tokio(scenario, TokioTimer::Sleep)),
        ("calloop", calloop),
        #[cfg(feature = "c-peers")]
        ("libuv", |scenario| native::drive(&native::LIBUV, scenario)),
        #[cfg(feature = "c-peers")]
        ("libevent", |scenario| native::drive(&native::LIBEVENT, scenario)),
    ]
}

/// The [`drivers`], and the peers that are here for their fine timers.
pub fn timer_drivers<S: Scenario>() -> Vec<(&'static str, Driver<S>)> {
    let mut all = drivers();
    all.push((TOKIO_TIMERFD, |scenario| tokio(scenario, TokioTimer::Timerfd)));
    #[cfg(feature = "c-peers")]
    all.push(("Asio", |scenario| native::drive(&native::ASIO, scenario)));
    all.push((uring::COMPIO, uring::drive));
    all
}

pub fn can_run(contender: &str) -> bool {
    contender != uring::COMPIO || !uring::is_refused()
}

pub fn punctual<S: Scenario>(scenario: Rc<S>, precision: Precision) -> Result<()> {
    punctual_on(EventLoop::builder().precision(precision).build()?, scenario)
}

pub fn punctual_on<S: Scenario>(mut event_loop: EventLoop, scenario: Rc<S>) -> Result<()> {
    set_up(&mut event_loop, scenario)?;
    Ok(event_loop.run()?)
}

pub fn set_up<S: Scenario>(cx: &mut Context, scenario: Rc<S>) -> Result<()> {
    for (index, socket) in scenario.sockets().iter().enumerate() {
        let scenario = Rc::clone(&scenario);
        cx.watch(Rc::clone(socket), Interest::READ, move |cx, _, _| {
            if scenario.on_readable(index).is_break() {
                cx.stop();
            }
        })?;
    }
    if let Some(first) = scenario.start() {
        punctual_chain(cx, first, scenario);
    }
    Ok(())
}

pub fn punctual_chain<S: Scenario>(cx: &mut Context, due: Instant, scenario: Rc<S>) {
    cx.run_at(due, |cx| match scenario.on_timer() {
        Some(next) => punctual_chain(cx, next, scenario),
        None => cx.stop(),
    });
}

pub fn tokio_runtime() -> Result<tokio::runtime::Runtime> {
    Ok(tokio::runtime::Builder::new_current_thread().enable_all().build()?)
}

#[derive(PartialEq)]
enum TokioTimer {
    Sleep,
    Timerfd,
}

fn tokio<S: Scenario>(scenario: Rc<S>, timer: TokioTimer) -> Result<()> {
    tokio::task::LocalSet::new().block_on(&tokio_runtime()?, async {
        let mut tasks = tokio::task::JoinSet::new();
        for (index, socket) in scenario.sockets().iter().enumerate() {
            let (socket, interest) = (Rc::clone(socket), tokio::io::Interest::READABLE);
            // SAFETY: the `Rc` keeps its one descriptor open for as long as the `AsyncFd` has it.
            let socket = unsafe { AsyncFd::register_with_interest(socket, interest) }
                .map_err(std::io::Error::from)?;
            let scenario = Rc::clone(&scenario);
            tasks.spawn_local(async move {
                while let Ok(mut ready) = socket.readable().await {
                    ready.clear_ready();
                    if scenario.on_readable(index).is_break() {
                        break;
                    }
                }
            });
        }
        if timer == TokioTimer::Timerfd {
            // As the main future, the chain does not queue behind the tasks.
            return tokio::select! {
                result = chain_on_a_timerfd(&*scenario) => result,
                Some(ended) = tasks.join_next() => Ok(ended?),
            };
        }
        if let Some(first) = scenario.start() {
            tasks.spawn_local(async move {
                chain_of_sleeps(first, &*scenario, |when| tokio::time::sleep_until(when.into()))
                    .await;
            });
        }
        tasks.join_next().await.transpose()?;
        Ok(())
    })
}

pub async fn chain_of_sleeps<F: Future>(
    first: Instant,
    scenario: &impl Scenario,
    sleep_until: impl Fn(Instant) -> F,
) {
    let mut due = Some(first);
    while let Some(when) = due {
        sleep_until(when).await;
        due = scenario.on_timer();
    }
}

/// Runs the scenario's timers inside tokio, whose own timers are rounded to milliseconds.
pub async fn chain_on_a_timerfd(scenario: &impl Scenario) -> Result<()> {
    let interest = tokio::io::Interest::READABLE;
    // SAFETY: the `AsyncFd` owns the descriptor, and nothing replaces it.
    let timer = unsafe { AsyncFd::register_with_interest(bare::timerfd()?, interest) }
        .map_err(std::io::Error::from)?;
    let mut due = scenario.start();
    while let Some(when) = due {
        bare::set(timer.get_ref(), when)?;
        timer.readable().await?.clear_ready();
        due = scenario.on_timer();
    }
    Ok(())
}

fn calloop<S: Scenario>(scenario: Rc<S>) -> Result<()> {
    let mut event_loop = calloop::EventLoop::<calloop::LoopSignal>::try_new()?;
    for (index, socket) in scenario.sockets().iter().enumerate() {
        let source = Generic::new(Rc::clone(socket), calloop::Interest::READ, calloop::Mode::Level);
        let scenario = Rc::clone(&scenario);
        let inserted = event_loop.handle().insert_source(source, move |_, _, signal| {
            if scenario.on_readable(index).is_break() {
                signal.stop();
            }
            Ok(calloop::PostAction::Continue)
        });
        inserted.map_err(|failed| failed.error)?;
    }
    if let Some(first) = scenario.start() {
        let timer = Timer::from_deadline(first);
        let inserted = event_loop.handle().insert_source(timer, move |_, _, signal| {
            scenario.on_timer().map(TimeoutAction::ToInstant).unwrap_or_else(|| {
                signal.stop();
                TimeoutAction::Drop
            })
        });
        inserted.map_err(|failed| failed.error)?;
    }
    Ok(event_loop.run(None, &mut event_loop.get_signal(), |_| ())?)
}

/// With all that a user would turn on: the recorder, causes, and the watchdog.
pub fn with_diagnostics(options: punctual::Builder) -> punctual::Builder {
    let diagnostics = punctual::diagnose::Diagnostics::default().on_late(|_| ());
    options.diagnostics(diagnostics.watchdog(std::time::Duration::from_secs(1), |_| ()))
}
