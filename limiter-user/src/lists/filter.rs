//! A list's `where`: which rows to take, by their fields.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use serde::Serialize;
use serde_with::{OneOrMany, Same, formats::PreferOne, serde_as};

use super::names::is_same_name;
use crate::{
    problem::Problem,
    quote::{excerpt, some_of},
};

/// How many of a file's fields, or of a field's values, an error names.
const MOST_NAMED: usize = 20;

/// Each field must have one of its values. Without fields it picks every row.
#[serde_as]
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(transparent)]
pub struct Filter {
    #[serde_as(serialize_as = "BTreeMap<_, OneOrMany<Same, PreferOne>>")]
    pub fields: BTreeMap<String, Vec<String>>,
}

impl Filter {
    pub fn is_empty(&self) -> bool {
        self.fields.is_empty()
    }
}

impl fmt::Display for Filter {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let conditions = self.fields.iter().map(|(name, values)| {
            let values: Vec<_> = values.iter().map(quoted).collect();
            format!("{} is {}", excerpt(name), some_of(&values, " or "))
        });
        f.write_str(&conditions.collect::<Vec<_>>().join(" and "))
    }
}

/// For each field of a filter, whether a row meets it.
#[derive(Clone, Default)]
pub struct Matches(Vec<Option<bool>>);

impl Matches {
    pub fn is_picked(&self) -> bool {
        self.0.iter().all(|is_met| *is_met == Some(true))
    }

    /// What a row does not say itself, it has from what encloses it.
    pub fn within(self, outer: &Self) -> Self {
        Self(self.0.iter().zip(&outer.0).map(|(own, outer)| own.or(*outer)).collect())
    }

    /// What either meets.
    pub fn or(self, other: &Self) -> Self {
        Self(self.0.iter().zip(&other.0).map(|(own, other)| *own.max(other)).collect())
    }
}

/// Applies a filter, and remembers enough of a file to explain why nothing was picked.
pub struct Picker<'a> {
    wanted: Vec<Wanted<'a>>,
    names_seen: BTreeSet<String>,
}

struct Wanted<'a> {
    name: &'a str,
    values: &'a [String],
    was_met: bool,
    values_seen: BTreeSet<String>,
}

impl<'a> Picker<'a> {
    pub fn new(filter: &'a Filter) -> Self {
        let wanted = filter.fields.iter().map(|(name, values)| Wanted {
            name,
            values,
            was_met: false,
            values_seen: BTreeSet::new(),
        });
        Self { wanted: wanted.collect(), names_seen: BTreeSet::new() }
    }

    pub fn picks_all(&self) -> bool {
        self.wanted.is_empty()
    }

    pub fn asks_for(&self, name: &str) -> bool {
        self.wanted.iter().any(|wanted| is_same_name(wanted.name, name))
    }

    /// A name may come several times, and then any of its values will do.
    pub fn matches<'f>(
        &mut self,
        fields: impl IntoIterator<Item = (&'f str, impl AsRef<str>)>,
    ) -> Matches {
        if self.picks_all() {
            return Matches::default();
        }
        let mut matches = vec![None; self.wanted.len()];
        for (name, value) in fields {
            remember(&mut self.names_seen, name);
            for (wanted, is_met) in self.wanted.iter_mut().zip(&mut matches) {
                if is_same_name(wanted.name, name) {
                    *is_met = Some(wanted.accepts(value.as_ref().trim())).max(*is_met);
                }
            }
        }
        Matches(matches)
    }

    pub fn why_nothing(&self) -> Problem {
        if self.names_seen.is_empty() {
            return no_fields();
        }
        if let Some(absent) = self.wanted.iter().find(|wanted| wanted.values_seen.is_empty()) {
            return Problem::new(
                format!("the list has no field {}", quoted(absent.name)),
                format!(
                    "in `where`, use one of {}",
                    listed(&self.names_seen, |name| excerpt(name))
                ),
            );
        }
        match self.wanted.iter().find(|wanted| !wanted.was_met) {
            Some(Wanted { name, values_seen, .. }) => Problem::new(
                format!("no row has the {} that `where` asks for", excerpt(name)),
                format!("use one of {}", listed(values_seen, |value| quoted(value))),
            ),
            None => Problem::new(
                "each field of `where` matches somewhere, but no address has them all together",
                "take a field out of `where`, or give it more values",
            ),
        }
    }
}

impl Wanted<'_> {
    fn accepts(&mut self, value: &str) -> bool {
        remember(&mut self.values_seen, value);
        let is_met = self.values.iter().any(|wanted| folded(wanted).eq(folded(value)));
        self.was_met |= is_met;
        is_met
    }
}

pub fn no_fields() -> Problem {
    Problem::new(
        "this list has no fields for `where` to pick by",
        "take out `where`, or give the columns a heading such as network,country",
    )
}

fn folded(text: &str) -> impl Iterator<Item = char> {
    text.chars().flat_map(char::to_lowercase)
}

fn remember(seen: &mut BTreeSet<String>, text: &str) {
    if seen.len() <= MOST_NAMED && !seen.contains(text) {
        seen.insert(text.into());
    }
}

fn listed(seen: &BTreeSet<String>, show: fn(&String) -> String) -> String {
    let more = (seen.len() > MOST_NAMED).then(|| "and others".into());
    seen.iter().take(MOST_NAMED).map(show).chain(more).collect::<Vec<_>>().join(", ")
}

fn quoted(text: impl AsRef<str>) -> String {
    format!("\"{}\"", excerpt(text.as_ref()))
}
