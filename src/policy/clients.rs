//! Applies a route's `clients.allow` and `clients.deny`.

use std::net::IpAddr;
use std::sync::Arc;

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
