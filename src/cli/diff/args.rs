//! The flags of `collcheck diff`.

use std::path::PathBuf;
use std::time::Duration;

use collcheck_backend_nccl::protocol::Transport;
use collcheck_backend_nccl::{Driver, Topology};
use collcheck_diff::campaign::CampaignSettings;
use collcheck_diff::trial::{Backend, Mode, TrialSettings};
use collcheck_sim::Problem;

use crate::Error;
use crate::cli::recipe::{MixArgs, Recipe};
use crate::cli::sweep::Axis;
use crate::cli::{one_of, parse_bytes, wheel};
use crate::error::plain;
use collcheck_diff::supervisor::{Deadlines, Launch, Unavailable, WorkerSettings};

pub(in crate::cli) const DEFAULT_MEMORY_BYTES: u64 = 1 << 30;
pub(super) const DEFAULT_WORKERS: u32 = 16;
const DEFAULT_LARGE_BYTES: u64 = 64 << 20;
const DEFAULT_COUNT: u64 = 100;

#[derive(clap::Args)]
#[command(after_help = "\
Exit status: 0 all that was compared agrees; 1 a disagreement; 2 bad input or usage;
3 the backend is not there, or nothing was compared.

Examples:
  collcheck diff --nccl-version 2.32.7 --count 20
  collcheck diff --backend nccl-cpu --transport shm job.sched
  collcheck diff --backend nccl job.sched --record job.jsonl
  collcheck diff --replay job.jsonl")]
pub(in crate::cli) struct Args {
    /// Schedules to run; with none, or with `--count` or `--seed`, random ones are run
    #[arg(value_name = "FILE")]
    pub files: Vec<PathBuf>,
    /// Override a top-level `let` in each file that has it; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = Axis::assignment, requires = "files")]
    pub set: Vec<Axis>,
    /// The real library: NCCL on GPUs, NCCL on a software device, or Gloo [default: nccl if there is
    /// a GPU, or else nccl-cpu]
    #[arg(long, value_parser = one_of(&Backend::ALL, Backend::name))]
    backend: Option<Backend>,
    /// For nccl-cpu: sockets, shared memory or peer memory [default: all three in turn]
    #[arg(long, value_parser = one_of(&Transport::ALL, Transport::name))]
    transport: Option<Transport>,
    /// For nccl-cpu: the most ranks that share memory; such hosts are joined by sockets [default: 32]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=i64::from(Topology::MOST_RANKS_A_HOST)))]
    pub ranks_per_host: Option<u32>,
    /// The first random schedule's seed; the others follow it [default: 0]
    #[arg(long, value_name = "S")]
    pub seed: Option<u64>,
    /// How many random schedules [default: 100]
    #[arg(long, value_name = "N")]
    count: Option<u64>,
    /// Run only every N-th schedule, from the I-th on; I counts from 0
    #[arg(long, value_name = "I/N", default_value = "0/1", hide_default_value = true, value_parser = shard)]
    pub shard: Shard,
    /// The ways to run each schedule [default: all that the backend has; Gloo also leaves out `large`]
    #[arg(long, value_name = "MODE,...", value_delimiter = ',', value_parser = one_of(&Mode::ALL, Mode::name))]
    modes: Vec<Mode>,
    /// Also run `invalid` schedules, and report what happens; nothing is expected of them
    #[arg(long)]
    run_invalid: bool,
    /// Call it a hang when no rank gets further for this long [default: 10; on Gloo 1]. nccl-cpu
    /// knows a hang without a deadline
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    pub deadline: Option<Duration>,
    /// Start no new schedule after this long
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    pub time_limit: Option<Duration>,
    /// Where disagreements are saved
    #[arg(long, short, value_name = "DIR", default_value = "disagreements")]
    pub out: PathBuf,
    /// Spend at most this long on shrinking each disagreement; 0 saves it as it is
    #[arg(long, value_name = "SECONDS", default_value = "120", value_parser = seconds_or_zero)]
    pub shrink_time: Duration,
    /// Save every run in this file, as it ends
    #[arg(long, value_name = "FILE")]
    pub record: Option<PathBuf>,
    /// Compare the simulator with recorded runs; this needs no backend
    #[arg(long, value_name = "FILE", num_args = 1..)]
    #[arg(conflicts_with_all = ["files", "backend", "transport", "ranks_per_host", "nccl_version", "seed", "count", "modes", "record", "time_limit", "data_seed", "large_size", "mix"])]
    pub replay: Vec<PathBuf>,
    /// Picks the contents of buffers that are given none
    #[arg(long, value_name = "S", default_value_t = 0)]
    pub data_seed: u64,
    /// What the mode `large` adds to each message [default: 64MiB]
    #[arg(long, value_name = "BYTES", value_parser = parse_bytes)]
    pub large_size: Option<u64>,
    /// Skip a run whose buffers take more, on all ranks together [default: 1GiB]
    #[arg(long, value_name = "BYTES", default_value_t = DEFAULT_MEMORY_BYTES, hide_default_value = true)]
    #[arg(value_parser = parse_bytes)]
    pub memory_limit: u64,

