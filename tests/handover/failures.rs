//! The new process dies or stalls at each step of the exchange, and the old one dies.

use std::io::{BufRead, BufReader, ErrorKind};
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};
use std::sync::mpsc;
use std::{env, thread};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::client::{Client, UdpPeer};
use crate::common::{PATIENCE, SECOND, this_program};
use crate::format::{FromNew, FromOld};
use crate::rig::{Folder, Generation, Options};
use crate::wire::{self, Step, Verdict, stand_between};

const CHILD_PATH: &str = "PUNCTUAL_TEST_HANDOVER";
/// If this is set, the child uses up its descriptors.
const RUN_OUT: &str = "PUNCTUAL_TEST_RUN_OUT";

/// A process that is killed when this is dropped.
struct Process(Child);

/// Clients that each have a request under way.
struct Crowd {
    clients: Vec<Client>,
    peers: Vec<UdpPeer>,
}

/// This is the whole of a child process, which is generation 2.
#[test]
#[ignore = "the other tests run it"]
fn child() {
    let Some(path) = env::var_os(CHILD_PATH) else { return };
    let generation = Generation::begin(Path::new(&path), 2, Options::default()).unwrap();
    generation.report().unwrap();
    let _all_the_rest: Vec<_> = match env::var_os(RUN_OUT) {
        Some(_) => {
            // The thread that waits for a successor has answered, so it has set its descriptors aside.
            wire::receive_greeting(&wire::connect(Path::new(&path))).unwrap();
            let limit = Rlimit { current: Some(100), ..getrlimit(Resource::Nofile) };
            setrlimit(Resource::Nofile, limit).unwrap();
            thread::sleep(SECOND / 10);
            std::iter::from_fn(|| std::fs::File::open("/dev/null").ok()).collect()
        }
        None => Vec::new(),
    };
    println!("\nserving {} {}", generation.address(), generation.udp.local_addr());
    generation.exit();
}

impl Process {
    fn start(path: &Path, variables: &[&str]) -> Process {
        let mut command = this_program();
        command.envs(variables.iter().map(|name| (name, "")));
        command.args(["--exact", "failures::child", "--ignored", "--nocapture"]);
        command.env(CHILD_PATH, path).stdout(Stdio::piped()).stderr(Stdio::null());
        Process(command.spawn().unwrap())
    }

    fn wait_until_serving(&mut self) {
        let mut output = BufReader::new(self.0.stdout.as_mut().unwrap()).lines();
        assert!(output.any(|line| line.unwrap().starts_with("serving")));
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.0.kill();
        self.0.wait().unwrap();
    }
}

impl Crowd {
    fn gather(server: &Generation) -> Crowd {
        let mut clients: Vec<_> = (0..6).map(|_| server.client()).collect();
        clients.iter_mut().for_each(|client| client.write("half"));
        Crowd { clients, peers: (0..6).map(|key| server.peer(key)).collect() }
    }

    /// Returns something that makes each UDP peer's next request.
    fn udp_requests(&self) -> impl FnOnce() + Send + use<> {
        let copy = |peer: &UdpPeer| UdpPeer {
            socket: peer.socket.try_clone().unwrap(),
            key: peer.key.clone(),
            count: 0,
        };
        let copies: Vec<_> = self.peers.iter().map(copy).collect();
        move || copies.iter().for_each(|peer| peer.send("meanwhile"))
    }
}

/// Has `fault` deal with the frame at `index`, if the exchange gets that far. Returns the path for the new
/// process, and the way to hear what that frame was, or else that the exchange is over.
fn break_at(
    folder: &Folder,
    index: usize,
    fault: impl FnOnce(&Step) -> Verdict + Send + 'static,
) -> (PathBuf, mpsc::Receiver<Option<Step>>) {
    let (tell, told) = mpsc::channel();
    let mut fault = Some(fault);
    let mut seen = 0..;
    stand_between(&folder.file("near"), folder.path(), move |step| {
        let is_last = matches!(step, Step::New(FromNew::Serving));
        if seen.next() == Some(index)
            && let Some(fault) = fault.take()
        {
            let verdict = fault(&step);
            _ = tell.send(Some(step));
            return verdict;
        }
        if is_last {
            _ = tell.send(None);
        }
        Verdict::Pass
    });
    (folder.file("near"), told)
}

