//! The look-ups that a loop's dials are waiting for.
//!
//! A look-up cannot be interrupted, and one that gets no answer keeps its thread long after its dial has
//! ended. So dials that ask the same question share one look-up, and a look-up that nobody waits for
//! any more when it gets a thread is not made.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::ops::ControlFlow;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::event_loop::layer::LayerState;
use crate::net::resolve::resolvers;
use crate::sys::Families;
use crate::{Context, platform};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Question {
    pub(super) host: String,
    pub(super) port: u16,
    pub(super) families: Families,
}

pub(super) type Answer = io::Result<Vec<SocketAddr>>;
type Wake = Box<dyn FnOnce(&mut Context)>;

/// One dial's wait for an answer. Dropping it ends the wait.
pub(super) struct Waiter {
    look_up: Weak<LookUp>,
    /// Its key in the look-up's `waiters`.
    serial: u64,
}

/// The callback for a look-up's result owns it, until every waiter has been woken.
struct LookUp {
    question: Question,
    answer: OnceCell<Answer>,
    waiters: RefCell<BTreeMap<u64, Wake>>,
    /// Tells the resolver thread whether there are waiters.
    is_wanted: Arc<AtomicBool>,
}

/// A loop's look-ups that have no answer yet.
#[derive(Default)]
struct Unanswered(RefCell<BTreeMap<Question, Weak<LookUp>>>);

impl Waiter {
    /// Starts a look-up, or joins the one that is under way. `wake` runs once there is an answer, and
    /// never inline.
    pub(super) fn new(
        cx: &mut Context,
        question: Question,
        wake: impl FnOnce(&mut Context) + 'static,
    ) -> Waiter {
        let unanswered = cx.layer::<Unanswered>();
        let under_way = unanswered.0.borrow().get(&question).and_then(Weak::upgrade);
        let look_up = under_way.unwrap_or_else(|| {
            let look_up = LookUp::start(cx, question.clone());
            unanswered.0.borrow_mut().insert(question, Rc::downgrade(&look_up));
            look_up
        });
        let serial = platform::next_serial();
        look_up.waiters.borrow_mut().insert(serial, Box::new(wake));
        look_up.is_wanted.store(true, Relaxed);
        Waiter { look_up: Rc::downgrade(&look_up), serial }
    }

    /// The answer, from when it arrives until `wake` has returned.
    pub(super) fn answer(&self) -> Option<Answer> {
        match self.look_up.upgrade()?.answer.get()? {
            Ok(found) => Some(Ok(found.clone())),
            Err(error) => Some(Err(copy_of(error))),
        }
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        let Some(look_up) = self.look_up.upgrade() else { return };
        let wake = look_up.waiters.borrow_mut().remove(&self.serial);
        look_up.is_wanted.store(!look_up.waiters.borrow().is_empty(), Relaxed);
        drop(wake);
    }
}

impl LookUp {
    fn start(cx: &mut Context, question: Question) -> Rc<LookUp> {
        let look_up = Rc::new(LookUp {
            question,
            answer: OnceCell::new(),
            waiters: RefCell::default(),
            is_wanted: Arc::new(AtomicBool::new(true)),
        });
        Rc::clone(&look_up).submit(cx);
        look_up
    }

    fn submit(self: Rc<Self>, cx: &mut Context) {
        let Question { host, port, families } = self.question.clone();
        let is_wanted = Arc::clone(&self.is_wanted);
        let delay = platform::look_up_delay(&host, families);
        let work =
            move || is_wanted.load(Relaxed).then(|| platform::look_up(&host, port, families));
        resolvers(families).run_waiting(cx, delay, work, move |cx, result| match result {
            Ok(Some(answer)) => self.deliver(cx, answer),
            Err(error) => self.deliver(cx, Err(error)),
            // The thread skipped it, and a dial has joined since.
            Ok(None) if self.is_wanted.load(Relaxed) => self.submit(cx),
            Ok(None) => self.unlist(cx),
        });
    }

    /// Wakes the waiters in steps, since there may be thousands.
    fn deliver(self: Rc<Self>, cx: &mut Context, answer: Answer) {
        self.unlist(cx);
        let is_first = self.answer.set(answer).is_ok();
        debug_assert!(is_first, "a look-up has one answer");
        cx.run_in_steps(move |cx| {
            let next = self.waiters.borrow_mut().pop_first();
            let Some((_, wake)) = next else { return ControlFlow::Break(()) };
            // A panic would end the steps, and leave the other dials waiting.
            cx.contain(wake);
            ControlFlow::Continue(())
        });
    }

    fn unlist(&self, cx: &mut Context) {
        cx.layer::<Unanswered>().0.borrow_mut().remove(&self.question);
    }
}

impl LayerState for Unanswered {
    fn new(_: &mut Context, _: &Weak<Unanswered>) -> Unanswered {
        Unanswered::default()
    }
}

/// An error with the same system's code, or else with the same kind and message.
fn copy_of(error: &io::Error) -> io::Error {
    match error.raw_os_error() {
        Some(code) => io::Error::from_raw_os_error(code),
        None => io::Error::new(error.kind(), error.to_string()),
    }
}
