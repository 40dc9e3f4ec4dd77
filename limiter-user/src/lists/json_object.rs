//! One JSON object: its fields, and which of them is its address.
//!
//! Values stay slices of the text, which tell their line and take no memory of their own.

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::{Deserializer, value::RawValue};

use super::{
    names::{ADDRESS, RANGE_END, RANGE_START, is_named, names_addresses},
    spelling::resembles_an_address,
};
use crate::problem::Problem;

const LENGTH_NAMES: &[&str] =
    &["prefix", "prefixlen", "prefixlength", "cidr", "len", "mask", "masklen", "netmask"];

/// Each takes many times its size in the file.
const MOST_MEMBERS: usize = 1 << 20;

type Text<'a> = Cow<'a, str>;

/// Not a map, which would lose one of two members with the same key.
pub struct Object<'a>(Vec<(Text<'a>, &'a str)>);

impl<'a> Object<'a> {
    /// `text` is valid JSON.
    pub fn parse(text: &'a str) -> Result<Self, Problem> {
        let mut parts = items(text);
        let pairs = std::iter::from_fn(|| Some((string(parts.next()?)?, parts.next()?)));
        let members: Vec<_> = pairs.take(MOST_MEMBERS + 1).collect();
        if members.len() > MOST_MEMBERS {
            let cause = format!("this object has more than {MOST_MEMBERS} keys");
            return Err(Problem::new(cause, "check that it is the right file"));
        }
        Ok(Self(members))
    }

    pub fn containers(&self) -> impl Iterator<Item = (&str, &'a str)> {
        self.members().filter(|(_, value)| is_container(value))
    }

    /// What `where` can pick by. An array gives each of its values.
    pub fn fields(&self) -> impl Iterator<Item = (&str, Text<'a>)> {
        self.members().flat_map(|(key, value)| {
            let many = value.starts_with('[').then(|| items(value));
            let values = many.into_iter().flatten().chain([value]);
            let scalars = values.filter(|value| !is_container(value));
            scalars.map(move |value| (key, string(value).unwrap_or(value.into())))
        })
    }

    /// The last line of Spamhaus's lists.
    pub fn is_metadata(&self) -> bool {
        self.strings().any(|(key, value)| key == "type" && value == "metadata")
    }

    /// In a line such as `{"ip": "192.0.2.7", "bgp_prefixes": [...]}`, the rest is notes.
    pub fn plainly_named_entry(&self) -> Option<Text<'a>> {
        let mut named = self.members().filter(|(key, _)| is_named(key, ADDRESS));
        let (_, only) = named.next().filter(|_| named.next().is_none())?;
        let has_length =
            self.members().any(|(key, value)| value != only && is_named(key, LENGTH_NAMES));
        string(only).filter(|text| resembles_an_address(text) && !has_length)
    }

    /// Under keys such as `cidr`, or as a range from `start` to `end`.
    pub fn named_entries(&self) -> Result<Vec<Text<'a>>, Problem> {
        let end_of_range = |names| {
            self.strings().find(|(key, text)| resembles_an_address(text) && is_named(key, names))
        };
        let named: Vec<_> =
            self.strings().filter(|(key, _)| names_addresses(key)).map(|(_, text)| text).collect();
        if named.is_empty()
            && let Some((_, first)) = end_of_range(RANGE_START)
            && let Some((_, last)) = end_of_range(RANGE_END)
        {
            return Ok(vec![format!("{first}-{last}").into()]);
        }
        self.unambiguous(named)
    }

    /// Under any key. Outside a row, a lone address is likelier to say who made the file.
    pub fn unnamed_entries(&self, is_row: bool) -> Result<Vec<Text<'a>>, Problem> {
        let texts = self.strings().map(|(_, text)| text);
        let is_entry = |text: &Text| resembles_an_address(text) && (is_row || !is_lone(text));
        self.unambiguous(texts.filter(is_entry).collect())
    }

    /// An object may have one entry of each family.
    fn unambiguous(&self, mut texts: Vec<Text<'a>>) -> Result<Vec<Text<'a>>, Problem> {
        // Some feeds give a network's first address as well as the network.
        if let Some(first) = texts.iter().find_map(|text| Some(text.split_once('/')?.0.to_owned()))
        {
            texts.retain(|text| *text != first);
        }
        let ipv6 = texts.iter().filter(|text| text.contains(':')).count();
        if ipv6 > 1 || texts.len() - ipv6 > 1 {
            return Err(Problem::new(
                "this object has more than one address, and any could be meant",
                "give it one key such as \"cidr\" or \"ip\"",
            ));
        }
        let is_length = |(key, value)| value != "null" && is_named(key, LENGTH_NAMES);
        let mut others = self
            .members()
            .filter(|(_, value)| string(value).is_none_or(|text| !texts.contains(&text)));
        if texts.iter().any(|text| is_lone(text)) && others.any(is_length) {
            return Err(Problem::new(
                "this object has an address, and a length or a mask apart from it",
                "write the two as one prefix, such as \"192.0.2.0/24\"",
            ));
        }
        Ok(texts)
    }

    fn members(&self) -> impl Iterator<Item = (&str, &'a str)> {
        self.0.iter().map(|(key, value)| (&**key, *value))
    }

    fn strings(&self) -> impl Iterator<Item = (&str, Text<'a>)> {
        self.members()
            .filter_map(|(key, value)| Some((key, string(value).filter(|text| !text.is_empty())?)))
    }
}

/// The items of a valid array, or the keys and values of a valid object, one at a time.
pub fn items(container: &str) -> impl Iterator<Item = &str> {
    let mut rest = &container[1..];
    std::iter::from_fn(move || {
        rest = rest.trim_start_matches([',', ':', ' ', '\t', '\n']);
        rest.starts_with(|first| !matches!(first, ']' | '}')).then_some(())?;
        let item = <&RawValue>::deserialize(&mut Deserializer::from_str(rest)).ok()?.get();
        rest = &rest[item.len()..];
        Some(item)
    })
}

/// The text of a value that is a string.
pub fn string(value: &str) -> Option<Text<'_>> {
    let inner = value.strip_prefix('"')?.strip_suffix('"')?;
    let unescaped = inner.contains('\\').then(|| serde_json::from_str::<String>(value).ok());
    Some(unescaped.flatten().map_or(inner.into(), Text::Owned))
}

fn is_container(value: &str) -> bool {
    value.starts_with(['[', '{'])
}

fn is_lone(entry: &str) -> bool {
    !entry.contains(['/', '-'])
}
