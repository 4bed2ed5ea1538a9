//! Jobs from the tests that ctest lists.

use super::{Task, ask};
use crate::batch::file::Unit;
use crate::rundir::Expected;
use anyhow::{Result, bail, ensure};
use serde::Deserialize;
use serde_json::Value;
use std::collections::BTreeMap;
use std::path::Path;

#[derive(Deserialize)]
struct Listing {
    tests: Vec<Test>,
}

#[derive(Deserialize)]
struct Test {
    name: String,
    /// Missing if the test's program is not built.
    command: Option<Vec<String>>,
    #[serde(default)]
    properties: Vec<Property>,
}

#[derive(Deserialize)]
struct Property {
    name: String,
    value: Value,
}

impl Test {
    fn property(&self, name: &str) -> &Value {
        self.properties
            .iter()
            .find(|property| property.name == name)
            .map_or(&Value::Null, |property| &property.value)
    }

    fn list(&self, name: &str) -> Vec<String> {
        self.property(name)
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(Value::as_str)
            .map(String::from)
            .collect()
    }

    /// Each variable that the test changes, with no value if it is unset.
    fn environment(&self, job: &Task) -> BTreeMap<String, Option<String>> {
        let given: BTreeMap<String, Option<String>> = self
            .list("ENVIRONMENT")
            .iter()
            .filter_map(|item| {
                item.split_once('=')
                    .map(|(name, value)| (name.into(), Some(value.into())))
            })
            .collect();
        let mut changed = given.clone();
        for item in self.list("ENVIRONMENT_MODIFICATION") {
            let Some((name, (operation, value))) = item
                .split_once('=')
                .and_then(|(name, rest)| Some((name, rest.split_once(':')?)))
            else {
                continue;
            };
            let value_in = |set: &BTreeMap<String, Option<String>>| {
                set.get(name)
                    .cloned()
                    .unwrap_or_else(|| job.env.get(name).cloned().or(crate::os::variable(name)))
            };
            let old = value_in(&changed).unwrap_or_default();
            let separator = match operation.split('_').next() {
                Some("path") if !old.is_empty() => ":",
                Some("cmake") if !old.is_empty() => ";",
                _ => "",
            };
            let new = match operation.rsplit('_').next() {
                Some("reset") => value_in(&given),
                Some("unset") => None,
                Some("append") => Some([&old, value].join(separator)),
                Some("prepend") => Some([value, &old].join(separator)),
                _ => Some(value.into()),
            };
            changed.insert(name.into(), new);
        }
        changed
    }

    fn unit(&self, name: String, job: &Task, build: &Path) -> Unit {
        let environment = self.environment(job);
        let unset = environment
            .iter()
            .filter(|(_, value)| value.is_none())
            .flat_map(|(name, _)| ["env", "-u", name]);
        let command = self.command.clone().filter(|command| !command.is_empty());
        Unit {
            name,
            command: unset
                .map(String::from)
                .chain(command.unwrap_or_else(|| vec![format!("{}_NOT_BUILT", self.name)]))
                .collect(),
            cwd: Some(
                self.property("WORKING_DIRECTORY")
                    .as_str()
                    .map_or(build.into(), Into::into),
            ),
            env: environment
                .into_iter()
                .filter_map(|(name, value)| Some((name, value?)))
                .collect(),
            expected: Expected {
                will_fail: *self.property("WILL_FAIL") == true,
                skip_code: self
                    .property("SKIP_RETURN_CODE")
                    .as_i64()
                    .map(|code| code as i32),
                pass_patterns: self.list("PASS_REGULAR_EXPRESSION"),
                fail_patterns: self.list("FAIL_REGULAR_EXPRESSION"),
                skip_patterns: self.list("SKIP_REGULAR_EXPRESSION"),
            },
        }
    }
}

pub fn ctest(job: &Task, build: &Path, args: &[String]) -> Result<Vec<Unit>> {
    let build = job.cwd.join(build);
    ensure!(
        build.is_dir(),
        "there is no build folder {}. Configure and build the project first",
        build.display()
    );
    let runner = if job.command.is_empty() {
        vec!["ctest".into()]
    } else {
        job.command.clone()
    };
    let (_, listed, complaint) = ask(
        job,
        &[&runner, args, &["--show-only=json-v1".into()]].concat(),
        &build,
    )?;
    let Some(listing) = serde_json::from_str::<Listing>(&listed)
        .ok()
        .filter(|listing| !listing.tests.is_empty())
    else {
        bail!(complaint)
    };
    let mut names = std::collections::HashSet::new();
    let unit = |test: Test| {
        // Tests in different folders may share a name.
        let name = (1..)
            .map(|count| {
                if count == 1 {
                    test.name.clone()
                } else {
                    format!("{}-{count}", test.name)
                }
            })
            .find(|name| names.insert(name.clone()))?;
        (*test.property("DISABLED") != true).then(|| test.unit(name, job, &build))
    };
    Ok(listing.tests.into_iter().filter_map(unit).collect())
}
