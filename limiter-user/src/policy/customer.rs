//! One customer of a policy, and how it is found.

use std::{collections::HashMap, sync::Arc};

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_with::{DeserializeAs, SerializeAs};

use super::{Direction, Limit, List, Per, Policy, Prefix, Rate, UNLISTED};
use crate::{lists::Entry, problem::Problem, quote::some_of};

#[derive(Clone, Copy)]
pub struct Customer<'a> {
    pub name: &'a str,
    /// Its position in the file.
    pub index: usize,
    pub line: u32,
    pub up: &'a Rate,
    pub down: &'a Rate,
    pub entries: &'a [Entry],
    /// The position of its node, and that node's name.
    pub parent: Option<(u16, &'a str)>,
}

impl<'a> Customer<'a> {
    /// What comes in from a customer is its upload.
    pub fn rate(&self, way: Direction) -> &'a Rate {
        if way.is_ingress() { self.up } else { self.down }
    }

    pub fn prefixes(&self) -> impl Iterator<Item = Prefix> + use<'a> {
        self.entries.iter().filter_map(Entry::prefix)
    }

    pub fn is_suspended(&self) -> bool {
        self.down.is_zero()
    }

    fn has_the_terms_of(&self, other: &Self) -> bool {
        let speed = |rate: &Rate| rate.as_fraction();
        [self.up, self.down].map(speed) == [other.up, other.down].map(speed)
            && self.parent.map(|(_, name)| name) == other.parent.map(|(_, name)| name)
            && self.prefixes().eq(other.prefixes())
    }
}

impl List {
    /// None, in a list that is only of addresses.
    pub fn customers(&self) -> impl Iterator<Item = Customer<'_>> {
        let mut entries = self.entries().chunk_by(|one, next| one.line == next.line);
        let rows = self.rows.iter().flat_map(|file| file.rows.iter().map(|row| (row, &file.rates)));
        rows.enumerate().map(move |(index, (row, rates))| {
            let [up, down] = row.rates.map(|position| &rates[position as usize]);
            let entries = entries.next().unwrap_or_default();
            let parent = self.network.parents.get(index).copied().flatten();
            let parent = parent.map(|position| (position, &*self.network.node(position).name));
            Customer { name: &row.name, index, line: row.line, up, down, entries, parent }
        })
    }
}

/// The names of the customers that differ between two files.
#[derive(Default)]
pub struct CustomerChanges<'a> {
    pub added: Vec<&'a str>,
    pub changed: Vec<&'a str>,
    pub removed: Vec<&'a str>,
}

impl<'a> CustomerChanges<'a> {
    pub fn between(old: Option<&'a List>, new: Option<&'a List>) -> Self {
        let customers = |list: Option<&'a List>| list.into_iter().flat_map(List::customers);
        let mut left: HashMap<_, _> =
            customers(old).map(|customer| (customer.name, customer)).collect();
        let mut changes = Self::default();
        for now in customers(new) {
            match left.remove(now.name) {
                None => changes.added.push(now.name),
                Some(was) if !was.has_the_terms_of(&now) => changes.changed.push(now.name),
                Some(_) => {}
            }
        }
        changes.removed.extend(left.into_keys());
        changes.removed.sort_unstable();
        changes
    }
}

impl Policy {
    pub fn each_customer(&self) -> impl Iterator<Item = Customer<'_>> {
        self.customers.iter().flat_map(List::customers)
    }

    /// Those of the customers, and then [`UNLISTED`].
    pub fn account_names(&self) -> impl Iterator<Item = &str> {
        self.each_customer()
            .map(|customer| customer.name)
            .chain(self.customers.as_ref().map(|_| UNLISTED))
    }

    /// In any letter case, if only one fits.
    pub fn customer_named(&self, name: &str) -> Result<Customer<'_>, Problem> {
        let lower = name.trim().to_lowercase();
        let like: Vec<_> = self
            .each_customer()
            .filter(|customer| customer.name.to_lowercase().contains(&lower))
            .collect();
        let mut alike = like.iter().filter(|customer| customer.name.to_lowercase() == lower);
        let only = alike.next().filter(|_| alike.next().is_none());
        like.iter().find(|customer| customer.name == name).or(only).copied().ok_or_else(|| {
            let names: Vec<_> =
                like.iter().map(|customer| format!("{:?}", customer.name)).collect();
            let remedy = match names.is_empty() {
                true => "give a name from the customers file, in quotes if it has spaces".into(),
                false => format!("give one whole, such as {}", some_of(&names, ", ")),
            };
            Problem::new(format!("no customer is named {name:?}"), remedy)
        })
    }

    /// The first that holds customers to their plans in one direction.
    pub fn limit_per_customer(&self, way: Direction) -> Option<&Limit> {
        let mut rules = self.rules.iter().filter(|rule| rule.facing(way).is_some()).peekable();
        let overall =
            if way.is_ingress() || rules.peek().is_some() { &self.overall[..] } else { &[] };
        rules.flat_map(|rule| &rule.limits).chain(overall).find(|limit| limit.per == Per::Customer)
    }

    /// The customer with the longest prefix that holds all of `addresses`.
    pub fn customer_of(&self, addresses: Prefix) -> Option<Customer<'_>> {
        let addresses = addresses.translated();
        let longest = |customer: &Customer| {
            customer.prefixes().filter(|own| own.contains(addresses)).map(Prefix::length).max()
        };
        self.each_customer().filter(|customer| longest(customer).is_some()).max_by_key(longest)
    }
}

/// A policy names the file by its path alone.
pub(super) struct CustomersFile;

impl<'de> DeserializeAs<'de, List> for CustomersFile {
    fn deserialize_as<D: Deserializer<'de>>(deserializer: D) -> Result<List, D::Error> {
        let mut list = List::at(Deserialize::deserialize(deserializer)?);
        list.rows = Some(Arc::default());
        Ok(list)
    }
}

impl SerializeAs<List> for CustomersFile {
    fn serialize_as<S: Serializer>(list: &List, serializer: S) -> Result<S::Ok, S::Error> {
        list.serialize(serializer)
    }
}
