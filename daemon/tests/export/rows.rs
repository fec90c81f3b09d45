//! NDJSON and CSV.

use crate::SAMPLE;
use crate::support::Home;

#[test]
fn rows_are_the_filtered_log_and_no_cell_is_a_formula() {
    let home = Home::new();
    home.write(".weir/logs/20260331T100000.000Z.ndjson", SAMPLE);
    assert_eq!(home.weir_text(&["export"]), SAMPLE);

    home.weir_text(&["export", "--server", "web", "--output", "web.CSV"]);
    let text = home.read("web.CSV");
    assert_eq!(text, home.weir_text(&["export", "--server", "web", "--format", "csv"]));
    let rows: Vec<std::collections::HashMap<String, String>> =
        csv::Reader::from_reader(text.as_bytes()).deserialize().map(Result::unwrap).collect();
    assert_eq!(rows.len(), 2);
    let cells = ["tool", "backendCmd", "id", "durationMs", "failed", "message"]
        .map(|column| rows[1][column].as_str());
    let message = r#"{"jsonrpc":"2.0","id":"a","error":{"code":-32603,"message":"Timed out"}}"#;
    assert_eq!(cells, ["'=fetch", "'--http", "a", "2000", "true", message]);
}
