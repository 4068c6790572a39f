//! Network namespaces of the benchmark's own. None has a name, so each ends with its process.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::process::Command;

use anyhow::{Context, Result, ensure};

/// Puts this thread, and those that it starts, in a new namespace. Returns `None` without the privilege.
pub fn enter_new() -> io::Result<Option<File>> {
    // SAFETY: the call takes no pointers, and changes only this thread's network.
    if unsafe { libc::unshare(libc::CLONE_NEWNET) } == 0 {
        return File::open("/proc/thread-self/ns/net").map(Some);
    }
    match io::Error::last_os_error() {
        error if error.kind() == ErrorKind::PermissionDenied => Ok(None),
        error => Err(error),
    }
}

pub fn enter(namespace: &File) -> io::Result<()> {
    // SAFETY: the call takes no pointers, and changes only this thread's network.
    match unsafe { libc::setns(namespace.as_raw_fd(), libc::CLONE_NEWNET) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

pub fn ip(arguments: &str) -> Result<()> {
    let status = Command::new("ip").args(arguments.split(' ')).status();
    ensure!(status.context("cannot run ip, from iproute2")?.success(), "ip {arguments} failed");
    Ok(())
}
