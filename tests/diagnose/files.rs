//! Folders, archives, odd names and bad files, through the command.

use std::path::Path;
use std::process::Command;

use serde_json::json;
use tempfile::TempDir;

use crate::{Files, answer, command, diagnosis, sample};
use collcheck_test_harness::collcheck;

pub fn folder(files: &Files) -> TempDir {
    let folder = TempDir::new().unwrap();
    for (name, bytes) in files {
        let path = folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, bytes).unwrap();
    }
    folder
}

fn renamed(case: &str, name: impl Fn(usize) -> String) -> Files {
    sample(case).into_iter().enumerate().map(|(rank, (_, bytes))| (name(rank), bytes)).collect()
}

fn shell(folder: &Path, script: &str) {
    assert!(
        Command::new("sh").args(["-ec", script]).current_dir(folder).status().unwrap().success(),
        "{script}"
    );
}

fn refusal(path: &Path) -> String {
    let (status, found) = command(&[path]);
    assert_eq!(status, 2, "{found}");
    found["errors"][0]["message"].as_str().unwrap().to_owned()
}

#[test]
fn any_prefix_folders_and_stray_files() {
    let mut files = renamed("stuck_rank_transitive", |rank| format!("host{}/run42{rank}.pkl", rank / 4));
    let strays = [
        ("notes_9.txt", &b"hello"[..]),
        ("config_8.json", b"{\"version\": \"2.1\"}"),
        ("args_8.pkl", b"\x80\x02cos\nsystem\n."),
        ("empty", b""),
    ];
    files.extend(strays.map(|(name, bytes)| (name.to_owned(), bytes.to_vec())));
    let folder = folder(&files);
    shell(folder.path(), "mkfifo pipe_0; ln -s . loop; ln -s nowhere dangling; gzip host1/run427.pkl");
    let (status, found) = command(&[folder.path()]);
    assert_eq!(
        (status, &found["culprits"], &found["ranks"], &found["warnings"]),
        (1, &json!([5]), &json!(8), &json!([]))
    );
}

#[test]
fn archives_whole_cut_and_swollen() {
    let folder = folder(&renamed("shape_mismatch", |rank| format!("d/t_{rank}")));
    let path = |name: &str| folder.path().join(name);
    shell(
        folder.path(),
        "echo x > d/README; tar cf a.tar d/t_0 d/t_1 d/t_2 d/t_3 d/README; gzip -k a.tar; head -c 9000 a.tar > cut.tar",
    );
    shell(
        folder.path(),
        "head -c 50000000 /dev/zero | gzip > z; cp a.tar.gz padded.tgz; truncate -s 4G d/big; tar cf - d/big | head -c 512 | gzip > bomb.tgz; for k in $(seq 20); do cat z >> bomb.tgz; done",
    );
    for archive in [path("a.tar"), path("a.tar.gz"), "tests/dumps/shape_mismatch.zip".into()] {
        assert_eq!(command(&[&archive]).1["culprits"], json!([2]), "{archive:?}");
    }
    let (_, cut) = command(&[&path("cut.tar")]);
    assert!(cut["healthy"] != true && cut["warnings"].to_string().contains("rank"), "{cut}");
    assert!(refusal(&path("bomb.tgz")).contains("unpacks to more than"));
}

#[test]
fn a_broken_file_is_a_warning_or_evidence() {
    let whole = sample("ok_ddp_buckets");
    for length in (0..whole[3].1.len()).step_by(97) {
        let mut files = whole.clone();
        files[3].1.truncate(length);
        let found = diagnosis(&files);
        assert_eq!((found.healthy, &found.missing[..]), (None, &[3][..]), "{length}");
        assert!(found.warnings[0].message.starts_with("rank 3's dump"), "{length}");
    }
    let mut files = sample("skip_last");
    files[2].1.clear();
    assert_eq!(answer(&files), (Some(false), "dead-rank", vec![2]));
}

