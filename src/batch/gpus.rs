//! Sharing out this machine's GPUs among the jobs that run side by side.

use super::task::Task;
use crate::text;
use crate::toolkit::gpu;

pub struct GpuPool {
    /// As CUDA_VISIBLE_DEVICES names them.
    all: Vec<String>,
    free: Vec<String>,
    pub jobs_at_once: usize,
}

impl GpuPool {
    pub fn of_this_machine(most_at_once: Option<usize>) -> GpuPool {
        let mut all = Vec::new();
        match std::env::var(gpu::VISIBLE_DEVICES) {
            Ok(list) => all = gpu::visible_in(&list),
            Err(_) => {
                for gpu in gpu::list().gpus {
                    all.push(gpu.index.to_string());
                }
            }
        }
        GpuPool::new(all, most_at_once)
    }

    /// For tasks whose GPUs someone else has chosen.
    pub fn unmanaged() -> GpuPool {
        GpuPool::new(Vec::new(), None)
    }

    fn new(all: Vec<String>, most_at_once: Option<usize>) -> GpuPool {
        GpuPool {
            jobs_at_once: most_at_once.unwrap_or(all.len()).max(1),
            free: all.clone(),
            all,
        }
    }

    /// How many GPUs the task gets, or why it can never run here.
    pub fn share_of(&self, task: &Task) -> Result<usize, String> {
        if self.all.is_empty() {
            return Ok(0);
        }
        if let Some(gpus) = task.gpus
            && gpus as usize > self.all.len()
        {
            let needed = text::count(gpus, "GPU");
            return Err(format!(
                "it needs {needed}, and this batch has {}",
                self.all.len()
            ));
        }
        // A count that we only inferred is no reason to refuse a job: its ranks may share a GPU.
        Ok(self.all.len().min(task.gpus_wanted() as usize))
    }

    pub fn has_free(&self, count: usize) -> bool {
        count <= self.free.len()
    }

    /// Nothing if the pool has no GPUs to manage, so that the job sees what we see.
    pub fn take(&mut self, count: usize) -> Option<Vec<String>> {
        if self.all.is_empty() {
            return None;
        }
        Some(self.free.drain(..count).collect())
    }

    pub fn give_back(&mut self, gpus: Vec<String>) {
        self.free.extend(gpus);
        self.free
            .sort_by_key(|gpu| self.all.iter().position(|known| known == gpu));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pool(list: &str) -> GpuPool {
        GpuPool::new(gpu::visible_in(list), None)
    }

    #[test]
    fn the_list_ends_at_its_first_invalid_entry() {
        assert_eq!(gpu::visible_in("0, 2,-1,3"), ["0", "2"]);
    }

    #[test]
    fn ranks_may_share_the_gpus_that_there_are() {
        let task = Task::example("a", "torchrun --nproc-per-node 8 a.py");
        assert_eq!(pool("0,1").share_of(&task), Ok(2));
    }

    #[test]
    fn a_job_that_asks_for_more_gpus_than_there_are_is_refused() {
        let mut task = Task::example("a", "x");
        task.gpus = Some(3);
        let refusal = pool("0,1").share_of(&task).unwrap_err();
        assert_eq!(refusal, "it needs 3 GPUs, and this batch has 2");
    }

    #[test]
    fn gpus_that_come_back_are_given_out_in_the_users_order() {
        let mut pool = pool("6,4");
        let first = pool.take(1).unwrap();
        pool.give_back(first);
        assert_eq!(pool.take(2).unwrap(), ["6", "4"]);
    }
}
