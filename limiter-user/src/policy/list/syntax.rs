//! How a policy names a list: `"drop.txt"`, or `{ file = "all.csv", where = { country = "ZZ" } }`.

use std::{collections::BTreeMap, fmt, path::PathBuf};

use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{
        Error, MapAccess, SeqAccess, Visitor,
        value::{MapAccessDeserializer, SeqAccessDeserializer},
    },
};
use serde_with::{DeserializeAs, Same, SerializeAs};

use super::List;
use crate::{lists::Filter, policy::syntax::Texts};

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Table {
    file: PathBuf,
    #[serde(default, rename = "where", deserialize_with = "filter")]
    filter: Filter,
}

fn filter<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Filter, D::Error> {
    BTreeMap::<Same, Texts>::deserialize_as(deserializer).map(|fields| Filter { fields })
}

/// Without a `where` it is a bare path, in the stored form and its digest too.
impl Serialize for List {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if self.filter.is_empty() {
            return self.path.serialize(serializer);
        }
        Table { file: self.path.clone(), filter: self.filter.clone() }.serialize(serializer)
    }
}

/// Not an untagged enum, whose errors do not say which key is wrong.
impl<'de> Deserialize<'de> for List {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(One)
    }
}

struct One;

impl<'de> Visitor<'de> for One {
    type Value = List;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a path, or a table such as { file = \"a.csv\", where = { country = \"ZZ\" } }")
    }

    fn visit_str<E: Error>(self, path: &str) -> Result<List, E> {
        Ok(List::at(path.into()))
    }

    fn visit_map<A: MapAccess<'de>>(self, table: A) -> Result<List, A::Error> {
        let Table { file, filter } = Table::deserialize(MapAccessDeserializer::new(table))?;
        Ok(List { filter, ..List::at(file) })
    }
}

/// Several lists, or one alone. Unlike `serde_with::OneOrMany`, it keeps an error as it is.
pub struct Lists;

impl<'de> DeserializeAs<'de, Vec<List>> for Lists {
    fn deserialize_as<D: Deserializer<'de>>(deserializer: D) -> Result<Vec<List>, D::Error> {
        deserializer.deserialize_any(Self)
    }
}

impl SerializeAs<Vec<List>> for Lists {
    fn serialize_as<S: Serializer>(lists: &Vec<List>, serializer: S) -> Result<S::Ok, S::Error> {
        lists.serialize(serializer)
    }
}

impl<'de> Visitor<'de> for Lists {
    type Value = Vec<List>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        One.expecting(f)
    }

    fn visit_str<E: Error>(self, path: &str) -> Result<Vec<List>, E> {
        Ok(vec![One.visit_str(path)?])
    }

    fn visit_map<A: MapAccess<'de>>(self, table: A) -> Result<Vec<List>, A::Error> {
        Ok(vec![One.visit_map(table)?])
    }

    fn visit_seq<A: SeqAccess<'de>>(self, lists: A) -> Result<Vec<List>, A::Error> {
        Vec::deserialize(SeqAccessDeserializer::new(lists))
    }
}
