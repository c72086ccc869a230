//! Images for prompts: generates synthetic ones, and encodes image bytes for a request.

use std::fmt;
use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use session::Image;

use crate::random::hash_u64;

/// The most synthetic images in one prompt.
pub const MAX_IMAGES: u32 = 1000;
/// The largest width or height, in pixels.
const MAX_SIDE: u32 = 8192;
/// A synthetic image is made of single-colour squares with sides of this many pixels.
const TILE_SIDE: usize = 16;

/// The size of a synthetic image, in pixels.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ImageSize {
    width: u32,
    height: u32,
}

impl ImageSize {
    pub(crate) fn pixels(self) -> u64 {
        u64::from(self.width) * u64::from(self.height)
    }
}

record::serde_as_text!(ImageSize);

impl Default for ImageSize {
    fn default() -> Self {
        Self { width: 512, height: 512 }
    }
}

impl FromStr for ImageSize {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (width, height) = text.split_once(['x', 'X', '×']).unwrap_or((text, text));
        let side = |text: &str| text.trim().parse().ok().filter(|side| (1..=MAX_SIDE).contains(side));
        let size = side(width).zip(side(height)).map(|(width, height)| Self { width, height });
        size.ok_or_else(|| format!("expected a size such as 640x480, with sides from 1 to {MAX_SIDE}"))
    }
}

impl fmt::Display for ImageSize {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}x{}", self.width, self.height)
    }
}

/// A PNG of coloured tiles, determined by `key`. Servers cache images by content, so each needs its own key.
pub(crate) fn synthetic(size: ImageSize, key: u64) -> Image {
    let (width, height) = (size.width as usize, size.height as usize);
    let mut pixels = Vec::with_capacity(width * height * 3);
    for top in (0..height).step_by(TILE_SIDE) {
        let colour = |x: usize| {
            hash_u64(hash_u64(key, top as u64), (x / TILE_SIDE) as u64).to_le_bytes().into_iter().take(3)
        };
        let line: Vec<u8> = (0..width).flat_map(colour).collect();
        (top..height.min(top + TILE_SIDE)).for_each(|_| pixels.extend_from_slice(&line));
    }
    let mut bytes = Vec::new();
    let mut encoder = png::Encoder::new(&mut bytes, size.width, size.height);
    encoder.set_color(png::ColorType::Rgb);
    encoder.set_compression(png::Compression::Fastest);
    let written = encoder.write_header().and_then(|mut writer| writer.write_image_data(&pixels));
    written.expect("the size was checked, and writing to memory cannot fail");
    inline("image/png", &bytes)
}

/// An image that is embedded in the request as base64.
pub(crate) fn inline(media_type: &str, bytes: &[u8]) -> Image {
    Image::Inline { media_type: media_type.into(), base64: STANDARD.encode(bytes).into() }
}
