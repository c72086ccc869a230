//! Pictures for prompts: synthetic ones, and those that a file names.

use std::fmt;
use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use session::Image;

use crate::random::mix;

/// The most synthetic images in one prompt.
pub const MAX_IMAGES: u32 = 1000;
const LONGEST_SIDE: u32 = 8192;
const TILE: usize = 16;

/// In pixels.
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
        let side = |text: &str| text.trim().parse().ok().filter(|side| (1..=LONGEST_SIDE).contains(side));
        let size = side(width).zip(side(height)).map(|(width, height)| Self { width, height });
        size.ok_or_else(|| format!("expected a size such as 640x480, with sides from 1 to {LONGEST_SIDE}"))
    }
}

impl fmt::Display for ImageSize {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}x{}", self.width, self.height)
    }
}

/// A mosaic whose colours follow from `key`. Servers cache pictures by their pixels, so each needs its own.
pub(crate) fn synthetic(size: ImageSize, key: u64) -> Image {
    let (width, height) = (size.width as usize, size.height as usize);
    let mut pixels = Vec::with_capacity(width * height * 3);
    for top in (0..height).step_by(TILE) {
        let colour =
            |x: usize| mix(mix(key, top as u64), (x / TILE) as u64).to_le_bytes().into_iter().take(3);
        let line: Vec<u8> = (0..width).flat_map(colour).collect();
        (top..height.min(top + TILE)).for_each(|_| pixels.extend_from_slice(&line));
    }
    let mut bytes = Vec::new();
    let mut encoder = png::Encoder::new(&mut bytes, size.width, size.height);
    encoder.set_color(png::ColorType::Rgb);
    encoder.set_compression(png::Compression::Fastest);
    let written = encoder.write_header().and_then(|mut writer| writer.write_image_data(&pixels));
    written.expect("the size was checked, and memory takes any write");
    inline("image/png", &bytes)
}

pub(crate) fn inline(media_type: &str, bytes: &[u8]) -> Image {
    Image::Inline { media_type: media_type.into(), base64: STANDARD.encode(bytes).into() }
}
