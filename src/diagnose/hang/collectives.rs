//! How far one rank has got in each of its process groups, and what `hangs.toml` knows of collectives.

use crate::knowledge::table;
use crate::model::{Collective, Frame};
use serde::{Deserialize, Serialize};
use std::collections::HashMap;

/// PyTorch's name for the group that has every rank.
pub const DEFAULT_GROUP: &str = "0";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CollectiveHistory {
    pub groups: Vec<GroupHistory>,
    /// A send or receive that has not finished. Those have no number in common with their peer's.
    pub point_to_point: Option<String>,
    /// How long its oldest unfinished collective has been waiting.
    pub waited_seconds: Option<f64>,
    /// A pause between two collectives that this rank has had more than once.
    pub usual_pause_seconds: f64,
    /// A call that counts as finished until `reopen_launch` says otherwise. It is never saved.
    #[serde(skip)]
    pub launching: Option<Box<LaunchingCall>>,
}

/// A call that the legacy NCCL recorder has as completed, but that the watchdog has not retired. A finished call
/// looks so for a tenth of a second. One whose launch has not returned, as under CUDA_LAUNCH_BLOCKING, looks so
/// for good: its end event is recorded only after the launch, and an event that was never recorded reads as done.
#[derive(Clone, Debug, PartialEq)]
pub struct LaunchingCall {
    pub call: Collective,
    pub waited_seconds: Option<f64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct GroupHistory {
    /// Every member knows the group by this name. The default group has none.
    pub name: Option<String>,
    /// Empty if they are not known, and for the default group.
    pub members: Vec<u32>,
    /// The number of the last collective that the rank has called.
    pub last_called: u64,
    /// The first one that has not finished.
    pub unfinished: Option<Collective>,
    /// The last few that have.
    pub finished: Vec<Collective>,
}

impl GroupHistory {
    pub fn call_numbered(&self, number: u64) -> Option<&Collective> {
        match &self.unfinished {
            Some(call) if call.number == number => Some(call),
            _ => self.finished.iter().find(|call| call.number == number),
        }
    }
}

impl CollectiveHistory {
    pub fn group(&self, name: Option<&str>) -> Option<&GroupHistory> {
        let mut groups = self.groups.iter();
        groups.find(|group| group.name.as_deref() == name)
    }

    pub fn unfinished(&self) -> impl Iterator<Item = &Collective> {
        let groups = self.groups.iter();
        groups.filter_map(|group| group.unfinished.as_ref())
    }

    /// Whether a collective has been called or has finished since `earlier`.
    pub fn has_advanced_since(&self, earlier: &CollectiveHistory) -> bool {
        self.groups != earlier.groups || self.launching_call() != earlier.launching_call()
    }

    pub fn launching_call(&self) -> Option<&Collective> {
        self.launching.as_ref().map(|launching| &launching.call)
    }

    /// Takes the launching call for unfinished, once other evidence has shown that it is.
    pub fn reopen_launch(&mut self) {
        let Some(launching) = self.launching.take() else {
            return;
        };
        let LaunchingCall {
            call,
            waited_seconds,
        } = *launching;
        if call.name.as_deref().is_some_and(is_point_to_point) {
            self.point_to_point = self.point_to_point.take().or(call.name);
            return;
        }
        for group in &mut self.groups {
            if group.unfinished.is_none() && group.finished.last() == Some(&call) {
                group.unfinished = group.finished.pop();
                self.waited_seconds = self.waited_seconds.or(waited_seconds);
            }
        }
    }
}

/// What a dump or a log that the user already had says about one rank.
#[derive(Clone, Debug, Default)]
pub struct SavedCollectives {
    pub rank: u32,
    pub history: CollectiveHistory,
    /// Where it called the collective that it waits in.
    pub stack: Vec<Frame>,
    /// The size of the job, if the dump says.
    pub world_size: Option<u32>,
}

table!(pub HANGS: HangKnowledge = "hangs.toml");

#[derive(Deserialize)]
pub struct HangKnowledge {
    pub timeout_factor: u32,
    waits_for_child: Vec<String>,
    waits_for_thread: Vec<KnownFunctions>,
    #[serde(rename = "library")]
    libraries: Vec<KnownFunctions>,
    #[serde(rename = "collective")]
    collectives: Vec<KnownCollective>,
    dtypes: HashMap<String, String>,
}

#[derive(Deserialize)]
struct KnownFunctions {
    file: String,
    functions: Vec<String>,
}

impl KnownFunctions {
    fn have(&self, frame: &Frame) -> bool {
        let (Some(function), Some(source)) = (&frame.function, &frame.source) else {
            return false;
        };
        source.file.contains(&self.file) && self.functions.contains(function)
    }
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
    let is_a_collective = |frame: &&Frame| HANGS.libraries.iter().any(|known| known.have(frame));
    stack.iter().rfind(is_a_collective)?.function.as_deref()
}

pub fn waits_for_thread(stack: &[Frame]) -> bool {
    let waits = |frame| HANGS.waits_for_thread.iter().any(|known| known.have(frame));
    stack.iter().any(waits)
}

pub fn waits_for_child(stack: &[Frame]) -> bool {
    let Some(source) = stack.first().and_then(|frame| frame.source.as_ref()) else {
        return false;
    };
    let mut files = HANGS.waits_for_child.iter();
    files.any(|file| source.file.contains(file))
}
