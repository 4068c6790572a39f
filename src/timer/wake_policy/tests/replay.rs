//! The policy on machines whose wake-up delays are recorded or generated.

use super::*;

const TIMERS: u32 = 10_000;

/// How late a timerfd woke `epoll_wait`, in µs, after sleeps of about 1 ms on a two-core KVM guest.
const RECORDED: &str = include_str!("recorded_delays.txt");

/// Gives the delay of each wake-up in turn.
type Machine = Box<dyn FnMut() -> Duration>;

fn recorded() -> Machine {
    let mut delays =
        RECORDED.split_whitespace().map(|word| word.parse::<u32>().unwrap() * US).cycle();
    Box::new(move || delays.next().unwrap())
}

/// Most delays are near `usual`, and there is an exponential tail.
fn generated(usual: Duration) -> Machine {
    let mut random = fastrand::Rng::with_seed(1);
    Box::new(move || usual.mul_f64(0.8 - 0.3 * (1.0 - random.f64()).ln()))
}

/// One wake-up in `one_in` finds another thread on the core, with up to 4 ms of its slice left.
fn preempted(one_in: u32) -> Machine {
    let mut wake = generated(8 * US);
    let mut random = fastrand::Rng::with_seed(2);
    Box::new(move || if random.u32(..one_in) == 0 { random.u32(..4_000) * US } else { wake() })
}

fn machines() -> [Machine; 3] {
    [recorded(), generated(15 * US), generated(60 * US)]
}

/// A loop that has one timer at a time, and nothing else to do.
struct Run {
    policy: WakePolicy,
    machine: Machine,
    now: Time,
    lateness: Vec<Duration>,
    spun: Duration,
    longest_spin: Duration,
}

impl Run {
    fn new(spin_budget: f64, machine: Machine) -> Run {
        Run {
            policy: WakePolicy::new(spin_budget, Duration::ZERO, SchedulingClass::Ordinary),
            machine,
            now: Time::ZERO,
            lateness: Vec::new(),
            spun: Duration::ZERO,
            longest_spin: Duration::ZERO,
        }
    }

    fn with_timers(mut self, precision: Precision, gap: Duration) -> Run {
        for _ in 0..TIMERS {
            self.meet(deadlines(precision, self.now + gap));
        }
        self
    }

    /// Sleeps and spins for one deadline as the policy says, and records how late its timer fires.
    fn meet(&mut self, deadlines: Deadlines) {
        let timers = &mut TimerQueue::<()>::new(ClockMode::Continuous);
        let plan = self.policy.plan_wait(timers, deadlines, Time::NEVER, self.now);
        if self.now < plan.wake_at {
            let woke = plan.wake_at + (self.machine)();
            self.policy.note_sleep(self.now, woke);
            self.now = woke;
        }
        assert!(self.policy.note_control(deadlines, self.now) <= self.now, "it woke for nothing");
        if self.now < deadlines.first {
            // What the policy has just learnt can shorten the lead. The loop then looks again.
            while self.policy.should_spin(deadlines, self.now).is_none() {
                self.now = self.now + Duration::from_nanos(1);
            }
            let spin = self.policy.should_spin(deadlines, self.now).unwrap();
            self.policy.note_spin(spin, self.now, deadlines.first);
            self.spun += deadlines.first.since(self.now);
            self.longest_spin = self.longest_spin.max(deadlines.first.since(self.now));
            self.now = deadlines.first;
        }
        self.lateness.push(self.now.since(deadlines.first));
        self.policy.note_pass(self.now);
    }

    /// The share of the timers that were not late at all.
    fn on_time(&self) -> f64 {
        self.lateness.iter().filter(|late| late.is_zero()).count() as f64
            / self.lateness.len() as f64
    }

    fn share_spun(&self) -> f64 {
        self.spun.div_duration_f64(self.now.since(Time::ZERO))
    }
}

#[test]
fn standard_timers_are_mostly_on_time_for_little_spinning() {
    for machine in machines() {
        let run = Run::new(0.1, machine).with_timers(Precision::Standard, MS);
        assert!((0.6..0.8).contains(&run.on_time()), "{} on time", run.on_time());
        assert!(run.share_spun() < 0.012, "{} of a core", run.share_spun());
    }
}

#[test]
fn exact_timers_are_nearly_all_on_time_within_the_budget() {
    for machine in machines() {
        let run = Run::new(0.1, machine).with_timers(Precision::Exact, MS);
        assert!(run.on_time() > 0.98, "{} on time", run.on_time());
        assert!(run.share_spun() < 0.102, "{} of a core", run.share_spun());
    }
}

