//! `tollbridge upgrade`. The tests of encrypted links and of pages are in `browser`.

mod failures;
mod processes;
mod sessions;
mod state;

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread;

use serde_json::Value;

use crate::support::*;

/// Appends to each client's packet how many the session has had.
const COUNTING: &str = r#"
    function on_packet(packet, session)
      if packet.from ~= "client" then return end
      session.state.count = (session.state.count or 0) + 1
      packet:replace(packet.data .. " is " .. session.state.count)
    end"#;

/// Runs `story` while each client sends a packet as soon as its last one is back. No packet is ever
/// sent again, so one that is lost fails the test. The route has to run [`COUNTING`].
///
/// `story` is given a function that waits until every client has had two more answers.
fn while_playing(clients: Vec<Peer>, story: impl FnOnce(&dyn Fn())) {
    struct Ending<'a>(&'a AtomicBool);
    impl Drop for Ending<'_> {
        fn drop(&mut self) {
            self.0.store(true, Relaxed);
        }
    }
    let rounds = Vec::from_iter(clients.iter().map(|_| AtomicUsize::new(0)));
    let is_over = &AtomicBool::new(false);
    thread::scope(|scope| {
        let _ending = Ending(is_over);
        for (mut client, rounds) in clients.into_iter().zip(&rounds) {
            scope.spawn(move || {
                while !is_over.load(Relaxed) {
                    let number = rounds.load(Relaxed) + 1;
                    client.send(number.to_string());
                    client.expect(format!("{number} is {number}"));
                    rounds.store(number, Relaxed);
                }
            });
        }
        let play_on = || {
            let before = Vec::from_iter(rounds.iter().map(|it| it.load(Relaxed)));
            eventually("every client plays on", || {
                rounds.iter().zip(&before).all(|(now, then)| now.load(Relaxed) > then + 1)
            });
        };
        play_on();
        story(&play_on);
        play_on();
    });
}

/// Whether the process that an upgrade has started has yet to end.
fn is_running(upgraded: &Value) -> bool {
    std::path::Path::new(&format!("/proc/{}", upgraded["pid"])).exists()
}

/// Replaces text in the proxy's config.
fn edit_config(proxy: &Proxy, from: &str, to: &str) {
    let config = std::fs::read_to_string(proxy.folder.path().join("config.yaml")).unwrap();
    assert!(config.contains(from), "{config}");
    proxy.folder.write("config.yaml", &config.replace(from, to));
}
