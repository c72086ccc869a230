//! The pairs of addresses over which one server is reached. Each pair has its own range of local ports.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpStream, UdpSocket};
use std::time::Duration;

const ADDRESS_TIMEOUT: Duration = Duration::from_secs(3);
/// Linux's default range of local ports, for a system that does not state its own.
const USUAL_PORTS: usize = 28_232;
/// All of 127.0.0.0/8 is local on Linux. This many of its addresses are used.
const LOOPBACK_SOURCES: u8 = 64;

#[derive(Debug, Clone)]
pub struct Routes {
    /// Never empty.
    destinations: Vec<SocketAddr>,
    /// The local addresses beside the one that the kernel chooses.
    other_sources: Vec<IpAddr>,
    ports: usize,
}

impl Routes {
    /// The routes to those of a name's `addresses` that answer. They are of one family, since an IPv4 and an IPv6
    /// address are usually the same machine.
    pub fn new(addresses: &[SocketAddr]) -> io::Result<Self> {
        let mut destinations = reachable(addresses)?;
        let first = destinations[0];
        destinations.retain(|address| address.is_ipv4() == first.is_ipv4());
        Ok(Self {
            destinations,
            other_sources: other_sources(first).unwrap_or_default(),
            ports: local_ports(),
        })
    }

    pub fn destinations(&self) -> &[SocketAddr] {
        &self.destinations
    }

    /// How many connections can be open at once.
    pub fn max_connections(&self) -> usize {
        self.ports * self.destinations.len() * (1 + self.other_sources.len())
    }

    /// The destination and the source of the connection with this `number`, among those that are open at once.
    ///
    /// Linux is slow to find a free port once half of the range is used, so the next source starts before that.
    pub fn of(&self, number: usize) -> (SocketAddr, Option<IpAddr>) {
        let count = self.destinations.len();
        let source = number / count / (self.ports / 3).max(1) % (1 + self.other_sources.len());
        (self.destinations[number % count], source.checked_sub(1).map(|other| self.other_sources[other]))
    }
}

/// `localhost` is often two addresses, of which the server listens on one.
fn reachable(addresses: &[SocketAddr]) -> io::Result<Vec<SocketAddr>> {
    if addresses.len() == 1 {
        return Ok(addresses.into());
    }
    let tries: Vec<_> = std::thread::scope(|scope| {
        let try_one = |&address| {
            scope.spawn(move || TcpStream::connect_timeout(&address, ADDRESS_TIMEOUT).map(|_| address))
        };
        addresses
            .iter()
            .map(try_one)
            .collect::<Vec<_>>()
            .into_iter()
            .filter_map(|thread| thread.join().ok())
            .collect()
    });
    let (mut found, mut last_error) = (Vec::new(), io::Error::other("the name has no address"));
    for result in tries {
        match result {
            Ok(address) if !found.contains(&address) => found.push(address),
            Ok(_) => {}
            Err(error) => last_error = error,
        }
    }
    if found.is_empty() { Err(last_error) } else { Ok(found) }
}

/// The further addresses of the interface that leads to `destination`.
fn other_sources(destination: SocketAddr) -> Option<Vec<IpAddr>> {
    if cfg!(target_os = "linux") && destination.is_ipv4() && destination.ip().is_loopback() {
        return Some((2..=LOOPBACK_SOURCES).map(|host| Ipv4Addr::new(127, 0, 0, host).into()).collect());
    }
    // Connecting a UDP socket sends nothing, and shows the kernel's choice.
    let any = if destination.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" };
    let chosen = UdpSocket::bind(any)
        .and_then(|socket| socket.connect(destination).and_then(|()| socket.local_addr()));
    let chosen = chosen.ok()?.ip();
    let address_of = |interface: nix::ifaddrs::InterfaceAddress| {
        let address = interface.address?;
        let ip = match chosen {
            IpAddr::V4(_) => IpAddr::from(address.as_sockaddr_in()?.ip()),
            IpAddr::V6(_) => {
                Some(address.as_sockaddr_in6()?.ip()).filter(|ip| !ip.is_unicast_link_local())?.into()
            }
        };
        // An alias of an interface is named like `eth0:1`.
        Some((interface.interface_name.split(':').next()?.to_owned(), ip))
    };
    let all: Vec<_> = nix::ifaddrs::getifaddrs().ok()?.filter_map(address_of).collect();
    let (interface, _) = all.iter().find(|(_, ip)| *ip == chosen)?;
    Some(all.iter().filter(|(name, ip)| name == interface && *ip != chosen).map(|(_, ip)| *ip).collect())
}

fn local_ports() -> usize {
    let stated = || {
        let range = std::fs::read_to_string("/proc/sys/net/ipv4/ip_local_port_range").ok()?;
        let (low, high) = range.trim().split_once(char::is_whitespace)?;
        (high.trim().parse::<usize>().ok()? + 1).checked_sub(low.parse().ok()?)
    };
    stated().unwrap_or(USUAL_PORTS)
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;
    use std::net::TcpListener;

    use super::*;

    #[test]
    fn every_address_that_answers_is_used() {
        let listeners = [(); 3].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let addresses = listeners.each_ref().map(|listener| listener.local_addr().unwrap());
        let [_first, closed, _last] = listeners;
        drop(closed);
        let routes = Routes::new(&addresses).unwrap();
        assert_eq!(
            [0, 1, 2].map(|number| routes.of(number)),
            [0, 2, 0].map(|index| (addresses[index], None))
        );
    }

    #[test]
    fn no_pair_of_addresses_gets_more_connections_than_it_has_ports() {
        let destinations = ["10.0.0.1:80", "10.0.0.2:80"].map(|address| address.parse().unwrap()).into();
        let routes = Routes {
            destinations,
            other_sources: vec![[10, 0, 1, 2].into(), [10, 0, 1, 3].into()],
            ports: 90,
        };
        let mut counts = HashMap::new();
        (0..routes.max_connections()).for_each(|number| *counts.entry(routes.of(number)).or_insert(0) += 1);
        assert!(counts.len() == 6 && counts.values().all(|&count| count == 90), "{counts:?}");
    }
}