#[test]
fn spinning_takes_what_is_left_of_its_budget_and_no_more() {
    for (precision, budget, share) in [
        (Precision::Exact, 0.1, 0.1),
        (Precision::Exact, 0.01, 0.01),
        (Precision::Standard, 0.1, 0.02),
        (Precision::Standard, 0.01, 0.01),
    ] {
        let run = Run::new(budget, generated(100 * US)).with_timers(precision, 300 * US);
        let used = run.share_spun() / share;
        assert!((0.9..1.04).contains(&used), "{precision:?} used {used} of {share}");
    }
}

#[test]
fn a_short_budget_is_spread_over_all_the_timers() {
    // It would pay for the whole lead of under half of them.
    let run = Run::new(0.1, generated(60 * US)).with_timers(Precision::Exact, 250 * US);
    assert!(run.on_time() > 0.8, "{} on time", run.on_time());
}

#[test]
fn with_no_budget_nothing_spins() {
    for precision in [Precision::Standard, Precision::Exact] {
        let run = Run::new(0.0, generated(15 * US)).with_timers(precision, MS);
        assert_eq!(run.spun, Duration::ZERO);
    }
}

#[test]
fn standard_timers_do_not_spin_while_deadlines_are_dense() {
    let mut run = Run::new(0.1, generated(15 * US)).with_timers(Precision::Standard, 120 * US);
    run.spun = Duration::ZERO;
    let run = run.with_timers(Precision::Standard, 120 * US);
    assert_eq!(run.spun, Duration::ZERO);

    assert!(run.with_timers(Precision::Standard, MS).spun > Duration::ZERO);
}

#[test]
fn a_standard_timer_holds_other_work_up_for_200_microseconds_at_most() {
    let mut random = fastrand::Rng::with_seed(3);
    let erratic = Box::new(move || random.u32(..900) * US);
    let run = Run::new(0.1, erratic).with_timers(Precision::Standard, 50 * MS);
    assert!((190 * US..=200 * US).contains(&run.longest_spin), "{:?}", run.longest_spin);
}

#[test]
fn standard_timers_leave_the_last_of_the_budget_to_exact_ones() {
    let run = Run::new(0.02, generated(60 * US)).with_timers(Precision::Standard, 250 * US);
    let deadline = run.now + 250 * US;
    let lead = |precision| deadline.since(run.policy.needed_at(deadlines(precision, deadline)));
    assert!(lead(Precision::Standard) > 40 * US);
    assert!(lead(Precision::Exact) > lead(Precision::Standard) + 30 * US);
}

#[test]
fn a_short_budget_gives_a_steady_lead() {
    let mut run = Run::new(0.1, generated(100 * US)).with_timers(Precision::Exact, 500 * US);
    let mut leads = Vec::new();
    for _ in 0..TIMERS {
        let next = deadlines(Precision::Exact, run.now + 500 * US);
        leads.push(next.exact.since(run.policy.needed_at(next)));
        run.meet(next);
    }
    leads.sort();
    let short = leads[leads.len() / 20];
    let long = leads[leads.len() * 19 / 20];
    assert!(long < short * 5 / 4, "from {short:?} to {long:?}");
}

#[test]
fn a_small_budget_pays_for_the_whole_lead_of_sparse_timers() {
    let run = Run::new(0.002, generated(100 * US)).with_timers(Precision::Exact, 200 * MS);
    assert!(run.on_time() > 0.98, "{} on time", run.on_time());
}

#[test]
fn being_preempted_does_not_lengthen_the_lead() {
    for one_in in [3, 20, 100] {
        let run = Run::new(0.1, preempted(one_in)).with_timers(Precision::Exact, 2 * MS);
        assert!(run.share_spun() < 0.005, "{} of a core, for one in {one_in}", run.share_spun());
    }
}

#[test]
fn a_rare_pause_does_not_shorten_the_lead() {
    let run = Run::new(0.1, preempted(1_000)).with_timers(Precision::Exact, 2 * MS);
    assert!(run.on_time() > 0.985, "{} on time", run.on_time());
}

#[test]
fn the_lead_is_restored_when_the_core_is_no_longer_shared() {
    let mut run = Run::new(0.1, preempted(20)).with_timers(Precision::Exact, 2 * MS);
    run.machine = generated(60 * US);
    run.lateness.clear();
    let run = run.with_timers(Precision::Exact, 2 * MS);
    assert!(run.on_time() > 0.97, "{} on time", run.on_time());
}

