//! Connections with filters: handshakes, end markers, offloading and limits.

use std::io::{self, ErrorKind};

use super::rig::{MS, Rig, SECOND, take_all, take_nothing};
use super::world::PLENTY;
use crate::BlockingPool;
use crate::event_loop::layer::BatchId;
use crate::net::CloseReason;
use crate::net::tcp::filter::{Decoded, Filter};
use crate::net::tcp::framing::Framing;
use crate::net::tcp::limits::Limits;
use crate::net::tcp::machine::filters::RECORD;
use crate::net::tcp::machine::{
    ConnectionEvent, Role, SessionEvent, SessionState, Teardown, WaitFor, Work,
};
use crate::sys::stream::PIECE;

/// A toy protocol. Each record is written as `<` bytes `>`. These records mean something to the filter:
///
/// | record | meaning |
/// | --- | --- |
/// | `hello` | ends the handshake |
/// | `ping` | is answered with `pong` |
/// | `bye` | is the end marker |
/// | `bad` | is an error, and is answered with `alert` |
/// | `slow`, and any that starts so | is data that is decoded on a pool |
#[derive(Default)]
struct Brackets {
    is_handshaking: bool,
    /// What the filter claims to hold in each direction.
    held: usize,
}

impl Filter for Brackets {
    fn decode(&mut self, input: &mut [u8], out: &mut Decoded) -> io::Result<usize> {
        let Some(end) = memchr::memchr(b'>', input) else { return Ok(0) };
        assert_eq!(input[0], b'<');
        match &input[1..end] {
            b"hello" => self.is_handshaking = false,
            b"ping" => out.reply.extend_from_slice(b"<pong>"),
            b"bye" => out.is_last = true,
            b"bad" => {
                out.reply.extend_from_slice(b"<alert>");
                return Err(ErrorKind::InvalidData.into());
            }
            data => out.data.extend_from_slice(data),
        }
        Ok(end + 1)
    }

    fn encode(&mut self, data: &[u8], wire: &mut Vec<u8>) -> io::Result<()> {
        assert!(!self.is_handshaking && (1..=RECORD).contains(&data.len()));
        wire.extend_from_slice(&[b"<", data, b">"].concat());
        Ok(())
    }

    fn finish(&mut self, wire: &mut Vec<u8>) -> io::Result<()> {
        self.encode(b"bye", wire)
    }

    fn is_handshaking(&self) -> bool {
        self.is_handshaking
    }

    fn offload(&mut self, input: &[u8]) -> io::Result<Option<BlockingPool>> {
        Ok(input.starts_with(b"<slow").then(|| BlockingPool::with_limits(1, 1)))
    }

    fn held_input(&self) -> usize {
        self.held
    }

    fn held_output(&self) -> usize {
        self.held
    }
}

/// Swaps round and angle brackets, so that it shows where it is in a stack.
struct Swap;

fn swap(byte: &u8) -> u8 {
    match byte {
        b'(' => b'<',
        b')' => b'>',
        b'<' => b'(',
        b'>' => b')',
        other => *other,
    }
}

impl Filter for Swap {
    fn decode(&mut self, input: &mut [u8], out: &mut Decoded) -> io::Result<usize> {
        out.data.extend(input.iter().map(swap));
        Ok(input.len())
    }

    fn encode(&mut self, data: &[u8], wire: &mut Vec<u8>) -> io::Result<()> {
        wire.extend(data.iter().map(swap));
        Ok(())
    }
}

impl Rig {
    fn add_filter(&mut self, filter: impl Filter, session: SessionState) {
        self.machine.add_filter(Box::new(filter), session, self.world.now);
        self.settle();
    }

    fn receive(&mut self, wire: &str) {
        self.peer_writes(wire.as_bytes());
        self.on_readable(&mut take_all);
    }

    fn return_filter(&mut self) {
        let filter = self.offloaded.take().expect("no filter is offloaded");
        self.handle(ConnectionEvent::FilterReturned(filter.run()));
        self.deliver_held(&mut take_all);
        self.settle();
    }

    fn wire_text(&self) -> &str {
        std::str::from_utf8(&self.world.wire).unwrap()
    }
}

