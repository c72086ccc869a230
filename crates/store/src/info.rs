//! `run.json`: a run's description, and the checksums of its Parquet files once they exist.

use std::path::Path;

use record::RunInfo;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::error::{Context, Error, Result, check_format};
use crate::layout::RUN_INFO;
use crate::run_parquet::Checksums;
use crate::{atomic, text};

const CHECKSUMS_KEY: &str = "crc32";

pub fn write(folder: &Path, info: &RunInfo, checksums: &Checksums) -> Result<()> {
    let (path, mut json) = (folder.join(RUN_INFO), json!(info));
    if !checksums.is_empty() {
        json[CHECKSUMS_KEY] = json!(checksums);
    }
    atomic::write(&path, format!("{json:#}\n").as_bytes()).context(&path, "cannot be written")
}

/// The checksums are empty if the folder has not been sealed.
pub fn read(folder: &Path) -> Result<(RunInfo, Checksums)> {
    let location = folder.join(RUN_INFO);
    let json: Value = serde_json::from_str(&text::read(&location)?).context(&location, "is damaged")?;
    let format =
        json["format"].as_u64().ok_or_else(|| Error::new(&location, "does not describe a Tokometer run"))?;
    check_format(&location, format)?;
    let checksums = Option::deserialize(&json[CHECKSUMS_KEY]).context(&location, "is damaged")?;
    Ok((RunInfo::deserialize(&json).context(&location, "is damaged")?, checksums.unwrap_or_default()))
}
