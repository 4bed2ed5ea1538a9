"""A changed internal costs the probe one part. The job and the other parts go on."""

import pytest
import tomllib
from conftest import NEWEST, ROOT

COSTS = tomllib.loads((ROOT / "profiles/python-parts.toml").read_text())["probe"]
# What only the dispatch mode can give.
THROUGH_THE_MODE = {"operator", "module", "backward", "bad value", "thread"}

# For each internal: the parts that are lost without it, and what the record then lacks.
LOSSES = {
    "nothing": ([], set()),
    "sys.excepthook": (["endings"], set()),
    "machinery.ExtensionFileLoader": (["extensions"], {"extension"}),
    "Thread._bootstrap_inner": (["threads"], {"thread"}),
    "Module._call_impl": (["module names"], {"module"}),
    "Module.named_modules": (["module names"], {"module"}),
    "_C._current_autograd_node": (["backward"], {"backward"}),
    "_autograd._get_sequence_nr": (["backward"], {"backward"}),
    "_C._jit_get_operation": (["composite operators"], {"composite"}),
    "_C._get_operation_overload": (["composite operators"], {"composite"}),
    "_C._dispatch_has_kernel": (["composite operators"], {"composite"}),
    "_C._dispatch_get_all_op_names": (["registrations"], set()),
    "_C._push_on_torch_dispatch_stack": (["operators"], THROUGH_THE_MODE),
    "_C._pop_torch_dispatch_stack": (["operators"], THROUGH_THE_MODE),
    "_C._len_torch_dispatch_stack": (["operators"], THROUGH_THE_MODE),
    "_C._get_dispatch_stack_at": (["operators"], THROUGH_THE_MODE),
    "_python_dispatch.TorchDispatchMode": (["operators"], THROUGH_THE_MODE),
    "OpOverload.namespace": (["operators"], THROUGH_THE_MODE),
    "_C._DisableTorchDispatch": (["lineage", "values", "overruns"], {"bad value"}),
    "_functorch.is_functorch_wrapped_tensor": (["lineage", "values", "overruns"], {"bad value"}),
    "cuda.Stream": (["overruns"], set()),
    "_BaseDataLoaderIter.__next__": (["batches"], set()),
    "cuda.CUDAGraph": (["graph captures", "graph replays"], set()),
    "trace_rules.SKIP_DIRS": (["torch.compile"], set()),
    "jit.JITFunction": (["Triton's kernels"], {"triton"}),
    "triton_heuristics.CachingAutotuner": (["Inductor's kernels"], set()),
}


@pytest.fixture(scope="module")
def ran(run_scenarios, built):
    return run_scenarios(NEWEST, "broken.py", CUTRIAGE_PROBE="", PROBE_SETTINGS=str(built / "probe.json"))


def lacking(outcome):
    entries = outcome.entries()
    names = outcome.names()
    has = {
        "operator": "aten::tanh" in names,
        "module": any(entry["place"]["module"] == "0" for entry in entries),
        "backward": any("backward" in entry for entry in entries),
        "bad value": any("bad_value" in entry for entry in entries),
        "thread": "aten::cos" in names,
        "extension": "rows.fill" in names,
        "composite": "mine::same" in names,
        "triton": "idle_kernel" in names,
    }
    return {what for what, is_there in has.items() if not is_there}


@pytest.mark.parametrize("internal", LOSSES)
def test_only_the_part_that_needs_an_internal_is_lost_with_it(ran, internal):
    outcome = ran[internal]
    assert outcome.status == 0, outcome.output
    lost = [detail.partition(": ")[0] for event, detail in outcome.notes if event == "failed"]
    assert (lost, lacking(outcome)) == LOSSES[internal]
    assert outcome.returned == [1.0, 1.0]


def test_every_part_has_its_cost_and_is_broken_here():
    # Only a GPU is waited for, so tests/suite/explain/device.rs breaks that part.
    assert {part for parts, _ in LOSSES.values() for part in parts} | {"waits"} == set(COSTS)