fn handshaking(limits: Limits) -> Rig {
    let mut rig = Rig::new(limits);
    rig.add_filter(Brackets { is_handshaking: true, held: 0 }, SessionState::Unopened);
    rig.deliver_held(&mut take_all);
    rig
}

/// A rig whose filter has made its handshake.
fn filtered(limits: Limits) -> Rig {
    let mut rig = handshaking(limits);
    rig.receive("<hello>");
    rig.events.clear();
    rig
}

/// A record that is as long as a filter is ever asked to encode.
fn full_record() -> String {
    format!("<{}>", "x".repeat(RECORD))
}

#[test]
fn the_session_opens_after_the_handshake_and_its_early_sends_wait_for_that() {
    let mut rig = handshaking(Limits { low_water: 0, high_water: 0, ..Limits::default() });
    assert!(rig.write(b"early"));
    assert!(!rig.machine.is_backed_up() && !rig.machine.has_unwritten_output());
    assert_eq!(rig.world.watched_for, WaitFor::Input);
    rig.receive("<ping><one><hel");
    assert_eq!(rig.wire_text(), "<pong>");
    assert!(rig.events.is_empty() && rig.messages.is_empty());

    rig.receive("lo><two>");
    assert_eq!(rig.events, [SessionEvent::Open]);
    assert_eq!(rig.delivered(), b"onetwo");
    assert_eq!(rig.wire_text(), "<pong><early>");
    assert!(rig.world.has_acknowledged);
    assert_eq!(rig.deadline, None);
}

#[test]
fn a_handshake_fails_at_its_deadline_or_at_the_peers_end_and_is_given_up_in_a_shutdown() {
    let mut rig = handshaking(Limits::default());
    rig.assert_ends_after(10 * SECOND);
    rig.assert_ended("HandshakeFailed TimedOut", Teardown::Close);

    let mut rig = handshaking(Limits::default());
    rig.peer_finishes();
    rig.assert_ended("HandshakeFailed UnexpectedEof", Teardown::Close);

    let mut rig = handshaking(Limits::default());
    rig.begin_shutdown(SECOND);
    rig.final_reads(&mut take_all);
    assert_eq!(rig.events, []);
    rig.assert_ended("Shutdown", Teardown::Close);
}

#[test]
fn only_a_clients_first_handshake_counts_as_connecting() {
    for (session, is_connecting) in [(SessionState::Unopened, true), (SessionState::Open, false)] {
        let mut rig = Rig::default();
        rig.add_filter(Brackets { is_handshaking: true, held: 0 }, session);
        rig.deliver_held(&mut take_all);
        rig.receive("<bad>");
        let ended = rig.machine.finish(Role::Client);
        assert_eq!(matches!(ended.reason, CloseReason::ConnectFailed(_)), is_connecting);
        assert_eq!(ended.filters.len(), 1);
    }
}

#[test]
fn a_close_abandons_a_handshake_and_finish_sending_waits_for_it() {
    let mut rig = handshaking(Limits::default());
    rig.close();
    assert_eq!(rig.wire_text(), "");
    rig.assert_ended("Closed", Teardown::Linger);

    let mut rig = handshaking(Limits::default());
    rig.finish_sending();
    assert!(!rig.world.has_ended_writing);
    rig.receive("<hello>");
    assert_eq!(rig.wire_text(), "<bye>");
    assert!(rig.world.has_ended_writing);
}

#[test]
fn an_added_filter_gets_the_unused_input_but_not_what_was_sent_before_it() {
    let mut rig = Rig::default();
    rig.world.room = 0;
    rig.write(b"plain");
    rig.peer_writes(b"!<ping><hello><one>");
    rig.on_readable(&mut |rig, _| {
        rig.add_filter(Brackets { is_handshaking: true, held: 0 }, SessionState::Open);
        rig.write(b"secret");
        1
    });
    rig.receive("<two>");
    rig.on_readable(&mut take_all);
    rig.world.room = PLENTY;
    rig.on_writable();
    assert_eq!(rig.wire_text(), "plain<pong><secret>");
    assert_eq!(rig.delivered(), b"!onetwo");
    assert_eq!(rig.events, [SessionEvent::Handshake]);
}

