//! Local files that appear whole or not at all.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

const PREFIX: &str = ".tokometer-";
const SUFFIX: &str = ".tmp";

/// A temporary file that `commit` renames to its target. It is deleted if it is dropped before that. It is
/// locked while it exists, which tells it from one that a killed process left.
pub struct AtomicFile {
    file: NamedTempFile,
    target: PathBuf,
}

impl AtomicFile {
    pub fn new(target: &Path) -> io::Result<Self> {
        // If the target is a symbolic link, replace the file that it points to and keep the link.
        let target = fs::canonicalize(target).unwrap_or_else(|_| target.to_owned());
        let folder = target.parent().unwrap_or(Path::new(""));
        let file = tempfile::Builder::new().prefix(PREFIX).suffix(SUFFIX).make_in(folder, create_locked)?;
        Ok(Self { file, target })
    }

    pub fn commit(self) -> io::Result<()> {
        self.file.as_file().sync_data()?;
        self.file.persist(&self.target).map(drop).map_err(|failure| failure.error)
    }
}

impl Write for AtomicFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.as_file_mut().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn create_locked(path: &Path) -> io::Result<File> {
    // `File::create_new` follows the umask; the default for a temporary file is private.
    let file = File::create_new(path)?;
    if matches!(file.try_lock(), Err(TryLockError::WouldBlock)) || !path.try_exists()? {
        // Another process took it for abandoned before it was locked. This error makes `tempfile` try a new name.
        return Err(io::ErrorKind::AlreadyExists.into());
    }
    Ok(file)
}

/// Removes the temporary files that killed processes left in `folder`, as far as it can.
pub fn remove_abandoned(folder: &Path) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let name = entry.file_name();
        if name.to_str().is_some_and(|name| name.starts_with(PREFIX) && name.ends_with(SUFFIX))
            && entry.file_type().is_ok_and(|kind| kind.is_file())
            && let Ok(file) = File::open(entry.path())
            && file.try_lock_shared().is_ok()
        {
            fs::remove_file(entry.path()).ok();
        }
    }
}

/// Makes the renames in `folder` durable, where the system can.
pub fn sync_folder(folder: &Path) {
    File::open(folder).and_then(|folder| folder.sync_all()).ok();
}

/// Replaces the contents of `target` in one step.
pub fn write(target: &Path, bytes: &[u8]) -> io::Result<()> {
    // A pipe or a device, such as /dev/stdout, must not be renamed over.
    if fs::metadata(target).is_ok_and(|found| !found.is_file()) {
        return fs::write(target, bytes);
    }
    let mut file = AtomicFile::new(target)?;
    file.write_all(bytes)?;
    file.commit()
}
