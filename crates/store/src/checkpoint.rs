//! How much of a journal has been replaced by Parquet parts, and what was in flight at that point.
//!
//! Its file holds a journal frame for each request in flight, and then one for the parts. It is replaced in one step.

use std::collections::HashMap;
use std::path::Path;
use std::{fs, io};

use record::Nanos;
use serde::{Deserialize, Serialize};

use crate::error::{Context, Error, Result};
use crate::journal::{Item, Loss, body, frame};
use crate::recovery::InFlight;
use crate::run_parquet::Checksums;
use crate::{atomic, layout};

#[derive(Clone, Default)]
pub struct Checkpoint {
    /// The checksums of each part's files. Part N holds the entries of segment N.
    pub parts: Vec<Checksums>,
    pub in_flight: InFlight,
}

#[derive(Serialize, Deserialize)]
struct LastFrame {
    parts: Vec<Checksums>,
    latest: HashMap<u32, Nanos>,
}

impl Checkpoint {
    /// The checkpoint of the run `folder`, which has no parts if none was saved.
    pub fn read(folder: &Path) -> Result<Self> {
        let path = layout::checkpoint(folder);
        let bytes = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Self::default()),
            read => read.context(&path, "cannot be read")?,
        };
        Self::decode(&bytes).ok_or_else(|| Error::new(&path, "is damaged, or needs a newer Tokometer"))
    }

    pub fn write(&self, folder: &Path) -> Result<()> {
        let path = layout::checkpoint(folder);
        self.encode().and_then(|bytes| atomic::write(&path, &bytes)).context(&path, "cannot be written")
    }

    fn encode(&self) -> io::Result<Vec<u8>> {
        let items = self.in_flight.items().map(|item| match item {
            Item::Entry(entry) => body::encode(entry),
            Item::Provisional(exchange) => body::encode_provisional(exchange),
        });
        let last = LastFrame { parts: self.parts.clone(), latest: self.in_flight.latest.clone() };
        let mut bytes = Vec::new();
        for encoded in items.chain([body::to_named(&last).map(|last| (body::CHECKPOINT, last))]) {
            bytes.extend(encoded.and_then(|(kind, body)| frame::encode(kind, &body))?);
        }
        Ok(bytes)
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        let (mut frames, mut loss, mut in_flight) =
            (frame::Reader::new(bytes), Loss::default(), InFlight::default());
        loop {
            let (kind, body) = frames.next(&mut loss).ok()??;
            if kind == body::CHECKPOINT {
                let LastFrame { parts, latest } = body::from_named(body)?;
                in_flight.latest = latest;
                return (loss == Loss::default()).then_some(Self { parts, in_flight });
            }
            in_flight.push(body::decode(kind, body)?);
        }
    }
}
