//! Faults on command.

use std::io::{self, ErrorKind};
use std::time::{Duration, SystemTime};

use super::host::Host;
use super::network::{HostId, Kernel};
use super::simulation::Simulation;
use crate::Handle;

/// Faults. Each takes effect at once, and is a line in the trace.
impl Simulation {
    /// Loses every packet between two hosts, including those on their way, until [`heal`](Self::heal).
    ///
    /// Neither host is told. A stream sends again what was lost, at ever longer intervals, and times
    /// out after about a quarter of an hour. For one direction only, give its link a loss of 1.
    pub fn partition(&mut self, a: Host, b: Host) {
        self.both_ways("partition", a, b, Kernel::partition);
    }

    /// Ends a [`partition`](Self::partition). A stream goes on when it next tries, which after a long
    /// partition may take two minutes.
    pub fn heal(&mut self, a: Host, b: Host) {
        self.both_ways("heal", a, b, Kernel::heal);
    }

    /// Keeps back every packet between two hosts, until [`release`](Self::release). Streams time out
    /// meanwhile as they do in a partition.
    pub fn hold(&mut self, a: Host, b: Host) {
        self.both_ways("hold", a, b, Kernel::hold);
    }

    /// Delivers the packets that were [held](Self::hold), all at once and in order.
    pub fn release(&mut self, a: Host, b: Host) {
        self.both_ways("release", a, b, Kernel::release);
    }

    /// Resets both ends of each connection between two hosts, as a firewall might.
    ///
    /// That includes one that is in its handshake or has been closed. An attempt to connect is refused.
    pub fn reset(&mut self, a: Host, b: Host) {
        self.both_ways("reset", a, b, Kernel::reset_streams);
    }

    /// Gives one of a host's [loops](Self::loops) no turn for this long, as if a callback were blocking it.
    /// Its sockets go on receiving, and its load shows the stall.
    ///
    /// # Errors
    ///
    /// `NotFound` if that loop has ended, or is not this simulation's.
    pub fn stall(&mut self, handle: &Handle, time: Duration) -> io::Result<()> {
        if !self.scheduler.stall(handle, self.after(time)) {
            let why = format!("it has no loop {:?}", handle.name());
            return Err(self.error(ErrorKind::NotFound, why));
        }
        self.kernel().note(format_args!("stall {} for {time:?}", handle.name()));
        Ok(())
    }

    /// Sets a host's wall clock, as an administrator or NTP might. It runs on from there, through a crash too.
    ///
    /// Timers that were set for a [time of day](crate::Context::run_at_system_time) follow it, and no other
    /// timer moves. Every host's clock starts at the beginning of 2030.
    ///
    /// # Errors
    ///
    /// `InvalidInput` for a time that is not between the years 1970 and 10000.
    pub fn set_system_time(&mut self, host: Host, time: SystemTime) -> io::Result<()> {
        const YEAR_10000: Duration = Duration::from_secs(253_402_300_800);
        let date =
            time.duration_since(SystemTime::UNIX_EPOCH).ok().filter(|date| *date < YEAR_10000);
        let date = date.ok_or_else(|| {
            self.error(ErrorKind::InvalidInput, format_args!("a host's clock cannot show {time:?}"))
        })?;
        let host = self.id(host);
        self.kernel().set_date(host, date);
        self.kernel().note_on(host, format_args!("has its clock set to {date:?}"));
        for handle in self.scheduler.open_loops(host) {
            handle.report_clock_step();
        }
        Ok(())
    }

    /// Cuts a host's power. Its peers are told nothing, and it answers nothing until it is restarted.
    ///
    /// Its tasks, timers and blocking jobs are dropped without running, and its sessions get no
    /// `on_close`. Destructors do run, but nothing that they send leaves the host.
    ///
    /// # Panics
    ///
    /// If one of those destructors does.
    pub fn crash(&mut self, host: Host) {
        let host = self.id(host);
        self.kernel().note_on(host, "crashes");
        self.with_seed_in_panics(|| self.scheduler.crash(host));
    }

    /// Starts a host's program again, on a new loop. If it is still running, it [crashes](Self::crash)
    /// first. A peer that sends on a connection from before then gets a reset.
    ///
    /// # Errors
    ///
    /// That of its `main`.
    ///
    /// # Panics
    ///
    /// If its `main` does.
    pub fn restart(&mut self, host: Host) -> io::Result<()> {
        if self.is_running(host) {
            self.crash(host);
        }
        self.kernel().power_on(host.id);
        self.boot(host)
    }

    /// Makes every look-up of `name` fail until
    /// [`restore_look_ups`](Self::restore_look_ups).
    pub fn fail_look_ups(&mut self, name: &str) {
        let mut kernel = self.kernel();
        kernel.note(format_args!("fail look-ups of {name}"));
        kernel.hosts.look_up_faults_mut(name).fails = true;
    }

    /// Makes the answers for `name`'s IPv4 and IPv6 addresses take this long, until
    /// [`restore_look_ups`](Self::restore_look_ups). Look-ups that are under way keep their times.
    ///
    /// A host's resolver gives up on a family after 30 s, so `Duration::MAX` stands for a name server
    /// that drops its queries. A call that resolves on its own thread, such as `bind`, takes no
    /// simulated time.
    pub fn delay_look_ups(&mut self, name: &str, ipv4: Duration, ipv6: Duration) {
        let mut kernel = self.kernel();
        kernel.note(format_args!("delay look-ups of {name}: IPv4 by {ipv4:?}, IPv6 by {ipv6:?}"));
        let faults = kernel.hosts.look_up_faults_mut(name);
        faults.ipv4_delay = ipv4;
        faults.ipv6_delay = ipv6;
    }

    /// Undoes [`fail_look_ups`](Self::fail_look_ups) and [`delay_look_ups`](Self::delay_look_ups).
    pub fn restore_look_ups(&mut self, name: &str) {
        let mut kernel = self.kernel();
        kernel.note(format_args!("restore look-ups of {name}"));
        *kernel.hosts.look_up_faults_mut(name) = Default::default();
    }

    /// Notes a fault in the trace, and applies it to each direction between two hosts.
    fn both_ways(&mut self, fault: &str, a: Host, b: Host, apply: fn(&mut Kernel, HostId, HostId)) {
        let line = format!("{fault} {} and {}", self.name(a), self.name(b));
        let mut kernel = self.kernel();
        kernel.note(line);
        apply(&mut kernel, a.id, b.id);
        apply(&mut kernel, b.id, a.id);
    }
}
