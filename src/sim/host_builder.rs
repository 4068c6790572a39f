//! Adding a host, and starting its program.

use std::io;
use std::net::IpAddr;

use super::host::Host;
use super::simulation::{Program, Simulation};
use crate::util::explain;
use crate::{Builder, Context};

/// The options of a new host, from [`Simulation::host`]. Finish with [`start`](Self::start).
///
/// ```
/// use punctual::net::UdpSocket;
/// use punctual::sim::Simulation;
///
/// let (mut sim, address) = (Simulation::new(1), [192, 0, 2, 53]);
/// let host = sim.host("dns").address(address).alias("ns.example.com");
/// let host = host.start(|cx| UdpSocket::bind(cx, "192.0.2.53:53"))?;
/// assert_eq!(sim.address(host), std::net::IpAddr::from(address));
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Debug)]
#[must_use = "no host is added until `start` is called"]
pub struct HostBuilder<'a> {
    simulation: &'a mut Simulation,
    name: String,
    aliases: Vec<String>,
    addresses: Vec<IpAddr>,
    options: Builder,
}

impl Simulation {
    /// Begins adding a host. Look-ups find it by `name`, and its first loop has that name too.
    pub fn host(&mut self, name: impl Into<String>) -> HostBuilder<'_> {
        HostBuilder {
            simulation: self,
            name: name.into(),
            aliases: Vec::new(),
            addresses: Vec::new(),
            options: Builder::default(),
        }
    }

    /// Starts the program of a host that is up and has no loops. After an error, it has none again.
    pub(super) fn boot(&mut self, host: Host) -> io::Result<()> {
        let name = self.name(host);
        self.kernel().note_on(host.id, "starts");
        if let Err(error) = self.run_main(host, &name) {
            self.scheduler.shut_down_at_once(host.id);
            return Err(explain(error, format_args!("start {name} ({self})")));
        }
        Ok(())
    }

    /// Makes a host's first loop, and calls its `main` there.
    fn run_main(&mut self, host: Host, name: &str) -> io::Result<()> {
        let program = &mut self.programs[host.id.0];
        let first_loop = self.scheduler.add_loop(host.id, program.options.clone().name(name))?;

        // `call` borrows the whole simulation, so `main` has to be taken out. If `main` panics, the
        // placeholder stays, and fails any restart.
        let placeholder = |_: &mut Context| Err(io::Error::other("its program has panicked"));
        let mut main = std::mem::replace(&mut program.main, Box::new(placeholder));
        let result = self.call(host, &mut main);
        self.programs[host.id.0].main = main;

        self.scheduler.keep_main_result(&first_loop, result??);
        Ok(())
    }
}

impl HostBuilder<'_> {
    /// Gives the host an address. Call it again for more, as for IPv6 beside IPv4.
    ///
    /// By default the first host has 10.0.0.1, the second 10.0.0.2, and so on. Each has its own loopback.
    pub fn address(mut self, address: impl Into<IpAddr>) -> Self {
        self.addresses.push(address.into());
        self
    }

    /// Gives the host another name. A name that several hosts have resolves to all their addresses.
    pub fn alias(mut self, name: impl Into<String>) -> Self {
        self.aliases.push(name.into());
        self
    }

    /// Sets the options of its first loop. Those that concern a thread or a clock have no effect.
    pub fn loop_options(self, options: Builder) -> Self {
        HostBuilder { options, ..self }
    }

    /// Adds the host, and calls `main` on its first loop: now, and again at each
    /// [restart](Simulation::restart).
    ///
    /// `main` is what a real program does between making its loop and running it. Whatever it
    /// returns is kept until the program ends, so if it makes a [`Pool`](crate::Pool), it should
    /// return that. The program ends when its first loop is [stopped](Context::stop).
    ///
    /// # Errors
    ///
    /// - The error from `main`, after which the host is removed.
    /// - `AlreadyExists` if another host has the name, or `AddrInUse` if one has an address.
    /// - `InvalidInput` for a name or an address that no host could have.
    ///
    /// # Panics
    ///
    /// If `main` panics.
    pub fn start<T: 'static>(
        self,
        mut main: impl FnMut(&mut Context) -> io::Result<T> + 'static,
    ) -> io::Result<Host> {
        let HostBuilder { simulation, name, aliases, addresses, options } = self;
        let id = simulation.kernel().hosts.add(&name, &aliases, addresses)?;
        debug_assert_eq!(id.0, simulation.programs.len(), "a host's id is its program's index");
        let program = Program { options, main: Box::new(move |cx| Ok(Box::new(main(cx)?))) };
        simulation.programs.push(program);

        let host = Host { id, simulation: simulation.serial };
        if let Err(error) = simulation.boot(host) {
            let mut kernel = simulation.kernel();
            kernel.power_off(id);
            kernel.hosts.forget(id);
            return Err(error);
        }
        Ok(host)
    }
}
