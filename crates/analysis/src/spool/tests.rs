//! A spool must behave as a `Vec` does, wherever its blocks are.

use std::io;
use std::sync::{Arc, Mutex};

use rand::SeedableRng;
use rand::seq::SliceRandom;
use rand_chacha::ChaCha8Rng;

use super::*;

/// A file in memory, whose reads or writes can be made to fail.
#[derive(Clone, Default)]
struct FakeFile {
    bytes: Arc<Mutex<Vec<u8>>>,
    is_full: bool,
    is_unreadable: bool,
}

impl FakeFile {
    fn len(&self) -> usize {
        self.bytes.lock().unwrap().len()
    }
}

impl ScratchFile for FakeFile {
    fn write_at(&mut self, bytes: &[u8], offset: u64) -> io::Result<()> {
        if self.is_full {
            return Err(io::ErrorKind::StorageFull.into());
        }
        let (end, mut file) = (offset as usize + bytes.len(), self.bytes.lock().unwrap());
        let length = file.len().max(end);
        file.resize(length, 0);
        file[offset as usize..end].copy_from_slice(bytes);
        Ok(())
    }

    fn read_at(&mut self, bytes: &mut [u8], offset: u64) -> io::Result<()> {
        if self.is_unreadable {
            return Err(io::Error::other("a bad sector"));
        }
        bytes.copy_from_slice(&self.bytes.lock().unwrap()[offset as usize..][..bytes.len()]);
        Ok(())
    }
}

/// Blocks of two values, of which 512 fit in memory and 128 make a run of a sort.
fn small(file: &FakeFile) -> Scratch {
    Scratch::new(file.clone(), 512 * 2 * size_of::<f64>())
}

fn ascending(count: usize) -> Vec<f64> {
    (0..count).map(|value| value as f64).collect()
}

fn shuffled(count: usize) -> Vec<f64> {
    let mut values = ascending(count);
    values.shuffle(&mut ChaCha8Rng::seed_from_u64(1));
    values
}

#[test]
fn a_list_of_any_length_reads_back_and_sorts() {
    // Around a block, a run, the budget, and the most runs that one merge takes.
    for count in [0, 1, 2, 3, 255, 256, 257, 1024, 1027, 128 * 256 + 1] {
        let (file, values) = (FakeFile::default(), shuffled(count));
        let mut spool = Spool::of(&small(&file), values.iter().copied());
        assert_eq!(file.len() > 0, count > 1025, "{count}");
        assert!(spool.iter().eq(values.iter().copied()), "{count}");
        assert!(spool.parts(7).flatten().eq(values.iter().copied()), "{count}");
        assert_eq!(spool.range(1..count + 5).sum::<f64>(), values.iter().skip(1).sum::<f64>());
        assert_eq!((spool.len(), spool.last(), spool.get(count)), (count, values.last().copied(), None));
        spool.sort_by(f64::total_cmp);
        assert!(spool.iter().eq(ascending(count)), "{count}");
    }
}

#[test]
fn percentiles_of_values_in_the_file_are_exact() {
    let values = shuffled(5001).into_iter().chain([f64::NAN, f64::INFINITY]);
    let stat = Sorted::of(&small(&FakeFile::default()), values).stat().unwrap();
    assert_eq!((stat.count, stat.min, stat.mean, stat.max), (5001, 0.0, 2500.0, 5000.0));
    assert_eq!([stat.p50, stat.p90, stat.p95, stat.p99], [2500.0, 4500.0, 4750.0, 4950.0]);
}

#[test]
fn sorting_and_later_lists_reuse_the_room_in_the_file() {
    let file = FakeFile::default();
    let scratch = small(&file);
    let mut spool = Spool::of(&scratch, shuffled(10_000));
    let length = file.len();
    spool.sort_by(f64::total_cmp);
    drop(spool);
    drop(Spool::of(&scratch, shuffled(10_000)));
    assert_eq!(file.len(), length);
}

#[test]
fn what_a_full_disk_refuses_stays_in_memory() {
    let scratch = small(&FakeFile { is_full: true, ..FakeFile::default() });
    assert!(Sorted::of(&scratch, shuffled(3000).into_iter()).iter().eq(ascending(3000)));
    assert_eq!(scratch.failure(), None);
}

#[test]
fn a_block_that_cannot_be_read_back_is_reported() {
    let scratch = small(&FakeFile { is_unreadable: true, ..FakeFile::default() });
    Sorted::of(&scratch, shuffled(3000).into_iter()).stat();
    assert_eq!(scratch.failure().as_deref(), Some("a bad sector"));
}
