//! Many entries of a map in one call, which aya does not offer.

use std::{
    io,
    marker::PhantomData,
    ops::ControlFlow,
    os::fd::{AsFd, AsRawFd},
    path::Path,
};

use anyhow::{Context, Result, ensure};
use aya::maps::MapData;
use aya_obj::generated::{BPF_EXIST, bpf_cmd};
use bytemuck::{Pod, Zeroable};

use super::sys::{bpf, bpf_with_reply};

/// Entries that one call reads. It is far more than a bucket of a hash map holds, as it has to be.
const READ_AT_ONCE: usize = 4096;

/// How often a walk may lose its place, however small the map.
const RESTARTS: usize = 64;

/// A map whose keys and values have the sizes of `K` and `V`.
pub struct BatchMap<K, V> {
    map: MapData,
    entries: u32,
    types: PhantomData<(K, V)>,
}

/// Where a walk has got to: a key, or the number of a bucket.
#[repr(C)]
#[derive(Clone, Copy, Zeroable)]
struct Position<K>(K, u32);

impl<K: Pod, V: Pod> BatchMap<K, V> {
    /// Nothing, if there is no such pin.
    pub fn open(pin: &Path) -> Result<Option<Self>> {
        let open = || {
            let map = MapData::from_pin(pin)?;
            let info = map.info()?;
            let sizes = [info.key_size(), info.value_size()].map(|size| size as usize);
            ensure!(sizes == [size_of::<K>(), size_of::<V>()], "its entries have another size");
            Ok(Self { map, entries: info.max_entries(), types: PhantomData })
        };
        pin.try_exists()?.then(open).transpose().with_context(|| format!("cannot open {pin:?}"))
    }

    pub fn get(&self, key: &K) -> io::Result<Option<V>> {
        let mut value = V::zeroed();
        let found = self.call_for(bpf_cmd::BPF_MAP_LOOKUP_ELEM, key, &raw mut value, 0)?;
        Ok(found.then_some(value))
    }

    /// Does nothing if the key is absent.
    pub fn replace(&self, key: &K, mut value: V) -> io::Result<()> {
        self.call_for(bpf_cmd::BPF_MAP_UPDATE_ELEM, key, &raw mut value, BPF_EXIST).map(drop)
    }

    /// While the map changes, an entry may be visited twice. A walk that cannot finish is an error.
    pub fn walk(&self, mut visit: impl FnMut(K, V) -> ControlFlow<()>) -> io::Result<()> {
        let mut keys = vec![K::zeroed(); READ_AT_ONCE];
        let mut values = vec![V::zeroed(); READ_AT_ONCE];
        let mut position = Position::<K>::zeroed();
        // A trie's walk starts over if its place is deleted, so it has to be bounded.
        for round in 0..2 * self.entries as usize / READ_AT_ONCE + RESTARTS {
            let places = (keys.as_mut_ptr(), values.as_mut_ptr());
            let position = &raw mut position as u64;
            let span = [if round == 0 { 0 } else { position }, position];
            let (count, result) =
                self.call(bpf_cmd::BPF_MAP_LOOKUP_BATCH, places, READ_AT_ONCE, span);
            let is_last = match result.as_ref().map_err(io::Error::raw_os_error) {
                Err(Some(libc::ENOENT)) => true,
                // An entry went between the reads of its key and of its value.
                Ok(()) | Err(Some(libc::EINTR)) => false,
                Err(_) => return result,
            };
            let mut read = keys.iter().zip(&values).take(count);
            if read.any(|(key, value)| visit(*key, *value).is_break()) || is_last {
                return Ok(());
            }
        }
        Err(io::Error::other("a map kept changing while it was read"))
    }

    /// No signal cuts this short. If it fails, it gives how many entries it had written.
    pub fn write(&self, keys: &[K], values: &[V]) -> Result<(), (usize, io::Error)> {
        let places = (keys.as_ptr().cast_mut(), values.as_ptr().cast_mut());
        let count = keys.len().min(values.len());
        let (written, result) = self.call(bpf_cmd::BPF_MAP_UPDATE_BATCH, places, count, [0, 0]);
        result.map_err(|error| (written, error))
    }

    /// Skips keys that are absent.
    pub fn remove(&self, mut keys: &[K]) -> io::Result<()> {
        loop {
            let places = (keys.as_ptr().cast_mut(), std::ptr::null_mut());
            match self.call(bpf_cmd::BPF_MAP_DELETE_BATCH, places, keys.len(), [0, 0]) {
                (removed, Err(error)) if error.raw_os_error() == Some(libc::ENOENT) => {
                    keys = &keys[removed + 1..];
                }
                (_, result) => return result,
            }
        }
    }

    /// Gives how many entries the kernel dealt with, which counts even after an error.
    fn call(
        &self,
        command: bpf_cmd,
        (keys, values): (*mut K, *mut V),
        count: usize,
        [from, to]: [u64; 2],
    ) -> (usize, io::Result<()>) {
        let (attr, result) = bpf_with_reply(command, |attr| {
            attr.batch.in_batch = from;
            attr.batch.out_batch = to;
            attr.batch.keys = keys as u64;
            attr.batch.values = values as u64;
            attr.batch.count = count as u32;
            attr.batch.map_fd = self.fd();
        });
        // SAFETY: every member of the union holds only integers.
        (unsafe { attr.batch.count } as usize, result.map(drop))
    }

    /// Gives false if the key is absent.
    fn call_for(&self, command: bpf_cmd, key: &K, value: *mut V, flags: u32) -> io::Result<bool> {
        let result = bpf(command, |attr| {
            attr.__bindgen_anon_2.map_fd = self.fd();
            attr.__bindgen_anon_2.key = std::ptr::from_ref(key) as u64;
            attr.__bindgen_anon_2.__bindgen_anon_1.value = value as u64;
            attr.__bindgen_anon_2.flags = flags.into();
        });
        match result {
            Err(error) if error.raw_os_error() == Some(libc::ENOENT) => Ok(false),
            other => other.map(|_| true),
        }
    }

    fn fd(&self) -> u32 {
        self.map.fd().as_fd().as_raw_fd() as u32
    }
}