#[test]
fn the_lead_follows_a_machine_that_changes() {
    let mut run = Run::new(0.1, generated(15 * US)).with_timers(Precision::Exact, 5 * MS);
    let short = run.policy.wanted_exact_lead();
    run.machine = generated(100 * US);
    run.lateness.clear();
    for _ in 0..100 {
        run.meet(deadlines(Precision::Exact, run.now + 5 * MS));
    }
    assert!(run.on_time() > 0.9, "{} on time", run.on_time());

    run.machine = generated(15 * US);
    let run = run.with_timers(Precision::Exact, 5 * MS);
    assert!(run.policy.wanted_exact_lead() < 2 * short);
}

/// The share of `Exact` timers that are on time among callbacks of these lengths, with no sleep.
fn on_time_among(callbacks: &[Duration]) -> f64 {
    const TICKS: u32 = 2_000;
    let mut policy = WakePolicy::new(0.1, Duration::ZERO, SchedulingClass::Ordinary);
    let mut random = fastrand::Rng::with_seed(4);
    let mut now = Time::ZERO;
    let mut on_time = 0;
    for _ in 0..TICKS {
        let deadlines = deadlines(Precision::Exact, now + random.u32(5_000..6_000) * US);
        while now < policy.note_control(deadlines, now) {
            now = now + callbacks[random.usize(..callbacks.len())];
        }
        if now <= deadlines.first {
            policy.note_spin(SpinFor::Exact, now, deadlines.first);
            now = deadlines.first;
            on_time += 1;
        }
        policy.note_pass(now);
    }
    f64::from(on_time) / f64::from(TICKS)
}

#[test]
fn a_loop_that_never_sleeps_learns_how_long_its_callbacks_are() {
    let mut mostly_short = [5 * US; 100];
    mostly_short[0] = 400 * US;
    for callbacks in [&[300 * US][..], &mostly_short] {
        let on_time = on_time_among(callbacks);
        assert!(on_time > 0.98, "{on_time} on time");
    }
}

#[test]
fn a_timer_that_is_armed_within_its_lead_teaches_nothing() {
    let mut run = Run::new(1.0, generated(15 * US)).with_timers(Precision::Exact, MS);
    let lead = run.policy.wanted_exact_lead();
    for _ in 0..100 {
        assert!(
            run.policy.note_control(deadlines(Precision::Exact, run.now - 500 * US), run.now)
                < run.now
        );
    }
    assert_eq!(run.policy.wanted_exact_lead(), lead);
}

#[test]
fn the_loop_wakes_earlier_for_a_hook_unless_that_would_make_timers_late() {
    let with_hook = |now| Deadlines { warm_up: 40 * US, ..deadlines(Precision::Exact, now + MS) };
    let gain = |run: &Run| {
        let plain = run.policy.needed_at(deadlines(Precision::Exact, run.now + MS));
        plain.since(run.policy.needed_at(with_hook(run.now)))
    };
    let ample = Run::new(0.1, generated(15 * US)).with_timers(Precision::Exact, MS);
    assert_eq!(gain(&ample), 40 * US);
    let start_if_awake_from = |micros: u32| {
        let now = ample.now + micros * US;
        ample
            .policy
            .warm_up_at(SpinFor::Exact, with_hook(ample.now), now)
            .map(|start| start.since(ample.now))
    };
    assert_eq!([900, 960, 961].map(start_if_awake_from), [Some(940 * US), Some(960 * US), None]);

    let short = Run::new(0.001, generated(60 * US)).with_timers(Precision::Exact, MS);
    assert_eq!(gain(&short), Duration::ZERO);
    assert_eq!(short.policy.warm_up_at(SpinFor::Exact, with_hook(short.now), short.now), None);
}

#[test]
fn a_real_time_loop_that_has_been_awake_for_long_sleeps_instead_of_spinning() {
    let wake_at = |class| {
        let mut policy = WakePolicy::new(1.0, Duration::ZERO, class);
        let now = Time::ZERO + 5 * MS;
        let timers = &mut TimerQueue::<()>::new(ClockMode::Continuous);
        let next = deadlines(Precision::Exact, now + 50 * US);
        policy.plan_wait(timers, next, Time::NEVER, now).wake_at.since(now)
    };
    assert_eq!(wake_at(SchedulingClass::Ordinary), Duration::ZERO);
    assert_eq!(wake_at(SchedulingClass::RealTime), 50 * US);
}
