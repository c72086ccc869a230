//! What could not be read from a journal, and how the user is told.

/// The parts of a journal that were left out.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Loss {
    /// The bytes at its end that a crash left: part of one entry, or zeros.
    pub torn_bytes: u64,
    /// The number of contiguous ranges of damaged bytes. Neighbouring frames that are damaged count as one.
    pub damaged_ranges: u64,
    pub damaged_bytes: u64,
    /// Frames with a correct checksum, but with a kind or an enum variant that this version does not know.
    pub unknown_entries: u64,
}

impl Loss {
    pub(super) fn add_damage(&mut self, bytes: u64) {
        self.damaged_ranges += u64::from(bytes > 0);
        self.damaged_bytes += bytes;
    }

    /// A sentence for each kind of loss that occurred.
    pub fn notices(self) -> Vec<String> {
        let mut notices = Vec::new();
        if self.damaged_ranges > 0 {
            notices.push(format!(
                "damaged in {}; the entries there ({}) are left out, and a request whose outcome was among \
                them counts as cancelled",
                counted(self.damaged_ranges, "place", "places"),
                counted(self.damaged_bytes, "byte", "bytes"),
            ));
        }
        if self.unknown_entries > 0 {
            let entries = counted(self.unknown_entries, "entry", "entries");
            notices.push(format!("left out {entries} that only a newer Tokometer can read"));
        }
        if self.torn_bytes > 0 {
            let bytes = counted(self.torn_bytes, "byte", "bytes");
            notices.push(format!("its end was cut short, and is left out ({bytes})"));
        }
        notices
    }
}

/// A count with its noun, such as "1 byte" or "2 bytes".
fn counted(count: u64, one: &str, many: &str) -> String {
    format!("{count} {}", if count == 1 { one } else { many })
}
