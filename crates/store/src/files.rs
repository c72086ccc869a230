//! Reading, listing and writing files at a location, whether it is local or in S3.

use std::fs;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use crate::atomic;
use crate::error::{Context, Error, Result};
use crate::layout::parse_shard_folder;
use crate::s3::Object;

/// The sorted names of the files and folders directly inside a folder.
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
    if let Some(object) = Object::parse(location)? {
        (listing.files, listing.folders) = object.list()?;
        if listing.files.is_empty() && listing.folders.is_empty() {
            return object.size()?.map(|_| None).ok_or_else(|| Error::new(location, "does not exist"));
        }
    } else if fs::metadata(location).context(location, "cannot be read")?.is_dir() {
        for entry in fs::read_dir(location).context(location, "cannot be read")? {
            let entry = entry.context(location, "cannot be read")?;
            let name = entry.file_name().to_string_lossy().into_owned();
            match fs::metadata(entry.path()) {
                Ok(found) if found.is_dir() => listing.folders.push(name),
                // Pipes and devices are left out, as opening one could block for ever.
                Ok(found) if !found.is_file() => {}
                // A folder that cannot be reached must give its error when it is read, and not pass for absent.
                Err(_)
                    if parse_shard_folder(&name).is_some()
                        || entry.file_type().is_ok_and(|kind| kind.is_dir()) =>
                {
                    listing.folders.push(name)
                }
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

/// The folder that holds `location`; `.` for a bare name.
pub(crate) fn parent(location: &Path) -> &Path {
    location.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// The canonical path, by which two paths to one file compare equal. A location in S3, or one that does not
/// exist, is returned as it is.
pub fn canonical(location: &Path) -> PathBuf {
    fs::canonicalize(location).unwrap_or_else(|_| location.to_owned())
}

/// A temporary folder for local copies of what is in S3.
pub(crate) fn staging_folder() -> Result<TempDir> {
    TempDir::with_prefix("tokometer-").context(&std::env::temp_dir(), "cannot hold a local copy (set TMPDIR)")
}

/// Writes a file whole or not at all, making its folder if need be.
pub fn write(location: &Path, bytes: &[u8]) -> Result<()> {
    if crate::s3::strip_scheme(location).is_none() {
        // Refuses other schemes, such as `gs://`.
        Object::parse(location)?;
        let folder = parent(location);
        fs::create_dir_all(folder).context(folder, "cannot be created")?;
        return atomic::write(location, bytes).context(location, "cannot be written");
    }
    let staging = staging_folder()?;
    let copy = staging.path().join(location.file_name().unwrap_or("output".as_ref()));
    fs::write(&copy, bytes).context(&copy, "cannot be written")?;
    upload(&copy, location).map_err(|error| {
        mention_local_copy(error, &staging.keep().join(copy.file_name().unwrap_or_default()))
    })
}

/// Uploads the local file `copy` to `location`. Does nothing if that is local.
pub(crate) fn upload(copy: &Path, location: &Path) -> Result<()> {
    Object::parse(location)?.map_or(Ok(()), |object| object.upload(copy))
}

/// Adds to the error of a failed upload where the data can still be found.
pub(crate) fn mention_local_copy(error: Error, copy: &Path) -> Error {
    Error { reason: format!("{}. The local copy is kept at {}", error.reason, copy.display()), ..error }
}

/// A file that can be opened locally. If it was downloaded, dropping this deletes the copy.
pub(crate) struct LocalFile {
    pub path: PathBuf,
    _staging: Option<TempDir>,
}

/// Downloads a file from S3. A local file is used where it is.
pub(crate) fn fetch(location: &Path) -> Result<LocalFile> {
    let Some(object) = Object::parse(location)? else {
        return Ok(LocalFile { path: location.to_owned(), _staging: None });
    };
    let staging = staging_folder()?;
    let path = staging.path().join("copy");
    object.download(&path)?;
    Ok(LocalFile { path, _staging: Some(staging) })
}