#[test]
fn the_first_filter_is_nearest_the_peer() {
    let mut rig = Rig::default();
    rig.add_filter(Swap, SessionState::Unopened);
    assert!(rig.machine.filter::<Brackets>().is_none());
    rig.add_filter(Brackets::default(), SessionState::Unopened);
    assert!(rig.machine.filter::<Brackets>().is_some());
    rig.deliver_held(&mut take_all);
    rig.receive("(ping)(o");
    rig.receive("ne)");
    rig.write(b"two");
    rig.peer_finishes();
    rig.close();
    assert_eq!(rig.delivered(), b"one");
    assert_eq!(rig.wire_text(), "(pong)(two)(bye)");
    assert_eq!(rig.events, [SessionEvent::Open, SessionEvent::Eof]);
    rig.assert_ended("PeerClosed", Teardown::Close);
}

#[test]
fn the_end_marker_follows_the_queue_and_the_stream_ends_only_when_that_has_gone() {
    let mut rig = filtered(Limits::default());
    rig.world.room = 1;
    for bytes in [b"a", b"b", b"c"] {
        rig.write(bytes);
    }
    assert_eq!(rig.machine.queued_bytes(), 4);
    rig.close();
    rig.world.room = 8;
    rig.on_writable();
    assert!(rig.machine.has_unwritten_output() && !rig.world.has_ended_writing);
    assert_eq!(rig.world.watched_for, WaitFor::InputAndRoom);
    rig.world.room = PLENTY;
    rig.on_writable();
    assert_eq!(rig.wire_text(), "<a><bc><bye>");
    rig.assert_ended("Closed", Teardown::Linger);
}

#[test]
fn queued_buffers_fill_their_records() {
    let mut rig = filtered(Limits::default());
    rig.send_all(&[10, 20, 30]);
    assert_eq!(rig.world.wire.len(), 60 + 2);
    rig.world.wire.clear();
    rig.send_all(&[5_000, 4_096, RECORD]);
    assert_eq!(rig.world.wire.len(), 5_000 + 4_096 + RECORD + 2 * 2);
}

#[test]
fn gathered_sends_fill_their_records_and_share_a_write() {
    let mut rig = filtered(Limits::default());
    rig.world.batch = BatchId::of_run(1);
    rig.world.writes = 0;
    for _ in 0..10 {
        rig.send(10);
        rig.send_bytes(4_000);
    }
    rig.end_batch();
    assert_eq!((rig.world.wire.len(), rig.world.writes), (40_100 + 3 * 2, 1));
}

#[test]
fn a_large_send_stops_for_a_timer_unless_its_rest_would_pass_the_send_limit() {
    // Whether a timer is due, the send limit, and how many records of eight go in how many writes.
    let cases = [(false, PLENTY, 8, 2), (true, PLENTY, 1, 1), (true, 5 * RECORD, 3, 1)];
    for (is_timer_due, send_limit, records, writes) in cases {
        let mut rig = filtered(Limits { send_limit, ..Limits::default() });
        rig.world.is_timer_due = is_timer_due;
        assert!(rig.send(8 * RECORD));
        assert_eq!(rig.world.wire.len(), records * (RECORD + 2));
        assert_eq!(rig.world.writes, writes);
    }
}

#[test]
fn the_queue_is_encoded_a_piece_at_a_time_and_not_ahead_of_the_socket() {
    for (is_timer_due, records) in [(false, 4), (true, 1)] {
        let mut rig = filtered(Limits::default());
        rig.world.room = 0;
        rig.send(3 * PIECE);
        assert_eq!(rig.machine.queued_bytes(), 3 * PIECE + 4 * 2);
        rig.world.is_timer_due = is_timer_due;
        rig.world.room = PIECE + 4 * 2;
        rig.on_writable();
        rig.on_writable();
        assert_eq!(rig.machine.queued_bytes(), 2 * PIECE + records * 2);
    }
}

#[test]
fn decoding_gives_way_to_a_timer_and_takes_the_loops_buffer_if_much_is_left() {
    for (rest, takes_buffer) in [("<y>".to_owned(), false), (full_record(), true)] {
        let mut rig = filtered(Limits::default());
        rig.world.is_timer_due = true;
        rig.receive(&(full_record() + &rest));
        assert_eq!(rig.later_deliveries, 1);
        assert_eq!(rig.buffer.is_empty(), takes_buffer);
        assert!(rig.delivered().len() <= RECORD);

        // The filters must catch up before the next read.
        rig.world.is_timer_due = false;
        rig.receive("<z>");
        assert_eq!(rig.world.incoming.len(), 3);
        assert_eq!(rig.delivered().len(), RECORD + rest.len() - 2);
        assert_eq!(rig.machine.held_memory(), 0);
    }
}

