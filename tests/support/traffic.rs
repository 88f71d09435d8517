//! Packets and crowds that several tests need.

use super::{Dial, Ports, Proxy};

/// Sends one packet from each of `count` addresses. They all use a port that is the test's own,
/// where the replies can disturb nobody.
pub fn flood(proxy: &Proxy, ports: &Ports, count: u16) {
    let (url, before) = (proxy.url(), proxy.metric("sessions_total"));
    for number in 1..=count {
        let [high, low] = number.to_be_bytes();
        Dial::to(&url)
            .from_port([127, 7, high, low], ports.first)
            .connect()
            .send(number.to_string());
        if number % 125 == 0 || number == count {
            proxy.await_metric("sessions_total", before + u64::from(number));
        }
    }
}

/// A UT99 packet with one reliable line on the control channel, which the first opens.
pub fn control_line(number: u64, text: &str) -> Vec<u8> {
    let length = text.len() as u64 + 1;
    assert!(length < 64, "a longer string takes a second byte of length");
    let opening: &[_] = if number == 0 { &[(1, 1), (1, 1), (0, 1)] } else { &[(0, 1)] };
    let header = [(1, 1), (0, 10), (number + 1, 10), (1, 3), ((length + 1) * 8, 12), (length, 8)];
    let characters: Vec<_> = text.bytes().chain([0]).map(|byte| (byte.into(), 8)).collect();
    let fields = [&[(number, 14), (0, 1)], opening, &header, &characters, &[(1, 1)]].concat();
    let bits: Vec<_> = fields
        .iter()
        .flat_map(|&(value, width)| (0..width).map(move |bit| value >> bit & 1))
        .collect();
    bits.chunks(8).map(|byte| byte.iter().rfold(0, |high, &low| high << 1 | low as u8)).collect()
}
