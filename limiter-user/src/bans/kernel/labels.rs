//! Owners' names and reasons, each pair stored once however many bans have it.

use std::{
    cell::RefCell,
    hash::BuildHasher,
    ops::ControlFlow,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use aya::maps::LpmTrie;
use aya_obj::generated::BPF_F_NO_PREALLOC;
use bytemuck::{Pod, Zeroable};
use foldhash::{HashMap, HashSet, fast::FixedState};
use limiter_common::layout::bans::{BanEntry, TRIE_ENTRIES};

use crate::{
    bans::label::{BanReason, Label, NAME_BYTES, OwnerName, REASON_BYTES},
    kernel::bpf::batch::BatchMap,
};

const PIN: &str = "ban-labels";

pub type Texts = (Option<OwnerName>, Option<BanReason>);

/// Each is padded with zeroes. Part of the pinned format.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Stored {
    name: [u8; NAME_BYTES],
    reason: [u8; REASON_BYTES],
}

/// A trie's key: the length of an id in bits, and the id. A hash map would take megabytes when empty.
type Key = [u32; 2];

pub struct Labels {
    pin: PathBuf,
    /// Absent until a ban has had a name or a reason.
    map: Option<BatchMap<Key, Stored>>,
    read: RefCell<HashMap<u32, Option<Texts>>>,
}

impl Labels {
    pub fn open(dir: &Path) -> Result<Self> {
        let pin = dir.join(PIN);
        Ok(Self { map: BatchMap::open(&pin)?, pin, read: RefCell::default() })
    }

    /// Nothing for a label that has gone, with its last ban, since the caller read the id.
    pub fn get(&self, id: u32) -> Result<Option<Texts>> {
        if id == 0 {
            return Ok(Some((None, None)));
        }
        if let Some(known) = self.read.borrow().get(&id) {
            return Ok(known.clone());
        }
        let stored = match &self.map {
            Some(map) => map.get(&key(id))?,
            // Another command may have made the first label just now.
            None => BatchMap::open(&self.pin)?.map(|map| map.get(&key(id))).transpose()?.flatten(),
        };
        let texts = stored.map(|Stored { name, reason }| (unpadded(&name), unpadded(&reason)));
        self.read.borrow_mut().insert(id, texts.clone());
        Ok(texts)
    }

    /// Stores the texts unless they are there already. The hash only says where to start looking.
    pub fn id_of(&mut self, texts: Texts) -> Result<u32> {
        if texts == (None, None) {
            return Ok(0);
        }
        let mut id = FixedState::default().hash_one(&texts) as u32 & BanEntry::LABEL;
        while let Some(found) = self.get(id)? {
            if found == texts {
                return Ok(id);
            }
            id = (id + 1) & BanEntry::LABEL;
        }
        if self.map.is_none() {
            LpmTrie::<_, u32, [u8; size_of::<Stored>()]>::create(TRIE_ENTRIES, BPF_F_NO_PREALLOC)?
                .pin(&self.pin)?;
            self.map = BatchMap::open(&self.pin)?;
        }
        let stored = Stored { name: padded(&texts.0), reason: padded(&texts.1) };
        let map = self.map.as_ref().context("the map of labels has gone")?;
        map.write(&[key(id)], &[stored]).map_err(|(_, error)| error)?;
        self.read.get_mut().insert(id, Some(texts));
        Ok(id)
    }

    pub fn keep_only(&mut self, used: &HashSet<u32>) -> Result<()> {
        let Some(map) = &self.map else { return Ok(()) };
        let mut unused = Vec::new();
        map.walk(|key @ [_, id], _| {
            unused.extend((!used.contains(&id)).then_some(key));
            ControlFlow::Continue(())
        })?;
        self.read.get_mut().clear();
        Ok(map.remove(&unused)?)
    }
}

fn key(id: u32) -> Key {
    [u32::BITS, id]
}

fn padded<const N: usize>(label: &Option<Label<N>>) -> [u8; N] {
    let (mut bytes, text) = ([0; N], label.as_ref().map_or("", Label::as_str));
    bytes[..text.len()].copy_from_slice(text.as_bytes());
    bytes
}

fn unpadded<const N: usize>(bytes: &[u8; N]) -> Option<Label<N>> {
    str::from_utf8(bytes).ok()?.trim_end_matches('\0').parse().ok()
}
