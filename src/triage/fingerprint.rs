//! A finding's id, which is the same from XML as from text, and from one night to the next.

use crate::knowledge::users_frame;
use crate::model::{Kind, Record, symbol};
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

/// It holds no address, offset, thread, rank or line.
pub fn id(record: &Record) -> String {
    let kind = match (record.xid, record.kind) {
        (Some(xid), _) => format!("xid-{xid}"),
        // The XML may not say why an access was invalid, where the text does.
        (None, Kind::InvalidAccess) => Kind::OutOfBounds.name(),
        (None, kind) => kind.name(),
    };
    let host = || users_frame(&record.host_stack);
    let function = record
        .kernel
        .as_deref()
        .or_else(|| host()?.function.as_deref());
    let function = function
        .map(|name| symbol::without_counters(&symbol::base(name)))
        .unwrap_or_default();
    let source = record
        .source
        .as_ref()
        .or_else(|| host().filter(|_| record.kernel.is_none())?.source.as_ref());
    text::digest([
        kind.as_str(),
        &function,
        source.map_or("", |source| stable_file(&source.file)),
    ])
}

/// What tells two faults apart when there is no kernel to: an assert's condition, or a launch's error.
pub fn variant_without_kernel(record: &Record) -> Option<String> {
    match record.kind {
        _ if record.kernel.is_some() => None,
        Kind::LaunchFailure => record
            .api
            .as_ref()?
            .code
            .map(|code| format!("error {code}")),
        // Generated code numbers its variables, and has sizes in its conditions.
        Kind::Assert if !record.is_second_hand() => {
            Some(record.message.replace(|c: char| c.is_ascii_digit(), ""))
        }
        _ => None,
    }
}
