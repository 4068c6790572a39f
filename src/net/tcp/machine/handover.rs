//! Writing down a connection's state for another process, and making a machine from that.

use std::fs::File;
use std::io;
use std::sync::Arc;
use std::time::Instant;

use super::deadlines::Deadlines;
use super::input_buffer::InputBuffer;
use super::outbox::{FilePart, Outbox};
use super::{Machine, Phase, Reading, Writing};
use crate::net::CloseReason;
use crate::net::tcp::framing::Framing;
use crate::net::tcp::limits::Limits;
use crate::net::transit::Transferable;
use crate::net::transit::format::{self, MAX_BUFFERED, malformed};
use crate::util::Rate;

impl Machine {
    /// The most queued files that a connection can take along.
    pub(in crate::net::tcp) const MAX_FILES: usize = 64;

    pub(in crate::net::tcp) fn transferable(&self) -> Transferable {
        let is_ending_badly = self.is_over()
            || self.writing == Writing::Failed
            || self.has_refused_input()
            || self.rare.as_ref().is_some_and(|rare| rare.is_cut_short);
        let is_plain =
            !self.is_filtered && self.rare.as_ref().is_none_or(|rare| rare.graceful.is_plain());
        if is_ending_badly || !is_plain || self.deadlines.shutdown().is_some() {
            Transferable::Never
        } else if self.buffered_len() > MAX_BUFFERED || self.file_count() > Machine::MAX_FILES {
            Transferable::Later
        } else {
            Transferable::Now
        }
    }

    /// How many bytes of input and output are in memory.
    pub(in crate::net::tcp) fn buffered_len(&self) -> usize {
        self.held_input().len()
            + self.gathered_len()
            + self.outbox().map_or(0, Outbox::len_in_memory)
    }

    pub(in crate::net::tcp) fn file_count(&self) -> usize {
        self.outbox().map_or(0, |outbox| outbox.files().count())
    }

    /// The files that [`save`](Self::save) lists, in order.
    pub(in crate::net::tcp) fn files(&self) -> impl Iterator<Item = &File> {
        self.outbox().into_iter().flat_map(Outbox::files)
    }

    /// This copies all that the connection holds, so it is not for a loop's thread. The connection must have
    /// been polled since it was asked to move. `server` has the settings that it started with.
    pub(in crate::net::tcp) fn save(&self, server: &Limits, now: Instant) -> format::Stream {
        debug_assert!(self.gathered().is_none(), "gathered output would be lost");
        let (output, files) = self.outbox().map(Outbox::save).unwrap_or_default();
        let framing = self.limits.framing;
        let merge_delay = self.merge_delay();
        let rate_limit = self.rate_limit();
        format::Stream {
            input: self.held_input().to_vec().into(),
            reading: match self.reading {
                Reading::Open | Reading::Owed => format::Reading::Open,
                Reading::Paused | Reading::Refused => format::Reading::Paused,
                Reading::Ended => format::Reading::Ended,
            },
            output,
            files,
            writing: match self.writing {
                Writing::Open => format::Writing::Open,
                Writing::Ending => format::Writing::Ending,
                Writing::Ended | Writing::Failed => format::Writing::Ended,
            },
            is_backed_up: self.is_backed_up,
            closing: self.closing(),
            timeouts: self.deadlines.save(now),
            framing: (framing != server.framing).then(|| Framing::save(framing)),
            merge_delay: (merge_delay != server.merge_delay).then_some(merge_delay),
            bits_per_second: (rate_limit != server.rate_limit)
                .then(|| rate_limit.as_bits_per_second()),
        }
    }

