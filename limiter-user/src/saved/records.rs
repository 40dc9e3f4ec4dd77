//! A file that shows whether it is whole: a heading with its kind, its version and its number of
//! records, and then one record a line, as a CRC-32 and JSON. More records may be appended.
//!
//! A file is never overwritten on a doubt. One that cannot be read is left alone, and one that has a
//! flaw is first given a second name.

use std::{
    fs::{self, DirBuilder, File, Metadata},
    io::{self, ErrorKind, Write},
    os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use serde::{Serialize, de::DeserializeOwned};

use crate::{digest::digest, problem::Problem};

const VERSION: u32 = 1;

pub struct RecordFile {
    pub path: PathBuf,
    pub kind: &'static str,
}

pub struct Contents<T> {
    /// Those that are whole.
    pub records: Vec<T>,
    pub damage: Option<Damage>,
}

pub struct Damage {
    path: PathBuf,
    flaw: String,
    kept_as: PathBuf,
}

impl Damage {
    pub fn warning(&self, lost: &str, remedy: &str) -> Problem {
        Problem::new(
            format!("some or all of the {lost} in {:?} are lost: {}", self.path, self.flaw),
            format!("{remedy}; the file is kept as {:?}", self.kept_as),
        )
    }
}

impl RecordFile {
    /// A file that is absent has no records.
    pub fn read<T: DeserializeOwned>(&self) -> io::Result<Contents<T>> {
        let mut records = Vec::new();
        let keep =
            |json: &[u8]| serde_json::from_slice(json).map(|record| records.push(record)).is_ok();
        let flaw = self.bytes()?.and_then(|bytes| self.flaw_in(&bytes, keep));
        let damage = flaw.map(|flaw| Damage {
            path: self.path.clone(),
            flaw,
            kept_as: self.set_aside().unwrap_or(self.path.clone()),
        });
        Ok(Contents { records, damage })
    }

    /// The first record, if the whole file is sound. This is much quicker than reading them all.
    pub fn first<T: DeserializeOwned>(&self) -> io::Result<Option<T>> {
        let mut first = None;
        let keep = |json: &[u8]| first.get_or_insert_with(|| serde_json::from_slice(json)).is_ok();
        let flaw = self.bytes()?.and_then(|bytes| self.flaw_in(&bytes, keep));
        Ok(first.and_then(Result::ok).filter(|_| flaw.is_none()))
    }

    /// False for a file that is absent.
    pub fn is_whole(&self) -> io::Result<bool> {
        Ok(self.bytes()?.is_some_and(|bytes| self.flaw_in(&bytes, |_| true).is_none()))
    }

    /// It changes when the file grows or another takes its place, and is zero if there is none.
    pub fn stamp(&self) -> io::Result<u64> {
        Ok(if_present(fs::metadata(&self.path))?.as_ref().map_or(0, stamp_of))
    }

    /// Where the last file that had a flaw is kept.
    pub fn damaged_path(&self) -> PathBuf {
        self.path.with_extension("damaged")
    }

    /// Replaces the file in one step, unless it holds just this already, and gives its length. Only
    /// one command at a time may write it.
    pub fn replace(&self, records: &[impl Serialize]) -> io::Result<u64> {
        let mut bytes = format!("limiter {} {VERSION} {}\n", self.kind, records.len()).into_bytes();
        for record in records {
            bytes.extend(line(record)?);
        }
        match self.bytes()? {
            Some(earlier) if earlier == bytes => {}
            Some(earlier) if self.flaw_in(&earlier, |_| true).is_some() => {
                self.set_aside()?;
                self.write(&bytes)?;
            }
            _ => self.write(&bytes)?,
        }
        // An earlier try may have got no further than the rename.
        File::open(self.dir())?.sync_all()?;
        Ok(bytes.len() as u64)
    }

    pub(super) fn write(&self, bytes: &[u8]) -> io::Result<()> {
        create_dir(self.dir())?;
        let new = self.path.with_extension("new");
        let mut file =
            File::options().write(true).create(true).truncate(true).mode(0o600).open(&new)?;
        let written = file.write_all(bytes).and_then(|()| file.sync_all());
        // On a full disk, half a file would keep the room that the next try needs.
        written
            .and_then(|()| fs::rename(&new, &self.path))
            .inspect_err(|_| drop(fs::remove_file(&new)))
    }

    /// Adds a record to a file that still has this stamp, and gives the number of bytes added.
    pub fn append(&self, record: &impl Serialize, stamp: u64) -> io::Result<u64> {
        let mut file = File::options().append(true).open(&self.path)?;
        let before = file.metadata()?;
        if stamp_of(&before) != stamp {
            return Err(io::Error::other("something else has changed the file"));
        }
        let line = line(record)?;
        // On a full disk, half a line would keep the room that the next try needs.
        file.write_all(&line).inspect_err(|_| drop(file.set_len(before.len())))?;
        file.sync_data()?;
        Ok(line.len() as u64)
    }

    fn dir(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    fn bytes(&self) -> io::Result<Option<Vec<u8>>> {
        if_present(fs::read(&self.path))
    }

    /// Gives the file a second name, which outlasts its being replaced. An earlier file of that
    /// name is numbered.
    fn set_aside(&self) -> io::Result<PathBuf> {
        let aside = self.damaged_path();
        if aside.try_exists()? {
            if fs::metadata(&aside)?.ino() == fs::metadata(&self.path)?.ino() {
                return Ok(aside);
            }
            let mut number = 1;
            while aside.with_added_extension(number.to_string()).try_exists()? {
                number += 1;
            }
            fs::rename(&aside, aside.with_added_extension(number.to_string()))?;
        }
        fs::hard_link(&self.path, &aside).map(|()| aside)
    }

    /// Gives each record that is whole to `accept`, and says what is wrong with the rest.
    fn flaw_in(&self, bytes: &[u8], mut accept: impl FnMut(&[u8]) -> bool) -> Option<String> {
        let mut lines = bytes.split_inclusive(|byte| *byte == b'\n');
        let (expected, mut flaw) = match lines.next().and_then(|line| self.heading(line)) {
            Some((VERSION, count)) => (count, None),
            Some((version, _)) => return Some(format!("a newer limiter wrote version {version}")),
            None => (0, Some("its first line is damaged".into())),
        };
        let mut count = 0;
        // A power cut can tear an append, whose command then never reported success.
        for line in lines.filter_map(|line| line.strip_suffix(b"\n")) {
            count += 1;
            if !checked_json(line).is_some_and(&mut accept) {
                flaw = flaw.or(Some(format!("line {} is damaged", count + 1)));
            }
        }
        flaw.or((count < expected).then(|| "it is cut short".into()))
    }

    /// The version, and how many records the file had when it was made.
    fn heading(&self, line: &[u8]) -> Option<(u32, usize)> {
        let numbers =
            str::from_utf8(line).ok()?.strip_prefix(&format!("limiter {} ", self.kind))?;
        let (version, count) = numbers.trim_end().split_once(' ')?;
        Some((version.parse().ok()?, count.parse().ok()?))
    }
}

fn line(record: &impl Serialize) -> io::Result<Vec<u8>> {
    let json = serde_json::to_string(record)?;
    Ok(format!("{:08x} {json}\n", crc32fast::hash(json.as_bytes())).into())
}

fn checked_json(line: &[u8]) -> Option<&[u8]> {
    let (sum, json) = str::from_utf8(line).ok()?.split_once(' ')?;
    (u32::from_str_radix(sum, 16) == Ok(crc32fast::hash(json.as_bytes())))
        .then_some(json.as_bytes())
}

fn stamp_of(file: &Metadata) -> u64 {
    digest(&(file.dev(), file.ino(), file.len()))
}

pub(super) fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Ok(None)
        }
        other => other.map(Some),
    }
}

