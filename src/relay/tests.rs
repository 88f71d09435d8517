//! What a panic costs. No input is known to cause one, so these tests bring their own.

use std::cell::Cell;
use std::rc::Rc;
use std::task::{Context, Poll};

use futures_util::FutureExt;
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::sync::mpsc;
use tokio::task::{LocalSet, spawn_local};

use super::accepted::ClientInfo;
use super::driver;
use super::snapshot::Snapshot;
use super::{accept_each, receive_each};
use crate::config::Config;
use crate::model::{Arrival, Packet, Reason};
use crate::pipeline::{SharedState, TargetRequest};
use crate::plan::Plan;
use crate::transport::{CloseFrame, Link, LinkError, Queue, ReadResult, ReadStatus};

/// A client that sends one packet, and reports why it is closed.
struct Client {
    packet: Option<&'static str>,
    closed: mpsc::UnboundedSender<Reason>,
}

impl Link for Client {
    fn receive(&mut self, _: &mut Context, batch: &mut Vec<Arrival>) -> ReadResult {
        let packet = self.packet.take();
        batch.extend(packet.map(|data| Arrival::Packet(Packet::new(data))));
        assert_ne!(packet, Some("fatal"));
        Ok(ReadStatus::Waiting)
    }

    fn poll_send(&mut self, _: &mut Context, _: &mut Queue) -> Poll<Result<(), LinkError>> {
        Poll::Ready(Ok(()))
    }

    fn poll_close(&mut self, _: &mut Context, why: &Reason, _: Option<&CloseFrame>) -> Poll<()> {
        let _ = self.closed.send(why.clone());
        Poll::Ready(())
    }
}

#[tokio::test]
async fn a_session_that_panics_is_closed_and_leaves_nothing_to_the_next() {
    let server = UdpSocket::bind("127.0.0.1:0").await.unwrap();
    let address = server.local_addr().unwrap();
    let config = format!("routes: {{a: {{listen: 'ws://:1', upstream: 'udp://{address}'}}}}");
    let config = Config::parse(&config, "a.yaml".as_ref()).unwrap();
    let plan = Plan::compile(&config, &SharedState::new(Default::default()), 1024).unwrap();
    let snapshot = Snapshot::new(&plan, plan.ports.clone(), Default::default());
    let (route, (closed, mut reasons)) =
        (&snapshot.load(std::thread::current().id()).unwrap().routes[0], mpsc::unbounded_channel());
    let start = |packet| {
        let listener = &plan.ports[0].bindings[0].listener;
        let client = ClientInfo::new(route, listener, address, address);
        let admission = driver::admit(route, client, TargetRequest::AsRouted);
        let session = admission.now_or_never().unwrap().unwrap();
        session.start(Box::new(Client { packet: Some(packet), closed: closed.clone() }));
    };
    let mut first = [0; 16];
    let story = async {
        start("fatal");
        assert_eq!(reasons.recv().await, Some(Reason::InternalError));
        start("fine");
        server.recv(&mut first).await.unwrap()
    };
    let size = LocalSet::new().run_until(story).await;
    assert_eq!(&first[..size], b"fine");
}

#[tokio::test]
async fn a_port_goes_on_after_a_panic() {
    let (turns, mut counts) = mpsc::unbounded_channel();
    let count = Rc::new(Cell::new(0));
    let panics_every_other_time = move || {
        assert!(count.replace(count.get() + 1) % 2 == 1);
        turns.send(count.get()).unwrap();
    };
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let story = async move {
        let welcome = panics_every_other_time.clone();
        spawn_local(accept_each(listener, move |_, _, _| welcome()));
        let _clients = [TcpStream::connect(address).await, TcpStream::connect(address).await];
        assert_eq!(counts.recv().await, Some(2));

        spawn_local(receive_each(move |_| {
            panics_every_other_time();
            Ok(ReadStatus::Waiting)
        }));
        assert_eq!(counts.recv().await, Some(4));
    };
    LocalSet::new().run_until(story).await;
}
