//! Saves a written workload atomically, so that a failure leaves no partial file.

use std::io::Write;
use std::path::Path;

use flate2::Compression;
use flate2::write::GzEncoder;

use crate::{Error, OutputFormat, WriteError};

impl OutputFormat {
    /// The format that a file's name suggests.
    pub fn for_name(path: &Path) -> Result<Self, Error> {
        match crate::read::extension(path).as_str() {
            "json" => Ok(Self::TrtllmJson),
            "csv" | "tsv" | "parquet" | "txt" | "xlsx" => Err(Error::in_file(
                path,
                "workloads are written as .jsonl or .json; --format chooses for other names",
            )),
            _ => Ok(Self::Jsonl),
        }
    }
}

/// Saves what `write` writes, with gzip if the name ends in `.gz`. An existing file is an error unless
/// `replace` is set.
pub fn save<T>(
    path: &Path,
    replace: bool,
    write: impl FnOnce(&mut dyn Write) -> Result<T, WriteError>,
) -> Result<T, WriteError> {
    let refuse = |why| Err(WriteError::Refused(format!("{} {why}", path.display())));
    match path.metadata() {
        Ok(metadata) if !metadata.is_file() => {
            return refuse("is not a plain file; --out - writes to standard output");
        }
        Ok(_) if !replace => return refuse("exists; pass --force to replace it"),
        _ => {}
    }
    // Replacing a link must change the file that it points to.
    let target = path.canonicalize().unwrap_or_else(|_| path.into());
    let folder = target.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    std::fs::create_dir_all(folder)?;
    // `make_in` gives the file the usual permissions. A plain temporary file would be private to its owner.
    let mut file = tempfile::Builder::new()
        .prefix(".workload")
        .make_in(folder, |path| std::fs::File::create_new(path))?;
    let result = if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gz")) {
        let mut encoder = GzEncoder::new(&mut file, Compression::fast());
        let result = write(&mut encoder)?;
        encoder.finish()?;
        result
    } else {
        write(&mut file)?
    };
    file.persist(&target).map_err(|error| error.error)?;
    Ok(result)
}
