//! The addresses that a rule names at one end of a packet, in the policy and in files.

use crate::{
    policy::{List, Prefix, Rule},
    quote::some_of,
};

#[derive(Clone, Copy)]
pub struct End<'a> {
    inline: &'a [Prefix],
    files: &'a [List],
}

impl<'a> End<'a> {
    /// Nothing, if the rule leaves that end open.
    fn new(inline: &'a Option<Vec<Prefix>>, files: &'a Option<Vec<List>>) -> Option<Self> {
        (inline.is_some() || files.is_some()).then(|| Self {
            inline: inline.as_deref().unwrap_or_default(),
            files: files.as_deref().unwrap_or_default(),
        })
    }

    pub fn prefixes(self) -> impl Iterator<Item = Prefix> + 'a {
        self.inline.iter().copied().chain(self.files.iter().flat_map(List::prefixes))
    }

    pub(super) fn in_words(self) -> String {
        let inline = (!self.inline.is_empty()).then(|| some_of(self.inline, " or "));
        let files = self.files.iter().map(|list| format!("the list {}", list.in_words()));
        inline.into_iter().chain(files).collect::<Vec<_>>().join(" or ")
    }
}

impl<L> Rule<L> {
    pub fn sources(&self) -> Option<End<'_>> {
        End::new(&self.from, &self.from_files)
    }

    pub fn destinations(&self) -> Option<End<'_>> {
        End::new(&self.to, &self.to_files)
    }

    /// The same rule with the entries of its files written out.
    pub(in crate::policy) fn without_files(&self) -> Self
    where
        L: Clone,
    {
        let [from, to]: [Option<Vec<_>>; 2] =
            [self.sources(), self.destinations()].map(|end| Some(end?.prefixes().collect()));
        // A policy cannot say `from = []`.
        if from.iter().chain(&to).any(Vec::is_empty) {
            return self.clone();
        }
        Self { from, to, from_files: None, to_files: None, ..self.clone() }
    }
}