    /// The Python that has PyTorch for Gloo, or pip for `--nccl-version` [default: python3]
    #[arg(long, value_name = "PATH", help_heading = WORKERS)]
    pub python: Option<PathBuf>,
    /// libnccl.so.2 or its folder [default: search, as `collcheck doctor` does]
    #[arg(long, value_name = "PATH", help_heading = WORKERS)]
    pub nccl_library: Option<PathBuf>,
    /// Use this NCCL, such as 2.32.7, which pip downloads into your cache the first time
    #[arg(long, value_name = "V", value_parser = wheel::Version::parse, conflicts_with = "nccl_library", help_heading = WORKERS)]
    pub(super) nccl_version: Option<wheel::Version>,
    /// Without a launcher, skip schedules of more ranks
    #[arg(long, value_name = "N", default_value_t = DEFAULT_WORKERS, help_heading = WORKERS)]
    pub max_workers: u32,
    /// How long workers may take to start, and to set up communicators
    #[arg(long, value_name = "SECONDS", default_value = "120", value_parser = seconds, help_heading = WORKERS)]
    setup_deadline: Duration,
    /// Let the workers write to standard error, as NCCL_DEBUG needs
    #[arg(long, help_heading = WORKERS)]
    show_worker_output: bool,
    /// Disregard the variables of srun, mpirun and torchrun
    #[arg(long, help_heading = WORKERS)]
    no_launcher: bool,
    /// Under a launcher, a path that all ranks see [default: in the working directory]
    #[arg(long, value_name = "FILE", conflicts_with = "no_launcher", help_heading = WORKERS)]
    rendezvous: Option<PathBuf>,
    /// Under a launcher, how other nodes reach rank 0 [default: its host name]
    #[arg(long, value_name = "HOST", conflicts_with = "no_launcher", help_heading = WORKERS)]
    rendezvous_host: Option<String>,

    #[command(flatten)]
    mix: MixArgs,
}

const WORKERS: &str = "Workers";

#[derive(Clone, Copy)]
pub(in crate::cli) struct Shard {
    index: u64,
    count: u64,
}

impl Shard {
    /// This shard's share of the numbers below `total`.
    pub fn of(self, total: u64) -> impl Iterator<Item = u64> + use<> {
        (self.index..total).step_by(self.count as usize)
    }

    pub fn size(self, total: u64) -> u64 {
        total.saturating_sub(self.index).div_ceil(self.count)
    }
}

fn shard(text: &str) -> Result<Shard, &'static str> {
    let numbers = text.split_once('/').and_then(|(index, count)| index.parse().ok().zip(count.parse().ok()));
    let shard =
        numbers.map(|(index, count)| Shard { index, count }).filter(|shard| shard.index < shard.count);
    shard.ok_or("write I/N with I from 0 to N - 1, such as 0/4")
}

fn seconds_or_zero(text: &str) -> Result<Duration, &'static str> {
    const A_YEAR: f64 = 365.0 * 86400.0;
    let seconds = text.parse().ok().filter(|seconds| (0.0..=A_YEAR).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("write a number of seconds up to a year, such as 30 or 0.5")
}

pub(in crate::cli) fn seconds(text: &str) -> Result<Duration, &'static str> {
    Some(seconds_or_zero(text)?).filter(|time| !time.is_zero()).ok_or("it must be more than 0")
}

/// This program, which is also the NCCL worker.
pub(in crate::cli) fn own_file() -> Result<PathBuf, Unavailable> {
    std::env::current_exe().map_err(|cause| {
        Unavailable::new(format!("cannot find this program's own file: {cause}"), "mount /proc")
    })
}

