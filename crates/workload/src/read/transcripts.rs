//! Finds the reference text of each recording.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::error::ReadError;
use crate::Error;

/// A list for a million recordings fits.
const MAX_TEXT_BYTES: u64 = 256 << 20;

/// The texts that a folder's lists give, by their folder and the recording's name in lower case.
pub struct Transcripts(HashMap<(PathBuf, String), Arc<str>>);

impl Transcripts {
    /// Reads those of `files` that are lists: LibriSpeech's `*.trans.txt`, and `transcripts.txt`. Each line of one has
    /// a recording's name, and then its text.
    pub fn new(files: &[PathBuf]) -> Result<Self, Error> {
        let mut texts = HashMap::new();
        for file in files {
            let name = lower_case(file.file_name());
            if !name.ends_with(".trans.txt") && name != "transcripts.txt" {
                continue;
            }
            for line in read(file)?.split(['\n', '\r']) {
                if let Some((name, text)) =
                    line.trim().split_once(|c: char| c.is_whitespace() || "|,;".contains(c))
                {
                    let folder = file.parent().unwrap_or(file).to_owned();
                    texts.insert((folder, name.to_lowercase()), text.trim().into());
                }
            }
        }
        Ok(Self(texts))
    }

    /// The text of `NAME.txt` or `NAME.wav.txt` beside `recording`, or else that of a list beside it.
    pub fn of(&self, recording: &Path) -> Result<Option<Arc<str>>, Error> {
        let beside = ["txt", "TXT"]
            .map(|ending| [recording.with_extension(ending), recording.with_added_extension(ending)]);
        if let Some(file) = beside.as_flattened().iter().find(|file| file.is_file()) {
            return Ok(Some(read(file)?.trim().into()));
        }
        let folder = recording.parent().unwrap_or(recording);
        let mut names = [recording.file_stem(), recording.file_name()].into_iter().map(lower_case);
        Ok(names.find_map(|name| self.0.get(&(folder.to_owned(), name))).cloned())
    }
}

fn lower_case(name: Option<&std::ffi::OsStr>) -> String {
    name.unwrap_or_default().to_string_lossy().to_lowercase()
}

fn read(file: &Path) -> Result<String, Error> {
    let unreadable = |error| ReadError::unreadable(error).with_path(file, &[]);
    if file.metadata().map_err(unreadable)?.len() > MAX_TEXT_BYTES {
        return Err(Error::in_file(
            file,
            format!("reference texts may take at most {} MiB", MAX_TEXT_BYTES >> 20),
        ));
    }
    Ok(record::decode_text(std::fs::read(file).map_err(unreadable)?))
}
