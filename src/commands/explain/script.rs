//! Writes the Python script that repeats one recorded call.

use super::inputs::{ScriptInputs, python_string, python_tuple};
use crate::ingest::probe::{CallValue, Recipe, RecordedCall};
use crate::rundir::{ScriptValues, Trial};

const LONGEST_LINE: usize = 110;

pub fn write_trial(call: &RecordedCall, values: ScriptValues) -> Trial {
    let mut missing = Vec::new();
    let recipe = call.operator.recipe.clone().unwrap_or_else(|| {
        missing.push(format!("a way to load {}", call.operator.name));
        Recipe {
            callee: "operator".into(),
            statements: vec![format!("operator = ...  # {}", call.operator.name)],
            ..Recipe::default()
        }
    });
    let inputs = ScriptInputs::new(call, &recipe);
    let mut speller = Speller {
        inputs: &inputs,
        tensors_spelled: 0,
        missing,
    };
    let mut arguments = Vec::new();
    for named in call.values() {
        let value = speller.spell(&named.name, named.value);
        arguments.push(if named.is_keyword {
            format!("{}={value}", named.name)
        } else {
            value
        });
    }
    let paragraphs = [
        preamble(&recipe, values),
        inputs.lines(values).join("\n"),
        invocation(call, &recipe, &arguments, &inputs),
    ];
    let paragraphs: Vec<String> = paragraphs
        .into_iter()
        .filter(|text| !text.is_empty())
        .collect();
    Trial {
        operator: call.operator.name.clone(),
        values,
        script: paragraphs.join("\n\n") + "\n",
        missing: speller.missing,
    }
}

fn preamble(recipe: &Recipe, values: ScriptValues) -> String {
    let mut lines = Vec::new();
    if !recipe.variables.is_empty() || values == ScriptValues::Real {
        lines.push("import os".to_owned());
    }
    if !recipe.folders.is_empty() {
        lines.push("import sys".to_owned());
    }
    for (name, value) in &recipe.variables {
        lines.push(format!(
            "os.environ[{}] = {}",
            python_string(name),
            python_string(value)
        ));
    }
    for folder in &recipe.folders {
        lines.push(format!("sys.path.insert(0, {})", python_string(folder)));
    }
    lines.push("import torch".to_owned());
    let mut follows_a_block = false;
    for statement in &recipe.statements {
        if lines.contains(statement) {
            continue;
        }
        let is_a_block = statement.contains('\n');
        if is_a_block || follows_a_block {
            lines.push(String::new());
        }
        lines.push(statement.clone());
        follows_a_block = is_a_block;
    }
    lines.join("\n")
}

fn invocation(
    call: &RecordedCall,
    recipe: &Recipe,
    arguments: &[String],
    inputs: &ScriptInputs,
) -> String {
    let mut callee = recipe.callee.clone();
    if let Some(grid) = &call.entry.grid {
        callee += &format!("[{}]", python_tuple(grid));
    }
    let mut text = format!("{callee}({})", arguments.join(", "));
    if text.len() > LONGEST_LINE && !arguments.is_empty() {
        text = format!("{callee}(\n    {},\n)", arguments.join(",\n    "));
    }
    // Outside inference mode, a composite operator would be split into others.
    if call.entry.inference {
        text = format!(
            "with torch.inference_mode():\n    {}",
            text.replace('\n', "\n    ")
        );
    }
    if inputs.uses_a_gpu() {
        text += "\ntorch.cuda.synchronize()";
    }
    text
}

struct Speller<'a> {
    inputs: &'a ScriptInputs<'a>,
    tensors_spelled: usize,
    missing: Vec<String>,
}

