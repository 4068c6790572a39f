//! The start of a handshake whose configuration is looked up: from the first byte to the answer.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::{fmt, mem};

use punctual::BlockingPool;
use rustls::server::ClientHello;
use rustls::{AlertDescription, ServerConfig};

use crate::hello::{self, Hello};
use crate::record;
use crate::threads::{Permit, Threads};

type Function = dyn Fn(&ClientHello<'_>) -> io::Result<Option<Arc<ServerConfig>>> + Send + Sync;

/// The user's function that chooses a configuration.
#[derive(Clone)]
pub(crate) struct LookUp(pub(crate) Arc<Function>);

/// Collects one client's hello on the loop, and has it looked up on a thread.
pub(crate) struct Chooser {
    look_up: LookUp,
    threads: Threads,
    hello: Hello,
    step: Step,
}

/// What the next `decode` does.
enum Step {
    /// On the loop: keep a record that does not complete the hello.
    Collect,
    /// On the loop: refuse the client, since too many look-ups are waiting.
    Refuse(io::Error),
    /// On a look-up thread: take the hello's last record, and call the function.
    LookUp(Permit),
    /// On the loop: use the hello's last byte, and hand over the configuration.
    ///
    /// Offloaded calls that follow each other stay on one thread, so without this step a look-up
    /// thread would sign. The byte is left for it because a call that uses no input is taken to
    /// need more.
    Return(Arc<ServerConfig>),
}

/// What came of one `decode`.
pub(crate) enum Progress {
    Used(usize),
    /// The engine must now be made from `config`, and given the records of `hello`.
    Chosen {
        used: usize,
        config: Arc<ServerConfig>,
        hello: Vec<u8>,
    },
}

impl Chooser {
    pub(crate) fn new(look_up: LookUp, threads: Threads) -> Chooser {
        Chooser { look_up, threads, hello: Hello::default(), step: Step::Collect }
    }

    /// Where the next `decode` must run. Only a whole hello costs a job.
    pub(crate) fn offload(&mut self, input: &[u8]) -> Option<BlockingPool> {
        if let Step::Collect = self.step
            && let Ok(Some(len)) = record::first(input)
            && self.hello.is_completed_by(&input[..len])
        {
            self.step = match self.threads.admit() {
                Ok(permit) => Step::LookUp(permit),
                // An error from `offload` could carry no alert.
                Err(error) => Step::Refuse(error),
            };
        }
        matches!(self.step, Step::LookUp(_)).then(|| self.threads.pool())
    }

    /// Takes the next step. An error comes with an alert in `reply`.
    pub(crate) fn decode(&mut self, input: &[u8], reply: &mut Vec<u8>) -> io::Result<Progress> {
        match mem::replace(&mut self.step, Step::Collect) {
            Step::Collect => self.collect(input, reply).map(Progress::Used),
            Step::Refuse(error) => {
                record::append_alert(reply, AlertDescription::InternalError);
                Err(error)
            }
            Step::LookUp(_permit) => {
                let len = self.collect(input, reply)?;
                self.step = Step::Return(self.choose(reply)?);
                Ok(Progress::Used(len - 1))
            }
            Step::Return(config) => {
                Ok(Progress::Chosen { used: 1, config, hello: self.hello.take_records() })
            }
        }
    }

    pub(crate) fn held(&self) -> usize {
        self.hello.held()
    }

    /// Keeps the first record of `input`, if it is all there, and returns its length.
    fn collect(&mut self, input: &[u8], reply: &mut Vec<u8>) -> io::Result<usize> {
        match record::first(input) {
            Ok(Some(len)) => self.hello.push(&input[..len], reply).map(|()| len),
            Ok(None) => Ok(0),
            Err(error) => {
                record::append_alert(reply, AlertDescription::DecodeError);
                Err(error)
            }
        }
    }

    fn choose(&self, reply: &mut Vec<u8>) -> io::Result<Arc<ServerConfig>> {
        let accepted = hello::parse(self.hello.records(), reply)?;
        let hello = accepted.client_hello();
        match (self.look_up.0)(&hello) {
            Ok(Some(config)) => Ok(config),
            Ok(None) => {
                record::append_alert(reply, AlertDescription::UnrecognisedName);
                let message = match hello.server_name() {
                    Some(name) => format!("the look-up gave no certificate for {name:?}"),
                    None => {
                        "the look-up gave no certificate for a hello with no server name".into()
                    }
                };
                Err(io::Error::new(ErrorKind::NotFound, message))
            }
            Err(error) => {
                record::append_alert(reply, AlertDescription::InternalError);
                Err(error)
            }
        }
    }
}

impl fmt::Debug for LookUp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LookUp").finish_non_exhaustive()
    }
}
