//! The report on a known ledger. `sample.jsonl` is the stored format, which every release must open.

use serde_json::{Value, json};

use crate::support::Home;

const SAMPLE: &str = include_str!("sample.jsonl");

fn home_with(ledger: &str) -> Home {
    let home = Home::new();
    home.write(".weir/.mcp-proxy-metrics.jsonl", ledger);
    home
}

#[test]
fn the_report_keeps_the_predecessors_keys_and_leaves_its_estimates_out() {
    let home = home_with(SAMPLE);
    let report = home.weir_json(&["report"]);
    assert_eq!([&report["totalSessions"], &report["totalCalls"], &report["totalTokensSaved"]], [2, 1, 7500]);
    assert_eq!(
        (&report["avgSavingsRatio"], &report["proofFile"]),
        (&json!(0.75), &json!(home.weir_home().ledger()))
    );
    let first = json!({"id": "s1", "date": "2026-03-31T10:00:00.000Z", "calls": 1, "tokensSaved": 8000, "savingsRatio": 0.8});
    assert_eq!(
        (&report["recentSessions"][0], &report["recentSessions"][1]["tokensSaved"]),
        (&first, &json!(-500))
    );
    assert_eq!(report["leftOut"], json!({"estimates": 1, "damaged": 0, "lost": 2}));
    assert_eq!(
        report["days"].as_array().unwrap().iter().map(|day| &day["tokensSaved"]).collect::<Vec<_>>(),
        [8000, -500]
    );
    assert_eq!(report["servers"][0]["tools"][1]["tokensSaved"], 5500);
    assert_eq!(serde_json::from_slice::<Value>(&home.pipe(&["--report"], "").stdout).unwrap(), report);

    let saved_by_an_editor = home_with(&format!("\u{feff}{}\r\n", SAMPLE.replace('\n', "\r\n")));
    assert_eq!(saved_by_an_editor.weir_json(&["report"])["servers"], report["servers"]);
}

#[test]
fn money_is_projected_at_the_users_price_and_rate() {
    let home = home_with(SAMPLE);
    let projected = |options: &[&str]| home.weir_json(&[&["report"], options].concat())["projected"].take();
    assert_eq!(
        (&projected(&[])["tokensPerRequest"], &projected(&[])["dollarsPerDay"]),
        (&json!(1000), &json!(0.3))
    );
    home.write(".weir/config.toml", "[report]\nprice = 10\nrequests_per_day = 1000");
    assert_eq!(projected(&[])["dollarsPerMonth"], 300.0);
    assert_eq!(projected(&["--price", "1", "--server", "web"])["dollarsPerDay"], -0.5);
    assert_eq!(
        projected(&["--requests-per-day", "10", "--until", "2026-04-01T00:00Z"])["dollarsPerDay"],
        0.15
    );
    assert!(!home.weir(&["report", "--price", "NaN"]).status.success());
}

#[test]
fn the_table_shows_a_loss_as_a_loss_and_labels_its_counts() {
    let text = home_with(SAMPLE).weir_text(&["report"]);
    let lines: Vec<String> =
        text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    for expected in [
        "Measured: 7,500 tokens saved, 75.0% of 10,000 offered.",
        "Projected: 1,000 tokens a request",
        "an estimate for models with another tokeniser",
        "files 1 3,000 → 500 1,000 7,000 → 400 100 8,000",
        "web 0 deferred 500 - 0 -500 (loss)",
        "files 1 of 2 300 write",
        "web: --mode eager",
    ] {
        assert!(lines.iter().any(|line| line.contains(expected)), "{expected}\n{text}");
    }
}

#[test]
fn verifying_names_a_line_that_does_not_add_up() {
    assert!(home_with(SAMPLE).weir_text(&["report", "--verify"]).contains("Calls: 1. Tokens saved: 7,500."));
    for (from, to, fault) in [
        (
            r#""tokensSaved":6600"#,
            r#""tokensSaved":9600"#,
            "line 5 claims 9600 tokens saved, but its counts give 6600",
        ),
        ("[2000,300]", "[2000,200]", "on line 2 the tools do not add up"),
        (r#""latencyMs":12}"#, "", "line 4 is damaged"),
    ] {
        let output = home_with(&SAMPLE.replace(from, to)).weir(&["report", "--verify"]);
        assert!(
            !output.status.success() && String::from_utf8_lossy(&output.stderr).contains(fault),
            "{output:?}"
        );
    }
}

#[test]
fn an_empty_home_reports_zeroes() {
    let report = Home::new().weir_json(&["report"]);
    assert_eq!((&report["totalTokensSaved"], &report["avgSavingsRatio"]), (&json!(0), &json!(0.0)));
    assert_eq!(report["recentSessions"], json!([]));
}
