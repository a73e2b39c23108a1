//! The names of a delivery's objects. No I/O and no clock.

use chrono::DateTime;
use chrono_tz::Tz;
use object_store::path::Path;

use super::spec::{MAX_NAME_CHARS, first_flaw};
use super::template::{Facts, Template};
use crate::layout::HashKey;
use crate::types::Timestamp;

const MAX_PREFIX_BYTES: usize = 512;
/// What file systems allow, less the mark of a file that is being written.
const MAX_SEGMENT_BYTES: usize = 250;
const MAX_EXTENSION_BYTES: usize = 32;
/// A name, a version, a time, a UUID and an extension.
const MAX_FILE_NAME_BYTES: usize = MAX_NAME_CHARS + 3 + 20 + 36 + MAX_EXTENSION_BYTES;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Naming {
    pub prefix: Template,
    pub error_prefix: Template,
    /// Where the records are kept as they were before any transformation.
    pub backup_prefix: Option<Template>,
    pub time_zone: Tz,
    pub extension: Option<String>,
}

/// Which of a buffer's objects a name is for.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
pub enum Role {
    /// With the values of the prefix's partition keys.
    Data(Vec<String>),
    Errors(&'static str),
    Backup,
    Manifest,
}

impl Naming {
    pub(super) fn check(&self) -> Result<(), String> {
        let is_extension = |text: &String| {
            text.starts_with('.')
                && text.len() <= MAX_EXTENSION_BYTES
                && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
        };
        first_flaw([
            (
                self.backup_prefix.iter().chain([&self.prefix]).any(Template::has_error_type),
                "only the error prefix may hold error-output-type",
            ),
            (
                self.backup_prefix.iter().chain([&self.error_prefix]).any(|prefix| prefix.keys().next().is_some()),
                "only the prefix of the data may hold partition keys",
            ),
            (
                !self.extension.iter().all(is_extension),
                "an extension is a dot and up to 31 letters, digits, '.', '_' or '-'",
            ),
        ])?;
        let roles = [
            Role::Data(self.prefix.keys().map(|_| "x".into()).collect()),
            Role::Errors("AmazonOpenSearchService-failed"),
            Role::Backup,
        ];
        roles.iter().try_for_each(|role| self.check_role(role))
    }

    /// Refuses if an object in this role could not be stored, at whatever time.
    pub(super) fn check_role(&self, role: &Role) -> Result<(), String> {
        let prefix = self.prefix_of(role, Timestamp(0), 0);
        let name = prefix.clone() + &"x".repeat(MAX_FILE_NAME_BYTES);
        first_flaw([
            (
                prefix.len() > MAX_PREFIX_BYTES || name.split('/').any(|segment| segment.len() > MAX_SEGMENT_BYTES),
                "the prefix, or one folder's name in it, is too long",
            ),
            (
                prefix.starts_with('/') || Path::parse(&name).is_err(),
                "a prefix may not begin with '/', or hold '//', '.' or '..' as a folder, or control characters",
            ),
        ])
    }

    /// `oldest` is when the object's oldest record arrived. The same arguments always give the same name.
    pub(super) fn name(
        &self,
        delivery: &str,
        role: &Role,
        oldest: Timestamp,
        id: uuid::Uuid,
        extension: &str,
    ) -> String {
        // Different values can make the same prefix, so each role gets its own id.
        let random = HashKey::of(&crate::stored::encode(&(id, role))).0;
        let id = uuid::Builder::from_random_bytes(random.to_le_bytes()).into_uuid();
        let extension = self.extension.as_deref().filter(|_| matches!(role, Role::Data(_))).unwrap_or(extension);
        let time = in_zone(oldest, self.time_zone).format("%Y-%m-%d-%H-%M-%S");
        format!("{}{delivery}-1-{time}-{id}{extension}", self.prefix_of(role, oldest, random))
    }

    fn prefix_of(&self, role: &Role, oldest: Timestamp, random: u128) -> String {
        let (none, time) = (Template::default(), in_zone(oldest, self.time_zone));
        let (template, error_type, values) = match role {
            Role::Data(values) => (&self.prefix, "", &values[..]),
            Role::Errors(error_type) => (&self.error_prefix, *error_type, &[][..]),
            Role::Backup => (self.backup_prefix.as_ref().unwrap_or(&none), "", &[][..]),
            Role::Manifest => (&none, "manifests", &[][..]),
        };
        let mut prefix = template.fill(Facts { time, random, error_type, values });
        if !error_type.is_empty() && !template.has_error_type() {
            prefix.extend([error_type, "/"]);
        }
        if !template.has_time() && values.is_empty() {
            prefix += &time.format("%Y/%m/%d/%H/").to_string();
        }
        prefix
    }
}

pub(super) fn in_zone(time: Timestamp, zone: Tz) -> DateTime<Tz> {
    DateTime::from_timestamp_millis(time.0).unwrap_or_default().with_timezone(&zone)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// 2027-01-31T23:30:05Z.
    const TIME: Timestamp = Timestamp(1_801_438_205_000);

    fn naming(prefix: &str) -> Naming {
        Naming { prefix: prefix.parse().unwrap(), ..Naming::default() }
    }

    fn name(naming: &Naming, role: Role) -> String {
        naming.name("d", &role, TIME, uuid::Uuid::nil(), "")
    }

    #[test]
    fn names_follow_firehose() {
        assert!(name(&naming(""), Role::Data(vec![])).starts_with("2027/01/31/23/d-1-2027-01-31-23-30-05-"));
        assert!(
            name(&naming("a/"), Role::Errors("processing-failed")).starts_with("processing-failed/2027/01/31/23/d-1-")
        );
        let hive = Naming { time_zone: Tz::Asia__Tokyo, ..naming("y=!{timestamp:yyyy}/!{timestamp:'m='MM'/d='d}/") };
        assert!(name(&hive, Role::Data(vec![])).starts_with("y=2027/m=02/d=1/d-1-2027-02-01-08-30-05-"));
    }

    #[test]
    fn a_value_stays_inside_its_folder() {
        let naming = naming("in/!{partitionKeyFromLambda:a}!{partitionKeyFromLambda:b}/");
        let with = |a: &str, b: &str| name(&naming, Role::Data(vec![a.into(), b.into()]));
        for (a, b, folder) in [(".", ".", "%2E%2E"), ("../x", "\\", "%2E.%2Fx%5C"), ("é\0", "%2F", "%C3%A9%00%252F")] {
            assert!(with(a, b).starts_with(&format!("in/{folder}/d-1-")), "{}", with(a, b));
        }
        assert_ne!(with("xy", "z"), with("x", "yz"));
        assert!(naming.check_role(&Role::Data(vec!["x".repeat(300), "y".into()])).is_err());
    }

    #[test]
    fn a_prefix_that_leaves_its_place_is_refused() {
        for prefix in ["/a/", "a/../", "a//b/", "!{firehose:error-output-type}/"] {
            assert!(naming(prefix).check().is_err(), "{prefix}");
        }
        for prefix in ["!{timestamp:QQ}", "!{other:x}", "!{timestamp:yyyy"] {
            assert!(prefix.parse::<Template>().is_err(), "{prefix}");
        }
    }
}
