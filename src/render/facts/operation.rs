//! The rows that say which PyTorch operation a fault was in.

use super::context::{run_of, shown_line};
use super::origin;
use super::row::{RowStyle, Rows};
use crate::base::text;
use crate::base::text::count;
use crate::model::{Direction, Explanation, Operation, Reproducer, TensorArgument, ValueOrigin};
use crate::report::Report;

const MOST_TENSORS: usize = 8;
const MOST_OTHER_ARGUMENTS: usize = 6;

pub fn add_explanation(rows: &mut Rows, report: &Report, explanation: &Explanation) {
    let Some(operation) = &explanation.operation else {
        return;
    };
    rows.add("op", operation_words(report, operation));
    if operation.forward_source != operation.source {
        rows.add_some(
            "forward",
            operation
                .forward_source
                .as_ref()
                .map(|source| shown_line(report, source)),
        );
    }
    rows.add_some(
        "value",
        explanation.bad_value.as_ref().map(|bad| match bad.count {
            0 | 1 => bad.text.clone(),
            all => format!("{} (the first of {})", bad.text, count(all, "bad value")),
        }),
    );
    let origin = explanation.origin.as_ref();
    rows.add_some("origin", origin.map(|origin| origin::words(report, origin)));
    rows.add_some(
        "tensor",
        explanation
            .tensor_place
            .as_ref()
            .map(|place| place.text.clone()),
    );
    rows.add(
        "with",
        argument_words(operation, explanation.tensor.as_deref()),
    );
    for remark in &operation.remarks {
        rows.add("note", remark);
    }
    let before: Vec<&str> = operation
        .before
        .iter()
        .map(|earlier| earlier.name.as_str())
        .collect();
    if !origin.is_some_and(ValueOrigin::names_a_cause) {
        rows.add("after", before.join(", "));
    }
    if let Some(reproducer) = &explanation.reproducer {
        rows.add("repro", reproducer_words(report, reproducer));
    }
}

/// For a job that ended in an operation with no fault.
pub fn add_ending(rows: &mut Rows, report: &Report) {
    if let Some(operation) = report
        .explain
        .as_ref()
        .and_then(|explain| explain.ended_in.as_ref())
    {
        rows.add("Ended in", operation_words(report, operation));
        rows.add_styled(RowStyle::Continued, "", argument_words(operation, None));
        for remark in &operation.remarks {
            rows.add("Note", remark);
        }
    }
}

fn operation_words(report: &Report, operation: &Operation) -> String {
    let mut words = operation.name_in_module();
    if operation.direction == Direction::Backward {
        words += " (backward)";
    }
    if let Some(source) = &operation.source {
        words += &format!(", from {}", shown_line(report, source));
    }
    if operation.only_running {
        words += ". It was running, but may not be the cause";
    }
    words
}

/// `shown_already` has a row of its own.
fn argument_words(operation: &Operation, shown_already: Option<&str>) -> String {
    let tensors = &operation.arguments;
    let only_device = tensors
        .first()
        .map(|first| &first.device)
        .filter(|first| tensors.iter().all(|other| other.device == **first));
    let mut parts = Vec::new();
    let groups = tensor_groups(tensors);
    for group in groups.iter().take(MOST_TENSORS) {
        let tensor = &group[0];
        if group.len() == 1 && Some(tensor.name.as_str()) == shown_already {
            continue;
        }
        let mut words = tensor_words(tensor);
        if only_device.is_none() {
            words += &format!(" on {}", tensor.device);
        }
        if group.len() > 1 {
            words += &format!(" (first of {})", group.len());
        }
        parts.push(words);
    }
    let others = &operation.other_arguments;
    for other in others.iter().take(MOST_OTHER_ARGUMENTS) {
        parts.push(format!("{}={}", other.name, other.value));
    }
    let more = groups.len().saturating_sub(MOST_TENSORS)
        + others.len().saturating_sub(MOST_OTHER_ARGUMENTS);
    if more > 0 {
        parts.push(count(more, "more argument"));
    }
    if let Some(device) = only_device {
        parts.push(format!("on {device}"));
    }
    parts.join("; ")
}

/// Each tensor by itself if all fit. If not, a list is one group, so that it leaves room for the other arguments.
fn tensor_groups(tensors: &[TensorArgument]) -> Vec<&[TensorArgument]> {
    if tensors.len() <= MOST_TENSORS {
        return tensors.chunks(1).collect();
    }
    let is_same_list = |one: &TensorArgument, next: &TensorArgument| {
        one.name.split('[').next() == next.name.split('[').next()
    };
    tensors.chunk_by(is_same_list).collect()
}

fn tensor_words(tensor: &TensorArgument) -> String {
    let layout = if tensor.is_contiguous() {
        tensor.type_words()
    } else {
        tensor.layout_words()
    };
    let mut words = format!("{} {layout}", tensor.name);
    if tensor.offset > 0 {
        words += &format!(", offset {}", tensor.offset);
    }
    if let (Some(lowest), Some(highest)) = (tensor.lowest, tensor.highest) {
        words += &format!(", from {lowest} to {highest}");
    }
    words
}

fn reproducer_words(report: &Report, reproducer: &Reproducer) -> String {
    let path = match run_of(report) {
        Some(run) if !run.folder.is_empty() => format!("{}/{}", run.folder, reproducer.file),
        _ => reproducer.file.clone(),
    };
    let code = reproducer
        .script
        .iter()
        .filter(|line| !line.is_empty() && !line.starts_with('#'));
    let mut words = format!("{}, {}; ", text::quote(path), count(code.count(), "line"));
    if reproducer.confirmed {
        words += &format!(
            "confirmed: {}",
            reproducer.tried.last().map_or("", String::as_str)
        );
    } else {
        words += &format!("UNCONFIRMED: {}", reproducer.tried.join("; "));
    }
    if reproducer.gave_the_address {
        words += ". The kernel and address are from that run";
    }
    if let Some(inputs) = &reproducer.inputs {
        words += &format!(". It loads {inputs}, which holds the job's data");
    }
    words
}
