//! How metrics, captures, the admin API and script tests watch a session.

use std::net::SocketAddr;

use crate::model::{Direction, Moment, Packet, PacketEvent, Reason};
use crate::pipeline::{Evaluation, Pipeline};

/// Every packet that a session is handed, or that a script sends, ends in exactly one of `sent`,
/// `dropped` and `answered`. The pipeline is passed along for what it knows of the session.
pub trait Observer {
    /// Whether to call [`packet`](Self::packet). If not, no packet is cloned for it.
    fn wants_packets(&self) -> bool;

    /// A packet has met a verdict, at any stage.
    fn packet(&mut self, _: &Pipeline, event: &PacketEvent);

    /// A packet of `size` bytes has been through the pipeline, which has left it as `packet`.
    fn processed(
        &mut self,
        _: &Pipeline,
        from: Direction,
        size: usize,
        packet: &Packet,
        evaluation: Evaluation,
        now: Moment,
    );

    fn sent(&mut self, _from: Direction, _packets: u64, _bytes: u64) {}

    fn dropped(
        &mut self,
        _: &Pipeline,
        _from: Direction,
        _server: Option<SocketAddr>,
        _: &Reason,
        _now: Moment,
    ) {
    }

    /// A script has replied to a packet in place of its receiver.
    fn answered(&mut self, _from: Direction, _: &Reason) {}

    /// A script or an operator wants the session captured.
    fn triggered(&mut self, _: &Pipeline, _: Reason, _now: Moment) {}

    /// Tags, totals or the impairment may have changed, with no packet to show it.
    fn changed(&mut self, _: &Pipeline) {}

    /// The client's datagrams now take another of its connections.
    fn moved(&mut self, _: &Pipeline, _now: Moment) {}

    fn closed(&mut self, _: &Pipeline, _: &Reason, _now: Moment) {}
}
