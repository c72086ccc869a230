//! A worker's connections: those in use, those standing ready, and those being opened ahead of need.

use std::io;

use mio::{Interest, Registry, Token};
use record::Nanos;

use crate::connection::Connection;
use crate::flight::Flight;
use crate::link::Link;

/// More handshakes at once would overflow a server's listen queue.
const OPENING_AT_ONCE: usize = 64;
/// After a connection that was opened ahead fails, none is for this long.
const BACK_OFF: Nanos = Nanos::from_millis(250);

#[derive(Default, Clone)]
struct Spares {
    /// The most recently used is last.
    idle: Vec<usize>,
    opening: Vec<usize>,
    not_before: Nanos,
}

pub(crate) struct Pool<'a> {
    links: &'a [Link],
    registry: Registry,
    connections: Vec<Option<Connection>>,
    vacant: Vec<usize>,
    /// Places vacated since the last poll, whose events may still be in its list.
    vacated: Vec<usize>,
    spares: Vec<Spares>,
    limit: usize,
    /// How long the latest set-up took.
    pub set_up: Nanos,
}

impl<'a> Pool<'a> {
    pub fn new(links: &'a [Link], registry: Registry, limit: usize) -> Self {
        let (connections, vacant, vacated, set_up) = Default::default();
        Self {
            links,
            registry,
            connections,
            vacant,
            vacated,
            spares: vec![Spares::default(); links.len()],
            limit,
            set_up,
        }
    }

    pub fn get(&mut self, place: usize) -> Option<&mut Connection> {
        self.connections.get_mut(place)?.as_mut()
    }

    /// Reads what the next reads of these connections will need, so that it is in the processor's cache.
    ///
    /// With many streams, a connection's state has left the cache by its next chunk. A system call between two
    /// misses makes each wait in full, while in these short loops they overlap. Each pass follows one more pointer.
    pub fn warm(&self, places: impl Iterator<Item = usize> + Clone) {
        let connections = || places.clone().filter_map(|place| self.connections.get(place)?.as_ref());
        let flights = || connections().filter_map(|connection| connection.flight.as_deref());
        connections().for_each(Connection::warm_fields);
        flights().for_each(Flight::warm_fields);
        flights().for_each(Flight::warm_buffers);
    }

    pub fn places(&self) -> std::ops::Range<usize> {
        0..self.connections.len()
    }

    pub fn before_poll(&mut self) {
        self.vacant.append(&mut self.vacated);
    }

    pub fn is_opening(&self) -> bool {
        self.spares.iter().any(|spares| !spares.opening.is_empty())
    }

    /// A connection for a request: an idle one, else one on its way, else a new one.
    pub fn take(&mut self, replica: usize, now: Nanos) -> io::Result<usize> {
        let spares = &mut self.spares[replica];
        spares.idle.pop().or_else(|| spares.opening.pop()).map_or_else(|| self.open(replica, now), Ok)
    }

    pub fn open(&mut self, replica: usize, now: Nanos) -> io::Result<usize> {
        if self.connections.len() - self.vacant.len() - self.vacated.len() >= self.limit {
            // The same error as the system's own limit gives, while files are left to save the results.
            return Err(io::Error::from_raw_os_error(24));
        }
        let mut connection = Connection::open(&self.links[replica], replica, now)?;
        let place = self.vacant.last().copied().unwrap_or(self.connections.len());
        let interest = Interest::READABLE | Interest::WRITABLE;
        self.registry.register(&mut connection.transport.socket, Token(place), interest)?;
        if self.vacant.pop().is_none() {
            self.connections.push(None);
        }
        self.connections[place] = Some(connection);
        Ok(place)
    }

    /// Opens connections until each replica has its part of `wanted` spare.
    pub fn open_ahead(&mut self, wanted: usize, now: Nanos) {
        for replica in 0..self.links.len() {
            while let spares = &self.spares[replica]
                && spares.idle.len() + spares.opening.len() < wanted.div_ceil(self.links.len())
                && spares.opening.len() < OPENING_AT_ONCE
                && spares.not_before <= now
            {
                match self.open(replica, now) {
                    Ok(place) => self.spares[replica].opening.push(place),
                    Err(_) => self.spares[replica].not_before = now + BACK_OFF,
                }
            }
        }
    }

    pub fn make_idle(&mut self, place: usize, now: Nanos) {
        let Some(connection) = self.get(place) else { return };
        connection.fall_idle(now);
        let replica = connection.replica;
        self.spares[replica].opening.retain(|&other| other != place);
        self.spares[replica].idle.push(place);
    }

    pub fn close(&mut self, place: usize, now: Nanos) {
        let Some(connection) = self.connections[place].take() else { return };
        let spares = &mut self.spares[connection.replica];
        spares.idle.retain(|&other| other != place);
        spares.opening.retain(|&other| other != place);
        if connection.is_setting_up() {
            spares.not_before = now + BACK_OFF;
        }
        self.vacated.push(place);
    }
}
