//! A finding's id and variant, which are the same from one night to the next.
//! They hold no address, offset, thread, rank or line.

use super::variant;
use crate::knowledge::{caller_in, is_inductors, users_frame};
use crate::model::{Finding, Frame, Kind, Record, symbol};
use crate::text::{self, base_name, regex};

/// A file's name, unless it was generated with a hash or a counter in it.
fn stable_file(path: &str) -> &str {
    let name = base_name(path);
    let generated = regex!(
        r"^(?:c[a-z0-9]{40,}\.py|[0-9]+\.py|tmp[a-z0-9_]{8}\.\w+|tmpxft_.*|[0-9a-f]{16,}.*|<ipython-input.*|Cell In.*)$"
    );
    if generated.is_match(name) {
        "generated"
    } else {
        name
    }
}

fn stable_function(name: &str) -> String {
    symbol::without_counters(&symbol::base(name))
}

/// `cudaErrorContained`: a bad access over NVLink, or a hardware error.
fn is_peer_error(record: &Record) -> bool {
    record.api.as_ref().is_some_and(|api| api.code == Some(226))
}

fn kind_name(record: &Record) -> String {
    match (record.xid, record.kind) {
        (Some(xid), _) => format!("xid-{xid}"),
        // The XML may not say why an access was invalid, where the text does.
        (None, Kind::InvalidAccess) => Kind::OutOfBounds.name(),
        // The first release took this error for an illegal address, and baselines hold that id.
        (None, _) if is_peer_error(record) => Kind::IllegalAddress.name(),
        (None, kind) => kind.name(),
    }
}

/// A hash of the kind, the kernel's bare name and its file. With no kernel, the user's frame stands in.
/// Baselines and rules hold these, so what goes into one must not change.
pub fn id(record: &Record) -> String {
    let mut function = record.kernel.as_deref();
    let mut source = record.source.as_ref();
    if function.is_none()
        && let Some(frame) = users_frame(&record.host_stack)
    {
        function = frame.function.as_deref();
        source = source.or(frame.source.as_ref());
    }
    let function = function.map(stable_function).unwrap_or_default();
    let file = source.map_or("", |source| stable_file(&source.file));
    text::digest([kind_name(record).as_str(), &function, file])
}

/// What the record itself has to tell it from others of its id.
pub fn variant_of_record(record: &Record) -> Option<String> {
    if let Some(kernel) = &record.kernel {
        return variant::of_kernel(kernel);
    }
    if record.xid.is_some() {
        return xid_exception(record);
    }
    match record.kind {
        _ if is_peer_error(record) => Some("error 226".into()),
        Kind::LaunchFailure => Some(format!("error {}", record.api.as_ref()?.code?)),
        // Generated code numbers its variables, and has sizes in its conditions.
        Kind::Assert if !record.is_second_hand() => {
            Some(record.message.replace(|c: char| c.is_ascii_digit(), ""))
        }
        Kind::Leak | Kind::UnusedMemory | Kind::Uninitialized => calling_library(record),
        _ => None,
    }
}

/// With no frame of the user's, the library that made the call is all that there is to go by.
fn calling_library(record: &Record) -> Option<String> {
    if users_frame(&record.host_stack).is_some() {
        return None;
    }
    let modules = record
        .host_stack
        .iter()
        .filter_map(|frame| frame.module.as_deref());
    let library = modules
        .map(base_name)
        .find(|name| !name.starts_with("libcuda"))?;
    // What follows `.so` is its version.
    let name = library.split(".so").next().unwrap_or(library);
    Some(format!(
        "in {}",
        symbol::without_counters(stable_file(name))
    ))
}

/// The exception that a warp took, from the driver's words in an Xid 13.
fn xid_exception(record: &Record) -> Option<String> {
    let pattern = regex!(r"Warp Exception on \([^)]*\): *([A-Za-z][A-Za-z ]*)");
    let found = record
        .details
        .iter()
        .find_map(|detail| pattern.captures(detail))?;
    Some(found[1].trim().to_lowercase())
}

/// Whether this is a crash whose id holds only its kind, and so is shared by every other such crash.
fn id_says_only_the_kind(finding: &Finding) -> bool {
    let record = &finding.record;
    let has_condition = record.kind == Kind::Assert && !record.is_second_hand();
    record.kind.kills_context()
        && !has_condition
        && finding.id == text::digest([kind_name(record).as_str(), "", ""])
}

/// Whether the frame in the id is generated code, which every compiled model has.
pub fn id_names_only_inductor(record: &Record) -> bool {
    let has_no_other_mark = record.kernel.is_none() && variant_of_record(record).is_none();
    has_no_other_mark && users_frame(&record.host_stack).is_some_and(is_inductors)
}

/// The innermost Python or source-level frames, whoever wrote them.
fn frames_to_know_it_by(stack: &[Frame]) -> Option<String> {
    let mut names = Vec::new();
    for frame in stack {
        if let Some(source) = &frame.source {
            let function = frame
                .function
                .as_deref()
                .map(stable_function)
                .unwrap_or_default();
            names.push(format!("{function} ({})", stable_file(&source.file)));
        }
    }
    names.truncate(3);
    if names.is_empty() {
        return None;
    }
    Some(format!("in {}", names.join(" from ")))
}

/// The finding's variant. `job` is the name of the batch's job that it is from.
pub fn variant(finding: &Finding, job: Option<&str>) -> Option<String> {
    let own = variant_of_record(&finding.record);
    if id_names_only_inductor(&finding.record)
        && let Some(caller) = caller_in(&finding.record.host_stack)
    {
        return frames_to_know_it_by(std::slice::from_ref(caller));
    }
    if !id_says_only_the_kind(finding) {
        return own;
    }
    // A job's name may be a path with a user's name in it, and tickets leave variants as they are.
    let in_job = || Some(format!("in job {}", text::digest([job?])));
    let Some(place) = frames_to_know_it_by(&finding.record.host_stack).or_else(in_job) else {
        return own;
    };
    match own {
        Some(own) => Some(format!("{own} {place}")),
        None => Some(place),
    }
}

/// Whether a baseline or a rule can know this finding again. A crash with no kernel, frame or job could be any other.
pub fn has_identity(finding: &Finding) -> bool {
    !id_says_only_the_kind(finding) || finding.variant != variant_of_record(&finding.record)
}
