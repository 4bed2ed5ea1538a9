"""The probe changes neither what a job computes nor what torch.compile makes of it."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from conftest import NEWEST

COMPILED = ["compiled", "extension_between_graphs", "higher_order", "inductor"]


@pytest.fixture(scope="module")
def both(run_scenarios, torch):
    with ThreadPoolExecutor() as pool:
        probed = pool.submit(run_scenarios, torch, "training.py")
        bare = pool.submit(run_scenarios, torch, "training.py", CUTRIAGE_PROBE="")
    return probed.result(), bare.result()


@pytest.mark.parametrize("name", ["plain", "checkpointed", "ddp", *COMPILED])
def test_results_and_graphs_are_the_same_with_and_without_the_probe(both, name):
    probed, bare = both
    assert probed[name].entries()
    assert probed[name].result == bare[name].result
    assert (bare[name].result["graphs"] > 0) == (name in COMPILED)


@pytest.mark.parametrize("torch", [NEWEST], indirect=True)
def test_losses_are_the_same_under_fsdp2(both):
    probed, bare = both
    assert probed["fsdp2"].result == bare["fsdp2"].result


def test_an_extension_is_recorded_inside_compiled_code(both):
    assert both[0]["extension_between_graphs"].last("rows.copy_rows")["names"] == ["out", "rows", "out_stride"]


def test_an_inductor_kernel_has_its_name_its_source_and_the_users_line(both):
    probed = both[0]
    [entry] = [entry for entry in probed["inductor"].entries() if entry["operator"]["kind"] == "inductor"]
    name = entry["operator"]["name"]
    assert name.startswith("cpp_fused_add")
    assert entry["place"]["file"] == str(probed.file)
    assert any(line.startswith(f"{name} = async_compile.") for line in entry["operator"]["recipe"]["statements"])
