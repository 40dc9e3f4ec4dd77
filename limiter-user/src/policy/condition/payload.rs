//! Bytes at an offset in a packet's payload.

use std::fmt;

use limiter_common::layout::classifier::PATTERN_LENGTH;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::problem::Problem;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Written", into = "Written")]
pub struct Payload {
    pub offset: u16,
    /// With no bit set outside the mask, which is as long.
    pub bytes: Vec<u8>,
    pub mask: Vec<u8>,
}

#[skip_serializing_none]
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as { offset = 0, hex = \"ffffffff\" }")]
struct Written {
    #[serde(default)]
    offset: u16,
    hex: Option<String>,
    text: Option<String>,
    mask: Option<String>,
}

impl Payload {
    fn has_mask(&self) -> bool {
        self.mask.iter().any(|bits| *bits != u8::MAX)
    }

    /// Whether a packet that has this pattern has `other` too.
    pub fn implies(&self, other: &Self) -> bool {
        let wanted = (usize::from(other.offset)..).zip(other.bytes.iter().zip(&other.mask));
        wanted.into_iter().all(|(offset, (byte, mask))| {
            let at = offset.checked_sub(self.offset.into()).filter(|at| *at < self.bytes.len());
            at.is_some_and(|at| self.mask[at] & mask == *mask && self.bytes[at] & mask == *byte)
        })
    }
}

impl TryFrom<Written> for Payload {
    type Error = Problem;

    fn try_from(Written { offset, hex, text, mask }: Written) -> Result<Self, Problem> {
        let bytes = match (hex, text) {
            (Some(hex), None) => from_hex(&hex)?,
            (None, Some(text)) => text.into_bytes(),
            _ => {
                let remedy = "give one of the two, as in { offset = 0, hex = \"ffffffff54\" }";
                return Err(Problem::new("a pattern is either `hex` or `text`", remedy));
            }
        };
        if !(1..=PATTERN_LENGTH).contains(&bytes.len()) {
            let cause = format!("a pattern has 1 to {PATTERN_LENGTH} bytes, not {}", bytes.len());
            return Err(Problem::new(cause, "keep the part that tells these packets from others"));
        }
        let mask = mask.map_or(Ok(vec![u8::MAX; bytes.len()]), |mask| from_hex(&mask))?;
        if mask.len() != bytes.len() {
            let cause =
                format!("the mask has {} bytes, and the pattern {}", mask.len(), bytes.len());
            return Err(Problem::new(cause, "make them as long as each other"));
        }
        Ok(Self { offset, bytes: bytes.iter().zip(&mask).map(|(a, b)| a & b).collect(), mask })
    }
}

impl From<Payload> for Written {
    fn from(payload: Payload) -> Self {
        let mask = payload.has_mask().then(|| hex::encode(&payload.mask));
        Self { offset: payload.offset, hex: Some(hex::encode(payload.bytes)), text: None, mask }
    }
}

fn from_hex(text: &str) -> Result<Vec<u8>, Problem> {
    let digits = text.to_ascii_lowercase().replace("0x", "").replace([' ', ':'], "");
    hex::decode(digits).map_err(|_| {
        let remedy = "write two digits for each byte, as in \"ff ff ff ff 54\"";
        Problem::new(format!("{text:?} is not bytes in hexadecimal"), remedy)
    })
}

impl fmt::Display for Payload {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}", hex::encode(&self.bytes))?;
        if self.has_mask() {
            write!(f, "/{}", hex::encode(&self.mask))?;
        }
        write!(f, " at {}", self.offset)
    }
}
