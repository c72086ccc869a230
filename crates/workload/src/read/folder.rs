//! Picks the files of a folder that make up a workload.

use std::path::{Path, PathBuf};

use super::content::{self, FileContent, extension};
use super::error::ReadError;
use super::private_logs;

/// Only the files of the first of these kinds that a folder has are read. The others are mostly notes and indexes.
pub const KINDS: [&[&str]; 4] = [&["jsonl", "ndjson"], &["parquet"], &["json"], &["csv", "tsv"]];
const MAX_FILES: usize = 1_000_000;

/// The files under `folder` in the order of their paths, and the links and other entries that are not to be read.
pub fn list(folder: &Path) -> Result<(Vec<PathBuf>, Vec<PathBuf>), ReadError> {
    let (mut found, mut links, mut unvisited) = (Vec::new(), Vec::new(), vec![folder.to_owned()]);
    while let Some(folder) = unvisited.pop() {
        let unreadable =
            |error| ReadError::in_file(format!("{} cannot be listed: {error}", folder.display()));
        for entry in folder.read_dir().map_err(unreadable)? {
            let entry = entry.map_err(unreadable)?;
            let kind = entry.file_type().map_err(unreadable)?;
            match () {
                () if entry.file_name().as_encoded_bytes().starts_with(b".") => {}
                // Claude Code keeps its tools' output here.
                () if entry.file_name() == "tool-results" => links.push(entry.path()),
                () if kind.is_dir() => unvisited.push(entry.path()),
                () if kind.is_file() => found.push(entry.path()),
                // A link could lead out of the folder, and a pipe could block for ever.
                () => links.push(entry.path()),
            }
            if found.len() + links.len() > MAX_FILES {
                return Err(ReadError::in_file(format!("a folder may hold at most {MAX_FILES} files")));
            }
        }
    }
    found.sort();
    Ok((found, links))
}

/// The files to read, in the order of their paths, and a notice for those that are left out.
pub fn files(folder: &Path) -> Result<(Vec<PathBuf>, Option<String>), ReadError> {
    let (found, mut links) = list(folder)?;
    let is_of = |kind: &[&str], file: &Path| kind.contains(&&*extension(file));
    let kind =
        KINDS.into_iter().find(|kind| found.iter().any(|file| is_of(kind, file))).ok_or_else(|| {
            let links = if links.is_empty() { "" } else { "; links are not followed" };
            ReadError::in_file(format!("the folder holds no JSONL, Parquet, JSON or CSV files{links}"))
        })?;
    // Beside an agent's logs lie its prompt history and its tools' output, which must never be sent.
    let has_private_logs = found.iter().any(|file| is_of(KINDS[0], file) && is_private_log(file));
    let (files, mut others): (Vec<_>, Vec<_>) =
        found.into_iter().partition(|file| is_of(kind, file) && (!has_private_logs || is_private_log(file)));
    others.append(&mut links);
    let notice = others.first().map(|first| {
        let first = first.strip_prefix(folder).unwrap_or(first).display();
        format!(
            "{} files are read. Links and files of other kinds are not: {} of them, such as {first}.",
            files.len(),
            others.len()
        )
    });
    Ok((files, notice))
}

fn is_private_log(file: &Path) -> bool {
    let Ok((FileContent::Text(mut text), _)) = content::open(file) else { return false };
    text.head().is_ok_and(|head| private_logs::format_of(head).is_some())
}
