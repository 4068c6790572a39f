//! Addresses that accept connections but may not serve them, so that a client tries others first.

use std::collections::VecDeque;

use crate::net::Address;

/// A name can keep resolving to new addresses, so the oldest are forgotten past this many.
const MAX_ADDRESSES: usize = 64;

/// The addresses whose connections have failed lately, with the latest to fail last.
#[derive(Clone, Debug, Default)]
pub(in crate::net) struct RecentFailures(VecDeque<Address>);

impl RecentFailures {
    pub(in crate::net) fn add(&mut self, address: Address) {
        self.0.retain(|listed| *listed != address);
        if self.0.len() == MAX_ADDRESSES {
            self.0.pop_front();
        }
        self.0.push_back(address);
    }

    /// Takes the listed addresses out of `addresses`, and returns them with the latest to fail last.
    pub(super) fn take_from(&self, addresses: &mut Vec<Address>) -> VecDeque<Address> {
        let taken = self.0.iter().filter(|listed| addresses.contains(listed)).cloned().collect();
        addresses.retain(|address| !self.0.contains(address));
        taken
    }
}