#[test]
fn the_old_process_goes_on_when_the_new_one_dies_at_any_step() {
    let mut steps = Vec::new();
    loop {
        let folder = Folder::new();
        let old = folder.start(1);
        let mut crowd = Crowd::gather(&old);
        let (doom, doomed) = mpsc::channel::<Process>();
        let udp_requests = crowd.udp_requests();
        let (near, told) = break_at(&folder, steps.len(), move |_| {
            udp_requests();
            drop(doomed.recv().unwrap());
            Verdict::Cut
        });
        doom.send(Process::start(&near, &[])).unwrap();
        let Some(step) = told.recv_timeout(PATIENCE).unwrap() else { break };

        // Only connections that the new process had said that it had taken may end with it.
        let may_lose = steps.iter().any(|step| matches!(step, Step::New(FromNew::Taken)));
        crowd.clients.retain_mut(|client| {
            _ = std::io::Write::write_all(client.stream.get_mut(), b" a line\n");
            match client.try_expect("half a line") {
                Ok(generation) => assert_eq!(generation, 1),
                Err(error) => {
                    let has_ended = matches!(
                        error.kind(),
                        ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset
                    );
                    assert!(has_ended && may_lose, "{error}, at {step:?}");
                    return false;
                }
            }
            true
        });
        for peer in &mut crowd.peers {
            assert_eq!(peer.expect("meanwhile"), 1, "at {step:?}");
        }
        crowd.clients.push(old.client());

        let _later = folder.start(3);
        old.exit();
        assert!(crowd.clients.iter_mut().all(|client| client.ask("later") == 3), "at {step:?}");
        assert!(crowd.peers.iter_mut().all(|peer| peer.ask("later") == 3), "at {step:?}");
        steps.push(step);
    }
    assert!(steps.iter().any(|step| matches!(step, Step::Old(FromOld::Commit { .. }))));
    assert!(matches!(steps.last(), Some(Step::New(FromNew::Serving))), "{steps:?}");
}

/// Returns whether the exchange had that many steps.
fn stall_at(index: usize) -> bool {
    let folder = Folder::new();
    let old = folder.start(1);
    let mut crowd = Crowd::gather(&old);
    let udp_requests = crowd.udp_requests();
    let (near, told) = break_at(&folder, index, move |step| {
        udp_requests();
        let is_starting = matches!(
            step,
            Step::Old(FromOld::Server { .. } | FromOld::EndOfServers)
                | Step::New(FromNew::Ready { .. })
        );
        // This is longer than the old process waits, even where it waits twice.
        thread::sleep(if is_starting { 6 * SECOND } else { 5 * SECOND });
        Verdict::Pass
    });
    let new = Generation::begin(&near, 2, Options::default());
    let Some(step) = told.recv_timeout(PATIENCE).unwrap() else { return false };
    let has_taken_over = new.as_ref().is_ok_and(|new| new.report().is_ok());

    // Nobody has died, so everybody is served, and once.
    for client in &mut crowd.clients {
        client.write(" a line\n");
        client.expect("half a line");
    }
    let in_charge = if has_taken_over { 2 } else { 1 };
    for peer in &mut crowd.peers {
        peer.expect("meanwhile");
        assert_eq!(peer.ask("where"), in_charge, "at {step:?}");
    }
    let _later = folder.start(3);
    old.exit();
    assert!(crowd.peers.iter_mut().all(|peer| peer.ask("later") == 3), "at {step:?}");
    assert!(crowd.clients.iter_mut().all(|client| client.ask("later") > 1), "at {step:?}");
    drop(crowd);
    if let Ok(new) = new {
        assert_eq!(new.wait().is_ok(), has_taken_over, "at {step:?}");
    }
    true
}

#[test]
fn nobody_is_dropped_when_the_new_process_stalls_at_any_step() {
    let stalled: Vec<_> = (0..32).map(|index| thread::spawn(move || stall_at(index))).collect();
    let reached: Vec<_> = stalled.into_iter().map(|thread| thread.join().unwrap()).collect();
    assert!(reached[12] && !reached[31], "the steps have not all been tried: {reached:?}");
}

#[test]
fn a_process_that_connects_and_says_nothing_only_delays_the_next() {
    let folder = Folder::new();
    let old = folder.start(1);
    let mut client = old.client();
    let _silent = wire::connect(&folder.path());
    let _new = folder.start(2);
    assert_eq!(client.ask("where"), 2);
}

#[test]
fn the_new_process_serves_the_sockets_if_the_old_one_dies_in_the_middle() {
    let folder = Folder::new();
    let mut old = Process::start(&folder.path(), &[]);
    old.wait_until_serving();

    let pool = crate::common::pool(1);
    let probe = || crate::probe::Probe::new(3, mpsc::channel().0);
    let mut handover = punctual::net::Handover::at(folder.path()).unwrap();
    let tcp = handover.tcp("probe", || unreachable!()).unwrap();
    let tcp = tcp.framing(punctual::net::Framing::lines(99)).serve(&pool, probe).unwrap();
    let udp = handover.udp("probe", || unreachable!()).unwrap().serve(&pool, probe).unwrap();
    drop(old);
    let (report, reported) = mpsc::channel();
    let _handover = handover.start(move |result| report.send(result.is_ok()).unwrap()).unwrap();

    assert!(reported.recv_timeout(PATIENCE).unwrap());
    let mut client = Client::connect(tcp.local_addr().as_ip().unwrap());
    assert_eq!(client.ask("where"), 3);
    assert_eq!(UdpPeer::new(udp.local_addr(), "key").ask("where"), 3);
    let _next = folder.start(4);
    assert_eq!(client.ask("where"), 4);
}

#[test]
fn a_process_that_has_run_out_of_descriptors_can_be_replaced() {
    let folder = Folder::new();
    let first = folder.start(1);
    let (mut client, mut peer) = (first.client(), first.peer("key"));
    let mut full = Process::start(&folder.path(), &[RUN_OUT]);
    full.wait_until_serving();
    let _new = folder.start(3);
    assert_eq!((client.ask("where"), peer.ask("where")), (3, 3));
}
