//! What masking leaves alone. `canaries.rs` has what it must not.

use serde_json::json;

use crate::logs;
use crate::support::{Client, Home, server};

#[test]
fn a_schema_that_names_a_password_stays_readable() {
    let home = Home::new();
    let schema =
        json!({"type": "object", "properties": {"password": {"type": "string", "description": "Yours"}}});
    let tools = json!([{"name": "login", "inputSchema": schema}]);
    home.session(&[server(), "--tools", &home.write("tools.json", tools.to_string())]).tools();
    assert_eq!(logs(&home, &["--method", "tools/list"])[1]["message"]["result"]["tools"], tools);
}

#[test]
fn masking_can_be_turned_off_for_one_connection() {
    let home = Home::new();
    for (mask, logged) in [("0", "hunter2"), ("1", "[masked]")] {
        let mut client = Client::spawn(home.shim(&[server()]).env("WEIR_LOG_MASK", mask)).opened();
        client.call("echo", json!({"password": "hunter2"}));
        let request = &logs(&home, &["--tool", "echo", "--type", "request", "-n", "1"])[0];
        assert_eq!(request["message"]["params"]["arguments"]["password"], logged);
    }
}
