//! When each connection must next be looked at, so that no timer has to scan them all.

use std::collections::BTreeSet;

use record::Nanos;

/// At most one time for each connection.
#[derive(Default)]
pub(crate) struct Deadlines {
    by_time: BTreeSet<(Nanos, usize)>,
    by_connection: Vec<Option<Nanos>>,
}

impl Deadlines {
    /// Makes `connection` due at `time`, unless it is due sooner.
    pub fn set(&mut self, connection: usize, time: Nanos) {
        if self.by_connection.len() <= connection {
            self.by_connection.resize(connection + 1, None);
        }
        let known = &mut self.by_connection[connection];
        if known.is_none_or(|known| time < known) {
            known.replace(time).inspect(|&later| _ = self.by_time.remove(&(later, connection)));
            self.by_time.insert((time, connection));
        }
    }

    /// Takes out the connections that are due by `now`.
    pub fn take_due(&mut self, now: Nanos) -> Vec<usize> {
        let later = self.by_time.split_off(&(now, usize::MAX));
        let due = std::mem::replace(&mut self.by_time, later).into_iter().map(|(_, connection)| connection);
        due.inspect(|&connection| self.by_connection[connection] = None).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_connection_is_due_once_at_the_earliest_of_its_times() {
        let mut deadlines = Deadlines::default();
        for (connection, time) in [(3, 50), (1, 20), (3, 10), (1, 90), (2, 21)] {
            deadlines.set(connection, Nanos(time));
        }
        assert_eq!([20, 20, 99].map(|now| deadlines.take_due(Nanos(now))), [vec![3, 1], vec![], vec![2]]);
    }
}
