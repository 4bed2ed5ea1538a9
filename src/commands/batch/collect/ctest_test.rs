//! One test as `ctest --show-only=json-v1` lists it.

use super::ask::{JobCommand, os_words};
use crate::base::os;
use crate::commands::batch::file::JobSpec;
use crate::commands::batch::task::Ties;
use crate::rundir::Expected;
use serde::Deserialize;
use serde_json::Value;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// The longest time-out that `cutriage run` takes.
const A_YEAR: Duration = Duration::from_secs(365 * 86_400);

#[derive(Deserialize)]
pub struct CtestTest {
    pub name: String,
    /// Missing if the test's program is not built.
    #[serde(default)]
    pub command: Vec<String>,
    #[serde(default)]
    properties: Vec<CtestProperty>,
}

#[derive(Deserialize)]
struct CtestProperty {
    name: String,
    value: Value,
}

#[derive(Deserialize)]
struct ResourceGroup {
    requirements: Vec<ResourceNeed>,
}

/// Some slots of one resource.
#[derive(Deserialize)]
struct ResourceNeed {
    #[serde(rename = ".type")]
    kind: String,
}

/// Each variable that a test changes, with no value if it is unset.
type ChangedVariables = BTreeMap<String, Option<String>>;

impl CtestTest {
    fn property(&self, name: &str) -> &Value {
        match self.properties.iter().find(|known| known.name == name) {
            Some(property) => &property.value,
            None => &Value::Null,
        }
    }

    pub fn list(&self, name: &str) -> Vec<String> {
        Vec::deserialize(self.property(name)).unwrap_or_default()
    }

    pub fn is_disabled(&self) -> bool {
        *self.property("DISABLED") == true
    }

    pub fn to_command(&self, name: String, job: &JobSpec, build: &Path) -> JobCommand {
        let mut words = Vec::<OsString>::new();
        let mut env = BTreeMap::new();
        for (variable, value) in self.changed_variables(job) {
            match value {
                Some(value) => drop(env.insert(variable, value)),
                None => words.extend(["env".into(), "-u".into(), variable.into()]),
            }
        }
        if self.command.is_empty() {
            words = vec![format!("{}_NOT_BUILT", self.name).into()];
        }
        words.extend(os_words(&self.command));
        let cwd = match self.property("WORKING_DIRECTORY").as_str() {
            Some(folder) => PathBuf::from(folder),
            None => build.to_owned(),
        };
        JobCommand {
            name,
            words,
            cwd: Some(cwd),
            env,
            timeout: self.timeout(job),
            expected: self.expected(),
            skipped_at_import: false,
            ties: self.own_ties(),
        }
    }

    /// Those that name no other test.
    fn own_ties(&self) -> Ties {
        let mut ties = Ties {
            locks: self.list("RESOURCE_LOCK"),
            runs_alone: *self.property("RUN_SERIAL") == true,
            required_files: self.list("REQUIRED_FILES"),
            ..Ties::default()
        };
        let groups = Vec::<ResourceGroup>::deserialize(self.property("RESOURCE_GROUPS"));
        for group in groups.unwrap_or_default() {
            for need in group.requirements {
                // Of any other resource we cannot tell how much there is, so its users take turns.
                if need.kind.contains("gpu") {
                    ties.gpus += 1;
                } else {
                    ties.locks.push(need.kind);
                }
            }
        }
        ties
    }

    /// A TIMEOUT of 0 means none.
    fn timeout(&self, job: &JobSpec) -> Option<Duration> {
        let seconds = self.property("TIMEOUT").as_f64()? * f64::from(job.timeout_factor);
        let length = Duration::try_from_secs_f64(seconds).ok()?;
        if length.is_zero() {
            return None;
        }
        Some(length.min(A_YEAR))
    }

    fn expected(&self) -> Expected {
        Expected {
            will_fail: *self.property("WILL_FAIL") == true,
            skip_code: i32::deserialize(self.property("SKIP_RETURN_CODE")).ok(),
            pass_patterns: self.list("PASS_REGULAR_EXPRESSION"),
            fail_patterns: self.list("FAIL_REGULAR_EXPRESSION"),
            skip_patterns: self.list("SKIP_REGULAR_EXPRESSION"),
        }
    }

    fn changed_variables(&self, job: &JobSpec) -> ChangedVariables {
        let mut given = ChangedVariables::new();
        for item in self.list("ENVIRONMENT") {
            if let Some((name, value)) = item.split_once('=') {
                given.insert(name.into(), Some(value.into()));
            }
        }
        let mut changed = given.clone();
        for item in self.list("ENVIRONMENT_MODIFICATION") {
            let Some((name, change)) = item.split_once('=') else {
                continue;
            };
            let Some((operation, value)) = change.split_once(':') else {
                continue;
            };
            let new = match operation {
                "reset" => value_of(name, &given, job),
                "unset" => None,
                _ => {
                    let old = value_of(name, &changed, job).unwrap_or_default();
                    Some(modified(&old, operation, value))
                }
            };
            changed.insert(name.into(), new);
        }
        changed
    }
}

fn value_of(name: &str, changed: &ChangedVariables, job: &JobSpec) -> Option<String> {
    match changed.get(name) {
        Some(value) => value.clone(),
        None => job.env.get(name).cloned().or(os::variable(name)),
    }
}

/// Applies one of ENVIRONMENT_MODIFICATION's operations.
fn modified(old: &str, operation: &str, value: &str) -> String {
    if old.is_empty() {
        return value.into();
    }
    match operation {
        "string_append" => format!("{old}{value}"),
        "string_prepend" => format!("{value}{old}"),
        "path_list_append" => format!("{old}:{value}"),
        "path_list_prepend" => format!("{value}:{old}"),
        "cmake_list_append" => format!("{old};{value}"),
        "cmake_list_prepend" => format!("{value};{old}"),
        _ => value.into(),
    }
}

#[cfg(test)]
impl CtestTest {
    pub fn example(name: &str, properties: Value) -> CtestTest {
        let mut test = CtestTest {
            name: name.into(),
            command: vec!["x".into()],
            properties: Vec::new(),
        };
        for (name, value) in properties.as_object().unwrap().clone() {
            test.properties.push(CtestProperty { name, value });
        }
        test
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn command(properties: Value) -> JobCommand {
        let job = JobSpec {
            timeout_factor: 10,
            ..JobSpec::default()
        };
        CtestTest::example("a", properties).to_command("a".into(), &job, "/build".as_ref())
    }

    #[test]
    fn modifications_apply_in_order_on_top_of_the_environment() {
        let command = command(json!({
            "ENVIRONMENT": ["A=a", "B=b"],
            "ENVIRONMENT_MODIFICATION": ["A=path_list_prepend:z", "A=string_append:!", "B=set:c", "B=reset:"],
        }));
        assert_eq!([&command.env["A"], &command.env["B"]], ["z:a!", "b"]);
    }

    #[test]
    fn a_tests_timeout_is_multiplied_by_the_jobs_factor() {
        let timeout = command(json!({"TIMEOUT": 1.5})).timeout;
        assert_eq!(timeout, Some(Duration::from_secs(15)));
    }

    #[test]
    fn a_timeout_of_zero_is_none() {
        assert_eq!(command(json!({"TIMEOUT": 0.0})).timeout, None);
    }
}