#[test]
fn decoding_gives_way_after_many_records_even_without_a_timer() {
    let mut rig = filtered(Limits::default());
    rig.receive(&"<x>".repeat(300));
    assert_eq!(rig.later_deliveries, 1);
    rig.deliver_held(&mut take_all);
    assert_eq!(rig.delivered().len(), 300);
}

#[test]
fn a_filters_error_comes_after_its_data_and_is_told_to_the_peer() {
    let mut rig = filtered(Limits::default());
    rig.receive("<one><bad><two>");
    assert_eq!(rig.delivered(), b"one");
    assert_eq!(rig.wire_text(), "<alert>");
    rig.assert_ended("Error InvalidData", Teardown::Linger);
}

#[test]
fn a_filters_error_is_the_reason_even_if_the_session_closes_before_reaching_it() {
    let mut rig = filtered(Limits::default());
    rig.peer_writes(b"<one><bad>");
    rig.on_readable(&mut |rig, data| {
        rig.close();
        data.len()
    });
    assert_eq!(rig.outcome().0, "Error InvalidData");
}

#[test]
fn a_filters_panic_ends_the_connection() {
    let mut rig = filtered(Limits::default());
    rig.receive("no opening bracket>");
    rig.assert_ended("Panicked", Teardown::Reset);
}

#[test]
fn a_failed_read_ends_the_connection_with_its_error() {
    let mut rig = filtered(Limits::default());
    rig.on_readable(&mut take_all);
    assert!(rig.machine.is_open());
    rig.peer_resets();
    rig.on_readable(&mut take_all);
    rig.assert_ended("Error ConnectionReset", Teardown::Close);
}

#[test]
fn a_stream_that_ends_in_mid_record_is_truncated_and_gets_replies_but_no_end_marker() {
    let mut rig = filtered(Limits::default());
    rig.world.work = Work::Pending;
    rig.receive("<one><tw");
    rig.peer_finishes();
    assert!(rig.write(b"reply"));
    rig.world.work = Work::Done;
    rig.handle(ConnectionEvent::WorkChanged);
    assert_eq!(rig.events, []);
    assert_eq!(rig.wire_text(), "<reply>");
    rig.assert_ended("Truncated", Teardown::Close);
}

#[test]
fn a_peer_that_leaves_after_its_end_marker_has_closed_in_order() {
    // What the peer sent last, the error of our next write, and the reason given.
    let cases = [
        ("<one><bye>", ErrorKind::BrokenPipe, "Closed"),
        ("<one>", ErrorKind::BrokenPipe, "Error BrokenPipe"),
        ("<bye>", ErrorKind::TimedOut, "Error TimedOut"),
    ];
    for (last, error, reason) in cases {
        let mut rig = filtered(Limits::default());
        rig.peer_writes(last.as_bytes());
        rig.world.error = Some(error);
        rig.close();
        rig.on_readable(&mut take_all);
        rig.on_readable(&mut take_all);
        assert!(rig.messages.is_empty());
        assert_eq!(rig.outcome().0, reason);
    }
}

#[test]
fn the_search_for_the_peers_end_marker_lasts_a_second_at_most() {
    let mut rig = filtered(Limits::default());
    rig.peer_resets();
    rig.close();
    rig.assert_ends_after(SECOND);
}

#[test]
fn an_end_marker_still_gives_an_eof_after_a_failed_write() {
    let mut rig = filtered(Limits::default());
    rig.peer_writes(b"<bye>");
    rig.peer_resets();
    assert!(!rig.write(b"late"));
    rig.on_readable(&mut take_all);
    assert_eq!(rig.events, [SessionEvent::Eof]);
    rig.assert_ended("PeerClosed", Teardown::Close);
}

#[test]
fn an_end_marker_does_not_excuse_accepted_output_that_was_lost() {
    let mut rig = filtered(Limits::default());
    rig.world.room = 0;
    rig.write(b"one");
    rig.receive("<bye>");
    rig.peer_resets();
    rig.on_writable();
    rig.assert_ended("Error ConnectionReset", Teardown::Reset);
}

