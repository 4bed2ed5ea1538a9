//! The lines of a script that make a call's tensors, with their offsets, aliasing and storage sizes.

use crate::base::text::regex;
use crate::diagnose::blame::tensor_argument;
use crate::ingest::probe::{IntegerRange, NamedTensor, Recipe, RecordedCall, TensorLayout};
use crate::model::BadValue;
use crate::rundir;
use crate::rundir::ScriptValues;
use std::collections::HashSet;

const RESERVED_NAMES: &str = "False None True and as assert async await break class continue def del elif else except \
    finally for from global if import in is lambda nonlocal not or pass raise return try while with yield \
    complex float os saved sys torch";

pub struct ScriptInputs<'a> {
    tensors: Vec<NamedTensor<'a>>,
    /// One for each tensor.
    variables: Vec<String>,
    storages: Vec<SharedStorage>,
    bad_value: Option<&'a BadValue>,
    /// The job's one GPU, which the script calls `cuda` so that it runs on any machine.
    only_gpu: Option<String>,
}

struct SharedStorage {
    /// The places of the tensors that view it.
    members: Vec<usize>,
    /// None if its one tensor is all of it, and so needs no other variable.
    variable: Option<String>,
}

impl<'a> ScriptInputs<'a> {
    pub fn new(call: &'a RecordedCall, recipe: &Recipe) -> ScriptInputs<'a> {
        let tensors = call.tensors();
        let mut names = VariableNames::avoiding(names_bound_by(recipe));
        let variables = tensors
            .iter()
            .map(|tensor| names.like(&tensor.name))
            .collect();
        let mut storages = Vec::new();
        for members in group_by_storage(&tensors) {
            let mut variable = None;
            if members.len() > 1 || !is_whole_storage(&tensors[members[0]]) {
                variable = Some(names.like("storage"));
            }
            storages.push(SharedStorage { members, variable });
        }
        ScriptInputs {
            only_gpu: only_gpu(&tensors),
            tensors,
            variables,
            storages,
            bad_value: call.entry.bad_value.as_ref(),
        }
    }

    pub fn variable(&self, place: usize) -> &str {
        &self.variables[place]
    }

    pub fn uses_a_gpu(&self) -> bool {
        self.tensors.iter().any(|tensor| tensor.layout.is_on_gpu())
    }

    /// `source` with the job's GPU replaced by the script's.
    pub fn on_the_scripts_device(&self, source: &str) -> String {
        match &self.only_gpu {
            Some(gpu) => source.replace(&python_string(gpu), "\"cuda\""),
            None => source.to_owned(),
        }
    }

    pub fn lines(&self, values: ScriptValues) -> Vec<String> {
        let mut lines = Vec::new();
        for storage in &self.storages {
            lines.extend(self.allocate(storage));
        }
        match values {
            ScriptValues::MadeUp => {}
            ScriptValues::Ranges => lines.extend(self.fill_ranges()),
            ScriptValues::Real => lines.extend(self.load_saved()),
        }
        lines.extend(self.place_bad_value());
        for storage in &self.storages {
            if let Some(lost) = storage
                .members
                .iter()
                .find(|at| self.tensors[**at].layout.has_lost_its_memory())
            {
                let bytes = self.tensors[*lost].layout.storage_bytes;
                lines.push(format!(
                    "{}.untyped_storage().resize_({bytes})",
                    self.variables[*lost]
                ));
            }
        }
        lines
    }

    fn allocate(&self, storage: &SharedStorage) -> Vec<String> {
        let layouts: Vec<&TensorLayout> = storage
            .members
            .iter()
            .map(|at| self.tensors[*at].layout)
            .collect();
        let first = layouts[0];
        let device = self.on_the_scripts_device(&python_string(&first.device));
        let zeros = |size: String, dtype: &str| {
            format!("torch.zeros({size}, dtype=torch.{dtype}, device={device})")
        };
        let Some(variable) = &storage.variable else {
            let name = &self.variables[storage.members[0]];
            return vec![format!(
                "{name} = {}",
                zeros(python_tuple(&first.shape), &first.dtype)
            )];
        };
        let sizes = layouts
            .iter()
            .map(|layout| layout.storage_bytes.max(layout.needed_bytes()));
        let bytes = sizes.max().unwrap_or(0);
        let holds_whole = |layout: &TensorLayout| bytes.is_multiple_of(layout.element_bytes.max(1));
        let is_one_type =
            holds_whole(first) && layouts.iter().all(|layout| layout.dtype == first.dtype);
        let allocation = if is_one_type {
            zeros(
                (bytes / first.element_bytes.max(1)).to_string(),
                &first.dtype,
            )
        } else {
            zeros(bytes.to_string(), "uint8")
        };
        let mut lines = vec![format!("{variable} = {allocation}")];
        for (at, layout) in storage.members.iter().zip(layouts) {
            let mut typed = variable.clone();
            if !holds_whole(layout) {
                typed += &format!("[:{}]", bytes - bytes % layout.element_bytes);
            }
            if !is_one_type {
                typed += &format!(".view(torch.{})", layout.dtype);
            }
            let view = format!(
                "{}, {}, {}",
                python_tuple(&layout.shape),
                python_tuple(&layout.strides),
                layout.offset
            );
            lines.push(format!(
                "{} = {typed}.as_strided({view})",
                self.variables[*at]
            ));
        }
        lines
    }

    fn fill_ranges(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for (tensor, variable) in self.tensors.iter().zip(&self.variables) {
            if let Some(range) = tensor.range
                && !range.is_all_zero()
            {
                lines.push(fill_range(variable, tensor.layout, range));
            }
        }
        lines
    }

    fn load_saved(&self) -> Vec<String> {
        let file = python_string(rundir::SAVED_INPUTS);
        let mut lines = vec![format!(
            "saved = torch.load(os.path.join(os.path.dirname(__file__), {file}), weights_only=True)"
        )];
        for storage in &self.storages {
            let at = storage.members[0];
            let layout = self.tensors[at].layout;
            if layout.storage_bytes > 0 && !layout.has_lost_its_memory() {
                lines.push(format!(
                    "{}.untyped_storage().copy_(saved[{at}].untyped_storage())",
                    self.variables[at]
                ));
            }
        }
        lines
    }

    fn place_bad_value(&self) -> Option<String> {
        let bad = self.bad_value?;
        let at = self
            .tensors
            .iter()
            .position(|tensor| tensor.name == bad.argument)?;
        let value = match &bad.value {
            serde_json::Value::String(word) => format!("float({})", python_string(word)),
            number => number.to_string(),
        };
        let index = if bad.index.is_empty() {
            "()".into()
        } else {
            comma_list(&bad.index)
        };
        Some(format!("{}[{index}] = {value}", self.variables[at]))
    }
}

/// Rising values hold both ends of the range, and also suit offsets, which must be sorted.
fn fill_range(variable: &str, layout: &TensorLayout, range: IntegerRange) -> String {
    let mut shape = Vec::new();
    let mut slices = Vec::new();
    for (size, stride) in layout.shape.iter().zip(&layout.strides) {
        // An expanded dimension repeats one element, and cannot be written as several.
        let is_expanded = *stride == 0 && *size > 1;
        shape.push(if is_expanded { 1 } else { *size });
        slices.push(if is_expanded { ":1" } else { ":" });
    }
    let target = if shape == layout.shape {
        variable.to_owned()
    } else {
        format!("{variable}[{}]", slices.join(", "))
    };
    let IntegerRange {
        lowest, highest, ..
    } = range;
    if lowest == highest {
        return format!("{target}.fill_({lowest})");
    }
    let count = TensorLayout {
        shape: shape.clone(),
        ..TensorLayout::default()
    }
    .elements();
    let mut values = format!("torch.linspace({lowest}, {highest}, {count}, dtype=torch.float64)");
    if shape.len() > 1 {
        values += &format!(".view({})", comma_list(&shape));
    }
    format!("{target}.copy_({values})")
}

fn group_by_storage(tensors: &[NamedTensor]) -> Vec<Vec<usize>> {
    let mut groups: Vec<Vec<usize>> = Vec::new();
    for (at, tensor) in tensors.iter().enumerate() {
        let layout = tensor.layout;
        let shares = |group: &&mut Vec<usize>| {
            let other = tensors[group[0]].layout;
            layout.storage_bytes > 0
                && other.address == layout.address
                && other.device == layout.device
        };
        match groups.iter_mut().find(shares) {
            Some(group) => group.push(at),
            None => groups.push(vec![at]),
        }
    }
    groups
}

fn is_whole_storage(tensor: &NamedTensor) -> bool {
    let layout = tensor.layout;
    layout.offset == 0
        && layout.storage_bytes <= layout.needed_bytes()
        && tensor_argument(tensor).is_contiguous()
}

fn only_gpu(tensors: &[NamedTensor]) -> Option<String> {
    let mut gpus = tensors.iter().filter(|tensor| tensor.layout.is_on_gpu());
    let first = &gpus.next()?.layout.device;
    if gpus.any(|tensor| tensor.layout.device != *first) {
        return None;
    }
    Some(first.clone())
}

/// The words of the callee and of each statement's unindented lines, short of a parameter list.
fn names_bound_by(recipe: &Recipe) -> Vec<&str> {
    let mut texts = vec![recipe.callee.split('.').next().unwrap_or_default()];
    for statement in &recipe.statements {
        if statement.starts_with("from ") {
            texts.push(statement);
        }
        for line in statement
            .lines()
            .filter(|line| !line.starts_with(char::is_whitespace))
        {
            texts.extend(line.split(['(', '=']).next());
        }
    }
    let words = texts
        .into_iter()
        .flat_map(|text| regex!(r"\w+").find_iter(text));
    words.map(|word| word.as_str()).collect()
}

/// JSON's escapes are Python's too.
pub fn python_string(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

pub fn python_tuple<T: ToString>(items: &[T]) -> String {
    match items {
        [only] => format!("({},)", only.to_string()),
        _ => format!("({})", comma_list(items)),
    }
}

fn comma_list<T: ToString>(items: &[T]) -> String {
    let items: Vec<String> = items.iter().map(T::to_string).collect();
    items.join(", ")
}

/// Hands out variable names that are valid and not yet in use.
struct VariableNames(HashSet<String>);

impl VariableNames {
    fn avoiding<'a>(taken: impl IntoIterator<Item = &'a str>) -> VariableNames {
        let mut names: HashSet<String> = RESERVED_NAMES
            .split_whitespace()
            .map(String::from)
            .collect();
        names.extend(taken.into_iter().map(String::from));
        VariableNames(names)
    }

    fn like(&mut self, wanted: &str) -> String {
        let mut base = wanted
            .replace(']', "")
            .replace(|c: char| !c.is_alphanumeric(), "_");
        if !base.starts_with(|c: char| c.is_alphabetic() || c == '_') {
            base.insert(0, '_');
        }
        let mut name = base.clone();
        let mut count = 1;
        while !self.0.insert(name.clone()) {
            count += 1;
            name = format!("{base}_{count}");
        }
        name
    }
}
