//! Steering with a classic BPF program on a `SO_REUSEPORT` group, which needs no privilege.
//!
//! Classic BPF has no maps, so the table is compiled into the program: it computes the sender's
//! [`Fingerprint`], searches for it, and returns the index of a socket.

use std::io::{self, ErrorKind};

use libc::{
    BPF_ABS, BPF_ALU, BPF_B, BPF_H, BPF_IND, BPF_JA, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_K, BPF_LD,
    BPF_LDX, BPF_MEM, BPF_MISC, BPF_MSH, BPF_MUL, BPF_RET, BPF_RSH, BPF_ST, BPF_TAX, BPF_W, BPF_X,
    BPF_XOR, sock_filter, sock_fprog,
};
use socket2::Socket;

use crate::sys::datagram::steering::{Fingerprint, MULTIPLIER, SteeringTable};
use crate::sys::socket::set_option;

/// `BPF_MAXINSNS`.
const MAX_INSTRUCTIONS: usize = 4_096;
/// For an index that no socket has, the kernel chooses by its own hash.
const NO_CHOICE: u32 = u32::MAX;
/// A search ends by comparing with up to this many entries in turn. They share their return instructions,
/// which a conditional jump must be able to reach with an offset of one byte.
const LEAF_SIZE: usize = 64;

const IPV4_SOURCE: u32 = 12;
const IPV6_NEXT_HEADER: u32 = 6;
const IPV6_SOURCE: u32 = 8;
const IPV6_HEADER_SIZE: u32 = 40;

type Program = Vec<sock_filter>;

/// Replaces the table of the sockets that share the port of `socket`.
///
/// The kernel compiles the program in this call, which takes up to milliseconds. It fails with
/// `OutOfMemory` if the table is too large, for the instruction limit or for `net.core.optmem_max`.
pub(crate) fn steer(socket: &Socket, table: &SteeringTable) -> io::Result<()> {
    let entries: Vec<_> = table.iter().map(|(&peer, &socket)| (peer, socket)).collect();
    let mut program = [compute_fingerprint(), search(&entries)].concat();
    if program.len() > MAX_INSTRUCTIONS {
        return Err(ErrorKind::OutOfMemory.into());
    }
    // The kernel copies the instructions during the call.
    let option = sock_fprog { len: program.len() as u16, filter: program.as_mut_ptr() };
    set_option(socket, (libc::SOL_SOCKET, libc::SO_ATTACH_REUSEPORT_CBPF), option)
}

/// Leaves in the accumulator what [`Fingerprint::of`] returns for the datagram's source.
fn compute_fingerprint() -> Program {
    let mut ipv6 = vec![
        load(BPF_B, IPV6_NEXT_HEADER),
        // After an extension header, the port is at no fixed place.
        jump(BPF_JEQ, libc::IPPROTO_UDP as u32, 1, 0),
        statement(BPF_RET | BPF_K, NO_CHOICE),
        load(BPF_W, IPV6_SOURCE),
        statement(BPF_ALU | BPF_MUL | BPF_K, MULTIPLIER),
    ];
    for word in 1..4 {
        ipv6.push(statement(BPF_MISC | BPF_TAX, 0));
        ipv6.push(load(BPF_W, IPV6_SOURCE + 4 * word));
        ipv6.extend(mix());
    }
    ipv6.push(statement(BPF_MISC | BPF_TAX, 0));
    ipv6.push(load(BPF_H, IPV6_HEADER_SIZE));

    let ipv4 = vec![
        load(BPF_W, IPV4_SOURCE),
        statement(BPF_ALU | BPF_MUL | BPF_K, MULTIPLIER),
        statement(BPF_ST, 0),
        // The source port comes straight after the IP header, whose length is in its first byte.
        statement(BPF_LDX | BPF_B | BPF_MSH, in_ip_header(0)),
        statement(BPF_LD | BPF_H | BPF_IND, in_ip_header(0)),
        statement(BPF_LDX | BPF_W | BPF_MEM, 0),
        statement(BPF_JMP | BPF_JA, ipv6.len() as u32),
    ];

    let mut program = vec![
        load(BPF_B, 0),
        statement(BPF_ALU | BPF_RSH | BPF_K, 4),
        jump(BPF_JEQ, 4, 0, ipv4.len()),
    ];
    // Each of these ends with the port in the accumulator, and the address's hash in the index register.
    program.extend(ipv4);
    program.extend(ipv6);
    program.extend(mix());
    program.push(statement(BPF_ALU | BPF_RSH | BPF_K, 1));
    program
}

/// Mixes the word in the accumulator with the hash in the index register.
fn mix() -> [sock_filter; 2] {
    [statement(BPF_ALU | BPF_XOR | BPF_X, 0), statement(BPF_ALU | BPF_MUL | BPF_K, MULTIPLIER)]
}

