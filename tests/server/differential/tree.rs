//! A reply as a tree of text, so that any two can be compared field by field.

use std::fmt::Debug;

/// Their values are the broker's own choice, so only whether there is one counts.
const CHOSEN: [&str; 17] = [
    "cluster_id",
    "topic_id",
    "producer_id",
    "member_id",
    "leader",
    "session_id",
    "port",
    "log_dir",
    "total_bytes",
    "usable_bytes",
    "partition_size",
    "last_timestamp",
    "log_append_time_ms",
    "transaction_start_time_ms",
    "member_epoch",
    "group_epoch",
    "assignment_epoch",
];
const ABSENT: [&str; 6] = ["None", "-1", "0", "\"\"", "00000000-0000-0000-0000-000000000000", "[]"];

/// Prose, and what depends on timing.
const IGNORED: [&str; 5] =
    ["error_message", "documentation", "record_errors", "throttle_time_ms", "unknown_tagged_fields"];

#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tree {
    name: String,
    value: String,
    children: Vec<Tree>,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Difference {
    pub path: String,
    pub kafka: String,
    pub shardgate: String,
}

impl Tree {
    /// List items for which `is_foreign` holds of some text in them are left out.
    pub fn of(reply: &impl Debug, is_foreign: &impl Fn(&str) -> bool) -> Self {
        let mut stack = vec![Self::default()];
        for line in format!("{reply:#?}").lines().map(|line| line.trim().trim_end_matches(',')) {
            let field = line
                .split_once(": ")
                .filter(|(name, _)| name.bytes().all(|b| b.is_ascii_lowercase() || b"_0123456789".contains(&b)));
            let (name, value) = field.unwrap_or(("", line));
            if !matches!(line, "}" | "]" | ")") {
                stack.push(Self { name: name.into(), value: value.into(), children: Vec::new() });
            }
            if !value.ends_with(['{', '[', '(']) {
                let done = stack.pop().unwrap().tidied(is_foreign);
                stack.last_mut().unwrap().children.extend((!IGNORED.contains(&done.name.as_str())).then_some(done));
            }
        }
        stack.remove(0).children.remove(0)
    }

    pub fn has_error(&self, codes: &[i16]) -> bool {
        self.name.ends_with("error_code") && codes.contains(&self.value.parse().unwrap())
            || self.children.iter().any(|child| child.has_error(codes))
    }

    /// The path is of field names, and a list item's has its name or key, if it has one.
    pub fn compare(&self, ours: &Self, path: &str, found: &mut Vec<Difference>) {
        let mut differ =
            |path: String, kafka: String, shardgate: String| found.push(Difference { path, kafka, shardgate });
        if self.value != ours.value {
            return differ(path.into(), self.brief(), ours.brief());
        }
        let path_of = |child: &Self| format!("{path}{}{}", if child.name.is_empty() { "" } else { "." }, child.name);
        let (mut theirs, mut ours) = (self.children.clone(), ours.children.clone());
        theirs.retain(|child| ours.iter().position(|other| other == child).map(|at| ours.remove(at)).is_none());
        let mut pairs = Vec::new();
        for child in theirs {
            match ours.iter().position(|other| other.key() == child.key()) {
                Some(at) => pairs.push((child, ours.remove(at))),
                None => differ(path_of(&child), child.key(), "nothing".into()),
            }
        }
        ours.iter().for_each(|child| differ(path_of(child), "nothing".into(), child.key()));
        for (theirs, ours) in pairs {
            let config =
                if path.ends_with(".configs") { format!(".{}", theirs.key().trim_matches('"')) } else { String::new() };
            theirs.compare(&ours, &(path_of(&theirs) + &config), found);
        }
    }

    fn key(&self) -> String {
        let keys =
            ["name", "api_key", "partition_index", "index", "group_id", "transactional_id", "resource_name", "topic"];
        let key = keys
            .iter()
            .find_map(|key| self.children.iter().find(|child| child.name == *key))
            .filter(|_| self.name.is_empty());
        key.map_or(self.name.clone(), |key| key.value.clone())
    }

    fn brief(&self) -> String {
        self.value.chars().take(200).collect()
    }

    fn tidied(mut self, is_foreign: &impl Fn(&str) -> bool) -> Self {
        if self.value.ends_with('(') {
            self = Self { name: self.name, ..self.children.remove(0) };
        }
        if self.value.starts_with('[') {
            self.children.retain(|item| !item.children.iter().any(|field| is_foreign(&field.value)));
            self.value = "[".into();
        }
        if CHOSEN.contains(&self.name.as_str()) && !ABSENT.contains(&self.value.as_str()) {
            self.value = "some".into();
        }
        self
    }
}
