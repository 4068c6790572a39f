//! The poller: the system's, or a simulation's. `sys::poller` says what each method does.

use std::io;

#[cfg(feature = "sim")]
use super::simulated::{self, cannot_simulate};
use crate::sys::{self, Interest, RawSource, Readiness, Source, Token, Wait};

pub(crate) enum Poller {
    System(sys::Poller),
    #[cfg(feature = "sim")]
    Simulated(Box<dyn simulated::Poller>),
}

pub(crate) enum Waker {
    System(sys::Waker),
    #[cfg(feature = "sim")]
    Simulated(Box<dyn simulated::Waker>),
}

/// Something that a poller can watch: a descriptor, or a simulated socket.
#[derive(Clone, Copy)]
pub(crate) enum Target {
    System(RawSource),
    #[cfg(feature = "sim")]
    Simulated(simulated::SocketId),
}

impl Target {
    pub(crate) fn of(source: &impl Source) -> Target {
        Target::System(RawSource::of(source))
    }

    /// Fails with `Unsupported` unless this target and a loop are both simulated, or both real.
    /// `host` is the loop's host, if the loop is simulated.
    #[cfg(any(feature = "net", feature = "task"))]
    pub(crate) fn check_suits(self, host: Option<&super::SimulatedHost>) -> io::Result<()> {
        match (self, host) {
            #[cfg(feature = "sim")]
            (Target::System(_), Some(_)) | (Target::Simulated(_), None) => {
                Err(self.wrong_loop_error())
            }
            _ => Ok(()),
        }
    }

    /// The error for using this target on a loop of the other kind.
    #[cfg(feature = "sim")]
    fn wrong_loop_error(self) -> io::Error {
        match self {
            Target::System(_) => cannot_simulate("a real socket or descriptor"),
            Target::Simulated(_) => io::Error::new(
                io::ErrorKind::Unsupported,
                "a simulated socket needs a simulated loop",
            ),
        }
    }
}

impl Poller {
    pub(crate) fn waker(&self) -> Waker {
        either!(self, it => Waker::System(it.waker()), it => Waker::Simulated(it.waker()))
    }

    pub(crate) fn add(
        &mut self,
        target: Target,
        token: Token,
        interest: Interest,
    ) -> io::Result<()> {
        match (self, target) {
            (Poller::System(poller), Target::System(source)) => poller.add(source, token, interest),
            #[cfg(feature = "sim")]
            (Poller::Simulated(poller), Target::Simulated(socket)) => {
                poller.add(socket, token, interest)
            }
            #[cfg(feature = "sim")]
            _ => Err(target.wrong_loop_error()),
        }
    }

    pub(crate) fn modify(
        &mut self,
        target: Target,
        token: Token,
        interest: Interest,
    ) -> io::Result<()> {
        match (self, target) {
            (Poller::System(poller), Target::System(source)) => {
                poller.modify(source, token, interest)
            }
            #[cfg(feature = "sim")]
            (Poller::Simulated(poller), Target::Simulated(socket)) => {
                poller.modify(socket, token, interest)
            }
            #[cfg(feature = "sim")]
            _ => Err(target.wrong_loop_error()),
        }
    }

    pub(crate) fn delete(&mut self, target: Target) -> io::Result<()> {
        match (self, target) {
            (Poller::System(poller), Target::System(source)) => poller.delete(source),
            #[cfg(feature = "sim")]
            (Poller::Simulated(poller), Target::Simulated(socket)) => {
                poller.delete(socket);
                Ok(())
            }
            #[cfg(feature = "sim")]
            _ => Err(target.wrong_loop_error()),
        }
    }

    /// A simulated poller never blocks, whatever `wait` says.
    #[inline]
    pub(crate) fn wait(&mut self, wait: Wait) -> io::Result<usize> {
        either!(self, it => it.wait(wait), it => Ok(it.collect()))
    }

    /// The system's poller, for the calls that a simulated poller has no need of.
    #[inline]
    pub(crate) fn system(&mut self) -> Option<&mut sys::Poller> {
        either!(self, it => Some(it), _ => None)
    }

    #[inline]
    pub(crate) fn event(&self, index: usize) -> (Token, Readiness) {
        either!(self, it => it.event(index), it => it.event(index))
    }

    #[inline]
    pub(crate) fn saw_all(&self) -> bool {
        either!(self, it => it.saw_all(), _ => true)
    }
}

impl Waker {
    pub(crate) fn wake(&self) {
        either!(self, it => it.wake(), it => it.wake())
    }
}
