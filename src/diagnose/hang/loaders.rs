//! What a stack shows of PyTorch's DataLoader: that a rank waits for a batch, or that a worker is making one.

use crate::model::Frame;

const LOADER: &str = "torch/utils/data/dataloader.py";
const WORKER: &str = "torch/utils/data/_utils/worker.py";
const WORKERS_LOOP: &str = "_worker_loop";
/// A worker with nothing to do waits here for its next indices.
const QUEUE: &str = "multiprocessing/queues.py";

pub fn is_in_loader(stack: &[Frame]) -> bool {
    stack.iter().any(|frame| is_in(frame, LOADER))
}

/// If this is a worker with work to do, the frames inside its loop. A forked one has its parent's frames outside that.
pub fn work_of_worker(stack: &[Frame]) -> Option<&[Frame]> {
    let is_its_loop =
        |frame: &Frame| is_in(frame, WORKER) && frame.function.as_deref() == Some(WORKERS_LOOP);
    let work = &stack[..stack.iter().position(is_its_loop)?];
    (!is_in(work.last()?, QUEUE)).then_some(work)
}

fn is_in(frame: &Frame, file: &str) -> bool {
    let source = frame.source.as_ref();
    source.is_some_and(|source| source.file.ends_with(file))
}

#[cfg(test)]
#[test]
fn a_worker_that_waits_for_indices_has_no_work() {
    let frame = |function, file: &str| {
        Frame::new(function, crate::model::Source::parse(&format!("/{file}:1")))
    };
    let in_loop = |inner| {
        [
            inner,
            frame(WORKERS_LOOP, WORKER),
            frame("__iter__", LOADER),
        ]
    };
    let busy = in_loop(frame("__getitem__", "data.py"));
    assert_eq!(work_of_worker(&busy), Some(&busy[..1]));
    assert_eq!(work_of_worker(&in_loop(frame("get", QUEUE))), None);
    assert_eq!(work_of_worker(&[frame("main", "train.py")]), None);
}