impl Speller<'_> {
    fn spell(&mut self, name: &str, value: &CallValue) -> String {
        match value {
            CallValue::Literal(source) => self.inputs.on_the_scripts_device(source),
            CallValue::Tensor(layout) => {
                let variable = self.inputs.variable(self.tensors_spelled);
                self.tensors_spelled += 1;
                match layout.pointer {
                    None => variable.to_owned(),
                    Some(0) => format!("{variable}.data_ptr()"),
                    Some(bytes) => format!("{variable}.data_ptr() + {bytes}"),
                }
            }
            CallValue::List(items) => format!("[{}]", self.spell_all(name, items).join(", ")),
            CallValue::Tuple(items) => python_tuple(&self.spell_all(name, items)),
            CallValue::Unknown(what) => {
                self.missing.push(format!("`{name}` ({what})"));
                "...".into()
            }
        }
    }

    fn spell_all(&mut self, name: &str, items: &[CallValue]) -> Vec<String> {
        items.iter().map(|item| self.spell(name, item)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ingest::probe::samples::{call, changed, tensor};
    use serde_json::{Value, json};

    fn script(entry: Value, values: ScriptValues) -> String {
        write_trial(&call("f", entry), values).script
    }

    #[test]
    fn a_bad_value_is_put_in_its_place_on_whichever_gpu_the_reader_has() {
        let entry = json!({
            "arguments": [tensor(64, "float32", &[50257, 768]), tensor(128, "int64", &[4, 32]), {"literal": "-1"}],
            "names": ["weight", "indices"],
            "bad_value": {"argument": "indices", "index": [3, 17], "value": 50300},
        });
        insta::assert_snapshot!(script(entry, ScriptValues::MadeUp), @r#"
        import torch

        weight = torch.zeros((50257, 768), dtype=torch.float32, device="cuda")
        indices = torch.zeros((4, 32), dtype=torch.int64, device="cuda")
        indices[3, 17] = 50300

        f(weight, indices, -1)
        torch.cuda.synchronize()
        "#);
    }

    #[test]
    fn views_keep_their_offsets_their_shared_storage_and_its_size() {
        let view = |dtype, changes| changed(tensor(64, dtype, &[2, 3]), changes);
        let entry = json!({"names": ["a", "b", "c"], "arguments": [
            view("float32", json!({"offset": 1, "strides": [1, 4], "storage_bytes": 400})),
            view("int64", json!({"offset": 7, "storage_bytes": 400, "pointer": 16})),
            view("float32", json!({"address": 0, "storage_bytes": 0, "device": "cpu"})),
        ]});
        insta::assert_snapshot!(script(entry, ScriptValues::MadeUp), @r#"
        import torch

        storage = torch.zeros(400, dtype=torch.uint8, device="cuda")
        a = storage.view(torch.float32).as_strided((2, 3), (1, 4), 1)
        b = storage.view(torch.int64).as_strided((2, 3), (3, 1), 7)
        c = torch.zeros((2, 3), dtype=torch.float32, device="cpu")
        c.untyped_storage().resize_(0)

        f(a, b.data_ptr() + 16, c)
        torch.cuda.synchronize()
        "#);
    }

    #[test]
    fn ranges_fill_integer_tensors_from_their_lowest_value_to_their_highest() {
        let expanded = changed(
            tensor(128, "int64", &[2, 3]),
            json!({"strides": [0, 1], "storage_bytes": 24}),
        );
        let entry = json!({
            "arguments": [tensor(64, "int64", &[4]), {"list": [{"literal": "None"}, expanded]}],
            "names": ["slots", "indices"],
            "ranges": [{"tensor": 0, "lowest": 7, "highest": 7}, {"tensor": 1, "lowest": -1, "highest": 9}],
        });
        let text = script(entry, ScriptValues::Ranges);
        assert!(text.contains("slots.fill_(7)\n"), "{text}");
        let filled =
            "indices_1[:1, :].copy_(torch.linspace(-1, 9, 3, dtype=torch.float64).view(1, 3))\n";
        assert!(text.contains(filled), "{text}");
        assert!(text.contains("f(slots, [None, indices_1])"), "{text}");
    }

    #[test]
    fn a_variable_never_hides_a_name_that_the_script_needs() {
        let one = |address| tensor(address, "float32", &[1]);
        let mut call = call(
            "rows.copy",
            json!({"arguments": [one(8), one(16), one(24)], "names": ["rows", "lambda", "rows"]}),
        );
        call.operator
            .recipe
            .as_mut()
            .unwrap()
            .statements
            .push("import rows".into());
        assert!(
            write_trial(&call, ScriptValues::MadeUp)
                .script
                .contains("rows.copy(rows_2, lambda_2, rows_3)")
        );
    }

    #[test]
    fn what_a_script_cannot_make_is_listed() {
        let mut call = call(
            "f",
            json!({"arguments": [{"unknown": "ProcessGroup"}], "names": ["group"]}),
        );
        call.operator.recipe = None;
        assert_eq!(
            write_trial(&call, ScriptValues::MadeUp).missing,
            ["a way to load f", "`group` (ProcessGroup)"]
        );
    }
}
