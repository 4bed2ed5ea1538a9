//! Reading a process's rank from the variables that its launcher set.

use crate::knowledge::{LAUNCHERS, RankVariables};
use crate::rundir::Place;

/// The Python hook sets this for each worker that a running cluster starts through cutriage.
pub const WORKER_VARIABLE: &str = "CUTRIAGE_WORKER";

/// Only the sets of variables named in `sources` are believed: a shell inside a Slurm job has rank variables too.
pub fn place(sources: &[String], variable: impl Fn(&str) -> Option<String>) -> Place {
    if variable(WORKER_VARIABLE).is_some() {
        return Place {
            is_worker: true,
            ..Place::default()
        };
    }
    for source in sources {
        for names in &LAUNCHERS.rank_variables {
            if names.name == *source
                && let Some(place) = read(names, &variable)
            {
                return place;
            }
        }
    }
    Place::default()
}

fn read(names: &RankVariables, variable: &impl Fn(&str) -> Option<String>) -> Option<Place> {
    for one_of in &names.needs {
        if !one_of.iter().any(|name| variable(name).is_some()) {
            return None;
        }
    }
    let number = |names: &[String]| {
        names
            .iter()
            .find_map(|name| variable(name)?.trim().parse::<u32>().ok())
    };
    let mut place = Place {
        rank: Some(number(&names.rank)?),
        world_size: number(&names.world_size),
        local_rank: number(&names.local_rank),
        local_size: number(&names.local_size),
        restart: number(&names.restart).unwrap_or(0),
        is_worker: false,
    };
    if let (None, Some(ranks), Some(nodes)) =
        (place.local_size, place.world_size, number(&names.nodes))
    {
        place.local_size = Some(ranks.div_ceil(nodes.max(1)));
    }
    Some(place)
}
