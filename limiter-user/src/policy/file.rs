//! Reads a policy file, and points at the line and key of whatever is wrong with it.

mod lints;

use std::path::{Path, PathBuf};

use serde::Deserialize;
use toml::de::{DeValue, Deserializer};

use super::{Draft, Invalid, List, Policy, VERSION};
use crate::{
    lists::{MAX_ENTRIES, bytes_of_file, read_text},
    problem::Problem,
    quote::{excerpt, printable, shown},
};

/// What may make up for a list's file.
#[derive(Clone, Copy)]
pub struct Leniency<'a> {
    /// The entries to use if the file cannot be.
    pub last_good: &'a dyn Fn(&List) -> Option<List>,
    /// Whether a file of only comments is taken.
    pub may_be_empty: &'a dyn Fn(&List) -> bool,
}

impl Leniency<'_> {
    pub const NONE: Self = Self { last_good: &|_| None, may_be_empty: &|_| false };
}

pub struct PolicyFile {
    pub policy: Policy,
    source: Source,
}

struct Source {
    path: PathBuf,
    text: String,
}

impl PolicyFile {
    /// Reads and validates the policy, and the lists that it names.
    pub fn read(path: &Path) -> Result<Self, Problem> {
        Self::parse(path, read_text(path)?)
    }

    pub fn read_or(path: &Path, leniency: Leniency) -> Result<Self, Problem> {
        Self::parse_or(path, read_text(path)?, leniency)
    }

    /// Lists are looked for beside `path`.
    pub fn parse(path: &Path, text: String) -> Result<Self, Problem> {
        Self::parse_or(path, text, Leniency::NONE)
    }

    fn parse_or(path: &Path, text: String, leniency: Leniency) -> Result<Self, Problem> {
        let source = Source { path: path.to_owned(), text };
        let beside = |name: &Path| path.parent().unwrap_or(path).join(name);
        let absolute = |path: &Path| {
            let absolute = std::path::absolute(path).unwrap_or(path.to_owned());
            PathBuf::from(absolute.to_string_lossy().into_owned())
        };
        let mut draft = source.deserialize()?;
        draft.network = draft.network.map(|name| absolute(&beside(&name)));
        let mut policy = draft.check().map_err(|invalid| source.explain(invalid))?;
        source.check_order(policy.overall.len())?;
        let mut room = MAX_ENTRIES;
        for (rule, key, list) in policy.lists_mut() {
            let list_path = beside(&list.path);
            list.path = absolute(&list_path);
            let read = bytes_of_file(&list_path)
                .map(|bytes| list.parse(&list_path, bytes, &mut room, leniency.may_be_empty));
            let (problem, is_in_the_list) = match read {
                Ok(Ok(())) => continue,
                Ok(Err(problem)) => (problem, true),
                Err(problem) => (problem, false),
            };
            let Some(copy) = (leniency.last_good)(list).filter(|copy| copy.entries().len() <= room)
            else {
                let tables = rule.map(|index| ("rule", index)).into_iter().collect();
                return Err(match is_in_the_list {
                    true => problem,
                    false => source.explain(Invalid { tables, key, problem }),
                });
            };
            room -= copy.entries().len();
            *list = copy;
            list.mark_stale(problem);
        }
        if policy.rules.is_empty()
            && policy.overall.is_empty()
            && policy.deny.is_empty()
            && policy.deny_files.is_empty()
        {
            return Err(Problem::new(
                format!("{}: the policy has no rule and denies nobody", shown(path)),
                "add a [[rule]] with a name and a [[rule.limit]] with a rate",
            ));
        }
        Ok(Self { policy, source })
    }

    /// `file:line` of a rule.
    pub fn position_of_rule(&self, name: &str) -> String {
        let index = self.policy.rules.iter().position(|rule| rule.name == name).unwrap_or(0);
        self.source.position(self.source.offset_of(&[("rule", index)], "name"))
    }
}

