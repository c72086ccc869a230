//! A workload's rows in their order, and the cursor that reads them.

use std::io;
use std::sync::Arc;

use record::Nanos;
use session::Image;

use crate::row::Row;
use crate::spool::{ReadBuffer, Spool};

/// The most rows that are kept decoded. Those are tokenized only once, however often they repeat.
const MAX_DECODED_ROWS: u64 = 20_000;
/// An entry of the index: a row's time and its offset.
const ENTRY_BYTES: u64 = 16;
const NO_TIME: i64 = -1;

/// Rows in the order of their times, which start at zero.
#[derive(Default)]
pub struct Rows {
    records: Spool,
    index: Spool,
    /// The image files that rows name. Each is held once.
    images: Vec<Image>,
    /// All rows if they are few, and otherwise none.
    decoded: Vec<Arc<Row>>,
}

/// One reader's position in [`Rows`].
#[derive(Default)]
pub struct Cursor {
    records: ReadBuffer,
    index: ReadBuffer,
}

impl Rows {
    /// The one row that synthetic text and a fixed prompt repeat.
    pub fn single(row: Row) -> Self {
        let mut rows = Self { decoded: vec![Arc::new(row)], ..Self::default() };
        rows.add_entry(None, 0).expect("one entry stays in memory");
        rows
    }

    /// No rows yet. [`push`](Self::push) picks them from `records`.
    pub fn new(records: Spool, images: Vec<Image>) -> Self {
        Self { records, images, ..Self::default() }
    }

    /// Makes the record at `offset` the next row, and returns it as it is stored.
    pub fn push(&mut self, at: Option<Nanos>, offset: u64, buffer: &mut ReadBuffer) -> io::Result<Row> {
        self.add_entry(at, offset)?;
        self.records.record(offset, buffer)
    }

    fn add_entry(&mut self, at: Option<Nanos>, offset: u64) -> io::Result<()> {
        let entry = [at.map_or(NO_TIME, |at| at.0).to_le_bytes(), offset.to_le_bytes()];
        self.index.push_bytes(entry.as_flattened()).map(drop)
    }

    /// Decodes all rows now, if they are few.
    pub fn decode_if_few(&mut self) {
        if self.records.is_in_memory() && self.count() <= MAX_DECODED_ROWS {
            let mut cursor = Cursor::default();
            self.decoded = (0..self.count()).map(|position| self.row(position, &mut cursor)).collect();
            self.records = Spool::default();
        }
    }

    pub fn count(&self) -> u64 {
        self.index.end() / ENTRY_BYTES
    }

    /// The time of the row at `position`.
    pub fn at(&self, position: u64, cursor: &mut Cursor) -> Option<Nanos> {
        let at = i64::from_le_bytes(own_file(self.index.array(position * ENTRY_BYTES, &mut cursor.index)));
        (at != NO_TIME).then_some(Nanos(at))
    }

    pub fn row(&self, position: u64, cursor: &mut Cursor) -> Arc<Row> {
        if let Some(row) = self.decoded.get(position as usize) {
            return Arc::clone(row);
        }
        let offset = own_file(self.index.array(position * ENTRY_BYTES + 8, &mut cursor.index));
        let mut row: Row = own_file(self.records.record(u64::from_le_bytes(offset), &mut cursor.records));
        if !self.images.is_empty() {
            row.images_mut().for_each(|image| restore_image(image, &self.images));
        }
        Arc::new(row)
    }
}

/// No input can cause this failure: the process wrote the file itself, and nothing else can reach it. Ending the
/// rows quietly would give a wrong result.
pub fn own_file<T>(read: io::Result<T>) -> T {
    read.expect("the temporary copy of the workload can no longer be read")
}

/// The scheme of the URLs that stand for image files while a row is stored.
const IMAGE_SCHEME: &str = "image-file:";

/// What a stored row holds in place of the image file with this index.
pub fn image_reference(index: usize) -> Image {
    Image::Url(format!("{IMAGE_SCHEME}{index}"))
}

pub fn is_image_reference(image: &Image) -> bool {
    matches!(image, Image::Url(url) if url.starts_with(IMAGE_SCHEME))
}

fn restore_image(image: &mut Image, files: &[Image]) {
    if let Image::Url(url) = image
        && let Some(file) =
            url.strip_prefix(IMAGE_SCHEME).and_then(|index| files.get(index.parse::<usize>().ok()?))
    {
        image.clone_from(file);
    }
}
