//! Clocks, memory and CPUs.

use std::io;
use std::net::UdpSocket;
use std::os::fd::AsRawFd;
use std::sync::mpsc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::process::{Resource, Rlimit, getppid, getrlimit, setrlimit};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use rustix::time::{ClockId, clock_gettime};

pub fn thread_cpu() -> Duration {
    read(ClockId::ThreadCPUTime)
}

pub fn process_cpu() -> Duration {
    read(ClockId::ProcessCPUTime)
}

/// Unlike an `Instant`, this can be compared between processes.
pub fn monotonic() -> Duration {
    read(ClockId::Monotonic)
}

fn read(clock: ClockId) -> Duration {
    let time = clock_gettime(clock);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// Measures the time that passes, and how much of it this thread spends on a CPU.
#[derive(Clone, Copy)]
pub struct Stopwatch(Instant, Duration);

impl Stopwatch {
    pub fn start() -> Stopwatch {
        Stopwatch(Instant::now(), thread_cpu())
    }

    pub fn nanos_each(self, operations: usize) -> f64 {
        self.0.elapsed().as_nanos() as f64 / operations as f64
    }

    pub fn cpu_nanos_each(self, operations: usize) -> f64 {
        (thread_cpu() - self.1).as_nanos() as f64 / operations as f64
    }

    pub fn cpu_percent(self) -> f64 {
        100.0 * self.cpu_nanos_each(1) / self.nanos_each(1)
    }
}

pub fn resident_bytes() -> Result<f64> {
    resident_bytes_of(std::process::id())
}

/// Leaves out the program's own code, which is paged in as it is first run.
pub fn anonymous_bytes() -> Result<f64> {
    let statm = std::fs::read_to_string("/proc/self/statm")?;
    let from_files: f64 = statm.split(' ').nth(2).context("statm is short")?.parse()?;
    Ok(resident_bytes()? - from_files * rustix::param::page_size() as f64)
}

pub fn resident_bytes_of(process: u32) -> Result<f64> {
    let statm = std::fs::read_to_string(format!("/proc/{process}/statm"))?;
    let pages: f64 = statm.split(' ').nth(1).context("statm is short")?.parse()?;
    Ok(pages * rustix::param::page_size() as f64)
}

pub fn processor() -> Result<String> {
    let info = std::fs::read_to_string("/proc/cpuinfo")?;
    let model = info.lines().find_map(|line| line.strip_prefix("model name")?.split_once(':'));
    Ok(model.map_or(std::env::consts::ARCH, |(_, name)| name.trim()).to_owned())
}

#[derive(Clone, Copy)]
pub enum Core {
    First,
    Second,
}

/// Pins this thread to one of the CPUs that the parent process may use.
pub fn pin_to(core: Core) -> Result<()> {
    let allowed = sched_getaffinity(getppid())?;
    let cpu = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).nth(core as usize);
    let mut set = CpuSet::new();
    set.set(cpu.context("the benchmark needs two CPUs")?);
    Ok(sched_setaffinity(None, &set)?)
}

/// Runs `f` on a new thread, and returns once that is on its core.
pub fn spawn_on<T: Send + 'static>(
    core: Core,
    f: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<JoinHandle<Result<T>>> {
    let (report, pinned) = mpsc::channel();
    let thread = thread::spawn(move || {
        report.send(pin_to(core))?;
        f()
    });
    pinned.recv()?.map(|()| thread)
}

pub fn raise_descriptor_limit() -> Result<()> {
    let maximum = getrlimit(Resource::Nofile).maximum;
    Ok(setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?)
}

pub fn quantile(mut values: Vec<f64>, share: f64) -> f64 {
    values.sort_by(f64::total_cmp);
    values[((values.len() - 1) as f64 * share).round() as usize]
}

/// How long ago `due` was. It is negative if that is still to come.
pub fn late_micros(due: Instant) -> f64 {
    let now = Instant::now();
    ((now - due).as_secs_f64() - (due - now).as_secs_f64()) * 1e6
}

/// Keeps the CPU busy until `end`.
pub fn work_until(end: Instant) {
    while Instant::now() < end {}
}

/// When the kernel received the datagram that was read last, since 1970.
pub fn last_arrival(socket: &UdpSocket) -> io::Result<Duration> {
    const SIOCGSTAMPNS: libc::Ioctl = 0x8907;
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: this request writes one `timespec`.
    match unsafe { libc::ioctl(socket.as_raw_fd(), SIOCGSTAMPNS, &mut time) } {
        0 => Ok(Duration::new(time.tv_sec as u64, time.tv_nsec as u32)),
        _ => Err(io::Error::last_os_error()),
    }
}
