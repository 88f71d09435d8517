//! A blocking connection to Redis. The `redis` crate handles the protocol, but the socket is
//! managed here so that each request has one deadline and each reply a size limit.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream, ToSocketAddrs};
use std::time::{Duration, Instant};

use redis::{Cmd, FromRedisValue, Parser, Value, cmd};
use rustls::pki_types::ServerName;
use rustls::{ClientConnection, StreamOwned};

use crate::config::Redis;
use crate::net::Host;

/// The timeout for connecting to one address, and for one command and its reply.
const TIMEOUT: Duration = Duration::from_secs(2);
const MAX_REPLY: usize = 4 << 20;
const MAX_ERROR_LENGTH: usize = 200;
const SCRIPT: &str = include_str!("merge.lua");
/// The one key that a call declares. The script takes the prefix of all the others from it.
pub const HEAD: &str = "tollbridge:1:head";
/// The same with a hash tag, because a cluster confines each script to one hash slot.
const TAGGED_HEAD: &str = "tollbridge:1:{fleet}:head";

/// Runs `merge.lua`. The tests implement this without Redis.
pub trait MergeScript {
    fn merge(&mut self, arguments: Vec<Vec<u8>>) -> Result<Value, RedisError>;
}

pub struct RedisConnection {
    stream: Stream,
    parser: Parser,
    script: String,
    head: &'static str,
}

enum Stream {
    Plain(Socket),
    Secure(Box<StreamOwned<ClientConnection, Socket>>),
}

struct Socket {
    tcp: TcpStream,
    deadline: Instant,
    /// How many more bytes the reply may have.
    room: usize,
}

#[derive(Debug, thiserror::Error)]
pub enum RedisError {
    #[error("its name has no address: {0}")]
    Unresolved(io::Error),
    #[error("it did not answer within {TIMEOUT:?}")]
    Timeout,
    #[error("it closed the connection")]
    Closed,
    #[error("its certificate is not accepted ({0}); SSL_CERT_FILE can name the CA that signed it")]
    Certificate(rustls::CertificateError),
    #[error("{0}")]
    Broken(io::Error),
    #[error("it does not accept the user and password in `store`")]
    WrongPassword,
    #[error("it wants a password; write `store` as `redis://:PASSWORD@HOST`")]
    NoPassword,
    #[error("it answered {0:?}")]
    Refused(String),
    #[error("its answer is not what Redis would give")]
    InvalidReply,
}

pub fn resolve(redis: &Redis) -> Result<Vec<SocketAddr>, RedisError> {
    match &redis.host {
        Host::Address(ip) => Ok(vec![(*ip, redis.port).into()]),
        Host::Name(name) => {
            Ok((&**name, redis.port).to_socket_addrs().map_err(RedisError::Unresolved)?.collect())
        }
    }
}

impl RedisConnection {
    pub fn open(redis: &Redis, addresses: &[SocketAddr]) -> Result<Self, RedisError> {
        let mut tcp = Err(ErrorKind::AddrNotAvailable.into());
        for address in addresses {
            tcp = tcp.or_else(|_| TcpStream::connect_timeout(address, TIMEOUT));
        }
        let socket = Socket { tcp: tcp?, deadline: Instant::now(), room: 0 };
        socket.tcp.set_nodelay(true)?;
        let stream = match &redis.tls {
            None => Stream::Plain(socket),
            Some(tls) => {
                let name = match &redis.host {
                    Host::Address(ip) => ServerName::from(*ip),
                    Host::Name(name) => name.to_string().try_into().map_err(io::Error::other)?,
                };
                let tls = ClientConnection::new(tls.clone(), name).map_err(io::Error::other)?;
                Stream::Secure(Box::new(StreamOwned::new(tls, socket)))
            }
        };
        let mut connection =
            Self { stream, parser: Parser::new(), script: String::new(), head: HEAD };
        if let Some(password) = &redis.password {
            // Other error texts are hidden, because they may quote the password.
            let is_about_server =
                |text: &str| text.contains("DENIED") || text.contains("max number of clients");
            connection.request(cmd("AUTH").arg(&redis.user).arg(&password.0)).map_err(|why| {
                match why {
                    RedisError::Refused(text)
                        if !is_about_server(&text) || text.contains(&password.0) =>
                    {
                        RedisError::WrongPassword
                    }
                    why => why,
                }
            })?;
        }
        if redis.database != 0 {
            connection.request(cmd("SELECT").arg(redis.database))?;
        }
        connection.script = read(connection.request(cmd("SCRIPT").arg("LOAD").arg(SCRIPT))?)?;
        match connection.merge(vec![b"probe".into(), b"0".into()]) {
            Err(RedisError::Refused(text)) if is_about_slots(&text) => {
                connection.head = TAGGED_HEAD
            }
            reply => drop(reply?),
        }
        Ok(connection)
    }

