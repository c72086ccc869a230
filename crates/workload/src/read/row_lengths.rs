//! Finds the longest row of a Parquet column from its repetition levels, without expanding their runs.
//!
//! Each value has a level, and level 0 starts a row. The levels are stored in Parquet's hybrid of run-length
//! encoding and bit packing.

/// The lengths of the rows in the pages seen so far. A row may span pages.
pub struct RowLengths {
    level_bits: usize,
    rows: u64,
    /// The values so far in the last row.
    current: u64,
    /// The index and the length of the longest row.
    longest: (u64, u64),
}

impl RowLengths {
    pub fn new(max_level: i16) -> Self {
        Self {
            level_bits: (i16::BITS - max_level.leading_zeros()) as usize,
            rows: 0,
            current: 0,
            longest: (0, 1),
        }
    }

    /// The index of the longest row, and its number of values, which is at least 1.
    pub fn longest(&self) -> (u64, u64) {
        self.longest
    }

    /// Reads the levels of a page of `values` values. `None` if they are cut short.
    pub fn add_page(&mut self, mut levels: &[u8], mut values: u64) -> Option<()> {
        while values > 0 {
            let header = read_varint(&mut levels)?;
            let is_run = header & 1 == 0;
            // Packed levels come in groups of eight, and the last group is padded.
            let count = if is_run { header >> 1 } else { (header >> 1) * 8 }.min(values);
            let bits = if is_run { self.level_bits } else { self.level_bits * count as usize };
            let bytes = levels.split_off(..bits.div_ceil(8))?;
            if is_run {
                self.add_run(bytes.iter().all(|&byte| byte == 0), count);
            } else {
                for start in (0..bits).step_by(self.level_bits) {
                    let is_zero =
                        (start..start + self.level_bits).all(|bit| bytes[bit / 8] >> (bit % 8) & 1 == 0);
                    self.add_run(is_zero, 1);
                }
            }
            values -= count;
        }
        Some(())
    }

    fn add_run(&mut self, starts_rows: bool, count: u64) {
        if starts_rows && count > 0 {
            (self.rows, self.current) = (self.rows + count, 1);
        } else {
            self.current += count;
        }
        if self.current > self.longest.1 {
            self.longest = (self.rows.saturating_sub(1), self.current);
        }
    }
}

/// Reads a number of up to five bytes, with seven bits in each and the lowest first.
fn read_varint(bytes: &mut &[u8]) -> Option<u64> {
    let last = bytes.iter().take(5).position(|byte| byte & 0x80 == 0)?;
    Some(bytes.split_off(..=last)?.iter().rev().fold(0, |number, byte| number << 7 | u64::from(byte & 0x7f)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_is_followed_through_packed_levels_runs_and_pages() {
        let mut lengths = RowLengths::new(1);
        // One packed group with the levels 0 1 1 0 0 1 1 1, and then a run of 300 ones.
        lengths.add_page(&[0x03, 0b1110_0110, 0xd8, 0x04, 1], 308).unwrap();
        assert_eq!(lengths.longest(), (2, 304));
        // The levels 1 1 0 1, and padding.
        lengths.add_page(&[0x03, 0b1111_1011], 4).unwrap();
        assert_eq!(lengths.longest(), (2, 306));
        assert_eq!(lengths.add_page(&[0x03], 4), None);
    }

    #[test]
    fn every_level_above_zero_continues_a_row() {
        let mut lengths = RowLengths::new(2);
        // The levels 0 0 2 1 2 0 1 0.
        lengths.add_page(&[0x03, 0b0110_0000, 0b0001_0010], 8).unwrap();
        assert_eq!(lengths.longest(), (1, 4));
    }
}
