//! A path that delays a packet until its sender has given it up for lost.

use std::net::UdpSocket;
use std::sync::mpsc;
use std::thread;

use wtransport::endpoint::ConnectOptions;

use super::client::{self, Wt, wait};
use crate::support::Transport::Udp;
use crate::support::*;

/// No other packet of the connection is about this size.
const SIZE: usize = 800;

#[test]
fn a_packet_whose_stream_arrives_twice_is_unchanged() {
    let server = Server::manual(Udp);
    let config = Proxy::config("wt://:0", &server.url, "");
    let proxy = Proxy::run(&format!("workers: 1\n{config}"), &[]);
    let (path, far) = (UdpSocket::bind("127.0.0.1:0").unwrap(), client::address(&proxy));
    path.set_read_timeout(Some(PATIENCE)).unwrap();
    let (socket, (hold, held)) = (path.try_clone().unwrap(), mpsc::channel());
    thread::spawn(move || {
        let (mut buffer, mut near) = ([0; 2000], far);
        while let Ok((size, from)) = socket.recv_from(&mut buffer) {
            if from == far {
                let _ = socket.send_to(&buffer[..size], near);
            } else if (SIZE..SIZE + 100).contains(&size) {
                let _ = hold.send(buffer[..size].to_vec());
            } else {
                near = from;
                let _ = socket.send_to(&buffer[..size], far);
            }
        }
    });

    let request = ConnectOptions::builder(format!("https://{}", path.local_addr().unwrap()));
    let client = Wt::with(client::config(&proxy), request.build()).unwrap();
    wait(async {
        // In one write, so that the stream's header and the packet travel together.
        let mut stream = client.session.quic_connection().open_uni().await.unwrap();
        stream.write_all(&[&[0x40, 0x54, 0][..], &noise(1, SIZE)].concat()).await.unwrap();
    });
    let copies = [(); 2].map(|()| held.recv_timeout(PATIENCE).unwrap());
    // It finds both as it wakes.
    proxy.signal(Signal::STOP);
    let stat = format!("/proc/{}/stat", proxy.pid().as_raw_nonzero());
    eventually("the proxy stops", || std::fs::read_to_string(&stat).unwrap().contains(") T "));
    copies.iter().for_each(|copy| assert!(path.send_to(copy, far).is_ok()));
    proxy.signal(Signal::CONT);
    server.accept().expect(noise(1, SIZE));
}