/// A binary search of sorted `entries`, for the fingerprint in the accumulator.
fn search(entries: &[(Fingerprint, usize)]) -> Program {
    if entries.len() <= LEAF_SIZE {
        return compare_in_turn(entries);
    }
    let (lower, upper) = entries.split_at(entries.len() / 2);
    let (Fingerprint(first_of_upper), _) = upper[0];
    let lower = search(lower);
    // Only an unconditional jump can go far.
    let choose =
        vec![jump(BPF_JGE, first_of_upper, 0, 1), statement(BPF_JMP | BPF_JA, lower.len() as u32)];
    [choose, lower, search(upper)].concat()
}

fn compare_in_turn(entries: &[(Fingerprint, usize)]) -> Program {
    let mut sockets: Vec<_> = entries.iter().map(|&(_, socket)| socket).collect();
    sockets.sort_unstable();
    sockets.dedup();

    let mut program = Program::new();
    for (index, &(Fingerprint(peer), socket)) in entries.iter().enumerate() {
        let to_first_socket = entries.len() - index;
        let to_own_socket = to_first_socket + sockets.partition_point(|&other| other < socket);
        program.push(jump(BPF_JEQ, peer, to_own_socket, 0));
    }
    program.push(statement(BPF_RET | BPF_K, NO_CHOICE));
    program.extend(sockets.into_iter().map(|socket| statement(BPF_RET | BPF_K, socket as u32)));
    program
}

/// Loads the accumulator from `offset` bytes past the start of the IP header.
fn load(size: u32, offset: u32) -> sock_filter {
    statement(BPF_LD | size | BPF_ABS, in_ip_header(offset))
}

/// A plain offset counts from the datagram's payload.
fn in_ip_header(offset: u32) -> u32 {
    offset.wrapping_add_signed(libc::SKF_NET_OFF)
}

fn statement(code: u32, k: u32) -> sock_filter {
    sock_filter { code: code as u16, jt: 0, jf: 0, k }
}

/// Compares the accumulator with `k`, and skips that many instructions.
fn jump(test: u32, k: u32, if_true: usize, if_false: usize) -> sock_filter {
    debug_assert!(if_true.max(if_false) <= u8::MAX.into(), "a conditional jump is too long");
    sock_filter { jt: if_true as u8, jf: if_false as u8, ..statement(BPF_JMP | test | BPF_K, k) }
}

#[cfg(test)]
mod tests {
    use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
    use std::time::Duration;

    use super::*;
    use crate::sys::datagram::share_port;

    /// Steers some real peers among many others, and checks where the kernel puts their datagrams.
    fn steers_every_peer(server: &str, client: &str) {
        let Ok(client_ip) = UdpSocket::bind(client).map(|it| it.local_addr().unwrap().ip()) else {
            return; // This host has no IPv6.
        };
        let Ok(first) = UdpSocket::bind(server) else { return };
        let to = SocketAddr::new(client_ip, first.local_addr().unwrap().port());
        let sockets = share_port(first.into(), 3).unwrap();
        let peers: Vec<_> = (0..100).map(|_| UdpSocket::bind(client).unwrap()).collect();

        let mut table = SteeringTable::new();
        for port in 0..1_400 {
            table.insert(Fingerprint::of((Ipv4Addr::new(192, 0, 2, 1), port).into()), 1);
        }
        for (index, peer) in peers.iter().enumerate() {
            table.insert(Fingerprint::of(peer.local_addr().unwrap()), index % 3);
        }
        steer(&sockets[0], &table).unwrap();

        let sockets: Vec<UdpSocket> = sockets.into_iter().map(UdpSocket::from).collect();
        for (index, peer) in peers.iter().enumerate() {
            peer.send_to(&[index as u8], to).unwrap();
            let socket = &sockets[index % 3];
            socket.set_read_timeout(Some(Duration::from_secs(10))).unwrap();
            let mut data = [0];
            socket.recv(&mut data).unwrap();
            assert_eq!(data, [index as u8]);
        }
    }

    #[test]
    fn the_kernel_computes_the_same_fingerprints() {
        steers_every_peer("127.0.0.1:0", "127.0.0.1:0");
        steers_every_peer("[::1]:0", "[::1]:0");
        steers_every_peer("[::ffff:127.0.0.1]:0", "127.0.0.1:0");
    }

    #[test]
    fn a_table_over_the_instruction_limit_is_refused_for_its_size() {
        let sockets = share_port(UdpSocket::bind("127.0.0.1:0").unwrap().into(), 2).unwrap();
        let table = (0..4_096).map(|peer| (Fingerprint(peer), 0)).collect();
        assert_eq!(steer(&sockets[0], &table).unwrap_err().kind(), ErrorKind::OutOfMemory);
    }
}
