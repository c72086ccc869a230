//! Describes a workload: its counts, lengths, rate over time and best possible prefix hit rate.

use std::collections::BTreeMap;
use std::fmt;

use record::Nanos;
use serde::Serialize;
use session::Message;

use crate::plan::{Plan, PlannedSession, PlannedTurn, Tools};
use crate::random::{hash_bytes, hash_u64};
use crate::recent::RecentMap;
use crate::row::SuppliedPrompt;
use crate::{StageSettings, Totals, Workload};

/// The most intervals in [`Profile::rate_over_time`].
const MAX_RATE_INTERVALS: usize = 12;
/// There are fewer intervals if they would average fewer starts than this.
const STARTS_PER_INTERVAL: usize = 4;
/// The rate over time is worked out from at most this many starts, evenly picked.
const MAX_SAMPLED_STARTS: usize = 1 << 20;
/// A histogram has doubling bins if its largest length is at least this many times its smallest.
const LOG_SCALE_RATIO: u32 = 32;
/// Otherwise it has about this many bins of equal width.
const LINEAR_BINS: u32 = 10;
/// The longest bar of a chart, in characters.
const BAR_WIDTH: f64 = 40.0;
/// The user's prompts are compared in blocks of about 16 tokens, as a paged KV cache would compare them.
const BLOCK_IDS: usize = 16;
const BLOCK_BYTES: usize = 64;

/// The description that `tokometer workload` prints.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Profile {
    pub workload: String,
    pub conversations: u64,
    pub requests: u64,
    /// With the history that later turns carry.
    pub input_tokens: Option<LengthStats>,
    pub output_tokens: Option<LengthStats>,
    /// Whether some lengths are estimated from text, because there is no tokenizer.
    pub estimated: bool,
    /// The share of input tokens that an unlimited prefix cache would serve, from 0 to 1.
    pub prefix_hit_rate: f64,
    /// From the first conversation's start to the last one's.
    pub span_s: Option<f64>,
    /// Conversations a second, in equal parts of the span.
    pub rate_over_time: Vec<f64>,
}

/// Summary statistics of a set of lengths.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct LengthStats {
    pub total: u64,
    pub mean: f64,
    pub deviation: f64,
    pub min: u32,
    pub p50: f64,
    pub p90: f64,
    pub p99: f64,
    pub max: u32,
    pub histogram: Vec<Bin>,
}

/// One bin of a histogram. Both ends are included.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Bin {
    pub from: u32,
    pub to: u32,
    pub count: usize,
}

/// How often each length occurs.
#[derive(Default)]
pub(crate) struct LengthCounts(BTreeMap<u32, u64>);

impl LengthCounts {
    pub fn add(&mut self, length: u32) {
        *self.0.entry(length).or_default() += 1;
    }

    /// The length at `rank` in rising order, from 0.
    fn at_rank(&self, rank: u64) -> u32 {
        let mut passed = 0;
        let found = self.0.iter().find(|(_, count)| {
            passed += **count;
            passed > rank
        });
        found.map_or(0, |(&length, _)| length)
    }
}

impl LengthStats {
    pub(crate) fn of(counts: &LengthCounts) -> Option<Self> {
        let lengths = &counts.0;
        let (&min, &max) = (lengths.first_key_value()?.0, lengths.last_key_value()?.0);
        let count = lengths.values().sum::<u64>() as f64;
        let total: u64 = lengths.iter().map(|(&length, count)| u64::from(length) * count).sum();
        let mean = total as f64 / count;
        let squares: f64 =
            lengths.iter().map(|(&length, &count)| (f64::from(length) - mean).powi(2) * count as f64).sum();
        let percentile = |share: f64| {
            let rank = share * (count - 1.0);
            let [low, high] = [rank.floor(), rank.ceil()].map(|rank| f64::from(counts.at_rank(rank as u64)));
            low + (high - low) * rank.fract()
        };
        let (mut histogram, mut from) = (Vec::new(), Some(min));
        while let Some(start) = from.filter(|&start| start <= max) {
            let to = match max / min.max(1) >= LOG_SCALE_RATIO {
                true => u32::MAX.checked_shr(start.leading_zeros()).unwrap_or(0),
                false => start.saturating_add((max - min) / LINEAR_BINS),
            };
            let count = lengths.range(start..=to).map(|(_, &count)| count as usize).sum();
            histogram.push(Bin { from: start, to: to.min(max), count });
            from = to.checked_add(1);
        }
        let [p50, p90, p99] = [0.5, 0.9, 0.99].map(percentile);
        Some(Self { total, mean, deviation: (squares / count).sqrt(), min, p50, p90, p99, max, histogram })
    }
}

impl Workload {
    /// Describes a stage; `None` if only the clock ends it.
    pub fn profile(&self, settings: &StageSettings) -> Option<Profile> {
        let (mut inputs, mut outputs) = (LengthCounts::default(), LengthCounts::default());
        let (mut times, mut starts_per_sample) = (Vec::new(), 1);
        let (mut totals, mut blocks, mut estimated) = (Totals::default(), RecentMap::default(), false);
        for planned in Some(Plan::new(self, settings.clone())).filter(Plan::is_finite)? {
            totals.add(&planned);
            times.extend(planned.due.filter(|_| planned.ordinal % starts_per_sample == 0));
            if times.len() > MAX_SAMPLED_STARTS {
                (times, starts_per_sample) = (times.into_iter().step_by(2).collect(), 2 * starts_per_sample);
            }
            for turn in planned.sent_turns() {
                if turn.extends.is_none() {
                    totals.shared_tokens += cached_user_tokens(&planned, turn, &mut blocks);
                }
                inputs.add(turn.history.saturating_add(turn.tokens()));
                turn.output.into_iter().for_each(|tokens| outputs.add(tokens));
                estimated |= turn
                    .prompts
                    .iter()
                    .any(|prompt| prompt.supplied_prompt.is_some() && !prompt.supplied_tokens_exact);
            }
        }
        Some(Profile {
            workload: self.description(),
            conversations: totals.conversations,
            requests: totals.requests,
            input_tokens: LengthStats::of(&inputs),
            output_tokens: LengthStats::of(&outputs),
            estimated,
            prefix_hit_rate: totals.shared_tokens as f64 / totals.input_tokens.max(1) as f64,
            span_s: totals.span.map(Nanos::secs),
            rate_over_time: rates(&times).into_iter().map(|rate| rate * starts_per_sample as f64).collect(),
        })
    }
}

