//! BPF arrays as shared memory, so that reading one takes no call for each entry.

use std::{fs, marker::PhantomData, ops::Deref, os::fd::AsFd, path::Path, slice};

use anyhow::{Context, Result, ensure};
use aya::maps::{Array, IterableMap, MapData};
use aya_obj::generated::BPF_F_MMAPABLE;
use bytemuck::Pod;
use limiter_common::layout::word::{Shared, Word};
use memmap2::{Mmap, MmapOptions, MmapRaw};

use super::sys;

/// An array whose entries the kernel may be changing.
pub struct Mapped<T> {
    memory: MmapRaw,
    entry: PhantomData<T>,
}

impl<T: Shared> Mapped<T> {
    pub fn open(pin: &Path) -> Result<Self> {
        let memory = with_pin(pin, |map| Ok(options::<T>(map)?.map_raw(&map.fd().as_fd())?))?;
        Ok(Self { memory, entry: PhantomData })
    }

    pub fn if_pinned(pin: &Path) -> Result<Option<Self>> {
        pin.try_exists()?.then(|| Self::open(pin)).transpose()
    }
}

impl Mapped<Word> {
    /// An array whose entries are any number of words, and their size in bytes.
    pub fn words(pin: &Path) -> Result<(Self, usize)> {
        with_pin(pin, |map| {
            let info = map.info()?;
            let size = info.value_size() as usize;
            let entries = info.max_entries() as usize;
            let memory = MmapOptions::new().len(size * entries).map_raw(&map.fd().as_fd())?;
            Ok((Self { memory, entry: PhantomData }, size))
        })
    }
}

impl<T: Shared> Deref for Mapped<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: the mapping is page-aligned and this long, and `Shared` makes all of it atomic.
        unsafe {
            slice::from_raw_parts(self.memory.as_ptr().cast(), self.memory.len() / size_of::<T>())
        }
    }
}

/// An array that nobody writes any more.
pub struct Frozen<T> {
    memory: Mmap,
    entry: PhantomData<T>,
}

impl<T: Pod> Frozen<T> {
    pub fn pin(pin: &Path, entries: &[T]) -> Result<()> {
        let array = filled_array(entries)?;
        sys::freeze(array.map().fd().as_fd())?;
        Ok(array.pin(pin)?)
    }

    /// # Safety
    /// Nothing writes the array any more, as after [`Self::pin`].
    pub unsafe fn open(pin: &Path) -> Result<Self> {
        // SAFETY: the caller's promise.
        let memory =
            with_pin(pin, |map| Ok(unsafe { options::<T>(map)?.map(&map.fd().as_fd()) }?))?;
        Ok(Self { memory, entry: PhantomData })
    }
}

impl<T: Pod> AsRef<[T]> for Frozen<T> {
    fn as_ref(&self) -> &[T] {
        bytemuck::cast_slice(&self.memory)
    }
}

fn with_pin<T>(pin: &Path, read: impl FnOnce(&MapData) -> Result<T>) -> Result<T> {
    let map = MapData::from_pin(pin).with_context(|| format!("cannot open {}", pin.display()))?;
    read(&map).with_context(|| format!("cannot read {}", pin.display()))
}

/// For mapping the whole of an array of `T`.
fn options<T>(map: &MapData) -> Result<MmapOptions> {
    let info = map.info()?;
    let mut options = MmapOptions::new();
    ensure!(info.value_size() as usize == size_of::<T>(), "its entries have an unexpected size");
    options.len(info.max_entries() as usize * size_of::<T>());
    Ok(options)
}

/// Writes the start of an array.
pub fn fill<T: Pod>(map: &MapData, entries: &[T]) -> Result<()> {
    let memory = options::<T>(map)?.map_raw(&map.fd().as_fd())?;
    let bytes = bytemuck::cast_slice(entries);
    ensure!(bytes.len() <= memory.len(), "the array is too short");
    // SAFETY: the mapping is long enough, and no reference points into it.
    unsafe { memory.as_mut_ptr().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
    Ok(())
}

fn filled_array<T: Pod>(entries: &[T]) -> Result<Array<MapData, Entry<T>>> {
    let array = Array::create(entries.len().try_into()?, BPF_F_MMAPABLE)?;
    fill(array.map(), entries)?;
    Ok(array)
}

/// Gives aya the size of an entry.
#[derive(Clone, Copy)]
#[repr(transparent)]
struct Entry<T>(T);

// SAFETY: the two traits ask for the same.
unsafe impl<T: Pod> aya::Pod for Entry<T> {}

/// Pins bytes as an array: a word that holds their length, then the bytes.
pub fn pin_bytes(pin: &Path, bytes: &[u8]) -> Result<()> {
    let mut words = vec![0u64; 1 + bytes.len().div_ceil(8)];
    words[0] = bytes.len() as u64;
    bytemuck::cast_slice_mut(&mut words[1..])[..bytes.len()].copy_from_slice(bytes);
    Ok(filled_array(&words)?.pin(pin)?)
}

/// Replaces any earlier pin in one step, as readers take no lock.
pub fn repin_bytes(pin: &Path, bytes: &[u8]) -> Result<()> {
    let mut next = pin.as_os_str().to_owned();
    next.push("-next");
    if fs::exists(&next)? {
        fs::remove_file(&next)?;
    }
    pin_bytes(next.as_ref(), bytes)?;
    Ok(fs::rename(next, pin)?)
}

pub fn bytes_if_pinned(pin: &Path) -> Result<Option<Vec<u8>>> {
    pin.try_exists()?.then(|| pinned_bytes(pin)).transpose()
}

pub fn pinned_bytes(pin: &Path) -> Result<Vec<u8>> {
    let words: Vec<u64> = Mapped::<Word>::open(pin)?.iter().map(Word::get).collect();
    let bytes = bytemuck::cast_slice(&words[1..]).get(..words[0] as usize);
    Ok(bytes.with_context(|| format!("{} is cut short", pin.display()))?.to_vec())
}
