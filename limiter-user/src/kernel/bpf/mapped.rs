//! BPF arrays as shared memory, so that reading one takes no call for each entry.

use std::{marker::PhantomData, ops::Deref, os::fd::AsFd, path::Path, slice};

use anyhow::{Context, Result, ensure};
use aya::maps::{Array, IterableMap, MapData};
use aya_obj::generated::BPF_F_MMAPABLE;
use bytemuck::{Pod, Zeroable};
use memmap2::{MmapOptions, MmapRaw};

/// An array whose entries the kernel may be changing.
pub struct Mapped<T> {
    memory: MmapRaw,
    entry: PhantomData<T>,
}

impl<T: Zeroable> Mapped<T> {
    pub fn open(pin: &Path) -> Result<Self> {
        let map =
            MapData::from_pin(pin).with_context(|| format!("cannot open {}", pin.display()))?;
        Self::new(&map).with_context(|| format!("cannot read {}", pin.display()))
    }

    pub fn new(map: &MapData) -> Result<Self> {
        let info = map.info()?;
        ensure!(
            info.value_size() as usize == size_of::<T>(),
            "its entries have an unexpected size"
        );
        let length = info.max_entries() as usize * size_of::<T>();
        let memory = MmapOptions::new().len(length).map_raw(&map.fd().as_fd())?;
        Ok(Self { memory, entry: PhantomData })
    }
}

impl<T: Pod> Mapped<T> {
    /// Writes the start of an array that no running program reads yet.
    pub fn fill(&mut self, entries: &[T]) {
        // SAFETY: as in `deref`, and nothing else refers to the memory.
        let all = unsafe { slice::from_raw_parts_mut(self.memory.as_mut_ptr().cast(), self.len()) };
        all[..entries.len()].copy_from_slice(entries);
    }
}

impl<T: Zeroable> Deref for Mapped<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: the mapping is page-aligned and this long. The entries are plain integers, and
        // atomic wherever the kernel writes them.
        unsafe {
            slice::from_raw_parts(self.memory.as_ptr().cast(), self.memory.len() / size_of::<T>())
        }
    }
}

impl<T: Zeroable> AsRef<[T]> for Mapped<T> {
    fn as_ref(&self) -> &[T] {
        self
    }
}

/// Pins bytes as an array: a word that holds their length, then the bytes.
pub fn pin_bytes(pin: &Path, bytes: &[u8]) -> Result<()> {
    let mut words = vec![0u64; 1 + bytes.len().div_ceil(8)];
    words[0] = bytes.len() as u64;
    bytemuck::cast_slice_mut(&mut words[1..])[..bytes.len()].copy_from_slice(bytes);
    pin_entries(pin, &words)
}

pub fn pin_entries<T: Pod>(pin: &Path, entries: &[T]) -> Result<()> {
    /// Gives aya the size of an entry.
    #[derive(Clone, Copy)]
    #[repr(transparent)]
    struct Entry<T>(T);
    // SAFETY: the two traits ask for the same.
    unsafe impl<T: Pod> aya::Pod for Entry<T> {}

    let array = Array::<MapData, Entry<T>>::create(entries.len().try_into()?, BPF_F_MMAPABLE)?;
    Mapped::new(array.map())?.fill(entries);
    Ok(array.pin(pin)?)
}

pub fn pinned_bytes(pin: &Path) -> Result<Vec<u8>> {
    let words = Mapped::<u64>::open(pin)?;
    let bytes = bytemuck::cast_slice(&words[1..]).get(..words[0] as usize);
    Ok(bytes.with_context(|| format!("{} is cut short", pin.display()))?.to_vec())
}
