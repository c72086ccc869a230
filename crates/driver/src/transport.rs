//! A socket with its proxy tunnel and TLS: plain bytes in and out, each read with its time of arrival.

use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::time::Duration;

use mio::net::TcpStream;
use net::{Clock, TimestampedReader};
use protocol::ReadTime;
use record::Nanos;
use rustls::ClientConnection;

use crate::upstream::Upstream;

const READ_BYTES: usize = 64 << 10;

/// A worker's one set of read buffers, and its view of the clock.
pub(crate) struct Reader {
    receiver: TimestampedReader,
    raw: Vec<u8>,
    plain: Vec<u8>,
    clock: Clock,
    wall_offset: Duration,
}

impl Reader {
    pub fn new(clock: Clock) -> Self {
        let (receiver, raw, plain) = (TimestampedReader::default(), vec![0; READ_BYTES], Vec::new());
        Self { receiver, raw, plain, clock, wall_offset: clock.wall_offset() }
    }

    /// Measures the wall clock's offset again. The kernel's timestamps are on that clock, which may be stepped.
    pub fn resync(&mut self) {
        self.wall_offset = self.clock.wall_offset();
    }

    /// A stamp outside `earliest..=now` cannot be true, so the current time is used instead.
    fn arrival(&self, stamp: Option<Duration>, earliest: Nanos) -> ReadTime {
        let now = Nanos::from(self.clock.now());
        let stamp = stamp.and_then(|stamp| stamp.checked_sub(self.wall_offset)).map(Nanos::from);
        match stamp.filter(|stamp| (earliest..=now).contains(stamp)) {
            Some(at) => {
                ReadTime { at, read_lag_us: Some(((now - at).0 / 1000).try_into().unwrap_or(u32::MAX)) }
            }
            None => ReadTime { at: now, read_lag_us: None },
        }
    }
}

/// The result of one read.
pub(crate) struct Input<'a> {
    pub bytes: &'a [u8],
    pub arrival: ReadTime,
    /// The buffer was filled, so the socket may hold more.
    pub full: bool,
    /// The peer has said that nothing follows.
    pub ended: bool,
}

pub(crate) struct Transport {
    pub socket: TcpStream,
    tls: Option<Box<ClientConnection>>,
    /// The proxy's answer so far, until the tunnel stands.
    tunnel: Option<Vec<u8>>,
    connected: bool,
    unsent: Vec<u8>,
    written: usize,
    quick_acks: bool,
}

impl Transport {
    /// `number` tells it from the other connections that are open at once.
    pub fn open(upstream: &Upstream, number: usize) -> io::Result<Self> {
        let (destination, source) = upstream.routes.of(number);
        let tls = upstream.tls.clone().map(|(config, name)| ClientConnection::new(config, name));
        let mut tls = tls.transpose().map_err(io::Error::other)?.map(Box::new);
        tls.iter_mut().for_each(|tls| tls.set_buffer_limit(None));
        Ok(Self {
            socket: net::connect(destination, source)?,
            tls,
            tunnel: upstream.tunnel.as_ref().map(|_| Vec::new()),
            connected: false,
            unsent: upstream.tunnel.clone().unwrap_or_default(),
            written: 0,
            quick_acks: upstream.quick_acks,
        })
    }

