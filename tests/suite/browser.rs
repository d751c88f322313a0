//! Pages as headless Chromium lays them out.

use std::os::unix::fs::MetadataExt;
use std::process::Command;

use serde_json::Value;

/// What `probe.js` sees of each page. `COLLCHECK_CHROMIUM` names another
/// than the one on `PATH`.
pub fn look(pages: &[&str], dark: bool) -> Vec<Value> {
    let folder = tempfile::tempdir().unwrap();
    let mut frames = String::new();
    for (k, page) in pages.iter().enumerate() {
        std::fs::write(folder.path().join(format!("{k}.html")), page).unwrap();
        frames += &format!("<iframe src={k}.html width=1320 height=900></iframe>");
    }
    let index = folder.path().join("index.html");
    std::fs::write(&index, format!("{frames}<script>{}</script>", include_str!("probe.js"))).unwrap();

    let mut chromium = Command::new(std::env::var_os("COLLCHECK_CHROMIUM").unwrap_or("chromium".into()));
    chromium.args(["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]);
    chromium.args(["--disable-background-networking", "--disable-component-update"]);
    // It will not start as root otherwise.
    chromium.args((index.metadata().unwrap().uid() == 0).then_some("--no-sandbox"));
    chromium.arg(format!("--user-data-dir={}", folder.path().join("profile").display()));
    chromium.arg(format!("--blink-settings=preferredColorScheme={}", u8::from(!dark)));
    chromium.args(["--allow-file-access-from-files", "--dump-dom"]).arg(&index);
    let output = chromium.output().expect("Chromium on PATH, or in COLLCHECK_CHROMIUM");
    let dom = String::from_utf8(output.stdout).unwrap();
    let seen = dom.split_once("<body>").and_then(|(_, rest)| rest.split_once("</body>"));
    let seen = seen.unwrap_or_else(|| panic!("{dom}{}", String::from_utf8_lossy(&output.stderr))).0;
    serde_json::from_str(seen).unwrap()
}
