//! `run.json`: a run's description, and the checksums of its Parquet files once they exist.

use std::path::Path;

use record::RunInfo;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::error::{At, Error, Result, check_format};
use crate::records::Checksums;
use crate::{atomic, text};

pub const INFO: &str = "run.json";
const CHECKSUMS: &str = "crc32";

pub fn write(folder: &Path, info: &RunInfo, checksums: &Checksums) -> Result<()> {
    let (path, mut json) = (folder.join(INFO), json!(info));
    if !checksums.is_empty() {
        json[CHECKSUMS] = json!(checksums);
    }
    atomic::write(&path, format!("{json:#}\n").as_bytes()).at(&path, "cannot be written")
}

pub fn read(folder: &Path) -> Result<(RunInfo, Checksums)> {
    let location = folder.join(INFO);
    let json: Value = serde_json::from_str(&text::read(&location)?).at(&location, "is damaged")?;
    let format =
        json["format"].as_u64().ok_or_else(|| Error::new(&location, "does not describe a Tokometer run"))?;
    check_format(&location, format)?;
    let checksums = Option::deserialize(&json[CHECKSUMS]).at(&location, "is damaged")?;
    Ok((RunInfo::deserialize(&json).at(&location, "is damaged")?, checksums.unwrap_or_default()))
}