#[test]
fn while_a_filter_is_offloaded_input_and_output_wait_in_order() {
    let mut rig = filtered(Limits::default());
    rig.receive("<slow><a>");
    assert!(rig.machine.has_offloaded_filter());
    rig.receive("<b>");
    rig.write(b"reply");
    // A `Vec` reserves eight bytes at least.
    assert_eq!(rig.machine.held_memory(), "<slow><a>".len() + 8 + 8);
    assert_eq!(rig.world.watched_for, WaitFor::Input);
    rig.handle(ConnectionEvent::MoveRequested);
    assert_eq!(rig.world.watched_for, WaitFor::Reset);
    rig.handle(ConnectionEvent::Attached);

    rig.return_filter();
    rig.on_writable();
    assert_eq!(rig.delivered(), b"slowab");
    assert_eq!(rig.wire_text(), "<reply>");
}

#[test]
fn while_a_filter_is_offloaded_reading_stops_after_a_piece() {
    let mut rig = filtered(Limits::default());
    rig.receive("<slow>");
    rig.receive(&"<".repeat(PIECE + 1));
    rig.on_readable(&mut take_all);
    assert_eq!(rig.world.incoming.len(), 1);
    assert_eq!(rig.world.watched_for, WaitFor::Reset);
}

#[test]
fn a_record_may_pass_the_input_limit_by_two_pieces_and_no_more() {
    let mut rig = filtered(Limits { input_limit: 10, ..Limits::default() });
    rig.peer_writes(&vec![b'<'; 2 * PIECE + 10]);
    for _ in 0..3 {
        rig.on_readable(&mut take_nothing);
    }
    assert!(rig.machine.is_open());
    rig.receive("<");
    assert_eq!(rig.frees, 1);
    rig.assert_ended("InputLimit", Teardown::AwaitAcknowledgement);
}

#[test]
fn a_peer_that_asks_for_replies_and_takes_none_meets_the_send_limit() {
    let mut rig = filtered(Limits { send_limit: 12, ..Limits::default() });
    rig.world.room = 0;
    rig.receive("<ping><ping>");
    assert!(rig.machine.is_open());
    rig.receive("<ping>");
    rig.assert_ended("SendLimit", Teardown::Reset);
}

#[test]
fn what_a_filter_holds_counts_as_queued_and_as_memory() {
    let mut rig = Rig::default();
    rig.add_filter(Brackets { is_handshaking: false, held: 7 }, SessionState::Unopened);
    rig.deliver_held(&mut take_all);
    assert_eq!([rig.machine.queued_bytes(), rig.machine.held_memory()], [7, 14]);
    rig.receive("<slow>");
    assert_eq!(rig.machine.queued_bytes(), 7);
}

#[test]
fn an_orphan_gets_an_end_marker_only_if_its_session_had_finished_sending() {
    for (has_finished, expected) in [(false, "<one>"), (true, "<one><bye>")] {
        let mut rig = filtered(Limits::default());
        rig.world.room = 0;
        rig.write(b"one");
        if has_finished {
            rig.finish_sending();
        }
        rig.handle(ConnectionEvent::Orphaned);
        rig.world.room = PLENTY;
        rig.on_writable();
        assert_eq!(rig.wire_text(), expected);
        rig.assert_ended("Shutdown", Teardown::Linger);
    }
}

#[test]
fn the_first_filtered_write_brings_the_sampling_of_the_systems_queue() {
    let mut rig = filtered(Limits { idle_timeout: 8 * SECOND, ..Limits::default() });
    rig.write(b"one");
    assert_eq!(rig.deadline, Some(rig.world.now + SECOND));
}

#[test]
fn an_ordinary_message_needs_no_poll() {
    let mut rig = filtered(Limits::default());
    let polls = rig.polls;
    rig.receive("<one>");
    rig.write(b"two");
    assert_eq!(rig.polls, polls);
}

#[test]
fn a_filter_added_while_another_is_offloaded_still_gets_the_unused_input() {
    let mut rig = filtered(Limits::default());
    rig.peer_writes(b"<(>");
    rig.on_readable(&mut take_nothing);
    rig.receive("<slow>");
    rig.add_filter(Swap, SessionState::Open);
    rig.deliver_held(&mut take_all);
    rig.return_filter();
    assert_eq!(rig.delivered(), b"<slow");
}

