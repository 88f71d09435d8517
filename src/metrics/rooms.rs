//! The series of a `lan` route.

use prometheus::{IntCounter, IntGauge};

use super::RouteMetrics;

pub struct RoomMetrics {
    pub rooms: IntGauge,
    pub members: IntGauge,
    pub broadcasts: IntCounter,
    pub undelivered: IntCounter,
}

impl RoomMetrics {
    pub fn new(RouteMetrics { scope, .. }: &RouteMetrics) -> Self {
        Self {
            rooms: scope.gauge("rooms_active", "Rooms that have a member."),
            members: scope.gauge("room_members", "Members of all rooms."),
            broadcasts: scope.counter("room_broadcasts_total", "Broadcasts that have passed."),
            undelivered: scope.counter(
                "room_undelivered_total",
                "Datagrams that passed, but did not reach a member.",
            ),
        }
    }
}