    /// Makes the machine that another process has saved. `files` are the ones that it listed, and `turn` is as
    /// for [`set_merge_delay`](Self::set_merge_delay).
    pub(in crate::net::tcp) fn restore(
        saved: format::Stream,
        files: impl Iterator<Item = File>,
        limits: Arc<Limits>,
        turn: u64,
        now: Instant,
    ) -> io::Result<Machine> {
        let merge_delay = saved.merge_delay.unwrap_or(limits.merge_delay);
        let rate_limit = saved.bits_per_second.map_or(limits.rate_limit, Rate::bits_per_second);
        let mut machine = Machine::new(limits, now);
        machine.deadlines = Deadlines::restore(&saved.timeouts, &machine.limits, now);
        machine.set_merge_delay(merge_delay, turn, now);
        machine.set_rate_limit(rate_limit, now);
        if let Some(framing) = saved.framing {
            // No input is held yet, so nothing follows.
            _ = machine.set_framing(Framing::restore(framing));
        }

        machine.restore_input(&saved.input, saved.reading);
        machine.restore_output(&saved, files)?;
        match saved.closing {
            format::Closing::No => {}
            format::Closing::WhenDone => machine.rare_mut().graceful.closes_when_done = true,
            format::Closing::Closed => machine.restore_closing(CloseReason::Closed)?,
            format::Closing::PeerClosed => machine.restore_closing(CloseReason::PeerClosed)?,
        }
        Ok(machine)
    }

    /// Whether a restored connection is within its new server's limits, and so would stay open.
    pub(in crate::net::tcp) fn is_within_limits(&self) -> bool {
        // One read more than the limit may be waiting for its first offer.
        let most_input = self.limits.most_input().saturating_add(crate::sys::stream::PIECE);
        !self.is_over_send_limit() && self.held_input().len() <= most_input
    }

    /// Queues what a `Sender` of the other process sent after the connection was saved.
    pub(in crate::net::tcp) fn restore_late_output(&mut self, bytes: &[u8]) -> io::Result<()> {
        if self.writing != Writing::Open {
            return Err(malformed("a connection has late output after the end of its stream"));
        }
        self.buffers_mut().outbox.push_copy(bytes);
        self.check_queue();
        Ok(())
    }

    /// Ends this process's part in a connection that the other one has. It is then ready for `finish`.
    pub(in crate::net::tcp) fn release(&mut self) {
        self.rare_mut().reason = Some(CloseReason::HandedOver);
        self.phase = Phase::Reported;
    }

    fn held_input(&self) -> &[u8] {
        let input = self.buffers.as_ref().and_then(|buffers| buffers.input.as_ref());
        input.map_or(&[], InputBuffer::unused)
    }

    fn closing(&self) -> format::Closing {
        match self.rare.as_ref().and_then(|rare| rare.reason.as_ref()) {
            Some(CloseReason::PeerClosed) => format::Closing::PeerClosed,
            Some(_) => format::Closing::Closed,
            None if self.closes_when_done() => format::Closing::WhenDone,
            None => format::Closing::No,
        }
    }

    fn restore_input(&mut self, bytes: &[u8], reading: format::Reading) {
        self.reading = match reading {
            format::Reading::Open if bytes.is_empty() => Reading::Open,
            // The old session may not have been offered all of it.
            format::Reading::Open => Reading::Owed,
            format::Reading::Paused => Reading::Paused,
            format::Reading::Ended => Reading::Ended,
        };
        if !bytes.is_empty() {
            let mut input = InputBuffer::default();
            input.append(bytes);
            self.buffers_mut().input = Some(input);
        }
    }

    fn restore_output(
        &mut self,
        saved: &format::Stream,
        files: impl Iterator<Item = File>,
    ) -> io::Result<()> {
        let outbox = &mut self.buffers_mut().outbox;
        outbox.push_copy(&saved.output);
        for (&format::QueuedFile { start, len, ref after }, file) in saved.files.iter().zip(files) {
            if len == 0 || start.checked_add(len).is_none() {
                return Err(malformed("a connection has an impossible part of a file to send"));
            }
            outbox.push_file(FilePart { file: Arc::new(file), start, len });
            outbox.push_copy(after);
        }
        self.writing = match saved.writing {
            format::Writing::Open => Writing::Open,
            format::Writing::Ending => Writing::Ending,
            format::Writing::Ended if self.has_queue() => {
                return Err(malformed("a connection has output after the end of its stream"));
            }
            format::Writing::Ended => Writing::Ended,
        };
        self.is_backed_up = saved.is_backed_up;
        self.check_high_water();
        Ok(())
    }

    fn restore_closing(&mut self, reason: CloseReason) -> io::Result<()> {
        if self.writing == Writing::Open {
            return Err(malformed("a connection that has been closed is still open for sending"));
        }
        self.phase = Phase::Closing;
        self.rare_mut().reason = Some(reason);
        Ok(())
    }
}
