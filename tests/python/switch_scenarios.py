"""A job that sets every pinned setting itself, in each way that PyTorch has, and prints what it then got."""

import json
import os
import sys

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

cudnn, cuda = torch.backends.cudnn, torch.backends.cuda
seen = {}


def attention_operator():
    query = torch.ones(1, 1, 8, 8)
    result = torch.nn.functional.scaled_dot_product_attention(query.requires_grad_(), query, query)
    return "flash" if "Flash" in result.grad_fn.name() else "math"


cudnn.benchmark = True
seen["benchmark"] = cudnn.benchmark
with cudnn.flags(enabled=True, benchmark=True):
    seen["flags"] = [cudnn.enabled, cudnn.benchmark]

cuda.enable_flash_sdp(True)
seen["attention"] = attention_operator()
with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
    seen["only flash"] = attention_operator()
with sdpa_kernel([SDPBackend.EFFICIENT_ATTENTION, SDPBackend.CUDNN_ATTENTION]):
    seen["others"] = [cuda.mem_efficient_sdp_enabled(), cuda.cudnn_sdp_enabled(), cuda.math_sdp_enabled()]

torch.set_float32_matmul_precision("high")
cudnn.allow_tf32 = cuda.matmul.allow_tf32 = True
seen["tf32"] = [cuda.matmul.allow_tf32, cudnn.allow_tf32]
if hasattr(cudnn, "conv"):
    cuda.matmul.fp32_precision = cudnn.conv.fp32_precision = "tf32"
    assert (cuda.matmul.fp32_precision == cudnn.conv.fp32_precision == "tf32") == seen["tf32"][0]

if "--compile" in sys.argv:
    from torch._inductor import config, list_mode_options

    with config.patch(list_mode_options("max-autotune")):
        seen["mode"] = [config.triton.cudagraphs, config.max_autotune]
    config.triton.cudagraphs = True
    seen["config"] = config.triton.cudagraphs
    graphs = []
    torch._dynamo.config.disable = False
    if hasattr(torch.compiler, "set_stance"):
        torch.compiler.set_stance("default")

    # The hook's wrappers must not break a graph.
    @torch.compile(backend=lambda graph, _: graphs.append(graph) or graph, fullgraph=True)
    def whole(x):
        with sdpa_kernel(SDPBackend.MATH):
            x = torch.nn.functional.scaled_dot_product_attention(x, x, x)
        return x + cudnn.enabled + len(os.environ.get("WATCHED", ""))

    whole(torch.ones(1, 1, 8, 8))
    seen["graphs"] = len(graphs)

print(json.dumps(seen))