#[test]
fn two_jobs_or_none_are_refused_with_the_cause() {
    let two = [
        renamed("skip_last", |rank| format!("try1_{rank}")),
        renamed("kind_mismatch", |rank| format!("try2_{rank}")),
    ]
    .concat();
    let message = refusal(folder(&two).path());
    assert!(message.contains("try1_*") && message.contains("try2_*"), "{message}");
    let only = |bytes: &[u8]| refusal(folder(&vec![("t_0".to_owned(), bytes.to_vec())]).path());
    assert!(only(b"\x80\x02cos\nsystem\n(S'true'\ntR.").contains("import or call"));
    assert!(only(br#"{"version": "3.0", "pg_config": {}}"#).contains("only 2.x"));
    assert!(only(&b"{\"a\":".repeat(100_000)).contains("recursion limit"));
    assert!(refusal(Path::new("no/such/folder")).starts_with("cannot read no/such/folder"));
    assert_eq!(collcheck(&["diagnose", "tests/dumps/skip_last", "--ranks", "2"], "").status, 2);
}

#[test]
fn references_cannot_blow_a_small_file_up() {
    let text = |text: &str| [&[0x8c, text.len() as u8], text.as_bytes()].concat();
    let fields = [
        text("collective_seq_id"),
        b"K\x01".to_vec(),
        text("state"),
        text("x"),
        text("profiling_name"),
        text("x"),
        text("process_group"),
        text("0"),
        text("x"),
        vec![0x86],
    ];
    let frames = [text("frames"), b"](}q\x00".to_vec(), b"h\x00".repeat(50_000), b"e".to_vec()];
    let entries = [
        b"](}q\x01(".to_vec(),
        fields.concat(),
        frames.concat(),
        b"u".to_vec(),
        b"h\x01".repeat(50_000),
        b"e".to_vec(),
    ];
    let bytes = [
        b"\x80\x04}(".to_vec(),
        text("version"),
        text("2.10"),
        text("entries"),
        entries.concat(),
        b"u.".to_vec(),
    ]
    .concat();
    assert!(refusal(folder(&vec![("t_0".to_owned(), bytes)]).path()).contains("expand to more than"));
}

#[test]
fn other_numbers_in_a_path_are_not_the_rank_and_two_readings_are_a_question() {
    let names: [fn(usize) -> String; 4] = [
        |rank| format!("trace_{rank}_pid{}", 41_000 + (rank + 1) % 4),
        |rank| format!("trace_{rank}_gpu{}", (rank + 1) % 4),
        |rank| format!("hang-on-rank1/trace_{rank}"),
        |rank| format!("lora_rank_16/trace_{rank}"),
    ];
    for name in names {
        assert_eq!(
            answer(&renamed("shape_mismatch", name)),
            (Some(false), "mismatch", vec![2]),
            "{}",
            name(0)
        );
    }
    let folder = folder(&renamed("shape_mismatch", |rank| format!("a{rank}_b{}", (rank + 1) % 4)));
    let with =
        |flags: &[&str]| collcheck(&[&["diagnose", folder.path().to_str().unwrap()], flags].concat(), "");
    let asked = with(&[]);
    assert!(asked.status == 2 && asked.stderr.contains("--rank-pattern 'a{rank}_b'"), "{}", asked.stderr);
    assert!(with(&["--rank-pattern", "a{rank}_b"]).stdout.contains("the root is rank 2"));
    assert!(with(&["--rank-pattern", "_b{rank}"]).stdout.contains("the root is rank 3"));
    assert!(with(&["--rank-pattern", "a*"]).stderr.contains("must have `{rank}` once"));
}

#[test]
fn an_archive_beside_loose_files_is_read_if_they_are_too_few_and_else_named() {
    let folder = folder(&renamed("shape_mismatch", |rank| format!("t_{rank}")));
    shell(folder.path(), "tar cf rest.tar t_2 t_3");
    let (_, found) = command(&[folder.path()]);
    assert!(found["warnings"].to_string().contains("rest.tar went unread"), "{found}");
    shell(folder.path(), "rm t_2 t_3");
    let (_, found) = command(&[folder.path()]);
    assert_eq!((&found["culprits"], &found["warnings"]), (&json!([2]), &json!([])));
}

#[test]
fn utf16_zstd_and_xz_are_read_and_bzip2_is_refused_by_name() {
    let log = crate::output::traceback("[rank1]: ", "KeyError: 'é'");
    let utf16 = |mark: &str, bytes: fn(u16) -> [u8; 2]| -> Vec<u8> {
        format!("{mark}{}", log.replace('\n', "\r\n")).encode_utf16().flat_map(bytes).collect()
    };
    for bytes in [utf16("\u{feff}", u16::to_le_bytes), utf16("\u{feff}", u16::to_be_bytes)] {
        assert_eq!(
            diagnosis(&vec![("log".to_owned(), bytes)]).findings[0].message,
            "rank 1 raised KeyError: 'é'"
        );
    }
    let unmarked = folder(&vec![("log".to_owned(), utf16("", u16::to_le_bytes))]);
    assert!(refusal(unmarked.path()).contains("UTF-16 needs a byte order mark"));
    for archive in ["shape_mismatch.tar.xz", "shape_mismatch.tar.zst"] {
        assert_eq!(
            command(&[&Path::new("tests/dumps").join(archive)]).1["culprits"],
            json!([2]),
            "{archive}"
        );
    }
    let packed = folder(&vec![("log.bz2".to_owned(), b"BZh91AY&SY\0\x01".to_vec())]);
    assert!(refusal(packed.path()).contains("packed with bzip2"));
}
