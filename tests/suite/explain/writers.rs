//! An overrun that crashes nothing: the writer is named, and not the operation that failed later.

use super::*;

impl Explained {
    #[track_caller]
    pub(super) fn blames_the_writer(&self, operator: &str, words: &str) {
        let finding = self.finding();
        let named = json!([
            finding["kind"],
            finding["operation"]["name"],
            finding["tensor"],
            finding["reproducer"]["confirmed"]
        ]);
        assert_eq!(
            named,
            json!(["out-of-bounds", operator, "out", true]),
            "{}",
            self.text()
        );
        assert!(self.text().contains(words), "{}", self.text());
    }

    #[track_caller]
    fn then_lists_the_embedding(&self) {
        let victim = &self.report["findings"][1];
        assert_eq!(
            victim["operation"]["name"],
            "aten::embedding",
            "{}",
            self.text()
        );
        assert_eq!(
            victim["origin"]["made_by"]["name"],
            self.finding()["operation"]["name"],
            "{}",
            self.text()
        );
    }
}

#[test]
#[ignore = "needs the real tools"]
fn an_interpreted_triton_kernel_that_spoils_the_next_tensor_is_named_with_no_sanitizer() {
    let sandbox = with_torch(NEWEST_TORCH, Sandbox::new());
    // The reproducer's `out` is on the heap. malloc pads 60 bytes to at least 72, so there the write breaks nothing.
    sandbox.write(
        "job.py",
        "import numpy, shift, torch
memory = numpy.zeros(64, dtype=numpy.int32)
out, tokens = torch.from_numpy(memory[:15].view(numpy.float32)), torch.from_numpy(memory[15:])
shift.shift_kernel[(1,)](out, torch.ones(16), 0.123, BLOCK=16)
torch.nn.Embedding(257, 4)(tokens)",
    );
    let explained = Explained::by(
        sandbox,
        "TRITON_INTERPRET=1 cutriage explain --out o python job.py",
    );
    explained.blames_the_writer("shift_kernel", "wrote 1 element past the end of `out`");
    explained.then_lists_the_embedding();
}

#[test]
#[ignore = "needs the real tools"]
fn a_write_to_the_next_tensor_through_a_saved_pointer_is_no_finding() {
    let sandbox = with_torch(NEWEST_TORCH, Sandbox::new());
    sandbox.write(
        "job.py",
        "import ctypes, numpy, torch
out, counts = map(torch.from_numpy, numpy.zeros((3, 16), dtype=numpy.float32)[:2])
saved = counts.data_ptr()
@torch.library.custom_op('mine::fill', mutates_args=['out'])
def fill(out: torch.Tensor) -> None:
    out.fill_(1)
    ctypes.memset(saved, 1, 8)
fill(out)",
    );
    sandbox
        .sh("cutriage explain --out o python job.py")
        .exits(98)
        .says("mine::fill changed the tensor beside");
}

/// The device's memory is the host's, so the extension's C function can write it.
fn on_device_with_extension() -> Sandbox {
    with_torch("device", Sandbox::on_one_gpu())
}

#[test]
#[ignore = "needs the real tools"]
fn the_gpu_suites_silent_overrun_is_named_on_the_simulated_device() {
    let explained = Explained::by(
        on_device_with_extension(),
        "cutriage explain --out o python $FIXTURES/gpu/silent_overrun_job.py",
    );
    let finding = explained.finding();
    assert_eq!(
        finding["operation"]["name"],
        "rows.fill",
        "{}",
        explained.text()
    );
    assert_eq!(finding["tensor_place"]["elements_out"], 6);
    explained.then_lists_the_embedding();
}

#[test]
#[ignore = "needs the real tools"]
fn on_the_device_a_neighbour_with_a_writer_of_its_own_raises_no_alarm_but_padding_does() {
    let sandbox = on_device_with_extension();
    sandbox.write(
        "job.py",
        "import rows, torch
library = torch.library.Library('mine', 'DEF')
def call(name, kernel, *tensors):
    library.define(name + '(Tensor(a!)[] tensors) -> Tensor?')
    library.impl(name, lambda tensors: kernel(tensors[0].add_(1)), 'CUDA')
    return getattr(torch.ops.mine, name)(tensors)
def beside(out, other):
    assert other.data_ptr() == out.data_ptr() + 512
    return other.fill_(7)
def on_side_stream(out):
    with torch.cuda.stream(side):
        beside(out, other)
    side.synchronize()
out = torch.zeros(128, device='cuda')
call('scratch', lambda out: beside(out, torch.empty_like(out)) is None or None, out)
other = call('result', lambda out: beside(out, torch.empty_like(out)), out)
call('argument', lambda out: beside(out, other).add_(1) is None or None, out, other)
side = torch.cuda.Stream()
call('stream', on_side_stream, out)
out = torch.zeros(100, device='cuda')
rows.fill(out.data_ptr(), 106)",
    );
    // The reproducer runs with the cache off, where only a real sanitizer would see the write.
    Explained::by(sandbox, "cutriage explain --out o python job.py")
        .done
        .says("op       rows.fill")
        .says("wrote 6 elements past the end of `out`");
}
