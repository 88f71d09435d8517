//! Applies a route's `clients.allow` and `clients.deny`.

use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;

use crate::lists::{List, Lists};
use crate::model::AddressSet;
use crate::net::{ClientSet, Clients};

pub struct ClientFilter {
    allow: Option<Members>,
    deny: Members,
}

struct Members {
    ranges: AddressSet,
    lists: Vec<Arc<List>>,
}

impl ClientFilter {
    /// The lists that `clients` names must be open.
    pub fn new(clients: &Clients, lists: &Lists) -> Self {
        let find = |file: &_| lists.find(file).expect("a plan opens its lists before its routes");
        let members = |set: &ClientSet| Members {
            ranges: set.ranges.clone(),
            lists: set.lists.iter().map(find).collect(),
        };
        Self { allow: clients.allow.as_ref().map(members), deny: members(&clients.deny) }
    }

    pub fn admits(&self, client: IpAddr) -> bool {
        self.allow.as_ref().is_none_or(|it| it.contains(client)) && !self.deny.contains(client)
    }

    /// The widest network around a denied client in which every address is known to be denied.
    pub fn denied_network(&self, client: IpAddr) -> IpNet {
        let own = IpNet::from(client);
        let wider: Vec<_> = std::iter::successors(own.supernet(), IpNet::supernet).collect();
        let denied = wider.partition_point(|&network| self.denies_all(network));
        wider[..denied].last().copied().unwrap_or(own)
    }

    /// A list keeps single addresses as hashes, so it cannot tell that a network has none of them.
    fn denies_all(&self, network: IpNet) -> bool {
        let Members { ranges, lists } = &self.deny;
        ranges.covers(network)
            || lists.iter().any(|list| list.covers(network))
            || self
                .allow
                .as_ref()
                .is_some_and(|it| it.lists.is_empty() && !it.ranges.overlaps(network))
    }

    pub fn uses(&self, list: &List) -> bool {
        let mut lists = self.allow.iter().chain([&self.deny]).flat_map(|it| &it.lists);
        lists.any(|it| it.file == list.file)
    }
}

impl Members {
    fn contains(&self, client: IpAddr) -> bool {
        self.ranges.contains(client) || self.lists.iter().any(|list| list.has_address(client))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_denied_network_has_no_address_that_is_admitted() {
        let members = |ranges: &[&str]| Members {
            ranges: ranges.iter().map(|it| it.parse().unwrap()).collect(),
            lists: Vec::new(),
        };
        let filter = ClientFilter {
            allow: Some(members(&["10.0.0.0/8", "2001:db8::/32"])),
            deny: members(&["10.1.0.0/16", "10.2.0.7/32"]),
        };
        for (client, network) in [
            ("10.1.2.3", "10.1.0.0/16"),
            ("10.2.0.7", "10.2.0.7/32"),
            ("11.0.0.1", "11.0.0.0/8"),
            ("192.0.2.1", "128.0.0.0/1"),
            ("2001:db9::1", "2001:db9::/32"),
        ] {
            assert_eq!(filter.denied_network(client.parse().unwrap()).to_string(), network);
        }
    }
}