#[test]
fn one_trip_to_the_pool_decodes_a_run_of_slow_records_and_stops_at_the_end_of_the_run() {
    let mut rig = filtered(Limits::default());
    rig.receive("<slow><slow><a><slow>");
    rig.return_filter();
    assert!(rig.machine.has_offloaded_filter());
    rig.return_filter();
    assert_eq!(rig.delivered(), b"slowslowaslow");
}

#[test]
fn the_buffer_of_a_large_record_is_handed_over_for_freeing() {
    let mut rig = filtered(Limits::default());
    rig.peer_writes(format!("<{}>", "x".repeat(3 * PIECE)).as_bytes());
    for _ in 0..4 {
        rig.on_readable(&mut take_all);
    }
    assert_eq!(rig.delivered().len(), 3 * PIECE);
    assert_eq!(rig.frees, 1);
}

#[test]
fn a_closing_connection_discards_input_undecoded_and_so_cannot_search_for_an_end_marker() {
    let mut rig = filtered(Limits::default());
    rig.world.room = 0;
    rig.close();
    rig.receive("<ping><bye>");
    assert_eq!(rig.machine.queued_bytes(), "<bye>".len());

    let mut rig = filtered(Limits::default());
    // This is the first half of a close, so that input comes before any write.
    rig.machine.begin_closing();
    rig.receive("<one>");
    rig.peer_writes(b"<bye>");
    rig.peer_resets();
    rig.finish_sending();
    assert_eq!(rig.outcome().0, "Error ConnectionReset");
}

#[test]
fn the_search_for_an_end_marker_stops_at_the_end_of_the_stream() {
    let mut rig = filtered(Limits::default());
    rig.peer_finishes();
    rig.peer_resets();
    rig.close();
    assert_eq!(rig.outcome().0, "Error ConnectionReset");
}

#[test]
fn a_paused_connection_that_is_reset_waits_for_input_that_its_filter_holds() {
    let mut rig = filtered(Limits::default());
    rig.receive("<part");
    rig.pause();
    rig.peer_resets();
    rig.on_readable(&mut take_all);
    rig.assert_ends_after(SECOND);
}

#[test]
fn a_loops_end_counts_an_end_marker_as_output_only_if_the_session_asked_for_one() {
    let mut rig = filtered(Limits::default());
    rig.handle(ConnectionEvent::LoopEnding);
    assert!(!rig.machine.has_unwritten_output());
    rig.receive("<slow>");
    rig.finish_sending();
    assert!(rig.machine.has_unwritten_output());
}

#[test]
fn gathered_replies_are_written_before_an_abort() {
    let mut rig = filtered(Limits::default());
    rig.peer_writes(b"<abc>");
    rig.on_readable(&mut |rig, data| {
        rig.write(&data[..1]);
        if data == b"c" {
            rig.handle(ConnectionEvent::End(CloseReason::Aborted));
        }
        1
    });
    assert_eq!(rig.wire_text(), "<a><bc>");
}

#[test]
fn replies_are_written_before_a_long_message_is_refused_but_no_end_marker_is() {
    let mut rig = filtered(Limits { framing: Some(Framing::lines(5)), ..Limits::default() });
    rig.peer_writes(b"<a\nb\nc\nfar too long>");
    rig.on_readable(&mut |rig, line| usize::from(rig.write(line)));
    assert_eq!(rig.wire_text(), "<a><bc>");
    rig.assert_ended("MessageLimit", Teardown::AwaitAcknowledgement);
}

#[test]
fn a_filter_that_is_always_offloaded_reads_no_further_ahead_than_one_that_is_not() {
    let mut rig = filtered(Limits::default());
    let record = format!("<slow{}>", "x".repeat(10_000));
    rig.peer_writes(record.repeat(100).as_bytes());
    while rig.delivered().len() < 100 * 10_004 {
        rig.on_readable(&mut take_all);
        rig.on_readable(&mut take_all);
        assert!(rig.machine.held_memory() < 8 * PIECE);
        rig.return_filter();
    }
}

