//! A worker's connections: those in use, those standing ready, and those being opened ahead of need.

use std::io;

use mio::{Interest, Registry, Token};
use record::Nanos;

use crate::connection::Connection;
use crate::deadlines::Deadlines;
use crate::in_flight::InFlightRequest;
use crate::upstream::Upstream;

/// More handshakes at once would overflow a server's listen queue.
const MAX_HANDSHAKES: usize = 64;
/// After a connection fails to open, no spare one is opened for this long.
const REOPEN_DELAY: Nanos = Nanos::from_millis(250);

#[derive(Default, Clone)]
struct SpareConnections {
    /// The most recently used is last.
    idle: Vec<usize>,
    opening: Vec<usize>,
    not_before: Nanos,
}

pub(crate) struct Pool<'a> {
    upstreams: &'a [Upstream],
    registry: Registry,
    connections: Vec<Option<Connection>>,
    vacant: Vec<usize>,
    /// Indexes that were freed since the last poll. They are not reused yet, as that poll may still hold their events.
    vacated: Vec<usize>,
    spares: Vec<SpareConnections>,
    limit: usize,
    /// The worker's index, and the number of workers.
    worker: (usize, usize),
    pub deadlines: Deadlines,
    /// How long the latest connection took to open.
    pub connect_time: Nanos,
}

impl<'a> Pool<'a> {
    pub fn new(upstreams: &'a [Upstream], registry: Registry, limit: usize, worker: (usize, usize)) -> Self {
        let (connections, vacant, vacated, connect_time) = Default::default();
        Self {
            upstreams,
            registry,
            connections,
            vacant,
            vacated,
            spares: vec![SpareConnections::default(); upstreams.len()],
            limit,
            worker,
            deadlines: Deadlines::default(),
            connect_time,
        }
    }

    pub fn get(&mut self, index: usize) -> Option<&mut Connection> {
        self.connections.get_mut(index)?.as_mut()
    }

    /// Reads what the next reads of these connections will need, so that it is in the processor's cache.
    ///
    /// With many streams, a connection's state has left the cache by its next chunk. In these short loops the
    /// cache misses overlap, which they cannot across the system call of each read. Each pass follows one more pointer.
    pub fn prefetch(&self, indexes: impl Iterator<Item = usize> + Clone) {
        let connections = || indexes.clone().filter_map(|index| self.connections.get(index)?.as_ref());
        let requests = || connections().filter_map(|connection| connection.request.as_deref());
        connections().for_each(Connection::prefetch_fields);
        requests().for_each(InFlightRequest::prefetch_fields);
        requests().for_each(InFlightRequest::prefetch_buffers);
    }

    pub fn indexes(&self) -> std::ops::Range<usize> {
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
            // Fail as the system's limit on open files would (EMFILE), but early enough to leave files for the results.
            return Err(io::Error::from_raw_os_error(24));
        }
        let index = self.vacant.last().copied().unwrap_or(self.connections.len());
        let number = index * self.worker.1 + self.worker.0;
        let mut connection = Connection::open(&self.upstreams[replica], replica, number, now)?;
        self.deadlines.set(index, now);
        let interest = Interest::READABLE | Interest::WRITABLE;
        self.registry.register(&mut connection.transport.socket, Token(index), interest)?;
        if self.vacant.pop().is_none() {
            self.connections.push(None);
        }
        self.connections[index] = Some(connection);
        Ok(index)
    }

    /// Opens connections until each replica has its share of `wanted` spare ones.
    pub fn open_ahead(&mut self, wanted: usize, now: Nanos) {
        for replica in 0..self.upstreams.len() {
            while let spares = &self.spares[replica]
                && spares.idle.len() + spares.opening.len() < wanted.div_ceil(self.upstreams.len())
                && spares.opening.len() < MAX_HANDSHAKES
                && spares.not_before <= now
            {
                match self.open(replica, now) {
                    Ok(index) => self.spares[replica].opening.push(index),
                    Err(_) => self.spares[replica].not_before = now + REOPEN_DELAY,
                }
            }
        }
    }

    pub fn make_idle(&mut self, index: usize, now: Nanos) {
        let Some(connection) = self.get(index) else { return };
        connection.mark_idle(now);
        let replica = connection.replica;
        self.spares[replica].opening.retain(|&other| other != index);
        self.spares[replica].idle.push(index);
        self.deadlines.set(index, now);
    }

    pub fn close(&mut self, index: usize, now: Nanos) {
        let Some(connection) = self.connections[index].take() else { return };
        let spares = &mut self.spares[connection.replica];
        spares.idle.retain(|&other| other != index);
        spares.opening.retain(|&other| other != index);
        if connection.is_setting_up() {
            spares.not_before = now + REOPEN_DELAY;
        }
        self.vacated.push(index);
    }
}
