"""What the probe writes down about each kind of operation, and that it survives the process."""

import signal
from pathlib import Path

import pytest
from evidence import line_of

ROUTER = Path(__file__).resolve().parents[3] / "fixtures/explain/router.py"


@pytest.fixture(scope="module")
def ran(run_scenarios, torch):
    return run_scenarios(torch, "record.py", guarded=True)


def place(file, text, module):
    return {"file": str(file), "line": line_of(file, text), "function": "forward", "module": module}


def test_a_crash_in_a_custom_operator_leaves_it_running_with_its_module_and_line(ran):
    outcome = ran["operator_forward"]
    operator, function = outcome.entries(b"R")
    assert outcome.status == -signal.SIGSEGV
    assert (operator["operator"]["name"], operator["operator"]["kind"]) == ("router::scatter_rows", "custom")
    assert operator["place"] == place(ROUTER, "kernels.scatter_rows", "layers.1.inner")
    assert "backward" not in operator
    assert function["operator"]["name"] == "rows.scatter_rows"


def test_the_crash_is_at_the_recorded_end_of_the_storage(ran):
    outcome = ran["operator_forward"]
    out = outcome.entries(b"R")[0]["arguments"][0]["tensor"]
    assert f"at {out['address'] + out['storage_bytes']:#x}" in outcome.output


def test_a_custom_operator_is_imported_from_the_module_that_registered_it(ran, built):
    recipe = ran["operator_forward"].entries(b"R")[0]["operator"]["recipe"]
    assert recipe["callee"] == "torch.ops.router.scatter_rows.default"
    assert (recipe["folders"], recipe["statements"]) == ([str(ROUTER.parent), str(built)], ["import router"])


def test_a_foreign_kernel_has_the_range_of_its_integers(ran):
    assert ran["operator_forward"].entries(b"R")[0]["ranges"] == [{"tensor": 1, "lowest": 0, "highest": 8}]


@pytest.mark.parametrize(
    "name", ["direct_backward", "reentrant_backward", "checkpointed_backward", "backward_in_another_thread"]
)
def test_a_crash_in_backward_has_the_forward_line_and_module(ran, name):
    entry = ran[name].running
    assert entry["operator"]["name"] == "rows.copy_rows"
    assert entry["place"]["line"] == line_of(ROUTER, "ctx.kernels.copy_rows")
    assert entry["backward"] == {"node": "RouteBackward", "forward": place(ROUTER, "Route.apply", "layers.1.inner")}


@pytest.mark.parametrize("style", ["WithSetupContext", "Decorated"])
def test_each_style_of_autograd_function_has_the_line_that_applied_it(ran, style):
    nodes = [entry["backward"] for entry in ran["function_styles"].entries() if "backward" in entry]
    forward_lines = {node["node"]: node["forward"]["line"] for node in nodes if node["forward"]}
    assert forward_lines[f"{style}Backward"] == ran.line(f"{style}.apply(")


def test_an_aten_operator_in_backward_has_its_forward_line(ran):
    backward = ran["builtin_backward"].last("aten::mm")["backward"]
    assert backward == {"node": "AddmmBackward0", "forward": place(ran.file, "the block's line", "layers.1.inner")}


def test_a_module_that_is_made_in_forward_belongs_to_the_one_around_it(ran):
    assert ran["builtin_backward"].last("aten::tanh")["place"]["module"] == "layers.1"


def test_a_model_that_is_entered_through_another_method_still_gives_the_whole_path(ran):
    assert ran["generated"].last("aten::addmm")["place"]["module"] == "layers.1.inner"


def test_an_extensions_arguments_are_named_from_its_signature(ran):
    assert ran["direct_backward"].running["names"] == ["out", "rows", "out_stride"]


def test_the_record_survives_sigkill_with_the_operations_before(ran):
    outcome = ran["killed"]
    assert outcome.status == -signal.SIGKILL
    assert outcome.running["operator"]["name"] == "rows.die"
    assert [entry["operator"]["name"] for entry in outcome.entries(b"D")] == ["aten::ones", "aten::neg"]


def test_an_argument_whose_storage_was_freed_is_recorded_so(ran):
    out = ran["freed_storage"].running["arguments"][0]["tensor"]
    assert (out["shape"], out["storage_bytes"]) == ([1024, 8], 0)


def test_views_keep_their_strides_offsets_and_shared_storage(ran):
    entry = ran["views"].last("aten::add")
    first, second = (argument["tensor"] for argument in entry["arguments"])
    shared = {"address": first["address"], "dtype": "float16", "device": "cpu", "element_bytes": 2}
    assert first == {**shared, "shape": [2, 5], "strides": [10, 2], "offset": 10, "storage_bytes": 120}
    assert second == {**shared, "shape": [5], "strides": [1], "offset": 45, "storage_bytes": 120}
    assert entry["keywords"] == [{"name": "alpha", "value": {"literal": "2.5"}}]


def test_a_bare_pointer_is_traced_to_the_callers_tensor(ran):
    entry = ran["bare_pointer"].running
    assert entry["names"] == ["scratch", "arg1"]
    assert entry["arguments"][0]["tensor"]["pointer"] == 8


def test_an_address_in_no_known_tensor_is_not_kept_as_a_number(ran):
    assert ran["stray_pointer"].running["arguments"][0] == {"unknown": "address 0x200000000000"}


def test_an_entry_longer_than_a_slot_is_kept_whole(ran):
    assert len(ran["long_list"].last("aten::_foreach_add_")["arguments"][0]["list"]) == 300


def test_the_record_does_not_grow_with_the_job(ran):
    early, late = ran["long_job"].result
    assert late < early * 1.02 < 1_500_000


def test_workers_that_ended_well_leave_no_folders_behind(ran):
    assert ran["many_workers"].result <= 3


def test_a_parent_notes_the_signal_that_killed_its_worker(ran):
    outcome = ran["worker_killed"]
    assert ["child-killed", f"{outcome.result} {signal.SIGSEGV.value}"] in outcome.notes


def test_another_thread_is_recorded(ran):
    assert ran["thread"].last("aten::cos")["place"]["line"] == ran.line("torch.ones(3).cos()")


def test_an_operator_of_the_main_script_is_copied_with_only_what_it_needs(ran):
    statements = ran["operator_of_the_script"].entries(b"R")[0]["operator"]["recipe"]["statements"]
    assert [statement.splitlines()[0] for statement in statements] == [
        "import rows",
        "WIDTH = 1024",
        '@torch.library.custom_op("script::overrun", mutates_args=())',
    ]


def test_ordinary_code_behaves_as_it_does_without_the_probe(ran):
    values = [[2, 2], [[1.0], [1.0]], [[1.0], [1.0]]]
    assert ran["ordinary_use"].result == {"same function": True, "values": values, "freed": True}
