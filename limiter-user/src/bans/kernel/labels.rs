//! Owners' names, reasons and scopes, each set stored once however many bans have it.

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
    bans::{
        covers::Covers,
        label::{BanReason, Label, NAME_BYTES, OwnerName, REASON_BYTES},
    },
    kernel::bpf::batch::BatchMap,
};

const PIN: &str = "ban-labels";

pub type Texts = (Option<OwnerName>, Option<BanReason>, Covers);

const NONE: Texts = (None, None, Covers::Everything);

/// Added to the id of a narrow ban's label, for a second record. Its reason is the rule, if any.
const SCOPE: u32 = 1 << 31;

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
            return Ok(Some(NONE));
        }
        if let Some(known) = self.read.borrow().get(&id) {
            return Ok(known.clone());
        }
        let covers = |scope: Stored| unpadded(&scope.reason).map_or(Covers::All, Covers::Rule);
        // The scope is written first and removed last, so it is there if the rest is, before and after.
        let before = self.stored(id)?;
        let scope = self.stored(id | SCOPE)?;
        let after = self.stored(id)?;
        let texts = before.and(after).map(|Stored { name, reason }| {
            (unpadded(&name), unpadded(&reason), scope.map(covers).unwrap_or_default())
        });
        self.read.borrow_mut().insert(id, texts.clone());
        Ok(texts)
    }

    fn stored(&self, id: u32) -> Result<Option<Stored>> {
        Ok(match &self.map {
            Some(map) => map.get(&key(id))?,
            // Another command may have made the first label just now.
            None => BatchMap::open(&self.pin)?.map(|map| map.get(&key(id))).transpose()?.flatten(),
        })
    }

    /// Stores the texts unless they are there already. The hash only says where to start looking.
    pub fn id_of(&mut self, texts: Texts) -> Result<u32> {
        if texts == NONE {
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
        if !texts.2.is_everything() {
            let scope = Stored { reason: padded(&texts.2.rule().cloned()), ..Stored::zeroed() };
            map.write(&[key(id | SCOPE)], &[scope]).map_err(|(_, error)| error)?;
        }
        map.write(&[key(id)], &[stored]).map_err(|(_, error)| error)?;
        self.read.get_mut().insert(id, Some(texts));
        Ok(id)
    }

    pub fn keep_only(&mut self, used: &HashSet<u32>) -> Result<()> {
        let Some(map) = &self.map else { return Ok(()) };
        let mut unused = Vec::new();
        map.walk(|key @ [_, id], _| {
            unused.extend((!used.contains(&(id & !SCOPE))).then_some(key));
            ControlFlow::Continue(())
        })?;
        unused.sort_unstable();
        self.read.get_mut().clear();
        Ok(map.remove(&unused)?)
    }
}

fn key(id: u32) -> Key {
    [u32::BITS, id]
}

fn padded<const N: usize>(label: &Option<Label<N>>) -> [u8; N] {
    let mut bytes = [0; N];
    let text = label.as_ref().map_or("", Label::as_str);
    bytes[..text.len()].copy_from_slice(text.as_bytes());
    bytes
}

fn unpadded<const N: usize>(bytes: &[u8; N]) -> Option<Label<N>> {
    str::from_utf8(bytes).ok()?.trim_end_matches('\0').parse().ok()
}
