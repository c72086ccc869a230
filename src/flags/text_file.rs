//! Reads a small file that stands for flags, or for the value of one.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, ensure};

const MAX_BYTES: u64 = 64 << 20;

pub fn read(path: &Path) -> anyhow::Result<String> {
    let (name, mut bytes) = (path.display(), Vec::new());
    let read = File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes));
    ensure!(
        read.with_context(|| name.to_string())? as u64 <= MAX_BYTES,
        "{name}: such a file is at most 64 MiB"
    );
    Ok(record::decode_text(bytes))
}
