//! Local files that appear whole or not at all.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

/// A temporary file that `commit` renames to its target. It is deleted if it is dropped before that.
pub struct AtomicFile {
    file: NamedTempFile,
    target: PathBuf,
}

impl AtomicFile {
    pub fn new(target: &Path) -> io::Result<Self> {
        // If the target is a symbolic link, replace the file that it points to and keep the link.
        let target = fs::canonicalize(target).unwrap_or_else(|_| target.to_owned());
        let folder = target.parent().unwrap_or(Path::new(""));
        // `File::create_new` follows the umask; the default for a temporary file is private.
        let create = |path: &Path| File::create_new(path);
        let file = tempfile::Builder::new().prefix(".tokometer-").suffix(".tmp").make_in(folder, create)?;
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
