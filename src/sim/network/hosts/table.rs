//! All the hosts, found by id, by address or by name. It is the simulation's DNS too.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::ops::{Index, IndexMut};
use std::time::Duration;

use super::host::{HostId, HostState, LOOPBACKS};
use crate::sys::Families;

/// How long a host's resolver waits for an answer.
const RESOLVER_TIMEOUT: Duration = Duration::from_secs(30);

/// The names in the tables are in the form that [`normalize`] gives.
#[derive(Default)]
pub(in crate::sim) struct Hosts {
    all: Vec<HostState>,
    by_address: BTreeMap<IpAddr, HostId>,
    /// Includes aliases, which several hosts may share.
    by_name: BTreeMap<String, Vec<HostId>>,
    look_up_faults: BTreeMap<String, LookUpFaults>,
}

/// What the test has told the look-ups of one name to do.
#[derive(Clone, Copy, Default)]
pub(in crate::sim) struct LookUpFaults {
    pub(in crate::sim) fails: bool,
    pub(in crate::sim) ipv4_delay: Duration,
    pub(in crate::sim) ipv6_delay: Duration,
}

impl LookUpFaults {
    /// How long it takes until each of `families` has been answered.
    fn delay(self, families: Families) -> Duration {
        match families {
            Families::Both => self.ipv4_delay.max(self.ipv6_delay),
            Families::Ipv4 => self.ipv4_delay,
            Families::Ipv6 => self.ipv6_delay,
        }
    }

    fn times_out(self, families: Families) -> bool {
        self.delay(families) > RESOLVER_TIMEOUT
    }
}

impl Hosts {
    /// Adds a host. If `addresses` is empty, the host gets the next free one in 10.0.0.0/8.
    pub(in crate::sim) fn add(
        &mut self,
        name: &str,
        aliases: &[String],
        mut addresses: Vec<IpAddr>,
    ) -> io::Result<HostId> {
        let id = HostId(self.all.len());
        let names: BTreeSet<String> =
            aliases.iter().map(String::as_str).chain([name]).map(normalize).collect();
        for name in &names {
            check_name_is_valid(name)?;
        }
        self.check_name_is_free(name)?;
        for ip in &mut addresses {
            *ip = ip.to_canonical();
            self.check_address(*ip)?;
        }
        if addresses.is_empty() {
            addresses.push(self.default_address(id));
        }

        for &ip in &addresses {
            self.by_address.insert(ip, id);
        }
        for name in names {
            self.by_name.entry(name).or_default().push(id);
        }
        self.all.push(HostState::new(name, addresses));
        Ok(id)
    }

    /// Frees a host's names and addresses for another. Its id stays valid.
    pub(in crate::sim) fn forget(&mut self, host: HostId) {
        self.by_address.retain(|_, owner| *owner != host);
        for owners in self.by_name.values_mut() {
            owners.retain(|&owner| owner != host);
        }
        self.by_name.retain(|_, owners| !owners.is_empty());
    }

    pub(in crate::sim) fn ids(&self) -> impl Iterator<Item = HostId> {
        (0..self.all.len()).map(HostId)
    }

    /// The host that a packet reaches if `from` sends it to `ip`.
    pub(in crate::sim) fn find(&self, from: HostId, ip: IpAddr) -> Option<HostId> {
        if ip.is_loopback() { Some(from) } else { self.by_address.get(&ip).copied() }
    }

    /// Any port in `name` is ignored.
    pub(in crate::sim) fn look_up_faults_mut(&mut self, name: &str) -> &mut LookUpFaults {
        let name = normalize(name.split_once(':').map_or(name, |(name, _port)| name));
        self.look_up_faults.entry(name).or_default()
    }

    /// How long a look-up waits, until it has its answers or gives up on them.
    pub(in crate::sim) fn look_up_delay(&self, name: &str, families: Families) -> Duration {
        self.faults_of(name).delay(families).min(RESOLVER_TIMEOUT)
    }

