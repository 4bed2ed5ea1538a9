//! What `profiles/hangs.toml` says about collectives, and about the stacks that wait in them.

use crate::knowledge::table;
use crate::model::Frame;
use serde::Deserialize;
use std::collections::HashMap;

table!(pub HANGS: HangKnowledge = "hangs.toml");

#[derive(Deserialize)]
pub struct HangKnowledge {
    pub timeout_factor: u32,
    waits_for_child: Vec<String>,
    #[serde(rename = "library")]
    libraries: Vec<CollectiveLibrary>,
    #[serde(rename = "collective")]
    collectives: Vec<KnownCollective>,
    dtypes: HashMap<String, String>,
}

#[derive(Deserialize)]
struct CollectiveLibrary {
    file: String,
    functions: Vec<String>,
}

#[derive(Deserialize)]
struct KnownCollective {
    name: String,
    #[serde(default)]
    aliases: Vec<String>,
    #[serde(default)]
    equal_inputs: bool,
    #[serde(default)]
    point_to_point: bool,
}

fn known(name: &str) -> Option<&'static KnownCollective> {
    let mut collectives = HANGS.collectives.iter();
    collectives.find(|known| known.name == name || known.aliases.iter().any(|alias| alias == name))
}

/// The name that users call a collective by.
pub fn collective_name(tools_name: &str) -> String {
    let name = tools_name.to_lowercase();
    match known(&name) {
        Some(known) => known.name.clone(),
        None => name,
    }
}

pub fn dtype_name(recorders_name: &str) -> String {
    match HANGS.dtypes.get(recorders_name) {
        Some(name) => name.clone(),
        None => recorders_name.to_lowercase(),
    }
}

pub fn needs_equal_inputs(name: &str) -> bool {
    known(name).is_some_and(|known| known.equal_inputs)
}

pub fn is_point_to_point(name: &str) -> bool {
    known(name).is_some_and(|known| known.point_to_point)
}

/// The collective that the job called, if a stack, which is innermost first, is inside one.
pub fn collective_in(stack: &[Frame]) -> Option<&str> {
    for frame in stack.iter().rev() {
        let (Some(function), Some(source)) = (&frame.function, &frame.source) else {
            continue;
        };
        for library in &HANGS.libraries {
            if source.file.contains(&library.file) && library.functions.contains(function) {
                return Some(function);
            }
        }
    }
    None
}

pub fn waits_for_child(stack: &[Frame]) -> bool {
    let Some(source) = stack.first().and_then(|frame| frame.source.as_ref()) else {
        return false;
    };
    let mut files = HANGS.waits_for_child.iter();
    files.any(|file| source.file.contains(file))
}
