//! `collcheck doctor`

use std::fmt::Write;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use collcheck_backend_nccl::{Driver, Hardware, Library, Setup, Unavailable, output_within};
use collcheck_sim::text::printable;
use serde::Serialize;
use serde_json::{Value, json};

use super::diff::own_file;
use super::{Format, Output, Status, wheel};
use crate::Error;

/// For Python to start, and to import PyTorch.
const PYTHON_PATIENCE: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
#[command(
    after_help = "Exits with 3 if a backend that was looked at cannot run. Where `nccl` can, `nccl-cpu` need not."
)]
pub(super) struct Args {
    /// Look at this backend alone
    #[arg(long, value_enum)]
    backend: Option<Backend>,
    /// The libnccl.so.2 to use, or its folder [default: search]
    #[arg(long, value_name = "PATH")]
    nccl_library: Option<PathBuf>,
    /// Use this NCCL, such as 2.32.7, which pip downloads into your cache the first time
    #[arg(long, value_name = "V", value_parser = wheel::Version::parse, conflicts_with = "nccl_library")]
    nccl_version: Option<wheel::Version>,
    /// The Python that has PyTorch for Gloo, or pip for `--nccl-version`
    #[arg(long, value_name = "PATH", default_value = "python3")]
    python: PathBuf,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Backend {
    Nccl,
    NcclCpu,
    Gloo,
}

#[derive(Serialize)]
struct Diagnosis {
    #[serde(skip)]
    backend: &'static str,
    ready: bool,
    test_double: bool,
    checks: Vec<Check>,
    notes: Vec<String>,
}

/// One thing that a backend needs.
#[derive(Serialize)]
struct Check {
    name: &'static str,
    ok: bool,
    message: String,
    remedy: Option<String>,
    /// What `message` says, for scripts.
    details: Value,
}

impl Check {
    fn new(name: &'static str, outcome: Result<(String, Value), Unavailable>) -> Self {
        match outcome {
            Ok((message, details)) => Self { name, ok: true, message, remedy: None, details },
            Err(Unavailable { reason, remedy }) => {
                Self { name, ok: false, message: reason, remedy: Some(remedy), details: Value::Null }
            }
        }
    }
}

impl Diagnosis {
    fn new(backend: &'static str, checks: Vec<Check>) -> Self {
        Self {
            backend,
            ready: checks.iter().all(|check| check.ok),
            test_double: false,
            checks,
            notes: Vec::new(),
        }
    }

