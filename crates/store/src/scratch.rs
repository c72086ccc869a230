//! The temporary file in which an analysis keeps what does not fit in its memory.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use analysis::{Scratch, ScratchFile};

/// Enough for a stage of about 80,000 requests.
const MEMORY_BYTES: usize = 16 << 20;

/// Room for an analysis. Its file is made on first use, and has no name, so not even a kill leaves it behind.
///
/// The file goes in `folder` if that can be written, because the system's temporary folder is often held in memory.
pub fn scratch(folder: &Path) -> Scratch {
    Scratch::new(LazyFile { folder: folder.to_owned(), file: None }, MEMORY_BYTES)
}

struct LazyFile {
    folder: PathBuf,
    file: Option<File>,
}

impl LazyFile {
    fn file(&mut self) -> io::Result<&File> {
        let file = match self.file.take() {
            Some(file) => file,
            None => tempfile::tempfile_in(&self.folder).or_else(|_| tempfile::tempfile())?,
        };
        Ok(self.file.insert(file))
    }
}

impl ScratchFile for LazyFile {
    fn write_at(&mut self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.file()?.write_all_at(bytes, offset)
    }

    fn read_at(&mut self, bytes: &mut [u8], offset: u64) -> io::Result<()> {
        self.file()?.read_exact_at(bytes, offset)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_file_has_no_name_and_needs_no_folder_of_its_own() {
        let parent = tempfile::tempdir().unwrap();
        for folder in [parent.path().to_owned(), parent.path().join("absent")] {
            let (mut file, mut read) = (LazyFile { folder, file: None }, [0; 3]);
            file.write_at(b"abcd", 10).unwrap();
            file.read_at(&mut read, 11).unwrap();
            assert_eq!((&read, parent.path().read_dir().unwrap().count()), (b"bcd", 0));
        }
    }
}
