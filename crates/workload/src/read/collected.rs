//! Holds the rows of a workload while it is read, and then joins its sessions and puts them in order.

use record::Nanos;
use serde::{Deserialize, Serialize};
use session::Image;

use super::error::ReadError;
use super::field_notices::FieldNotices;
use super::limits::check_memory;
use super::piece::{self, Piece, PlacedPiece, RowTime};
use super::sorter::Sorter;
use super::time_column::TimeScale;
use crate::facts::Facts;
use crate::row::{Origin, Row};
use crate::rows::Rows;
use crate::spool::{ReadBuffer, Spool};

/// The most bytes in the rows of one session. They are joined in memory.
const MAX_SESSION_BYTES: u64 = 4 << 30;
/// A step may take several rows, and a trace has spans that are no steps.
const MAX_SESSION_ROWS: usize = 200_000;

/// What precedes each row or piece in the spool.
#[derive(Serialize, Deserialize)]
struct Header {
    origin: Origin,
    time: RowTime,
    /// `None` for a whole row.
    session: Option<u64>,
}

/// The rows and pieces of a workload, in the order in which they were read.
#[derive(Default)]
pub struct Collected(Spool);

/// The first session that has a time, and the first that has none.
#[derive(Default, Clone, Copy)]
pub struct TimePresence {
    pub timed: Option<Origin>,
    pub untimed: Option<Origin>,
}

/// The sessions of a workload in the order of their times.
pub struct Ordered {
    pub rows: Rows,
    pub facts: Facts,
    pub presence: TimePresence,
    pub was_in_order: bool,
    /// From the first session to the last, before any was left out.
    pub span: Option<Nanos>,
}

/// What ordering the rows depends on.
pub struct Ordering<'a> {
    pub scale: Option<TimeScale>,
    /// Whether the rows' times count at all.
    pub has_times: bool,
    pub window: Option<(Nanos, Nanos)>,
    pub images: Vec<Image>,
    pub notices: &'a mut FieldNotices,
}

impl Collected {
    pub fn add_row(&mut self, time: RowTime, row: &Row) -> Result<(), ReadError> {
        self.0.push(&Header { origin: row.origin, time, session: None })?;
        Ok(self.0.push(row).map(drop)?)
    }

    pub fn add_piece(
        &mut self,
        origin: Origin,
        session: u64,
        time: RowTime,
        piece: &Piece,
    ) -> Result<(), ReadError> {
        self.0.push(&Header { origin, time, session: Some(session) })?;
        Ok(self.0.push(piece).map(drop)?)
    }

    pub fn into_order(self, ordering: Ordering) -> Result<Ordered, ReadError> {
        let Ordering { scale, has_times, window, images, notices } = ordering;
        let time_of = |time| match time {
            RowTime::Known(time) if has_times => Some(time),
            RowTime::InColumn(readings) => scale.map(|scale| scale.elapsed(readings)),
            _ => None,
        };
        let (mut spool, mut buffer) = (self.0, ReadBuffer::default());
        let (mut by_time, mut by_session, mut presence) =
            (Sorter::default(), Sorter::default(), TimePresence::default());
        let mut add_start = |origin, time: Option<Nanos>, position, row_offset| {
            if time.is_some() { &mut presence.timed } else { &mut presence.untimed }.get_or_insert(origin);
            by_time.push([time.unwrap_or_default().0 as u64, position, row_offset])
        };

        let (mut offset, end) = (0, spool.end());
        while offset < end {
            let (header, body): (Header, _) =
                (spool.record(offset, &mut buffer)?, spool.after(offset, &mut buffer)?);
            match header.session {
                Some(session) => by_session.push([session, offset, body])?,
                None => add_start(header.origin, time_of(header.time), offset, body)?,
            }
            offset = spool.after(body, &mut buffer)?;
        }

        let mut keys = by_session.into_sorted()?;
        while let Some([session, position, _]) = keys.peek() {
            let (mut pieces, mut bytes) = (Vec::new(), 0);
            while let Some([_, offset, body]) = keys.peek().filter(|key| key[0] == session) {
                keys.pop()?;
                let Header { origin, time, .. } = spool.record(offset, &mut buffer)?;
                bytes += spool.after(body, &mut buffer)? - body + size_of::<PlacedPiece>() as u64;
                check_session_size(origin, bytes, pieces.len())?;
                pieces.push(PlacedPiece {
                    origin,
                    time: time_of(time),
                    piece: spool.record(body, &mut buffer)?,
                });
            }
            let (start, row) = piece::join(pieces, notices)?;
            if !row.turns.is_empty() {
                add_start(row.origin, start, position, spool.push(&row)?)?;
            }
        }
        drop(keys);

        let is_timed = presence.timed.is_some() && presence.untimed.is_none();
        let mut facts = Facts::default();
        let (mut was_in_order, mut last_position, mut span) = (true, 0, None);
        let (mut first, mut first_kept) = (None, None);
        let mut rows = Rows::new(spool, images);
        let mut keys = by_time.into_sorted()?;
        while let Some([time, position, offset]) = keys.pop()? {
            was_in_order &= std::mem::replace(&mut last_position, position) <= position;
            span = is_timed.then(|| Nanos((time - *first.get_or_insert(time)) as i64));
            if span.zip(window).is_none_or(|(at, (from, to))| (from..to).contains(&at)) {
                facts.add(&rows.push(
                    span.map(|at| at - *first_kept.get_or_insert(at)),
                    offset,
                    &mut buffer,
                )?);
            }
        }
        rows.decode_if_few();
        Ok(Ordered { rows, facts, presence, was_in_order, span })
    }
}

/// Refuses a session before its rows fill the memory. `bytes` are those of its `pieces` and of one more.
fn check_session_size(origin: Origin, bytes: u64, pieces: usize) -> Result<(), ReadError> {
    let checked = match () {
        () if bytes > MAX_SESSION_BYTES || pieces >= MAX_SESSION_ROWS => Err(format!(
            "the rows of one session may number at most {MAX_SESSION_ROWS}, and hold at most {} GiB",
            MAX_SESSION_BYTES >> 30
        )),
        // As much again is enough for the rows until the next check.
        () if (pieces + 1).is_power_of_two() => check_memory(2 * bytes, "the rows of this session"),
        () => Ok(()),
    };
    checked.map_err(|what| ReadError::at(origin, what))
}
