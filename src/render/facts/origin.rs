//! The row that says where a bad value came from.

use super::context::shown_line;
use crate::base::text;
use crate::model::{DatasetChange, Direction, Operation, OriginBatch, OriginCause, ValueOrigin};
use crate::report::Report;

pub fn words(report: &Report, origin: &ValueOrigin) -> String {
    let mut words = match (&origin.made_by, origin.data_words()) {
        (Some(maker), data) => made_words(report, origin, maker, data),
        (None, Some(data)) => match &origin.born_as {
            Some(value) => format!("{} in the data: {data}", value_name(value)),
            None => data,
        },
        (None, None) => return unknown_words(report, origin),
    };
    if let Some(rank) = origin.rank {
        words += &format!(", on rank {rank}");
    }
    if origin.failed_at_step > 0 {
        words += &format!(", at step {}", origin.step);
    }
    if let Some(operation) = &origin.became_nan_in {
        words += &format!("; it became NaN in {}", call_words(report, operation));
    }
    if origin.failed_at_step != origin.step {
        words += &format!("; the job failed at step {}", origin.failed_at_step);
    }
    if let Some(batch) = &origin.batch {
        words.extend(dataset_words(batch));
        words.extend(collator_words(origin, batch));
    }
    words
}

fn made_words(
    report: &Report,
    origin: &ValueOrigin,
    maker: &Operation,
    data: Option<String>,
) -> String {
    let maker = call_words(report, maker);
    let Some(value) = origin.born_as.as_deref().map(value_name) else {
        return match data {
            Some(data) => format!("made by {maker}, out of {data}"),
            None => format!("made by {maker}"),
        };
    };
    let why = match origin.cause {
        Some(OriginCause::HalfOverflow) => "an overflow in half precision",
        Some(OriginCause::Overflow) => "an overflow",
        Some(OriginCause::DivisionByZero) => "a division by zero",
        Some(OriginCause::LogOfZero) => "the logarithm of zero",
        Some(OriginCause::MaskedRow) => "a fully masked row",
        Some(OriginCause::MaskArithmetic) => "arithmetic on an infinite constant",
        Some(OriginCause::Constant) => "a constant",
        Some(OriginCause::Data) => "data that came from outside PyTorch",
        Some(OriginCause::Unseen) | None => return format!("{value} was born in {maker}"),
    };
    format!("{value} was born of {why}, in {maker}")
}

fn unknown_words(report: &Report, origin: &ValueOrigin) -> String {
    let mut words = String::from("not seen");
    if let Some(reader) = &origin.first_seen_in {
        words += &format!(
            "; it was already in an argument of {}",
            call_words(report, reader)
        );
    }
    if origin.failed_at_step > 0 {
        words += &format!(", at step {}", origin.step);
    }
    words
}

fn value_name(value: &str) -> &str {
    if value == "nan" { "NaN" } else { value }
}

/// In backward, the line that matters is that of the forward operation.
fn call_words(report: &Report, operation: &Operation) -> String {
    let mut words = operation.name_in_module();
    if operation.direction == Direction::Backward {
        let node = operation.autograd_node.as_deref().unwrap_or("unnamed");
        words += &format!(" (backward, {node})");
    }
    if let Some(source) = operation.line_at_fault() {
        words += &format!(", from {}", shown_line(report, source));
    }
    words
}

fn dataset_words(batch: &OriginBatch) -> Option<String> {
    let mut changes = Vec::new();
    for change in &batch.dataset_changes {
        changes.push(String::from(match change {
            DatasetChange::Shuffled => "shuffled",
            DatasetChange::Packed => "packed",
            DatasetChange::Subset => "cut down",
            DatasetChange::Streamed => {
                return Some(". The dataset is streamed, so its samples have no index".into());
            }
        }));
    }
    if changes.is_empty() {
        return None;
    }
    let row = match batch.source_row {
        Some(row) => format!("and this was row {row} before"),
        None => "so an index is not a row of its source".into(),
    };
    Some(format!(
        ". The dataset was {}, {row}",
        text::and_list(&changes)
    ))
}

fn collator_words(origin: &ValueOrigin, batch: &OriginBatch) -> Option<String> {
    if !origin.points_to_the_collator() {
        return None;
    }
    let mut signs = Vec::new();
    if let Some(many @ 2..) = batch.bad_samples {
        let size = batch.size;
        signs.push(format!(
            "{many} of the batch's {size} samples have such a value"
        ));
    }
    if batch.is_in_dataset == Some(false) {
        signs.push("the dataset itself did not give it when asked again".into());
    }
    Some(format!(
        ". This points to the collator or the tokenizer: {}",
        text::and_list(&signs)
    ))
}
