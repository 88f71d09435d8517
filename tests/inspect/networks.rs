//! Link layers, IP headers and fragments.

use super::craft::{ETHERNET, Order, UDP, ether_type, ethernet, fragments, ip, udp};
use super::*;
use crate::support::{each, noise};

const FAMILIES: [[&str; 2]; 2] = [[CLIENT, SERVER], [CLIENT_6, SERVER_6]];

#[test]
fn every_link_layer_yields_both_families_without_padding() {
    let frames = |packet: &[u8]| {
        let (kind, is_v4) = (ether_type(packet), packet[0] >> 4 == 4);
        let family = |v6: u32| if is_v4 { 2 } else { v6 };
        [
            (ETHERNET, ethernet(&[], packet)),
            (ETHERNET, [ethernet(&[], packet), b"FCS!".into()].concat()),
            (ETHERNET, ethernet(&[0x8100], packet)),
            (ETHERNET, ethernet(&[0x88a8, 0x8100], packet)),
            (ETHERNET, ethernet(&[0x9100, 0x8100], packet)),
            (113, [&[0, 0, 0, 1, 0, 6][..], &[2; 8], &kind, packet].concat()),
            (276, [&kind[..], &[0, 0, 0, 0, 0, 2, 0, 1, 0, 6], &[2; 8], packet].concat()),
            (RAW, packet.into()),
            (if is_v4 { 228 } else { 229 }, packet.into()),
            (0, [&family(30).to_le_bytes(), packet].concat()),
            (0, [&family(28).to_be_bytes(), packet].concat()),
            (108, [&family(24).to_be_bytes(), packet].concat()),
        ]
    };
    each(FAMILIES, |[from, to]| {
        for (link_type, frame) in frames(&datagram(from, to, b"hi")) {
            let exit = digested(&timed(link_type, [(0, frame.clone())]));
            let expected = format!("{from} {to} {}", digest(b"hi"));
            assert_eq!(columns(&exit, &["src", "dst", "reason"]), [expected], "{frame:x?}");
        }
    });
}

#[test]
fn options_and_extension_headers_are_stepped_over() {
    let mut with_options =
        ip(CLIENT, SERVER, UDP, &[vec![1; 8], udp(CLIENT, SERVER, b"a")].concat());
    with_options[0] = 0x47;
    let mut offloaded = up("a");
    offloaded[2..4].fill(0);
    let header =
        |next: u8, units: u8, length: usize| [vec![next, units], vec![0; length - 2]].concat();
    // Hop-by-hop, routing, a fragment that is the whole, authentication, and destination options.
    let chain = [
        header(43, 0, 8),
        header(44, 2, 24),
        header(51, 0, 8),
        header(60, 1, 12),
        header(UDP, 1, 16),
    ];
    let extended = ip(CLIENT_6, SERVER_6, 0, &[chain.concat(), udp(CLIENT, SERVER, b"a")].concat());
    let exit = digested(&capture([with_options, offloaded, extended, up("")]));
    assert_eq!(columns(&exit, &["reason"]), [b"a", b"a", b"a", &b""[..]].map(digest));
}

#[test]
fn fragments_are_joined_in_any_order_at_the_frame_that_completes_them() {
    each(FAMILIES, |ends @ [from, to]| {
        let payloads = [noise(1, 3_000), noise(2, 2_999)];
        let [a, b] =
            [0, 1].map(|id| fragments(ends, id as u16, UDP, &udp(from, to, &payloads[id]), 1_200));
        let order = [&b[2], &a[0], &a[0], &b[0], &a[2], &b[1], &a[1]];
        let exit = digested(&capture(order.map(Vec::clone)));
        let expected =
            [(6, 1), (7, 0)].map(|(frame, id)| format!("{frame} {}", digest(&payloads[id])));
        assert_eq!(columns(&exit, &["index", "reason"]), expected);
        assert!(!exit.stderr.contains("not shown"), "{}", exit.stderr);
    });
}

#[test]
fn ipv6_options_may_be_among_what_was_split() {
    let body = [vec![UDP, 0, 0, 0, 0, 0, 0, 0], udp(CLIENT, SERVER, &noise(1, 100))].concat();
    let exit = digested(&capture(fragments(FAMILIES[1], 1, 60, &body, 64)));
    assert_eq!(columns(&exit, &["reason"]), [digest(&noise(1, 100))]);
}