/// A new directory outlasts a power cut only once its parent has been synced.
pub fn create_dir(dir: &Path) -> io::Result<()> {
    let Some(parent) = dir.parent().filter(|_| !dir.is_dir()) else { return Ok(()) };
    create_dir(parent)?;
    DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
    File::open(parent)?.sync_all()
}

#[cfg(test)]
mod tests {
    use super::*;

    const WHOLE: &str = "limiter bans 1 2\n83dcefb7 1\n1ad5be0d 2\n6dd28e9b 3\n";

    fn file_in(dir: &tempfile::TempDir) -> RecordFile {
        RecordFile { path: dir.path().join("bans"), kind: "bans" }
    }

    fn read(text: &[u8]) -> (Vec<u32>, Option<String>) {
        let dir = tempfile::tempdir().unwrap();
        fs::write(file_in(&dir).path, text).unwrap();
        let Contents { records, damage } = file_in(&dir).read().unwrap();
        (records, damage.map(|damage| damage.flaw))
    }

    #[test]
    fn version_1_never_changes() {
        let dir = tempfile::tempdir().unwrap();
        let file = file_in(&dir);
        file.replace(&[1, 2]).and_then(|_| file.append(&3, file.stamp()?)).unwrap();
        assert_eq!(fs::read_to_string(&file.path).unwrap(), WHOLE);
        assert_eq!(read(WHOLE.as_bytes()), (vec![1, 2, 3], None));
    }

    #[test]
    fn no_file_with_a_flaw_is_ever_overwritten() {
        let dir = tempfile::tempdir().unwrap();
        let file = file_in(&dir);
        for text in ["first", "second", "third"] {
            fs::write(&file.path, text).unwrap();
            file.replace(&[1]).unwrap();
        }
        let kept = ["bans.damaged.1", "bans.damaged.2", "bans.damaged"];
        let texts = kept.map(|name| fs::read_to_string(dir.path().join(name)).unwrap());
        assert_eq!(texts, ["first", "second", "third"]);
    }

    #[test]
    fn a_cut_is_a_flaw_unless_it_only_tears_an_append() {
        let made = WHOLE.find("6dd2").unwrap();
        for length in 0..WHOLE.len() {
            let (records, flaw) = read(&WHOLE.as_bytes()[..length]);
            assert!([1, 2].starts_with(&records));
            assert_eq!(flaw.is_some(), length < made, "{length}");
        }
    }

    #[test]
    fn a_damaged_record_costs_no_other() {
        let damaged = WHOLE.replace("0d 2", "0d 7");
        assert_eq!(read(damaged.as_bytes()), (vec![1, 3], Some("line 3 is damaged".into())));
    }

    #[test]
    fn a_damaged_heading_costs_no_record() {
        let (records, flaw) = read(WHOLE.replace("limiter", "limitex").as_bytes());
        assert_eq!((records, flaw), (vec![1, 2, 3], Some("its first line is damaged".into())));
    }

    #[test]
    fn a_later_version_is_not_guessed_at() {
        let (records, flaw) = read(WHOLE.replace("bans 1", "bans 2").as_bytes());
        assert!(records.is_empty() && flaw.unwrap().contains("newer"));
    }
}
