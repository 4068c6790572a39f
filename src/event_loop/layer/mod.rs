//! What the library's own layers may use of a loop, beyond its public API. Nothing else in `event_loop` is
//! visible to the rest of the crate.
//!
//! | file | for | types | methods |
//! | --- | --- | --- | --- |
//! | `state` | a layer's state for one loop, and its end | `LayerState` | `layer`, `existing_layer`, `remove_layer` |
//! | `callbacks` | calling the user's code by its own name, and its panics | | `call`, `run_named`, `contain_as`, `announce_future_panic`, `record_future_panic` |
//! | `scheduling` | fitting work in around timers | | `time_to_next_timer`, `default_precision`, `drop_in_steps`, `defer_a_turn`, `without_spinning` |
//! | `batches` | gathering output until a batch ends | `BatchId`, `Run` | `batch_id`, `after_batch`, `flushes_of_run`, `in_run`, `flush_run` |
//! | `timeouts` | timeouts that a stall cannot set off | `TimeoutId`, `BacklogId` | `set_timeout`, `cancel_timeout`, `caught_up`, `note_backlog` |
//! | `targets` | sockets that may be simulated | | `watch_target`, `check_suits` |
//! | `replies` | results and events from other threads | `Requester`, `Hold` | `on_notice`, `post_even_if_closed`, `set_requester`, `requester_scope` |
//! | `drainable` | output that must leave before the loop ends | `Drainable`, `DrainRegistration`, `PendingOutput` | `register_drainable` |
//! | `drain_waiters` | callbacks that wait for a queue of output to empty | `DrainWaiters` | |
//! | `thread` | the loop's thread and process | | `pin_to`, `is_current`, `is_inherited` |
//! | `observer` | hearing of late timers and sleeps | `Observer`, `LateFiring` | `with_recorder`, `set_observer` |
//! | `recorded` | reading the recorder from any thread | `Span`, `Activity`, `RunningCallback` | `recorded_spans`, `running_callback`, `real_time`, `instant_of`, `is_simulated`, `has_real_clock` |
//! | `simulated` | a simulation driving the loop | | `build_simulated`, `lend`, `take_turn`, `go_to_sleep`, `next_timer`, `has_stopped`, `begin_shutdown`, `take_drain_turn`, `crash`, `close`, `begin_stall`, `report_clock_step` |

#[cfg(any(feature = "broadcast", feature = "net"))]
mod batches;
mod callbacks;
#[cfg(any(feature = "net", feature = "pace"))]
pub(crate) mod drain_waiters;
mod drainable;
mod observer;
mod recorded;
mod replies;
#[cfg(any(feature = "broadcast", feature = "net", feature = "task"))]
mod scheduling;
#[cfg(feature = "sim")]
mod simulated;
#[cfg(any(feature = "broadcast", feature = "net", feature = "task"))]
mod state;
#[cfg(any(feature = "net", feature = "task"))]
mod targets;
mod thread;
#[cfg(any(feature = "net", feature = "task"))]
mod timeouts;

#[cfg(feature = "net")]
pub(crate) use self::batches::BatchId;
#[cfg(feature = "broadcast")]
pub(crate) use self::batches::Run;
#[cfg(any(feature = "broadcast", feature = "net"))]
pub(super) use self::batches::Runs;
#[cfg(any(feature = "net", feature = "pace"))]
pub(crate) use self::drainable::DrainRegistration;
pub(super) use self::drainable::Drainables;
pub(crate) use self::drainable::{Drainable, PendingOutput};
pub(crate) use self::observer::{LateFiring, Observer};
pub(crate) use self::recorded::{Activity, RunningCallback, Span};
#[cfg(feature = "net")]
pub(crate) use self::replies::Hold;
pub(crate) use self::replies::Requester;
#[cfg(any(feature = "broadcast", feature = "net", feature = "task"))]
pub(crate) use self::state::LayerState;
pub(crate) use self::thread::pin_to;
#[cfg(feature = "net")]
pub(crate) use self::timeouts::{BacklogId, TimeoutId};
