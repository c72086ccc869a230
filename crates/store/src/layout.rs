//! The names of the files in a run folder, and of the folders of a run's shards.

use std::path::{Path, PathBuf};

use record::Shard;

/// The name of a run's summary.
pub const SUMMARY: &str = "summary.json";
/// The name of a run's HTML report.
pub const REPORT: &str = "report.html";
pub const RUN_INFO: &str = "run.json";
pub const JOURNAL: &str = "journal.bin";
/// The folder of a long run's later journal segments, and of the Parquet parts that replace them.
pub const SEGMENTS: &str = "journal.segments";
/// The copy of a damaged journal that is kept when its folder is sealed.
pub const DAMAGED_JOURNAL: &str = "journal.damaged";

pub const REQUESTS: &str = "requests.parquet";
pub const CHUNKS: &str = "chunks.parquet";
pub const SERVER: &str = "server.parquet";
pub const TIMINGS: &str = "timings.parquet";
pub const TEXTS: &str = "texts.parquet";
pub const PARQUET_FILES: [&str; 4] = [REQUESTS, CHUNKS, SERVER, TIMINGS];

/// Every file of a finished run, in the order of upload. `run.json` is last, so in S3 its presence means that the
/// rest has arrived.
pub fn finished_files() -> impl Iterator<Item = &'static str> {
    PARQUET_FILES.into_iter().chain([SUMMARY, REPORT, RUN_INFO])
}

/// The log of the server that a run started for an arm. `arm` counts from 0, and the name from 1.
pub fn server_log(arm: usize) -> String {
    format!("server-{}.log", arm + 1)
}

/// Whether a run writes a file of this name.
pub fn is_run_file(name: &str) -> bool {
    name == JOURNAL || finished_files().any(|file| file == name)
}

/// The file of a journal segment in the run `folder`.
pub fn segment(folder: &Path, index: usize) -> PathBuf {
    if index == 0 { folder.join(JOURNAL) } else { part(folder, index).with_extension("bin") }
}

/// The index of the segment that has this name in `SEGMENTS`.
pub fn parse_segment(name: &str) -> Option<usize> {
    name.strip_suffix(".bin")?.parse().ok()
}

/// The folder of the Parquet files that replace a segment.
pub fn part(folder: &Path, index: usize) -> PathBuf {
    folder.join(SEGMENTS).join(format!("{index:06}"))
}

/// The file that says which segments have been replaced.
pub fn checkpoint(folder: &Path) -> PathBuf {
    folder.join(SEGMENTS).join("checkpoint")
}

/// The name of the folder that a shard writes inside the run's location.
pub fn shard_folder(shard: Shard) -> String {
    format!("shard-{}-of-{}", shard.index, shard.count)
}

/// The inverse of `shard_folder`.
pub fn parse_shard_folder(name: &str) -> Option<Shard> {
    let (index, count) = name.strip_prefix("shard-")?.split_once("-of-")?;
    Some(Shard { index: index.parse().ok()?, count: count.parse().ok()? })
        .filter(|shard| shard.index < shard.count)
}
