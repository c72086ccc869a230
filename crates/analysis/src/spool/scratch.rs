//! The memory and the file in which spools keep their blocks.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{fmt, io};

use serde::Serialize;
use serde::de::DeserializeOwned;

/// The budget of memory holds this many blocks.
const BLOCKS_IN_MEMORY: usize = 512;
/// The size of a block where there is no budget.
const DEFAULT_BLOCK_BYTES: usize = 1 << 20;
/// Room in the file is given out in steps of a block's size over this, so that similar blocks can reuse it.
const SIZE_CLASSES: usize = 32;

/// A temporary file. The caller provides it, as this crate does no I/O of its own.
pub trait ScratchFile: Send {
    fn write_at(&mut self, bytes: &[u8], offset: u64) -> io::Result<()>;

    /// Fills `bytes` with what was written at `offset`.
    fn read_at(&mut self, bytes: &mut [u8], offset: u64) -> io::Result<()>;
}

/// Where an analysis keeps its lists. Clones share one budget and one file. The default keeps everything in memory.
#[derive(Clone, Default)]
pub struct Scratch(Option<Arc<Shared>>);

struct Shared {
    block_bytes: usize,
    state: Mutex<State>,
}

struct State {
    file: Box<dyn ScratchFile>,
    blocks_in_memory: usize,
    file_bytes: u64,
    /// The size and offset of each part of the file that is no longer in use.
    free: BTreeSet<(usize, u64)>,
    failure: Option<String>,
}

impl Scratch {
    /// Lists take up to `memory_bytes`, and half as much again while one is sorted. The rest goes to `file`.
    pub fn new(file: impl ScratchFile + 'static, memory_bytes: usize) -> Self {
        let (file, free) = (Box::new(file), BTreeSet::new());
        let state = Mutex::new(State { file, blocks_in_memory: 0, file_bytes: 0, free, failure: None });
        Self(Some(Arc::new(Shared { block_bytes: memory_bytes / BLOCKS_IN_MEMORY, state })))
    }

    /// Why a block could not be read back. If there is a reason, every result that used this is incomplete.
    pub fn failure(&self) -> Option<String> {
        self.0.as_ref()?.state().failure.clone()
    }

    pub(super) fn block_bytes(&self) -> usize {
        self.0.as_ref().map_or(DEFAULT_BLOCK_BYTES, |shared| shared.block_bytes)
    }

    /// Keeps `items` in memory if the budget allows it, or if the disk refuses them.
    pub(super) fn store<T: Serialize>(&self, items: Vec<T>) -> Block<T> {
        let Some(shared) = &self.0 else { return Block::Memory { items, _lease: None } };
        let mut state = shared.state();
        if state.blocks_in_memory >= BLOCKS_IN_MEMORY
            && let Ok(bytes) = postcard::to_extend(&items, Vec::with_capacity(shared.block_bytes))
        {
            let needed = bytes.len().next_multiple_of((shared.block_bytes / SIZE_CLASSES).max(1));
            let (size, offset) = state.allocate(needed);
            if state.file.write_at(&bytes, offset).is_ok() {
                return Block::File(Extent { shared: Arc::clone(shared), offset, size, used: bytes.len() });
            }
            state.free.insert((size, offset));
        }
        state.blocks_in_memory += 1;
        Block::Memory { items, _lease: Some(Lease(Arc::clone(shared))) }
    }
}

impl fmt::Debug for Scratch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Scratch")
    }
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    /// The size and offset of the smallest free part that holds `size` bytes, or of a new one.
    fn allocate(&mut self, size: usize) -> (usize, u64) {
        if let Some(found) = self.free.range((size, 0)..).next().copied() {
            self.free.remove(&found);
            return found;
        }
        self.file_bytes += size as u64;
        (size, self.file_bytes - size as u64)
    }
}

/// A full block of a spool. Dropping it frees its room.
pub(super) enum Block<T> {
    Memory { items: Vec<T>, _lease: Option<Lease> },
    File(Extent),
}

/// One block's share of the budget.
pub(super) struct Lease(Arc<Shared>);

impl Drop for Lease {
    fn drop(&mut self) {
        self.0.state().blocks_in_memory -= 1;
    }
}

/// One block's part of the file.
pub(super) struct Extent {
    shared: Arc<Shared>,
    offset: u64,
    size: usize,
    used: usize,
}

impl Extent {
    /// Empty after a failure, which [`Scratch::failure`] then gives.
    pub fn read<T: DeserializeOwned>(&self) -> Vec<T> {
        let (mut bytes, mut state) = (vec![0; self.used], self.shared.state());
        let read = state.file.read_at(&mut bytes, self.offset);
        read.and_then(|()| postcard::from_bytes(&bytes).map_err(io::Error::other)).unwrap_or_else(|error| {
            state.failure.get_or_insert_with(|| error.to_string());
            Vec::new()
        })
    }
}

impl Drop for Extent {
    fn drop(&mut self) {
        self.shared.state().free.insert((self.size, self.offset));
    }
}