impl Source {
    fn deserialize(&self) -> Result<Draft, Problem> {
        const SYNTAX: &str = "a policy is TOML: text goes in quotes, as in rate = \"100pps\"";
        let table = toml::de::DeTable::parse(&self.text)
            .map_err(|error| self.toml_error(&error, None, SYNTAX))?;
        // A later version may have keys that this one would call unknown.
        if let Some(version) = table.get_ref().get("version")
            && u32::deserialize(toml::de::ValueDeserializer::from(version.clone())).ok()
                != Some(VERSION)
        {
            let remedy = "use a newer limiter, or write version = 1";
            let problem = Problem::new(
                format!("this limiter reads only version {VERSION} of the format"),
                remedy,
            );
            return Err(self.explain(Invalid::at("version", problem)));
        }
        serde_path_to_error::deserialize(Deserializer::from(table)).map_err(|error| {
            let keys = error.path().iter().filter_map(|segment| match segment {
                serde_path_to_error::Segment::Map { key } => Some(key.as_str()),
                _ => None,
            });
            let key = keys.collect::<Vec<_>>().join(".");
            self.toml_error(error.inner(), Some(&key), "correct that key; keys are in lower case")
        })
    }

    /// Below a rule, `[[limit]]` is likelier to be a mistake for `[[rule.limit]]` than not.
    fn check_order(&self, overall_limits: usize) -> Result<(), Problem> {
        let Some(last) = overall_limits.checked_sub(1) else { return Ok(()) };
        let first_rule = self.offset_of(&[("rule", 0)], "name");
        if first_rule == 0 || self.offset_of(&[("limit", last)], "rate") < first_rule {
            return Ok(());
        }
        let problem = Problem::new(
            "a [[limit]] holds over all rules together, and this one stands below a rule",
            "write [[rule.limit]] if it is that rule's, or else move it above the first rule",
        );
        Err(self.explain(Invalid::at("rate", problem).within("limit", last)))
    }

    fn toml_error(&self, error: &toml::de::Error, key: Option<&str>, remedy: &str) -> Problem {
        // A value's own problem arrives as text, with its remedy inside.
        let (cause, remedy) =
            error.message().split_once("\n  help: ").unwrap_or((error.message(), remedy));
        let cause =
            cause.replace("unknown field", "unknown key").replace("missing field", "missing key");
        self.problem_at(error.span().map_or(0, |span| span.start), key, Problem::new(cause, remedy))
    }

    fn explain(&self, Invalid { tables, key, problem }: Invalid) -> Problem {
        let keys: Vec<_> = tables.iter().map(|(array, _)| *array).chain([key]).collect();
        self.problem_at(self.offset_of(&tables, key), Some(&keys.join(".")), problem)
    }

    fn problem_at(&self, offset: usize, key: Option<&str>, problem: Problem) -> Problem {
        let line = self.text.lines().nth(self.line_at(offset) - 1).unwrap_or_default();
        let key =
            key.filter(|key| !key.is_empty()).map(|key| format!("{key}: ")).unwrap_or_default();
        let cause = printable(&format!("{}: {key}{}", self.position(offset), problem.cause));
        Problem::new(format!("{cause}\n  | {}", excerpt(line)), problem.remedy)
    }

    /// Where the key's value starts, or else its table.
    fn offset_of(&self, tables: &[(&str, usize)], key: &str) -> usize {
        let Ok(root) = toml::de::DeTable::parse(&self.text) else { return 0 };
        let root = toml::Spanned::new(0..0, DeValue::Table(root.into_inner()));
        let table = tables.iter().try_fold(&root, |table, (array, index)| {
            table.get_ref().get(*array)?.get_ref().get(*index)
        });
        table.map_or(0, |table| table.get_ref().get(key).unwrap_or(table).span().start)
    }

    fn line_at(&self, offset: usize) -> usize {
        1 + self.text.bytes().take(offset).filter(|byte| *byte == b'\n').count()
    }

    fn position(&self, offset: usize) -> String {
        format!("{}:{}", shown(&self.path), self.line_at(offset))
    }
}