#[test]
fn one_job_decodes_about_a_record() {
    let mut rig = filtered(Limits::default());
    rig.receive(&format!("<slow{}>", "x".repeat(10_000)).repeat(3));
    rig.return_filter();
    assert_eq!(rig.delivered().len(), 2 * 10_004);
}

#[test]
fn no_timeout_fires_while_a_filter_has_the_peers_bytes_on_another_thread() {
    let mut rig =
        filtered(Limits { idle_timeout: SECOND, receive_timeout: SECOND, ..Limits::default() });
    rig.receive("<slow>");
    rig.pass(100 * SECOND);
    rig.return_filter();
    assert_eq!(rig.delivered(), b"slow");
    rig.assert_ends_after(SECOND);
}

#[test]
fn a_handshakes_clock_stops_while_it_waits_for_a_thread() {
    let mut rig = handshaking(Limits::default());
    rig.pass(SECOND);
    for wait in [8_990 * MS, 50 * SECOND] {
        rig.receive("<slow>");
        rig.pass(wait);
        rig.return_filter();
    }
    rig.assert_ends_after(9 * SECOND);
    rig.assert_ended("HandshakeFailed TimedOut", Teardown::Close);
}

#[test]
fn a_handshake_waits_a_minute_past_its_time_for_a_thread() {
    let mut rig = handshaking(Limits::default());
    rig.receive("<slow>");
    rig.assert_ends_after(70 * SECOND);
}

#[test]
fn a_peer_that_keeps_a_handshake_busy_gains_no_time() {
    let mut rig = handshaking(Limits::default());
    let start = rig.world.now;
    while rig.finishes == 0 {
        rig.receive("<slow>");
        rig.pass(3 * MS);
        rig.return_filter();
        rig.pass(std::time::Duration::ZERO);
    }
    assert_eq!(rig.world.now - start, 10_002 * MS);
}

#[test]
fn a_shutdown_waits_for_a_paused_session_only_if_the_input_has_bytes_for_it() {
    for (input, waits) in [("<ping><bye>", false), ("<ping><a><bye>", true)] {
        let mut rig = filtered(Limits::default());
        rig.pause();
        rig.peer_writes(input.as_bytes());
        rig.begin_shutdown(SECOND);
        rig.final_reads(&mut take_all);
        assert_eq!(rig.events, [SessionEvent::Shutdown]);
        assert_eq!(rig.machine.has_final_reads(), waits);
        assert!(rig.messages.is_empty());
    }
}

#[test]
fn after_the_peers_end_marker_the_socket_lingers_unless_its_end_has_been_read() {
    let mut rig = filtered(Limits::default());
    rig.receive("<bye>");
    rig.close();
    rig.assert_ended("PeerClosed", Teardown::Linger);

    let mut rig = filtered(Limits::default());
    rig.peer_finishes();
    rig.close();
    rig.assert_ended("PeerClosed", Teardown::Close);
}

#[test]
fn a_long_run_of_replies_is_written_in_order_a_piece_at_a_time() {
    let mut rig = filtered(Limits::default());
    rig.world.room = 0;
    rig.receive(&"<ping>".repeat(50_000));
    while !rig.world.incoming.is_empty() || rig.machine.queued_bytes() < 300_000 {
        rig.on_readable(&mut take_all);
    }
    while rig.machine.queued_bytes() > 0 {
        rig.world.room = 10_001;
        rig.on_writable();
    }
    assert!(rig.wire_text() == "<pong>".repeat(50_000));
    assert_eq!(rig.machine.held_memory(), 0);
}

#[test]
fn a_reset_that_is_read_while_a_filter_is_offloaded_ends_sending_at_once() {
    let mut rig = filtered(Limits::default());
    rig.receive("<slow>");
    rig.peer_resets();
    rig.on_readable(&mut take_all);
    assert!(!rig.machine.can_send());

    rig.return_filter();
    assert_eq!(rig.delivered(), b"slow");
    rig.assert_ended("Error ConnectionReset", Teardown::Close);
}

#[test]
fn a_timeout_discards_what_came_after_the_peers_end_marker() {
    let mut rig = filtered(Limits { idle_timeout: SECOND, ..Limits::default() });
    rig.receive("<bye>");
    rig.assert_ends_after(SECOND);
    rig.assert_ended("IdleTimeout", Teardown::DiscardInput);
}
