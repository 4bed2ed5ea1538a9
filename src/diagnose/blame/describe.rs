//! A suspect as the report shows it.

use super::suspect::SuspectCall;
use crate::base::text;
use crate::ingest::probe::{CallValue, NamedTensor, RecordedCall};
use crate::model::{
    Direction, EarlierOperation, Operation, OperatorKind, OtherArgument, TensorArgument,
};

const SHOWN_BEFORE: usize = 5;
const LONGEST_VALUE: usize = 120;
const INSIDE_A_GRAPH: &str = "the probe cannot see inside a graph, so there is no reproducer. \
    With CUDA graphs off, `explain` can name the operator";

pub fn operation(suspect: &SuspectCall) -> Operation {
    let function = suspect.function.as_ref();
    Operation {
        within: suspect.within.clone(),
        function: function.map(|inner| inner.operator.name.clone()),
        before: before(suspect),
        ..operation_of(&suspect.call)
    }
}

/// A call by itself, without those around it.
pub fn operation_of(call: &RecordedCall) -> Operation {
    let mut operation = Operation {
        name: call.operator.name.clone(),
        kind: call.operator.kind,
        module: call.entry.place.module.clone(),
        source: call.entry.place.source(),
        caller: call.entry.place.function.clone(),
        arguments: call.tensors().iter().map(tensor_argument).collect(),
        other_arguments: other_arguments(call),
        remarks: remarks(&call.tensors()),
        ..Operation::default()
    };
    if call.operator.kind == OperatorKind::Graph {
        operation.remarks.push(INSIDE_A_GRAPH.into());
    }
    if let Some(backward) = &call.entry.backward {
        operation.direction = Direction::Backward;
        operation.autograd_node = Some(backward.node.clone());
        let forward = backward.forward.clone().unwrap_or_default();
        operation.forward_source = forward.source();
        operation.module = operation.module.or(forward.module);
        // A GPU's backward thread has no Python frames of its own.
        operation.source = operation.source.or(operation.forward_source.clone());
    }
    operation
}

pub fn tensor_argument(tensor: &NamedTensor) -> TensorArgument {
    let layout = tensor.layout;
    TensorArgument {
        name: tensor.name.clone(),
        shape: layout.shape.clone(),
        strides: layout.strides.clone(),
        dtype: layout.dtype.clone(),
        device: layout.device.clone(),
        offset: layout.offset,
        storage_bytes: layout.storage_bytes,
        lowest: tensor.range.map(|range| range.lowest),
        highest: tensor.range.map(|range| range.highest),
    }
}

fn other_arguments(call: &RecordedCall) -> Vec<OtherArgument> {
    let mut others = Vec::new();
    for named in call.values() {
        if let Some(value) = without_tensors(named.value) {
            others.push(OtherArgument {
                name: named.name,
                value: text::clip(&value, LONGEST_VALUE).into_owned(),
            });
        }
    }
    if let Some(grid) = &call.entry.grid {
        others.push(OtherArgument {
            name: "grid".into(),
            value: format!("{grid:?}"),
        });
    }
    others
}

/// The value in words, unless it holds a tensor.
fn without_tensors(value: &CallValue) -> Option<String> {
    match value {
        CallValue::Tensor(_) => None,
        CallValue::Literal(source) => Some(source.clone()),
        CallValue::Unknown(what) => Some(format!("<{what}>")),
        CallValue::List(items) | CallValue::Tuple(items) => {
            let items: Option<Vec<String>> = items.iter().map(without_tensors).collect();
            Some(format!("[{}]", items?.join(", ")))
        }
    }
}

fn before(suspect: &SuspectCall) -> Vec<EarlierOperation> {
    let mut before = Vec::new();
    for call in &suspect.earlier {
        // What a graph captured has not run, so it comes before nothing but the rest of the capture.
        let came_before = !call.entry.captured || suspect.call.entry.captured;
        if came_before && call.entry.thread == suspect.call.entry.thread {
            before.push(EarlierOperation {
                name: call.operator.name.clone(),
                module: call.entry.place.module.clone(),
                source: call.entry.place.source(),
            });
        }
    }
    before.split_off(before.len().saturating_sub(SHOWN_BEFORE))
}

fn remarks(tensors: &[NamedTensor]) -> Vec<String> {
    let mut remarks = Vec::new();
    for NamedTensor { name, layout, .. } in tensors {
        let reach = layout.elements().max(layout.span());
        if reach > 1 << 31 {
            let verb = if reach == layout.elements() {
                "has"
            } else {
                "spans"
            };
            let count = text::thousands(reach);
            remarks.push(format!("`{name}` {verb} {count} elements, more than 2^31, so a 32-bit index overflows in it"));
        }
        if layout.has_lost_its_memory() {
            let has = text::count(layout.storage_bytes, "byte");
            let needs = text::thousands(layout.needed_bytes());
            remarks.push(format!(
                "the storage of `{name}` was freed or shrunk: it has {has}, and needs {needs}"
            ));
        }
    }
    remarks.extend(mixed_devices(tensors));
    remarks
}

fn mixed_devices(tensors: &[NamedTensor]) -> Option<String> {
    let mut devices = Vec::new();
    let mut examples = Vec::new();
    for NamedTensor { name, layout, .. } in tensors {
        // A scalar on the CPU is passed by value.
        let is_scalar = layout.shape.is_empty() && layout.device == "cpu";
        if !is_scalar && !devices.contains(&&layout.device) {
            devices.push(&layout.device);
            examples.push(format!("`{name}` on {}", layout.device));
        }
    }
    if devices.len() < 2 {
        return None;
    }
    Some(format!(
        "the arguments are on different devices: {}",
        text::and_list(&examples)
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ingest::probe::samples::{call, changed, tensor};
    use serde_json::{Value, json};

    fn remarks_on(arguments: Value) -> Vec<String> {
        remarks(&call("f", json!({"arguments": arguments, "names": ["a", "b"]})).tensors())
    }

    #[test]
    fn a_tensor_of_more_than_two_to_the_31_elements_is_pointed_out() {
        let remarks = remarks_on(json!([
            tensor(64, "float32", &[1 << 16, 1 << 15]),
            tensor(64, "float32", &[3, 1 << 30])
        ]));
        assert_eq!(
            remarks,
            ["`b` has 3,221,225,472 elements, more than 2^31, so a 32-bit index overflows in it"]
        );
    }

    #[test]
    fn arguments_on_different_devices_are_pointed_out_but_a_cpu_scalar_is_not() {
        let on_cpu = |shape: &[u64]| changed(tensor(64, "int64", shape), json!({"device": "cpu"}));
        let on_gpu = tensor(64, "float32", &[2]);
        let remarks = remarks_on(json!([on_gpu, on_cpu(&[2])]));
        assert_eq!(
            remarks,
            ["the arguments are on different devices: `a` on cuda:3 and `b` on cpu"]
        );
        assert!(remarks_on(json!([on_gpu, on_cpu(&[])])).is_empty());
    }

    #[test]
    fn a_freed_storage_is_pointed_out() {
        let freed = changed(tensor(0, "float32", &[8]), json!({"storage_bytes": 0}));
        assert_eq!(
            remarks_on(json!([freed])),
            ["the storage of `a` was freed or shrunk: it has 0 bytes, and needs 32"]
        );
    }
}
