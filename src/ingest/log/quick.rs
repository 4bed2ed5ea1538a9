//! Questions about a job's output that are asked while it runs.

use super::parsers::SEARCH;
use super::{asserts, error_wording, julia, line, sanitizer};
use line::Line;

/// Whether a line of output may say something about a GPU error, and so must be kept.
pub fn is_error_line(line: &[u8]) -> bool {
    SEARCH.find(line).is_some()
}

/// Whether some line of `text` may open a fault. It is quick, and knows nothing of suppressions.
pub fn starts_fault(text: &[u8]) -> bool {
    if !is_error_line(text) {
        return false;
    }
    for bytes in text.split(|byte| *byte == b'\n') {
        if is_error_line(bytes) && line::split(bytes, 0).iter().any(opens_fault) {
            return true;
        }
    }
    false
}

fn opens_fault(line: &Line) -> bool {
    const GPU_EXCEPTIONS: &[&str] = &[
        "Detected an exception",
        "CUDA Exception",
        "signal CUDA_EXCEPTION",
    ];
    if let Some(text) = sanitizer::after_marker(&line.whole) {
        return sanitizer::opens_fault(text);
    }
    asserts::device_assert(line.text()).is_some()
        || error_wording::cuda_error(line.text()).is_some()
        || julia::device_exception(line.text()).is_some()
        || GPU_EXCEPTIONS
            .iter()
            .any(|words| line.whole.contains(words))
}
