//! The changes that a test makes to links and hosts. Those to links are for one direction.

use std::time::Duration;

use super::Kernel;
use crate::sim::network::hosts::HostId;
use crate::sim::network::wire::{Link, Path};

impl Kernel {
    pub(in crate::sim) fn set_default_link(&mut self, link: Link) {
        self.paths.default_link = link;
        self.update_all_stream_timers();
    }

    pub(in crate::sim) fn set_link(&mut self, from: HostId, to: HostId, link: Link) {
        self.change_path(from, to, |path| path.link = Some(link));
    }

    pub(in crate::sim) fn partition(&mut self, from: HostId, to: HostId) {
        self.change_path(from, to, |path| path.is_partitioned = true);
    }

    pub(in crate::sim) fn heal(&mut self, from: HostId, to: HostId) {
        self.change_path(from, to, |path| path.is_partitioned = false);
    }

    pub(in crate::sim) fn hold(&mut self, from: HostId, to: HostId) {
        self.change_path(from, to, |path| {
            path.held.get_or_insert_default();
        });
    }

    /// Ends a hold. The held packets arrive within this call, so that no packet which is due now
    /// can pass them.
    pub(in crate::sim) fn release(&mut self, from: HostId, to: HostId) {
        let held = self.change_path(from, to, |path| path.held.take());
        for packet in held.unwrap_or_default() {
            self.arrive(to, packet);
        }
    }

    /// Breaks `from`'s end of each connection to `to`, in any state, as if a reset had arrived.
    pub(in crate::sim) fn reset_streams(&mut self, from: HostId, to: HostId) {
        let mut ids = Vec::new();
        for (&id, socket) in &self.sockets {
            if socket.host == from
                && let Some(stream) = socket.as_stream()
                && self.hosts.find(from, stream.peer_addr.ip()) == Some(to)
            {
                ids.push(id);
            }
        }
        for id in ids {
            self.reset_stream(id);
        }
    }

    /// Removes a host's sockets without a word to their peers. The host then answers nothing.
    pub(in crate::sim) fn power_off(&mut self, host: HostId) {
        self.hosts[host].is_up = false;
        self.time_wait.forget_host(host);
        let on_host = self.sockets.iter().filter(|(_, socket)| socket.host == host);
        let ids: Vec<_> = on_host.map(|(&id, _)| id).collect();
        for id in ids {
            self.remove_socket(id);
        }
    }

    pub(in crate::sim) fn power_on(&mut self, host: HostId) {
        self.hosts[host].is_up = true;
    }

    /// Sets a host's wall clock to a time since 1970.
    pub(in crate::sim) fn set_date(&mut self, host: HostId, date: Duration) {
        self.hosts[host].set_date(self.now, date);
    }

    /// Changes a path. If that opens or blocks it, keep-alive probes have to stop or start.
    fn change_path<R>(
        &mut self,
        from: HostId,
        to: HostId,
        change: impl FnOnce(&mut Path) -> R,
    ) -> R {
        let was_open = self.paths.is_open(from, to);
        let result = change(self.paths.get_mut(from, to));
        if self.paths.is_open(from, to) != was_open {
            self.update_all_stream_timers();
        }
        result
    }
}
