//! `net`, `store`, `clock`, `crypto` and `bits`.

use super::*;

#[test]
fn a_set_holds_its_ranges_and_no_more() {
    Rig::new(&["local set = net.set {
          '10.1.0.0/16', '10.0.0.0/8', '10.0.0.0/24', '192.0.2.1', '2001:DB8::/32' }
        for _, ip in ipairs { '10.0.0.0', '10.255.255.255', '::ffff:192.0.2.1', '2001:db8::1' } do
          assert(set:contains(ip), ip)
        end
        for _, ip in ipairs { '9.255.255.255', '11.0.0.0', '192.0.2.2', '::', '', 'x', '\\255' } do
          assert(not set:contains(ip), ip)
        end
        assert(not net.set {}:contains('10.0.0.1'))
        assert(net.key('2001:db8:0:1:2:3:4:5') == '2001:db8:0:1::/64' and net.key('x') == nil)
        assert(net.key('::ffff:192.0.2.1') == '192.0.2.1')
        on_close = print"]);
    does_not_load("net.set { '10.0.0.1/8' }", "`10.0.0.1/8`: the range has host bits set");
    does_not_load("net.set '10.0.0.0/8'", "must be a list, not string");
    does_not_load("net.set { '10.0.0.1', nil, '10.0.0.2' }", "must be a list");
    does_not_load("net.set {}:contains()", "an address must be a string, not nil");
}

#[test]
fn the_store_keeps_types_until_they_expire() {
    let mut rig = Rig::on_packet(
        "if packet.data == 'late' then
          assert(store.get('n') == nil and store.get('brief') == nil and store.get('k') == '\\0')
          return
        end
        for _, value in ipairs { false, 1, 1.0, '\\0' } do
          assert(store.set('k', value) and tostring(store.get('k')) == tostring(value))
        end
        assert(store.set('gone', 1) and store.set('gone', nil) and store.get('gone') == nil)
        assert(store.set('brief', 1, 0.5) and store.incr('n', nil, 1) == 1)
        assert(store.incr('n', -3, 99) == -2)",
    );
    rig.passes("");
    rig.now = rig.now + Duration::from_secs(2);
    rig.passes("late");
    fails("store.set('k', {})", "a stored value must be");
    fails("store.set('k', 1, -1)", "an expiry must be above 0");
    fails("store.set(('k'):rep(257), 1)", "the key is longer than 256 bytes");
    fails("store.set('k', 'x') store.incr('k')", "1.lua:2: the key's value is not an integer");
    does_not_load("store.get('k')", "store.get can only be called inside a hook");
}

#[test]
fn a_full_store_fails_no_hook() {
    let mut rig = Rig::on_packet("packet:drop(select(2, store.incr('new')))");
    let fill = |key: u32| rig.shared.store.incr(&key.to_be_bytes(), 1, None, rig.now);
    assert!((0..1_000_000).any(|key| fill(key).is_err()));
    assert_eq!(rig.send(""), Verdict::Drop(word("the store is full: it holds 100000 keys")));
}

#[test]
fn the_clock_tells_the_time_that_the_hook_was_handed() {
    let mut rig = Rig::on_packet("assert(clock.now() == 1.5 and clock.unix() == 1001.5)");
    rig.shared.store.calendar.set(Moment::START, Duration::from_secs(1_000));
    rig.now = rig.now + Duration::from_millis(1_500);
    rig.passes("");
    does_not_load("clock.now()", "clock.now can only be called inside a hook");
}

/// The digests are from FIPS 180-2 and RFC 4231.
#[test]
fn crypto_gives_the_published_answers() {
    Rig::on_packet(
        r#"local c = crypto
        assert(c.to_hex(c.sha256 "abc")
          == "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad")
        assert(c.to_hex(c.hmac_sha256("Jefe", "what do ya want for nothing?"))
          == "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843")
        assert(c.crc32 "123456789" == 0xcbf43926)
        assert(c.equal("a", "a") and not c.equal("a", "b") and not c.equal("a", "aa"))
        assert(#c.random(16) == 16 and c.random(16) ~= c.random(16) and c.random(0) == "")
        assert(c.from_hex "fFa0" == "\xff\xa0" and not c.from_hex "f" and not c.from_hex "zz")
        assert(c.to_base64 "\xfb\xff" == "+/8=" and not c.from_base64 "a b")
        for _, text in ipairs { "+/8=", "+/8", "-_8=", "-_8" } do
          assert(c.from_base64(text) == "\xfb\xff", text)
        end"#,
    )
    .passes("");
    fails("crypto.equal(nil, 'secret')", "what is compared must be a string, not nil");
    fails("crypto.random(math.maxinteger)", "over the budget");
}

#[test]
fn a_field_is_its_bits_taken_one_at_a_time() {
    let mut rig = Rig::on_packet(
        r#"local data, offset = "\x9d\x03\xf1\x5a\xc6\x7e\x28\xb4\xe9\x41", packet.len
        for width = 0, 64 do
          local msb, lsb
          if offset + width <= 80 then
            msb, lsb = 0, 0
            for n = 0, width - 1 do
              local byte, bit = data:byte((offset + n) // 8 + 1), (offset + n) % 8
              msb, lsb = msb << 1 | byte >> 7 - bit & 1, lsb | (byte >> bit & 1) << n
            end
          end
          assert(bits.read(data, offset, width) == msb)
          assert(bits.read(data, offset, width, "lsb") == lsb)
        end
        assert(bits.read("\x45", 0, 4, "msb") == 4 and bits.read("", math.maxinteger, 64) == nil)"#,
    );
    (0..90).for_each(|offset| rig.passes(vec![0; offset]));
    fails("bits.read('', 0, 65)", "the width must be at most 64, not 65");
    fails("bits.read('', -1, 1)", "the offset must be at least 0");
    fails("bits.read('', 0, 1, 'le')", r#"must be "msb" or "lsb""#);
}