    fn text(&self) -> String {
        let state = match (self.ready, self.test_double) {
            (false, _) => "cannot run",
            (true, false) => "ready",
            (true, true) => "ready, but as a TEST DOUBLE: nothing would run on a GPU",
        };
        let mut text = format!("{}: {state}\n", self.backend);
        for check in &self.checks {
            _ = writeln!(
                text,
                "  {:7}  {:7}  {}",
                if check.ok { "ok" } else { "missing" },
                check.name,
                printable(&check.message)
            );
            if let Some(remedy) = &check.remedy {
                _ = writeln!(text, "{:20}help: {remedy}", "");
            }
        }
        self.notes.iter().for_each(|note| _ = writeln!(text, "  note: {note}"));
        text
    }
}

pub(super) fn run(args: &Args, output: &mut Output) -> Result<Status, Error> {
    let wants = |backend| args.backend.is_none_or(|wanted| wanted == backend);
    let library = |is_for_gpus| match args.nccl_version {
        Some(version) => Library::find(Some(&version.library(&args.python, is_for_gpus)?)),
        None => Library::find(args.nccl_library.as_deref()),
    };
    let on_gpus = wants(Backend::Nccl).then(|| nccl(library(true)));
    let on_software = wants(Backend::NcclCpu).then(|| nccl_cpu(|| library(false)));
    let on_gloo = wants(Backend::Gloo).then(|| gloo(&args.python));
    let ready = on_gpus
        .as_ref()
        .or(on_software.as_ref())
        .into_iter()
        .chain(&on_gloo)
        .all(|diagnosis| diagnosis.ready);
    let diagnoses: Vec<_> = [on_gpus, on_software, on_gloo].into_iter().flatten().collect();
    match output.format {
        Format::Text => output.text(&diagnoses.iter().map(Diagnosis::text).collect::<Vec<_>>().join("\n")),
        Format::Json => {
            let mut report = json!({"format": crate::render::json::FORMAT, "ready": ready});
            diagnoses.iter().for_each(|diagnosis| report[diagnosis.backend] = json!(diagnosis));
            output.json(&report);
        }
    }
    Ok(if ready { Status::AllWell } else { Status::NoAnswer })
}

fn nccl(library: Result<Library, Unavailable>) -> Diagnosis {
    let driver = Driver::find();
    let mut checks = vec![
        Check::new("library", library.clone().map(|library| describe_library(&library))),
        Check::new("gpu", driver.clone().map(|driver| describe_driver(&driver))),
    ];
    let test_double = library.as_ref().is_ok_and(|library| library.is_double)
        || driver.as_ref().is_ok_and(|driver| driver.is_double);
    let (Ok(library), Ok(driver)) = (library, driver) else {
        return Diagnosis { test_double, ..Diagnosis::new("nccl", checks) };
    };
    let notes = notes(&library, &driver);
    checks.push(trial(&Setup { library, hardware: Hardware::Gpus(driver) }));
    Diagnosis { test_double, notes, ..Diagnosis::new("nccl", checks) }
}

/// Each check needs the one before it.
fn nccl_cpu(library: impl FnOnce() -> Result<Library, Unavailable>) -> Diagnosis {
    let platform = Setup::software_is_possible().map(|()| ("x86-64 Linux".to_owned(), Value::Null));
    let mut checks = vec![Check::new("system", platform)];
    if checks[0].ok {
        let library = library();
        checks.push(Check::new("library", library.clone().map(|library| describe_library(&library))));
        if let Ok(library) = library {
            let setup = Setup::on_software(library);
            let found = setup.as_ref().map(|_| ("the library has PTX and symbols".to_owned(), Value::Null));
            checks.push(Check::new("ptx", found.map_err(Unavailable::clone)));
            checks.extend(setup.iter().map(trial));
        }
    }
    let note = "this is NVIDIA's NCCL on a software device, not a GPU: it shows nothing of a real driver's scheduling";
    Diagnosis { notes: vec![note.to_owned()], ..Diagnosis::new("nccl-cpu", checks) }
}

fn trial(setup: &Setup) -> Check {
    let trial = own_file().and_then(|exe| setup.trial(&exe));
    Check::new("trial", trial.map(|()| ("an all_reduce on one rank".to_owned(), Value::Null)))
}

fn describe_library(library: &Library) -> (String, Value) {
    let (version, path) = (library.version.to_string(), library.path.display().to_string());
    let name = if library.is_double { "a TEST DOUBLE of NCCL" } else { "NCCL" };
    let origin = library.origin.name();
    (
        format!("{name} {version} at {}, from {origin}", crate::files::shown(&library.path)),
        json!({"version": version, "path": path, "origin": origin}),
    )
}

fn describe_driver(driver: &Driver) -> (String, Value) {
    let names: Vec<_> = driver.gpus.iter().map(|gpu| gpu.name.as_str()).collect();
    let kinds: Vec<_> =
        names.chunk_by(PartialEq::eq).map(|run| format!("{} x {}", run.len(), run[0])).collect();
    let message = format!("{}; the driver supports CUDA {}", kinds.join(", "), driver.cuda_version);
    (message, json!({"gpus": names, "cuda": driver.cuda_version}))
}

fn notes(library: &Library, driver: &Driver) -> Vec<String> {
    let gpus = driver.gpus.len();
    let mut notes = vec![if driver.gpus.iter().all(|gpu| gpu.can_be_shared) {
        format!("with more ranks than GPUs ({gpus}), ranks share a GPU and talk over loopback sockets")
    } else {
        format!("a GPU's compute mode forbids sharing it, so use no more ranks than GPUs ({gpus})")
    }];
    if driver.gpus.iter().any(|gpu| gpu.compute_capability.0 < 9) {
        notes.push("NCCL refuses to reduce fp8 on a GPU of compute capability below 9.0".to_owned());
    }
    if !library.has_all_to_all {
        notes.push(
            "this NCCL has no all_to_all, gather or scatter, so workers use sends and recvs".to_owned(),
        );
    }
    notes
}

fn gloo(python: &Path) -> Diagnosis {
    let ask = |script: &str, remedy: &str| {
        let unavailable = |reason| Unavailable { reason, remedy: remedy.to_owned() };
        // As in the workers, the working directory's modules are kept out: it may be PyTorch's source.
        let script = format!("import sys; sys.path[:] = filter(None, sys.path)\n{script}");
        let output =
            output_within(Command::new(python).args(["-c", &script]), PYTHON_PATIENCE).map_err(|cause| {
                let slow = (cause.kind() == ErrorKind::TimedOut)
                    .then_some("import PyTorch by hand, to see what holds it up");
                let reason = format!("cannot run {}: {cause}", python.display());
                Unavailable { reason, remedy: slow.unwrap_or(remedy).to_owned() }
            })?;
        let last_line = |bytes| String::from_utf8_lossy(bytes).lines().last().map(str::to_owned);
        last_line(&output.stdout).filter(|_| output.status.success()).ok_or_else(|| {
            unavailable(last_line(&output.stderr).unwrap_or(format!("{} gave no answer", python.display())))
        })
    };
    let describe = |name: &str, version: String| (format!("{name} {version}"), json!({"version": version}));
    let found = ask(
        "import platform; print(platform.python_version())",
        "install Python 3, or name it with --python",
    );
    let mut checks = vec![Check::new("python", found.map(|version| describe("Python", version)))];
    if checks[0].ok {
        let script = "import torch, torch.distributed as d\n\
            assert d.is_available() and d.is_gloo_available(), 'this PyTorch was built without Gloo'\n\
            print(torch.__version__)";
        let remedy = "install PyTorch (`pip install torch`, or `pytorch-cpu` from conda-forge), or name a \
            Python that has it with --python";
        checks.push(Check::new("torch", ask(script, remedy).map(|version| describe("PyTorch", version))));
    }
    Diagnosis::new("gloo", checks)
}