    fn request(&mut self, command: &Cmd) -> Result<Value, RedisError> {
        let socket = match &mut self.stream {
            Stream::Plain(socket) => socket,
            Stream::Secure(tls) => &mut tls.sock,
        };
        (socket.deadline, socket.room) = (Instant::now() + TIMEOUT, MAX_REPLY);
        match &mut self.stream {
            Stream::Plain(socket) => exchange(socket, &mut self.parser, command),
            Stream::Secure(tls) => exchange(tls, &mut self.parser, command),
        }
    }
}

impl MergeScript for RedisConnection {
    fn merge(&mut self, arguments: Vec<Vec<u8>>) -> Result<Value, RedisError> {
        let mut command = cmd("EVALSHA");
        self.request(command.arg(&self.script).arg(1).arg(self.head).arg(arguments))
    }
}

pub fn read<T: FromRedisValue>(reply: Value) -> Result<T, RedisError> {
    T::from_redis_value(reply).map_err(|_| RedisError::InvalidReply)
}

fn is_about_slots(message: &str) -> bool {
    ["same slot", "non local key"].iter().any(|words| message.contains(words))
}

fn exchange(
    stream: &mut (impl Read + Write),
    parser: &mut Parser,
    command: &Cmd,
) -> Result<Value, RedisError> {
    stream.write_all(&command.get_packed_command())?;
    stream.flush()?;
    match parser.parse_value(stream) {
        Ok(Value::ServerError(error)) if error.code() == "NOAUTH" => Err(RedisError::NoPassword),
        Ok(Value::ServerError(error)) => {
            let message = format!("{} {}", error.code(), error.details().unwrap_or_default());
            Err(RedisError::Refused(message.chars().take(MAX_ERROR_LENGTH).collect()))
        }
        Ok(value) => Ok(value),
        Err(error) if error.is_timeout() => Err(RedisError::Timeout),
        Err(error) if error.is_connection_dropped() => Err(RedisError::Closed),
        Err(error) if error.is_io_error() => Err(io::Error::other(error).into()),
        Err(_) => Err(RedisError::InvalidReply),
    }
}

impl From<io::Error> for RedisError {
    fn from(error: io::Error) -> Self {
        match (error.kind(), error.get_ref().and_then(|cause| cause.downcast_ref())) {
            (_, Some(rustls::Error::InvalidCertificate(why))) => Self::Certificate(why.clone()),
            (ErrorKind::WouldBlock | ErrorKind::TimedOut, _) => Self::Timeout,
            _ => Self::Broken(error),
        }
    }
}

impl Socket {
    fn time_left(&self) -> io::Result<Option<Duration>> {
        match self.deadline.saturating_duration_since(Instant::now()) {
            Duration::ZERO => Err(ErrorKind::TimedOut.into()),
            left => Ok(Some(left)),
        }
    }
}

impl Read for Socket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.tcp.set_read_timeout(self.time_left()?)?;
        let len = self.tcp.read(buffer)?;
        let too_long = || io::Error::other(format!("its reply is over {MAX_REPLY} bytes"));
        self.room = self.room.checked_sub(len).ok_or_else(too_long)?;
        Ok(len)
    }
}

impl Write for Socket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.tcp.set_write_timeout(self.time_left()?)?;
        self.tcp.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