    /// Takes the set-up as far as it can go, and says whether it is complete.
    pub fn establish(&mut self) -> io::Result<bool> {
        match self.set_up() {
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::NotConnected) => {
                Ok(false)
            }
            other => other.map(|()| true),
        }
    }

    fn set_up(&mut self) -> io::Result<()> {
        if !self.connected {
            self.socket.take_error()?.map_or(Ok(()), Err)?;
            self.socket.peer_addr()?;
            self.connected = true;
        }
        self.flush()?;
        while let Some(answer) = &mut self.tunnel {
            let mut block = [0; 1024];
            let len = self.socket.read(&mut block)?;
            answer.extend_from_slice(&block[..len]);
            if len == 0 || answer.len() > READ_BYTES || memchr::memmem::find(answer, b"\r\n\r\n").is_some() {
                let answer = String::from_utf8_lossy(answer);
                let status = answer.lines().next().unwrap_or_default();
                if status.split(' ').nth(1) != Some("200") {
                    return Err(io::Error::other(format!(
                        "the proxy refused a tunnel: {}",
                        record::excerpt(status, 200)
                    )));
                }
                self.tunnel = None;
            }
        }
        if let Some(tls) = &mut self.tls {
            while tls.is_handshaking() {
                tls.complete_io(&mut self.socket)?;
            }
        }
        Ok(())
    }

    pub fn speaks_http2(&self) -> bool {
        self.tls.as_ref().is_some_and(|tls| tls.alpn_protocol() == Some(b"h2"))
    }

    /// Makes `bytes` ready for `flush`, so that encryption is done before the send is timed.
    pub fn queue(&mut self, bytes: &[u8]) -> io::Result<()> {
        let Some(tls) = &mut self.tls else {
            self.unsent.extend_from_slice(bytes);
            return Ok(());
        };
        tls.writer().write_all(bytes)?;
        while tls.wants_write() {
            tls.write_tls(&mut self.unsent)?;
        }
        Ok(())
    }

    /// Sends `slices` after anything that is queued, and returns what `now` gave just before the first write.
    ///
    /// Without TLS they are written from where they lie, and only what the socket does not take is copied.
    pub fn send<T>(
        &mut self,
        mut slices: &mut [IoSlice<'_>],
        now: impl FnOnce() -> T,
    ) -> (T, io::Result<()>) {
        if self.tls.is_some() || self.has_unsent() {
            let queued = self.queue(&slices.iter().map(|slice| &**slice).collect::<Vec<_>>().concat());
            return (now(), queued.and_then(|()| self.flush()));
        }
        let started = now();
        while !slices.is_empty() {
            match self.socket.write_vectored(slices) {
                Ok(len) => IoSlice::advance_slices(&mut slices, len),
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) => return (started, Err(error)),
            }
        }
        slices.iter().for_each(|slice| self.unsent.extend_from_slice(slice));
        net::set_quick_acks(&self.socket, self.quick_acks);
        (started, Ok(()))
    }

    /// Writes what the socket will take. After an error, the rest is dropped.
    pub fn flush(&mut self) -> io::Result<()> {
        let mut result = Ok(());
        while self.written < self.unsent.len() && result.is_ok() {
            match self.socket.write(&self.unsent[self.written..]) {
                Ok(len) => self.written += len,
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(()),
                Err(error) => result = Err(error),
            }
        }
        if self.written > 0 {
            net::set_quick_acks(&self.socket, self.quick_acks);
        }
        (self.unsent, self.written) = (Vec::new(), 0);
        result
    }

    pub fn has_unsent(&self) -> bool {
        !self.unsent.is_empty()
    }

    /// One read, or `None` if nothing is waiting. Nothing in it can have arrived before `earliest`.
    pub fn read<'a>(&mut self, reader: &'a mut Reader, earliest: Nanos) -> io::Result<Option<Input<'a>>> {
        let received = match reader.receiver.read(&self.socket, &mut reader.raw) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(None),
            other => other?,
        };
        let arrival = reader.arrival(received.stamp, earliest);
        let (mut raw, full) = (&reader.raw[..received.len], received.len == READ_BYTES);
        let mut ended = raw.is_empty();
        let Some(tls) = &mut self.tls else { return Ok(Some(Input { bytes: raw, arrival, full, ended })) };
        reader.plain.clear();
        while !raw.is_empty() && !ended {
            tls.read_tls(&mut raw)?;
            let state = tls.process_new_packets().map_err(io::Error::other)?;
            let start = reader.plain.len();
            reader.plain.resize(start + state.plaintext_bytes_to_read(), 0);
            tls.reader().read_exact(&mut reader.plain[start..])?;
            ended = state.peer_has_closed();
        }
        Ok(Some(Input { bytes: &reader.plain, arrival, full, ended }))
    }
}