/// How many leading tokens of the user's prompt an earlier prompt also had. The plan does not work this out,
/// because it means hashing all of the text. `seen` holds the hashes of the earlier prefixes.
fn cached_user_tokens(planned: &PlannedSession, turn: &PlannedTurn, seen: &mut RecentMap<bool>) -> u64 {
    let prompt = &turn.prompts[0];
    let tools = if let Some(Tools::Supplied(json)) = &turn.tools { Some(&**json) } else { None };
    let adapter = hash_bytes(0, planned.adapter.as_deref().unwrap_or_default().as_bytes());
    let mut prefix_hash =
        prompt.segments.iter().fold(adapter, |prefix_hash, segment| hash_u64(prefix_hash, segment.serial));
    let (mut hit, mut all) = (0u64, 0u64);
    let mut add_block = |hash: u64, size: usize| {
        prefix_hash = hash_u64(prefix_hash, hash);
        hit += if seen.has_seen(prefix_hash) { size as u64 } else { 0 };
        all += size as u64;
    };
    match &prompt.supplied_prompt {
        Some(SuppliedPrompt::Ids(ids)) => {
            for block in ids.chunks(BLOCK_IDS) {
                add_block(block.iter().fold(0, |hash, &id| hash_u64(hash, id.into())), block.len());
            }
        }
        Some(SuppliedPrompt::Text(text)) => {
            let texts = tools.into_iter().chain(text.messages.iter().flat_map(Message::texts));
            for block in texts.flat_map(|text| text.as_bytes().chunks(BLOCK_BYTES)) {
                add_block(hash_bytes(0, block), block.len());
            }
        }
        None => {}
    }
    hit * (u64::from(prompt.supplied_tokens) + tools.map_or(0, |_| turn.tool_tokens.into())) / all.max(1)
}

/// Starts per second, in equal intervals up to the last of `times`.
fn rates(times: &[Nanos]) -> Vec<f64> {
    let Some(span) = times.last().map(|last| last.secs()).filter(|&span| span > 0.0) else {
        return Vec::new();
    };
    let intervals = MAX_RATE_INTERVALS.min(times.len().div_ceil(STARTS_PER_INTERVAL));
    let mut rates = vec![0.0; intervals];
    for time in times {
        rates[((time.secs() / span * intervals as f64) as usize).min(intervals - 1)] +=
            intervals as f64 / span;
    }
    rates
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "Workload         {}", record::printable(&self.workload))?;
        write!(f, "Requests         {}", self.requests)?;
        if self.conversations < self.requests {
            write!(f, " in {} sessions", self.conversations)?;
        }
        match self.span_s {
            Some(span) if span > 0.0 => {
                let rate = (self.conversations - 1) as f64 / span;
                writeln!(f, "\nTimes            {span:.3} s, at {rate:.2} a second")?;
            }
            Some(_) => writeln!(f, "\nTimes            all at once")?,
            None => writeln!(f, "\nTimes            none")?,
        }
        writeln!(f, "Prefix hit rate  {:.1}% at best", self.prefix_hit_rate * 100.0)?;
        if self.estimated {
            writeln!(f, "Token counts     estimated; --tokenizer counts them")?;
        }
        for (title, stats) in [("Input", &self.input_tokens), ("Output", &self.output_tokens)] {
            let Some(LengthStats { total, mean, min, p50, p90, p99, max, histogram, .. }) = stats else {
                continue;
            };
            writeln!(f, "\n{title} tokens: {total} in all")?;
            writeln!(f, "  mean {mean:.1}, min {min}, p50 {p50:.0}, p90 {p90:.0}, p99 {p99:.0}, max {max}")?;
            if min < max {
                let label = |bin: &Bin| {
                    if bin.from < bin.to { format!("{}..{}", bin.from, bin.to) } else { bin.to.to_string() }
                };
                bars(f, histogram.iter().map(|bin| (label(bin), bin.count as f64)).collect(), 0)?;
            }
        }
        if let (Some(span), intervals @ 2..) = (self.span_s, self.rate_over_time.len()) {
            writeln!(f, "\nStarts a second")?;
            let label = |interval: usize| format!("from {:.1} s", span * interval as f64 / intervals as f64);
            bars(
                f,
                self.rate_over_time
                    .iter()
                    .enumerate()
                    .map(|(interval, &rate)| (label(interval), rate))
                    .collect(),
                2,
            )?;
        }
        Ok(())
    }
}

/// Draws a bar chart with one labelled bar on each line.
fn bars(f: &mut fmt::Formatter<'_>, rows: Vec<(String, f64)>, decimals: usize) -> fmt::Result {
    let max = rows.iter().map(|row| row.1).fold(f64::MIN_POSITIVE, f64::max);
    rows.iter().try_for_each(|(label, value)| {
        let bar = "█".repeat((value / max * BAR_WIDTH).ceil() as usize);
        writeln!(f, "{}", format!("{label:>17} {value:>9.decimals$} {bar}").trim_end())
    })
}
