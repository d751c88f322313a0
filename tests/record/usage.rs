//! Bad usage, and Pythons that will not do.

use std::fs;

use crate::{Ran, record, scripts, torch};

#[test]
fn what_would_fail_later_is_refused_at_once() {
    for (flags, cause) in [
        (&["--", "absent.py"][..], "cannot read absent.py"),
        (&["--", "python", "job.py"], "without `python` or `torchrun`"),
        (&["--", "-m"], "the name of a module"),
        (&["-o", "job.py", "--", "job.py"], "would overwrite the input job.py"),
        (&["-o", "absent/job.sched", "--", "job.py"], "its folder does not exist"),
    ] {
        let ran = Ran::new(record("no-such-python", &scripts(), &["--format=json", "--ranks=2"]).args(flags));
        assert!(ran.status == 2 && ran.stderr.contains(cause), "{ran}");
    }
}

#[test]
fn a_missing_python_is_no_answer() {
    for (python, cause) in
        [("no-such-python", "cannot run no-such-python"), ("false", "could not run the recorder")]
    {
        let ran = Ran::new(&mut record(python, &scripts(), &["--format=json", "--ranks=2", "--", "job.py"]));
        assert!(ran.expect(3, "inconclusive").stderr.contains(cause));
    }
}

#[test]
fn sarif_says_why_nothing_was_recorded() {
    for (script, status, cause) in [("job.py", 3, "cannot run no-such"), ("absent.py", 2, "cannot read")] {
        let ran =
            Ran::new(&mut record("no-such", &scripts(), &["--format=sarif", "--ranks=2", "--", script]));
        let message = ran.json["runs"][0]["results"][0]["message"]["text"].as_str().unwrap();
        assert!(ran.status == status && message.contains(cause), "{ran}");
    }
}

#[test]
#[ignore = "needs PyTorch: run tests/run"]
fn a_pytorch_that_is_broken_or_outside_the_range_is_refused() {
    let python = torch::python();
    for (module, cause) in [
        ("raise ImportError('no libtorch')", "cannot import PyTorch: no libtorch"),
        ("__version__ = '2.1.2+cpu'", "has PyTorch 2.1.2+cpu, and `record` supports 2.8 to"),
        ("__version__ = '3.0.0'", "has PyTorch 3.0.0"),
    ] {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("torch.py"), module).unwrap();
        let mut command = record(python, &scripts(), &["--format=json", "--ranks=2", "--", "job.py"]);
        let ran = Ran::new(command.env("PYTHONPATH", folder.path())).expect(3, "inconclusive");
        assert!(ran.stderr.contains(cause), "{ran}");
    }
}

#[test]
#[ignore = "needs PyTorch: run tests/run"]
fn a_module_runs_and_the_text_says_what_was_not_seen() {
    let python = torch::python();
    let flags = ["--ranks=2", "--assume=buffering,async-host", "--", "-m", "send_first", "eager"];
    let output = record(python, &scripts(), &flags).env("PYTHONHASHSEED", "0").output().unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success(), "{text}");
    assert!(
        text.starts_with("safe") && text.contains("the one path") && text.contains("custom CUDA kernels"),
        "{text}"
    );
}
