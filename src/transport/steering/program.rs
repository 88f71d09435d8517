//! Compiles the classic BPF program that chooses a socket for each datagram of a UDP port.

use std::net::{IpAddr, SocketAddr};
use std::ops::Range;
use std::sync::LazyLock;

use libc::{
    BPF_A, BPF_ABS, BPF_ADD, BPF_ALU, BPF_AND, BPF_B, BPF_H, BPF_IMM, BPF_IND, BPF_JA, BPF_JEQ,
    BPF_JGE, BPF_JMP, BPF_LD, BPF_LDX, BPF_LEN, BPF_MEM, BPF_MISC, BPF_MOD, BPF_MSH, BPF_MUL,
    BPF_RET, BPF_RSH, BPF_ST, BPF_SUB, BPF_TAX, BPF_W, BPF_X, SKF_NET_OFF, sock_filter,
};
use ring::rand::{SystemRandom, generate};

use super::{Block, Layout};

type Code = Vec<sock_filter>;

/// A datagram's source, as the program keeps it in its scratch memory: four words of address, of
/// which IPv4 uses the first, then the IP version and the port.
type Source = [u32; 6];
const ADDRESS: Range<u32> = 0..4;
const VERSION: u32 = 4;
const PORT: u32 = 5;
/// The scratch word that has the index of the datagram's worker.
const WORKER: u32 = 6;

/// For each word of a source, the multipliers of the word and of its upper half. Without the second,
/// the top bits of two words would cancel, whatever the first ones were.
type Multipliers = [[u32; 2]; 6];

/// The hash that chooses a worker. Sessions keep their workers in an upgrade, so a change to it
/// needs a new version of the hand-over.
const WORKER_HASH: Multipliers = [
    [0x85eb_ca6b, 0],
    [0xc2b2_ae35, 0],
    [0x27d4_eb2f, 0],
    [0x1656_67b1, 0],
    [0, 0],
    [0x9e37_79b1, 0],
];
/// The hash by which a player is known. It is secret, so that no player can work out other sources
/// that would pass for their own.
static PLAYER_HASH: LazyLock<Multipliers> = LazyLock::new(|| {
    let random = || generate(&SystemRandom::new()).expect("the system has random numbers").expose();
    [[(); 2]; 6].map(|pair| pair.map(|()| u32::from_ne_bytes(random()) | 1))
});
/// The most players that the search compares one by one. A conditional jump reaches 255 instructions.
const LEAF: usize = 64;

pub fn compile(layout: Layout, blocks: &[Block], players: &[SocketAddr]) -> Code {
    let mut code = load_source();
    code.extend(blocks.iter().flat_map(|block| discard(block, layout)));
    code.extend(hash(&WORKER_HASH));
    code.extend([alu(BPF_RSH, 16), alu(BPF_MOD, layout.workers as u32), op(BPF_ST, WORKER)]);
    code.extend(hash(&PLAYER_HASH));
    // The kernel needs two instructions to compare with a key that has its top bit set.
    code.push(alu(BPF_RSH, 1));
    let mut keys: Vec<_> =
        players.iter().map(|&player| hash_of(source_of(player), &PLAYER_HASH) >> 1).collect();
    keys.sort_unstable();
    code.extend(search(&keys, layout));
    code
}

/// The program is run on the payload, so it finds the UDP header from the IP header.
fn load_source() -> Code {
    let header = |size, offset| op(BPF_LD | size | BPF_ABS, in_ip_header(offset));
    let mut ipv6 =
        Code::from_iter(ADDRESS.flat_map(|it| [header(BPF_W, 8 + 4 * it), op(BPF_ST, it)]));
    // What the IPv6 payload has beyond the UDP payload is extension headers, and 8 bytes of UDP.
    ipv6.extend([op(BPF_LDX | BPF_LEN, 0), header(BPF_H, 4), alu(BPF_SUB | BPF_X, 0)]);
    ipv6.extend([alu(BPF_ADD, 40 - 8), op(BPF_MISC | BPF_TAX, 0)]);
    let mut ipv4 = vec![header(BPF_W, 12), op(BPF_ST, 0), op(BPF_LD | BPF_IMM, 0)];
    ipv4.extend(ADDRESS.skip(1).map(|word| op(BPF_ST, word)));
    ipv4.extend([op(BPF_LDX | BPF_B | BPF_MSH, in_ip_header(0)), skip(ipv6.len())]);

    let mut code = vec![header(BPF_B, 0), alu(BPF_RSH, 4), op(BPF_ST, VERSION)];
    code.push(jump(BPF_JEQ, 4, [0, ipv4.len()]));
    code.extend(ipv4.into_iter().chain(ipv6));
    code.extend([op(BPF_LD | BPF_H | BPF_IND, in_ip_header(0)), op(BPF_ST, PORT)]);
    code
}