    /// Answers as glibc does: if one of two families times out, the other's addresses are the answer.
    pub(in crate::sim) fn look_up(
        &self,
        name: &str,
        port: u16,
        families: Families,
    ) -> io::Result<Vec<SocketAddr>> {
        let faults = self.faults_of(name);
        if faults.fails {
            return Err(io::Error::other("the simulation was told to fail this look-up"));
        }
        let mut found = self.addresses_of(name, port);
        found.retain(|address| {
            let family = if address.is_ipv4() { Families::Ipv4 } else { Families::Ipv6 };
            families.includes(address) && !faults.times_out(family)
        });
        if found.is_empty() && faults.times_out(families) {
            return Err(io::Error::other("the simulation's resolver got no answer in time"));
        }
        if found.is_empty() && families == Families::Both {
            return Err(io::Error::other("no host of the simulation has that name"));
        }
        Ok(found)
    }

    fn faults_of(&self, name: &str) -> LookUpFaults {
        self.look_up_faults.get(&normalize(name)).copied().unwrap_or_default()
    }

    fn addresses_of(&self, name: &str, port: u16) -> Vec<SocketAddr> {
        let name = normalize(name);
        let ips = match self.by_name.get(&name) {
            Some(owners) => owners.iter().flat_map(|&id| &self[id].addresses).copied().collect(),
            None if name == "localhost" => LOOPBACKS.to_vec(),
            None => Vec::new(),
        };
        ips.into_iter().map(|ip| SocketAddr::new(ip, port)).collect()
    }

    /// A host's name may be another's alias, but not another's name.
    fn check_name_is_free(&self, name: &str) -> io::Result<()> {
        let normalized = normalize(name);
        let Some(owners) = self.by_name.get(&normalized) else { return Ok(()) };
        if owners.iter().any(|&owner| normalize(&self[owner].name) == normalized) {
            let message = format!("there is a host called {name:?} already");
            return Err(io::Error::new(ErrorKind::AlreadyExists, message));
        }
        Ok(())
    }

    fn check_address(&self, ip: IpAddr) -> io::Result<()> {
        if ip.is_loopback() || ip.is_unspecified() || ip.is_multicast() || ip == Ipv4Addr::BROADCAST
        {
            let message = format!("{ip} cannot be a host's own address");
            return Err(io::Error::new(ErrorKind::InvalidInput, message));
        }
        if let Some(&owner) = self.by_address.get(&ip) {
            let message = format!("{ip} is the address of {:?} already", self[owner].name);
            return Err(io::Error::new(ErrorKind::AddrInUse, message));
        }
        Ok(())
    }

    /// 10.0.0.1 for the first host, 10.0.0.2 for the second, and so on, skipping any that is taken.
    fn default_address(&self, host: HostId) -> IpAddr {
        let mut bits = Ipv4Addr::new(10, 0, 0, 1).to_bits() + host.0 as u32;
        while self.by_address.contains_key(&Ipv4Addr::from_bits(bits).into()) {
            bits += 1;
        }
        Ipv4Addr::from_bits(bits).into()
    }
}

impl Index<HostId> for Hosts {
    type Output = HostState;

    fn index(&self, host: HostId) -> &HostState {
        &self.all[host.0]
    }
}

impl IndexMut<HostId> for Hosts {
    fn index_mut(&mut self, host: HostId) -> &mut HostState {
        &mut self.all[host.0]
    }
}

/// DNS ignores case and a final dot.
fn normalize(name: &str) -> String {
    name.trim_end_matches('.').to_ascii_lowercase()
}

fn check_name_is_valid(name: &str) -> io::Result<()> {
    let looks_like_an_address = name.contains(':') || name.parse::<IpAddr>().is_ok();
    if name.is_empty() || name == "localhost" || looks_like_an_address {
        let message = format!("{name:?} cannot be a host's name");
        return Err(io::Error::new(ErrorKind::InvalidInput, message));
    }
    Ok(())
}
