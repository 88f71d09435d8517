//! TCP connections between the members of a room.

use super::member::*;
use crate::browser::page::Heard;
use crate::support::*;

#[test]
fn a_connection_carries_all_that_was_sent_before_either_end_closed() {
    let proxy = start("");
    let [mut host, mut guest] = ["a"; 2].map(|secret| Member::join(&proxy, secret));
    assert_eq!(
        guest.connect(2, 50_000, host.at(PORT + 1)),
        Heard::Close(2, "upstream_refused".into())
    );

    let far = guest.connect_to(3, &mut host);
    host.page.send(far, "welcome");
    assert_eq!(guest.hear(), Heard::Data(3, b"welcome".into()));
    guest.page.send(3, "goodbye");
    guest.page.frame(3, 3, b"");
    assert_eq!(
        [host.hear(), host.hear()],
        [Heard::Data(far, b"goodbye".into()), Heard::Close(far, "server_closed".into())]
    );

    let far = guest.connect_to(4, &mut host);
    host.page.send(far, "full");
    host.page.frame(3, far, b"");
    assert_eq!(
        [guest.hear(), guest.hear()],
        [Heard::Data(4, b"full".into()), Heard::Close(4, "server_closed".into())]
    );
}

#[test]
fn a_host_sends_more_than_a_window_as_it_is_given_credit() {
    let proxy = start("");
    let [mut host, mut guest] = ["a"; 2].map(|secret| Member::join(&proxy, secret));
    let (far, map) = (guest.connect_to(2, &mut host), noise(1, 4 << 20));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let mut window = 256_i64 << 10;
            for piece in map.chunks(50_000) {
                while window <= 0 {
                    let Heard::Credit(_, more) = host.hear() else { panic!("no credit came") };
                    window += i64::from(more);
                }
                host.page.send(far, piece);
                window -= piece.len() as i64 + 128;
            }
        });
        let mut received = Vec::new();
        while received.len() < map.len() {
            let Heard::Data(2, piece) = guest.hear() else { panic!("the stream broke") };
            received.extend(piece);
        }
        assert!(received == map);
    });
}

#[test]
fn a_members_large_frame_reaches_the_host_in_pieces() {
    let proxy = start("");
    let [mut host, mut guest] = ["a"; 2].map(|secret| Member::join(&proxy, secret));
    let (far, sent) = (guest.connect_to(2, &mut host), noise(1, 1 << 20));
    guest.page.send(2, &sent);
    for piece in sent.chunks(16 << 10) {
        assert!(host.hear() == Heard::Data(far, piece.into()));
    }
}

#[test]
fn a_member_that_is_kicked_or_cut_off_takes_only_its_own_connections_with_it() {
    let proxy = start("");
    let [mut host, mut rude, mut polite] = ["a"; 3].map(|secret| Member::join(&proxy, secret));
    let (of_rude, of_polite) = (rude.connect_to(2, &mut host), polite.connect_to(2, &mut host));
    assert_eq!(proxy.api().ask("DELETE sessions/4").status, 204);
    assert_eq!(rude.hear(), Heard::Bye("kicked".into()));
    assert_eq!(host.hear(), Heard::Close(of_rude, "server_error".into()));
    polite.page.send(2, "still here");
    assert_eq!(host.hear(), Heard::Data(of_polite, b"still here".into()));

    drop(host);
    assert_eq!(polite.hear(), Heard::Close(2, "server_error".into()));
    polite.await_members(1);
}
