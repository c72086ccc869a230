//! What is kept of one stage's requests as they are read.

use std::collections::BTreeMap;
use std::sync::Arc;

use record::{Exchange, RunInfo};

use super::blocks::BlockLog;
use super::reply_shape::ReplyShape;
use super::row::{NO_CLASS, Row};
use super::tally::Tally;
use super::token_checks::TokenChecks;
use crate::detail::{self, MAX_REQUEST_ROWS, RequestRow};
use crate::gap_histogram::GapHistogram;
use crate::session::SessionLog;
use crate::slo::class_indices;
use crate::spool::{Scratch, Spool};
use crate::tail::SlowestRequests;
use crate::{Metric, Slo};

/// Further classes get no figures of their own.
const MAX_CLASSES: usize = 256;

/// The measured requests of one stage, without their chunks.
#[derive(Default)]
pub(crate) struct StageAccumulator {
    pub rows: Spool<Row>,
    pub gaps: GapHistogram,
    pub sessions: SessionLog,
    pub blocks: BlockLog,
    pub slowest: SlowestRequests,
    pub tally: Tally,
    pub token_checks: TokenChecks,
    /// The estimated time spent on tokens that the server generated before each reply's first text, summed.
    pub held_back_ms: f64,
    /// The index of each class of the workload, by name.
    pub classes: BTreeMap<Arc<str>, u16>,
    /// A row for each request. It is emptied once the stage has too many to list.
    pub(super) request_rows: Vec<RequestRow>,
}

impl StageAccumulator {
    pub(super) fn new(info: &RunInfo, scratch: &Scratch) -> Self {
        Self {
            classes: Slo::of_run(info).map(|slo| class_indices(&slo.targets)).unwrap_or_default(),
            rows: Spool::new(scratch),
            sessions: SessionLog::new(scratch),
            blocks: BlockLog::new(scratch),
            ..Self::default()
        }
    }

    pub(super) fn add(&mut self, exchange: &Exchange) {
        let shape = ReplyShape::of(exchange);
        let class = exchange.request.plan.class.as_ref().map_or(NO_CLASS, |class| self.class_index(class));
        let row = Row::new(exchange, &shape, class);
        self.tally.add(exchange, &shape);
        self.token_checks.add(&exchange.request);
        self.sessions.add(&exchange.request, &row, &shape);
        self.blocks.add(&exchange.request, &row);
        if row.ok() {
            self.slowest.add(&exchange.request, &row);
            self.gaps.add_reply(exchange);
            // The first engine step makes one token, even with speculative decoding. Any more in the first chunk were
            // held back.
            let held_back = exchange.chunks.first().and_then(|first| first.tokens?.checked_sub(1));
            self.held_back_ms +=
                held_back.zip(row.value(Metric::Tpot)).map_or(0.0, |(n, tpot)| f64::from(n) * tpot);
        }
        if self.rows.len() < MAX_REQUEST_ROWS {
            self.request_rows.push(detail::request_row(&row, &exchange.request));
        } else {
            self.request_rows.clear();
        }
        self.rows.push(row);
    }

    fn class_index(&mut self, name: &Arc<str>) -> u16 {
        match (self.classes.get(name), self.classes.len()) {
            (Some(&known), _) => known,
            (None, MAX_CLASSES..) => NO_CLASS,
            (None, next) => *self.classes.entry(name.clone()).or_insert(next as u16),
        }
    }
}
