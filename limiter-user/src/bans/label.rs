//! The names of bans' owners, and their reasons.

use std::{fmt, str::FromStr, sync::Arc};

use serde_with::{DeserializeFromStr, SerializeDisplay};

use crate::problem::Problem;

pub(super) const NAME_BYTES: usize = 64;
pub(super) const REASON_BYTES: usize = 256;

pub type OwnerName = Label<NAME_BYTES>;
pub type BanReason = Label<REASON_BYTES>;
pub type RuleName = Label<REASON_BYTES>;

/// One line of up to `N` bytes, which is safe on a terminal.
#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, SerializeDisplay, DeserializeFromStr,
)]
pub struct Label<const N: usize>(Arc<str>);

impl<const N: usize> Label<N> {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl<const N: usize> FromStr for Label<N> {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        let text = text.trim();
        let cause = match text.len() {
            0 => "the text is empty",
            length if length > N => "the text is too long",
            _ if text.contains(upsets_a_line) => "the text holds a control character",
            _ => return Ok(Self(text.into())),
        };
        Err(Problem::new(cause, format!("write one line of 1 to {N} bytes")))
    }
}

/// Control characters, and Unicode's line separators and overrides of the direction of writing.
fn upsets_a_line(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

impl<const N: usize> fmt::Display for Label<N> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}
