//! Loads the images that rows refer to: URLs, embedded data, and files beside the workload.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;
use session::Image;

use super::fields::member;
use super::raw_row::NamedValue;
use crate::image::inline;
use crate::rows::image_reference;

const MAX_IMAGE_BYTES: u64 = 64 << 20;

/// Loads images. A row gets a reference to an image file, so that rows that name one file share its bytes.
#[derive(Default)]
pub struct ImageLoader {
    /// Where paths start.
    pub folder: PathBuf,
    pub files: Vec<Image>,
    indexes: HashMap<PathBuf, usize>,
}

impl ImageLoader {
    pub fn get(&mut self, entry: NamedValue) -> Result<Image, String> {
        // Anthropic's form.
        if let Some(Value::String(data)) = member(entry.value, &["data"]) {
            return from_base64(entry, data);
        }
        let inner = member(entry.value, &["url", "bytes", "path"]).unwrap_or(entry.value);
        let Value::String(location) = inner else { return Err(entry.expected("an image's path or URL")) };
        if location.starts_with("http://") || location.starts_with("https://") {
            return Ok(Image::Url(location.clone()));
        }
        let error = |what| format!("{}: {:?} {what}", entry.name, record::excerpt(location, 60));
        if let Some((_, data)) = location.strip_prefix("data:").and_then(|rest| rest.split_once(";base64,")) {
            return from_base64(entry, data);
        }
        let path = self.folder.join(location.trim_start_matches("file://"));
        if !self.indexes.contains_key(&path) {
            self.files.push(read(&path).and_then(|bytes| embed(&bytes)).map_err(error)?);
            self.indexes.insert(path.clone(), self.files.len() - 1);
        }
        Ok(image_reference(self.indexes[&path]))
    }
}

pub fn from_base64(entry: NamedValue, data: &str) -> Result<Image, String> {
    let bytes = STANDARD.decode(data).map_err(|_| "is not valid base64".to_owned());
    bytes
        .and_then(|bytes| embed(&bytes))
        .map_err(|what| format!("{}: {:?} {what}", entry.name, record::excerpt(data, 60)))
}

fn read(path: &Path) -> Result<Vec<u8>, String> {
    let unreadable = |error| format!("cannot be read: {error}");
    let metadata = path.metadata().map_err(unreadable)?;
    if !metadata.is_file() || metadata.len() > MAX_IMAGE_BYTES {
        return Err(format!("is not a file of at most {} MiB", MAX_IMAGE_BYTES >> 20));
    }
    std::fs::read(path).map_err(unreadable)
}

/// Embeds `bytes` if their signature is that of an image, so that a dataset cannot make us send any other
/// file.
fn embed(bytes: &[u8]) -> Result<Image, String> {
    let media_type = match bytes {
        [0x89, b'P', b'N', b'G', ..] => "image/png",
        [0xff, 0xd8, 0xff, ..] => "image/jpeg",
        [b'G', b'I', b'F', b'8', ..] => "image/gif",
        _ if bytes.starts_with(b"RIFF") && bytes.get(8..12) == Some(b"WEBP") => "image/webp",
        _ => return Err("is not a PNG, JPEG, GIF or WebP image".into()),
    };
    Ok(inline(media_type, bytes))
}
