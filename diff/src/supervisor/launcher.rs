//! This process's place under `torchrun`, `mpirun` or `srun`, from the variables that they set.

use std::path::PathBuf;

use collcheck_sim::{Problem, Result};

#[derive(Clone, Debug, PartialEq)]
pub struct Launch {
    pub rank: u32,
    pub world_size: u32,
    pub local_rank: u32,
    pub local_size: u32,
    /// The file in which rank 0 leaves its address.
    pub rendezvous: PathBuf,
    /// The name by which other nodes reach rank 0, if it is not its host name.
    pub host: Option<String>,
}

const SLURM_TASKS_PER_NODE: &str = "SLURM_STEP_TASKS_PER_NODE";

/// Rank, world size, local rank and local size. An inner launcher comes before an outer one, as
/// `srun torchrun` sets both. Slurm's sizes are the step's: a batch script alone is not launched.
const LAUNCHERS: [[&str; 4]; 4] = [
    ["RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"],
    [
        "OMPI_COMM_WORLD_RANK",
        "OMPI_COMM_WORLD_SIZE",
        "OMPI_COMM_WORLD_LOCAL_RANK",
        "OMPI_COMM_WORLD_LOCAL_SIZE",
    ],
    ["PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"],
    ["SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", SLURM_TASKS_PER_NODE],
];

/// What tells two jobs in one directory apart.
const JOB_VARIABLES: [&str; 5] =
    ["SLURM_JOB_ID", "SLURM_STEP_ID", "PMIX_NAMESPACE", "TORCHELASTIC_RUN_ID", "MASTER_PORT"];

impl Launch {
    /// `None` without a launcher, or if it started this process alone.
    pub fn detect(variable: impl Fn(&str) -> Option<String>) -> Result<Option<Self>> {
        let Some(names) = LAUNCHERS.iter().find(|names| names.iter().all(|name| variable(name).is_some()))
        else {
            return Ok(None);
        };
        let bad = |what: String| Problem::new(what).help("to run without the launcher, give `--no-launcher`");
        let number = |name: &str| {
            let text = variable(name).unwrap_or_default();
            let parsed = match name {
                SLURM_TASKS_PER_NODE => {
                    variable("SLURM_NODEID").and_then(|node| tasks_on(&text, node.parse().ok()?))
                }
                _ => text.parse().ok(),
            };
            parsed.ok_or_else(|| bad(format!("cannot make sense of the launcher's {name}={text:?}")))
        };
        let (rank, world_size) = (number(names[0])?, number(names[1])?);
        let (local_rank, local_size) = (number(names[2])?, number(names[3])?);
        if rank >= world_size || local_rank >= local_size || local_size > world_size {
            return Err(bad(format!(
                "the launcher's variables do not fit together: this is rank {rank} of {world_size}, \
                 and {local_rank} of {local_size} on its node"
            )));
        }
        let job = JOB_VARIABLES.iter().filter_map(|name| variable(name)).map(|value| format!("-{value}"));
        let job = job.collect::<String>().replace(|letter: char| !letter.is_ascii_alphanumeric(), "-");
        let rendezvous = PathBuf::from(format!(".collcheck-rendezvous{job}"));
        Ok((world_size > 1).then_some(Self {
            rank,
            world_size,
            local_rank,
            local_size,
            rendezvous,
            host: None,
        }))
    }

    pub fn is_on_one_node(&self) -> bool {
        self.local_size == self.world_size
    }
}

/// Reads Slurm's counts of tasks by node, such as `4(x2),3`.
fn tasks_on(counts: &str, mut node: u32) -> Option<u32> {
    for run in counts.split(',') {
        let (tasks, nodes) = run.strip_suffix(')').and_then(|run| run.split_once("(x")).unwrap_or((run, "1"));
        match node.checked_sub(nodes.parse().ok()?) {
            Some(rest) => node = rest,
            None => return tasks.parse().ok(),
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    fn place(variables: &str) -> Result<Option<[u32; 4]>> {
        let find = |name: &str| {
            variables.split(' ').find_map(|pair| Some(pair.strip_prefix(name)?.strip_prefix('=')?.to_owned()))
        };
        Ok(Launch::detect(find)?.map(|at| [at.rank, at.world_size, at.local_rank, at.local_size]))
    }

    const SRUN: &str = "SLURM_PROCID=9 SLURM_STEP_NUM_TASKS=11 SLURM_LOCALID=1 SLURM_NODEID=2 SLURM_STEP_TASKS_PER_NODE=4(x2),3";

    #[test]
    fn each_launcher_gives_a_place() {
        assert_eq!(place(SRUN), Ok(Some([9, 11, 1, 3])));
        assert_eq!(place(&SRUN.replace("NODEID=2", "NODEID=1")), Ok(Some([9, 11, 1, 4])));
        assert_eq!(
            place("PMI_RANK=2 PMI_SIZE=4 MPI_LOCALRANKID=0 MPI_LOCALNRANKS=2"),
            Ok(Some([2, 4, 0, 2]))
        );
        let open_mpi = "_RANK=3 _SIZE=4 _LOCAL_RANK=1 _LOCAL_SIZE=2".replace(" _", " OMPI_COMM_WORLD_");
        assert_eq!(place(&format!("OMPI_COMM_WORLD{open_mpi}")), Ok(Some([3, 4, 1, 2])));
    }

    #[test]
    fn torchrun_inside_srun_wins() {
        let both = format!("{SRUN} RANK=5 WORLD_SIZE=16 LOCAL_RANK=5 LOCAL_WORLD_SIZE=8");
        assert_eq!(place(&both), Ok(Some([5, 16, 5, 8])));
    }

    #[test]
    fn a_batch_script_or_a_single_task_is_a_local_run() {
        assert_eq!(place("SLURM_PROCID=0 SLURM_NTASKS=8 SLURM_LOCALID=0"), Ok(None));
        assert_eq!(place("RANK=0 WORLD_SIZE=1 LOCAL_RANK=0 LOCAL_WORLD_SIZE=1"), Ok(None));
    }

    #[test]
    fn nonsense_is_refused() {
        assert!(place("RANK=x WORLD_SIZE=2 LOCAL_RANK=0 LOCAL_WORLD_SIZE=2").is_err());
        assert!(place("RANK=2 WORLD_SIZE=2 LOCAL_RANK=0 LOCAL_WORLD_SIZE=2").is_err());
        assert!(place(&SRUN.replace("NODEID=2", "NODEID=3")).is_err());
    }
}
