//! Reading, listing and writing files at a location, whether it is local or in S3.

use std::fs;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use crate::atomic;
use crate::error::{At, Error, Result};
use crate::s3::Object;

/// What a folder holds directly, by name and in order.
#[derive(Default)]
pub(crate) struct Listing {
    pub files: Vec<String>,
    pub folders: Vec<String>,
}

impl Listing {
    pub fn has(&self, file: &str) -> bool {
        self.files.iter().any(|name| name == file)
    }
}

/// Lists a folder; `None` if `location` is a file.
pub(crate) fn list(location: &Path) -> Result<Option<Listing>> {
    let mut listing = Listing::default();
    if let Some(object) = Object::at(location)? {
        (listing.files, listing.folders) = object.list()?;
        if listing.files.is_empty() && listing.folders.is_empty() {
            return object.size()?.map(|_| None).ok_or_else(|| Error::new(location, "does not exist"));
        }
    } else if fs::metadata(location).at(location, "cannot be read")?.is_dir() {
        for entry in fs::read_dir(location).at(location, "cannot be read")? {
            let entry = entry.at(location, "cannot be read")?;
            let name = entry.file_name().to_string_lossy().into_owned();
            match fs::metadata(entry.path()) {
                Ok(found) if found.is_dir() => listing.folders.push(name),
                // Opening a pipe would wait for ever.
                Ok(found) if !found.is_file() => {}
                _ => listing.files.push(name),
            }
        }
    } else {
        return Ok(None);
    }
    listing.files.sort();
    listing.folders.sort();
    Ok(Some(listing))
}

pub(crate) fn parent(location: &Path) -> &Path {
    location.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// One spelling for all the paths that lead to the same file.
pub fn identity(location: &Path) -> PathBuf {
    fs::canonicalize(location).unwrap_or_else(|_| location.to_owned())
}

/// A folder for local copies of what is in S3.
pub(crate) fn staging() -> Result<TempDir> {
    TempDir::with_prefix("tokometer-").at(&std::env::temp_dir(), "cannot hold a local copy (set TMPDIR)")
}

/// Writes a file whole or not at all, making its folder if need be.
pub fn write(location: &Path, bytes: &[u8]) -> Result<()> {
    if crate::s3::strip_scheme(location).is_none() {
        Object::at(location)?;
        let folder = parent(location);
        fs::create_dir_all(folder).at(folder, "cannot be created")?;
        return atomic::write(location, bytes).at(location, "cannot be written");
    }
    let staging = staging()?;
    let copy = staging.path().join(location.file_name().unwrap_or("output".as_ref()));
    fs::write(&copy, bytes).at(&copy, "cannot be written")?;
    upload(&copy, location)
        .map_err(|error| kept(error, &staging.keep().join(copy.file_name().unwrap_or_default())))
}

pub(crate) fn upload(copy: &Path, location: &Path) -> Result<()> {
    Object::at(location)?.map_or(Ok(()), |object| object.upload(copy))
}

/// Adds to the error of an upload where its data still is.
pub(crate) fn kept(error: Error, copy: &Path) -> Error {
    Error { reason: format!("{}. The local copy is kept at {}", error.reason, copy.display()), ..error }
}

/// A local path with the contents of a file, for as long as this lives.
pub(crate) struct Fetched {
    pub path: PathBuf,
    _staging: Option<TempDir>,
}

pub(crate) fn fetch(location: &Path) -> Result<Fetched> {
    let Some(object) = Object::at(location)? else {
        return Ok(Fetched { path: location.to_owned(), _staging: None });
    };
    let staging = staging()?;
    let path = staging.path().join("copy");
    object.download(&path)?;
    Ok(Fetched { path, _staging: Some(staging) })
}