/// Ends the program with the block's sink, if the source is in the block.
fn discard(block: &Block, layout: Layout) -> Code {
    let values = source_of((block.network.network(), block.port.unwrap_or(0)).into());
    let mut masks = source_of((block.network.netmask(), 0).into());
    masks[VERSION as usize] = u32::MAX;
    masks[PORT as usize] = block.port.map_or(0, |_| u32::MAX);
    let mut code = vec![op(BPF_RET, layout.sink(block.cause) as u32)];
    for word in (0..values.len()).rev().filter(|&word| masks[word] != 0) {
        let mask = (masks[word] != u32::MAX).then(|| alu(BPF_AND, masks[word]));
        let test = jump(BPF_JEQ, values[word], [0, code.len()]);
        code.splice(..0, [load(word as u32)].into_iter().chain(mask).chain([test]));
    }
    code
}

/// Computes the sum of the source's words and their upper halves, each times its multiplier.
fn hash(multipliers: &Multipliers) -> Code {
    let mut code = vec![op(BPF_LDX | BPF_IMM, 0)];
    for (word, pair) in (0..).zip(multipliers) {
        for (shift, &multiplier) in [0, 16].into_iter().zip(pair).filter(|(_, it)| **it != 0) {
            code.extend([load(word), alu(BPF_RSH, shift), alu(BPF_MUL, multiplier)]);
            code.extend([alu(BPF_ADD | BPF_X, 0), op(BPF_MISC | BPF_TAX, 0)]);
        }
    }
    code
}

/// What [`hash`] computes in the kernel.
fn hash_of(source: Source, multipliers: &Multipliers) -> u32 {
    let terms = |(word, [whole, upper]): (u32, [u32; 2])| {
        [word.wrapping_mul(whole), (word >> 16).wrapping_mul(upper)]
    };
    source.into_iter().zip(*multipliers).flat_map(terms).fold(0, u32::wrapping_add)
}

/// A binary search. It ends the program with the worker's socket for players if the accumulator is
/// among `keys`, and otherwise with its socket for others.
fn search(keys: &[u32], layout: Layout) -> Code {
    if keys.len() > LEAF {
        let (low, high) = keys.split_at(keys.len() / 2);
        let below = search(low, layout);
        let branch = vec![jump(BPF_JGE, high[0], [0, 1]), skip(below.len())];
        return [branch, below, search(high, layout)].concat();
    }
    let other = [load(WORKER), op(BPF_RET | BPF_A, 0)];
    let player = [load(WORKER), alu(BPF_ADD, layout.workers as u32), op(BPF_RET | BPF_A, 0)];
    let tests = keys.iter().zip((0..keys.len()).rev());
    let tests = tests.map(|(&key, later)| jump(BPF_JEQ, key, [later + other.len(), 0]));
    tests.chain(other).chain(player).collect()
}

fn source_of(address: SocketAddr) -> Source {
    let (bits, version) = match address.ip() {
        IpAddr::V4(ip) => (u128::from(ip.to_bits()) << 96, 4),
        IpAddr::V6(ip) => (ip.to_bits(), 6),
    };
    let [a, b, c, d] = [96, 64, 32, 0].map(|shift| (bits >> shift) as u32);
    [a, b, c, d, version, address.port().into()]
}

fn in_ip_header(offset: u32) -> u32 {
    SKF_NET_OFF as u32 + offset
}

fn op(code: u32, k: u32) -> sock_filter {
    sock_filter { code: code as u16, jt: 0, jf: 0, k }
}

fn load(word: u32) -> sock_filter {
    op(BPF_LD | BPF_MEM, word)
}

fn alu(operation: u32, k: u32) -> sock_filter {
    op(BPF_ALU | operation, k)
}

fn skip(count: usize) -> sock_filter {
    op(BPF_JMP | BPF_JA, count as u32)
}

/// Skips the first number of instructions if the comparison holds, and the second if not.
fn jump(comparison: u32, k: u32, skips: [usize; 2]) -> sock_filter {
    let [jt, jf] = skips.map(|count| count.try_into().expect("conditional jumps are short"));
    sock_filter { jt, jf, ..op(BPF_JMP | comparison, k) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_top_bits_of_an_address_do_not_cancel() {
        let [player, other] =
            ["[fd00::1]:5", "[fd00::8000:0:8000:1]:5"].map(|it| source_of(it.parse().unwrap()));
        let multipliers = [[3, 5], [7, 9], [11, 13], [15, 17], [19, 21], [23, 25]];
        assert_ne!(hash_of(player, &multipliers), hash_of(other, &multipliers));
    }
}
