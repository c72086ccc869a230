//! Reads and writes `twin.json`.

use std::path::Path;

use serde_json::Value;
use twin::{FORMAT, Twin};

use crate::error::{Context, Error, Result};
use crate::{files, text};

pub fn read_twin(location: &Path) -> Result<Twin> {
    let document: Value =
        serde_json::from_str(&text::read(location)?).context(location, "is not valid JSON")?;
    if let Some(format) = document["format"].as_u64().filter(|&format| format > FORMAT.into()) {
        let reason = format!("has format {format}, but this Tokometer reads twins up to format {FORMAT}");
        return Err(Error::new(location, reason));
    }
    let twin: Twin =
        serde_json::from_value(document).context(location, "is not a twin that `tokometer fit` wrote")?;
    twin.check().context(location, "cannot be used")?;
    Ok(twin)
}

pub fn write_twin(location: &Path, twin: &Twin) -> Result<()> {
    let text = serde_json::to_string_pretty(twin).context(location, "cannot be written")?;
    files::write(location, (text + "\n").as_bytes())
}
