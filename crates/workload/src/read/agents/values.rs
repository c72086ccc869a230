//! Reads the counts, pauses and moments that agent logs hold.

use record::Nanos;

use crate::MAX_TOKENS;
use crate::read::number::NumberParser;
use crate::read::raw_row::RawRow;
use crate::read::time_column::moment;
use crate::read::unit::Unit;

/// The number of tokens under `word`.
pub fn tokens(raw: &RawRow, word: &str) -> Result<Option<u32>, String> {
    raw.take_word(word).map(|entry| NumberParser::DECIMAL_POINT.count(entry, 0..=MAX_TOKENS)).transpose()
}

/// The same for a number that must be there. `name` is as the format spells it.
pub fn required_tokens(raw: &RawRow, name: &str) -> Result<u32, String> {
    NumberParser::DECIMAL_POINT.count(raw.require(name)?, 0..=MAX_TOKENS)
}

/// The time under `word`, in units that are each `unit_seconds` long.
pub fn pause(raw: &RawRow, word: &str, unit_seconds: f64) -> Result<Option<Nanos>, String> {
    raw.take_word(word).map(|entry| NumberParser::DECIMAL_POINT.pause(entry, unit_seconds)).transpose()
}

/// The date under `timestamp`.
pub fn timestamp(raw: &RawRow) -> Result<Nanos, String> {
    moment(raw.require("timestamp")?, Unit::Seconds)
}

/// A hash of the id under `word`; 0 without one.
pub fn id(raw: &RawRow, word: &str) -> u64 {
    raw.take_word(word).map_or(0, |entry| entry.id())
}
