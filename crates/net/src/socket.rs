//! Non-blocking TCP sockets whose reads carry the kernel's time of arrival.

use std::io::{self, IoSliceMut};
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, AsRawFd};
use std::time::Duration;

use mio::net::TcpStream;
use nix::sys::socket::{self, MsgFlags, sockopt};
use socket2::{Domain, Socket, Type};

/// Starts a connection; the socket turns writable once it is made or has failed. Without `source`, the kernel
/// chooses the local address.
pub fn connect(address: SocketAddr, source: Option<IpAddr>) -> io::Result<TcpStream> {
    let stream =
        source.map_or_else(|| TcpStream::connect(address), |source| connect_from(source, address))?;
    configure_socket(&stream);
    Ok(stream)
}

fn connect_from(source: IpAddr, address: SocketAddr) -> io::Result<TcpStream> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_nonblocking(true)?;
    // A port that is chosen when binding could not be used for another destination too.
    #[cfg(target_os = "linux")]
    socket::setsockopt(&socket, sockopt::IpBindAddressNoPort, &true).ok();
    socket.bind(&SocketAddr::new(source, 0).into())?;
    match socket.connect(&address.into()) {
        Err(error) if error.raw_os_error() != Some(nix::libc::EINPROGRESS) => Err(error),
        _ => Ok(TcpStream::from_std(socket.into())),
    }
}

/// Whether the kernel has put all that was written on the wire. If not, the socket turns writable when it has.
///
/// A write returns as soon as its bytes are in the kernel's buffer, which holds megabytes. Other systems than Linux
/// do not tell the difference.
pub fn has_sent_all(socket: &impl AsFd) -> bool {
    #[cfg(target_os = "linux")]
    {
        use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
        let limit_unsent = |bytes| socket2::SockRef::from(socket).set_tcp_notsent_lowat(bytes);
        // With this limit, the socket is writable only while nothing is unsent.
        let is_waiting = limit_unsent(1).is_ok()
            && poll(&mut [PollFd::new(socket.as_fd(), PollFlags::POLLOUT)], PollTimeout::ZERO) == Ok(0);
        if is_waiting {
            return false;
        }
        limit_unsent(0).ok();
    }
    #[cfg(not(target_os = "linux"))]
    let _ = socket;
    true
}

/// Turns off Nagle's delay and asks for receive timestamps. A kernel may refuse either.
pub fn configure_socket(socket: &impl AsFd) {
    socket::setsockopt(socket, sockopt::TcpNoDelay, &true).ok();
    #[cfg(target_os = "linux")]
    socket::setsockopt(socket, sockopt::ReceiveTimestampns, &true).ok();
}

/// Chooses whether what arrives next is acknowledged at once, or after the kernel's usual delay of 40 ms.
///
/// A server that uses Nagle's algorithm holds its first token until its headers are acknowledged. Linux goes back to
/// delaying whenever a write follows a read, so this is needed after each write. Other systems have no such option.
pub fn set_quick_acks(socket: &impl AsFd, quick: bool) {
    #[cfg(target_os = "linux")]
    socket2::SockRef::from(socket).set_tcp_quickack(quick).ok();
    #[cfg(not(target_os = "linux"))]
    let _ = (socket, quick);
}

/// The result of one read.
#[derive(Debug, Clone, Copy)]
pub struct Received {
    /// Zero at the end of the stream.
    pub len: usize,
    /// When the kernel got the newest of these bytes, as time since 1970.
    pub stamp: Option<Duration>,
}

/// Reads sockets without allocating. A thread needs only one, for all its sockets.
pub struct TimestampedReader {
    /// The buffer for the control message that carries the timestamp.
    control: Vec<u8>,
}

impl Default for TimestampedReader {
    fn default() -> Self {
        Self { control: nix::cmsg_space!(nix::sys::time::TimeSpec) }
    }
}

impl TimestampedReader {
    /// Reads once into `buffer`, without blocking.
    pub fn read(&mut self, socket: &impl AsRawFd, buffer: &mut [u8]) -> io::Result<Received> {
        let mut slices = [IoSliceMut::new(buffer)];
        let message = socket::recvmsg::<()>(
            socket.as_raw_fd(),
            &mut slices,
            Some(&mut self.control),
            MsgFlags::empty(),
        )?;
        let stamp = message.cmsgs().ok().and_then(|mut controls| controls.find_map(receive_timestamp));
        Ok(Received { len: message.bytes, stamp })
    }
}

fn receive_timestamp(control: socket::ControlMessageOwned) -> Option<Duration> {
    match control {
        #[cfg(target_os = "linux")]
        socket::ControlMessageOwned::ScmTimestampns(time) if time.tv_sec() > 0 => Some(time.into()),
        _ => None,
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::io::Write;
    use std::thread::sleep;

    use super::*;
    use crate::Clock;

    #[test]
    fn bytes_in_the_kernels_buffer_are_not_sent_until_the_peer_takes_them() {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let source = IpAddr::from([127, 0, 0, 9]);
        let mut client = connect(listener.local_addr().unwrap(), Some(source)).unwrap();
        let (mut server, peer) = listener.accept().unwrap();
        assert!(peer.ip() == source && has_sent_all(&client));
        let written: usize = std::iter::from_fn(|| client.write(&[0; 1 << 16]).ok()).sum();
        assert!(!has_sent_all(&client));
        io::Read::read_exact(&mut server, &mut vec![0; written]).unwrap();
        assert!(has_sent_all(&client));
    }

    #[test]
    fn a_late_read_still_gives_the_time_of_arrival() {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let client = connect(listener.local_addr().unwrap(), None).unwrap();
        let (mut server, _) = listener.accept().unwrap();
        // The kernel enables timestamps asynchronously, some time after the option is set.
        sleep(Duration::from_millis(200));
        let clock = Clock::start();
        server.write_all(b"token").unwrap();
        let written = clock.now();
        sleep(Duration::from_millis(400));

        let received = TimestampedReader::default().read(&client, &mut [0; 16]).unwrap();
        assert_eq!(received.len, 5);
        assert!(received.stamp.unwrap() - clock.wall_offset() < written + Duration::from_millis(200));
    }
}
