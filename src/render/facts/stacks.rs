//! Stacks, with a framework's frames gathered so that they can be folded.

use crate::knowledge::is_framework;
use crate::model::Frame;

/// Frames in a row that are all a framework's, or all the user's.
pub struct FrameRun<'a> {
    pub is_framework: bool,
    pub frames: &'a [Frame],
}

pub fn host_stack_runs(stack: &[Frame]) -> Vec<FrameRun<'_>> {
    let runs = stack.chunk_by(|a, b| is_framework(a) == is_framework(b));
    runs.map(|frames| FrameRun {
        is_framework: is_framework(&frames[0]),
        frames,
    })
    .collect()
}

/// Every frame on the device matters, whoever wrote it.
pub fn device_stack_runs(stack: &[Frame]) -> Vec<FrameRun<'_>> {
    if stack.is_empty() {
        return Vec::new();
    }
    vec![FrameRun {
        is_framework: false,
        frames: stack,
    }]
}
