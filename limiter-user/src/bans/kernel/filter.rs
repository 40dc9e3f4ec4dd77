//! Keeps the filter in front of the bans complete.

use std::{
    ops::ControlFlow,
    sync::atomic::{Ordering::SeqCst, fence},
};

use anyhow::Result;
use limiter_common::layout::{
    ban_filter::{FIRST_COARSE_WORD, Mark, WORDS, ipv6_level},
    key::Family,
    word::Word,
};

use super::Bans;
use crate::{bans::time::Uptime, policy::Prefix};

/// No count of commits reaches it.
const INCOMPLETE: u64 = u64::MAX;

/// With more bans than this, the test of a /16 would be a coin toss that the processor keeps losing.
const MOST_FOR_COARSE_BITS: u64 = 8192;

/// A filter that is built aside, so that the one in use is out of service only briefly.
pub(super) struct Draft {
    words: Box<[Word]>,
    ipv6_levels: Word,
}

impl Draft {
    pub fn new() -> Self {
        Self { words: bytemuck::zeroed_slice_box(WORDS as usize), ipv6_levels: Word::default() }
    }

    pub fn add(&self, prefix: Prefix) {
        mark(&self.words, &self.ipv6_levels, prefix);
    }
}

impl Bans {
    /// Clears the marks of the bans that are gone.
    pub(crate) fn rebuild_filter(&self, now: Uptime) -> Result<()> {
        if self.filter.is_none() {
            return Ok(());
        }
        let mut is_empty = true;
        let mut has_narrow = false;
        let draft = Draft::new();
        self.trie.walk(|prefix, key, page| {
            if page.longest.until > now.0 {
                draft.add(prefix);
                is_empty = false;
                has_narrow |= key.is_of_a_scope();
            }
            ControlFlow::Continue(())
        })?;
        self.control().has_no_manual_ban.set(is_empty.into());
        self.control().has_narrow_bans.set(has_narrow.into());
        self.install_filter(&draft, now)
    }

    /// `draft` has the bans of the trie.
    pub(super) fn install_filter(&self, draft: &Draft, now: Uptime) -> Result<()> {
        let (Some(filter), control) = (&self.filter, &self.control[0]) else { return Ok(()) };
        control.ban_filter.commits.set(INCOMPLETE);
        filter.iter().zip(&draft.words).for_each(|(word, drafted)| word.set(drafted.get()));
        control.ban_filter.ipv6_levels.set(draft.ipv6_levels.get());
        // The program may have marked a ban in a word that has just been overwritten.
        fence(SeqCst);
        self.mark_automatic(now)?;
        self.fill_coarse_bits_if_crowded();
        control.ban_filter.commits.set(control.bans.commits.get());
        control.bans.writes_left.replace(0, 1);
        Ok(())
    }

    pub(crate) fn mark_automatic(&self, now: Uptime) -> Result<()> {
        self.automatic.prefixes(now)?.iter().for_each(|(prefix, _)| self.mark(*prefix));
        Ok(())
    }

    pub(super) fn mark(&self, prefix: Prefix) {
        if let Some(filter) = &self.filter {
            mark(filter, &self.control[0].ban_filter.ipv6_levels, prefix);
        }
    }

    pub(super) fn fill_coarse_bits_if_crowded(&self) {
        let stored: u64 = self.control[0].bans.stored.iter().map(Word::get).sum();
        if let Some(filter) = self.filter.as_ref().filter(|_| stored > MOST_FOR_COARSE_BITS) {
            filter[FIRST_COARSE_WORD as usize..].iter().for_each(|word| word.set(u64::MAX));
        }
    }

    /// For a change whose bans have been marked.
    pub(super) fn count_commit(&self) {
        let control = &self.control[0];
        let before = self.control[0].bans.commits.get();
        control.bans.commits.set(before + 1);
        if self.filter.is_some() {
            control.ban_filter.commits.replace(before, before + 1);
        }
    }
}

fn mark(words: &[Word], ipv6_levels: &Word, prefix: Prefix) {
    let first = prefix.first().into();
    let length = prefix.length();
    let set = |(mark, count): (Mark, usize)| {
        words[mark.index as usize..][..count].iter().for_each(|word| word.set_bits(mark.bits));
    };
    if prefix.family() == Family::Ipv4 {
        Mark::of_ipv4(first, length).into_iter().zip(Mark::words_of_ipv4(length)).for_each(set);
    } else {
        ipv6_levels.set_bits(1 << ipv6_level(length));
        set((Mark::of_ipv6(first, ipv6_level(length)), 1));
    }
}