#[test]
fn fragments_wait_for_only_so_long_and_so_many_others() {
    let halves = |id| fragments(FAMILIES[0], id, UDP, &udp(CLIENT, SERVER, &[0; 8]), 8);
    for (millis, others, joined) in [(30_000, 255, true), (30_001, 0, false), (0, 256, false)] {
        let firsts = (0..=others).map(|id| (0, halves(id).remove(0)));
        let exit = inspect(&timed(RAW, firsts.chain([(millis, halves(0).remove(1))])), &[], &[]);
        assert_eq!(exit.stdout.lines().count(), usize::from(joined));
        let left = if joined { others } else { others + 2 };
        let note = format!("frames not shown: {left} with fragments that were never completed\n");
        assert_eq!(exit.stderr, note);
    }
}

#[test]
fn a_packet_whose_header_has_no_length_gets_that_of_its_frame() {
    each([(FAMILIES[0], 2, 38), (FAMILIES[1], 4, 58)], |([from, to], length_at, saved)| {
        let mut offloaded = datagram(from, to, &[7; 100]);
        offloaded[length_at..][..2].fill(0);
        let (order, length, part) = (Order::Little, offloaded.len(), &offloaded[..saved]);
        let lengths = order.words(&[0, 0, saved as u32, length as u32]);
        let start = [order.section(), order.interface(RAW, saved as u32, &[])].concat();
        for file in [
            [&order.pcap_header(false, RAW), &lengths, part].concat(),
            [&start[..], &order.block(6, &[&[0; 4], &lengths[..], part].concat())].concat(),
            [&start[..], &order.simple(length, part)].concat(),
        ] {
            assert_eq!(columns(&digested(&file), &["len", "error/offset"]), ["100 10"]);
        }
    });
}

#[test]
fn a_datagram_that_was_saved_in_part_is_neither_decoded_nor_judged() {
    let mut split = fragments(FAMILIES[0], 1, UDP, &udp(CLIENT, SERVER, &[7; 100]), 64);
    split.iter_mut().for_each(|fragment| fragment.truncate(40));
    let file = capture([vec![up([7; 100])[..38].to_vec()], split].concat());
    let keys = ["len", "decoded", "error/offset", "error/problem", "verdict"];
    assert_eq!(
        columns(&digested(&file), &keys),
        [10, 12].map(|saved| format!("100 {saved} cut by the snapshot length pass"))
    );
    assert!(inspect(&file, &[], &[]).stdout.contains(" 100  cut 0707"));
}

#[test]
fn other_frames_are_counted_and_keep_their_numbers() {
    let order = Order::Little;
    let mut too_long = up("a");
    too_long[25] += 1;
    let tcp = ip(CLIENT, SERVER, 6, &[0; 20]);
    let packets = [&tcp, &tcp, &ip(CLIENT, SERVER, 1, &up("a")), &too_long, &up("a")];
    let frames = [[8, 6], [0x88, 0xcc]].map(|kind| [&[2; 12][..], &kind, &[0; 46]].concat());
    let frames = frames.into_iter().chain(packets.map(|packet| ethernet(&[], packet)));
    let mut file =
        [order.section(), order.interface(ETHERNET, 0, &[]), order.interface(127, 0, &[])].concat();
    file.extend(order.enhanced(1, 0, &up("a")));
    file.extend(frames.flat_map(|frame| order.enhanced(0, 0, &frame)));

    let exit = inspect(&file, &[], &["--json"]);
    assert_eq!(columns(&exit, &["index"]), ["8"]);
    assert_eq!(
        exit.stderr,
        "frames not shown: 1 ICMP, 1 ARP, 1 of other protocols, \
         3 with broken or cut headers, 1 of the unknown link type 127\n"
    );
}

#[test]
fn an_ipv6_length_that_the_card_would_fill_in_is_the_frames() {
    let mut offloaded = datagram(CLIENT_6, SERVER_6, b"hi");
    offloaded[4..6].fill(0);
    let exit = digested(&timed(RAW, [(0, offloaded)]));
    assert_eq!(columns(&exit, &["reason"]), [digest(b"hi")]);
}
