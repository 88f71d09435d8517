//! `/api/v1/rooms`

use serde_json::{Value, json};

use super::Admin;
use super::reply::{self, ApiResult};
use super::request::Query;
use crate::lan::{Member, Room};
use crate::model::{BoundPorts, Tags};

/// A page is shorter than those of the other lists, because each room lists all of its members.
const MAX_LIMIT: usize = 100;

impl Admin {
    pub(super) fn list_rooms(&self, query: &str) -> ApiResult {
        let query = Query::new(query, &["route", "room", "limit", "offset"])?;
        let (route, id, offset) = (query.text("route")?, query.room()?, query.number("offset")?);
        let limit = query.read("limit", &format!("from 0 to {MAX_LIMIT}"), |text| {
            text.parse().ok().filter(|&limit| limit <= MAX_LIMIT)
        })?;
        let (applied, mut found) = (self.applied.borrow(), Vec::new());
        let plans = applied.routes.iter().map(|it| &it.plan);
        for plan in plans.filter(|plan| route.is_none_or(|route| *route == *plan.name)) {
            let Some((_, rooms)) = plan.rules.lan() else { continue };
            let rooms = id.map_or_else(|| rooms.all(), |id| Vec::from_iter(rooms.get(id)));
            found.extend(rooms.into_iter().map(|room| (&*plan.name, room)));
        }
        found.sort_unstable_by_key(|(route, room)| (*route, room.id));
        let page = found.iter().skip(offset.unwrap_or(0)).take(limit.unwrap_or(MAX_LIMIT));
        let rooms: Value = page.map(|(route, room)| self.describe_room(route, room)).collect();
        reply::ok(&json!({"total": found.len(), "rooms": rooms}))
    }

    fn describe_room(&self, route: &str, room: &Room) -> Value {
        let members: Value = room.members().iter().map(|it| self.describe_member(it)).collect();
        let (id, subnet) = (room.id.to_string(), room.subnet.to_string());
        json!({"route": route, "id": id, "subnet": subnet, "members": members})
    }

    fn describe_member(&self, member: &Member) -> Value {
        let record = self.shared.registry.record(member.session);
        let name = record.as_ref().and_then(|record| {
            let status = record.status();
            status.tags.iter().find(|(key, _)| **key == *Tags::NAME).map(|(_, name)| name.clone())
        });
        let BoundPorts { udp, tcp } = member.ports();
        json!({
            "address": member.ip,
            "session": member.session,
            "client": record.map(|record| record.client()),
            "name": name,
            "ports": {"udp": udp, "tcp": tcp},
            "away": member.is_away(),
        })
    }
}
