//! Reading a process's rank from the variables that its launcher set.

use crate::rundir::{Place, RankSource};

/// For a launcher that we cannot see, innermost first.
pub const ANY: [RankSource; 4] = [
    RankSource::Torch,
    RankSource::Horovod,
    RankSource::Mpi,
    RankSource::Slurm,
];

/// Only the launchers in `sources` are believed: a shell inside a Slurm job, or a Kubernetes pod, has rank variables too.
pub fn place(sources: &[RankSource], variable: impl Fn(&str) -> Option<String>) -> Place {
    let number = |names: &[&str]| {
        names
            .iter()
            .find_map(|name| variable(name)?.trim().parse::<u32>().ok())
    };
    let read = |rank: &[&str], world: &[&str], local: &[&str], local_size: &[&str]| {
        let (rank, restart) = (
            Some(number(rank)?),
            number(&["TORCHELASTIC_RESTART_COUNT"]).unwrap_or(0),
        );
        Some(Place {
            rank,
            world_size: number(world),
            local_rank: number(local),
            local_size: number(local_size),
            restart,
        })
    };
    let from = |source: &RankSource| match source {
        RankSource::Torch => read(
            &["RANK"],
            &["WORLD_SIZE"],
            &["LOCAL_RANK"],
            &["LOCAL_WORLD_SIZE", "LOCAL_SIZE"],
        )
        .filter(|place| place.local_rank.is_some()),
        RankSource::Horovod => read(
            &["HOROVOD_RANK"],
            &["HOROVOD_SIZE"],
            &["HOROVOD_LOCAL_RANK"],
            &["HOROVOD_LOCAL_SIZE"],
        ),
        RankSource::Mpi => read(
            &["OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK"],
            &["OMPI_COMM_WORLD_SIZE", "PMI_SIZE"],
            &["OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID"],
            &["OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS"],
        ),
        // The script of a batch job has SLURM_PROCID too, but no step.
        RankSource::Slurm => {
            let world: &[&str] = if variable("SLURM_HET_SIZE").is_some() {
                &["SLURM_NTASKS"]
            } else {
                &["SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"]
            };
            let mut place =
                read(&["SLURM_PROCID"], world, &["SLURM_LOCALID"], &[]).filter(|_| {
                    variable("SLURM_STEP_ID")
                        .or(variable("SLURM_STEP_NUM_TASKS"))
                        .is_some()
                })?;
            place.local_size = place
                .world_size
                .zip(number(&["SLURM_STEP_NUM_NODES"]))
                .map(|(tasks, nodes)| tasks.div_ceil(nodes.max(1)));
            Some(place)
        }
    };
    sources.iter().find_map(from).unwrap_or_default()
}
