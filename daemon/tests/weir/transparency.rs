//! A bare wrap changes nothing.

use serde_json::json;

use crate::support::{Home, server, text};

#[test]
fn a_call_passes_in_both_eras_and_every_way_of_running() {
    let home = Home::new();
    for flags in [&[][..], &["--standalone"], &["--mode", "lazy"], &["--on-demand"], &["--share"]] {
        for is_modern in [false, true] {
            let mut client =
                home.client(&[flags, &[server(), "--era", "dual"]].concat()).in_era(is_modern).opened();
            assert!(client.tool_names().contains(&"echo".to_owned()));
            assert_eq!(text(&client.call("echo", json!({"a": 1}))), r#"{"a":1}"#);
            assert!(client.finish().success(), "{flags:?}");
        }
    }
}
