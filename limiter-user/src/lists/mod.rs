//! From bytes to rows and prefixes, with one reader for each format. It knows nothing of policies.

mod columns;
mod delegation;
mod entry;
mod filter;
mod geolocation;
mod holes;
mod ipset;
mod json;
mod json_object;
mod layout;
mod lines;
mod maxmind;
pub(crate) mod names;
mod nft;
mod nft_json;
mod p2p;
mod plain;
mod prefix;
mod records;
pub(crate) mod rows;
pub(crate) mod spelling;
pub(crate) mod table;
mod text;
mod tor;

use std::io::Read;

pub use entry::{Entry, MAX_ENTRIES};
pub use filter::Filter;
pub use layout::{Contents, read};
pub use prefix::Prefix;
pub use text::{bytes_of_file, decode, read_text};

use crate::{problem::Problem, quote::printable};

/// Reads a list in any layout, which may be empty. Errors call it `name`.
pub fn read_prefixes(name: &str, input: impl Read) -> Result<Vec<Prefix>, Problem> {
    let name = printable(name);
    let bytes = text::unpack(&name, input)?;
    let entries = read(&name, bytes, &Filter::default(), MAX_ENTRIES)?.entries;
    Ok(entries.iter().filter_map(Entry::prefix).collect())
}