impl Args {
    /// The backend, and why that one, if no flag named it.
    pub(super) fn backend(&self, launch: Option<&Launch>) -> Result<(Backend, Option<String>), Error> {
        let refuse = |message: &str, help: &str| Err(plain(Problem::new(message).help(help)));
        let shapes_device = self.transport.is_some() || self.ranks_per_host.is_some();
        let (backend, why) = match self.backend {
            Some(backend) => (backend, None),
            None if shapes_device => (Backend::NcclCpu, None),
            None if launch.is_some() => (Backend::Nccl, None),
            None => match Driver::find() {
                Ok(_) => (Backend::Nccl, Some("there is a GPU".to_owned())),
                Err(missing) => (Backend::NcclCpu, Some(missing.reason)),
            },
        };
        if shapes_device && backend != Backend::NcclCpu {
            return refuse(
                "`--transport` and `--ranks-per-host` shape the software device",
                "use `--backend nccl-cpu`",
            );
        }
        if self.transport == Some(Transport::Socket) && self.ranks_per_host.is_some() {
            return refuse(
                "with `--transport socket` each rank is a host",
                "leave out `--ranks-per-host`, or use `shm` or `p2p`",
            );
        }
        if self.nccl_version.is_some() && backend == Backend::Gloo {
            return refuse("`--nccl-version` is not for Gloo", "leave out one of the two");
        }
        if launch.is_some() && backend == Backend::NcclCpu {
            return refuse(
                "the software device runs all ranks by itself, and this command was started by a launcher",
                "give `--no-launcher`, and `--shard` to share the schedules among the tasks",
            );
        }
        Ok((backend, why))
    }

    pub(super) fn campaign(&self, backend: Backend, launched_ranks: Option<u32>) -> CampaignSettings {
        let wanted = if self.modes.is_empty() { backend.default_modes() } else { &self.modes };
        CampaignSettings {
            trial: self.trials(backend),
            modes: Mode::ALL.into_iter().filter(|mode| wanted.contains(mode)).collect(),
            transport: self.transport,
            ranks_per_host: self.ranks_per_host.unwrap_or(Topology::MOST_RANKS_A_HOST),
            max_workers: self.max_workers,
            launched_ranks,
            shrink_time: self.shrink_time,
            is_recorded: self.record.is_some(),
        }
    }

    /// Of random schedules.
    pub(super) fn count(&self) -> u64 {
        self.count.unwrap_or(if self.files.is_empty() || self.seed.is_some() { DEFAULT_COUNT } else { 0 })
    }

    /// Under a launcher of so many ranks, no random schedule has more.
    pub(super) fn recipe(&self, launched_ranks: Option<u32>) -> Result<Recipe, Error> {
        let mut recipe = self.mix.recipe()?;
        if self.count() == 0 && recipe != Recipe::default() {
            let problem =
                Problem::new("flags such as `--ranks` shape random schedules, and none are asked for");
            return Err(plain(
                problem.help("add `--count N`; or change a file by way of `collcheck print --ranks N`"),
            ));
        }
        if let Some(most) = launched_ranks.filter(|most| recipe.mix.ranks.contains(most)) {
            recipe.mix.ranks = *recipe.mix.ranks.start()..=most;
        }
        Ok(recipe)
    }

    pub(super) fn trials(&self, backend: Backend) -> TrialSettings {
        TrialSettings {
            backend,
            data_seed: self.data_seed,
            large_bytes: self.large_size.unwrap_or(DEFAULT_LARGE_BYTES),
            memory_limit_bytes: self.memory_limit,
            run_invalid: self.run_invalid,
        }
    }

    /// This downloads NCCL, if `--nccl-version` asks for one that is not in the cache.
    pub(super) fn workers(&self, backend: Backend) -> Result<WorkerSettings, Unavailable> {
        let python = self.python.clone().unwrap_or_else(|| "python3".into());
        let nccl_library = match self.nccl_version {
            Some(version) => Some(version.library(&python, backend == Backend::Nccl)?),
            None => self.nccl_library.clone(),
        };
        Ok(WorkerSettings {
            backend,
            exe: own_file()?,
            python,
            nccl_library,
            show_output: self.show_worker_output,
            logs: Vec::new(),
        })
    }

    pub(super) fn deadlines(&self, backend: Backend) -> Deadlines {
        let default = Duration::from_secs(if backend == Backend::Gloo { 1 } else { 10 });
        Deadlines { hang: self.deadline.unwrap_or(default), setup: self.setup_deadline }
    }

    pub(super) fn launch(&self) -> Result<Option<Launch>, Error> {
        let launch =
            Launch::detect(|name| std::env::var(name).ok().filter(|_| !self.no_launcher)).map_err(plain)?;
        Ok(launch.map(|launch| Launch {
            rendezvous: self.rendezvous.clone().unwrap_or(launch.rendezvous),
            host: self.rendezvous_host.clone(),
            ..launch
        }))
    }
}
