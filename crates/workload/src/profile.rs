//! Describes a workload: its counts, lengths, rate over time and best possible prefix hit rate.

use std::collections::HashSet;
use std::fmt;

use record::Nanos;
use serde::Serialize;

use crate::plan::{Draft, Plan};
use crate::random::{mix, mix_bytes};
use crate::row::Given;
use crate::{Settings, Totals, Workload};

const RATE_STEPS: usize = 12;
const BAR_WIDTH: f64 = 40.0;
/// The user's own prompts are compared in blocks of about 16 tokens, as paged caches do.
const BLOCK_IDS: usize = 16;
const BLOCK_BYTES: usize = 64;

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Profile {
    pub workload: String,
    pub conversations: u64,
    pub requests: u64,
    /// With the history that later turns carry.
    pub input_tokens: Option<Spread>,
    pub output_tokens: Option<Spread>,
    /// Whether some lengths are guessed from text, for want of a tokenizer.
    pub estimated: bool,
    /// The share of input tokens that a cache without bounds would hold, from 0 to 1.
    pub prefix_hit_rate: f64,
    /// From the first conversation's start to the last one's.
    pub span_s: Option<f64>,
    /// Conversations a second, in equal parts of the span.
    pub rate_over_time: Vec<f64>,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Spread {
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

/// Both ends are included.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Bin {
    pub from: u32,
    pub to: u32,
    pub count: usize,
}

impl Spread {
    pub(crate) fn of(mut lengths: Vec<u32>) -> Option<Self> {
        lengths.sort_unstable();
        let (&min, &max, count) = (lengths.first()?, lengths.last()?, lengths.len() as f64);
        let total: u64 = lengths.iter().map(|&length| u64::from(length)).sum();
        let mean = total as f64 / count;
        let squares: f64 = lengths.iter().map(|&length| (f64::from(length) - mean).powi(2)).sum();
        let percentile = |share: f64| {
            let rank = share * (count - 1.0);
            let [low, high] = [rank.floor(), rank.ceil()].map(|place| f64::from(lengths[place as usize]));
            low + (high - low) * rank.fract()
        };
        // Bins double where the lengths span a wide range, and are even where they do not.
        let (mut histogram, mut from) = (Vec::new(), Some(min));
        while let Some(start) = from.filter(|&start| start <= max) {
            let to = match max / min.max(1) >= 32 {
                true => u32::MAX.checked_shr(start.leading_zeros()).unwrap_or(0),
                false => start.saturating_add((max - min) / 10),
            };
            let count = lengths.partition_point(|&it| it <= to) - lengths.partition_point(|&it| it < start);
            histogram.push(Bin { from: start, to: to.min(max), count });
            from = to.checked_add(1);
        }
        let [p50, p90, p99] = [0.5, 0.9, 0.99].map(percentile);
        Some(Self { total, mean, deviation: (squares / count).sqrt(), min, p50, p90, p99, max, histogram })
    }
}

impl Workload {
    /// Describes a stage; `None` if only the clock ends it.
    pub fn profile(&self, settings: &Settings) -> Option<Profile> {
        let (mut inputs, mut outputs, mut times) = (Vec::new(), Vec::new(), Vec::new());
        let (mut totals, mut blocks, mut estimated) = (Totals::default(), HashSet::new(), false);
        for draft in Some(Plan::new(self, settings.clone())).filter(Plan::is_finite)? {
            totals.add(&draft);
            totals.shared_tokens += sent_before(&draft, &mut blocks);
            times.extend(draft.due);
            for turn in &draft.turns {
                inputs.push(turn.history.saturating_add(turn.tokens()));
                outputs.extend(turn.output);
                estimated |= turn.items.iter().any(|item| item.given.is_some() && !item.given_counted);
            }
        }
        Some(Profile {
            workload: self.description(),
            conversations: totals.conversations,
            requests: totals.requests,
            input_tokens: Spread::of(inputs),
            output_tokens: Spread::of(outputs),
            estimated,
            prefix_hit_rate: totals.shared_tokens as f64 / totals.input_tokens.max(1) as f64,
            span_s: totals.span.map(Nanos::secs),
            rate_over_time: rates(&times),
        })
    }
}

/// The tokens at the start of the user's own prompt that an earlier one has too. The plan leaves this unknown.
fn sent_before(draft: &Draft, seen: &mut HashSet<u64>) -> u64 {
    let item = &draft.turns[0].items[0];
    let adapter = mix_bytes(0, draft.adapter.as_deref().unwrap_or_default().as_bytes());
    let mut chain = item.parts.iter().fold(adapter, |chain, part| mix(chain, part.serial));
    let (mut hit, mut all) = (0u64, 0u64);
    let mut enter = |hash: u64, size: usize| {
        chain = mix(chain, hash);
        hit += if seen.insert(chain) { 0 } else { size as u64 };
        all += size as u64;
    };
    match &item.given {
        Some(Given::Ids(ids)) => {
            for block in ids.chunks(BLOCK_IDS) {
                enter(block.iter().fold(0, |hash, &id| mix(hash, id.into())), block.len());
            }
        }
        Some(Given::Text(text)) => {
            for block in text.messages.iter().flat_map(|message| message.text.as_bytes().chunks(BLOCK_BYTES))
            {
                enter(mix_bytes(0, block), block.len());
            }
        }
        None => {}
    }
    hit * u64::from(item.given_tokens) / all.max(1)
}

fn rates(times: &[Nanos]) -> Vec<f64> {
    let Some(span) = times.last().map(|last| last.secs()).filter(|&span| span > 0.0) else {
        return Vec::new();
    };
    let steps = RATE_STEPS.min(times.len().div_ceil(4));
    let mut rates = vec![0.0; steps];
    for time in times {
        rates[((time.secs() / span * steps as f64) as usize).min(steps - 1)] += steps as f64 / span;
    }
    rates
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "Workload         {}", record::printable(&self.workload))?;
        write!(f, "Requests         {}", self.requests)?;
        if self.conversations < self.requests {
            write!(f, " in {} conversations", self.conversations)?;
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
        for (title, spread) in [("Input", &self.input_tokens), ("Output", &self.output_tokens)] {
            let Some(Spread { total, mean, min, p50, p90, p99, max, histogram, .. }) = spread else {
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
        if let (Some(span), steps @ 2..) = (self.span_s, self.rate_over_time.len()) {
            writeln!(f, "\nStarts a second")?;
            let label = |step: usize| format!("from {:.1} s", span * step as f64 / steps as f64);
            bars(
                f,
                self.rate_over_time.iter().enumerate().map(|(step, &rate)| (label(step), rate)).collect(),
                2,
            )?;
        }
        Ok(())
    }
}

fn bars(f: &mut fmt::Formatter<'_>, rows: Vec<(String, f64)>, decimals: usize) -> fmt::Result {
    let most = rows.iter().map(|row| row.1).fold(f64::MIN_POSITIVE, f64::max);
    rows.iter().try_for_each(|(label, value)| {
        let bar = "█".repeat((value / most * BAR_WIDTH).ceil() as usize);
        writeln!(f, "{}", format!("{label:>17} {value:>9.decimals$} {bar}").trim_end())
    })
}
