//! Binding a Unix socket, and removing the file that this leaves.

use std::fs;
#[cfg(unix)]
use std::io;
#[cfg(unix)]
use std::os::unix::net::UnixListener;
#[cfg(unix)]
use std::path::Path;
use std::path::PathBuf;

use crate::sys::{Process, stream};

/// A Unix socket's file, which is removed when this is dropped. It is left alone if another file has
/// taken its path, or in a forked child.
#[derive(Debug)]
pub(crate) struct SocketFile {
    /// This is absolute, since the working directory may change.
    path: PathBuf,
    identity: stream::FileIdentity,
    /// The process that is to remove the file. `None` if another has taken that on.
    process: Option<Process>,
}

#[cfg(unix)]
impl SocketFile {
    /// Takes on removing the file that is at `path` now.
    pub(crate) fn at(path: impl AsRef<Path>) -> io::Result<SocketFile> {
        let path = std::path::absolute(path)?;
        let identity = stream::identity_of(&path)?;
        Ok(SocketFile { path, identity, process: Some(Process::current()) })
    }

    #[cfg(feature = "handover")]
    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn leave_in_place(mut self) {
        self.process = None;
    }
}

#[cfg(unix)]
pub(crate) fn unix_listener(path: &Path) -> io::Result<(UnixListener, SocketFile)> {
    let bind = || {
        crate::platform::refuse_in_simulation("a Unix socket")?;
        Ok((UnixListener::bind(path)?, SocketFile::at(path)?))
    };
    bind().map_err(|error| crate::net::explain(error, format_args!("bind {}", path.display())))
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        if self.process.is_some_and(Process::is_current)
            && stream::identity_of(&self.path).is_ok_and(|identity| identity == self.identity)
            && let Err(error) = fs::remove_file(&self.path)
        {
            tracing::warn!(%error, path = ?self.path, "cannot remove a Unix socket's file");
        }
    }
}
