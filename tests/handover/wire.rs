//! The exchange as it is on the wire, for tests that play one side or stand between the two.

use std::io::{self, IoSlice, IoSliceMut, Read};
use std::mem::MaybeUninit;
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::thread;

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};

use crate::common::PATIENCE;
use crate::format::{self, FromNew, FromOld, Greeting, Message};

const CONTROL_SIZE: usize = rustix::cmsg_space!(ScmRights(253));

/// A greeting, or a message with its length.
pub(crate) struct Frame {
    pub(crate) bytes: Vec<u8>,
    pub(crate) descriptors: Vec<OwnedFd>,
}

/// A frame on its way.
#[derive(Debug)]
pub(crate) enum Step {
    Greeting,
    Old(FromOld),
    New(FromNew),
}

pub(crate) enum Verdict {
    Pass,
    /// Ends the connection in both directions, without passing the frame on.
    Cut,
}

pub(crate) fn send(
    socket: &UnixStream,
    bytes: &[u8],
    descriptors: &[BorrowedFd<'_>],
) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); CONTROL_SIZE];
    let mut control = SendAncillaryBuffer::new(&mut space);
    assert!(descriptors.is_empty() || control.push(SendAncillaryMessage::ScmRights(descriptors)));
    let sent =
        rustix::net::sendmsg(socket, &[IoSlice::new(bytes)], &mut control, SendFlags::empty())?;
    io::Write::write_all(&mut &*socket, &bytes[sent..])
}

pub(crate) fn receive_greeting(mut socket: &UnixStream) -> io::Result<Frame> {
    let mut greeting = Greeting::default();
    socket.read_exact(&mut greeting)?;
    Ok(Frame { bytes: greeting.to_vec(), descriptors: Vec::new() })
}

pub(crate) fn receive_frame(mut socket: &UnixStream) -> io::Result<Frame> {
    let mut space = [MaybeUninit::uninit(); CONTROL_SIZE];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let mut prefix = [0; 4];
    let buffers = &mut [IoSliceMut::new(&mut prefix)];
    let received = rustix::net::recvmsg(socket, buffers, &mut control, RecvFlags::empty())?.bytes;
    let mut descriptors = Vec::new();
    for message in control.drain() {
        if let RecvAncillaryMessage::ScmRights(rights) = message {
            descriptors.extend(rights);
        }
    }
    for descriptor in &descriptors {
        rustix::io::fcntl_setfd(descriptor, rustix::io::FdFlags::CLOEXEC)?;
    }
    socket.read_exact(&mut prefix[received..])?;
    let mut bytes = prefix.to_vec();
    bytes.resize(4 + u32::from_le_bytes(prefix) as usize, 0);
    socket.read_exact(&mut bytes[4..])?;
    Ok(Frame { bytes, descriptors })
}

pub(crate) fn receive<M: Message>(socket: &UnixStream) -> M {
    receive_frame(socket).unwrap().decode()
}

pub(crate) fn connect(path: &Path) -> UnixStream {
    let socket = UnixStream::connect(path).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket
}

impl Frame {
    pub(crate) fn decode<M: Message>(&self) -> M {
        format::decode(&self.bytes[4..], self.descriptors.len()).unwrap()
    }
}

type Watcher = Arc<Mutex<dyn FnMut(Step) -> Verdict + Send>>;

/// Listens at `near`, and joins each process that connects to the one at `far`. `watch` sees each frame of the
/// first exchange before it is passed on, and nothing passes either way while it runs.
pub(crate) fn stand_between(
    near: &Path,
    far: PathBuf,
    watch: impl FnMut(Step) -> Verdict + Send + 'static,
) {
    let listener = UnixListener::bind(near).unwrap();
    let mut first: Option<Watcher> = Some(Arc::new(Mutex::new(watch)));
    // A process that has failed connects once more, to see whether the old one is still there.
    thread::spawn(move || {
        for new in listener.incoming().take(2) {
            let Ok(old) = UnixStream::connect(&far) else { return };
            let (old, new) = (Arc::new(old), Arc::new(new.unwrap()));
            let watch = first.take().unwrap_or(Arc::new(Mutex::new(|_| Verdict::Pass)));
            pass_on(Arc::clone(&old), Arc::clone(&new), Step::Old, Arc::clone(&watch));
            pass_on(new, old, Step::New, watch);
        }
    });
}

fn pass_on<M: Message + 'static>(
    from: Arc<UnixStream>,
    to: Arc<UnixStream>,
    step: fn(M) -> Step,
    watch: Watcher,
) {
    thread::spawn(move || {
        let mut next = receive_greeting(&from).map(|frame| (Step::Greeting, frame));
        while let Ok((seen, frame)) = next {
            let mut watch = watch.lock().unwrap();
            if let Verdict::Cut = watch(seen) {
                _ = from.shutdown(Shutdown::Both);
                _ = to.shutdown(Shutdown::Both);
            }
            let descriptors: Vec<_> = frame.descriptors.iter().map(AsFd::as_fd).collect();
            _ = send(&to, &frame.bytes, &descriptors);
            drop(watch);
            drop(descriptors);
            drop(frame);
            next = receive_frame(&from).map(|frame| (step(frame.decode()), frame));
        }
        _ = to.shutdown(Shutdown::Write);
    });
}
