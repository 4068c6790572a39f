//! The Unix socket at which a new process finds the old one.

use std::cell::RefCell;
use std::fs;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::time::Duration;

use super::channel::{ToOld, has_gone};
use crate::net::open::{self, SocketFile};
use crate::sys::passing::User;

/// How long the new process waits for the old one, which may be dealing with another attempt.
const OLD_PROCESS_TIMEOUT: Duration = Duration::from_secs(30);
/// A process that is ending can take a connection and then drop it.
const CONNECT_ATTEMPTS: usize = 3;
/// An attempt needs three at once, and a new client may take one that has been given up.
const SPARES: usize = 8;

/// The listener at the path. The file is the first field, so that it goes while the socket keeps its inode.
pub(super) struct Rendezvous {
    file: Option<SocketFile>,
    listener: UnixListener,
    /// Descriptors to give up, so that a process which has run out of them can still be replaced.
    spares: RefCell<Vec<UnixListener>>,
}

/// Connects to the process that is serving at `path`, and reads its greeting. Returns `None` if there is none.
pub(super) fn find_old_process(path: &Path) -> io::Result<Option<ToOld>> {
    let mut attempts = 0;
    loop {
        let socket = match UnixStream::connect(path) {
            Ok(socket) => socket,
            Err(error) if is_unserved(&error) => return Ok(None),
            Err(error) => return Err(error),
        };
        let channel = ToOld::new(socket, OLD_PROCESS_TIMEOUT)?;
        attempts += 1;
        match channel.receive_greeting() {
            Err(error) if has_gone(&error) && attempts < CONNECT_ATTEMPTS => continue,
            greeted => greeted?,
        }
        // Anyone can listen in a shared folder. Root may ask anyone, since it may be about to become them.
        let (own, old) = (User::current(), channel.peer_user()?);
        if own != old && own != User::ROOT && old != User::ROOT {
            let message = format!("the process there belongs to another user, {}", old.0);
            return Err(io::Error::new(ErrorKind::PermissionDenied, message));
        }
        return Ok(Some(channel));
    }
}

fn is_unserved(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused)
}

impl Rendezvous {
    /// Listens at `path`, in place of any socket that a process which has ended left there.
    pub(super) fn bind(path: &Path) -> io::Result<Rendezvous> {
        if fs::symlink_metadata(path).is_ok_and(|file| !file.file_type().is_socket()) {
            let message = format!("cannot listen at {}: that file is not a socket", path.display());
            return Err(io::Error::new(ErrorKind::AddrInUse, message));
        }
        if UnixStream::connect(path).is_err_and(|error| is_unserved(&error)) {
            // If this fails, so does the bind, which says why.
            _ = fs::remove_file(path);
        }
        let (listener, file) = open::unix_listener(path)?;
        listener.set_nonblocking(true)?;
        Ok(Rendezvous { file: Some(file), listener, spares: RefCell::default() })
    }

    /// Takes the old process's listener, which is at `path`.
    pub(super) fn inherit(listener: OwnedFd, path: &Path) -> Rendezvous {
        Rendezvous {
            file: SocketFile::at(path).ok(),
            listener: listener.into(),
            spares: RefCell::default(),
        }
    }

    pub(super) fn accept(&self) -> io::Result<UnixStream> {
        self.with_spare(|| Ok(self.listener.accept()?.0))
    }

    pub(super) fn replace_spares(&self) {
        let mut spares = self.spares.borrow_mut();
        while spares.len() < SPARES
            && let Ok(spare) = self.listener.try_clone()
        {
            spares.push(spare);
        }
    }

    /// Calls `open`, and gives up spare descriptors for as long as it fails for want of one.
    pub(super) fn with_spare<T>(&self, open: impl Fn() -> io::Result<T>) -> io::Result<T> {
        loop {
            match open() {
                Err(error)
                    if error.raw_os_error() == Some(libc::EMFILE)
                        && self.spares.borrow_mut().pop().is_some() => {}
                result => return result,
            }
        }
    }

    /// The new process has the listener.
    pub(super) fn leave(self) {
        if let Some(file) = self.file {
            file.leave_in_place();
        }
    }
}

impl AsFd for Rendezvous {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.listener.as_fd()
    }
}
