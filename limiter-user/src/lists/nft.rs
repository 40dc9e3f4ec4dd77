//! The named sets in nftables' own syntax. Rules and maps are passed over.

use super::{
    lines::{self, LineFinder},
    rows::{Fault, Rows},
    spelling::{Add, not_only_addresses, range, resembles_an_address, word},
};
use crate::problem::Problem;

const ELEMENT_OPTIONS: [&str; 7] =
    ["timeout", "expires", "comment", "counter", "limit", "quota", "last"];

/// Of a statement. Only a rule has more, and rules are passed over.
const MOST_WORDS: usize = 64;

pub fn starts(line: &str) -> bool {
    matches!(
        tokens(line).take(3).collect::<Vec<_>>()[..],
        ["table", _, _]
            | ["set", _, "{"]
            | ["define", _, "="]
            | ["elements", "=", ..]
            | ["flush", "ruleset", ..]
            | ["add" | "create" | "flush", "table" | "set" | "element", _]
    )
}

pub fn read(text: &str, rows: &mut Rows) -> Result<(), Fault> {
    // Beside tables, a variable is likelier to serve a rule than to be the list.
    let reads_variables = !lines::content(text).any(|(line, _)| line.starts_with("table "));
    let mut script = Script { tokens: tokens(text), lines: LineFinder::new(text), rows };
    let mut set = Set::default();
    let mut open = Vec::new();
    while let Some((words, end)) = script.until(&["{", "}", ";", "\n"]) {
        let line = script.lines.line_of(words.first().unwrap_or(&end));
        match (&words[..], end) {
            (["table", .., table], "{") if open.is_empty() => {
                set.table = table;
                open.push(line);
            }
            (["set", name] | ["add" | "create", "set", .., name], "{") if open.len() < 2 => {
                let table = if let [_, _, .., table, _] = words[..] { table } else { set.table };
                set = Set { table, name, has_addresses: false };
                open.push(line);
            }
            (["type" | "typeof", kind @ ..], _) => {
                set.has_addresses = kind
                    .iter()
                    .any(|word| matches!(*word, "ipv4_addr" | "ipv6_addr" | "saddr" | "daddr"))
                    && !kind.contains(&"ether");
            }
            (["elements", "="], "{") => script.elements(set, line)?,
            (["add" | "create", "element", .., table, name], "{") => {
                script.elements(Set { table, name, has_addresses: false }, line)?;
            }
            (["define", name, "="], "{") if reads_variables => {
                script.elements(Set { name, ..Set::default() }, line)?;
            }
            (["include" | "elements", ..] | ["delete" | "destroy", "element", ..], _) => {
                return Err(unfollowed(line));
            }
            (_, "{") => script.skip_block(line)?,
            ([first, ..], _) if open.is_empty() && !is_command(first) => {
                return Err(unfollowed(line));
            }
            _ => {}
        }
        if end == "}" {
            open.pop().ok_or_else(|| unfollowed(line))?;
        }
    }
    open.pop().map_or(Ok(()), |line| Err(unclosed(line)))
}

#[derive(Clone, Copy, Default)]
struct Set<'a> {
    table: &'a str,
    name: &'a str,
    /// By its declaration. Without one, the elements tell.
    has_addresses: bool,
}

struct Script<'a, 'r, 'f, T> {
    tokens: T,
    lines: LineFinder<'a>,
    rows: &'r mut Rows<'f>,
}

impl<'a, T: Iterator<Item = &'a str>> Script<'a, '_, '_, T> {
    /// The next words, and which of `ends` follows them. At the end of the text that is none.
    fn until(&mut self, ends: &[&str]) -> Option<(Vec<&'a str>, &'a str)> {
        let mut words = Vec::new();
        for token in &mut self.tokens {
            if ends.contains(&token) {
                return Some((words, token));
            }
            words.extend((token != "\n" && words.len() < MOST_WORDS).then_some(token));
        }
        (!words.is_empty()).then_some((words, ""))
    }

    fn skip_block(&mut self, line: u32) -> Result<(), Fault> {
        let mut depth = 1;
        while depth > 0 {
            match self.tokens.next().ok_or_else(|| unclosed(line))? {
                "{" => depth += 1,
                "}" => depth -= 1,
                _ => {}
            }
        }
        Ok(())
    }

    fn elements(&mut self, mut set: Set, opened: u32) -> Result<(), Fault> {
        let fields = [("set", set.name), ("table", set.table)];
        let is_picked = self.rows.picker.matches(fields).is_picked();
        let mut first_fault = None;
        loop {
            let next = self.until(&[",", "}"]).filter(|(_, end)| !end.is_empty());
            let (words, end) = next.ok_or_else(|| unclosed(opened))?;
            if let (true, Some(first)) = (is_picked, words.first()) {
                set.has_addresses |= words.iter().any(|word| resembles_an_address(word));
                let read =
                    self.rows.add(self.lines.line_of(first), true, |add| element(&words, add));
                first_fault = first_fault.or(read.err());
            }
            if let Some(fault) = first_fault.take_if(|_| set.has_addresses) {
                return Err(fault);
            }
            if end == "}" {
                return Ok(());
            }
        }
    }
}

fn element(words: &[&str], add: Add) -> Result<(), Problem> {
    let options = match *words {
        [first, "-", last, ref options @ ..] => range(first, last, add).map(|()| options)?,
        [_, ".", ..] | [] => return Err(not_only_addresses()),
        [first, ref options @ ..] => word(first, add).map(|()| options)?,
    };
    let is_known = options.first().is_none_or(|option| ELEMENT_OPTIONS.contains(option));
    if !is_known || options.iter().any(|option| resembles_an_address(option)) {
        return Err(Problem::new("more follows this address", "put a comma after each element"));
    }
    Ok(())
}

fn is_command(word: &str) -> bool {
    matches!(
        word,
        "table" | "add" | "create" | "insert" | "flush" | "delete" | "destroy" | "define"
    )
}

/// Words, quoted strings, punctuation and line ends, without comments.
fn tokens(mut text: &str) -> impl Iterator<Item = &str> {
    const PUNCTUATION: [char; 6] = ['{', '}', ',', ';', '=', '\n'];
    let all = std::iter::from_fn(move || {
        text = text.trim_start_matches(|letter: char| letter.is_whitespace() && letter != '\n');
        let length = match text.chars().next()? {
            '#' => text.find('\n'),
            '"' => text[1..].find('"').map(|inner| inner + 2),
            letter if PUNCTUATION.contains(&letter) => Some(1),
            _ => text.find(|letter: char| {
                letter.is_whitespace() || PUNCTUATION.contains(&letter) || "#\"".contains(letter)
            }),
        };
        let token;
        (token, text) = text.split_at(length.unwrap_or(text.len()));
        Some(token)
    });
    all.filter(|token| !token.starts_with('#'))
}

fn unclosed(line: u32) -> Fault {
    Fault::cut_short(line, "this brace is never closed")
}

fn unfollowed(line: u32) -> Fault {
    Fault::new(
        line,
        "only nft can tell what this does to the sets",
        "use what `nft list set` prints",
    )
}
