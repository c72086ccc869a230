//! The images that rows bring: addresses, embedded data, and files beside the workload.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;
use session::Image;

use super::fields::{Entry, member};
use crate::image::inline;

const MAX_IMAGE_BYTES: u64 = 64 << 20;

pub struct Pictures {
    folder: PathBuf,
    /// Rows that name one file share its bytes.
    loaded: HashMap<String, Image>,
}

impl Pictures {
    pub fn new(folder: &Path) -> Self {
        Self { folder: folder.into(), loaded: HashMap::new() }
    }

    pub fn get(&mut self, entry: Entry) -> Result<Image, String> {
        let inner = member(entry.value, &["url", "bytes", "path"]).unwrap_or(entry.value);
        let Value::String(place) = inner else { return Err(entry.expected("an image's path or URL")) };
        if place.starts_with("http://") || place.starts_with("https://") {
            return Ok(Image::Url(place.clone()));
        }
        let fault = |what| format!("{}: {:?} {what}", entry.name, record::excerpt(place, 60));
        if let Some((_, data)) = place.strip_prefix("data:").and_then(|rest| rest.split_once(";base64,")) {
            let bytes = STANDARD.decode(data).map_err(|_| fault("is not valid base64".into()))?;
            return picture(&bytes).map_err(fault);
        }
        if !self.loaded.contains_key(place) {
            let bytes = read(&self.folder.join(place.trim_start_matches("file://")));
            self.loaded.insert(place.clone(), bytes.and_then(|bytes| picture(&bytes)).map_err(fault)?);
        }
        Ok(self.loaded[place].clone())
    }
}

fn read(path: &Path) -> Result<Vec<u8>, String> {
    let unreadable = |error| format!("cannot be read: {error}");
    let about = path.metadata().map_err(unreadable)?;
    if !about.is_file() || about.len() > MAX_IMAGE_BYTES {
        return Err(format!("is not a file of at most {} MiB", MAX_IMAGE_BYTES >> 20));
    }
    std::fs::read(path).map_err(unreadable)
}

/// Goes by the content, so that a dataset cannot have any other file sent to the server.
fn picture(bytes: &[u8]) -> Result<Image, String> {
    let media_type = match bytes {
        [0x89, b'P', b'N', b'G', ..] => "image/png",
        [0xff, 0xd8, 0xff, ..] => "image/jpeg",
        [b'G', b'I', b'F', b'8', ..] => "image/gif",
        _ if bytes.starts_with(b"RIFF") && bytes.get(8..12) == Some(b"WEBP") => "image/webp",
        _ => return Err("is not a PNG, JPEG, GIF or WebP image".into()),
    };
    Ok(inline(media_type, bytes))
}
