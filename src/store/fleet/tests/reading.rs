use std::io::Write;
use std::net::TcpListener;

use super::super::record::Record;
use super::*;

/// Every later release has to read these.
const VERSION_1: &str = include_str!("version-1.txt");

#[test]
fn records_of_version_1_are_read_and_written_alike() {
    let mut values = Vec::new();
    for (name, text) in VERSION_1.lines().map(|line| line.split_once(' ').unwrap()) {
        assert_eq!(Name::decode(name.as_bytes()).unwrap().encode(), name.as_bytes());
        let record = Record::decode(text.as_bytes()).unwrap();
        assert_eq!(record.encode(), text.as_bytes());
        values.extend(record.entry.map(|entry| entry.value));
    }
    let text = |text: &str| Value::Bytes(text.as_bytes().into());
    let (least, half) = (Value::Integer(i64::MIN), Value::Number(0.5));
    assert_eq!(values, [text("chat flood"), least, half, Value::Boolean(true), text("0123")]);
}

#[test]
fn anything_else_is_no_record() {
    let long = "x".repeat(2_000);
    for text in
        ["", "1 0 5 5", "1 0 5 5 ", "1 0 5 5 i1.5", "1 0 5 9000000000000001 -", "-1 0 5 5 -"]
    {
        assert_eq!(Record::decode(text.as_bytes()), None, "{text}");
    }
    assert_eq!(Record::decode(format!("1 0 5 5 s{long}").as_bytes()), None);
    for name in ["", "feed", "ban:10.0.0.0/8", "ban:::1/64", "ticket:00", &format!("key:{long}")] {
        assert_eq!(Name::decode(name.as_bytes()), None, "{name}");
    }
}

#[test]
fn a_wild_reply_is_a_failure_that_does_not_quote_the_password() {
    for (reply, message) in [
        (
            "-ERR unknown command 'AUTH', with args: 'hunter2'\r\n".into(),
            "does not accept the user",
        ),
        ("HTTP/1.1 400 hunter2\r\n".into(), "not what Redis would give"),
        ("*1\r\n".repeat(10_000), "not what Redis would give"),
        (format!("*9000000000000000000\r\n$9000000000\r\n{}", "x".repeat(5 << 20)), "is over"),
    ] {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let server = std::thread::spawn(move || {
            let mut stream = listener.accept().unwrap().0;
            let _ = stream.write_all(reply.as_bytes());
            let _ = io::copy(&mut stream, &mut io::sink());
        });
        let redis = Redis {
            host: crate::net::Host::Address(address.ip()),
            port: address.port(),
            user: None,
            password: Some(crate::model::Secret("hunter2".into())),
            database: 0,
            tls: None,
        };
        let failure = RedisConnection::open(&redis, &[address]).err().unwrap();
        assert!(failure.to_string().contains(message), "{failure}");
        assert!(!format!("{failure:?}").contains("hunter2"));
        server.join().unwrap();
    }
}
